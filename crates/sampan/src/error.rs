//! The library's error type. Profiles have one of their own, which converts into it.

use std::{fmt, io};

use sampan_event::Errno;
pub use sampan_event::ErrorKind;
use sampan_files::DescriptorWatch;

/// The result of most calls in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text says what failed, why, and what to do about it.
///
/// ```
/// let error = sampan::Counters::builder().events("page-fauls").open().unwrap_err();
/// assert_eq!(error.kind(), sampan::ErrorKind::InvalidInput);
/// assert!(error.to_string().contains("page-faults"));
/// ```
pub struct Error(Box<sampan_event::Error>);

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        sampan_event::Error::new(kind, message).into()
    }

    /// "cannot `action`: what the system said".
    pub(crate) fn io(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        sampan_event::Error::io(action, cause).into()
    }

    /// Does `work`. If descriptors run out meanwhile and it fails, that is the cause, whatever it made of it.
    pub(crate) fn minding_descriptors<T>(
        action: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let descriptors = DescriptorWatch::start();
        work().map_err(|error| {
            match descriptors.ran_out() && error.kind() != ErrorKind::Exhausted {
                true => Self::io(action, Errno::MFILE),
                false => error,
            }
        })
    }

    /// A failure to write the recording at `path`.
    #[cfg(feature = "stacks")]
    pub(crate) fn writing(path: &std::path::Path, error: sampan_data::Error) -> Self {
        match error {
            sampan_data::Error::Io(cause) => {
                Self::io(format_args!("write {}", path.display()), cause)
            }
            other => Self::new(ErrorKind::InvalidInput, other.to_string()),
        }
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }

    /// The system's own error, if there was one.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io_error()
    }
}

#[doc(hidden)]
impl From<sampan_event::Error> for Error {
    fn from(error: sampan_event::Error) -> Self {
        Self(Box::new(error))
    }
}

#[cfg(feature = "stacks")]
impl From<crate::profile::Error> for Error {
    fn from(error: crate::profile::Error) -> Self {
        use crate::profile::Error::{BadFoldedLine, Io, NotBuiltIn};

        let kind = match error {
            Io(cause) => return Self::io("read or write the profile", cause),
            BadFoldedLine { .. } => ErrorKind::InvalidData,
            NotBuiltIn(_) => ErrorKind::Unsupported,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Shows the message too, since this is what `main` prints for an error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0, self.kind())
    }
}

impl std::error::Error for Error {}

#[cfg(all(test, feature = "stacks"))]
mod tests {
    use super::*;
    use crate::Profile;

    #[test]
    fn an_error_of_a_profile_keeps_its_kind_and_its_cause() {
        let find = |folded: &str| -> Result<usize> {
            Ok(Profile::from_folded(folded.as_bytes())?.find_functions("parse")?.len())
        };
        assert_eq!(find("app;main 1\n").unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(find("Dear reader,\n").unwrap_err().kind(), ErrorKind::InvalidData);
        let full = Error::from(crate::profile::Error::Io(Errno::NOSPC.into()));
        assert_eq!(full.io_error().map(io::Error::kind), Some(io::ErrorKind::StorageFull));
    }
}
