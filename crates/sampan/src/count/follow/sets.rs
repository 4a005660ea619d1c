//! Chooses the set of shared rings that a root's descendants write their final counts to.
//!
//! Two writers that meet in a ring can spoil it for good. Most threads never start another, so many
//! roots can share a set, as long as those that are seen to start threads are kept apart.

pub(super) struct Sets {
    /// Whether a final count has come through each.
    is_busy: Vec<bool>,
    next: usize,
}

impl Sets {
    pub fn new(sets: usize) -> Self {
        Self { is_busy: vec![false; sets.max(1)], next: 0 }
    }

    pub fn note_use(&mut self, set: usize) {
        self.is_busy[set] = true;
    }

    /// The next in turn that is not busy, or simply the next if all are.
    pub fn take(&mut self) -> usize {
        let sets = self.is_busy.len();
        let mut in_turn = (self.next..sets).chain(0..self.next);
        let set = in_turn.find(|&set| !self.is_busy[set]).unwrap_or(self.next);
        self.next = (set + 1) % sets;
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_set_is_given_again_only_when_all_are_busy() {
        let mut sets = Sets::new(3);
        assert_eq!([(); 4].map(|()| sets.take()), [0, 1, 2, 0]);
        sets.note_use(1);
        assert_eq!([(); 4].map(|()| sets.take()), [2, 0, 2, 0]);
        sets.note_use(0);
        sets.note_use(2);
        assert_eq!([(); 4].map(|()| sets.take()), [1, 2, 0, 1]);
    }
}
