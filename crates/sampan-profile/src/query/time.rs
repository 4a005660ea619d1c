//! Where in time a sample lies. A sample of a running thread is a moment, and a wait is the span that ends at its time.

use std::ops::{Bound, Range};
use std::time::Duration;

use sampan_data::ThreadState;

use crate::model::samples::{Row, SampleSum};
use crate::{Cost, Profile, Unit, stable_sort};

/// Ranges of nanoseconds since the start of a recording, in order and apart from each other.
#[derive(Debug)]
pub(super) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// No bounds at all stand for all time.
    pub(super) fn new(bounds: &[(Bound<Duration>, Bound<Duration>)]) -> Self {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let range = |&(start, end)| {
            let start = match start {
                Bound::Included(time) => nanos(time),
                Bound::Excluded(time) => nanos(time).saturating_add(1),
                Bound::Unbounded => 0,
            };
            start..match end {
                Bound::Included(time) => nanos(time).saturating_add(1),
                Bound::Excluded(time) => nanos(time),
                Bound::Unbounded => u64::MAX,
            }
        };
        let all = bounds.is_empty().then_some(0..u64::MAX);
        let mut ranges: Vec<_> = bounds.iter().map(range).chain(all).collect();
        ranges.retain(|range| !range.is_empty());
        stable_sort::by_key(&mut ranges, |range| range.start);
        ranges.dedup_by(|later, kept| {
            let touches = later.start <= kept.end;
            if touches {
                kept.end = kept.end.max(later.end);
            }
            touches
        });
        Self(ranges)
    }

    /// The parts of `span` that lie within the ranges, counted from `origin`. An empty span is a moment.
    pub(super) fn clip(&self, span: Range<u64>, origin: u64) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().filter_map(move |range| {
            // A span that began before the origin belongs to a range that starts at 0.
            let start = if range.start == 0 { 0 } else { origin.saturating_add(range.start) };
            let end = origin.saturating_add(range.end);
            let part = span.start.max(start)..span.end.min(end);
            let is_within =
                (start..end).contains(&span.end) || range.end == u64::MAX && span.end == end;
            (if span.is_empty() { is_within } else { !part.is_empty() }).then_some(part)
        })
    }
}

/// Whether an event's samples of threads off the CPU are whole waits.
///
/// Those of `snapshot --every` are moments, as its samples of running threads are, and must be cut alike.
pub(super) fn times_waits(event: &str, is_clock: bool) -> bool {
    is_clock && event != "wall-clock"
}

impl Profile {
    /// Whether the entry's periods are lengths of waits.
    pub(crate) fn is_wait(&self, entry: &SampleSum) -> bool {
        let event = &self.events[entry.context.event as usize];
        entry.context.state != ThreadState::Running
            && times_waits(&event.name, event.unit == Unit::Nanoseconds)
    }

    /// The time that a sample covers, on the recording's clock. It is empty unless the sample is a wait.
    pub(crate) fn span(&self, row: &Row) -> Range<u64> {
        let is_wait = self.is_wait(&self.entries[row.entry as usize]);
        row.time.saturating_sub(if is_wait { row.period } else { 0 })..row.time
    }

    /// The rows of the selected event, those of unsampled time among them.
    pub(crate) fn timed_rows(&self) -> impl Iterator<Item = &Row> {
        let rows = self.table.iter().flat_map(|table| table.iter());
        rows.filter(|row| self.entries[row.entry as usize].context.event as usize == self.selected)
    }

    /// What each entry of the selected event costs beyond its rows: all of it, if single samples were not kept.
    pub(crate) fn untimed_costs(&self) -> impl Iterator<Item = (u32, Cost)> {
        let mut costs: Vec<_> = self.entries.iter().map(|entry| entry.cost).collect();
        for row in self.timed_rows() {
            let Cost { samples, period, .. } = &mut costs[row.entry as usize];
            (*samples, *period) = (samples.saturating_sub(1), period.saturating_sub(row.period));
        }
        (0..).zip(costs).filter(|&(id, cost)| {
            self.entries[id as usize].context.event as usize == self.selected
                && cost != Cost::default()
        })
    }
}
