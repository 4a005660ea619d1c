//! Measures what each function cost in a set of runs, and how uncertain that is.

use std::ops::AddAssign;

use rustc_hash::FxHashMap;
use sampan_data::ThreadState;

use crate::model::catalog::FunctionRow;
use crate::{Cost, Frame, Profile, Unit};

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
    /// The variance that a cost of `cost` would have. It is not taken from the samples alone, since a few of them
    /// would understate it.
    pub(super) fn variance_at(&self, cost: f64, period: f64) -> f64 {
        if self.cost > 0.0 { self.variance * cost / self.cost } else { period * cost }
    }
}

/// What one run measured.
struct Run {
    whole: Measure,
    /// The cost of one sample of a running thread.
    period: f64,
    /// Each function's self and total cost.
    functions: FxHashMap<FunctionRow, [Measure; 2]>,
}

impl Run {
    fn of(run: &Profile) -> Self {
        let (hidden, timings) = (hidden_period(run), timings(run));
        let period = sampling_period(run);
        let has_waits = run.selected_entries().any(|entry| run.is_wait(entry));
        let measure =
            |cost, timing| measure(cost, samples(run, cost, hidden, has_waits), period, timing);
        let functions = run.functions().into_iter().map(|row| {
            let id = run.catalog.functions.find(row.function.row);
            let timing = id.and_then(|id| timings.get(id as usize));
            let both = [measure(row.self_cost, timing), measure(row.total_cost, None)];
            (row.function.row.clone(), both)
        });
        let functions = functions.collect();
        Self { whole: measure(run.total(), None), period, functions }
    }
}

/// The cost of the whole program, or of many functions together, on one side.
pub(super) struct Sum {
    pub(super) mean: Measure,
    /// What each run measured.
    pub(super) runs: Vec<f64>,
    /// The least difference that a run can show.
    pub(super) resolution: f64,
}

/// The mean of the old runs, or of the new.
pub(super) struct Side {
    pub(super) whole: Measure,
    /// Each function's self and total cost.
    pub(super) functions: FxHashMap<FunctionRow, [Measure; 2]>,
    runs: Vec<Run>,
}

impl Side {
    pub(super) fn of(runs: &[Profile]) -> Self {
        let runs: Vec<_> = runs.iter().map(Run::of).collect();
        let count = runs.len() as f64;
        let whole = mean(runs.iter().map(|run| (1.0, run.whole)), count);
        // Each run is scaled to the mean length, since the speed of a whole run is judged apart.
        let mut each = FxHashMap::<&FunctionRow, Vec<(f64, [Measure; 2])>>::default();
        for run in &runs {
            for (function, both) in &run.functions {
                each.entry(function).or_default().push((whole.cost / run.whole.cost, *both));
            }
        }
        let functions = each.into_iter().map(|(function, found)| {
            let of = |kind: usize| found.iter().map(move |(scale, both)| (*scale, both[kind]));
            (function.clone(), [0, 1].map(|kind| mean(of(kind), count)))
        });
        Self { whole, functions: functions.collect(), runs }
    }

    pub(super) fn run_count(&self) -> f64 {
        self.runs.len() as f64
    }

    /// The cost of one sample, over the number of runs.
    pub(super) fn period(&self) -> f64 {
        self.whole.cost / self.whole.samples.max(1.0)
    }

    fn resolution(&self) -> f64 {
        self.runs.iter().map(|run| run.period).fold(0.0, f64::max)
    }

    pub(super) fn total(&self) -> Sum {
        let runs = self.runs.iter().map(|run| run.whole.cost).collect();
        Sum { mean: self.whole, runs, resolution: self.resolution() }
    }

