//! Reports the CPU time that no sample stands for, thread by thread, as `Unsampled` records.
//!
//! A thread's last period ends in no sample. Nor does a period that ends in the kernel while `exclude_kernel` is set.
//! To know whose time that is, we need each thread's CPU time. `PERF_RECORD_SWITCH` gives it exactly, but costs the
//! target about a microsecond for each switch. So while the target switches very often, those records are turned off,
//! and the totals in `/proc/PID/task/TID/schedstat` take their place.
//!
//! This file chooses between the two and reads the kernel. `accounting` has the arithmetic.

mod accounting;
#[cfg(test)]
mod accounting_tests;
mod scheduler;

use sampan_data::{Cpu, Pid, Record, Sample, Tid, Unsampled};
use sampan_event::cpu_clock::own_thread_ns;

use self::accounting::CpuTimeAccounting;
pub(crate) use self::accounting::{Pace, Reading};
use self::scheduler::SchedulerTimes;
use super::event_set::EventSet;
use crate::clock::now;

/// The length of an accounting interval. It grows if closing one would take more than 1/`CPU_BUDGET_DIVISOR` of a CPU.
const INTERVAL_NS: u64 = 100_000_000;
const CPU_BUDGET_DIVISOR: u64 = 200;
/// Switch records are turned off after this many in an interval, if the mean time slice is under `SHORTEST_SLICE_NS`.
const FLOOD_SWITCHES: u64 = 200;
const SHORTEST_SLICE_NS: u64 = 200_000;
/// They stay on if a thread exits for each this many switches: `/proc` cannot time a short-lived thread, and the
/// records cost less than creating it did.
const SWITCHES_FOR_AN_EXIT: u64 = 50;
/// Without switch records, this many exits in an interval turn them on again.
const CHURN_EXITS: u64 = 4;
/// The scheduler updates a running thread's `sum_exec_runtime` at each tick, which is at least every 10 ms.
const LONGEST_LAG_NS: u64 = 10_000_000;

/// What a recording knows of the threads that it samples.
pub(crate) enum Threads {
    /// Nothing. An event on a cgroup belongs to its CPU, so one period may span several threads.
    Unknown,
    /// Those at the start, and whether the ones that they start are sampled too.
    Listed { first: Vec<(Pid, Tid)>, inherit: bool },
}

/// Where `PERF_RECORD_SWITCH` comes from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Switches {
    #[default]
    Nowhere,
    /// An event that serves nothing else, and may be turned off.
    OwnEvent(usize),
    /// The sampled event, for a recording of waits.
    SampledEvent,
}

/// An event whose samples stand for CPU time.
pub(crate) struct TimeEvent {
    pub(crate) index: usize,
    pub(crate) pace: Pace,
    /// The CPUs of its core type, if it is not on all.
    pub(crate) cpus: Option<Vec<Cpu>>,
}

struct TrackedEvent {
    event: TimeEvent,
    accounting: CpuTimeAccounting,
    /// The kernel's totals at the start of this interval.
    reading: Reading,
}

#[derive(Default)]
pub(crate) struct CpuTime {
    tracked: Vec<TrackedEvent>,
    /// `None` if threads are unknown.
    scheduler: Option<SchedulerTimes>,
    inherit: bool,
    switches: Switches,
    has_switches: bool,
    /// Whether switch records have just been turned on. A flood of them then ends the interval early.
    are_switches_new: bool,
    /// The exits of unknown threads wait for the watermark, since their `PERF_RECORD_FORK` may be in another ring.
    exits: Vec<((Pid, Tid), u64)>,
    /// The time slices and the exits in this interval.
    slices: u64,
    exited: u64,
    /// When sampling had been turned on, at the start of this interval.
    on_since: Option<u64>,
    /// The target's time on all CPUs, at the start of this interval.
    ran_ns: u64,
    /// The CPU time that the scheduler has counted and the events have not: they stop for a part of each switch.
    switching_ns: u64,
    /// By how much the scheduler's totals lag the events', for want of a tick.
    lag_ns: u64,
    due: u64,
}

impl CpuTime {
    pub(crate) fn new(events: Vec<TimeEvent>, threads: Threads, switches: Switches) -> Self {
        let (has_switches, time) = (switches != Switches::Nowhere, now());
        let (scheduler, inherit) = match threads {
            Threads::Unknown => (None, false),
            Threads::Listed { first, inherit } => {
                let mut scheduler = SchedulerTimes::default();
                first.into_iter().for_each(|task| scheduler.start(task, time));
                if !has_switches {
                    scheduler.read(time, false);
                }
                (Some(scheduler), inherit)
            }
        };
        let cpus = sampan_event::cpus::online().len();
        let track = |event: TimeEvent| {
            let accounting = CpuTimeAccounting::new(event.index, event.pace, cpus, time);
            TrackedEvent { event, accounting, reading: Reading::default() }
        };
        Self {
            tracked: events.into_iter().map(track).collect(),
            scheduler,
            inherit,
            switches,
            has_switches,
            are_switches_new: true,
            due: time + INTERVAL_NS,
            ..Self::default()
        }
    }

