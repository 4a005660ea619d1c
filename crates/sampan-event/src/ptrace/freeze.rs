//! Stops threads all at once, for just as long as it takes to copy their registers and stacks.
//!
//! PTRACE_SEIZE and PTRACE_INTERRUPT send no SIGSTOP, so the threads run on if we die. We never call wait() either:
//! that could take an exit status from a caller whose child the target is.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sampan_data::{Pid, Registers, Tid};

use super::tracee::{RegisterSet, Tracee, explain};
use crate::{Error, Result, procfs, sleeper, thread};

/// How long a thread may wait for a CPU, which it needs in order to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long to wait for a thread in an uninterruptible sleep (state D). Giving up is harmless: it stops before it
/// returns to user space.
const D_STATE_TIMEOUT: Duration = Duration::from_millis(2);
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// A thread as it was while all were stopped.
#[derive(Debug)]
pub struct Frozen {
    /// The thread.
    pub tid: Tid,
    /// Its instruction pointer.
    pub ip: u64,
    /// Its stack pointer, unless it runs 32-bit code.
    pub sp: Option<u64>,
    /// Its general registers.
    pub registers: Registers,
    /// Its stack, from the stack pointer up.
    pub stack: Vec<u8>,
}

/// Stops the threads that `list` gives, until it gives no new one, copies them, and lets them go.
///
/// `meanwhile` may read more of each. A thread that has exited or cannot stop is left out.
pub fn freeze(
    list: impl FnMut() -> Vec<(Pid, Tid)> + Send,
    stack_limit: usize,
    meanwhile: &mut (dyn FnMut(Pid, Tid) + Send),
) -> Result<Vec<Frozen>> {
    // PTRACE_DETACH fails for a thread that never stopped. Only its tracer's exit releases it, so the tracer is
    // a thread of its own.
    let trace = move || (thread::current(), stop_and_copy(list, stack_limit, meanwhile));
    let (tracer, frozen) = std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().name("sampan-stop".into());
        tracer.spawn_scoped(scope, trace)?.join().map_err(|_| std::io::ErrorKind::Other.into())
    })
    .map_err(|error: std::io::Error| Error::io("start a thread", error))?;
    // pthread_join() returns a moment before the kernel releases the tracees.
    let start = Instant::now();
    while std::fs::exists(format!("/proc/self/task/{tracer}")).unwrap_or(false)
        && start.elapsed() < STOP_TIMEOUT
    {
        std::thread::sleep(POLL_INTERVAL);
    }
    frozen
}

/// Threads that have stopped, until this is dropped.
#[derive(Default)]
struct StoppedThreads(Vec<(Tracee, RegisterSet)>);

impl Drop for StoppedThreads {
    fn drop(&mut self) {
        for (tracee, _) in &self.0 {
            // A thread that has been killed meanwhile needs nothing more.
            let _ = tracee.signal().and_then(|signal| tracee.detach(signal));
        }
    }
}

fn stop_and_copy(
    mut list: impl FnMut() -> Vec<(Pid, Tid)>,
    stack_limit: usize,
    meanwhile: &mut dyn FnMut(Pid, Tid),
) -> Result<Vec<Frozen>> {
    thread::prefer_low_latency();
    let (mut seen, mut stopped, start) =
        (HashSet::new(), StoppedThreads::default(), Instant::now());
    while start.elapsed() < STOP_TIMEOUT {
        let new: Vec<_> = list().into_iter().filter(|&thread| seen.insert(thread)).collect();
        if new.is_empty() {
            break;
        }
        // PTRACE_SEIZE stops nothing, so all threads are seized before the first PTRACE_INTERRUPT.
        let mut stopping = Vec::new();
        for (pid, tid) in new {
            match Tracee::seize(tid, 0) {
                Ok(tracee) => stopping.push((pid, tracee)),
                Err(_) if procfs::is_exiting(tid) => {}
                Err(error) => return Err(explain(format_args!("stop process {pid}"), tid, error)),
            }
        }
        stopping.retain(|(_, tracee)| tracee.interrupt().is_ok());
        await_stops(stopping, &mut stopped, start + STOP_TIMEOUT);
    }
    let stopped_tids: HashSet<_> = stopped.0.iter().map(|(tracee, _)| tracee.0).collect();
    seen.into_iter()
        .filter(|(_, tid)| stopped_tids.contains(tid))
        .for_each(|(pid, tid)| meanwhile(pid, tid));
    let copy = |(Tracee(tid), set): &(Tracee, RegisterSet)| Frozen {
        tid: *tid,
        ip: set.ip(),
        sp: set.sp(),
        registers: set.as_sampled(),
        stack: set.sp().map_or_else(Vec::new, |sp| sleeper::copy_stack(*tid, sp, stack_limit)),
    };
    Ok(stopped.0.iter().map(copy).collect())
}

fn await_stops(mut stopping: Vec<(Pid, Tracee)>, stopped: &mut StoppedThreads, deadline: Instant) {
    let start = Instant::now();
    loop {
        let is_late = start.elapsed() > D_STATE_TIMEOUT;
        stopping.retain(|&(pid, tracee)| match tracee.registers() {
            Ok(set) => {
                stopped.0.push((tracee, set));
                false
            }
            Err(_) if is_late => procfs::thread_stat(pid, tracee.0)
                .is_some_and(|stat| matches!(stat.state, 'R' | 'S' | 'T' | 't')),
            Err(_) => true,
        });
        if stopping.is_empty() || Instant::now() >= deadline {
            return;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
