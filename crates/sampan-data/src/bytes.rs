//! Numbers and strings as bytes in either order: checked reading, and writing.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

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

    read_number!(u8, u16, u32, u64);

    #[inline]
    pub fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let split = usize::try_from(len).ok().and_then(|len| self.rest.split_at_checked(len));
        let Some((taken, rest)) = split else { return Err(SHORT) };
        self.rest = rest;
        Ok(taken)
    }

    /// Reads a word if `present`.
    #[inline]
    pub fn word_if(&mut self, present: bool) -> Result<Option<u64>> {
        if present { self.u64().map(Some) } else { Ok(None) }
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Result<Vec<u64>> {
        let words = self.take(count.saturating_mul(8))?.as_chunks().0.iter();
        Ok(match self.order {
            ByteOrder::Little => words.map(|word| u64::from_le_bytes(*word)).collect(),
            ByteOrder::Big => words.map(|word| u64::from_be_bytes(*word)).collect(),
        })
    }

    /// Reads up to and past a NUL, or to the end.
    pub fn c_string(&mut self) -> &'a [u8] {
        let text = until_nul(self.rest);
        self.rest = self.rest.get(text.len() + 1..).unwrap_or_default();
        text
    }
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

impl<'a> Output<'a> {
    pub fn native(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, order: ByteOrder::NATIVE }
    }

    write_number!(u16, u32, u64);

    #[inline]
    pub fn word_if(&mut self, present: bool, value: u64) {
        if present {
            self.u64(value);
        }
    }

    pub fn words(&mut self, words: &[u64]) {
        let start = self.bytes.len();
        self.bytes.resize(start + words.len() * 8, 0);
        for (place, word) in self.bytes[start..].as_chunks_mut().0.iter_mut().zip(words) {
            *place = match self.order {
                ByteOrder::Little => word.to_le_bytes(),
                ByteOrder::Big => word.to_be_bytes(),
            };
        }
    }

    /// Appends `bytes`, then zeros up to `len` in all.
    pub fn padded(&mut self, bytes: &[u8], len: usize) {
        let end = self.bytes.len() + len;
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(end, 0);
    }

    /// Appends text and at least one NUL, in whole words.
    pub fn c_string(&mut self, text: &[u8]) {
        self.padded(text, (text.len() + 1).next_multiple_of(8));
    }

    /// Appends a record: its header, what `body` appends, and zeros up to a whole word.
    /// A record that is too long leaves nothing behind and gives the number of bytes too many.
    pub fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self)) -> SizeCheck {
        let start = self.bytes.len();
        self.u32(kind);
        self.u16(misc);
        self.u16(0);
        body(self);
        let size = (self.bytes.len() - start).next_multiple_of(8);
        let Ok(short) = u16::try_from(size) else {
            self.bytes.truncate(start);
            return Err(Excess(size - MAX_RECORD));
        };
        self.bytes.resize(start + size, 0);
        self.bytes[start + 6..start + 8].copy_from_slice(&match self.order {
            ByteOrder::Little => short.to_le_bytes(),
            ByteOrder::Big => short.to_be_bytes(),
        });
        Ok(())
    }
}

/// The size of the longest record.
pub(crate) const MAX_RECORD: usize = 65528;

/// By how many bytes a record is too long.
pub(crate) struct Excess(pub usize);

/// Whether a record was short enough.
pub(crate) type SizeCheck = Result<(), Excess>;

impl From<Excess> for Error {
    fn from(Excess(bytes): Excess) -> Self {
        Self::Unwritable(format!("a record is {bytes} bytes over the limit of 64 KB; shorten it"))
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

/// The text before the first NUL, with what is not UTF-8 replaced.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}

/// The name or path before the first NUL.
pub(crate) fn os_text<T: From<OsString>>(bytes: &[u8]) -> T {
    OsString::from_vec(until_nul(bytes).to_vec()).into()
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
