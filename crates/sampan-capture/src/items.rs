//! What a recipe puts out: a series of items.
//!
//! An item is its tag (4 bytes), the number of its bytes (4), two numbers (8 each), its bytes, and padding up to a
//! multiple of 8. The numbers are little-endian.

/// The size of an item without its bytes.
pub(crate) const HEADER: usize = 24;

/// The result of one `emit` or `copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    /// What it is. Tags below [`Item::FIRST_FREE_TAG`] are this crate's.
    pub tag: u32,
    /// For a copy, its address.
    pub first: u64,
    /// Whatever the recipe chose.
    pub second: u64,
    /// The memory that was copied.
    pub bytes: &'a [u8],
}

impl Item<'_> {
    /// The tag of a piece of the native stack.
    pub const STACK: u32 = 1;
    /// The tag of the end of the stack that is in use. What lies beyond may be another thread's.
    pub const STACK_END: u32 = 2;
    /// The tag of the stack and instruction pointers at which the thread has left its goroutine.
    pub const GOROUTINE: u32 = 3;
    /// The lowest tag that the recipes of other crates may use.
    pub const FIRST_FREE_TAG: u32 = 16;

    /// Appends it to a capture.
    pub fn write(&self, capture: &mut Vec<u8>) {
        let words =
            [u64::from(self.tag) | (self.bytes.len() as u64) << 32, self.first, self.second];
        capture.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        capture.extend_from_slice(self.bytes);
        capture.resize(capture.len().next_multiple_of(8), 0);
    }
}

/// The items of a capture, up to the first that is cut short.
pub fn items(mut capture: &[u8]) -> impl Iterator<Item = Item<'_>> + Clone {
    std::iter::from_fn(move || {
        let (header, rest) = capture.split_first_chunk::<HEADER>()?;
        let [sized, first, second] =
            [0, 1, 2].map(|at| u64::from_le_bytes(header.as_chunks().0[at]));
        let bytes = rest.get(..(sized >> 32) as usize)?;
        capture = rest.get(bytes.len().next_multiple_of(8)..).unwrap_or_default();
        Some(Item { tag: sized as u32, first, second, bytes })
    })
}