    /// The self costs of these functions together.
    pub(super) fn sum(&self, functions: &[&FunctionRow]) -> Sum {
        let in_run = |run: &Run| {
            let mut sum = Measure::default();
            functions.iter().filter_map(|&row| run.functions.get(row)).for_each(|it| sum += it[0]);
            (self.whole.cost / run.whole.cost, sum)
        };
        let sums: Vec<_> = self.runs.iter().map(in_run).collect();
        Sum {
            mean: mean(sums.iter().copied(), self.run_count()),
            runs: sums.iter().map(|(_, sum)| sum.cost).collect(),
            resolution: self.resolution(),
        }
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

/// The effective number of samples in a cost. In frequency mode periods differ, and tiny ones add next to nothing.
///
/// A clock's periods differ too, where only some samples of a process are kept. Waits differ, but are timed exactly.
fn samples(run: &Profile, cost: Cost, hidden_period: u64, has_waits: bool) -> f64 {
    let is_sampled = run.event().is_some_and(|it| it.unit != Unit::Bytes && it.decimals == 0);
    match is_sampled && !has_waits && hidden_period == 1 {
        true => cost.effective_samples(),
        false => (cost.samples / hidden_period) as f64,
    }
}

fn measure(cost: Cost, samples: f64, period: f64, timing: Option<&SampleTiming>) -> Measure {
    if cost.samples == 0 {
        // Time that no sample stands for was read from a clock. It is trusted as far as samples would be.
        let cost = cost.period as f64;
        let variance = period * cost + (PHASE_NOISE * UNKNOWN_UNEVENNESS * cost).powi(2);
        return Measure { cost, samples: 0.0, variance };
    }
    let cost = cost.period as f64;
    // Samples come at even steps, so a long stretch in one function is measured to within a sample. Only where
    // functions take turns faster than the sampling is each sample a matter of chance.
    let chances = timing.map_or(samples, |timing| samples.min(2.0 * timing.stretches));
    let unevenness = timing.map_or(UNKNOWN_UNEVENNESS, |timing| timing.unevenness);
    let sampling = chances.max(1.0) * (cost / samples.max(1.0)).powi(2);
    Measure { cost, samples, variance: sampling + (PHASE_NOISE * unevenness * cost).powi(2) }
}

/// Folded stacks count each unit of weight as a sample. Where weights are nanoseconds, this is how many make one.
fn hidden_period(run: &Profile) -> u64 {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    // A row such as `[unsampled]` holds time that is no multiple of the period.
    let is_note = |frame: Frame<'_>| {
        let name = frame.function().name();
        name.starts_with('[') && name.ends_with(']')
    };
    let sampled = run.stacks().filter(|(stack, _)| !stack.frames().next().is_some_and(is_note));
    let common = sampled.map(|(_, cost)| cost.samples).fold(0, gcd);
    let total = run.total();
    if total.samples == total.period && common >= LEAST_PERIOD { common } else { 1 }
}

/// The mean period of the samples of running threads. Waits are timed exactly, and fractional weights are no samples.
fn sampling_period(run: &Profile) -> f64 {
    if run.event().is_some_and(|event| event.decimals > 0) {
        return 1.0;
    }
    let sampled = run.selected_entries().filter(|entry| entry.cost.samples > 0);
    let running = sampled.filter(|entry| entry.context.state == ThreadState::Running);
    let cost: Cost = running.map(|entry| entry.cost).sum();
    cost.period as f64 / samples(run, cost, 1, false).max(1.0)
}

/// When a function's own samples were taken.
#[derive(Clone, Default)]
struct SampleTiming {
    /// How often a thread's sample was in it after one that was not.
    stretches: f64,
    /// 0 if it ran evenly throughout, and towards 1 if it had a short phase to itself.
    unevenness: f64,
}

/// By function. Empty if the run has no single samples.
fn timings(run: &Profile) -> Vec<SampleTiming> {
    let Some(rows) = &run.table else { return Vec::new() };
    let catalog = &*run.catalog;
    let mut timings = vec![SampleTiming::default(); catalog.functions.items().len()];
    let mut parts = vec![[0.0; PARTS]; timings.len()];
    let mut last = vec![None; catalog.threads.items().len()];
    for (index, row) in rows.iter().enumerate() {
        let context = run.entries[row.entry as usize].context;
        let Some(frame) = run.stacks.walk(context.stack).next() else { continue };
        let function = catalog.frames[frame].function as usize;
        parts[function][index * PARTS / rows.len()] += 1.0;
        if last[context.thread as usize].replace(function) != Some(function) {
            timings[function].stretches += 1.0;
        }
    }
    for (timing, parts) in timings.iter_mut().zip(parts) {
        let samples = parts.iter().sum::<f64>().max(1.0);
        let excess = parts.iter().map(|part| (part / samples - 1.0 / PARTS as f64).max(0.0));
        timing.unevenness = excess.sum();
    }
    timings
}
