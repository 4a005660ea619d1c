//! Turns errors and panics into a status, and keeps each thread's last message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sampan::ErrorKind;

use crate::status::*;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Why a call does not give `SAMPAN_OK`.
#[derive(Debug)]
pub(crate) struct Failure {
    status: sampan_status,
    message: String,
    number: i32,
}

thread_local! {
    static LAST: RefCell<Option<(CString, i32)>> = const { RefCell::new(None) };
}

impl Failure {
    // These two allocate nothing and leave the message alone, so a signal hook may meet them.
    pub(crate) const END: Self = Self { status: SAMPAN_END, message: String::new(), number: 0 };
    pub(crate) const TIMEOUT: Self =
        Self { status: SAMPAN_TIMEOUT, message: String::new(), number: 0 };

    pub(crate) fn new(status: sampan_status, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), number: 0 }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(SAMPAN_ERROR_INVALID_INPUT, message)
    }

    pub(crate) fn null(name: &str) -> Self {
        Self::new(SAMPAN_ERROR_NULL, format!("`{name}` is NULL; pass a valid pointer"))
    }

    /// "cannot `action`: what the system said".
    pub(crate) fn io(action: &str, error: &io::Error) -> Self {
        let status = match error.kind() {
            io::ErrorKind::PermissionDenied => SAMPAN_ERROR_PERMISSION_DENIED,
            io::ErrorKind::NotFound => SAMPAN_ERROR_NOT_FOUND,
            _ => SAMPAN_ERROR_IO,
        };
        let number = error.raw_os_error().unwrap_or(0);
        Self { status, message: format!("cannot {action}: {error}"), number }
    }

    pub(crate) fn bug(what: &str) -> Self {
        let message = format!("a bug in sampan: {what}; free the handle, and please report it");
        Self::new(SAMPAN_ERROR_INTERNAL, message)
    }

    fn report(self) -> sampan_status {
        if self.status < 0 {
            let message = CString::new(self.message.replace('\0', "\\0")).unwrap_or_default();
            // A thread that is exiting may have lost the place for it.
            let _ = LAST.try_with(|last| last.replace(Some((message, self.number))));
        }
        self.status
    }
}

impl From<sampan::Error> for Failure {
    fn from(error: sampan::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput => SAMPAN_ERROR_INVALID_INPUT,
            ErrorKind::PermissionDenied => SAMPAN_ERROR_PERMISSION_DENIED,
            ErrorKind::NotFound => SAMPAN_ERROR_NOT_FOUND,
            ErrorKind::Unsupported => SAMPAN_ERROR_UNSUPPORTED,
            ErrorKind::Exhausted => SAMPAN_ERROR_EXHAUSTED,
            ErrorKind::CommandNotFound => SAMPAN_ERROR_COMMAND_NOT_FOUND,
            ErrorKind::CommandNotRunnable => SAMPAN_ERROR_COMMAND_NOT_RUNNABLE,
            ErrorKind::InvalidData => SAMPAN_ERROR_INVALID_DATA,
            _ => SAMPAN_ERROR_IO,
        };
        let number = error.io_error().and_then(io::Error::raw_os_error).unwrap_or(0);
        Self { status, message: error.to_string(), number }
    }
}

/// Runs the work of a call. No panic gets past it.
pub(crate) fn guard(work: impl FnOnce() -> Outcome) -> sampan_status {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(Failure::bug(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic")))
    });
    outcome.map_or_else(Failure::report, |()| SAMPAN_OK)
}

pub(crate) fn last_message() -> *const c_char {
    let message = LAST.try_with(|last| last.borrow().as_ref().map(|last| last.0.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

pub(crate) fn last_number() -> i32 {
    LAST.try_with(|last| last.borrow().as_ref().map_or(0, |last| last.1)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::sync::Mutex;

    use super::*;
    use crate::boundary::lock;

    fn message() -> String {
        // SAFETY: it is a C string until this thread's next failure.
        unsafe { CStr::from_ptr(last_message()) }.to_string_lossy().into_owned()
    }

    #[test]
    fn a_panic_becomes_an_error_and_its_handle_refuses_further_work() {
        let handle = Mutex::new(7);
        let status = guard(|| panic!("lost {}\0", *lock(&handle)?));
        assert_eq!(status, SAMPAN_ERROR_INTERNAL);
        assert!(message().contains("a bug in sampan: lost 7\\0;"), "{}", message());
        assert_eq!(guard(|| lock(&handle).map(drop)), SAMPAN_ERROR_INTERNAL);
    }
}
