//! Turns a thread's registers and a copy of its stack into a call chain.
//!
//! An [`Unwinder`] asks [`Code`] what lies at each address, makes a rule from that binary's
//! [`UnwindTables`] or, failing those, from the instructions, and applies it to the [`Registers`]
//! and [`Memory`]. On request, a [`Joiner`] then guesses the rest of the stacks that were deeper than
//! their copy, and a [`Bridger`] of those that end in a frame too large for any copy.

mod aarch64;
mod architecture;
mod bridge;
mod cache;
mod code;
mod expression;
mod gap;
mod join;
mod memory;
mod precise;
mod prefetch;
mod reach;
mod recover;
mod registers;
mod rule;
mod tables;
mod untabled;
mod walk;
mod x86_64;

pub use bridge::Bridger;
pub use code::{Code, Place};
pub use join::Joiner;
pub use memory::{Memory, StackCopy};
pub use precise::{PreciseEvent, Tie};
pub use recover::is_unplaced;
pub use registers::{Registers, sample_mask};
pub(crate) use tables::GoTable;
pub use tables::UnwindTables;
pub use walk::{MAX_FRAMES, UNKNOWN_CALLER, Unwinder, Unwound};
