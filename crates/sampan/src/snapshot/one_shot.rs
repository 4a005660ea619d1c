//! Takes one sample of a running thread, with a clock event that `PERF_EVENT_IOC_REFRESH` arms for one overflow.

use std::os::fd::{AsFd, BorrowedFd};

use sampan_data::{Arch, Attr, AttrFlags, Decoder, Record, Sample, SampleType, Tid};
use sampan_event::{Descriptor, Errno, Ring, Scope};

/// In nanoseconds of the thread's CPU time. A shorter one would often catch the thread still in
/// the interrupt that armed the event.
const PERIOD: u64 = 100_000;
/// No record is larger.
const RING: usize = 64 << 10;

/// The event, with or without samples in the kernel.
pub(super) fn event(with_kernel: bool) -> Attr {
    let mut flags = AttrFlags::DISABLED | AttrFlags::EXCLUDE_HV;
    flags.set(AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL, !with_kernel);
    Attr {
        kind: Attr::TYPE_SOFTWARE,
        sample_period: PERIOD,
        sample_type: SampleType::IP
            | SampleType::TID
            | SampleType::CALLCHAIN
            | SampleType::REGS_USER
            | SampleType::STACK_USER,
        flags,
        wakeup: 1,
        sample_regs_user: sampan_stack::unwind::sample_mask(Arch::HOST).unwrap_or(0),
        sample_stack_user: 65_528,
        ..Attr::default()
    }
}

/// Why a thread has no event.
pub(super) enum Refusal {
    /// Descriptors or locked memory must come free first.
    NoRoom,
    Kernel(Errno),
}

/// An armed event. It is readable once it has fired, or its thread has exited.
pub(super) struct OneShot {
    ring: Ring,
    descriptor: Descriptor,
    attr: Attr,
}

impl OneShot {
    pub(super) fn arm(attr: Attr, tid: Tid) -> Result<Self, Refusal> {
        let descriptor = match Descriptor::open(&attr, Scope::Thread(tid, None), None) {
            Err(Errno::MFILE) => return Err(Refusal::NoRoom),
            opened => opened.map_err(Refusal::Kernel)?,
        };
        let ring = Ring::map(&descriptor, RING).map_err(|_| Refusal::NoRoom)?;
        descriptor.refresh(1).map_err(|_| Refusal::Kernel(Errno::INVAL))?;
        Ok(Self { ring, descriptor, attr })
    }

    /// The sample, if the event has fired.
    pub(super) fn take(&mut self) -> Option<Sample> {
        let mut taken = None;
        self.ring.drain(|bytes| {
            if let Ok(Record::Sample(sample)) = Decoder::single(self.attr).decode(bytes) {
                taken.get_or_insert(sample);
            }
        });
        taken
    }
}

impl AsFd for OneShot {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
