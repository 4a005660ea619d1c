//! Off-CPU profiling: the time that threads spend sleeping or waiting for a CPU.
//!
//! `PERF_RECORD_SWITCH` gives each wait its length. With the right to sample the kernel, its stack comes from a sample
//! of the `context-switches` event. Without it, sleeps are sampled: `poller` reads the stacks of sleeping threads at
//! random moments, `stage` finds by the switch records which sleep each poll fell in, and `unsampled` has those sleeps
//! stand for the ones that no poll fell in.

mod poller;
mod stage;
#[cfg(test)]
mod tests;
mod unsampled;

pub(super) use poller::SleeperPoller;
pub(super) use stage::stage;

/// The helper event that gives the stack at each switch. It fires in the kernel, so it needs that privilege.
pub(crate) const SWITCH_EVENT: &str = "context-switches/period=1/k";

pub(crate) const WITHOUT_PRIVILEGE: &str = "Without the right to sample the kernel, waits have their lengths from \
    switch records and their stacks from snapshots at random moments. A thread that waits for a CPU cannot be read, \
    so that time has no stack.";
