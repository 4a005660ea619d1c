//! Opens the binaries of running processes, while the processes still hold them.
//!
//! A path looked up later may be another file, so every candidate is checked against the build id
//! or inode in the mapping's record.

mod embedded;
mod moved_text;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::time::ClockId;
use sampan_data::{BuildId, FileIdentity, Mmap};
use sampan_files::{User, View, is_foreign, open_mapped, open_regular, untrusted_uid_of};
use sampan_stack::elf::{Elf, FileOffset, Source};

use self::moved_text::RecentText;
use super::binary::Binary;
use super::debug_files::DebugFileFinder;
use super::file::{self, FileSource, Version};
use super::memory;
use super::module::is_jit;
use super::process::{self, Process};

/// How many binaries stay open after their last user has gone, for the next run of a program.
const KEPT: usize = 128;

/// A file that is being worked on may well be overwritten during the recording, so one that is at
/// most this old and this large is copied, up to a total.
const COPIED_AGE: Duration = Duration::from_secs(24 * 3600);
const COPIED_SIZE: u64 = 8 << 20;
const COPIED_TOTAL: u64 = 48 << 20;

/// How many descriptors of a process, and how many roots of others, are searched for a file.
const SEARCHED_DESCRIPTORS: usize = 1024;
const SEARCHED_ROOTS: usize = 8;

/// What identifies a binary that is open already.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// What a mapping record says of it.
    Record(FileIdentity, PathBuf),
    /// The file as it was when opened.
    File(Version),
}

#[derive(Clone)]
struct Known {
    binary: Weak<Binary>,
    /// The open file, unless the binary was copied.
    file: Weak<FileSource>,
}

/// The binaries of running processes.
///
/// A binary is closed once the caller has dropped it and [`KEPT`] others have been opened since.
#[derive(Default)]
pub(crate) struct LiveBinaries {
    known: FxHashMap<Key, Known>,
    recent: VecDeque<Arc<Binary>>,
    copies: Vec<Weak<dyn Source>>,
    /// Mapped files that are no binaries. A JIT runtime may map one thousands of times.
    others: FxHashSet<Key>,
    /// The offset in a mapped file up to which no embedded library was found.
    searched: FxHashMap<Key, u64>,
    own_vdso: OnceLock<Option<Arc<Binary>>>,
    recent_text: RecentText,
}

impl LiveBinaries {
    /// The binary whose code `mmap` holds. If that is not the mapped file itself, the record is
    /// rewritten as a mapping of the binary.
    pub fn identify(&mut self, mmap: &mut Mmap) -> Option<Arc<Binary>> {
        if is_jit(mmap) {
            return self.recent_text.recognise(mmap);
        }
        let binary = match self.open(mmap) {
            Some(it)
                if it.elf().address_of_mapping(FileOffset(mmap.offset), mmap.len).is_some() =>
            {
                it
            }
            None if !names_a_file(&mmap.path) => return None,
            // libhugetlbfs copies code into a file.
            outer => (self.recent_text.recognise(mmap))
                .or_else(|| self.open_embedded(mmap, outer.as_deref()))
                .or(outer)?,
        };
        self.recent_text.add(mmap, &binary);
        Some(binary)
    }

    /// The binary behind a mapping whose time is on the monotonic clock. A failure is not
    /// remembered, so a later mapping of the same file may succeed.
    pub fn open(&mut self, mmap: &Mmap) -> Option<Arc<Binary>> {
        if memory::is_vdso(&mmap.path) {
            return self.vdso(mmap);
        }
        if !names_a_file(&mmap.path) {
            return None;
        }
        let key = Key::Record(mmap.identity, undeleted(&mmap.path).to_owned());
        if self.others.contains(&key) {
            return None;
        }
        // An inode can be written to, so only a build id lets us skip opening the file.
        if let Some(binary) = mmap.build_id().and_then(|_| self.recall(&key)) {
            return Some(binary);
        }
        let process = Process::find(mmap.pid);
        let known = candidates(mmap, process.as_ref())
            .find_map(|(file, view)| self.adopt(file, view, mmap, &key))
            .or_else(|| self.recall_by_inode(&key, mmap))
            .or_else(|| self.copy_from_memory(process.as_ref()?, mmap))?;
        self.known.insert(key, known.clone());
        known.binary.upgrade()
    }

    fn recall(&self, key: &Key) -> Option<Arc<Binary>> {
        let known = self.known.get(key)?;
        known.binary.upgrade().filter(|_| known.file.upgrade().is_none_or(|file| !file.changed()))
    }

    /// For a file that can no longer be reached. A copy cannot tell whether its original was written
    /// to since, so it serves only for the mappings that existed together when recording began.
    fn recall_by_inode(&self, key: &Key, mmap: &Mmap) -> Option<Known> {
        self.recall(key).filter(|_| mmap.identity != FileIdentity::Unknown)?;
        let from_the_start = mmap.stamp.time.unwrap_or(0) == 0;
        self.known.get(key).filter(|known| from_the_start || known.file.strong_count() > 0).cloned()
    }

