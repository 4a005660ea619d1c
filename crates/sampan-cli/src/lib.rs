//! The sampan command: a profiler and event counter for Linux.

/// Runs the command line `arguments` and gives its exit status.
pub fn run(_arguments: impl IntoIterator<Item = std::ffi::OsString>) -> u8 {
    2
}
