//! Clocks of CPU time.

use rustix::time::{ClockId, clock_gettime};
use sampan_data::Pid;

/// The nanoseconds for which the calling thread has run.
pub fn own_thread_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    nanoseconds(time.tv_sec, time.tv_nsec)
}

/// The nanoseconds for which the threads of a process have run, until its parent collects it. Anyone may read them.
pub fn process_ns(pid: Pid) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes one value of the type that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.get().cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| nanoseconds(time.tv_sec, time.tv_nsec))
}

/// The ticks of x86's time-stamp counter in a second. The kernel does not publish it, and a guest's CPUID seldom has it,
/// so it is measured, once, for a few milliseconds.
pub fn tsc_frequency() -> Option<f64> {
    static FREQUENCY: std::sync::OnceLock<Option<f64>> = std::sync::OnceLock::new();
    let tsc = || cfg!(target_arch = "x86_64").then(crate::counter_page::machine::timer);
    // Of several pairs of TSC and clock readings, this takes the one that was interrupted least.
    let moment = || {
        let reading = |_| {
            let (before, time, after) = (tsc()?, clock_gettime(ClockId::MonotonicRaw), tsc()?);
            Some((after.checked_sub(before)?, before, nanoseconds(time.tv_sec, time.tv_nsec)))
        };
        (0..8).filter_map(reading).min()
    };
    *FREQUENCY.get_or_init(|| {
        let (_, first_tick, start) = moment()?;
        std::thread::sleep(std::time::Duration::from_millis(5));
        let (_, last_tick, end) = moment()?;
        Some(last_tick.checked_sub(first_tick)? as f64 * 1e9 / (end - start) as f64)
    })
}

fn nanoseconds(seconds: i64, nanoseconds: i64) -> u64 {
    seconds.cast_unsigned() * 1_000_000_000 + nanoseconds.cast_unsigned()
}
