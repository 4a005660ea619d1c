//! The mean of each row over repeated runs, and its standard error.

use std::collections::HashMap;
use std::time::Duration;

use super::{Aggregation, IntervalReader, StatRow, StatValue, derived, sort};
use crate::Counts;

/// A running mean and variance, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunningMean {
    samples: u64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl RunningMean {
    fn add(&mut self, sample: f64) {
        self.samples += 1;
        let step = sample - self.mean;
        self.mean += step / self.samples as f64;
        self.squares += step * (sample - self.mean);
    }

    /// How many values were added.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Their mean.
    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The standard error of the mean.
    pub fn error(&self) -> f64 {
        let samples = self.samples as f64;
        if self.samples < 2 { 0.0 } else { (self.squares / (samples - 1.0) / samples).sqrt() }
    }

    /// The standard error, in percent of the mean.
    pub fn error_percent(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.error() / self.mean.abs() }
    }
}

/// Adds up the runs of `stat -r`.
#[derive(Debug, Default)]
pub struct RepeatedRuns {
    elapsed: RunningMean,
    /// Each row with the sums of its times, and the mean of its value.
    sums: Vec<(StatRow, RunningMean)>,
    /// Indices into `sums`, by aggregation, column and core type.
    indices: HashMap<(Aggregation, usize, Option<String>), usize>,
    /// The counts and the wall time of all runs. As in perf, a derived figure is a ratio of these.
    totals: HashMap<Aggregation, (Counts, Duration)>,
}

impl RepeatedRuns {
    /// Adds a run that took `elapsed`, with the rows that its `reader` gave.
    pub fn add(&mut self, rows: &[StatRow], reader: IntervalReader, elapsed: Duration) {
        self.elapsed.add(elapsed.as_secs_f64());
        for reading in reader.totals {
            let total = self.totals.entry(reading.aggregation).and_modify(|(counts, time)| {
                counts.accumulate(&reading.counts);
                *time += elapsed;
            });
            total.or_insert((reading.counts, elapsed));
        }
        for row in rows {
            let key = (row.aggregation.clone(), row.column, row.core_type.clone());
            let index = *self.indices.entry(key).or_insert_with(|| {
                let first =
                    StatRow { enabled: Duration::ZERO, running: Duration::ZERO, ..row.clone() };
                self.sums.push((first, RunningMean::default()));
                self.sums.len() - 1
            });
            let (sum, values) = &mut self.sums[index];
            if sum.number().is_none() {
                (sum.value, sum.derived) = (row.value.clone(), row.derived);
            }
            row.number().into_iter().for_each(|number| values.add(number));
            (sum.enabled, sum.running) = (sum.enabled + row.enabled, sum.running + row.running);
            sum.provisional |= row.provisional;
        }
    }

    /// The wall time of a run, in seconds. It has a sample for each run.
    pub fn elapsed(&self) -> RunningMean {
        self.elapsed
    }

    /// The mean of each row, over the runs in which it had a value.
    pub fn rows(&self) -> Vec<StatRow> {
        let mean = |(mut row, values): (StatRow, RunningMean)| {
            if values.samples() > 1 {
                row.value = match row.value {
                    StatValue::Whole(_) => StatValue::Whole(values.mean().round() as u64),
                    _ => StatValue::Real(values.mean()),
                };
                row.derived = self.totals.get(&row.aggregation).and_then(|(counts, elapsed)| {
                    derived(counts, row.column, row.core_type.as_deref(), *elapsed)
                });
                let runs = values.samples().try_into().unwrap_or(u32::MAX);
                (row.enabled, row.running) = (row.enabled / runs, row.running / runs);
            }
            StatRow {
                error_percent: (self.elapsed.samples() > 1).then(|| values.error_percent()),
                ..row
            }
        };
        let mut rows: Vec<_> = self.sums.iter().cloned().map(mean).collect();
        sort(&mut rows);
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::RunningMean;

    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        let mut mean = RunningMean::default();
        [7.0, 7.0, 13.0, 13.0].into_iter().for_each(|sample| mean.add(sample));
        assert_eq!(mean.mean(), 10.0);
        assert!((mean.error_percent() - 10.0 * 3f64.sqrt()).abs() < 1e-9);
    }
}
