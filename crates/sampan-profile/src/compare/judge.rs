//! Tells real changes from noise.
//!
//! Between two runs of one program, all functions change by a common factor, the pace, which comes from the machine.
//! Each also changes by the chance of sampling, and by a scatter of its own. The pace and the scatter are estimated
//! from the functions themselves, with medians, so that the few that really changed do not hide themselves.

use super::evidence::{Measure, Side};
use super::{Change, CompareOptions, Verdict};
use crate::model::catalog::FunctionRow;

/// The chance that noise alone makes any function count as changed.
const FALSE_ALARMS: f64 = 0.015;
/// The least scatter, as a standard deviation: caches, alignment and neighbours differ from run to run.
const LEAST_SCATTER: f64 = 0.025;
/// The doubt about the pace where no other function tells it.
const UNKNOWN_PACE: f64 = 0.04;
/// The samples, on each side, that a function needs to have a say in the pace and the scatter.
const ENOUGH_SAMPLES: f64 = 50.0;
/// The median distance of a normal variable from its mean, in standard deviations.
const MEDIAN_DISTANCE: f64 = 0.6745;

type Pair = [Measure; 2];

/// A function's say: the logarithm of its new cost over its old, and the variance of that.
#[derive(Clone, Copy)]
struct Vote {
    ratio: f64,
    variance: f64,
}

pub(super) struct Judge<'a> {
    sides: &'a [Side; 2],
    options: &'a CompareOptions,
    pace: f64,
    /// Of the pace's logarithm.
    pace_variance: f64,
    scatter: f64,
}

impl<'a> Judge<'a> {
    pub(super) fn new(sides: &'a [Side; 2], options: &'a CompareOptions) -> Self {
        let doubt = UNKNOWN_PACE.min(options.drift).powi(2);
        let mut judge =
            Self { sides, options, pace: 1.0, pace_variance: doubt, scatter: LEAST_SCATTER };
        let whole = sides[1].whole.cost / sides[0].whole.cost;
        if options.normalize {
            judge.pace = whole;
        }
        let votes = judge.votes();
        if votes.len() < 2 {
            return judge;
        }
        // Where half of the functions changed and half did not, the machine is taken to be the same.
        let middle = |index: usize| votes[index].ratio;
        let (low, high) = (middle((votes.len() - 1) / 2), middle(votes.len() / 2));
        let median = judge.pace.ln().max(low).min(high);
        judge.scatter = scatter(&votes, median);

        let variance = |vote: &Vote| vote.variance + judge.scatter.powi(2);
        let near =
            votes.iter().filter(|vote| (vote.ratio - median).powi(2) <= 4.0 * variance(vote));
        let weight: f64 = near.clone().map(|vote| 1.0 / variance(vote)).sum();
        // A few small functions that disagree with the rest know less of the pace than we did without them.
        if near.clone().count() < votes.len() && weight * UNKNOWN_PACE.powi(2) < 1.0 {
            return judge;
        }
        let ratio = near.map(|vote| vote.ratio / variance(vote)).sum::<f64>() / weight;
        if weight > 0.0 && (options.normalize || ratio.abs() <= options.drift.ln_1p()) {
            (judge.pace, judge.pace_variance) = (ratio.exp(), 1.0 / weight);
        }
        judge
    }

