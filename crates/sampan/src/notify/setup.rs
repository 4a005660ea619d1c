//! Resolves a notifier's options into the `perf_event_attr` of each member, testing which features this kernel has.

use std::sync::atomic::{AtomicU64, Ordering};

use sampan_data::{Attr, AttrFlags, ReadFormat, SampleType, Tid, Warning, warning};
use sampan_event::fork::Generation;
use sampan_event::names::{Event, EventGroup, Source};
use sampan_event::thread::CALLER;
use sampan_event::{Descriptor, Scope, cpus, limits, procfs};

use super::Arming;
use super::builder::NotifierOptions;
use super::totals::NotifierStats;
use crate::attach::sideband;
use crate::count::layout::SlotLayout;
use crate::count::plan::{self, CountPlan, PlanOptions};
use crate::target::TargetKind;
use crate::{Error, Pid, Result, Target};

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;
const DEFAULT_PERIOD: u64 = 1_000_000;
const DEFAULT_QUEUE: usize = 65_536;
/// The most return addresses that a hook gets.
pub(super) const MAX_CHAIN: usize = 127;

/// The threads of a notifier, and how new ones get its events.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ThreadScope {
    Threads(Vec<Tid>),
    /// Every thread. A new one gets events of its own when its `PERF_RECORD_FORK` is read.
    AttachOnFork,
    /// Every thread, through `attr.inherit`.
    Inherited,
}

/// What all parts of a notifier share.
pub(super) struct NotifierSetup {
    pub plan: CountPlan,
    pub scope: ThreadScope,
    pub arming: Arming,
    pub pid: Pid,
    pub generation: Generation,
    pub stats: NotifierStats,
    /// The bytes to ask for in each ring, and those of the largest sample.
    pub ring_size: usize,
    pub sample_size: usize,
    /// The `sample_type`, `read_format` and flags that all members share.
    pub common: Attr,
    /// For each member. It is 0 for one that is only counted.
    periods: Vec<AtomicU64>,
}

impl NotifierSetup {
    /// Also gives descriptors to keep until the real ones are open. See [`CountPlan::new`].
    pub fn new(options: &NotifierOptions, hooked: bool) -> Result<(Self, Vec<Descriptor>)> {
        if options.arming.overflows().is_some_and(|it| !(1..=i32::MAX as u32).contains(&it)) {
            return Err(Error::invalid(
                "a member must be armed for at least 1 overflow, and under 2^31",
            ));
        }
        if options.queue_size == Some(0) {
            return Err(Error::invalid("the queue must have room for at least 1 overflow"));
        }
        let scope = scope(options, hooked)?;
        let mut groups = parse(&options.members)?;
        let mut warnings = Vec::new();
        let asked: Vec<Event> = groups.iter().flat_map(|group| group.events.clone()).collect();
        let periods = periods(&asked, options, &mut warnings)?;
        if hooked {
            groups.iter_mut().flat_map(|group| &mut group.events).for_each(keep_to_user_space);
        }
        let inherit = scope == ThreadScope::Inherited;
        let test_scope = Scope::Thread(CALLER, None);
        let purpose = PlanOptions {
            test_scope,
            inherit,
            allow_missing: false,
            is_read: false,
            own_thread: false,
        };
        let (mut plan, test_events) = CountPlan::new(groups, purpose)?;
        plan.warnings.append(&mut warnings);
        for (event, asked) in plan.events.iter_mut().zip(&asked) {
            let by_frequency = asked.attr.flags.contains(AttrFlags::FREQ);
            event.attr.flags.set(AttrFlags::FREQ, by_frequency && options.periods.is_none());
            event.attr.set_precise_ip(asked.attr.precise_ip());
        }

        let mut common = common_attr(inherit, &mut plan.warnings);
        // A sample has 10 fixed words, then a value and a number of losses for each member and for two dummies.
        let mut sample_size = 8 * (10 + 2 * (plan.events.len() + 2));
        let ring_size = ring_size(options, &scope, hooked, sample_size, plan.groups.len());
        if options.stack && hooked {
            common.sample_type |= SampleType::CALLCHAIN;
            common.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
            let allowed = limits::kernel_setting("perf_event_max_stack").unwrap_or(MAX_CHAIN);
            common.sample_max_stack = MAX_CHAIN.min(allowed) as u16;
            sample_size += 8 * (MAX_CHAIN + 2);
        }
        #[cfg(feature = "stacks")]
        if options.stack && !hooked {
            common.sample_type |= SampleType::REGS_USER | SampleType::STACK_USER;
            common.sample_regs_user =
                sampan_stack::unwind::sample_mask(sampan_data::Arch::HOST).unwrap_or(0);
            common.sample_stack_user = (ring_size / 4).min(Attr::MAX_STACK_COPY as usize) as u32;
            sample_size += 8 * (3 + 64) + common.sample_stack_user as usize;
            // A precise sample's ip lies before the place where its interrupt arrived. The call chain's first entry is
            // that place.
            if plan.events.iter().any(|event| event.most_precise || event.attr.precise_ip() > 0) {
                common.sample_type |= SampleType::CALLCHAIN;
                common.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
                common.sample_max_stack = 1;
            }
        }
        let setup = Self {
            plan,
            scope,
            arming: options.arming,
            pid: std::process::id().into(),
            generation: Generation::current(),
            stats: NotifierStats::new(options.queue_size.unwrap_or(DEFAULT_QUEUE)),
            ring_size,
            sample_size,
            common,
            periods: periods.into_iter().map(AtomicU64::new).collect(),
        };
        Ok((setup, test_events))
    }

