//! The function table of Go 1.18 and later, which even stripped Go programs carry.

use bytes::Bytes;
use gimli::{EndianSlice, LittleEndian, Reader};

use super::Described;
use crate::elf::{Elf, Svma};
use crate::unwind::architecture::Architecture;
use crate::unwind::rule::{Cfa, FullRule, Saved};

/// The function is the first of a goroutine or thread.
const TOP_FRAME: u8 = 1;
/// The function sets the stack pointer in a way that the table cannot tell.
const WRITES_SP: u8 = 2;

pub(super) struct GoTable {
    /// Pairs of a function's offset from `text` and its record's offset here, then the records.
    functions: Bytes,
    count: usize,
    /// The encoded series that give a value for each instruction.
    series: Bytes,
    text: u64,
    instruction_unit: u64,
    flags_offset: usize,
}

impl GoTable {
    pub fn read(elf: &Elf) -> Option<Self> {
        let table = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?;
        let (flags_offset, unit) = match *table.first_chunk()? {
            [0xf0, 0xff, 0xff, 0xff, 0, 0, unit, 8] => (37, unit),
            [0xf1, 0xff, 0xff, 0xff, 0, 0, unit, 8] => (41, unit),
            _ => return None,
        };
        let field =
            |index: usize| table.as_chunks().0.get(1 + index).copied().map(u64::from_le_bytes);
        let part =
            |index| Some(table.slice_ref(table.get(usize::try_from(field(index)?).ok()?..)?));
        let text = match field(2)? {
            // Left to be filled in at run time. Go's code starts `.text` unless C is linked in.
            0 if elf.section_by_name(".eh_frame").is_some() => return None,
            0 => elf.section_by_name(".text")?.address.0,
            text => text,
        };
        Some(Self {
            functions: part(7)?,
            count: field(0)?.try_into().ok()?,
            series: part(6)?,
            text,
            instruction_unit: unit.into(),
            flags_offset,
        })
    }

    pub fn function_start(&self, address: Svma) -> Option<Svma> {
        self.function(address).map(|(start, _)| start)
    }

    pub fn describe<A: Architecture>(&self, address: Svma) -> Option<Described> {
        let (start, record) = self.function(address)?;
        let flags = record.get(self.flags_offset)?;
        if flags & TOP_FRAME != 0 {
            return Some(Described::Rule(FullRule::root()));
        }
        if flags & WRITES_SP != 0 {
            return Some(Described::Impassable);
        }
        let series = u32::from_le_bytes(*record.get(16..)?.first_chunk()?);
        let size = i64::from(self.value_at(series, address.0 - start.0)?);
        let mut rule = match A::LINK {
            None => FullRule::new(Cfa::Offset(A::SP, size + 8), Saved::At(-8)),
            Some(link) if size == 0 => FullRule::new(Cfa::Offset(A::SP, 0), Saved::In(link)),
            Some(_) => FullRule::new(Cfa::Offset(A::SP, size), Saved::At(-size)),
        };
        // Go's calls preserve no register.
        rule.saved.extend(A::PRESERVED.iter().map(|&register| (register, Saved::Lost)));
        Some(Described::Rule(rule))
    }

    fn function(&self, address: Svma) -> Option<(Svma, &[u8])> {
        let offset = u32::try_from(address.0.checked_sub(self.text)?).ok()?;
        // One more pair than there are functions gives the end of the last.
        let pairs = self.functions.as_chunks::<4>().0.as_chunks::<2>().0.get(..=self.count)?;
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
            end = end
                .checked_add(u64::from(reader.read_uleb128_u32().ok()?) * self.instruction_unit)?;
        }
        (value >= 0).then_some(value)
    }
}
