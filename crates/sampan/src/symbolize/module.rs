//! A module, which perf calls a DSO: a binary, the kernel, or a mapping of JIT code.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use sampan_data::{BuildId, FileIdentity, KERNEL_MAPPING, Mmap, NamedAddress, Names, Pid};
use sampan_profile::ModuleKind;

use super::{Binary, DumpedFunction, RecordedBinaries, names_a_file};
use crate::lock::lock;

/// How many of a file's kernel mappings are told apart. Each look-up searches them all.
const MOST_KERNEL_MAPPINGS: usize = 1 << 13;

/// The path that the kernel reports for anonymous memory.
pub(crate) const ANONYMOUS: &str = "//anon";
pub(crate) const MAP_SHARED: u32 = 1;
/// Every mapping starts at a multiple of this, in memory and in its file.
pub(crate) const SMALLEST_PAGE: u64 = 4096;

pub(crate) struct Module {
    /// Its index in the pipeline's table of modules.
    pub(crate) index: usize,
    /// What ties the names that a file stores to it. See docs/file-format.md.
    pub(crate) key: Vec<u8>,
    pub(crate) origin: Origin,
    /// Its file, or a name such as `[vdso]`.
    pub(crate) path: Arc<Path>,
    pub(crate) kind: ModuleKind,
    /// Set if all of it is one function, or JIT code whose name is in doubt.
    pub(crate) fixed_name: OnceLock<FixedName>,
}

/// The start and the name of the one function that a module holds.
pub(crate) struct FixedName {
    pub(crate) start: u64,
    pub(crate) name: Option<Arc<str>>,
    /// The function with its lines, if it is a jitdump's.
    pub(crate) dumped: Option<Arc<DumpedFunction>>,
}

impl FixedName {
    pub(crate) fn new(start: u64, name: Option<Arc<str>>) -> Self {
        Self { start, name, dumped: None }
    }

    pub(crate) fn of_dumped(dumped: Arc<DumpedFunction>) -> Self {
        Self { start: dumped.start, name: Some(dumped.function.name.clone()), dumped: Some(dumped) }
    }

    pub(crate) fn at(&self, address: u64) -> NamedAddress {
        let plain = || super::plain_name(address, self.name.as_deref());
        self.dumped.as_ref().map_or_else(plain, |dumped| dumped.name(address))
    }
}

/// An offset in a `File` module is one in the file. In all others it is the run-time address.
pub(crate) enum Origin {
    File(MappedFile),
    /// Code that `pid` generated, or that an ancestor did before it forked.
    Jit {
        pid: Pid,
        inherited_from: Option<Pid>,
    },
    Kernel,
    /// A module of the running kernel, by its name and the time from which we know it to be loaded.
    KernelModule {
        name: String,
        since: u64,
    },
    /// The functions of a language. An offset is a [`RuntimeAddress`](super::RuntimeAddress).
    Runtime,
    Unknown,
}

pub(crate) enum MappedFile {
    /// Opened while its process lived. `None` if that failed.
    Live(Option<Arc<Binary>>),
    /// Looked for when a sample first needs it.
    Recorded {
        mmap: Box<Mmap>,
        listed: Option<BuildId>,
        binaries: Arc<Mutex<RecordedBinaries>>,
        found: OnceLock<Option<Arc<Binary>>>,
    },
}

impl Module {
    pub(crate) fn new(
        index: usize,
        key: Vec<u8>,
        origin: Origin,
        path: &[u8],
        kind: ModuleKind,
    ) -> Self {
        let path = Path::new(std::ffi::OsStr::from_bytes(path)).into();
        Self { index, key, origin, path, kind, fixed_name: OnceLock::new() }
    }

    pub(super) fn whole_kernel() -> Self {
        let path = KERNEL_MAPPING.as_bytes();
        Self::new(0, named_key(path), Origin::Kernel, path, ModuleKind::Kernel)
    }

    /// Its binary, if it is a file that can be found and trusted.
    pub(crate) fn binary(&self) -> Option<&Arc<Binary>> {
        match &self.origin {
            Origin::File(MappedFile::Live(binary)) => binary.as_ref(),
            Origin::File(MappedFile::Recorded { mmap, listed, binaries, found }) => {
                found.get_or_init(|| lock(binaries).open(mmap, *listed)).as_ref()
            }
            _ => None,
        }
    }

