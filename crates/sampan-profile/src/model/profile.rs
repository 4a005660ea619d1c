//! The finished profile and its totals.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sampan_data::ThreadState;

use super::catalog::{Catalog, Event, FrameRow, Unit};
use super::cost::Cost;
use super::facts::Facts;
use super::samples::{Entry, Row};
use super::stack::{Sample, Stack};
use super::trie::Trie;

/// Where a program spent an event, such as time: call stacks and what each of them cost.
///
/// A profile may hold several events, whose costs are never added to each other. Its methods speak of one
/// [`event`](Self::event) unless they say otherwise. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Profile {
    pub(crate) events: Vec<Event>,
    /// The index of the event that methods speak of.
    pub(crate) selected: usize,
    pub(crate) catalog: Arc<Catalog>,
    /// Sequences of frames, outermost first.
    pub(crate) stacks: Arc<Trie>,
    pub(crate) entries: Arc<Vec<Entry>>,
    /// In order of time.
    pub(crate) table: Option<Arc<Vec<Row>>>,
    pub(crate) facts: Facts,
    pub(crate) start_time: u64,
    /// The CPU time that the samples stood for before any filter.
    pub(crate) sampled_time: Option<Duration>,
}

impl Profile {
    pub(crate) fn new(
        events: Vec<Event>,
        catalog: Arc<Catalog>,
        stacks: Arc<Trie>,
        entries: Vec<Entry>,
        table: Option<Vec<Row>>,
        facts: Facts,
    ) -> Self {
        let start_time = table.iter().flatten().map(|row| row.time).min().unwrap_or(0);
        let mut profile = Self { events, catalog, stacks, facts, start_time, ..Self::default() };
        profile.set_samples(entries, table);
        profile.selected =
            profile.events.iter().position(|event| event.total.samples > 0).unwrap_or(0);
        profile.sampled_time = profile.measure_sampled_time();
        profile
    }

    /// Replaces the samples, and brings the events' totals up to date.
    pub(crate) fn set_samples(&mut self, entries: Vec<Entry>, mut table: Option<Vec<Row>>) {
        for event in &mut self.events {
            event.total = Cost::default();
        }
        for entry in &entries {
            self.events[entry.context.event as usize].total += entry.cost;
        }
        if let Some(table) = table.as_mut().filter(|table| !table.is_sorted_by_key(|row| row.time))
        {
            table.sort_by_key(|row| row.time);
        }
        self.entries = Arc::new(entries);
        self.table = table.map(Arc::new);
    }

    fn measure_sampled_time(&self) -> Option<Duration> {
        let event = self.event()?;
        let running =
            self.selected_entries().filter(|entry| entry.context.state == ThreadState::Running);
        let cost: Cost = running.map(|entry| entry.cost).sum();
        match event.unit {
            Unit::Nanoseconds => Some(Duration::from_nanos(cost.period)),
            // Only an event that occurs whenever a thread runs says anything about time.
            _ if event.name.contains("cycles") => {
                Duration::try_from_secs_f64(cost.samples as f64 / self.facts.frequency? as f64).ok()
            }
            _ => None,
        }
    }

    pub(crate) fn selected_entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| entry.context.event as usize == self.selected)
    }

    /// Something for each frame, in a list that is small enough to stay in the CPU's cache during a walk of all stacks.
    pub(crate) fn map_frames<T>(&self, map: impl FnMut(&FrameRow) -> T) -> Vec<T> {
        self.catalog.frames.items().iter().map(map).collect()
    }

    pub(crate) fn stacks_of_all_events(&self) -> impl Iterator<Item = (Stack<'_>, Cost)> {
        self.entries.iter().zip(0..).map(|(entry, id)| (Stack::new(self, id), entry.cost))
    }

    /// Every event that was recorded, with its total.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The event that the other methods speak of: the first that has samples, unless a query chose another.
    pub fn event(&self) -> Option<&Event> {
        self.events.get(self.selected)
    }

    /// The cost of all stacks.
    pub fn total(&self) -> Cost {
        self.event().map_or_else(Cost::default, Event::total)
    }

    /// What is known of the recording as a whole: losses, duration, warnings.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The share of the target's CPU time that the recording's samples stand for, from 0 to 1, if that is known.
    ///
    /// It is low when much of the work was done by threads too brief to be sampled, or in a kernel that could not be.
    pub fn coverage(&self) -> Option<f64> {
        let used = self.facts.cpu_time.filter(|time| !time.is_zero())?;
        Some(self.sampled_time?.div_duration_f64(used).min(1.0))
    }

    /// Each distinct stack with its cost. Stacks are distinct if they differ in an address, or in thread, quality,
    /// label or state.
    pub fn stacks(&self) -> impl Iterator<Item = (Stack<'_>, Cost)> {
        self.stacks_of_all_events()
            .filter(|(stack, _)| stack.context().event as usize == self.selected)
    }

    /// The stack with this [id](Stack::id), which may be of any event.
    pub fn stack(&self, id: usize) -> Option<Stack<'_>> {
        (id < self.entries.len()).then(|| Stack::new(self, id as u32))
    }

    /// The time of the first sample before any filter, on the recording's clock; zero if single samples were not kept.
    pub fn start_time(&self) -> u64 {
        self.start_time
    }

    /// Each sample **of every event** in order of time, or `None` if single samples were not kept.
    pub fn samples(&self) -> Option<impl ExactSizeIterator<Item = Sample<'_>>> {
        Some(self.table.as_ref()?.iter().map(|row| Sample::new(self, row)))
    }

    /// The sample at this place among [`samples`](Self::samples), in constant time.
    pub fn sample(&self, index: usize) -> Option<Sample<'_>> {
        Some(Sample::new(self, self.table.as_ref()?.get(index)?))
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("events", &self.events)
            .field("facts", &self.facts)
            .finish_non_exhaustive()
    }
}
