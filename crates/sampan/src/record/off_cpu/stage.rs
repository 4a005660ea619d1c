//! The stage that makes a sample of each wait. Its period is the time that it stands for, and its time is the wait's end.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use sampan_data::{Cpu, Pid, Record, Sample, Switch, ThreadState, Tid};

use super::unsampled::MissedSleeps;
use crate::pipeline::{Input, SavedStack, Stage, ThreadPoll};
use crate::record::options::Purpose;
use crate::record::stages::Context;

/// The index of the clock that the profile shows. The only other event that has samples is [`super::SWITCH_EVENT`].
const CLOCK: usize = 0;
/// A thread leaves its CPU for the last time within this long of its exit record.
const DYING_NS: u64 = 1_000_000_000;
/// How long a woken thread may take to get onto an idle CPU.
const WAKING_NS: u64 = 60_000;
/// Waiting for a CPU that another task has takes longer than this, about one time slice.
const QUEUED_NS: u64 = 500_000;

struct Wait {
    pid: Pid,
    state: ThreadState,
    began: u64,
    /// The time up to which a flush has already reported it.
    counted: u64,
    /// The first poll that fell in it.
    first_poll: Option<ThreadPoll>,
    stack: Option<SavedStack>,
}

impl Wait {
    /// If this sleep, which ends at `now` on `cpu`, is one that the polls have sampled: how long it would have been
    /// without them, at the least and at the most.
    fn sampled_length(&self, now: u64, cpu: Option<Cpu>) -> Option<RangeInclusive<u64>> {
        let (poll, length) = (self.first_poll?, now.saturating_sub(self.began));
        let was_held_up = cpu == Some(poll.cpu) && now <= poll.held_until + WAKING_NS;
        let least = if was_held_up { poll.time - self.began } else { length };
        // `/proc` gives no stack for a thread on a run queue. A poll that finds it there counts as a sample of an
        // unknown stack, unless it only met the wake-up latency with which every sleep ends.
        let was_waking = was_held_up || now.saturating_sub(poll.time) <= WAKING_NS.min(length / 2);
        (self.stack.is_some() || !was_waking).then_some(least..=length)
    }

    /// Whether a sleep without a stack may owe its length to a run queue. No other sleep may then stand for it: those of
    /// its length belong to other callers, and the load that delayed the thread has also delayed the polls.
    fn may_have_queued(&self, now: u64, polls_late_until: u64) -> bool {
        now.saturating_sub(self.began) > QUEUED_NS
            && (self.first_poll.is_some() || self.began < polls_late_until)
    }
}

fn sample(
    (pid, tid): (Pid, Tid),
    state: ThreadState,
    now: u64,
    period: u64,
    stack: Option<SavedStack>,
) -> Option<Record> {
    (period > 0).then(|| {
        let mut sample = Sample::new(pid, tid, now, 0);
        (sample.period, sample.state) = (period, state);
        stack.unwrap_or_default().give_to(&mut sample);
        sample.into()
    })
}

pub(crate) fn stage(Context { options, plan, .. }: &Context) -> Option<Box<dyn Stage>> {
    let is_wanted = matches!(options.purpose, Purpose::OffCpu { .. });
    is_wanted.then(|| Box::new(OffCpuStage::new(plan.polls_sleepers(), options.infer_stacks)) as _)
}

#[derive(Default)]
pub(super) struct OffCpuStage {
    /// Whether the kernel gives no stack with a switch, so that polls sample the sleeps.
    polls_sleepers: bool,
    waits: FxHashMap<Tid, Wait>,
    unsampled: FxHashMap<Tid, (Pid, MissedSleeps)>,
    /// The stack at the switch that is about to be reported.
    leaving: FxHashMap<Tid, SavedStack>,
    /// The stack of the latest sample, if the user has asked for guesses.
    running: Option<FxHashMap<Tid, SavedStack>>,
    exited: FxHashMap<Tid, u64>,
    /// When each thread that is off its CPU left it. This is updated before unwinding, and so ahead of `waits`.
    left_at: FxHashMap<Tid, u64>,
    /// When the latest round of polls that was late began.
    late_until: u64,
}

