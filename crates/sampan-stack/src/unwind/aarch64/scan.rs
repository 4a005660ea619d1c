//! Follows aarch64 instructions, to learn whether the link register holds the return address.

use super::instructions;
use crate::unwind::code::Text;
use crate::unwind::no_cfi::FrameLayout;

/// The most instructions followed, over all paths.
const MAX_INSTRUCTIONS: usize = 600;

const FP: u32 = 29;
const LR: u32 = 30;
const SP: u32 = 31;

/// `nop`, `bti`, `paciasp` and their like.
pub(super) fn is_hint(instruction: u32) -> bool {
    instruction & 0xffff_f01f == 0xd503_201f
}

/// `bl`, `blr` and its authenticating forms.
pub(super) fn is_call(instruction: u32) -> bool {
    instruction & 0xfc00_0000 == 0x9400_0000 || instruction & 0xfeff_f000 == 0xd63f_0000
}

/// `br`, `ret` and their authenticating forms.
fn is_indirect_exit(instruction: u32) -> bool {
    matches!(instruction & 0xfeff_f000, 0xd61f_0000 | 0xd65f_0000)
}

/// `b`, `br` or `ret`, after which the next instruction does not run.
pub(super) fn is_jump(instruction: u32) -> bool {
    instruction & 0xfc00_0000 == 0x1400_0000 || is_indirect_exit(instruction)
}

/// The signed field of `len` bits from bit `low`.
pub(super) fn signed(instruction: u32, low: u32, len: u32) -> i64 {
    ((instruction << (32 - low - len)).cast_signed() >> (32 - len)).into()
}

/// The distance of a conditional branch.
fn branch(instruction: u32) -> Option<i64> {
    match instruction >> 24 {
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Some(4 * signed(instruction, 5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Some(4 * signed(instruction, 5, 14)),
        _ => None,
    }
}

/// A load or store of one or two 64-bit general registers.
struct Transfer {
    is_load: bool,
    moves_link: bool,
    /// What is added to the base register.
    write_back: i64,
}

fn transfer(instruction: u32) -> Option<Transfer> {
    let is_load = instruction >> 22 & 1 == 1;
    let is_link = |low: u32| instruction >> low & 31 == LR;
    let (moves_link, write_back) = match instruction >> 23 {
        0x152 => (is_link(0) || is_link(10), 0),
        0x151 | 0x153 => (is_link(0) || is_link(10), 8 * signed(instruction, 15, 7)),
        0x1f0 if instruction & 0x20_0400 == 0x400 => (is_link(0), signed(instruction, 12, 9)),
        0x1f0 | 0x1f2 => (is_link(0), 0),
        _ => return None,
    };
    Some(Transfer { is_load, moves_link, write_back })
}

pub(super) fn scan(text: &Text) -> FrameLayout {
    let mut paths = vec![(0, 0)];
    let mut seen = rustc_hash::FxHashSet::default();
    let mut tail_call = None;
    while let Some((mut at, mut sp)) = paths.pop() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(at) {
            let Some(instruction) = instructions(text.at(at)).next() else { break };
            let (target, base) = (instruction & 31, instruction >> 5 & 31);
            let leaves = FrameLayout::InLink { size: u32::try_from(sp).ok() };
            let mut next = at + 4;
            if is_call(instruction) {
                return FrameLayout::FramePointer;
            } else if is_indirect_exit(instruction) {
                if instruction >> 22 & 1 == 1 {
                    return leaves;
                }
                tail_call = tail_call.or(Some(leaves));
                break;
            } else if is_jump(instruction) {
                next = at + 4 * signed(instruction, 0, 26);
                if text.at(next).is_empty() {
                    tail_call = tail_call.or(Some(leaves));
                }
            } else if let Some(by) = branch(instruction) {
                paths.push((at + by, sp));
            } else if let Some(transfer) = transfer(instruction).filter(|_| base == SP) {
                match transfer {
                    Transfer { moves_link: true, is_load: true, .. } => {
                        return FrameLayout::FramePointer;
                    }
                    Transfer { moves_link: true, .. } => return FrameLayout::InLink { size: None },
                    Transfer { write_back, .. } => sp += write_back,
                }
            } else if instruction & 0xbf80_0000 == 0x9100_0000 {
                // `add` or `sub` of a constant, which is also how `mov` reaches the stack pointer.
                let amount = i64::from(instruction >> 10 & 0xfff) << (12 * (instruction >> 22 & 1));
                match (target, base) {
                    (FP, SP) => return FrameLayout::InLink { size: None },
                    (SP, FP) => return FrameLayout::FramePointer,
                    (SP, SP) if instruction >> 30 & 1 == 1 => sp -= amount,
                    (SP, SP) => sp += amount,
                    _ => {}
                }
            }
            at = next;
        }
    }
    tail_call.unwrap_or(FrameLayout::Unknown)
}
