//! Opens files as a process sees them, and only those that it could read itself.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{CWD, OFlags};

use super::rights::{READ, User};
use super::walk::{PathFd, ResolvedPath, open_at};

/// procfs, sysfs, debugfs and tracefs. Their files look regular, but what they hold depends on who
/// reads them, and reading may block or have effects.
const PSEUDO_FILE_SYSTEMS: [u32; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];

/// The top of a process's file system, which stays usable after the process has exited.
pub struct Root {
    folder: PathFd,
    /// The mounts below the root are taken apart when the last user of their namespace goes.
    _namespace: Option<File>,
}

impl Root {
    /// The tree of files under `folder`, keeping the mount namespace at `namespace` alive.
    pub fn open(folder: &Path, namespace: Option<&Path>) -> Option<Root> {
        Some(Root {
            folder: PathFd::open(CWD, folder, OFlags::empty()).ok()?,
            _namespace: namespace.and_then(|path| File::open(path).ok()),
        })
    }

    /// Whether it is our own root.
    pub fn is_ours(&self) -> bool {
        PathFd::open(CWD, "/", OFlags::empty()).is_ok_and(|ours| ours.is(&self.folder.metadata))
    }
}

/// A root together with the user who looks at it.
#[derive(Clone)]
pub struct View {
    /// Links resolve inside it.
    pub root: Arc<Root>,
    /// Whose rights apply.
    pub user: User,
}

impl View {
    /// Our own view of the files under `folder`.
    pub fn of_folder(folder: &Path) -> Option<View> {
        Some(View { root: Arc::new(Root::open(folder, None)?), user: User::ourselves() })
    }

    /// Opens the regular file at `path`.
    pub fn open(&self, path: &Path) -> Option<File> {
        regular(ResolvedPath::resolve(Some(&self.root.folder), path, &self.user, true).ok()?)
    }

    /// Opens the regular file at `path` unless it is a symbolic link.
    pub fn open_unlinked(&self, path: &Path) -> Option<File> {
        regular(ResolvedPath::resolve(Some(&self.root.folder), path, &self.user, false).ok()?)
    }
}

/// Opens `path` if it leads to a regular file.
pub fn open_regular(path: &Path) -> Option<File> {
    regular(ResolvedPath::resolve(None, path, &User::ourselves(), true).ok()?)
}

/// Opens a file that a process runs, by its `link` in `/proc`. Running it needs no right to read it.
pub fn open_mapped(link: &Path) -> Option<File> {
    let file = PathFd::open(CWD, link, OFlags::empty()).ok().filter(is_stored)?;
    open_at(CWD, file.link(), OFlags::RDONLY | OFlags::NONBLOCK, 0).ok()
}

/// Up to `limit` bytes of the regular file at a path that `untrusted_uid` wrote down.
pub fn read_start(path: &Path, untrusted_uid: Option<u32>, limit: u64) -> Option<Vec<u8>> {
    // The author may lack search permission on a folder above our working folder.
    let path = if untrusted_uid.is_some() { &std::path::absolute(path).ok()? } else { path };
    let user = User::for_untrusted_uid(untrusted_uid);
    let file = regular(ResolvedPath::resolve(None, path, &user, true).ok()?)?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Opens a file, a folder or a pipe that our own user named.
pub fn open_input(path: &Path) -> io::Result<File> {
    let resolved = ResolvedPath::resolve(None, path, &User::ourselves(), true)?;
    resolved.refuse_untrusted_stream()?;
    open_if_readable(&resolved)
}

fn regular(mut resolved: ResolvedPath) -> Option<File> {
    resolved.file.as_ref().filter(|file| is_stored(file))?;
    resolved.distrust_hard_link();
    open_if_readable(&resolved).ok()
}

/// Opening a FIFO blocks and opening a device has effects.
fn is_stored(file: &PathFd) -> bool {
    file.metadata.is_file()
        && rustix::fs::fstatfs(&file.file)
            .is_ok_and(|it| !PSEUDO_FILE_SYSTEMS.contains(&(it.f_type as u32)))
}

fn open_if_readable(resolved: &ResolvedPath) -> io::Result<File> {
    let file = resolved.file()?;
    // A user's own files are no secret from them, even once root has unpacked them in a closed folder.
    resolved.require(|other| {
        other.user.uid == file.metadata.uid() || !other.lacks_search && other.user.may(READ, file)
    })?;
    resolved.open(OFlags::RDONLY)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::fs::{Mode, XattrFlags};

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

    #[test]
    fn files_that_the_kernel_makes_up_do_not_open() {
        assert!(open_regular("/proc/self/environ".as_ref()).is_none());
        assert!(open_regular("/proc/self/exe".as_ref()).is_some());
    }

    #[test]
    fn groups_and_access_lists_can_both_grant_and_deny() {
        let (top, ours) = tree();
        let file = top.path().join("etc/inside");
        for folder in ["", "etc"] {
            fs::set_permissions(top.path().join(folder), Permissions::from_mode(0o755)).unwrap();
        }
        let may = |uid, groups: &[u32]| {
            let user = User { uid, groups: groups.into() };
            read(&View { user, ..ours.clone() }, "/etc/inside").is_some()
        };
        let group = file.metadata().unwrap().gid();
        fs::set_permissions(&file, Permissions::from_mode(0o604)).unwrap();
        assert_eq!([&[group][..], &[54_300], &[]].map(|it| may(54_321, it)), [false, true, false]);

        // The owner, two named users, the file's group, the mask and the rest.
        let entries =
            [(1, 6, !0), (2, 0, 54_321), (2, 4, 54_322), (4, 0, !0), (16, 4, !0), (32, 4, !0)];
        let words = entries.into_iter().flat_map(|(tag, bits, id)| [tag | bits << 16, id]);
        let list: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        match rustix::fs::setxattr(&file, "system.posix_acl_access", &list, XattrFlags::empty()) {
            Err(rustix::io::Errno::NOTSUP) => return,
            result => result.unwrap(),
        }
        assert_eq!([54_321, 54_322, 54_323].map(|uid| may(uid, &[54_300])), [false, true, true]);
        assert_eq!([54_322, 54_323].map(|uid| may(uid, &[group])), [true, false]);
    }
}
