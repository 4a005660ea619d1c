//! Steps through the code of a JIT whose runtime tells what its frames look like. Such code has no frame pointer, and
//! its jumps lead through stubs that no scan of its instructions can follow.

use std::ops::Range;

use super::architecture::Architecture;
use super::cache::{Callee, Rule};
use super::rule::Frame;
use super::{Code, Memory, Unwinder};

/// How many more words a stub, or the preparation of a call, may have pushed.
const MOST_PUSHED: u64 = 4;

/// The frame of some JIT code, and where its caller must be.
pub struct JitFrame {
    /// What it looks like.
    pub layout: JitLayout,
    /// The run-time addresses of the runtime's own code.
    pub callers: Range<u64>,
}

/// What the frame of JIT code looks like.
pub enum JitLayout {
    /// Its return address lies this far above the stack pointer, and it leaves the frame pointer alone.
    ReturnAddressAt(u64),
    /// It is that of the function at these run-time addresses, which has jumped to the JIT code.
    SameAs(Range<u64>),
}

impl Unwinder {
    /// Moves `frame`, which is in JIT code, to its caller, if `code` knows how and the stack bears that out.
    pub(super) fn step_known_jit<A: Architecture>(
        &mut self,
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<()> {
        let JitFrame { layout, callers } =
            code.jit_frame(frame.ip).filter(|_| A::LINK.is_none())?;
        let (sp, generation) = (frame.registers.get(A::SP)?, code.generation());
        for pushed in (0..=MOST_PUSHED).map(|words| 8 * words) {
            let mut caller = frame.clone();
            caller.registers.set(A::SP, sp.checked_add(pushed)?);
            match &layout {
                JitLayout::ReturnAddressAt(offset) => {
                    let slot = sp.checked_add(pushed + offset)?;
                    (caller.ip, caller.exact, caller.slot) =
                        (memory.word(slot)?, false, Some(slot));
                    caller.registers.keep_only(1 << A::FP);
                    caller.registers.set(A::SP, slot.checked_add(8)?);
                }
                JitLayout::SameAs(function) => {
                    // Any one address may lie in an epilogue, where the frame is smaller.
                    let quarters = (1..4).map(|quarter| {
                        function.start + (function.end - function.start) / 4 * quarter
                    });
                    let rules = quarters.filter_map(|at| {
                        match self.cache.rule::<A>(at, true, generation, code) {
                            Rule::Compact(rule) => Some(*rule),
                            _ => None,
                        }
                    });
                    rules
                        .max_by_key(|rule| rule.cfa::<A>(&caller).ok())?
                        .step::<A>(&mut caller, memory)
                        .ok()?;
                }
            }
            if callers.contains(&caller.ip)
                && self.cache.callee::<A>(caller.ip, code) == Callee::OfBinary
            {
                *frame = caller;
                return Some(());
            }
        }
        None
    }
}
