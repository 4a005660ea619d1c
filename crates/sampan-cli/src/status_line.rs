//! A live line of progress on the terminal.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{tcgetpgrp, tcgetwinsize};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const ERASE_LINE: &str = "\x1b[2K";
const SCROLL_ALL: &str = "\x1b[r";
/// Moves down and up again, which scrolls if the cursor is on the last row.
const FREE_A_ROW: &str = "\x1bD\x1b[A";

/// Dropping it erases the line.
pub(crate) struct StatusLine {
    /// A command writes to the terminal too. The line then takes the last row and lets the rest scroll, so that
    /// neither overwrites the other.
    beside_command: bool,
    /// What takes the line off the screen.
    erase: String,
}

impl StatusLine {
    /// `None` unless standard error is a terminal that can do it.
    pub(crate) fn new(beside_command: bool) -> Option<Self> {
        let able = io::stderr().is_terminal() && !crate::terminal::is_dumb();
        able.then(|| Self { beside_command, erase: String::new() })
    }

    /// Takes the line off the screen until it is next shown.
    pub(crate) fn erase(&mut self) {
        let _ = io::stderr().write_all(std::mem::take(&mut self.erase).as_bytes());
    }

    pub(crate) fn show(&mut self, text: &str) {
        if tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
        {
            return;
        }
        let (rows, columns) =
            tcgetwinsize(io::stderr()).map_or((0, 0), |size| (size.ws_row, size.ws_col));
        let room = if columns == 0 { 79 } else { usize::from(columns) - 1 };
        let text: String = text.chars().take(room).collect();
        let (draw, erase) = if self.beside_command && rows > 2 {
            let to_last_row = format!("\x1b[{rows};1H{ERASE_LINE}");
            let erase = format!("{SAVE_CURSOR}{SCROLL_ALL}{to_last_row}{RESTORE_CURSOR}");
            let make_room = if erase == self.erase { "" } else { FREE_A_ROW };
            let scroll_above = format!("\x1b[1;{}r", rows - 1);
            let line = format!("{SAVE_CURSOR}{scroll_above}{to_last_row}{text}{RESTORE_CURSOR}");
            (format!("{make_room}{line}"), erase)
        } else {
            (format!("\r{ERASE_LINE}{text}"), format!("\r{ERASE_LINE}"))
        };
        self.erase = erase;
        let _ = io::stderr().write_all(draw.as_bytes());
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.erase();
    }
}
