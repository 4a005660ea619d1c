//! What this machine offers: its events, and what this user may do with them.

mod access;
mod diagnosis;
mod hardware;
mod list;
mod open_check;
mod resources;
mod sources;

pub use diagnosis::{Diagnosis, Finding, FindingStatus};
pub use list::{EventFamily, EventList, EventListBuilder, ListedEvent};
