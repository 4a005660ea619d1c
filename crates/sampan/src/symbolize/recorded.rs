//! Finds the binaries of a recording that was made earlier, perhaps on another machine.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, FileIdentity, Mmap, Warning, warning};
use sampan_files::{User, View, open_regular};
use sampan_stack::elf::Elf;

use super::binary::Binary;
use super::debug_files::{DebugFileFinder, installed, perf_cache};
use super::file::FileSource;
use super::live::{has_inode, names_a_file, undeleted};
use super::memory;
use crate::{Error, ErrorKind, Result};

/// The binaries that a recording names.
pub(crate) struct RecordedBinaries {
    symfs: Option<(PathBuf, View)>,
    known: FxHashMap<(FileIdentity, PathBuf), Option<Arc<Binary>>>,
    warnings: Vec<Warning>,
    /// Whose rights apply to the paths in the recording.
    user: User,
}

impl RecordedBinaries {
    /// `symfs` is a folder that stands for the root of the recorded machine.
    pub fn new(symfs: Option<&Path>) -> Result<Self> {
        let open = |folder: &Path| -> Result<_> {
            let view = View::of_folder(folder).filter(|_| folder.is_dir()).ok_or_else(|| {
                let why = "it is not a folder that can be opened";
                let message = format!("cannot look for binaries in {}: {why}", folder.display());
                Error::new(ErrorKind::NotFound, message)
            })?;
            Ok((folder.to_owned(), view))
        };
        Ok(RecordedBinaries {
            symfs: symfs.map(open).transpose()?,
            known: FxHashMap::default(),
            warnings: Vec::new(),
            user: User::ourselves(),
        })
    }

    /// Takes from the recorded paths only what `untrusted_uid` could read.
    pub fn named_by(self, untrusted_uid: Option<u32>) -> Self {
        Self { user: User::for_untrusted_uid(untrusted_uid), ..self }
    }

    /// The binary behind a mapping. `listed` is the id that the recording gives for its path
    /// elsewhere. This may download, so call it only for mappings that samples fall in.
    pub fn open(&mut self, mmap: &Mmap, listed: Option<BuildId>) -> Option<Arc<Binary>> {
        let id = mmap.build_id().or(listed).filter(|id| !id.matches(&BuildId::default()));
        let key = (id.map_or(mmap.identity, FileIdentity::BuildId), mmap.path.clone());
        if !self.known.contains_key(&key) {
            let binary = match id {
                Some(id) => self.find_by_id(mmap, id),
                None => self.find_by_path(mmap),
            };
            self.known.insert(key.clone(), binary.map(Arc::new));
        }
        self.known[&key].clone()
    }

    /// The jitdump behind a mapping. One under `symfs` is taken on trust, and any other must have the inode.
    pub(super) fn open_jitdump(&mut self, mmap: &Mmap) -> Option<File> {
        let path = undeleted(&mmap.path);
        let at_path = || self.at_recorded(path).filter(|file| has_inode(file, mmap.identity));
        let file = self.in_symfs(path).next().or_else(at_path);
        if file.is_none() {
            let problem = "is gone or is another file, so generated code may lack names";
            let cure = "put the recorded one in a folder and pass that as --symfs";
            warning!(MissingNames, "{} {problem}; {cure}.", path.display())
                .add_to(&mut self.warnings);
        }
        file
    }

