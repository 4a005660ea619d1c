//! A cgroup made for one measurement.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use sampan_event::cgroup::{self, Cgroup};

use crate::{Pid, Result, Target};

const PREFIX: &str = "sampan-";
/// An exiting process cannot be moved, and holds the cgroup for a moment.
const REMOVAL_TRIES: u32 = 200;

/// A fresh cgroup below this process's own. Dropping it moves whatever still runs there back, and removes it.
///
/// Events on a thread start each new thread with a whole period, so they miss threads that are shorter than that.
/// Events on a cgroup do not. They need `CAP_PERFMON`, and the program can see that it has been moved.
#[derive(Debug)]
pub struct OwnCgroup {
    path: PathBuf,
}

impl OwnCgroup {
    /// Makes the cgroup and moves a process into it, usually that of a [`PausedCommand`](crate::PausedCommand).
    pub fn holding(pid: Pid) -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let parent = cgroup::own_folder()?;
        remove_abandoned(&parent);
        let path = parent.join(format!(
            "{PREFIX}{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        ));
        let refused = |error| {
            let error =
                crate::Error::io(format_args!("make a cgroup in {}", parent.display()), error);
            error.cure("run as root, where the cgroup file system may be written")
        };
        std::fs::create_dir(&path).map_err(refused)?;
        let own = Self { path };
        enter(&own.path, pid).map_err(refused)?;
        Ok(own)
    }

    /// All that runs in it.
    pub fn target(&self) -> Target {
        Target::cgroup(&self.path)
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let (Some(parent), Ok(cgroup)) = (self.path.parent(), Cgroup::open(&self.path)) else {
            return;
        };
        for _ in 0..REMOVAL_TRIES {
            cgroup.processes().into_iter().for_each(|pid| _ = enter(parent, pid));
            if remove(&self.path).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn enter(folder: &Path, pid: Pid) -> std::io::Result<()> {
    std::fs::write(folder.join("cgroup.procs"), pid.to_string())
}

/// The kernel removes only a cgroup that is empty.
fn remove(folder: &Path) -> std::io::Result<()> {
    let below = folder
        .read_dir()?
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    below.map(|entry| entry.path()).try_for_each(|inner| remove(&inner))?;
    std::fs::remove_dir(folder)
}

/// Removes the empty cgroups that killed sampan processes have left behind.
fn remove_abandoned(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let maker = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split_once('-')?.0.parse::<u32>().ok());
        if maker.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            let _ = std::fs::remove_dir(entry.path());
        }
    }
}
