//! Runs code in a signal handler when a thread's events overflow, without disturbing the host program's signals.
//!
//! The signal carries no data: the overflows are in a ring. So signals may merge, and one serves any number of events.

mod claim;
mod handler;
mod mask;

pub use claim::Claim;
pub use handler::{SignalSafe, Subscription};
pub use mask::{Unblocked, with_signals_blocked};