    pub(super) fn pace(&self) -> f64 {
        self.pace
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

    /// In order. The functions with few samples vote as one.
    fn votes(&self) -> Vec<Vote> {
        let is_enough = |pair: &Pair| {
            pair.iter().all(|measure| measure.samples >= ENOUGH_SAMPLES && measure.cost > 0.0)
        };
        let (mut pairs, few): (Vec<_>, Vec<_>) =
            self.pairs(0).map(|(_, pair)| pair).partition(is_enough);
        let mut rest = Pair::default();
        // One that is large on a side only has really changed, and would pass that off as the pace.
        let is_small = |pair: &Pair| pair.iter().all(|side| side.samples < 2.0 * ENOUGH_SAMPLES);
        for [old, new] in few.into_iter().filter(is_small) {
            rest[0] += old;
            rest[1] += new;
        }
        pairs.extend(Some(rest).filter(is_enough));
        let vote = |[old, new]: Pair| Vote {
            ratio: (new.cost / old.cost).ln(),
            variance: old.variance / old.cost.powi(2) + new.variance / new.cost.powi(2),
        };
        let mut votes: Vec<_> = pairs.into_iter().map(vote).collect();
        votes.sort_by(|a, b| a.ratio.total_cmp(&b.ratio));
        votes
    }

    pub(super) fn functions(&self) -> Vec<(FunctionRow, Change)> {
        let [old, new] = self.sides;
        let least = self.options.min_share * new.whole.cost.min(self.pace * old.whole.cost);
        let pairs: Vec<_> = self.pairs(self.options.by_total.into()).collect();
        let all: f64 = pairs.iter().map(|(_, [old, new])| old.cost + new.cost).sum();
        let judged = pairs.into_iter().map(|(row, pair @ [old, new])| {
            // The functions share the chance of a false alarm by cost, so many small ones do not blunt the large.
            let threshold = threshold(FALSE_ALARMS * (old.cost + new.cost) / all);
            let deviation = self.deviation(pair, self.pace, self.pace_variance);
            let (expected, margin) = (self.pace * old.cost, threshold * deviation);
            let excess = new.cost - expected;
            // A function that stayed as it was while most others changed has not changed itself.
            let moved = (new.cost - old.cost) * excess.signum() > self.deviation(pair, 1.0, 0.0);
            let is_real = excess.abs() > margin.max(least) && (moved || self.options.normalize);
            let verdict = verdict(is_real, excess);
            (row.clone(), Change { old: old.cost, new: new.cost, expected, margin, verdict })
        });
        judged.collect()
    }

    pub(super) fn total(&self) -> Change {
        let pair @ [old, new] = self.sides.each_ref().map(|side| side.whole);
        let excess = new.cost - old.cost;
        let drift = self.options.drift * old.cost.min(new.cost);
        let margin = drift.max(threshold(FALSE_ALARMS) * self.deviation(pair, 1.0, 0.0));
        let verdict = verdict(excess.abs() > margin && !self.options.normalize, excess);
        Change { old: old.cost, new: new.cost, expected: old.cost, margin, verdict }
    }

    /// The standard deviation of the new cost less `pace` times the old, if nothing has changed.
    fn deviation(&self, [old, new]: Pair, pace: f64, pace_variance: f64) -> f64 {
        let cost = (new.cost + pace * old.cost) / 2.0;
        let [old_period, new_period] = self.sides.each_ref().map(Side::period);
        let sampling = pace * pace * old.variance_at(cost / pace, old_period)
            + new.variance_at(cost, new_period);
        (sampling + (self.scatter.powi(2) + pace_variance) * cost * cost).sqrt()
    }
}

fn verdict(is_real: bool, excess: f64) -> Verdict {
    match is_real {
        false => Verdict::Noise,
        true if excess > 0.0 => Verdict::Worse,
        true => Verdict::Better,
    }
}

/// The least scatter that puts half of the votes as near to their median as chance would.
///
/// "Half" is taken one standard error lower. Otherwise bad luck in a few small functions would pass for scatter, and
/// hide a real change in a large one.
fn scatter(votes: &[Vote], median: f64) -> f64 {
    let needed = |vote: &Vote| ((vote.ratio - median) / MEDIAN_DISTANCE).powi(2) - vote.variance;
    let mut variances: Vec<_> = votes.iter().map(needed).collect();
    variances.sort_by(f64::total_cmp);
    let count = votes.len() as f64;
    variances[((count - 1.0 - count.sqrt()) / 2.0) as usize].max(LEAST_SCATTER.powi(2)).sqrt()
}

/// The distance from its mean that a normal variable passes with this chance, in standard deviations.
///
/// The approximation is 26.2.22 in Abramowitz and Stegun's handbook, and is within 0.003.
fn threshold(chance: f64) -> f64 {
    let t = (-2.0 * (chance / 2.0).ln()).sqrt();
    t - (2.30753 + 0.27061 * t) / (1.0 + 0.99229 * t + 0.04481 * t * t)
}

#[cfg(test)]
mod tests {
    use super::threshold;

    #[test]
    fn thresholds_are_those_of_the_normal_distribution() {
        for (chance, known) in [(0.05, 1.960), (0.01, 2.576), (0.0001, 3.891)] {
            assert!((threshold(chance) - known).abs() < 0.003, "{chance}");
        }
    }
}
