//! What the fuzz targets do with an input. The tests of `sampan` compile and run this too.

mod recordings;
mod sections;
mod texts;
mod unwinding;

pub use recordings::{folded, perf_data};
pub use texts::{cpp_names, event_names, perf_map};
pub use unwinding::unwind;
