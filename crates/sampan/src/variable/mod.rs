//! Variables of a running process: where they lie, who touches them, and when they meet a condition.

mod condition;
mod find;
mod trigger;
mod watch;

pub use find::Variable;
pub use trigger::{Trigger, TriggerBuilder};
pub use watch::Access;
