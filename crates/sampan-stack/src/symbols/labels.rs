//! Tells an assembler's labels within a function from those that start one.
//!
//! Both are local symbols with no type and no size, so only their names and the code can tell.

use std::collections::BTreeMap;

use bytes::Bytes;
use rustc_hash::FxHashSet;

use crate::disassembly::Instruction;
use crate::elf::Svma;

/// What a label's symbol says of it, the surest start of a function first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// It is global, or has a function's type.
    Function,
    /// It starts a function, unless the function before it leads to it.
    Either,
    /// It starts one only if it is called.
    Inner,
}

/// The kind of an untyped local label. `earlier` has the names of the labels before it.
pub(super) fn kind_by_name(name: &[u8], earlier: &FxHashSet<Bytes>) -> Kind {
    match name.split(|&byte| byte == b'.').next() {
        // GNU's `.L3`, NASM's `..@3.skip`, and Arm's mark of data within code.
        Some(b"" | b"$d") => Kind::Inner,
        // Arm's mark of code starts each object file too.
        Some(b"$x") => Kind::Either,
        // NASM's `f.loop`.
        Some(outer) if outer != name && earlier.contains(outer) => Kind::Inner,
        _ => Kind::Either,
    }
}

/// Those of `labels` that start a function, given the `code` that they lie in.
///
/// The function before a label leads to it if it jumps there, or runs into it as into a loop.
pub(super) fn function_starts(labels: &BTreeMap<Svma, Kind>, code: &[Instruction]) -> Vec<Svma> {
    let targets = |of_calls: bool| -> FxHashSet<Svma> {
        code.iter().filter(|it| it.is_call() == of_calls).filter_map(|it| it.target).collect()
    };
    let (called, jumped_to) = (targets(true), targets(false));
    let starts = |at: Svma, kind, is_reached: bool| match kind {
        Kind::Function => true,
        Kind::Either => called.contains(&at) || !is_reached,
        Kind::Inner => called.contains(&at),
    };
    let mut reached = FxHashSet::default();
    // The jumps of the function so far, and whether it runs into the next instruction.
    let (mut own_jumps, mut runs_on) = (FxHashSet::default(), false);
    for instruction in code {
        let here = instruction.address;
        let is_reached = own_jumps.contains(&here) || runs_on && jumped_to.contains(&here);
        let kind = labels.get(&here);
        reached.extend(kind.filter(|_| is_reached).map(|_| here));
        if kind.is_some_and(|&kind| starts(here, kind, is_reached)) {
            own_jumps = FxHashSet::default();
        }
        runs_on = (runs_on || is_reached || kind.is_some()) && instruction.may_run_on();
        own_jumps.extend(instruction.target.filter(|_| !instruction.is_call()));
    }
    let labels = labels.iter().filter(|&(&at, &kind)| starts(at, kind, reached.contains(&at)));
    labels.map(|(&at, _)| at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction takes one byte. Before it, `!`, `:` and `.` are labels of each kind.
    fn starts(listing: &str) -> Vec<u64> {
        let (mut labels, mut code) = (BTreeMap::new(), Vec::new());
        for (address, line) in (0..).map(Svma).zip(listing.split("; ")) {
            let kinds = [('!', Kind::Function), (':', Kind::Either), ('.', Kind::Inner)];
            let kind = kinds.iter().find(|(sign, _)| line.starts_with(*sign));
            labels.extend(kind.map(|&(_, kind)| (address, kind)));
            let text = line.trim_start_matches(['!', ':', '.']).to_owned();
            let target = text.split_once(' ').map(|(_, target)| Svma(target.parse().unwrap()));
            code.push(Instruction { address, size: 1, text, target });
        }
        function_starts(&labels, &code).iter().map(|start| start.0).collect()
    }

    #[test]
    fn loops_and_branches_are_parts_of_their_function() {
        assert_eq!(starts("!push; :dec; jz 4; jmp 1; :ret; .ret"), [0]);
        assert_eq!(starts(":mov; :subs; b.ne 1; ret"), [0]);
    }

    #[test]
    fn helpers_are_functions_of_their_own() {
        assert_eq!(starts("!call 2; ret; :dec; :jnz 3; ret"), [0, 2]);
        // One that starts with its loop, after padding, and one after a call that never returns.
        assert_eq!(starts("!ret; nop; :dec; jnz 2; call 99; :ret"), [0, 2, 5]);
        // A tail call passes over another function.
        assert_eq!(starts("!jmp 2; :ret; :ret"), [0, 1, 2]);
        // A later function calls what the first one jumps to, and what it names as its own.
        assert_eq!(starts("!jmp 1; :ret; .ret; !call 1; call 2; ret"), [0, 1, 2, 3]);
    }

    #[test]
    fn a_dot_makes_a_label_inner_only_after_the_name_of_an_earlier_one() {
        let earlier = FxHashSet::from_iter([Bytes::from("f")]);
        for name in ["f.loop", "..@3.skip", ".L3", "$d", "$d.1"] {
            assert_eq!(kind_by_name(name.as_bytes(), &earlier), Kind::Inner, "{name}");
        }
        for name in ["f", "mul.avx", "$x", "$x.1"] {
            assert_eq!(kind_by_name(name.as_bytes(), &earlier), Kind::Either, "{name}");
        }
    }
}
