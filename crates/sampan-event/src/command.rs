//! Starting a command in two steps, so that events are open on it before its first instruction.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{PidfdFlags, Resource};
use sampan_data::Pid;

use crate::ptrace::entry::EntryPointTracer;
use crate::{Error, ErrorKind, Result, describe, interrupt};

/// A forked child that waits before its `exec`. Dropping it ends the child without running the command.
#[derive(Debug)]
pub struct PausedCommand {
    pid: Pid,
    program: String,
    gate: UnixStream,
    /// `Command::spawn` returns only after the `exec`, so it waits on a thread of its own.
    spawner: Option<JoinHandle<io::Result<Child>>>,
    /// The pid that made it. After a fork() the child has no `spawner` thread and shares `gate`, so it must not clean
    /// up.
    owner: u32,
}

impl PausedCommand {
    /// The name or path that it will run.
    pub fn program(&self) -> &str {
        &self.program
    }

    /// Forks the child.
    pub fn fork(mut command: Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        let failed = |error| Error::io(format_args!("start {program:?}"), error);
        let (mut gate, child_end) = UnixStream::pair().map_err(failed)?;
        let our_end = gate.as_raw_fd();
        let descriptor_limit = sampan_files::original_descriptor_limit();
        let wait_at_gate = move || {
            // SAFETY: this is the child's own copy. While it is open, the child cannot notice that we died.
            unsafe { libc::close(our_end) };
            interrupt::restore_in_child();
            if let Some(limit) = descriptor_limit {
                rustix::process::setrlimit(Resource::Nofile, limit)?;
            }
            (&child_end).write_all(&std::process::id().to_ne_bytes())?;
            if (&child_end).read_exact(&mut [0]).is_err() {
                // SAFETY: `_exit` runs none of the parent's exit handlers.
                unsafe { libc::_exit(125) };
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(wait_at_gate) };
        let spawner = std::thread::Builder::new()
            .name("sampan-spawn".into())
            .spawn(move || command.spawn())
            .map_err(failed)?;
        let mut pid = [0; 4];
        let greeted = gate.read_exact(&mut pid);
        let (pid, owner) = (Pid::new(u32::from_ne_bytes(pid)), std::process::id());
        let mut paused = Self { pid, program, gate, spawner: Some(spawner), owner };
        match greeted {
            Ok(()) => Ok(paused),
            Err(closed) => {
                let cause = paused.join().err().unwrap_or(closed);
                Err(Error::io(format_args!("start {:?}", paused.program), cause))
            }
        }
    }

    /// The child's id.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Lets the child run the command, and returns once it does.
    pub fn release(mut self) -> Result<Child> {
        // If the child has been killed, its exit status says so.
        let _ = self.gate.write_all(&[1]);
        self.join().map_err(|error| self.explain(error))
    }

    /// As [`release`](Self::release), but calls `at_entry` while the program stands at its entry
    /// point. There is no result if it exits before that.
    pub fn release_with<T>(mut self, at_entry: impl FnOnce() -> T) -> Result<(Child, Option<T>)> {
        let starting = EntryPointTracer::seize(self.pid)?;
        let _ = self.gate.write_all(&[1]);
        let arrived = starting.run_to_entry();
        let result = arrived.as_ref().is_ok_and(|&arrived| arrived).then(at_entry);
        drop(starting);
        let mut child = self.join().map_err(|error| self.explain(error))?;
        if let Err(error) = arrived {
            // Its entry point may still hold our ptrace breakpoint, so it must not run on.
            let _ = child.kill().and_then(|()| child.wait());
            return Err(Error::io(format_args!("stop {:?} at its start", self.program), error));
        }
        Ok((child, result))
    }

    fn join(&mut self) -> io::Result<Child> {
        self.spawner
            .take()
            .and_then(|spawner| spawner.join().ok())
            .unwrap_or_else(|| Err(io::ErrorKind::Other.into()))
    }

    fn explain(&self, error: io::Error) -> Error {
        let exists = || self.program.contains('/') && Path::new(&self.program).exists();
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let kind =
            if is_missing { ErrorKind::CommandNotFound } else { ErrorKind::CommandNotRunnable };
        let reason = match is_missing {
            true if exists() => {
                "its interpreter is missing; check its #! line or its loader".into()
            }
            true => "no such command; check its spelling and PATH".into(),
            false => format!("{}; check that it is an executable file", describe(&error)),
        };
        Error::new(kind, format!("cannot run {:?}: {reason}", self.program)).caused_by(error)
    }
}

impl Drop for PausedCommand {
    fn drop(&mut self) {
        if self.owner != std::process::id() {
            std::mem::forget(self.spawner.take());
        } else if self.spawner.is_some() {
            let _ = self.gate.shutdown(std::net::Shutdown::Both);
            let _ = self.join().and_then(|mut child| child.wait());
        }
    }
}

/// A pidfd, which becomes readable when every thread of the process has exited.
pub fn open_pidfd(pid: Pid) -> io::Result<OwnedFd> {
    let pid = i32::try_from(pid.get()).ok().and_then(rustix::process::Pid::from_raw);
    let pid = pid.ok_or(rustix::io::Errno::SRCH)?;
    let open = || rustix::process::pidfd_open(pid, PidfdFlags::empty());
    Ok(sampan_files::with_room_for_descriptors(open)?)
}

/// The CPU time, in user space and in the kernel, of the children that have been waited for.
pub fn children_cpu_time() -> (Duration, Duration) {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (time(usage.ru_utime), time(usage.ru_stime))
}
