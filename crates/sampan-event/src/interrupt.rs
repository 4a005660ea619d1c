//! Handlers for the signals that ask the `sampan` command to finish or to save. The library never installs them. They
//! are here because sigaction() needs `unsafe`, and a forked command must undo them before its exec().

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};

use rustix::process::Signal;

use crate::Waker;

static WAKER: OnceLock<Waker> = OnceLock::new();
/// The latest signal: its number, negative if the terminal sent it.
static PENDING: AtomicI32 = AtomicI32::new(0);
static SAVE_REQUESTED: AtomicBool = AtomicBool::new(false);
/// A bit for each signal that was ignored before we handled it, and for each that was not.
static WAS_IGNORED: AtomicU64 = AtomicU64::new(0);
static WAS_DEFAULT: AtomicU64 = AtomicU64::new(0);

/// A request to finish.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt {
    /// The signal that arrived.
    pub signal: Signal,
    /// The terminal sent it to the whole process group, so a command that we started has it too.
    pub from_terminal: bool,
}

/// Readable while an interrupt waits to be taken.
#[derive(Clone, Copy, Debug)]
pub struct Interrupts(&'static Waker);

impl Interrupts {
    /// Catches SIGINT, SIGTERM and SIGHUP from now on, and makes passing the file size limit a plain error.
    pub fn catch() -> io::Result<Self> {
        let fresh = Waker::new()?;
        let waker = WAKER.get_or_init(|| fresh);
        let handler = on_signal as *const () as libc::sighandler_t;
        // A shell starts background jobs with SIGINT ignored, yet scripts stop a recording with it.
        replace(libc::SIGINT, handler);
        replace(libc::SIGTERM, handler);
        if replace(libc::SIGHUP, handler) == libc::SIG_IGN {
            set_action(libc::SIGHUP, libc::SIG_IGN);
        }
        // Ctrl-\ is meant for the command: Java, for one, prints its threads and goes on.
        replace(libc::SIGQUIT, libc::SIG_IGN);
        replace(libc::SIGXFSZ, libc::SIG_IGN);
        // With SIGCHLD set to SIG_IGN, the kernel would reap the command and discard its exit status.
        replace(libc::SIGCHLD, libc::SIG_DFL);
        Ok(Self(waker))
    }

    /// The interrupt that arrived since the last call, if any.
    pub fn take(self) -> Option<Interrupt> {
        self.0.clear();
        let pending = PENDING.swap(0, Ordering::SeqCst);
        Some(Interrupt {
            signal: Signal::from_named_raw(pending.abs())?,
            from_terminal: pending < 0,
        })
    }
}

impl AsFd for Interrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Takes SIGUSR2 as a request to save, from now on.
pub fn catch_save_requests() {
    extern "C" fn on_request(_: libc::c_int) {
        SAVE_REQUESTED.store(true, Ordering::SeqCst);
    }
    replace(libc::SIGUSR2, on_request as *const () as libc::sighandler_t);
}

/// Whether such a request has arrived since the last call.
pub fn take_save_request() -> bool {
    SAVE_REQUESTED.swap(false, Ordering::SeqCst)
}

extern "C" fn on_signal(signal: libc::c_int, info: &libc::siginfo_t, _context: *mut libc::c_void) {
    let from_terminal = signal == libc::SIGINT && info.si_code == libc::SI_KERNEL;
    PENDING.store(if from_terminal { -signal } else { signal }, Ordering::SeqCst);
    if let Some(waker) = WAKER.get() {
        waker.wake();
    }
}

/// Sets a signal's action, and remembers the first one that it had for [`restore_in_child`].
fn replace(signal: libc::c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    let old = set_action(signal, action);
    let known = WAS_IGNORED.load(Ordering::SeqCst) | WAS_DEFAULT.load(Ordering::SeqCst);
    let bits = if old == libc::SIG_IGN { &WAS_IGNORED } else { &WAS_DEFAULT };
    bits.fetch_or((1 << signal) & !known, Ordering::SeqCst);
    old
}

fn set_action(signal: libc::c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and our handlers only store an atomic and write to a descriptor.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        new.sa_sigaction = action;
        new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &new, &mut old);
        old.sa_sigaction
    }
}

/// Gives a forked child the signal actions that it would have had without us.
pub(crate) fn restore_in_child() {
    for (bits, action) in [(&WAS_IGNORED, libc::SIG_IGN), (&WAS_DEFAULT, libc::SIG_DFL)] {
        let bits = bits.load(Ordering::SeqCst);
        for signal in (1..32).filter(|signal| bits & (1 << signal) != 0) {
            set_action(signal, action);
        }
    }
}
