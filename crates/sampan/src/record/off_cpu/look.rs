//! What a look at a thread found. It travels among the records as a sleeping sample, which the kernel never writes, so
//! that it is put in order with the switches.

use sampan_data::{Cpu, Pid, Record, Sample, ThreadState, Tid};
use sampan_event::sleeper::Sleeper;

use crate::snapshot::sleeping;

/// The start of a look, whatever it found.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub(super) time: u64,
    /// The CPU that we looked from, and until when we kept it.
    pub(super) cpu: Cpu,
    pub(super) held_until: u64,
}

pub(super) enum Look<'a> {
    Attempt(Attempt),
    /// The end of a look that found the thread blocked, and when its reading began.
    Stack(&'a mut Sample, u64),
}

impl<'a> Look<'a> {
    pub(super) fn attempt(pid: Pid, tid: Tid, attempt: Attempt) -> Record {
        let mut sample = Sample::new(pid, tid, attempt.time, 0);
        (sample.state, sample.cpu) = (ThreadState::Sleeping, Some(attempt.cpu));
        sample.period = attempt.held_until - attempt.time;
        sample.into()
    }

    pub(super) fn stack(pid: Pid, tid: Tid, [start, end]: [u64; 2], sleeper: Sleeper) -> Record {
        let mut sample = sleeping::sample(pid, tid, end, sleeper);
        (sample.period, sample.cpu) = (end - start, None);
        sample.into()
    }

    pub(super) fn of(sample: &'a mut Sample) -> Self {
        let (time, length) = (sample.time.unwrap_or(0), sample.period);
        match sample.cpu {
            Some(cpu) => Self::Attempt(Attempt { time, cpu, held_until: time + length }),
            None => Self::Stack(sample, time.saturating_sub(length)),
        }
    }
}
