//! A source of code: a binary, the kernel, or memory that a process filled itself.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use sampan_data::{BuildId, FileIdentity, Mmap, NamedAddress, NamedFrame, Names, Pid};
use sampan_profile::ModuleKind;
use sampan_stack::elf::FileOffset;

use crate::lock::lock;
use crate::symbolize::{Binary, Kernel, RecordedBinaries, names_a_file};

/// Where the binaries of a recording that is read from a file come from.
pub(crate) type Finder = Arc<Mutex<RecordedBinaries>>;

pub(crate) struct Module {
    /// Its place in [`Modules`](super::modules::Modules).
    pub(crate) index: usize,
    /// What ties a file's names to it. See docs/file-format.md.
    pub(crate) key: Vec<u8>,
    pub(crate) origin: Origin,
    /// Its file, or a name such as `[vdso]`.
    pub(crate) path: PathBuf,
    pub(crate) kind: ModuleKind,
    /// Set if it is one function, or code whose name is in doubt.
    pub(crate) only_name: OnceLock<OnlyName>,
}

/// What all of a module is called.
pub(crate) struct OnlyName {
    pub(crate) start: u64,
    pub(crate) name: Option<Arc<str>>,
}

pub(crate) enum Origin {
    /// Its places are offsets in the file. Those of all other modules are addresses.
    File(MappedFile),
    /// Code that this process generated, or that the other one did before it forked.
    Generated {
        pid: Pid,
        inherited_from: Option<Pid>,
    },
    Kernel,
    /// A module of the running kernel, by its name and the time from which we know it to be loaded.
    KernelModule {
        name: String,
        since: u64,
    },
    Unknown,
}

pub(crate) enum MappedFile {
    /// Opened while its process lived, or not to be had.
    Live(Option<Arc<Binary>>),
    /// Looked for when a sample first needs it.
    Recorded {
        mmap: Box<Mmap>,
        listed: Option<BuildId>,
        finder: Finder,
        found: OnceLock<Option<Arc<Binary>>>,
    },
}

impl MappedFile {
    pub(crate) fn binary(&self) -> Option<&Arc<Binary>> {
        match self {
            Self::Live(binary) => binary.as_ref(),
            Self::Recorded { mmap, listed, finder, found } => {
                found.get_or_init(|| lock(finder).open(mmap, *listed)).as_ref()
            }
        }
    }
}

impl Module {
    /// The names at an offset in a binary.
    pub(crate) fn name_in(binary: &Binary, place: u64) -> NamedAddress {
        let (address, frames) = binary.name(FileOffset(place));
        let frames = frames.into_iter().map(|frame| {
            let mut named = NamedFrame::new(frame.function, frame.file, frame.line);
            named.definition = frame.definition;
            named
        });
        NamedAddress::new(place, address.0, frames.collect())
    }

    /// Looks up places in a binary or in the kernel, which may be slow. Each gets an answer, if only an empty one.
    pub(crate) fn name(&self, mut places: Vec<u64>, kernel: &Kernel) -> Names {
        places.sort_unstable();
        let name = |place: u64| match &self.origin {
            Origin::File(file) => match file.binary() {
                Some(binary) => Self::name_in(binary, place),
                None => plain_name(place, None),
            },
            Origin::Kernel => match self.only_name.get() {
                Some(only) => plain_name(place, only.name.as_deref()),
                None => plain_name(place, kernel.name(place).as_ref().map(|found| &*found.name)),
            },
            Origin::KernelModule { name, since } => {
                let function = kernel.name_in_module(place, name, *since);
                plain_name(place, function.as_ref().map(|found| &*found.name))
            }
            _ => plain_name(place, None),
        };
        self.names(places.into_iter().map(name).collect())
    }

    /// The record of `addresses` that have been looked up in it.
    pub(crate) fn names(&self, addresses: Vec<NamedAddress>) -> Names {
        let binary = match &self.origin {
            Origin::File(MappedFile::Live(binary)) => binary.as_ref(),
            Origin::File(MappedFile::Recorded { found, .. }) => {
                found.get().and_then(Option::as_ref)
            }
            _ => None,
        };
        let mut names = Names::new(self.key.clone(), addresses);
        names.author = binary.and_then(|binary| binary.author());
        names
    }
}

/// The answer for an address of which at most the function is known.
pub(crate) fn plain_name(address: u64, function: Option<&str>) -> NamedAddress {
    NamedAddress::new(
        address,
        address,
        function.map(|name| NamedFrame::new(name, None, None)).into_iter().collect(),
    )
}

/// Whether a mapping is memory that its process filled, rather than a binary.
pub(crate) fn is_generated(mmap: &Mmap) -> bool {
    let path = mmap.path.as_os_str().as_encoded_bytes();
    // Runtimes that keep code from being both writable and executable map a memory file twice.
    let memory_file = path.starts_with(b"/memfd:") && mmap.flags & MAP_SHARED != 0;
    let anonymous = path.is_empty()
        || [&b"[anon"[..], b"[heap", b"[stack"].iter().any(|name| path.starts_with(name));
    mmap.build_id().is_none()
        && (memory_file || anonymous || (mmap.path.is_absolute() && !names_a_file(&mmap.path)))
}

pub(crate) const MAP_SHARED: u32 = 1;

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

/// The key of generated code. Each mapping has its own, since the next one may hold other code.
pub(crate) fn generated_key(pid: Pid, time: Option<u64>, start: u64) -> Vec<u8> {
    format!("jit {pid} {} {start:x}", time.unwrap_or(0)).into_bytes()
}

/// The key of a BPF program or trampoline, from its `PERF_RECORD_KSYMBOL`.
pub(crate) fn ksymbol_key(time: Option<u64>, start: u64) -> Vec<u8> {
    format!("ksymbol {} {start:x}", time.unwrap_or(0)).into_bytes()
}

/// The key of the kernel, of a kernel module, or of addresses that nothing accounts for.
pub(crate) fn named_key(name: &[u8]) -> Vec<u8> {
    [b"name ", name].concat()
}
