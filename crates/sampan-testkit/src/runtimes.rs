//! The installed versions of each language: the system's, and those of `scripts/setup runtimes`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::places::cache;
use crate::{lack, repository, run, succeed};

/// In the tools cache, and in the copy of the checkout that the ordinary user gets.
const FOLDER: &str = "runtimes";

/// Every installed Python, Debian's first. The ordinary user's tests can run them too.
pub fn pythons() -> Vec<PathBuf> {
    runtimes("python", "python3")
}

/// `/usr/bin/PROGRAM`, and `runtimes/LANGUAGE-*/bin/PROGRAM` in the tools cache.
///
/// Without any the test is skipped, or fails if `CI=true`.
pub fn runtimes(language: &str, program: &str) -> Vec<PathBuf> {
    let folders = fs::read_dir(repository(FOLDER)).or_else(|_| fs::read_dir(cache().join(FOLDER)));
    let prefix = format!("{language}-");
    let mut folders: Vec<_> = (folders.into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .filter(|folder| folder.join("installed").exists())
        .collect();
    folders.sort_unstable();
    let folders = [PathBuf::from("/usr")].into_iter().chain(folders);
    let programs = folders.map(|folder| folder.join("bin").join(program));
    let programs: Vec<_> = programs.filter(|program| program.exists()).collect();
    if programs.is_empty() {
        lack(format!("{program} is not installed; scripts/test installs what the tests need"));
    }
    programs
}

/// The cache may lie in root's home. A runtime finds its library beside itself, so it can be moved.
pub(crate) fn copy_into(checkout: &Path) {
    let (from, to) = (cache().join(FOLDER), checkout.join(FOLDER));
    if from.exists() && !run(Command::new("cp").arg("-alT").args([&from, &to])).status.success() {
        succeed(Command::new("cp").arg("-aT").args([&from, &to]));
    }
}
