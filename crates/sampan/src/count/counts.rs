//! What a reading gives: a figure for each event, with what is known of its quality.

use std::fmt;
use std::ops::{Add, AddAssign, Deref};
use std::sync::Arc;
use std::time::Duration;

use sampan_data::Attr;

use super::core_types::{self, Shape};
use super::layout::Position;
use super::plan::Clue;
use crate::ErrorKind;

/// What the kernel keeps for a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub raw: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Tally {
    pub fn minus(self, other: Self) -> Self {
        Self {
            raw: self.raw.saturating_sub(other.raw),
            enabled: self.enabled.saturating_sub(other.enabled),
            running: self.running.saturating_sub(other.running),
        }
    }

    pub fn has_run(&self) -> bool {
        self.running > 0 || self.raw > 0
    }

    /// Joins the counters that one thread has on different CPUs. Each was enabled all along, and
    /// ran only while the thread was on its CPU.
    pub fn beside(self, other: Self) -> Self {
        Self { enabled: self.enabled.max(other.enabled), ..self + other }
    }
}

impl Add for Tally {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            raw: self.raw.wrapping_add(other.raw),
            enabled: self.enabled.wrapping_add(other.enabled),
            running: self.running.wrapping_add(other.running),
        }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// What stays the same between the readings of an event.
#[derive(Clone, Debug, Default)]
pub(crate) struct Label {
    pub name: String,
    /// The name before the kernel was left out for want of privilege.
    pub asked: String,
    pub unit: String,
    pub scale: f64,
    pub attr: Attr,
    /// Whether it takes turns on the hardware, so that a gap in its running time calls for scaling.
    pub takes_turns: bool,
    /// The `type` and `config` of the generic hardware or cache event that it counts.
    pub generic: Option<(u32, u64)>,
    pub machine_wide: bool,
    pub core_type: Option<String>,
    /// The place among the core types of the only one that it runs on: its own, or that of its group.
    pub runs_on: Option<usize>,
    /// The reason to give for [`Coverage::SomeCores`].
    pub some_cores: String,
    /// Whether the NMI watchdog holds one of the counters that it could use.
    pub meets_watchdog: bool,
    pub clue: Option<Clue>,
    pub absence: Option<Absence>,
}

/// Why an event is not open.
#[derive(Clone, Debug)]
pub(crate) struct Absence {
    pub status: CountStatus,
    pub kind: ErrorKind,
    pub reason: String,
}

/// Whether a [`Count`] has a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CountStatus {
    /// It has one.
    Counted,
    /// The machine has the event, but it was not counted here: [`Count::reason`] says why.
    NotCounted,
    /// The machine does not have the event.
    NotSupported,
}

/// How much of the measured time a figure stands for. A sum has the last of its parts'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    /// The event has no counter at this place.
    Closed,
    Whole,
    /// Some events lie with the wrong thread, or with none.
    Approximate,
    /// The target also ran on a core type that does not count the event.
    SomeCores,
    /// On one core type it never got a counter.
    Starved,
    /// Nothing is known yet.
    Unknown,
    /// A pinned event lost its counter.
    Evicted,
}

/// One event's figure.
#[derive(Clone, Debug)]
pub struct Count {
    pub(super) label: Arc<Label>,
    pub(super) tally: Tally,
    pub(super) coverage: Coverage,
    /// What it is the sum of, on a hybrid CPU.
    pub(super) twins: Vec<Count>,
}

impl Count {
    pub(super) fn closed(label: Arc<Label>) -> Self {
        Self { label, tally: Tally::default(), coverage: Coverage::Closed, twins: Vec::new() }
    }

    #[inline]
    pub(super) fn add(&mut self, tally: Tally, coverage: Coverage) {
        self.tally += tally;
        self.coverage = self.coverage.max(coverage);
    }

    /// The event's name. It ends in `:u` if the kernel was left out for want of privilege.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// On a hybrid CPU, the core type that it counts on, by the name of its PMU: `cpu_core`, say. A sum over the
    /// core types has none.
    pub fn core_type(&self) -> Option<&str> {
        self.label.core_type.as_deref()
    }

    /// The counts that it is the sum of, one for each core type of a hybrid CPU. Other counts have none.
    pub fn by_core_type(&self) -> &[Count] {
        &self.twins
    }

    /// What it counted on the [core type](Self::core_type) of this name.
    pub fn on(&self, core_type: &str) -> Option<&Count> {
        let is_there =
            |it: &&Count| it.core_type().is_some_and(|own| own.eq_ignore_ascii_case(core_type));
        std::iter::once(self).chain(&self.twins).find(is_there)
    }

