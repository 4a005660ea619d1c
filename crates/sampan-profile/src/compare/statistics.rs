//! How far the means of two sets of runs may lie apart by chance.

use super::measure::Sum;

/// The chance, on both sides together, that a true change lies outside the bounds of [`Spread::upper_bound`].
const OUTSIDE_BOUNDS: f64 = 0.1;

/// The difference between the old and the new runs, and its uncertainty, as logarithms of ratios.
pub(super) struct Spread {
    difference: f64,
    standard_error: f64,
    /// Zero for one pair of runs, which shows nothing of how runs differ.
    degrees_of_freedom: f64,
    /// If all runs of one side lie beyond all of the other: the chance of that, and the gap between them.
    separation: Option<(f64, f64)>,
}

impl Spread {
    /// Welch's estimate. A side with one run is taken to vary as the other does.
    pub(super) fn of(sums: &[Sum; 2]) -> Self {
        let counts = sums.each_ref().map(|sum| sum.runs.len() as f64);
        let seen = sums.each_ref().map(relative_variance);
        let parts = [0, 1].map(|side| {
            let sum = &sums[side];
            let least = (sum.resolution / sum.mean.cost).powi(2);
            seen[side].or(seen[1 - side]).unwrap_or(0.0).max(least) / counts[side]
        });
        let variance = parts[0] + parts[1];
        let degrees_of_freedom = if seen.contains(&None) || variance == 0.0 {
            counts[0] + counts[1] - 2.0
        } else {
            let doubt = |side: usize| parts[side].powi(2) / (counts[side] - 1.0);
            variance.powi(2) / (doubt(0) + doubt(1))
        };
        Self {
            difference: (sums[1].mean.cost / sums[0].mean.cost).ln(),
            standard_error: variance.sqrt(),
            degrees_of_freedom,
            separation: separation(sums),
        }
    }

    /// The difference that runs of one build pass with this chance, if there are runs enough to tell.
    pub(super) fn margin(&self, chance: f64) -> Option<f64> {
        if !(self.degrees_of_freedom >= 1.0 && self.difference.is_finite()) {
            return None;
        }
        let by_means = student_quantile(chance, self.degrees_of_freedom) * self.standard_error;
        // One disturbed run widens Student's margin, but leaves the order of the runs as it is.
        let by_order = self.separation.filter(|&(by_luck, _)| by_luck <= chance);
        Some(by_order.map_or(by_means, |(_, gap)| by_means.min(self.difference.abs() - gap)))
    }

    /// The largest true difference that is still likely.
    pub(super) fn upper_bound(&self) -> f64 {
        self.difference + normal_quantile(OUTSIDE_BOUNDS) * self.standard_error
    }
}

/// The variance of the runs over their squared mean, if there are several.
fn relative_variance(sum: &Sum) -> Option<f64> {
    let squares = sum.runs.iter().map(|run| (run / sum.mean.cost - 1.0).powi(2));
    (sum.runs.len() > 1).then(|| squares.sum::<f64>() / (sum.runs.len() - 1) as f64)
}

/// The extreme case of the Mann-Whitney test: of all ways to deal the runs to the sides, two keep them apart.
fn separation([old, new]: &[Sum; 2]) -> Option<(f64, f64)> {
    let gap = |low: &Sum, high: &Sum| {
        let highest = low.runs.iter().copied().fold(0.0, f64::max) + low.resolution;
        (high.runs.iter().copied().fold(f64::INFINITY, f64::min) / highest).ln()
    };
    let gap = gap(old, new).max(gap(new, old));
    let ways: f64 =
        (1..=old.runs.len()).map(|step| (new.runs.len() + step) as f64 / step as f64).product();
    (gap > 0.0).then_some((2.0 / ways, gap))
}

/// The distance from its mean that a normal variable passes with this chance, in standard deviations.
///
/// The approximation is 26.2.22 in Abramowitz and Stegun's handbook, and is within 0.003.
pub(super) fn normal_quantile(chance: f64) -> f64 {
    let t = (-2.0 * (chance / 2.0).ln()).sqrt();
    t - (2.30753 + 0.27061 * t) / (1.0 + 0.99229 * t + 0.04481 * t * t)
}

/// The same for Student's t distribution, with at least one degree of freedom.
///
/// With t = sqrt(degrees) * tan(angle), the density of the angle is cos(angle)^(degrees - 1), which is summed in steps.
fn student_quantile(chance: f64, degrees: f64) -> f64 {
    const STEPS: u32 = 4_000;
    let angle =
        |step: u32| (f64::from(step) + 0.5) / f64::from(STEPS) * std::f64::consts::FRAC_PI_2;
    let density = |step: u32| angle(step).cos().powf(degrees - 1.0);
    let mut tail = chance * (0..STEPS).map(density).sum::<f64>();
    let edge = (0..STEPS).rev().find(|&step| {
        tail -= density(step);
        tail <= 0.0
    });
    degrees.sqrt() * angle(edge.unwrap_or(0)).tan()
}

#[cfg(test)]
mod tests {
    use super::{normal_quantile, student_quantile};

    #[test]
    fn quantiles_are_those_of_the_tables() {
        for (chance, known) in [(0.05, 1.960), (0.01, 2.576), (0.0001, 3.891)] {
            assert!((normal_quantile(chance) - known).abs() < 0.003, "{chance}");
        }
        for (chance, degrees, known) in
            [(0.05, 1.0, 12.706), (0.01, 2.0, 9.925), (0.01, 8.0, 3.355), (0.05, 120.0, 1.980)]
        {
            let ratio = student_quantile(chance, degrees) / known;
            assert!((ratio - 1.0).abs() < 0.005, "{chance} with {degrees} degrees");
        }
    }
}
