//! Where a binary's bytes come from.

use std::io;

use bytes::Bytes;

/// The bytes of a binary, by file offset: an open file, a buffer, or an image in a process's memory.
#[allow(clippy::len_without_is_empty, reason = "an empty source is just too short to parse")]
pub trait Source: Send + Sync {
    /// The size in bytes.
    fn len(&self) -> u64;

    /// Reads exactly `len` bytes. Callers keep the range within [`Source::len`].
    fn read(&self, offset: u64, len: u64) -> io::Result<Bytes>;

    /// For an image in memory, what the loader added to the binary's addresses.
    ///
    /// glibc's loader rewrites the dynamic table in place, and this undoes it.
    fn load_bias(&self) -> u64 {
        0
    }
}

impl Source for Bytes {
    fn len(&self) -> u64 {
        Bytes::len(self) as u64
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        match offset.checked_add(len) {
            Some(end) if end <= Source::len(self) => Ok(self.slice(offset as usize..end as usize)),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// Reads a range that a header named, which may lie anywhere.
pub(super) fn read_checked(source: &dyn Source, offset: u64, len: u64) -> io::Result<Bytes> {
    match offset.checked_add(len) {
        Some(end) if end <= source.len() => source.read(offset, len),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
