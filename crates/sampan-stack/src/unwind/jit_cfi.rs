//! Steps through generated code by the CFI that its runtime has put in a jitdump.

use std::ops::Range;

use bytes::Bytes;

use super::architecture::Architecture;
use super::cache::Callee;
use super::rule::Frame;
use super::tables::EhFrames;
use super::{Code, Memory, Unwinder};
use crate::elf::Svma;

/// The `.eh_frame` of one generated function.
pub struct JitCfi {
    frames: EhFrames,
    /// Where the function first lay.
    start: u64,
}

impl JitCfi {
    /// The table is written as if it followed the function at `addresses`, at a multiple of 8 bytes from its start.
    pub(crate) fn new(eh_frame: Bytes, addresses: Range<u64>) -> Option<Self> {
        let Range { start, end } = addresses;
        let address = start.checked_add((end - start).checked_next_multiple_of(8)?)?;
        Some(Self { frames: EhFrames::at(eh_frame, address), start })
    }
}

impl Unwinder {
    /// Moves `frame`, which is in JIT code, to its caller, if the code has CFI and that leads to a return address.
    ///
    /// The rule is not cached, since other code can take the address without a new mapping.
    pub(super) fn step_jit_cfi<A: Architecture>(
        &mut self,
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<()> {
        let (cfi, offset) = code.jit_cfi(frame.ip - u64::from(!frame.exact))?;
        let address = Svma(cfi.start.checked_add(offset)?);
        let (rule, _) = cfi.frames.rule::<A>(address, &mut self.cache.context)?;
        let mut caller = frame.clone();
        rule.step::<A>(&mut caller, memory).ok()?;
        (!rule.signal && self.cache.callee::<A>(caller.ip, code) != Callee::None)
            .then(|| *frame = caller)
    }
}
