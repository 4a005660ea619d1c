//! A counter's value with its two times, and the arithmetic on them.

use std::ops::{Add, AddAssign};

/// What `read()` gives for one counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterReading {
    /// The count, not scaled for multiplexing.
    pub raw: u64,
    /// `time_enabled`, in nanoseconds.
    pub enabled: u64,
    /// `time_running`, in nanoseconds.
    pub running: u64,
}

impl CounterReading {
    /// The difference, with no field below zero.
    #[inline]
    pub fn minus(self, other: Self) -> Self {
        Self {
            raw: self.raw.saturating_sub(other.raw),
            enabled: self.enabled.saturating_sub(other.enabled),
            running: self.running.saturating_sub(other.running),
        }
    }

    /// Whether the event was ever scheduled on a counter.
    pub fn has_run(&self) -> bool {
        self.running > 0 || self.raw > 0
    }

    /// Adds the same thread's counter on another CPU. Both were enabled all along, so `enabled` is not summed.
    pub fn plus_other_cpu(self, other: Self) -> Self {
        Self { enabled: self.enabled.max(other.enabled), ..self + other }
    }
}

impl Add for CounterReading {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            raw: self.raw.wrapping_add(other.raw),
            enabled: self.enabled.wrapping_add(other.enabled),
            running: self.running.wrapping_add(other.running),
        }
    }
}

impl AddAssign for CounterReading {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
