//! The stage that pairs each system call's `sys_enter` with its `sys_exit`.
//!
//! Copying the stack at every call would flood the rings. But a slow call either leaves its CPU or runs long enough
//! for a timer to catch it, so switches and a timer give the stacks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Metadata, Record, Sample, Tid, TracepointFormat};

use super::results::{SlowCall, SystemCall, Trace};
use crate::Profile;
use crate::lock::lock;
use crate::pipeline::{Input, SavedStack, Stage};
use crate::record::{Extension, SWITCH_EVENT};

/// The indexes of the two tracepoints, after the timer.
const ENTER: usize = 1;
const EXIT: usize = 2;
/// A timer for a shorter threshold would cost more than a stack at every entry.
const SHORTEST_TIMED: Duration = Duration::from_micros(400);
const MOST_ERRNO: i64 = 4095;

/// What makes a recorder a tracer.
#[derive(Clone, Debug)]
pub(super) struct Tracing {
    pub(super) slower_than: Option<Duration>,
    pub(super) stats: Arc<Mutex<SyscallStats>>,
}

impl Extension for Tracing {
    /// Slow calls are samples of the timer.
    fn event(&self) -> String {
        let timed = self.slower_than.filter(|&time| time >= SHORTEST_TIMED);
        let period = timed.map_or(Duration::MAX, |time| time / 2).min(Duration::from_secs(3600));
        format!("cpu-clock/period={}/", period.as_nanos())
    }

    fn helpers(&self) -> Vec<(&'static str, bool)> {
        let at_entry = self.slower_than.is_some_and(|time| time < SHORTEST_TIMED);
        let mut helpers =
            vec![("raw_syscalls:sys_enter", at_entry), ("raw_syscalls:sys_exit", false)];
        helpers.extend((self.slower_than.is_some() && !at_entry).then_some((SWITCH_EVENT, true)));
        helpers
    }

    fn stage(&self, metadata: &Metadata) -> Box<dyn Stage> {
        let (formats, (entered, lacking_stacks)) =
            (metadata.tracepoints.clone(), Default::default());
        Box::new(SyscallStage { tracing: self.clone(), formats, entered, lacking_stacks })
    }
}

/// A call's number, and whether 32-bit code made it, which has other numbers.
type Kind = (u64, bool);

#[derive(Debug, Default)]
pub(super) struct SyscallStats {
    calls: FxHashMap<Kind, SystemCall>,
    /// The thread, end, name and result of each slow call whose sample has not been taken yet.
    slow: VecDeque<(Tid, u64, String, i64)>,
    lost: u64,
}

impl SyscallStats {
    pub(super) fn take_slow_calls(&mut self, profile: &Profile) -> Vec<SlowCall> {
        self.lost += profile.facts().lost + profile.facts().shed;
        let found = profile.samples().into_iter().flatten().filter_map(|sample| {
            let key = (sample.stack().thread().tid(), sample.time());
            let (.., name, result) =
                self.slow.remove(self.slow.iter().position(|slow| (slow.0, slow.1) == key)?)?;
            let duration = Duration::from_nanos(sample.period());
            let stack = sample.stack().id();
            Some(SlowCall { name, result, duration, profile: profile.clone(), stack })
        });
        found.collect()
    }

    pub(super) fn into_trace(mut self, profile: &Profile) -> Trace {
        let slow_calls = self.take_slow_calls(profile);
        let mut calls: Vec<_> = self.calls.into_values().collect();
        calls.sort_unstable_by(|a, b| (b.total(), &a.name).cmp(&(a.total(), &b.name)));
        Trace { calls, slow_calls, lost: self.lost }
    }

    fn totals(&mut self, kind: Kind) -> &mut SystemCall {
        self.calls.entry(kind).or_insert_with(|| {
            let name = match (kind, sampan_event::syscalls::name(kind.0)) {
                ((_, false), Some(name)) => name.to_owned(),
                ((number, false), None) => format!("syscall_{}", number.cast_signed()),
                ((number, true), _) => format!("syscall32_{number}"),
            };
            SystemCall { name, ..SystemCall::default() }
        })
    }
}

