//! Messages on standard error, and whether to use colour.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;

use sampan::WriteOptions;
use sampan::internal::text::printable;

/// Prints a message on standard error. Names in it cannot reach the terminal as control characters.
pub(crate) fn say(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    // A failure to write standard error cannot be reported anywhere.
    let _ = io::stderr().write_all(format!("sampan: {}\n", lines.join("\n")).as_bytes());
}

pub(crate) fn say_unless_full_screen(message: &str) {
    if !crossterm::terminal::is_raw_mode_enabled().unwrap_or(false) {
        say(message);
    }
}

pub(crate) fn warn(warning: impl Display) {
    say(format_args!("warning: {warning}"));
}

/// Whether `TERM` says that the terminal understands no escape sequences.
pub(crate) fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|kind| kind == "dumb")
}

/// Whether the environment allows colour on a terminal.
pub(crate) fn wants_color() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb()
}

/// Adds colour and a width to `options` if `stream` is a terminal.
pub(crate) fn for_terminal(options: WriteOptions, stream: impl AsFd) -> WriteOptions {
    let Ok(size) = rustix::termios::tcgetwinsize(stream) else { return options };
    let options = options.color(wants_color());
    if size.ws_col == 0 { options } else { options.width(size.ws_col.into()) }
}
