//! Makes samples of waits. The period of each is the time that it stands for, and its time is the wait's end.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use sampan_data::{Cpu, Pid, Record, Sample, Switch, ThreadState, Tid};

use super::look::{Attempt, Look};
use super::unsampled::Unsampled;
use crate::analysis::Analysis;
use crate::record::stage::{KeptStack, Stage};

/// A thread leaves its CPU for the last time within this long of its exit record.
const DYING_NS: u64 = 1_000_000_000;
/// How long a woken thread may take to get onto an idle CPU.
const WAKING_NS: u64 = 60_000;

struct Wait {
    pid: Pid,
    state: ThreadState,
    began: u64,
    /// The time up to which it has been made a sample.
    counted: u64,
    /// The first look that fell in it.
    attempt: Option<Attempt>,
    stack: Option<KeptStack>,
}

impl Wait {
    /// If this sleep, which ends at `now` on `cpu`, is one that the looks have sampled: how long it would have been
    /// without them, at the least and at the most.
    fn sampled_length(&self, now: u64, cpu: Option<Cpu>) -> Option<RangeInclusive<u64>> {
        let (look, length) = (self.attempt?, now.saturating_sub(self.began));
        let was_held_up = cpu == Some(look.cpu) && now <= look.held_until + WAKING_NS;
        let least = if was_held_up { look.time - self.began } else { length };
        // A thread that is woken but has no CPU cannot be read. Callers differ in how much of their sleeps is like
        // that, so such a sleep is sampled as unknown. But every sleep ends with a moment of it, whatever its caller.
        let was_waking = was_held_up || now.saturating_sub(look.time) <= WAKING_NS.min(length / 2);
        (self.stack.is_some() || !was_waking).then_some(least..=length)
    }
}

fn sample(
    (pid, tid): (Pid, Tid),
    state: ThreadState,
    now: u64,
    period: u64,
    stack: Option<KeptStack>,
) -> Option<Record> {
    (period > 0).then(|| {
        let mut sample = Sample::new(pid, tid, now, 0);
        (sample.period, sample.state) = (period, state);
        stack.unwrap_or_default().give_to(&mut sample);
        sample.into()
    })
}

pub(crate) struct Waits {
    /// Whether the kernel gives no stack with a switch, so that looks sample the sleeps.
    samples_sleeps: bool,
    waits: FxHashMap<Tid, Wait>,
    unsampled: FxHashMap<Tid, (Pid, Unsampled)>,
    /// The stack at the switch that is about to be reported.
    leaving: FxHashMap<Tid, KeptStack>,
    /// The stack of the latest sample, if the user has asked for guesses.
    running: Option<FxHashMap<Tid, KeptStack>>,
    exited: FxHashMap<Tid, u64>,
}

impl Waits {
    pub(crate) fn new(samples_sleeps: bool, infers_stacks: bool) -> Self {
        Self {
            samples_sleeps,
            waits: FxHashMap::default(),
            unsampled: FxHashMap::default(),
            leaving: FxHashMap::default(),
            running: (samples_sleeps && infers_stacks).then(FxHashMap::default),
            exited: FxHashMap::default(),
        }
    }

    fn switch(&mut self, switch: &Switch, out: &mut Vec<Record>) {
        let now = switch.stamp.time.unwrap_or(0);
        let Some((pid, tid)) = switch.stamp.task else { return self.end_all(now, out) };
        if !switch.out {
            return self.end(tid, now, switch.stamp.cpu, out);
        }
        let stack = self.leaving.remove(&tid);
        if tid.get() == 0 || tid == Tid::NONE || self.exited.contains_key(&tid) {
            return;
        }
        // A thread is preempted wherever it runs, so where it last ran is a fair guess.
        let guess = || self.running.as_ref()?.get(&tid).filter(|_| switch.preempted)?.as_guess();
        let stack = stack.or_else(guess);
        let state = if switch.preempted { ThreadState::Waiting } else { ThreadState::Sleeping };
        self.waits.insert(tid, Wait { pid, state, began: now, counted: now, attempt: None, stack });
    }

