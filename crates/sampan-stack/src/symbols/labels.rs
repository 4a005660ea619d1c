//! Tells an assembler's labels within a function from those that start one.
//!
//! Both are local symbols with no type and no size, so only their names and the code can tell.

use rustc_hash::FxHashSet;

use crate::disassembly::Instruction;
use crate::elf::Svma;

/// Whether no function is called `name`: NASM's `f.loop` and `..@3.skip`, GNU's `.L3`, and Arm's
/// mapping symbols `$x` and `$d`.
pub(super) fn is_inner_by_name(name: &[u8]) -> bool {
    name.contains(&b'.') || matches!(name, b"$x" | b"$d")
}

/// Those of the sorted `labels` that start a function. `code` starts with one, or at the first label.
///
/// A label is a part of the function before it if nothing calls it, and that function jumps to it
/// or runs into it as into a loop.
pub(super) fn function_starts(labels: &[Svma], code: &[Instruction]) -> Vec<Svma> {
    let targets = |of_calls: bool| -> FxHashSet<Svma> {
        code.iter().filter(|it| it.is_call() == of_calls).filter_map(|it| it.target).collect()
    };
    let (called, jumped_to) = (targets(true), targets(false));
    let mut inner = FxHashSet::default();
    // The jumps of the function so far, and whether it runs into the next instruction.
    let (mut own_jumps, mut runs_on) = (FxHashSet::default(), false);
    for (index, instruction) in code.iter().enumerate() {
        let here = instruction.address;
        let is_reached = own_jumps.contains(&here) || runs_on && jumped_to.contains(&here);
        let is_label = labels.binary_search(&here).is_ok();
        if is_label && is_reached && !called.contains(&here) {
            inner.insert(here);
        } else if is_label {
            own_jumps.clear();
        }
        runs_on = (runs_on || is_reached || is_label || index == 0) && instruction.may_run_on();
        own_jumps.extend(instruction.target.filter(|_| !instruction.is_call()));
    }
    labels.iter().copied().filter(|label| !inner.contains(label)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction takes one byte, and a `:` before it is a label.
    fn starts(listing: &str) -> Vec<u64> {
        let (mut labels, mut code) = (Vec::new(), Vec::new());
        for (address, line) in (0..).map(Svma).zip(listing.split("; ")) {
            labels.extend(line.starts_with(':').then_some(address));
            let text = line.trim_start_matches(':').to_owned();
            let target = text.split_once(' ').map(|(_, target)| Svma(target.parse().unwrap()));
            code.push(Instruction { address, size: 1, text, target });
        }
        function_starts(&labels, &code).iter().map(|start| start.0).collect()
    }

    #[test]
    fn loops_and_branches_are_parts_of_their_function() {
        assert_eq!(starts("push; :dec; jz 4; jmp 1; :ret"), []);
        assert_eq!(starts(":mov; :subs; b.ne 1; ret"), [0]);
    }

    #[test]
    fn helpers_are_functions_of_their_own() {
        assert_eq!(starts("call 2; ret; :dec; :jnz 3; ret"), [2]);
        // One that starts with its loop, after padding, and one after a call that never returns.
        assert_eq!(starts("ret; nop; :dec; jnz 2; call 99; :ret"), [2, 5]);
        // A tail call passes over another function.
        assert_eq!(starts("jmp 2; :ret; :ret"), [1, 2]);
    }
}
