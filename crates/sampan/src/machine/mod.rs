//! What this machine offers: its events, and what this user may do with them.

mod access;
mod diagnosis;
mod hardware;
mod list;
mod resources;
mod sources;
mod trial;

pub use diagnosis::{Diagnosis, Finding, Verdict};
pub use list::{EventFamily, EventList, EventListBuilder, ListedEvent};
