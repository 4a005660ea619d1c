//! Drops the second copy of what a thread reports through two events.
//!
//! A thread that starts while we attach may have inherited our events, or may not: nothing tells. It gets its own
//! to be sure, and then it, and every thread that it starts, may report everything twice.

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::Tid;

#[derive(Default)]
pub(crate) struct Duplicates {
    /// For each thread, the id that first spoke for each event on each ring.
    speakers: FxHashMap<Tid, FxHashMap<(usize, usize), u64>>,
    overlapping: FxHashSet<u64>,
}

impl Duplicates {
    /// Whether a record with this `id` repeats what another descriptor of the same event reports.
    pub(crate) fn repeats(&mut self, tid: Tid, ring: usize, event: usize, id: u64) -> bool {
        let first = *self.speakers.entry(tid).or_default().entry((ring, event)).or_insert(id);
        if first != id {
            self.overlapping.extend([first, id]);
        }
        first != id
    }

    /// Lets a later thread with the same id start afresh.
    pub(crate) fn forget(&mut self, tid: Tid) {
        self.speakers.remove(&tid);
    }

    /// Whether the descriptor with this id has been seen to share a thread with another.
    pub(crate) fn overlaps(&self, id: u64) -> bool {
        self.overlapping.contains(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_descriptor_speaks_for_each_thread_ring_and_event() {
        let (mut duplicates, tid) = (Duplicates::default(), Tid::new(7));
        assert_eq!(
            [10, 11, 10, 11].map(|id| duplicates.repeats(tid, 0, 0, id)),
            [false, true, false, true]
        );
        assert!(!duplicates.repeats(tid, 1, 0, 12) && !duplicates.repeats(tid, 0, 1, 13));
        assert!(!duplicates.repeats(Tid::new(8), 0, 0, 11));
        assert!(duplicates.overlaps(11) && !duplicates.overlaps(12));
        duplicates.forget(tid);
        assert!(!duplicates.repeats(tid, 0, 0, 11));
    }
}
