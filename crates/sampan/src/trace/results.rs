//! What a trace found.

use std::time::Duration;

use super::histogram::Histogram;
use crate::Profile;
use crate::profile::Stack;

/// The system calls of a target.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(super) calls: Vec<SystemCall>,
    pub(super) slow_calls: Vec<SlowCall>,
    pub(super) lost: u64,
}

impl Trace {
    /// Each kind of call that was made, highest total time first.
    pub fn calls(&self) -> &[SystemCall] {
        &self.calls
    }

    /// The slow calls that had not been taken before the end.
    pub fn slow_calls(&self) -> &[SlowCall] {
        &self.slow_calls
    }

    /// How many records were lost because calls came too fast. The counts are exact only if this is 0.
    pub fn lost(&self) -> u64 {
        self.lost
    }
}

/// The totals of one kind of system call.
#[derive(Clone, Debug, Default)]
pub struct SystemCall {
    pub(super) name: String,
    pub(super) count: u64,
    pub(super) errors: u64,
    pub(super) times: Histogram,
}

impl SystemCall {
    /// Such as `openat`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many began, also those that did not return.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many returned an error.
    pub fn errors(&self) -> u64 {
        self.errors
    }

    /// The time of all that returned.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.times.sum)
    }

    /// The time within which `percent` of them returned, to 1%, unless none did. 100 gives the longest exactly.
    pub fn percentile(&self, percent: f64) -> Option<Duration> {
        self.times.percentile(percent).map(Duration::from_nanos)
    }
}

/// One call that took long.
#[derive(Clone, Debug)]
pub struct SlowCall {
    pub(super) name: String,
    pub(super) result: i64,
    pub(super) duration: Duration,
    pub(super) profile: Profile,
    pub(super) stack: usize,
}

impl SlowCall {
    /// Such as `fsync`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the kernel returned. An error is its negated number.
    pub fn result(&self) -> i64 {
        self.result
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Its thread and its frames, with those of the kernel where it first waited or was found working.
    pub fn stack(&self) -> Stack<'_> {
        self.profile.stack(self.stack).expect("the id is from this profile")
    }
}
