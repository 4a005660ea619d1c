//! What the regions of all threads have counted.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sampan_data::Warning;
use sampan_event::fork::Generation;

use super::registry::{Registry, RegistryState, TotalsSession};
use super::thread_regions::RegionPath;
use crate::lock::lock;
use crate::{Counters, Counts, Error, Result};

/// One group, so that a reading is one system call.
const SOFTWARE_EVENTS: &str = "{task-clock,page-faults}";
const HARDWARE_EVENTS: &str = "{cycles,instructions}";

/// What the visits to a region that have ended add up to.
#[derive(Clone, Debug)]
pub struct RegionTotal {
    name: Arc<str>,
    path: Arc<str>,
    calls: u64,
    counts: Counts,
    own_counts: Counts,
}

/// The key is the path and then the name, since a name may itself contain a slash.
pub(super) type TotalsByPath = BTreeMap<(Arc<str>, Arc<str>), RegionTotal>;

impl RegionTotal {
    /// The region's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its name after those of the regions around it, such as `parse/lex`. In a total by name it is only the name.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// How often it was entered.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// What was counted inside it. Nothing is counted twice where it is entered within itself.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The same, less what was counted in other regions within it.
    pub fn own_counts(&self) -> &Counts {
        &self.own_counts
    }

    pub(super) fn zero(path: &RegionPath, zero: &Counts) -> Self {
        let (name, path) = (path.name.clone(), path.text.clone());
        Self { name, path, calls: 0, counts: zero.clone(), own_counts: zero.clone() }
    }

    #[inline]
    pub(super) fn add(&mut self, calls: u64, counts: &Counts, own_counts: &Counts) {
        self.calls += calls;
        self.counts.accumulate(counts);
        self.own_counts.accumulate(own_counts);
    }

    pub(super) fn reset(&mut self) {
        self.calls = 0;
        self.counts.clear();
        self.own_counts.clear();
    }

    pub(super) fn add_to(&self, totals: &mut TotalsByPath) {
        totals
            .entry((self.path.clone(), self.name.clone()))
            .and_modify(|total| total.add(self.calls, &self.counts, &self.own_counts))
            .or_insert_with(|| self.clone());
    }
}

impl fmt::Display for RegionTotal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = if self.calls == 1 { "call" } else { "calls" };
        write!(f, "{}: {} {calls}, {}", self.path, self.calls, self.counts)
    }
}

/// The choices for [`Regions`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RegionsBuilder {
    events: Vec<String>,
}

impl RegionsBuilder {
    /// Adds events in perf's syntax. Those in one pair of braces are read with one system call.
    ///
    /// The default is `task-clock` and `page-faults`, with `cycles` and `instructions` where the machine has them.
    pub fn events(mut self, names: impl Into<String>) -> Self {
        self.events.push(names.into());
        self
    }

    /// Starts to total the regions of all threads. A process has one such total at a time.
    pub fn open(self) -> Result<Regions> {
        let mut builder = Counters::builder().enabled(true);
        if self.events.is_empty() {
            builder = builder.events(SOFTWARE_EVENTS);
            let with_hardware = builder.clone().events(HARDWARE_EVENTS);
            builder = if with_hardware.clone().open().is_ok() { with_hardware } else { builder };
        }
        let builder = self.events.into_iter().fold(builder, |builder, names| builder.events(names));
        let mut counters = builder.clone().open()?;
        let mut zero = counters.read()?.clone();
        zero.clear();
        let warnings = counters.warnings().to_vec();
        drop(counters);

        let registry = Registry::get();
        let mut state = registry.state();
        if state.session.is_some() {
            let message = "regions are being totalled already; end that totalling first";
            return Err(Error::invalid(message));
        }
        state.session =
            Some(TotalsSession { counters: builder, zero, finished: BTreeMap::new(), warnings });
        state.sessions += 1;
        registry.session.store(state.sessions, Ordering::Relaxed);
        Ok(Regions { registry, generation: Generation::current() })
    }
}

/// Totals counters for each [`region`](crate::region()), on all threads, until it is dropped.
///
/// A thread opens its counters when it first enters a region. In a forked child there are no totals.
pub struct Regions {
    registry: &'static Registry,
    generation: Generation,
}

impl Regions {
    /// Starts to describe what regions count.
    pub fn builder() -> RegionsBuilder {
        RegionsBuilder::default()
    }

    /// A total for each name, wherever it was entered, in order of name.
    pub fn totals(&self) -> Vec<RegionTotal> {
        let mut by_name = BTreeMap::new();
        for mut total in self.totals_by_path() {
            total.path = total.name.clone();
            total.add_to(&mut by_name);
        }
        by_name.into_values().collect()
    }

    /// A total for each [path](RegionTotal::path), in order of path.
    pub fn totals_by_path(&self) -> Vec<RegionTotal> {
        self.with(|state, session| {
            let mut by_path = session.finished.clone();
            for thread in &state.threads {
                lock(&thread.regions).totals().for_each(|it| it.add_to(&mut by_path));
            }
            by_path.into_values().collect()
        })
    }

    /// Forgets the visits that have ended.
    pub fn reset(&self) {
        self.with(|state, session| {
            session.finished.clear();
            state.threads.iter().for_each(|thread| lock(&thread.regions).reset_totals());
        });
    }

    /// Where less was counted than was asked, and why: sentences for the user.
    pub fn warnings(&self) -> Vec<Warning> {
        self.with(|_, session| session.warnings.clone())
    }

    fn with<T: Default>(&self, work: impl FnOnce(&RegistryState, &mut TotalsSession) -> T) -> T {
        if !self.generation.is_current() {
            return T::default();
        }
        let mut state = self.registry.state();
        let Some(mut session) = state.session.take() else { return T::default() };
        let result = work(&state, &mut session);
        state.session = Some(session);
        result
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        if !self.generation.is_current() {
            return;
        }
        let mut state = self.registry.state();
        state.session = None;
        self.registry.session.store(0, Ordering::Relaxed);
        for thread in &state.threads {
            let mut regions = lock(&thread.regions);
            (regions.counters, regions.session) = (None, 0);
        }
    }
}

/// A line for each path.
impl fmt::Display for Regions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.totals_by_path().iter().try_for_each(|total| writeln!(f, "{total}"))
    }
}

impl fmt::Debug for Regions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Regions").finish_non_exhaustive()
    }
}
