//! What a reader tells of the parts of a recording that it could not use.

use std::fmt;

/// A flaw in a recording that leaves the rest of it readable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// The recorder never closed the file.
    Unfinished,
    /// The file ends early.
    CutShort,
    /// Reading stopped at bytes that are no record, for this reason.
    Unreadable(String),
    /// Reading stopped at more than this many of these things.
    PastLimit(usize, &'static str),
    /// Some records made no sense. [`Skipped::damaged`] counts them.
    DamagedRecords,
    /// The feature section with this number made no sense.
    DamagedSection(u32),
    /// sampan's own records have this other version of the format.
    OtherVersion(u8),
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished => f.write_str("the recording is unfinished: its recorder was killed, ran out of space or is still running; every whole record was read"),
            Self::CutShort => f.write_str("the recording is cut short; every whole record was read"),
            Self::Unreadable(reason) => write!(f, "the recording is damaged ({reason}); only the records before that were read"),
            Self::PastLimit(most, what) => write!(f, "the recording has more than {most} {what}, which is sampan's limit; only the records before that were read"),
            Self::DamagedRecords => f.write_str("some records are damaged and were skipped"),
            Self::DamagedSection(number) => write!(f, "section {number} of the recording's description is damaged and was skipped"),
            Self::OtherVersion(version) => write!(f, "a newer sampan wrote this recording (format {version}), so its stored names, labels and stack qualities were skipped; upgrade sampan to read them"),
        }
    }
}

/// How much of a recording was passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Records of types that sampan does not use.
    pub unknown: u64,
    /// Records that made no sense, or belong to no event.
    pub damaged: u64,
    /// Records of hardware trace data.
    pub trace_records: u64,
    /// The bytes of that data.
    pub trace_bytes: u64,
}
