//! The error of every call into the kernel: a kind to match on, and a message that gives cause and cure.

use std::io;

use sampan_files::describe;
use std::path::Path;

/// The result of a call into the kernel.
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
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => Self::PermissionDenied,
            Some(libc::ENOENT | libc::ESRCH) => Self::NotFound,
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Self::Exhausted,
            None if error.kind() == io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            _ => Self::Io,
        }
    }
}

/// A failure, with its cause and its cure.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<io::Error>,
}

impl Error {
    /// An error whose `message` says it all.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None }
    }

    /// "cannot `action`: what the system said", and the cure where the cause alone decides it.
    pub fn io(action: impl std::fmt::Display, cause: impl Into<io::Error>) -> Self {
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
    pub(crate) fn caused_by(mut self, cause: impl Into<io::Error>) -> Self {
        self.cause = Some(cause.into());
        self
    }

    /// Adds advice to the message.
    pub fn cure(mut self, cure: impl std::fmt::Display) -> Self {
        self.message = format!("{}; {cure}", self.message);
        self
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The system's own error, if there was one.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.cause.as_ref()
    }
}

fn cure_for(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "; raise the hard limit on descriptors (ulimit -Hn)",
        Some(libc::ENOSPC | libc::EDQUOT) => "; free some space, or write to another disk",
        Some(libc::EFBIG) => "; raise the limit on file size (ulimit -f)",
        _ => "",
    }
}
