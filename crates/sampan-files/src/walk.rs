//! Resolves a path step by step, and keeps track of the other users who could have redirected it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC};
use rustix::io::Errno;

use super::rights::{SEARCH, User, untrusted_owner_of, untrusted_uid_of};

/// The kernel's own limits on one path.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

/// An `O_PATH` descriptor: it can be examined or reopened, but not read.
#[derive(Clone)]
pub(super) struct PathFd {
    pub file: Arc<File>,
    pub metadata: Metadata,
}

impl PathFd {
    pub fn open(folder: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> io::Result<Self> {
        let file = open_at(folder, path, OFlags::PATH | flags, 0)?;
        Ok(PathFd { metadata: file.metadata()?, file: file.into() })
    }

    /// A path that leads to this very file.
    pub fn link(&self) -> PathBuf {
        path_of(&self.file)
    }

    pub fn is(&self, other: &Metadata) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (other.dev(), other.ino())
    }
}

/// A path to this very file. In a shared folder, its name may by now lead to any other.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub(super) fn open_at(
    folder: impl AsFd,
    path: impl AsRef<Path>,
    flags: OFlags,
    mode: u32,
) -> io::Result<File> {
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
    let open = || rustix::fs::openat(&folder, path.as_ref(), flags, mode);
    Ok(crate::with_room_for_descriptors(open)?.into())
}

/// Another user who chose a path, or owns a symbolic link on it. Their rights limit what we open.
pub(super) struct UntrustedUser {
    pub user: User,
    /// Whether the walk has since passed a folder that they may not search.
    pub lacks_search: bool,
}

/// Where a path leads.
pub(super) struct ResolvedPath {
    pub folder: PathFd,
    pub name: OsString,
    pub file: Option<PathFd>,
    pub untrusted: Vec<UntrustedUser>,
    /// Whether the last step was a link in `/proc`, so that `name` is not the file's own.
    pub is_descriptor: bool,
}

impl ResolvedPath {
    /// Walks `path` for `user`. With a `root`, all paths start there and none leads out of it.
    pub fn resolve(
        root: Option<&PathFd>,
        path: &Path,
        user: &User,
        follow_last: bool,
    ) -> io::Result<Self> {
        let top = || root.cloned().map_or_else(|| PathFd::open(CWD, "/", OFlags::empty()), Ok);
        let is_relative = root.is_none() && path.is_relative();
        let mut folder = if is_relative { PathFd::open(CWD, ".", OFlags::empty()) } else { top() }?;
        let (mut ahead, mut links, mut untrusted) = (steps(path.as_os_str())?, 0, Vec::new());
        add_untrusted(&mut untrusted, Some(user.clone()));
        while let Some(mut name) = ahead.pop() {
            if name == ".." && root.is_some_and(|root| root.is(&folder.metadata)) {
                name = ".".into();
            }
            untrusted.iter_mut().for_each(|it| it.lacks_search |= !it.user.may(SEARCH, &folder));
            let mut next = match PathFd::open(&folder.file, &name, OFlags::NOFOLLOW) {
                Err(error) if ahead.is_empty() && error.kind() == io::ErrorKind::NotFound => {
                    return Ok(ResolvedPath {
                        folder,
                        name,
                        file: None,
                        untrusted,
                        is_descriptor: false,
                    });
                }
                next => next?,
            };
            let is_followed = next.metadata.is_symlink() && (follow_last || !ahead.is_empty());
            if is_followed {
                // A link in /proc stands for an open file, which its text need not name.
                let is_magic = root.is_none()
                    && untrusted.is_empty()
                    && rustix::fs::fstatfs(&next.file)?.f_type == PROC_SUPER_MAGIC;
                add_untrusted(&mut untrusted, untrusted_owner_of(&next.metadata, &folder.metadata));
                links += 1;
                if links > MOST_LINKS {
                    return Err(Errno::LOOP.into());
                }
                if !is_magic {
                    let target = rustix::fs::readlinkat(&next.file, "", Vec::new())?;
                    ahead.extend(steps(OsStr::from_bytes(target.as_bytes()))?);
                    if target.as_bytes().starts_with(b"/") {
                        folder = top()?;
                    }
                    continue;
                }
                next = PathFd::open(&folder.file, &name, OFlags::empty())?;
            }
            if ahead.is_empty() {
                let (file, is_descriptor) = (Some(next), is_followed);
                return Ok(ResolvedPath { folder, name, file, untrusted, is_descriptor });
            }
            folder = next;
        }
        Err(Errno::NOENT.into())
    }

    pub fn file(&self) -> io::Result<&PathFd> {
        self.file.as_ref().ok_or(Errno::NOENT.into())
    }

    /// A hard link has no owner of its own, so this distrusts whoever can write to its folder.
    pub fn distrust_hard_link(&mut self) {
        let has_other_names = |file: &PathFd| !file.metadata.is_dir() && file.metadata.nlink() > 1;
        if self.file.as_ref().is_some_and(has_other_names) && !self.is_descriptor {
            add_untrusted(
                &mut self.untrusted,
                untrusted_uid_of(&self.folder.metadata).map(User::with_id),
            );
        }
    }

    /// Fails unless `may` holds for every untrusted user.
    pub fn require(&self, may: impl Fn(&UntrustedUser) -> bool) -> io::Result<()> {
        match self.untrusted.iter().all(may) {
            true => Ok(()),
            false => Err(refusal("another user's link leads to what that user may not use")),
        }
    }

    /// Fails for a FIFO or a device that another user put in our way, and so could stall us with.
    pub fn refuse_untrusted_stream(&self) -> io::Result<()> {
        let file = &self.file()?.metadata;
        let is_theirs = file.file_type().is_fifo()
            && !self.is_descriptor
            && untrusted_owner_of(file, &self.folder.metadata).is_some();
        match file.is_file() || file.is_dir() || !is_theirs && self.untrusted.is_empty() {
            true => Ok(()),
            false => Err(refusal("another user has put a FIFO or a device there")),
        }
    }

    /// Opens the very file that was examined.
    pub fn open(&self, mut flags: OFlags) -> io::Result<File> {
        let file = self.file()?;
        // Without O_NONBLOCK, its owner could make open() wait by holding a lease (F_SETLEASE).
        flags.set(OFlags::NONBLOCK, file.metadata.is_file());
        match open_at(CWD, file.link(), flags, 0) {
            // There is no /proc here.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let again = open_at(&self.folder.file, &self.name, flags | OFlags::NOFOLLOW, 0)?;
                if file.is(&again.metadata()?) { Ok(again) } else { Err(error) }
            }
            opened => opened,
        }
    }
}

fn add_untrusted(untrusted: &mut Vec<UntrustedUser>, user: Option<User>) {
    let is_new = |user: &User| untrusted.iter().all(|other| other.user.uid != user.uid);
    let user = user.filter(|user| !user.has_our_rights() && is_new(user));
    untrusted.extend(user.map(|user| UntrustedUser { user, lacks_search: false }));
}

fn refusal(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

/// The names in `path`, last first. A path that ends like a folder must lead to one.
fn steps(path: &OsStr) -> io::Result<Vec<OsString>> {
    if path.len() >= LONGEST_PATH {
        return Err(Errno::NAMETOOLONG.into());
    }
    let names = path.as_bytes().rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    let folder = path.as_bytes().ends_with(b"/").then_some(&b"."[..]);
    Ok(folder.into_iter().chain(names).map(|name| OsStr::from_bytes(name).into()).collect())
}
