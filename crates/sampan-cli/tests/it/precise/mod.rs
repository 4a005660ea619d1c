//! Precise samples, whose address is of an earlier moment than their stack. Single steps give the truth.

mod steps;

use std::path::PathBuf;
use std::process::Command;

use sampan::records::StackQuality;
use sampan_data::Attr;
use sampan_testkit::{repository, scratch, skip, succeed, tool};

use self::steps::{MOST_SKID, Shape, Source, Stack, Steps};

const PLAIN: Shape = Shape {
    registers: Source::Plain,
    skids: false,
    has_chain: false,
    precision: 0,
    kind: Attr::TYPE_HARDWARE,
};
const PEBS: Shape = Shape { registers: Source::Pebs, precision: 2, ..PLAIN };
const IBS: Shape = Shape { registers: Source::Interrupt, skids: true, ..PEBS };

const BUILDS: [(&str, &str); 5] = [
    ("gcc", "-O2 -no-pie"),
    ("gcc", "-O2 -fno-omit-frame-pointer -fcf-protection"),
    ("gcc", "-O0"),
    ("clang", "-O2 -fno-plt"),
    ("clang", "-O2 -fno-omit-frame-pointer"),
];

fn build((compiler, flags): (&str, &str)) -> PathBuf {
    if cfg!(not(target_arch = "x86_64")) {
        skip("only x86 has such samples");
    }
    let (program, mut command) = (scratch().join("every_call"), Command::new(tool(compiler)));
    command.args(flags.split(' ')).arg("-D_GNU_SOURCE").arg("-I").arg(repository("tests/include"));
    let source = repository("crates/sampan-cli/tests/it/precise/every_call.c");
    succeed(command.arg(source).arg("-o").arg(&program));
    program
}

/// Some rounds of the program, after the loader's work.
fn steps_of(how: (&str, &str)) -> Steps {
    Steps::of(&mut Command::new(build(how)), 20_000, 2500)
}

/// How many of each kind of stack there are, as shares.
#[derive(Debug)]
struct Shares {
    right: f64,
    /// Its function was entered again before the interrupt, and this is the stack of that call.
    of_a_later_call: f64,
}

/// Asserts that every stack is true, says where it is cut, or is one that its function had a moment later.
fn judge(what: &str, stacks: &[Stack], truth: &[Stack]) -> Shares {
    assert_eq!(stacks.len(), truth.len());
    let (mut right, mut later) = (0, 0);
    for (index, (stack, own)) in stacks.iter().zip(truth).enumerate() {
        assert_eq!(stack.functions[0], own.functions[0], "{what}: the leaf has changed");
        let is_cut = match &stack.functions[1..] {
            [] => matches!(stack.quality, StackQuality::Truncated(_)),
            // The depth of a recursion is not known.
            [gap, outer @ ..] => gap == "[unknown]" && own.functions.ends_with(outer),
        };
        if stack == own {
            right += 1;
        } else if !is_cut {
            let is_later = truth[index..].iter().take(MOST_SKID + 1).any(|it| it == stack);
            assert!(is_later || index + MOST_SKID >= truth.len(), "{what}: {stack:?}, not {own:?}");
            later += 1;
        }
    }
    let share = |count: usize| count as f64 / stacks.len() as f64;
    let shares = Shares { right: share(right), of_a_later_call: share(later) };
    eprintln!("{what}: {shares:.4?}");
    shares
}

/// Asserts that in every build, each shape has at least its share of true stacks, and no false one.
fn check(shapes: &[(Shape, f64)]) {
    for how in BUILDS {
        let steps = steps_of(how);
        let truth = steps.stacks(PLAIN);
        assert!(truth.iter().all(|stack| stack.quality == StackQuality::Complete), "{how:?}");
        assert!(truth.iter().any(|stack| stack.functions[0] == "under_target"), "{how:?}");
        for &(shape, least) in shapes {
            let what = format!("{how:?} {shape:?}");
            let shares = judge(&what, &steps.stacks(shape), &truth);
            assert!(shares.right >= least && shares.of_a_later_call == 0.0, "{what}: {shares:?}");
        }
    }
}

fn registers_from_after_any_instruction_give_its_true_stack() {
    check(&[
        (PEBS, 0.99),
        (Shape { has_chain: true, ..PEBS }, 0.99),
        (Shape { precision: 1, ..PEBS }, 1.0),
    ]);
}

fn a_stack_that_was_copied_later_than_its_registers_is_true_or_cut() {
    let late = Shape { skids: true, ..PEBS };
    check(&[
        (late, 0.6),
        (Shape { has_chain: true, ..late }, 0.6),
        (Shape { precision: 1, ..late }, 0.6),
    ]);
}

fn registers_of_a_later_interrupt_give_a_true_stack_or_a_cut_one() {
    check(&[(IBS, 0.2), (Shape { has_chain: true, ..IBS }, 0.6)]);
}

fn a_chain_of_frame_pointers_from_a_later_interrupt_is_true_or_cut() {
    // Unoptimised, every function keeps a frame pointer, and none is left by a jump.
    let steps = steps_of(("gcc", "-O0"));
    let chained = Shape { registers: Source::Nowhere, has_chain: true, ..PLAIN };
    let (whole, by_pointers) = (steps.stacks(PLAIN), steps.stacks(chained));
    // A chain is right only where the function has its frame record, and ends in the C library.
    let is_fair = |index: usize| {
        let own = whole[index].functions.iter().position(|it| it == "main").unwrap();
        by_pointers[index].functions.get(..=own) == Some(&whole[index].functions[..=own])
    };
    let fair = |stacks: Vec<Stack>| -> Vec<_> {
        let up_to_main = |(_, mut stack): (usize, Stack)| {
            let end = stack.functions.iter().position(|it| it == "main");
            stack.functions.truncate(end.map_or(usize::MAX, |end| end + 1));
            stack
        };
        stacks.into_iter().enumerate().filter(|it| is_fair(it.0)).map(up_to_main).collect()
    };
    let truth = fair(steps.stacks(chained));
    for (skids, least, most) in [(false, 0.9, 0.0), (true, 0.5, 0.01)] {
        let shape = Shape { skids, precision: 2, ..chained };
        let shares = judge(&format!("{shape:?}"), &fair(steps.stacks(shape)), &truth);
        assert!(shares.right >= least && shares.of_a_later_call <= most, "{shape:?}: {shares:?}");
    }
}

fn a_software_event_is_not_checked_for_skid_whatever_its_precision() {
    let steps = steps_of(BUILDS[0]);
    let stacks = |precision, kind| steps.stacks(Shape { precision, kind, ..IBS });
    let unchecked = stacks(0, Attr::TYPE_SOFTWARE);
    assert!(stacks(1, Attr::TYPE_SOFTWARE) == unchecked);
    assert!(stacks(1, Attr::TYPE_HARDWARE) != unchecked);
}

sampan_testkit::tests![
    a_software_event_is_not_checked_for_skid_whatever_its_precision,
    registers_from_after_any_instruction_give_its_true_stack,
    a_stack_that_was_copied_later_than_its_registers_is_true_or_cut,
    registers_of_a_later_interrupt_give_a_true_stack_or_a_cut_one,
    a_chain_of_frame_pointers_from_a_later_interrupt_is_true_or_cut,
];