    /// Takes `file` if it is the one that was mapped.
    fn adopt(
        &mut self,
        file: File,
        view: Option<View>,
        mmap: &Mmap,
        record: &Key,
    ) -> Option<Known> {
        let metadata = file.metadata().ok()?;
        if mmap.build_id().is_none()
            && (!has_inode(&file, mmap.identity) || written_after(&metadata, mmap))
        {
            return None;
        }
        let key = Key::File(Version::of(&metadata));
        if let Some(binary) = self.recall(&key) {
            return has_build_id(binary.elf(), mmap).then(|| self.known[&key].clone());
        }
        if !file::read(&file, 0, 4).is_ok_and(|magic| magic == b"\x7fELF"[..]) {
            if matches!(mmap.identity, FileIdentity::Inode { .. }) {
                self.others.insert(record.clone());
            }
            return None;
        }
        let (elf, source) = FileSource::parse(file).filter(|(elf, _)| has_build_id(elf, mmap))?;
        // In a container, even what seems to be root's was put there by whoever runs it.
        let runner = view.as_ref().filter(|view| is_foreign(view.user.uid) && !view.root.is_ours());
        let runner = runner.map(|view| view.user.uid);
        // With its process gone, whoever owns the binary is the one who chose its links.
        let (root, user) = view.map(|view| (view.root, view.user)).unzip();
        let user = user.unwrap_or_else(|| User::for_untrusted_uid(source.untrusted_uid()));
        let finder =
            DebugFileFinder::new(undeleted(&mmap.path), root, user).with_untrusted_uid(runner);
        let (elf, finder, file) = match self.copy(&source, &metadata) {
            Some(copy) => (copy, finder.with_untrusted_uid(source.untrusted_uid()), Weak::new()),
            None => (elf, finder.watching(&source), Arc::downgrade(&source)),
        };
        let known = self.keep(Binary::new(elf, finder), file);
        self.known.insert(key, known.clone());
        Some(known)
    }

    fn copy(&mut self, file: &FileSource, metadata: &Metadata) -> Option<Elf> {
        let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
        if age > COPIED_AGE || file.len() > COPIED_SIZE {
            return None;
        }
        self.copies.retain(|copy| copy.strong_count() > 0);
        let copied: u64 = self.copies.iter().filter_map(Weak::upgrade).map(|copy| copy.len()).sum();
        let bytes =
            (copied + file.len() <= COPIED_TOTAL).then(|| file.read(0, file.len()).ok())??;
        let copy = Elf::parse(Arc::new(bytes)).ok()?;
        self.copies.push(Arc::downgrade(copy.source()));
        Some(copy)
    }

    fn copy_from_memory(&mut self, process: &Process, mmap: &Mmap) -> Option<Known> {
        let elf = memory::image(&process.folder, mmap, |mapping| match mmap.identity {
            FileIdentity::Inode { inode, .. } => inode == mapping.inode,
            _ => undeleted(mapping.path.as_ref()) == undeleted(&mmap.path),
        });
        let elf = elf.filter(|elf| has_build_id(elf, mmap))?;
        let View { root, user } = process.view.clone();
        let untrusted_uid = Some(user.uid).filter(|&uid| is_foreign(uid));
        let finder = DebugFileFinder::new(undeleted(&mmap.path), Some(root), user)
            .with_untrusted_uid(untrusted_uid);
        Some(self.keep(Binary::new(elf, finder), Weak::new()))
    }

    fn keep(&mut self, binary: Binary, file: Weak<FileSource>) -> Known {
        let binary = Arc::new(binary);
        let known = Known { binary: Arc::downgrade(&binary), file };
        self.recent.truncate(KEPT - 1);
        self.recent.push_front(binary);
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, known| known.binary.strong_count() > 0);
            self.known.reserve(self.known.len());
            self.others.clear();
            self.searched.clear();
        }
        known
    }

    fn vdso(&mut self, mmap: &Mmap) -> Option<Arc<Binary>> {
        let binary = |elf, user: User| {
            let untrusted_uid = Some(user.uid).filter(|&uid| is_foreign(uid));
            let finder = DebugFileFinder::new(&mmap.path, None, user);
            Binary::new(elf, finder.with_untrusted_uid(untrusted_uid))
        };
        let own = || Some(Arc::new(binary(memory::own_vdso()?, User::ourselves())));
        // A 32-bit process, whose addresses are all low, has another vDSO than ours.
        if mmap.start > u32::MAX.into()
            && let Some(ours) = self.own_vdso.get_or_init(own)
            && ours.elf().source().len() == mmap.len
        {
            return Some(ours.clone());
        }
        // A process can write to its vDSO.
        let process = Process::find(mmap.pid)?;
        let elf = memory::vdso_of(&process.folder, mmap.start, mmap.len)?;
        let identity = FileIdentity::BuildId(BuildId::new(elf.build_id_bytes()?));
        let key = Key::Record(identity, mmap.path.clone());
        if self.recall(&key).is_none() {
            let known = self.keep(binary(elf, process.view.user), Weak::new());
            self.known.insert(key.clone(), known);
        }
        self.recall(&key)
    }
}

