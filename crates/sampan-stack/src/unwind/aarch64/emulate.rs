//! The aarch64 instructions that an [`Emulator`] follows. Any other makes the register that it may write unknown.

use super::Aarch64;
use crate::unwind::emulator::{Emulator, Flow};

/// As an operand it is the stack pointer or zero, by the instruction.
const LAST: usize = 31;

pub(in crate::unwind) fn emulate(state: &mut Emulator, code: &[u8]) -> Option<Flow> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let bits = |from: u32, count: u32| u64::from(word >> from & ((1 << count) - 1));
    let signed = |from: u32, count: u32| (bits(from, count) << (64 - count)) as i64 >> (64 - count);
    let [to, base, second, other] = [0, 5, 10, 16].map(|from| bits(from, 5) as usize);
    let (is, here) = (|mask: u32, pattern: u32| word & mask == pattern, state.ip);
    let target = |from, count| here.wrapping_add_signed(4 * signed(from, count));
    let sum = |left: Option<u64>, right: Option<u64>| {
        Some(left?.wrapping_add(if bits(30, 1) == 0 { right? } else { right?.wrapping_neg() }))
    };
    state.ip = here.checked_add(4)?;
    let registers = &mut state.registers;
    match () {
        () if word >> 16 == 0 || is(0xff00_0000, 0xd400_0000) => return None,
        () if is(0xfc00_0000, 0x1400_0000) => return Some(Flow::Jump(target(0, 26))),
        () if is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000) => {
            return Some(state.call::<Aarch64>());
        }
        () if is(0xffff_fc1f, 0xd61f_0000) => return Some(Flow::Indirect(registers[base])),
        () if is(0xffff_fc1f, 0xd65f_0000) => return Some(Flow::Return(registers[base])),
        // b.cond, cbz and cbnz; tbz and tbnz
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            return Some(Flow::Branch(target(5, 19)));
        }
        () if is(0x7e00_0000, 0x3600_0000) => return Some(Flow::Branch(target(5, 14))),
        // add and sub, of an immediate and of an extended register
        () if is(0xbf80_0000, 0x9100_0000) => {
            registers[to] = sum(registers[base], Some(bits(10, 12) << (12 * bits(22, 1))));
        }
        () if is(0xbfe0_0000, 0x8b20_0000) => {
            registers[to] = sum(registers[base], registers[other].map(|it| it << bits(10, 3)));
        }
        // and with -16
        () if is(0xffff_fc00, 0x927c_ec00) => registers[to] = registers[base].map(|it| it & !15),
        // mov, of a register and of an immediate
        () if is(0xffe0_ffe0, 0xaa00_03e0) && to != LAST && other != LAST => {
            registers[to] = registers[other];
        }
        () if is(0xff80_0000, 0xd280_0000) && to != LAST => {
            registers[to] = Some(bits(5, 16) << (16 * bits(21, 2)));
        }
        // ldp and stp
        () if is(0x3a00_0000, 0x2800_0000) => {
            let is_vector = bits(26, 1) == 1;
            let size = if is_vector { 4 << bits(30, 2) } else { 4 << bits(31, 1) };
            let operands = [to, second].map(|it| (!is_vector).then_some(it));
            let access = (size * signed(15, 7), bits(23, 2), bits(22, 1) == 1, size == 8);
            transfer(state, &operands, base, access);
        }
        // ldr and str with a scaled offset; with an unscaled one, or an index
        () if is(0x3b00_0000, 0x3900_0000) || is(0x3b20_0000, 0x3800_0000) => {
            let (offset, mode) = match bits(24, 1) {
                1 => ((bits(10, 12) << bits(30, 2)) as i64, 0),
                _ => (signed(12, 9), bits(10, 2)),
            };
            let access = (offset, mode, bits(22, 2) != 0, bits(30, 2) == 3);
            transfer(state, &[(bits(26, 1) == 0).then_some(to)], base, access);
        }
        // ld1 and st1 with a post-index
        () if is(0xbe80_0000, 0x0c80_0000) => registers[base] = None,
        // Loads and stores of vectors, and hints, change no general register.
        () if is(0x0e00_0000, 0x0c00_0000) || to == LAST => {}
        () => registers[to] = None,
    }
    Some(Flow::Next)
}

/// A load or a store. Its `mode` is 1 for a post-index and 3 for a pre-index.
fn transfer(
    state: &mut Emulator,
    operands: &[Option<usize>],
    base: usize,
    (offset, mode, is_load, is_word): (i64, u64, bool, bool),
) {
    let before = state.registers[base];
    let after = before.map(|it| it.wrapping_add_signed(offset));
    let start = if mode == 1 { before } else { after }.filter(|_| is_word);
    for (index, &operand) in (0..).zip(operands) {
        let address = start.map(|start| start.wrapping_add(8 * index));
        match operand.filter(|&it| it != LAST) {
            Some(to) if is_load => state.registers[to] = address.and_then(|it| state.word(it)),
            _ if is_load => {}
            from => {
                state.stores.extend(address.map(|at| (at, from.and_then(|it| state.registers[it]))))
            }
        }
    }
    if mode & 1 == 1 {
        state.registers[base] = after;
    }
}
