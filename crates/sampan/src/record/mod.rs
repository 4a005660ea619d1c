//! Samples a target into a profile, a file, or both.
//!
//! Three threads share the work: `drain` empties the rings, `worker` runs the pipeline and writes, and the third
//! symbolizes.

mod attach;
mod callbacks;
mod capturing;
mod children;
mod coverage;
mod cpu_time;
mod drain;
mod event_set;
mod hardware;
mod hotplug;
mod launch;
mod off_cpu;
mod options;
mod own_process;
mod period;
mod plan;
mod progress;
mod recorder;
#[cfg(test)]
mod replay_tests;
mod rings;
mod setup;
mod shared;
mod sizing;
mod stages;
#[cfg(test)]
mod tests;
mod timing;
mod worker;

pub(crate) use off_cpu::SWITCH_EVENT;
pub(crate) use options::Extension;
pub use options::{CallGraph, RecorderBuilder};
pub use progress::Progress;
pub use recorder::Recorder;
