//! What the unwinder needs to know about a process's executable memory.

use std::ops::Range;

use bytes::Bytes;

use super::{JitCfi, JitFrame, UnwindTables, VmFrame, VmStep};
use crate::elf::Svma;

/// The executable memory of one process at one moment.
pub trait Code {
    /// Names this state of this address space. What was found is reused while it stays the same.
    ///
    /// No two states that answer [`Code::find`] differently may share one, even across processes.
    fn generation(&self) -> u64;

    /// What lies at a run-time address.
    fn find(&mut self, address: u64) -> CodeLocation<'_>;

    /// Up to `len` bytes of generated code or of a linker's table, if the process can still be read.
    ///
    /// Without them, a sample on the first or last instruction of a generated function that other
    /// generated code called skips that caller.
    fn read_jit(&mut self, _address: u64, _len: u64) -> Option<Bytes> {
        None
    }

    /// The frame of the generated code at `address`, if the runtime that made it is known.
    fn jit_frame(&self, _address: u64) -> Option<JitFrame> {
        None
    }

    /// The CFI of the generated function at `address`, and how far that lies into the function.
    fn jit_cfi(&self, _address: u64) -> Option<(&JitCfi, u64)> {
        None
    }

    /// The run-time addresses of [LuaJIT's interpreter](UnwindTables::luajit_interpreter), if the process has it.
    fn luajit_interpreter(&self) -> Option<Range<u64>> {
        None
    }

    /// Whether the process has a virtual machine for [`Code::step_vm`].
    fn has_vm(&self) -> bool {
        false
    }

    /// Steps through `frame`, if it is the virtual machine's.
    fn step_vm(&mut self, _frame: &VmFrame) -> Option<VmStep<'_>> {
        None
    }
}

/// What lies at a run-time address.
#[derive(Clone, Copy)]
pub enum CodeLocation<'a> {
    /// Code of a binary, with its address there.
    Binary(&'a UnwindTables, Svma),
    /// Executable memory that no binary describes, such as a JIT compiler's.
    Jit,
    /// A mapped binary that could not be opened.
    Unopened,
    /// Nothing executable.
    Nothing,
}

/// The run-time address of the function that holds `address`.
pub(super) fn function_at(address: u64, code: &mut impl Code) -> Option<u64> {
    let CodeLocation::Binary(tables, svma) = code.find(address) else { return None };
    address.checked_sub(svma.0.checked_sub(tables.function_start(svma)?.0)?)
}

/// The id of the tables of the binary that `ip` returns to.
pub(super) fn binary_at(ip: u64, code: &mut impl Code) -> Option<u64> {
    match code.find(ip.wrapping_sub(1)) {
        CodeLocation::Binary(tables, _) => Some(tables.id),
        _ => None,
    }
}

/// The instructions around an address.
pub(super) struct Text {
    bytes: Bytes,
    /// Where the address lies in `bytes`.
    origin: usize,
}

impl Text {
    pub fn new(bytes: Bytes, origin: usize) -> Option<Self> {
        (origin <= bytes.len()).then_some(Self { bytes, origin })
    }

    /// Reads up to `radius` bytes on each side of a run-time address in generated code.
    pub fn generated(code: &mut impl Code, address: u64, radius: u64) -> Option<Self> {
        // The page before may not be mapped.
        [radius.min(address), radius.min(address % 4096)].into_iter().find_map(|before| {
            Self::new(code.read_jit(address - before, before + radius)?, before as usize)
        })
    }

    /// How many bytes were read, on both sides.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes from `offset` on, counted from the address. Empty if they were not read.
    pub fn at(&self, offset: i64) -> &[u8] {
        let start = self.origin.checked_add_signed(offset as isize);
        start.and_then(|start| self.bytes.get(start..)).unwrap_or_default()
    }
}
