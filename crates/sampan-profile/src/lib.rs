//! Profiles for sampan: interned stacks, call trees and output formats.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

mod compare;
mod error;
mod format;
mod model;
mod query;

pub use compare::{Change, CompareOptions, Comparison, Gate, Verdict};
pub use error::bad_folded_line;
pub use format::arguments::{program_of_command, program_of_process};
pub use format::digest::Digest;
pub use format::escape::{printable, write_json};
pub use format::humanize::{count, counted, duration, event_total, percent};
pub use format::humanize::{quality as quality_word, truncation as truncation_reason};
pub use format::options::{Weight, WriteOptions};
pub use format::registry::Format;
pub use format::style;
pub use format::table_report::{Cell, Tables};
pub use format::text_table::{TextColumn, TextTable};
pub use format::width::{display_width, fit, keep_end, pad_end, pad_start};
pub use model::builder::{
    EventId, FrameName, LabelId, LocationId, ModuleId, NewSample, ProfileBuilder, StackId, ThreadId,
};
pub use model::catalog::{Event, Module, ModuleKind, Thread, UNKNOWN_MODULE, Unit};
pub use model::cost::Cost;
pub use model::facts::Facts;
pub use model::frame_view::{Dispatch, FrameInfo, FrameView, NATIVE_CODE, language_of};
pub use model::hybrid_events::HybridEvents;
pub use model::profile::Profile;
pub use model::stack::{Frame, Function, Sample, Stack};
pub use query::calls::Calls;
pub use query::filter::{Query, Selection};
pub use query::metrics::{Formula, MetricTable, Operand};
pub use query::ranking::{FunctionCost, Group, GroupBy};
pub use query::tree::{CallTree, Node, NodeId, NodeKind};
use sampan_data::stable_sort;
use sampan_files::{Error, ErrorKind};
