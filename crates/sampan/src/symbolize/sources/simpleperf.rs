//! The symbol tables that simpleperf stores in its recordings.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use sampan_data::{KERNEL_MAPPING, Metadata, Mmap, Record, SymbolFile, SymbolFileKind};
use sampan_demangle::demangle;
use sampan_stack::elf::FileOffset;
use sampan_stack::symbols::Kallsyms;

use super::{Context, SymbolSource};
use crate::lock::lock;
use crate::symbolize::module::keep_kernel_mapping;
use crate::symbolize::{MappedFile, Module, Origin, Symbol};

/// Among a mapping's `PROT_` bits, marks a file of generated code whose symbols have their run-time addresses.
const PROT_JIT_SYMFILE: u32 = 0x4000;

/// How many earlier symbols are searched for one that encloses its successors.
const NESTING: usize = 16;

pub(super) struct SimpleperfSymbols {
    metadata: Arc<Metadata>,
    /// The index of each file, and those of its symbols in order of address.
    files: FxHashMap<PathBuf, (usize, Vec<usize>)>,
    kallsyms: OnceLock<Option<Kallsyms>>,
    kernel_mappings: Mutex<Vec<Mmap>>,
    /// A binary has lines and inlined calls too, but that of another machine is here only under `--symfs`.
    prefers_binaries: bool,
}

impl SymbolSource for SimpleperfSymbols {
    fn lookup(&self, module: &Module, offset: u64, _: bool) -> Option<Symbol> {
        match &module.origin {
            Origin::File(MappedFile::Recorded { mmap, .. }) => {
                self.in_file(mmap, offset).filter(|_| {
                    let binary = self.prefers_binaries.then(|| module.binary()).flatten();
                    binary.is_none_or(|binary| binary.name(FileOffset(offset)).1.is_empty())
                })
            }
            Origin::Kernel => self.in_kernel(offset),
            _ => module.jit_writers()?.find_map(|pid| self.at(&format!("perf-{pid}.map"), offset)),
        }
    }

    fn observe(&self, record: &mut Record) {
        let Record::Mmap(mmap) = record else { return };
        if !self.files.is_empty() {
            keep_kernel_mapping(&mut lock(&self.kernel_mappings), mmap);
        }
        // Byte code is mapped as data, yet stacks have frames in it.
        if !mmap.is_kernel() && self.files.contains_key(&mmap.path) {
            mmap.set_code(true);
        }
        if mmap.prot & PROT_JIT_SYMFILE != 0 {
            mmap.set_code(true);
            mmap.offset = mmap.start;
        }
    }
}

impl SimpleperfSymbols {
    pub(super) fn new(context: &Context) -> Self {
        let files = context.metadata.symbol_files.iter().enumerate().map(|(index, file)| {
            let mut order: Vec<_> = (0..file.symbols.len()).collect();
            crate::stable_sort::by_key(&mut order, |&symbol| file.symbols[symbol].address);
            (file.path.clone(), (index, order))
        });
        Self {
            metadata: context.metadata.clone(),
            files: files.collect(),
            kallsyms: OnceLock::new(),
            kernel_mappings: Mutex::default(),
            prefers_binaries: context.symfs.is_some(),
        }
    }

    fn in_file(&self, mmap: &Mmap, offset: u64) -> Option<Symbol> {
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

    fn in_kernel(&self, address: u64) -> Option<Symbol> {
        let holds = |mmap: &&Mmap| address.wrapping_sub(mmap.start) < mmap.len;
        let module = lock(&self.kernel_mappings).iter().rfind(holds).cloned();
        let in_module = module.and_then(|mmap| {
            self.find(&mmap.path, address, |file| {
                let code = mmap.start.wrapping_add(file.min_address_offset.unwrap_or(0));
                address.wrapping_sub(code).wrapping_add(file.min_address)
            })
        });
        in_module.or_else(|| self.at(KERNEL_MAPPING, address)).or_else(|| {
            let text = self.metadata.kallsyms.as_deref();
            let parse = || text.map(|text| Kallsyms::parse(text.into(), Vec::new()));
            let function = self.kallsyms.get_or_init(parse).as_ref()?.function(address)?;
            Some(Symbol::in_function(address, function.start, &function.name))
        })
    }

    /// Looks in a table of run-time addresses.
    fn at(&self, table: &str, address: u64) -> Option<Symbol> {
        self.find(table.as_ref(), address, |_| address)
    }

    fn find(
        &self,
        path: &Path,
        offset: u64,
        address_in: impl FnOnce(&SymbolFile) -> u64,
    ) -> Option<Symbol> {
        let (index, order) = self.files.get(path)?;
        let file = &self.metadata.symbol_files[*index];
        let address = address_in(file);
        let before = &order[..order.partition_point(|&at| file.symbols[at].address <= address)];
        let mut nearest = before.iter().rev().take(NESTING).map(|&at| &file.symbols[at]);
        let symbol = nearest.find(|symbol| address - symbol.address < symbol.len)?;
        // Android's dynamic linker has this before each of its symbols.
        let name = demangle(symbol.name.strip_prefix("__dl_").unwrap_or(&symbol.name).as_bytes());
        let mut found = Symbol::in_function(address, symbol.address, &name);
        found.named.offset = offset;
        Some(found)
    }
}
