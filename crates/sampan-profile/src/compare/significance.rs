//! Tells real changes from noise.
//!
//! Between two runs of one program, all functions change by a common factor, the drift, which comes from the machine.
//! Each also changes by sampling error, and by a scatter of its own. The drift and the scatter are estimated from the
//! functions themselves, with medians, so that the few that really changed do not bias them.
//!
//! A program that is slower throughout changes all functions alike too. Only several runs of one build tell the two
//! apart, so where there are several, the drift is believed only as far as those runs differ from each other.

use super::gate::Finding;
use super::measure::{Measure, Side, Sum};
use super::statistics::{Spread, normal_quantile};
use super::{Change, CompareOptions, Verdict};
use crate::model::catalog::FunctionRow;

/// The chance that noise alone makes any function count as changed.
const FALSE_ALARMS: f64 = 0.015;
/// The same for the small functions together, and for all that did not change singly. They come on top of the total.
const FALSE_GROUP_ALARMS: f64 = 0.003;
/// A function below this share of the program is small.
const SMALL_SHARE: f64 = 0.02;
/// The least scatter, as a standard deviation: caches, alignment and neighbours differ from run to run.
const LEAST_SCATTER: f64 = 0.025;
/// The standard deviation of the drift where no other function helps to estimate it.
const UNKNOWN_DRIFT: f64 = 0.04;
/// The samples that a function needs on each side to enter the estimates of the drift and the scatter.
const ENOUGH_SAMPLES: f64 = 50.0;
/// The median distance of a normal variable from its mean, in standard deviations.
const MEDIAN_DISTANCE: f64 = 0.6745;

type Pair = [Measure; 2];

/// The logarithm of a function's new cost over its old, and the variance of that.
#[derive(Clone, Copy)]
struct LogRatio {
    ratio: f64,
    variance: f64,
}

pub(super) struct NoiseModel<'a> {
    sides: &'a [Side; 2],
    options: &'a CompareOptions,
    pub(super) drift_factor: f64,
    /// The variance of the drift's logarithm.
    drift_variance: f64,
    /// Whether enough functions had samples to estimate the drift.
    knows_drift: bool,
    /// The variance of the log ratio of the totals, as far as several runs show it.
    run_variance: f64,
    scatter: f64,
}

impl<'a> NoiseModel<'a> {
    pub(super) fn new(sides: &'a [Side; 2], options: &'a CompareOptions) -> Self {
        let spread = Spread::of(&sides.each_ref().map(Side::total));
        let measured = spread.margin(FALSE_ALARMS).filter(|_| !options.normalize);
        let run_doubt = measured.map(|margin| margin / normal_quantile(FALSE_ALARMS));
        let [run_variance, drift_variance] = [0.0, UNKNOWN_DRIFT]
            .map(|otherwise| run_doubt.unwrap_or(otherwise).min(options.drift).powi(2));
        // The scatter of single runs averages out.
        let averaged = sides.iter().map(|side| 1.0 / side.run_count()).sum::<f64>().min(1.0);
        let scatter = LEAST_SCATTER * averaged.sqrt();
        let drift_factor =
            if options.normalize { sides[1].whole.cost / sides[0].whole.cost } else { 1.0 };
        let mut model = Self {
            sides,
            options,
            drift_factor,
            drift_variance,
            knows_drift: false,
            run_variance,
            scatter,
        };
        model.find_drift(options.drift.ln_1p().min(measured.unwrap_or(f64::INFINITY)));
        model
    }

    /// Sets the drift to the change that most functions share, unless its logarithm exceeds `limit`.
    fn find_drift(&mut self, limit: f64) {
        let ratios = self.ratios();
        if ratios.len() < 2 {
            return;
        }
        // Where half of the functions changed and half did not, the machine is taken to be the same.
        let middle = |index: usize| ratios[index].ratio;
        let (low, high) = (middle((ratios.len() - 1) / 2), middle(ratios.len() / 2));
        let median = self.drift_factor.ln().max(low).min(high);
        self.scatter = scatter(&ratios, median, self.scatter);

        let variance = |it: &LogRatio| it.variance + self.scatter.powi(2);
        let near = ratios.iter().filter(|it| (it.ratio - median).powi(2) <= 4.0 * variance(it));
        let weight: f64 = near.clone().map(|it| 1.0 / variance(it)).sum();
        // A few small functions that disagree with the rest give a worse estimate than none, so they are ignored.
        if near.clone().count() < ratios.len() && weight * UNKNOWN_DRIFT.powi(2) < 1.0 {
            return;
        }
        let ratio = near.map(|it| it.ratio / variance(it)).sum::<f64>() / weight;
        self.knows_drift = weight > 0.0;
        if self.knows_drift && (self.options.normalize || ratio.abs() <= limit) {
            (self.drift_factor, self.drift_variance) = (ratio.exp(), 1.0 / weight);
        }
    }

