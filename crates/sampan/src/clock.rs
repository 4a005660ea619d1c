//! The clock by which the kernel stamps our records.

use rustix::time::{ClockId, clock_gettime};

/// The nanoseconds of `CLOCK_MONOTONIC`. Safe to call in a signal handler.
#[inline]
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}
