//! A cgroup that holds only what a test puts in it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::lack;

/// A new version 2 cgroup below the test's own. Dropping it kills its processes and removes it.
#[derive(Debug)]
pub struct Cgroup {
    path: PathBuf,
    name: String,
}

impl Cgroup {
    /// Skips the test where it may not make one, or fails it if `CI=true`.
    pub fn create() -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").expect("/proc");
        let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup2", ..] => Some(Path::new(folder)),
            _ => None,
        });
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = groups.lines().find_map(|line| line.strip_prefix("0::/"));
        let Some((mount, own)) = mount.zip(own) else { lack("cgroup2 is not mounted") };

        let path = match tempfile::Builder::new().prefix("sampan-test-").tempdir_in(mount.join(own))
        {
            Ok(folder) => folder.keep(),
            Err(error) => lack(format!("cannot make a cgroup: {error}")),
        };
        let name = path.strip_prefix(mount).expect("a path in the mount").display().to_string();
        Self { path, name }
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its path from the root of the hierarchy, as `-G` takes it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Moves a process in.
    pub fn add(&self, pid: u32) {
        fs::write(self.path.join("cgroup.procs"), pid.to_string()).expect("a live process");
    }

    /// A command that enters the cgroup and then becomes `program`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]);
        command.arg(&self.path).arg(program);
        command
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // Linux 5.10 has no cgroup.kill, but there a test's children die by their own guards.
        let _ = fs::write(self.path.join("cgroup.kill"), "1");
        for _ in 0..200 {
            if fs::remove_dir(&self.path).is_ok() || !self.path.exists() {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}
