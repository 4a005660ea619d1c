//! Holds a new program at its entry point: its libraries are loaded, and none of its own code has run.

use std::io;

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions};
use sampan_data::{Arch, Pid};

use super::tracee::{Tracee, explain};
use crate::{Result, procfs};

/// `int3` or `brk #0`, and the bits of a word that it replaces.
const TRAP: (u64, u64) =
    if matches!(Arch::HOST, Arch::X86_64) { (0xcc, 0xff) } else { (0xd420_0000, 0xffff_ffff) };

/// Traces a child up to its entry point (`AT_ENTRY`). Dropping it sends `PTRACE_DETACH`, and the child runs on.
pub(crate) struct EntryPointTracer(Tracee, Pid);

impl EntryPointTracer {
    /// Starts to trace a child that has yet to call `exec`.
    pub fn seize(pid: Pid) -> Result<Self> {
        let tid = pid.main_thread();
        match Tracee::seize(tid, libc::PTRACE_O_TRACEEXEC) {
            Ok(tracee) => Ok(Self(tracee, pid)),
            Err(error) => Err(explain(format_args!("stop the command at its start"), tid, error)),
        }
    }

    /// Runs the child to its entry point, and says whether it lived to get there.
    pub fn run_to_entry(&self) -> io::Result<bool> {
        let Self(tracee, pid) = *self;
        let mut trap = None;
        while self.stops()? {
            let (signal, mut registers) = (tracee.signal()?, tracee.registers()?);
            let entry = entry_point(pid).filter(|_| registers.is_64_bit());
            match (trap, entry) {
                // x86 reports the address after the trap.
                (Some((entry, word)), _)
                    if signal == libc::SIGTRAP && registers.ip().wrapping_sub(entry) <= 1 =>
                {
                    tracee.poke(entry, word)?;
                    registers.set_ip(entry);
                    tracee.set_registers(registers)?;
                    // If we were killed during this stop, the child would get the SIGTRAP and die. So move it to a
                    // PTRACE_INTERRUPT stop, which has no signal.
                    tracee.interrupt().and_then(|()| tracee.resume(0))?;
                    return self.stops();
                }
                _ if signal != 0 => {}
                (None, Some(entry)) => {
                    let word = tracee.peek(entry)?;
                    tracee.poke(entry, word & !TRAP.1 | TRAP.0)?;
                    trap = Some((entry, word));
                }
                // A 32-bit program gets no breakpoint. It is held at its exec(), before its libraries are loaded.
                (None, None) => return Ok(true),
                _ => {}
            }
            tracee.resume(signal)?;
        }
        Ok(false)
    }

    /// Waits, and says whether the child stopped rather than exited. `WNOWAIT` leaves its exit status for `Child::wait`.
    fn stops(&self) -> io::Result<bool> {
        let pid = rustix::process::Pid::from_raw(self.1.get().cast_signed()).ok_or(Errno::SRCH)?;
        let options = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        match rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options)) {
            // After a failed exec(), the thread in `Command::spawn` has reaped the child.
            Err(Errno::CHILD) => Ok(false),
            status => Ok(status?.is_some_and(|it| it.trapped() || it.stopped())),
        }
    }
}

impl Drop for EntryPointTracer {
    fn drop(&mut self) {
        let _ = self.0.detach(0);
    }
}

fn entry_point(pid: Pid) -> Option<u64> {
    let vector = procfs::read(&format!("/proc/{pid}/auxv")).ok()?;
    let words: Vec<u64> = vector.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    words.as_chunks().0.iter().find_map(|&[key, value]| (key == libc::AT_ENTRY).then_some(value))
}
