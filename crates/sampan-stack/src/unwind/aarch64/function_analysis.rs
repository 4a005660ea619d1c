//! Reads an aarch64 function from start to end, for where it goes.

use super::instructions;
use super::scan::{is_hint, signed};
use crate::unwind::function_analysis::FunctionAnalysis;

/// A frame's size is left open: nearly every function here saves its caller's frame pointer.
pub(super) fn analyze(code: &[u8]) -> FunctionAnalysis {
    let mut analysis = FunctionAnalysis::default();
    for (at, instruction) in (0..).step_by(4).zip(instructions(code)) {
        let target = |shift, bits| at + 4 * signed(instruction, shift, bits);
        match instruction >> 24 {
            0x94..=0x97 => analysis.calls.push((at as u64 + 4, target(0, 26))),
            0x14..=0x17 => analysis.exits.push(target(0, 26)),
            // `b.cond`, `cbz` and `cbnz`.
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => analysis.exits.push(target(5, 19)),
            // `br`.
            _ => analysis.has_indirect_jump |= instruction & 0xffff_fc1f == 0xd61f_0000,
        }
    }
    analysis
}

/// The slot that `adrp x16, PAGE; ldr x17, [x16, OFFSET]` at `address` reads.
pub(super) fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    let mut stub =
        (address..=u64::MAX).step_by(4).zip(instructions(code)).filter(|word| !is_hint(word.1));
    let ((at, page), (_, load)) = (stub.next()?, stub.next()?);
    if page & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = signed(page, 5, 19) << 2 | i64::from(page >> 29 & 3);
    (at & !0xfff).wrapping_add_signed(pages << 12).checked_add(u64::from(load >> 10 & 0xfff) * 8)
}