    /// Takes note of a record from a ring, and says whether it was only for this accounting and goes no further.
    pub(crate) fn uses_up(&mut self, record: &Record) -> bool {
        let time = record.time().unwrap_or(0);
        let tracked = self.tracked.iter_mut();
        match (record, &mut self.scheduler) {
            (Record::Switch(switch), Some(_)) => {
                if let (Some(task), Some(cpu)) = (switch.stamp.task, switch.stamp.cpu)
                    && self.has_switches
                    && task.1 != Tid::NONE
                {
                    self.slices += u64::from(switch.out);
                    let here = tracked
                        .filter(|it| it.event.cpus.as_ref().is_none_or(|it| it.contains(&cpu)));
                    here.for_each(|it| it.accounting.switch(task, cpu, time, switch.out));
                }
                return self.switches == Switches::OwnEvent(switch.stamp.event);
            }
            (Record::Fork(fork), Some(scheduler)) if self.inherit => {
                tracked.for_each(|it| it.accounting.start((fork.pid, fork.tid), time));
                scheduler.start((fork.pid, fork.tid), time)
            }
            (Record::Comm(comm), Some(scheduler)) if comm.exec && self.inherit => {
                tracked.for_each(|it| it.accounting.start((comm.pid, comm.tid), time));
                scheduler.exec((comm.pid, comm.tid), time)
            }
            (Record::Exit(exit), Some(_)) => {
                tracked.for_each(|it| it.accounting.exit((exit.pid, exit.tid), time));
                self.exits.push(((exit.pid, exit.tid), time));
            }
            (Record::Lost(_) | Record::LostSamples(_) | Record::Throttle(_), _) => {
                tracked.for_each(|it| it.accounting.note_loss())
            }
            _ => {}
        }
        false
    }

    /// Takes note of a sample that goes on to the profile or, if it `is_shed`, does not.
    pub(crate) fn note(&mut self, sample: &Sample, is_shed: bool) {
        let tracked = self.tracked.iter_mut().find(|it| it.event.index == sample.event);
        let (Some(TrackedEvent { accounting, .. }), Some(cpu)) = (tracked, sample.cpu) else {
            return;
        };
        if is_shed {
            return accounting.note_loss();
        }
        let task =
            self.scheduler.as_ref().map_or((Pid::NONE, Tid::NONE), |_| (sample.pid, sample.tid));
        let time = sample.time.unwrap_or(0);
        accounting.sample(task, cpu, Some(time).filter(|_| self.has_switches), sample.period);
    }

    /// Closes the interval if it is due or `is_urgent`, and gives the unsampled time that has become certain.
    ///
    /// All records up to `watermark` have been noted. `u64::MAX` ends the recording.
    pub(crate) fn end_pass(
        &mut self,
        event_set: &EventSet,
        watermark: u64,
        is_urgent: bool,
    ) -> Vec<Unsampled> {
        self.process_exits(watermark);
        let start = now();
        let may_be_flood =
            self.are_switches_new && self.slices >= FLOOD_SWITCHES && self.may_mute();
        if start < self.due && !is_urgent && !may_be_flood {
            return Vec::new();
        }
        self.are_switches_new = false;
        let spent = own_thread_ns();
        let events: Vec<_> = self.tracked.iter().map(|it| it.event.index).collect();
        let (readings, cpu_time) = event_set.read(&events);
        let intervals = self.tracked.iter().zip(&readings);
        let intervals: Vec<_> =
            intervals.map(|(it, new)| new.ran_ns.saturating_sub(it.reading.ran_ns)).collect();
        let before = std::mem::replace(&mut self.ran_ns, cpu_time.unwrap_or(0));
        let ran = self.ran_ns.saturating_sub(before);
        let credits = match &mut self.scheduler {
            Some(scheduler) if !self.has_switches && ran > 0 => scheduler.read(now(), true),
            _ => Vec::new(),
        };
        let on_since = event_set.on_since();
        let was_paused =
            std::mem::replace(&mut self.on_since, on_since) != on_since || on_since.is_none();
        if !was_paused {
            self.note_switching(credits.iter().map(|(_, ran)| ran).sum(), ran);
        }
        let mut found = Vec::new();
        for ((tracked, reading), interval) in self.tracked.iter_mut().zip(readings).zip(intervals) {
            let TrackedEvent { accounting, event, .. } = tracked;
            credits.iter().for_each(|&(task, ran)| accounting.credit(task, ran));
            if self.scheduler.is_none() {
                accounting.credit((Pid::NONE, Tid::NONE), interval);
            } else if on_since.is_none() {
                accounting.end_slices(reading.time);
            }
            let is_timer = matches!(event.pace, Pace::Timer { .. });
            if reading.counted_ns.saturating_sub(tracked.reading.counted_ns) < interval {
                accounting.note_loss();
            }
            let ran_ns = reading.ran_ns + if is_timer { self.switching_ns } else { 0 };
            let (total, is_last) = (Reading { ran_ns, ..reading }, watermark == u64::MAX);
            found.extend(accounting.close_interval(total, watermark, is_last));
            tracked.reading = reading;
        }
        if watermark != u64::MAX {
            self.choose_source(event_set, ran);
        }
        (self.slices, self.exited) = (0, 0);
        self.due = start + INTERVAL_NS.max(CPU_BUDGET_DIVISOR * (own_thread_ns() - spent));
        found
    }

