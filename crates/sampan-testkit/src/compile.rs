//! Builds the C programs that tests observe.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{guest, repository, scratch, succeed, tool};

/// `scripts/guests` cross-compiles with the same flags.
const FLAGS: [&str; 5] = ["-O2", "-g", "-Wall", "-pthread", "-Wl,--build-id"];

/// The program built from `tests/programs/NAME.c`. This is the only way to get one in a guest.
///
/// A line `// flags: -no-pie` in the source adds flags to those of [`compile_c_file`]. Every
/// program there must also compile for aarch64.
pub fn program(name: &str) -> PathBuf {
    if guest().is_some() {
        return Path::new("/built/programs").join(name);
    }
    let source = repository(format!("tests/programs/{name}.c"));
    let text = fs::read_to_string(&source).unwrap_or_else(|error| panic!("{source:?}: {error}"));
    let flags = text.lines().filter_map(|line| line.strip_prefix("// flags:"));
    compile_c_file(source, &flags.flat_map(str::split_whitespace).collect::<Vec<_>>())
}

/// Compiles C text as [`compile_c_file`] does, into a program called `name`.
pub fn compile_c(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let file = scratch().join(format!("{name}.c"));
    fs::write(&file, source).expect("a writable scratch folder");
    compile_c_file(file, flags)
}

/// Compiles a file with `gcc -O2 -g -pthread` and `flags` into a scratch folder.
///
/// The result has the file's name less `.c`. The source may include `burn.h`, from `tests/include`.
pub fn compile_c_file(source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    let source = source.as_ref();
    let output = scratch().join(source.file_stem().expect("a file's name"));
    let mut gcc = Command::new(tool("gcc"));
    gcc.args(FLAGS).arg("-I").arg(repository("tests/include"));
    succeed(gcc.arg(source).args(flags).arg("-o").arg(&output));
    output
}
