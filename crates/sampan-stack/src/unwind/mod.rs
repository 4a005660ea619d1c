//! Turns a thread's registers and a copy of its stack into a call chain.
//!
//! An [`Unwinder`] asks [`Code`] what lies at each address, makes a rule from that binary's
//! [`UnwindTables`] or, failing those, from the instructions, and applies it to the [`Registers`]
//! and [`Memory`]. On request, a [`StackStitcher`] then guesses the rest of the stacks that were deeper than
//! their copy.

mod aarch64;
mod architecture;
mod cache;
mod call_targets;
mod code;
mod emulator;
mod expression;
mod function_analysis;
mod go;
mod jit_cfi;
mod join;
mod known_jit;
mod luajit;
mod memory;
mod missing_registers;
mod no_cfi;
mod precise;
mod prefetch;
mod red_zone;
mod registers;
mod rule;
mod skipped_frames;
mod tables;
mod vm;
mod walk;
mod x86_64;

pub(crate) use aarch64::aarch64_stub_slot;
pub use code::{Code, CodeLocation};
pub use emulator::{Emulator, Flow, call_before};
pub use go::OtherStacks;
pub use jit_cfi::JitCfi;
pub use join::StackStitcher;
pub use known_jit::{JitFrame, JitLayout};
pub use memory::{Memory, StackCopy};
pub use missing_registers::lacks_call_site;
pub use precise::{PreciseEvent, SkidInfo};
pub use registers::{Registers, sample_mask};
pub(crate) use tables::GoTable;
pub use tables::UnwindTables;
pub use vm::{VmCaller, VmFrame, VmStep};
pub use walk::{MAX_FRAMES, UNKNOWN_CALLER, Unwinder, Unwound};
