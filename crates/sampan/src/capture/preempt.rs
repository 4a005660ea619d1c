//! Captures a running thread without privilege, and without a signal or a stop that it could notice.
//!
//! Each CPU has a reader that is pinned to it. A trigger's sample wakes the reader, which the scheduler lets preempt the
//! sampled thread, so the thread stands still while it is read. The scheduler promises nothing, so each capture is
//! checked. `PERF_RECORD_SWITCH` must show that the thread was preempted right after its sample, and has not come back
//! by the end of the capture. It must still be queued on this CPU then, and so has not run on another. And the innermost
//! part of its stack must be the sample's.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use sampan_capture::stack::Extent;
use sampan_capture::{Item, MOST_COPIED, Recipe, items};
use sampan_data::{Arch, Attr, AttrFlags, Cpu, Decoder, Record, Sample, SampleType, Tid};
use sampan_event::procfs::StatFile;
use sampan_event::{Descriptor, Ring, Scope, Waker, explain_refusal, first_readable, thread};
use sampan_stack::unwind::{Registers, sample_mask};

use super::delays::{Delays, Preemption};
use super::targets::{Target, Targets, ThreadReader};
use crate::clock::now;
use crate::lock::lock;
use crate::own_threads::IdleThread;
use crate::{Error, Result};

/// The bytes of stack in a trigger's sample, which the capture must match.
const COMPARED: u32 = 2048;
/// The size of each reader's ring.
pub(crate) const RING: usize = 16 << 10;
const STACK: Extent = Extent { sampled: 0, piece: MOST_COPIED, pieces: 128 };

/// A thread that has waited longer may have moved to another CPU, run there, and come back.
const LONGEST_WAIT: u64 = 10_000_000;

/// A CPU's threads run steadily if none has slept there for this many triggers.
const STEADY_TRIGGERS: u64 = 16;

/// The attribute of a trigger with the period and the flags of `clock`.
pub(super) fn trigger_attr(clock: Attr) -> Attr {
    let fields = SampleType::IP
        | SampleType::TID
        | SampleType::TIME
        | SampleType::CPU
        | SampleType::CALLCHAIN;
    let flags = AttrFlags::USE_CLOCKID | AttrFlags::EXCLUDE_HV;
    Attr {
        sample_type: fields | SampleType::REGS_USER | SampleType::STACK_USER,
        flags: clock.flags
            | flags
            | AttrFlags::DISABLED
            | AttrFlags::CONTEXT_SWITCH
            | AttrFlags::SAMPLE_ID_ALL,
        clockid: Attr::CLOCK_MONOTONIC,
        wakeup: 1,
        sample_regs_user: sample_mask(Arch::HOST).unwrap_or(0),
        sample_stack_user: COMPARED,
        ..clock
    }
}

/// Where all readers put their samples.
pub(super) struct Outbox {
    event: usize,
    pub(super) state: Mutex<Delivered>,
}

#[derive(Default)]
pub(super) struct Delivered {
    pub(super) samples: Vec<Sample>,
    pub(super) tried: u64,
    pub(super) missed: u64,
}

impl Outbox {
    /// The samples get the index `event`.
    pub(super) fn new(event: usize) -> Self {
        Self { event, state: Mutex::default() }
    }

    /// Unless `is_needed`, most samples of the process are whole without a capture. A miss is then worth no warning, and
    /// keeps its registers, so that unwinding can show whether it matters.
    fn deliver(&self, mut sample: Sample, capture: Option<Vec<u8>>, is_needed: bool) {
        let mut state = lock(&self.state);
        state.tried += u64::from(is_needed);
        state.missed += u64::from(is_needed && capture.is_none());
        match capture {
            Some(capture) => sample.details_mut().capture = capture,
            None if is_needed => (sample.user_regs, sample.user_stack) = (None, Vec::new()),
            None => {}
        }
        sample.event = self.event;
        state.samples.push(sample);
    }
}

/// The handle of one CPU's reader, which ends when this is dropped.
pub(super) struct Reader {
    pub(super) cpu: Cpu,
    /// The event whose ring the triggers on that CPU write to.
    pub(super) owner: Arc<Descriptor>,
    stop: Arc<Waker>,
    thread: Option<JoinHandle<Option<()>>>,
    /// A forked child has a copy of this handle, and shares `stop`, but has no such thread.
    process: u32,
}

