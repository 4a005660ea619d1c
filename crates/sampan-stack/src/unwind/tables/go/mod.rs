//! The function table of Go 1.18 and later, which even stripped Go programs carry.

mod calls;
mod frames;

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use gimli::{EndianSlice, LittleEndian, Reader};
use object::{elf, pod};
use sampan_data::limits::LONGEST_NAME;

pub(in crate::unwind) use self::frames::{GoRule, Role};
use super::Described;
use crate::elf::{Elf, Svma};
use crate::unwind::architecture::Architecture;
use crate::unwind::rule::{Cfa, FullRule, Saved};

/// The function is the first of a goroutine or thread.
const TOP_FRAME: u8 = 1;
/// The function sets the stack pointer in a way that the table cannot tell.
const WRITES_SP: u8 = 2;

/// How many places that start as a table does are tried, where no section holds just the table.
const MOST_CANDIDATES: usize = 16;

pub(crate) struct GoTable {
    /// Pairs of a function's offset from `text` and its record's offset here, then the records.
    functions: Bytes,
    count: usize,
    names: Bytes,
    /// The encoded series that give a value for each instruction.
    series: Bytes,
    /// For each compilation unit in turn, the offsets of its files in `file_names`.
    unit_files: Bytes,
    file_names: Bytes,
    address: u64,
    names_address: u64,
    text: u64,
    layout: Layout,
    /// The address that the offsets of functions' data count from.
    function_data: OnceLock<Option<u64>>,
    traits: OnceLock<frames::Traits>,
}

/// What differs between CPUs and between versions of Go.
struct Layout {
    instruction_unit: u8,
    /// Where a function's record has its flags.
    flags: usize,
    /// The size of an `inlinedCall`, and where it has its name.
    inlined_call: (u64, usize),
    /// Which word of `moduledata` is `gofunc`.
    gofunc_word: u64,
}

impl GoTable {
    pub fn read(elf: &Elf) -> Option<Self> {
        let named = [".gopclntab", ".data.rel.ro.gopclntab"];
        if let Some(section) = named.into_iter().find_map(|name| elf.section_by_name(name)) {
            return Self::parse(elf, &elf.section_data(section)?, section.address);
        }
        // The system's linker, which Go uses for programs with C in them, merges the section away.
        elf.section_by_name(".go.buildinfo")?;
        let section = elf.section_by_name(".data.rel.ro")?;
        let data = elf.section_data(section)?;
        let words = data.as_chunks::<8>().0.iter().enumerate();
        words.filter(|(_, word)| layout(word).is_some()).take(MOST_CANDIDATES).find_map(
            |(index, _)| {
                let address = Svma(section.address.0.checked_add(8 * index as u64)?);
                Self::parse(elf, &data.slice(8 * index..), address)
            },
        )
    }

    fn parse(elf: &Elf, table: &Bytes, address: Svma) -> Option<Self> {
        let layout = layout(table.first_chunk()?)?;
        let field =
            |index: usize| table.as_chunks().0.get(1 + index).copied().map(u64::from_le_bytes);
        let part =
            |index| Some(table.slice_ref(table.get(usize::try_from(field(index)?).ok()?..)?));
        let stated = field(2).filter(|&text| text != 0);
        let stated = stated.or_else(|| text_of_module(elf));
        let text = match stated.or_else(|| relocated(elf, address.0.checked_add(24)?)) {
            // Newer tables leave it out. Go's code starts `.text` unless C is linked in.
            None if elf.section_by_name(".eh_frame").is_some() => return None,
            None => elf.section_by_name(".text")?.address.0,
            Some(text) => text,
        };
        Some(Self {
            functions: part(7)?,
            count: field(0)?.try_into().ok()?,
            names: part(3)?,
            series: part(6)?,
            unit_files: part(4)?,
            file_names: part(5)?,
            address: address.0,
            names_address: address.0.checked_add(field(3)?)?,
            text,
            layout,
            function_data: OnceLock::new(),
            traits: OnceLock::new(),
        })
    }

    pub fn function_start(&self, address: Svma) -> Option<Svma> {
        self.function(address).map(|(start, _)| start)
    }

