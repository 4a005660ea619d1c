//! Stacks that the kernel's copy does not hold are whole, and never have a wrong caller.

use std::path::Path;

use sampan_testkit::{Folded, is_root, program, sampan, scratch, succeed};

/// The stacks of a program that was recorded with default settings.
pub fn record(flags: &[&str], program: &Path, arguments: &[&str]) -> Folded {
    let file = scratch().join("perf.data");
    succeed(
        sampan()
            .arg("record")
            .args(flags)
            .arg("-o")
            .arg(&file)
            .arg("--")
            .arg(program)
            .args(arguments),
    );
    Folded::parse(&succeed(sampan().args(["report", "--format=folded", "-i"]).arg(&file)).stdout)
}

/// Fails unless most of the weight that matches `among` also matches `whole`.
///
/// How many captures the ordinary user misses depends on the machine's load, so the benchmark has the exact figures.
#[track_caller]
pub fn assert_mostly(stacks: &Folded, whole: &str, among: &str) {
    let share = stacks.weight(whole) as f64 / stacks.weight(among) as f64;
    assert!(
        share >= if is_root() { 0.7 } else { 0.3 },
        "{whole} holds {share:.3} of {among} in:\n{stacks}"
    );
}

fn a_deep_recursion_and_a_large_frame_have_their_true_callers() {
    for (depth, cycle) in
        [("recursion", "100"), ("recursion", "10000"), ("frame", "100"), ("frame", "1700")]
    {
        let stacks = record(&[], &program("two_callers"), &[depth, cycle, "700"]);
        stacks.assert_absent(r";caller_a;.*leaf_b|;caller_b;.*leaf_a|\[inferred");
        assert_mostly(
            &stacks,
            ";_start;.*;main;caller_.;((recurse;){401}|large_frame;)leaf_",
            ";leaf_",
        );
    }
}

fn a_handler_on_an_alternate_stack_has_the_callers_of_what_it_interrupted() {
    for arguments in [&["below", "1200"], &["above", "1200"]] {
        let stacks = record(&[], &program("alternate_stack"), arguments);
        assert_mostly(&stacks, ";_start;.*;main;interrupted;.*;handler", ";handler");
    }
}

fn a_buffer_that_was_never_touched_does_not_end_the_stack() {
    let stacks = record(&[], &program("untouched_stack"), &[]);
    assert_mostly(&stacks, ";start_thread;worker;has_buffer;leaf", ";leaf");
}

sampan_testkit::tests![
    a_buffer_that_was_never_touched_does_not_end_the_stack.as_each_user(),
    a_deep_recursion_and_a_large_frame_have_their_true_callers.as_each_user(),
    a_handler_on_an_alternate_stack_has_the_callers_of_what_it_interrupted.as_each_user(),
];
