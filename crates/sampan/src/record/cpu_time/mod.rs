//! Reports the CPU time that no sample stands for, thread by thread.
//!
//! A thread's last period ends in no sample, nor does one that ends in a kernel that we may not sample. Switch records
//! tell exactly who ran, but cost the target about a microsecond for each switch. So they are turned off while it
//! switches very often, and the scheduler's totals in `/proc` take their place.

mod ledger;
#[cfg(test)]
mod ledger_tests;
mod scheduler;

use sampan_data::{Pid, Record, Sample, Tid, Unsampled};
use sampan_event::cpu_clock::own_thread_ns;

use self::ledger::Ledger;
pub(crate) use self::ledger::{Pace, Reading};
use self::scheduler::SchedulerTimes;
use super::switchboard::Switchboard;
use crate::clock::now;

/// How often the ledger is settled, unless that would take more than one part in `THRIFT` of a CPU.
const SPAN_NS: u64 = 100_000_000;
const THRIFT: u64 = 200;
/// Switch records are turned off after this many in a span, if the average turn is shorter than `SHORTEST_TURN_NS`.
const FLOOD: u64 = 200;
const SHORTEST_TURN_NS: u64 = 200_000;
/// Starting and ending a thread costs more than the records of this many switches, and only they can time it.
const SWITCHES_FOR_AN_EXIT: u64 = 50;
/// Without switch records, this many exits in a span turn them on again.
const CHURN: u64 = 4;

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

pub(crate) struct CpuTime {
    ledger: Ledger,
    /// The index of the event whose samples stand for time.
    event: usize,
    pace: Pace,
    /// `None` if threads are unknown.
    scheduler: Option<SchedulerTimes>,
    inherit: bool,
    switches: Switches,
    has_switches: bool,
    /// Whether they have just been turned on, so that a flood of them ends the span early.
    is_on_trial: bool,
    /// Exits wait for a pass over the rings, since the fork may be in one that has not been drained.
    exits: Vec<((Pid, Tid), u64)>,
    /// What this span has seen, and the kernel's totals at its start.
    turns: u64,
    exited: u64,
    reading: Reading,
    due: u64,
}

impl CpuTime {
    pub(crate) fn new(event: usize, pace: Pace, threads: Threads, switches: Switches) -> Self {
        let (has_switches, time) = (switches != Switches::Nowhere, now());
        let (scheduler, inherit) = match threads {
            Threads::Unknown => (None, false),
            Threads::Listed { first, inherit } => {
                let mut scheduler = SchedulerTimes::default();
                first.into_iter().for_each(|task| scheduler.start(task, time));
                if !has_switches {
                    scheduler.read(time, None);
                }
                (Some(scheduler), inherit)
            }
        };
        Self {
            ledger: Ledger::new(event, pace, sampan_event::cpus::online().len()),
            event,
            pace,
            scheduler,
            inherit,
            switches,
            has_switches,
            is_on_trial: true,
            exits: Vec::new(),
            turns: 0,
            exited: 0,
            reading: Reading::default(),
            due: time + SPAN_NS,
        }
    }

    /// Takes note of a record from a ring, and says whether it was for nobody else.
    pub(crate) fn uses_up(&mut self, record: &Record) -> bool {
        let time = record.time().unwrap_or(0);
        match (record, &mut self.scheduler) {
            (Record::Switch(switch), Some(_)) => {
                if let (Some(task), Some(cpu)) = (switch.stamp.task, switch.stamp.cpu)
                    && self.has_switches
                    && task.1 != Tid::NONE
                {
                    self.turns += u64::from(switch.out);
                    self.ledger.switch(task, cpu, time, switch.out);
                }
                return self.switches == Switches::OwnEvent(switch.stamp.event);
            }
            (Record::Fork(fork), Some(scheduler)) if self.inherit => {
                self.ledger.start((fork.pid, fork.tid), time);
                scheduler.start((fork.pid, fork.tid), time)
            }
            (Record::Comm(comm), Some(scheduler)) if comm.exec && self.inherit => {
                self.ledger.start((comm.pid, comm.tid), time);
                scheduler.exec((comm.pid, comm.tid), time)
            }
            (Record::Exit(exit), Some(_)) => {
                self.ledger.exit((exit.pid, exit.tid), time);
                self.exits.push(((exit.pid, exit.tid), time));
            }
            (Record::Lost(_) | Record::LostSamples(_) | Record::Throttle(_), _) => {
                self.ledger.note_loss()
            }
            _ => {}
        }
        false
    }

