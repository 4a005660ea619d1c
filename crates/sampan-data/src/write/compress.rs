//! Packs records into perf's compressed records. They share one zstd stream that never ends, so
//! that each can refer to the stacks in all before it.

/// Level 9 saves another 3%, for twice the time and memory.
pub(super) const LEVEL: i32 = 6;
/// How much goes into one record: little enough to fit even if it does not compress.
pub(super) const CHUNK_SIZE: usize = 60 << 10;

#[cfg(feature = "zstd")]
pub(super) use with_zstd::Compressor;
#[cfg(not(feature = "zstd"))]
pub(super) use without_zstd::Compressor;

#[cfg(feature = "zstd")]
mod with_zstd {
    use std::io::Write;

    use zstd::stream::write::Encoder;

    use super::{CHUNK_SIZE, LEVEL};
    use crate::Result;
    use crate::bytes::Output;
    use crate::format::kind;

    const EMPTY_BLOCK: [u8; 3] = [0; 3];

    pub struct Compressor(Encoder<'static, Vec<u8>>);

    impl Compressor {
        pub fn new() -> Result<Self> {
            Ok(Self(Encoder::new(Vec::new(), LEVEL)?))
        }

        pub fn compress(&mut self, records: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
            for chunk in records.chunks(CHUNK_SIZE) {
                self.0.write_all(chunk)?;
                self.0.flush()?;
                let packed = self.0.get_mut();
                // Readers give the whole payload to zstd, so only zstd's own blocks can pad it.
                while !packed.len().is_multiple_of(8) {
                    packed.extend_from_slice(&EMPTY_BLOCK);
                }
                Output::native(bytes)
                    .record(kind::COMPRESSED, 0, |out| out.bytes.append(packed))?;
            }
            Ok(())
        }
    }
}

#[cfg(not(feature = "zstd"))]
mod without_zstd {
    use crate::{Error, Result};

    pub enum Compressor {}

    impl Compressor {
        pub fn new() -> Result<Self> {
            Err(Error::Unwritable("this build cannot compress; enable the `zstd` feature".into()))
        }

        pub fn compress(&mut self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
            match *self {}
        }
    }
}