    /// Each function that has a self cost (`kind` 0) or a total cost (1) on either side.
    fn pairs(&self, kind: usize) -> impl Iterator<Item = (&'a FunctionRow, Pair)> + use<'a> {
        let [old, new] = self.sides;
        let gone = old.functions.keys().filter(|row| !new.functions.contains_key(row));
        let of = move |side: &Side, row| side.functions.get(row).map(|both| both[kind]);
        let pair = move |row| (row, [old, new].map(|side| of(side, row).unwrap_or_default()));
        new.functions
            .keys()
            .chain(gone)
            .map(pair)
            .filter(|(_, [old, new])| old.cost + new.cost > 0.0)
    }

    /// The sorted log ratios. Functions with few samples are pooled into one.
    fn ratios(&self) -> Vec<LogRatio> {
        let is_enough = |pair: &Pair| {
            pair.iter().all(|measure| measure.samples >= ENOUGH_SAMPLES && measure.cost > 0.0)
        };
        let (mut pairs, few): (Vec<_>, Vec<_>) =
            self.pairs(0).map(|(_, pair)| pair).partition(is_enough);
        let mut rest = Pair::default();
        // A function that is large on one side only has really changed, and would bias the drift.
        let is_small = |pair: &Pair| pair.iter().all(|side| side.samples < 2.0 * ENOUGH_SAMPLES);
        for [old, new] in few.into_iter().filter(is_small).filter(has_samples) {
            rest[0] += old;
            rest[1] += new;
        }
        pairs.extend(Some(rest).filter(is_enough));
        let log_ratio = |[old, new]: Pair| LogRatio {
            ratio: (new.cost / old.cost).ln(),
            variance: old.variance / old.cost.powi(2) + new.variance / new.cost.powi(2),
        };
        let mut ratios: Vec<_> = pairs.into_iter().map(log_ratio).collect();
        crate::stable_sort::by(&mut ratios, |a, b| a.ratio.total_cmp(&b.ratio));
        ratios
    }

    /// The least change that counts, for a floor of this share of the program.
    fn least(&self, share: f64) -> f64 {
        let [old, new] = self.sides;
        self.options.min_share.max(share) * new.whole.cost.min(self.drift_factor * old.whole.cost)
    }

    pub(super) fn functions(&self) -> Vec<(FunctionRow, Change)> {
        let least = self.least(0.0);
        let pairs: Vec<_> = self.pairs(self.options.by_total.into()).collect();
        let all: f64 = pairs.iter().map(|(_, [old, new])| old.cost + new.cost).sum();
        let judged = pairs.into_iter().map(|(row, pair @ [old, new])| {
            // The false-positive rate is divided among functions by cost, so many small ones do not raise the
            // threshold of the large.
            let threshold = normal_quantile(FALSE_ALARMS * (old.cost + new.cost) / all);
            let margin_at =
                |drift_factor, variance| threshold * self.deviation(pair, drift_factor, variance);
            let (expected, margin) =
                (self.drift_factor * old.cost, margin_at(self.drift_factor, self.drift_variance));
            let excess = new.cost - expected;
            // A function that stayed as it was while most others changed has not changed itself.
            let moved = (new.cost - old.cost) * excess.signum() > self.deviation(pair, 1.0, 0.0);
            let is_real = excess.abs() > margin.max(least) && (moved || self.options.normalize);
            let rose = new.cost - old.cost > margin_at(1.0, self.run_variance).max(least);
            let verdict = verdict(is_real, excess);
            (row.clone(), Change { old: old.cost, new: new.cost, expected, margin, verdict, rose })
        });
        judged.collect()
    }

    pub(super) fn total(&self) -> Finding {
        let mut total = self.sum(self.sides.each_ref().map(Side::total), FALSE_ALARMS, 0.0);
        if self.options.normalize {
            (total.change.verdict, total.proven) = (Verdict::Noise, 0.0);
        }
        total
    }

    /// The small functions together, and all that are not among the `changed`. These sums show what no single row
    /// can, even where another function became so much faster that the total hides it.
    pub(super) fn groups(&self, changed: impl Fn(&FunctionRow) -> bool) -> [Finding; 2] {
        let wholes = self.sides[0].whole.cost + self.sides[1].whole.cost;
        let others: Vec<_> =
            self.pairs(0).filter(|(row, pair)| !changed(row) && has_samples(pair)).collect();
        [SMALL_SHARE * wholes, f64::INFINITY].map(|most| {
            let members = others.iter().filter(|(_, [old, new])| old.cost + new.cost < most);
            let members: Vec<_> = members.map(|(row, _)| *row).collect();
            let sums = self.sides.each_ref().map(|side| side.sum(&members));
            self.sum(sums, FALSE_GROUP_ALARMS, self.least(SMALL_SHARE))
        })
    }

    /// Judges a sum so large that its own change moves the drift. A change below `least` never counts.
    fn sum(&self, sums: [Sum; 2], chance: f64, least: f64) -> Finding {
        let pair @ [old, new] = sums.each_ref().map(|sum| sum.mean);
        let (spread, threshold) = (Spread::of(&sums), normal_quantile(chance));
        let (rise, smaller) = (new.cost - old.cost, old.cost.min(new.cost));

        // It is real if it is more than the machine may drift, or than the runs of one build differ.
        let allowed =
            (self.options.drift * smaller).max(threshold * self.deviation(pair, 1.0, 0.0));
        let measured = spread.margin(chance).map(|margin| margin.exp_m1() * smaller);
        let margin = allowed.min(measured.unwrap_or(f64::INFINITY));
        let is_beyond_runs = rise.abs() > margin.max(least) && !self.options.normalize;

        // It is also real as far as the drift that the functions show leaves it unexplained.
        let excess = new.cost - self.drift_factor * old.cost;
        let drift_margin = threshold * self.deviation(pair, self.drift_factor, self.drift_variance);
        let is_beyond_drift = excess.abs() > drift_margin.max(least)
            && (self.options.normalize || self.knows_drift && excess * rise > 0.0);

        let (verdict, proven, margin) = match (is_beyond_runs, is_beyond_drift) {
            (true, _) => (verdict(true, rise), rise / old.cost, margin),
            (false, true) => {
                let beyond_drift = excess / (self.drift_factor * old.cost);
                let most = if self.options.normalize { f64::INFINITY } else { rise / old.cost };
                (verdict(true, excess), beyond_drift.min(most), drift_margin.min(rise.abs()))
            }
            (false, false) if self.knows_drift => {
                (Verdict::Noise, 0.0, margin.min((rise - excess).abs() + drift_margin))
            }
            (false, false) => (Verdict::Noise, 0.0, margin),
        };
        let (old, new, rose) = (old.cost, new.cost, rise > least);
        let change = Change { old, new, expected: old, margin, verdict, rose };
        Finding { change, proven, at_most: spread.upper_bound().exp_m1() }
    }

    /// The standard deviation of the new cost less `drift_factor` times the old, if nothing has changed.
    fn deviation(&self, [old, new]: Pair, drift_factor: f64, drift_variance: f64) -> f64 {
        let cost = (new.cost + drift_factor * old.cost) / 2.0;
        let [old_period, new_period] = self.sides.each_ref().map(Side::period);
        let sampling =
            drift_factor * drift_factor * old.variance_at(cost / drift_factor, old_period)
                + new.variance_at(cost, new_period);
        (sampling + (self.scatter.powi(2) + drift_variance) * cost * cost).sqrt()
    }
}

fn has_samples(pair: &Pair) -> bool {
    pair.iter().any(|side| side.samples > 0.0)
}

fn verdict(is_real: bool, excess: f64) -> Verdict {
    match is_real {
        false => Verdict::Noise,
        true if excess > 0.0 => Verdict::Worse,
        true => Verdict::Better,
    }
}

/// The least scatter that puts half of the ratios as near to their median as chance would.
///
/// "Half" is taken one standard error lower. Otherwise bad luck in a few small functions would pass for scatter, and
/// hide a real change in a large one.
fn scatter(ratios: &[LogRatio], median: f64, least: f64) -> f64 {
    let needed = |it: &LogRatio| ((it.ratio - median) / MEDIAN_DISTANCE).powi(2) - it.variance;
    let mut variances: Vec<_> = ratios.iter().map(needed).collect();
    crate::stable_sort::by(&mut variances, f64::total_cmp);
    let count = ratios.len() as f64;
    variances[((count - 1.0 - count.sqrt()) / 2.0) as usize].max(least.powi(2)).sqrt()
}
