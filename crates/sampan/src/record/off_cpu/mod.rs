//! The time that threads spend off their CPUs.
//!
//! Switch records give each wait its length. Its stack comes from a sample of the switch where the kernel may be
//! sampled. Otherwise sleeps are sampled: `sleepers` looks at threads at random moments, `waits` checks by the switch
//! records which sleep each look fell in, and `unsampled` has those sleeps stand for the ones that no look fell in.

mod look;
mod sleepers;
#[cfg(test)]
mod tests;
mod unsampled;
mod waits;

pub(crate) use sleepers::Sleepers;
pub(crate) use waits::Waits;

/// The helper event that gives the stack at each switch. It fires in the kernel, so it needs that privilege.
pub(crate) const SWITCH_EVENT: &str = "context-switches/period=1/k";

pub(crate) const WITHOUT_PRIVILEGE: &str = "Without the right to sample the kernel, waits have their lengths from \
    switch records and their stacks from snapshots at random moments. A thread that waits for a CPU cannot be read, \
    so that time has no stack.";
