//! The clock by which the kernel stamps our records.

use rustix::time::{ClockId, clock_gettime};

/// Samples a second, unless the caller chooses. It is not round, so as not to keep step with a timer.
pub(crate) const DEFAULT_FREQUENCY: u64 = 999;

/// The time of day at which [`now`] gave zero, in nanoseconds since 1970.
#[cfg(feature = "stacks")]
pub(crate) fn origin() -> Option<u128> {
    std::time::UNIX_EPOCH.elapsed().ok()?.as_nanos().checked_sub(now().into())
}

/// The nanoseconds of `CLOCK_MONOTONIC`. Safe to call in a signal handler.
#[inline]
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}
