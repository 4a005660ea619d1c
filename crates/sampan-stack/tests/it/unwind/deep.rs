//! Stacks that no single copy holds: joined from earlier samples, or completed by captured pieces.

use sampan_data::StackQuality::{self, Complete, Inferred, Truncated};
use sampan_data::{Arch, Tid, Truncation};
use sampan_stack::unwind::{Registers, StackCopy, StackStitcher, Unwinder, Unwound};

use super::{Process, SP, bytes};

const RBX: u32 = 1;
const IP: u32 = 8;
const COPY: usize = 65528;
const CUT: StackQuality = Truncated(Truncation::StackCopyEnded);
const THREAD: Tid = Tid::new(7);

struct Recording {
    code: Process,
    unwinder: Unwinder,
    stitcher: StackStitcher,
    /// The value of a preserved register, and of every local variable.
    register: u64,
    locals: u64,
}

impl Recording {
    fn new() -> Self {
        Self {
            code: Process::assemble(Arch::X86_64, include_str!("x86_64.s")),
            unwinder: Unwinder::new(),
            stitcher: StackStitcher::new(),
            register: 0,
            locals: 0,
        }
    }

    /// The chain and the whole stack of a leaf below `depth` frames of `words` each.
    fn thread(&self, outer: &str, inner: &str, words: usize, depth: usize) -> (Vec<u64>, Vec<u8>) {
        let [leaf, inner, outer, root] = ["leaf", inner, outer, "root"].map(|at| self.code.at(at));
        let mut frame = vec![self.locals; words];
        frame[0] = inner;
        let stack = [frame.repeat(depth), vec![outer, root]].concat();
        ([vec![leaf], vec![inner; depth], vec![outer, root]].concat(), bytes(&stack))
    }

    /// Samples a thread. Whatever is found must be true.
    fn sample(&mut self, (chain, stack): (Vec<u64>, Vec<u8>)) -> StackQuality {
        let (sp, copy) = (SP - stack.len() as u64, &stack[..stack.len().min(COPY)]);
        let registers = [(IP, chain[0]), (RBX, self.register)];
        let mut out = self.code.unwind_with(&mut self.unwinder, &registers, sp, copy);
        self.stitcher.join(THREAD, &mut out, &StackCopy::new(sp, copy));
        assert!(if out.quality == CUT {
            chain.starts_with(&out.chain)
        } else {
            chain == out.chain
        });
        out.quality
    }

    /// Samples a recursion `depth` KiB deep.
    fn recursion(&mut self, outer: &str, depth: usize) -> StackQuality {
        let thread = self.thread(outer, "step_return", 128, depth);
        self.sample(thread)
    }

    fn giant(&self, outer: &str) -> (Vec<u64>, Vec<u8>) {
        self.thread(outer, "giant_return", 16384, 1)
    }
}

fn joins_follow_a_descent_that_overlaps_earlier_samples() {
    let mut recording = Recording::new();
    let qualities =
        [100, 60, 100, 150, 400, 200].map(|depth| recording.recursion("from_first", depth));
    assert_eq!(qualities, [CUT, Complete, Inferred, Inferred, CUT, Inferred]);
}

fn a_recursion_seen_under_two_callers_is_not_joined() {
    let mut recording = Recording::new();
    recording.recursion("from_first", 60);
    recording.recursion("from_second", 60);
    assert_eq!(recording.recursion("from_first", 100), CUT);
}

fn frames_with_other_registers_or_variables_are_not_joined() {
    for (register, locals) in [(1, 0), (0, 1)] {
        let mut recording = Recording::new();
        recording.recursion("from_first", 60);
        (recording.register, recording.locals) = (register, locals);
        assert_eq!(recording.recursion("from_second", 100), CUT);
        recording.recursion("from_second", 60);
        assert_eq!(recording.recursion("from_second", 100), Inferred);
    }
}

fn a_sample_in_code_without_tables_does_not_spoil_later_joins() {
    let mut recording = Recording::new();
    recording.register = 5;
    recording.recursion("from_first", 60);
    let mut in_bare_code = recording.thread("from_first", "step_return", 128, 60);
    in_bare_code.0[0] = recording.code.at("bare_ret");
    assert_eq!(recording.sample(in_bare_code), Complete);
    assert_eq!(recording.recursion("from_first", 100), Inferred);
}

fn a_stack_is_not_joined_to_that_of_a_forgotten_thread() {
    let mut recording = Recording::new();
    recording.recursion("from_first", 60);
    recording.stitcher.forget(THREAD);
    assert_eq!(recording.recursion("from_second", 100), CUT);
}

fn a_walk_names_the_address_that_it_lacks_and_a_piece_there_completes_it() {
    let mut recording = Recording::new();
    let (chain, stack) = recording.giant("from_first");
    let sp = SP - stack.len() as u64;
    let cut =
        recording.code.unwind_with(&mut recording.unwinder, &[(IP, chain[0])], sp, &stack[..COPY]);
    assert_eq!((cut.quality, cut.missed), (CUT, Some(SP - 16)));

    let registers = Registers::from_sample(
        Arch::X86_64,
        &Registers::sampled_ip_and_sp(Arch::X86_64, chain[0], sp),
    );
    let (pieces, mut whole) = ([(SP - 64, &stack[stack.len() - 64..])], Unwound::default());
    let memory = StackCopy::new(sp, &stack[..COPY]).with_pieces(&pieces);
    recording.unwinder.unwind(&registers, &memory, &mut &recording.code, &mut whole);
    assert_eq!((whole.quality, whole.missed, whole.chain), (Complete, None, chain));
}

sampan_testkit::tests![
    joins_follow_a_descent_that_overlaps_earlier_samples,
    a_recursion_seen_under_two_callers_is_not_joined,
    frames_with_other_registers_or_variables_are_not_joined,
    a_sample_in_code_without_tables_does_not_spoil_later_joins,
    a_stack_is_not_joined_to_that_of_a_forgotten_thread,
    a_walk_names_the_address_that_it_lacks_and_a_piece_there_completes_it,
];
