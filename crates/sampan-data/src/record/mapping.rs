//! Records that say what code lies at which address.

use std::path::PathBuf;

use super::{CpuMode, Stamp};
use crate::{BuildId, Pid, Tid};

const PROT_READ: u32 = 1;
const PROT_EXEC: u32 = 4;
const MAP_PRIVATE: u32 = 2;

/// The name of the kernel's own code among mappings and build ids. In a mapping, a symbol's name may follow it.
pub const KERNEL_MAPPING: &str = "[kernel.kallsyms]";

/// What tells a mapped file from another at the same path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileIdentity {
    /// Nothing does.
    #[default]
    Unknown,
    /// Its build id.
    BuildId(BuildId),
    /// Its place in a file system.
    Inode {
        /// The device's major number.
        major: u32,
        /// The device's minor number.
        minor: u32,
        /// The inode's number.
        inode: u64,
        /// How often that number has been reused; 0 if not known.
        generation: u64,
    },
}

/// A mapping in the address space of a process or of the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mmap {
    /// When and where it was reported.
    pub stamp: Stamp,
    /// Whose address space: a process's, the kernel's or a guest's.
    pub mode: CpuMode,
    /// The process; [`Pid::NONE`] for the kernel.
    pub pid: Pid,
    /// The thread that mapped it.
    pub tid: Tid,
    /// The first address.
    pub start: u64,
    /// The length in bytes.
    pub len: u64,
    /// The offset in the file of the first byte.
    pub offset: u64,
    /// Which file it was.
    pub identity: FileIdentity,
    /// The `PROT_` bits. Older records say only whether it is code.
    pub prot: u32,
    /// The `MAP_` bits.
    pub flags: u32,
    /// The file, or a name such as `[vdso]` or `//anon`.
    pub path: PathBuf,
}

impl Mmap {
    /// A private mapping of code in a process.
    pub fn new(pid: Pid, start: u64, len: u64, offset: u64, path: impl Into<PathBuf>) -> Self {
        Self {
            mode: CpuMode::User,
            pid,
            tid: pid.main_thread(),
            start,
            len,
            offset,
            prot: PROT_READ | PROT_EXEC,
            flags: MAP_PRIVATE,
            path: path.into(),
            ..Self::default()
        }
    }

    /// The code of the kernel or of one of its modules.
    pub fn kernel(start: u64, len: u64, offset: u64, path: impl Into<PathBuf>) -> Self {
        let mapping = Self::new(Pid::NONE, start, len, offset, path);
        Self { mode: CpuMode::Kernel, tid: Tid::new(0), ..mapping }
    }

    /// Whether it holds code and not just data.
    pub fn is_code(&self) -> bool {
        self.prot & PROT_EXEC != 0
    }

    /// Marks it as code or as data.
    pub fn set_code(&mut self, code: bool) {
        self.prot = if code { self.prot | PROT_EXEC } else { self.prot & !PROT_EXEC };
    }

    /// Whether it belongs to the host's kernel.
    pub fn is_kernel(&self) -> bool {
        self.mode == CpuMode::Kernel
    }

    /// The file's build id, if the record has it.
    pub fn build_id(&self) -> Option<BuildId> {
        match self.identity {
            FileIdentity::BuildId(id) => Some(id),
            _ => None,
        }
    }
}

/// The build id of the file that mappings name by `path`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BuildIdRecord {
    /// Whether the file is a program's, the kernel's or a guest's.
    pub mode: CpuMode,
    /// The guest machine's process; [`Pid::NONE`] for the host.
    pub pid: Pid,
    /// The id.
    pub id: BuildId,
    /// The file; `[kernel.kallsyms]` for the kernel.
    pub path: PathBuf,
}

impl BuildIdRecord {
    /// The id of a program or library of the host.
    pub fn new(id: BuildId, path: impl Into<PathBuf>) -> Self {
        Self { mode: CpuMode::User, pid: Pid::NONE, id, path: path.into() }
    }
}

/// A piece of code that the kernel made or dropped while running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ksymbol {
    /// When and where it was reported.
    pub stamp: Stamp,
    /// The first address.
    pub start: u64,
    /// The length in bytes.
    pub len: u32,
    /// 1 for a BPF program, 2 for a trampoline or probe.
    pub kind: u16,
    /// Whether the code went away.
    pub removed: bool,
    /// Its name.
    pub name: String,
}
