//! An open file as the source of a binary, which refuses to be read once its contents have changed.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use rustix::fs::{SeekFrom, seek};
use sampan_files::untrusted_uid_of;
use sampan_stack::elf::{Elf, Source};

use super::mapped;

/// From this size on a piece is mapped, not read. Only debug data grows so large, and little of it
/// is touched.
pub(super) const MAPPED_SIZE: u64 = 32 << 20;

/// Linkers put the build id within this many bytes of the start.
const HEAD_SIZE: u64 = 4096;

/// A sparse file can be huge at no cost to its maker, so only this many bytes of its holes are read.
const MOST_HOLES: u64 = 64 << 20;

/// What changes when a file is replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Version {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    /// Unlike `modified` this cannot be set, but it also moves when the file is renamed or deleted.
    status_changed: (i64, i64),
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        Version {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            status_changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

pub(crate) struct FileSource {
    file: File,
    version: Version,
    head: Bytes,
    head_has_build_id: OnceLock<bool>,
    has_mapped: AtomicBool,
    has_refused: AtomicBool,
    untrusted_uid: Option<u32>,
    first_hole: OnceLock<u64>,
    holes_read: AtomicU64,
}

impl FileSource {
    pub fn new(file: File) -> Option<Arc<FileSource>> {
        let metadata = file.metadata().ok()?;
        let version = Version::of(&metadata);
        let head = read(&file, 0, version.size.min(HEAD_SIZE)).ok()?;
        Some(Arc::new(FileSource {
            file,
            version,
            head,
            head_has_build_id: OnceLock::new(),
            has_mapped: AtomicBool::new(false),
            has_refused: AtomicBool::new(false),
            untrusted_uid: untrusted_uid_of(&metadata),
            first_hole: OnceLock::new(),
            holes_read: AtomicU64::new(0),
        }))
    }

    /// The binary in `file`, if it is one.
    pub fn parse(file: File) -> Option<(Elf, Arc<FileSource>)> {
        let source = Self::new(file)?;
        let elf = Elf::parse(source.clone()).ok()?;
        let in_head = |id: &[u8]| source.head.windows(id.len()).any(|bytes| bytes == id);
        source.head_has_build_id.get_or_init(|| elf.build_id_bytes().is_some_and(in_head));
        Some((elf, source))
    }

    /// If we are root, the other user who could have written it.
    pub fn untrusted_uid(&self) -> Option<u32> {
        self.untrusted_uid
    }

    /// Counts the holes in a range, and says whether there have been too many.
    fn exceeds_hole_limit(&self, range: Range<u64>) -> bool {
        if self.version.size <= MOST_HOLES {
            return false;
        }
        let next = |from| seek(&self.file, from).unwrap_or(self.version.size);
        let mut hole = range.start.max(*self.first_hole.get_or_init(|| next(SeekFrom::Hole(0))));
        while hole < range.end {
            let data = next(SeekFrom::Data(hole)).clamp(hole, range.end);
            let len = data - hole;
            if len > 0 && self.holes_read.fetch_add(len, Ordering::Relaxed) + len > MOST_HOLES {
                return true;
            }
            hole = next(SeekFrom::Hole(data)).max(data + 1);
        }
        false
    }

    /// Whether the file no longer holds what it did when it was opened.
    pub fn changed(&self) -> bool {
        let Ok(now) = self.file.metadata().map(|now| Version::of(&now)) else { return true };
        let same_head =
            || read(&self.file, 0, self.head.len() as u64).is_ok_and(|head| head == self.head);
        let only_touched = now.size == self.version.size
            && (now.modified == self.version.modified
                || self.head_has_build_id.get() == Some(&true));
        now != self.version && !(only_touched && same_head())
    }

    /// Whether anything could not be read, or cannot be trusted, because the file was written over.
    pub fn has_lost_contents(&self) -> bool {
        self.has_refused.load(Ordering::Relaxed) || self.changed_while_mapped()
    }

    /// Whether bytes that were handed out may have changed since.
    pub fn changed_while_mapped(&self) -> bool {
        self.has_mapped.load(Ordering::Relaxed) && self.changed()
    }
}

impl Source for FileSource {
    fn len(&self) -> u64 {
        self.version.size
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        if let Ok(bytes) = self.head.read(offset, len) {
            return Ok(bytes);
        }
        if self.exceeds_hole_limit(offset..offset.saturating_add(len)) {
            return Err(io::Error::other("the file is mostly holes"));
        }
        let bytes = if len < MAPPED_SIZE {
            read(&self.file, offset, len)
        } else {
            self.has_mapped.store(true, Ordering::Relaxed);
            mapped::map(&self.file, offset, len)
        };
        if self.changed() {
            self.has_refused.store(true, Ordering::Relaxed);
            return Err(io::Error::other("the file has changed"));
        }
        bytes
    }
}

/// Exactly `len` bytes, which the caller has bounded.
pub(super) fn read(file: &File, offset: u64, len: u64) -> io::Result<Bytes> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    /// The start of this very program, followed by `tail`, in a file dated long ago.
    fn binary(tail: u64) -> (tempfile::NamedTempFile, Arc<FileSource>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let head = read(&File::open("/proc/self/exe").unwrap(), 0, HEAD_SIZE).unwrap();
        file.as_file().write_all_at(&head, 0).unwrap();
        file.as_file().set_len(HEAD_SIZE + tail).unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let (_, source) = FileSource::parse(file.reopen().unwrap()).unwrap();
        (file, source)
    }

    #[test]
    fn a_deleted_file_is_still_read() {
        let (file, source) = binary(8);
        drop(file);
        assert_eq!(source.read(HEAD_SIZE, 8).unwrap(), [0; 8][..]);
    }

    #[test]
    fn a_file_rewritten_at_the_same_size_is_refused() {
        let (file, source) = binary(8);
        file.as_file().write_all_at(b"another", 64).unwrap();
        assert!(!source.has_lost_contents());
        assert!(source.read(HEAD_SIZE, 8).is_err() && source.has_lost_contents());
        assert!(!source.changed_while_mapped());
    }

    #[test]
    fn the_holes_of_a_huge_file_are_not_read_through() {
        let (_file, source) = binary(1 << 40);
        let pieces = (1..).take_while(|megabyte| source.read(megabyte << 20, 1 << 20).is_ok());
        // Its section headers lie in the hole, and count too.
        assert_eq!(pieces.count() as u64, (MOST_HOLES >> 20) - 1);
        assert!(source.read(HEAD_SIZE, 1 << 39).is_err() && source.read(0, HEAD_SIZE).is_ok());
    }

    #[test]
    fn truncating_a_mapped_file_is_noticed() {
        let (file, source) = binary(MAPPED_SIZE);
        let bytes = source.read(HEAD_SIZE, MAPPED_SIZE).unwrap();
        assert!(!source.changed_while_mapped());
        file.as_file().set_len(0).unwrap();
        assert_eq!(std::hint::black_box(&bytes)[1 << 20], 0);
        assert!(source.changed_while_mapped());
    }
}
