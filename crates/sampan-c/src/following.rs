//! Counts by thread and by CPU, and what happens to threads.

use std::ffi::{OsString, c_char};

use sampan::{Cpu, Pid, TaskChange, Tid};

use crate::boundary::{Failure, Strings, lock, patience, receive};
use crate::counters::sampan_counters;
use crate::counts::sampan_counts;
use crate::status::*;
use crate::target::signed;

/// The counts of one thread, without those of the threads that it started, or of one CPU.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_part {
    pub size: usize,
    /// They belong to the breakdown: do not free them.
    pub counts: *const sampan_counts,
    /// The thread's latest name.
    pub name: *const c_char,
    /// This and `tid` are -1 for a CPU.
    pub pid: i32,
    pub tid: i32,
    /// It is -1 for a thread.
    pub cpu: i32,
    pub exited: sampan_bool,
}

/// What happened to a thread: one of `SAMPAN_TASK_*`. Skip the values that you do not know.
pub type sampan_task_change = u32;

/// Something that has no constant here.
pub const SAMPAN_TASK_OTHER: sampan_task_change = 0;
/// It started. If `tid` is `pid`, so did its process.
pub const SAMPAN_TASK_STARTED: sampan_task_change = 1;
/// It began to run another program.
pub const SAMPAN_TASK_EXEC: sampan_task_change = 2;
/// It got a new name.
pub const SAMPAN_TASK_RENAMED: sampan_task_change = 3;
/// It exited.
pub const SAMPAN_TASK_EXITED: sampan_task_change = 4;
/// The kernel dropped records near here. There is no thread.
pub const SAMPAN_TASK_LOST: sampan_task_change = 5;

/// A start, an exec, a new name or an exit.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_task_event {
    pub size: usize,
    /// By CLOCK_MONOTONIC.
    pub time_ns: u64,
    /// The thread's name afterwards.
    pub name: *const c_char,
    /// For a loss, the least number of records.
    pub lost: u64,
    pub change: sampan_task_change,
    pub pid: i32,
    pub tid: i32,
    /// For a start, the thread that started it, and otherwise -1.
    pub parent_tid: i32,
}

tagged!(sampan_part, sampan_task_event);

/// One reading of counters, with a `sampan_part` for each thread or each CPU.
pub struct sampan_breakdown {
    parts: Vec<Part>,
    strings: Strings,
}

struct Part {
    counts: sampan_counts,
    name: OsString,
    ids: (Pid, Tid, Cpu),
    exited: bool,
}

/// The counts of each thread so far, also of those that have exited. Needs the option `per_thread`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_read_threads(
    counters: *mut sampan_counters,
    breakdown: *mut *mut sampan_breakdown,
) -> sampan_status {
    call!(handle(counters), new(breakdown) => {
        let threads = lock(&counters.counters)?.threads()?;
        let parts = threads.iter().map(|thread| Part {
            counts: sampan_counts::of(thread.counts()),
            name: thread.name().into(),
            ids: (thread.pid(), thread.tid(), Cpu::NONE),
            exited: thread.has_exited(),
        });
        breakdown.give(sampan_breakdown { parts: parts.collect(), strings: Strings::default() })
    })
}

/// The counts on each CPU so far. The target must be CPUs, a cgroup or everything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_read_cpus(
    counters: *mut sampan_counters,
    breakdown: *mut *mut sampan_breakdown,
) -> sampan_status {
    call!(handle(counters), new(breakdown) => {
        let cpus = lock(&counters.counters)?.cpus()?;
        let parts = cpus.iter().map(|cpu| Part {
            counts: sampan_counts::of(cpu.counts()),
            name: OsString::new(),
            ids: (Pid::NONE, Tid::NONE, cpu.cpu()),
            exited: false,
        });
        breakdown.give(sampan_breakdown { parts: parts.collect(), strings: Strings::default() })
    })
}

/// A thread, in order of appearance, or a CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_breakdown_get(
    breakdown: *const sampan_breakdown,
    index: usize,
    part: *mut sampan_part,
) -> sampan_status {
    call!(handle(breakdown), result(part) => {
        let found = breakdown.parts.get(index).ok_or(Failure::END)?;
        let (pid, tid, cpu) = found.ids;
        part.fill(result!(sampan_part {
            counts: &raw const found.counts,
            name: breakdown.strings.of(&found.name),
            pid: signed(pid),
            tid: signed(tid),
            cpu: signed(cpu),
            exited: found.exited.into(),
        }))
    })
}

/// Frees the breakdown, with the counts of its parts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_breakdown_free(breakdown: *mut sampan_breakdown) -> sampan_status {
    free!(breakdown)
}

/// Waits for the next thing to happen to a thread. Needs the option `task_events`.
/// It gives `SAMPAN_TIMEOUT`, or `SAMPAN_END` once all the target's threads have exited.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_next_task_event(
    counters: *mut sampan_counters,
    timeout_ms: i32,
    event: *mut sampan_task_event,
) -> sampan_status {
    call!(handle(counters), result(event) => {
        let unasked = || Failure::invalid("the counters have no task events; set `task_events`");
        let queue = counters.task_events.as_ref().ok_or_else(unasked)?;
        let next = receive(lock(queue)?.recv_timeout(patience(timeout_ms)))?;
        let (change, parent, lost) = match next.change() {
            TaskChange::Started { parent, .. } => (SAMPAN_TASK_STARTED, parent, 0),
            TaskChange::Exec => (SAMPAN_TASK_EXEC, Tid::NONE, 0),
            TaskChange::Renamed => (SAMPAN_TASK_RENAMED, Tid::NONE, 0),
            TaskChange::Exited => (SAMPAN_TASK_EXITED, Tid::NONE, 0),
            TaskChange::Lost { records, .. } => (SAMPAN_TASK_LOST, Tid::NONE, records),
            _ => (SAMPAN_TASK_OTHER, Tid::NONE, 0),
        };
        event.fill(result!(sampan_task_event {
            time_ns: nanoseconds(next.time()),
            name: counters.strings.of(next.name()),
            lost,
            change,
            pid: signed(next.pid()),
            tid: signed(next.tid()),
            parent_tid: signed(parent),
        }))
    })
}