    /// In one interval, the scheduler has counted `scheduled` and the events `counted`.
    fn note_switching(&mut self, scheduled: u64, counted: u64) {
        let behind = self.lag_ns + counted;
        self.switching_ns += scheduled.saturating_sub(behind);
        self.lag_ns = behind.saturating_sub(scheduled).min(LONGEST_LAG_NS);
    }

    pub(crate) fn switching_ns(&self) -> u64 {
        self.switching_ns
    }

    /// The events as the user named them: on a hybrid CPU, each is a set with a member for each core type.
    fn by_user_event(&self) -> Vec<Vec<&TrackedEvent>> {
        let mut sets: Vec<Vec<&TrackedEvent>> = Vec::new();
        for tracked in &self.tracked {
            match sets.iter_mut().find(|set| set.iter().all(|it| it.is_on_other_core_type(tracked)))
            {
                Some(set) => set.push(tracked),
                None => sets.push(vec![tracked]),
            }
        }
        sets
    }

    /// Converts nanoseconds that no event has counted into each event's unit.
    pub(crate) fn in_each_event(&self, time: Unsampled) -> impl Iterator<Item = Unsampled> {
        self.by_user_event().into_iter().map(move |members| {
            let mut part = time;
            (part.event, part.period) = (members[0].event.index, period_of(&members, time.period));
            part
        })
    }

    /// The target's cycles with those of `uncounted_ns`, if the first event is cycles and stands for all CPU time.
    ///
    /// Time in which the event was multiplexed out, or the target on another core type, counts at the mean frequency.
    pub(crate) fn cycles(&self, uncounted_ns: u64) -> Option<u64> {
        let members = self.by_user_event().into_iter().next()?;
        let counted = members.iter().map(|it| it.reading.counted_ns).sum();
        (members[0].event.pace == Pace::Cycles { excludes_kernel: false })
            .then(|| period_of(&members, self.ran_ns.max(counted) + uncounted_ns))
    }

    fn process_exits(&mut self, watermark: u64) {
        let Some(scheduler) = &mut self.scheduler else { return };
        let is_due =
            |((_, tid), time): &mut ((Pid, Tid), u64)| *time <= watermark || scheduler.knows(*tid);
        for (task, time) in self.exits.extract_if(.., is_due).collect::<Vec<_>>() {
            let Some(at_most) = scheduler.exit(task.1, time) else { continue };
            self.exited += 1;
            if !self.has_switches {
                self.tracked.iter_mut().for_each(|it| it.accounting.estimate(task, at_most));
            }
        }
    }

    fn may_mute(&self) -> bool {
        let is_own = matches!(self.switches, Switches::OwnEvent(_));
        is_own && self.has_switches && self.slices > SWITCHES_FOR_AN_EXIT * self.exited
    }

    /// Turns switch records off in a flood of them, and on again when threads come and go.
    fn choose_source(&mut self, event_set: &EventSet, ran: u64) {
        let Switches::OwnEvent(event) = self.switches else { return };
        let is_flood = self.may_mute()
            && self.slices >= FLOOD_SWITCHES
            && ran < self.slices * SHORTEST_SLICE_NS;
        if is_flood || (!self.has_switches && self.exited >= CHURN_EXITS) {
            (self.has_switches, self.are_switches_new) = (!is_flood, !is_flood);
            event_set.mute(event, is_flood);
            self.tracked.iter_mut().for_each(|it| it.accounting.end_slices(now()));
            self.scheduler.iter_mut().filter(|_| is_flood).for_each(|it| _ = it.read(now(), false));
        }
    }
}

impl TrackedEvent {
    fn is_on_other_core_type(&self, other: &Self) -> bool {
        let cpus = self.event.cpus.as_ref().zip(other.event.cpus.as_ref());
        self.event.pace == other.event.pace
            && cpus.is_some_and(|(own, others)| own.iter().all(|cpu| !others.contains(cpu)))
    }
}

/// The period of `members` that stands for `time` nanoseconds.
fn period_of(members: &[&TrackedEvent], time: u64) -> u64 {
    let sum = |part: fn(&Reading) -> u64| members.iter().map(|it| part(&it.reading)).sum();
    match members[0].event.pace {
        Pace::Timer { .. } => time,
        Pace::Cycles { .. } => accounting::ratio(time, sum(|it| it.count), sum(|it| it.counted_ns)),
    }
}
