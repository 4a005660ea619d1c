//! Where x86-64 instructions pass control, one at a time and in a whole binary.

use yaxpeax_x86::long_mode::Opcode;

use super::scan::{decode, immediate};
use crate::elf::{Elf, Svma};

/// The most bytes of one instruction.
pub(in crate::unwind) const LONGEST_INSTRUCTION: u64 = 15;

/// How much code is read at once for a [`CallIndex`], and in all.
const PIECE: u64 = 1 << 20;
const MOST_CODE: u64 = 1 << 29;
/// The most entries of an index.
const MOST_BRANCHES: usize = 1 << 23;

/// What follows an instruction. A target is `None` if it is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::unwind) enum Flow {
    Next,
    Call(Option<u64>),
    Jump(Option<u64>),
    /// It jumps, or goes on to the next.
    Branch(u64),
    Return,
}

/// The flow of the instruction in `bytes` that lies at `address`, and the address after it.
pub(in crate::unwind) fn flow(bytes: &[u8], address: u64) -> Option<(Flow, u64)> {
    let (instruction, len) = decode(bytes)?;
    let next = address.wrapping_add(len);
    let target = || Some(next.wrapping_add_signed(immediate(&instruction.operand(0))?));
    let flow = match instruction.opcode() {
        Opcode::CALL => Flow::Call(target()),
        Opcode::JMP => Flow::Jump(target()),
        Opcode::RETURN => Flow::Return,
        opcode if opcode.is_jcc() => Flow::Branch(target()?),
        _ => Flow::Next,
    };
    Some((flow, next))
}

/// The slot that the instruction which ends at `end` reads, if it is `call *DISTANCE(%rip)`.
pub(in crate::unwind) fn called_slot(bytes: &[u8], end: u64) -> Option<u64> {
    let [0xff, 0x15, distance @ ..] = *bytes.first_chunk::<6>()? else { return None };
    Some(end.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

/// The address that the instruction at `address` loads, if it is `lea DISTANCE(%rip), REGISTER`.
pub(in crate::unwind) fn loaded_address(bytes: &[u8], address: u64) -> Option<u64> {
    let [0x48 | 0x4c, 0x8d, mode, distance @ ..] = *bytes.first_chunk::<7>()? else { return None };
    let next = address.wrapping_add(7);
    (mode & 0xc7 == 0x05).then(|| next.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

/// The places in a binary that look like a `call` or `jmp` with a 32-bit distance, by their target.
///
/// Nothing is decoded, so some lie in the middle of other instructions.
#[derive(Default)]
pub(in crate::unwind) struct CallIndex {
    /// Targets and places count from here.
    base: u64,
    branches: Vec<(u32, u32)>,
}

impl CallIndex {
    pub fn read(elf: &Elf) -> Self {
        let segments = elf.load_segments().filter(|segment| segment.executable);
        let Some(code) = segments.max_by_key(|segment| segment.file_size) else {
            return Self::default();
        };
        let (base, size, mut branches) =
            (code.address.0, code.file_size.min(MOST_CODE), Vec::new());
        for start in (0..size).step_by(PIECE as usize) {
            let Some(bytes) = elf.bytes_at(Svma(base.wrapping_add(start)), PIECE + 4) else {
                break;
            };
            let found = memchr::memchr2_iter(0xe8, 0xe9, &bytes).filter_map(|at| {
                let distance = i32::from_le_bytes(*bytes[at + 1..].first_chunk()?);
                let place = start + at as u64;
                let target = (place + 5).checked_add_signed(distance.into())?;
                (target < size).then_some((target as u32, place as u32))
            });
            branches.extend(found.take(MOST_BRANCHES - branches.len()));
        }
        branches.sort_unstable();
        Self { base, branches }
    }

    /// The places that may call `target`, or jump there.
    pub fn sources(&self, target: Svma) -> impl Iterator<Item = Svma> {
        let target = target.0.wrapping_sub(self.base);
        let first = self.branches.partition_point(|it| u64::from(it.0) < target);
        let own = self.branches[first..].iter().take_while(move |it| u64::from(it.0) == target);
        own.map(|it| Svma(self.base.wrapping_add(it.1.into())))
    }
}