    /// The number of events, scaled up if the event had a counter only part of the time.
    ///
    /// An event that was not counted gives `None`, never 0.
    pub fn value(&self) -> Option<u64> {
        let Tally { raw, enabled, running } = self.tally;
        (self.status() == CountStatus::Counted).then(|| {
            if !self.twins.is_empty() {
                return core_types::sum(&self.twins);
            }
            if !self.is_scaled() {
                return raw;
            }
            let running = u128::from(running);
            let scaled = (u128::from(raw) * u128::from(enabled) + running / 2) / running;
            scaled.try_into().unwrap_or(u64::MAX)
        })
    }

    /// The value in its [`unit`](Self::unit): milliseconds for the clocks, say, or joules.
    pub fn quantity(&self) -> Option<f64> {
        self.value().map(|value| value as f64 * self.label.scale)
    }

    /// The unit of [`quantity`](Self::quantity). It is empty for a plain number of events.
    pub fn unit(&self) -> &str {
        &self.label.unit
    }

    /// Whether it comes from a unit outside the cores, which counts the whole machine whatever the target.
    pub fn is_machine_wide(&self) -> bool {
        self.label.machine_wide
    }

    /// The number that the kernel counted, before any scaling.
    pub fn raw(&self) -> u64 {
        self.tally.raw
    }

    /// How long the event was switched on while its target ran. For one core type, that is the time on those cores.
    pub fn time_enabled(&self) -> Duration {
        let Tally { enabled, running, .. } = self.tally;
        Duration::from_nanos(if self.label.takes_turns { enabled.max(running) } else { running })
    }

    /// How much of [`time_enabled`](Self::time_enabled) it had a counter.
    pub fn time_running(&self) -> Duration {
        Duration::from_nanos(self.tally.running)
    }

    /// Whether the value is an estimate, because the event shared its counter with others.
    pub fn is_scaled(&self) -> bool {
        self.label.takes_turns && (1..self.tally.enabled).contains(&self.tally.running)
    }

    /// Whether the value is a thread's that is not settled yet.
    ///
    /// The kernel gives the count of a thread that started while we watched only at its exit.
    /// Until then its figure lacks its first moments. It stays set where records were lost, and for
    /// hardware events on a kernel that reports nothing at an exit.
    pub fn is_provisional(&self) -> bool {
        matches!(self.coverage, Coverage::Approximate | Coverage::Unknown)
    }

    /// Whether there is a value.
    pub fn status(&self) -> CountStatus {
        match &self.label.absence {
            Some(absence) => absence.status,
            None if self.reason().is_some() => CountStatus::NotCounted,
            None => CountStatus::Counted,
        }
    }

    /// Why there is no value, and what would give one.
    pub fn reason(&self) -> Option<&str> {
        if let Some(Absence { reason, .. }) = &self.label.absence {
            return Some(reason);
        }
        let is_starved = self.coverage == Coverage::Starved
            || self.label.takes_turns && !self.tally.has_run() && self.tally.enabled > 0;
        match self.coverage {
            Coverage::Unknown => {
                Some("the thread had no counter of its own, and no exit has reported its count")
            }
            Coverage::Closed => Some("it has no counter for this CPU or thread"),
            Coverage::Evicted => Some("it is pinned, and no counter was free; pin fewer events"),
            Coverage::SomeCores => Some(&self.label.some_cores),
            _ if is_starved && self.label.meets_watchdog => Some(
                "it never got a counter; count for longer, use fewer events or a smaller group, or \
                 free the NMI watchdog's counter with `sudo sysctl kernel.nmi_watchdog=0`",
            ),
            _ if is_starved => Some(
                "it never got a counter; count for longer, or use fewer events or a smaller group",
            ),
            _ => None,
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status(), self.value().zip(self.quantity())) {
            (CountStatus::NotSupported, _) => write!(f, "<not supported>"),
            (_, None) => write!(f, "<not counted>"),
            (_, Some((value, _))) if self.unit().is_empty() => write!(f, "{value}"),
            (_, Some((_, quantity))) => write!(f, "{quantity:.2} {}", self.unit()),
        }?;
        write!(f, " {}", self.name())
    }
}

/// A [`Count`] for each event, in the order asked for. It derefs to a slice of them.
///
/// On a hybrid CPU too, `cycles` is one count: the sum [over the core types](Count::by_core_type).
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// What the counters add to. Call [`settle`](Self::settle) after changing them.
    pub(super) slots: Vec<Count>,
    /// The counts, unless they are the slots themselves.
    shaped: Option<(Arc<Shape>, Vec<Count>)>,
}

impl Counts {
    pub(super) fn of(slots: Vec<Count>) -> Self {
        Self { slots, shaped: None }
    }

    /// Slots to which no counter has added yet.
    pub(crate) fn closed(labels: &[Arc<Label>]) -> Self {
        Self::of(labels.iter().cloned().map(Count::closed).collect())
    }

    /// The counts that these slots make up.
    pub(super) fn shaped(mut self, shape: Option<&Arc<Shape>>) -> Self {
        self.shaped = shape.map(|shape| (shape.clone(), shape.blank(&self.slots)));
        self.settle();
        self
    }

