//! Reads what surrounds the records of a file: its header, attributes and feature sections.

use std::io::{Read, Seek, SeekFrom};

use super::Flaw;
use super::description::Description;
use crate::bytes::{ByteOrder, Cursor};
use crate::format::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, feature};
use crate::{Attr, Error, EventDesc, Result};

/// How a file of a perf before 3.4 starts.
const OLD_MAGIC: &[u8; 8] = b"PERFFILE";
/// The size of the header before it had feature bits.
const OLDEST_HEADER_SIZE: u64 = 72;
/// The largest sections are simpleperf's symbols, of some tens of megabytes.
const LARGEST_SECTION: usize = 256 << 20;
const CUT: Error = Error::Damaged("it ends before its events are described");

/// Whether a file that starts with these bytes is a perf.data. Eight are enough.
pub fn is_recording(start: &[u8]) -> bool {
    byte_order(start).is_some()
}

/// Whether these bytes, at most eight, could start a perf.data, even one that is cut short or too old to read.
pub fn may_be_recording(start: &[u8]) -> bool {
    let magics = [MAGIC, u64::from_le_bytes(*OLD_MAGIC)];
    let mut spellings =
        magics.into_iter().flat_map(|word| [word.to_le_bytes(), word.to_be_bytes()]);
    spellings.any(|magic| magic.starts_with(start))
}

fn byte_order(start: &[u8]) -> Option<ByteOrder> {
    let fits = |&order: &ByteOrder| Cursor::new(start, order).u64().is_ok_and(|word| word == MAGIC);
    [ByteOrder::Little, ByteOrder::Big].into_iter().find(fits)
}

/// The first bytes, which both modes share.
pub(super) struct HeaderStart {
    pub bytes: Vec<u8>,
    pub order: ByteOrder,
    header_size: u64,
}

impl HeaderStart {
    pub fn read(input: &mut impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(PIPE_HEADER_SIZE as u64).read_to_end(&mut bytes)?;
        let Some(order) = byte_order(&bytes) else {
            return Err(Error::NotARecording(match &bytes[..] {
                [] => "it is empty",
                [0x7f, b'E', b'L', b'F', ..] => "it is a program",
                [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] => {
                    "it is an archive, which needs unpacking if it holds one"
                }
                _ if bytes.starts_with(OLD_MAGIC) => "it has the format of a perf before 3.4",
                _ => "it does not start as a perf.data does",
            }));
        };
        let header_size = Cursor::new(&bytes[8..], order).u64().or(Err(CUT))?;
        Ok(Self { bytes, order, header_size })
    }

    pub fn is_pipe_mode(&self) -> bool {
        self.header_size == PIPE_HEADER_SIZE as u64
    }
}

/// Reads parts of a file, whatever sizes it claims for them.
struct SectionReader<'a, R> {
    file: &'a mut R,
    len: u64,
    /// How much more may be read. Sections do not overlap, so the file's length is enough.
    budget: u64,
}

impl<R: Read + Seek> SectionReader<'_, R> {
    /// `None` if the file does not hold it all.
    fn read(&mut self, [offset, size]: [u64; 2]) -> Result<Option<Vec<u8>>> {
        if size == 0 {
            return Ok(Some(Vec::new()));
        } else if size > self.budget || offset.saturating_add(size) > self.len {
            return Ok(None);
        } else if size > LARGEST_SECTION as u64 {
            // A sparse file is as long as it likes.
            return Err(Error::PastLimit(LARGEST_SECTION >> 20, "MB in one section"));
        }
        self.budget -= size;
        self.file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::new();
        self.file.take(size).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}

fn place(input: &mut Cursor) -> Result<[u64; 2]> {
    Ok([input.u64()?, input.u64()?])
}

