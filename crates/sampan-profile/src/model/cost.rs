//! How much of an event fell on something.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

/// A number of samples, and the sum of their periods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub(crate) samples: u64,
    pub(crate) period: u64,
}

impl Cost {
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
            Cost { samples: 0, period: 0 } => 0.0,
            Cost { samples, period: 0 } => self.samples as f64 / samples as f64,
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
