//! Keeping apart the counts of threads that start while we watch.
//!
//! A new thread inherits its parent's events, so it is counted from its first instruction. When it
//! exits, the kernel writes what each of them counted into a ring, and `ledger` books that to the
//! thread. On a kernel that writes no such thing, `trace` adds up the thread's samples instead.
//! `wiring` opens the events and the rings. A watcher thread empties them.

mod final_counts;
mod ledger;
mod sets;
mod task_event;
mod thread;
mod trace;
mod wiring;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use sampan_event::{Poller, Waker};

pub use task_event::{TaskChange, TaskEvent};

use self::ledger::Ledger;
use self::wiring::Wiring;
use super::Count;
use super::builder::Tasks;
use super::plan::Plan;
use super::site::Manner;
use crate::lock::lock;
use crate::service::Service;
use crate::{Error, Result};

struct Shared {
    ledger: Mutex<Ledger>,
    waker: Waker,
    stop: AtomicBool,
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }
}

pub(super) struct Follower {
    shared: Arc<Shared>,
    watcher: Option<JoinHandle<Option<()>>>,
    /// A forked child has no watcher to wait for.
    owner: u32,
}

impl Follower {
    pub fn start(
        plan: &Arc<Plan>,
        tasks: &Tasks,
        manner: Manner,
        live_threads: bool,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let tracing = !final_counts::are_reported();
        notes.extend(tracing.then(|| final_counts::note(plan)).flatten());
        let live_threads = live_threads || tracing;
        let failed = |error| Error::io("start the thread that follows threads", error);
        let (poller, waker) = (Poller::new().map_err(failed)?, Waker::new().map_err(failed)?);
        poller.add(&waker, 0).map_err(failed)?;
        // The watcher comes first: started later, it would inherit the events of our own process.
        let watcher = Service::spawn("sampan-follow")?;
        let tid = watcher.tid();

        let threads = tasks.list().len();
        let mut wiring = Wiring::new(plan.clone(), manner, live_threads, tracing, tid, threads)?;
        let roots = tasks.open(manner, Some(tid), notes, |task| wiring.open(task))?;
        notes.extend(wiring::shortfall(&roots));
        wiring.doorbells().try_for_each(|owner| poller.add(owner, 0)).map_err(failed)?;
        let ledger = Mutex::new(Ledger::new(wiring, roots));
        let shared = Arc::new(Shared { ledger, waker, stop: AtomicBool::new(false) });
        let watched = shared.clone();
        let watcher = Some(watcher.run(move || watch(watched, poller)));
        Ok(Self { shared, watcher, owner: std::process::id() })
    }

    /// Lends the ledger, with all that has happened so far booked.
    pub fn with<T>(&self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
        let mut ledger = self.shared.ledger();
        ledger.catch_up();
        let result = work(&mut ledger);
        // The records that would have woken the watcher are gone.
        if ledger.has_chores() {
            self.shared.waker.wake();
        }
        result
    }

    pub fn add_totals_to(&self, counts: &mut [Count]) -> Result<()> {
        self.shared.ledger().add_totals_to(counts)
    }

    pub fn lost_records(&self) -> u64 {
        self.with(|ledger| Ok(ledger.lost_records())).unwrap_or_default()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let watcher = self.watcher.take();
        if self.owner != std::process::id() {
            return std::mem::forget(watcher);
        }
        self.shared.stop.store(true, Ordering::SeqCst);
        self.shared.waker.wake();
        let _ = watcher.map(JoinHandle::join);
    }
}

fn watch(shared: Arc<Shared>, mut poller: Poller) {
    sampan_event::thread::prefer_low_latency();
    loop {
        shared.waker.clear();
        if shared.stop.load(Ordering::SeqCst) {
            return;
        }
        let mut ledger = shared.ledger();
        ledger.catch_up();
        ledger.release_finished(&poller);
        let idle = !ledger.has_chores();
        drop(ledger);
        if idle && poller.wait(None).is_err() {
            return;
        }
    }
}
