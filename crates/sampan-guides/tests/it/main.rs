//! The tests of the README and the guides. docs/testing.md has the rules.

mod blocks;
mod desk;
mod packages;
mod pages;
mod references;
mod released;
mod shell;

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    // Cargo gives a test only its own crate's programs, so under that name this one is the command.
    let name = std::env::args_os().next().unwrap_or_default();
    if Path::new(&name).ends_with("sampan") {
        return sampan_cli::run(std::env::args_os()).into();
    }
    sampan_testkit::main(env!("CARGO_MANIFEST_DIR"), None)
}
