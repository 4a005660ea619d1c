//! Unpacks compressed records. Together they form one zstd stream, which is cut into records
//! with no regard for the records inside it.

#[cfg(feature = "zstd")]
pub(super) use with_zstd::Decompressor;
#[cfg(not(feature = "zstd"))]
pub(super) use without_zstd::Decompressor;

/// perf compresses at most one ring at a time. More than this from 64 KB is a trap.
pub(super) const MAX_UNPACKED: usize = 256 << 20;

#[cfg(feature = "zstd")]
mod with_zstd {
    use std::io;

    use zstd::stream::raw::{Decoder, Operation};

    use super::MAX_UNPACKED;

    pub struct Decompressor {
        stream: Decoder<'static>,
        packed: Vec<u8>,
        used: usize,
        unpacked: usize,
    }

    impl Decompressor {
        pub fn new() -> crate::Result<Self> {
            Ok(Self { stream: Decoder::new()?, packed: Vec::new(), used: 0, unpacked: 0 })
        }

        /// Gives it the payload of the next record, once `read` has given 0.
        pub fn feed(&mut self, payload: &[u8]) {
            payload.clone_into(&mut self.packed);
            (self.used, self.unpacked) = (0, 0);
        }

        pub fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            // zstd counts repeated calls that achieve nothing as an error.
            while self.used <= self.packed.len() {
                let status = self.stream.run_on_buffers(&self.packed[self.used..], out)?;
                self.used += status.bytes_read;
                self.unpacked += status.bytes_written;
                if self.unpacked > MAX_UNPACKED {
                    return Err(io::ErrorKind::FileTooLarge.into());
                } else if status.bytes_written > 0 {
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

        pub fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            match *self {}
        }
    }
}
