//! Counts a notifier's delivered and lost overflows, and bounds its queue.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The most bytes of stack copies that may wait to be unwound.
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

/// The totals as atomics, so that a signal handler can add to them.
#[derive(Default)]
pub(super) struct NotifierStats {
    pub delivered: AtomicU64,
    /// Dropped after they had left a ring.
    pub dropped: AtomicU64,
    /// The sum of `PERF_RECORD_LOST`, which the kernel writes only once the ring has room for another record.
    pub reported_lost: AtomicU64,
    /// The same losses by `PERF_FORMAT_LOST`, for the groups that have been closed.
    pub counted_lost: AtomicU64,
    pub throttled: AtomicU64,
    pub missed_threads: AtomicU64,
    pub panicked: AtomicBool,
    queue_size: usize,
    waiting: AtomicUsize,
    stack_bytes: AtomicUsize,
}

impl NotifierStats {
    pub fn new(queue_size: usize) -> Self {
        Self { queue_size, ..Self::default() }
    }

    /// `counted_lost` is the `PERF_FORMAT_LOST` of the groups that are still open.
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

    /// Reserves room in the queue for one overflow, if there is any. Only one thread at a time may call this.
    pub fn try_enqueue(&self, stack_bytes: usize) -> bool {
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

    pub fn dequeue(&self) {
        self.waiting.fetch_sub(1, Relaxed);
    }
}
