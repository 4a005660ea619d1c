//! The code at an address of a sample, for callers that take records one by one.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use sampan_data::{NamedFrame, Pid};
use sampan_profile::ModuleKind;

use crate::symbolize::Symbol;

/// An address in a process or in the kernel, and the code that lay there.
#[derive(Clone)]
pub struct Location {
    address: u64,
    /// Whether `address` is a return address, and `code` therefore the byte before it.
    is_return: bool,
    pub(crate) code: Arc<ModuleOffset>,
}

/// An offset in a module, shared by all locations that have it.
pub(crate) struct ModuleOffset {
    /// A small number that is unique within its pipeline.
    pub(crate) id: usize,
    pub(super) path: Arc<Path>,
    pub(super) kind: ModuleKind,
    /// In JIT code, the process that it belongs to.
    pub(crate) jit_pid: Option<Pid>,
    pub(crate) offset: u64,
    /// Set by the pipeline before a caller sees the location, unless no symbol can be had.
    pub(super) symbol: OnceLock<Symbol>,
}

impl Location {
    /// `looked_up` is the address of the instruction or, for a caller, of the last byte of its call.
    pub(super) fn new(looked_up: u64, is_return: bool, code: Arc<ModuleOffset>) -> Self {
        Self { address: looked_up.wrapping_add(is_return.into()), is_return, code }
    }

    pub(crate) fn looked_up_address(&self) -> u64 {
        self.address.wrapping_sub(self.is_return.into())
    }

    /// The address while the program ran. For a caller, it is the return address. A language's frame has 0.
    pub fn address(&self) -> u64 {
        if self.kind() == ModuleKind::Runtime { 0 } else { self.address }
    }

    /// The address as a disassembler of the binary shows it. Without the binary, it is the offset in its file.
    pub fn module_address(&self) -> u64 {
        let address = self.code.symbol.get().map_or(self.code.offset, |it| it.named.address);
        if self.kind() == ModuleKind::Runtime {
            0
        } else {
            address.wrapping_add(self.is_return.into())
        }
    }

    /// The binary's path on the recorded machine, or a name such as `[kernel.kallsyms]` or `[unknown]`.
    pub fn module(&self) -> &Path {
        &self.code.path
    }

    /// Where the code came from.
    pub fn kind(&self) -> ModuleKind {
        self.code.kind
    }

    /// The functions that run there, innermost first: all but the last are inlined. Empty if the code has no name.
    pub fn frames(&self) -> &[NamedFrame] {
        self.code.symbol.get().map_or(&[], |symbol| &symbol.named.frames)
    }

    /// The name of the function that holds the code, which is the last of the frames.
    pub fn function(&self) -> Option<&str> {
        self.code.symbol.get()?.function()
    }

    /// How far the address lies into that function.
    pub fn function_offset(&self) -> Option<u64> {
        Some(self.code.symbol.get()?.function_offset?.wrapping_add(self.is_return.into()))
    }

    /// What tells this location's text from that of all others in its recording.
    pub(crate) fn key(&self) -> usize {
        self.code.id * 2 + usize::from(self.is_return)
    }

    /// The last part of the module's path.
    pub(crate) fn module_name(&self) -> String {
        let path = self.module();
        let name = path.file_name().filter(|_| path.is_absolute()).unwrap_or(path.as_os_str());
        name.to_string_lossy().into_owned()
    }

    /// The function's name or, as reports have it for code with none, the module's in brackets.
    pub(crate) fn function_or_module(&self) -> String {
        match (self.function(), self.module_name()) {
            (Some(function), _) => function.to_owned(),
            (None, module) if module.starts_with('[') => module,
            (None, module) => format!("[{module}]"),
        }
    }
}

/// `main+0x1a`. Code with no name is `[libfoo.so]+0x1a2b`, by the address in its binary, or just its address.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.function_or_module();
        match (name.split_once("]+0x"), self.function(), self.function_offset()) {
            _ if self.kind() == ModuleKind::Runtime => f.write_str(&name),
            (Some((module, _)), ..) => write!(f, "{module}]+{:#x}", self.module_address()),
            (None, None, _) if self.kind() != ModuleKind::User => write!(f, "{:#x}", self.address),
            (None, None, _) => write!(f, "{name}+{:#x}", self.module_address()),
            (None, _, Some(offset)) => write!(f, "{name}+{offset:#x}"),
            (None, _, None) => write!(f, "{name} at {:#x}", self.module_address()),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {self} ({})", self.address(), self.module().display())
    }
}
