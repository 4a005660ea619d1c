//! What `/proc` tells of a process that bears on finding its files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use sampan_data::Pid;
use sampan_event::procfs;
use sampan_files::{Root, User, View};

/// The roots in use, by mount namespace and by the device and inode of their top folder, so that
/// all the processes of a container share two descriptors.
static ROOTS: Mutex<Vec<([u64; 3], Weak<Root>)>> = Mutex::new(Vec::new());

/// A living process whose `/proc` files we may read.
pub(super) struct Process {
    /// The `/proc` folder of one of its living threads. The leader's is empty once that has exited.
    pub folder: PathBuf,
    pub view: View,
    /// Its id in its own pid namespace.
    pub inner_pid: Pid,
}

impl Process {
    pub fn find(pid: Pid) -> Option<Self> {
        Self::through(pid.get()).or_else(|| {
            procfs::threads(pid).ok()?.into_iter().find_map(|tid| Self::through(tid.get()))
        })
    }

    fn through(thread: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{thread}"));
        let root = root_of(&folder)?;
        let status = procfs::read(&format!("/proc/{thread}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse::<u32>().ok())
        };
        // The last of the four ids is the one that file access goes by.
        let groups = numbers("Groups:").chain(numbers("Gid:").next_back()).collect();
        let user = User { uid: numbers("Uid:").next_back()?, groups };
        let inner_pid = numbers("Tgid:").chain(numbers("NStgid:")).next_back()?.into();
        Some(Process { folder, view: View { root, user }, inner_pid })
    }

    /// Whether its `CLOCK_MONOTONIC` is ours, which a time namespace may shift.
    pub fn has_our_clock(&self) -> bool {
        let offsets = |folder: &Path| std::fs::read(folder.join("timens_offsets")).ok();
        offsets(&self.folder).is_none_or(|its| Some(its) == offsets("/proc/self".as_ref()))
    }

    /// How long after boot it started, rounded down to a clock tick.
    pub fn start(pid: Pid) -> Option<Duration> {
        Some(procfs::thread_stat(pid, pid.main_thread())?.start)
    }
}

/// The time of day at which `clock` showed `reading`.
pub(super) fn time_of_day(clock: ClockId, reading: Duration) -> Option<SystemTime> {
    let age = Duration::try_from(clock_gettime(clock)).ok()?.checked_sub(reading)?;
    SystemTime::now().checked_sub(age)
}

/// The roots of the processes seen so far whose binaries are still in use.
pub(super) fn known_roots() -> Vec<Arc<Root>> {
    let roots = crate::lock::lock(&ROOTS);
    roots.iter().rev().filter_map(|(_, root)| root.upgrade()).collect()
}

fn root_of(process: &Path) -> Option<Arc<Root>> {
    let (folder, namespace) = (process.join("root"), process.join("ns/mnt"));
    let identify = || {
        let top = folder.metadata().ok()?;
        Some([namespace.metadata().map_or(0, |namespace| namespace.ino()), top.dev(), top.ino()])
    };
    let key = identify()?;
    let mut roots = crate::lock::lock(&ROOTS);
    roots.retain(|(_, root)| root.strong_count() > 0);
    let known = roots.iter().find(|(known, _)| *known == key);
    known.and_then(|(_, root)| root.upgrade()).or_else(|| {
        let root = Arc::new(Root::open(&folder, Some(&namespace))?);
        // The process may have moved to another root in between.
        if identify() == Some(key) {
            roots.push((key, Arc::downgrade(&root)));
        }
        Some(root)
    })
}
