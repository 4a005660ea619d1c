//! The x86-64 instructions that an [`Emulator`] follows. Any other makes the registers that it writes unknown.

use yaxpeax_x86::long_mode::{Opcode, Operand};

use super::X86_64;
use super::saved_sp::{DWARF, based, whole, written};
use super::scan::{decode, immediate, operand};
use crate::unwind::architecture::Architecture;
use crate::unwind::emulator::{Emulator, Flow};

const SP: usize = X86_64::SP as usize;
const FP: usize = X86_64::FP as usize;

fn register(operand: &Operand) -> Option<usize> {
    Some(DWARF[usize::from(whole(operand)?)].into())
}

fn address(state: &Emulator, operand: &Operand) -> Option<u64> {
    let (base, distance) = based(operand)?;
    Some(state.register(DWARF[usize::from(base)])?.wrapping_add_signed(distance))
}

fn value(state: &Emulator, operand: &Operand) -> Option<u64> {
    match (register(operand), immediate(operand)) {
        (Some(register), _) => state.registers[register],
        (_, Some(number)) => Some(number.cast_unsigned()),
        _ => state.word(address(state, operand)?),
    }
}

fn pop(state: &mut Emulator) -> Option<u64> {
    let sp = state.registers[SP]?;
    state.registers[SP] = sp.checked_add(8);
    state.word(sp)
}

pub(in crate::unwind) fn emulate(state: &mut Emulator, code: &[u8]) -> Option<Flow> {
    let (instruction, len) = decode(code)?;
    let (first, second) = (operand(&instruction, 0), operand(&instruction, 1));
    state.ip = state.ip.checked_add(len)?;
    let target = immediate(&first).map(|by| state.ip.wrapping_add_signed(by));
    let both = || value(state, &first).zip(value(state, &second));
    let result = match instruction.opcode() {
        Opcode::RETURN => return Some(Flow::Return(pop(state))),
        Opcode::CALL => return Some(state.call::<X86_64>()),
        Opcode::JMP => {
            return Some(target.map_or_else(|| Flow::Indirect(value(state, &first)), Flow::Jump));
        }
        opcode if opcode.is_jcc() => return Some(Flow::Branch(target?)),
        Opcode::HLT | Opcode::INT | Opcode::UD2 => return None,
        Opcode::PUSH | Opcode::PUSHF => {
            let (pushed, sp) = (value(state, &first), state.registers[SP]?.checked_sub(8)?);
            state.stores.push((sp, pushed));
            state.registers[SP] = Some(sp);
            return Some(Flow::Next);
        }
        Opcode::LEAVE => {
            state.registers[SP] = state.registers[FP];
            state.registers[FP] = pop(state);
            return Some(Flow::Next);
        }
        Opcode::POP | Opcode::POPF => pop(state),
        Opcode::MOV => value(state, &second),
        Opcode::LEA => address(state, &second),
        Opcode::ADD => both().map(|(left, right)| left.wrapping_add(right)),
        Opcode::SUB => both().map(|(left, right)| left.wrapping_sub(right)),
        Opcode::AND => both().map(|(left, right)| left & right),
        _ => None,
    };
    if instruction.opcode() == Opcode::MOV {
        state.stores.extend(address(state, &first).map(|address| (address, result)));
    }
    let written = written(&instruction, &first, &second);
    for (_, &number) in DWARF.iter().enumerate().filter(|(bit, _)| written >> bit & 1 != 0) {
        state.registers[usize::from(number)] = register(&first).and(result);
    }
    Some(Flow::Next)
}
