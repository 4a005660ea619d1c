//! The reports that need more than a profile's queries, such as `script`, branches, memory accesses and `stat`'s runs.

pub(crate) mod advice;
pub mod annotate;
mod branches;
mod memory;
mod metrics;
pub(crate) mod run_statistics;
mod script;
pub(crate) mod watch;

pub use branches::{BranchCount, BranchReport};
pub use memory::{MemoryCost, MemoryReport};
pub use metrics::{MetricReport, MetricRow};
pub use script::Script;
