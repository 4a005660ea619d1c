//! Root measures another user's process, and lends that user none of its rights.

mod reading;
mod writing;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{Output, require_root, run, sampan_path, scratch, succeed};

const OTHER: u32 = 54_321;
/// What only root's files hold.
const SECRET: &str = "only_for_root";

/// A folder that every user can write, with a folder `closed` that only root can enter.
fn shared_folder() -> PathBuf {
    require_root();
    let folder = scratch();
    shell(&folder, "mkdir -m 700 closed");
    folder
}

fn script(folder: &Path, text: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", text]).current_dir(folder).env("OTHER", OTHER.to_string());
    shell
}

/// Runs a script as root.
#[track_caller]
fn shell(folder: &Path, text: &str) -> String {
    succeed(&mut script(folder, text)).stdout
}

#[track_caller]
fn as_other(folder: &Path, text: &str) {
    succeed(script(folder, text).uid(OTHER).gid(OTHER));
}

/// Runs sampan as root, which must not hang.
#[track_caller]
fn call(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new("timeout");
    command.args(["-sKILL", "60"]).arg(sampan_path()).args(arguments.split_whitespace());
    let output = run(command.current_dir(folder));
    assert!(matches!(output.status.code(), Some(0 | 1 | 125)), "{arguments}: {output}");
    output
}
