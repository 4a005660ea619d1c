//! Where a binary's detached debug data is looked for.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use sampan_files::{Root, User, View, merge_untrusted_uids, open_regular};
use sampan_stack::elf::{DebugFiles, Elf, Source, Wanted};

use super::file::{FileSource, MAPPED_SIZE};
use crate::lock::lock;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Finds the files that one binary refers to.
pub(super) struct DebugFileFinder {
    /// The binary's path when it ran.
    path: PathBuf,
    /// Searched before our own root: the target's root, or a `symfs` folder.
    root: Option<Arc<Root>>,
    user: User,
    found: Mutex<FoundFiles>,
}

#[derive(Default)]
struct FoundFiles {
    debug_file: Option<PathBuf>,
    /// The files large enough to be mapped.
    large: Vec<Arc<FileSource>>,
    /// The binary's own file, unless it was copied.
    own: Option<Arc<FileSource>>,
    untrusted_uid: Option<u32>,
}

impl DebugFileFinder {
    /// For the binary at `path` under `root`. Paths that it names are opened with the rights of `user`.
    pub fn new(path: &Path, root: Option<Arc<Root>>, user: User) -> Self {
        DebugFileFinder { path: path.to_owned(), root, user, found: Mutex::default() }
    }

    /// Notes a user who may have written the binary.
    pub fn with_untrusted_uid(self, untrusted_uid: Option<u32>) -> Self {
        self.add_untrusted_uid(untrusted_uid);
        self
    }

    /// The other user who may have written the binary, or any debug file found so far.
    pub fn untrusted_uid(&self) -> Option<u32> {
        self.found().untrusted_uid
    }

    fn add_untrusted_uid(&self, untrusted_uid: Option<u32>) {
        let mut found = self.found();
        found.untrusted_uid = merge_untrusted_uids(found.untrusted_uid, untrusted_uid);
    }

    /// Includes the binary's own file in [`DebugFileFinder::mapped_file_changed`] and [`DebugFileFinder::untrusted_uid`].
    pub fn watching(self, file: &Arc<FileSource>) -> Self {
        self.watch(file);
        self.found().own = Some(file.clone());
        self
    }

    /// Whether the binary was written over before all that was needed had been read.
    pub fn was_overwritten(&self) -> bool {
        self.found().own.as_ref().is_some_and(|file| file.has_lost_contents())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a file under the binary's root, with its user's rights.
    #[cfg(feature = "stacks")]
    pub fn open_in_root(&self, path: &Path) -> Option<File> {
        View { root: self.root.clone()?, user: self.user.clone() }.open(path)
    }

    /// Whether a file that names come from was written to while a part of it was mapped.
    pub fn mapped_file_changed(&self) -> bool {
        self.found().large.iter().any(|file| file.changed_while_mapped())
    }

    fn found(&self) -> MutexGuard<'_, FoundFiles> {
        lock(&self.found)
    }

    fn watch(&self, file: &Arc<FileSource>) {
        self.add_untrusted_uid(file.untrusted_uid());
        if file.len() >= MAPPED_SIZE {
            self.found().large.push(file.clone());
        }
    }

    fn offer(&self, file: File, accept: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        let (elf, source) = FileSource::parse(file).filter(|(elf, _)| accept(elf))?;
        self.watch(&source);
        Some(elf)
    }

    /// The paths that gdb and elfutils search, and the binary's folder in case the build has moved.
    fn paths(&self, wanted: Wanted) -> Vec<PathBuf> {
        let here = self.path.parent().unwrap_or("/".as_ref());
        let mirror = Path::new(DEBUG_FOLDER).join(here.strip_prefix("/").unwrap_or(here));
        let by_id =
            |id| Some(Path::new(DEBUG_FOLDER).join(build_id_path(id)?).with_extension("debug"));
        let own_name = self.path.file_name().unwrap_or_default();
        let debug_file = self.found().debug_file.clone();
        let debug_folder = debug_file.as_deref().and_then(Path::parent).unwrap_or(here);
        let paths = match wanted {
            Wanted::Debug { build_id, link } => {
                // With /lib a link to /usr/lib, a package may still file its debug data under /lib.
                let unmerged =
                    here.strip_prefix("/usr").ok().map(|rest| Path::new(DEBUG_FOLDER).join(rest));
                let folders = [here.to_owned(), here.join(".debug"), mirror.clone()];
                let mut paths = vec![build_id.and_then(by_id)];
                paths.extend(folders.iter().chain(&unmerged).map(|dir| Some(dir.join(link?))));
                paths.push(Some(self.path.with_added_extension("debug")));
                paths.push(Some(mirror.join(own_name).with_added_extension("debug")));
                paths
            }
            Wanted::Shared { build_id, path } => {
                let beside = path.file_name().map(|name| debug_folder.join(name));
                vec![Some(debug_folder.join(path)), by_id(build_id), Some(here.join(path)), beside]
            }
            Wanted::Split { folder, path } => {
                let beside = path.file_name().map(|name| here.join(name));
                vec![Some(here.join(folder).join(path)), Some(here.join(path)), beside]
            }
            Wanted::Package => {
                let stems =
                    [Some(self.path.clone()), debug_file.clone(), Some(mirror.join(own_name))];
                stems.into_iter().map(|stem| Some(stem?.with_added_extension("dwp"))).collect()
            }
        };
        paths.into_iter().flatten().collect()
    }
}

impl DebugFiles for DebugFileFinder {
    fn find(&self, wanted: Wanted<'_>, accept: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        let found = Offline(self).find(wanted, accept);
        #[cfg(feature = "debuginfod")]
        let found = found.or_else(|| {
            self.offer(super::debuginfod::fetch(wanted.build_id()?, "debuginfo")?, accept)
        });
        found
    }
}

/// A finder that never downloads.
pub(super) struct Offline<'a>(pub &'a DebugFileFinder);

impl DebugFiles for Offline<'_> {
    fn find(&self, wanted: Wanted<'_>, accept: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        let Offline(finder) = self;
        let mut offer = |file: Option<File>| finder.offer(file?, accept);
        let ours = Root::open("/".as_ref(), None).map(Arc::new);
        let paths = finder.paths(wanted);
        for root in finder.root.iter().cloned().chain(ours) {
            let view = View { root, user: finder.user.clone() };
            for path in &paths {
                let Some(elf) = offer(view.open(path)) else { continue };
                if let Wanted::Debug { .. } = wanted {
                    finder.found().debug_file = Some(path.clone());
                }
                return Some(elf);
            }
        }
        let cache = perf_cache(wanted.build_id()?)?;
        ["debug", "elf"].iter().find_map(|name| offer(open_regular(&cache.join(name))))
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `.build-id/ab/cdef`, under which folders of binaries list each by its id.
pub(super) fn build_id_path(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(format!(".build-id/{}/{}", hex(first), hex(rest)).into())
}

/// The folder in which perf keeps its copies of a binary.
pub(super) fn perf_cache(id: &[u8]) -> Option<PathBuf> {
    let chosen = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".debug")))?.join(build_id_path(id)?))
}

/// The system's link to the binary with this id. Its debug file has the same name plus `.debug`.
pub(super) fn installed(id: &[u8]) -> Option<PathBuf> {
    Some(Path::new(DEBUG_FOLDER).join(build_id_path(id)?))
}