    fn end(&mut self, tid: Tid, now: u64, cpu: Option<Cpu>, out: &mut Vec<Record>) {
        let Some(wait) = self.waits.remove(&tid) else { return };
        let mut period = now.saturating_sub(wait.counted);
        if self.samples_sleeps && wait.state == ThreadState::Sleeping && wait.counted == wait.began
        {
            let (_, unsampled) =
                self.unsampled.entry(tid).or_insert_with(|| (wait.pid, Unsampled::default()));
            period = match wait.sampled_length(now, cpu) {
                Some(length) => period + unsampled.hit(length),
                None if wait.stack.is_some() => period,
                None => unsampled.missed(period),
            };
        }
        out.extend(sample((wait.pid, tid), wait.state, now, period, wait.stack));
    }

    fn end_all(&mut self, now: u64, out: &mut Vec<Record>) {
        self.flush(now, out);
        self.waits.clear();
        self.leaving.clear();
    }

    fn look(&mut self, sample: &mut Sample, analysis: &mut Analysis) {
        let Some(wait) = self.waits.get_mut(&sample.tid) else { return };
        match Look::of(sample) {
            Look::Attempt(attempt) if wait.began <= attempt.time => {
                wait.attempt.get_or_insert(attempt);
            }
            // The thread had no CPU from the start of the reading to its end.
            Look::Stack(sample, start) if wait.began <= start && wait.stack.is_none() => {
                wait.stack = Some(KeptStack::of(sample, analysis));
            }
            _ => {}
        }
    }

    /// Counts without a stack the missed sleeps of a thread whose program ends.
    fn close(&mut self, tid: Tid, now: u64, out: &mut Vec<Record>) {
        self.running.iter_mut().for_each(|running| _ = running.remove(&tid));
        if let Some((pid, mut unsampled)) = self.unsampled.remove(&tid) {
            out.extend(sample((pid, tid), ThreadState::Sleeping, now, unsampled.take_rest(), None));
        }
    }

    fn exit(&mut self, tid: Tid, now: u64, out: &mut Vec<Record>) {
        self.close(tid, now, out);
        self.waits.remove(&tid);
        self.leaving.remove(&tid);
        if self.exited.len() == self.exited.capacity() {
            self.exited.retain(|_, time| now.saturating_sub(*time) < DYING_NS);
            self.exited.reserve(self.exited.len());
        }
        self.exited.insert(tid, now);
    }
}

impl Stage for Waits {
    fn pass(&mut self, mut record: Record, analysis: &mut Analysis, out: &mut Vec<Record>) {
        let now = record.time().unwrap_or(0);
        match &mut record {
            Record::Switch(switch) => return self.switch(switch, out),
            Record::Sample(look) if look.state == ThreadState::Sleeping => {
                return self.look(look, analysis);
            }
            Record::Sample(switch) if switch.event != 0 => {
                if !self.exited.contains_key(&switch.tid) {
                    self.leaving.insert(switch.tid, KeptStack::of(switch, analysis));
                }
                return;
            }
            Record::Sample(sample) if !self.exited.contains_key(&sample.tid) => {
                if let Some(running) = &mut self.running {
                    running.insert(sample.tid, KeptStack::of(sample, analysis));
                }
            }
            Record::Exit(exit) => self.exit(exit.tid, now, out),
            Record::Fork(fork) => _ = self.exited.remove(&fork.tid),
            Record::Comm(comm) if comm.exec => {
                self.exited.remove(&comm.tid);
                self.close(comm.tid, now, out);
            }
            _ => {}
        }
        out.push(record);
    }

    fn flush(&mut self, now: u64, out: &mut Vec<Record>) {
        for (&tid, wait) in &mut self.waits {
            let period = now.saturating_sub(wait.counted);
            wait.counted += period;
            out.extend(sample((wait.pid, tid), wait.state, now, period, wait.stack.clone()));
        }
        for (tid, (pid, mut unsampled)) in self.unsampled.drain() {
            out.extend(sample((pid, tid), ThreadState::Sleeping, now, unsampled.take_rest(), None));
        }
    }
}
