//! Reads the objects of V8's heap. An object is given as a tagged pointer, which is its address plus 1.

use rustc_hash::FxHashMap;
use sampan_capture::Memory;

use super::layout::Layout;

/// The types below this are strings.
const FIRST_NONSTRING: u16 = 128;
/// The types below this are V8's own. Those that we look for have read-only maps, which never move.
const FIRST_JS_TYPE: u16 = 1024;
const MOST_MAPS: usize = 4096;
/// No table of one function is longer.
const LONGEST_TABLE: u64 = 1 << 20;
/// Fields in one block of this size are read again together.
const NEAR: u64 = 1024;
/// How many strings one may be made of.
const MOST_PIECES: usize = 256;

const SCRIPT_TYPE: u64 = 48;
const WASM_SCRIPT: u64 = 3;

/// The instance type that each map stands for.
pub type MapTypes = FxHashMap<u64, u16>;

pub struct Heap<'a> {
    pub memory: &'a mut dyn Memory,
    pub layout: &'a Layout,
    maps: &'a mut MapTypes,
    /// Within [`steadily`](Self::steadily), the fields that have been read.
    log: Option<Vec<(u64, u64)>>,
}

/// Whether a word can be a tagged pointer.
pub fn is_object(word: u64) -> bool {
    word & 7 == 1 && (1 << 16..1 << 48).contains(&word)
}

impl<'a> Heap<'a> {
    pub fn new(memory: &'a mut dyn Memory, layout: &'a Layout, maps: &'a mut MapTypes) -> Self {
        Self { memory, layout, maps, log: None }
    }

