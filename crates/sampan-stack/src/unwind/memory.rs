//! The memory that frames are read from.

/// A thread's stack, or as much of it as is at hand.
pub trait Memory {
    /// The little-endian word at `address`.
    fn word(&self, address: u64) -> Option<u64>;
}

/// A copy of the innermost part of a stack.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl<'a> StackCopy<'a> {
    /// The `bytes` that lay at `start`. In a sample, that is the stack pointer.
    pub fn new(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes }
    }
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.wrapping_sub(self.start)).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }
}
