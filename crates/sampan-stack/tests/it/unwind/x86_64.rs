//! x86-64 frames of each kind.

use sampan_data::StackQuality::{Complete, Truncated};
use sampan_data::{Arch, Truncation};
use sampan_stack::elf::Svma;
use sampan_stack::unwind::{
    MAX_FRAMES, Registers, StackCopy, UNKNOWN_CALLER, Unwinder, Unwound, sample_mask,
};

use super::{GENERATED, Process, SP, UNOPENED};

const RAX: u32 = 0;
const RBX: u32 = 1;
const RBP: u32 = 6;
const IP: u32 = 8;

fn process() -> Process {
    Process::assemble(Arch::X86_64, include_str!("x86_64.s"))
}

fn a_register_restored_by_one_frame_locates_the_next() {
    let code = process();
    let [leaf, caller, root] = ["leaf_body", "rbx_frame_return", "root"].map(|name| code.at(name));
    let stack = [SP + 32, caller, 0, 0, 0, root];
    assert_eq!(code.unwind(&[(IP, leaf), (RBX, 1)], &stack), (vec![leaf, caller, root], Complete));
}

fn a_popped_register_keeps_its_value() {
    let code = process();
    let [leaf, caller, root] = ["leaf_ret", "rbx_frame_return", "root"].map(|name| code.at(name));
    let unwound = code.unwind(&[(IP, leaf), (RBX, SP + 24)], &[caller, 0, 0, 0, root]);
    assert_eq!(unwound, (vec![leaf, caller, root], Complete));
}

fn a_signal_frame_gives_the_interrupted_instruction_and_registers() {
    let code = process();
    let [leaf, trampoline, interrupted, root] =
        ["leaf", "sigreturn", "rbx_frame_return", "root"].map(|name| code.at(name));
    let mut stack = [0; 32];
    stack[0] = trampoline;
    // The context starts at word 1, and has rbx, rsp and rip as its 11th, 15th and 16th registers.
    (stack[6 + 11], stack[6 + 15], stack[6 + 16]) = (SP + 8 * 30, SP + 8 * 28, interrupted);
    stack[31] = root;
    let expected = vec![leaf, trampoline + 1, interrupted + 1, root];
    assert_eq!(code.unwind(&[(IP, leaf)], &stack), (expected, Complete));
}

fn code_without_tables_is_unwound_at_every_instruction() {
    let code = process();
    let (root, fp) = (code.at("root"), SP + 0x1000);
    // A stale return address lies at the top of the finished frame.
    let stale = code.at("rbx_frame_return");
    let states: [(&str, u64, &[u64]); 5] = [
        ("bare", fp, &[root]),
        ("bare_pushed", fp, &[fp, root]),
        ("bare_body", SP + 16, &[stale, 0, fp, root]),
        ("bare_pop", SP, &[fp, root]),
        ("bare_ret", fp, &[root]),
    ];
    for (label, rbp, stack) in states {
        let ip = code.at(label);
        assert_eq!(
            code.unwind(&[(IP, ip), (RBP, rbp)], stack),
            (vec![ip, root], Complete),
            "{label}"
        );
    }
}

fn generated_code_is_unwound_in_its_prologue_and_body() {
    let code = process();
    let (ip, root, fp) = (GENERATED + 1, code.at("root"), SP + 0x1000);
    for (rbp, stack) in [(fp, &[root][..]), (fp, &[fp, root]), (SP + 8, &[7, fp, root])] {
        assert_eq!(code.unwind(&[(IP, ip), (RBP, rbp)], stack), (vec![ip, root], Complete));
    }
}

fn generated_code_without_its_frame_does_not_skip_a_generated_caller() {
    let code = process();
    let (ip, caller, root) = (GENERATED + 1, GENERATED + 0x100, code.at("root"));
    let unwound = code.unwind(&[(IP, ip), (RBP, SP + 8)], &[caller, 0, root]);
    assert_eq!(unwound, (vec![ip, UNKNOWN_CALLER, root], Complete));
}