/// Fills in the description and seeks to the records. Gives their size, if the header knows it.
pub(super) fn read_file(
    start: &HeaderStart,
    file: &mut (impl Read + Seek),
    description: &mut Description,
) -> Result<Option<u64>> {
    if start.header_size < OLDEST_HEADER_SIZE {
        return Err(Error::Damaged("its header has an impossible size"));
    }
    let len = file.seek(SeekFrom::End(0))?;
    let parts = &mut SectionReader { file, len, budget: len };
    let header = parts.read([0, start.header_size.min(FILE_HEADER_SIZE as u64)])?.ok_or(CUT)?;
    let header = &mut Cursor::new(&header, start.order);
    header.take(PIPE_HEADER_SIZE as u64)?;
    let (entry_size, attrs) = (header.u64()?, place(header)?);
    let ([data_offset, data_size], _event_types) = (place(header)?, place(header)?);
    read_attrs(parts, attrs, entry_size, description)?;

    let features = feature_numbers(*header);
    if features.contains(&feature::DIRECTORY) {
        return Err(super::recorded_with_threads());
    }
    // perf states the size, and writes the sections, only as it ends.
    if data_size == 0 {
        description.add_flaw(Flaw::Unfinished);
    } else {
        read_features(parts, data_offset.saturating_add(data_size), &features, description)?;
    }
    if data_offset.saturating_add(data_size) > len {
        description.add_flaw(Flaw::CutShort);
    }
    file.seek(SeekFrom::Start(data_offset.min(len)))?;
    Ok((data_size != 0).then_some(data_size))
}

fn read_attrs(
    parts: &mut SectionReader<impl Read + Seek>,
    attrs: [u64; 2],
    entry_size: u64,
    description: &mut Description,
) -> Result<()> {
    if entry_size < Attr::MIN_SIZE as u64 + 16 || entry_size > attrs[1] {
        return Err(Error::Damaged("it describes no event"));
    }
    let order = description.order;
    for entry in parts.read(attrs)?.ok_or(CUT)?.chunks_exact(entry_size as usize) {
        let (attr, ids) = entry.split_at(entry.len() - 16);
        let ids = parts.read(place(&mut Cursor::new(ids, order))?)?.ok_or(CUT)?;
        let ids = Cursor::new(&ids, order).words(ids.len() as u64 / 8)?;
        description.add_event(EventDesc::new("", Attr::parse(attr, order)?, ids))?;
    }
    Ok(())
}

/// The bitmap is made of the producer's `long`s, whose size the file does not state. It matters
/// only to big-endian ones, and every producer of them names its host.
fn feature_numbers(bitmap: Cursor) -> Vec<u32> {
    let numbers = |word_size: usize| -> Vec<u32> {
        let flip = if bitmap.order == ByteOrder::Big { word_size - 1 } else { 0 };
        let byte =
            |number: u32| bitmap.rest.get((number as usize / 8) ^ flip).copied().unwrap_or(0);
        (0..256).filter(|&number| byte(number) >> (number % 8) & 1 != 0).collect()
    };
    let (wide, narrow) = (numbers(8), numbers(4));
    let names_host = |numbers: &[u32]| numbers.contains(&feature::HOSTNAME);
    if names_host(&narrow) && !names_host(&wide) { narrow } else { wide }
}

fn read_features(
    parts: &mut SectionReader<impl Read + Seek>,
    table_offset: u64,
    numbers: &[u32],
    description: &mut Description,
) -> Result<()> {
    let Some(table) = parts.read([table_offset, numbers.len() as u64 * 16])? else {
        description.add_flaw(Flaw::CutShort);
        return Ok(());
    };
    let table = &mut Cursor::new(&table, description.order);
    for &number in numbers {
        let place = place(table)?;
        if number == feature::RESERVED {
            continue;
        } else if place[0].saturating_add(place[1]) > parts.len {
            description.add_flaw(Flaw::CutShort);
        } else if Description::uses_feature(number) {
            match parts.read(place)? {
                Some(content) => description.add_feature(number, &content),
                None => description.add_flaw(Flaw::DamagedSection(number)),
            }
        }
    }
    Ok(())
}
