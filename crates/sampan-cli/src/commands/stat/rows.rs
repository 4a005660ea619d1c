//! From readings to the rows of the output: intervals, threads and CPUs, and means over runs.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sampan::{Count, CountStatus, Counters, Counts, Cpu, Derived, Metric};

use super::Arguments;
use crate::failure::Outcome;

/// Whose figure a row is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Everyone,
    /// `NAME-TID`, and its place among the threads, since an id can be used again.
    Thread(String, usize),
    Cpu(Cpu),
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub owner: Owner,
    /// The place of its event or, after all events, of its metric.
    pub column: usize,
    /// Set in the rows that the last row of their column is the sum of, and where the event names a core type.
    pub core_type: Option<String>,
    pub name: String,
    pub unit: String,
    pub value: Value,
    pub metric: Option<Metric>,
    pub machine_wide: bool,
    pub provisional: bool,
    pub enabled: Duration,
    pub running: Duration,
    pub derived: Option<Derived>,
    /// The standard error of the mean, in percent of it, after several runs.
    pub spread: Option<f64>,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// Apart, since a float cannot hold every count.
    Whole(u64),
    Real(f64),
    Missing(CountStatus, Option<String>),
}

impl Row {
    pub fn number(&self) -> Option<f64> {
        match self.value {
            Value::Whole(number) => Some(number as f64),
            Value::Real(number) => Some(number),
            Value::Missing(..) => None,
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

    pub fn withdraw(&mut self, reason: &str) {
        if self.number().is_some() {
            (self.value, self.derived) =
                (Value::Missing(CountStatus::NotCounted, Some(reason.into())), None);
        }
    }
}

/// Each reason why events have had no value, with their names, over all intervals and runs.
#[derive(Default)]
pub(super) struct Reasons(Vec<(String, Vec<String>)>);

impl Reasons {
    pub fn add<'a>(&mut self, rows: impl Iterator<Item = &'a Row>) {
        let missing = rows.filter_map(|row| match &row.value {
            Value::Missing(_, Some(reason)) => Some((row, reason)),
            _ => None,
        });
        let missing: Vec<_> = missing.collect();
        let sums = missing.iter().filter(|(row, _)| row.core_type.is_none());
        let sums: HashSet<_> = sums.map(|&(row, reason)| (row.column, reason)).collect();
        for (row, reason) in missing {
            // The sum speaks for its core types.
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

    /// One sentence for each.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(reason, names)| format!("{}: {reason}", names.join(", ")))
    }
}

/// Gives the rows for what has been counted since it last did.
pub(super) struct Reader {
    per_thread: bool,
    per_cpu: bool,
    /// For each owner, the sum of what has been given out, and whether it had exited by then.
    given: Vec<(Counts, bool)>,
}

impl Reader {
    pub fn new(arguments: &Arguments, counters: &mut Counters) -> Outcome<Self> {
        if arguments.per_cpu {
            // Better to hear now than after the run that this target has no figures per CPU.
            counters.cpus()?;
        }
        Ok(Self { per_thread: arguments.per_thread, per_cpu: arguments.per_cpu, given: Vec::new() })
    }

    /// `elapsed` is the time since the last call.
    pub fn next(&mut self, counters: &mut Counters, elapsed: Duration) -> Outcome<Vec<Row>> {
        let mut readings = Vec::new();
        if self.per_thread {
            // For the units outside the cores, which know no threads.
            readings.push((Owner::Everyone, counters.read()?.clone(), false));
            for (place, thread) in counters.threads()?.iter().enumerate() {
                let owner =
                    Owner::Thread(format!("{}-{}", thread.name().display(), thread.tid()), place);
                readings.push((owner, thread.counts().clone(), thread.has_exited()));
            }
        } else if self.per_cpu {
            let cpus = counters.cpus()?;
            readings
                .extend(cpus.iter().map(|it| (Owner::Cpu(it.cpu()), it.counts().clone(), false)));
        } else {
            readings.push((Owner::Everyone, counters.read()?.clone(), false));
        }
        let mut rows = Vec::new();
        for (place, (owner, mut counts, has_exited)) in readings.into_iter().enumerate() {
            match self.given.get_mut(place) {
                Some((given, had_exited)) => {
                    counts.subtract(given);
                    given.accumulate(&counts);
                    // A dead thread comes again only if its figure has been settled since.
                    if std::mem::replace(had_exited, has_exited)
                        && counts.iter().all(|it| it.raw() == 0)
                    {
                        continue;
                    }
                }
                None => self.given.push((counts.clone(), has_exited)),
            }
            let belongs = |row: &Row| match owner {
                Owner::Everyone => row.machine_wide || !self.per_thread,
                Owner::Thread(..) => !row.machine_wide,
                Owner::Cpu(_) => {
                    !row.machine_wide || row.metric.is_some() || !row.enabled.is_zero()
                }
            };
            rows.extend(
                rows_of(&owner, &counts, counters.metrics(), elapsed).into_iter().filter(belongs),
            );
        }
        sort(&mut rows);
        Ok(rows)
    }
}

fn rows_of(owner: &Owner, counts: &Counts, metrics: &[Metric], elapsed: Duration) -> Vec<Row> {
    let shown = counts.iter().enumerate();
    let shown =
        shown.flat_map(|(column, count)| shown_of(owner, count).map(move |it| (column, it)));
    let events = shown.map(|(column, count)| Row {
        owner: owner.clone(),
        column,
        core_type: count.core_type().map(String::from),
        name: count.name().into(),
        unit: count.unit().into(),
        value: match count.value().zip(count.quantity()) {
            Some((value, quantity)) if value as f64 == quantity && count.unit().is_empty() => {
                Value::Whole(value)
            }
            Some((_, quantity)) => Value::Real(quantity),
            None => Value::Missing(count.status(), count.reason().map(String::from)),
        },
        metric: None,
        machine_wide: count.is_machine_wide(),
        provisional: count.is_provisional() && count.value().is_some(),
        enabled: count.time_enabled(),
        running: count.time_running(),
        derived: match count.core_type() {
            Some(core_type) => counts.derived_on(column, core_type, elapsed),
            None => counts.derived(column, elapsed),
        },
        spread: None,
    });
    // The whole machine has a row for every metric that it might have had, with the reason.
    let is_shown = |metric: &Metric| {
        metric.applies_to(counts) || *owner == Owner::Everyone && metric.is_machine_wide()
    };
    let metrics = metrics.iter().enumerate().filter(|(_, metric)| is_shown(metric));
    let metrics = metrics.map(|(place, metric)| {
        let enabled = metric.inputs(counts).map(Count::time_enabled).max().unwrap_or_default();
        let missing = || {
            let reason = metric.reason(counts, elapsed).map(String::from);
            Value::Missing(metric.status(counts, elapsed), reason)
        };
        Row {
            owner: owner.clone(),
            column: counts.len() + place,
            core_type: None,
            name: metric.full_name(),
            unit: metric.unit().into(),
            value: metric.evaluate(counts, elapsed).map_or_else(missing, Value::Real),
            metric: Some(metric.clone()),
            machine_wide: metric.is_machine_wide(),
            provisional: metric.inputs(counts).any(Count::is_provisional),
            enabled,
            running: enabled.mul_f64(metric.coverage(counts)),
            derived: None,
            spread: None,
        }
    });
    events.chain(metrics).collect()
}

/// perf's row for each core type, and then their sum. A CPU is of one type only.
fn shown_of<'a>(owner: &Owner, count: &'a Count) -> impl Iterator<Item = &'a Count> {
    let twins = count.by_core_type();
    let is_cpu = matches!(owner, Owner::Cpu(_)) && !count.time_enabled().is_zero();
    let shown = twins.iter().filter(move |twin| !is_cpu || !twin.time_enabled().is_zero());
    shown.chain((twins.len() != 1).then_some(count))
}

