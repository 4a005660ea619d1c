//! Reads counters again and again, and gives the rows of each interval.

use std::time::Duration;

use super::{Aggregation, StatRow, StatValue, derived, sort};
use crate::{Count, Counters, Counts, CpuCounts, Metric, Result};

/// What gets rows of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Only the whole target.
    None,
    /// Each thread, as with perf's `--per-thread`.
    PerThread,
    /// Each CPU, as with perf's `--no-aggr`.
    PerCpu,
}

/// Subtracts from each reading of one run the readings before it.
#[derive(Debug)]
pub struct IntervalReader {
    split: Split,
    /// The sums of the intervals so far, in the order in which the counters list threads or CPUs.
    pub(super) totals: Vec<Reading>,
}

#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub aggregation: Aggregation,
    pub counts: Counts,
    has_exited: bool,
}

impl IntervalReader {
    /// Fails now, and not after the run, if the target has no counts per CPU.
    pub fn new(split: Split, counters: &mut Counters) -> Result<Self> {
        if split == Split::PerCpu {
            counters.cpus()?;
        }
        Ok(Self { split, totals: Vec::new() })
    }

    /// The rows of what was counted in the `elapsed` time since the last call.
    pub fn next(&mut self, counters: &mut Counters, elapsed: Duration) -> Result<Vec<StatRow>> {
        let mut rows = Vec::new();
        for (index, mut reading) in self.read(counters)?.into_iter().enumerate() {
            match self.totals.get_mut(index) {
                Some(total) => {
                    reading.counts.subtract(&total.counts);
                    total.counts.accumulate(&reading.counts);
                    // An exited thread appears again only if its final count has arrived since.
                    if std::mem::replace(&mut total.has_exited, reading.has_exited)
                        && reading.counts.iter().all(|it| it.raw() == 0)
                    {
                        continue;
                    }
                }
                None => self.totals.push(reading.clone()),
            }
            let Reading { aggregation, counts, .. } = &reading;
            let belongs = |row: &StatRow| match aggregation {
                Aggregation::Total => row.machine_wide || self.split != Split::PerThread,
                Aggregation::Thread(..) => !row.machine_wide,
                Aggregation::Cpu(_) => {
                    !row.machine_wide || row.metric.is_some() || !row.enabled.is_zero()
                }
            };
            let all = rows_of(aggregation, counts, counters.metrics(), elapsed);
            rows.extend(all.into_iter().filter(belongs));
        }
        sort(&mut rows);
        Ok(rows)
    }

    fn read(&self, counters: &mut Counters) -> Result<Vec<Reading>> {
        let reading = |aggregation, counts: &Counts, has_exited| Reading {
            aggregation,
            counts: counts.clone(),
            has_exited,
        };
        if self.split == Split::PerCpu {
            let of_cpu = |it: &CpuCounts| reading(Aggregation::Cpu(it.cpu()), it.counts(), false);
            return Ok(counters.cpus()?.iter().map(of_cpu).collect());
        }
        // Uncore PMUs cannot count by thread, so the total is needed beside the threads too.
        let mut readings = vec![reading(Aggregation::Total, counters.read()?, false)];
        if self.split == Split::PerThread {
            for (index, thread) in counters.threads()?.iter().enumerate() {
                let name = format!("{}-{}", thread.name().display(), thread.tid());
                let aggregation = Aggregation::Thread(name, index);
                readings.push(reading(aggregation, thread.counts(), thread.has_exited()));
            }
        }
        Ok(readings)
    }
}

fn rows_of(
    aggregation: &Aggregation,
    counts: &Counts,
    metrics: &[Metric],
    elapsed: Duration,
) -> Vec<StatRow> {
    let shown = counts.iter().enumerate();
    let shown = shown
        .flat_map(|(column, count)| counts_to_show(aggregation, count).map(move |it| (column, it)));
    let events = shown.map(|(column, count)| StatRow {
        aggregation: aggregation.clone(),
        column,
        core_type: count.core_type().map(String::from),
        name: count.name().into(),
        unit: count.unit().into(),
        value: match count.value().zip(count.quantity()) {
            Some((value, quantity)) if value as f64 == quantity && count.unit().is_empty() => {
                StatValue::Whole(value)
            }
            Some((_, quantity)) => StatValue::Real(quantity),
            None => StatValue::Missing(count.status(), count.reason().map(String::from)),
        },
        metric: None,
        machine_wide: count.is_machine_wide(),
        provisional: count.is_provisional() && count.value().is_some(),
        enabled: count.time_enabled(),
        running: count.time_running(),
        derived: derived(counts, column, count.core_type(), elapsed),
        error_percent: None,
    });
    // The whole machine has a row for every metric that it might have had, with the reason.
    let is_shown = |metric: &Metric| {
        metric.applies_to(counts) || *aggregation == Aggregation::Total && metric.is_machine_wide()
    };
    let metrics = metrics.iter().enumerate().filter(|(_, metric)| is_shown(metric));
    let metrics = metrics.map(|(index, metric)| {
        let enabled = metric.inputs(counts).map(Count::time_enabled).max().unwrap_or_default();
        let missing = || {
            let reason = metric.reason(counts, elapsed).map(String::from);
            StatValue::Missing(metric.status(counts, elapsed), reason)
        };
        StatRow {
            aggregation: aggregation.clone(),
            column: counts.len() + index,
            core_type: None,
            name: metric.full_name(),
            unit: metric.unit().into(),
            value: metric.evaluate(counts, elapsed).map_or_else(missing, StatValue::Real),
            metric: Some(metric.clone()),
            machine_wide: metric.is_machine_wide(),
            provisional: metric.inputs(counts).any(Count::is_provisional),
            enabled,
            running: enabled.mul_f64(metric.coverage(counts)),
            derived: None,
            error_percent: None,
        }
    });
    events.chain(metrics).collect()
}

/// The count of each core type, as perf prints them, and then their sum. One CPU has only its own type's.
fn counts_to_show<'a>(
    aggregation: &Aggregation,
    count: &'a Count,
) -> impl Iterator<Item = &'a Count> {
    let parts = count.by_core_type();
    let is_cpu = matches!(aggregation, Aggregation::Cpu(_)) && !count.time_enabled().is_zero();
    let shown = parts.iter().filter(move |part| !is_cpu || !part.time_enabled().is_zero());
    shown.chain((parts.len() != 1).then_some(count))
}
