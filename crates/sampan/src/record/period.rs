//! Chooses a clock's period so that no loop keeps in step with it.
//!
//! A timer that expires at the same point of each round of a loop sees only that point. The kernel cannot vary the period
//! of an inherited event: `PERF_EVENT_IOC_PERIOD` does not reach its copies. So each recording draws a period that is a
//! little off the one asked for, and its samples drift through any loop of that rate, or of a round one near it.

use std::hash::{BuildHasher, RandomState};

/// How often in a second the samples should sweep across a loop of the nominal rate, within the bounds on detuning.
const SWEEPS: f64 = 10.0;
const LEAST_DETUNING: std::ops::RangeInclusive<f64> = 0.01..=0.03;
/// The width of the range that the detuning is drawn from.
const SPREAD: f64 = 0.015;
/// How far a period that can be varied strays from its mean.
const JITTER: f64 = 0.3;

/// A period in nanoseconds for about `hertz` samples a second, and at most `most`.
pub(super) fn detuned(hertz: u64, most: u64) -> u64 {
    with_draw(hertz, most, draw())
}

/// One of a series of periods whose mean is `period`.
pub(super) fn jittered(period: u64) -> u64 {
    (period as f64 * (1.0 + JITTER * draw())) as u64
}

/// A random number between -1 and 1.
fn draw() -> f64 {
    RandomState::new().hash_one(0).cast_signed() as f64 / i64::MAX as f64
}

fn with_draw(hertz: u64, most: u64, draw: f64) -> u64 {
    let least = (SWEEPS / hertz as f64).clamp(*LEAST_DETUNING.start(), *LEAST_DETUNING.end());
    let detuning = least + SPREAD * draw.abs();
    let is_faster = draw > 0.0 && hertz as f64 * (1.0 + detuning) <= most as f64;
    (1e9 / (hertz as f64 * if is_faster { 1.0 + detuning } else { 1.0 - detuning })) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_seconds_of_samples_see_the_true_shares_of_a_loop_in_step_with_the_rate() {
        for draw in (-100..=100).map(|step| f64::from(step) / 100.0) {
            let period = with_draw(999, 100_000, draw);
            for round in [500_500, 1_000_000, 1_001_001, 2_000_000, 2_002_002, 10_010_010] {
                let times = (0..2000).map(|sample| sample * period % round);
                let share = times.filter(|time| time * 10 < round * 7).count() as f64 / 2000.0;
                assert!((share - 0.7).abs() < 0.025, "{share} at {period} of {round}");
            }
        }
    }

    #[test]
    fn the_rate_stays_within_the_kernels_limit() {
        assert_eq!([-1.0, 1.0].map(|draw| with_draw(1000, 2000, draw)), [1_025_641, 975_609]);
        assert_eq!(with_draw(1000, 1000, 1.0), 1_025_641);
    }
}
