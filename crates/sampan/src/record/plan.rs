//! The attributes that a recording opens.

mod ibs;
mod opening;

use std::sync::Arc;

use sampan_data::{
    Arch, Attr, AttrFlags, Cpu, EventDesc, ReadFormat, SampleType, Warning, warning,
};
use sampan_event::names::{self, Catalog, Event, Source};
use sampan_event::{NamedProbe, limits};

use self::ibs::Ibs;
pub(crate) use self::opening::has_gone;
use super::cpu_time::{Pace, Switches, TimeEvent};
use super::options::{CallGraph, Options, Purpose, Rate};
use super::timing::{Subject, Timing};
use super::{hardware, off_cpu, period};
use crate::capture::KernelCapture;
use crate::{Error, Result};

/// What to expect of an event whose rate we cannot know.
const ASSUMED_RATE: usize = 10_000;

/// An event that never fires and that anyone may open, with what all events of a recording must share.
pub(crate) fn dummy_event() -> Attr {
    Attr {
        kind: Attr::TYPE_SOFTWARE,
        config: Attr::SOFTWARE_DUMMY,
        sample_period: 1,
        sample_type: SampleType::IDENTIFIER | SampleType::TID | SampleType::TIME | SampleType::CPU,
        read_format: ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING,
        flags: AttrFlags::SAMPLE_ID_ALL
            | AttrFlags::USE_CLOCKID
            | AttrFlags::EXCLUDE_KERNEL
            | AttrFlags::EXCLUDE_HV,
        clockid: Attr::CLOCK_MONOTONIC,
        ..Attr::default()
    }
}

/// The event that reports mappings and tasks. It runs through pauses, since later samples depend on those.
pub(crate) fn sideband_event() -> Attr {
    let mut attr = dummy_event();
    attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::BUILD_ID | AttrFlags::KSYMBOL;
    attr.flags |= AttrFlags::COMM | AttrFlags::COMM_EXEC | AttrFlags::TASK;
    attr
}

/// An event to sample. Its attribute is whole, but for the flags that depend on the target.
pub(crate) struct Sampled {
    pub(crate) event: Event,
    /// The index of its group's leader, unless it leads.
    leader: Option<usize>,
    counts_cycles: bool,
    /// Once one copy is open, the others must be the same.
    is_open: bool,
    /// For a clock with a frequency, the period that is opened in its place.
    detuned: Option<u64>,
    /// For a probe that new threads must inherit, the id of the tracepoint that is opened in its place.
    tracepoint: Option<u64>,
}

impl Sampled {
    fn new(event: Event, leader: Option<usize>) -> Self {
        let by_frequency = event.attr.is_clock() && event.attr.flags.contains(AttrFlags::FREQ);
        let most = || limits::max_sample_rate().unwrap_or(u64::MAX);
        let detuned = by_frequency.then(|| period::detuned(event.attr.sample_period, most()));
        Self { event, leader, counts_cycles: false, is_open: false, detuned, tracepoint: None }
    }

    /// The attribute that the kernel is given.
    fn opened(&self) -> Attr {
        let mut attr = self.event.attr;
        if let Some(period) = self.detuned {
            (attr.sample_period, attr.flags) = (period, attr.flags - AttrFlags::FREQ);
        }
        if let Some(id) = self.tracepoint {
            attr = Attr { kind: Attr::TYPE_TRACEPOINT, config: id, config1: 0, config2: 0, ..attr };
        }
        attr
    }

    /// What makes it overflow, if its samples stand for CPU time.
    fn pace(&self) -> Option<Pace> {
        let Attr { flags, sample_period: period, .. } = self.opened();
        let excludes_kernel = flags.contains(AttrFlags::EXCLUDE_KERNEL);
        if flags.contains(AttrFlags::EXCLUDE_USER) {
            None
        } else if self.event.attr.is_clock() {
            Some(Pace::Timer { period, excludes_kernel })
        } else {
            self.counts_cycles.then_some(Pace::Cycles { excludes_kernel })
        }
    }

