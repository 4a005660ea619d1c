//! Chooses the set of shared rings to which a root's descendants write their `PERF_RECORD_READ`s.
//!
//! Two CPUs that write to one ring at once can corrupt it for good. Most threads never start another, so many roots can
//! share a set, as long as those that are seen to start threads are kept apart.

#[derive(Default)]
pub(super) struct RingSets {
    /// For each set, whether a record has come through it.
    is_busy: Vec<bool>,
    next: usize,
}

impl RingSets {
    pub fn new(ring_sets: usize) -> Self {
        Self { is_busy: vec![false; ring_sets.max(1)], next: 0 }
    }

    pub fn note_use(&mut self, ring_set: usize) {
        self.is_busy[ring_set] = true;
    }

    /// Goes round the sets, and skips the busy ones unless all are.
    pub fn take(&mut self) -> usize {
        let ring_sets = self.is_busy.len();
        let mut in_turn = (self.next..ring_sets).chain(0..self.next);
        let ring_set = in_turn.find(|&ring_set| !self.is_busy[ring_set]).unwrap_or(self.next);
        self.next = (ring_set + 1) % ring_sets;
        ring_set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_set_is_given_again_only_when_all_are_busy() {
        let mut ring_sets = RingSets::new(3);
        assert_eq!([(); 4].map(|()| ring_sets.take()), [0, 1, 2, 0]);
        ring_sets.note_use(1);
        assert_eq!([(); 4].map(|()| ring_sets.take()), [2, 0, 2, 0]);
        ring_sets.note_use(0);
        ring_sets.note_use(2);
        assert_eq!([(); 4].map(|()| ring_sets.take()), [1, 2, 0, 1]);
    }
}
