//! Lays a recording out in a file or a pipe, in an order that leaves it valid after each write.
//!
//! A file only grows past the end that its header states, and then one write of the header moves
//! that end. perf looks for the table of feature sections right at the end, where the next
//! records must go. So a file that cannot be read without some sections has those before its
//! data, and ends in a table that is also a filler record: the record's headers pose as the entry
//! of feature 0, which perf ignores. The next records follow it and nothing is overwritten.

use std::io::{self, ErrorKind, Write};

use super::events::ATTR_SIZE;
use super::features::Sections;
use crate::bytes::{MAX_RECORD, Output};
use crate::codec::private;
use crate::format::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, feature, kind};
use crate::{EventDesc, Result};

/// An attribute, then the offset and size of its ids.
const ATTR_ENTRY_SIZE: usize = ATTR_SIZE + 16;

pub(super) type SeekTo<W> = fn(&mut W, u64) -> io::Result<u64>;

/// The `perf_file_section` of each section, by number: its offset and size, as bytes.
type Table = Sections;

pub(super) struct Sink<W> {
    out: W,
    /// `None` for a pipe.
    file: Option<FileLayout<W>>,
    /// The bytes that go at `written`.
    pending: Vec<u8>,
    /// The end of what has been committed, the last table included.
    written: u64,
}

struct FileLayout<W> {
    seek: SeekTo<W>,
    attrs: [u64; 2],
    data_offset: u64,
    essential: Table,
    /// The filler record that holds `essential`; empty if that is.
    trailer: Vec<u8>,
}

impl<W: Write> Sink<W> {
    pub fn file(
        out: W,
        seek: SeekTo<W>,
        events: &[EventDesc],
        essential: &Sections,
    ) -> Result<Self> {
        let mut pending = Vec::new();
        let start = &mut Output::native(&mut pending);
        let position = |start: &Output| (FILE_HEADER_SIZE + start.bytes.len()) as u64;
        let mut ids_offset = position(start);
        events.iter().for_each(|event| start.words(&event.ids));
        let attrs = [position(start), (events.len() * ATTR_ENTRY_SIZE) as u64];
        for event in events {
            let ids_size = event.ids.len() as u64 * 8;
            start.bytes.extend(event.attr.to_bytes(ATTR_SIZE));
            start.words(&[ids_offset, ids_size]);
            ids_offset += ids_size;
        }
        let essential = place(essential, position(start), start);
        let mut trailer = Vec::new();
        if !essential.is_empty() {
            private::filler(&table_bytes(&essential), &mut Output::native(&mut trailer))?;
        }
        let file = FileLayout { seek, attrs, data_offset: position(start), essential, trailer };
        Ok(Self { out, file: Some(file), pending, written: FILE_HEADER_SIZE as u64 })
    }

    pub fn pipe(
        out: W,
        events: &[EventDesc],
        mut essential: Sections,
        descriptive: Sections,
    ) -> Result<Self> {
        let mut pending = Vec::new();
        let start = &mut Output::native(&mut pending);
        start.words(&[MAGIC, PIPE_HEADER_SIZE as u64]);
        for event in events {
            start.record(kind::ATTR, 0, |out| {
                out.bytes.extend(event.attr.to_bytes(ATTR_SIZE));
                out.words(&event.ids[..event.ids.len().min((MAX_RECORD - 8 - ATTR_SIZE) / 8)]);
            })?;
        }
        let tracing = essential.remove(&feature::TRACING_DATA);
        // A section too long for a record is left out: the records hold all that is needed.
        for (&number, content) in essential.iter().chain(&descriptive) {
            let _ = start.record(kind::FEATURE, 0, |out| {
                out.u64(number.into());
                out.bytes.extend_from_slice(content);
            });
        }
        if let Some(tracing) = tracing {
            let size = tracing.len().next_multiple_of(8);
            start.record(kind::TRACING_DATA, 0, |out| out.u32(size as u32))?;
            start.padded(&tracing, size);
        }
        Ok(Self { out, file: None, pending, written: 0 })
    }

    /// Where to append whole records.
    pub fn pending(&mut self) -> &mut Vec<u8> {
        &mut self.pending
    }

    pub fn size(&self) -> u64 {
        self.written
    }

    /// Writes the pending records. What could not be written stays pending.
    pub fn commit(&mut self) -> io::Result<()> {
        let Some(file) = &self.file else { return self.drain_into_pipe() };
        if self.pending.is_empty() {
            return Ok(());
        }
        let data_end = self.written + self.pending.len() as u64;
        file.write_at(&mut self.out, self.written, &[&self.pending, &file.trailer])?;
        let posing = (!file.trailer.is_empty()).then_some(&feature::RESERVED);
        let header = file.header(data_end, file.essential.keys().chain(posing));
        file.write_at(&mut self.out, 0, &[&header])?;
        self.written = data_end + file.trailer.len() as u64;
        self.pending.clear();
        Ok(())
    }

    /// Gives a file its final table and sections. A pipe had them at its start.
    pub fn finish(mut self, sections: &Sections) -> io::Result<W> {
        if let Some(file) = &self.file {
            let table_size = (file.essential.len() + sections.len()) as u64 * 16;
            let mut contents = Vec::new();
            let offset = self.written + table_size;
            let mut table = place(sections, offset, &mut Output::native(&mut contents));
            table.extend(file.essential.clone());
            file.write_at(&mut self.out, self.written, &[&table_bytes(&table), &contents])?;
            file.write_at(&mut self.out, 0, &[&file.header(self.written, table.keys())])?;
        }
        Ok(self.out)
    }

    fn drain_into_pipe(&mut self) -> io::Result<()> {
        while !self.pending.is_empty() {
            match self.out.write(&self.pending) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => {
                    self.pending.drain(..len);
                    self.written += len as u64;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.out.flush()
    }
}

impl<W: Write> FileLayout<W> {
    fn write_at(&self, out: &mut W, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        (self.seek)(out, offset)?;
        parts.iter().try_for_each(|part| out.write_all(part))?;
        out.flush()
    }

    fn header<'a>(&self, data_end: u64, features: impl Iterator<Item = &'a u32>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(FILE_HEADER_SIZE);
        let out = &mut Output::native(&mut bytes);
        out.words(&[MAGIC, FILE_HEADER_SIZE as u64, ATTR_ENTRY_SIZE as u64]);
        out.words(&self.attrs);
        out.words(&[self.data_offset, data_end - self.data_offset]);
        // The retired section of event types.
        out.words(&[0, 0]);
        out.words(&[features.fold(0, |bits, number| bits | 1 << number), 0, 0, 0]);
        bytes
    }
}

/// Appends sections that will lie at `offset` in the file, and says where each will be.
fn place(sections: &Sections, mut offset: u64, out: &mut Output) -> Table {
    let mut table = Table::new();
    for (&number, content) in sections {
        let padded = content.len().next_multiple_of(8);
        table.insert(number, [offset, content.len() as u64].map(u64::to_ne_bytes).concat());
        out.padded(content, padded);
        offset += padded as u64;
    }
    table
}

fn table_bytes(table: &Table) -> Vec<u8> {
    table.values().flatten().copied().collect()
}
