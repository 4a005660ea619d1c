//! Reads the stacks of sleeping threads, on the drain's thread, at moments that do not depend on what they do.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use sampan_data::{Cpu, Pid, Record, Stamp, Switch, Tid};
use sampan_event::procfs;
use sampan_event::sleeper::SyscallFile;

use super::look::{Attempt, Look};
use crate::attach::list;
use crate::clock::now;
use crate::snapshot::sleeping::STACK_LIMIT;

/// The rings must be drained too, so this many threads are looked at in one round.
const MOST_LOOKS: usize = 64;
/// The mean nanoseconds between two rounds, and the same once no thread has switched for [`QUIET_NS`].
const INTERVAL_NS: u64 = 1_000_000;
const QUIET_INTERVAL_NS: u64 = 8_000_000;
const QUIET_NS: u64 = 1_000_000_000;
/// The pause that each look earns, so that looking takes only a part of one CPU however many threads there are.
const PAUSE_PER_LOOK_NS: u64 = 50_000;
/// A round that is later than this had to wait for a CPU, and may have got it because a thread went to sleep.
const LATE_NS: u64 = 200_000;
/// The least time between two listings of the threads after lost switch records.
const RELISTING_NS: u64 = 100_000_000;

/// A thread's latest switch.
struct Latest {
    pid: Pid,
    time: u64,
    /// Whether it began a sleep that has had no look yet.
    wants_look: bool,
}

pub(crate) struct Sleepers {
    /// Whether the kernel gives no stack with a switch, so that sleeps must be sampled by looks.
    looks_at_all: bool,
    /// Whether the recording unwinds stacks at all.
    unwinds: bool,
    /// The only threads that are sampled, if not all are.
    only: Option<Vec<Tid>>,
    own: Vec<Tid>,
    threads: FxHashMap<Tid, Latest>,
    last_switch: u64,
    next_round: u64,
    /// The drain's CPU time at the end of its previous pass.
    worked: Duration,
    is_on: bool,
    /// When the threads were last listed, and whether switch records have been lost since.
    listed: u64,
    has_gap: bool,
}

