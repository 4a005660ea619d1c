//! Finds the `CodeBlob` that holds an address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use sampan_capture::Memory;

use super::nmethod::{Nmethod, NmethodFields};
use super::stubs::Stub;
use super::vm_structs::{Field, VmStructs, c_string};
use crate::Reading;

const MOST_HEAPS: u64 = 8;
/// The cache starts afresh when its blobs have this many bytes of code and of described places.
const MOST_CACHED_BYTES: u64 = 64 << 20;
/// In the segment map, a free segment. Any other value says how far back to go towards the block's start.
const FREE: u64 = 255;
const MOST_HOPS: usize = 1 << 14;

pub enum Kind {
    Compiled(Nmethod),
    Interpreter,
    Stub(Stub),
}

pub struct Blob {
    /// With its header.
    pub addresses: Range<u64>,
    /// The bytes of its frame, with the return address, or 0 if that has no fixed size.
    pub frame_size: u64,
    pub kind: Kind,
    identity: [u64; 3],
    /// A time by which it had been found, and the last reading that found another blob in its place, or 0.
    pub known_at: u64,
    pub other_read_at: u64,
}

struct Heap {
    /// Those that are reserved for it.
    addresses: Range<u64>,
    segment_map: u64,
    log2_segment: u64,
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    block_size: u64,
    is_used: Field,
    name: Field,
    size: Field,
    frame_words: Field,
    nmethods: NmethodFields,
    /// By start, each with the latest reading that found it.
    blobs: BTreeMap<u64, (Arc<Blob>, u64)>,
    cached_bytes: u64,
    /// When the latest of them was found.
    pub learnt_at: u64,
}

fn heaps(structs: &VmStructs, memory: &mut dyn Memory) -> Option<Vec<Heap>> {
    let addresses = match structs.field("CodeCache::_heap") {
        Some(only) => vec![only.get(memory)?],
        None => {
            let list = structs.field("CodeCache::_heaps")?.get(memory)?;
            let len = structs.field("GrowableArrayBase::_len GenericGrowableArray::_len")?;
            let data = structs.field("GrowableArray<int>::_data")?.of(memory, list)?;
            let indexes = 0..len.of(memory, list)?.min(MOST_HEAPS);
            indexes.map(|index| memory.pointer(data, 8 * index)).collect::<Option<_>>()?
        }
    };
    let heap = |heap: u64| {
        let mut bound = |space: &str, bound: &str| {
            let space = heap.wrapping_add(structs.field(space)?.offset);
            structs.field(bound)?.follow(memory, space)
        };
        Some(Heap {
            addresses: bound("CodeHeap::_memory", "VirtualSpace::_low")?
                ..bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
            segment_map: bound("CodeHeap::_segmap", "VirtualSpace::_low")?,
            log2_segment: structs.field("CodeHeap::_log2_segment_size")?.of(memory, heap)? % 32,
        })
    };
    addresses.into_iter().map(heap).collect()
}

impl CodeCache {
    pub fn new(structs: &VmStructs, memory: &mut dyn Memory, version: u64) -> Option<Self> {
        Some(Self {
            heaps: heaps(structs, memory)?,
            block_size: structs.size("HeapBlock")?,
            is_used: structs.field("HeapBlock::Header::_used")?,
            name: structs.field("CodeBlob::_name")?,
            size: structs.field("CodeBlob::_size")?,
            frame_words: structs.field("CodeBlob::_frame_size")?,
            nmethods: NmethodFields::new(structs, version)?,
            blobs: BTreeMap::new(),
            cached_bytes: 0,
            learnt_at: 0,
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    /// The blob that holds `address` in this reading.
    pub fn find(&mut self, address: u64, reading: &mut Reading) -> Option<Arc<Blob>> {
        let (read_at, memory) = (reading.read_at, &mut *reading.memory);
        let before = self.blobs.range(..=address).next_back();
        if let Some((&start, (blob, checked_at))) =
            before.filter(|it| address < it.1.0.addresses.end)
        {
            let (blob, is_checked) = (blob.clone(), *checked_at == read_at);
            if is_checked {
                return Some(blob);
            }
            // A freed blob's header may survive in the padding of another, so the segment map must agree.
            if self.start_of(memory, address) == Some(start)
                && self.identity(memory, start, matches!(blob.kind, Kind::Compiled(_)))
                    == Some(blob.identity)
            {
                self.blobs.insert(start, (blob.clone(), read_at));
                return Some(blob);
            }
        }
        let start = self.start_of(memory, address)?;
        let mut blob = self.read(memory, start).filter(|it| it.addresses.contains(&address))?;
        while let Some((&other, (_, read_at))) =
            (self.blobs.range(..blob.addresses.end).next_back())
                .filter(|(_, (other, _))| start < other.addresses.end)
        {
            blob.other_read_at = blob.other_read_at.max(*read_at);
            self.blobs.remove(&other);
        }
        self.learnt_at = (reading.now)();
        let blob = Arc::new(Blob { known_at: self.learnt_at, ..blob });
        let places = if let Kind::Compiled(nmethod) = &blob.kind { nmethod.size() } else { 0 };
        self.cached_bytes += blob.addresses.end - start + places;
        if self.cached_bytes > MOST_CACHED_BYTES {
            (self.blobs, self.cached_bytes) = Default::default();
        }
        self.blobs.insert(start, (blob.clone(), read_at));
        Some(blob)
    }

    fn start_of(&self, memory: &mut dyn Memory, address: u64) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.log2_segment;
        for _ in 0..MOST_HOPS {
            match memory.integer(heap.segment_map.wrapping_add(segment), 1)? {
                FREE => break,
                0 => {
                    let block = heap.addresses.start + (segment << heap.log2_segment);
                    return block.checked_add(self.block_size);
                }
                hop => segment = segment.checked_sub(hop)?,
            }
        }
        None
    }

    /// What tells the blob at `start` from any other that lies there at another time. `None` if it has been freed.
    fn identity(&self, memory: &mut dyn Memory, start: u64, is_compiled: bool) -> Option<[u64; 3]> {
        self.is_used.follow(memory, start - self.block_size)?;
        let id = if is_compiled { self.nmethods.compile_id.of(memory, start)? } else { 0 };
        Some([self.name.follow(memory, start)?, self.size.of(memory, start)?, id])
    }

    fn read(&self, memory: &mut dyn Memory, start: u64) -> Option<Blob> {
        let name = self.name.follow(memory, start).map(|name| c_string(memory, name))?;
        let is_compiled = matches!(&*name, "nmethod" | "native nmethod");
        let identity @ [_, size, _] = self.identity(memory, start, is_compiled)?;
        let kind = match &*name {
            _ if is_compiled => Kind::Compiled(self.nmethods.read(memory, start)?),
            "Interpreter" => Kind::Interpreter,
            _ => Kind::Stub(Stub::new(name)),
        };
        let words = u64::try_from(self.frame_words.of(memory, start)? as i32).unwrap_or(0);
        let addresses = start..start.checked_add(size.min(u32::MAX.into()))?;
        Some(Blob {
            addresses,
            frame_size: 8 * words,
            kind,
            identity,
            known_at: 0,
            other_read_at: 0,
        })
    }
}
