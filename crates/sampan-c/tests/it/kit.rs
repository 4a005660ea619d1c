//! An installed library, and the means to build and run programs against it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{made_once, repository, scratch, succeed, tool};

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];
/// Where the kernel randomises 32 bits, a PIE may land on the heap of gcc 12's sanitizer.
pub const SANITIZED: [&str; 3] = ["-g", "-fsanitize=address", "-no-pie"];

pub fn source(path: &str) -> PathBuf {
    repository("crates/sampan-c").join(path)
}

/// Where cargo has left the libraries, which it built for these tests.
pub fn built() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

/// A program that prints its arguments, and answers as if it had built the libraries. A real build
/// of this crate alone would compile its dependencies again, with other features.
pub fn stand_in_for_cargo(libraries: &Path) -> PathBuf {
    let cargo = scratch().join("cargo");
    let answer = format!(r#"{{"filenames":["{}/libsampan_c.so"]}}"#, libraries.display());
    fs::write(&cargo, format!("#!/bin/sh\necho \"$@\" >&2\necho '{answer}'\n")).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    cargo
}

pub fn installer() -> Command {
    let mut command = Command::new(repository("scripts/install-c"));
    command.env_remove("DESTDIR");
    command
}

/// The prefix of an installation that all tests share.
pub fn prefix() -> PathBuf {
    made_once("c-prefix", |folder| {
        succeed(installer().args(["--strip", "--prefix"]).arg(folder).arg("--from").arg(built()));
    })
}

/// Gives a command what a user of that prefix would set.
pub fn in_prefix(command: &mut Command) -> &mut Command {
    let prefix = prefix();
    command.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).env("CMAKE_PREFIX_PATH", &prefix);
    command.env("LD_LIBRARY_PATH", prefix.join("lib")).env("ASAN_OPTIONS", "detect_leaks=1")
}

/// Compiles C99 or C++11 under AddressSanitizer, with the flags that pkg-config has for `package`.
pub fn compile(sources: &[PathBuf], package: &str, flags: &[&str], program: &Path) {
    let mut pkg_config = Command::new(tool("pkg-config"));
    let found = succeed(in_prefix(&mut pkg_config).args(["--cflags", "--libs", package])).stdout;
    let is_c = sources[0].extension().is_some_and(|it| it == "c");
    let (compiler, standard) = if is_c { ("gcc", "-std=c99") } else { ("g++", "-std=c++11") };
    let mut command = Command::new(tool(compiler));
    command.arg(standard).args(STRICT).args(SANITIZED).args(sources);
    succeed(command.args(found.split_whitespace()).args(flags).arg("-o").arg(program));
}

/// A program, about to run in a folder of its own. A leak or a bad access makes it fail.
pub fn sanitized(program: &Path) -> Command {
    let mut command = Command::new(program);
    in_prefix(&mut command).current_dir(scratch());
    command
}

/// The header's functions, each with the type and the name of its parameters.
pub fn functions() -> Vec<(String, Vec<(String, String)>)> {
    let header = fs::read_to_string(source("include/sampan.h")).unwrap();
    let code: Vec<_> = header.lines().filter(|line| !line.trim().starts_with(['/', '#'])).collect();
    let code = code.join(" ");
    let (_, declarations) = code.rsplit_once("extern \"C\" {").unwrap();
    let split = |text: &str| {
        let (kind, name) = text.trim().split_at(text.trim().rfind([' ', '*'])? + 1);
        Some((kind.trim().to_owned(), name.to_owned()))
    };
    let parse = |declaration: &str| {
        let (head, parameters) = declaration.strip_suffix(')')?.split_once('(')?;
        Some((split(head)?.1, parameters.split(',').filter_map(split).collect()))
    };
    declarations.split(';').filter_map(parse).collect()
}