    fn needs_counter(&self) -> bool {
        matches!(self.event.source, Source::Core | Source::Other)
    }
}

/// The event that `name` stands for, if this machine has it.
pub(super) fn single_event(catalog: &Catalog, name: &str) -> Option<Event> {
    catalog.parse(name).ok()?.pop()?.events.pop()
}

#[derive(Default)]
pub(crate) struct Plan {
    /// Those that the profile shows, then helpers whose samples a stage uses up.
    pub(crate) events: Vec<Sampled>,
    helpers: usize,
    pub(crate) warnings: Vec<Warning>,
    /// Whether mappings of data are followed too.
    pub(crate) maps_data: bool,
    pub(crate) switches: Switches,
    /// Whether the CPU time that has no samples is reported.
    counts_time: bool,
    /// The definitions of the probes that are opened as tracepoints. They must outlive the open events.
    pub(crate) probes: Vec<NamedProbe>,
    /// See [`Timing::stopwatch`].
    stopwatch: Option<usize>,
    ibs: Option<Ibs>,
    /// Whether samples that copy stacks have the kernel's chain of user frames too.
    pub(crate) follows_frame_pointers: bool,
    /// What captures the samples of every event that copies stacks, from its opening on.
    pub(crate) bpf: Option<Arc<KernelCapture>>,
}

impl Plan {
    pub(crate) fn warn(&mut self, warning: Warning) {
        warning.add_to(&mut self.warnings);
    }

    pub(crate) fn new(events: &str, options: &Options) -> Result<Self> {
        let mut groups = crate::event_catalog().parse(events)?;
        if let Some(filter) = &options.filter {
            names::set_filter(&mut groups, filter)?;
        }
        hardware::refuse_top_down(&groups)?;
        let counts_time =
            !options.for_optimisers && !matches!(options.purpose, Purpose::Extension(_));
        let mut plan = Self { maps_data: options.data, counts_time, ..Self::default() };
        let catalog = Catalog::system().without_advice();
        let events = groups.into_iter().flat_map(|group| group.events.into_iter().enumerate());
        for (index, mut event) in events {
            let has_levels = matches!(event.source, Source::Core | Source::Software);
            if options.for_optimisers && !event.levels_chosen && has_levels {
                event.restrict_to_user();
            }
            let fixed = hardware::fix_period_for_brs(&catalog, &mut event, options);
            fixed.into_iter().for_each(|warning| plan.warn(warning));
            plan.set_rate(&mut event, options)?;
            set_fields(&mut event, options.call_graph);
            hardware::set_fields(&mut event.attr, options)?;
            if event.attr.is_clock() && (options.data || options.weights) {
                let text = "has no data addresses or weights, so they are all 0.";
                plan.warn(warning!(Unavailable, "{} {text}", event.name));
            }
            let leader = (index > 0).then(|| plan.events.len() - index);
            let counts_cycles = hardware::counts_cycles(&catalog, &event);
            plan.events.push(Sampled { counts_cycles, ..Sampled::new(event, leader) });
        }
        if plan.events.iter().any(Sampled::needs_counter) {
            plan.ibs = Ibs::find(&catalog);
        }
        match &options.purpose {
            Purpose::OnCpu => {}
            Purpose::OffCpu { in_kernel } => plan.follow_switches(*in_kernel, options)?,
            Purpose::Extension(extension) => {
                for (name, needs_stack) in extension.helpers() {
                    plan.add_helper(name, needs_stack, options)?;
                }
            }
        }
        plan.lead_loads(&catalog);
        Ok(plan)
    }

