//! Records about threads, and about the state of the events themselves.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{ReadValues, Stamp};
use crate::{Pid, Tid};

/// A thread's new name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Comm {
    /// When and where it was reported.
    pub stamp: Stamp,
    /// The process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
    /// The name.
    pub name: OsString,
    /// Whether an exec gave it, which also empties the address space.
    pub exec: bool,
}

impl Comm {
    /// A name that no exec gave.
    pub fn new(pid: Pid, tid: Tid, name: impl Into<OsString>) -> Self {
        Self { pid, tid, name: name.into(), ..Self::default() }
    }
}

/// A thread that began or ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// When and where it was reported.
    pub stamp: Stamp,
    /// Its process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
    /// The parent process. At a fork it equals `pid` for a new thread of an old process.
    pub parent_pid: Pid,
    /// The parent thread.
    pub parent_tid: Tid,
    /// Whether the thread was there before the recording began. Such a process has its own
    /// mapping records and inherits nothing.
    pub preexisting: bool,
}

impl Task {
    /// A thread and its parent.
    pub fn new(pid: Pid, tid: Tid, parent_pid: Pid, parent_tid: Tid) -> Self {
        Self { pid, tid, parent_pid, parent_tid, ..Self::default() }
    }
}

/// A number of records that were dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lost {
    /// When and where it was reported, and for which event.
    pub stamp: Stamp,
    /// How many.
    pub count: u64,
}

impl Lost {
    /// A loss of `count` records.
    pub fn new(count: u64) -> Self {
        Self { count, ..Self::default() }
    }
}

/// The start or end of a pause that the kernel forced on an event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Throttle {
    /// When and where it was reported, and for which event.
    pub stamp: Stamp,
    /// Tells the event's copies for each CPU and thread apart.
    pub stream_id: u64,
}

/// The counts of one thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadRecord {
    /// When and where it was reported, and for which event.
    pub stamp: Stamp,
    /// The process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
    /// The counts.
    pub values: ReadValues,
}

/// A context switch of the thread in the stamp.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Switch {
    /// Which thread, when and where.
    pub stamp: Stamp,
    /// Whether it left the CPU.
    pub out: bool,
    /// Whether it left while it could still run.
    pub preempted: bool,
    /// The thread that it gave way to or took over from, when whole CPUs are recorded.
    pub other: Option<(Pid, Tid)>,
}

/// The path of a cgroup that samples name by id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cgroup {
    /// When and where it was reported.
    pub stamp: Stamp,
    /// The id.
    pub id: u64,
    /// The path below the root of the hierarchy.
    pub path: PathBuf,
}

/// User frames that the kernel took only on its return to user code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeferredCallchain {
    /// Which thread, when and where.
    pub stamp: Stamp,
    /// The number that ends the call chains that these frames complete.
    pub cookie: u64,
    /// The frames, innermost first.
    pub callchain: Vec<u64>,
}

/// A record that sampan does not interpret. It is never written to a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherRecord {
    /// When and where it was reported, for a record of the kernel's.
    pub stamp: Stamp,
    /// The `type` of its header.
    pub kind: u32,
    /// The `misc` of its header.
    pub misc: u16,
    /// What lies between the header and the stamp, in the producer's byte order.
    pub data: Vec<u8>,
}
