//! The limits on input that several crates share. docs/limits.md lists those that a user can meet.

use std::fmt;

/// The most events in a recording, or in a list of names. A kernel has some 3,000 tracepoints.
pub const MOST_EVENTS: usize = 1 << 14;

/// The most functions that are inlined into each other at one address, with the outermost.
pub const MOST_INLINED: usize = 1024;

/// The most frames of a stack in a profile, with those that were inlined.
pub const DEEPEST_STACK: usize = 1 << 16;

/// A longer name of a function is cut to this many bytes.
pub const LONGEST_NAME: usize = 64 << 10;

/// The most bytes that one stack takes as text.
pub const LONGEST_STACK_TEXT: usize = 64 << 20;

/// The most bytes of a list of events or of a metric: what the kernel allows one argument.
pub const LONGEST_ARGUMENT: usize = 128 << 10;

/// A name that refuses to grow past [`LONGEST_NAME`], as a few nested back-references can make a
/// mangled one do.
#[derive(Debug, Default)]
pub struct BoundedName(pub String);

impl fmt::Write for BoundedName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST_NAME {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
