//! The thread that unwinds each overflow's stack and calls the closure or fills the channel. It is apart from the event
//! loop, so that slow symbols or a slow closure do not let the rings fill.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};

use super::Overflow;
use super::channel::ChannelSender;
use super::sample::OverflowSample;
use super::setup::NotifierSetup;
#[cfg(feature = "stacks")]
use super::stack::{StackCopy, Stacks};

pub(super) enum DispatchMessage {
    Overflow(Box<PendingOverflow>),
    /// A `PERF_RECORD_FORK`, `EXIT`, `MMAP2` or `LOST`, which unwinding depends on.
    #[cfg(feature = "stacks")]
    Sideband(Box<sampan_data::Record>),
    /// The sender is dropped once all earlier messages have been handled, which wakes its receiver.
    Flush(Sender<()>),
}

pub(super) struct PendingOverflow {
    pub overflow: Overflow,
    #[cfg(feature = "stacks")]
    copy: Option<StackCopy>,
}

#[cfg(feature = "stacks")]
impl PendingOverflow {
    pub fn new(overflow: Overflow, hit: &OverflowSample<'_>) -> Self {
        Self { overflow, copy: StackCopy::of(hit) }
    }

    pub fn stack_bytes(&self) -> usize {
        self.copy.as_ref().map_or(0, StackCopy::bytes)
    }
}

#[cfg(not(feature = "stacks"))]
impl PendingOverflow {
    pub fn new(overflow: Overflow, _: &OverflowSample<'_>) -> Self {
        Self { overflow }
    }

    pub fn stack_bytes(&self) -> usize {
        0
    }
}

pub(super) enum OverflowSink {
    Closure(Box<dyn FnMut(&Overflow) + Send>),
    Channel(ChannelSender),
}

pub(super) struct Dispatcher {
    pub setup: Arc<NotifierSetup>,
    pub sink: OverflowSink,
    /// Set once the [`Notifier`](super::Notifier) no longer waits for this thread. The closure is not called after
    /// that.
    pub abandoned: Arc<AtomicBool>,
    #[cfg(feature = "stacks")]
    pub stacks: Option<Stacks>,
}

impl Dispatcher {
    /// Handles messages until the event loop drops its sender.
    pub fn run(mut self, messages: &Receiver<DispatchMessage>) {
        for message in messages {
            match message {
                DispatchMessage::Overflow(pending) => {
                    let overflow = self.add_stack(*pending);
                    self.deliver(overflow);
                }
                #[cfg(feature = "stacks")]
                DispatchMessage::Sideband(record) => {
                    if let Some(stacks) = &mut self.stacks {
                        stacks.follow(*record);
                    }
                }
                DispatchMessage::Flush(done) => drop(done),
            }
        }
    }

    fn add_stack(&mut self, pending: PendingOverflow) -> Overflow {
        #[cfg(feature = "stacks")]
        if let Some((copy, stacks)) = pending.copy.zip(self.stacks.as_mut()) {
            self.setup.stats.release_stack(copy.bytes());
            let mut overflow = pending.overflow;
            overflow.stack = Some(stacks.unwind(copy));
            return overflow;
        }
        pending.overflow
    }

    fn deliver(&mut self, overflow: Overflow) {
        let stats = &self.setup.stats;
        let delivered = match &mut self.sink {
            OverflowSink::Channel(channel) => channel.send(overflow),
            OverflowSink::Closure(_)
                if stats.panicked.load(Relaxed) || self.abandoned.load(Relaxed) =>
            {
                false
            }
            OverflowSink::Closure(callback) => {
                stats.dequeue();
                match catch_unwind(AssertUnwindSafe(|| callback(&overflow))) {
                    Ok(()) => overflow.acknowledge(&self.setup),
                    Err(_) => stats.panicked.store(true, Relaxed),
                }
                true
            }
        };
        if delivered {
            stats.delivered.fetch_add(1, Relaxed);
        } else {
            stats.dequeue();
            stats.dropped.fetch_add(1, Relaxed);
        }
    }
}
