//! All the symbol tables of a binary, and the search through them for a name that a person typed.

use std::sync::{Arc, OnceLock};

use object::elf;
use sampan_data::limits::LONGEST_NAME;
use sampan_demangle::{NameMatch, NamePattern};

use super::debug_file::{DebugFiles, debug_file, has_dwarf};
use super::{Elf, Svma, SymbolTable, compressed};

/// What a symbol stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// Code.
    Function,
    /// `STT_GNU_IFUNC`: code that runs once, to pick the variant of a function that suits the processor.
    Resolver,
    /// A variable.
    Variable,
    /// `STT_TLS`: each thread has its own. The address is an offset in the thread's block.
    ThreadLocal,
    /// `SHN_UNDEF`: another binary defines it.
    Imported,
}

/// A function or variable in a symbol table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// The name in the symbol table.
    pub linker_name: String,
    /// Where it starts.
    pub address: Svma,
    /// Its size in bytes, or zero if the table does not say.
    pub size: u64,
    /// What it is.
    pub kind: SymbolKind,
    /// Whether it is private to one source file, so that others may have the same name.
    pub local: bool,
}

/// The symbol tables that a binary may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableKind {
    /// Its own `.symtab`.
    Full,
    /// The `.symtab` of its separate debug file, which may have to be downloaded.
    DebugFile,
    /// Its `.dynsym`.
    Dynamic,
    /// The `.symtab` of the file in its `.gnu_debugdata`.
    MiniDebugInfo,
}

impl TableKind {
    /// All of them, in the order in which they are searched.
    pub const ALL: [Self; 4] = [Self::Full, Self::DebugFile, Self::Dynamic, Self::MiniDebugInfo];
}

/// The symbol tables of one binary, wherever they are kept.
pub struct SymbolTables {
    pub(crate) elf: Arc<Elf>,
    pub(crate) files: Arc<dyn DebugFiles>,
    debug_file: OnceLock<Option<Arc<Elf>>>,
}

impl SymbolTables {
    /// The tables of `elf`, whose separate debug file `files` finds.
    pub fn new(elf: Arc<Elf>, files: Arc<dyn DebugFiles>) -> Self {
        Self { elf, files, debug_file: OnceLock::new() }
    }

    /// The functions and variables that the binary defines and that match `name` best, public ones first.
    pub fn find(&self, name: &str) -> Vec<Symbol> {
        let pattern = NamePattern::new(name);
        let mut found: Vec<_> =
            TableKind::ALL.into_iter().flat_map(|table| self.search(table, &pattern)).collect();
        found.retain(|(_, symbol)| symbol.kind != SymbolKind::Imported);
        // Keep the best match at each address. Only `.symtab` shows that a symbol is an old version, so that verdict
        // stands; the stable sort keeps `.symtab` first.
        found.sort_by_key(|(_, symbol)| symbol.address);
        found.dedup_by(|later, first| {
            let same = later.1.address == first.1.address;
            if same && first.0 != NameMatch::OldVersion && later.0 < first.0 {
                std::mem::swap(later, first);
            }
            same
        });
        found.sort_by_key(|(quality, symbol)| (*quality, symbol.local));
        let best = found.first().map(|(quality, _)| *quality);
        found.into_iter().filter(|(quality, _)| Some(*quality) == best).map(|it| it.1).collect()
    }

    /// Every symbol of one table that matches `pattern`.
    pub fn search(&self, table: TableKind, pattern: &NamePattern) -> Vec<(NameMatch, Symbol)> {
        self.select(table, |name, kind| match kind {
            SymbolKind::Variable | SymbolKind::ThreadLocal => pattern.match_variable(name),
            _ => pattern.match_symbol(name),
        })
    }

    /// The symbols of one table for whose name and kind `choose` gives a value, each with that value.
    pub fn select<T>(
        &self,
        table: TableKind,
        choose: impl Fn(&str, SymbolKind) -> Option<T>,
    ) -> Vec<(T, Symbol)> {
        let Some((elf, table)) = self.table(table) else { return Vec::new() };
        let strings = table.strings(&elf).unwrap_or_default();
        let found = table.entries(&elf).filter_map(|entry| {
            let section = elf.sections().get(usize::from(entry.section.0));
            let kind = match entry.kind {
                _ if entry.name != 0 && entry.section == elf::SHN_UNDEF => SymbolKind::Imported,
                _ if !entry.is_definition() => return None,
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_NOTYPE if section.is_some_and(|it| it.is_executable()) => {
                    SymbolKind::Function
                }
                elf::STT_GNU_IFUNC => SymbolKind::Resolver,
                elf::STT_OBJECT | elf::STT_COMMON | elf::STT_NOTYPE => SymbolKind::Variable,
                elf::STT_TLS => SymbolKind::ThreadLocal,
                _ => return None,
            };
            let name = strings.get(entry.name as usize..)?;
            let name = &name[..memchr::memchr(0, &name[..name.len().min(LONGEST_NAME)])?];
            let name = str::from_utf8(name).ok()?;
            let (address, size, local) = (Svma(entry.address), entry.size, entry.local);
            let chosen = choose(name, kind)?;
            Some((chosen, Symbol { linker_name: name.into(), address, size, kind, local }))
        });
        found.collect()
    }

    /// A table, with the file that holds it.
    pub(crate) fn table(&self, kind: TableKind) -> Option<(Arc<Elf>, SymbolTable)> {
        let elf = match kind {
            TableKind::Dynamic => {
                return Some((self.elf.clone(), SymbolTable::dynamic(&self.elf)?));
            }
            TableKind::Full => self.elf.clone(),
            TableKind::DebugFile => self.debug_file()?.clone(),
            TableKind::MiniDebugInfo => {
                let file = compressed::decompress_xz(&self.elf.section(".gnu_debugdata")?)?;
                Arc::new(Elf::parse(Arc::new(file)).ok()?)
            }
        };
        SymbolTable::full(&elf).map(|table| (elf, table))
    }

    /// The separate debug file, if there is one, and then the binary.
    pub(crate) fn debug_file_and_binary(&self) -> impl Iterator<Item = &Arc<Elf>> {
        self.debug_file().into_iter().chain([&self.elf])
    }

    /// The separate debug file, unless the binary holds its own debug data.
    fn debug_file(&self) -> Option<&Arc<Elf>> {
        let find = || {
            let is_stripped = !has_dwarf(&self.elf) || SymbolTable::full(&self.elf).is_none();
            is_stripped.then(|| debug_file(&self.elf, &*self.files).map(Arc::new))?
        };
        self.debug_file.get_or_init(find).as_ref()
    }
}
