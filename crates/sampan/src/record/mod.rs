//! Sampling a target into a profile, a file, or both.
//!
//! Three threads share the work: one drains the rings, one orders, unwinds and writes, and one looks up names.

mod attach;
mod backlog;
mod batch;
mod children;
mod coverage;
mod cpu_time;
mod delivery;
mod drain;
pub(crate) mod existing;
pub(crate) mod file;
pub(crate) mod generated;
pub(crate) mod hardware;
mod hotplug;
mod idle;
pub(crate) mod intake;
pub(crate) mod kernel_modules;
mod launch;
mod lost_mappings;
mod map_watcher;
mod namer;
pub(crate) mod off_cpu;
mod options;
pub(crate) mod output;
#[cfg(test)]
mod overload_tests;
mod own_process;
mod period;
mod plan;
mod progress;
mod recorder;
mod rings;
pub(crate) mod setup;
mod shared;
mod sieve;
mod sizing;
pub(crate) mod stage;
mod storage;
mod switchboard;
mod timing;
mod worker;

pub use batch::{Batch, Batches};
pub(crate) use file::Draft;
pub use options::{CallGraph, RecorderBuilder};
pub use progress::Progress;
pub use recorder::Recorder;