    /// What `read` finds, unless a field that it used has another value afterwards. The program runs meanwhile.
    pub fn steadily<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = self.log.replace(Vec::new());
        let found = read(self);
        let (mut log, found) = (std::mem::replace(&mut self.log, outer)?, found?);
        log.sort_unstable();
        let mut now = [0; NEAR as usize];
        let is_same = |fields: &[(u64, u64)]| {
            let has = |now: &[u8], &(at, word): &(u64, u64)| {
                now[(at % NEAR) as usize..].starts_with(&word.to_le_bytes())
            };
            self.memory.read_anew(fields[0].0 / NEAR * NEAR, &mut now) == now.len()
                && fields.iter().all(|field| has(&now, field))
        };
        log.chunk_by(|a, b| a.0 / NEAR == b.0 / NEAR).all(is_same).then_some(found)
    }

    pub fn integer(&mut self, object: u64, offset: u64, size: usize) -> Option<u64> {
        self.memory.integer(is_object(object).then(|| object - 1)?.checked_add(offset)?, size)
    }

    pub fn field(&mut self, object: u64, offset: u64) -> Option<u64> {
        let word = self.integer(object, offset, 8)?;
        if let Some(log) = &mut self.log {
            log.push((object - 1 + offset, word));
        }
        Some(word)
    }

    /// A field that holds a small integer, which must not be negative.
    pub fn smi(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.field(object, offset).filter(|&it| it as u32 == 0 && it >> 63 == 0).map(|it| it >> 32)
    }

    /// An object that has been moved has no type.
    pub fn type_of(&mut self, object: u64) -> Option<u16> {
        let map = self.field(object, 0)?;
        self.type_by(map)
    }

    /// The type of the objects whose first word is `map`.
    pub fn type_by(&mut self, map: u64) -> Option<u16> {
        if let Some(&known) = self.maps.get(&map) {
            return Some(known);
        }
        let meta_map = self.integer(map, 0, 8)?;
        (self.integer(meta_map, 12, 2)? as u16 == self.layout.types.map).then_some(())?;
        let found = self.integer(map, 12, 2)? as u16;
        if found < FIRST_JS_TYPE && self.maps.len() < MOST_MAPS {
            self.maps.insert(map, found);
        }
        Some(found)
    }

    /// `object`, if it has the type `wanted`.
    pub fn typed(&mut self, object: u64, wanted: u16) -> Option<u64> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// `object` or, if that is a wrapper of another type, its field at `offset`.
    pub fn unwrapped(&mut self, object: u64, offset: u64, wanted: u16) -> Option<u64> {
        self.typed(object, wanted).or_else(|| {
            let inner = self.field(object, offset)?;
            self.typed(inner, wanted)
        })
    }

    /// The bytes of an array that has its length in its first field.
    pub fn bytes(&mut self, array: u64, start: u64) -> Option<Vec<u8>> {
        let len = self.smi(array, 8).filter(|&len| len <= LONGEST_TABLE)?;
        self.memory.bytes(array - 1 + start, len as usize)
    }

    /// The `SharedFunctionInfo` of a `JSFunction`, unchecked. The collector leaves it in the place that it moves from.
    pub fn shared(&mut self, function: u64) -> Option<u64> {
        self.field(function, self.layout.at.shared)
    }

    /// The `Script` of a `SharedFunctionInfo`. Under a debugger, a `DebugInfo` may lie between them.
    pub fn script(&mut self, shared: u64) -> Option<u64> {
        let script = self.field(shared, self.layout.at.script)?;
        self.unwrapped(script, 24, self.layout.types.script)
    }

    /// Whether a `JSFunction` is a builtin, an add-on's function or WebAssembly's. `None` if it cannot be read.
    pub fn is_native(&mut self, function: u64) -> Option<bool> {
        let shared = self.shared(function)?;
        self.typed(shared, self.layout.types.shared)?;
        let script = self.field(shared, self.layout.at.script)?;
        let kind = self.type_of(script)?;
        let is_wasm =
            kind == self.layout.types.script && self.smi(script, SCRIPT_TYPE)? == WASM_SCRIPT;
        Some(is_wasm || kind == self.layout.types.oddball)
    }

    /// The `BytecodeArray` of a `SharedFunctionInfo`.
    pub fn bytecode(&mut self, shared: u64) -> Option<u64> {
        let Layout { types, at, .. } = self.layout;
        self.typed(shared, types.shared)?;
        let mut data = self.field(shared, 8)?;
        for (holder, offset) in [(types.code, at.code_data), (types.interpreter_data, 8)] {
            if self.type_of(data)? == holder {
                data = self.field(data, offset)?;
            }
        }
        self.typed(data, types.bytecode)
    }

    pub fn is_string(&mut self, object: u64) -> Option<bool> {
        Some(is_object(object) && self.type_of(object)? < FIRST_NONSTRING)
    }

    /// Up to `most` characters of a string. Longer ones are cut.
    pub fn text(&mut self, string: u64, most: u64) -> Option<String> {
        let mut units = Vec::new();
        self.each_unit(string, most, &mut |piece| units.extend_from_slice(piece))?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Gives the first `most` UTF-16 units of a string to `take`, in pieces.
    pub fn each_unit(
        &mut self,
        string: u64,
        most: u64,
        take: &mut dyn FnMut(&[u16]),
    ) -> Option<()> {
        const PIECE: u64 = 32 << 10;
        // Strings, each with the part of it that is wanted.
        let mut pending = vec![(string, 0, most)];
        for _ in 0..MOST_PIECES {
            let Some((string, start, end)) = pending.pop() else { return Some(()) };
            let kind = self.type_of(string).filter(|&it| it < FIRST_NONSTRING)?;
            let end = end.min(self.integer(string, 12, 4)?);
            let chars = match kind & 7 {
                _ if start >= end => continue,
                0 => string + 15,
                // An external string mostly caches the address. Otherwise its resource has it, after the vtable.
                2 if kind & 16 == 0 => self.field(string, 24)?,
                2 => {
                    let resource = self.field(string, 16)?;
                    self.memory.pointer(resource, 8)?
                }
                // A sliced, a thin or a cons string.
                shape => {
                    let first = self.field(string, 16)?;
                    let skip = if shape == 3 { self.smi(string, 24)? } else { 0 };
                    if shape == 1 {
                        let len = self.integer(first, 12, 4)?;
                        let (from, to) = (start.saturating_sub(len), end.saturating_sub(len));
                        pending.push((self.field(string, 24)?, from, to));
                    }
                    pending.push((first, start + skip, end + skip));
                    continue;
                }
            };
            let width = if kind & 8 == 0 { 2 } else { 1 };
            for from in (start..end).step_by(PIECE as usize) {
                let len = (end - from).min(PIECE) * width;
                let bytes = self.memory.bytes(chars.wrapping_add(from * width), len as usize)?;
                let units: Vec<_> = match width {
                    1 => bytes.iter().map(|&byte| byte.into()).collect(),
                    _ => bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)).collect(),
                };
                take(&units);
            }
        }
        None
    }
}
