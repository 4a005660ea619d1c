//! Parses a jitdump: the binary log in which a JIT runtime lists its functions, with their times, lines and CFI.
//!
//! The file has a header, and then records that each start with a kind, a size and a time. The lines and the CFI of a
//! function come in records of their own, before the function's `JIT_CODE_LOAD`.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use sampan_data::NamedFrame;
use sampan_demangle::readable;

use crate::elf::Source;
use crate::unwind::JitCfi;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER: u64 = 40;
const RECORD_HEADER: u64 = 16;
const JIT_CODE_LOAD: u32 = 0;
const JIT_CODE_MOVE: u32 = 1;
const JIT_CODE_DEBUG_INFO: u32 = 2;
const JIT_CODE_UNWINDING_INFO: u32 = 4;
/// `JITDUMP_FLAGS_ARCH_TIMESTAMP`.
const ARCH_TIMESTAMP: u64 = 1;
/// What V8 puts in the header's padding.
const V8_PADDING: u32 = 0xdead_beef;
/// V8 and LLVM add this to the address of each line, for the ELF header of the file that `perf inject` makes.
const LINE_BIAS: u64 = 0x40;

/// The bytes of a `JIT_CODE_LOAD` before its name.
const LOAD_FIELDS: u64 = 40;
/// Larger records of lines or CFI are skipped, and no more bytes of lines wait for their functions.
const LARGEST_RECORD: u64 = 16 << 20;
/// The rest of a longer name is dropped, and a longer path is taken for damage.
const LONGEST_TEXT: usize = 4096;
/// The memory that a function, or a path, takes besides its data.
const OVERHEAD: usize = 300;

/// One generated function.
pub struct JitFunction {
    /// Its name, as the runtime wrote it.
    pub name: Arc<str>,
    /// Its unwind table.
    pub cfi: Option<JitCfi>,
    /// By offset. Each holds up to the next.
    lines: Box<[Line]>,
    /// About how many bytes it takes.
    pub memory: usize,
}

#[derive(PartialEq)]
struct Line {
    offset: u64,
    number: u32,
    file: Arc<str>,
}

impl JitFunction {
    /// Whether each of its instructions has the same frame as in `other`.
    pub fn reads_like(&self, other: &Self) -> bool {
        self.name == other.name && self.lines == other.lines
    }

    /// The frame of the instruction that lies `offset` bytes into it.
    pub fn frame(&self, offset: u64) -> NamedFrame {
        let before = &self.lines[..self.lines.partition_point(|line| line.offset <= offset)];
        let line = before.last().filter(|line| line.number != 0 && !line.file.is_empty());
        NamedFrame::new(self.name.clone(), line.map(|it| it.file.clone()), line.map(|it| it.number))
    }
}

/// What a record says has happened to the code.
pub enum JitChange {
    /// A function now lies at these addresses.
    Load(Range<u64>, JitFunction),
    /// The function that started at the first address now lies at the others.
    Move(u64, Range<u64>),
}

/// What comes next in a jitdump.
pub enum JitDumpItem {
    /// A change, with its time on the runtime's clock.
    Change(u64, JitChange),
    /// A record that changes nothing by itself.
    Other,
    /// Nothing more has been written.
    End,
    /// The header or a record has been written only in part.
    Unfinished,
    /// What follows cannot be read.
    Damaged,
}

#[derive(Clone, Copy)]
struct Header {
    pid: u32,
    is_v8: bool,
    has_arch_timestamps: bool,
}

/// A place in a jitdump, which may grow between two calls. The machine code in it is never read.
#[derive(Default)]
pub struct JitDumpParser {
    offset: u64,
    header: Option<Header>,
    /// The bodies of the `JIT_CODE_DEBUG_INFO` records that wait for their functions, by address, and their size.
    lines: FxHashMap<u64, Bytes>,
    lines_size: u64,
    /// Whether a line has shown that this runtime adds no [`LINE_BIAS`].
    is_unbiased: bool,
    /// The `.eh_frame` of the next function.
    eh_frame: Option<Bytes>,
}