    /// A sentence for each file that was there but was not used.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn find_by_id(&mut self, mmap: &Mmap, id: BuildId) -> Option<Binary> {
        let id_of = |elf: &Elf| elf.build_id_bytes().map(BuildId::new);
        let is_it = |elf: &Elf| id_of(elf).is_some_and(|own| own.matches(&id));
        let load = |file: Option<File>| FileSource::parse(file?).filter(|(elf, _)| is_it(elf));
        let path = undeleted(&mmap.path);
        if memory::is_vdso(path)
            && let Some(elf) = memory::own_vdso().filter(is_it)
        {
            return Some(Binary::new(elf, self.finder(path, None)));
        }
        let at_path = || {
            self.in_symfs(path).chain(names_a_file(path).then(|| self.at_recorded(path)).flatten())
        };
        let anywhere =
            |path: &Path| load(self.in_symfs(path).next()).or_else(|| load(open_regular(path)));
        let cached = |name| load(open_regular(&perf_cache(id.as_bytes())?.join(name)));
        let found = at_path()
            .find_map(|file| load(Some(file)))
            .or_else(|| ["elf", "vdso"].into_iter().find_map(cached))
            // In its first form, the cache held the binary itself under that name.
            .or_else(|| load(open_regular(&perf_cache(id.as_bytes())?)))
            .or_else(|| anywhere(&installed(id.as_bytes())?));
        #[cfg(feature = "debuginfod")]
        let found = found.or_else(|| load(super::debuginfod::fetch(id.as_bytes(), "executable")));
        if let Some((elf, source)) = found {
            return Some(self.binary(path, elf, &source));
        }
        let debug =
            installed(id.as_bytes()).and_then(|link| anywhere(&link.with_extension("debug")));
        let debug = debug.or_else(|| cached("debug"));
        #[cfg(feature = "debuginfod")]
        let debug = debug.or_else(|| load(super::debuginfod::fetch(id.as_bytes(), "debuginfo")));
        if let Some((elf, source)) = debug
            && let Some(bias) = bias_by_size(&elf, mmap)
        {
            return Some(self.binary(path, elf, &source).with_assumed_bias(bias));
        }
        let (other, _) = at_path().find_map(FileSource::parse)?;
        let has = id_of(&other).map_or("none".to_owned(), |id| id.to_string());
        let cure = "put the recorded one under a folder and pass that as --symfs";
        self.warn_of_mismatch(path, &format!("its build id is {has}, not {id}; {cure}"));
        None
    }

    /// With no build id, a file under `symfs` is taken on trust, and any other must have the inode.
    fn find_by_path(&mut self, mmap: &Mmap) -> Option<Binary> {
        let path = Some(undeleted(&mmap.path)).filter(|path| names_a_file(path))?;
        let file =
            if self.symfs.is_some() { self.in_symfs(path).next() } else { self.at_recorded(path) }?;
        let trusted = self.symfs.is_some() || path == mmap.path && has_inode(&file, mmap.identity);
        let (elf, source) = FileSource::parse(file)?;
        if !trusted {
            let why = "it has another inode, and the recording holds no build id for it; \
                if it is a copy of that file, pass --symfs /";
            self.warn_of_mismatch(path, why);
        }
        trusted.then(|| self.binary(path, elf, &source))
    }

    fn warn_of_mismatch(&mut self, path: &Path, why: &str) {
        let problem = "is not the file that was recorded, so it was not used";
        self.warnings.push(warning!(MissingNames, "{} {problem}: {why}", path.display()));
    }

    fn binary(&self, path: &Path, elf: Elf, source: &Arc<FileSource>) -> Binary {
        Binary::new(elf, self.finder(path, source.untrusted_uid()).watching(source))
    }

    /// The file at `path` under `symfs`, and the one of that name at its top. People fill such a
    /// folder with a copy of a root, whose links point inside it, or with links to elsewhere.
    fn in_symfs(&self, path: &Path) -> impl Iterator<Item = File> + use<> {
        let files = self.symfs.as_ref().map(|(folder, view)| {
            let linked = |inner: &Path| open_regular(&folder.join(inner));
            let nested = view.open(path).or_else(|| linked(path.strip_prefix("/").ok()?));
            [nested, path.file_name().and_then(|name| linked(name.as_ref()))]
        });
        files.into_iter().flatten().flatten()
    }

    /// Whoever wrote a binary chose its `.gnu_debuglink`, so debug files are opened with that user's rights.
    fn finder(&self, path: &Path, untrusted_uid: Option<u32>) -> DebugFileFinder {
        let root = self.symfs.as_ref().map(|(_, view)| view.root.clone());
        DebugFileFinder::new(path, root, User::for_untrusted_uid(untrusted_uid))
    }

    /// The file that the recording names.
    fn at_recorded(&self, path: &Path) -> Option<File> {
        View { user: self.user.clone(), ..View::of_folder("/".as_ref())? }.open(path)
    }
}

/// A debug file keeps the addresses of segments but not their offsets. If the mapping has just the
/// size of a code segment, for some page size, then it starts at that segment's first page.
fn bias_by_size(debug: &Elf, mmap: &Mmap) -> Option<u64> {
    let code = debug.load_segments().filter(|segment| segment.executable);
    let mut fits = code.filter_map(|segment| {
        let end = segment.address.0.checked_add(segment.memory_size)?;
        [4 << 10, 16 << 10, 64 << 10].into_iter().find_map(|page| {
            let start = segment.address.0 / page * page;
            let len = end.checked_next_multiple_of(page)? - start;
            (len == mmap.len).then_some(start.wrapping_sub(mmap.offset))
        })
    });
    fits.next().filter(|_| fits.next().is_none())
}