    /// The period of an event of the plan.
    pub fn period(&self, event: usize) -> u64 {
        self.member(event).map_or(0, |member| self.periods[member].load(Ordering::Relaxed))
    }

    /// The member that an event of the plan is, or is one core type's part of.
    pub fn member(&self, event: usize) -> Option<usize> {
        Some(self.plan.layout.positions[event]?.count)
    }

    /// Whether an event of the plan is one core type's part of a member.
    pub fn is_variant(&self, event: usize) -> bool {
        self.plan.events[event].whole.is_some()
    }

    /// Sets the period for the groups that are opened or armed from now on, and gives the one before.
    pub fn set_period(&self, member: usize, period: u64) -> Result<u64> {
        let Some(known) = self.periods.get(member) else {
            let members = self.periods.len();
            return Err(Error::invalid(format!(
                "there is no member {member}; the group has {members}"
            )));
        };
        if known.load(Ordering::Relaxed) == 0 {
            return Err(Error::invalid(format!(
                "member {member} is only counted; give it a period when the notifier is built"
            )));
        }
        Ok(known.swap(checked(period)?, Ordering::Relaxed))
    }

    /// The attribute of an event of the plan.
    pub fn attr(&self, event: usize) -> Attr {
        let Event { attr, most_precise, .. } = &self.plan.events[event];
        let mut attr = Attr {
            kind: attr.kind,
            config: attr.config,
            bp_type: attr.bp_type,
            config1: attr.config1,
            config2: attr.config2,
            config3: attr.config3,
            config4: attr.config4,
            flags: attr.flags | self.common.flags,
            sample_period: self.period(event),
            ..self.common
        };
        if attr.sample_period == 0 {
            attr.set_precise_ip(0);
        } else if *most_precise {
            let opens = |level| {
                attr.set_precise_ip(level);
                level == 0 || opens(&attr)
            };
            (0..=3).rev().any(opens);
        }
        attr
    }

    /// A disabled dummy with the members' flags and `read_format`.
    pub fn dummy(&self) -> Attr {
        let dummy = sideband::dummy(self.common.flags | AttrFlags::DISABLED);
        Attr { read_format: self.common.read_format, ..dummy }
    }

    /// Whether an overflow can happen during a system call.
    pub fn overflows_in_kernel(&self) -> bool {
        self.plan.events.iter().enumerate().any(|(index, event)| {
            let counts_there = !event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
            self.period(index) != 0 && (counts_there || event.source == Source::Tracepoint)
        })
    }
}

