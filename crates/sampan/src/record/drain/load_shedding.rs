//! Load shedding: the bound on what waits between draining and unwinding, and what is dropped when it is reached.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sampan_data::{Record, Sample, StackQuality, Truncation};

use crate::pipeline::{Input, Stage};

/// The limit for each CPU rides out a stall of 30 ms at the default rate, with the largest copies.
const LIMIT_PER_CPU: usize = 4 << 20;
const LEAST_LIMIT: usize = 64 << 20;
const MOST_LIMIT: usize = 512 << 20;
const SHORT_STACK: usize = 2048;
/// The size of a record without its heap data, doubled for the spare capacity of the `Vec` that holds it.
const RECORD: usize = 2 * size_of::<Sample>();

/// What becomes of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Whole,
    Shortened,
    Dropped,
}

impl Admission {
    /// How much of a stack copy to take out of the ring. The byte to spare shows whether there was more.
    pub(crate) fn stack_limit(self) -> usize {
        match self {
            Self::Whole => usize::MAX,
            Self::Shortened => SHORT_STACK + 1,
            Self::Dropped => 0,
        }
    }
}

/// The bytes of the samples and context switches that wait. Other records are never dropped, so they do not count.
pub(crate) struct Backlog {
    held: AtomicUsize,
    /// Past half of this, stack copies are shortened; past all of it, samples and switches are dropped.
    limit: usize,
}

impl Backlog {
    pub(crate) fn new(cpus: usize) -> Self {
        Self { held: 0.into(), limit: (cpus * LIMIT_PER_CPU).clamp(LEAST_LIMIT, MOST_LIMIT) }
    }

    /// The most that the next sample can get.
    pub(crate) fn room(&self) -> Admission {
        match self.held.load(Ordering::Relaxed) {
            held if held >= self.limit => Admission::Dropped,
            held if held >= self.limit / 2 => Admission::Shortened,
            _ => Admission::Whole,
        }
    }

    pub(crate) fn admit(&self, sample: &mut Sample, room: Admission) -> Admission {
        if room == Admission::Dropped {
            return room;
        }
        let shorten = room == Admission::Shortened && sample.user_stack.len() > SHORT_STACK;
        if shorten {
            sample.user_stack.truncate(SHORT_STACK);
            sample.user_stack.shrink_to(SHORT_STACK + 1);
            if let Some(details) = &mut sample.details {
                let mut frames = Vec::new();
                let kept = sampan_capture::items(&details.capture)
                    .filter(|it| it.tag != sampan_capture::Item::STACK);
                kept.for_each(|item| item.write(&mut frames));
                details.capture = frames;
            }
            // Unwinding keeps this as the reason if the short copy does not reach the root.
            sample.quality = StackQuality::Truncated(Truncation::Shed);
        }
        self.held.fetch_add(footprint(sample), Ordering::Relaxed);
        if shorten { Admission::Shortened } else { Admission::Whole }
    }

    /// Says whether there is room for a context switch, or a poll of a sleeping thread.
    pub(crate) fn admit_switch(&self) -> bool {
        let has_room = self.room() != Admission::Dropped;
        self.held.fetch_add(if has_room { RECORD } else { 0 }, Ordering::Relaxed);
        has_room
    }

    /// Whether more waits than ordering alone would hold back.
    pub(crate) fn is_growing(&self) -> bool {
        self.held.load(Ordering::Relaxed) >= LEAST_LIMIT / 4
    }

    /// Gives back the room of an input that has left the queue, and has not been changed since it was admitted.
    pub(crate) fn release(&self, input: &mut Input) {
        let small = if is_switch_or_poll(input) { RECORD } else { 0 };
        let bytes = input.sample().map_or(small, |sample| footprint(sample));
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }
}

/// The recorder's first stage, which releases what the pipeline takes from its queue.
impl Stage for Arc<Backlog> {
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        inputs.iter_mut().for_each(|input| self.release(input));
    }
}

pub(super) fn is_switch_or_poll(input: &Input) -> bool {
    matches!(input, Input::Record(Record::Switch(_)) | Input::Poll(_))
}

fn footprint(sample: &Sample) -> usize {
    let details = sample.details.as_deref().map_or(0, |details| {
        size_of_val(details)
            + size_of_val(&*details.branches)
            + details.raw.len()
            + details.capture.len()
    });
    RECORD + size_of_val(&*sample.callchain) + sample.user_stack.len() + details
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_are_shortened_before_samples_are_dropped_and_room_comes_back() {
        let backlog = Backlog::new(2);
        let deep = || {
            let mut sample = Sample::default();
            sample.user_stack = vec![0; 60_000];
            sample
        };
        let (mut held, mut fates) = (Vec::new(), Vec::new());
        while fates.last() != Some(&Admission::Dropped) {
            let mut sample = deep();
            fates.push(backlog.admit(&mut sample, backlog.room()));
            held.push(sample);
        }
        held.pop();
        fates.dedup();
        assert_eq!(fates, [Admission::Whole, Admission::Shortened, Admission::Dropped]);
        assert!(
            held.iter().map(|sample| sample.user_stack.capacity()).sum::<usize>() <= LEAST_LIMIT
        );
        assert!(!backlog.admit_switch());
        held.into_iter().for_each(|sample| backlog.release(&mut Input::Record(sample.into())));
        assert!(backlog.admit_switch());
        assert_eq!(backlog.room(), Admission::Whole);
    }
}
