//! Per-thread counts for threads that start after the counters were opened.
//!
//! A new thread inherits its parent's counters (`attr.inherit`), so it is counted from its first instruction. But
//! `read()` gives only the sum for a *tree*: a *root*, on which the events were opened, and all its descendants. With
//! `attr.inherit_stat`, each inherited counter writes a `PERF_RECORD_READ` when its thread exits. That is the thread's
//! *final count*. Where the kernel lacks those records (see `final_counts`), `fallback` adds up the thread's samples
//! and context switches instead.
//!
//! `events` opens the counters and the rings. A watcher thread drains the rings into `accounting`, which splits each
//! sum.

mod accounting;
mod events;
mod fallback;
mod final_counts;
mod ring_sets;
mod task_event;
mod thread;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use sampan_data::Warning;
use sampan_event::{Poller, Waker};

pub use task_event::{TaskChange, TaskEvent};

use self::accounting::ThreadAccounting;
use self::events::FollowEvents;
use super::Count;
use super::builder::TargetThreads;
use super::counter_set::OpenOptions;
use super::plan::CountPlan;
use crate::lock::lock;
use crate::own_threads::IdleThread;
use crate::{Error, Result};

struct FollowerState {
    accounting: Mutex<ThreadAccounting>,
    waker: Waker,
    stop: AtomicBool,
}

pub(super) struct Follower {
    shared: Arc<FollowerState>,
    watcher: Option<JoinHandle<Option<()>>>,
    /// The process that started the watcher. A forked child has no such thread to join.
    owner: u32,
}

impl Follower {
    pub fn start(
        plan: &Arc<CountPlan>,
        tasks: &TargetThreads,
        options: OpenOptions,
        live_threads: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let uses_fallback = !final_counts::are_reported();
        warnings.extend(uses_fallback.then(|| final_counts::warning(plan)).flatten());
        let live_threads = live_threads || uses_fallback;
        let failed = |error| Error::io("start the thread that follows threads", error);
        let (poller, waker) = (Poller::new().map_err(failed)?, Waker::new().map_err(failed)?);
        poller.add(&waker, 0).map_err(failed)?;
        // The watcher starts before the events open, or it would inherit them when we count our own process.
        let watcher = IdleThread::spawn("sampan-follow")?;
        let tid = watcher.tid();

        let threads = tasks.list().len();
        let mut events =
            FollowEvents::new(plan.clone(), options, live_threads, uses_fallback, tid, threads)?;
        let roots = tasks.open(options, Some(tid), warnings, |task| events.open(task))?;
        warnings.extend(events::untracked_warning(&roots));
        events.poll_descriptors().try_for_each(|owner| poller.add(owner, 0)).map_err(failed)?;
        let accounting = Mutex::new(ThreadAccounting::new(events, roots));
        let shared = Arc::new(FollowerState { accounting, waker, stop: AtomicBool::new(false) });
        let watched = shared.clone();
        let watcher = Some(watcher.run(move || watch(watched, poller)));
        Ok(Self { shared, watcher, owner: std::process::id() })
    }

    /// Calls `work` with the accounting, after applying every record so far.
    pub fn with<T>(&self, work: impl FnOnce(&mut ThreadAccounting) -> Result<T>) -> Result<T> {
        let mut accounting = lock(&self.shared.accounting);
        accounting.catch_up();
        let result = work(&mut accounting);
        // We have drained the records that would have woken the watcher, so wake it for whatever they left to do.
        if accounting.has_pending_work() {
            self.shared.waker.wake();
        }
        result
    }

    pub fn add_totals_to(&self, counts: &mut [Count]) -> Result<()> {
        lock(&self.shared.accounting).add_totals_to(counts)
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

fn watch(shared: Arc<FollowerState>, mut poller: Poller) {
    sampan_event::thread::prefer_low_latency();
    loop {
        shared.waker.clear();
        if shared.stop.load(Ordering::SeqCst) {
            return;
        }
        let mut accounting = lock(&shared.accounting);
        accounting.catch_up();
        accounting.release_finished(&poller);
        let idle = !accounting.has_pending_work();
        drop(accounting);
        if idle && poller.wait(None).is_err() {
            return;
        }
    }
}
