//! Keeps stale mappings from naming and unwinding samples after the kernel has dropped mapping records.
//!
//! The process's mappings are read again. Between the loss and that reading, an address counts only where the records
//! that did arrive agree with the reading.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Mmap, Pid, Record};
use sampan_stack::space::{AddressSpace, Region};

use crate::pipeline::processes::{ProcessTable, void};
use crate::symbolize::{Binary, Module, Origin, is_jit};

#[derive(Clone)]
enum Code {
    Jit,
    File(Option<Arc<Binary>>),
}

/// The code that a process had mapped at `time`, by `/proc`.
#[derive(Clone)]
pub(crate) struct Rescan {
    pub(crate) pid: Pid,
    /// The time from which its mapping records cannot be trusted.
    pub(crate) lost_at: u64,
    time: u64,
    code: AddressSpace<Code>,
}

impl Rescan {
    pub(crate) fn new(pid: Pid, lost_at: u64, time: u64) -> Self {
        Self { pid, lost_at, time, code: AddressSpace::default() }
    }

    pub(crate) fn add(&mut self, mmap: &Mmap, binary: Option<Arc<Binary>>) {
        let content = if is_jit(mmap) { Code::Jit } else { Code::File(binary) };
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        self.code.map(Region { start, end, offset: mmap.offset, content });
    }

    /// The records that void, from `time` on, what the process table has in `addresses` and this does not confirm.
    fn voids(&self, addresses: Range<u64>, time: u64, processes: &ProcessTable) -> Vec<Mmap> {
        let mut voids = Vec::new();
        for known in processes.regions_in(self.pid, addresses) {
            let mut end = known.end;
            let overlapping = self.code.overlapping(known.start..known.end);
            for read in overlapping.filter(|read| agree(known, read)) {
                voids.extend((read.end < end).then(|| void(self.pid, read.end..end, time)));
                end = read.start;
            }
            voids.extend((known.start < end).then(|| void(self.pid, known.start..end, time)));
        }
        voids
    }
}

fn agree(known: &Region<Arc<Module>>, read: &Region<Code>) -> bool {
    match (&known.content.origin, &read.content) {
        (Origin::Jit { .. }, Code::Jit) => true,
        (Origin::File(_), Code::File(binary)) => {
            let is_same = |(a, b): (&Arc<Binary>, &Arc<Binary>)| {
                Arc::ptr_eq(a, b) || a.build_id().is_some_and(|id| b.build_id() == Some(id))
            };
            known.offset_of(read.start) == read.offset
                && known.content.binary().zip(binary.as_ref()).is_some_and(is_same)
        }
        _ => false,
    }
}

/// The readings that the records in time order have not reached yet.
#[derive(Default)]
pub(crate) struct LostMappings(FxHashMap<Pid, Rescan>);

impl LostMappings {
    /// Gives the records that void what is in doubt from the loss on.
    pub(crate) fn begin(&mut self, rescan: &Rescan, processes: &ProcessTable) -> Vec<Mmap> {
        let voids = rescan.voids(0..u64::MAX, rescan.lost_at, processes);
        self.0.insert(rescan.pid, rescan.clone());
        voids
    }

    /// Gives the records that void a mapping, as far as a lost record may have replaced it.
    #[inline]
    pub(crate) fn check(&self, record: &Record, processes: &ProcessTable) -> Vec<Mmap> {
        let Record::Mmap(mmap) = record else { return Vec::new() };
        let time = mmap.stamp.time.unwrap_or(0);
        let Some(rescan) = self.0.get(&mmap.pid).filter(|rescan| time < rescan.time) else {
            return Vec::new();
        };
        rescan.voids(mmap.start..mmap.start.saturating_add(mmap.len), time, processes)
    }

    pub(crate) fn advance(&mut self, now: u64) {
        self.0.retain(|_, rescan| rescan.time > now);
    }
}
