//! Typed performance event records, and the perf.data reader and writer.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

mod arch;
mod attr;
mod bytes;
mod error;
mod ids;
mod order;
mod record;

pub use arch::Arch;
pub use attr::{Attr, AttrFlags, BranchSampleType, EventDesc, ReadFormat, SampleType};
pub use bytes::ByteOrder;
pub use error::{Error, Result};
pub use ids::{BuildId, Cpu, Pid, Tid};
pub use order::{Sorter, TimeQueue};
pub use record::*;
