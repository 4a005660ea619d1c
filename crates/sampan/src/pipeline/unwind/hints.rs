//! Learns from each unwound stack what later captures of its thread should copy, and what they can leave out.

use std::ops::Range;

use rustc_hash::FxHashMap;
use sampan_capture::Table;
use sampan_capture::stack::{Hints, MOST_RANGES};
use sampan_data::Tid;
use sampan_stack::unwind::{Memory, Unwound};

const PAGE: u64 = 4096;
/// A smaller frame is not worth leaving out.
const LARGE_FRAME: Range<u64> = 32 << 10..8 << 20;
/// What a new range has below the address that was missed, since the next sample may be deeper, and above it.
const BELOW: u64 = 16 << 10;
const ABOVE: u64 = 64 << 10;
const LONGEST_RANGE: u64 = 2 << 20;
/// A range is forgotten after this many samples of its thread that did not need it.
const PATIENCE: u64 = 256;

struct WantedRange {
    addresses: Range<u64>,
    /// A frame that makes no sense also leads to a miss, but hardly twice to the same place.
    is_confirmed: bool,
    needed_at: u64,
}

#[derive(Default)]
struct ThreadHints {
    stored: Hints,
    ranges: Vec<WantedRange>,
    samples: u64,
}

#[derive(Default)]
pub(super) struct HintLearner(FxHashMap<Tid, ThreadHints>);

impl HintLearner {
    /// `memory` is what `stack` was unwound from, and `went_beyond` says whether the kernel's copy was too little.
    #[inline]
    pub(super) fn learn(
        &mut self,
        tid: Tid,
        stack: &Unwound,
        memory: &impl Memory,
        went_beyond: bool,
        table: &Table,
    ) {
        if went_beyond || !self.0.is_empty() && self.0.contains_key(&tid) {
            let thread = self.0.entry(tid).or_default();
            let hints = thread.revise(stack, memory);
            if hints != thread.stored {
                hints.store(tid.get(), table);
                thread.stored = hints;
            }
            if thread.ranges.is_empty() && thread.stored == Hints::default() {
                self.0.remove(&tid);
            }
        }
    }

    pub(super) fn forget(&mut self, tid: Tid, table: &Table) {
        self.0.remove(&tid).inspect(|_| Hints::default().store(tid.get(), table));
    }
}

impl ThreadHints {
    fn revise(&mut self, stack: &Unwound, memory: &dyn Memory) -> Hints {
        self.samples += 1;
        let Hints { mut hole, mut guard, .. } = self.stored.clone();
        match stack.missed {
            Some(missed) if hole.contains(&missed) => (hole, guard) = Default::default(),
            Some(missed) => self.want(missed, memory.start()),
            None => {}
        }
        let frames = stack.stack_pointers().zip(stack.stack_pointers().skip(1));
        let large = frames.filter(|&(sp, end)| LARGE_FRAME.contains(&end.wrapping_sub(sp)));
        if let Some((sp, end)) = large.max_by_key(|(sp, end)| end - sp)
            && let Some(word) = memory.word(end - 8)
        {
            (hole, guard) =
                ((sp + PAGE).next_multiple_of(PAGE)..(end - PAGE) / PAGE * PAGE, (end - 8, word));
        }
        for range in &mut self.ranges {
            if stack.stack_pointers().skip(1).any(|sp| range.addresses.contains(&sp)) {
                range.needed_at = self.samples;
            }
        }
        self.ranges.retain(|range| self.samples - range.needed_at < PATIENCE);
        let confirmed = self.ranges.iter().filter(|range| range.is_confirmed);
        Hints { hole, guard, ranges: confirmed.map(|range| range.addresses.clone()).collect() }
    }

    fn want(&mut self, missed: u64, sp: u64) {
        let page = missed / PAGE * PAGE;
        // A capture leaves out what lies below the stack pointer in one range. But a signal stack may be a variable in
        // an outer frame, above what it interrupted.
        let bound = if missed < sp { missed.midpoint(sp) } else { u64::MAX };
        let near = page.saturating_sub(BELOW)..page.saturating_add(ABOVE).min(bound);
        let touches = |range: &&mut WantedRange| {
            range.addresses.start <= near.end && near.start <= range.addresses.end
        };
        if let Some(known) = self.ranges.iter_mut().find(touches) {
            let Range { start, end } = known.addresses;
            // Each step takes the pipeline's whole delay, so a range that has proved too short doubles.
            let end =
                if missed < end { end } else { near.end.max(end.saturating_add(end - start)) };
            let start = if missed < start { near.start } else { start };
            let addresses = start..end.min(start.saturating_add(LONGEST_RANGE));
            *known = WantedRange { addresses, is_confirmed: true, needed_at: self.samples };
            return;
        }
        if self.ranges.len() >= MOST_RANGES {
            let least = (0..MOST_RANGES).min_by_key(|&index| {
                (self.ranges[index].is_confirmed, self.ranges[index].needed_at)
            });
            self.ranges.remove(least.unwrap_or(0));
        }
        self.ranges.push(WantedRange {
            addresses: near,
            is_confirmed: false,
            needed_at: self.samples,
        });
    }
}
