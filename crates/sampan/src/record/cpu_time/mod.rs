//! Reports the CPU time that no sample stands for, thread by thread.
//!
//! A thread's last period ends in no sample, nor does one that ends in a kernel that we may not sample. Switch records
//! tell exactly who ran, but cost the target about a microsecond for each switch. So they are turned off while it
//! switches very often, and the scheduler's totals in `/proc` take their place.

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

/// How often the accounting is settled, unless that would take more than one part in `THRIFT` of a CPU.
const SPAN_NS: u64 = 100_000_000;
const THRIFT: u64 = 200;
/// Switch records are turned off after this many in a span, if the average turn is shorter than `SHORTEST_TURN_NS`.
const FLOOD: u64 = 200;
const SHORTEST_TURN_NS: u64 = 200_000;
/// Starting and ending a thread costs more than the records of this many switches, and only they can time it.
const SWITCHES_FOR_AN_EXIT: u64 = 50;
/// Without switch records, this many exits in a span turn them on again.
const CHURN: u64 = 4;
/// The scheduler brings a running thread's total up to date at each tick, at least every 10 ms.
const LONGEST_LAG_NS: u64 = 10_000_000;

/// What a recording knows of the threads that it samples.
pub(crate) enum Threads {
    /// Nothing, as in a cgroup, where periods run on from one thread to the next.
    Unknown,
    /// Those at the start, and whether the ones that they start are sampled too.
    Listed { first: Vec<(Pid, Tid)>, inherit: bool },
}

/// Where `PERF_RECORD_SWITCH` comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Switches {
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

struct Tracked {
    event: TimeEvent,
    accounting: CpuTimeAccounting,
    /// The kernel's totals at the start of this span.
    reading: Reading,
}

