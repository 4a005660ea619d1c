//! The library's errors, on their way to becoming the package's exceptions.

use std::{fmt, io};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use sampan::ErrorKind;

pub type Outcome<T> = Result<T, Failure>;

/// An error that needs no interpreter yet.
#[derive(Clone, Debug)]
pub struct Failure {
    /// A name in `sampan._errors`.
    class: &'static str,
    message: String,
    errno: Option<i32>,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let class = match kind {
            ErrorKind::InvalidInput => "InvalidInputError",
            ErrorKind::InvalidData => "InvalidDataError",
            ErrorKind::PermissionDenied => "PermissionDeniedError",
            ErrorKind::NotFound => "NotFoundError",
            ErrorKind::Unsupported => "UnsupportedError",
            ErrorKind::Exhausted => "ExhaustedError",
            ErrorKind::CommandNotFound => "CommandNotFoundError",
            ErrorKind::CommandNotRunnable => "CommandNotRunnableError",
            ErrorKind::Io => "InputOutputError",
            _ => "Error",
        };
        Self { class, message: message.into(), errno: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub fn io(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let failure = Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"));
        Self { errno: cause.raw_os_error(), ..failure }
    }

    pub fn exception(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        static CLASSES: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
        let classes =
            CLASSES.get_or_try_init(py, || py.import("sampan._errors").map(Bound::unbind))?;
        let exception = classes.bind(py).getattr(self.class)?.call1((self.message,))?;
        if let Some(errno) = self.errno {
            exception.setattr("errno", errno)?;
        }
        Ok(exception)
    }
}

impl From<sampan::Error> for Failure {
    fn from(error: sampan::Error) -> Self {
        let errno = error.io_error().and_then(io::Error::raw_os_error);
        Self { errno, ..Self::new(error.kind(), error.to_string()) }
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| failure.exception(py).map_or_else(|error| error, PyErr::from_value))
    }
}
