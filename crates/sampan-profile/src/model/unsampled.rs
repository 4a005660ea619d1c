//! CPU time that no sample stands for: when it is part of a profile, and when it is too little to show.

use std::sync::Arc;

use sampan_data::ThreadState;

use super::profile::Profile;
use super::samples::Entry;

/// Unsampled time is shown once it passes this share of the CPU time.
const SHOWN_ABOVE: f64 = 0.05;
/// Nor is it shown below 5 ms, or as many cycles, which any short command leaves.
const LEAST_SHOWN: u64 = 5_000_000;

impl Profile {
    /// The share of the CPU time that is unsampled, whether it is shown or not.
    pub(crate) fn unsampled_share(&self) -> f64 {
        let (unsampled, all) = self.unsampled_and_all();
        unsampled as f64 / all.max(1) as f64
    }

    fn unsampled_and_all(&self) -> (u64, u64) {
        let entries = self.entries.iter().chain(self.withheld.iter());
        let unsampled = || entries.clone().filter(|entry| entry.context.unsampled);
        let event = unsampled().next().map(|entry| entry.context.event);
        let running = entries.clone().filter(|Entry { context, .. }| {
            Some(context.event) == event && context.state == ThreadState::Running
        });
        let sum = |sum: u64, entry: &Entry| sum.saturating_add(entry.cost.period);
        (unsampled().fold(0, sum), running.fold(0, sum))
    }

    /// Sets the unsampled time aside if it is too little to show.
    pub(crate) fn withhold_if_minor(&mut self) {
        if self.unsampled_share() <= SHOWN_ABOVE || self.unsampled_and_all().0 < LEAST_SHOWN {
            self.withhold();
        }
    }

    /// Takes the unsampled time out of the stacks and the table, and keeps its sums.
    pub(crate) fn withhold(&mut self) {
        if self.entries.iter().all(|entry| !entry.context.unsampled) {
            return;
        }
        let (mut shown, mut withheld) = (Vec::new(), self.withheld.to_vec());
        let moved = self.entries.iter().map(|&entry| {
            if entry.context.unsampled { &mut withheld } else { &mut shown }.push(entry);
            (!entry.context.unsampled).then(|| shown.len() as u32 - 1)
        });
        let moved: Vec<_> = moved.collect();
        let mut table = self.table.take().map(Arc::unwrap_or_clone);
        if let Some(rows) = &mut table {
            rows.retain_mut(|row| moved[row.entry as usize].map(|id| row.entry = id).is_some());
        }
        self.withheld = Arc::new(withheld);
        self.set_samples(shown, table);
    }

    /// This profile with all its unsampled time among its stacks. What was withheld has no times.
    pub(crate) fn with_unsampled(&self) -> Profile {
        let mut whole = Profile { withheld: Arc::default(), ..self.clone() };
        if !self.withheld.is_empty() {
            whole.set_entries([&self.entries[..], &self.withheld].concat());
        }
        whole
    }
}
