//! One run of a measurement: starts the command, if any, and decides when measuring is over.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Signal, pidfd_send_signal};
use sampan::internal::os::interrupt::Interrupts;
use sampan::internal::os::{first_readable, open_pidfd, procfs};
use sampan::{OwnCgroup, PausedCommand, Pid, Target, Tid};

use crate::failure::{Failure, Outcome};
use crate::target::{TargetArguments, all_ids};
use crate::terminal::say;

/// How long a signalled command may take to exit before we take the next step.
const GRACE: Duration = Duration::from_secs(1);
/// Before Linux 6.9 (`PIDFD_THREAD`) a pidfd cannot watch a single thread, so /proc is polled this often.
const THREAD_CHECK: Duration = Duration::from_millis(250);

/// What [`Run::wait`] woke for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    /// The delay has passed: start measuring.
    Begin,
    /// The caller's time has come, or its descriptor is readable.
    Tick,
    /// Stop measuring.
    End,
}

/// Use it in this order: `prepare`, open the measurement on `target`, `start`, `wait` until the end, stop the
/// measurement, `finish`. Dropping it early ends the command.
pub(crate) struct Run {
    arguments: TargetArguments,
    target: Target,
    interrupts: Interrupts,
    interrupted: bool,
    paused: Option<PausedCommand>,
    command: Option<(Child, OwnedFd)>,
    /// The attached processes and threads that still live.
    processes: Vec<OwnedFd>,
    threads: Vec<(Pid, Tid)>,
    begin: Option<Instant>,
    end: Option<Instant>,
    /// It is removed last, when the command has gone.
    _cgroup: Option<OwnCgroup>,
}

impl Run {
    pub(crate) fn prepare(arguments: &TargetArguments) -> Outcome<Self> {
        Self::prepare_with(arguments, Box::new(|_| {}))
    }

    /// As [`prepare`](Self::prepare), for a measurement that writes `recording`.
    pub(crate) fn prepare_recording(
        arguments: &TargetArguments,
        recording: &Path,
    ) -> Outcome<Self> {
        let redirect = |command: &mut Command| {
            if recording.as_os_str() == "-" {
                // Its output would land in the middle of the recording.
                command.stdout(std::io::stderr());
            }
        };
        Self::prepare_with(arguments, Box::new(redirect))
    }

    /// As [`prepare`](Self::prepare), and `configure` can change how the command is run.
    pub(crate) fn prepare_with(
        arguments: &TargetArguments,
        configure: Box<dyn FnOnce(&mut Command) + '_>,
    ) -> Outcome<Self> {
        let named = arguments.named_target()?;
        let interrupts =
            Interrupts::catch().map_err(|error| Failure::io("catch signals", error))?;
        let paused = arguments.command.split_first().map(|(program, rest)| {
            let mut command = Command::new(program);
            configure(command.args(rest));
            PausedCommand::new(command)
        });
        let paused = paused.transpose()?;
        let to_move = paused.as_ref().filter(|_| arguments.own_cgroup);
        let cgroup = to_move.map(|paused| OwnCgroup::holding(paused.pid())).transpose()?;
        let named = named.or_else(|| cgroup.as_ref().map(OwnCgroup::target));
        let target = named.or_else(|| paused.as_ref().map(PausedCommand::target)).ok_or_else(|| {
            Failure::wrong_call("nothing to measure; give a command after --, or one of -p PID, -t TID, -G CGROUP, -C CPUS and -a")
        })?;
        let (mut processes, mut threads) = (Vec::new(), Vec::new());
        for id in all_ids(&arguments.pid) {
            processes.extend(open_pidfd(procfs::process_of(Tid::new(id))?).ok());
        }
        for tid in all_ids(&arguments.tid).map(Tid::new) {
            threads.push((procfs::process_of(tid)?, tid));
        }
        Ok(Self {
            arguments: arguments.clone(),
            target,
            interrupts,
            interrupted: false,
            paused,
            command: None,
            processes,
            threads,
            begin: None,
            end: None,
            _cgroup: cgroup,
        })
    }

    pub(crate) fn target(&self) -> Target {
        self.target.clone()
    }

    /// Whether the measurement must be opened disabled, and started at [`Wake::Begin`].
    pub(crate) fn is_delayed(&self) -> bool {
        self.arguments.delay.is_some_and(|delay| !delay.is_zero())
    }

    /// Whether a signal asked us to finish.
    pub(crate) fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    /// Lets the command run, and starts the clock.
    pub(crate) fn start(&mut self) -> Outcome<()> {
        if let Some(paused) = self.paused.take() {
            let exited = open_pidfd(paused.pid())
                .map_err(|error| Failure::io("watch the command", error))?;
            self.command = Some((paused.release()?, exited));
        }
        let begin = Instant::now() + self.arguments.delay.unwrap_or_default();
        self.begin = self.is_delayed().then_some(begin);
        self.end = self.arguments.duration.map(|duration| begin + duration);
        Ok(())
    }

    /// Waits out the delay, and says whether there is still something to measure.
    pub(crate) fn begins(&mut self) -> bool {
        !self.is_delayed() || self.wait(None, None) == Wake::Begin
    }

