//! Reads the parked goroutines of a program that goes on running.

use sampan_capture::Memory;

use super::{G_M, G_SCHED_PC, G_SCHED_SP, G_STACK_HI, functions, operand};
use crate::{Goroutine, Program};

const MOST_GOROUTINES: u64 = 1 << 20;
/// The most bytes of one stack, and of all.
const LONGEST_STACK: u64 = 256 << 10;
const MOST_BYTES: u64 = 256 << 20;
/// How often a goroutine that changes meanwhile is read.
const READINGS: usize = 3;
/// This much of a `g` includes `trackingSeq`, which counts how often it has stopped running.
const G_LEN: usize = 256;
/// How far `atomicstatus` and `goid` lie before `waitreason`.
const STATUS_BEFORE: usize = 32;
const ID_BEFORE: usize = 24;
/// `_Gwaiting`, and the bit `_Gscan`.
const WAITING: u32 = 4;
const SCANNED: u32 = 0x1000;
const LONGEST_REASON: u64 = 64;

/// Where the runtime keeps its goroutines.
pub(super) struct Goroutines {
    allglen: u64,
    allgptr: u64,
    /// The offset of `g.waitreason`, and the address of `waitReasonStrings`.
    wait_reason: usize,
    reasons: u64,
}

/// The addresses that the instructions with this opcode and a 64-bit register name, relative to `rip`.
fn addresses(start: u64, code: &[u8], opcode: u8) -> impl Iterator<Item = u64> {
    (0..code.len()).filter_map(move |at| match &code[at..] {
        [0x48 | 0x4c, own, operands, rest @ ..] if *own == opcode && operands & 0xc7 == 5 => {
            Some(start.wrapping_add(at as u64 + 7).wrapping_add(operand(rest)?))
        }
        _ => None,
    })
}

/// Each load with this opcode of a far field of the structure in `rax`, with its place in `code` and the field's offset.
fn fields(code: &[u8], opcode: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    (0..code.len()).filter_map(move |at| {
        let (_, rest) =
            code[at..].strip_prefix(opcode)?.split_first().filter(|(it, _)| *it & 0xc7 == 0x80)?;
        Some((at, operand(rest)? as usize))
    })
}

fn word(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
}

impl Goroutines {
    /// From the code that prints the goroutines of a program which crashes, and so is in every program.
    pub(super) fn find(program: &Program) -> Option<Self> {
        const MOV: u8 = 0x8b;
        const LEA: u8 = 0x8d;
        const MOVZX: &[u8] = &[0x0f, 0xb6];
        // The first is usually inlined into the second.
        let lists = ["runtime.atomicAllG", "runtime.forEachGRace"];
        let (start, code) = lists.into_iter().find_map(|name| functions(program, name).next())?;
        let [allglen, allgptr] = Vec::from_iter(addresses(start, &code, MOV)).try_into().ok()?;
        let (start, code) = functions(program, "runtime.goroutineheader").next()?;
        let has_status = |reason: usize| {
            fields(&code, &[MOV]).any(|(_, it)| it.wrapping_add(STATUS_BEFORE) == reason)
        };
        let is_reason = |&(_, offset): &(usize, usize)| {
            (STATUS_BEFORE..G_LEN).contains(&offset) && has_status(offset)
        };
        let (at, wait_reason) = fields(&code, MOVZX).find(is_reason)?;
        // `shl REGISTER, 4` makes the index into the table, whose address is taken next.
        let at = (at..code.len())
            .find(|&at| matches!(code[at..], [0x48 | 0x49, 0xc1, 0xe0..=0xe7, 4, ..]))?;
        let reasons = addresses(start.wrapping_add(at as u64), &code[at..], LEA).next()?;
        Some(Self { allglen, allgptr, wait_reason, reasons })
    }

