//! What became of a notifier's overflows.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// What the copies of stacks that wait to be unwound may take.
const STACK_BYTES: usize = 64 << 20;

/// What became of a notifier's overflows so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotifierTotals {
    /// The overflows that were given to the closure or the hook, or put in the channel.
    pub delivered: u64,
    /// Those that were not: a ring or the queue was full, nobody received any more, or a thread never took its signal.
    pub lost: u64,
    /// How often the kernel held back an event for overflowing faster than `kernel.perf_event_max_sample_rate`.
    pub throttled: u64,
    /// The threads that exited before they could be attached, or for which descriptors, locked memory or counters
    /// had run out.
    pub missed_threads: u64,
    /// Whether the closure or the hook panicked.
    pub panicked: bool,
}

/// The totals, kept so that a signal handler can add to them.
#[derive(Default)]
pub(super) struct Ledger {
    pub delivered: AtomicU64,
    /// Lost after they had reached a ring.
    pub dropped: AtomicU64,
    /// Lost for want of room in a ring, as the ring has told. It tells only with its next record.
    pub reported_lost: AtomicU64,
    /// The same, as the groups that have been closed had counted.
    pub counted_lost: AtomicU64,
    pub throttled: AtomicU64,
    pub missed_threads: AtomicU64,
    pub panicked: AtomicBool,
    queue_size: usize,
    waiting: AtomicUsize,
    stack_bytes: AtomicUsize,
}

impl Ledger {
    pub fn new(queue_size: usize) -> Self {
        Self { queue_size, ..Self::default() }
    }

    /// `counted_lost` is that of the groups that are open.
    pub fn totals(&self, counted_lost: u64) -> NotifierTotals {
        let counted_lost = counted_lost + self.counted_lost.load(Relaxed);
        NotifierTotals {
            delivered: self.delivered.load(Relaxed),
            lost: self.dropped.load(Relaxed) + counted_lost.max(self.reported_lost.load(Relaxed)),
            throttled: self.throttled.load(Relaxed),
            missed_threads: self.missed_threads.load(Relaxed),
            panicked: self.panicked.load(Relaxed),
        }
    }

    /// Takes a place in the queue, if there is one. Only one thread at a time may ask.
    pub fn admit(&self, stack_bytes: usize) -> bool {
        let has_room = self.waiting.load(Relaxed) < self.queue_size
            && self.stack_bytes.load(Relaxed) < STACK_BYTES;
        if has_room {
            self.waiting.fetch_add(1, Relaxed);
            self.stack_bytes.fetch_add(stack_bytes, Relaxed);
        }
        has_room
    }

    #[cfg(feature = "stacks")]
    pub fn release_stack(&self, bytes: usize) {
        self.stack_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn release_place(&self) {
        self.waiting.fetch_sub(1, Relaxed);
    }
}
