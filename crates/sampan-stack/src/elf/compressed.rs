//! Compressed sections: `SHF_COMPRESSED` with zlib or zstd, the older `.zdebug` form, and MiniDebugInfo.
//!
//! The CRC-32 of a debug link is here too, since it comes from zlib.

use std::io::Read;

use bytes::Bytes;

use super::{Elf, FileOffset, LARGEST_SECTION, Section};

/// Against decompression bombs, a section may unpack to at most the allowance plus the ratio times its stored size.
/// Real debug data has a ratio of about 5.
const UNPACKED_ALLOWANCE: u64 = 16 << 20;
const UNPACKED_RATIO: u64 = 256;
/// The most that MiniDebugInfo may expand to.
const LARGEST_EMBEDDED: u32 = 256 << 20;
/// A larger file is not read through to compare its checksum.
const LARGEST_CHECKSUMMED: u64 = 4 << 30;

const ZLIB: u32 = 1;
const ZSTD: u32 = 2;

/// The most bytes that `packed` may stand for.
fn largest_unpacked(packed: &[u8]) -> u64 {
    LARGEST_SECTION.min(UNPACKED_ALLOWANCE + UNPACKED_RATIO * packed.len() as u64)
}

/// The contents of a compressed section, whose bytes in the file are `stored`.
pub(super) fn decompress(section: &Section, stored: &[u8], is_64: bool) -> Option<Bytes> {
    if section.flags.0 & object::elf::SHF_COMPRESSED.0 == 0 {
        let (size, data) = stored.strip_prefix(b"ZLIB")?.split_first_chunk()?;
        return expand(ZLIB, data, u64::from_be_bytes(*size));
    }
    let (format, rest) = stored.split_first_chunk()?;
    let (size, data) = if is_64 {
        (u64::from_le_bytes(*rest.get(4..)?.first_chunk()?), rest.get(20..)?)
    } else {
        (u32::from_le_bytes(*rest.first_chunk()?).into(), rest.get(8..)?)
    };
    expand(u32::from_le_bytes(*format), data, size)
}

/// The contents of an xz stream, which is how MiniDebugInfo is stored.
pub(super) fn decompress_xz(packed: &[u8]) -> Option<Bytes> {
    let mut unpacked = Vec::new();
    let reader = lzma_rust2::XzReader::new_mem_limit(packed, false, LARGEST_EMBEDDED >> 10);
    let most = largest_unpacked(packed).min(LARGEST_EMBEDDED.into());
    reader.take(most + 1).read_to_end(&mut unpacked).ok().filter(|&len| len as u64 <= most)?;
    Some(unpacked.into())
}

/// The CRC-32 of the whole file, as `.gnu_debuglink` holds it.
pub(super) fn crc32(elf: &Elf) -> Option<u32> {
    const STEP: u64 = 1 << 20;
    let size = Some(elf.source().len()).filter(|&size| size <= LARGEST_CHECKSUMMED)?;
    let mut crc = flate2::Crc::new();
    for offset in (0..size).step_by(STEP as usize) {
        crc.update(&elf.read(FileOffset(offset), STEP.min(size - offset))?);
    }
    Some(crc.sum())
}

fn expand(format: u32, mut data: &[u8], size: u64) -> Option<Bytes> {
    if size > largest_unpacked(data) {
        return None;
    }
    // The header's size may be false, so reserve at most 16 times the input, and grow only with the real output.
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
