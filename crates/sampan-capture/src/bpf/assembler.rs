//! Joins the records that the programs write into captures.

use sampan_data::Tid;

use super::scratch::RECORD_HEADER;
use crate::items;

/// Collects the records of one ring, until the sample that follows them takes its capture.
#[derive(Default)]
pub struct Assembler {
    tid: Tid,
    /// 0 if the program did not know it.
    sp: u64,
    /// How many records `capture` is made of.
    records: u64,
    capture: Vec<u8>,
}

impl Assembler {
    /// Adds a sample of the output event: its thread, and its `PERF_SAMPLE_RAW` bytes, with or without their padding.
    pub fn add(&mut self, tid: Tid, raw: &[u8]) {
        let Some((header, rest)) = raw.split_first_chunk::<RECORD_HEADER>() else {
            return self.clear();
        };
        let [sequence, sp] = [0, 1].map(|at| u64::from_le_bytes(header.as_chunks().0[at]));
        if sequence == 0 {
            self.clear();
            (self.tid, self.sp) = (tid, sp);
        }
        if (sequence, tid, sp) != (self.records, self.tid, self.sp) {
            return self.clear();
        }
        self.records += 1;
        // A program does not clear an item's padding, which so has bytes of earlier captures. The kernel's padding is
        // too short to be taken for an item.
        self.capture.reserve(rest.len());
        items(rest).for_each(|item| item.write(&mut self.capture));
    }

    /// Whether no record waits.
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Forgets the waiting records. Call it at a `PERF_RECORD_LOST`, since their sample may be the one that was lost.
    pub fn clear(&mut self) {
        self.records = 0;
        self.capture.clear();
    }

    /// The items for a sample of `tid` whose stack pointer in user space is `sp`. Those of another thread or moment are
    /// dropped.
    pub fn take(&mut self, tid: Tid, sp: Option<u64>) -> Vec<u8> {
        let is_its_own = tid == self.tid && (self.sp == 0 || sp.is_none_or(|sp| sp == self.sp));
        let capture = if is_its_own { std::mem::take(&mut self.capture) } else { Vec::new() };
        self.clear();
        capture
    }
}
