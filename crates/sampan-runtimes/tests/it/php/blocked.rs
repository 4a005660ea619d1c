//! Programs that wait at a known place, and have printed what `debug_backtrace()` says there.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use sampan_capture::Inputs;
use sampan_testkit::{run, tests, tool};

use super::{Mode, command, evaluate, phps};
use crate::live::{Live, Stack, wait_for_state};

/// Calls `look` at each `pause()` of a program, with its label and a stack that is the true one.
fn at_each_pause(
    php: &Path,
    mode: Mode,
    program: &str,
    mut look: impl FnMut(&mut Live, &str, Stack),
) {
    let (mut live, mut lines) = Live::start(&mut command(php, mode, program));
    while lines != ["done"] {
        let stack = live.blocked_stack(live.pid.main_thread());
        let frames = stack.frames.iter().map(|it| format!("{}\t{}\t{}", it.name, it.file, it.line));
        assert_eq!(frames.collect::<Vec<_>>(), lines[1..], "at {}", lines[0]);
        assert!(stack.is_whole, "at {}", lines[0]);
        look(&mut live, &lines[0], stack);
        lines = live.next();
    }
}

fn stacks_by_label(php: &Path, mode: Mode) -> HashMap<String, Stack> {
    let mut stacks = HashMap::new();
    at_each_pause(php, mode, "places.php", |_, label, stack| {
        stacks.insert(label.to_owned(), stack);
    });
    stacks
}

fn frames_are_those_of_debug_backtrace() {
    for php in phps() {
        let has_fibers = !evaluate(&php, "class_exists('Fiber')").is_empty();
        let [function, tracing] = ["function", "tracing"].map(Mode::Jit);
        for mode in [Mode::Plain, Mode::Opcache, function, tracing, Mode::Observed] {
            assert_eq!(stacks_by_label(&php, mode).len(), if has_fibers { 22 } else { 20 });
        }
    }
}

fn functions_have_their_names_and_first_lines() {
    for php in phps() {
        let stacks = stacks_by_label(&php, Mode::Plain);
        let functions = |label: &str| -> Vec<_> {
            stacks[label].frames.iter().map(|it| (it.name.as_str(), it.first_line)).collect()
        };
        let café = [("fgets", 0), ("pause", 4), (r"App\Größe\café", 8), ("{main}", 1)];
        assert_eq!(functions("function"), café);
        let method = r"App\Größe\Shape::aMethodWhoseNameIsLongerThanWhatOneRoundOfTheRecipeDigests";
        let methods = [("{closure}", 32), (method, 30), (r"App\Größe\Shape::make", 25)];
        assert_eq!(functions("methods")[2..5], methods);
        assert_eq!(functions("anonymous class")[2].0, "class@anonymous::run");
    }
}

fn an_internal_function_is_in_the_run_of_its_caller() {
    for php in phps() {
        let stacks = stacks_by_label(&php, Mode::Plain);
        let runs: [&[&str]; 3] =
            [&["fgets", "pause", "{closure}"], &["array_map", "{closure}"], &["usort", "{main}"]];
        assert_eq!(stacks["callbacks"].names_by_run(), runs);
    }
}

/// How many frames gdb finds in the code of the evaluator.
fn evaluator_frames(live: &Live) -> usize {
    let mut gdb = Command::new(tool("gdb"));
    gdb.args([
        "-nx",
        "-batch",
        "-iex",
        "set debug-file-directory /nonexistent",
        "-p",
        &live.pid.to_string(),
    ]);
    let output = run(gdb.args(["-ex", r#"frame apply all -q printf "at %lu %lu\n", $sp, $pc"#]));
    let mut frames: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("at ")).collect();
    // An inlined function has the registers of its caller.
    frames.dedup();
    let addresses = frames.iter().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
    let calls = addresses.map(|address: u64| address.wrapping_sub(live.bias + 1));
    calls.filter(|call| live.runtime.evaluator().iter().any(|code| code.contains(call))).count()
}

fn count_runs(mode: Mode) {
    for php in phps() {
        at_each_pause(&php, mode, "places.php", |live, label, stack| {
            // The trampoline to `__call` then has an evaluator of its own, and leaves no trace in the frames.
            let unseen = usize::from(mode == Mode::Overridden && label == "__call");
            // gdb is slow with 2000 calls of the evaluator.
            if label != "recursion" {
                assert_eq!(
                    stack.runs.len() + unseen,
                    evaluator_frames(live),
                    "at {label}: {stack:?}"
                );
            }
        });
    }
}

fn there_is_one_run_for_each_call_of_the_evaluator() {
    count_runs(Mode::Plain);
}

fn runs_are_counted_when_an_extension_overrides_the_evaluator() {
    count_runs(Mode::Overridden);
}

fn code_at_a_reused_address_has_its_own_name() {
    for php in phps() {
        let mut files = Vec::new();
        at_each_pause(&php, Mode::Plain, "reuses.php", |_, _, stack| {
            files.push(stack.frames[2].file.clone());
        });
        files.dedup();
        assert_eq!(files.len(), 30);
    }
}

fn a_stack_that_is_too_deep_is_not_whole() {
    for php in phps() {
        let (mut live, _) = Live::start(&mut command(&php, Mode::Plain, "too_deep.php"));
        let stack = live.blocked_stack(live.pid.main_thread());
        assert!(!stack.is_whole && stack.frames.len() > 4000);
        assert!(stack.frames[1..].iter().all(|frame| frame.name == "recurse"));
    }
}

fn only_the_stack_that_runs_php_has_its_frames() {
    for php in phps() {
        at_each_pause(&php, Mode::Plain, "places.php", |live, label, stack| {
            let thread = live.pid.main_thread();
            wait_for_state(thread, 'S');
            let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap();
            let sp = call.split_whitespace().nth_back(1).unwrap().trim_start_matches("0x");
            let own = Inputs { sp: u64::from_str_radix(sp, 16).unwrap(), ..live.inputs(thread) };
            assert_eq!(live.stack_in(&own, &mut live.memory()), stack, "at {label}");

            let below = Inputs { sp: own.sp - (1 << 20), thread_pointer: own.sp - 8192, ..own };
            let above = Inputs { sp: own.sp + (1 << 20), thread_pointer: 0, ..own };
            for other in [below, above] {
                assert_eq!(live.stack_in(&other, &mut live.memory()), Stack::default());
            }
        });
    }
}

tests![
    frames_are_those_of_debug_backtrace,
    functions_have_their_names_and_first_lines,
    an_internal_function_is_in_the_run_of_its_caller,
    there_is_one_run_for_each_call_of_the_evaluator,
    runs_are_counted_when_an_extension_overrides_the_evaluator,
    code_at_a_reused_address_has_its_own_name,
    a_stack_that_is_too_deep_is_not_whole,
    only_the_stack_that_runs_php_has_its_frames,
];
