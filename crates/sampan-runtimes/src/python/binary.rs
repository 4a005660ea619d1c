//! What the file of a CPython tells: its version, its globals, and the code of its evaluator and its GIL.

use std::fmt;
use std::ops::Range;

use memchr::memmem;
use sampan_capture::input::BIAS;
use sampan_capture::{Expr, Memory};
use sampan_data::Arch;
use sampan_stack::elf::Svma;

use super::integer_at;
use super::layout::{DEBUG_COOKIE, DEBUG_OFFSETS_LEN, Layout};
use crate::Program;

/// Every version defines it, and no launcher or extension does.
const MARK: &str = "PyEval_EvalFrameEx";
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// `Py_Version` came with 3.11. Before, a version is told by a symbol that it was the first to have.
const FIRST_SYMBOLS: [(&str, u8, u8); 7] = [
    ("Py_NewRef", 3, 10),
    ("_PyUnion_Type", 3, 10),
    ("PyCMethod_Type", 3, 9),
    ("PyPickleBuffer_Type", 3, 8),
    ("PyContext_Type", 3, 7),
    (EVALUATOR, 3, 6),
    ("PyCapsule_Type", 2, 7),
];
/// From 3.11 `_PyRuntime` holds the main interpreter, and is far larger than this.
const LARGEST_OLD_RUNTIME: u64 = 4096;
/// A program that exports nothing has fewer bytes of dynamic names.
const MOST_IMPORT_NAMES: u64 = 32 << 10;
/// The code of take_gil() and drop_gil() has a size in this range, and that of a stub or an accessor has not.
const GIL_FUNCTION_SIZE: Range<u64> = 96..8192;
/// `PY_RELEASE_LEVEL_GAMMA`. Layouts change until the first release candidate.
const CANDIDATE: u8 = 0xc;

/// A release of CPython.
#[derive(Clone, Copy)]
pub struct Version {
    major: u8,
    minor: u8,
    is_early: bool,
}

impl Version {
    fn of_hex(hex: u64) -> Self {
        let [level, _, minor, major, ..] = hex.to_le_bytes();
        Self { major, minor, is_early: level >> 4 < CANDIDATE }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = if self.is_early { " alpha or beta" } else { "" };
        write!(f, "{}.{}{stage}", self.major, self.minor)
    }
}

/// Where a global variable lies in a process.
#[derive(Clone, Copy)]
pub enum Global {
    /// At this address of the binary.
    Direct(u64),
    /// Wherever this slot of the GOT says. A copy relocation moves a library's variable into the program.
    Indirect(u64),
}

impl Global {
    /// Its address, in a recipe.
    pub fn address(self) -> Expr {
        match self {
            Self::Direct(address) => BIAS + address,
            Self::Indirect(slot) => Expr::load(BIAS + slot, 8),
        }
    }

    /// Its address, or 0.
    pub fn resolve(self, memory: &mut dyn Memory, bias: u64) -> u64 {
        match self {
            Self::Direct(address) => bias.wrapping_add(address),
            Self::Indirect(slot) => memory.integer(bias.wrapping_add(slot), 8).unwrap_or(0),
        }
    }
}

/// A binary that holds CPython.
pub struct Binary<'a> {
    program: &'a Program,
    /// Python's symbols, if the binary does not export them.
    private: Vec<(String, Range<u64>)>,
}

impl<'a> Binary<'a> {
    pub fn of(program: &'a Program) -> Option<Self> {
        let mut binary = Self { program, private: Vec::new() };
        if binary.symbol(MARK).is_none() && may_hide_python(program) {
            binary.private =
                program.symbols(&|name| name.trim_start_matches('_').starts_with("Py"));
        }
        let is_hidden = !binary.private.is_empty() && binary.symbol(EVALUATOR).is_some();
        (is_hidden || binary.symbol(MARK).is_some()).then_some(binary)
    }

    fn symbol(&self, name: &str) -> Option<Range<u64>> {
        let private = self.private.iter().find(|(known, _)| known == name);
        private.map(|(_, range)| range.clone()).or_else(|| self.program.exported(name))
    }

    fn word_in(&self, symbol: &str, offset: u64) -> Option<u64> {
        let address = Svma(self.symbol(symbol)?.start.checked_add(offset)?);
        integer_at(&self.program.elf().bytes_at(address, 8)?, 0, 8)
    }

    pub fn version(&self) -> Option<Version> {
        let has_offsets = self.word_in("_PyRuntime", 0) == Some(DEBUG_COOKIE);
        let stated = || has_offsets.then(|| self.word_in("_PyRuntime", 8))?;
        if let Some(hex) = self.word_in("Py_Version", 0).or_else(stated) {
            return Some(Version::of_hex(hex));
        }
        if self.symbol("_PyRuntime").is_some_and(|it| it.end - it.start > LARGEST_OLD_RUNTIME) {
            return None;
        }
        let &(_, major, minor) = FIRST_SYMBOLS.iter().find(|it| self.symbol(it.0).is_some())?;
        let is_known = major == 3 || self.symbol("PyString_Type").is_some();
        is_known.then_some(Version { major, minor, is_early: false })
    }

