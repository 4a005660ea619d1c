//! Running code on a thread when its events overflow, as a guest in someone else's process.
//!
//! A signal is only a nudge: what happened is in a ring. So signals may merge, and one signal serves any number of
//! events.

mod claim;
mod handler;
mod mask;

pub use claim::Claim;
pub use handler::{SignalSafe, Subscription};
pub use mask::{Unblocked, with_signals_blocked};
