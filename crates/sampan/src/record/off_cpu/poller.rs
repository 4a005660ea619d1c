//! Polls the stacks of sleeping threads through `/proc/PID/task/TID/syscall`. It runs on the drain's thread, at random
//! moments that do not depend on what the threads do.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_data::{Cpu, Pid, Stamp, Switch, Tid};
use sampan_event::cpu_clock::own_thread_ns;
use sampan_event::procfs;
use sampan_event::sleeper::SyscallFile;

use crate::attach::list_threads;
use crate::capture::ThreadReader;
use crate::clock::now;
use crate::pipeline::synthesize::{STACK_LIMIT, sleeping_sample};
use crate::pipeline::{Input, ThreadPoll};

/// The rings must be drained too, so this many threads are polled in one round.
const MOST_POLLS: usize = 64;
/// The mean nanoseconds between two rounds, and the same once no thread has switched for [`QUIET_NS`].
const INTERVAL_NS: u64 = 1_000_000;
const QUIET_INTERVAL_NS: u64 = 8_000_000;
const QUIET_NS: u64 = 1_000_000_000;
/// The pause that each poll adds to its round, so that polling takes only a part of one CPU however many threads there are.
const PAUSE_PER_POLL_NS: u64 = 50_000;
/// A round that is later than this had to wait for a CPU, and may have got it because a thread went to sleep.
const LATE_NS: u64 = 200_000;
/// The least time between two listings of the threads after lost switch records.
const RELISTING_NS: u64 = 100_000_000;

/// A thread's latest switch.
struct LastSwitch {
    pid: Pid,
    time: u64,
    /// Whether it began a sleep that has had no poll yet.
    wants_poll: bool,
}

#[derive(Default)]
pub(crate) struct SleeperPoller {
    /// Whether the kernel gives no stack with a switch, so that sleeps must be sampled by polls.
    polls_every_sleep: bool,
    /// Whether the recording unwinds stacks at all.
    unwinds: bool,
    /// Reads the frames of language runtimes.
    pub(crate) reader: Option<ThreadReader>,
    /// The only threads that are sampled, if not all are.
    only: Option<Vec<Tid>>,
    own: Vec<Tid>,
    threads: FxHashMap<Tid, LastSwitch>,
    last_switch: u64,
    next_round: u64,
    /// The drain's CPU time at the end of its previous pass.
    worked_ns: u64,
    is_on: bool,
    /// When the threads were last listed, and whether switch records have been lost since.
    listed: u64,
    has_gap: bool,
}

/// Each `RandomState` has new keys.
fn random() -> u64 {
    RandomState::new().hash_one(0)
}

impl SleeperPoller {
    pub(crate) fn new(
        polls_every_sleep: bool,
        unwinds: bool,
        only: Option<Vec<Tid>>,
        own: Vec<Tid>,
    ) -> Self {
        let last_switch = now();
        Self { polls_every_sleep, unwinds, only, own, last_switch, is_on: true, ..Self::default() }
    }

