//! Lengths of time, kept to within 1% in bounded memory.

use std::collections::BTreeMap;

/// The leading bits of a value that its bucket keeps.
const PRECISION: u32 = 7;

#[derive(Clone, Debug, Default)]
pub(super) struct Histogram {
    /// How many values each bucket has, by the lowest that it can hold.
    buckets: BTreeMap<u64, u64>,
    count: u64,
    pub(super) sum: u64,
    min: u64,
    max: u64,
}

fn dropped_bits(value: u64) -> u32 {
    (u64::BITS - value.leading_zeros()).saturating_sub(PRECISION)
}

impl Histogram {
    pub(super) fn add(&mut self, value: u64) {
        *self.buckets.entry(value >> dropped_bits(value) << dropped_bits(value)).or_default() += 1;
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        (self.count, self.sum, self.max) =
            (self.count + 1, self.sum.saturating_add(value), self.max.max(value));
    }

    /// The least value that `percent` of them do not exceed.
    pub(super) fn percentile(&self, percent: f64) -> Option<u64> {
        let rank = ((percent / 100.0 * self.count as f64).ceil() as u64).max(1);
        let mut seen = 0;
        let (&lowest, _) = self.buckets.iter().find(|(_, count)| {
            seen += **count;
            seen >= rank.min(self.count)
        })?;
        let middle = lowest + (1 << dropped_bits(lowest)) / 2;
        Some(if rank >= self.count { self.max } else { middle.clamp(self.min, self.max) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_right_to_one_percent_and_the_longest_exactly() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50.0), None);
        (1..=1000).for_each(|step| histogram.add(step * step));
        for percent in 1..100 {
            let (found, truth) =
                (histogram.percentile(percent as f64).unwrap(), 100 * percent * percent);
            assert!(found.abs_diff(truth) * 100 <= truth, "{percent}%: {found}");
        }
        assert_eq!(
            (histogram.percentile(0.0), histogram.percentile(100.0)),
            (Some(1), Some(1_000_000))
        );
    }
}
