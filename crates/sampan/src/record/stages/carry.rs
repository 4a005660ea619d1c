//! Without privilege, gives the weight of the samples that lack a capture to the triggers' samples, which have one.
//!
//! A sample that is whole by itself goes on as it is. One that lacks its language's frames or its outer callers is held
//! back, and the next trigger's sample of its thread that needed a capture stands for it. So each thread's total stays
//! exact, and so does the share of the stacks that need a capture. When a capture is missed, what is held goes on with
//! its unknown part, and no other stack gets its weight.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Mmap, Record, Sample, StackQuality, Tid, Truncation};
use sampan_runtimes::{LANGUAGES, Recogniser};

use super::Context;
use crate::capture::LiveCapture;
use crate::pipeline::{Input, SavedStack, Stage};
use crate::symbolize::{RuntimeAddress, RuntimeFrame};

/// A native thread gets a trigger once this many of its stacks were truncated.
const LEAST_TRUNCATED: u32 = 8;
/// When this many samples of a thread are held, its trigger has failed, and they go on.
const MOST_HELD: u32 = 64;

/// What the stage needs of the triggers.
pub(crate) trait TriggerControl: Send {
    /// See [`LiveCapture::trigger`].
    fn start(&self, sample: &Sample) -> Option<u64>;
    fn is_started(&self, tid: Tid) -> bool;
    fn release(&self, tid: Tid);
}

impl TriggerControl for Arc<LiveCapture> {
    fn start(&self, sample: &Sample) -> Option<u64> {
        self.trigger(sample.pid, sample.tid)
    }

    fn is_started(&self, tid: Tid) -> bool {
        self.has_trigger(tid)
    }

    fn release(&self, tid: Tid) {
        self.release_trigger(tid);
    }
}

#[derive(Default)]
struct Thread {
    /// For each event, the latest sample that is held, with the weight of all.
    held: Vec<Sample>,
    count: u32,
    truncated: u32,
}

struct Carry {
    triggers: Box<dyn TriggerControl>,
    trigger_event: usize,
    events: Vec<usize>,
    completes_stacks: bool,
    threads: FxHashMap<Tid, Thread>,
}

pub(super) fn stage(context: &Context) -> Option<Box<dyn Stage>> {
    let capture = context.capture?;
    Some(Box::new(Carry {
        triggers: Box::new(capture.clone()),
        trigger_event: capture.trigger_event()?,
        events: capture.wants.events.clone(),
        completes_stacks: capture.wants.stacks_beyond.is_some(),
        threads: FxHashMap::default(),
    }))
}

impl Thread {
    /// Passes on what is held, dated `time`, and with the stack of a trigger's sample if there is one.
    fn release(&mut self, time: u64, captured: Option<&Sample>, made: &mut Vec<Record>) {
        self.count = 0;
        for mut sample in self.held.drain(..) {
            sample.time = Some(time);
            if let Some(captured) = captured {
                SavedStack::of(captured).give_to(&mut sample);
                (sample.label, sample.exact_ip) = (captured.label, false);
            }
            made.push(sample.into());
        }
    }
}

/// Whether a capture may have the callers that a sample lacks.
fn is_cut(sample: &Sample) -> bool {
    matches!(
        sample.quality,
        StackQuality::Truncated(Truncation::StackCopyEnded | Truncation::StackSwitched)
    )
}

impl Carry {
    /// Says whether it has taken the sample.
    fn hold(&mut self, sample: &mut Sample, made: &mut Vec<Record>) -> bool {
        let is_unknown = |&entry: &u64| {
            // A capture does not help with the frames of a virtual machine.
            RuntimeAddress::of_entry(entry).is_some_and(|it| {
                let needs_capture =
                    matches!(LANGUAGES[it.language].recognise, Recogniser::Runtime(_));
                it.frame == RuntimeFrame::Unknown && needs_capture
            })
        };
        let lacks_frames = sample.callchain.iter().any(is_unknown);
        if !(lacks_frames || is_cut(sample) && self.completes_stacks)
            || !self.events.contains(&sample.event)
        {
            return false;
        }
        let (thread, time) =
            (self.threads.entry(sample.tid).or_default(), sample.time.unwrap_or(0));
        thread.truncated = thread.truncated.saturating_add(1);
        let is_worth_it = lacks_frames
            || thread.truncated >= LEAST_TRUNCATED
            || self.triggers.is_started(sample.tid);
        if !is_worth_it || self.triggers.start(sample).is_none_or(|since| time < since) {
            return false;
        }
        if thread.count >= MOST_HELD {
            thread.release(time, None, made);
        }
        let earlier = thread.held.extract_if(.., |held| held.event == sample.event);
        sample.period += earlier.map(|held| held.period).sum::<u64>();
        thread.held.push(std::mem::take(sample));
        thread.count += 1;
        true
    }

    /// A held stack must go on before other code takes its addresses.
    fn release_overlapped(&mut self, mmap: &Mmap, time: u64, made: &mut Vec<Record>) {
        let is_replaced = |address: &u64| address.wrapping_sub(mmap.start) <= mmap.len;
        let is_affected =
            |held: &Sample| held.pid == mmap.pid && held.callchain.iter().any(is_replaced);
        for thread in self.threads.values_mut().filter(|thread| thread.held.iter().any(is_affected))
        {
            thread.release(time, None, made);
        }
    }
}

