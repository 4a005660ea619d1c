//! The memory that frames are read from.

use std::cell::Cell;

use super::OtherStacks;

/// A thread's stack, or as much of it as is at hand.
pub trait Memory {
    /// The little-endian word at `address`.
    fn word(&self, address: u64) -> Option<u64>;

    /// The thread's stack pointer. Whatever can be read below it is part of another stack.
    fn start(&self) -> u64;

    /// The latest address that could not be read.
    fn last_missed(&self) -> Option<u64>;

    /// What leads from Go's system stack to a goroutine's.
    fn other_stacks(&self) -> OtherStacks<'_>;
}

/// A copy of the innermost part of a stack, and perhaps of more.
#[derive(Clone, Debug)]
pub struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
    pieces: &'a [(u64, &'a [u8])],
    others: OtherStacks<'a>,
    missed: Cell<Option<u64>>,
}

impl<'a> StackCopy<'a> {
    /// The `bytes` that lay at `start`. In a sample, that is the stack pointer.
    pub fn new(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes, pieces: &[], others: OtherStacks::default(), missed: Cell::new(None) }
    }

    /// Adds memory of the same moment, in the order of its addresses.
    pub fn with_pieces(self, pieces: &'a [(u64, &'a [u8])]) -> Self {
        Self { pieces, ..self }
    }

    /// Adds what is known of the stacks that the thread had left at that moment.
    pub fn with_other_stacks(self, others: OtherStacks<'a>) -> Self {
        Self { others, ..self }
    }

    #[cold]
    fn word_in_pieces(&self, address: u64) -> Option<u64> {
        let before = &self.pieces[..self.pieces.partition_point(|&(start, _)| start <= address)];
        // A piece may lie within another.
        let found =
            before.iter().rev().take(2).find_map(|&(start, bytes)| word_in(start, bytes, address));
        self.missed.set(found.map_or(Some(address), |_| self.missed.get()));
        found
    }
}

#[inline]
fn word_in(start: u64, bytes: &[u8], address: u64) -> Option<u64> {
    let offset = usize::try_from(address.wrapping_sub(start)).ok()?;
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        word_in(self.start, self.bytes, address).or_else(|| self.word_in_pieces(address))
    }

    fn start(&self) -> u64 {
        self.start
    }

    fn last_missed(&self) -> Option<u64> {
        self.missed.get()
    }

    fn other_stacks(&self) -> OtherStacks<'_> {
        self.others
    }
}
