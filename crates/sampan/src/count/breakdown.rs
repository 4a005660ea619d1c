//! Counts by thread and by CPU.

use std::ffi::{OsStr, OsString};

use sampan_data::{Cpu, Pid, Tid};
use sampan_event::procfs;

use super::Counts;

/// The counts of one thread, without those of the threads that it started.
#[derive(Clone, Debug)]
pub struct ThreadCounts {
    pub(super) pid: Pid,
    pub(super) tid: Tid,
    pub(super) name: OsString,
    pub(super) exited: bool,
    pub(super) counts: Counts,
}

impl ThreadCounts {
    /// A live thread with the name that it has now, and no counts yet.
    pub(super) fn named_now((pid, tid): (Pid, Tid)) -> Self {
        let name = procfs::thread_stat(pid, tid).map(|stat| stat.name).unwrap_or_default();
        Self { pid, tid, name, exited: false, counts: Counts::default() }
    }

    /// Its process.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Its id. In a long run the kernel may give one id to several threads in turn.
    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// Its latest name.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// Whether it has exited.
    pub fn has_exited(&self) -> bool {
        self.exited
    }

    /// Its counts.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}

/// The counts on one CPU.
#[derive(Clone, Debug)]
pub struct CpuCounts {
    pub(super) cpu: Cpu,
    pub(super) counts: Counts,
}

impl CpuCounts {
    /// The CPU.
    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    /// Its counts.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}
