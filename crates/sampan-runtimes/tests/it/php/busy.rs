//! A program that is stopped at any instruction has a stack that its call graph allows, or an unknown frame.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use sampan_testkit::tests;

use super::{Mode, command, phps};
use crate::live::{Live, NamedFrame, Stack};

const STOPS: usize = 500;

/// Each caller in busy.php with a line of it, and what it calls there. `eval` is the top level of evaluated code.
const CALLS: &[(&str, u32, &[&str])] = &[
    ("{main}", 46, &["main"]),
    ("main", 43, &["turn"]),
    ("turn", 30, &["left", "right"]),
    ("turn", 31, &["sorts"]),
    ("turn", 32, &["alternates"]),
    ("turn", 33, &["catches"]),
    ("turn", 34, &["evaluates"]),
    // A function's variables are freed after its frame is unlinked.
    ("turn", 35, &["creates", "Mortal::__destruct"]),
    ("turn", 36, &["resumes"]),
    ("left", 5, &["leaf"]),
    ("right", 6, &["leaf"]),
    ("sorts", 8, &["usort"]),
    ("usort", 0, &["compare"]),
    ("compare", 7, &["leaf"]),
    ("alternates", 14, &["outer", "Generator::valid", "steps", "peeks"]),
    ("steps", 12, &["Generator::next"]),
    ("peeks", 13, &["Generator::send"]),
    ("Generator::valid", 0, &["outer"]),
    ("Generator::next", 0, &["outer"]),
    ("Generator::send", 0, &["outer"]),
    ("outer", 11, &["middle"]),
    ("middle", 10, &["inner"]),
    ("inner", 9, &["leaf"]),
    ("catches", 16, &["fails"]),
    ("fails", 15, &["Exception::__construct"]),
    ("evaluates", 17, &["eval"]),
    ("eval", 1, &["leaf"]),
    ("creates", 20, &["Mortal::__call"]),
    ("Mortal::__call", 24, &["leaf"]),
    ("Mortal::__destruct", 25, &["leaf"]),
    ("resumes", 19, &["Fiber::isStarted", "Fiber::resume"]),
    ("Fiber::resume", 0, &["worker"]),
    ("worker", 18, &["leaf", "Fiber::suspend"]),
];

fn name(frame: &NamedFrame) -> &str {
    if frame.file.ends_with("busy.php(17) : eval()'d code") { "eval" } else { &frame.name }
}

fn is_allowed(stack: &Stack) -> bool {
    let is_call = |[callee, caller]: &[NamedFrame; 2]| {
        let is_it = |&(from, line, callees): &(&str, u32, &[&str])| {
            (from, line) == (name(caller), caller.line) && callees.contains(&name(callee))
        };
        callee.name == "?" || caller.name == "?" || CALLS.iter().any(is_it)
    };
    let root = if stack.is_whole { "{main}" } else { "?" };
    stack.frames.last().is_some_and(|frame| name(frame) == root)
        && stack.frames.array_windows().all(is_call)
}

fn stop_again_and_again(mode: Mode) {
    for php in phps() {
        let (mut live, lines) = Live::start(&mut command(&php, mode, "busy.php"));
        assert_eq!(lines == ["jit"], matches!(mode, Mode::Jit(_)));
        let (mut known, mut innermost) = (0, HashSet::new());
        for _ in 0..STOPS {
            sleep(Duration::from_micros(100));
            let stack = live.while_stopped(|live| live.stack(live.pid.main_thread()));
            assert!(is_allowed(&stack), "{stack:#?}");
            known += usize::from(!stack.names().contains(&"?"));
            innermost.insert(stack.frames[0].name.clone());
        }
        eprintln!("{known} of {STOPS} are known, in {} functions", innermost.len());
        assert!(known >= STOPS * 8 / 10 && innermost.len() >= 5, "{known}, in {innermost:?}");
    }
}

fn no_stack_is_wrong() {
    stop_again_and_again(Mode::Plain);
}

fn no_stack_is_wrong_under_the_function_jit() {
    stop_again_and_again(Mode::Jit("function"));
}

fn no_stack_is_wrong_under_the_tracing_jit() {
    stop_again_and_again(Mode::Jit("tracing"));
}

tests![
    no_stack_is_wrong,
    no_stack_is_wrong_under_the_function_jit,
    no_stack_is_wrong_under_the_tracing_jit,
];
