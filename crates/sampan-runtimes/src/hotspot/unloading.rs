//! Tells whether code or classes may have been unloaded between a sample and its reading. What is found at an address
//! may then be newer than the sample.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use sampan_capture::Memory;

use super::code_cache::Blob;
use super::vm_structs::{VmStructs, c_string};
use crate::Reading;

const MOST_KEPT: usize = 256;
const MOST_COUNTERS: usize = 2048;
/// Where no counter tells what has been freed, a sample is trusted for this many nanoseconds.
const GRACE: u64 = 1_000_000_000;

/// The counts that a reading found.
#[derive(Clone, Copy)]
struct Counts {
    /// A time by which they had these values.
    known_at: u64,
    collections: Option<u64>,
    unloaded_classes: Option<u64>,
}

pub struct Unloading {
    /// The addresses of the counts.
    collections: Vec<u64>,
    unloaded_classes: Vec<u64>,
    /// The addresses of when the machine began, in Unix milliseconds, and of when each of those collectors last did, in
    /// nanoseconds since.
    starts: Option<(u64, Vec<u64>)>,
    /// Before JDK 20, a sweeper frees code between collections, and nothing counts its rounds.
    has_sweeper: bool,
    history: VecDeque<Counts>,
    /// The reading and the sample that were last observed.
    observed: (u64, u64),
    epoch: u64,
}

/// The address of the value of each counter that `jstat` shows, by its name.
fn perf_counters(structs: &VmStructs, memory: &mut dyn Memory) -> FxHashMap<String, u64> {
    let at = |memory: &mut dyn Memory, field, base: u64| {
        Some(base.wrapping_add(structs.field(field)?.follow(memory, base)?))
    };
    let start = structs.field("PerfMemory::_start").and_then(|it| it.follow(memory, 0));
    let mut next = start.and_then(|start| at(memory, "PerfDataPrologue::entry_offset", start));
    let counter = || {
        let entry = next?;
        next = at(memory, "PerfDataEntry::entry_length", entry);
        let name = at(memory, "PerfDataEntry::name_offset", entry)?;
        Some((c_string(memory, name), at(memory, "PerfDataEntry::data_offset", entry)?))
    };
    std::iter::from_fn(counter).take(MOST_COUNTERS).collect()
}

impl Unloading {
    pub fn new(structs: &VmStructs, memory: &mut dyn Memory, version: u64) -> Option<Self> {
        let heap = structs.field("Universe::_collectedHeap")?.follow(memory, 0)?;
        let all = heap.wrapping_add(structs.field("CollectedHeap::_total_collections")?.offset);
        let counters = perf_counters(structs, memory);
        // Collector 0 is that of the young generation, which unloads nothing.
        let of_collectors = |name: &str| {
            let names = [1, 2].map(|number| format!("sun.gc.collector.{number}.{name}"));
            Vec::from_iter(names.iter().filter_map(|name| counters.get(name).copied()))
        };
        // With `-XX:-UsePerfData`, any collection counts.
        let or_all = |found: Vec<u64>| if found.is_empty() { vec![all] } else { found };
        let unloaded_classes = counters.get("java.cls.unloadedClasses").copied();
        let began = counters.get("sun.rt.createVmBeginTime");
        Some(Self {
            collections: or_all(of_collectors("invocations")),
            unloaded_classes: or_all(Vec::from_iter(unloaded_classes)),
            starts: began.map(|&began| (began, of_collectors("lastEntryTime"))),
            has_sweeper: version < 20,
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
            let collections = count(&self.collections, reading);
            let unloaded_classes = count(&self.unloaded_classes, reading);
            let mut known_at = (reading.now)();
            // The first counts also serve the samples that came before them.
            if self.history.is_empty() {
                let never = (collections == Some(0)).then_some(u64::MAX);
                let quiet = never.or_else(|| self.quiet_for(reading.memory)).unwrap_or(GRACE);
                known_at = known_at.saturating_sub(quiet).max(1);
            }
            self.history.push_back(Counts { known_at, collections, unloaded_classes });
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

    /// The same for compiled code.
    pub fn trusts_code(&self, blob: &Blob, reading: &mut Reading) -> bool {
        let sampled_at = reading.sampled_at;
        let is_unchanged = |before: Counts| {
            before.known_at > blob.other_read_at
                && !(self.has_sweeper && blob.known_at - sampled_at > GRACE)
                && before.collections == count(&self.collections, reading)
        };
        blob.known_at < sampled_at || self.before(sampled_at).is_some_and(is_unchanged)
    }

    /// The latest counts before `time`.
    fn before(&self, time: u64) -> Option<Counts> {
        self.history.iter().rfind(|it| it.known_at < time).copied()
    }

    /// How many nanoseconds have passed, at least, since a collection that may unload last began.
    fn quiet_for(&self, memory: &mut dyn Memory) -> Option<u64> {
        let (began, collectors) = self.starts.as_ref()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        let began = Duration::from_millis(memory.pointer(*began, 0)?.saturating_add(1));
        let starts = collectors.iter().map(|&it| read_anew(memory, it).map(u64::from_le_bytes));
        let latest = starts.collect::<Option<Vec<_>>>()?.into_iter().max()?;
        Some((now.saturating_sub(began).as_nanos() as u64).saturating_sub(latest))
    }
}

fn read_anew<const N: usize>(memory: &mut dyn Memory, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (memory.read_anew(address, &mut bytes) == N).then_some(bytes)
}

/// The sum of the lower halves of some counts, as of now.
fn count(addresses: &[u64], reading: &mut Reading) -> Option<u64> {
    let read = |&address| read_anew(reading.memory, address).map(u32::from_le_bytes).map(u64::from);
    addresses.iter().map(read).sum()
}
