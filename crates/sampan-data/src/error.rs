//! What can go wrong in reading or writing records.

use std::io;

/// The result of reading or writing records.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or write records. The caller adds the name of the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source or the destination failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input does not start as a perf.data does.
    #[error("not a recording: {0}; make one with `sampan record` or `perf record`")]
    NotARecording(&'static str),
    /// The input breaks the format.
    #[error("the recording is damaged: {0}; copy or record it again")]
    Damaged(&'static str),
    /// The input is sound, but this build cannot read it.
    #[error("{0}")]
    Unsupported(String),
    /// The input has more than this many of these things.
    #[error("the recording has more than {0} {1}, which is sampan's limit; record fewer")]
    PastLimit(usize, &'static str),
    /// A record carries an id that belongs to no known event.
    #[error("a record belongs to an event that the recording does not describe (id {0})")]
    UnknownId(u64),
    /// What the caller gave cannot be written.
    #[error("cannot write the recording: {0}")]
    Unwritable(String),
}
