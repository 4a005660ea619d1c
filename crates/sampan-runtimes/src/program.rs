//! What recognising a runtime needs to know of a binary: its symbols, and the code of a function.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::Arch;
use sampan_stack::elf::{DebugFiles, Elf, Svma, SymbolKind, SymbolTables, TableKind, Wanted};
use sampan_stack::unwind::UnwindTables;

/// No function that is searched for jumps is longer.
const LONGEST_FUNCTION: u64 = 1 << 20;
/// Bytes that only look like a jump hardly ever lead to this many places in one function.
const LEAST_JUMPS: usize = 4;

/// A program or library that may hold a runtime. A symbol is given as the range of its addresses.
pub struct Program {
    elf: Arc<Elf>,
    tables: OnceCell<UnwindTables>,
}

struct NoDebugFiles;

impl DebugFiles for NoDebugFiles {
    fn find(&self, _: Wanted<'_>, _: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        None
    }
}

impl Program {
    /// That of a binary.
    pub fn new(elf: Arc<Elf>) -> Self {
        Self { elf, tables: OnceCell::new() }
    }

    /// The binary.
    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    /// A symbol that it exports. This takes a few small reads, by `.gnu.hash`.
    pub fn exported(&self, name: &str) -> Option<Range<u64>> {
        self.elf.exported(name).map(|(start, size)| start.0..start.0.saturating_add(size))
    }

    /// The symbols that it defines, in `.symtab` or `.dynsym`, whose names are `wanted`. This reads both tables whole.
    pub fn symbols(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<(String, Range<u64>)> {
        let tables = SymbolTables::new(self.elf.clone(), Arc::new(NoDebugFiles));
        let choose =
            |name: &str, kind| (kind != SymbolKind::Imported && wanted(name)).then_some(());
        let found = [TableKind::Full, TableKind::Dynamic].map(|table| tables.select(table, choose));
        let symbols = found.into_iter().flatten().map(|(_, symbol)| symbol);
        symbols
            .map(|it| (it.linker_name, it.address.0..it.address.0.saturating_add(it.size)))
            .collect()
    }

    /// The function, or the separate part of one, that the unwind tables have at `address`.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let start = self.function_start(address)?;
        let (mut inside, mut outside) = (address, start.saturating_add(LONGEST_FUNCTION));
        while inside.saturating_add(1) < outside {
            let middle = inside.midpoint(outside);
            *if self.function_start(middle) == Some(start) { &mut inside } else { &mut outside } =
                middle;
        }
        Some(start..outside)
    }

    /// `function` with the cold parts that the compiler has split from it, which a stripped binary does not name.
    ///
    /// A tail call leads to the start of another function, and only a part of this one is entered in the middle.
    pub fn with_cold_parts(&self, function: Range<u64>) -> Vec<Range<u64>> {
        let len = function.end.saturating_sub(function.start).min(LONGEST_FUNCTION);
        let code = self.elf.bytes_at(Svma(function.start), len).unwrap_or_default();
        let mut entered = FxHashMap::<u64, FxHashSet<u64>>::default();
        let targets =
            jumps(self.elf.arch(), &code).map(|it| function.start.wrapping_add_signed(it));
        for target in targets.filter(|target| !function.contains(target)) {
            self.function_start(target)
                .map(|start| entered.entry(start).or_default().insert(target));
        }
        entered.retain(|_, targets| targets.len() >= LEAST_JUMPS);
        let parts = entered.into_keys().filter_map(|start| self.function_at(start));
        [function.clone()].into_iter().chain(parts).collect()
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.tables().function_start(Svma(address))?.0)
    }

    pub(crate) fn tables(&self) -> &UnwindTables {
        self.tables.get_or_init(|| UnwindTables::new(self.elf.clone()))
    }
}

/// Where each far jump in `code` may lead, from its start.
fn jumps(arch: Arch, code: &[u8]) -> impl Iterator<Item = i64> {
    (0..code.len()).filter_map(move |at| match (arch, &code[at..]) {
        (Arch::X86_64, &[0xe9, a, b, c, d, ..]) => {
            Some(at as i64 + 5 + i64::from(i32::from_le_bytes([a, b, c, d])))
        }
        (Arch::X86_64, &[0x0f, 0x80..=0x8f, a, b, c, d, ..]) => {
            Some(at as i64 + 6 + i64::from(i32::from_le_bytes([a, b, c, d])))
        }
        (Arch::Aarch64, &[a, b, c, d @ 0x14..=0x17, ..]) if at % 4 == 0 => {
            Some(at as i64 + i64::from(i32::from_le_bytes([a, b, c, d]) << 6 >> 4))
        }
        _ => None,
    })
}
