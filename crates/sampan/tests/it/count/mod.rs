//! The tests of `Counters`.

mod following;
mod hardware;
mod own_process;