    /// Puts each group that needs it behind the auxiliary event for loads, which takes no samples.
    fn lead_loads(&mut self, catalog: &Catalog) {
        for group in self.groups() {
            let members: Vec<_> = group.iter().map(|&index| &self.events[index].event).collect();
            let Some(mut event) = hardware::leader_for_loads(catalog, &members) else { continue };
            let (own, shared) = (members[0].attr.flags & AttrFlags::OF_LEADER, dummy_event());
            event.attr.flags |= own | AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID;
            let Attr { sample_type, read_format, clockid, .. } = shared;
            event.attr = Attr { sample_type, read_format, clockid, ..event.attr };
            let leader = self.push_helper(event);
            for index in group {
                self.events[index].leader = Some(leader);
                self.events[index].event.attr.flags -= AttrFlags::OF_LEADER;
            }
        }
    }

    /// The indexes of each group's events, the leader's first.
    pub(crate) fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups: Vec<_> = (0..self.events.len()).map(|index| vec![index]).collect();
        for (index, sampled) in self.events.iter().enumerate() {
            if let Some(leader) = sampled.leader {
                groups[index].clear();
                groups[leader].push(index);
            }
        }
        groups.retain(|group| !group.is_empty());
        groups
    }

    fn push_helper(&mut self, event: Event) -> usize {
        self.events.push(Sampled::new(event, None));
        self.helpers += 1;
        self.events.len() - 1
    }

    fn push_dummy(&mut self, flags: AttrFlags) -> Option<usize> {
        let mut event = single_event(&Catalog::system(), "dummy:u")?;
        event.attr = dummy_event();
        event.attr.flags |= flags;
        event.attr.read_format |= ReadFormat::LOST;
        Some(self.push_helper(event))
    }

    fn follow_switches(&mut self, in_kernel: bool, options: &Options) -> Result<()> {
        let [Sampled { event, .. }] = &mut self.events[..] else { return Err(not_a_clock()) };
        if !event.attr.is_clock() {
            return Err(not_a_clock());
        }
        event.attr.flags |= AttrFlags::CONTEXT_SWITCH;
        self.switches = Switches::SampledEvent;
        if in_kernel {
            return self.add_helper(off_cpu::SWITCH_EVENT, true, options);
        }
        self.warn(warning!(MissingPrivilege, "{}", off_cpu::WITHOUT_PRIVILEGE));
        Ok(())
    }

    fn add_helper(&mut self, name: &str, needs_stack: bool, options: &Options) -> Result<()> {
        for mut event in names::parse(name)?.into_iter().flat_map(|group| group.events) {
            event.attr.sample_period = 1;
            set_fields(&mut event, if needs_stack { options.call_graph } else { CallGraph::None });
            if !needs_stack {
                // Any one register tells whether the code is 32-bit.
                event.attr.sample_type |= SampleType::REGS_USER;
                event.attr.sample_regs_user = 1;
            }
            self.push_helper(event);
        }
        Ok(())
    }

    /// The events whose samples stand for CPU time, if what they miss is to be reported.
    pub(crate) fn time_events(&self) -> Vec<TimeEvent> {
        let shown = self.shown().iter().enumerate().filter(|_| self.counts_time);
        let describe = |(index, it): (_, &Sampled)| {
            Some(TimeEvent { index, pace: it.pace()?, cpus: it.event.cpus.clone() })
        };
        shown.filter_map(describe).collect()
    }

    /// The first of them as it is opened, if it is a clock in no group whose period is ours to choose.
    pub(crate) fn variable_clock(&self) -> Option<(usize, Attr)> {
        let index = self.time_events().first()?.index;
        let is_alone = self.groups().contains(&vec![index]);
        let sampled = &self.events[index];
        let has_room = |period: u64| period > 2 * Attr::SHORTEST_CLOCK_PERIOD;
        (is_alone && sampled.detuned.is_some_and(has_room)).then(|| (index, sampled.opened()))
    }

    /// Adds an event that reports each switch, if there is CPU time to share out among threads.
    pub(crate) fn time_threads(&mut self) {
        if self.switches == Switches::Nowhere && !self.time_events().is_empty() {
            let event = self.push_dummy(AttrFlags::CONTEXT_SWITCH);
            self.switches = event.map_or(Switches::Nowhere, Switches::OwnEvent);
        }
    }

    /// Adds a stopwatch if some event is on only some CPUs, or is pinned and so has no times once it lacks a counter.
    ///
    /// It must come last, to be turned on after the events that it is compared with.
    pub(crate) fn time_cpus(&mut self) {
        let is_pinned = |it: &Sampled| it.event.attr.flags.contains(AttrFlags::PINNED);
        let mut events = self.events.iter();
        if events.any(|it| it.event.cpus.is_some() || it.needs_counter() && is_pinned(it)) {
            self.stopwatch = self.push_dummy(AttrFlags::empty());
        }
    }

    pub(crate) fn timing(&self, subject: Subject) -> Timing {
        // A group runs as a whole, so its software events wait for the counters too.
        let mut needs_counter = vec![false; self.events.len()];
        for group in self.groups() {
            let any = group.iter().any(|&index| self.events[index].needs_counter());
            group.into_iter().for_each(|index| needs_counter[index] = any);
        }
        needs_counter.truncate(self.shown().len());
        Timing { subject, needs_counter, stopwatch: self.stopwatch }
    }

    /// Gives a CPU that has come online to the events of its core type. A PMU lists only those that are online.
    pub(crate) fn adopt_cpu(&mut self, cpu: Cpu) {
        let types = Catalog::system().core_types();
        let Some((own, _)) = types.iter().find(|(_, cpus)| cpus.contains(&cpu)) else { return };
        let events = self.events.iter_mut().filter(|it| it.event.core_type.as_ref() == Some(own));
        for cpus in events.filter_map(|sampled| sampled.event.cpus.as_mut()) {
            cpus.extend(Some(cpu).filter(|cpu| !cpus.contains(cpu)));
        }
    }

    /// Defines each probe in tracefs, since only as a tracepoint can it follow new threads.
    pub(crate) fn make_probes_inheritable(&mut self) {
        for sampled in self.events.iter_mut().filter(|it| !it.event.inheritable()) {
            let mut named = sampled.event.clone();
            if let Ok(probe) = NamedProbe::define(&mut named) {
                sampled.tracepoint = Some(named.attr.config);
                self.probes.push(probe);
            }
        }
    }

    /// Whether off-CPU stacks must come from polling, since no helper event gives the stack at each switch.
    pub(crate) fn polls_sleepers(&self) -> bool {
        self.helpers == 0
    }

    pub(crate) fn shown(&self) -> &[Sampled] {
        &self.events[..self.events.len() - self.helpers]
    }

    fn set_rate(&mut self, event: &mut Event, options: &Options) -> Result<()> {
        let own =
            if event.attr.flags.contains(AttrFlags::FREQ) { Rate::Frequency } else { Rate::Period };
        let own = (event.attr.sample_period != 0).then(|| own(event.attr.sample_period));
        let natural = if event.is_discrete() {
            Rate::Period(1)
        } else {
            Rate::Frequency(options.default_frequency())
        };
        let rate = own.or(options.rate).unwrap_or(natural);
        let least = Attr::SHORTEST_CLOCK_PERIOD;
        event.attr.flags.set(AttrFlags::FREQ, matches!(rate, Rate::Frequency(_)));
        event.attr.sample_period = match rate {
            Rate::Frequency(0) | Rate::Period(0) | Rate::Period(0x8000_0000_0000_0000..) => {
                let message =
                    "the frequency or period of sampling must be at least 1, and less than 2^63";
                return Err(Error::invalid(message));
            }
            Rate::Frequency(hertz) => {
                let most = limits::max_sample_rate().unwrap_or(hertz);
                if hertz > most {
                    let cause = "kernel.perf_event_max_sample_rate allows no more";
                    self.warn(warning!(Fallback, "Sampled at {most} Hz, not {hertz}: {cause}."));
                }
                hertz.min(most)
            }
            Rate::Period(period) if event.attr.is_clock() && period < least => {
                let cause = "the kernel's clock events go no faster";
                self.warn(warning!(Fallback, "Sampled every {least} ns, not {period}: {cause}."));
                least
            }
            Rate::Period(period) => period,
        };
        // With PERF_SAMPLE_PERIOD, a software event ignores a fixed period and samples every occurrence.
        event.attr.sample_type.set(SampleType::PERIOD, matches!(rate, Rate::Frequency(_)));
        Ok(())
    }

    /// The samples that one busy CPU may take in a second.
    pub(crate) fn expected_rate(&self) -> usize {
        let rate = |attr: &Attr| match attr.sample_period {
            _ if (attr.kind, attr.config) == (Attr::TYPE_SOFTWARE, Attr::SOFTWARE_DUMMY) => 0,
            0 => 0,
            hertz if attr.flags.contains(AttrFlags::FREQ) => hertz as usize,
            period if attr.is_clock() => (1_000_000_000 / period) as usize,
            _ => ASSUMED_RATE,
        };
        self.attrs().map(rate).fold(0, usize::saturating_add)
    }

    pub(crate) fn set_stack_copy(&mut self, bytes: u32) {
        self.events.iter_mut().for_each(|sampled| sampled.event.attr.sample_stack_user = bytes);
    }

    /// The kernel's chain leads from Go's system stack to a goroutine's. Other programs do not pay for it.
    pub(crate) fn follow_frame_pointers(&mut self) {
        self.follows_frame_pointers = true;
        let attrs = self.events.iter_mut().map(|sampled| &mut sampled.event.attr);
        for attr in attrs.filter(|attr| attr.sample_type.contains(SampleType::STACK_USER)) {
            attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER;
        }
    }

    pub(crate) fn attrs(&self) -> impl Iterator<Item = &Attr> {
        self.events.iter().map(|sampled| &sampled.event.attr)
    }

    /// The events as they are once their stacks have been unwound.
    pub(crate) fn unwound_events(&self) -> Vec<EventDesc> {
        let describe = |Sampled { event, .. }: &Sampled| {
            let mut attr =
                Attr { sample_regs_user: 0, sample_stack_user: 0, ..event.stored_attr() };
            attr.sample_type -= SampleType::REGS_USER | SampleType::STACK_USER;
            attr.sample_type |= SampleType::PERIOD;
            attr.read_format = ReadFormat::empty();
            attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER | AttrFlags::CONTEXT_SWITCH;
            attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2;
            attr.flags |= AttrFlags::COMM | AttrFlags::COMM_EXEC | AttrFlags::TASK;
            attr.flags.set(AttrFlags::MMAP_DATA, self.maps_data);
            EventDesc::new(&event.name, attr, [])
        };
        self.shown().iter().map(describe).collect()
    }
}