impl OffCpuStage {
    pub(crate) fn new(polls_sleepers: bool, infers_stacks: bool) -> Self {
        let running = (polls_sleepers && infers_stacks).then(FxHashMap::default);
        Self { polls_sleepers, running, ..Self::default() }
    }

    fn switch(&mut self, switch: &Switch, out: &mut Vec<Record>) {
        let now = switch.stamp.time.unwrap_or(0);
        let Some((pid, tid)) = switch.stamp.task else { return };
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
        self.waits
            .insert(tid, Wait { pid, state, began: now, counted: now, first_poll: None, stack });
    }

    fn end(&mut self, tid: Tid, now: u64, cpu: Option<Cpu>, out: &mut Vec<Record>) {
        let Some(wait) = self.waits.remove(&tid) else { return };
        let mut period = now.saturating_sub(wait.counted);
        if self.polls_sleepers && wait.state == ThreadState::Sleeping && wait.counted == wait.began
        {
            let (_, unsampled) =
                self.unsampled.entry(tid).or_insert((wait.pid, MissedSleeps::default()));
            period = match wait.sampled_length(now, cpu) {
                Some(length) => period + unsampled.hit(length),
                None if wait.stack.is_some() || wait.may_have_queued(now, self.late_until) => {
                    period
                }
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

    /// The wait that a thread has been in since `time`, if any.
    fn wait_since(&mut self, tid: Tid, time: u64) -> Option<&mut Wait> {
        self.waits.get_mut(&tid).filter(|wait| wait.began <= time)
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

impl Stage for OffCpuStage {
    fn saved_chains(&self) -> Vec<&[u64]> {
        let others = self.running.iter().chain([&self.leaving]).flat_map(FxHashMap::values);
        self.waits.values().flat_map(|it| &it.stack).chain(others).map(SavedStack::chain).collect()
    }

    /// Drops each stack that was read while its thread ran, before inference can learn callers from it.
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        for input in inputs.iter_mut().filter(|_| self.running.is_some()) {
            match input {
                Input::Record(Record::Switch(switch)) => {
                    let Some((_, tid)) = switch.stamp.task else { continue };
                    match switch.stamp.time.filter(|_| switch.out) {
                        Some(time) => self.left_at.insert(tid, time),
                        None => self.left_at.remove(&tid),
                    };
                }
                Input::Record(Record::Exit(exit)) => _ = self.left_at.remove(&exit.tid),
                Input::PolledStack { sample, since }
                    if self.left_at.get(&sample.tid).is_none_or(|left| left > since) =>
                {
                    *input = Input::Consumed;
                }
                _ => {}
            }
        }
    }

    fn process(&mut self, input: &mut Input, out: &mut Vec<Record>) {
        let now = input.time();
        match input {
            Input::SwitchGap { .. } => self.end_all(now, out),
            Input::PollsLate { until, .. } => self.late_until = *until,
            Input::Poll(poll) => {
                self.wait_since(poll.tid, now).map(|wait| wait.first_poll.get_or_insert(*poll));
            }
            // The stack counts only if the thread had no CPU from the start of the reading to its end.
            Input::PolledStack { sample, since } => {
                let wait = self.wait_since(sample.tid, *since);
                wait.map(|wait| wait.stack.get_or_insert_with(|| SavedStack::of(sample)));
            }
            Input::Record(Record::Switch(switch)) => {
                self.switch(switch, out);
                *input = Input::Consumed;
            }
            Input::Record(Record::Sample(sample)) => {
                let is_clock = sample.event == CLOCK;
                let saved = if is_clock { self.running.as_mut() } else { Some(&mut self.leaving) };
                if let Some(saved) = saved.filter(|_| !self.exited.contains_key(&sample.tid)) {
                    saved.insert(sample.tid, SavedStack::of(sample));
                }
                if !is_clock {
                    *input = Input::Consumed;
                }
            }
            Input::Record(Record::Exit(exit)) => self.exit(exit.tid, now, out),
            Input::Record(Record::Fork(fork)) => _ = self.exited.remove(&fork.tid),
            Input::Record(Record::Comm(comm)) if comm.exec => {
                self.exited.remove(&comm.tid);
                self.close(comm.tid, now, out);
            }
            _ => {}
        }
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
