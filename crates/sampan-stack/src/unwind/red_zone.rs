//! Steps through x86-64 assembly that keeps its caller's stack pointer below its own, where the kernel copies nothing.
//!
//! OpenSSL's SHA-512 for AVX2 does that in its main loop. The frame still has the word that it was copied from.

use super::architecture::Architecture;
use super::call_targets::{CallMatch, CallTargetSearch};
use super::code::function_at;
use super::rule::{Cfa, Frame, FullRule};
use super::{Code, Memory, Unwinder};

/// No such frame is larger, with the gap that aligns it.
const LARGEST_FRAME: u64 = 4096;

impl FullRule {
    /// Whether the CFA is `[rsp - N] + 8`: `DW_OP_breg7`, `DW_OP_deref` and `DW_OP_plus_uconst`.
    pub(super) fn reads_red_zone(&self) -> bool {
        matches!(&self.cfa, Cfa::Expression(code) if matches!(code[..], [0x77, 0x40..0x80, 6, 0x23, 8]))
    }
}

impl Unwinder {
    /// The same rule with the CFA at a fixed distance, if the frame points to exactly one return address of a call that
    /// leads to its function.
    #[cold]
    pub(super) fn without_red_zone<A: Architecture>(
        &mut self,
        rule: FullRule,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<FullRule> {
        let (sp, function) = (frame.registers.get(A::SP)?, Some(function_at(frame.ip, code)?));
        let (mut found, mut end) = (None, sp.checked_add(LARGEST_FRAME)?);
        for at in (sp..end).step_by(8) {
            let Some(saved) = memory.word(at).filter(|&saved| at < saved && saved < end) else {
                continue;
            };
            let is_call = |ip| {
                CallTargetSearch::default().check_call::<A>(ip, function, &mut self.analyses, code)
                    == CallMatch::Confirmed
            };
            if memory.word(saved).is_some_and(is_call) {
                found.replace(saved).is_none_or(|other| other == saved).then_some(())?;
                end = saved + 1;
            }
        }
        Some(FullRule { cfa: Cfa::Offset(A::SP, (found? + 8 - sp) as i64), ..rule })
    }
}
