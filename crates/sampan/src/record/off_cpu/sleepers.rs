//! Reads the stacks of sleeping threads, on the drain's thread, while they still sleep.

use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Record, Stamp, Switch, Tid};
use sampan_event::procfs;
use sampan_event::sleeper::{self, Look};

use crate::attach::list;
use crate::clock::now;
use crate::snapshot::sleeping;

/// The rings must be drained too, so this many threads are looked at in one go.
const MOST_LOOKS: usize = 64;

pub(crate) struct Sleepers {
    /// Whether the kernel gives no stack with a switch, so that every sleep needs a look.
    pub(crate) looks_at_all: bool,
    /// Whether the recording unwinds stacks at all.
    pub(crate) unwinds: bool,
    /// The only threads that are sampled, if not all are.
    pub(crate) only: Option<Vec<Tid>>,
    pub(crate) own: Vec<Tid>,
    /// The threads that await a look, and when each fell asleep.
    pub(crate) asleep: FxHashMap<Tid, (Pid, u64)>,
}

impl Sleepers {
    /// How soon the drain must come back.
    pub(crate) fn patience(&self) -> Option<Duration> {
        let is_behind = !self.asleep.is_empty();
        (is_behind || self.looks_at_all)
            .then(|| Duration::from_millis(if is_behind { 1 } else { 4 }))
    }

    pub(crate) fn note(&mut self, switch: &Switch) {
        let (Some((pid, tid)), Some(time)) = (switch.stamp.task, switch.stamp.time) else { return };
        // The rings of two CPUs come in either order.
        if self.asleep.get(&tid).is_some_and(|&(_, since)| since > time) {
            return;
        }
        if switch.out && !switch.preempted && self.looks_at_all {
            self.asleep.insert(tid, (pid, time));
        } else {
            self.asleep.remove(&tid);
        }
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
            self.asleep.entry(tid).or_insert((pid, time));
        }
        tasks.into_iter().map(Some).map(switch).collect()
    }

    /// Samples of threads that still sleep. The period of each is the time at which its sleep began.
    pub(crate) fn look(&mut self) -> Vec<Record> {
        let limit = if self.unwinds { sleeping::STACK_LIMIT } else { 0 };
        let look = |(tid, (pid, since))| {
            let Look::Asleep(sleeper) = sleeper::look(pid, tid, limit, false) else { return None };
            let mut sample = sleeping::sample(pid, tid, now(), sleeper);
            sample.period = since;
            Some(sample.into())
        };
        self.asleep.extract_if(|_, _| true).take(MOST_LOOKS).filter_map(look).collect()
    }
}
