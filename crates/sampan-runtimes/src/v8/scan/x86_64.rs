//! On x86-64, V8 moves a return address through registers and along the stack, so each value is traced.

use rustc_hash::FxHashSet;
use sampan_capture::Memory;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec, register_class};

use super::{FrameState, Kind, Origin};

/// `mov r12, [rbp - 32]` and `mov r9d, [rbp - 36]`.
pub const LOADS_BYTECODE: [u8; 8] = [0x4c, 0x8b, 0x65, 0xe0, 0x44, 0x8b, 0x4d, 0xdc];

/// By the registers' numbers in instructions.
const DWARF: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const RBP: usize = 5;

/// One way through the code. A value that was computed on it is `None`.
#[derive(Clone)]
struct Path {
    at: u64,
    /// It counts from the stack pointer at the start.
    sp: i32,
    registers: [Option<Origin>; 16],
    /// What has been written to the stack, the latest last.
    written: Vec<(i32, Option<Origin>)>,
    /// Whether the rest of the stack is as it was at the start.
    knows_stack: bool,
    has_called: bool,
    /// Whether the previous instruction added two registers, as for a jump table.
    has_added: bool,
}

enum Outcome {
    Next,
    Branch(u64),
    /// A jump by a table, whose cases mostly come next.
    Switch,
    Ends(FrameState),
}

fn decode(code: &mut dyn Memory, at: u64) -> Option<(Instruction, u64)> {
    let mut bytes = [0; 15];
    let len = code.read(at, &mut bytes);
    let instruction = InstDecoder::default().decode_slice(&bytes[..len]).ok()?;
    Some((instruction, at.wrapping_add(instruction.len().to_const())))
}

pub fn scan(
    code: &mut dyn Memory,
    (ip, is_exact): (u64, bool),
    kind: Kind,
    most: usize,
) -> FrameState {
    if let Kind::Baseline(mut at) = kind {
        while let Some((_, next)) =
            decode(code, at).filter(|it| at < ip && it.0.opcode() != Opcode::CALL)
        {
            at = next;
        }
        let entered = FrameState::Frameless { return_address: Origin::Stack(0), fp: None };
        return if at == ip { entered } else { FrameState::Framed };
    }
    // Code without a frame calls only the write barrier and the like, and does so directly.
    if !is_exact && code.integer(ip.wrapping_sub(5), 1) != Some(0xe8) {
        return FrameState::Framed;
    }
    let registers = DWARF.map(|number| Some(Origin::Register(number)));
    let has_added = decode(code, ip.wrapping_sub(3)).is_some_and(|it| it.1 == ip && is_sum(&it.0));
    let (written, knows_stack, has_called) = (Vec::new(), true, false);
    let mut paths =
        vec![Path { at: ip, sp: 0, registers, written, knows_stack, has_called, has_added }];
    let (mut seen, mut likely) = (FxHashSet::default(), FrameState::Unknown);
    while let Some(mut path) = paths.pop() {
        while seen.len() < most && seen.insert(path.at) {
            let Some((instruction, next)) = decode(code, path.at) else { break };
            path.at = next;
            match path.run(&instruction) {
                Outcome::Next if path.has_called && kind == Kind::Function => {
                    return FrameState::Framed;
                }
                Outcome::Next => {}
                Outcome::Branch(at) => paths.push(Path { at, ..path.clone() }),
                Outcome::Switch => {
                    paths.insert(0, path);
                    break;
                }
                Outcome::Ends(FrameState::Unknown) => break,
                Outcome::Ends(FrameState::Frameless { fp: Some(_), .. }) if !is_exact => {
                    return FrameState::Framed;
                }
                // A callee may have popped arguments, so another path is better.
                Outcome::Ends(state @ FrameState::Frameless { .. }) if path.has_called => {
                    likely = state;
                    break;
                }
                Outcome::Ends(state) => return state,
            }
        }
    }
    likely
}

fn is_sum(instruction: &Instruction) -> bool {
    instruction.opcode() == Opcode::ADD
        && [0, 1].iter().all(|&it| matches!(instruction.operand(it), Operand::Register { .. }))
}

fn immediate(operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm),
        Operand::ImmediateI64 { imm } => imm.try_into().ok(),
        _ => None,
    }
}

/// The displacement of an operand in memory that has only the register `wanted`.
fn from(wanted: RegSpec, operand: &Operand) -> Option<i32> {
    match *operand {
        Operand::MemDeref { base } if base == wanted => Some(0),
        Operand::Disp { base, disp } if base == wanted => Some(disp),
        _ => None,
    }
}

/// The base of an operand in memory that has an index too.
fn indexed(operand: &Operand) -> Option<RegSpec> {
    match *operand {
        Operand::MemBaseIndexScale { base, .. } | Operand::MemBaseIndexScaleDisp { base, .. } => {
            Some(base)
        }
        _ => None,
    }
}

