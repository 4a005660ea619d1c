//! Makes a sample of each wait. Its period is the wait's length, and its time the wait's end.

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Record, Sample, StackQuality, Switch, ThreadState, Tid};

use crate::analysis::Analysis;
use crate::record::stage::{KeptStack, Stage};

/// A thread leaves its CPU for the last time within this long of its exit record.
const DYING_NS: u64 = 1_000_000_000;

struct Wait {
    pid: Pid,
    state: ThreadState,
    began: u64,
    /// The time up to which it has been made a sample.
    counted: u64,
    stack: KeptStack,
}

impl Wait {
    fn count(&mut self, tid: Tid, now: u64) -> Option<Record> {
        let mut sample = Sample::new(self.pid, tid, now, 0);
        (sample.period, sample.state) =
            (now.checked_sub(self.counted).filter(|&length| length > 0)?, self.state);
        self.stack.clone().give_to(&mut sample);
        self.counted = now;
        Some(sample.into())
    }
}

#[derive(Default)]
pub(crate) struct Waits {
    waits: FxHashMap<Tid, Wait>,
    /// The stack at the switch that is about to be reported.
    leaving: FxHashMap<Tid, KeptStack>,
    /// The stack of the latest sample.
    running: FxHashMap<Tid, KeptStack>,
    exited: FxHashMap<Tid, u64>,
}

impl Waits {
    fn switch(&mut self, switch: &Switch, out: &mut Vec<Record>) {
        let now = switch.stamp.time.unwrap_or(0);
        let Some((pid, tid)) = switch.stamp.task else {
            self.flush(now, out);
            return self.waits.clear();
        };
        if !switch.out {
            return out.extend(self.waits.remove(&tid).and_then(|mut wait| wait.count(tid, now)));
        }
        let leaving = self.leaving.remove(&tid);
        if tid.get() == 0 || tid == Tid::NONE || self.exited.contains_key(&tid) {
            return;
        }
        // A thread is preempted wherever it runs, so where it last ran is a fair guess.
        let guessed = || {
            let mut stack = self.running.get(&tid).filter(|_| switch.preempted)?.clone();
            if stack.quality == StackQuality::Complete {
                stack.quality = StackQuality::Inferred;
            }
            Some(stack)
        };
        let state = if switch.preempted { ThreadState::Waiting } else { ThreadState::Sleeping };
        let stack = leaving.or_else(guessed).unwrap_or_default();
        self.waits.insert(tid, Wait { pid, state, began: now, counted: now, stack });
    }

    fn exit(&mut self, tid: Tid, now: u64) {
        self.waits.remove(&tid);
        self.leaving.remove(&tid);
        self.running.remove(&tid);
        if self.exited.len() == self.exited.capacity() {
            self.exited.retain(|_, time| now.saturating_sub(*time) < DYING_NS);
            self.exited.reserve(self.exited.len());
        }
        self.exited.insert(tid, now);
    }
}

impl Stage for Waits {
    fn pass(&mut self, mut record: Record, analysis: &mut Analysis, out: &mut Vec<Record>) {
        match &mut record {
            Record::Switch(switch) => return self.switch(switch, out),
            Record::Sample(looked) if looked.state == ThreadState::Sleeping => {
                if let Some(wait) =
                    self.waits.get_mut(&looked.tid).filter(|wait| wait.began == looked.period)
                {
                    wait.stack = KeptStack::of(looked, analysis);
                }
                return;
            }
            Record::Sample(sample) => {
                let (is_switch, tid) = (sample.event != 0, sample.tid);
                if !self.exited.contains_key(&tid) {
                    let kept = if is_switch { &mut self.leaving } else { &mut self.running };
                    kept.insert(tid, KeptStack::of(sample, analysis));
                }
                if is_switch {
                    return;
                }
            }
            Record::Exit(exit) => self.exit(exit.tid, exit.stamp.time.unwrap_or(0)),
            Record::Fork(fork) => _ = self.exited.remove(&fork.tid),
            Record::Comm(comm) if comm.exec => {
                self.exited.remove(&comm.tid);
                self.running.remove(&comm.tid);
            }
            _ => {}
        }
        out.push(record);
    }

    fn flush(&mut self, now: u64, out: &mut Vec<Record>) {
        out.extend(self.waits.iter_mut().filter_map(|(&tid, wait)| wait.count(tid, now)));
    }
}
