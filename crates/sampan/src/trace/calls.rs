//! Pairs each system call's entry with its exit.
//!
//! Copying the stack at every call would flood the rings. But a slow call either leaves its CPU or runs long enough
//! for a timer to catch it, so switches and a timer give the stacks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_data::{Record, Sample, Tid, TracepointFormat};

use super::results::{SlowCall, SystemCall, Trace};
use crate::Profile;
use crate::analysis::Analysis;
use crate::lock::lock;
use crate::record::off_cpu::SWITCH_EVENT;
use crate::record::stage::{KeptStack, Stage};

/// The indexes of the two tracepoints, after the timer.
const ENTER: usize = 1;
const EXIT: usize = 2;
/// A timer for a shorter threshold would cost more than a stack at every entry.
const SHORTEST_TIMED: Duration = Duration::from_micros(400);
const MOST_ERRNO: i64 = 4095;

/// What makes a recorder a tracer.
#[derive(Clone, Debug)]
pub(crate) struct Tracing {
    pub(super) slower_than: Option<Duration>,
    pub(super) ledger: Arc<Mutex<Ledger>>,
}

impl Tracing {
    /// The event that slow calls are samples of.
    pub(crate) fn event(&self) -> String {
        let timed = self.slower_than.filter(|&time| time >= SHORTEST_TIMED);
        let period = timed.map_or(Duration::MAX, |time| time / 2).min(Duration::from_secs(3600));
        format!("cpu-clock/period={}/", period.as_nanos())
    }

    /// The helper events, each with whether it needs stacks.
    pub(crate) fn helpers(&self) -> Vec<(&'static str, bool)> {
        let at_entry = self.slower_than.is_some_and(|time| time < SHORTEST_TIMED);
        let mut helpers =
            vec![("raw_syscalls:sys_enter", at_entry), ("raw_syscalls:sys_exit", false)];
        helpers.extend((self.slower_than.is_some() && !at_entry).then_some((SWITCH_EVENT, true)));
        helpers
    }
}

/// A call's number, and whether 32-bit code made it, which has other numbers.
type Kind = (u64, bool);

#[derive(Debug, Default)]
pub(super) struct Ledger {
    calls: FxHashMap<Kind, SystemCall>,
    /// The thread, end, name and result of each slow call whose sample has not been taken yet.
    slow: VecDeque<(Tid, u64, String, i64)>,
    lost: u64,
}

impl Ledger {
    pub(super) fn take_slow_calls(&mut self, profile: &Profile) -> Vec<SlowCall> {
        self.lost += profile.facts().lost + profile.facts().shed;
        let found = profile.samples().into_iter().flatten().filter_map(|sample| {
            let key = (sample.stack().thread().tid(), sample.time());
            let (.., name, result) =
                self.slow.remove(self.slow.iter().position(|slow| (slow.0, slow.1) == key)?)?;
            let duration = Duration::from_nanos(sample.period());
            Some(SlowCall {
                name,
                result,
                duration,
                profile: profile.clone(),
                stack: sample.stack().id(),
            })
        });
        found.collect()
    }

    pub(super) fn into_trace(mut self, profile: &Profile) -> Trace {
        let slow_calls = self.take_slow_calls(profile);
        let mut calls: Vec<_> = self.calls.into_values().collect();
        calls.sort_by(|a, b| (b.total(), &a.name).cmp(&(a.total(), &b.name)));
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
    stack: Option<KeptStack>,
}

pub(crate) struct Calls {
    tracing: Tracing,
    /// Those of the entry and of the exit.
    formats: Vec<TracepointFormat>,
    entered: FxHashMap<Tid, Entered>,
}

impl Calls {
    pub(crate) fn new(tracing: Tracing, formats: Vec<TracepointFormat>) -> Self {
        Self { tracing, formats, entered: FxHashMap::default() }
    }

    fn field(&self, sample: &Sample, name: &str) -> Option<u64> {
        self.formats.get(sample.event - ENTER)?.value(name, &sample.details().raw)?.as_u64()
    }

    fn enter(&mut self, sample: &mut Sample, analysis: &mut Analysis) -> Option<()> {
        let kind = (
            self.field(sample, "id")?,
            sample.user_regs.as_ref().is_some_and(|registers| registers.is_32_bit),
        );
        lock(&self.tracing.ledger).totals(kind).count += 1;
        let stack = (!sample.user_stack.is_empty()).then(|| KeptStack::of(sample, analysis));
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
        let (mut ledger, time) = (lock(&self.tracing.ledger), end.saturating_sub(entered.time));
        let totals = ledger.totals(entered.kind);
        totals.errors += u64::from((-MOST_ERRNO..0).contains(&result) && !restores);
        totals.times.add(time);
        if Duration::from_nanos(time) < self.tracing.slower_than? {
            return None;
        }
        let name = totals.name.clone();
        ledger.slow.push_back((sample.tid, end, name, result));
        let mut slow = Sample::new(sample.pid, sample.tid, end, 0);
        slow.period = time;
        entered.stack.unwrap_or_default().give_to(&mut slow);
        Some(slow)
    }
}

impl Stage for Calls {
    fn pass(&mut self, mut record: Record, analysis: &mut Analysis, out: &mut Vec<Record>) {
        match &mut record {
            Record::Sample(sample) if sample.event == ENTER => _ = self.enter(sample, analysis),
            Record::Sample(sample) if sample.event == EXIT => {
                out.extend(self.exit(sample).map(Record::from))
            }
            Record::Sample(sample) => {
                if let Some(entered) = self.entered.get_mut(&sample.tid) {
                    entered.stack.get_or_insert_with(|| KeptStack::of(sample, analysis));
                }
            }
            Record::Exit(exit) => {
                self.entered.remove(&exit.tid);
                out.push(record);
            }
            _ => out.push(record),
        }
    }
}
