//! One thread's counts, chosen from three sources: its final counts, counters of its own, and the fallback.

use std::ffi::OsString;

use sampan_data::{Pid, Tid};
use sampan_event::CounterReading;

use super::fallback::FallbackCounts;
use crate::Result;
use crate::count::counter_set::CounterSet;
use crate::count::counts::Accuracy;
use crate::count::plan::FallbackSource;
use crate::count::{Count, Counts};

#[derive(Default)]
pub(super) struct TrackedThread {
    pub pid: Pid,
    pub tid: Tid,
    pub name: OsString,
    pub tree: usize,
    pub is_root: bool,
    /// The time of its `PERF_RECORD_FORK`.
    pub started: u64,
    pub exited: bool,
    /// When it exited, if it has.
    pub ended: u64,
    /// Counters without `attr.inherit`, until it exits. They are opened when its fork is seen, so they miss its start.
    pub own_set: Option<CounterSet>,
    /// The last reading of `own_set`.
    pub own_counts: Counts,
    /// For each slot, the sum of its `PERF_RECORD_READ`s.
    pub final_counts: Vec<CounterReading>,
    /// The number of those still to come: one from each inherited counter.
    pub awaited: usize,
    /// Whether the final counts may belong to a later thread with this id, whose `PERF_RECORD_FORK` was lost.
    pub tid_may_be_reused: bool,
    /// Only on a kernel that writes no final counts.
    pub fallback: Option<FallbackCounts>,
    /// Whether it was alive at the last reset, so that its final counts include what came before.
    pub predates_reset: bool,
}

/// What [`FallbackCounts`] depend on at one read: the time, and whether any of their records were lost.
#[derive(Clone, Copy)]
pub(super) struct ReadMoment {
    pub time: u64,
    pub no_fallback_loss: bool,
}

impl TrackedThread {
    pub fn read_own_set(&mut self) -> Result<()> {
        let Some(set) = &mut self.own_set else { return Ok(()) };
        self.own_counts.clear();
        set.add_to(&mut self.own_counts.slots)
    }

    pub fn end(&mut self, time: u64) {
        // If this read fails, the count stays as it last was, and provisional.
        let _ = self.read_own_set();
        self.fallback.iter_mut().for_each(|fallback| fallback.switch_out(time));
        (self.exited, self.ended, self.own_set) = (true, time, None);
    }

    /// Whether it has exited, and some of its `PERF_RECORD_READ`s have not come.
    pub fn owes_final_counts(&self) -> bool {
        self.exited && !self.is_root && self.awaited > 0 && self.fallback.is_none()
    }

    /// Its best count for a slot, without using the sum of its tree.
    pub fn estimate(&self, slot: usize, moment: ReadMoment) -> (CounterReading, Accuracy) {
        let Count { reading, accuracy, .. } = self.own_counts[slot];
        let has_final_counts = !self.is_root && self.awaited == 0;
        let spans_reset = self.predates_reset && self.final_counts[slot].raw > 0;
        match (accuracy, self.by_fallback(slot, moment)) {
            (Accuracy::Exact, _) if self.is_root || self.predates_reset => {
                (reading, Accuracy::Exact)
            }
            // Its own counter misses its start and the fallback may have losses, so the larger is nearer the truth.
            (Accuracy::Exact, Some((by_fallback, accuracy))) if reading.raw > by_fallback.raw => {
                (reading, accuracy)
            }
            (_, Some(by_fallback)) => by_fallback,
            _ if has_final_counts && (spans_reset || self.tid_may_be_reused) => {
                (self.final_counts[slot], Accuracy::Approximate)
            }
            _ if has_final_counts => (self.final_counts[slot], Accuracy::Exact),
            (Accuracy::Exact, _) => (reading, Accuracy::Approximate),
            _ => (CounterReading::default(), Accuracy::Unknown),
        }
    }

    fn by_fallback(&self, slot: usize, moment: ReadMoment) -> Option<(CounterReading, Accuracy)> {
        let (fallback, source) = (self.fallback.as_ref()?, self.own_counts[slot].info.fallback?);
        let is_exact =
            moment.no_fallback_loss && (source == FallbackSource::Samples || self.exited);
        let reading = fallback.reading(slot, source, moment.time);
        match source {
            // A root may have been on a CPU since before its first PERF_RECORD_SWITCH.
            FallbackSource::Switches if self.is_root => None,
            _ if is_exact => Some((reading, Accuracy::Exact)),
            _ => Some((reading, Accuracy::Approximate)),
        }
    }
}
