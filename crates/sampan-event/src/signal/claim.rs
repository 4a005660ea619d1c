//! Installs our handler on a signal that the host program does not use, and restores the old `sigaction` afterwards.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::c_int;

use super::{handler, mask};
use crate::fork::{Generation, PerProcess};
use crate::{Error, ErrorKind, Result};

/// Programs count their real-time signals from the lowest, and Java and valgrind take some of the highest three.
const LEFT_AT_THE_TOP: c_int = 3;

/// For each signal that we handle, the number of claims and the action that it had.
type Taken = BTreeMap<c_int, (usize, libc::sigaction)>;

static TAKEN: PerProcess<Mutex<Taken>> = PerProcess::new();

/// Keeps our handler on a signal. Drop it only once no event sends the signal any more.
#[derive(Debug)]
pub struct Claim {
    signal: c_int,
    /// When the queue of real-time signals is full the kernel sends SIGIO instead, which by default kills.
    holds_sigio: bool,
    generation: Generation,
}

impl Claim {
    /// Takes a real-time signal that has no handler, or shares the one that we have.
    pub fn real_time() -> Result<Self> {
        let mut taken = taken();
        let free = (libc::SIGRTMIN()..=libc::SIGRTMAX() - LEFT_AT_THE_TOP)
            .rev()
            .filter(|&signal| is_ours(signal) || action(signal).sa_sigaction == libc::SIG_DFL);
        // A signal that is blocked may be in use all the same, through `sigwait` or a descriptor.
        let is_read = signalfd_test();
        let signal = free.min_by_key(|&it| (!is_ours(it), is_read(it), mask::is_blocked(it)));
        let message = "cannot set a hook: every real-time signal is in use; choose another signal";
        Ok(Self::take(signal.ok_or_else(|| Error::new(ErrorKind::Exhausted, message))?, &mut taken))
    }

    /// Takes SIGURG or SIGWINCH, which are ignored by default, if one is free. A pending signal outlives `exec` and its
    /// handler does not, so any other could end the new program.
    pub fn harmless() -> Result<Self> {
        let is_read = signalfd_test();
        let free = [libc::SIGURG, libc::SIGWINCH].into_iter().filter(|&signal| !is_read(signal));
        free.filter_map(|signal| Self::of(signal).ok()).next().ok_or_else(|| {
            let message = "cannot set a hook on events in the kernel: SIGURG and SIGWINCH are in \
                           use, and any other signal could end the process at its next exec; choose \
                           one if it never calls exec";
            Error::new(ErrorKind::Exhausted, message)
        })
    }

    /// Takes this signal, unless someone else handles it.
    pub fn of(signal: c_int) -> Result<Self> {
        let refuse = |kind, reason: &str| {
            let message = format!("cannot use signal {signal}: {reason}; choose another, or none");
            Err(Error::new(kind, message))
        };
        // Giving a signal back ignores it for a moment, and an ignored SIGCHLD discards exit statuses.
        let reserved = [libc::SIGKILL, libc::SIGSTOP, libc::SIGCONT, libc::SIGABRT, libc::SIGCHLD];
        if !(1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).any(|known| known == signal) {
            return refuse(ErrorKind::InvalidInput, "programs have no such signal");
        }
        if reserved.contains(&signal) || mask::FAULTS.contains(&signal) {
            return refuse(ErrorKind::InvalidInput, "the system needs it");
        }
        let mut taken = taken();
        if !is_ours(signal) && !matches!(action(signal).sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
        {
            return refuse(ErrorKind::Exhausted, "it has a handler already");
        }
        Ok(Self::take(signal, &mut taken))
    }

    /// The signal's number.
    pub fn signal(&self) -> c_int {
        self.signal
    }

    fn take(signal: c_int, taken: &mut Taken) -> Self {
        let holds_sigio = signal >= libc::SIGRTMIN()
            && (is_ours(libc::SIGIO) || action(libc::SIGIO).sa_sigaction == libc::SIG_DFL);
        let claim = Self { signal, holds_sigio, generation: Generation::current() };
        for signal in claim.signals() {
            let was_ours = is_ours(signal);
            let mut ours = plain(handler::address());
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            // So that no other handler interrupts ours, and perhaps never returns to it.
            ours.sa_mask = mask::all_but_faults();
            let before = replace(signal, Some(&ours));
            // A forked child has our handler, but no record of what came before.
            let before = if was_ours { plain(libc::SIG_DFL) } else { before };
            taken.entry(signal).or_insert((0, before)).0 += 1;
        }
        claim
    }

    fn signals(&self) -> impl Iterator<Item = c_int> {
        std::iter::once(self.signal).chain(self.holds_sigio.then_some(libc::SIGIO))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.generation.is_current() {
            return;
        }
        let mut taken = taken();
        for signal in self.signals() {
            taken.entry(signal).and_modify(|(claims, _)| *claims -= 1);
            let Some(&(0, before)) = taken.get(&signal) else { continue };
            taken.remove(&signal);
            // A handler that the host has set since then stays.
            if is_ours(signal) {
                // Ignoring a signal discards it on every thread where it is pending.
                replace(signal, Some(&plain(libc::SIG_IGN)));
                replace(signal, Some(&before));
            }
        }
    }
}

fn taken() -> MutexGuard<'static, Taken> {
    TAKEN.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a test of whether a signal is blocked so that a `signalfd` can read it. That lists our descriptors at most once.
fn signalfd_test() -> impl Fn(c_int) -> bool {
    let signals = |descriptor: std::fs::DirEntry| {
        let info = std::fs::read_to_string(descriptor.path()).ok()?;
        let mask = info.lines().find_map(|line| line.strip_prefix("sigmask:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    };
    let read = LazyCell::new(move || {
        let descriptors = std::fs::read_dir("/proc/thread-self/fdinfo").into_iter().flatten();
        descriptors.flatten().filter_map(signals).fold(0, |all, signals| all | signals)
    });
    move |signal| mask::is_blocked(signal) && *read >> (signal - 1) & 1 != 0
}

fn is_ours(signal: c_int) -> bool {
    action(signal).sa_sigaction == handler::address()
}

fn action(signal: c_int) -> libc::sigaction {
    replace(signal, None)
}

fn plain(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = handler;
    action
}

/// Gives the action as it was.
fn replace(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut before = plain(libc::SIG_DFL);
    // SAFETY: the new action is our handler, none, or one that the signal has had before.
    unsafe { libc::sigaction(signal, new.map_or(std::ptr::null(), |new| new), &mut before) };
    before
}