impl Stage for Carry {
    fn process(&mut self, input: &mut Input, made: &mut Vec<Record>) {
        let time = input.time();
        match input {
            Input::Record(Record::Sample(sample)) if sample.event == self.trigger_event => {
                let (was_missed, was_needed) = (
                    sample.user_regs.is_none() || is_cut(sample),
                    !sample.details().capture.is_empty(),
                );
                if let Some(thread) =
                    self.threads.get_mut(&sample.tid).filter(|_| was_missed || was_needed)
                {
                    thread.release(time, was_needed.then_some(sample), made);
                }
                *input = Input::Consumed;
            }
            Input::Record(Record::Sample(sample)) => {
                let is_held = self.hold(sample, made);
                if is_held {
                    *input = Input::Consumed;
                }
            }
            Input::Record(Record::Exit(exit)) => {
                self.threads
                    .remove(&exit.tid)
                    .into_iter()
                    .for_each(|mut it| it.release(time, None, made));
                self.triggers.release(exit.tid);
            }
            Input::Record(Record::Comm(comm)) if comm.exec => {
                self.threads
                    .remove(&comm.tid)
                    .into_iter()
                    .for_each(|mut it| it.release(time, None, made));
            }
            Input::Record(Record::Mmap(mmap)) | Input::Mapping(mmap, _) => {
                self.release_overlapped(mmap, time, made)
            }
            _ => {}
        }
    }

    fn saved_chains(&self) -> Vec<&[u64]> {
        self.threads.values().flat_map(|it| &it.held).map(|it| &*it.callchain).collect()
    }

    fn flush(&mut self, now: u64, made: &mut Vec<Record>) {
        self.threads.values_mut().for_each(|thread| thread.release(now, None, made));
    }
}

#[cfg(test)]
mod tests {
    use sampan_data::{Pid, Registers, Task};

    use super::*;

    const TRIGGER: usize = 9;

    struct Since(u64);

    impl TriggerControl for Since {
        fn start(&self, _: &Sample) -> Option<u64> {
            Some(self.0)
        }

        fn is_started(&self, _: Tid) -> bool {
            true
        }

        fn release(&self, _: Tid) {}
    }

    /// One input for each letter, at times 0, 1 and so on. Samples: `p` lacks frames and `n` is whole. Triggers: `A` and `B`
    /// needed their captures, `N` did not, `?` was missed, and `C` was missed and is cut short. `x` is the exit. Gives the letter and weight of each sample.
    fn carry(since: u64, inputs: &str) -> String {
        let (pid, tid) = (Pid::new(1), Tid::new(1));
        let (triggers, threads) = (Box::new(Since(since)), FxHashMap::default());
        let mut stage = Carry {
            triggers,
            trigger_event: TRIGGER,
            events: vec![0],
            completes_stacks: true,
            threads,
        };
        let mut made = Vec::new();
        for (time, letter) in inputs.bytes().enumerate() {
            let mut sample = Sample::new(pid, tid, time as u64, letter.into());
            sample.event = if letter.is_ascii_lowercase() { 0 } else { TRIGGER };
            sample.user_regs = (letter != b'?').then(Registers::default);
            sample.details_mut().capture =
                if b"AB".contains(&letter) { vec![1] } else { Vec::new() };
            if letter == b'C' {
                sample.quality = StackQuality::Truncated(Truncation::StackSwitched);
            }
            let unknown = RuntimeAddress { language: 0, frame: RuntimeFrame::Unknown };
            sample.callchain.extend((letter == b'p').then_some(unknown.entry()));
            let mut input = Input::Record(if letter == b'x' {
                Record::Exit(Task::new(pid, tid, pid, tid))
            } else {
                sample.into()
            });
            stage.process(&mut input, &mut made);
            made.extend(input.sample().map(|sample| sample.clone().into()));
        }
        stage.flush(1000, &mut made);
        let text = |record: &Record| match record {
            Record::Sample(sample) => format!("{}{}", sample.ip as u8 as char, sample.period),
            _ => unreachable!(),
        };
        made.iter().map(text).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_trigger_that_needed_its_capture_takes_the_weight_of_the_samples_that_lack_one() {
        assert_eq!(carry(0, "ppnpNppApBB"), "n1 A5 B1");
    }

    #[test]
    fn the_weight_before_a_missed_capture_stays_unknown_and_goes_to_no_other_stack() {
        assert_eq!(carry(0, "ppp?pA"), "p3 A1");
        assert_eq!(carry(0, "pppCpA"), "p3 A1");
    }

    #[test]
    fn no_weight_is_lost_before_the_trigger_starts_when_it_fails_or_at_the_end() {
        assert_eq!(carry(2, "ppppAppx"), "p1 p1 A2 p2");
        assert_eq!(carry(0, &("p".repeat(70) + "Ap")), "p64 A6 p1");
    }
}
