//! Telling a program when its own events overflow.
//!
//! Each overflow is a sample in a ring, so none depends on a signal getting through. The `hub` holds every open
//! `group`. Either its thread empties their `feed`s for the `courier`, which calls the closure or fills the
//! `channel`, or a signal has the thread that overflowed empty its own, for the `hook`.

mod builder;
mod channel;
mod courier;
mod feed;
mod group;
mod hook;
mod hub;
mod notifier;
mod overflow;
mod setup;
#[cfg(feature = "stacks")]
mod stack;
mod station;
mod totals;
mod watch;

pub use builder::{Arming, NotifierBuilder};
pub use channel::Overflows;
pub use hook::SignalContext;
pub use notifier::{Notifier, Registration};
pub use overflow::Overflow;
#[cfg(feature = "stacks")]
pub use stack::{OverflowFrame, OverflowStack};
pub use totals::NotifierTotals;

fn invalid(message: impl Into<String>) -> crate::Error {
    crate::Error::new(crate::ErrorKind::InvalidInput, message)
}
