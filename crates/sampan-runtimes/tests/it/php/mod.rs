//! PHP, in every version that is installed.

mod blocked;
mod busy;
mod damage;
mod recognition;

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{compile_c_file, repository, runtimes, succeed};

/// How PHP runs a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Plain,
    Opcache,
    /// With this value of `opcache.jit`.
    Jit(&'static str),
    /// With an extension that observes calls.
    Observed,
    /// With an extension that replaces `zend_execute_ex`.
    Overridden,
}

fn phps() -> Vec<PathBuf> {
    runtimes("php", "php")
}

/// `php`, without any php.ini, to run one of our programs.
fn command(php: &Path, mode: Mode, program: &str) -> Command {
    let mut command = Command::new(php);
    command.args(["-n", "-ddisplay_errors=stderr"]);
    if matches!(mode, Mode::Observed | Mode::Overridden) {
        let flags = ["-shared", "-fPIC", if mode == Mode::Observed { "-DOBSERVES" } else { "-O1" }];
        let extension = compile_c_file(repository("tests/programs/php/hooks.c"), &flags);
        command.arg(format!("-dzend_extension={}", extension.display()));
    } else if mode != Mode::Plain {
        // It is built in from 8.5.
        if evaluate(php, "extension_loaded('Zend OPcache')").is_empty() {
            command.arg("-dzend_extension=opcache");
        }
        command.args(["-dopcache.enable_cli=1", "-dopcache.file_update_protection=0"]);
    }
    if let Mode::Jit(kind) = mode {
        command.arg(format!("-dopcache.jit={kind}")).arg("-dopcache.jit_buffer_size=32M");
    }
    command.arg(repository("tests/programs/php").join(program));
    eprintln!("{command:?}");
    command
}

fn evaluate(php: &Path, expression: &str) -> String {
    succeed(Command::new(php).args(["-n", "-r", &format!("echo {expression};")])).stdout
}
