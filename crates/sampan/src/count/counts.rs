//! The result of a read: a count for each event, scaled for multiplexing, with what is known of its accuracy.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use sampan_data::Attr;
use sampan_event::CounterReading;

use super::core_types::{self, CountMap};
use super::layout::CountPosition;
use super::metrics::Unavailability;
use super::plan::FallbackSource;
use crate::ErrorKind;

/// What stays the same between the readings of an event.
#[derive(Clone, Debug, Default)]
pub(crate) struct CountInfo {
    pub name: String,
    /// The name before `:u` was added for want of privilege.
    pub asked: String,
    pub unit: String,
    pub scale: f64,
    pub attr: Attr,
    /// Whether the kernel may multiplex it, so that a `time_running` below `time_enabled` calls for scaling.
    pub multiplexed: bool,
    /// The `type` and `config` of the generic hardware or cache event that it counts.
    pub generic: Option<(u32, u64)>,
    pub machine_wide: bool,
    pub core_type: Option<String>,
    /// The index of the only core type that it runs on: its own, or that of its group.
    pub runs_on: Option<usize>,
    /// The reason to give for [`Accuracy::SomeCores`].
    pub some_cores: String,
    /// Whether the NMI watchdog holds one of the counters that it could use.
    pub meets_watchdog: bool,
    pub fallback: Option<FallbackSource>,
    pub unavailable: Option<Unavailability>,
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

/// How far a count can be trusted, from best to worst. A sum has the worst of its parts'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Accuracy {
    /// The event has no counter on this thread or CPU.
    NoCounter,
    Exact,
    /// Some occurrences are missing, or were counted for the wrong thread.
    Approximate,
    /// The target also ran on a core type that does not count the event.
    SomeCores,
    /// On one core type it never got a counter.
    Starved,
    /// Nothing is known yet.
    Unknown,
    /// An event with `attr.pinned` found no counter, so `read()` gives end of file.
    Evicted,
}

/// One event's figure.
#[derive(Clone, Debug)]
pub struct Count {
    pub(super) info: Arc<CountInfo>,
    pub(super) reading: CounterReading,
    pub(super) accuracy: Accuracy,
    /// What it is the sum of, on a hybrid CPU.
    pub(super) variants: Vec<Count>,
}