struct Entered {
    kind: Kind,
    time: u64,
    stack: Option<SavedStack>,
}

struct SyscallStage {
    tracing: Tracing,
    /// Those of the entry and of the exit.
    formats: Vec<TracepointFormat>,
    entered: FxHashMap<Tid, Entered>,
    /// The threads in a call that has had no sample with a stack. This is updated before unwinding, ahead of `entered`.
    lacking_stacks: FxHashSet<Tid>,
}

impl SyscallStage {
    fn field(&self, sample: &Sample, name: &str) -> Option<u64> {
        self.formats.get(sample.event - ENTER)?.value(name, &sample.details().raw)?.as_u64()
    }

    fn enter(&mut self, sample: &Sample) -> Option<()> {
        let is_32_bit = sample.user_regs.as_ref().is_some_and(|registers| registers.is_32_bit);
        let kind = (self.field(sample, "id")?, is_32_bit);
        lock(&self.tracing.stats).totals(kind).count += 1;
        let stack = (!sample.callchain.is_empty()).then(|| SavedStack::of(sample));
        self.entered.insert(sample.tid, Entered { kind, time: sample.time?, stack });
        Some(())
    }

    /// Gives a sample if the call was slow. A new thread's first exit, and a call that began before us, have no entry.
    fn exit(&mut self, sample: &Sample) -> Option<Sample> {
        let (entered, end) = (self.entered.remove(&sample.tid)?, sample.time?);
        let (number, result) =
            (self.field(sample, "id")?, self.field(sample, "ret")?.cast_signed());
        // `sigreturn` leaves with no number, and with whatever the interrupted code had for a result.
        let restores = number.cast_signed() == -1;
        if number != entered.kind.0 && !restores && result != 0 {
            return None;
        }
        let (mut stats, time) = (lock(&self.tracing.stats), end.saturating_sub(entered.time));
        let totals = stats.totals(entered.kind);
        totals.errors += u64::from((-MOST_ERRNO..0).contains(&result) && !restores);
        totals.times.add(time);
        if Duration::from_nanos(time) < self.tracing.slower_than? {
            return None;
        }
        let name = totals.name.clone();
        stats.slow.push_back((sample.tid, end, name, result));
        let mut slow = Sample::new(sample.pid, sample.tid, end, 0);
        slow.period = time;
        entered.stack.unwrap_or_default().give_to(&mut slow);
        Some(slow)
    }
}

impl Stage for SyscallStage {
    fn saved_chains(&self) -> Vec<&[u64]> {
        self.entered.values().flat_map(|it| &it.stack).map(SavedStack::chain).collect()
    }

    /// Only the first stack within a call is worth unwinding.
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        for input in inputs {
            match input {
                Input::Record(Record::Exit(exit)) => _ = self.lacking_stacks.remove(&exit.tid),
                Input::Record(Record::Sample(sample)) if sample.event == ENTER => {
                    self.lacking_stacks.insert(sample.tid);
                }
                Input::Record(Record::Sample(sample)) => {
                    let is_first = self.lacking_stacks.remove(&sample.tid);
                    if !is_first && sample.event != EXIT {
                        *input = Input::Consumed;
                    }
                }
                _ => {}
            }
        }
    }

    fn process(&mut self, input: &mut Input, made: &mut Vec<Record>) {
        let sample = match input {
            Input::Record(Record::Sample(sample)) => sample,
            Input::Record(Record::Exit(exit)) => return drop(self.entered.remove(&exit.tid)),
            _ => return,
        };
        match (sample.event, self.entered.get_mut(&sample.tid)) {
            (ENTER, _) => _ = self.enter(sample),
            (EXIT, _) => made.extend(self.exit(sample).map(Record::from)),
            (_, Some(entered)) => _ = entered.stack.get_or_insert_with(|| SavedStack::of(sample)),
            (_, None) => {}
        }
        *input = Input::Consumed;
    }
}
