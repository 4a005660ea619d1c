//! `Notifier`, and what its tests share.
#![allow(unsafe_code, reason = "hooks are unsafe to set, and the tests play the host's part")]

mod arming;
mod core_types;
mod delivery;
mod examples;
mod host;
mod stress;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use sampan::{Notifier, NotifierBuilder, NotifierTotals, Overflow};
use sampan_testkit::Test;

static WATCHED: AtomicU64 = AtomicU64::new(0);

/// A breakpoint on what [`write`] writes.
pub(crate) fn writes() -> String {
    format!("mem:{:p}/8:w", &WATCHED)
}

#[inline(never)]
pub(crate) fn write(times: u64) {
    for _ in 0..times {
        std::hint::black_box(&WATCHED).store(1, std::sync::atomic::Ordering::Relaxed);
    }
}

/// Spends about a hundred microseconds in user space.
fn burn() {
    (0..20_000u64).for_each(|step| _ = std::hint::black_box(step));
}

fn on_writes() -> NotifierBuilder {
    Notifier::builder().event(writes())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Closure,
    Descriptor,
    Hook,
}

const WAYS: [Way; 3] = [Way::Closure, Way::Descriptor, Way::Hook];

/// A test for each way.
fn each_way(name: &str, test: fn(Way)) -> [Test; 3] {
    WAYS.map(|way| Test::new(format!("{name}::{way:?}").to_lowercase(), move || test(way)))
}

/// A notifier that counts the overflows of each member.
struct Listener {
    notifier: Notifier,
    seen: Arc<[AtomicU64; 4]>,
    poller: Option<JoinHandle<()>>,
}

impl Listener {
    fn start(way: Way, builder: NotifierBuilder) -> Self {
        Self::try_start(way, builder, |_| {}).unwrap()
    }

    /// `also` must be async-signal-safe.
    fn try_start(
        way: Way,
        builder: NotifierBuilder,
        also: impl Fn(&Overflow) + Send + Sync + 'static,
    ) -> sampan::Result<Self> {
        let seen = Arc::<[AtomicU64; 4]>::default();
        let counts = seen.clone();
        let note = move |overflow: &Overflow| {
            also(overflow);
            counts[overflow.member()].fetch_add(1, SeqCst);
        };
        let (notifier, poller) = match way {
            Way::Closure => (builder.on_overflow(note)?, None),
            // SAFETY: the hook adds to an atomic, and the caller vouches for `also`.
            Way::Hook => (unsafe { builder.on_signal(move |overflow, _| note(overflow)) }?, None),
            Way::Descriptor => {
                let (notifier, overflows) = builder.channel()?;
                let poll = move || loop {
                    sampan_event::first_readable(&[std::os::fd::AsFd::as_fd(&overflows)], None);
                    match overflows.try_recv() {
                        Ok(overflow) => note(&overflow),
                        Err(std::sync::mpsc::TryRecvError::Empty) => {}
                        Err(_) => return,
                    }
                };
                (notifier, Some(thread::spawn(poll)))
            }
        };
        Ok(Self { notifier, seen, poller })
    }

    fn seen(&self) -> [u64; 4] {
        self.seen.each_ref().map(|seen| seen.load(SeqCst))
    }

    fn stop(self) -> ([u64; 4], NotifierTotals) {
        let totals = self.notifier.stop().unwrap();
        self.poller.into_iter().for_each(|poller| poller.join().unwrap());
        (self.seen.each_ref().map(|seen| seen.load(SeqCst)), totals)
    }

    /// The overflows of the first member, none of which may have been lost.
    #[track_caller]
    fn total(self) -> u64 {
        let (seen, totals) = self.stop();
        assert_eq!((totals.delivered, totals.lost), (seen.iter().sum(), 0));
        seen[0]
    }
}

/// Runs `work` in a forked child, and gives its wait status.
fn in_child(work: impl FnOnce()) -> i32 {
    // SAFETY: the child leaves by `_exit`, and the parent waits for its own child.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "{}", std::io::Error::last_os_error());
        if child == 0 {
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err().into(),
            );
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    }
}
