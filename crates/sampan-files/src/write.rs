//! Writes files in folders where other users may have put links, FIFOs or files of their own.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, OFlags, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::rights::{User, WRITE};
use super::walk::{PathFd, ResolvedPath, UntrustedUser, open_at};

/// Where an output goes. Its folder is held open, so that no later change to the path can redirect it.
pub struct Destination(ResolvedPath);

impl Destination {
    /// The file that `path` leads to.
    pub fn behind(path: &Path) -> io::Result<Self> {
        ResolvedPath::resolve(None, path, &User::ourselves(), true).map(Self)
    }

    /// The name that `path` ends in, even if that is a link.
    pub fn at(path: &Path) -> io::Result<Self> {
        ResolvedPath::resolve(None, path, &User::ourselves(), false).map(Self)
    }

    /// What is there now.
    pub fn existing(&self) -> Option<&Metadata> {
        self.0.file.as_ref().map(|file| &file.metadata)
    }

    /// Whether both are one name in one folder.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.folder.is(&other.0.folder.metadata) && self.0.name == other.0.name
    }

    /// Whether it is one of our descriptors, as `/dev/stdout` is.
    pub fn is_descriptor(&self) -> bool {
        self.0.is_descriptor
    }

    /// Whether a new file could not take its place: it is a device or a pipe, or the shell holds it open.
    pub fn is_stream(&self) -> bool {
        self.is_descriptor() || self.existing().is_some_and(|file| !file.is_file())
    }

    /// Opens it for writing as it is, or creates it.
    pub fn open(&mut self, append: bool) -> io::Result<File> {
        let flags = if append { OFlags::WRONLY | OFlags::APPEND } else { OFlags::WRONLY };
        if self.0.file.is_none() {
            self.0.require(|other| self.may_replace(other))?;
            let ResolvedPath { folder, name, file, .. } = &mut self.0;
            match open_at(&folder.file, &*name, flags | OFlags::CREATE | OFlags::EXCL, 0o666) {
                // Two runs that append to one file may start together.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    *file = Some(PathFd::open(&folder.file, &*name, OFlags::NOFOLLOW)?);
                }
                created => return created,
            }
        }
        self.0.distrust_hard_link();
        self.0.refuse_untrusted_stream()?;
        let file = self.0.file()?;
        let has_one_name = file.metadata.nlink() == 1 && !self.is_descriptor();
        self.0.require(|other| {
            !other.lacks_search && other.user.may(WRITE, file)
                || has_one_name && self.may_replace(other)
        })?;
        self.0.open(flags)
    }

    /// Creates the file that is to take its place.
    pub fn create_pending(&self, mode: u32) -> io::Result<(PendingFile, File)> {
        self.0.require(|other| self.may_replace(other))?;
        let folder = self.0.folder.file.clone();
        // Nobody can take a name in advance that they cannot guess.
        let temporary = format!(".sampan-{:016x}", RandomState::new().hash_one(std::process::id()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = open_at(&folder, &temporary, flags, mode & 0o777)?;
        let mut draft = PendingFile {
            folder,
            name: self.0.name.clone(),
            temporary: Some(temporary),
            file: None,
        };
        draft.file = Some(file.try_clone()?);
        Ok((draft, file))
    }

    fn may_replace(&self, other: &UntrustedUser) -> bool {
        !other.lacks_search && other.user.may_replace(&self.0.folder, self.0.file.as_ref())
    }
}

/// A new file under a temporary name. Dropping it before it has its real name removes it.
pub struct PendingFile {
    folder: Arc<File>,
    name: OsString,
    temporary: Option<String>,
    /// `None` once it has taken a name that was free, so that no older file depends on it.
    file: Option<File>,
}

impl PendingFile {
    /// Gives the finished file its name. If another has it, this one is on the disk first, so that a power cut
    /// leaves one of the two.
    pub fn replace(&mut self) -> io::Result<()> {
        if !self.has_its_name() && self.is_taken(&self.name) {
            self.sync()?;
        }
        self.take_name()
    }

    /// Gives the file its name. One that had the name becomes `NAME.old`, and is on the disk before it replaces an
    /// older one there. Call [`settle`](Self::sync) when the file is finished.
    pub fn rename_keeping_old(&mut self) -> io::Result<()> {
        if self.has_its_name() {
            return Ok(());
        }
        let old = Path::new(&self.name).with_added_extension("old");
        if self.is_taken(old.as_os_str()) {
            self.sync_predecessor();
        }
        match renameat(&self.folder, &self.name, &self.folder, &old) {
            Ok(()) => self.take_name(),
            Err(Errno::NOENT) => self.take_name().map(|()| self.file = None),
            Err(errno) => {
                let why = crate::describe(&errno.into());
                let message = format!("the file there cannot become {} ({why})", old.display());
                Err(io::Error::new(errno.kind(), message))
            }
        }
    }

    /// Whether it has been renamed from its temporary name.
    pub fn has_its_name(&self) -> bool {
        self.temporary.is_none()
    }

    /// Puts the finished file on the disk, unless it took a name that was free.
    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), sync)
    }

    fn is_taken(&self, name: &OsStr) -> bool {
        statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// A file that we cannot open, or that is not a plain one, is no reason to refuse the new one its name.
    fn sync_predecessor(&self) {
        let handle = PathFd::open(&self.folder, &*self.name, OFlags::NOFOLLOW).ok();
        let plain = handle.filter(|handle| handle.metadata.is_file());
        if let Some(file) = plain.and_then(|handle| File::open(handle.link()).ok()) {
            let _ = sync(&file);
        }
    }

    fn take_name(&mut self) -> io::Result<()> {
        if let Some(temporary) = &self.temporary {
            renameat(&self.folder, temporary, &self.folder, &self.name)?;
            self.temporary = None;
        }
        Ok(())
    }
}

/// Waits until a file is on the disk, where its file system can tell.
pub fn sync(file: &File) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::fs::fsync(file)) {
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = unlinkat(&self.folder, temporary, AtFlags::empty());
        }
    }
}
