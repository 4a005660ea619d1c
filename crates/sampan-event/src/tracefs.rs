//! The kernel's tracepoints, read from tracefs wherever it is mounted, or from a mount of our own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::{Error, ErrorKind, procfs};
use sampan_files::with_room_for_descriptors;

const USUAL_MOUNT: &str = "/sys/kernel/tracing";
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open tracefs.
#[derive(Debug)]
pub struct Tracefs {
    events: OwnedFd,
    mount: Option<PathBuf>,
}

/// Why there is no tracefs to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TracefsError {
    /// It is not mounted, and this user may not mount it.
    NotMounted,
    /// This user may not read the mount.
    Unreadable(PathBuf),
    /// The kernel was built without it.
    NotInKernel,
}

impl Tracefs {
    /// Opens the machine's tracefs.
    ///
    /// Where none is mounted, this makes a mount that is attached to no folder: no other process sees it, and it
    /// ends with this value.
    pub fn find() -> Result<Self, TracefsError> {
        let (mut reason, others) = (None, std::iter::once_with(mounts).flatten());
        for mount in std::iter::once(PathBuf::from(USUAL_MOUNT)).chain(others) {
            match Self::at(&mount) {
                Ok(tracefs) => return Ok(tracefs),
                Err(error @ TracefsError::Unreadable(_)) => reason = reason.or(Some(error)),
                Err(_) => {}
            }
        }
        Self::mount_privately().map_err(|errno| {
            let known = std::fs::read_to_string("/proc/filesystems")
                .map_or(true, |list| list.contains("tracefs"));
            reason.unwrap_or(if known && errno != Errno::NODEV {
                TracefsError::NotMounted
            } else {
                TracefsError::NotInKernel
            })
        })
    }

    /// Opens the tracefs, or a tree laid out like it, at `mount`.
    pub fn at(mount: &Path) -> Result<Self, TracefsError> {
        let unreadable = || TracefsError::Unreadable(mount.to_owned());
        let tracefs = match open_at(CWD, mount.join("events"), FOLDER) {
            Ok(events) => Self { events, mount: Some(mount.to_owned()) },
            Err(Errno::ACCESS | Errno::PERM) => return Err(unreadable()),
            Err(_) => return Err(TracefsError::NotMounted),
        };
        // `mode=755` opens up the folders, but not the files in them.
        match tracefs.read("header_page") {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(unreadable()),
            _ => Ok(tracefs),
        }
    }

    fn mount_privately() -> Result<Self, Errno> {
        let root = with_room_for_descriptors(|| private_root(MountAttrFlags::MOUNT_ATTR_RDONLY))?;
        Ok(Self { events: open_at(&root, "events", FOLDER)?, mount: None })
    }

    /// Where it is mounted, unless the mount is private.
    pub fn mount(&self) -> Option<&Path> {
        self.mount.as_deref()
    }

    /// The subsystems, such as `sched`, sorted.
    pub fn subsystems(&self) -> Vec<String> {
        self.folders(".")
    }

    /// The tracepoints of a subsystem, sorted.
    pub fn tracepoints(&self, subsystem: &str) -> Vec<String> {
        self.folders(subsystem)
    }

    /// A file under `events`, such as `sched/sched_switch/format` or `header_page`.
    pub fn read(&self, path: &str) -> io::Result<String> {
        let file = open_at(&self.events, path, OFlags::RDONLY | OFlags::CLOEXEC)?;
        let mut bytes = Vec::new();
        File::from(file).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn folders(&self, path: &str) -> Vec<String> {
        let entries = open_at(&self.events, path, FOLDER).and_then(Dir::new);
        let mut names: Vec<String> = (entries.into_iter().flatten().map_while(Result::ok))
            .filter(|entry| matches!(entry.file_type(), FileType::Directory | FileType::Unknown))
            .filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()))
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort();
        names
    }
}

