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
use crate::symbolize::module::{MAP_SHARED, SMALLEST_PAGE};
use crate::symbolize::process::Process;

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
        let record = Key::Record(mmap.identity, undeleted(&mmap.path).to_owned());
        let searched = self.searched.get(&record).copied().unwrap_or(0);
        (mmap.offset > searched).then_some(())?;
        let process = Process::find(mmap.pid);
        let (bytes, file, untrusted_uid): (Arc<dyn Source>, _, _) = match outer {
            Some(outer) => {
                let file = self.known.get(&record).and_then(|known| known.file.upgrade());
                (outer.elf().source().clone(), file, outer.untrusted_uid())
            }
            None => {
                matches!(mmap.identity, FileIdentity::Inode { .. }).then_some(())?;
                let (file, _) = candidates(mmap, process.as_ref()).find(|(file, _)| {
                    has_inode(file, mmap.identity)
                        && file.metadata().is_ok_and(|it| !written_after(&it, mmap))
                })?;
                let file = FileSource::new(file)?;
                (file.clone(), Some(file.clone()), file.untrusted_uid())
            }
        };
        let Some(start) = last_header(&*bytes, searched, mmap.offset) else {
            self.searched.insert(record, mmap.offset);
            return None;
        };
        let elf = Elf::parse(Arc::new(Tail { file: bytes, start })).ok()?;
        has_code_at(&elf, mmap.offset - start, mmap.len).then_some(())?;
        let mut path = undeleted(&mmap.path).to_owned();
        path.as_mut_os_string().push(format!("@{start:#x}"));
        let (root, user) = process.map(|it| (it.view.root, it.view.user)).unzip();
        let user = user.unwrap_or_else(|| User::for_untrusted_uid(untrusted_uid));
        let runner = Some(user.uid).filter(|&uid| sampan_files::is_foreign(uid));
        let finder = DebugFileFinder::new(&path, root, user).with_untrusted_uid(runner);
        let finder = finder.with_untrusted_uid(untrusted_uid);
        let binary = Binary::new(elf, file.iter().fold(finder, DebugFileFinder::watching));
        mmap.identity = binary.build_id().map_or(mmap.identity, FileIdentity::BuildId);
        (mmap.offset, mmap.path) = (mmap.offset - start, path.clone());
        let key = Key::Record(mmap.identity, path);
        if mmap.build_id().and_then(|_| self.recall(&key)).is_none() {
            let known = self.keep(binary, file.as_ref().map(Arc::downgrade).unwrap_or_default());
            self.known.insert(key.clone(), known);
        }
        self.recall(&key)
    }
}

/// The last page of `file` that starts as a binary does, after the offset `after` and up to `last`.
fn last_header(file: &dyn Source, after: u64, last: u64) -> Option<u64> {
    let last = Some(last).filter(|&last| last < file.len())? / SMALLEST_PAGE;
    let pages = (after / SMALLEST_PAGE + 1..=last).rev().take(MOST_PAGES);
    let mut starts = pages.map(|page| page * SMALLEST_PAGE);
    starts.find(|&at| file.read(at, 4).is_ok_and(|magic| magic == b"\x7fELF"[..]))
}

/// Whether an executable segment overlaps these bytes of the file.
fn has_code_at(elf: &Elf, offset: u64, len: u64) -> bool {
    let mut code = elf.load_segments().filter(|segment| segment.executable);
    code.any(|segment| {
        segment.offset < FileOffset(offset.saturating_add(len))
            && offset < segment.offset.0.saturating_add(segment.file_size)
    })
}
