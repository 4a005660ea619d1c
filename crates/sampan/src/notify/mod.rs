//! Tells a program when its own events overflow.
//!
//! Each overflow is a `PERF_RECORD_SAMPLE` in an `overflow_ring`, so none depends on a signal getting through. `setup`
//! resolves the options, and `event_loop` owns the open `events`. There are two ways to deliver:
//!
//! - The event loop's thread drains the rings and sorts the overflows by time. The `dispatcher` thread adds their
//!   stacks, and calls the closure or fills the `channel`.
//! - For a `hook`, each overflow sends a signal (`O_ASYNC`) to its own thread, whose handler drains that thread's ring.

mod builder;
mod channel;
mod dispatcher;
mod event_loop;
mod events;
mod group;
mod hook;
mod notifier;
mod overflow;
mod overflow_ring;
mod sample;
mod setup;
mod sideband_watcher;
#[cfg(feature = "stacks")]
mod stack;
mod totals;

pub use builder::{Arming, NotifierBuilder};
pub use channel::Overflows;
pub use hook::SignalContext;
pub use notifier::{Notifier, Registration};
pub use overflow::Overflow;
#[cfg(feature = "stacks")]
pub use stack::{OverflowFrame, OverflowStack};
pub use totals::NotifierTotals;