/// The file behind a mapping that has no build id, with the view of its process.
pub(super) fn open_mapped_file(
    mmap: &Mmap,
    process: Option<&Process>,
) -> Option<(File, Option<View>)> {
    candidates(mmap, process).find(|(file, _)| has_inode(file, mmap.identity))
}

/// The files that may be the mapped one, likeliest first, each with the view to find its debug data in.
fn candidates<'a>(
    mmap: &'a Mmap,
    process: Option<&'a Process>,
) -> impl Iterator<Item = (File, Option<View>)> + 'a {
    let path = undeleted(&mmap.path);
    let held = process.into_iter().flat_map(move |process| {
        let range = format!("map_files/{:x}-{:x}", mmap.start, mmap.start.wrapping_add(mmap.len));
        let links = [range.as_str(), "exe"].map(|link| process.folder.join(link));
        let leads_here =
            move |link: &PathBuf| link.read_link().is_ok_and(|target| undeleted(&target) == path);
        // With nothing to check a file against, only the same path will do.
        let checkable = mmap.identity != FileIdentity::Unknown;
        let by_link = links
            .into_iter()
            .filter(move |link| checkable || leads_here(link))
            .filter_map(|link| open_mapped(&link));
        let by_path = std::iter::once_with(move || process.view.open(path)).flatten();
        // A library in a memfd or a deleted file is loaded by its descriptor, which may still be open.
        let descriptors =
            std::iter::once_with(|| process.folder.join("fd").read_dir().ok()).flatten().flatten();
        let links =
            descriptors.take(SEARCHED_DESCRIPTORS).filter_map(|entry| Some(entry.ok()?.path()));
        let by_descriptor = links.filter(leads_here).filter_map(|link| open_regular(&link));
        by_link.chain(by_path).chain(by_descriptor)
    });
    let view = move || process.map(|process| process.view.clone());
    let user = move || view().map_or_else(User::ourselves, |view| view.user);
    let ours = std::iter::once_with(move || {
        View { user: user(), ..View::of_folder("/".as_ref())? }.open(path)
    });
    // A process that has already exited may have shared its root with one that we did see.
    let roots = std::iter::once_with(process::known_roots).flatten().take(SEARCHED_ROOTS);
    let elsewhere = roots.filter(move |_| process.is_none()).filter_map(move |root| {
        let file = View { root: root.clone(), user: User::ourselves() }.open(path)?;
        let user = User::for_untrusted_uid(untrusted_uid_of(&file.metadata().ok()?));
        Some((file, Some(View { root, user })))
    });
    held.chain(ours.flatten()).map(move |file| (file, view())).chain(elsewhere)
}

/// Whether a mapping's name is a path, and not one of the kernel's names for plain memory.
pub(crate) fn names_a_file(path: &Path) -> bool {
    let memory = ["//", "/dev/zero", "/anon_hugepage", "/SYSV"];
    path.is_absolute()
        && !memory.iter().any(|name| path.as_os_str().as_bytes().starts_with(name.as_bytes()))
}

/// The path without the mark that the kernel adds to it once the file is deleted.
pub(crate) fn undeleted(path: &Path) -> &Path {
    let stripped = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    stripped.map_or(path, |path| OsStr::from_bytes(path).as_ref())
}

fn has_build_id(elf: &Elf, mmap: &Mmap) -> bool {
    mmap.build_id().is_none_or(|wanted| {
        elf.build_id_bytes().is_some_and(|id| BuildId::new(id).matches(&wanted))
    })
}

/// Whether `file` has the inode in `identity`, if that names one.
pub(super) fn has_inode(file: &File, identity: FileIdentity) -> bool {
    const OVERLAYFS: u32 = 0x794c_7630;
    const BTRFS: u32 = 0x9123_683e;
    const BCACHEFS: u32 = 0xca45_1a4e;
    let FileIdentity::Inode { major, minor, inode, .. } = identity else { return true };
    let Ok(metadata) = file.metadata() else { return false };
    if (metadata.dev(), metadata.ino()) == (rustix::fs::makedev(major, minor), inode) {
        return true;
    }
    // These give `stat` a device for each layer or subvolume, which mapping records do not use.
    // overlayfs may also put the layer's number in the inode's top bits.
    match rustix::fs::fstatfs(file).map(|system| system.f_type as u32) {
        Ok(OVERLAYFS) => metadata.ino() << 16 == inode << 16,
        Ok(BTRFS | BCACHEFS) => metadata.ino() == inode,
        _ => false,
    }
}

/// Whether the inode was rewritten, or given to a new file, between the mapping and now.
fn written_after(file: &Metadata, mmap: &Mmap) -> bool {
    let time = mmap.stamp.time.filter(|&time| time != 0).map(Duration::from_nanos);
    let Some(mapped) = time.and_then(|time| process::time_of_day(ClockId::Monotonic, time)) else {
        return false;
    };
    let times = [file.modified(), file.created()];
    times.iter().flatten().any(|time| (mapped..SystemTime::now()).contains(time))
}
