//! Measures what each function cost in a set of runs, and how uncertain that is.

use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use crate::model::catalog::FunctionRow;
use crate::{Cost, Profile};

/// A run is cut into this many parts, to see whether a function ran throughout or in a phase.
const PARTS: usize = 8;
/// How much the machine's speed differs between two moments of a run, as a standard deviation.
const PHASE_NOISE: f64 = 0.042;
/// The unevenness that is assumed where the times of the samples are not known.
const UNKNOWN_UNEVENNESS: f64 = 0.3;
/// A common factor of all weights that is this large is a sampling period.
const LEAST_PERIOD: u64 = 50_000;

/// A cost in a run, and its variance from run to run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measure {
    pub(super) cost: f64,
    pub(super) samples: f64,
    pub(super) variance: f64,
}

impl AddAssign for Measure {
    fn add_assign(&mut self, other: Self) {
        self.cost += other.cost;
        self.samples += other.samples;
        self.variance += other.variance;
    }
}

impl Measure {
    /// The variance that a cost of `cost` would have. Few samples vary little, which is no reason to trust them.
    pub(super) fn variance_at(&self, cost: f64, period: f64) -> f64 {
        if self.cost > 0.0 { self.variance * cost / self.cost } else { period * cost }
    }
}

/// The mean of the old runs, or of the new.
pub(super) struct Side {
    pub(super) whole: Measure,
    /// Each function's self and total cost.
    pub(super) functions: FxHashMap<FunctionRow, [Measure; 2]>,
}

impl Side {
    pub(super) fn of(runs: &[Profile]) -> Self {
        let count = runs.len() as f64;
        let mut each = FxHashMap::<FunctionRow, Vec<(f64, [Measure; 2])>>::default();
        let mut wholes = Vec::new();
        for run in runs {
            let (period, rhythms) = (hidden_period(run), rhythms(run));
            let whole = measure(run.total(), period, None);
            wholes.push((1.0, whole));
            for row in run.functions() {
                let id = run.catalog.functions.find(row.function.row);
                let rhythm = id.and_then(|id| rhythms.get(id as usize));
                let measures =
                    [measure(row.self_cost, period, rhythm), measure(row.total_cost, period, None)];
                each.entry(row.function.row.clone()).or_default().push((whole.cost, measures));
            }
        }
        let whole = mean(wholes.into_iter(), count);
        // Each run is scaled to the mean length, since the speed of a whole run is judged apart.
        let functions = each.into_iter().map(|(function, found)| {
            let of = |kind: usize| found.iter().map(move |(length, both)| (*length, both[kind]));
            let scaled = |kind| of(kind).map(|(length, measure)| (whole.cost / length, measure));
            (function, [0, 1].map(|kind| mean(scaled(kind), count)))
        });
        Self { whole, functions: functions.collect() }
    }

    /// The cost of one sample, over the number of runs.
    pub(super) fn period(&self) -> f64 {
        self.whole.cost / self.whole.samples.max(1.0)
    }
}

/// The mean of `count` runs, each with a scale; those that are missing cost nothing. Its variance is what the runs
/// show, if that is more than they predict.
fn mean(runs: impl Iterator<Item = (f64, Measure)>, count: f64) -> Measure {
    let (mut sum, mut squares) = (Measure::default(), 0.0);
    for (scale, run) in runs {
        sum += Measure { cost: run.cost * scale, variance: run.variance * scale * scale, ..run };
        squares += (run.cost * scale).powi(2);
    }
    let cost = sum.cost / count;
    let seen = if count > 1.0 { (squares - count * cost * cost) / (count - 1.0) } else { 0.0 };
    Measure { cost, samples: sum.samples, variance: seen.max(sum.variance / count) / count }
}

fn measure(cost: Cost, hidden_period: u64, rhythm: Option<&Rhythm>) -> Measure {
    let (cost, samples) = (cost.period as f64, (cost.samples / hidden_period) as f64);
    // Samples come at even steps, so a long stretch in one function is measured to within a sample. Only where
    // functions take turns faster than the sampling is each sample a matter of chance.
    let chances = rhythm.map_or(samples, |rhythm| samples.min(2.0 * rhythm.stretches));
    let unevenness = rhythm.map_or(UNKNOWN_UNEVENNESS, |rhythm| rhythm.unevenness);
    let sampling = chances.max(1.0) * (cost / samples.max(1.0)).powi(2);
    Measure { cost, samples, variance: sampling + (PHASE_NOISE * unevenness * cost).powi(2) }
}

/// Folded stacks count each unit of weight as a sample. Where weights are nanoseconds, this is how many make one.
fn hidden_period(run: &Profile) -> u64 {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let common = run.entries.iter().map(|entry| entry.cost.samples).fold(0, gcd);
    let total = run.total();
    if total.samples == total.period && common >= LEAST_PERIOD { common } else { 1 }
}

/// When a function's own samples were taken.
#[derive(Clone, Default)]
struct Rhythm {
    /// How often a thread's sample was in it after one that was not.
    stretches: f64,
    /// 0 if it ran evenly throughout, and towards 1 if it had a short phase to itself.
    unevenness: f64,
}

/// By function. Empty if the run has no single samples.
fn rhythms(run: &Profile) -> Vec<Rhythm> {
    let Some(rows) = &run.table else { return Vec::new() };
    let catalog = &*run.catalog;
    let mut rhythms = vec![Rhythm::default(); catalog.functions.items().len()];
    let mut parts = vec![[0.0; PARTS]; rhythms.len()];
    let mut last = vec![None; catalog.threads.items().len()];
    for (index, row) in rows.iter().enumerate() {
        let context = run.entries[row.entry as usize].context;
        let Some(frame) = run.stacks.walk(context.stack).next() else { continue };
        let function = catalog.frames[frame].function as usize;
        parts[function][index * PARTS / rows.len()] += 1.0;
        if last[context.thread as usize].replace(function) != Some(function) {
            rhythms[function].stretches += 1.0;
        }
    }
    for (rhythm, parts) in rhythms.iter_mut().zip(parts) {
        let samples = parts.iter().sum::<f64>().max(1.0);
        let excess = parts.iter().map(|part| (part / samples - 1.0 / PARTS as f64).max(0.0));
        rhythm.unevenness = excess.sum();
    }
    rhythms
}
