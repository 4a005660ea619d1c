//! The words that recipes and their readers share from one capture to the next.
//!
//! Each part is a direct-mapped cache. A word may be overwritten or stale at any moment, so it can only save work:
//! whoever uses one checks it first.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The number of words, which is a power of two.
pub const LEN: u64 = 1 << 16;

/// A range of words, in slots of equal size.
#[derive(Clone, Copy)]
pub struct Part {
    start: u64,
    slots: u64,
    slot_len: u64,
}

/// The keys of the functions whose names the reader has already.
pub const KNOWN_FUNCTIONS: Part = Part { start: 0, slots: 1 << 15, slot_len: 1 };
/// By thread: where the runtime kept its state of the thread last time.
pub const THREAD_STATES: Part = Part { start: 1 << 15, slots: 1 << 13, slot_len: 2 };
/// By thread: its [`Hints`](crate::stack::Hints).
pub(crate) const STACK_HINTS: Part = Part { start: 3 << 14, slots: 1 << 10, slot_len: 16 };

impl Part {
    /// The index of the first word of the slot for `key`.
    pub fn slot(self, key: u64) -> u64 {
        self.start + (key & (self.slots - 1)) * self.slot_len
    }

    /// The same, in a recipe.
    pub fn slot_of(self, key: impl Into<crate::Expr>) -> crate::Expr {
        (key.into() & (self.slots - 1)) * self.slot_len + self.start
    }
}

/// [`LEN`] words, on the heap or mapped from a BPF array. Clones share them.
#[derive(Clone)]
pub struct Table(pub(crate) Arc<dyn AsRef<[AtomicU64]> + Send + Sync>);

impl Default for Table {
    fn default() -> Self {
        Self(Arc::new((0..LEN).map(|_| AtomicU64::new(0)).collect::<Vec<_>>()))
    }
}

impl Table {
    /// The word at `index` modulo the length.
    pub fn get(&self, index: u64) -> u64 {
        self.word(index).load(Relaxed)
    }

    /// Sets it.
    pub fn set(&self, index: u64, value: u64) {
        self.word(index).store(value, Relaxed);
    }

    fn word(&self, index: u64) -> &AtomicU64 {
        &(*self.0).as_ref()[(index % LEN) as usize]
    }
}
