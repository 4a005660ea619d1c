//! The signals that a thread blocks.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use libc::{c_int, sigset_t};
use sampan_data::Tid;

use crate::thread;

/// The signals by which the kernel reports a thread's own faults. Blocked, they would kill the process.
pub(super) const FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

thread_local! {
    static UNBLOCKED: RefCell<Vec<Weak<Unblocked>>> = const { RefCell::new(Vec::new()) };
}

/// A signal that a thread had blocked. It is blocked again when the last holder lets go, if that is on the thread.
#[derive(Debug)]
pub struct Unblocked {
    thread: Tid,
    signal: c_int,
}

impl Unblocked {
    /// Lets `signal` reach the calling thread. Gives `None` if there is nothing to undo.
    pub fn here(signal: c_int) -> Option<Arc<Self>> {
        let was_blocked = has(&change(libc::SIG_UNBLOCK, &only(&[signal])), signal);
        let share = |known: &RefCell<Vec<Weak<Self>>>| {
            let mut known = known.borrow_mut();
            known.retain(|earlier| earlier.strong_count() > 0);
            let earlier = known.iter().filter_map(Weak::upgrade).find(|it| it.signal == signal);
            earlier.or_else(|| {
                let fresh =
                    was_blocked.then(|| Arc::new(Self { thread: thread::current(), signal }))?;
                known.push(Arc::downgrade(&fresh));
                Some(fresh)
            })
        };
        UNBLOCKED.try_with(share).ok().flatten()
    }
}

impl Drop for Unblocked {
    fn drop(&mut self) {
        if self.thread == thread::current() {
            change(libc::SIG_BLOCK, &only(&[self.signal]));
        }
    }
}

/// Runs `work` with signals blocked. A thread that it starts keeps them so, and takes none meant for the host.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let before = change(libc::SIG_BLOCK, &all_but_faults());
    let result = work();
    change(libc::SIG_SETMASK, &before);
    result
}

pub(super) fn is_blocked(signal: c_int) -> bool {
    has(&change(libc::SIG_BLOCK, &only(&[])), signal)
}

pub(super) fn all_but_faults() -> sigset_t {
    let mut set = only(&[]);
    // SAFETY: the calls write only to the set.
    unsafe {
        libc::sigfillset(&mut set);
        for signal in FAULTS {
            libc::sigdelset(&mut set, signal);
        }
    }
    set
}

fn only(signals: &[c_int]) -> sigset_t {
    // SAFETY: all zeros is the empty set, and the call writes only to it.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn has(set: &sigset_t, signal: c_int) -> bool {
    // SAFETY: the call only reads the set.
    unsafe { libc::sigismember(set, signal) == 1 }
}

/// Gives the mask as it was.
fn change(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = only(&[]);
    // SAFETY: the call reads one set and writes the other.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}