/// As perf does: by event, and the busiest thread first.
fn sort(rows: &mut [Row]) {
    let rank = |row: &Row| match row.owner {
        Owner::Thread(..) => row.number().unwrap_or(f64::MIN),
        _ => 0.0,
    };
    fn place(row: &Row) -> (usize, bool, &Option<String>) {
        (row.column, row.core_type.is_none(), &row.core_type)
    }
    rows.sort_by(|a, b| place(a).cmp(&place(b)).then(rank(b).total_cmp(&rank(a))));
}

/// A rate changes its unit with its size, so runs may differ in it.
fn multiple(unit: &str) -> f64 {
    match unit {
        "G/sec" => 1e9,
        "M/sec" => 1e6,
        "K/sec" => 1e3,
        _ => 1.0,
    }
}

/// A running mean and variance, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    samples: u64,
    mean: f64,
    squares: f64,
}

impl Moments {
    pub fn add(&mut self, sample: f64) {
        self.samples += 1;
        let step = sample - self.mean;
        self.mean += step / self.samples as f64;
        self.squares += step * (sample - self.mean);
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The standard error of the mean.
    pub fn error(&self) -> f64 {
        let samples = self.samples as f64;
        if self.samples < 2 { 0.0 } else { (self.squares / (samples - 1.0) / samples).sqrt() }
    }

    pub fn error_percent(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.error() / self.mean.abs() }
    }
}