fn not_a_clock() -> Error {
    Error::invalid(
        "waits are time, so they can only join a profile of cpu-clock; name no other event",
    )
}

fn set_fields(event: &mut Event, call_graph: CallGraph) {
    let (attr, shared) = (&mut event.attr, dummy_event());
    attr.sample_type |= shared.sample_type | SampleType::IP;
    attr.sample_type.set(SampleType::CALLCHAIN, call_graph != CallGraph::None);
    attr.sample_type.set(SampleType::RAW, event.source == Source::Tracepoint);
    attr.sample_type.set(SampleType::ADDR, event.source == Source::Breakpoint);
    attr.read_format = shared.read_format | ReadFormat::LOST;
    attr.flags |= AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID;
    attr.clockid = shared.clockid;
    if call_graph.unwinds() {
        attr.sample_type |= SampleType::REGS_USER | SampleType::STACK_USER;
        attr.sample_regs_user = sampan_stack::unwind::sample_mask(Arch::HOST).unwrap_or(0);
        // The kernel's chain tells where the interrupt arrived, which a precise sample's registers do not.
        let is_precise =
            event.most_precise || attr.precise_ip() > 0 || event.source == Source::Other;
        attr.flags.set(AttrFlags::EXCLUDE_CALLCHAIN_USER, !is_precise);
    }
    if attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) {
        attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    }
    if event.most_precise {
        attr.set_precise_ip(3);
    }
}