    pub fn layout(&self, version: Version) -> Option<Layout> {
        let elf = self.program.elf();
        let is_known = version.major == 3 && !version.is_early;
        let layout = match version.minor {
            _ if !is_known || !matches!(elf.arch(), Arch::X86_64 | Arch::Aarch64) => None,
            ..13 => Layout::of_table(version.minor),
            minor => {
                let runtime = Svma(self.symbol("_PyRuntime")?.start);
                Layout::of_debug_offsets(minor, &elf.bytes_at(runtime, DEBUG_OFFSETS_LEN)?)
            }
        }?;
        // This tells a build with Py_TRACE_REFS, and a fork of CPython that has added fields.
        let code_size = self.word_in("PyCode_Type", layout.tp_basicsize())?;
        (code_size == layout.code.size).then_some(layout)
    }

    /// The variables of these names.
    pub fn globals(&self, names: [&str; 2]) -> Option<[Global; 2]> {
        const ENTRY: usize = 24;
        let elf = self.program.elf();
        let glob_dat = if elf.arch() == Arch::Aarch64 { 1025 } else { 6 };
        let relocations = elf.section(".rela.dyn").unwrap_or_default();
        let symbols = elf.section(".dynsym").unwrap_or_default();
        let global = |name| {
            let address = self.symbol(name)?.start;
            let slot = relocations.chunks_exact(ENTRY).find_map(|relocation| {
                integer_at(relocation, 8, 4).filter(|&kind| kind == glob_dat)?;
                let symbol = integer_at(relocation, 12, 4)? * ENTRY as u64;
                integer_at(&symbols, symbol + 8, 8).filter(|&value| value == address)?;
                integer_at(relocation, 0, 8)
            });
            Some(slot.map_or(Global::Direct(address), Global::Indirect))
        };
        Some([global(names[0])?, global(names[1])?])
    }

    pub fn evaluator(&self) -> Option<Vec<Range<u64>>> {
        Some(self.program.with_cold_parts(self.symbol(EVALUATOR)?))
    }

    /// take_gil() and drop_gil(), which waits until another thread has taken over. Both are static, but the stable ABI
    /// has two functions that do little more than call them.
    pub fn lock_waits(&self, layout: &Layout) -> Vec<Range<u64>> {
        let callees = ["PyEval_AcquireLock", "PyEval_ReleaseLock"].map(|it| self.main_callee(it));
        // Optimised builds may have them inlined in these, which do nothing else if there is a GIL.
        let callers = ["PyEval_SaveThread", "PyEval_RestoreThread", "PyEval_AcquireThread"];
        let callers = callers.map(|name| self.symbol(name).filter(|_| !layout.is_free_threaded));
        let functions = callees.into_iter().chain(callers).flatten();
        functions.flat_map(|function| self.program.with_cold_parts(function)).collect()
    }

    /// The largest function that `caller` calls, apart from those that report a fatal error.
    fn main_callee(&self, caller: &str) -> Option<Range<u64>> {
        let (elf, caller) = (self.program.elf(), self.symbol(caller)?);
        let len = (caller.end - caller.start).min(GIL_FUNCTION_SIZE.end);
        let code = elf.bytes_at(Svma(caller.start), len)?;
        let fatal = ["_Py_FatalErrorFunc", "_Py_FatalError_TstateNULL"].map(|it| self.symbol(it));
        let callee = |at: usize| {
            let distance = match (elf.arch(), &code[at..]) {
                (Arch::X86_64, &[0xe8 | 0xe9, a, b, c, d, ..]) => {
                    5 + i64::from(i32::from_le_bytes([a, b, c, d]))
                }
                (Arch::Aarch64, &[a, b, c, d, ..]) if at.is_multiple_of(4) && d & 0x7c == 0x14 => {
                    i64::from(i32::from_le_bytes([a, b, c, d]) << 6 >> 4)
                }
                _ => return None,
            };
            let target = caller.start.wrapping_add_signed(at as i64 + distance);
            let is_fatal = fatal.iter().flatten().any(|function| function.contains(&target));
            let function = self.program.function_at(target)?;
            let fits = GIL_FUNCTION_SIZE.contains(&(function.end - function.start));
            (function.start == target && fits && !is_fatal).then_some(function)
        };
        (0..code.len()).filter_map(callee).max_by_key(|function| function.end - function.start)
    }
}

/// Whether it is worth reading the whole `.symtab` of a binary that does not export Python.
fn may_hide_python(program: &Program) -> bool {
    let elf = program.elf();
    // 3.9 has no section of its own. Few other programs import both of these, as its built-in modules do.
    let imports_as_python = || {
        elf.section_by_name(".dynstr").filter(|names| names.size <= MOST_IMPORT_NAMES)?;
        let names = elf.section(".dynstr")?;
        memmem::find(&names, b"forkpty\0").and(memmem::find(&names, b"wcscoll\0"))
    };
    elf.section_by_name(".symtab").is_some()
        && (elf.section_by_name(".PyRuntime").is_some() || imports_as_python().is_some())
}