impl Reader {
    pub(super) fn start(
        cpu: Cpu,
        trigger: Attr,
        targets: Arc<Targets>,
        outbox: Arc<Outbox>,
    ) -> Result<Self> {
        const ACTION: &str = "read threads at their samples";
        let idle = IdleThread::spawn("sampan-capture")?;
        let flags = AttrFlags::DISABLED
            | AttrFlags::USE_CLOCKID
            | AttrFlags::EXCLUDE_KERNEL
            | AttrFlags::EXCLUDE_HV;
        let (kind, config) = (Attr::TYPE_SOFTWARE, Attr::SOFTWARE_DUMMY);
        let attr = Attr { kind, config, flags, clockid: trigger.clockid, ..Attr::default() };
        let scope = Scope::Thread(idle.tid(), Some(cpu));
        let owner = Descriptor::open(&attr, scope, None)
            .map_err(|errno| explain_refusal(ACTION, &attr, scope, errno))?;
        let ring =
            sampan_event::map_first_that_fits(ACTION, [RING], |size| Ring::map(&owner, size))?;
        let (owner, stop) =
            (Arc::new(owner), Arc::new(Waker::new().map_err(|error| Error::io(ACTION, error))?));
        let mut stack = Recipe::default();
        stack.copy_stack(STACK);
        let work = Work {
            cpu,
            reader: ThreadReader::new(targets),
            stack,
            delays: Delays::default(),
            stat: None,
            outbox,
        };
        let (polled, stopped) = (owner.clone(), stop.clone());
        let thread = idle.run(move || work.run(ring, Decoder::single(trigger), &polled, &stopped));
        Ok(Self { cpu, owner, stop, thread: Some(thread), process: std::process::id() })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return std::mem::forget(self.thread.take());
        }
        self.stop.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

struct Work {
    cpu: Cpu,
    reader: ThreadReader,
    stack: Recipe,
    delays: Delays,
    /// That of the thread which was captured last.
    stat: Option<(Tid, StatFile)>,
    outbox: Arc<Outbox>,
}

impl Work {
    fn run(mut self, mut ring: Ring, decoder: Decoder, owner: &Descriptor, stop: &Waker) {
        // Outside our cpuset, every capture is missed.
        let _ = thread::preempt_on(self.cpu);
        let mut drain = |records: &mut VecDeque<_>| {
            ring.drain(|bytes| records.extend(decoder.decode(bytes).ok()))
        };
        let (mut records, mut since_sleep) = (VecDeque::new(), STEADY_TRIGGERS);
        while first_readable(&[stop.as_fd(), owner.as_fd()], None) != Some(0) {
            drain(&mut records);
            while let Some(record) = records.pop_front() {
                if may_be_sleep(&record) {
                    since_sleep = 0;
                }
                let Record::Sample(sample) = record else { continue };
                let target = self.reader.targets.get(sample.pid);
                let Some(target) = target.filter(|it| it.runtime.is_some() || it.wants_stacks)
                else {
                    continue;
                };
                let (delay, time) = (preemption_delay(&sample, &records), sample.time.unwrap_or(0));
                let preemption = self.delays.judge(delay);
                let is_steady = since_sleep >= STEADY_TRIGGERS;
                since_sleep += 1;
                if preemption.is_chance(sample.mode, is_steady) {
                    continue;
                }
                let is_prompt = preemption == Preemption::Prompt && now() < time + LONGEST_WAIT;
                let is_needed = target.runtime.as_ref().is_none_or(|it| it.runtime.has_frames());
                let capture = is_prompt.then(|| self.capture(target, &sample)).flatten();
                drain(&mut records);
                let has_stood_still = preemption_delay(&sample, &records).is_some();
                self.outbox.deliver(sample, capture.filter(|_| has_stood_still), is_needed);
            }
        }
    }

