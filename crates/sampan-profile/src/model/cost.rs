//! How much of an event fell on something.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

/// A number of samples, and the sum of their periods.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub(crate) samples: u64,
    pub(crate) period: u64,
    /// The sum of the squares of the periods, which tells how unequal they are.
    squares: f64,
}

impl PartialEq for Cost {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Cost {}

impl Cost {
    /// Samples that share `period` evenly.
    #[inline]
    pub(crate) fn new(samples: u64, period: u64) -> Self {
        let squares = if samples == 0 { 0.0 } else { (period as f64).powi(2) / samples as f64 };
        Self { samples, period, squares }
    }

    /// The same samples, with each period multiplied.
    pub(crate) fn times(self, factor: u64) -> Self {
        let squares = self.squares * (factor as f64).powi(2);
        Self { period: self.period.saturating_mul(factor), squares, ..self }
    }

    /// The same for a factor that is no whole number.
    pub(crate) fn scaled(self, factor: f64) -> Self {
        let period = (self.period as f64 * factor).round() as u64;
        Self { period, squares: self.squares * factor * factor, ..self }
    }

    /// How many samples of one period would measure the cost as exactly as these do: Kish's effective sample size.
    ///
    /// In frequency mode the kernel starts each event at a period of 1 (`perf_event_alloc`) and raises it step by
    /// step, so a task's first samples stand for next to nothing.
    pub(crate) fn effective_samples(self) -> f64 {
        let all = self.samples as f64;
        if self.squares > 0.0 {
            ((self.period as f64).powi(2) / self.squares).min(all)
        } else {
            all
        }
    }

    /// The period of the samples that make up most of the cost.
    pub(crate) fn usual_period(self) -> f64 {
        self.period as f64 / self.effective_samples().max(1.0)
    }

    /// The number of samples.
    pub fn samples(self) -> u64 {
        self.samples
    }

    /// The sum of the samples' periods, in the event's [`Unit`](crate::Unit).
    pub fn period(self) -> u64 {
        self.period
    }

    /// This cost as a share of `whole`, from 0 to 1: by period, or by samples where there are no periods.
    pub fn share_of(self, whole: Cost) -> f64 {
        match whole {
            Cost { samples: 0, period: 0, .. } => 0.0,
            Cost { samples, period: 0, .. } => self.samples as f64 / samples as f64,
            Cost { period, .. } => self.period as f64 / period as f64,
        }
    }

    /// Orders costs from light to heavy.
    pub(crate) fn rank(self) -> (u64, u64) {
        (self.period, self.samples)
    }
}

// Periods come from files, so sums saturate instead of overflowing.
impl Add for Cost {
    type Output = Cost;

    fn add(self, other: Cost) -> Cost {
        Cost {
            samples: self.samples.saturating_add(other.samples),
            period: self.period.saturating_add(other.period),
            squares: self.squares + other.squares,
        }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        *self = *self + other;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::default(), Add::add)
    }
}
