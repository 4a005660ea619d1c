//! Follows x86-64 instructions to a return, to learn where the return address lies.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use super::X86_64;
use super::flow::LONGEST_INSTRUCTION;
use super::saved_sp::{Restored, Saves};
use crate::unwind::architecture::Architecture;
use crate::unwind::code::Text;
use crate::unwind::no_cfi::{FrameLayout, SavedSp};

/// The most instructions followed, over all paths, in the first try and in the second.
pub(super) const NEAR: usize = 600;
pub(super) const FAR: usize = 24_000;
/// The length of `mov rbp, rsp`.
const MOV_LEN: i64 = 3;

pub(super) fn decode(bytes: &[u8]) -> Option<(Instruction, u64)> {
    let instruction = InstDecoder::default().decode_slice(bytes).ok()?;
    Some((instruction, instruction.len().to_const()))
}

pub(super) fn is_call_of_len(bytes: &[u8], len: u64) -> bool {
    decode(bytes).is_some_and(|(call, found)| call.opcode() == Opcode::CALL && found == len)
}

pub(super) fn end_of_first_call(bytes: &[u8]) -> Option<u64> {
    let mut end = 0;
    loop {
        let (instruction, len) = decode(bytes.get(end as usize..)?)?;
        end += len;
        if instruction.opcode() == Opcode::CALL {
            return Some(end);
        }
    }
}

/// One way through the code. Stack positions count from the stack pointer at its start.
#[derive(Clone, Copy, Default)]
struct Path {
    at: i64,
    sp: i64,
    /// Where `rbp` was popped from, if it was pushed before the start.
    popped_fp: Option<i64>,
    /// Where `rbp` was pushed to since the start.
    pushed_fp: Option<i64>,
    /// The stack pointer at the latest call.
    call_sp: Option<i64>,
    /// The stack pointer has been rounded down, so `sp` says nothing.
    realigned: bool,
    /// The register that the previous instruction added another to.
    summed: Option<RegSpec>,
    /// The stack pointer has been restored from here, and positions now count from that value.
    anchor: Option<SavedSp>,
    saves: Saves,
}

enum Outcome {
    Next,
    /// Goes on, and may also jump by this much.
    Branch(i64),
    /// Leaves by a jump that cannot be followed, such as a tail call.
    Leaves {
        is_direct: bool,
    },
    Found(FrameLayout),
    Lost,
}

/// The places in a text at which an instruction has been followed.
struct Seen<'a> {
    text: &'a Text,
    /// A bit for each place, by how many bytes remain there.
    bits: Vec<u64>,
    count: usize,
}

impl<'a> Seen<'a> {
    fn new(text: &'a Text) -> Self {
        Self { text, bits: vec![0; text.len() / 64 + 1], count: 0 }
    }

