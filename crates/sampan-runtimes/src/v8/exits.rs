//! The exits at the end of optimized code, by which it leaves when it is deoptimized.
//!
//! Each call that may run JavaScript has a lazy exit. V8 makes the call return there if the code is given up meanwhile.

use super::code::{Code, EAGER_EXITS, EXITS_START, LAZY_EXITS, deopt_field};
use super::heap::Heap;

/// An exit is one call.
const EXIT_LEN: u64 = 4;
const MOST_CALLS: u64 = 1 << 16;

#[derive(Default)]
pub struct Exits {
    /// The offset of the first, if there is any.
    start: Option<u64>,
    /// How many come before the lazy ones.
    eager: u64,
    /// For each lazy exit, the offset that its call returns to otherwise.
    returns: Vec<u32>,
}

impl Exits {
    pub fn read(heap: &mut Heap, code: &Code) -> Option<Self> {
        let layout = heap.layout;
        let [start, eager, lazy] = [EXITS_START, EAGER_EXITS, LAZY_EXITS]
            .map(|index| heap.smi(code.data, deopt_field(layout, index)));
        let (eager, lazy) = (eager?, lazy.filter(|&count| count < MOST_CALLS)?);
        let first = code.data - 1 + deopt_field(layout, LAZY_EXITS + 1 + 3 * eager);
        let exits = heap.memory.bytes(first, 24 * lazy as usize)?;
        let returns = exits.as_chunks::<24>().0.iter();
        let returns = returns.map(|&[.., a, b, c, d]| u32::from_le_bytes([a, b, c, d])).collect();
        Some(Self { start: start.filter(|_| eager + lazy > 0), eager, returns })
    }

    pub fn bytes(&self) -> usize {
        4 * self.returns.len()
    }

    /// The offset in the code's body that `offset` stands for. `None` if it is in an exit that does not say.
    pub fn in_body(&self, offset: u64, is_exact: bool) -> Option<u64> {
        // Maglev puts the entries of its exception handlers after the exits.
        let len = EXIT_LEN * (self.eager + self.returns.len() as u64);
        let Some(start) = self.start.filter(|&start| (start..=start + len).contains(&offset))
        else {
            return Some(offset);
        };
        let index = ((offset - start) / EXIT_LEN).checked_sub(self.eager).filter(|_| !is_exact)?;
        self.returns.get(index as usize).map(|&it| it.into()).filter(|&it| it < start)
    }

    /// Maglev keeps no table of source positions. This gives the `SourcePosition` of each call that has a lazy exit,
    /// with the offset that it returns to, in their order.
    pub fn maglev_calls(&mut self, heap: &mut Heap, code: &Code) -> Option<Vec<(u32, u64)>> {
        let positions = self.relocated_positions(heap, code)?;
        // The safepoint table follows the instructions.
        let header = code.end + heap.layout.at.maglev_safepoints;
        let (count, format) =
            (heap.memory.integer(header, 4)?, heap.memory.integer(header + 4, 4)?);
        let [registers, offset, index] = [1, 4, 7].map(|shift| (format >> shift & 7) as usize);
        let len = 2 * offset + index + 1 + registers;
        let table = heap.memory.bytes(code.end + 16, len * count.min(MOST_CALLS) as usize)?;
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &it| sum << 8 | u64::from(it));
        let mut calls = Vec::new();
        for entry in table.chunks_exact(len).filter(|_| format & 1 != 0) {
            // The exit's number and its offset are stored plus 1.
            let Some(exit) = number(&entry[offset..][..index]).checked_sub(1) else { continue };
            let exit_offset = number(&entry[offset + index..][..offset]);
            (exit_offset == self.start? + EXIT_LEN * exit + 1).then_some(())?;
            let (lazy, returns) =
                (exit.checked_sub(self.eager)? as usize, number(&entry[..offset]));
            *self.returns.get_mut(lazy)? = returns as u32;
            calls.push((returns as u32, *positions.get(lazy)?));
        }
        (calls.len() == positions.len()).then_some(calls)
    }

    /// The `SourcePosition` of each lazy exit. `RelocInfo` is written backwards, so theirs lie near its start.
    fn relocated_positions(&self, heap: &mut Heap, code: &Code) -> Option<Vec<u64>> {
        let array = heap.field(code.header, 16)?;
        let records = heap.bytes(array, 16)?;
        let position = |(record, exit): (&[u8; 21], u64)| {
            let [id, call, offset] = [0, 9, 15].map(|at| {
                u32::from_be_bytes([record[at], record[at + 1], record[at + 2], record[at + 3]])
            });
            let [call, offset] = [call, offset].map(|it| u64::from(it.wrapping_add(1)));
            // The record's four parts have the same address, so three distances are 0.
            let is_record = [4, 7, 13].iter().all(|&at| record[at] == 0 && record[at + 1] & 3 == 3);
            (is_record && u64::from(id) == exit).then_some(call << 31 | offset << 1)
        };
        (0..=records.len()).find_map(|skip| {
            let records = records[skip..].as_chunks().0.get(..self.returns.len())?;
            records.iter().rev().zip(self.eager..).map(position).collect()
        })
    }
}
