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

fn nanoseconds(seconds: i64, nanoseconds: i64) -> u64 {
    seconds.cast_unsigned() * 1_000_000_000 + nanoseconds.cast_unsigned()
}
