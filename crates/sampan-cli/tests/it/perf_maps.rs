//! The perf maps that recorded programs leave in `/tmp`.

use std::path::Path;

/// Removes those of the processes in `recording`. Ids come round again, and one user's map would
/// then keep another's program from writing its own.
pub fn remove_those_of(recording: &Path) {
    let profile = sampan::open(recording).unwrap();
    for (stack, _) in profile.stacks() {
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", stack.thread().pid()));
    }
}
