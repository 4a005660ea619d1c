//! What to measure.

use std::path::PathBuf;
use std::process::{Child, Command};

use crate::{Cpu, Error, ErrorKind, Pid, Result, Tid};

/// The threads, processes or CPUs to measure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(pub(crate) TargetKind);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TargetKind {
    CurrentThread,
    /// A [`PausedCommand`]: events start at its `exec`, which is of this program.
    Command(Pid, String),
    Processes(Vec<Pid>),
    Threads(Vec<Tid>),
    Cgroup(PathBuf),
    Cpus(Vec<Cpu>),
    Everything,
}

impl Target {
    /// The thread that opens the measurement.
    pub fn current_thread() -> Self {
        Self(TargetKind::CurrentThread)
    }

    /// This process, with the threads and children that it starts later.
    pub fn current_process() -> Self {
        Self::process(std::process::id())
    }

    /// A running process, with the threads and children that it starts later.
    pub fn process(pid: impl Into<Pid>) -> Self {
        Self::processes([pid])
    }

    /// Several running processes, with the threads and children that they start later.
    pub fn processes(pids: impl IntoIterator<Item = impl Into<Pid>>) -> Self {
        Self(TargetKind::Processes(distinct(pids)))
    }

    /// One running thread alone.
    pub fn thread(tid: impl Into<Tid>) -> Self {
        Self::threads([tid])
    }

    /// Several running threads alone.
    pub fn threads(tids: impl IntoIterator<Item = impl Into<Tid>>) -> Self {
        Self(TargetKind::Threads(distinct(tids)))
    }

    /// A cgroup and those below it, by its folder or by its name in `/proc/PID/cgroup`. Needs `CAP_PERFMON`.
    pub fn cgroup(name: impl Into<PathBuf>) -> Self {
        Self(TargetKind::Cgroup(name.into()))
    }

    /// Whatever runs on these CPUs. Needs `CAP_PERFMON`.
    pub fn cpus(cpus: impl IntoIterator<Item = impl Into<Cpu>>) -> Self {
        Self(TargetKind::Cpus(distinct(cpus)))
    }

    /// The whole machine. Needs `CAP_PERFMON`.
    pub fn everything() -> Self {
        Self(TargetKind::Everything)
    }
}

/// An id given twice must not be measured twice.
fn distinct<T: Ord>(ids: impl IntoIterator<Item = impl Into<T>>) -> Vec<T> {
    let mut ids: Vec<T> = ids.into_iter().map(Into::into).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// A command that has its process but has not run yet, so that it can be measured from its first instruction.
///
/// Open a measurement on its [`target`](Self::target), then [`release`](Self::release) it. Dropping it instead
/// ends the process without running the command.
///
/// ```
/// let command = sampan::PausedCommand::new(std::process::Command::new("true"))?;
/// let builder = sampan::Counters::builder().events("page-faults").target(command.target());
/// let mut counters = builder.enabled(true).open()?;
/// command.release()?.wait()?;
/// assert!(counters.read()?.value("page-faults") > Some(0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PausedCommand(sampan_event::PausedCommand);

impl PausedCommand {
    /// Makes the process for `command`.
    pub fn new(command: Command) -> Result<Self> {
        Ok(Self(sampan_event::PausedCommand::fork(command)?))
    }

    /// The id of the command's process.
    pub fn pid(&self) -> Pid {
        self.0.pid()
    }

    /// The command, with all its threads and children.
    pub fn target(&self) -> Target {
        Target(TargetKind::Command(self.pid(), self.0.program().to_owned()))
    }

    /// Runs the command.
    pub fn release(self) -> Result<Child> {
        self.0.release()
    }

    /// Runs the command until its libraries are loaded, calls `prepare` before any code of the
    /// program's own has run, and lets it go on. This uses ptrace for that moment.
    ///
    /// It is how to find and watch a variable from the start. If `prepare` fails, the command is killed.
    pub fn release_with<T>(self, prepare: impl FnOnce(Pid) -> Result<T>) -> Result<(Child, T)> {
        let pid = self.pid();
        let (mut child, prepared) =
            self.0.release_with(|| prepare(pid).inspect_err(|_| kill(pid)))?;
        let error = match prepared {
            Some(Ok(prepared)) => return Ok((child, prepared)),
            Some(Err(error)) => error,
            None => Error::new(
                ErrorKind::CommandNotRunnable,
                "the command exited before its libraries were loaded; check that it runs by itself",
            ),
        };
        let _ = child.wait();
        Err(error)
    }
}

fn kill(child: Pid) {
    if let Some(pid) = rustix::process::Pid::from_raw(child.get().cast_signed()) {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }
}
