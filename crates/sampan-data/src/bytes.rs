//! Checked reading of numbers and strings from bytes in either order.

use crate::{Error, Result};

/// The order of the bytes in a producer's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// Least significant first.
    Little,
    /// Most significant first.
    Big,
}

impl ByteOrder {
    /// The order of this machine.
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

const SHORT: Error = Error::Damaged("a field runs past the end of its record or section");

/// The unread rest of a record or section.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a [u8],
    pub order: ByteOrder,
}

macro_rules! read_number {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Result<$name> {
            let Some((bytes, rest)) = self.rest.split_first_chunk() else { return Err(SHORT) };
            self.rest = rest;
            Ok(match self.order {
                ByteOrder::Little => $name::from_le_bytes(*bytes),
                ByteOrder::Big => $name::from_be_bytes(*bytes),
            })
        }
    )*};
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a [u8], order: ByteOrder) -> Self {
        Self { rest, order }
    }

    read_number!(u16, u32, u64);
}

/// Appends numbers and strings in one byte order.
pub(crate) struct Output<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub order: ByteOrder,
}

macro_rules! write_number {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self, value: $name) {
            self.bytes.extend_from_slice(&match self.order {
                ByteOrder::Little => value.to_le_bytes(),
                ByteOrder::Big => value.to_be_bytes(),
            });
        }
    )*};
}

impl Output<'_> {
    write_number!(u16, u32, u64);
}

/// Converts a word of C bit fields between a producer's layout and ours, lowest field first.
/// Big-endian compilers hand out the fields from the top bit down. Bits past `widths` are flags.
pub(crate) fn bit_fields(word: u64, widths: &[u32], order: ByteOrder, decode: bool) -> u64 {
    if order == ByteOrder::Little {
        return word;
    }
    let (mut low, mut result) = (0, 0);
    for &width in widths.iter().chain(std::iter::repeat(&1)) {
        if low == 64 {
            break;
        }
        let high = 64 - low - width;
        let (from, to) = if decode { (high, low) } else { (low, high) };
        result |= (word >> from & ((1 << width) - 1)) << to;
        low += width;
    }
    result
}