    /// See [`Runtime::parked_goroutines`](crate::Runtime::parked_goroutines).
    pub(super) fn read(
        &self,
        memory: &mut dyn Memory,
        bias: u64,
        found: &mut dyn FnMut(Goroutine),
    ) -> bool {
        // The runtime stores a longer list before its length.
        let Some(count) = memory.integer(self.allglen.wrapping_add(bias), 8) else { return false };
        let list = memory.integer(self.allgptr.wrapping_add(bias), 8);
        let len = 8 * count.min(MOST_GOROUTINES) as usize;
        let Some(list) = list.and_then(|list| memory.bytes(list, len)) else { return false };
        let mut budget = MOST_BYTES;
        for &g in list.as_chunks().0 {
            let mut readings = (0..READINGS)
                .map_while(|_| self.read_one(memory, u64::from_le_bytes(g), bias, &mut budget));
            readings.find_map(|steady| steady).into_iter().for_each(&mut *found);
            if budget == 0 {
                return false;
            }
        }
        count <= MOST_GOROUTINES
    }

    /// `None` unless it is parked, and `Some(None)` if it has woken or its stack has moved meanwhile.
    fn read_one(
        &self,
        memory: &mut dyn Memory,
        g: u64,
        bias: u64,
        budget: &mut u64,
    ) -> Option<Option<Goroutine>> {
        let before = memory.bytes(g, G_LEN)?;
        let field = |offset| word(&before, offset);
        let status = field((self.wait_reason - STATUS_BEFORE) as u64)? as u32;
        let (sp, top) = (field(G_SCHED_SP)?, field(G_STACK_HI)?);
        // One that works for the collector counts as waiting too, but has a thread.
        (status & !SCANNED == WAITING && field(G_M)? == 0 && (field(0)?..top).contains(&sp))
            .then_some(())?;
        let len = (top - sp).min(LONGEST_STACK);
        *budget = budget.saturating_sub(len);
        let stack = memory.bytes(sp, len as usize);
        let Some(stack) = stack.filter(|_| memory.bytes(g, G_LEN).as_ref() == Some(&before)) else {
            return Some(None);
        };
        let (id, ip) = (field((self.wait_reason - ID_BEFORE) as u64)?, field(G_SCHED_PC)?);
        let entry =
            self.reasons.wrapping_add(bias).wrapping_add(16 * u64::from(before[self.wait_reason]));
        let reason = memory.bytes(entry, 16).and_then(|entry| {
            let len = word(&entry, 8).filter(|len| (1..=LONGEST_REASON).contains(len))?;
            String::from_utf8(memory.bytes(word(&entry, 0)?, len as usize)?).ok()
        });
        Some(Some(Goroutine { id, reason, ip, sp, stack }))
    }
}

#[cfg(test)]
mod tests {
    use sampan_capture::Segments;

    use super::*;

    const G: u64 = 0x2000;
    const STACK: u64 = 0x3000;
    const TRACKING_SEQ: usize = 189;

    /// A goroutine that runs and parks again at the same place during each of the first readings of its stack.
    struct Restless(Segments, usize);

    impl Memory for Restless {
        fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
            if address == STACK && self.1 > 0 {
                self.1 -= 1;
                self.0.0[0].1[TRACKING_SEQ] += 1;
            }
            self.0.read(address, bytes)
        }
    }

    fn ids(status: u64, m: u64, wakes: usize) -> Vec<u64> {
        let mut g = [0; G_LEN / 8];
        (g[0], g[1], g[6], g[7], g[18], g[19]) = (STACK, STACK + 64, m, STACK, status, 7);
        let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let segments = vec![(G, bytes(&g)), (STACK, vec![0; 64]), (0x1000, bytes(&[1, 0x1010, G]))];
        let goroutines =
            Goroutines { allglen: 0x1000, allgptr: 0x1008, wait_reason: 176, reasons: 0 };
        let mut ids = Vec::new();
        assert!(
            goroutines.read(&mut Restless(Segments(segments), wakes), 0, &mut |it| ids.push(it.id))
        );
        ids
    }

    #[test]
    fn a_goroutine_counts_only_if_it_stays_parked_while_its_stack_is_read() {
        assert_eq!([ids(4, 0, 0), ids(0x1004, 0, 0), ids(4, 0, READINGS - 1)], [[7]; 3]);
        assert_eq!([ids(4, 0, READINGS), ids(2, 0, 0), ids(4, 0x5000, 0)], [[0; 0]; 3]);
    }
}
