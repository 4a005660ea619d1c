//! How a command fails: one message and an exit status.

use std::fmt::Display;
use std::io;

use sampan::ErrorKind;

use crate::terminal;

const FAILED: u8 = 1;
pub(crate) const WRONG_CALL: u8 = 2;
/// With `-- CMD` the low statuses are the command's own, so ours are those of env(1).
const FAILED_AROUND_COMMAND: u8 = 125;
const COMMAND_NOT_RUNNABLE: u8 = 126;
const COMMAND_NOT_FOUND: u8 = 127;

/// A command's exit status, or why it failed.
pub(crate) type Outcome<T = u8> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    status: u8,
    message: Option<String>,
}

impl Failure {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { status: FAILED, message: Some(message.to_string()) }
    }

    pub(crate) fn wrong_call(message: impl Display) -> Self {
        Self { status: WRONG_CALL, ..Self::new(message) }
    }

    /// "cannot `action`: what the system said". A reader that has closed our pipe is no failure.
    pub(crate) fn io(action: impl Display, cause: io::Error) -> Self {
        sampan::Error::io(action, cause).into()
    }

    /// The same failure, in a call that has `-- CMD`.
    pub(crate) fn around_command(self) -> Self {
        let is_ours = self.status == FAILED && !self.is_closed_pipe();
        Self { status: if is_ours { FAILED_AROUND_COMMAND } else { self.status }, ..self }
    }

    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.message.is_none()
    }

    /// The same failure, once the call's `status` is known. A closed pipe must not hide that.
    pub(crate) fn after(self, status: &Outcome) -> Self {
        match *status {
            Ok(status) if self.is_closed_pipe() => Self { status, ..self },
            _ => self,
        }
    }

    /// Prints the message and gives the exit status.
    pub(crate) fn report(self) -> u8 {
        if let Some(message) = self.message {
            terminal::say(message);
        }
        self.status
    }
}

impl From<sampan::Error> for Failure {
    fn from(error: sampan::Error) -> Self {
        if error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return Self { status: 0, message: None };
        }
        let status = match error.kind() {
            ErrorKind::InvalidInput => WRONG_CALL,
            ErrorKind::CommandNotFound => COMMAND_NOT_FOUND,
            ErrorKind::CommandNotRunnable => COMMAND_NOT_RUNNABLE,
            _ => FAILED,
        };
        Self { status, ..Self::new(error) }
    }
}