/// Each `RandomState` has new keys.
fn random() -> u64 {
    RandomState::new().hash_one(0)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Sleepers {
    pub(crate) fn new(
        looks_at_all: bool,
        unwinds: bool,
        only: Option<Vec<Tid>>,
        own: Vec<Tid>,
    ) -> Self {
        Self {
            looks_at_all,
            unwinds,
            only,
            own,
            threads: FxHashMap::default(),
            last_switch: now(),
            next_round: 0,
            worked: Duration::ZERO,
            is_on: true,
            listed: 0,
            has_gap: false,
        }
    }

    /// How soon the drain must come back.
    pub(crate) fn patience(&self) -> Option<Duration> {
        (self.looks_at_all || self.threads.values().any(|latest| latest.wants_look))
            .then(|| Duration::from_nanos(self.next_round.saturating_sub(now())))
    }

    pub(crate) fn note(&mut self, switch: &Switch) {
        let (Some((pid, tid)), Some(time)) = (switch.stamp.task, switch.stamp.time) else { return };
        self.last_switch = self.last_switch.max(time);
        if !self.looks_at_all {
            self.threads.remove(&tid);
        // The rings of two CPUs come in either order.
        } else if self.threads.get(&tid).is_none_or(|latest| latest.time <= time) {
            let wants_look = switch.out && !switch.preempted;
            self.threads.insert(tid, Latest { pid, time, wants_look });
        }
    }

    /// Notes that switch records are missing. A wait that seems to go on may then be over, or be another one.
    pub(crate) fn note_gap(&mut self) {
        self.has_gap = true;
    }

    /// After such a gap, the switches that end all waits and begin those that `/proc` shows.
    pub(crate) fn close_gap(&mut self, processes: impl FnOnce() -> Vec<Pid>) -> Vec<Record> {
        let time = now();
        if !(self.has_gap && self.is_on) || time.saturating_sub(self.listed) < RELISTING_NS {
            return Vec::new();
        }
        let mut records = self.turn(time, false, &[]);
        records.extend(self.turn(time, true, &processes()));
        records
    }

    /// The switches that stand for sampling being turned on or off at `time`.
    ///
    /// At the start, a thread of `processes` that sleeps already has left its CPU. At the end, all waits are over: that
    /// switch names no thread.
    pub(crate) fn turn(&mut self, time: u64, on: bool, processes: &[Pid]) -> Vec<Record> {
        let switch = |task: Option<(Pid, Tid)>| {
            let mut switch = Switch::default();
            (switch.stamp, switch.out) = (Stamp::at(time), on);
            switch.stamp.task = task;
            Record::from(switch)
        };
        (self.is_on, self.has_gap, self.listed, self.next_round) = (on, false, time, time);
        if !on {
            return vec![switch(None)];
        }
        let mut tasks = list(processes);
        tasks.retain(|&(pid, tid)| {
            let is_sampled = self.only.as_ref().is_none_or(|only| only.contains(&tid))
                && !self.own.contains(&tid);
            is_sampled
                && procfs::thread_stat(pid, tid)
                    .is_some_and(|stat| !matches!(stat.state, 'R' | 'Z' | 'X'))
        });
        for &(pid, tid) in &tasks {
            if self.threads.get(&tid).is_none_or(|latest| latest.time <= time) {
                self.threads.insert(tid, Latest { pid, time, wants_look: true });
            }
        }
        tasks.into_iter().map(Some).map(switch).collect()
    }

    /// If a round is due, looks at the threads whose present sleep has had no look.
    pub(crate) fn look(&mut self) -> Vec<Record> {
        let (start, mut records) = (now(), Vec::new());
        let worked = cpu_time();
        let pass = worked.saturating_sub(std::mem::replace(&mut self.worked, worked));
        if start < self.next_round {
            return records;
        }
        self.threads.retain(|_, latest| {
            latest.wants_look || start.saturating_sub(latest.time) < QUIET_INTERVAL_NS
        });
        // Emptying the rings delays a round too, but that is our own doing.
        let planned = self.next_round + pass.as_nanos() as u64 + LATE_NS;
        let mut due: Vec<_> = (self.threads.iter_mut())
            .filter(|(_, latest)| latest.wants_look && latest.time <= planned)
            .collect();
        // If not all get their turn, chance decides which do.
        let (first, looks) = (random() as usize % due.len().max(1), due.len().min(MOST_LOOKS));
        due.rotate_left(first);
        let limit = if self.unwinds { STACK_LIMIT } else { 0 };
        let mut attempts = Vec::with_capacity(looks);
        for (&tid, Latest { pid, wants_look, .. }) in due.into_iter().take(looks) {
            *wants_look = false;
            let (file, time) = (SyscallFile::open(*pid, tid), now());
            if let Some(sleeper) = file.as_ref().ok().and_then(|file| file.glimpse(limit)) {
                records.push(Look::stack(*pid, tid, [time, now()], sleeper));
            }
            attempts.push((*pid, tid, time));
        }
        let (cpu, held_until) = (Cpu::new(rustix::thread::sched_getcpu() as u32), now());
        for (pid, tid, time) in attempts {
            records.push(Look::attempt(pid, tid, Attempt { time, cpu, held_until }));
        }
        self.plan_round(looks as u64);
        self.worked = cpu_time();
        records
    }

    /// Exponential pauses make every moment as likely as any other, whatever the rhythm of the target.
    fn plan_round(&mut self, looks: u64) {
        let now = now();
        let is_quiet = looks == 0 && now.saturating_sub(self.last_switch) >= QUIET_NS;
        let mean = if is_quiet { QUIET_INTERVAL_NS } else { INTERVAL_NS };
        let uniform = (random() >> 11) as f64 / (1_u64 << 53) as f64;
        let pause = -(1.0 - uniform).ln() * mean.max(looks * PAUSE_PER_LOOK_NS) as f64;
        self.next_round = now + pause as u64;
    }
}
