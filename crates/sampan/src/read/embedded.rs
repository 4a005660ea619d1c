//! Names from the symbols that simpleperf stores in its recordings.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use sampan_data::{KERNEL_MAPPING, Mmap, NamedAddress, NamedFrame, SymbolFile, SymbolFileKind};
use sampan_stack::symbols::{Kallsyms, demangle};

use super::feed::Description;

/// Among a mapping's `PROT_` bits, marks a file of generated code whose symbols have their run-time addresses.
const PROT_JIT_SYMFILE: u32 = 0x4000;

/// How many earlier symbols are searched for one that encloses its successors.
const NESTING: usize = 16;

pub(super) struct Embedded {
    description: Arc<Description>,
    /// The index of each file, and those of its symbols in order of address.
    files: FxHashMap<PathBuf, (usize, Vec<usize>)>,
    kallsyms: OnceLock<Option<Kallsyms>>,
}

impl Embedded {
    pub(super) fn new(description: Arc<Description>) -> Self {
        let files = description.metadata.symbol_files.iter().enumerate().map(|(index, file)| {
            let mut order: Vec<_> = (0..file.symbols.len()).collect();
            order.sort_by_key(|&symbol| file.symbols[symbol].address);
            (file.path.clone(), (index, order))
        });
        Self { files: files.collect(), description, kallsyms: OnceLock::new() }
    }

    /// Makes an ordinary mapping of code out of one that only simpleperf would know for that.
    pub(super) fn adjust(&self, mmap: &mut Mmap) {
        // Byte code is mapped as data, yet stacks have frames in it.
        if self.files.contains_key(&mmap.path) {
            mmap.set_code(true);
        }
        if mmap.prot & PROT_JIT_SYMFILE != 0 {
            mmap.set_code(true);
            mmap.offset = mmap.start;
        }
    }

    /// The function at an offset in a mapped file, and how far into it that is.
    pub(super) fn in_file(&self, mmap: &Mmap, offset: u64) -> Option<(NamedAddress, u64)> {
        self.find(&mmap.path, offset, |file| match file.kind {
            SymbolFileKind::Elf if mmap.prot & PROT_JIT_SYMFILE == 0 => {
                let code = file.min_address_offset.unwrap_or(mmap.offset);
                offset.wrapping_sub(code).wrapping_add(file.min_address)
            }
            SymbolFileKind::SymbolMap => offset.wrapping_sub(mmap.offset).wrapping_add(mmap.start),
            // Byte code has no return addresses: a caller stands at its call, which has an even offset.
            SymbolFileKind::Dex => offset.wrapping_add(offset & 1),
            _ => offset,
        })
    }

    /// The same for an address in the kernel, or in the `module` that is mapped there.
    pub(super) fn in_kernel(
        &self,
        module: Option<&Mmap>,
        address: u64,
    ) -> Option<(NamedAddress, u64)> {
        let in_module = module.and_then(|mmap| {
            self.find(&mmap.path, address, |file| {
                let code = mmap.start.wrapping_add(file.min_address_offset.unwrap_or(0));
                address.wrapping_sub(code).wrapping_add(file.min_address)
            })
        });
        in_module.or_else(|| self.at(KERNEL_MAPPING, address)).or_else(|| {
            let text = self.description.metadata.kallsyms.as_deref();
            let parse = || text.map(|text| Kallsyms::parse(text.into(), Vec::new()));
            let function = self.kallsyms.get_or_init(parse).as_ref()?.function(address)?;
            Some((named(address, address, function.name), address - function.start))
        })
    }

    /// The same in a table of run-time addresses.
    pub(super) fn at(&self, table: &str, address: u64) -> Option<(NamedAddress, u64)> {
        self.find(table.as_ref(), address, |_| address)
    }

    fn find(
        &self,
        path: &Path,
        place: u64,
        address_in: impl FnOnce(&SymbolFile) -> u64,
    ) -> Option<(NamedAddress, u64)> {
        let (index, order) = self.files.get(path)?;
        let file = &self.description.metadata.symbol_files[*index];
        let address = address_in(file);
        let before = &order[..order.partition_point(|&at| file.symbols[at].address <= address)];
        let mut nearest = before.iter().rev().take(NESTING).map(|&at| &file.symbols[at]);
        let symbol = nearest.find(|symbol| address - symbol.address < symbol.len)?;
        // Android's dynamic linker has this before each of its symbols.
        let name = demangle(symbol.name.strip_prefix("__dl_").unwrap_or(&symbol.name).as_bytes());
        Some((named(place, address, name), address - symbol.address))
    }
}

fn named(place: u64, address: u64, function: String) -> NamedAddress {
    NamedAddress::new(place, address, vec![NamedFrame::new(function, None, None)])
}
