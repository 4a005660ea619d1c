//! Reads each installed Python, and compares with what that Python says itself.

mod binaries;
mod damage;
mod frames;
mod objects;
mod stops;

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{pythons, repository, succeed};

use crate::live::{Live, Stack};

fn for_each_python(test: impl Fn(&Path)) {
    for python in pythons() {
        println!("with {}", python.display());
        test(&python);
    }
}

fn script(name: &str) -> PathBuf {
    repository("tests/programs/python").join(name)
}

/// Starts a scene of `places.py`, and gives what it says at its first place.
fn start(python: &Path, scene: &[&str]) -> (Live, Vec<String>) {
    Live::start(Command::new(python).arg("-S").arg(script("places.py")).args(scene))
}

/// The value of an expression, which may use `sys` and `sysconfig`.
fn ask(python: &Path, expression: &str) -> String {
    let code = format!("import sys, sysconfig; print({expression})");
    succeed(Command::new(python).args(["-Sc", &code])).stdout.trim().into()
}

fn minor_version(python: &Path) -> u32 {
    ask(python, "sys.version_info[1]").parse().unwrap()
}

/// A whole stack, as `places.py` prints it.
#[track_caller]
fn describe(stack: &Stack) -> Vec<String> {
    assert!(stack.is_whole, "{stack:?}");
    let frames = stack.frames.iter();
    frames.map(|it| format!("{}|{}|{}|{}", it.name, it.file, it.first_line, it.line)).collect()
}

/// Each heading, which begins with `# `, with the lines under it.
fn sections(lines: &[String]) -> Vec<(&str, &[String])> {
    let sections = lines.chunk_by(|_, line| !line.starts_with("# "));
    sections.map(|section| (&section[0][2..], &section[1..])).collect()
}