    /// Takes note of a sample that goes on to the profile or, if it `is_shed`, does not.
    pub(crate) fn note(&mut self, sample: &Sample, is_shed: bool) {
        if is_shed {
            return self.ledger.note_loss();
        }
        // A look at a sleeping thread comes from no ring, and has no CPU.
        if sample.event == self.event && sample.cpu.is_some() {
            let task = self.scheduler.as_ref().map(|_| (sample.pid, sample.tid));
            let (cpu, time) = (sample.cpu.filter(|_| self.has_switches), sample.time.unwrap_or(0));
            self.ledger.sample(task.unwrap_or((Pid::NONE, Tid::NONE)), cpu, time, sample.period);
        }
    }

    /// Gives what has become certain, if it is time for that or `is_urgent`.
    ///
    /// All records up to `settled` have been noted. `u64::MAX` ends the recording.
    pub(crate) fn end_pass(
        &mut self,
        switchboard: &Switchboard,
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
        let reading = switchboard.read(self.event);
        let ran = reading.running_ns.saturating_sub(self.reading.running_ns);
        match &mut self.scheduler {
            None => self.ledger.credit((Pid::NONE, Tid::NONE), ran),
            Some(scheduler) if !self.has_switches && ran > 0 => {
                scheduler.read(reading.time, Some(&mut self.ledger))
            }
            Some(_) if !switchboard.is_on() => self.ledger.end_turns(reading.time),
            Some(_) => {}
        }
        let found = self.ledger.settle(reading, settled, settled == u64::MAX);
        if settled != u64::MAX {
            self.choose_source(switchboard, ran);
        }
        (self.turns, self.exited, self.reading) = (0, 0, reading);
        self.due = start + SPAN_NS.max(THRIFT * (own_thread_ns() - spent));
        found
    }

    /// The period that stands for `time` nanoseconds, and the index of its event.
    pub(crate) fn period_of(&self, time: u64) -> (u64, usize) {
        let Reading { count, running_ns, .. } = self.reading;
        let is_cycles = matches!(self.pace, Pace::Cycles { .. });
        (if is_cycles { ledger::ratio(time, count, running_ns) } else { time }, self.event)
    }

    /// The cycles that were counted, if they are what is sampled and stand for all CPU time.
    pub(crate) fn cycles(&self) -> Option<u64> {
        matches!(self.pace, Pace::Cycles { excludes_kernel: false }).then_some(self.reading.count)
    }

    fn book_exits(&mut self, settled: u64) {
        let Some(scheduler) = &mut self.scheduler else { return };
        for (task, time) in self.exits.extract_if(.., |exit| exit.1 <= settled) {
            let Some(at_most) = scheduler.exit(task.1, time) else { continue };
            self.exited += 1;
            if !self.has_switches {
                self.ledger.suspect(task, at_most);
            }
        }
    }

    fn may_mute(&self) -> bool {
        let is_own = matches!(self.switches, Switches::OwnEvent(_));
        is_own && self.has_switches && self.turns > SWITCHES_FOR_AN_EXIT * self.exited
    }

    fn choose_source(&mut self, switchboard: &Switchboard, ran: u64) {
        let Switches::OwnEvent(event) = self.switches else { return };
        let is_flood =
            self.may_mute() && self.turns >= FLOOD && ran < self.turns * SHORTEST_TURN_NS;
        if is_flood || (!self.has_switches && self.exited >= CHURN) {
            (self.has_switches, self.is_on_trial) = (!is_flood, !is_flood);
            switchboard.mute(event, is_flood);
            self.ledger.end_turns(now());
            self.scheduler.iter_mut().filter(|_| is_flood).for_each(|it| it.read(now(), None));
        }
    }
}
