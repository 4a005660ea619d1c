//! The attributes that a recording opens, and what each gives up when the kernel refuses it.

use std::collections::BTreeSet;

use sampan_data::{Arch, Attr, AttrFlags, EventDesc, ReadFormat, SampleType};
use sampan_event::names::{self, Event, Source};
use sampan_event::{Descriptor, Errno, NamedProbe, Scope, explain_refusal, limits};

use super::cpu_time::{Pace, Switches, TimeEvent};
use super::hardware;
use super::off_cpu;
use super::options::{CallGraph, Options, Purpose, Rate};
use super::period;
use crate::{Error, ErrorKind, Result};

/// What to expect of an event whose rate we cannot know.
const ASSUMED_RATE: usize = 10_000;

/// An event that never fires and that anyone may open, with what all events of a recording must share.
pub(crate) fn dummy_event() -> Attr {
    Attr {
        kind: Attr::TYPE_SOFTWARE,
        config: Attr::SOFTWARE_DUMMY,
        sample_period: 1,
        sample_type: SampleType::IDENTIFIER | SampleType::TID | SampleType::TIME | SampleType::CPU,
        read_format: ReadFormat::TOTAL_TIME_RUNNING,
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
    /// Whether it starts a group, or belongs to that of the event before.
    pub(crate) leads: bool,
    /// Once one copy is open, the others must be the same.
    settled: bool,
    /// For a clock with a frequency, the period that is opened in its place.
    detuned: Option<u64>,
    /// For a probe that new threads must inherit, the id of the tracepoint that is opened in its place.
    tracepoint: Option<u64>,
}

impl Sampled {
    fn new(event: Event, leads: bool) -> Self {
        let by_frequency = event.attr.is_clock() && event.attr.flags.contains(AttrFlags::FREQ);
        let most = || limits::max_sample_rate().unwrap_or(u64::MAX);
        let detuned = by_frequency.then(|| period::detuned(event.attr.sample_period, most()));
        Self { event, leads, settled: false, detuned, tracepoint: None }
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
        let Attr { kind, config, flags, sample_period: period, .. } = self.opened();
        let excludes_kernel = flags.contains(AttrFlags::EXCLUDE_KERNEL);
        // The upper half of `config` names the PMU of one core type.
        match (kind, config as u32) {
            _ if flags.contains(AttrFlags::EXCLUDE_USER) => None,
            _ if self.event.attr.is_clock() => Some(Pace::Timer { period, excludes_kernel }),
            // `PERF_COUNT_HW_CPU_CYCLES`.
            (Attr::TYPE_HARDWARE, 0) => Some(Pace::Cycles { excludes_kernel }),
            _ => None,
        }
    }
}

pub(crate) struct Plan {
    /// Those that the profile shows, then helpers whose samples a stage uses up.
    pub(crate) events: Vec<Sampled>,
    helpers: usize,
    pub(crate) warnings: BTreeSet<String>,
    /// Whether mappings of data are followed too.
    pub(crate) maps_data: bool,
    pub(crate) switches: Switches,
    /// Whether the CPU time that has no samples is reported.
    counts_time: bool,
    /// The definitions of the probes that are opened as tracepoints. They must outlive the open events.
    pub(crate) probes: Vec<NamedProbe>,
}

impl Plan {
    pub(crate) fn new(events: &str, options: &Options) -> Result<Self> {
        let mut groups = names::parse(events)?;
        if let Some(filter) = &options.filter {
            names::set_filter(&mut groups, filter)?;
        }
        let mut plan = Self {
            events: Vec::new(),
            helpers: 0,
            warnings: BTreeSet::new(),
            maps_data: options.data,
            switches: Switches::Nowhere,
            counts_time: !options.for_optimisers && !matches!(options.purpose, Purpose::Tracing(_)),
            probes: Vec::new(),
        };
        for (index, mut event) in
            groups.into_iter().flat_map(|group| group.events.into_iter().enumerate())
        {
            if options.for_optimisers
                && !event.levels_chosen
                && matches!(event.source, Source::Core | Source::Software)
            {
                event.restrict_to_user();
            }
            plan.set_rate(&mut event, options)?;
            set_fields(&mut event, options.call_graph);
            hardware::set_fields(&mut event.attr, options)?;
            if event.attr.is_clock() && (options.data || options.weights) {
                plan.warnings.insert(format!(
                    "{} has no data addresses or weights, so they are all 0.",
                    event.name
                ));
            }
            plan.events.push(Sampled::new(event, index == 0));
        }
        match &options.purpose {
            Purpose::OnCpu => {}
            Purpose::OffCpu { in_kernel } => plan.follow_switches(*in_kernel, options)?,
            Purpose::Tracing(tracing) => {
                for (name, needs_stack) in tracing.helpers() {
                    plan.add_helper(name, needs_stack, options)?;
                }
            }
        }
        Ok(plan)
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
        self.warnings.insert(off_cpu::WITHOUT_PRIVILEGE.into());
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
            self.events.push(Sampled::new(event, true));
            self.helpers += 1;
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
        let is_alone = self.events[index..].iter().take(2).all(|sampled| sampled.leads);
        let sampled = &self.events[index];
        let has_room = |period: u64| period > 2 * Attr::SHORTEST_CLOCK_PERIOD;
        (is_alone && sampled.detuned.is_some_and(has_room)).then(|| (index, sampled.opened()))
    }

    /// Adds an event that reports each switch, if there is CPU time to share out among threads.
    pub(crate) fn time_threads(&mut self) -> Result<()> {
        if self.switches != Switches::Nowhere || self.time_events().is_empty() {
            return Ok(());
        }
        for mut event in names::parse("dummy:u")?.into_iter().flat_map(|group| group.events) {
            event.attr = dummy_event();
            event.attr.flags |= AttrFlags::CONTEXT_SWITCH;
            event.attr.read_format |= ReadFormat::LOST;
            self.switches = Switches::OwnEvent(self.events.len());
            self.events.push(Sampled::new(event, true));
            self.helpers += 1;
        }
        Ok(())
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
        event.attr.flags.set(AttrFlags::FREQ, matches!(rate, Rate::Frequency(_)));
        event.attr.sample_period = match rate {
            Rate::Frequency(0) | Rate::Period(0) | Rate::Period(0x8000_0000_0000_0000..) => {
                let message =
                    "the frequency or period of sampling must be at least 1, and less than 2^63";
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            Rate::Frequency(hertz) => {
                let most = limits::max_sample_rate().unwrap_or(hertz);
                if hertz > most {
                    self.warnings.insert(format!(
                        "Sampled at {most} Hz, not {hertz}: kernel.perf_event_max_sample_rate allows no more."
                    ));
                }
                hertz.min(most)
            }
            Rate::Period(period)
                if event.attr.is_clock() && period < Attr::SHORTEST_CLOCK_PERIOD =>
            {
                self.warnings.insert(format!(
                    "Sampled every {} ns, not {period}: the kernel's clock events go no faster.",
                    Attr::SHORTEST_CLOCK_PERIOD
                ));
                Attr::SHORTEST_CLOCK_PERIOD
            }
            Rate::Period(period) => period,
        };
        // Asked for the period, a software event ignores a fixed one and samples every occurrence.
        event.attr.sample_type.set(SampleType::PERIOD, matches!(rate, Rate::Frequency(_)));
        Ok(())
    }

    /// The samples that one busy CPU may take in a second.
    pub(crate) fn expected_rate(&self) -> usize {
        let rate = |attr: &Attr| match attr.sample_period {
            _ if (attr.kind, attr.config) == (Attr::TYPE_SOFTWARE, Attr::SOFTWARE_DUMMY) => 0,
            hertz if attr.flags.contains(AttrFlags::FREQ) => hertz as usize,
            period if attr.is_clock() => (1_000_000_000 / period) as usize,
            _ => ASSUMED_RATE,
        };
        self.attrs().map(rate).fold(0, usize::saturating_add)
    }

    pub(crate) fn set_stack_copy(&mut self, bytes: u32) {
        self.events.iter_mut().for_each(|sampled| sampled.event.attr.sample_stack_user = bytes);
    }

    pub(crate) fn attrs(&self) -> impl Iterator<Item = &Attr> {
        self.events.iter().map(|sampled| &sampled.event.attr)
    }

    /// Events that between them run once on each CPU: the first, and on a hybrid CPU its twins on other cores.
    pub(crate) fn covering_events(&self) -> Vec<usize> {
        let mut covered = BTreeSet::new();
        let mut events = Vec::new();
        for (index, Sampled { event, .. }) in self.events.iter().enumerate() {
            match &event.cpus {
                None => return vec![index],
                Some(cpus) if cpus.iter().all(|cpu| !covered.contains(cpu)) => {
                    covered.extend(cpus.iter().copied());
                    events.push(index);
                }
                Some(_) => {}
            }
        }
        events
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
            attr.flags |= AttrFlags::MMAP
                | AttrFlags::MMAP2
                | AttrFlags::COMM
                | AttrFlags::COMM_EXEC
                | AttrFlags::TASK;
            attr.flags.set(AttrFlags::MMAP_DATA, self.maps_data);
            EventDesc::new(&event.name, attr, [])
        };
        self.shown().iter().map(describe).collect()
    }

    /// Opens one copy of an event, with `flags` added. `None` means that the thread or the CPU has gone.
    pub(crate) fn open(
        &mut self,
        index: usize,
        mut flags: AttrFlags,
        scope: Scope<'_>,
        leader: Option<&Descriptor>,
    ) -> Result<Option<Descriptor>> {
        let sampled = &mut self.events[index];
        let Sampled { event, tracepoint, .. } = &sampled;
        let action = format!("sample {:?}", event.name);
        if flags.contains(AttrFlags::INHERIT) && !event.inheritable() && tracepoint.is_none() {
            flags -= AttrFlags::INHERIT;
            self.warnings.insert(format!(
                "{} leaves out threads and processes that started later, since tracefs cannot be written; \
                 record as root, or record a cgroup.",
                event.name
            ));
        }
        let descriptor = loop {
            let mut attr = sampled.opened();
            attr.flags |= flags;
            match Descriptor::open(&attr, scope, leader) {
                Ok(descriptor) => break descriptor,
                Err(errno) if has_gone(scope, errno) => return Ok(None),
                Err(errno) if !sampled.settled && ask_for_less(&mut sampled.event, errno) => {}
                Err(errno) => return Err(explain_refusal(&action, &attr, scope, errno).into()),
            }
        };
        sampled.settled = true;
        if let Some(filter) = &sampled.event.filter {
            descriptor.set_filter(filter).map_err(|_| {
                let message = format!("cannot {action}: the kernel refuses the filter {filter:?}; write one like 'fd == 1'");
                Error::new(ErrorKind::InvalidInput, message)
            })?;
        }
        Ok(Some(descriptor))
    }
}

fn not_a_clock() -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        "waits are time, so they can only join a profile of cpu-clock; name no other event",
    )
}

