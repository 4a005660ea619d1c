//! Starting the command to measure, and waiting for processes to exit.

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use pyo3::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};
use sampan::{PausedCommand, Target};

use crate::failure::{Failure, Outcome};
use crate::handle::Handle;
use crate::job::wait_for;
use crate::options::Options;

/// A command that has its process, and runs once it is released. The package then reaps it.
#[pyclass(frozen, module = "sampan._sampan")]
pub struct Command {
    paused: Handle<Option<PausedCommand>>,
    pub target: Target,
    #[pyo3(get)]
    pid: u32,
}

#[pymethods]
impl Command {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let mut words = options.each::<OsString>("command")?.into_iter();
        let mut command = std::process::Command::new(words.next().unwrap_or_default());
        command.args(words);
        if let Some(folder) = options.get::<PathBuf>("cwd")? {
            command.current_dir(folder);
        }
        if let Some(variables) = options.get::<Vec<(OsString, OsString)>>("env")? {
            command.env_clear().envs(variables);
        }
        let stream = |name| -> PyResult<Stdio> {
            Ok(options.get(name)?.map_or(Ok(Stdio::inherit()), |fd| duplicate(name, fd))?)
        };
        command.stdin(stream("stdin")?).stdout(stream("stdout")?).stderr(stream("stderr")?);
        undo_pythons_signals(&mut command);
        let paused = py.detach(|| PausedCommand::new(command)).map_err(Failure::from)?;
        let (target, pid) = (paused.target(), paused.pid().get());
        Ok(Self { paused: Handle::new("command", Some(paused)), target, pid })
    }

    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.paused.with(py, |paused| {
            paused.take().map(PausedCommand::release).transpose()?;
            Ok(())
        })
    }

    /// Ends the process if it has not been released.
    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        self.paused.with(py, |paused| {
            *paused = None;
            Ok(())
        })
    }
}

#[allow(unsafe_code)]
fn duplicate(name: &str, fd: RawFd) -> Outcome<Stdio> {
    if fd < 0 {
        return Err(Failure::invalid(format!(
            "{name} cannot be {fd}; give a file or a descriptor"
        )));
    }
    // SAFETY: it is not -1, and is only duplicated, which fails if it is not open.
    let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
    copy.map(Stdio::from).map_err(|error| Failure::io(format_args!("use {fd} as {name}"), error))
}

/// Python ignores SIGPIPE and SIGXFSZ, and `subprocess` restores both. Rust restores only the first.
#[allow(unsafe_code)]
fn undo_pythons_signals(command: &mut std::process::Command) {
    // SAFETY: `signal` is async-signal-safe, and the default action runs no code of ours.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
            Ok(())
        })
    };
}

/// Waits until a process has exited, without reaping it. Says whether it has.
#[pyfunction]
pub fn await_exit(py: Python<'_>, pid: i32, timeout: Option<f64>) -> PyResult<bool> {
    let opened = Pid::from_raw(pid.max(0))
        .map_or(Err(Errno::SRCH), |pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()));
    let process = match opened {
        Ok(process) => process,
        Err(Errno::SRCH) => return Ok(true),
        Err(error) => return Err(Failure::io(format_args!("wait for {pid}"), error).into()),
    };
    let timeout = timeout.map(|time| Duration::try_from_secs_f64(time).unwrap_or_default());
    let exited = wait_for(py, timeout, |slice| {
        let slice = Timespec::try_from(slice).ok();
        let ready =
            rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], slice.as_ref());
        (ready == Ok(1)).then_some(())
    });
    Ok(exited?.is_some())
}