impl Count {
    pub(super) fn zeroed(info: Arc<CountInfo>) -> Self {
        Self {
            info,
            reading: CounterReading::default(),
            accuracy: Accuracy::NoCounter,
            variants: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, reading: CounterReading, accuracy: Accuracy) {
        self.reading += reading;
        self.accuracy = self.accuracy.max(accuracy);
    }

    /// The event's name. It ends in `:u` if the kernel was left out for want of privilege.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// On a hybrid CPU, the core type that it counts on, by the name of its PMU: `cpu_core`, say. A sum over the
    /// core types has none.
    pub fn core_type(&self) -> Option<&str> {
        self.info.core_type.as_deref()
    }

    /// The counts that it is the sum of, one for each core type of a hybrid CPU. Other counts have none.
    pub fn by_core_type(&self) -> &[Count] {
        &self.variants
    }

    /// What it counted on the [core type](Self::core_type) of this name.
    pub fn on(&self, core_type: &str) -> Option<&Count> {
        let is_there =
            |it: &&Count| it.core_type().is_some_and(|own| own.eq_ignore_ascii_case(core_type));
        std::iter::once(self).chain(&self.variants).find(is_there)
    }

    /// The number of events, scaled up if the event had a counter only part of the time.
    ///
    /// An event that was not counted gives `None`, never 0.
    pub fn value(&self) -> Option<u64> {
        let CounterReading { raw, enabled, running } = self.reading;
        (self.status() == CountStatus::Counted).then(|| {
            if !self.variants.is_empty() {
                return core_types::sum(&self.variants);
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
        self.value().map(|value| value as f64 * self.info.scale)
    }

    /// The unit of [`quantity`](Self::quantity). It is empty for a plain number of events.
    pub fn unit(&self) -> &str {
        &self.info.unit
    }

    /// Whether it comes from a unit outside the cores, which counts the whole machine whatever the target.
    pub fn is_machine_wide(&self) -> bool {
        self.info.machine_wide
    }

    /// The number that the kernel counted, before any scaling.
    pub fn raw(&self) -> u64 {
        self.reading.raw
    }

    /// How long the event was switched on while its target ran. For one core type, that is the time on those cores.
    pub fn time_enabled(&self) -> Duration {
        let CounterReading { enabled, running, .. } = self.reading;
        Duration::from_nanos(if self.info.multiplexed { enabled.max(running) } else { running })
    }

    /// How much of [`time_enabled`](Self::time_enabled) it had a counter.
    pub fn time_running(&self) -> Duration {
        Duration::from_nanos(self.reading.running)
    }

    /// Whether the value is an estimate, because the event shared its counter with others.
    pub fn is_scaled(&self) -> bool {
        self.info.multiplexed && (1..self.reading.enabled).contains(&self.reading.running)
    }

    /// Whether the value is a thread's that is not settled yet.
    ///
    /// The kernel gives the count of a thread that started while we watched only at its exit.
    /// Until then its figure lacks its first moments. It stays set where records were lost, and for
    /// hardware events on a kernel that reports nothing at an exit.
    pub fn is_provisional(&self) -> bool {
        matches!(self.accuracy, Accuracy::Approximate | Accuracy::Unknown)
    }

    /// Whether there is a value.
    pub fn status(&self) -> CountStatus {
        match &self.info.unavailable {
            Some(why) if why.kind == ErrorKind::Unsupported => CountStatus::NotSupported,
            _ if self.reason().is_some() => CountStatus::NotCounted,
            _ => CountStatus::Counted,
        }
    }

    /// Why there is no value, and what would give one.
    pub fn reason(&self) -> Option<&str> {
        if let Some(Unavailability { reason, .. }) = &self.info.unavailable {
            return Some(reason);
        }
        let is_starved = self.accuracy == Accuracy::Starved
            || self.info.multiplexed && !self.reading.has_run() && self.reading.enabled > 0;
        match self.accuracy {
            Accuracy::Unknown => {
                Some("the thread had no counter of its own, and no exit has reported its count")
            }
            Accuracy::NoCounter => Some("it has no counter for this CPU or thread"),
            Accuracy::Evicted => Some("it is pinned, and no counter was free; pin fewer events"),
            Accuracy::SomeCores => Some(&self.info.some_cores),
            _ if is_starved && self.info.meets_watchdog => Some(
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
    /// What the counters add to. Call [`recompute`](Self::recompute) after changing them.
    pub(super) slots: Vec<Count>,
    /// The counts, unless they are the slots themselves.
    mapped: Option<(Arc<CountMap>, Vec<Count>)>,
}

impl Counts {
    pub(super) fn of(slots: Vec<Count>) -> Self {
        Self { slots, mapped: None }
    }

    /// Slots to which no counter has added yet.
    pub(crate) fn zeroed(infos: &[Arc<CountInfo>]) -> Self {
        Self::of(infos.iter().cloned().map(Count::zeroed).collect())
    }

    /// The counts that these slots make up.
    pub(super) fn with_map(mut self, map: Option<&Arc<CountMap>>) -> Self {
        self.mapped = map.map(|map| (map.clone(), map.blank(&self.slots)));
        self.recompute();
        self
    }

    /// Brings the counts up to date with the slots.
    #[inline]
    pub(crate) fn recompute(&mut self) {
        if let Some((map, counts)) = &mut self.mapped {
            map.fill(&self.slots, counts);
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        for count in &mut self.slots {
            (count.reading, count.accuracy) = (CounterReading::default(), Accuracy::NoCounter);
        }
        self.recompute();
    }

    /// Adds an exact reading to a slot.
    #[inline]
    pub(crate) fn add(&mut self, slot: usize, reading: CounterReading) {
        self.slots[slot].add(reading, Accuracy::Exact);
    }

    /// Adds a reading that may have failed, or have been taken too late to be exact.
    pub(crate) fn add_estimate(
        &mut self,
        slot: usize,
        reading: Option<CounterReading>,
        is_exact: bool,
    ) {
        let accuracy = if is_exact { Accuracy::Exact } else { Accuracy::Approximate };
        self.slots[slot]
            .add(reading.unwrap_or_default(), reading.map_or(Accuracy::Unknown, |_| accuracy));
    }

    pub(crate) fn at(&self, position: CountPosition) -> Option<&Count> {
        let count = self.get(position.count)?;
        position.variant.map_or(Some(count), |variant| count.variants.get(variant))
    }

    /// Each count, and after it those of its core types.
    pub(super) fn with_variants(&self) -> impl Iterator<Item = &Count> {
        self.iter().flat_map(|count| std::iter::once(count).chain(&count.variants))
    }

    /// Takes the figures of `other`, a reading of the same events. Allocates nothing.
    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        for (count, other) in self.slots.iter_mut().zip(&other.slots) {
            (count.reading, count.accuracy) = (other.reading, other.accuracy);
        }
        self.recompute();
    }

    /// The count of the event with this name, as it was asked for or as it is shown.
    ///
    /// On a hybrid CPU, `cycles` finds the sum and `cpu_core/cycles/` one core type's part of it.
    pub fn find(&self, name: &str) -> Option<&Count> {
        let is = |known: &str| known.eq_ignore_ascii_case(name.trim());
        self.with_variants().find(|count| is(&count.info.asked) || is(&count.info.name))
    }

    /// The [`value`](Count::value) of the event with this name.
    pub fn value(&self, name: &str) -> Option<u64> {
        self.find(name)?.value()
    }

    /// Makes these the counts since `earlier`, a reading of the same counters. Allocates nothing.
    pub fn subtract(&mut self, earlier: &Self) {
        for (count, earlier) in self.slots.iter_mut().zip(&earlier.slots) {
            count.reading = count.reading.minus(earlier.reading);
        }
        self.recompute();
    }

    /// Adds `other`, a reading of the same events. Allocates nothing.
    pub fn accumulate(&mut self, other: &Self) {
        for (count, other) in self.slots.iter_mut().zip(&other.slots) {
            count.add(other.reading, other.accuracy);
        }
        self.recompute();
    }
}

impl Deref for Counts {
    type Target = [Count];

    fn deref(&self) -> &[Count] {
        self.mapped.as_ref().map_or(&self.slots, |(_, counts)| counts)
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

    fn count(multiplexed: bool, raw: u64, enabled: u64, running: u64) -> Count {
        let info = Arc::new(CountInfo { multiplexed, scale: 1.0, ..CountInfo::default() });
        Count {
            reading: CounterReading { raw, enabled, running },
            accuracy: Accuracy::Exact,
            ..Count::zeroed(info)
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
