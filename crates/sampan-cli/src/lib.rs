//! The `sampan` command: arguments in, library calls, text out.
//!
//! It is a library so that the Python package can ship the command too. Only the command is a
//! public interface; for a library, depend on `sampan`.

mod commands;
mod failure;
mod input;
mod listing;
mod output;
mod retention;
mod run;
mod sampling;
mod status_line;
mod target;
mod terminal;
mod viewer;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

/// A profiler and event counter for Linux.
#[derive(Parser)]
#[command(name = "sampan", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

/// The description of every command and flag.
#[doc(hidden)]
pub fn definition() -> clap::Command {
    Arguments::command()
}

/// Runs the command line `arguments`, the program's name first, and gives its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    sampan::internal::os::NamedProbe::survive_kills();
    sampan::internal::on_slow_download(terminal::say_unless_full_screen);
    let arguments = commands::expand_detail_flag(arguments.into_iter().collect(), definition);
    match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command.run().unwrap_or_else(failure::Failure::report),
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { failure::WRONG_CALL } else { 0 }
        }
    }
}
