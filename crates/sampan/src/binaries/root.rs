//! Opens files as a process sees them, and only those that it could read itself.
//!
//! The target chooses these paths, and we may be root. So a path is walked one step at a time:
//! links resolve inside the target's root, the target's user must be allowed each step, and nothing
//! is opened for reading until it is known to be a regular file.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags};

/// The kernel's own limit on links in one path.
const MOST_LINKS: usize = 40;
const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

/// The user on whose behalf a file is opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct User {
    pub uid: u32,
    pub groups: Vec<u32>,
}

impl User {
    /// The user that we run as.
    pub fn ourselves() -> Self {
        User { uid: rustix::process::geteuid().as_raw(), groups: Vec::new() }
    }

    /// The owner of a file, who is not known to be in any group.
    pub fn owner_of(file: &std::fs::Metadata) -> Self {
        User { uid: file.uid(), groups: Vec::new() }
    }

    fn may(&self, access: u32, file: &std::fs::Metadata) -> bool {
        // The kernel checks our own rights, and knows of access lists.
        if self.uid == 0 || self.uid == rustix::process::geteuid().as_raw() {
            return true;
        }
        let shift = match () {
            () if file.uid() == self.uid => 6,
            () if self.groups.contains(&file.gid()) => 3,
            () => 0,
        };
        (file.mode() >> shift) & access != 0
    }
}

/// The top of a process's file system, which stays usable after the process has exited.
pub(super) struct Root {
    folder: File,
    /// The mounts below the root are taken apart when the last user of their namespace goes.
    _namespace: Option<File>,
}

impl Root {
    /// The tree of files under `folder`, keeping the mount namespace at `namespace` alive.
    pub fn open(folder: &Path, namespace: Option<&Path>) -> Option<Root> {
        Some(Root {
            folder: handle(folder)?,
            _namespace: namespace.and_then(|path| File::open(path).ok()),
        })
    }

    /// Walks to `path` and returns a handle that cannot be read, only examined or reopened.
    fn walk(&self, path: &Path, user: &User, follow_last: bool) -> Option<File> {
        let mut ahead = steps(path);
        let mut behind: Vec<File> = Vec::new();
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            if step == ".." {
                behind.pop();
                continue;
            }
            let folder = behind.last().unwrap_or(&self.folder);
            if !user.may(SEARCH, &folder.metadata().ok()?) {
                return None;
            }
            let next = open_at(folder.as_fd(), step.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?;
            if !next.metadata().ok()?.is_symlink() {
                behind.push(next);
                continue;
            }
            links += 1;
            if links > MOST_LINKS || (ahead.is_empty() && !follow_last) {
                return None;
            }
            let target = rustix::fs::readlinkat(&next, "", Vec::new()).ok()?;
            let target = PathBuf::from(OsString::from_vec(target.into_bytes()));
            if target.is_absolute() {
                behind.clear();
            }
            ahead.extend(steps(&target));
        }
        behind.pop().filter(|file| file.metadata().is_ok_and(|file| user.may(READ, &file)))
    }
}

/// A root together with the user who looks at it.
#[derive(Clone)]
pub(super) struct View {
    pub root: Arc<Root>,
    pub user: User,
}

impl View {
    /// Our own view of the files under `folder`.
    pub fn of_folder(folder: &Path) -> Option<View> {
        Some(View { root: Arc::new(Root::open(folder, None)?), user: User::ourselves() })
    }

    /// Opens the regular file at `path`.
    pub fn open(&self, path: &Path) -> Option<File> {
        reopen(&self.root.walk(path, &self.user, true)?)
    }

    /// Opens the regular file at `path` unless it is a symbolic link.
    pub fn open_unlinked(&self, path: &Path) -> Option<File> {
        reopen(&self.root.walk(path, &self.user, false)?)
    }
}

/// Opens `path` with our own rights if it leads to a regular file.
pub(super) fn open_regular(path: &Path) -> Option<File> {
    reopen(&handle(path)?)
}

fn handle(path: &Path) -> Option<File> {
    open_at(CWD, path, OFlags::PATH)
}

/// Opening a FIFO blocks and opening a device has effects, so the kind is checked first, and the
/// very file that was checked is opened. Without `NONBLOCK`, its owner could stall us by a lease.
fn reopen(handle: &File) -> Option<File> {
    handle.metadata().ok().filter(std::fs::Metadata::is_file)?;
    let path = format!("/proc/thread-self/fd/{}", handle.as_raw_fd());
    open_at(CWD, path.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)
}

fn open_at(folder: BorrowedFd, path: &Path, flags: OFlags) -> Option<File> {
    let open = || rustix::fs::openat(folder, path, flags | OFlags::CLOEXEC, Mode::empty());
    sampan_event::limits::with_room_for_descriptors(open).ok().map(File::from)
}

/// The names in `path`, last first.
fn steps(path: &Path) -> Vec<OsString> {
    let named = |step: &Component| matches!(step, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(named).map(|step| step.as_os_str().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn tree() -> (tempfile::TempDir, View) {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("etc")).unwrap();
        fs::write(top.path().join("etc/inside"), "inside").unwrap();
        let view = View::of_folder(top.path()).unwrap();
        (top, view)
    }

    fn read(view: &View, path: &str) -> Option<String> {
        std::io::read_to_string(view.open(path.as_ref())?).ok()
    }

    #[test]
    fn links_and_dots_stay_inside_the_root() {
        let (top, view) = tree();
        symlink("/etc/inside", top.path().join("absolute")).unwrap();
        symlink("../../../etc", top.path().join("etc/up")).unwrap();
        symlink("loop", top.path().join("loop")).unwrap();
        for path in ["/absolute", "/etc/up/inside", "/../../etc/./inside"] {
            assert_eq!(read(&view, path).as_deref(), Some("inside"), "{path}");
        }
        assert_eq!(read(&view, "/loop"), None);
        assert!(view.open_unlinked("/absolute".as_ref()).is_none());
        assert!(view.open_unlinked("/etc/up/inside".as_ref()).is_some());
    }

    #[test]
    fn only_regular_files_open() {
        let (top, view) = tree();
        rustix::fs::mkfifoat(CWD, top.path().join("fifo"), Mode::RWXU).unwrap();
        assert!(view.open("/fifo".as_ref()).is_none());
        assert!(view.open("/etc".as_ref()).is_none());
        assert!(open_regular(&top.path().join("fifo")).is_none());
        assert!(open_regular("/dev/null".as_ref()).is_none());
    }

    #[test]
    fn another_user_gets_only_what_the_modes_allow() {
        let (top, ours) = tree();
        let theirs = View { user: User { uid: 54_321, groups: vec![] }, ..ours.clone() };
        let chmod =
            |path, mode| fs::set_permissions(top.path().join(path), Permissions::from_mode(mode));
        chmod("", 0o755).unwrap();
        for (folder, file, allowed) in
            [(0o711, 0o644, true), (0o755, 0o640, false), (0o700, 0o644, false)]
        {
            chmod("etc", folder).and(chmod("etc/inside", file)).unwrap();
            assert_eq!(read(&theirs, "/etc/inside").is_some(), allowed);
            assert!(read(&ours, "/etc/inside").is_some());
        }
    }
}
