//! Event names in perf's syntax: from the text after `-e` to attributes for the kernel.
//!
//! `syntax` cuts the text up, `resolve` gives each piece to the module for its kind of event, and `grouping`
//! arranges the result as the kernel can schedule it.

mod binary;
mod breakpoint;
mod catalog;
mod demangle;
mod event;
mod generic;
pub mod glob;
mod grouping;
mod hardware;
mod listing;
mod modifiers;
mod probe;
mod resolve;
mod suggest;
mod syntax;
mod sysfs;
mod terms;
mod top_down;
mod tracepoint;
mod vendor;

pub use catalog::Catalog;
pub use event::{Event, EventGroup, Source, TopDown, Tracepoint, set_filter};
pub use listing::{Entry, Family};
pub use suggest::did_you_mean;
pub use vendor::vendor_pmus;

use crate::{Error, ErrorKind, Result};

/// Parses a list such as `cycles:u,{instructions,branches},sched:*` against this machine.
///
/// An event outside braces is a group of one, unless it needs [`TopDown::AddedSlots`]. A name can stand for several events: a glob, a hardware event on a
/// hybrid CPU, a unit that exists many times.
pub fn parse(text: &str) -> Result<Vec<EventGroup>> {
    Catalog::system().parse(text)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
