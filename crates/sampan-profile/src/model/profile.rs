//! The finished profile and its totals.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sampan_data::ThreadState;

use super::catalog::{Catalog, Event, FrameRow, Unit};
use super::cost::Cost;
use super::facts::Facts;
use super::frame_view::Dispatch;
use super::samples::{Row, SampleSum};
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
    pub(crate) entries: Arc<Vec<SampleSum>>,
    /// In order of time.
    pub(crate) table: Option<Arc<Vec<Row>>>,
    /// The indices of the samples in `table`, if that has rows of unsampled time too.
    pub(crate) sample_rows: Option<Arc<Vec<usize>>>,
    /// Unsampled time that is too little to show.
    pub(crate) withheld: Arc<Vec<SampleSum>>,
    /// Its rows, which refer to the entries of `withheld`.
    pub(crate) withheld_rows: Arc<Vec<Row>>,
    pub(crate) facts: Facts,
    pub(crate) start_time: u64,
    /// The CPU time that the samples stood for before any filter.
    pub(crate) sampled_time: Option<Duration>,
    /// For [`with_frames`](Self::with_frames).
    pub(crate) dispatch: Option<Dispatch>,
}

impl Profile {
    pub(crate) fn new(
        events: Vec<Event>,
        catalog: Arc<Catalog>,
        stacks: Arc<Trie>,
        entries: Vec<SampleSum>,
        table: Option<Vec<Row>>,
        facts: Facts,
    ) -> Self {
        let mut profile = Self { events, catalog, stacks, facts, ..Self::default() };
        profile.set_samples(entries, table);
        let rows = profile.table.iter().flat_map(|table| table.iter());
        profile.start_time = rows.map(|row| profile.span(row).start).min().unwrap_or(0);
        profile.selected =
            profile.events.iter().position(|event| event.total.samples > 0).unwrap_or(0);
        for event in profile.events.iter_mut().filter(|event| event.time.count > 0) {
            event.sampled_count = event.total.period;
        }
        profile.withhold_if_minor();
        profile.warn_of_multiplexing();
        profile.sampled_time = profile.measure_sampled_time();
        profile
    }

    /// Replaces the samples, and brings the events' totals up to date.
    pub(crate) fn set_samples(&mut self, entries: Vec<SampleSum>, mut table: Option<Vec<Row>>) {
        if let Some(table) = table.as_mut().filter(|table| !table.is_sorted_by_key(|row| row.time))
        {
            table.sort_by_key(|row| row.time);
        }
        let is_sample = |row: &Row| !entries[row.entry as usize].context.unsampled;
        let mixed = table.as_ref().filter(|_| entries.iter().any(|entry| entry.context.unsampled));
        self.sample_rows = mixed
            .map(|rows| Arc::new((0..rows.len()).filter(|&row| is_sample(&rows[row])).collect()));
        self.table = table.map(Arc::new);
        for event in &mut self.events {
            (event.total, event.unsampled) = (Cost::default(), 0);
        }
        for SampleSum { context, cost } in &entries {
            let event = &mut self.events[context.event as usize];
            match context.unsampled {
                true => event.unsampled = event.unsampled.saturating_add(cost.period),
                false => event.total += *cost,
            }
        }
        self.entries = Arc::new(entries);
    }

    fn measure_sampled_time(&self) -> Option<Duration> {
        let event = self.event()?;
        let running = self.selected_entries().filter(|SampleSum { context, .. }| {
            context.state == ThreadState::Running && !context.unsampled
        });
        let cost: Cost = running.map(|entry| entry.cost).sum();
        match event.unit {
            Unit::Nanoseconds => Some(Duration::from_nanos(cost.period)),
            // Only an event that occurs whenever a thread runs says anything about time.
            _ if event.is_cycles() => {
                let share = cost.period as f64 / self.facts.cycles? as f64;
                Duration::try_from_secs_f64(self.facts.cpu_time?.as_secs_f64() * share).ok()
            }
            _ => None,
        }
    }

    pub(crate) fn selected_entries(&self) -> impl Iterator<Item = &SampleSum> + Clone {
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

    /// The cost of all stacks. Its period includes what is [unsampled](Event::unsampled_period).
    pub fn total(&self) -> Cost {
        let whole = |event: &Event| event.total + Cost::new(0, event.unsampled);
        self.event().map_or_else(Cost::default, whole)
    }

    /// What is known of the recording as a whole: losses, duration, warnings.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The share of the target's CPU time that the recording's samples stand for, if that is known.
    ///
    /// It is low when much of the work was done by threads too brief to be sampled, or in a kernel that could not be.
    /// It is not limited to 1: more means that samples were counted twice, or that their periods are wrong.
    pub fn coverage(&self) -> Option<f64> {
        let used = self.facts.cpu_time.filter(|time| !time.is_zero())?;
        Some(self.sampled_time?.div_duration_f64(used))
    }

    /// Each distinct stack with its cost. Stacks are distinct if they differ in an address, or in thread, quality,
    /// label, state or core type.
    pub fn stacks(&self) -> impl Iterator<Item = (Stack<'_>, Cost)> {
        self.stacks_of_all_events()
            .filter(|(stack, _)| stack.context().event as usize == self.selected)
    }

    /// The stack with this [id](Stack::id), which may be of any event.
    #[doc(hidden)]
    pub fn stack(&self, id: usize) -> Option<Stack<'_>> {
        (id < self.entries.len()).then(|| Stack::new(self, id as u32))
    }

    /// The time of the first sample before any filter, on the recording's clock; zero if single samples were not kept.
    ///
    /// A wait has the time of its end, but counts here from its start.
    pub fn start_time(&self) -> u64 {
        self.start_time
    }

    /// Each sample **of every event** in order of time, or `None` if single samples were not kept.
    pub fn samples(&self) -> Option<impl ExactSizeIterator<Item = Sample<'_>>> {
        let (table, chosen) = (self.table.as_ref()?, self.sample_rows.as_ref());
        let indices = 0..chosen.map_or(table.len(), |rows| rows.len());
        Some(indices.map(move |at| Sample::new(self, &table[chosen.map_or(at, |rows| rows[at])])))
    }

    /// The sample at this index among [`samples`](Self::samples), in constant time.
    #[doc(hidden)]
    pub fn sample(&self, index: usize) -> Option<Sample<'_>> {
        let row = self.sample_rows.as_ref().map_or(Some(&index), |rows| rows.get(index))?;
        Some(Sample::new(self, self.table.as_ref()?.get(*row)?))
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