impl JitDumpParser {
    /// Whether the times are readings of the CPU's own counter, and not nanoseconds.
    pub fn has_arch_timestamps(&self) -> bool {
        self.header.is_some_and(|header| header.has_arch_timestamps)
    }

    /// Reads one record. It moves on only if that is whole.
    pub fn next(&mut self, file: &dyn Source) -> JitDumpItem {
        let Some(left) = file.len().checked_sub(self.offset) else { return JitDumpItem::Damaged };
        let item = match self.header {
            None if left < FILE_HEADER => Some(JitDumpItem::Unfinished),
            None => self.read_header(file),
            Some(_) if left == 0 => Some(JitDumpItem::End),
            Some(_) if left < RECORD_HEADER => Some(JitDumpItem::Unfinished),
            Some(header) => self.read_record(header, file, left),
        };
        item.unwrap_or(JitDumpItem::Damaged)
    }

    fn read_header(&mut self, file: &dyn Source) -> Option<JitDumpItem> {
        let bytes = file.read(0, FILE_HEADER).ok()?;
        let mut fields = Fields(&bytes);
        let [magic, _version, size, _machine, padding, pid] = fields.u32s()?;
        let [_time, flags] = fields.u64s()?;
        if magic != MAGIC || u64::from(size) < FILE_HEADER {
            return None;
        }
        if u64::from(size) > file.len() {
            return Some(JitDumpItem::Unfinished);
        }
        let has_arch_timestamps = flags & ARCH_TIMESTAMP != 0;
        self.header = Some(Header { pid, is_v8: padding == V8_PADDING, has_arch_timestamps });
        self.offset = size.into();
        Some(JitDumpItem::Other)
    }

    fn read_record(&mut self, header: Header, file: &dyn Source, left: u64) -> Option<JitDumpItem> {
        let bytes = file.read(self.offset, RECORD_HEADER).ok()?;
        let mut fields = Fields(&bytes);
        let ([kind, size], [time]) = (fields.u32s()?, fields.u64s()?);
        // Zeros are room that the runtime has set aside and not yet written.
        if (kind, size, time) == (0, 0, 0) {
            return Some(JitDumpItem::End);
        }
        let (start, len) =
            (self.offset + RECORD_HEADER, u64::from(size).checked_sub(RECORD_HEADER)?);
        if u64::from(size) > left {
            return Some(JitDumpItem::Unfinished);
        }
        let body = |most: u64| file.read(start, len.min(most)).ok();
        let mut change = None;
        match kind {
            JIT_CODE_LOAD => {
                let body = body(LOAD_FIELDS + LONGEST_TEXT as u64)?;
                let mut fields = Fields(&body);
                let ([pid, _tid], [_vma, address, size, _index]) = (fields.u32s()?, fields.u64s()?);
                let addresses = address..address.checked_add(size)?;
                let function = self.function(header, fields.text().unwrap_or(fields.0), &addresses);
                // A forked child may write on in its parent's file.
                change = (pid == header.pid).then_some(JitChange::Load(addresses, function));
            }
            JIT_CODE_MOVE => {
                let body = body(LOAD_FIELDS)?;
                let mut fields = Fields(&body);
                let ([pid, _tid], [_vma, from, to, size]) = (fields.u32s()?, fields.u64s()?);
                let addresses = to..to.checked_add(size)?;
                change = (pid == header.pid).then_some(JitChange::Move(from, addresses));
            }
            JIT_CODE_DEBUG_INFO if len <= LARGEST_RECORD => self.keep_lines(body(len)?)?,
            JIT_CODE_UNWINDING_INFO if len <= LARGEST_RECORD => {
                self.eh_frame = eh_frame(&body(len)?)
            }
            _ => {}
        }
        self.offset = start + len;
        Some(change.map_or(JitDumpItem::Other, |change| JitDumpItem::Change(time, change)))
    }

