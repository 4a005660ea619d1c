//! The one error of all crates: a kind to match on, and a message that gives the cause and the cure.

use std::path::Path;
use std::{fmt, io};

use rustix::io::Errno;

use crate::DescriptorWatch;

/// The result of most calls in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, broadly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request makes no sense as given: an unknown event name, say, or options that conflict.
    InvalidInput,
    /// This user may not do that.
    PermissionDenied,
    /// The process, thread, cgroup, CPU or file does not exist.
    NotFound,
    /// This hardware or kernel cannot do that.
    Unsupported,
    /// Descriptors, locked memory, counters or breakpoint slots have run out.
    Exhausted,
    /// The command to measure does not exist.
    CommandNotFound,
    /// The command to measure exists, but cannot be run.
    CommandNotRunnable,
    /// A file is not a recording, or is damaged.
    InvalidData,
    /// Any other failure of input or output.
    Io,
}

impl ErrorKind {
    fn of(error: &io::Error) -> Self {
        match Errno::from_io_error(error) {
            Some(Errno::ACCESS | Errno::PERM) => Self::PermissionDenied,
            Some(Errno::NOENT | Errno::SRCH) => Self::NotFound,
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Self::Exhausted,
            None if error.kind() == io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            _ => Self::Io,
        }
    }
}

/// A failure. Its text says what failed, why, and what to do about it.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    cause: Option<io::Error>,
}

impl Error {
    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The system's own error, if there was one.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.cause.as_ref()
    }
}

#[doc(hidden)]
impl Error {
    /// An error whose `message` says it all.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), cause: None }))
    }

    /// The same, for [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// "cannot `action`: what the system said", and the cure where the cause alone decides it.
    pub fn io(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let cure = cure_for(&cause);
        Self::new(ErrorKind::of(&cause), format!("cannot {action}: {}{cure}", describe(&cause)))
            .caused_by(cause)
    }

    /// A failure to open the output at `path`.
    pub fn unwritable(path: &Path, cause: io::Error) -> Self {
        let has_cure = !cure_for(&cause).is_empty();
        let error = Self::io(format_args!("write {}", path.display()), cause);
        match has_cure {
            true => error,
            false => error.cure("name a file in a folder that exists and that you may write to"),
        }
    }

    /// Keeps the system's own error beside the message.
    pub fn caused_by(mut self, cause: impl Into<io::Error>) -> Self {
        self.0.cause = Some(cause.into());
        self
    }

    /// Adds advice to the message.
    pub fn cure(mut self, cure: impl fmt::Display) -> Self {
        self.0.message = format!("{self}; {cure}");
        self
    }

    /// Does `work`. If descriptors run out meanwhile and it fails, that is the cause, whatever it made of it.
    pub fn minding_descriptors<T>(action: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let descriptors = DescriptorWatch::start();
        work().map_err(|error| {
            let hides_cause = descriptors.ran_out() && error.kind() != ErrorKind::Exhausted;
            if hides_cause { Self::io(action, Errno::MFILE) } else { error }
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Shows the message too, since this is what `main` prints for an error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl std::error::Error for Error {}

/// Gives the system's own error back, if there was one.
impl From<Error> for io::Error {
    fn from(mut error: Error) -> Self {
        error.0.cause.take().unwrap_or_else(|| Self::other(error))
    }
}

fn cure_for(cause: &io::Error) -> &'static str {
    match Errno::from_io_error(cause) {
        Some(Errno::MFILE) => "; raise the hard limit on descriptors (ulimit -Hn)",
        Some(Errno::NOSPC | Errno::DQUOT) => "; free some space, or write to another disk",
        Some(Errno::FBIG) => "; raise the limit on file size (ulimit -f)",
        _ => "",
    }
}

/// The system's words for `error`, as the middle of a sentence and without the number.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    let mut text = text.split(" (os error").next().unwrap_or_default().to_owned();
    if error.raw_os_error().is_some()
        && let Some(first) = text.get_mut(..1)
    {
        first.make_ascii_lowercase();
    }
    text
}
