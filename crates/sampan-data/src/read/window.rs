//! A fixed buffer that slides over a stream of records.

use std::io::{self, ErrorKind, Read};

use crate::bytes::{ByteOrder, Cursor};
use crate::format::RECORD_HEADER_SIZE;

/// Room for several of the longest records, yet little enough to stay in the CPU's cache.
const SIZE: usize = 256 << 10;

/// A whole record.
#[derive(Clone, Copy)]
pub(super) struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Cursor<'a>,
}

pub(super) struct Window {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
    order: ByteOrder,
}

impl Window {
    pub fn new(order: ByteOrder) -> Self {
        Self { bytes: vec![0; SIZE].into(), start: 0, end: 0, order }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    fn header(&self) -> Option<(u32, u16, usize)> {
        let mut input = Cursor::new(&self.bytes[self.start..self.end], self.order);
        Some((input.u32().ok()?, input.u16().ok()?, input.u16().ok()?.into()))
    }

    /// Whether it starts with a header of an impossible size, after which no record can be found.
    pub fn is_garbage(&self) -> bool {
        self.header().is_some_and(|(.., size)| size < RECORD_HEADER_SIZE)
    }

    /// Takes the record at the start, if it is whole.
    pub fn take(&mut self) -> Option<RawRecord<'_>> {
        let (kind, misc, size) = self.header()?;
        let body = self.bytes[self.start..self.end].get(RECORD_HEADER_SIZE..size)?;
        self.start += size;
        Some(RawRecord { kind, misc, body: Cursor::new(body, self.order) })
    }

    /// Lets `produce` add bytes after a part of a record, and passes on how many it added.
    pub fn refill(
        &mut self,
        mut produce: impl FnMut(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        loop {
            match produce(&mut self.bytes[self.end..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result.inspect(|len| self.end += len),
            }
        }
    }

    /// Passes on the next `len` bytes, which are not records. Says whether all of them were there.
    pub fn pass(
        &mut self,
        len: u64,
        input: &mut impl Read,
        out: &mut dyn io::Write,
    ) -> io::Result<bool> {
        let held = len.min((self.end - self.start) as u64);
        out.write_all(&self.bytes[self.start..][..held as usize])?;
        self.start += held as usize;
        Ok(held + io::copy(&mut input.take(len - held), out)? == len)
    }
}
