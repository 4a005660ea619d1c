//! What differs between processors.

use super::code::Text;
use super::function_analysis::FunctionAnalysis;
use super::no_cfi::FrameLayout;
use super::rule::FullRule;

/// A processor and its calling convention. Registers have their DWARF numbers.
pub(super) trait Architecture {
    /// The stack pointer.
    const SP: u8;
    /// The frame pointer. It points at the caller's frame pointer, followed by the return address.
    const FP: u8;
    /// The register in which a call leaves its return address, if it does not push it.
    const LINK: Option<u8>;
    /// The DWARF number of the instruction pointer.
    const IP: u16;
    /// The registers that survive a call, apart from the stack pointer.
    const PRESERVED: &'static [u8];
    /// The kernel's sampling number of each general register.
    const SAMPLED: &'static [u8];
    /// The kernel's sampling number of the instruction pointer.
    const SAMPLED_IP: u8;
    /// The address widths to try, widest first, on a return address that may carry a signature.
    const ADDRESS_BITS: &'static [u32];
    /// Whose extensions the unwind tables use.
    const VENDOR: gimli::Vendor;

    /// The registers that are known in a caller if they were in its callee.
    const CARRIED: u32 = {
        let (mut mask, mut index) = (1 << Self::SP, 0);
        while index < Self::PRESERVED.len() {
            mask |= 1 << Self::PRESERVED[index];
            index += 1;
        }
        mask
    };

    /// The rule for well-known code whose tables are missing or misleading.
    ///
    /// `exact` says that the address is where the thread stood, not where a call returns to.
    fn recognise(text: &Text, exact: bool) -> Option<FullRule>;

    /// Corrects a rule from a table that is known to be wrong.
    fn corrected(rule: FullRule) -> FullRule {
        rule
    }

    /// The size of the stub at a binary's entry point, if it is the kind that starts a process.
    fn start_stub_len(entry: &[u8]) -> Option<u64>;

    /// Works out from the instructions where a function with no tables keeps its return address.
    fn scan(text: &Text, exact: bool) -> FrameLayout;

    /// The same, with a second try over the longer text `far` if `near` ends before the function does.
    fn scan_further(near: &Text, _far: impl FnOnce() -> Option<Text>, exact: bool) -> FrameLayout {
        Self::scan(near, exact)
    }

    /// Whether the instruction before the address is a call.
    fn follows_call(text: &Text) -> bool;

    /// How far from the address the target lies, if the instruction before it is a direct call.
    fn direct_call(text: &Text) -> Option<i64>;

    /// Reads all of a function's instructions.
    fn analyze(code: &[u8]) -> FunctionAnalysis;

    /// Where a linker's stub at the run-time `address` finds its target, if `code` is one.
    fn stub_slot(code: &[u8], address: u64) -> Option<u64>;
}
