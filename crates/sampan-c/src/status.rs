//! Status codes, messages, and the values that all topics use.

use std::ffi::c_char;
use std::time::Duration;

use crate::boundary::{Failure, Outcome, last_message, last_number};

/// What became of a call. Below zero is a failure; later versions may add more of those.
pub type sampan_status = i32;

/// Success.
pub const SAMPAN_OK: sampan_status = 0;
/// There is no further item. This is no failure, and sets no message.
pub const SAMPAN_END: sampan_status = 1;
/// Nothing came in time. This is no failure, and sets no message.
pub const SAMPAN_TIMEOUT: sampan_status = 2;
/// A pointer is NULL.
pub const SAMPAN_ERROR_NULL: sampan_status = -1;
/// The request makes no sense as given: an unknown event, say, or a struct without its size.
pub const SAMPAN_ERROR_INVALID_INPUT: sampan_status = -2;
/// This user may not do that.
pub const SAMPAN_ERROR_PERMISSION_DENIED: sampan_status = -3;
/// The process, thread, cgroup, CPU or file does not exist.
pub const SAMPAN_ERROR_NOT_FOUND: sampan_status = -4;
/// This hardware, this kernel or this version of the library cannot do that.
pub const SAMPAN_ERROR_UNSUPPORTED: sampan_status = -5;
/// Descriptors, memory, counters or breakpoint slots have run out.
pub const SAMPAN_ERROR_EXHAUSTED: sampan_status = -6;
/// The command to measure does not exist.
pub const SAMPAN_ERROR_COMMAND_NOT_FOUND: sampan_status = -7;
/// The command to measure exists, but cannot be run.
pub const SAMPAN_ERROR_COMMAND_NOT_RUNNABLE: sampan_status = -8;
/// A file is not a recording, or is damaged.
pub const SAMPAN_ERROR_INVALID_DATA: sampan_status = -9;
/// Any other failure of input or output.
pub const SAMPAN_ERROR_IO: sampan_status = -10;
/// It is too late for that: the handle has been stopped, finished or released.
pub const SAMPAN_ERROR_FINISHED: sampan_status = -11;
/// A bug in sampan. The handle is good only for freeing.
pub const SAMPAN_ERROR_INTERNAL: sampan_status = -12;

/// Zero is false, and all else is true. A result is 0 or 1.
pub type sampan_bool = u32;

/// A yes or no whose default depends on other options: `SAMPAN_DEFAULT`, `SAMPAN_YES` or `SAMPAN_NO`.
pub type sampan_choice = u32;

/// Let the library choose.
pub const SAMPAN_DEFAULT: sampan_choice = 0;
/// Yes.
pub const SAMPAN_YES: sampan_choice = 1;
/// No.
pub const SAMPAN_NO: sampan_choice = 2;

/// Stands for a count or a time that is not known, where zero would be a lie.
pub const SAMPAN_NO_VALUE: u64 = 0xffff_ffff_ffff_ffff;

/// The version of the library that is running, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn sampan_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The cause and the cure of this thread's last failure, or "". It lives until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn sampan_error_message() -> *const c_char {
    last_message()
}

/// The `errno` behind this thread's last failure, or 0 if there was none.
#[unsafe(no_mangle)]
pub extern "C" fn sampan_error_number() -> i32 {
    last_number()
}

pub(crate) fn choice(value: sampan_choice, name: &str) -> Outcome<Option<bool>> {
    match value {
        SAMPAN_DEFAULT => Ok(None),
        SAMPAN_YES => Ok(Some(true)),
        SAMPAN_NO => Ok(Some(false)),
        _ => Err(unknown(name, value)),
    }
}

pub(crate) fn unknown(name: &str, value: u32) -> Failure {
    Failure::invalid(format!("`{name}` is {value}, which this version of sampan.h does not define"))
}

/// A field that fills a gap may get a meaning later, as one at the end of a struct may.
pub(crate) fn reserved(value: u32) -> Outcome {
    let message = "`reserved` is not 0; leave it alone, or install a later library";
    if value == 0 { Ok(()) } else { Err(Failure::new(SAMPAN_ERROR_UNSUPPORTED, message)) }
}

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(SAMPAN_NO_VALUE)
}

pub(crate) fn nonzero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// Lets a builder take an option only if it has been set.
pub(crate) trait Optional: Sized {
    fn maybe<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<Builder> Optional for Builder {}
