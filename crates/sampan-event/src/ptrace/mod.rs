//! The two things that need ptrace: holding all threads at once, and a command at its entry point.

pub(crate) mod entry;
mod freeze;
mod tracee;

pub use freeze::{Frozen, freeze};