/// The mean of each row over the runs.
#[derive(Default)]
pub(super) struct Mean {
    runs: u32,
    places: HashMap<(Owner, usize, Option<String>), usize>,
    /// A row with the sums of its times, the moments of its value, and the weighted sum and the weight of its
    /// derived figure.
    sums: Vec<(Row, Moments, [f64; 2])>,
}

impl Mean {
    pub fn add(&mut self, rows: Vec<Row>) {
        self.runs = self.runs.saturating_add(1);
        for row in rows {
            let key = (row.owner.clone(), row.column, row.core_type.clone());
            let place = *self.places.entry(key).or_insert_with(|| {
                let first = Row { enabled: Duration::ZERO, running: Duration::ZERO, ..row.clone() };
                self.sums.push((first, Moments::default(), [0.0; 2]));
                self.sums.len() - 1
            });
            let (sum, values, derived) = &mut self.sums[place];
            if sum.number().is_none() {
                sum.value = row.value.clone();
            }
            sum.derived = sum.derived.or(row.derived);
            row.number().into_iter().for_each(|number| values.add(number));
            if let Some((figure, first)) = row.derived.zip(sum.derived) {
                // A run may have spent only a moment on a core type.
                let weight =
                    row.core_type.as_ref().map_or(1.0, |_| row.enabled.as_nanos().max(1) as f64);
                derived[0] += weight * figure.value * multiple(figure.unit) / multiple(first.unit);
                derived[1] += weight;
            }
            (sum.enabled, sum.running) = (sum.enabled + row.enabled, sum.running + row.running);
            sum.provisional |= row.provisional;
        }
    }

    pub fn rows(self) -> Vec<Row> {
        let mean = |(mut row, values, derived): (Row, Moments, [f64; 2])| {
            if values.samples() > 1 {
                row.value = match row.value {
                    Value::Whole(_) => Value::Whole(values.mean().round() as u64),
                    _ => Value::Real(values.mean()),
                };
                row.derived.iter_mut().for_each(|figure| figure.value = derived[0] / derived[1]);
                let runs = values.samples().try_into().unwrap_or(u32::MAX);
                (row.enabled, row.running) = (row.enabled / runs, row.running / runs);
            }
            Row { spread: (self.runs > 1).then(|| values.error_percent()), ..row }
        };
        let mut rows: Vec<_> = self.sums.into_iter().map(mean).collect();
        sort(&mut rows);
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::Moments;

    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        let mut moments = Moments::default();
        [7.0, 7.0, 13.0, 13.0].into_iter().for_each(|sample| moments.add(sample));
        assert_eq!(moments.mean(), 10.0);
        assert!((moments.error_percent() - 10.0 * 3f64.sqrt()).abs() < 1e-9);
    }
}
