//! One notification: the fields of its sample, and the counts of its group.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use sampan_event::{CounterReading, SampleView};

use super::group::OverflowGroup;
use super::sample::OverflowSample;
use super::setup::{NotifierSetup, ThreadScope};
use crate::count::core_types::SKEW;
use crate::{Counts, Cpu, Tid};

/// An event has counted another period: which one, where, and what its group has counted.
#[derive(Clone)]
pub struct Overflow {
    member: usize,
    ip: u64,
    in_kernel: bool,
    tid: Tid,
    cpu: Cpu,
    pub(super) time: u64,
    address: u64,
    counts: Counts,
    /// The group and the member's index, if this overflow stopped the member. It is weak, so as not to keep events
    /// open.
    stopped: Option<(Weak<OverflowGroup>, usize)>,
    #[cfg(feature = "stacks")]
    pub(super) stack: Option<super::OverflowStack>,
}

impl Overflow {
    /// An overflow for [`fill`](Self::fill) to write to.
    pub(super) fn blank(setup: &NotifierSetup) -> Self {
        Self {
            member: 0,
            ip: 0,
            in_kernel: false,
            tid: Tid::NONE,
            cpu: Cpu::NONE,
            time: 0,
            address: 0,
            counts: setup.plan.blank_counts(),
            stopped: None,
            #[cfg(feature = "stacks")]
            stack: None,
        }
    }

    /// Copies a sample in. It neither allocates nor frees, as long as the groups of earlier samples are alive.
    pub(super) fn fill(&mut self, hit: &OverflowSample<'_>) {
        let setup = &hit.group.setup;
        let SampleView { ip, address, tid, cpu, time, read, .. } = hit.sample;
        let slots = &setup.plan.layout.slots;
        self.member = setup.member(hit.group.members[hit.member].event).unwrap_or_default();
        (self.ip, self.in_kernel, self.address) = (ip, hit.record.in_kernel(), address);
        (self.tid, self.cpu, self.time) = (tid, cpu, time);
        self.counts.clear();
        let mut times = CounterReading::default();
        for (event, reading) in hit.group.readings(read) {
            let Some(mut reading) = reading else { continue };
            if setup.scope == ThreadScope::Inherited {
                // The event is bound to one CPU, but time_enabled covers the others too, which must not scale it.
                reading.enabled = reading.running;
            }
            self.counts.add(slots[event], reading);
            times = reading;
        }
        for peer in hit.group.peers() {
            let takes_over = peer.has_core_type() && hit.group.has_core_type();
            peer.read(|event, now| match now {
                Some(now) if takes_over => {
                    let (then, is_exact) = at_overflow(now, times);
                    self.counts.add_estimate(slots[event], Some(then), is_exact);
                }
                _ => self.counts.add_estimate(slots[event], now, false),
            });
        }
        self.counts.recompute();
        self.stopped = hit.is_last.then(|| (Arc::downgrade(hit.group), hit.member));
    }

    /// The place in the group of the event that overflowed.
    pub fn member(&self) -> usize {
        self.member
    }

    /// The name of that event.
    pub fn event(&self) -> &str {
        self.counts[self.member].name()
    }

    /// The instruction pointer. A hardware counter may report it some instructions late.
    pub fn ip(&self) -> u64 {
        self.ip
    }

    /// Whether [`ip`](Self::ip) lies in the kernel.
    pub fn in_kernel(&self) -> bool {
        self.in_kernel
    }

    /// The thread that overflowed.
    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// The CPU that it ran on.
    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    /// When, by `CLOCK_MONOTONIC`.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.time)
    }

    /// The address of the data, for a page fault or a breakpoint.
    pub fn address(&self) -> Option<u64> {
        (self.address != 0).then_some(self.address)
    }

    /// What each member had counted on this thread at that moment.
    ///
    /// With [inherited](super::NotifierBuilder::inherit) events it is what the thread had counted on this CPU, and
    /// before Linux 6.12 those have no values. On a hybrid CPU, what the kernel does not report with the overflow is
    /// read on its arrival, and is [provisional](crate::Count::is_provisional) if it may have grown since.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The thread's frames in user space, if they were [asked for](super::NotifierBuilder::stack). A hook gets none.
    #[cfg(feature = "stacks")]
    pub fn stack(&self) -> Option<&super::OverflowStack> {
        self.stack.as_ref()
    }

    /// Whether it is the last that its member was [armed](super::Arming) for.
    pub fn is_last(&self) -> bool {
        self.stopped.is_some()
    }

    /// Arms its member anew on its thread, if it [is the last](Self::is_last) and the notifier still runs.
    pub fn rearm(&self) {
        if let Some((group, member)) = &self.stopped
            && let Some(group) = group.upgrade().filter(|group| group.setup.generation.is_current())
        {
            // It fails only once the thread has exited.
            let _ = group.rearm(*member);
        }
    }

    /// Called once the overflow has been received or dropped. Rearms its member if the arming is automatic.
    pub(super) fn acknowledge(&self, setup: &NotifierSetup) {
        if matches!(setup.arming, super::Arming::Automatic(_)) {
            self.rearm();
        }
    }
}

/// Estimates, from a variant's reading `now`, what it had counted when a group with these `times` overflowed, and says
/// whether that is exact. A variant runs only while that group does not, so it is exact unless the thread has since gone
/// back to the variant's core type.
fn at_overflow(now: CounterReading, times: CounterReading) -> (CounterReading, bool) {
    let elsewhere = times.enabled.saturating_sub(times.running);
    let is_exact = now.running <= elsewhere + times.enabled / SKEW;
    let running = if is_exact { now.running } else { elsewhere };
    let raw = (u128::from(now.raw) * u128::from(running)).checked_div(now.running.into());
    (CounterReading { raw: raw.unwrap_or(0) as u64, enabled: times.enabled, running }, is_exact)
}

impl fmt::Debug for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overflow")
            .field("member", &self.member)
            .field("event", &self.event())
            .field("ip", &format_args!("{:#x}", self.ip))
            .field("tid", &self.tid)
            .field("time", &self.time())
            .field("counts", &format_args!("{}", self.counts))
            .finish_non_exhaustive()
    }
}
