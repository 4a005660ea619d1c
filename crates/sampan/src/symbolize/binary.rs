//! One program or library, shared by everything that maps it.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use sampan_data::BuildId;
use sampan_demangle::readable;
use sampan_runtimes::{Program, Runtime, Vm};
use sampan_stack::elf::{Elf, FileOffset, Svma, debug_file};
use sampan_stack::symbols::{Frame, PerfMap, Symbols};
use sampan_stack::unwind::{UnwindTables, lacks_call_site};

use super::debug_files::{DebugFileFinder, Offline};
use crate::lock::lock;

/// A binary with its unwind tables and names, each loaded when first needed.
///
/// The two share no lock, so naming on one thread never holds up unwinding on another.
pub(crate) struct Binary {
    elf: Arc<Elf>,
    /// How code with no name is shown: `[libfoo.so]`.
    label: String,
    tables: OnceLock<UnwindTables>,
    symbols: Symbols,
    finder: Arc<DebugFileFinder>,
    /// Names that a JIT runtime gave to code in its own binary, by file offset.
    perf_map_names: Mutex<PerfMap>,
    /// For a debug file that stands in for its binary, what turns a file offset into an address.
    assumed_bias: Option<u64>,
    runtime: OnceLock<Option<Found<dyn Runtime>>>,
    vm: OnceLock<Option<Found<dyn Vm>>>,
    luajit: OnceLock<Option<Range<Svma>>>,
}

/// The index of a language, and its runtime or the name of a version that we cannot read.
type Found<T> = (usize, Result<Arc<T>, String>);

/// No source file that is read is larger.
const LARGEST_SOURCE: u64 = 8 << 20;

impl Binary {
    pub(super) fn new(elf: Elf, finder: DebugFileFinder) -> Self {
        let (elf, finder) = (Arc::new(elf), Arc::new(finder));
        let is_vdso = super::memory::is_vdso(finder.path());
        let symbols = if is_vdso { Symbols::of_vdso } else { Symbols::new };
        Binary {
            label: if is_vdso { "[vdso]".to_owned() } else { label(finder.path()) },
            tables: OnceLock::new(),
            symbols: symbols(elf.clone(), finder.clone()),
            elf,
            finder,
            perf_map_names: Mutex::default(),
            assumed_bias: None,
            runtime: OnceLock::new(),
            vm: OnceLock::new(),
            luajit: OnceLock::new(),
        }
    }

    pub(super) fn with_assumed_bias(self, bias: u64) -> Self {
        Binary { assumed_bias: Some(bias), ..self }
    }

    pub fn elf(&self) -> &Arc<Elf> {
        &self.elf
    }

    pub fn tables(&self) -> &UnwindTables {
        self.tables.get_or_init(|| {
            let (elf, finder) = (self.elf.clone(), self.finder.clone());
            UnwindTables::new(elf.clone())
                .with_debug_file(move || debug_file(&elf, &Offline(&finder)).map(Arc::new))
        })
    }

    /// The language runtime that it holds, if any.
    pub fn runtime(&self) -> Option<&Found<dyn Runtime>> {
        let recognise = || sampan_runtimes::recognise(&Program::new(self.elf.clone()));
        self.runtime
            .get_or_init(|| recognise().map(|(language, found)| (language, found.map(Arc::from))))
            .as_ref()
    }

    /// The virtual machine that it holds, if any.
    pub fn vm(&self) -> Option<&Found<dyn Vm>> {
        let recognise = || sampan_runtimes::recognise_vm(&Program::new(self.elf.clone()));
        self.vm
            .get_or_init(|| recognise().map(|(language, found)| (language, found.map(Arc::from))))
            .as_ref()
    }

    /// The code of LuaJIT's interpreter, if it holds that.
    pub fn luajit_interpreter(&self) -> Option<Range<Svma>> {
        self.luajit.get_or_init(|| self.tables().luajit_interpreter()).clone()
    }

    /// A source file of a program that its runtime runs, as the process that mapped it sees that.
    pub fn read_source(&self, path: &str) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        self.finder
            .open_in_root(path.as_ref())?
            .take(LARGEST_SOURCE)
            .read_to_end(&mut text)
            .ok()?;
        Some(text)
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.elf.build_id_bytes().map(BuildId::new)
    }

    /// If we are root, the other user who may have chosen the source paths in the names given so far.
    pub fn untrusted_uid(&self) -> Option<u32> {
        self.finder.untrusted_uid()
    }

    /// Whether it lacks names or unwind tables because its file was written over.
    pub fn was_overwritten(&self) -> bool {
        self.finder.was_overwritten()
    }

    /// For looking up functions and variables by name.
    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// Takes the names that a process's perf map has within its `mapping` of this binary from
    /// `offset`. node lists its builtins so, and they have no other name once it is stripped.
    pub fn add_perf_map_names<'a>(
        &self,
        names: impl Iterator<Item = (Range<u64>, &'a Arc<str>)>,
        mapping: Range<u64>,
        offset: FileOffset,
    ) {
        let in_file =
            |address: u64| offset.0.saturating_add(address.min(mapping.end) - mapping.start);
        let mut perf_map_names = lock(&self.perf_map_names);
        for (range, name) in names {
            perf_map_names.define(in_file(range.start)..in_file(range.end), name.clone());
        }
    }

    /// How far `address` lies into its function.
    pub fn function_offset(&self, address: Svma) -> Option<u64> {
        let start = self.symbols.start(address).or_else(|| self.tables().function_start(address));
        address.0.checked_sub(start?.0)
    }

    /// The address of the code at `offset` and its frames, innermost first.
    ///
    /// A function with no name is `[libfoo.so]+0x1a20`, by its start in the unwind table. Where
    /// that too is unknown there are no frames. For a return address, pass the byte before it.
    pub fn name(&self, offset: FileOffset) -> (Svma, Vec<Frame>) {
        let assumed = self.assumed_bias.map(|bias| Svma(offset.0.wrapping_add(bias)));
        let Some(address) = assumed.or_else(|| self.elf.address_of(offset)) else {
            return (Svma(offset.0), Vec::new());
        };
        let function_start = |address| self.tables().function_start(address);
        let mut frames = self.symbols.frames(address, &function_start);
        if self.finder.mapped_file_changed() {
            return (address, Vec::new());
        }
        if lacks_call_site(self.elf.arch(), address) {
            frames = frames.pop().map(Frame::without_line).into_iter().collect();
        }
        let fallback = || {
            let listed = lock(&self.perf_map_names).function(offset.0).map(|it| it.1.to_owned());
            listed.or_else(|| Some(format!("{}+{:#x}", self.label, function_start(address)?.0)))
        };
        match frames.last_mut() {
            Some(outermost) if outermost.function.is_empty() => {
                outermost.function = fallback().unwrap_or_else(|| self.label.clone());
            }
            Some(_) => {}
            None => frames.extend(fallback().map(Frame::named)),
        }
        (address, frames)
    }
}

fn label(path: &Path) -> String {
    format!("[{}]", readable(path.file_name().unwrap_or_default().as_encoded_bytes()))
}
