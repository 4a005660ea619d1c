//! A thread's identity and scheduling.

use std::io;

use sampan_data::{Cpu, Tid};

/// The id by which `perf_event_open` means the calling thread.
pub const CALLER: Tid = Tid::new(0);

/// The id of the calling thread.
pub fn current() -> Tid {
    Tid::new(rustix::thread::gettid().as_raw_pid().cast_unsigned())
}

/// The head of a thread's list of robust futexes, if it has one and ptrace_may_access() lets us see it.
pub fn robust_list(tid: Tid) -> Option<u64> {
    let (mut head, mut len) = (0_usize, 0_usize);
    // SAFETY: the kernel writes one word to each.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid.get(), &raw mut head, &raw mut len) };
    (result == 0 && head != 0).then_some(head as u64)
}

/// Asks the scheduler to run the calling thread promptly when it wakes, as far as this user may.
pub fn prefer_low_latency() {
    ask_for_slice(500_000);
}

/// Keeps the calling thread on one CPU, and asks that it take that from any other thread when it wakes.
pub fn preempt_on(cpu: Cpu) -> io::Result<()> {
    let mut only = rustix::thread::CpuSet::new();
    if cpu.get() as usize >= rustix::thread::CpuSet::MAX_CPU {
        return Err(io::ErrorKind::Unsupported.into());
    }
    only.set(cpu.get() as usize);
    rustix::thread::sched_setaffinity(None, &only)?;
    // Any thread with less than this left of its slice goes first. With a shorter one, the hrtick ends our turn too soon.
    ask_for_slice(200_000);
    Ok(())
}

fn ask_for_slice(nanoseconds: u64) {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::sched_getscheduler(0) } != libc::SCHED_OTHER {
        return;
    }
    let present = rustix::process::getpriority_process(None).unwrap_or(0);
    // From Linux 6.12 a short sched_runtime lets a waking thread preempt others under EEVDF, and needs no privilege.
    for nice in [present.min(-10), present] {
        // SAFETY: all zeros is a valid `sched_attr`, and means SCHED_OTHER.
        let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
        (attr.size, attr.sched_nice, attr.sched_runtime) =
            (size_of_val(&attr) as u32, nice, nanoseconds);
        // SAFETY: the kernel reads `attr.size` bytes of `attr`.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) } == 0 {
            return;
        }
    }
}
