//! The journals of all threads, and who is interested in them.
//!
//! Whoever needs both locks takes the registry's first.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use sampan_event::fork::{Generation, PerProcess};

use super::journal::{Journal, Meter};
use super::totals::RegionTotal;
use crate::lock::lock;
use crate::{CountersBuilder, Counts, Tid};

static REGISTRY: PerProcess<Registry> = PerProcess::new();

#[derive(Default)]
pub(super) struct Registry {
    /// The number of the open [`Regions`](super::Regions), or 0.
    pub session: AtomicU64,
    /// The recorders that want to know when threads were in which regions.
    pub recorders: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub members: Vec<Member>,
    pub session: Option<Session>,
    pub sessions: u64,
    /// For each recorder, the time before which it will ask nothing more.
    #[cfg(feature = "stacks")]
    pub horizons: Vec<Arc<AtomicU64>>,
}

#[derive(Clone)]
pub(super) struct Member {
    #[cfg_attr(not(feature = "stacks"), allow(dead_code))]
    pub thread: Tid,
    pub journal: Arc<Mutex<Journal>>,
    pub has_exited: bool,
}

/// What is kept for the open [`Regions`](super::Regions).
pub(super) struct Session {
    pub counters: CountersBuilder,
    pub zero: Counts,
    /// The totals of the threads that have exited, by path.
    pub finished: BTreeMap<(Arc<str>, Arc<str>), RegionTotal>,
    pub notes: Vec<String>,
}

impl Registry {
    pub fn get() -> &'static Self {
        REGISTRY.get()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    #[inline(always)]
    fn is_recorded(&self) -> bool {
        self.recorders.load(Ordering::Relaxed) > 0
    }
}

impl State {
    pub fn forget_the_exited(&mut self) {
        self.members.retain(|it| !it.has_exited || lock(&it.journal).has_history());
    }
}

/// A thread's place in the registry, until it exits.
pub(super) struct Membership {
    pub generation: Generation,
    registry: &'static Registry,
    journal: Arc<Mutex<Journal>>,
}

impl Membership {
    #[cold]
    pub fn join() -> Self {
        let (registry, journal) = (Registry::get(), Arc::<Mutex<Journal>>::default());
        let thread = sampan_event::thread::current();
        registry.state().members.push(Member {
            thread,
            journal: journal.clone(),
            has_exited: false,
        });
        Self { generation: Generation::current(), registry, journal }
    }

    #[inline(always)]
    pub fn enter(&self, name: &str) -> u64 {
        let mut journal = lock(&self.journal);
        if journal.session != self.registry.session.load(Ordering::Relaxed) {
            drop(journal);
            self.open_meter();
            journal = lock(&self.journal);
        }
        journal.enter(name, self.registry.is_recorded())
    }

    #[inline(always)]
    pub fn leave(&self, visit: u64) {
        lock(&self.journal).leave(visit, self.registry.is_recorded());
    }

    #[cold]
    fn open_meter(&self) {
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
            let note = format!("on some thread only calls are counted: {error}");
            session.notes.extend(Some(note).filter(|note| !session.notes.contains(note)));
        }
        let mut journal = lock(&self.journal);
        journal.meter = Some(Meter::new(opened.ok(), session.zero.clone()));
        journal.session = number;
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // In a forked child the locks may be held by threads that it does not have.
        if !self.generation.is_current() {
            return;
        }
        let mut state = self.registry.state();
        let mut journal = lock(&self.journal);
        journal.leave_all(self.registry.is_recorded());
        if let Some(session) = &mut state.session {
            journal.totals().for_each(|total| total.add_to(&mut session.finished, total.key()));
        }
        journal.meter = None;
        drop(journal);
        for member in state.members.iter_mut().filter(|it| Arc::ptr_eq(&it.journal, &self.journal))
        {
            member.has_exited = true;
        }
        state.forget_the_exited();
    }
}
