//! Names for addresses: in binaries, in the kernel and in generated code.
//!
//! A wrong name is worse than none, so nothing here falls back on the nearest symbol.

mod alias;
mod dwarf;
mod folding;
mod functions;
mod jitdump;
mod kallsyms;
mod labels;
mod linkage;
mod perf_map;
mod plt;
mod vdso;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use sampan_data::Definition;
use sampan_demangle::{NameMatch, NamePattern, demangle, may_be_file_local, readable};

use self::dwarf::Dwarf;
use self::functions::Functions;
pub use self::jitdump::{JitChange, JitDumpItem, JitDumpParser, JitFunction};
pub use self::kallsyms::{Kallsyms, KernelFunction, Module};
pub(crate) use self::linkage::{Binding, Linkage};
pub use self::perf_map::{PerfMap, PerfMapParser};
use self::plt::{Callee, Plt};
use crate::elf::debug_file::has_dwarf;
use crate::elf::{DebugFiles, Elf, Svma, Symbol, SymbolKind, SymbolTables, TableKind};
use crate::unwind::GoTable;

/// A function that is running at an address, perhaps inlined into another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Its readable name.
    pub function: String,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line that is running, or that makes the next inner call.
    pub line: Option<u32>,
    /// Where it is defined, if functions from other places may have the same name.
    pub definition: Option<Definition>,
}

impl Frame {
    /// A frame with no source position.
    pub fn named(function: String) -> Self {
        Frame { function, file: None, line: None, definition: None }
    }

    /// The same function, at no known place in it.
    pub fn without_line(self) -> Self {
        Frame { file: None, line: None, ..self }
    }
}

/// Asks the unwind table where the function around an address begins.
pub type FunctionStart<'a> = &'a dyn Fn(Svma) -> Option<Svma>;

/// The names in one binary. Each source of them is read when it is first needed.
pub struct Symbols {
    tables: SymbolTables,
    is_vdso: bool,
    functions: [OnceLock<Option<Functions>>; TableKind::ALL.len()],
    plt: Plt,
    go: OnceLock<Option<GoTable>>,
    dwarf: OnceLock<Option<Mutex<Dwarf>>>,
    linker_folds: OnceLock<bool>,
    /// Caches [`Self::folded_name`] by the start of the function.
    folded: Mutex<FxHashMap<u64, Option<String>>>,
}

impl Symbols {
    /// The names of `elf`, whose detached debug data `files` finds.
    pub fn new(elf: Arc<Elf>, files: Arc<dyn DebugFiles>) -> Self {
        Symbols {
            tables: SymbolTables::new(elf, files),
            is_vdso: false,
            functions: Default::default(),
            plt: Plt::default(),
            go: OnceLock::new(),
            dwarf: OnceLock::new(),
            linker_folds: OnceLock::new(),
            folded: Mutex::default(),
        }
    }

    /// The names of a vDSO.
    pub fn of_vdso(elf: Arc<Elf>, files: Arc<dyn DebugFiles>) -> Self {
        Symbols { is_vdso: true, ..Self::new(elf, files) }
    }

    /// The frames at `address`, innermost first. The last one's name is empty if the function has
    /// none, and there are no frames if nothing at all is known.
    pub fn frames(&self, address: Svma, function_start: FunctionStart) -> Vec<Frame> {
        if let Some(callee) = self.stub(address) {
            return vec![Frame::named(format!("{}@plt", demangle(&callee)))];
        }
        // The lines and inlined calls in the debug data are those of only one of the functions.
        if let Some(name) = self.folded_name(address) {
            return vec![Frame::named(name)];
        }
        let mut frames = self.dwarf_frames(address);
        if frames.is_empty() {
            frames = self.go_frames(address).unwrap_or_default();
        }
        let outermost = frames.pop();
        frames.retain(|inlined| !inlined.function.is_empty());
        // The symbol table knows the public alias, where DWARF has the name in the definition.
        let Some(symbol) = self.symbol(address, function_start) else {
            frames.extend(outermost);
            return frames;
        };
        let definition = may_be_file_local(&symbol).then(|| match &outermost {
            Some(frame) if !frame.function.is_empty() => frame.definition.clone(),
            // With `-gline-tables-only`, a function that inlines nothing has no `DW_TAG_subprogram`.
            Some(_) => {
                Some(Definition::new(self.dwarf_frames(self.start(address)?).pop()?.file?, 0))
            }
            None => {
                let file = self.all_functions().find_map(|table| table.file(address))?;
                Some(Definition::new(readable(&file).into(), 0))
            }
        });
        let frame = outermost.unwrap_or_else(|| Frame::named(String::new()));
        frames.push(Frame {
            function: demangle(&symbol),
            definition: definition.flatten(),
            ..frame
        });
        frames
    }

    fn dwarf_frames(&self, address: Svma) -> Vec<Frame> {
        self.with_dwarf(|dwarf| dwarf.frames(address, &*self.tables.files)).unwrap_or_default()
    }

