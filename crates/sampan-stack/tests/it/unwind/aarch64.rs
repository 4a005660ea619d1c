//! aarch64 frames of each kind.

use sampan_data::Arch;
use sampan_data::StackQuality::{Complete, Inferred};
use sampan_stack::elf::Svma;
use sampan_stack::unwind::lacks_call_site;

use super::{GENERATED, Process, SP};

const X0: u32 = 0;
const FP: u32 = 29;
const LR: u32 = 30;
const IP: u32 = 32;

fn process() -> Process {
    Process::assemble(Arch::Aarch64, include_str!("aarch64.s"))
}

fn a_leaf_returns_through_the_link_register() {
    let code = process();
    let [leaf, caller, root] = ["leaf", "framed_return", "root"].map(|name| code.at(name));
    let unwound = code.unwind(&[(IP, leaf), (LR, caller)], &[0, root, 0, 0]);
    assert_eq!(unwound, (vec![leaf, caller, root], Complete));
}

fn signatures_are_removed_for_any_address_width() {
    let code = process();
    let [leaf, caller, root] = ["leaf", "framed_return", "root"].map(|name| code.at(name));
    for signature in [0x55 << 48, 0xffff << 39] {
        let unwound = code.unwind(&[(IP, leaf), (LR, caller | signature)], &[0, root | signature]);
        assert_eq!(unwound, (vec![leaf, caller, root], Complete));
    }
}

fn a_signal_frame_restores_the_link_register_whatever_its_table_says() {
    let code = process();
    let [leaf, trampoline, root] = ["leaf", "sigreturn", "root"].map(|name| code.at(name));
    let mut stack = [0; 80];
    stack[39 + 30..39 + 33].copy_from_slice(&[root, SP + 0x1000, leaf]);
    let unwound = code.unwind(&[(IP, leaf), (LR, trampoline), (FP, SP)], &stack);
    assert_eq!(unwound, (vec![leaf, trampoline + 1, leaf + 1, root], Complete));
}

fn code_without_tables_is_unwound_at_every_instruction() {
    let code = process();
    let [caller, stale, root] = ["framed_return", "bare_return", "root"].map(|name| code.at(name));
    let (outer, fp) = ([0, root, 0, 0], SP + 32);
    let both = [fp, caller, 0, 0, 0, root, 0, 0];
    let states: [(&str, u64, u64, &[u64]); 6] = [
        ("stub", caller, 0, &outer),
        ("bare", caller, SP, &outer),
        ("bare_stored", caller, fp, &both),
        ("bare_call", caller, SP, &both),
        ("bare_return", stale, SP, &both),
        ("bare_ret", caller, SP, &outer),
    ];
    for (label, lr, fp, stack) in states {
        let ip = code.at(label);
        let unwound = code.unwind(&[(IP, ip), (LR, lr), (FP, fp)], stack);
        assert_eq!(unwound, (vec![ip, caller, root], Complete), "{label}");
    }
}

fn lazy_binding_is_unwound_at_every_instruction() {
    let code = process();
    let [leaf, inner, caller, root] =
        ["leaf", "resolver_return", "framed_return", "root"].map(|name| code.at(name));
    let stack = [&[0; 26][..], &[0, caller], &[0, root, 0, 0]].concat();
    let (pushed, outer) = (&stack[26..], &stack[28..]);
    for (label, lr, stack) in [
        ("plt_pushed", caller, pushed),
        ("plt_jump", caller, pushed),
        ("resolver", caller, pushed),
        ("resolver_entered", caller, pushed),
        ("resolver_return", inner, &stack),
        ("resolver_pop", inner, pushed),
        ("resolver_jump", caller, outer),
    ] {
        let ip = code.at(label);
        let unwound = code.unwind(&[(IP, ip), (LR, lr), (FP, 0)], stack);
        assert_eq!(unwound, (vec![ip, caller, root], Complete), "{label}");
    }
    let ip = code.at("plt_header");
    let unwound = code.unwind(&[(IP, ip), (LR, caller), (FP, SP)], outer);
    assert_eq!(unwound, (vec![ip, caller, root], Complete));
    let unwound = code.unwind(&[(IP, leaf), (LR, inner)], &stack);
    assert_eq!(unwound, (vec![leaf, inner, caller, root], Complete));
}

fn generated_code_is_unwound_with_or_without_its_frame() {
    let code = process();
    let (ip, caller, root) = (GENERATED + 4, code.at("framed_return"), code.at("root"));
    let expected = (vec![ip, caller, root], Complete);
    assert_eq!(code.unwind(&[(IP, ip), (LR, caller), (FP, SP)], &[0, root]), expected);
    let stack = [SP + 48, caller, 0, 0, 0, 0, 0, root];
    assert_eq!(code.unwind(&[(IP, ip), (LR, GENERATED + 8), (FP, SP)], &stack), expected);
}

fn after_clone_the_child_is_a_root_and_the_parent_is_not() {
    let code = process();
    let [ip, root] = ["cloned", "root"].map(|name| code.at(name));
    assert_eq!(code.unwind(&[(IP, ip), (LR, root), (X0, 0)], &[]), (vec![ip], Complete));
    assert_eq!(code.unwind(&[(IP, ip), (LR, root), (X0, 77)], &[]), (vec![ip, root], Complete));
}

fn a_sleeping_leaf_has_its_call_site_only_if_its_caller_has_no_other() {
    let code = process();
    let [leaf, site, from_once, from_twice] =
        ["leaf", "once_return", "from_once", "from_twice"].map(|name| code.at(name));
    assert_eq!(
        code.unwind(&[(IP, leaf)], &[0, from_once]),
        (vec![leaf, site, from_once], Inferred)
    );
    assert!(!lacks_call_site(Arch::Aarch64, Svma(site - 1)));

    let (chain, _) = code.unwind(&[(IP, leaf)], &[0, from_twice]);
    assert_eq!((chain.len(), chain[2]), (3, from_twice));
    let caller = Svma(chain[1] - 1);
    assert_eq!(code.tables.function_start(caller), Some(Svma(code.at("calls_twice"))));
    assert!(lacks_call_site(Arch::Aarch64, caller));
}

fn survives_damaged_tables_and_stacks() {
    super::survives_damage(process(), IP, &[X0, FP, LR]);
}

sampan_testkit::tests![
    a_sleeping_leaf_has_its_call_site_only_if_its_caller_has_no_other,
    a_leaf_returns_through_the_link_register,
    signatures_are_removed_for_any_address_width,
    a_signal_frame_restores_the_link_register_whatever_its_table_says,
    code_without_tables_is_unwound_at_every_instruction,
    lazy_binding_is_unwound_at_every_instruction,
    generated_code_is_unwound_with_or_without_its_frame,
    after_clone_the_child_is_a_root_and_the_parent_is_not,
    survives_damaged_tables_and_stacks,
];
