//! The items of the public stream of thread starts, execs, renames and exits.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use sampan_data::{Pid, Tid};

/// What happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskChange {
    /// It started. If it has its process's id, it is the first thread of a new process.
    #[non_exhaustive]
    Started {
        /// The thread that started it.
        parent: Tid,
    },
    /// It began to run another program. From now on it has its process's id.
    Exec,
    /// It got a new name.
    Renamed,
    /// It exited.
    Exited,
    /// The kernel dropped records, so the stream has a gap near here. There is no thread.
    #[non_exhaustive]
    Lost {
        /// The least number of records.
        records: u64,
    },
}

/// One item of [`Counters::task_events`](crate::Counters::task_events).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskEvent {
    pub(super) change: TaskChange,
    pub(super) time: u64,
    pub(super) pid: Pid,
    pub(super) tid: Tid,
    pub(super) name: OsString,
}

impl TaskEvent {
    /// What happened.
    pub fn change(&self) -> TaskChange {
        self.change
    }

    /// When, by `CLOCK_MONOTONIC`.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.time)
    }

    /// The process, or [`Pid::NONE`] for a loss.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// The thread, or [`Tid::NONE`] for a loss.
    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// The thread's name afterwards. A new thread starts with that of its parent.
    pub fn name(&self) -> &OsStr {
        &self.name
    }
}
