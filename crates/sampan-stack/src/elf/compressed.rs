//! Compressed sections: `SHF_COMPRESSED` with zlib or zstd, and the older `.zdebug` form.

use std::io::Read;

use bytes::Bytes;

use super::LARGEST_SECTION;

/// A section may unpack to this many bytes, and to so many more for each that is stored. Debug data
/// shrinks some five times.
const UNPACKED_ALLOWANCE: u64 = 16 << 20;
const UNPACKED_RATIO: u64 = 256;

const ZLIB: u32 = 1;
const ZSTD: u32 = 2;

/// The most bytes that `packed` may stand for.
pub(crate) fn largest_unpacked(packed: &[u8]) -> u64 {
    LARGEST_SECTION.min(UNPACKED_ALLOWANCE + UNPACKED_RATIO * packed.len() as u64)
}

/// The contents of a section that starts with a compression header.
pub(super) fn decompress(stored: &[u8], is_64: bool) -> Option<Bytes> {
    let (format, rest) = stored.split_first_chunk()?;
    let (size, data) = if is_64 {
        (u64::from_le_bytes(*rest.get(4..)?.first_chunk()?), rest.get(20..)?)
    } else {
        (u32::from_le_bytes(*rest.first_chunk()?).into(), rest.get(8..)?)
    };
    expand(u32::from_le_bytes(*format), data, size)
}

/// The contents of a `.zdebug` section.
pub(super) fn decompress_zdebug(stored: &[u8]) -> Option<Bytes> {
    let (size, data) = stored.strip_prefix(b"ZLIB")?.split_first_chunk()?;
    expand(ZLIB, data, u64::from_be_bytes(*size))
}

fn expand(format: u32, mut data: &[u8], size: u64) -> Option<Bytes> {
    if size > largest_unpacked(data) {
        return None;
    }
    // The stated size is only a claim: beyond a usual ratio, memory grows with the real output.
    let mut out = Vec::new();
    out.try_reserve_exact(size.min(data.len() as u64 * 16) as usize).ok()?;
    match format {
        ZLIB => inflate(data, size as usize, &mut out)?,
        ZSTD => {
            // Linkers that compress in parallel write several frames.
            while !data.is_empty() && (out.len() as u64) < size {
                let frame = ruzstd::decoding::StreamingDecoder::new(&mut data).ok()?;
                frame.take(size - out.len() as u64).read_to_end(&mut out).ok()?;
            }
        }
        _ => return None,
    }
    (out.len() as u64 == size).then(|| out.into())
}

/// Writes straight into the spare room of `out`. A `Read` would fill it with zeros first.
fn inflate(data: &[u8], size: usize, out: &mut Vec<u8>) -> Option<()> {
    let mut stream = flate2::Decompress::new(true);
    loop {
        let rest = &data[stream.total_in() as usize..];
        stream.decompress_vec(rest, out, flate2::FlushDecompress::None).ok()?;
        if out.len() >= size || out.len() < out.capacity() {
            return Some(());
        }
        out.try_reserve_exact((size - out.len()).min(out.len().max(1))).ok()?;
    }
}
