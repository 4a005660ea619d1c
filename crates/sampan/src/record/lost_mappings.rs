//! Keeps stale mappings from naming and unwinding samples after the kernel has dropped mapping records.
//!
//! The process's mappings are read again. Between the loss and that reading, an address counts only where the records
//! that did arrive agree with the reading.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Mmap, Pid};
use sampan_stack::space::{AddressSpace, Region};

use crate::analysis::{Analysis, Module, Origin, is_generated, void};
use crate::symbolize::Binary;

#[derive(Clone)]
enum Code {
    Generated,
    File(Option<Arc<Binary>>),
}

/// The code that a process had mapped at `time`, by `/proc`.
pub(crate) struct Reread {
    pid: Pid,
    time: u64,
    code: AddressSpace<Code>,
}

impl Reread {
    pub(crate) fn new(pid: Pid, time: u64) -> Self {
        Self { pid, time, code: AddressSpace::default() }
    }

    pub(crate) fn add(&mut self, mmap: &Mmap, binary: Option<Arc<Binary>>) {
        let content = if is_generated(mmap) { Code::Generated } else { Code::File(binary) };
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        self.code.map(Region { start, end, offset: mmap.offset, content });
    }

    /// The records that void, from `time` on, what the analysis has in `addresses` and this does not confirm.
    fn voids(&self, addresses: Range<u64>, time: u64, analysis: &Analysis) -> Vec<Mmap> {
        let mut voids = Vec::new();
        for known in analysis.regions_in(self.pid, addresses) {
            let mut end = known.end;
            for read in
                self.code.overlapping(known.start..known.end).filter(|read| agree(known, read))
            {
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
        (Origin::Generated { .. }, Code::Generated) => true,
        (Origin::File(file), Code::File(binary)) => {
            let is_same = |(a, b): (&Arc<Binary>, &Arc<Binary>)| {
                Arc::ptr_eq(a, b) || a.build_id().is_some_and(|id| b.build_id() == Some(id))
            };
            known.offset_of(read.start) == read.offset
                && file.binary().zip(binary.as_ref()).is_some_and(is_same)
        }
        _ => false,
    }
}

/// The readings that the records in time order have not reached yet.
#[derive(Default)]
pub(crate) struct LostMappings(FxHashMap<Pid, Reread>);

impl LostMappings {
    /// Gives the records to take in at `time`, from which on a process's records cannot be trusted.
    pub(crate) fn begin(&mut self, reread: Reread, time: u64, analysis: &Analysis) -> Vec<Mmap> {
        let voids = reread.voids(0..u64::MAX, time, analysis);
        self.0.insert(reread.pid, reread);
        voids
    }

    /// Gives the records to take in after `mmap`, which a lost one may have replaced.
    pub(crate) fn check(&self, mmap: &Mmap, analysis: &Analysis) -> Vec<Mmap> {
        let time = mmap.stamp.time.unwrap_or(0);
        let Some(reread) = self.0.get(&mmap.pid).filter(|reread| time < reread.time) else {
            return Vec::new();
        };
        reread.voids(mmap.start..mmap.start.saturating_add(mmap.len), time, analysis)
    }

    pub(crate) fn advance(&mut self, now: u64) {
        self.0.retain(|_, reread| reread.time > now);
    }
}