/// Whether the kernel accepts `attr`, tested on the calling thread.
pub(super) fn opens(attr: &Attr) -> bool {
    let attr = Attr { flags: attr.flags | AttrFlags::DISABLED, ..*attr };
    Descriptor::open(&attr, Scope::Thread(CALLER, None), None).is_ok()
}

/// `attr.inherit` and, from Linux 5.13, `attr.inherit_thread`, which leaves child processes out.
pub(super) fn inheritance() -> AttrFlags {
    let only_threads = AttrFlags::INHERIT | AttrFlags::INHERIT_THREAD;
    if opens(&sideband::dummy(only_threads)) { only_threads } else { AttrFlags::INHERIT }
}

fn scope(options: &NotifierOptions, hooked: bool) -> Result<ThreadScope> {
    let own = Pid::from(std::process::id());
    let is_own = |&tid: &Tid| procfs::process_of(tid).is_ok_and(|pid| pid == own);
    let Target(target) = options.target.clone().unwrap_or_else(Target::current_thread);
    match target {
        TargetKind::CurrentThread => {
            Ok(ThreadScope::Threads(vec![sampan_event::thread::current()]))
        }
        TargetKind::Threads(tids) if tids.iter().all(is_own) => Ok(ThreadScope::Threads(tids)),
        TargetKind::Processes(pids) if pids == [own] => {
            let inherits = !(options.no_inherit || hooked) && options.arming == Arming::FreeRunning;
            Ok(if inherits { ThreadScope::Inherited } else { ThreadScope::AttachOnFork })
        }
        _ => Err(Error::invalid(
            "a notifier watches only this process or its living threads; use a recorder for others",
        )),
    }
}

fn parse(members: &[String]) -> Result<Vec<EventGroup>> {
    let text = match members {
        [] => {
            return Err(Error::invalid(
                "a notifier needs an event; name one, such as \"page-faults\"",
            ));
        }
        [group] if group.trim_start().starts_with('{') => group.clone(),
        _ => {
            let bare = |text: &String| {
                let inner = text.trim().strip_prefix('{').and_then(|it| it.strip_suffix('}'));
                inner.unwrap_or(text).to_owned()
            };
            format!("{{{}}}", members.iter().map(bare).collect::<Vec<_>>().join(","))
        }
    };
    let groups = crate::event_catalog().parse(&text)?;
    match groups.iter().flat_map(|group| &group.events).find(|event| event.machine_wide) {
        Some(Event { name, .. }) => Err(Error::invalid(format!(
            "{name} cannot tell threads apart, so it cannot notify one; count it instead"
        ))),
        None => Ok(groups),
    }
}

fn checked(period: u64) -> Result<u64> {
    let valid = (1..1 << 63).contains(&period).then_some(period);
    valid.ok_or_else(|| Error::invalid("a period must be at least 1, and less than 2^63"))
}