    fn go_table(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::read(&self.tables.elf)).as_ref()
    }

    fn go_frames(&self, address: Svma) -> Option<Vec<Frame>> {
        let frames = self.go_table()?.calls(&self.tables.elf, address)?.into_iter().map(|call| {
            let file = call.file.map(|file| readable(&file).into());
            Frame { file, line: call.line, ..Frame::named(demangle(&call.name)) }
        });
        Some(frames.collect())
    }

    /// The name `a or b` for the code at `address`, if identical code folding made it of several functions.
    fn folded_name(&self, address: Svma) -> Option<String> {
        let (table, aliases) =
            self.all_functions().find_map(|table| Some((table, table.aliases(address)?)))?;
        let has_codeless = |name: Option<&str>| {
            self.with_dwarf(|dwarf| dwarf.has_codeless(name, address, &*self.tables.files))
                == Some(true)
        };
        let may_have_thunks = has_codeless(None);
        if self.is_vdso || aliases.names.len() < 2 && !may_have_thunks {
            return None;
        }
        let mut folded = self.folded.lock().unwrap_or_else(PoisonError::into_inner);
        let name = folded.entry(aliases.start.0).or_insert_with(|| {
            // gcc's -fipa-icf redirects the calls of a public function to the identical one, and leaves only a jump
            // under its name. Unlike a wrapper in the source, that thunk has no address range in DWARF.
            let thunks =
                may_have_thunks.then(|| table.thunks_to(aliases.start)).into_iter().flatten();
            let thunks = thunks.map(|name| demangle(&name)).filter(|name| has_codeless(Some(name)));
            let thunks = thunks.collect();
            let linker_folds = *self.linker_folds.get_or_init(|| {
                self.tables.debug_file_and_binary().any(|elf| folding::has_folding_linker(elf))
            });
            folding::folded_name(&aliases, thunks, linker_folds, |names| {
                self.with_dwarf(|dwarf| {
                    dwarf.defines(names, address, linker_folds, &*self.tables.files)
                })?
            })
        });
        name.clone()
    }

    /// Leaves the DWARF unread, unless it has been read: frames then come from symbol tables alone.
    pub fn do_without_lines(&self) {
        let _ = self.dwarf.set(None);
    }

    /// The start of the symbol that covers `address`.
    pub fn start(&self, address: Svma) -> Option<Svma> {
        self.extent(address).map(|extent| extent.start)
    }

    /// The addresses of the function around `address`, if a symbol states its size.
    pub fn extent(&self, address: Svma) -> Option<Range<Svma>> {
        self.all_functions().find_map(|table| table.extent(address))
    }

    /// The functions and variables that match `name` best, public ones first.
    pub fn find(&self, name: &str) -> Vec<Symbol> {
        self.tables.find(name)
    }

    /// Whether `variable` is a signed or an unsigned integer, if the debug data says it is either.
    pub fn is_signed(&self, variable: &Symbol) -> Option<bool> {
        let name = variable.linker_name.split('@').next()?.as_bytes();
        self.with_dwarf(|dwarf| dwarf.is_signed(variable.address, name, &*self.tables.files))?
    }

    fn stub(&self, address: Svma) -> Option<Bytes> {
        match self.plt.callee(&self.tables.elf, address)? {
            Callee::Named(name) => Some(name),
            Callee::ChosenBy(resolver) => self.covering(resolver),
        }
    }

    fn covering(&self, address: Svma) -> Option<Bytes> {
        self.all_functions().find_map(|table| table.covering(address))
    }

    fn symbol(&self, address: Svma, function_start: FunctionStart) -> Option<Bytes> {
        let in_vdso =
            self.is_vdso.then(|| vdso::name(&self.tables.elf, address, function_start(address)));
        let in_go = || self.go_table()?.name(address);
        in_vdso.flatten().or_else(|| self.covering(address)).or_else(in_go).or_else(|| {
            let start = function_start(address);
            let labelling =
                |address| self.all_functions().find_map(|table| table.labelling(address, start));
            // A signal trampoline's entry in the unwind table starts one byte before its symbol,
            // to cover the byte that is looked up for a return address.
            let next = Svma(address.0.wrapping_add(1));
            let leads_in = || start == Some(address) && function_start(next) == start;
            labelling(address)
                .or_else(|| leads_in().then(|| self.covering(next).or_else(|| labelling(next)))?)
        })
    }

    fn all_functions(&self) -> impl Iterator<Item = &Functions> {
        TableKind::ALL.into_iter().filter_map(|kind| {
            let load = || self.tables.table(kind).map(|(elf, table)| Functions::load(elf, table));
            self.functions[kind as usize].get_or_init(load).as_ref()
        })
    }

    fn with_dwarf<T>(&self, action: impl FnOnce(&mut Dwarf) -> T) -> Option<T> {
        let dwarf = self.dwarf.get_or_init(|| {
            let holder = self.tables.debug_file_and_binary().find(|elf| has_dwarf(elf))?;
            Some(Mutex::new(Dwarf::load(holder, &*self.tables.files)))
        });
        Some(action(&mut dwarf.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// The functions in Go's `.gopclntab` that match `pattern`. A stripped Go program has no other names.
pub fn search_go_functions(elf: &Elf, pattern: &NamePattern) -> Vec<(NameMatch, Symbol)> {
    let Some(table) = GoTable::read(elf) else { return Vec::new() };
    let found = table.functions().filter_map(|code| {
        let linker_name = readable(&table.name(Svma(code.start))?);
        let (address, size, kind) = (Svma(code.start), code.end - code.start, SymbolKind::Function);
        let quality = pattern.match_symbol(&linker_name)?;
        Some((quality, Symbol { linker_name, address, size, kind, local: false }))
    });
    found.collect()
}

/// A hexadecimal number, with or without `0x`.
fn parse_hex(text: &[u8]) -> Option<u64> {
    let digits = text.strip_prefix(b"0x").or_else(|| text.strip_prefix(b"0X")).unwrap_or(text);
    let (excess, low) = digits.split_at(digits.len().saturating_sub(16));
    // Without a branch for each digit: the kernel lists a hundred thousand addresses.
    let is_hex =
        low.iter().fold(!low.is_empty(), |is_hex, digit| is_hex & digit.is_ascii_hexdigit());
    let value = |digit: u8| u64::from((digit & 15) + 9 * (digit >> 6));
    (is_hex && excess.iter().all(|&digit| digit == b'0'))
        .then(|| low.iter().fold(0, |number, &digit| number << 4 | value(digit)))
}
