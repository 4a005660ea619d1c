//! The figures of `sampan stat`, as rows: counts and metrics by interval, thread or CPU, and their means over runs.

mod intervals;
mod repeats;
mod top_down;

use std::collections::HashSet;
use std::time::Duration;

pub use self::intervals::{IntervalReader, Split};
pub use self::repeats::{RepeatedRuns, RunningMean};
pub use self::top_down::TopDownRows;
use crate::{CountStatus, Counts, Cpu, Derived, Metric};

/// What a row is summed over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Aggregation {
    /// The whole target.
    Total,
    /// `NAME-TID`, and the thread's index, since the kernel can reuse a tid.
    Thread(String, usize),
    /// One CPU.
    Cpu(Cpu),
}

/// The value of one event or metric.
#[derive(Clone, Debug)]
pub struct StatRow {
    /// Whose value it is.
    pub aggregation: Aggregation,
    /// The index of its event. The metrics are numbered after all events.
    column: usize,
    /// On a hybrid CPU, the one core type that it counts on. The sum over the types has none.
    pub core_type: Option<String>,
    /// The event's or metric's name.
    pub name: String,
    /// Empty for a plain count.
    pub unit: String,
    /// Scaled up if the event was multiplexed.
    pub value: StatValue,
    /// `None` for an event.
    pub metric: Option<Metric>,
    /// Whether it comes from an uncore PMU, and so is of the whole machine.
    machine_wide: bool,
    /// Whether it may lack a thread's first moments.
    pub provisional: bool,
    /// The kernel's `time_enabled`.
    pub enabled: Duration,
    /// The kernel's `time_running`.
    pub running: Duration,
    /// The figure that perf prints after a count.
    pub derived: Option<Derived>,
    /// The standard error of the mean, in percent of it, after several runs.
    pub error_percent: Option<f64>,
}

/// The value of a row.
#[derive(Clone, Debug)]
pub enum StatValue {
    /// An exact count, which an `f64` could not always hold.
    Whole(u64),
    /// A scaled count, or a metric.
    Real(f64),
    /// No value, and the reason.
    Missing(CountStatus, Option<String>),
}

impl StatRow {
    /// The value, if there is one.
    pub fn number(&self) -> Option<f64> {
        match self.value {
            StatValue::Whole(number) => Some(number as f64),
            StatValue::Real(number) => Some(number),
            StatValue::Missing(..) => None,
        }
    }

    /// The share of the time in which it had a counter, in percent.
    pub fn percent_running(&self) -> f64 {
        if self.running >= self.enabled {
            100.0
        } else {
            100.0 * self.running.div_duration_f64(self.enabled)
        }
    }

    /// Turns a value into `<not counted>`.
    pub fn mark_not_counted(&mut self, reason: &str) {
        if self.number().is_some() {
            (self.value, self.derived) =
                (StatValue::Missing(CountStatus::NotCounted, Some(reason.into())), None);
        }
    }
}

/// The reasons why rows had no value, each with the names of those rows, over all intervals and runs.
#[derive(Default)]
pub struct MissingReasons(Vec<(String, Vec<String>)>);

impl MissingReasons {
    /// Notes the reasons of the rows that have no value.
    pub fn add<'a>(&mut self, rows: impl Iterator<Item = &'a StatRow>) {
        let missing = rows.filter_map(|row| match &row.value {
            StatValue::Missing(_, Some(reason)) => Some((row, reason)),
            _ => None,
        });
        let missing: Vec<_> = missing.collect();
        let sums = missing.iter().filter(|(row, _)| row.core_type.is_none());
        let sums: HashSet<_> = sums.map(|&(row, reason)| (row.column, reason)).collect();
        for (row, reason) in missing {
            // Where the sum over core types has the same reason, only the sum is named.
            if row.core_type.is_some() && sums.contains(&(row.column, reason)) {
                continue;
            }
            match self.0.iter_mut().find(|(known, _)| known == reason) {
                Some((_, names)) if names.contains(&row.name) => {}
                Some((_, names)) => names.push(row.name.clone()),
                None => self.0.push((reason.clone(), vec![row.name.clone()])),
            }
        }
    }

    /// One sentence for each reason.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(reason, names)| format!("{}: {reason}", names.join(", ")))
    }
}

/// The figure that perf prints after a count, such as `insn per cycle`.
fn derived(
    counts: &Counts,
    column: usize,
    core_type: Option<&str>,
    elapsed: Duration,
) -> Option<Derived> {
    match core_type {
        Some(core_type) => counts.derived_on(column, core_type, elapsed),
        None => counts.derived(column, elapsed),
    }
}

/// Orders rows as perf does: by event, and the busiest thread first.
fn sort(rows: &mut [StatRow]) {
    let rank = |row: &StatRow| match row.aggregation {
        Aggregation::Thread(..) => row.number().unwrap_or(f64::MIN),
        _ => 0.0,
    };
    fn key(row: &StatRow) -> (usize, bool, &Option<String>) {
        (row.column, row.core_type.is_none(), &row.core_type)
    }
    crate::stable_sort::by(rows, |a, b| key(a).cmp(&key(b)).then(rank(b).total_cmp(&rank(a))));
}
