//! Finds a library that is mapped from inside another file, such as a zip archive or a program's payload.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use sampan_data::{FileIdentity, Mmap};
use sampan_files::User;
use sampan_stack::elf::{Elf, FileOffset, Source};

use super::{Key, LiveBinaries, candidates, has_inode, undeleted, written_after};
use crate::symbolize::binary::Binary;
use crate::symbolize::debug_files::DebugFileFinder;
use crate::symbolize::file::FileSource;
use crate::symbolize::module::MAP_SHARED;
use crate::symbolize::process::Process;

/// To be mapped, a library must start at a multiple of this.
const SMALLEST_PAGE: u64 = 4096;
/// How far before its code a library's header is looked for.
const MOST_PAGES: usize = 16 << 10;

/// The part of a file from `start` on.
struct Tail {
    file: Arc<dyn Source>,
    start: u64,
}

impl Source for Tail {
    fn len(&self) -> u64 {
        self.file.len() - self.start
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        self.file.read(self.start + offset, len)
    }
}

impl LiveBinaries {
    /// The library whose code `mmap` maps. `outer` is the file around it, if that is a binary too.
    ///
    /// The record then names a file of its own, `app.zip@0x1000`, so that no reader looks its
    /// offsets up in the outer one.
    pub(super) fn open_embedded(
        &mut self,
        mmap: &mut Mmap,
        outer: Option<&Binary>,
    ) -> Option<Arc<Binary>> {
        // A JIT shares its mappings of a file, and may have thousands.
        (mmap.flags & MAP_SHARED == 0).then_some(())?;
        let process = Process::find(mmap.pid);
        let (file, untrusted_uid): (Arc<dyn Source>, _) = match outer {
            Some(outer) => (outer.elf().source().clone(), outer.untrusted_uid()),
            None => {
                matches!(mmap.identity, FileIdentity::Inode { .. }).then_some(())?;
                let (file, _) = candidates(mmap, process.as_ref()).find(|(file, _)| {
                    has_inode(file, mmap.identity)
                        && file.metadata().is_ok_and(|it| !written_after(&it, mmap))
                })?;
                let file = FileSource::new(file)?;
                (file.clone(), file.untrusted_uid())
            }
        };
        let (start, elf) = enclosing_library(&file, mmap)?;
        let mut path = undeleted(&mmap.path).to_owned();
        path.as_mut_os_string().push(format!("@{start:#x}"));
        let (root, user) = process.map(|it| (it.view.root, it.view.user)).unzip();
        let user = user.unwrap_or_else(|| User::for_untrusted_uid(untrusted_uid));
        let runner = Some(user.uid).filter(|&uid| sampan_files::is_foreign(uid));
        let finder = DebugFileFinder::new(&path, root, user).with_untrusted_uid(runner);
        let binary = Binary::new(elf, finder.with_untrusted_uid(untrusted_uid));
        mmap.identity = binary.build_id().map_or(FileIdentity::Unknown, FileIdentity::BuildId);
        (mmap.offset, mmap.path) = (mmap.offset - start, path.clone());
        let key = Key::Record(mmap.identity, path);
        if mmap.build_id().and_then(|_| self.recall(&key)).is_none() {
            let known = self.keep(binary, Default::default());
            self.known.insert(key.clone(), known);
        }
        self.recall(&key)
    }
}

/// The nearest binary that starts before the mapped part of `file`, if that part is its code.
fn enclosing_library(file: &Arc<dyn Source>, mmap: &Mmap) -> Option<(u64, Elf)> {
    let last = Some(mmap.offset).filter(|&offset| offset < file.len())? / SMALLEST_PAGE;
    let mut starts = (1..=last).rev().take(MOST_PAGES).map(|page| page * SMALLEST_PAGE);
    let start = starts.find(|&at| file.read(at, 4).is_ok_and(|magic| magic == b"\x7fELF"[..]))?;
    let elf = Elf::parse(Arc::new(Tail { file: file.clone(), start })).ok()?;
    has_code_at(&elf, mmap.offset - start, mmap.len).then_some((start, elf))
}

/// Whether an executable segment overlaps these bytes of the file.
fn has_code_at(elf: &Elf, offset: u64, len: u64) -> bool {
    let mut code = elf.load_segments().filter(|segment| segment.executable);
    code.any(|segment| {
        segment.offset < FileOffset(offset.saturating_add(len))
            && offset < segment.offset.0.saturating_add(segment.file_size)
    })
}