    /// The addresses of each function.
    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        let start =
            |pair: &[[u8; 4]; 2]| self.text.wrapping_add(u32::from_le_bytes(pair[0]).into());
        let pairs = self.pairs().unwrap_or_default().windows(2);
        pairs.map(move |two| start(&two[0])..start(&two[1])).filter(|code| !code.is_empty())
    }

    /// One more pair than there are functions gives the end of the last.
    fn pairs(&self) -> Option<&[[[u8; 4]; 2]]> {
        self.functions.as_chunks().0.as_chunks().0.get(..=self.count)
    }

    /// The name of the function at `address`.
    pub fn name(&self, address: Svma) -> Option<Bytes> {
        let (_, record) = self.function(address)?;
        text_at(&self.names, u32_at(record, 4)?)
    }

    /// The frame at `address`, on a CPU with a link register.
    pub(super) fn describe<A: Architecture>(&self, address: Svma) -> Option<Described> {
        let (start, record) = self.function(address)?;
        let flags = record.get(self.layout.flags)?;
        // A signal has made up their calls, and has left the caller's link register on the stack.
        let name = self.name(address).unwrap_or_default();
        if matches!(&*name, b"runtime.asyncPreempt" | b"runtime.sigpanic" | b"runtime.sigtramp") {
            return Some(Described::Impassable);
        }
        if flags & TOP_FRAME != 0 {
            return Some(Described::Rule(FullRule::root()));
        }
        if flags & WRITES_SP != 0 {
            return Some(Described::Impassable);
        }
        let size = i64::from(self.value_at(u32_at(record, 16)?, address.0 - start.0)?);
        let mut rule = match size {
            0 => FullRule::new(Cfa::Offset(A::SP, 0), Saved::In(A::LINK?)),
            _ => FullRule::new(Cfa::Offset(A::SP, size), Saved::At(-size)),
        };
        // Go's calls preserve no register.
        rule.saved.extend(A::PRESERVED.iter().map(|&register| (register, Saved::Lost)));
        Some(Described::Rule(rule))
    }

    fn function(&self, address: Svma) -> Option<(Svma, &[u8])> {
        let offset = u32::try_from(address.0.checked_sub(self.text)?).ok()?;
        let pairs = self.pairs()?;
        let after = pairs.partition_point(|pair| u32::from_le_bytes(pair[0]) <= offset);
        let [start, record] =
            pairs[..self.count].get(after.checked_sub(1)?)?.map(u32::from_le_bytes);
        let into = offset.checked_sub(start)?;
        Some((Svma(address.0 - u64::from(into)), self.functions.get(record as usize..)?))
    }

    /// Decodes a series, which alternates a change of value and the length of code it holds for.
    fn value_at(&self, series: u32, offset: u64) -> Option<i32> {
        let bytes = self.series.get(series as usize..).filter(|_| series != 0)?;
        let mut reader = EndianSlice::new(bytes, LittleEndian);
        let (mut value, mut end) = (-1i32, 0u64);
        while end <= offset {
            let zigzag =
                reader.read_uleb128_u32().ok().filter(|&change| change != 0 || end == 0)?;
            value = value.wrapping_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            let units = u64::from(reader.read_uleb128_u32().ok().filter(|&units| units != 0)?);
            end = end.checked_add(units * u64::from(self.layout.instruction_unit))?;
        }
        (value >= 0).then_some(value)
    }
}

/// From a table's first bytes. Go 1.20 changed them.
fn layout(header: &[u8; 8]) -> Option<Layout> {
    let [version, 0xff, 0xff, 0xff, 0, 0, instruction_unit, 8] = *header else { return None };
    let (flags, inlined_call, gofunc_word) = match version {
        0xf0 => (37, (20, 12), 38),
        0xf1 => (41, (16, 4), 40),
        _ => return None,
    };
    Some(Layout { instruction_unit, flags, inlined_call, gofunc_word })
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn text_at(texts: &Bytes, offset: u32) -> Option<Bytes> {
    let rest = texts.get(offset as usize..)?;
    let text = &rest[..memchr::memchr(0, &rest[..rest.len().min(LONGEST_NAME)])?];
    (!text.is_empty()).then(|| texts.slice_ref(text))
}

/// From Go 1.26, only the runtime's `moduledata` says where Go's code starts, in its field `text`.
fn text_of_module(elf: &Elf) -> Option<u64> {
    /// After a pointer, six slices and three more words.
    const TEXT_WORD: u64 = 22;
    module_word(elf, elf.section_by_name(".go.module")?.address.0, TEXT_WORD)
}

/// An address in the `moduledata` at `module`.
fn module_word(elf: &Elf, module: u64, index: u64) -> Option<u64> {
    let place = module.checked_add(8 * index)?;
    let stored = u64::from_le_bytes(*elf.bytes_at(Svma(place), 8)?.first_chunk()?);
    Some(stored).filter(|&address| address != 0).or_else(|| relocated(elf, place))
}

/// The address that the loader will store at `place`.
fn relocated(elf: &Elf, place: u64) -> Option<u64> {
    relocations(elf).find(|&(at, _)| at == place).map(|(_, address)| address)
}

/// Each place that the loader writes to, and its addend.
fn relocations(elf: &Elf) -> impl Iterator<Item = (u64, u64)> {
    use object::LittleEndian as Le;
    let bytes = elf.section(".rela.dyn").or_else(|| elf.section(".rela")).unwrap_or_default();
    (0..).map_while(move |index| {
        let entry = pod::slice_from_all_bytes::<elf::Rela64<Le>>(&bytes).ok()?.get(index)?;
        Some((entry.r_offset.get(Le), entry.r_addend.get(Le).cast_unsigned()))
    })
}
