//! CPU time that no sample stands for: when it is part of a profile, and when it is too little to show.

use std::sync::Arc;

use sampan_data::ThreadState;

use super::profile::Profile;
use super::samples::{Row, SampleSum};

/// Unsampled time is shown once it passes one part in this many of the CPU time.
const SHOWN_ABOVE: u64 = 20;
/// Nor is it shown below 5 ms, or as many cycles, which any short command leaves.
const LEAST_SHOWN: u64 = 5_000_000;

impl Profile {
    /// For each event, its unsampled period and that of all its CPU time.
    fn unsampled_and_all(&self) -> Vec<[u64; 2]> {
        let mut sums = vec![[0_u64; 2]; self.events.len()];
        for SampleSum { context, cost } in self.entries.iter().chain(self.withheld.iter()) {
            let counts = [context.unsampled, context.state == ThreadState::Running];
            for (sum, _) in sums[context.event as usize].iter_mut().zip(counts).filter(|it| it.1) {
                *sum = sum.saturating_add(cost.period);
            }
        }
        sums
    }

    /// Sets the unsampled time aside if it is too little to show.
    pub(crate) fn withhold_if_minor(&mut self) {
        let is_minor = |&[part, all]: &[u64; 2]| part < LEAST_SHOWN || part <= all / SHOWN_ABOVE;
        if self.unsampled_and_all().iter().all(is_minor) {
            self.withhold();
        }
    }

    /// Takes the unsampled time out of the stacks and the table.
    pub(crate) fn withhold(&mut self) {
        if self.entries.iter().all(|entry| !entry.context.unsampled) {
            return;
        }
        let (mut shown, mut withheld) = (Vec::new(), self.withheld.to_vec());
        let moved = self.entries.iter().map(|&entry| {
            let side = if entry.context.unsampled { &mut withheld } else { &mut shown };
            side.push(entry);
            (entry.context.unsampled, side.len() as u32 - 1)
        });
        let moved: Vec<_> = moved.collect();
        let mut table = self.table.take().map(Arc::unwrap_or_clone);
        if let Some(rows) = &mut table {
            let is_withheld = |row: &mut Row| {
                let (is_withheld, entry) = moved[row.entry as usize];
                row.entry = entry;
                is_withheld
            };
            Arc::make_mut(&mut self.withheld_rows).extend(rows.extract_if(.., is_withheld));
        }
        self.withheld = Arc::new(withheld);
        self.set_samples(shown, table);
    }

    /// This profile with all its unsampled time among its stacks.
    pub(crate) fn with_unsampled(&self) -> Profile {
        let (withheld, withheld_rows) = Default::default();
        let mut whole = Profile { withheld, withheld_rows, ..self.clone() };
        if !self.withheld.is_empty() {
            let shown = self.entries.len() as u32;
            let more = self.withheld_rows.iter().map(|row| row.in_entry(shown + row.entry));
            let table = self.table.as_ref().map(|rows| rows.iter().copied().chain(more).collect());
            whole.set_samples([&self.entries[..], &self.withheld].concat(), table);
        }
        whole
    }
}
