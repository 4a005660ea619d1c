//! Event names in perf's syntax: from the text after `-e` to attributes for the kernel.
//!
//! `syntax` cuts the text up, `resolve` gives each piece to the module for its kind of event, and `grouping`
//! arranges the result as the kernel can schedule it.

pub mod binary_path;
mod breakpoint;
mod catalog;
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
pub use listing::{CatalogEntry, Family};
pub use probe::{UprobeResolver, UprobeTarget};
pub use suggest::did_you_mean;
pub use vendor::vendor_pmus;

use crate::{Error, Result};

/// Parses names that are written in sampan's own code, with [`Catalog::system`], which refuses uprobes.
pub fn parse(text: &str) -> Result<Vec<EventGroup>> {
    Catalog::system().parse(text)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::invalid(message)
}