fn a_frame_pointer_that_leads_to_no_call_ends_the_stack() {
    let code = process();
    let (ip, no_return) = (GENERATED + 1, code.at("leaf_ret"));
    let unwound = code.unwind(&[(IP, ip), (RBP, SP + 8)], &[7, 0, no_return]);
    assert_eq!(unwound, (vec![ip], Truncated(Truncation::NoUnwindInfo)));
}

fn after_clone_the_child_is_a_root_and_the_parent_is_not() {
    let code = process();
    let [ip, root] = ["cloned", "root"].map(|name| code.at(name));
    assert_eq!(code.unwind(&[(IP, ip), (RAX, 0)], &[root]), (vec![ip], Complete));
    assert_eq!(code.unwind(&[(IP, ip), (RAX, 77)], &[root]), (vec![ip, root], Complete));
}

fn each_way_of_failing_has_its_reason_and_no_wrong_frame() {
    let code = process();
    let leaf = code.at("leaf");
    let caller = code.at("rbx_frame_return");
    let cases: [(&[u64], &[u64], _); 6] = [
        (&[], &[], Truncation::StackCopyEnded),
        (&[0], &[], Truncation::BadFrame),
        (&[SP], &[], Truncation::BadFrame),
        (&[UNOPENED + 1], &[UNOPENED + 1], Truncation::NoBinary),
        (&[GENERATED + 1], &[GENERATED + 1], Truncation::NoUnwindInfo),
        (&[caller], &[caller], Truncation::NoRegisters),
    ];
    for (stack, callers, reason) in cases {
        let expected = ([&[leaf], callers].concat(), Truncated(reason));
        assert_eq!(code.unwind(&[(IP, leaf), (RBP, 0)], stack), expected);
    }
    let (chain, quality) = code.unwind(&[(IP, leaf)], &[code.at("from_first"); 2 * MAX_FRAMES]);
    assert_eq!((chain.len(), quality), (MAX_FRAMES, Truncated(Truncation::DepthLimit)));
}

fn a_32_bit_task_gets_its_instruction_and_no_guess() {
    let mut sampled = sampan_data::Registers::new(1 << 7 | 1 << IP, vec![0x1000, 0x2000]);
    sampled.is_32_bit = true;
    let registers = Registers::from_sample(Arch::X86_64, &sampled);
    let mut out = Unwound::default();
    Unwinder::new().unwind(&registers, &StackCopy::new(0, &[]), &mut &process(), &mut out);
    assert_eq!((out.chain, out.quality), (vec![0x2000], Truncated(Truncation::NoUnwindInfo)));
}

fn functions_are_bounded_by_their_tables() {
    let code = process();
    let start = |label| code.tables.function_start(Svma(code.at(label)));
    assert_eq!(start("leaf_ret"), Some(Svma(code.at("leaf"))));
    assert_eq!(start("bare"), None);
}

fn samples_need_no_segment_or_flag_register() {
    assert_eq!(sample_mask(Arch::X86_64), Some(0xff_01ff));
}

fn survives_damaged_tables_and_stacks() {
    super::survives_damage(process(), IP, &[RAX, RBX, RBP]);
}

sampan_testkit::tests![
    generated_code_without_its_frame_does_not_skip_a_generated_caller,
    a_frame_pointer_that_leads_to_no_call_ends_the_stack,
    a_register_restored_by_one_frame_locates_the_next,
    a_popped_register_keeps_its_value,
    a_signal_frame_gives_the_interrupted_instruction_and_registers,
    code_without_tables_is_unwound_at_every_instruction,
    generated_code_is_unwound_in_its_prologue_and_body,
    after_clone_the_child_is_a_root_and_the_parent_is_not,
    each_way_of_failing_has_its_reason_and_no_wrong_frame,
    a_32_bit_task_gets_its_instruction_and_no_guess,
    functions_are_bounded_by_their_tables,
    samples_need_no_segment_or_flag_register,
    survives_damaged_tables_and_stacks,
];
