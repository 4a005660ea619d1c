//! The time that threads spend off their CPUs.
//!
//! Switch records give each wait its length. Its stack comes from a sample of the switch where the kernel may be
//! sampled, and otherwise from a look at the sleeping thread.

mod sleepers;
mod waits;

pub(crate) use sleepers::Sleepers;
pub(crate) use waits::Waits;

/// The helper event that gives the stack at each switch. It fires in the kernel, so it needs that privilege.
pub(crate) const SWITCH_EVENT: &str = "context-switches/period=1/k";

pub(crate) const WITHOUT_PRIVILEGE: &str = "Without the right to sample the kernel, waits have their lengths from \
    switch records and their stacks from snapshots. A sleep of under 5 ms may have no stack, and a wait for a CPU has \
    that of the thread's latest sample.";