impl Path {
    fn slot(&self, offset: i32) -> Option<Origin> {
        let at = self.sp.wrapping_add(offset);
        let written = self.written.iter().rfind(|it| it.0 == at).map(|it| it.1);
        written.unwrap_or(self.knows_stack.then_some(Origin::Stack(at)))
    }

    fn get(&self, operand: &Operand) -> Option<Origin> {
        match *operand {
            Operand::Register { reg } if reg.class() == register_class::Q => {
                self.registers[usize::from(reg.num() & 15)]
            }
            _ => self.slot(from(RegSpec::rsp(), operand)?),
        }
    }

    fn set(&mut self, operand: &Operand, value: Option<Origin>) {
        if let Operand::Register { reg } = *operand {
            if reg == RegSpec::rsp() {
                self.forget_stack();
            } else if [register_class::Q, register_class::D].contains(&reg.class()) {
                self.registers[usize::from(reg.num() & 15)] = value;
            }
        } else if let Some(offset) = from(RegSpec::rsp(), operand) {
            self.written.push((self.sp.wrapping_add(offset), value));
        } else if indexed(operand) == Some(RegSpec::rsp()) {
            self.forget_stack();
        }
    }

    fn forget_stack(&mut self) {
        self.written.clear();
        self.knows_stack = false;
    }

    /// The state, given where the return address and the caller's frame pointer are by now.
    fn ends(return_address: Option<Origin>, fp: Option<Origin>) -> Outcome {
        Outcome::Ends(match (return_address, fp) {
            (Some(return_address), Some(Origin::Stack(fp))) => {
                FrameState::Frameless { return_address, fp: Some(fp) }
            }
            (Some(return_address), Some(Origin::Register(number))) if number == DWARF[RBP] => {
                FrameState::Frameless { return_address, fp: None }
            }
            _ => FrameState::Unknown,
        })
    }

    fn run(&mut self, instruction: &Instruction) -> Outcome {
        let [first, second] = [0, 1].map(|index| {
            if index < instruction.operand_count() {
                instruction.operand(index)
            } else {
                Operand::Nothing
            }
        });
        let [rsp, rbp] = [RegSpec::rsp(), RegSpec::rbp()].map(|reg| Operand::Register { reg });
        let has_added = std::mem::replace(&mut self.has_added, is_sum(instruction));
        let target = immediate(&first).map(|by| self.at.wrapping_add_signed(by.into()));
        match instruction.opcode() {
            Opcode::JMP if target.is_some() => self.at = target.unwrap_or(0),
            Opcode::JMP if has_added || indexed(&first).is_some() => return Outcome::Switch,
            Opcode::JMP | Opcode::RETURN => return Self::ends(self.slot(0), self.registers[RBP]),
            opcode if opcode.is_jcc() => return target.map_or(Outcome::Next, Outcome::Branch),
            Opcode::INT | Opcode::UD2 | Opcode::HLT => return Outcome::Ends(FrameState::Unknown),
            Opcode::CALL => {
                self.has_called = true;
                let fp = self.registers[RBP];
                self.registers = [None; 16];
                self.registers[RBP] = fp;
            }
            Opcode::LEAVE => return Outcome::Ends(FrameState::Framed),
            // A tail call leaves a frame by `mov rbp, [rbp]`.
            Opcode::MOV
                if first == rsp && second == rbp
                    || first == rbp && from(RegSpec::rbp(), &second) == Some(0) =>
            {
                return Outcome::Ends(FrameState::Framed);
            }
            // The prologue has yet to set the frame pointer, so the caller's is still in its register.
            Opcode::MOV if first == rbp && second == rsp => {
                return Self::ends(self.slot(8), self.registers[RBP]);
            }
            Opcode::MOV => self.set(&first, self.get(&second)),
            Opcode::PUSH | Opcode::PUSHF => {
                let value = self.get(&first);
                self.sp = self.sp.wrapping_sub(8);
                self.written.push((self.sp, value));
            }
            Opcode::POP | Opcode::POPF => {
                let value = self.slot(0);
                self.sp = self.sp.wrapping_add(8);
                self.set(&first, value);
            }
            Opcode::CMP | Opcode::TEST | Opcode::NOP => {}
            opcode => {
                let change = match opcode {
                    Opcode::ADD => immediate(&second),
                    Opcode::SUB => immediate(&second).map(i32::wrapping_neg),
                    Opcode::LEA => from(RegSpec::rsp(), &second),
                    _ => None,
                };
                match change.filter(|_| first == rsp) {
                    Some(change) => self.sp = self.sp.wrapping_add(change),
                    None => self.set(&first, None),
                }
            }
        }
        Outcome::Next
    }
}
