//! The lines and inlined calls that Go's function table holds for the runtime's own tracebacks.

use bytes::Bytes;

use super::{GoTable, module_word, relocations, u32_at};
use crate::elf::{Elf, Svma};

/// Offsets in a function's record, the runtime's `_func`.
const FILE_SERIES: usize = 20;
const LINE_SERIES: usize = 24;
const SERIES_COUNT: usize = 28;
const FIRST_FILE: usize = 32;
/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINED_SERIES: usize = 2;
const INLINED_DATA: usize = 3;
/// Far more than the compiler's budget for inlining allows.
const MOST_INLINED: usize = 100;

/// A function that is running at an address.
pub(crate) struct GoCall {
    pub name: Bytes,
    pub file: Option<Bytes>,
    pub line: Option<u32>,
}

impl GoTable {
    /// The calls at `address`, innermost first, or `None` if any of them cannot be read.
    pub fn calls(&self, elf: &Elf, address: Svma) -> Option<Vec<GoCall>> {
        let (start, record) = self.function(address)?;
        // After the fixed fields come the offsets of the series, and then those of the data.
        let lists = record.get(self.layout.flags + 3..)?;
        let series_count = u32_at(record, SERIES_COUNT)? as usize;
        let inlined_series =
            if series_count > INLINED_SERIES { u32_at(lists, 4 * INLINED_SERIES)? } else { 0 };
        let (mut calls, mut offset, mut inner) = (Vec::new(), address.0 - start.0, i32::MAX);
        while let Some(index) = self.value_at(inlined_series, offset) {
            // The tree lists a caller before its callees.
            (index < inner && calls.len() < MOST_INLINED).then_some(())?;
            let tree = u32_at(lists, 4 * (series_count + INLINED_DATA))?;
            let (name, call_site) = self.inlined_call(elf, tree, index)?;
            calls.push(self.call(name, record, offset));
            (offset, inner) = (call_site, index);
            self.function_start(Svma(start.0.checked_add(offset)?)).filter(|&it| it == start)?;
        }
        calls.push(self.call(self.name(address)?, record, offset));
        Some(calls)
    }

    /// From the runtime's `inlinedCall`: the callee, and the offset of an instruction on the line of the call.
    fn inlined_call(&self, elf: &Elf, tree: u32, index: i32) -> Option<(Bytes, u64)> {
        let (size, name_at) = self.layout.inlined_call;
        let data = (*self.function_data.get_or_init(|| self.find_function_data(elf)))?;
        let place = data.checked_add(u64::from(tree) + size * u64::try_from(index).ok()?)?;
        let entry = elf.bytes_at(Svma(place), size)?;
        let name = u32_at(&entry, name_at)?;
        // It must be the start of a name, in case a later Go moves `gofunc`.
        self.names.get((name as usize).checked_sub(1)?).filter(|&&before| before == 0)?;
        Some((super::text_at(&self.names, name)?, u32_at(&entry, name_at + 4)?.into()))
    }

    fn call(&self, name: Bytes, record: &[u8], offset: u64) -> GoCall {
        let value = |field| u32::try_from(self.value_at(u32_at(record, field)?, offset)?).ok();
        let file = value(FILE_SERIES).and_then(|index| {
            let index = u32_at(record, FIRST_FILE)?.checked_add(index)?;
            super::text_at(&self.file_names, u32_at(&self.unit_files, 4 * index as usize)?)
        });
        GoCall { name, file, line: value(LINE_SERIES).filter(|&line| line != 0) }
    }

    /// `moduledata.gofunc`. Before Go 1.26 `moduledata` has no section, but it starts with the
    /// addresses of this table and of its names.
    fn find_function_data(&self, elf: &Elf) -> Option<u64> {
        let field = self.layout.gofunc_word;
        if let Some(section) = elf.section_by_name(".go.module") {
            return module_word(elf, section.address.0, field);
        }
        let section = elf.section_by_name(".noptrdata")?;
        let data = elf.section_data(section)?;
        let stored = data.as_chunks().0.iter().zip(0_u64..).map(|(word, index)| {
            (section.address.0.wrapping_add(8 * index), u64::from_le_bytes(*word))
        });
        let pointers = stored.chain(relocations(elf)).filter(|&(_, value)| value == self.address);
        let module = pointers
            .map(|(place, _)| place)
            .take(super::MOST_CANDIDATES)
            .find(|&place| module_word(elf, place, 1) == Some(self.names_address))?;
        module_word(elf, module, field)
    }
}
