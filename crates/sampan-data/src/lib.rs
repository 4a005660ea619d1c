//! Typed performance event records, and the perf.data reader and writer.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

mod arch;
mod attr;
mod bytes;
mod codec;
mod core_type;
mod error;
mod format;
mod ids;
pub mod limits;
mod metadata;
mod order;
mod read;
mod record;
pub mod stable_sort;
mod tracepoint;
mod warning;
mod write;

pub use arch::Arch;
pub use attr::{Attr, AttrFlags, BranchSampleType, EventDesc, ReadFormat, SampleType};
pub use bytes::ByteOrder;
pub use codec::{Decoder, Encoder};
pub use core_type::CoreType;
pub use error::{Error, Result};
pub use format::{kind as record_kind, misc as record_misc};
pub use ids::{BuildId, Cpu, Pid, Tid};
pub use metadata::{Metadata, SymbolFile, SymbolFileKind, SymbolRange};
pub use order::{Sorter, TimeQueue, footprint};
pub use read::{Flaw, Reader, Skipped, is_recording, may_be_recording};
pub use record::*;
pub use tracepoint::{Field, FieldValue, TracepointFormat};
pub use warning::{Warning, WarningKind};
pub use write::{Writer, WriterOptions};