/// Whether the thread has exited, or the CPU gone offline, since it was listed.
pub(crate) fn has_gone(scope: Scope<'_>, errno: Errno) -> bool {
    match scope {
        // An exiting thread has no memory any more, and then only root may look at it.
        Scope::Thread(tid, _) => {
            errno == Errno::SRCH
                || (errno == Errno::ACCESS && sampan_event::procfs::is_exiting(tid))
        }
        Scope::Cpu(cpu) | Scope::Cgroup(_, cpu) => {
            errno == Errno::NODEV && !sampan_event::cpus::online().contains(&cpu)
        }
    }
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
        attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
    }
    if attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) {
        attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    }
    if event.most_precise {
        attr.set_precise_ip(3);
    }
}

/// Gives up the next thing that may have caused `errno`, and says whether there was one.
fn ask_for_less(event: &mut Event, errno: Errno) -> bool {
    let attr = &mut event.attr;
    match errno {
        // Without the kernel, its own tracepoints and probes would open and never fire.
        Errno::ACCESS | Errno::PERM
            if !event.levels_chosen
                && !matches!(event.source, Source::Tracepoint | Source::Kprobe) =>
        {
            attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
            event.restrict_to_user();
        }
        // New in Linux 6.0.
        Errno::INVAL if attr.read_format.contains(ReadFormat::LOST) && !can_count_losses() => {
            attr.read_format -= ReadFormat::LOST
        }
        // New in Linux 5.12.
        Errno::INVAL
            if attr.sample_type.contains(SampleType::WEIGHT_STRUCT) && !can_split_weights() =>
        {
            attr.sample_type ^= SampleType::WEIGHT_STRUCT | SampleType::WEIGHT
        }
        Errno::INVAL | Errno::OPNOTSUPP if event.most_precise && attr.precise_ip() > 0 => {
            attr.set_precise_ip(attr.precise_ip() - 1)
        }
        Errno::INVAL | Errno::OPNOTSUPP if attr.flags.contains(AttrFlags::EXCLUDE_GUEST) => {
            attr.flags -= AttrFlags::EXCLUDE_GUEST
        }
        _ => return false,
    }
    true
}

fn can_split_weights() -> bool {
    let attr = Attr { sample_type: SampleType::WEIGHT_STRUCT, ..dummy_event() };
    Descriptor::open(&attr, Scope::Thread(0.into(), None), None).is_ok()
}

fn can_count_losses() -> bool {
    let attr = Attr { read_format: ReadFormat::LOST, ..dummy_event() };
    Descriptor::open(&attr, Scope::Thread(0.into(), None), None).is_ok()
}