    /// How soon the drain must come back.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        (self.polls_every_sleep || self.threads.values().any(|latest| latest.wants_poll))
            .then(|| Duration::from_nanos(self.next_round.saturating_sub(now())))
    }

    pub(crate) fn note(&mut self, switch: &Switch) {
        let (Some((pid, tid)), Some(time)) = (switch.stamp.task, switch.stamp.time) else { return };
        self.last_switch = self.last_switch.max(time);
        if !self.polls_every_sleep {
            self.threads.remove(&tid);
        // The rings of two CPUs come in either order.
        } else if self.threads.get(&tid).is_none_or(|latest| latest.time <= time) {
            let wants_poll = switch.out && !switch.preempted;
            self.threads.insert(tid, LastSwitch { pid, time, wants_poll });
        }
    }

    /// Notes that switch records are missing. A wait that seems to go on may then be over, or be another one.
    pub(crate) fn note_gap(&mut self) {
        self.has_gap = true;
    }

    /// After such a gap, the inputs that end all waits and begin those that `/proc` shows.
    pub(crate) fn close_gap(&mut self, processes: impl FnOnce() -> Vec<Pid>) -> Vec<Input> {
        let time = now();
        if !(self.has_gap && self.is_on) || time.saturating_sub(self.listed) < RELISTING_NS {
            return Vec::new();
        }
        let mut inputs = self.turn(time, false, &[]);
        inputs.extend(self.turn(time, true, &processes()));
        inputs
    }

    /// The inputs for sampling being turned on or off at `time`. When it is turned on, each thread of `processes` that
    /// sleeps already gets a synthesized switch out.
    pub(crate) fn turn(&mut self, time: u64, on: bool, processes: &[Pid]) -> Vec<Input> {
        let switch_out = |task| {
            let mut switch = Switch::default();
            (switch.stamp, switch.out) = (Stamp::at(time), true);
            switch.stamp.task = Some(task);
            Input::Record(switch.into())
        };
        (self.is_on, self.has_gap, self.listed, self.next_round) = (on, false, time, time);
        if !on {
            return vec![Input::SwitchGap { time }];
        }
        let mut tasks = list_threads(processes);
        tasks.retain(|&(pid, tid)| {
            let is_asleep = |stat: procfs::TaskStat| !matches!(stat.state, 'R' | 'Z' | 'X');
            self.only.as_ref().is_none_or(|only| only.contains(&tid))
                && !self.own.contains(&tid)
                && procfs::thread_stat(pid, tid).is_some_and(is_asleep)
        });
        for &(pid, tid) in &tasks {
            if self.threads.get(&tid).is_none_or(|latest| latest.time <= time) {
                self.threads.insert(tid, LastSwitch { pid, time, wants_poll: true });
            }
        }
        tasks.into_iter().map(switch_out).collect()
    }

    /// If a round is due, polls the threads whose present sleep has had no poll.
    pub(crate) fn poll(&mut self) -> Vec<Input> {
        let (start, mut inputs) = (now(), Vec::new());
        let worked = own_thread_ns();
        let pass = worked.saturating_sub(std::mem::replace(&mut self.worked_ns, worked));
        if start < self.next_round {
            return inputs;
        }
        self.threads.retain(|_, latest| {
            latest.wants_poll || start.saturating_sub(latest.time) < QUIET_INTERVAL_NS
        });
        // Emptying the rings delays a round too, but that is our own doing.
        let planned = self.next_round + pass + LATE_NS;
        if start > planned {
            inputs.push(Input::PollsLate { time: self.next_round, until: start });
        }
        let mut due: Vec<_> = (self.threads.iter_mut())
            .filter(|(_, latest)| latest.wants_poll && latest.time <= planned)
            .collect();
        // If not all get their turn, chance decides which do.
        let (first, polls) = (random() as usize % due.len().max(1), due.len().min(MOST_POLLS));
        due.rotate_left(first);
        let limit = if self.unwinds { STACK_LIMIT } else { 0 };
        let mut attempts = Vec::with_capacity(polls);
        for (&tid, LastSwitch { pid, wants_poll, .. }) in due.into_iter().take(polls) {
            *wants_poll = false;
            let (file, time) = (SyscallFile::open(*pid, tid), now());
            if let Some(sleeper) = file.as_ref().ok().and_then(|file| file.read_blocked(limit)) {
                let frames = self.reader.as_mut().map(|reader| reader.runtime_frames(*pid, tid));
                let mut sample = sleeping_sample(*pid, tid, now(), sleeper);
                frames
                    .into_iter()
                    .filter(|it| !it.is_empty())
                    .for_each(|it| sample.details_mut().capture = it);
                inputs.push(Input::PolledStack { sample, since: time });
            }
            attempts.push((tid, time));
        }
        let (cpu, held_until) = (Cpu::new(rustix::thread::sched_getcpu() as u32), now());
        for (tid, time) in attempts {
            inputs.push(Input::Poll(ThreadPoll { tid, time, cpu, held_until }));
        }
        self.plan_round(polls as u64);
        self.worked_ns = own_thread_ns();
        inputs
    }

    /// Exponential pauses make every moment as likely as any other, whatever the rhythm of the target.
    fn plan_round(&mut self, polls: u64) {
        let now = now();
        let is_quiet = polls == 0 && now.saturating_sub(self.last_switch) >= QUIET_NS;
        let mean = if is_quiet { QUIET_INTERVAL_NS } else { INTERVAL_NS };
        let uniform = (random() >> 11) as f64 / (1_u64 << 53) as f64;
        let pause = -(1.0 - uniform).ln() * mean.max(polls * PAUSE_PER_POLL_NS) as f64;
        self.next_round = now + pause as u64;
    }
}
