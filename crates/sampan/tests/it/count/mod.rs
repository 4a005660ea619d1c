//! The tests of `Counters`.

mod core_types;
mod following;
mod hardware;
mod metrics;
mod own_process;

pub(crate) use core_types::{HYBRIDS, move_to};
pub(crate) use own_process::allocations;
