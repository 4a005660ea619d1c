//! Stacks that no single copy holds: joined from earlier samples, or bridged from the live stack.

use sampan_data::StackQuality::{self, Complete, Inferred, Truncated};
use sampan_data::{Arch, Tid, Truncation};
use sampan_stack::unwind::{LiveStackExtender, StackCopy, StackStitcher, Unwinder};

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
    extender: LiveStackExtender,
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
            extender: LiveStackExtender::new(),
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

    /// Samples a thread while its live stack is `live`. Whatever is found must be true.
    fn sample(&mut self, (chain, stack): (Vec<u64>, Vec<u8>), live: &[u8]) -> StackQuality {
        let (sp, copy) = (SP - stack.len() as u64, &stack[..stack.len().min(COPY)]);
        let registers = [(IP, chain[0]), (RBX, self.register)];
        let mut out = self.code.unwind_with(&mut self.unwinder, &registers, sp, copy);
        self.stitcher.join(THREAD, &mut out, &StackCopy::new(sp, copy));
        let live = StackCopy::new(SP - live.len() as u64, live);
        self.extender.extend(THREAD, &mut out, &live, &mut self.unwinder, &mut &self.code);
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
        let live = thread.1.clone();
        self.sample(thread, &live)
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
    assert_eq!(recording.sample(in_bare_code, &[]), Complete);
    assert_eq!(recording.recursion("from_first", 100), Inferred);
}

fn a_stack_is_not_joined_to_that_of_a_forgotten_thread() {
    let mut recording = Recording::new();
    recording.recursion("from_first", 60);
    recording.stitcher.forget(THREAD);
    assert_eq!(recording.recursion("from_second", 100), CUT);
}

fn the_live_stack_gives_a_giant_frames_callers_during_its_call_and_just_after() {
    let mut recording = Recording::new();
    let thread = recording.giant("from_first");
    assert_eq!(recording.sample(thread.clone(), &[]), CUT);
    assert_eq!(recording.sample(thread.clone(), &thread.1), Inferred);
    assert_eq!(recording.sample(thread, &[]), Inferred);
}

fn the_live_stack_is_not_used_if_it_shows_a_call_of_another_function() {
    let mut recording = Recording::new();
    let (_, moved_on) = recording.giant("from_other_call");
    assert_eq!(recording.sample(recording.giant("from_first"), &moved_on), CUT);
}

fn the_live_stack_is_not_used_for_a_giant_frame_seen_under_two_callers() {
    let mut recording = Recording::new();
    let [first, second] = ["from_first", "from_second"].map(|outer| recording.giant(outer));
    assert_eq!(recording.sample(first.clone(), &first.1), Inferred);
    assert_eq!(recording.sample(first.clone(), &second.1), CUT);
    assert_eq!(recording.sample(second, &first.1), CUT);
}

sampan_testkit::tests![
    joins_follow_a_descent_that_overlaps_earlier_samples,
    a_recursion_seen_under_two_callers_is_not_joined,
    frames_with_other_registers_or_variables_are_not_joined,
    a_sample_in_code_without_tables_does_not_spoil_later_joins,
    a_stack_is_not_joined_to_that_of_a_forgotten_thread,
    the_live_stack_gives_a_giant_frames_callers_during_its_call_and_just_after,
    the_live_stack_is_not_used_if_it_shows_a_call_of_another_function,
    the_live_stack_is_not_used_for_a_giant_frame_seen_under_two_callers,
];
