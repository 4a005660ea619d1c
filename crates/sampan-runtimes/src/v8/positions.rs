//! Says which functions run, and on which lines, at each offset into a piece of code.

use super::code::{Code, INLINING, LITERALS, Tier, deopt_field};
use super::exits::Exits;
use super::heap::Heap;
use super::names::Named;
use crate::Frame;

pub const UNKNOWN: Frame = Frame { function: None, line: 0 };

/// No code has more inlined calls.
const MOST_INLINED: usize = 4096;
/// A `SourcePosition` in an inlined call that does not exist.
const UNKNOWN_CALL: u64 = 0xffff << 31;

/// A function at one of its lines, and the index of the inlined call that it runs in.
#[derive(Clone, Copy)]
struct Position {
    frame: Frame,
    call: Option<u16>,
}

pub struct Positions {
    /// The function that was compiled, without a line.
    outermost: Frame,
    /// Ascending offsets, each with the position from there on.
    table: Vec<(u32, Position)>,
    /// Where each inlined call was made.
    calls: Vec<Position>,
    exits: Exits,
}

impl Positions {
    /// Those of code that has no lines.
    pub fn of(outermost: Frame) -> Self {
        Self { outermost, table: Vec::new(), calls: Vec::new(), exits: Exits::default() }
    }

    /// Those of `code`, which was compiled from `owner`. `name` names a `SharedFunctionInfo`.
    pub fn read(
        heap: &mut Heap,
        (code, owner): (&Code, u64),
        bytecode_sizes: &[u8],
        name: &mut dyn FnMut(&mut Heap, u64) -> Option<Named>,
    ) -> Option<Self> {
        let outermost = name(heap, owner)?;
        let mut this = Self::of(outermost.frame(None));
        let (mut inlined, mut calls) = (Vec::new(), Vec::new());
        let mut table = match code.tier {
            Tier::Baseline => baseline_positions(heap, code, bytecode_sizes).unwrap_or_default(),
            // Bytecode may have no table yet.
            Tier::Interpreted => source_positions(heap, code.table).unwrap_or_default(),
            _ => {
                let array = heap.field(code.data, deopt_field(heap.layout, INLINING))?;
                let literals = heap.field(code.data, deopt_field(heap.layout, LITERALS))?;
                let array = heap.bytes(array, 16).filter(|it| it.len() <= 16 * MOST_INLINED)?;
                for &call in array.as_chunks::<16>().0 {
                    let call = u128::from_le_bytes(call);
                    // A function that is inlined into itself has no literal. The others are weak references.
                    let shared = match u64::try_from((call >> 64) as i32) {
                        Ok(literal) => heap.field(literals, 16 + 8 * literal)? & !2,
                        Err(_) => owner,
                    };
                    inlined.push(name(heap, shared));
                    calls.push(call as u64);
                }
                this.exits = Exits::read(heap, code)?;
                let table = source_positions(heap, code.table)?;
                if table.is_empty() { maglev_positions(heap, code, &mut this.exits) } else { table }
            }
        };
        // A `SourcePosition` holds a flag for code without a script, an offset in the script, and an inlined call.
        let position = |raw: u64| {
            let offset = (raw >> 1 & 0x3fff_ffff).checked_sub(1).filter(|_| raw & 1 == 0);
            let call = ((raw >> 31) as u16).checked_sub(1);
            let named = call.map_or(Some(&outermost), |it| inlined.get(usize::from(it))?.as_ref());
            Position { frame: named.map_or(UNKNOWN, |named| named.frame(offset)), call }
        };
        if calls.is_empty() {
            table.retain(|it| it.1 != UNKNOWN_CALL);
        }
        this.calls = calls.into_iter().map(position).collect();
        this.table = table.into_iter().map(|(offset, raw)| (offset, position(raw))).collect();
        this.table.dedup_by_key(|(_, it)| (it.frame, it.call));
        this.table.shrink_to_fit();
        Some(this)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        20 * (self.table.len() + self.calls.len()) + self.exits.bytes()
    }

    /// Adds the frames at an offset that runs, or else that a call returns to.
    pub fn push(&self, offset: Option<u64>, is_exact: bool, frames: &mut Vec<Frame>) {
        let Some(offset) = offset else { return frames.push(self.outermost) };
        let Some(offset) = self.exits.in_body(offset, is_exact) else {
            frames.extend((!is_exact && !self.calls.is_empty()).then_some(UNKNOWN));
            return frames.push(self.outermost);
        };
        let end = offset.saturating_add(is_exact.into());
        let before = &self.table[..self.table.partition_point(|it| u64::from(it.0) < end)];
        let Some(&(_, mut position)) = before.last() else { return frames.push(self.outermost) };
        for _ in 0..=self.calls.len() {
            frames.push(position.frame);
            let Some(call) = position.call else { return };
            let outermost = Position { frame: self.outermost, call: None };
            position = self.calls.get(usize::from(call)).copied().unwrap_or(outermost);
        }
    }
}

/// Takes an unsigned LEB128 number from the front of `bytes`.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// The offsets and the `SourcePosition`s of a table of differences.
fn source_positions(heap: &mut Heap, table: u64) -> Option<Vec<(u32, u64)>> {
    let bytes = heap.bytes(table, 16)?;
    let (mut bytes, mut found) = (&bytes[..], Vec::new());
    // The function's entry has the offset -1.
    let (mut offset, mut position) = (-1i32, 0u64);
    while !bytes.is_empty() {
        // The lowest bit of the first number says whether a statement starts here, and that of the second is a sign.
        offset = offset.checked_add((varint(&mut bytes)? >> 1).try_into().ok()?)?;
        let change = varint(&mut bytes)?;
        position = position.wrapping_add((change >> 1) ^ (change & 1).wrapping_neg());
        found.push((offset.max(0) as u32, position));
    }
    Some(found)
}

/// Only the last byte of each call has a position. The rest counts as the outermost function.
fn maglev_positions(heap: &mut Heap, code: &Code, exits: &mut Exits) -> Vec<(u32, u64)> {
    let Some(calls) = exits.maglev_calls(heap, code) else { return vec![(0, UNKNOWN_CALL)] };
    calls.into_iter().flat_map(|(end, raw)| [(end.saturating_sub(1), raw), (end, 0)]).collect()
}

/// Sparkplug's table has the length of the prologue, and then that of the instructions for each bytecode.
fn baseline_positions(heap: &mut Heap, code: &Code, sizes: &[u8]) -> Option<Vec<(u32, u64)>> {
    let source = Code::of_bytecode(heap, code.data)?.table;
    let mut source = source_positions(heap, source)?.into_iter().peekable();
    let bytecode = heap.bytes(code.data, heap.layout.bytecode_start)?;
    let lengths = heap.bytes(code.table, 16)?;
    let (mut lengths, mut found) = (&lengths[..], Vec::new());
    let (mut at, mut offset) = (0, 0u32);
    while let Some(&first) = bytecode.get(at) {
        offset = offset.checked_add(varint(&mut lengths)?.try_into().ok()?)?;
        while let Some((_, position)) = source.next_if(|it| it.0 as usize <= at) {
            found.push((offset, position));
        }
        // The first four bytecodes are prefixes, which make operands 2 or 4 bytes wide.
        let scale = if first < 4 { 1 + usize::from(first & 1) } else { 0 };
        at += scale.min(1);
        let size = sizes.get(scale * sizes.len() / 3 + usize::from(*bytecode.get(at)?))?;
        at += usize::from(*size);
    }
    Some(found)
}