pub(crate) struct CpuTime {
    tracked: Vec<Tracked>,
    /// `None` if threads are unknown.
    scheduler: Option<SchedulerTimes>,
    inherit: bool,
    switches: Switches,
    has_switches: bool,
    /// Whether they have just been turned on, so that a flood of them ends the span early.
    is_on_trial: bool,
    /// The exit of an unknown thread waits for a pass over the rings, since its fork may be in one that has not been drained.
    exits: Vec<((Pid, Tid), u64)>,
    /// What this span has seen.
    turns: u64,
    exited: u64,
    /// When sampling had been turned on, at the start of this span.
    on_since: Option<u64>,
    /// The target's time on all CPUs, at the start of this span.
    ran_ns: u64,
    /// The CPU time that the scheduler has counted beyond the events', which stop for a part of each switch.
    switching_ns: u64,
    /// By how much the scheduler's totals have fallen behind since that last grew.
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
            Tracked { event, accounting, reading: Reading::default() }
        };
        Self {
            tracked: events.into_iter().map(track).collect(),
            scheduler,
            inherit,
            switches,
            has_switches,
            is_on_trial: true,
            exits: Vec::new(),
            turns: 0,
            exited: 0,
            on_since: None,
            ran_ns: 0,
            switching_ns: 0,
            lag_ns: 0,
            due: time + SPAN_NS,
        }
    }

    /// Takes note of a record from a ring, and says whether it was for nobody else.
    pub(crate) fn uses_up(&mut self, record: &Record) -> bool {
        let time = record.time().unwrap_or(0);
        let tracked = self.tracked.iter_mut();
        match (record, &mut self.scheduler) {
            (Record::Switch(switch), Some(_)) => {
                if let (Some(task), Some(cpu)) = (switch.stamp.task, switch.stamp.cpu)
                    && self.has_switches
                    && task.1 != Tid::NONE
                {
                    self.turns += u64::from(switch.out);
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
        let (Some(Tracked { accounting, .. }), Some(cpu)) = (tracked, sample.cpu) else { return };
        if is_shed {
            return accounting.note_loss();
        }
        let task =
            self.scheduler.as_ref().map_or((Pid::NONE, Tid::NONE), |_| (sample.pid, sample.tid));
        let time = sample.time.unwrap_or(0);
        accounting.sample(task, cpu, Some(time).filter(|_| self.has_switches), sample.period);
    }

    /// Gives what has become certain, if it is time for that or `is_urgent`.
    ///
    /// All records up to `settled` have been noted. `u64::MAX` ends the recording.
    pub(crate) fn end_pass(
        &mut self,
        event_set: &EventSet,
        settled: u64,
        is_urgent: bool,
    ) -> Vec<Unsampled> {
        self.book_exits(settled);
        let start = now();
        let may_be_flood = self.is_on_trial && self.turns >= FLOOD && self.may_mute();
        if start < self.due && !is_urgent && !may_be_flood {
            return Vec::new();
        }
        self.is_on_trial = false;
        let spent = own_thread_ns();
        let events: Vec<_> = self.tracked.iter().map(|it| it.event.index).collect();
        let (readings, cpu_time) = event_set.read(&events);
        let spans = self.tracked.iter().zip(&readings);
        let spans: Vec<_> =
            spans.map(|(it, new)| new.ran_ns.saturating_sub(it.reading.ran_ns)).collect();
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
        for ((tracked, reading), span) in self.tracked.iter_mut().zip(readings).zip(spans) {
            let Tracked { accounting, event, .. } = tracked;
            credits.iter().for_each(|&(task, ran)| accounting.credit(task, ran));
            if self.scheduler.is_none() {
                accounting.credit((Pid::NONE, Tid::NONE), span);
            } else if on_since.is_none() {
                accounting.end_turns(reading.time);
            }
            let is_timer = matches!(event.pace, Pace::Timer { .. });
            if reading.counted_ns.saturating_sub(tracked.reading.counted_ns) < span {
                accounting.note_loss();
            }
            let ran_ns = reading.ran_ns + if is_timer { self.switching_ns } else { 0 };
            found.extend(accounting.settle(
                Reading { ran_ns, ..reading },
                settled,
                settled == u64::MAX,
            ));
            tracked.reading = reading;
        }
        if settled != u64::MAX {
            self.choose_source(event_set, ran);
        }
        (self.turns, self.exited) = (0, 0);
        self.due = start + SPAN_NS.max(THRIFT * (own_thread_ns() - spent));
        found
    }

    /// In one span, the scheduler has counted `scheduled` and the events `counted`.
    fn note_switching(&mut self, scheduled: u64, counted: u64) {
        let behind = self.lag_ns + counted;
        self.switching_ns += scheduled.saturating_sub(behind);
        self.lag_ns = behind.saturating_sub(scheduled).min(LONGEST_LAG_NS);
    }

    pub(crate) fn switching_ns(&self) -> u64 {
        self.switching_ns
    }

    /// The events that are one to the user: each by itself, or the twins that count one thing on each core type.
    fn twins(&self) -> Vec<Vec<&Tracked>> {
        let mut sets: Vec<Vec<&Tracked>> = Vec::new();
        for tracked in &self.tracked {
            match sets.iter_mut().find(|set| set.iter().all(|it| it.is_twin_of(tracked))) {
                Some(set) => set.push(tracked),
                None => sets.push(vec![tracked]),
            }
        }
        sets
    }

    /// Nanoseconds that no event has counted, as a part of each event.
    pub(crate) fn in_each_event(&self, time: Unsampled) -> impl Iterator<Item = Unsampled> {
        self.twins().into_iter().map(move |twins| {
            let mut part = time;
            (part.event, part.period) = (twins[0].event.index, period_of(&twins, time.period));
            part
        })
    }

    /// The target's cycles with those of `uncounted_ns`, if the first event is cycles and stands for all CPU time.
    ///
    /// The time in which that had no counter, or was on no CPU of the target's, is taken at the average speed.
    pub(crate) fn cycles(&self, uncounted_ns: u64) -> Option<u64> {
        let twins = self.twins().into_iter().next()?;
        let counted = twins.iter().map(|it| it.reading.counted_ns).sum();
        (twins[0].event.pace == Pace::Cycles { excludes_kernel: false })
            .then(|| period_of(&twins, self.ran_ns.max(counted) + uncounted_ns))
    }

    fn book_exits(&mut self, settled: u64) {
        let Some(scheduler) = &mut self.scheduler else { return };
        let is_due =
            |((_, tid), time): &mut ((Pid, Tid), u64)| *time <= settled || scheduler.knows(*tid);
        for (task, time) in self.exits.extract_if(.., is_due).collect::<Vec<_>>() {
            let Some(at_most) = scheduler.exit(task.1, time) else { continue };
            self.exited += 1;
            if !self.has_switches {
                self.tracked.iter_mut().for_each(|it| it.accounting.suspect(task, at_most));
            }
        }
    }

    fn may_mute(&self) -> bool {
        let is_own = matches!(self.switches, Switches::OwnEvent(_));
        is_own && self.has_switches && self.turns > SWITCHES_FOR_AN_EXIT * self.exited
    }

    fn choose_source(&mut self, event_set: &EventSet, ran: u64) {
        let Switches::OwnEvent(event) = self.switches else { return };
        let is_flood =
            self.may_mute() && self.turns >= FLOOD && ran < self.turns * SHORTEST_TURN_NS;
        if is_flood || (!self.has_switches && self.exited >= CHURN) {
            (self.has_switches, self.is_on_trial) = (!is_flood, !is_flood);
            event_set.mute(event, is_flood);
            self.tracked.iter_mut().for_each(|it| it.accounting.end_turns(now()));
            self.scheduler.iter_mut().filter(|_| is_flood).for_each(|it| _ = it.read(now(), false));
        }
    }
}

impl Tracked {
    fn is_twin_of(&self, other: &Self) -> bool {
        let cpus = self.event.cpus.as_ref().zip(other.event.cpus.as_ref());
        self.event.pace == other.event.pace
            && cpus.is_some_and(|(own, others)| own.iter().all(|cpu| !others.contains(cpu)))
    }
}

/// The period of `twins` that stands for `time` nanoseconds.
fn period_of(twins: &[&Tracked], time: u64) -> u64 {
    let sum = |part: fn(&Reading) -> u64| twins.iter().map(|it| part(&it.reading)).sum();
    match twins[0].event.pace {
        Pace::Timer { .. } => time,
        Pace::Cycles { .. } => accounting::ratio(time, sum(|it| it.count), sum(|it| it.counted_ns)),
    }
}
