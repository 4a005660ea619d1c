//! What the fuzz targets do with an input. The tests of `sampan` compile and run this too.

mod jitdumps;
mod machines;
mod recordings;
mod runtimes;
mod sections;
mod texts;
mod unwinding;

pub use recordings::{folded, perf_data};
pub use runtimes::{frames_in_memory, runtimes};
pub use texts::{event_names, mangled_names, perf_map};
pub use unwinding::unwind;

const SEPARATOR: &[u8] = b"@@@@";

/// What comes before and after the first separator.
fn cut(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
    end.map_or((bytes, &[]), |end| (&bytes[..end], &bytes[end + SEPARATOR.len()..]))
}