fn periods(
    events: &[Event],
    options: &NotifierOptions,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<u64>> {
    let members: Vec<&Event> =
        SlotLayout::of(events).counts.iter().map(|it| &events[it[0]]).collect();
    if let Some(periods) = options.periods.as_ref().filter(|it| it.len() != members.len()) {
        let names: Vec<_> =
            members.iter().map(|it| it.whole.as_deref().unwrap_or(&it.name)).collect();
        return Err(Error::invalid(format!(
            "the number of periods is {}, but the members are {}; give one for each",
            periods.len(),
            names.join(", ")
        )));
    }
    let mut periods = Vec::new();
    for (index, event) in members.into_iter().enumerate() {
        let is_frequent =
            event.attr.is_clock() || matches!(event.source, Source::Core | Source::Other);
        let period = match (&options.periods, event.attr.sample_period) {
            (Some(periods), _) if periods[index] == 0 => 0,
            (Some(periods), _) => checked(periods[index])?,
            (None, 0) => {
                checked(options.period.unwrap_or(if is_frequent { DEFAULT_PERIOD } else { 1 }))?
            }
            (None, own) => checked(own)?,
        };
        let by_frequency = event.attr.flags.contains(AttrFlags::FREQ);
        if event.attr.is_clock()
            && !by_frequency
            && (1..Attr::SHORTEST_CLOCK_PERIOD).contains(&period)
        {
            warnings.push(warning!(
                Fallback,
                "{} overflows every {} ns, not {period}: the kernel's clocks go no faster",
                event.name,
                Attr::SHORTEST_CLOCK_PERIOD
            ));
        }
        periods.push(period);
    }
    if periods.iter().all(|&period| period == 0) {
        return Err(Error::invalid(
            "no member has a period, so none would notify; give one a period",
        ));
    }
    Ok(periods)
}

/// Sets `attr.exclude_kernel` for a hook, unless the user chose the levels. A signal from an overflow in the kernel
/// would interrupt the system call or, during `execve()`, arrive after its handler is gone.
fn keep_to_user_space(event: &mut Event) {
    if !event.levels_chosen && event.source != Source::Other && plan::happens_in_user_space(event) {
        event.attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    }
}

fn common_attr(inherit: bool, warnings: &mut Vec<Warning>) -> Attr {
    let mut attr = Attr::default();
    sideband::add_sample_id(&mut attr);
    attr.sample_type |= SampleType::IP | SampleType::ADDR | SampleType::CPU | SampleType::READ;
    attr.read_format = ReadFormat::GROUP | sideband::TIMES;
    let dummy = sideband::dummy(AttrFlags::empty());
    // PERF_FORMAT_LOST is new in Linux 6.0.
    attr.read_format.set(ReadFormat::LOST, opens(&Attr { read_format: ReadFormat::LOST, ..dummy }));
    if !attr.read_format.contains(ReadFormat::LOST) {
        let note = "losses at the very end are unknown: before Linux 6.0 a full ring tells of them only with its \
                    next overflow";
        warnings.push(warning!(Inexact, "{note}"));
    }
    // attr.remove_on_exec is new in Linux 5.13. Without it, a forked child's descriptor keeps the event past our exec.
    attr.flags.set(AttrFlags::REMOVE_ON_EXEC, opens(&sideband::dummy(AttrFlags::REMOVE_ON_EXEC)));
    if inherit {
        attr.flags |= inheritance();
        if !opens(&Attr { sample_type: attr.sample_type, ..sideband::dummy(AttrFlags::INHERIT) }) {
            attr.sample_type -= SampleType::READ;
            warnings.push(warning!(
                Unavailable,
                "overflows have no counts: before Linux 6.12 an inherited event gives none; turn \
                 inherit off to get them"
            ));
        }
    }
    attr
}

fn ring_size(
    options: &NotifierOptions,
    scope: &ThreadScope,
    hooked: bool,
    plain_sample: usize,
    groups: usize,
) -> usize {
    let page_size = rustix::param::page_size();
    if let Some(bytes) = options.ring_size {
        return bytes.clamp(page_size, 1 << 30).next_power_of_two();
    }
    let cpus = cpus::online().len().max(1);
    let (mut wanted, sample) = match (hooked, options.stack) {
        // A hook's ring fills only while its thread blocks the signal.
        (true, _) => return (32 * KIB).max(page_size),
        (false, true) => (8 * MIB, Attr::MAX_STACK_COPY as usize + KIB),
        (false, false) => (2 * MIB, plain_sample),
    };
    if let Some(overflows) = options.arming.overflows() {
        let members = options.members.iter().map(|text| text.split(',').count()).sum::<usize>();
        wanted = wanted.min(sample.saturating_mul(4 * members).saturating_mul(overflows as usize));
    }
    let rings = match scope {
        ThreadScope::Threads(tids) => tids.len().max(1) * groups,
        ThreadScope::AttachOnFork => 64 * groups,
        ThreadScope::Inherited => cpus,
    };
    // Half is left for other notifiers and recorders.
    let allowed = limits::ring_allowance(cpus).map_or(64 * MIB, |bytes| bytes as usize / 2);
    let least = if options.stack { 256 * KIB } else { 16 * KIB };
    1 << wanted.min(allowed.min(64 * MIB) / rings).max(least).max(page_size).ilog2()
}