    /// Brings the counts up to date with the slots.
    #[inline]
    pub(crate) fn settle(&mut self) {
        if let Some((shape, counts)) = &mut self.shaped {
            shape.fill(&self.slots, counts);
        }
    }

    #[inline]
    pub(crate) fn close(&mut self) {
        for count in &mut self.slots {
            (count.tally, count.coverage) = (Tally::default(), Coverage::Closed);
        }
        self.settle();
    }

    /// Adds what a counter says to a slot.
    #[inline]
    pub(crate) fn add(&mut self, slot: usize, tally: Tally) {
        self.slots[slot].add(tally, Coverage::Whole);
    }

    /// The same for a reading that has failed, or is of a later moment.
    pub(crate) fn add_estimate(&mut self, slot: usize, tally: Option<Tally>, is_exact: bool) {
        let coverage = if is_exact { Coverage::Whole } else { Coverage::Approximate };
        self.slots[slot]
            .add(tally.unwrap_or_default(), tally.map_or(Coverage::Unknown, |_| coverage));
    }

    pub(crate) fn at(&self, position: Position) -> Option<&Count> {
        let count = self.get(position.count)?;
        position.twin.map_or(Some(count), |twin| count.twins.get(twin))
    }

    /// Each count, and after it those of its core types.
    pub(super) fn with_twins(&self) -> impl Iterator<Item = &Count> {
        self.iter().flat_map(|count| std::iter::once(count).chain(&count.twins))
    }

    /// Takes the figures of `other`, a reading of the same events. Allocates nothing.
    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        for (count, other) in self.slots.iter_mut().zip(&other.slots) {
            (count.tally, count.coverage) = (other.tally, other.coverage);
        }
        self.settle();
    }

    /// The count of the event with this name, as it was asked for or as it is shown.
    ///
    /// On a hybrid CPU, `cycles` finds the sum and `cpu_core/cycles/` one core type's part of it.
    pub fn find(&self, name: &str) -> Option<&Count> {
        let is = |known: &str| known.eq_ignore_ascii_case(name.trim());
        self.with_twins().find(|count| is(&count.label.asked) || is(&count.label.name))
    }

    /// The [`value`](Count::value) of the event with this name.
    pub fn value(&self, name: &str) -> Option<u64> {
        self.find(name)?.value()
    }

    /// Makes these the counts since `earlier`, a reading of the same counters. Allocates nothing.
    pub fn subtract(&mut self, earlier: &Self) {
        for (count, earlier) in self.slots.iter_mut().zip(&earlier.slots) {
            count.tally = count.tally.minus(earlier.tally);
        }
        self.settle();
    }

    /// Adds `other`, a reading of the same events. Allocates nothing.
    pub fn accumulate(&mut self, other: &Self) {
        for (count, other) in self.slots.iter_mut().zip(&other.slots) {
            count.add(other.tally, other.coverage);
        }
        self.settle();
    }
}

impl Deref for Counts {
    type Target = [Count];

    fn deref(&self) -> &[Count] {
        self.shaped.as_ref().map_or(&self.slots, |(_, counts)| counts)
    }
}

impl<'a> IntoIterator for &'a Counts {
    type Item = &'a Count;
    type IntoIter = std::slice::Iter<'a, Count>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separators = std::iter::once("").chain(std::iter::repeat(", "));
        separators.zip(self).try_for_each(|(separator, count)| write!(f, "{separator}{count}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(takes_turns: bool, raw: u64, enabled: u64, running: u64) -> Count {
        let label = Arc::new(Label { takes_turns, scale: 1.0, ..Label::default() });
        Count {
            tally: Tally { raw, enabled, running },
            coverage: Coverage::Whole,
            ..Count::closed(label)
        }
    }

    #[test]
    fn a_shared_counter_is_scaled_without_overflow() {
        assert_eq!(count(true, 100, 30, 10).value(), Some(300));
        assert_eq!(count(true, 1 << 60, 1 << 41, 1 << 40).value(), Some(1 << 61));
        assert_eq!(count(true, u64::MAX, 2, 1).value(), Some(u64::MAX));
    }

    #[test]
    fn a_software_event_is_never_scaled() {
        assert_eq!(count(false, 100, 30, 10).value(), Some(100));
    }

    #[test]
    fn zero_is_a_value_only_if_nothing_was_missed() {
        assert_eq!(count(true, 0, 0, 0).value(), Some(0), "the target slept");
        assert_eq!(count(true, 0, 9, 9).value(), Some(0));
        assert_eq!(count(true, 0, 9, 0).status(), CountStatus::NotCounted);
    }

    #[test]
    fn an_interval_is_scaled_by_its_own_times() {
        let mut later = Counts::of(vec![count(true, 150, 200, 150)]);
        later.subtract(&Counts::of(vec![count(true, 100, 100, 100)]));
        assert_eq!(later[0].value(), Some(100));
    }
}