    /// Says whether the place is new. All places outside the text count as one.
    fn insert(&mut self, at: i64) -> bool {
        let place = self.text.at(at).len();
        let (word, bit) = (&mut self.bits[place / 64], 1 << (place % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        self.count += usize::from(is_new);
        is_new
    }
}

/// What following at most `most` instructions showed.
pub(super) enum Scanned {
    Found(FrameLayout),
    /// No path reached a return. The layout is unknown, or assumes that a jump is a tail call.
    Assumed {
        layout: FrameLayout,
        was_cut_short: bool,
    },
}

pub(super) fn scan(text: &Text, exact: bool, most: usize) -> Scanned {
    let summed = decode(text.at(-3)).filter(|&(_, len)| len == 3).and_then(|(add, _)| sum(&add));
    let mut paths = vec![Path { call_sp: (!exact).then_some(0), summed, ..Path::default() }];
    let mut seen = Seen::new(text);
    let (mut tail_call, mut left_text) = (None, false);
    while let Some(mut path) = paths.pop() {
        while seen.count < most && seen.insert(path.at) {
            let Some((instruction, len)) = decode(text.at(path.at)) else {
                left_text |= text.at(path.at + LONGEST_INSTRUCTION as i64).is_empty();
                break;
            };
            path.at += len as i64;
            match path.run(&instruction, text) {
                Outcome::Next => {}
                Outcome::Branch(by) => paths.push(Path { at: path.at + by, ..path }),
                Outcome::Found(layout) => return Scanned::Found(layout),
                Outcome::Leaves { is_direct } => {
                    left_text |= is_direct;
                    tail_call = tail_call.or(path.returns_from(path.sp));
                    break;
                }
                Outcome::Lost => break,
            }
        }
    }
    let layout = tail_call.unwrap_or(FrameLayout::Unknown);
    Scanned::Assumed { layout, was_cut_short: left_text || seen.count >= most }
}

impl Path {
    /// The layout of a frame with its return address at `slot`, unless that cannot be.
    fn returns_from(&self, slot: i64) -> Option<FrameLayout> {
        // A function that calls has a frame. A path without one has run past a call that never
        // returns, into the next function.
        if self.realigned || self.call_sp.is_some_and(|sp| slot <= sp) {
            return None;
        }
        let fp = self.popped_fp.or(self.saves.loaded_fp());
        let Some(saved_sp) = self.anchor else {
            let fp = fp.map(u32::try_from).transpose().ok()?;
            return Some(FrameLayout::OnStack { return_address: slot.try_into().ok()?, fp });
        };
        let fp = fp.map(i16::try_from).transpose().ok()?;
        Some(FrameLayout::Realigned { saved_sp, return_address: slot.try_into().ok()?, fp })
    }

    /// The stack position, if it counts from the start.
    fn position(&self) -> Option<i64> {
        (!self.realigned && self.anchor.is_none()).then_some(self.sp)
    }

    /// Follows an instruction that loads the stack pointer.
    fn restore(&mut self, instruction: &Instruction) -> Option<()> {
        self.anchor.is_none().then_some(())?;
        match self.saves.restore(instruction, self.position())? {
            Restored::Position(sp) => self.sp = sp,
            Restored::Saved(anchor, sp) => {
                (self.anchor, self.sp) = (Some(anchor), sp);
                (self.call_sp, self.popped_fp, self.pushed_fp) = (None, None, None);
            }
        }
        self.realigned = false;
        Some(())
    }

    fn run(&mut self, instruction: &Instruction, text: &Text) -> Outcome {
        let operand = |index| operand(instruction, index);
        let first = operand(0);
        let (rsp, rbp) = (RegSpec::rsp(), RegSpec::rbp());
        let found = |layout: Option<FrameLayout>| layout.map_or(Outcome::Lost, Outcome::Found);
        let summed = std::mem::replace(&mut self.summed, sum(instruction));
        self.saves.run(instruction, (!self.realigned).then_some(self.sp));
        match instruction.opcode() {
            Opcode::RETURN => return found(self.returns_from(self.sp)),
            Opcode::CALL => self.call_sp = Some(self.sp),
            Opcode::JMP => match immediate(&first) {
                Some(by) if !text.at(self.at + by).is_empty() => self.at += by,
                // A `switch` jumps by a table of offsets or addresses, and its cases come next.
                None if summed.is_some_and(|reg| is(&first, reg)) => {}
                None if matches!(first, Operand::MemIndexScaleDisp { scale: 8, .. }) => {}
                by => return Outcome::Leaves { is_direct: by.is_some() },
            },
            opcode if opcode.is_jcc() => {
                return immediate(&first).map_or(Outcome::Lost, Outcome::Branch);
            }
            Opcode::HLT | Opcode::INT | Opcode::UD2 | Opcode::ENTER => return Outcome::Lost,
            Opcode::PUSH | Opcode::PUSHF => {
                self.sp -= 8;
                if is(&first, rbp) {
                    // A later push passes its new value as an argument.
                    self.pushed_fp.get_or_insert(self.sp);
                }
            }
            Opcode::POP | Opcode::POPF if !is(&first, rsp) => {
                if is(&first, rbp) && self.pushed_fp.take() != Some(self.sp) {
                    self.popped_fp = Some(self.sp);
                }
                self.sp += 8;
            }
            // The prologue is still to come, or half done.
            Opcode::MOV if is(&first, rbp) && is(&operand(1), rsp) => {
                let is_late = self.call_sp.is_some();
                let saved = 8 * pushes_before(text, self.at - MOV_LEN - 1);
                let layout =
                    self.returns_from(self.sp + 8 + saved).unwrap_or(FrameLayout::Realigning);
                return found((!is_late).then_some(layout));
            }
            Opcode::MOV if is(&first, rbp) => match operand(1) {
                // V8 leaves a frame so, and then adds to the stack pointer.
                Operand::MemDeref { base } | Operand::Disp { base, disp: 0 } if base == rbp => {
                    return Outcome::Found(FrameLayout::FramePointer);
                }
                _ => {}
            },
            Opcode::LEAVE => return Outcome::Found(FrameLayout::FramePointer),
            Opcode::CMP | Opcode::TEST => {}
            opcode if is(&first, rsp) => match (opcode, immediate(&operand(1)), operand(1)) {
                (Opcode::ADD, Some(bytes), _) => self.sp += bytes,
                (Opcode::SUB, Some(bytes), _) => self.sp -= bytes,
                (Opcode::LEA, _, Operand::Disp { base, disp }) if base == rsp => {
                    self.sp += i64::from(disp);
                }
                (Opcode::MOV, _, Operand::Register { reg: base })
                | (Opcode::LEA, _, Operand::Disp { base, .. })
                    if base == rbp =>
                {
                    let layout = (opcode == Opcode::MOV).then(|| pops_beyond_fp(text.at(self.at)));
                    return Outcome::Found(layout.flatten().unwrap_or(FrameLayout::FramePointer));
                }
                (Opcode::AND, Some(_), _) => self.realigned = true,
                // The end of a frame that gcc realigned.
                (Opcode::LEA, _, Operand::Disp { disp: -8 | -16, .. }) => {
                    let has_left = self.popped_fp.is_none() && self.call_sp.is_none();
                    return found(has_left.then_some(FrameLayout::Realigning));
                }
                _ if self.restore(instruction).is_some() => {}
                _ => return Outcome::Lost,
            },
            _ => {}
        }
        Outcome::Next
    }
}

/// How many preserved registers are pushed just before the `push rbp` at `at`. BLAKE3's assembly pushes five.
fn pushes_before(text: &Text, mut at: i64) -> i64 {
    if text.at(at).first() != Some(&0x55) {
        return 0;
    }
    let mut count = 0;
    loop {
        at -= match text.at(at - 2) {
            [0x41, 0x54..=0x57, ..] => 2,
            [_, 0x53, ..] => 1,
            _ => return count,
        };
        count += 1;
    }
}

/// The layout of a frame whose stack pointer has just been set to `rbp`, if `code` pops more than `rbp` and returns.
fn pops_beyond_fp(code: &[u8]) -> Option<FrameLayout> {
    let (mut code, mut return_address) = (code.strip_prefix(&[0x5d])?, 8);
    while let [0x41, 0x5c..=0x5f, rest @ ..] | [0x5b, rest @ ..] = code {
        (code, return_address) = (rest, return_address + 8);
    }
    let layout =
        FrameLayout::Realigned { saved_sp: SavedSp::In(X86_64::FP), return_address, fp: Some(0) };
    (return_address > 8 && code.first() == Some(&0xc3)).then_some(layout)
}

/// The register that `instruction` adds another to.
fn sum(instruction: &Instruction) -> Option<RegSpec> {
    let is_add = instruction.opcode() == Opcode::ADD;
    match is_add.then(|| (instruction.operand(0), instruction.operand(1)))? {
        (Operand::Register { reg }, Operand::Register { .. }) => Some(reg),
        _ => None,
    }
}

/// `Operand::Nothing` if the instruction has fewer operands.
pub(super) fn operand(instruction: &Instruction, index: u8) -> Operand {
    if index < instruction.operand_count() { instruction.operand(index) } else { Operand::Nothing }
}

pub(super) fn is(operand: &Operand, reg: RegSpec) -> bool {
    *operand == Operand::Register { reg }
}

pub(super) fn immediate(operand: &Operand) -> Option<i64> {
    match *operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm.into()),
        Operand::ImmediateI64 { imm } => i32::try_from(imm).ok().map(i64::from),
        _ => None,
    }
}