    /// If it is JIT code, the process that it belongs to.
    pub(crate) fn jit_pid(&self) -> Option<Pid> {
        self.jit_writers()?.next()
    }

    /// If it is JIT code, the processes whose perf maps may name it, its own first.
    pub(super) fn jit_writers(&self) -> Option<impl Iterator<Item = Pid> + Clone + use<>> {
        let Origin::Jit { pid, inherited_from } = self.origin else { return None };
        Some([pid].into_iter().chain(inherited_from))
    }

    /// The record that stores these symbols of it.
    pub(crate) fn names(&self, addresses: Vec<NamedAddress>) -> Names {
        let binary = match &self.origin {
            Origin::File(MappedFile::Live(binary)) => binary.as_ref(),
            Origin::File(MappedFile::Recorded { found, .. }) => {
                found.get().and_then(Option::as_ref)
            }
            _ => None,
        };
        let mut names = Names::new(self.key.clone(), addresses);
        let dumped = self.fixed_name.get().and_then(|it| it.dumped.as_ref());
        names.untrusted_uid =
            binary.and_then(|binary| binary.untrusted_uid()).or_else(|| dumped?.untrusted_uid);
        names
    }
}

/// Whether a mapping is memory that its process filled itself, rather than a binary.
pub(crate) fn is_jit(mmap: &Mmap) -> bool {
    let path = mmap.path.as_os_str().as_encoded_bytes();
    // Runtimes that keep code from being both writable and executable map a memory file twice.
    let memory_file = path.starts_with(b"/memfd:") && mmap.flags & MAP_SHARED != 0;
    let anonymous = path.is_empty()
        || [&b"[anon"[..], b"[heap", b"[stack"].iter().any(|name| path.starts_with(name));
    mmap.build_id().is_none()
        && (memory_file || anonymous || (mmap.path.is_absolute() && !names_a_file(&mmap.path)))
}

/// Whether a kernel mapping is a module's whose address was hidden from the recorder, which then maps it at 0.
pub(crate) fn is_hidden_module(mmap: &Mmap) -> bool {
    mmap.start == 0 && !mmap.path.as_os_str().as_bytes().starts_with(KERNEL_MAPPING.as_bytes())
}

/// Adds `mmap` to `mappings` if it tells where the kernel or one of its modules lies.
pub(super) fn keep_kernel_mapping(mappings: &mut Vec<Mmap>, mmap: &Mmap) {
    if mmap.is_kernel() && !is_hidden_module(mmap) && mappings.len() < MOST_KERNEL_MAPPINGS {
        mappings.push(mmap.clone());
    }
}

/// The key of a mapped file.
pub(crate) fn file_key(mmap: &Mmap) -> Vec<u8> {
    let identity = match mmap.identity {
        FileIdentity::BuildId(id) => format!("id {id} "),
        FileIdentity::Inode { major, minor, inode, generation } => {
            format!("inode {major}:{minor}:{inode}:{generation} ")
        }
        _ => "path ".into(),
    };
    [identity.as_bytes(), mmap.path.as_os_str().as_encoded_bytes()].concat()
}

/// The key of JIT code. Each mapping has its own, since the next one at the address may hold other code.
pub(crate) fn jit_key(pid: Pid, time: Option<u64>, start: u64) -> Vec<u8> {
    format!("jit {pid} {} {start:x}", time.unwrap_or(0)).into_bytes()
}

pub(super) fn is_jit_key(key: &[u8]) -> bool {
    key.starts_with(b"jit ")
}

/// The key of a BPF program or trampoline, from its `PERF_RECORD_KSYMBOL`.
pub(crate) fn ksymbol_key(time: Option<u64>, start: u64) -> Vec<u8> {
    format!("ksymbol {} {start:x}", time.unwrap_or(0)).into_bytes()
}

/// The key of the kernel, of a kernel module, or of addresses that nothing accounts for.
pub(crate) fn named_key(name: &[u8]) -> Vec<u8> {
    [b"name ", name].concat()
}
