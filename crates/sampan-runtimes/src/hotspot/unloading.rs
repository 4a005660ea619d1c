//! Tells whether code or classes may have been unloaded between a sample and its reading. What is found at an address
//! may then be newer than the sample.

use std::collections::VecDeque;

use sampan_capture::Memory;

use super::code_cache::Blob;
use super::vm_structs::{VmStructs, c_string};
use crate::Reading;

const MOST_KEPT: usize = 256;
const MOST_COUNTERS: usize = 2048;

/// The counts that a reading found.
#[derive(Clone, Copy)]
struct Counts {
    /// A time by which they had been read.
    known_at: u64,
    collections: Option<u64>,
    unloaded_classes: Option<u64>,
}

pub struct Unloading {
    /// The addresses of the counts.
    collections: Vec<u64>,
    unloaded_classes: Vec<u64>,
    history: VecDeque<Counts>,
    /// The reading and the sample that were last observed.
    observed: (u64, u64),
    epoch: u64,
}

/// The address of the value of one of the counters that `jstat` shows.
fn perf_counter(structs: &VmStructs, memory: &mut dyn Memory, name: &str) -> Option<u64> {
    let at = |memory: &mut dyn Memory, field, base: u64| {
        Some(base.wrapping_add(structs.field(field)?.follow(memory, base)?))
    };
    let start = structs.field("PerfMemory::_start")?.follow(memory, 0)?;
    let mut entry = at(memory, "PerfDataPrologue::entry_offset", start)?;
    for _ in 0..MOST_COUNTERS {
        if at(memory, "PerfDataEntry::name_offset", entry).map(|it| c_string(memory, it))? == name {
            return at(memory, "PerfDataEntry::data_offset", entry);
        }
        entry = at(memory, "PerfDataEntry::entry_length", entry)?;
    }
    None
}

impl Unloading {
    pub fn new(structs: &VmStructs, memory: &mut dyn Memory) -> Option<Self> {
        let heap = structs.field("Universe::_collectedHeap")?.follow(memory, 0)?;
        let all = heap.wrapping_add(structs.field("CollectedHeap::_total_collections")?.offset);
        // With `-XX:-UsePerfData`, any collection counts.
        let mut counters = |names: &[&str]| {
            let found = names.iter().filter_map(|name| perf_counter(structs, memory, name));
            Some(Vec::from_iter(found)).filter(|it| !it.is_empty()).unwrap_or(vec![all])
        };
        Some(Self {
            // Collector 0 is that of the young generation, which unloads nothing.
            collections: counters(&[
                "sun.gc.collector.1.invocations",
                "sun.gc.collector.2.invocations",
            ]),
            unloaded_classes: counters(&["java.cls.unloadedClasses"]),
            history: VecDeque::new(),
            observed: (0, 0),
            epoch: 0,
        })
    }

    /// Takes note of the counts, before the first frame of a sample.
    pub fn observe(&mut self, reading: &mut Reading) {
        let Reading { read_at, sampled_at, .. } = *reading;
        let observed = std::mem::replace(&mut self.observed, (read_at, sampled_at));
        if observed.0 != read_at {
            self.history.drain(..self.history.len().saturating_sub(MOST_KEPT));
            self.history.push_back(Counts {
                collections: count(&self.collections, reading),
                unloaded_classes: count(&self.unloaded_classes, reading),
                known_at: (reading.now)(),
            });
        }
        if observed != self.observed {
            let sum = |it: &Counts| Some(it.collections? + it.unloaded_classes?);
            let (before, now) = (self.before(sampled_at), self.history.back().and_then(sum));
            self.epoch = now.filter(|_| before.as_ref().and_then(sum) == now).unwrap_or(!read_at);
        }
    }

    /// A method that two samples of one epoch run at the same address is the same.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether a method that had been found by `known_at`, and is still there, is the one that the sample ran.
    pub fn trusts_method(&self, known_at: u64, reading: &mut Reading) -> bool {
        let sampled_at = reading.sampled_at;
        let is_unchanged =
            |it: Counts| it.unloaded_classes == count(&self.unloaded_classes, reading);
        known_at < sampled_at || self.before(sampled_at).is_some_and(is_unchanged)
    }

    /// The same for compiled code. From JDK 20 only a collection frees it, and before that a slow sweep does too.
    pub fn trusts_code(&self, blob: &Blob, reading: &mut Reading) -> bool {
        let sampled_at = reading.sampled_at;
        let is_unchanged = |before: Counts| {
            before.known_at > blob.other_read_at
                && before.collections == count(&self.collections, reading)
        };
        blob.known_at < sampled_at || self.before(sampled_at).is_some_and(is_unchanged)
    }

    /// The latest counts before `time` or, for the samples before the first reading, that one's.
    fn before(&self, time: u64) -> Option<Counts> {
        let first = self.history.front().filter(|_| self.history.len() <= MOST_KEPT);
        self.history.iter().rfind(|it| it.known_at < time).or(first).copied()
    }
}

/// The sum of the lower halves of some counts, as of now.
fn count(addresses: &[u64], reading: &mut Reading) -> Option<u64> {
    let read = |&address: &u64| {
        let mut bytes = [0; 4];
        (reading.memory.read_anew(address, &mut bytes) == 4)
            .then(|| u64::from(u32::from_le_bytes(bytes)))
    };
    addresses.iter().map(read).sum()
}
