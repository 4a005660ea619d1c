//! Variable-length integers (LEB128), and strings that start with one as their length. They have no byte order.

use crate::bytes::{Cursor, Output};
use crate::{Error, Result};

impl<'a> Cursor<'a> {
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Damaged("a number has more than 64 bits"))
    }

    /// Reads a difference that may be negative, to be added with wrapping.
    pub fn difference(&mut self) -> Result<u64> {
        let folded = self.varint()?;
        Ok(folded >> 1 ^ (folded & 1).wrapping_neg())
    }

    pub fn counted(&mut self) -> Result<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }

    pub fn counted_text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.counted()?).into_owned())
    }
}

impl Output<'_> {
    pub fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    pub fn difference(&mut self, value: u64) {
        self.varint(value << 1 ^ (value >> 63).wrapping_neg());
    }

    pub fn counted(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }
}
