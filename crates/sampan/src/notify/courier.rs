//! The thread that gives overflows their stacks and hands them over, so that neither holds up the rings.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};

use super::Overflow;
use super::channel::InboxSender;
use super::feed::Hit;
use super::setup::Setup;
#[cfg(feature = "stacks")]
use super::stack::{StackCopy, Stacks};

pub(super) enum Parcel {
    Overflow(Box<Delivery>),
    /// A start, an exit, a mapping, or a loss of such records.
    #[cfg(feature = "stacks")]
    Change(Box<sampan_data::Record>),
    /// Is dropped once all before it has been handed over.
    Mark(Sender<()>),
}

pub(super) struct Delivery {
    pub overflow: Overflow,
    #[cfg(feature = "stacks")]
    copy: Option<StackCopy>,
}

#[cfg(feature = "stacks")]
impl Delivery {
    pub fn new(overflow: Overflow, hit: &Hit<'_>) -> Self {
        Self { overflow, copy: StackCopy::of(hit) }
    }

    pub fn stack_bytes(&self) -> usize {
        self.copy.as_ref().map_or(0, StackCopy::bytes)
    }
}

#[cfg(not(feature = "stacks"))]
impl Delivery {
    pub fn new(overflow: Overflow, _: &Hit<'_>) -> Self {
        Self { overflow }
    }

    pub fn stack_bytes(&self) -> usize {
        0
    }
}

pub(super) enum Sink {
    Closure(Box<dyn FnMut(&Overflow) + Send>),
    Channel(InboxSender),
}

pub(super) struct Courier {
    pub setup: Arc<Setup>,
    pub sink: Sink,
    /// The owner has stopped waiting for us, so the closure is not to be called again.
    pub abandoned: Arc<AtomicBool>,
    #[cfg(feature = "stacks")]
    pub stacks: Option<Stacks>,
}

impl Courier {
    /// Works until the hub has ended.
    pub fn run(mut self, parcels: &Receiver<Parcel>) {
        for parcel in parcels {
            match parcel {
                Parcel::Overflow(delivery) => {
                    let overflow = self.complete(*delivery);
                    self.hand_over(overflow);
                }
                #[cfg(feature = "stacks")]
                Parcel::Change(record) => {
                    if let Some(stacks) = &mut self.stacks {
                        stacks.follow(*record);
                    }
                }
                Parcel::Mark(mark) => drop(mark),
            }
        }
    }

    fn complete(&mut self, delivery: Delivery) -> Overflow {
        #[cfg(feature = "stacks")]
        if let Some((copy, stacks)) = delivery.copy.zip(self.stacks.as_mut()) {
            self.setup.ledger.release_stack(copy.bytes());
            let mut overflow = delivery.overflow;
            overflow.stack = Some(stacks.unwind(copy));
            return overflow;
        }
        delivery.overflow
    }

    fn hand_over(&mut self, overflow: Overflow) {
        let ledger = &self.setup.ledger;
        let delivered = match &mut self.sink {
            Sink::Channel(inbox) => inbox.send(overflow),
            Sink::Closure(_) if ledger.panicked.load(Relaxed) || self.abandoned.load(Relaxed) => {
                false
            }
            Sink::Closure(callback) => {
                ledger.release_place();
                match catch_unwind(AssertUnwindSafe(|| callback(&overflow))) {
                    Ok(()) => overflow.settle(&self.setup),
                    Err(_) => ledger.panicked.store(true, Relaxed),
                }
                true
            }
        };
        if delivered {
            ledger.delivered.fetch_add(1, Relaxed);
        } else {
            ledger.release_place();
            ledger.dropped.fetch_add(1, Relaxed);
        }
    }
}