    fn keep_lines(&mut self, body: Bytes) -> Option<()> {
        let [address] = Fields(&body).u64s()?;
        if self.lines.is_empty() || self.lines_size > LARGEST_RECORD {
            (self.lines, self.lines_size) = Default::default();
        }
        self.lines_size += (body.len() + OVERHEAD) as u64;
        self.lines.insert(address, body);
        Some(())
    }

    fn function(&mut self, header: Header, name: &[u8], addresses: &Range<u64>) -> JitFunction {
        let (name, eh_frame) = (readable(name), self.eh_frame.take());
        let mut memory = OVERHEAD + name.len() + eh_frame.as_ref().map_or(0, |it| 2 * it.len());
        let lines = self.lines.remove(&addresses.start);
        let lines = lines.and_then(|body| self.parse_lines(header, &body, addresses, &mut memory));
        JitFunction {
            name: name.into(),
            cfi: eh_frame.and_then(|bytes| JitCfi::new(bytes, addresses.clone())),
            lines: lines.unwrap_or_default(),
            memory,
        }
    }

    /// A table that does not fit its function gives no lines. Node 20 writes stray bytes in place of its paths.
    fn parse_lines(
        &mut self,
        header: Header,
        body: &[u8],
        addresses: &Range<u64>,
        memory: &mut usize,
    ) -> Option<Box<[Line]>> {
        let (mut fields, mut lines, mut path) = (Fields(body), Vec::<Line>::new(), &[][..]);
        let [_address, count] = fields.u64s()?;
        for _ in 0..count {
            let ([address], [number, _column]) = (fields.u64s()?, fields.u32s()?);
            let text = fields.text().filter(|text| text.len() <= LONGEST_TEXT)?;
            let file = match lines.last() {
                // The byte 0xff stands for the path before.
                Some(last) if text == path || text == [0xff] => last.file.clone(),
                _ => {
                    (path, *memory) = (text, *memory + OVERHEAD + text.len());
                    str::from_utf8(text).ok().filter(|it| !it.contains(char::is_control))?.into()
                }
            };
            lines.push(Line { offset: address.checked_sub(addresses.start)?, number, file });
        }
        sampan_data::stable_sort::by_key(&mut lines, |line| line.offset);
        // LLVM's first line is that of the function's first byte.
        let first = lines.first()?.offset;
        self.is_unbiased |= first < LINE_BIAS;
        let bias =
            if header.is_v8 || first == LINE_BIAS && !self.is_unbiased { LINE_BIAS } else { 0 };
        for line in &mut lines {
            let is_inside = |offset: &u64| *offset <= addresses.end - addresses.start;
            line.offset = line.offset.checked_sub(bias).filter(is_inside)?;
        }
        *memory += size_of_val(&lines[..]);
        Some(lines.into())
    }
}

/// The `.eh_frame` in a `JIT_CODE_UNWINDING_INFO`. Only one that is meant to be mapped has addresses that count from
/// its function.
fn eh_frame(body: &Bytes) -> Option<Bytes> {
    let mut fields = Fields(body);
    let [size, header_size, mapped_size] = fields.u64s()?;
    let bytes = fields.0.get(..size.checked_sub(header_size)?.try_into().ok()?)?;
    (mapped_size != 0 && !bytes.is_empty()).then(|| Bytes::copy_from_slice(bytes))
}

/// The rest of a record.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn arrays<const SIZE: usize, const N: usize>(&mut self) -> Option<[[u8; SIZE]; N]> {
        let bytes = self.0.split_off(..SIZE * N)?;
        bytes.as_chunks().0.try_into().ok()
    }

    fn u32s<const N: usize>(&mut self) -> Option<[u32; N]> {
        Some(self.arrays()?.map(u32::from_le_bytes))
    }

    fn u64s<const N: usize>(&mut self) -> Option<[u64; N]> {
        Some(self.arrays()?.map(u64::from_le_bytes))
    }

    /// The bytes before the next zero.
    fn text(&mut self) -> Option<&'a [u8]> {
        let text = self.0.split_off(..=memchr::memchr(0, self.0)?)?;
        Some(text.split_last()?.1)
    }
}

#[cfg(test)]
mod tests;
