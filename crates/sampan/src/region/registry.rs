//! The process's list of the threads that use regions, and of the totals and recorders that read them.
//!
//! To avoid deadlock, lock the registry before any thread's [`ThreadRegions`].

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use sampan_data::{Warning, warning};
use sampan_event::fork::{Generation, PerProcess};

use super::thread_regions::{RegionCounters, ThreadRegions};
use super::totals::TotalsByPath;
use crate::lock::lock;
use crate::{CountersBuilder, Counts, Tid};

static REGISTRY: PerProcess<Registry> = PerProcess::new();

#[derive(Default)]
pub(super) struct Registry {
    /// The number of the open [`Regions`](super::Regions), or 0.
    pub session: AtomicU64,
    /// The recorders that want to know when threads were in which regions.
    pub recorders: AtomicUsize,
    state: Mutex<RegistryState>,
}

#[derive(Default)]
pub(super) struct RegistryState {
    pub threads: Vec<RegisteredThread>,
    pub session: Option<TotalsSession>,
    pub sessions: u64,
    /// For each recorder, the time of the oldest sample that it may still have to label.
    #[cfg(feature = "stacks")]
    pub horizons: Vec<Arc<AtomicU64>>,
}

#[derive(Clone)]
pub(super) struct RegisteredThread {
    #[cfg_attr(not(feature = "stacks"), allow(dead_code))]
    pub tid: Tid,
    pub regions: Arc<Mutex<ThreadRegions>>,
    pub has_exited: bool,
}

/// What is kept for the open [`Regions`](super::Regions).
pub(super) struct TotalsSession {
    pub counters: CountersBuilder,
    pub zero: Counts,
    /// The totals of the threads that have exited, by path.
    pub finished: TotalsByPath,
    pub warnings: Vec<Warning>,
}

impl Registry {
    pub fn get() -> &'static Self {
        REGISTRY.get()
    }

    pub fn state(&self) -> MutexGuard<'_, RegistryState> {
        lock(&self.state)
    }

    #[inline(always)]
    fn is_recorded(&self) -> bool {
        self.recorders.load(Ordering::Relaxed) > 0
    }
}

impl RegistryState {
    pub fn remove_exited(&mut self) {
        self.threads.retain(|it| !it.has_exited || lock(&it.regions).has_history());
    }
}

/// A thread's handle on its own entry in the registry. It is dropped when the thread exits.
pub(super) struct ThreadHandle {
    pub generation: Generation,
    registry: &'static Registry,
    regions: Arc<Mutex<ThreadRegions>>,
}

impl ThreadHandle {
    #[cold]
    pub fn register() -> Self {
        let (registry, regions) = (Registry::get(), Arc::<Mutex<ThreadRegions>>::default());
        let tid = sampan_event::thread::current();
        let thread = RegisteredThread { tid, regions: regions.clone(), has_exited: false };
        registry.state().threads.push(thread);
        Self { generation: Generation::current(), registry, regions }
    }

    #[inline(always)]
    pub fn enter(&self, name: &str) -> u64 {
        let mut regions = lock(&self.regions);
        if regions.session != self.registry.session.load(Ordering::Relaxed) {
            drop(regions);
            self.open_counters();
            regions = lock(&self.regions);
        }
        regions.enter(name, self.registry.is_recorded())
    }

    #[inline(always)]
    pub fn leave(&self, visit: u64) {
        lock(&self.regions).leave(visit, self.registry.is_recorded());
    }

    #[cold]
    fn open_counters(&self) {
        let mut state = self.registry.state();
        let number = state.sessions;
        let Some(builder) = state.session.as_ref().map(|it| it.counters.clone()) else { return };
        // Opening takes long, and other threads need not wait for it.
        drop(state);
        let opened = builder.open();
        state = self.registry.state();
        let is_same = state.sessions == number;
        let Some(session) = state.session.as_mut().filter(|_| is_same) else { return };
        if let Err(error) = &opened {
            let text = "on some thread only calls are counted";
            warning!(LostData, "{text}: {error}").add_to(&mut session.warnings);
        }
        let mut regions = lock(&self.regions);
        regions.counters = Some(RegionCounters::new(opened.ok(), session.zero.clone()));
        regions.session = number;
    }
}

impl Drop for ThreadHandle {
    fn drop(&mut self) {
        // In a forked child the locks may be held by threads that it does not have.
        if !self.generation.is_current() {
            return;
        }
        let mut state = self.registry.state();
        let mut regions = lock(&self.regions);
        regions.leave_all(self.registry.is_recorded());
        if let Some(session) = &mut state.session {
            regions.totals().for_each(|total| total.add_to(&mut session.finished));
        }
        regions.counters = None;
        drop(regions);
        for thread in state.threads.iter_mut().filter(|it| Arc::ptr_eq(&it.regions, &self.regions))
        {
            thread.has_exited = true;
        }
        state.remove_exited();
    }
}
