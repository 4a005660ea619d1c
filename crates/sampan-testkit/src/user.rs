//! Runs commands as root and as an ordinary user.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use crate::{lack, places, scratch};

pub(crate) const NOBODY: u32 = 65534;

/// Whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Skips the test unless it runs as root, or fails it if `CI=true`.
pub fn require_root() {
    if !is_root() {
        lack("needs root");
    }
}

/// Who runs a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// Root. A test that is not root itself is skipped.
    Root,
    /// `nobody` if the test runs as root, else the test's own user.
    Ordinary,
}

impl User {
    /// Root, if the test is root, and then the ordinary user.
    pub fn each() -> Vec<User> {
        if is_root() { vec![User::Root, User::Ordinary] } else { vec![User::Ordinary] }
    }

    /// A command that runs as this user, from a copy if the user cannot reach the program.
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        if self == User::Root {
            require_root();
        }
        if self == User::Root || !is_root() {
            return Command::new(program);
        }
        let mut command = Command::new(within_reach(Path::new(&program)));
        command.uid(NOBODY).gid(NOBODY).current_dir("/");
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
        command
    }

    /// The `sampan` command as this user, for the tests of `sampan-cli`.
    pub fn sampan(self) -> Command {
        self.command(places::sampan_path())
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            User::Root => "root",
            User::Ordinary => "user",
        })
    }
}

fn within_reach(program: &Path) -> PathBuf {
    let closed = |path| fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 1 == 0);
    if !program.is_absolute() || !program.ancestors().any(closed) {
        return program.to_owned();
    }
    let copy = scratch().join(program.file_name().expect("a program's name"));
    places::copy(program, &copy);
    copy
}
