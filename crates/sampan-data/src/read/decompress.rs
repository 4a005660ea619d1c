//! Unpacks `PERF_RECORD_COMPRESSED` records. Together they form one zstd stream, which is cut into records
//! with no regard for the records inside it.

#[cfg(feature = "zstd")]
pub(super) use with_zstd::Decompressor;
#[cfg(not(feature = "zstd"))]
pub(super) use without_zstd::Decompressor;

use crate::{Error, Result};

/// What any recording may unpack to, and how much more for each compressed byte.
///
/// The best real ratio is that of 64 KB copies of a stack that does not change. zstd itself reaches 32,000 to 1.
const UNPACKED_ALLOWANCE: u64 = 64 << 20;
const UNPACKED_RATIO: u64 = 8192;
/// The same limit in records, since they are what takes time. Real records differ at least in their timestamps, so each costs some bits.
const RECORD_ALLOWANCE: u64 = 1 << 20;
const RECORDS_PER_BYTE: u64 = 16;

/// What has gone into the decompressor, and what has come out.
#[derive(Clone, Copy, Default)]
pub(super) struct CompressionRatio {
    packed: u64,
    unpacked: u64,
}

impl CompressionRatio {
    /// Refuses a stream that has given more bytes, or more `records`, than any recorder's could.
    pub(super) fn check(self, records: u64) -> Result<()> {
        let is_real = self.unpacked <= UNPACKED_ALLOWANCE + self.packed * UNPACKED_RATIO
            && records <= RECORD_ALLOWANCE + self.packed * RECORDS_PER_BYTE;
        let why = "it unpacks to far more than a real recording of its size could";
        if is_real { Ok(()) } else { Err(Error::Damaged(why)) }
    }
}

#[cfg(feature = "zstd")]
mod with_zstd {
    use std::io;

    use zstd::stream::raw::{Decoder, Operation};

    use super::CompressionRatio;

    pub struct Decompressor {
        stream: Decoder<'static>,
        packed: Vec<u8>,
        used: usize,
        so_far: CompressionRatio,
    }

    impl Decompressor {
        pub fn new() -> crate::Result<Self> {
            Ok(Self {
                stream: Decoder::new()?,
                packed: Vec::new(),
                used: 0,
                so_far: CompressionRatio::default(),
            })
        }

        /// Gives it the payload of the next record, once `read` has given 0.
        pub fn feed(&mut self, payload: &[u8]) {
            payload.clone_into(&mut self.packed);
            self.used = 0;
        }

        pub fn so_far(&self) -> CompressionRatio {
            self.so_far
        }

        pub fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            // zstd counts repeated calls that achieve nothing as an error.
            while self.used <= self.packed.len() {
                let status = self.stream.run_on_buffers(&self.packed[self.used..], out)?;
                self.used += status.bytes_read;
                self.so_far.packed += status.bytes_read as u64;
                self.so_far.unpacked += status.bytes_written as u64;
                if status.bytes_written > 0 {
                    return Ok(status.bytes_written);
                } else if status.bytes_read == 0 {
                    self.used = usize::MAX;
                }
            }
            Ok(0)
        }
    }
}

#[cfg(not(feature = "zstd"))]
mod without_zstd {
    use crate::{Error, Result};

    pub enum Decompressor {}

    impl Decompressor {
        pub fn new() -> Result<Self> {
            let advice = "the recording is compressed; build sampan with the `zstd` feature";
            Err(Error::Unsupported(advice.into()))
        }

        pub fn feed(&mut self, _: &[u8]) {
            match *self {}
        }

        pub fn so_far(&self) -> super::CompressionRatio {
            match *self {}
        }

        pub fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            match *self {}
        }
    }
}
