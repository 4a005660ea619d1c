//! Finding a cgroup's folder and its members.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use sampan_data::Pid;

use crate::{Error, ErrorKind, Result, procfs};

/// An open cgroup.
#[derive(Debug)]
pub struct Cgroup {
    path: PathBuf,
    folder: OwnedFd,
}

impl Cgroup {
    /// Opens a cgroup by its folder, or by its name as `/proc/PID/cgroup` gives it.
    pub fn open(name: &Path) -> Result<Self> {
        let root = mount_point()?;
        let path = if name.starts_with(&root) {
            name.to_owned()
        } else {
            root.join(name.strip_prefix("/").unwrap_or(name))
        };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(&path, flags, Mode::empty()).map_err(|errno| {
            Error::io(format_args!("open the cgroup {}", path.display()), errno)
                .cure("/proc/PID/cgroup names the cgroup of a process")
        })?;
        Ok(Self { path, folder })
    }

    /// The cgroup's folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The processes in this cgroup and in those below it.
    pub fn processes(&self) -> Vec<Pid> {
        let (mut pids, mut folders) = (Vec::new(), vec![self.path.clone()]);
        while let Some(folder) = folders.pop() {
            let members = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            // A process outside our pid namespace is listed as 0.
            let listed = members.lines().filter_map(|line| line.parse().ok());
            pids.extend(listed.filter(|&pid| pid != 0).map(Pid::new));
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                folders.extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| entry.path()));
            }
        }
        pids
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

/// The folder of this process's own cgroup, in the hierarchy that performance events follow.
pub fn own_folder() -> Result<PathBuf> {
    let lines = std::fs::read_to_string("/proc/self/cgroup")
        .map_err(|error| Error::io("read /proc/self/cgroup", error))?;
    let find = |controller: &str| {
        let mut fields = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        fields
            .find(|(controllers, _)| controllers.split(',').any(|name| name == controller))
            .map(|(_, path)| path)
    };
    let (root, name) = (mount_point()?, find("perf_event").or_else(|| find("")).unwrap_or("/"));
    // A container may have only its own part of the hierarchy mounted.
    let folder = root.join(name.trim_start_matches('/'));
    Ok(if folder.is_dir() { folder } else { root })
}

/// Where the hierarchy that performance events follow is mounted.
pub fn mount_point() -> Result<PathBuf> {
    let mounts = std::fs::read("/proc/self/mountinfo")
        .map_err(|error| Error::io("read /proc/self/mountinfo", error))?;
    find_mount(&mounts).ok_or_else(|| {
        Error::new(
            ErrorKind::Unsupported,
            "no cgroup hierarchy is mounted; run `mount -t cgroup2 none /sys/fs/cgroup`",
        )
    })
}

/// Mounting the version 1 `perf_event` controller takes it away from the unified hierarchy, so it goes first.
fn find_mount(mountinfo: &[u8]) -> Option<PathBuf> {
    let find = |wanted: fn(&[u8], &[u8]) -> bool| {
        mountinfo.split(|&byte| byte == b'\n').find_map(|line| {
            let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
            let [.., b"-", kind, _, options] = fields[..] else { return None };
            fields
                .get(4)
                .filter(|_| wanted(kind, options))
                .map(|path| procfs::unescape(path, |_| true))
        })
    };
    find(|kind, options| {
        kind == b"cgroup" && options.split(|&byte| byte == b',').any(|name| name == b"perf_event")
    })
    .or_else(|| find(|kind, _| kind == b"cgroup2"))
    .map(|path| OsString::from_vec(path).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_controller_wins_over_the_unified_hierarchy() {
        let unified = "30 24 0:26 / /sys/fs/my\\040groups rw shared:4 - cgroup2 cgroup2 rw\n";
        let old = "31 24 0:27 / /sys/fs/cgroup/perf rw - cgroup cgroup rw,perf_event\n";
        assert_eq!(find_mount(unified.as_bytes()), Some("/sys/fs/my groups".into()));
        assert_eq!(
            find_mount([unified, old].concat().as_bytes()),
            Some("/sys/fs/cgroup/perf".into())
        );
        assert_eq!(find_mount(b""), None);
    }
}
