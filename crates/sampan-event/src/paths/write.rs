//! Writes files in folders where other users may have put links, FIFOs or files of their own.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, OFlags, renameat, unlinkat};
use rustix::io::Errno;

use super::rights::{User, WRITE};
use super::walk::{Guide, Handle, Place, open_at};

/// Where an output goes. Its folder is held open, so that no later change to the path can redirect it.
pub struct Destination(Place);

impl Destination {
    /// The file that `path` leads to.
    pub fn behind(path: &Path) -> io::Result<Self> {
        Place::find(None, path, &User::ourselves(), true).map(Self)
    }

    /// The name that `path` ends in, even if that is a link.
    pub fn at(path: &Path) -> io::Result<Self> {
        Place::find(None, path, &User::ourselves(), false).map(Self)
    }

    /// What is there now.
    pub fn existing(&self) -> Option<&Metadata> {
        self.0.file.as_ref().map(|file| &file.metadata)
    }

    /// Whether both are one name in one folder.
    pub fn is_same(&self, other: &Self) -> bool {
        let folder =
            |Self(place): &Self| (place.folder.metadata.dev(), place.folder.metadata.ino());
        folder(self) == folder(other) && self.0.name == other.0.name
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
            self.0.require(|guide| self.may_replace(guide))?;
            let Place { folder, name, file, .. } = &mut self.0;
            match open_at(&folder.file, &*name, flags | OFlags::CREATE | OFlags::EXCL, 0o666) {
                // Two runs that append to one file may start together.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    *file = Some(Handle::open(&folder.file, &*name, OFlags::NOFOLLOW)?);
                }
                created => return created,
            }
        }
        self.0.allow_for_hard_link();
        self.0.refuse_planted_stream()?;
        let file = self.0.file()?;
        let has_one_name = file.metadata.nlink() == 1 && !self.is_descriptor();
        self.0.require(|guide| {
            !guide.is_barred && guide.user.may(WRITE, file)
                || has_one_name && self.may_replace(guide)
        })?;
        self.0.open(flags)
    }

    /// Creates the file that is to take its place.
    pub fn draft(&self, mode: u32) -> io::Result<(Draft, File)> {
        self.0.require(|guide| self.may_replace(guide))?;
        let folder = self.0.folder.file.clone();
        // Nobody can take a name in advance that they cannot guess.
        let temporary = format!(".sampan-{:016x}", RandomState::new().hash_one(std::process::id()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = open_at(&folder, &temporary, flags, mode & 0o777)?;
        Ok((Draft { folder, name: self.0.name.clone(), temporary: Some(temporary) }, file))
    }

    fn may_replace(&self, guide: &Guide) -> bool {
        !guide.is_barred && guide.user.may_replace(&self.0.folder, self.0.file.as_ref())
    }
}

/// A new file under a temporary name. Dropping it before it has its real name removes it.
pub struct Draft {
    folder: Arc<File>,
    name: OsString,
    temporary: Option<String>,
}

impl Draft {
    /// Gives the file its name, in place of any that had it.
    pub fn replace(&mut self) -> io::Result<()> {
        if let Some(temporary) = &self.temporary {
            renameat(&self.folder, temporary, &self.folder, &self.name)?;
            self.temporary = None;
        }
        Ok(())
    }

    /// Gives the file its name. One that had the name becomes `NAME.old`.
    pub fn succeed(&mut self) -> io::Result<()> {
        if self.has_its_name() {
            return Ok(());
        }
        let old = Path::new(&self.name).with_added_extension("old");
        match renameat(&self.folder, &self.name, &self.folder, &old) {
            Ok(()) | Err(Errno::NOENT) => self.replace(),
            Err(errno) => {
                let why = crate::describe(&errno.into());
                let message = format!("the file there cannot become {} ({why})", old.display());
                Err(io::Error::new(errno.kind(), message))
            }
        }
    }

    /// Whether it is a draft no more.
    pub fn has_its_name(&self) -> bool {
        self.temporary.is_none()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = unlinkat(&self.folder, temporary, AtFlags::empty());
        }
    }
}
