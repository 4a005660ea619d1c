//! Follows the copies that assembly makes of its stack pointer before it realigns the stack.
//!
//! OpenBLAS keeps the copy in `rbx`. OpenSSL keeps it on the new stack, and loads it into a register
//! to restore the others. Both restore `rbp` with `mov`, not with `pop`.

use yaxpeax_x86::long_mode::{Instruction, Opcode, Operand, RegSpec, register_class};

use super::scan::operand;
use crate::unwind::no_cfi::SavedSp;

/// The DWARF number of each register, by its number in instructions.
pub(super) const DWARF: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const RSP: u8 = 4;
const RBP: u8 = 5;
/// `rbx`, `rbp` and `r12` to `r15`.
const PRESERVED: u16 = 0xf028;

/// What an instruction sets the stack pointer to.
pub(super) enum Restored {
    /// A position on the stack, which counts from the start of the path.
    Position(i64),
    /// A value that was saved before the start, plus this.
    Saved(SavedSp, i64),
}

/// What one path through the code has done to registers and to the stack since its start.
#[derive(Clone, Copy, Default)]
pub(super) struct Saves {
    /// A bit for each register that no longer has its first value.
    changed: u16,
    /// A bit for each word, from the first stack pointer up, that has been written.
    stored: u128,
    /// The register that holds a stack position, and that position.
    copy: Option<(u8, i64)>,
    /// The register that was last loaded from the stack, and from which position.
    load: Option<(u8, i64)>,
    /// Where `rbp` was last loaded from, counted from a register, or for `rsp` as a position.
    fp: Option<(u8, i64)>,
}

impl Saves {
    /// Takes note of `instruction`, before which the stack pointer is at the position `sp`.
    pub fn run(&mut self, instruction: &Instruction, sp: Option<i64>) {
        let (first, second) = (operand(instruction, 0), operand(instruction, 1));
        let position =
            |operand| based(operand).filter(|it| it.0 == RSP).and_then(|it| Some(sp? + it.1));
        let written = written(instruction, &first, &second);
        self.changed |= written;
        for known in [&mut self.copy, &mut self.load] {
            known.take_if(|(register, _)| written & 1 << *register != 0);
        }
        self.fp.take_if(|_| written & 1 << RBP != 0);
        match (instruction.opcode(), whole(&first)) {
            (Opcode::MOV, None) => self.stored |= position(&first).and_then(word_bit).unwrap_or(0),
            (_, Some(RSP)) => {}
            (Opcode::MOV, Some(to)) if whole(&second) == Some(RSP) => self.copy = Some(to).zip(sp),
            (Opcode::MOV, Some(RBP)) => {
                self.fp = match position(&second) {
                    Some(at) => self.is_as_at_start(at).then_some((RSP, at)),
                    None => based(&second).filter(|it| it.0 != RSP),
                }
            }
            (Opcode::MOV, Some(to)) => {
                let from = position(&second).filter(|&at| self.is_as_at_start(at));
                self.load = Some(to).zip(from).or(self.load);
            }
            _ => {}
        }
    }

    /// The position that `rbp` has been loaded from.
    pub fn loaded_fp(&self) -> Option<i64> {
        self.fp.filter(|&(base, _)| base == RSP).map(|(_, position)| position)
    }

    /// What `instruction`, which writes to the stack pointer at the position `sp`, sets it to.
    pub fn restore(&mut self, instruction: &Instruction, sp: Option<i64>) -> Option<Restored> {
        let source = operand(instruction, 1);
        let fp = self.fp.take();
        let (register, plus) = match (instruction.opcode(), whole(&source), based(&source)) {
            (Opcode::MOV, Some(register), _) => (register, 0),
            (Opcode::LEA, _, Some(sum)) => sum,
            (Opcode::MOV, _, Some((RSP, offset))) => {
                let at = Some(sp? + offset).filter(|&at| self.is_as_at_start(at))?;
                self.stored = 0;
                return Some(Restored::Saved(SavedSp::At(at.try_into().ok()?), 0));
            }
            _ => return None,
        };
        if let Some((_, position)) = self.copy.filter(|it| it.0 == register) {
            return Some(Restored::Position(position + plus));
        }
        let saved = match self.load.filter(|it| it.0 == register) {
            Some((_, position)) => SavedSp::At(position.try_into().ok()?),
            // A switch to another coroutine gets its stack pointer as an argument.
            None if PRESERVED & !self.changed & 1 << register != 0 => {
                SavedSp::In(DWARF[usize::from(register)])
            }
            None => return None,
        };
        // Positions now count from the saved value.
        self.fp = fp.filter(|it| it.0 == register).map(|(_, offset)| (RSP, offset));
        self.stored = 0;
        Some(Restored::Saved(saved, plus))
    }

    fn is_as_at_start(&self, position: i64) -> bool {
        word_bit(position).is_some_and(|bit| self.stored & bit == 0)
    }
}

fn word_bit(position: i64) -> Option<u128> {
    1_u128.checked_shl(u32::try_from(position).ok()? / 8)
}

/// The number of a 64-bit register.
pub(super) fn whole(operand: &Operand) -> Option<u8> {
    let Operand::Register { reg } = *operand else { return None };
    (reg.class() == register_class::Q).then(|| reg.num() & 15)
}

/// The register and the distance of an address that has no more to it.
pub(super) fn based(operand: &Operand) -> Option<(u8, i64)> {
    let (reg, distance) = match *operand {
        Operand::MemDeref { base } => (base, 0),
        Operand::Disp { base, disp } => (base, disp.into()),
        _ => return None,
    };
    Some((whole(&Operand::Register { reg })?, distance))
}

/// A bit for each general register that `instruction` may change.
pub(super) fn written(instruction: &Instruction, first: &Operand, second: &Operand) -> u16 {
    let bit = |operand: &Operand| match *operand {
        Operand::Register { reg } => general(reg).map_or(0, |number| 1 << number),
        _ => 0,
    };
    match instruction.opcode() {
        Opcode::CMP | Opcode::TEST | Opcode::PUSH => 0,
        Opcode::CALL | Opcode::SYSCALL | Opcode::MOVS | Opcode::STOS | Opcode::LODS => {
            !(PRESERVED | 1 << RSP)
        }
        Opcode::CPUID | Opcode::RDTSC | Opcode::MUL | Opcode::DIV | Opcode::IDIV => 0xf,
        Opcode::XCHG | Opcode::XADD | Opcode::MULX => bit(first) | bit(second),
        _ => bit(first),
    }
}

/// The number of the 64-bit register that `reg` is a part of.
fn general(reg: RegSpec) -> Option<u8> {
    match reg.class() {
        register_class::Q | register_class::D | register_class::W | register_class::RB => {
            Some(reg.num() & 15)
        }
        // `ah` to `bh` follow `al` to `bl`.
        register_class::B => Some(reg.num() & 3),
        _ => None,
    }
}
