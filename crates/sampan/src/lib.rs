//! Count, sample and profile with Linux's performance events.

#[cfg(feature = "stacks")]
mod binaries;
mod count;
mod error;
mod machine;
mod target;

pub use count::{
    Count, CountStatus, Counters, CountersBuilder, Counts, CpuCounts, Derived, Metric, TaskChange,
    TaskEvent, ThreadCounts,
};
pub use error::{Error, ErrorKind, Result};
pub use machine::{
    Diagnosis, EventFamily, EventList, EventListBuilder, Finding, ListedEvent, Verdict,
};
pub use sampan_data::{Cpu, Pid, Tid};
pub use target::{PausedCommand, Target};
