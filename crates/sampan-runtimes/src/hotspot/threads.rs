//! Reads the names of Java's threads. The kernel has only their first 15 bytes, and under JDK 8 none.

use sampan_capture::Memory;

use super::methods::Symbols;
use super::vm_structs::VmStructs;
use crate::ThreadName;

pub const FLAGS: [&str; 4] =
    ["UseCompressedOops", "UseCompressedClassPointers", "UseCompactObjectHeaders", "UseZGC"];

const MOST_THREADS: u64 = 1 << 14;
const LONGEST_NAME: u64 = 256;
/// How far into a `Thread` and a `String` their own fields reach.
const THREAD_SIZE: u64 = 160;
const STRING_SIZE: u64 = 32;
/// Where a compact header has its class.
const CLASS_SHIFT: u32 = 42;

/// The base and the shift of compressed pointers, if they are used.
#[derive(Clone, Copy)]
struct Compression(Option<(u64, u32)>);

impl Compression {
    fn size(self) -> u64 {
        if self.0.is_some() { 4 } else { 8 }
    }

    fn expand(self, value: u64) -> u64 {
        self.0.map_or(value, |(base, shift)| base.wrapping_add(value.wrapping_shl(shift)))
    }
}

/// How objects lie in the heap.
pub struct Heap {
    references: Compression,
    classes: Compression,
    has_compact_headers: bool,
    symbols: Symbols,
    version: u64,
}

impl Heap {
    /// `flags` are the values of [`FLAGS`]. `None` under ZGC, whose references are not addresses.
    pub fn new(structs: &VmStructs, flags: [bool; 4], memory: &mut dyn Memory) -> Option<Self> {
        let [references, classes, has_compact_headers, is_zgc] = flags;
        let mut compression = |is_used: bool, class: &str, old: &str| {
            let mut part = |part: &str| {
                let names = format!("{class}::{part} {class}::{old}.{part} Universe::{old}.{part}");
                structs.field(&names)?.get(memory)
            };
            Some(Compression(if is_used {
                Some((part("_base")?, part("_shift")? as u32))
            } else {
                None
            }))
        };
        Some(Self {
            references: compression(references, "CompressedOops", "_narrow_oop")?,
            classes: compression(classes, "CompressedKlassPointers", "_narrow_klass")?,
            has_compact_headers,
            symbols: Symbols::new(structs).filter(|_| !is_zgc)?,
            version: structs.version(memory)?,
        })
    }

    pub fn thread_names(
        &self,
        structs: &VmStructs,
        memory: &mut dyn Memory,
    ) -> Option<Vec<ThreadName>> {
        let os_thread = structs.field("JavaThread::_osthread Thread::_osthread")?;
        let (id, object) =
            (structs.field("OSThread::_thread_id")?, structs.field("JavaThread::_threadObj")?);
        let is_handle = structs.field("OopHandle::_obj").is_some();
        let threads = threads(structs, memory)?;
        let name = |thread: u64| {
            let inner_tid =
                os_thread.follow(memory, thread).and_then(|it| id.follow(memory, it))?;
            let mut object = object.follow(memory, thread)?;
            if is_handle {
                object = memory.pointer(object, 0)?;
            }
            // A `Thread` has one field that is a string, and those of a subclass follow.
            let (_, string, _) =
                self.field_of(memory, object, THREAD_SIZE, &[b"java/lang/String"])?;
            Some(ThreadName { pthread: 0, inner_tid, name: self.text(memory, string)? })
        };
        Some(threads.into_iter().filter_map(name).collect())
    }

    fn header_size(&self) -> u64 {
        if self.has_compact_headers { 8 } else { 8 + self.classes.size() }
    }

    /// The first field of `object` that refers to one of `classes`: its offset, that object and the index of its class.
    fn field_of(
        &self,
        memory: &mut dyn Memory,
        object: u64,
        size: u64,
        classes: &[&[u8]],
    ) -> Option<(u64, u64, usize)> {
        let step = self.references.size();
        (self.header_size().next_multiple_of(step)..size).step_by(step as usize).find_map(
            |offset| {
                let value = memory
                    .integer(object.wrapping_add(offset), step as usize)
                    .filter(|&it| it != 0)?;
                let target = self.references.expand(value);
                let class = match self.has_compact_headers {
                    true => memory.integer(target, 8)? >> CLASS_SHIFT,
                    false => {
                        memory.integer(target.wrapping_add(8), self.classes.size() as usize)?
                    }
                };
                let name = self.symbols.class_name(memory, self.classes.expand(class))?;
                Some((offset, target, classes.iter().position(|&it| it == name)?))
            },
        )
    }

    fn text(&self, memory: &mut dyn Memory, string: u64) -> Option<String> {
        let (offset, array, kind) = self.field_of(memory, string, STRING_SIZE, &[b"[B", b"[C"])?;
        // `coder` follows `hash`, which up to JDK 14 follows the array.
        let hash = if offset == self.header_size() {
            offset + self.references.size()
        } else {
            self.header_size()
        };
        let is_wide = kind == 1 || memory.integer(string.wrapping_add(hash + 4), 1)? == 1;
        let len = memory.integer(array.wrapping_add(self.header_size()), 4)? << kind;
        let start =
            (self.header_size() + 4).next_multiple_of(if self.version >= 23 { 4 } else { 8 });
        let bytes = memory.bytes(array.wrapping_add(start), len.min(LONGEST_NAME) as usize)?;
        let units: Vec<u16> = match is_wide {
            true => bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)).collect(),
            false => bytes.into_iter().map(u16::from).collect(),
        };
        Some(String::from_utf16_lossy(&units)).filter(|it| !it.is_empty())
    }
}

/// The address of each `JavaThread`.
fn threads(structs: &VmStructs, memory: &mut dyn Memory) -> Option<Vec<u64>> {
    if let Some((first, next)) =
        structs.field("Threads::_thread_list").zip(structs.field("JavaThread::_next"))
    {
        let threads = std::iter::successors(first.follow(memory, 0), |&it| next.follow(memory, it));
        return Some(threads.take(MOST_THREADS as usize).collect());
    }
    let list = structs.field("ThreadsSMRSupport::_java_thread_list")?.follow(memory, 0)?;
    let threads = structs.field("ThreadsList::_threads")?.follow(memory, list)?;
    let len = structs.field("ThreadsList::_length")?.of(memory, list)?.min(MOST_THREADS);
    (0..len).map(|index| memory.pointer(threads, 8 * index)).collect()
}
