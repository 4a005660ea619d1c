//! What a source gives the pipeline: records, and what only a live source can know besides.

use std::sync::Arc;

use sampan_data::{Cpu, Mmap, Record, Sample, Tid};

use crate::capture::LiveCapture;
use crate::pipeline::synthesize::lost_mappings::Rescan;
use crate::symbolize::{Binary, LiveBinaries, is_jit};

pub(crate) enum Input {
    Record(Record),
    /// A mapping of a live process, with the binary that was opened for it while the process still held it.
    Mapping(Mmap, Option<Arc<Binary>>),
    /// What `/proc` showed of a process after the kernel had dropped mapping records.
    Rescan(Box<Rescan>),
    /// A sample of a thread that is blocked in a system call, whose instruction pointer is already past the call.
    SampleInSyscall(Sample),
    /// For the off-CPU stage: we tried to read a sleeping thread's stack.
    Poll(ThreadPoll),
    /// For the off-CPU stage: a stack that a poll read, from the time `since` to the sample's time.
    PolledStack {
        sample: Sample,
        since: u64,
    },
    /// For the off-CPU stage: the polls that were due at `time` had to wait for a CPU.
    PollsLate {
        time: u64,
        until: u64,
    },
    /// For the off-CPU stage: context switches are missing from this time on, because of a pause or an overload.
    SwitchGap {
        time: u64,
    },
    /// What a stage leaves in the place of an input that goes no further.
    Consumed,
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadPoll {
    pub(crate) tid: Tid,
    pub(crate) time: u64,
    /// The CPU that we polled from, and until when we kept it from other threads.
    pub(crate) cpu: Cpu,
    pub(crate) held_until: u64,
}

impl Input {
    /// A record of a live process, with its binary if it maps one.
    pub(crate) fn live(record: Record, binaries: &mut LiveBinaries) -> Self {
        match record {
            Record::Mmap(mut mmap) if mmap.is_code() && !mmap.is_kernel() => {
                match binaries.identify(&mut mmap) {
                    None if is_jit(&mmap) => Self::Record(mmap.into()),
                    binary => Self::Mapping(mmap, binary),
                }
            }
            record => Self::Record(record),
        }
    }

    /// Tells `capture` of it, if it changes what a process runs.
    pub(crate) fn show_to(&self, capture: &LiveCapture) {
        match self {
            Self::Mapping(mmap, Some(binary)) => capture.observe_mapping(mmap, binary),
            Self::Record(record @ (Record::Fork(_) | Record::Comm(_) | Record::Exit(_))) => {
                capture.observe(record)
            }
            _ => {}
        }
    }

    /// 0 if it has none.
    #[inline]
    pub(crate) fn time(&self) -> u64 {
        match self {
            Self::Record(record) => record.time(),
            Self::Mapping(mmap, _) => mmap.stamp.time,
            Self::Rescan(rescan) => Some(rescan.lost_at),
            Self::SampleInSyscall(sample) | Self::PolledStack { sample, .. } => sample.time,
            Self::Poll(ThreadPoll { time, .. })
            | Self::PollsLate { time, .. }
            | Self::SwitchGap { time } => Some(*time),
            Self::Consumed => None,
        }
        .unwrap_or(0)
    }

    #[inline]
    pub(crate) fn sample(&mut self) -> Option<&mut Sample> {
        match self {
            Self::Record(Record::Sample(sample))
            | Self::SampleInSyscall(sample)
            | Self::PolledStack { sample, .. } => Some(sample),
            _ => None,
        }
    }
}
