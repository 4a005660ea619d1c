//! Leaves the frames of a virtual machine, such as HotSpot or V8, to a walker that knows its tables.

use sampan_data::Truncation;

use super::architecture::Architecture;
use super::rule::{End, Frame};
use super::{Code, MAX_FRAMES, Memory, Unwound};

/// A frame that may be a virtual machine's.
#[derive(Clone, Copy)]
pub struct VmFrame<'a> {
    /// Where it runs, or where its callee returns to.
    pub ip: u64,
    /// Whether `ip` is an interrupted instruction, and not a return address.
    pub is_exact: bool,
    /// Its stack pointer. On aarch64, after code without unwind tables, that may be unknown.
    pub sp: Option<u64>,
    /// Its frame pointer register, whatever that holds.
    pub fp: Option<u64>,
    /// Gives a register by its DWARF number. Only an exact frame has them all.
    pub register: &'a dyn Fn(u8) -> Option<u64>,
    /// The thread's stack at the moment of the sample.
    pub stack: &'a dyn Memory,
}

impl VmFrame<'_> {
    /// A word of the stack.
    pub fn word(&self, address: u64) -> Result<u64, Truncation> {
        /// An address this far above the stack pointer is no part of the frame.
        const MAX_FRAME: u64 = 1 << 20;
        let is_near = self.sp.is_none_or(|sp| address.wrapping_sub(sp) < MAX_FRAME);
        let missing = if is_near { Truncation::StackCopyEnded } else { Truncation::BadFrame };
        self.stack.word(address).ok_or(missing)
    }
}

/// The frame that a virtual machine's frame returns to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VmCaller {
    /// The return address.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer register.
    pub fp: Option<u64>,
}

/// What a virtual machine says of one of its frames.
pub struct VmStep<'a> {
    /// The entries that name it in a call chain, innermost first.
    pub entries: &'a [u64],
    /// Whether those say all, so that its own address is left out of the chain, unless it is the first.
    pub replaces_address: bool,
    /// Where it returns to, or why that is not known.
    pub caller: Result<VmCaller, Truncation>,
    /// If not, the caller's stack pointer may be higher than it says.
    pub has_exact_sp: bool,
}

/// Adds `frame` to `out` and moves it to its caller, if it is a virtual machine's. `address` is its entry in the chain.
pub(super) fn step<A: Architecture>(
    (frame, address): (&mut Frame, u64),
    memory: &impl Memory,
    code: &mut impl Code,
    out: &mut Unwound,
) -> Option<Result<(), End>> {
    let register = |number| frame.registers.get(number);
    let (sp, fp) = (register(A::SP), register(A::FP));
    let asked =
        VmFrame { ip: frame.ip, is_exact: frame.exact, sp, fp, register: &register, stack: memory };
    let VmStep { entries, replaces_address, caller, has_exact_sp } = code.step_vm(&asked)?;
    let own = (!replaces_address || out.chain.is_empty()).then_some(address);
    let entries = own.iter().chain(entries).take(MAX_FRAMES - out.chain.len());
    entries.for_each(|&entry| out.push::<A>(entry, frame));
    let caller = caller.and_then(|caller| {
        // Only a leaf that has its return address in a register takes no stack.
        let least = frame.registers.last(A::SP).saturating_add((!frame.exact).into());
        if caller.sp >= least { Ok(caller) } else { Err(Truncation::BadFrame) }
    });
    Some(caller.map_err(End::from).map(|VmCaller { ip, sp, fp }| {
        frame.registers.set(A::SP, sp);
        frame.registers.keep_only(u32::from(has_exact_sp) << A::SP);
        frame.registers.assign(A::FP, fp);
        (frame.ip, frame.exact, frame.slot) = (ip, false, None);
    }))
}
