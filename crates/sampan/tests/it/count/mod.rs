//! The tests of `Counters`.

mod following;
mod hardware;
mod own_process;

pub(crate) use own_process::allocations;