    /// Starts a run whose measurement needs the variables of one process, and opens it with `open`:
    /// after the delay or, without one, once a command has loaded its libraries.
    pub(crate) fn start_in_process<T>(
        &mut self,
        open: impl FnOnce(Pid) -> sampan::Result<T>,
    ) -> Outcome<Option<T>> {
        let named = all_ids(&self.arguments.pid).chain(all_ids(&self.arguments.tid));
        let named = named.map(|id| procfs::process_of(Tid::new(id)));
        let mut pids = named.collect::<Result<Vec<_>, _>>()?;
        pids.dedup();
        let is_command = self.arguments.named_target()?.is_none();
        pids.extend(self.paused.as_ref().filter(|_| is_command).map(PausedCommand::pid));
        let [pid] = pids[..] else {
            return Err(Failure::wrong_call(
                "a variable belongs to one process; give a command after --, -p PID or -t TID",
            ));
        };
        if self.is_delayed() {
            self.start()?;
            return Ok(self.begins().then(|| open(pid)).transpose()?);
        }
        let opened = match self.paused.take_if(|_| is_command) {
            Some(paused) => {
                let exited =
                    open_pidfd(pid).map_err(|error| Failure::io("watch the command", error))?;
                let (child, opened) = paused.release_with(open)?;
                self.command = Some((child, exited));
                opened
            }
            None => open(pid)?,
        };
        self.start().map(|()| Some(opened))
    }

    /// Sleeps until measuring must begin or end, `tick` comes, or `also` is readable.
    pub(crate) fn wait(&mut self, tick: Option<Instant>, also: Option<BorrowedFd<'_>>) -> Wake {
        loop {
            let now = Instant::now();
            if self.take_interrupt() {
                // Most commands die of the same signal at once, and their last moments belong in the result.
                self.command_exits_within(GRACE);
                return Wake::End;
            }
            if self.begin.take_if(|begin| *begin <= now).is_some() {
                // A late start does not shorten the measurement.
                self.end = self.arguments.duration.map(|duration| now + duration);
                return Wake::Begin;
            }
            if self.end.is_some_and(|end| end <= now) || self.target_is_gone() {
                return Wake::End;
            }
            if tick.is_some_and(|tick| tick <= now) {
                return Wake::Tick;
            }
            let check =
                (self.command.is_none() && !self.threads.is_empty()).then(|| now + THREAD_CHECK);
            let next = [self.begin, self.end, tick, check].into_iter().flatten().min();
            let exits = self.command.as_ref().map(|(_, exited)| exited).or(self.processes.last());
            let mut fds = vec![self.interrupts.as_fd()];
            fds.extend(exits.map(OwnedFd::as_fd).into_iter().chain(also));
            if first_readable(&fds, next.map(|next| next - now)) == Some(fds.len() - 1)
                && also.is_some()
            {
                return Wake::Tick;
            }
        }
    }

    /// Ends a command that still runs, and gives the exit status of the whole call.
    pub(crate) fn finish(mut self) -> Outcome {
        let out_of_time = self.end_command() && !self.interrupted;
        let Some((mut child, _)) = self.command.take() else { return Ok(0) };
        let status = child.wait().map_err(|error| Failure::io("wait for the command", error))?;
        Ok(match status.signal() {
            // That we ended it, as `--duration` asked, is no failure of the command's.
            Some(signal) if out_of_time && signal == Signal::TERM.as_raw() => 0,
            Some(signal) => 128 + signal as u8,
            None => status.code().unwrap_or_default() as u8,
        })
    }

    /// Ends a run whose output has failed. A command may be doing real work, so it runs to its end, unless the
    /// failure is EPIPE, which ends it as in any pipeline.
    pub(crate) fn abandon(mut self, failure: Failure) -> Failure {
        if !failure.is_closed_pipe() {
            self.await_command();
        }
        failure.after(&self.finish())
    }

    /// Waits until the command, if there is one, exits or must be ended.
    pub(crate) fn await_command(&mut self) {
        while self.command.is_some() && !self.interrupted && self.wait(None, None) != Wake::End {}
    }

    fn take_interrupt(&mut self) -> bool {
        let Some(interrupt) = self.interrupts.take() else { return false };
        if !interrupt.from_terminal {
            self.signal_command(interrupt.signal);
        }
        self.interrupted = true;
        true
    }

    fn target_is_gone(&mut self) -> bool {
        if self.command.is_some() {
            return self.command_exits_within(Duration::ZERO);
        }
        while self.processes.pop_if(|pidfd| exits_within(pidfd, Duration::ZERO)).is_some() {}
        let has_exited = |&mut (pid, tid): &mut (Pid, Tid)| {
            procfs::thread_stat(pid, tid).is_none_or(|stat| stat.state == 'Z')
        };
        while self.threads.pop_if(has_exited).is_some() {}
        let attached = !self.arguments.pid.is_empty() || !self.arguments.tid.is_empty();
        attached && self.processes.is_empty() && self.threads.is_empty()
    }

    fn command_exits_within(&self, time: Duration) -> bool {
        self.command.as_ref().is_none_or(|(_, pidfd)| exits_within(pidfd, time))
    }

    fn signal_command(&self, signal: Signal) {
        if let Some((_, exited)) = &self.command {
            let _ = pidfd_send_signal(exited, signal);
        }
    }

    /// Asks the command to exit and waits for it. Says whether it was still running.
    fn end_command(&mut self) -> bool {
        if self.command_exits_within(Duration::ZERO) {
            return false;
        }
        self.signal_command(Signal::TERM);
        if !self.command_exits_within(GRACE) {
            say("waiting for the command to exit; press Ctrl-C to kill it");
        }
        while !self.command_exits_within(GRACE / 10) {
            if self.interrupts.take().is_some() {
                self.signal_command(Signal::KILL);
            }
        }
        true
    }
}

fn exits_within(pidfd: &OwnedFd, time: Duration) -> bool {
    first_readable(&[pidfd.as_fd()], Some(time)).is_some()
}

impl Drop for Run {
    fn drop(&mut self) {
        self.end_command();
    }
}
