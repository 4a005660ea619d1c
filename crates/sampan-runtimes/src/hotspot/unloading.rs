//! Tells whether code or classes may have been unloaded between a sample and its reading. What is found at an address
//! may then be newer than the sample.

use std::collections::VecDeque;

use sampan_capture::Memory;

use super::vm_structs::{VmStructs, c_string};
use crate::Reading;

const MOST_KEPT: usize = 256;
const MOST_COUNTERS: usize = 2048;

/// The counts that a reading found.
#[derive(Clone, Copy)]
struct Counts {
    read_at: u64,
    collections: Option<u64>,
    unloaded_classes: Option<u64>,
    /// The highest that any reading up to this one has met.
    compile_id: u64,
}

pub struct Unloading {
    /// The addresses of the counts.
    collections: Option<u64>,
    unloaded_classes: Option<u64>,
    history: VecDeque<Counts>,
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
        let collections = structs.field("CollectedHeap::_total_collections");
        let collections = collections.map(|field| heap.wrapping_add(field.offset));
        // With `-XX:-UsePerfData`, any collection may have unloaded a class.
        let unloaded_classes =
            perf_counter(structs, memory, "java.cls.unloadedClasses").or(collections);
        Some(Self { collections, unloaded_classes, history: VecDeque::new() })
    }

    /// Takes note of the counts, once for each reading.
    pub fn observe(&mut self, reading: &mut Reading) {
        let last = self.history.back().copied();
        if last.is_none_or(|last| last.read_at != reading.read_at) {
            self.history.drain(..self.history.len().saturating_sub(MOST_KEPT));
            self.history.push_back(Counts {
                read_at: reading.read_at,
                collections: count(self.collections, reading),
                unloaded_classes: count(self.unloaded_classes, reading),
                compile_id: last.map_or(0, |last| last.compile_id),
            });
        }
    }

    /// Whether a method that was first found at `first_read_at` is the one that the sample ran.
    pub fn trusts_method(&self, first_read_at: u64, reading: &mut Reading) -> bool {
        let sampled_at = reading.sampled_at;
        let is_unchanged =
            |it: Counts| it.unloaded_classes == count(self.unloaded_classes, reading);
        first_read_at < sampled_at || self.before(sampled_at).is_some_and(is_unchanged)
    }

    /// The same for compiled code. That is freed only some time after a collection, or by one.
    pub fn trusts_code(
        &mut self,
        compile_id: u64,
        first_read_at: u64,
        reading: &mut Reading,
    ) -> bool {
        let before = self.before(reading.sampled_at);
        self.history
            .back_mut()
            .into_iter()
            .for_each(|it| it.compile_id = it.compile_id.max(compile_id));
        first_read_at < reading.sampled_at
            || before.is_some_and(|it| {
                it.read_at < reading.sampled_at && compile_id < it.compile_id
                    || it.collections == count(self.collections, reading)
            })
    }

    /// The latest counts before `time` or, for the first samples, the earliest.
    fn before(&self, time: u64) -> Option<Counts> {
        self.history.iter().rfind(|it| it.read_at < time).or(self.history.front()).copied()
    }
}

/// The lower half of a count, as of now.
fn count(address: Option<u64>, reading: &mut Reading) -> Option<u64> {
    let mut bytes = [0; 4];
    (reading.memory.read_anew(address?, &mut bytes) == 4).then(|| u32::from_le_bytes(bytes).into())
}
