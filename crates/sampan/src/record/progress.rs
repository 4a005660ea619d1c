//! How far a recording has come.

use std::time::Duration;

/// The totals of a recording so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The time spent recording, without pauses.
    pub elapsed: Duration,
    /// Samples in the profile.
    pub samples: u64,
    /// Those of them whose stack stops short of its root.
    pub truncated: u64,
    /// Samples that the kernel or the recorder had to drop.
    pub lost: u64,
    /// Bytes in the output file.
    pub bytes_written: u64,
    /// Whether writing the output has failed. The recording goes on in memory, and stopping it gives the error.
    /// A series of files that was under way waits for room instead, and warns of the gap.
    pub output_failed: bool,
}
