//! Ruby, in every version that is installed. The programs print `caller_locations`, which is the true answer.

mod binaries;
mod busy;
mod frames;
mod steps;
mod threads;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_capture::{Inputs, ProcessMemory};
use sampan_data::Tid;
use sampan_testkit::{repository, run, runtimes, succeed, tool};

use crate::live::{Live, NamedFrame, Stack, wait_for_state};

fn rubies() -> Vec<PathBuf> {
    runtimes("ruby", "ruby")
}

fn program(name: &str) -> PathBuf {
    repository("tests/programs/ruby").join(name).canonicalize().unwrap()
}

fn start(ruby: &Path, flags: &[&str], name: &str) -> (Live, Vec<String>) {
    Live::start(Command::new(ruby).arg("--disable-gems").args(flags).arg(program(name)))
}

/// No flags, and those that make each JIT compiler of this build compile everything at once.
fn modes(ruby: &Path) -> Vec<Vec<&'static str>> {
    let jits = [("--yjit-call-threshold=1", "+YJIT"), ("--zjit-call-threshold=2", "+ZJIT")];
    let has = |(flag, mark): &(&str, &str)| {
        let output = Command::new(ruby).args([flag, "-v"]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains(mark)
    };
    [vec![]].into_iter().chain(jits.into_iter().filter(has).map(|(flag, _)| vec![flag])).collect()
}

/// Whether its own backtraces name classes.
fn names_classes(ruby: &Path) -> bool {
    succeed(Command::new(ruby).arg("-v")).stdout.as_str() >= "ruby 3.4"
}

/// The frames of a thread that is not running, with its stack pointer given, as a sample gives it.
fn stack_with_sp(live: &mut Live, thread: Tid) -> Stack {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap();
    let sp = call.split_whitespace().nth_back(1).and_then(|it| it.strip_prefix("0x"));
    let sp = sp.map_or(0, |sp| u64::from_str_radix(sp, 16).unwrap());
    live.stack_in(&Inputs { sp, ..live.inputs(thread) }, &mut ProcessMemory::new(thread))
}

/// The frames but for those of methods that Ruby itself has in Ruby, which differ between versions.
fn own_frames(stack: &Stack) -> Vec<&NamedFrame> {
    stack.frames.iter().filter(|frame| !frame.file.starts_with("<internal:")).collect()
}

fn own_names(stack: &Stack) -> Vec<&str> {
    own_frames(stack).into_iter().map(|frame| frame.name.as_str()).collect()
}

fn thread_of(report: &str) -> Tid {
    Tid::new(report.split('\t').next().unwrap().parse().unwrap())
}

/// `block in feed`, for `block in Parser#feed`.
fn without_class(name: &str) -> String {
    let start = name.rfind(' ').map_or(0, |space| space + 1);
    format!("{}{}", &name[..start], name[start..].rsplit(['#', '.']).next().unwrap())
}

/// The frames of the thread that printed `report`, which must have the labels and the lines in it.
fn checked_stack(live: &mut Live, report: &str, has_classes: bool) -> Stack {
    wait_for_state(thread_of(report), 'S');
    let stack = stack_with_sp(live, thread_of(report));
    let mut expected: Vec<&str> = report.split('\t').skip(1).collect();
    // Before 3.4 a clause has a frame of its own, inside that of its method.
    if let Some(clause) = expected.iter().position(|it| it.starts_with("rescue in ")) {
        expected[clause] = &expected[clause]["rescue in ".len()..];
        expected.remove(clause + 1);
    }
    let describe = |frame: &NamedFrame| {
        let name = if has_classes { frame.name.clone() } else { without_class(&frame.name) };
        format!("{name}@{}", frame.line)
    };
    assert_eq!(own_frames(&stack).into_iter().map(describe).collect::<Vec<_>>(), expected);
    assert!(stack.is_whole);
    stack
}

/// The address in Ruby's binary of each call on the native stack of `thread`, as elfutils unwinds it.
fn native_calls(live: &Live, thread: Tid) -> Vec<u64> {
    // It fails at the end of a fiber's stack, once it has printed the frames.
    let output = run(Command::new(tool("eu-stack")).args(["-q", "-1", "-p", &thread.to_string()]));
    let addresses = output.stdout.split_whitespace().filter_map(|it| it.strip_prefix("0x"));
    addresses.map(|it| u64::from_str_radix(it, 16).unwrap().wrapping_sub(live.bias + 1)).collect()
}

fn count_within(calls: &[u64], code: &[Range<u64>]) -> usize {
    calls.iter().filter(|call| code.iter().any(|range| range.contains(call))).count()
}

/// Says which one a failure is about.
fn each_ruby(mut test: impl FnMut(&Path)) {
    for ruby in rubies() {
        println!("{}", ruby.display());
        test(&ruby);
    }
}