impl TracefsError {
    /// What is wrong.
    pub fn cause(&self) -> String {
        match self {
            Self::NotMounted => "tracefs is not mounted, and this user may not mount it".to_owned(),
            Self::Unreadable(mount) => {
                format!("this user may not read tracefs at {}", mount.display())
            }
            Self::NotInKernel => "this kernel has no tracefs".to_owned(),
        }
    }

    /// What to do about it.
    pub fn cure(&self) -> String {
        let options = format!("gid={},mode=750", rustix::process::getgid().as_raw());
        match self {
            Self::NotMounted if rustix::process::geteuid().is_root() => format!(
                "mount it on the host, and start the container with -v {USUAL_MOUNT}:{USUAL_MOUNT}:ro"
            ),
            Self::NotMounted => {
                format!("run as root, or: sudo mount -t tracefs -o {options} tracefs {USUAL_MOUNT}")
            }
            Self::Unreadable(mount) => {
                format!("run as root, or: sudo mount -o remount,{options} {}", mount.display())
            }
            Self::NotInKernel => {
                "boot a kernel built with CONFIG_FTRACE and CONFIG_EVENT_TRACING".to_owned()
            }
        }
    }

    pub(crate) fn error(&self) -> Error {
        let kind = match self {
            Self::NotInKernel => ErrorKind::Unsupported,
            _ => ErrorKind::PermissionDenied,
        };
        Error::new(kind, self.cause()).cure(self.cure())
    }
}

/// The names of the fields in a tracepoint's `format` file, without those that all tracepoints have.
pub fn field_names(format: &str) -> Vec<&str> {
    let declarations = format
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("field:")?.split(';').next());
    declarations
        .filter_map(|declaration| {
            // The length of an array follows the name, and may hold spaces.
            let array = declaration.strip_suffix(']').and_then(|text| text.rsplit_once('['));
            array.map_or(declaration, |(start, _)| start).rsplit([' ', '*']).next()
        })
        .filter(|name| !name.starts_with("common_"))
        .collect()
}

fn private_root(attributes: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

/// The top folder of a tracefs that is not read-only, where there is a choice.
pub(crate) fn writable_root() -> Result<OwnedFd, Errno> {
    private_root(MountAttrFlags::empty()).or_else(|errno| {
        let open = |mount| rustix::fs::open(mount, FOLDER, Mode::empty()).ok();
        mounts().into_iter().find_map(open).ok_or(errno)
    })
}

fn open_at(folder: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> Result<OwnedFd, Errno> {
    with_room_for_descriptors(|| rustix::fs::openat(&folder, path.as_ref(), flags, Mode::empty()))
}

/// Where this process's mount table has tracefs, also within debugfs.
fn mounts() -> Vec<PathBuf> {
    mounts_in(&std::fs::read("/proc/self/mounts").unwrap_or_default())
}

fn mounts_in(table: &[u8]) -> Vec<PathBuf> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        let path = PathBuf::from(OsString::from_vec(procfs::unescape(fields.next()?, |_| true)));
        match fields.next()? {
            b"tracefs" => Some(path),
            b"debugfs" => Some(path.join("tracing")),
            _ => None,
        }
    };
    table.split(|&byte| byte == b'\n').filter_map(mount).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_any_byte() {
        let table = b"none /a\\040\\011\\134\xff tracefs rw 0 0\nnone /d debugfs rw 0 0\nnone /p proc rw 0 0\n";
        let found = mounts_in(table).into_iter().map(|path| path.into_os_string().into_vec());
        assert_eq!(found.collect::<Vec<_>>(), [&b"/a \t\\\xff"[..], b"/d/tracing"]);
    }

    #[test]
    fn field_names_lose_their_types_and_lengths() {
        let format = "\tfield:int common_pid;\toffset:4;\n\tfield:char comm[4 + 12];\toffset:8;\n\
                      \tfield:__data_loc char[] name;\toffset:24;\n\tfield:const char *buf;\toffset:32;\n";
        assert_eq!(field_names(format), ["comm", "name", "buf"]);
    }
}