    fn capture(&mut self, mut target: Target, sample: &Sample) -> Option<Vec<u8>> {
        let (&Sample { pid, tid, .. }, mut capture) = (sample, Vec::new());
        if target.stack_start == 0 {
            target.stack_start = self.reader.targets.stack_start(pid, tid);
        }
        let registers = Registers::from_sample(Arch::HOST, sample.user_regs.as_ref()?);
        let given = (registers.sp()?, registers.get(14).unwrap_or(0));
        let inputs = self.reader.run(&target, tid, given, &mut capture);
        let ThreadReader { targets, memory } = &mut self.reader;
        self.stack.run(&inputs, memory, &targets.table, &mut capture);
        let kept = self.stat.take().filter(|(known, _)| *known == tid);
        let (_, stat) =
            self.stat.insert(kept.or_else(|| Some((tid, StatFile::open(pid, tid).ok()?)))?);
        let is_queued = stat.run_queue() == Some(self.cpu.get());
        self.stat.take_if(|_| !is_queued);
        (is_queued && begins_with(&capture, inputs.sp, &sample.user_stack)).then_some(capture)
    }
}

fn may_be_sleep(record: &Record) -> bool {
    matches!(record, Record::Lost(_))
        || matches!(record, Record::Switch(it) if it.out && !it.preempted)
}

/// How long after `sample` its thread was preempted, if the `later` records of its CPU show that and nothing else of it.
fn preemption_delay(sample: &Sample, later: &VecDeque<Record>) -> Option<u64> {
    let mut left_at = None;
    for record in later {
        match record {
            Record::Switch(switch)
                if switch.stamp.task.is_some_and(|(_, tid)| tid != sample.tid) => {}
            Record::Switch(switch) if switch.out && switch.preempted => {
                left_at = left_at.or(switch.stamp.time)
            }
            Record::Sample(other) if other.tid != sample.tid => {}
            _ => return None,
        }
    }
    left_at?.checked_sub(sample.time?)
}

/// Whether a capture has the stack at `sp`, and agrees with the sample's `copy` wherever it has both.
fn begins_with(capture: &[u8], sp: u64, copy: &[u8]) -> bool {
    let end = items(capture).find(|item| item.tag == Item::STACK_END);
    let copy = end.and_then(|end| copy.get(..end.first.wrapping_sub(sp) as usize)).unwrap_or(copy);
    let mut pieces = items(capture).filter(|item| item.tag == Item::STACK);
    let has_start = pieces.clone().any(|item| item.first == sp && !item.bytes.is_empty());
    let agrees = |item: Item| {
        let copied = copy.get(item.first.wrapping_sub(sp) as usize..).unwrap_or_default();
        let len = copied.len().min(item.bytes.len());
        copied[..len] == item.bytes[..len]
    };
    has_start && !copy.is_empty() && pieces.all(agrees)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_stands_still_from_its_preemption_until_any_other_record_of_it() {
        let (pid, own, other) = (sampan_data::Pid::new(1), Tid::new(1), Tid::new(2));
        let switch = |tid, time, out, preempted| {
            let mut switch = sampan_data::Switch::default();
            (switch.stamp.task, switch.stamp.time) = (Some((pid, tid)), Some(time));
            (switch.out, switch.preempted) = (out, preempted);
            Record::Switch(switch)
        };
        let delay = |later: &[Record]| {
            preemption_delay(&Sample::new(pid, own, 100, 0), &later.to_vec().into())
        };
        let preempted = switch(own, 107, true, true);
        assert_eq!(delay(&[preempted.clone(), switch(other, 108, false, false)]), Some(7));
        assert_eq!(delay(&[]), None);
        assert_eq!(delay(&[switch(own, 107, true, false)]), None);
        assert_eq!(
            delay(&[preempted.clone(), switch(own, 110, false, false), preempted.clone()]),
            None
        );
        assert_eq!(delay(&[preempted, Record::Lost(sampan_data::Lost::new(1))]), None);
    }

    #[test]
    fn a_capture_must_agree_with_the_sample_across_its_pieces() {
        let mut capture = Vec::new();
        for (first, bytes) in [(64, &[1; 8]), (72, &[2; 8])] {
            Item { tag: Item::STACK, first, second: 0, bytes }.write(&mut capture);
        }
        assert!(begins_with(&capture, 64, [[1; 8], [2; 8], [3; 8]].as_flattened()));
        assert!(!begins_with(&capture, 64, [[1; 8], [3; 8]].as_flattened()));
        assert!(!begins_with(&capture, 56, &[1; 8]) && !begins_with(&[], 64, &[1; 8]));
        // What lies beyond a goroutine's stack is another's, which may run meanwhile.
        Item { tag: Item::STACK_END, first: 72, second: 0, bytes: &[] }.write(&mut capture);
        assert!(begins_with(&capture, 64, [[1; 8], [3; 8]].as_flattened()));
        assert!(!begins_with(&capture, 64, [[3; 8], [2; 8]].as_flattened()));
    }
}
