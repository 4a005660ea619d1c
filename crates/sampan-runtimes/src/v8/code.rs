//! Finds the `Code` object of an instruction, by the header that lies before it.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::heap::{Heap, is_object};
use super::layout::{Layout, REGEXP_KIND};
use super::names::SCRIPT_ID;

/// How far before an instruction its header is looked for.
const LONGEST_CODE: u64 = 1 << 20;
const LARGEST_CODE: u64 = 64 << 20;
const PAGE: u64 = 4096;
/// A header is aligned to this at least.
const ALIGNMENT: usize = 16;

/// The fields of `DeoptimizationData`, by their index. One of three words for each exit follows them.
pub const LITERALS: u64 = 2;
const OPTIMIZATION_ID: u64 = 5;
const SHARED: u64 = 6;
pub const INLINING: u64 = 7;
pub const EXITS_START: u64 = 8;
pub const EAGER_EXITS: u64 = 9;
pub const LAZY_EXITS: u64 = 10;

/// The offset of one of those.
pub fn deopt_field(layout: &Layout, index: u64) -> u64 {
    16 + 8 * (index + layout.at.deopt_shift)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    /// Ignition's bytecode.
    Interpreted,
    /// Sparkplug's code.
    Baseline,
    /// Maglev's or TurboFan's.
    Optimized,
    RegExp,
    /// A wrapper between JavaScript and WebAssembly.
    Wasm,
    /// A copy of the interpreter's entry, which `--interpreted-frames-native-stack` makes for each function.
    Builtin,
}

/// A piece of code in the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub tier: Tier,
    /// The object that holds the instructions.
    pub header: u64,
    pub start: u64,
    pub end: u64,
    /// The `DeoptimizationData` of optimized code, and otherwise the `BytecodeArray`.
    pub data: u64,
    /// Its source positions or, for Sparkplug, its table of bytecode offsets.
    pub table: u64,
}

/// Why an instruction has no [`Code`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    /// It has been freed or moved.
    Gone,
    /// No header lies before it, so it may be outside the heap, as WebAssembly's code is.
    NoHeader,
}

impl Code {
    /// It stands for its own address only.
    pub fn of_bytecode(heap: &mut Heap, array: u64) -> Option<Self> {
        let header = heap.typed(array, heap.layout.types.bytecode)?;
        let table = heap.field(array, heap.layout.at.bytecode_positions)?;
        let tier = Tier::Interpreted;
        Some(Self { tier, header, start: array, end: array + 1, data: array, table })
    }

    /// The code that has this header, if that holds `address`.
    pub fn at(heap: &mut Heap, header: u64, address: u64) -> Option<Self> {
        let layout @ Layout { types, at, .. } = heap.layout;
        heap.typed(header, types.instructions)?;
        let (code, start) = match layout.inline_instructions {
            Some(offset) => (header, header - 1 + offset),
            None => {
                let code = heap.field(header, 8)?;
                heap.typed(code, types.code)?;
                (heap.field(code, 32)? == header).then_some(())?;
                (code, heap.field(code, 40).filter(|it| it.wrapping_sub(header) < PAGE)?)
            }
        };
        let end = start + heap.integer(code, at.code_size, 4).filter(|&it| it < LARGEST_CODE)?;
        let tier = match heap.integer(code, at.code_flags, 1)? & 15 {
            ..REGEXP_KIND => Tier::Builtin,
            REGEXP_KIND => Tier::RegExp,
            kind if kind < layout.baseline_kind => Tier::Wasm,
            kind if kind == layout.baseline_kind => Tier::Baseline,
            _ => Tier::Optimized,
        };
        let (mut data, table) =
            (heap.field(code, at.code_data)?, heap.field(code, at.code_data + 8)?);
        if tier == Tier::Baseline {
            data = heap.unwrapped(data, 8, types.bytecode)?;
        }
        (start..end).contains(&address).then_some(Self { tier, header, start, end, data, table })
    }

    /// Searches back from `address`. `map` remembers the first word of a header.
    pub fn around(heap: &mut Heap, address: u64, map: &mut Option<u64>) -> Result<Self, Missing> {
        let (first_end, mut end) = (address.saturating_add(1), address.saturating_add(1));
        while first_end - end < LONGEST_CODE {
            let start = end.saturating_sub(1) & !(PAGE - 1);
            let bytes = heap.memory.bytes(start, (end - start) as usize).filter(|_| start > 0);
            // Freed pages are unmapped or zeroed.
            let Some(bytes) = bytes.filter(|it| *it != [0; PAGE as usize][..it.len()]) else {
                return Err(if end == first_end { Missing::Gone } else { Missing::NoHeader });
            };
            let wanted = Some(heap.layout.types.instructions);
            let words = bytes.as_chunks::<8>().0.iter().step_by(ALIGNMENT / 8);
            let mut words = words.map(|&word| u64::from_le_bytes(word));
            let found = match *map {
                Some(map) => words.rposition(|word| word == map),
                None => words.rposition(|word| is_object(word) && heap.type_by(word) == wanted),
            };
            if let Some(index) = found {
                let header = start + (index * ALIGNMENT) as u64 + 1;
                *map = map.or_else(|| {
                    bytes[index * ALIGNMENT..].first_chunk().map(|&it| u64::from_le_bytes(it))
                });
                return Self::at(heap, header, address).ok_or(Missing::Gone);
            }
            end = start;
        }
        Err(Missing::NoHeader)
    }

    /// The `SharedFunctionInfo` that it was compiled from. Bytecode does not say, so that is one of the `candidates`.
    pub fn owner(&self, heap: &mut Heap, candidates: [Option<u64>; 3]) -> Option<u64> {
        if self.tier != Tier::Optimized {
            let mut candidates = candidates.into_iter().flatten();
            return candidates.find(|&shared| heap.bytecode(shared) == Some(self.data));
        }
        let shared = heap.field(self.data, deopt_field(heap.layout, SHARED))?;
        heap.unwrapped(shared, 8, heap.layout.types.shared)
    }

    /// Tells it from other code that has had the same addresses. V8 numbers its scripts and its optimizations.
    pub fn identity(&self, heap: &mut Heap, owner: u64) -> Option<u64> {
        let number = match self.tier {
            Tier::Optimized => heap.smi(self.data, deopt_field(heap.layout, OPTIMIZATION_ID))?,
            _ => {
                let script = heap.script(owner)?;
                heap.smi(script, SCRIPT_ID)?
            }
        };
        Some(FxBuildHasher.hash_one((self, owner, number)))
    }
}
