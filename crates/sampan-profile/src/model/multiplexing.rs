//! Scales multiplexed events, whose `time_running` is less than their `time_enabled`, and warns of them.

use std::sync::Arc;

use sampan_data::{EventTime, WarningKind, warning};

use super::catalog::{Event, Part};
use super::profile::Profile;

/// Events are turned on one after the other, so their times may differ by this share, or by this many nanoseconds.
const WHOLE: f64 = 0.98;
const LEAST_MISSED_NS: u64 = 1_000_000;

pub(crate) fn sum_of_times(a: EventTime, b: EventTime) -> EventTime {
    let enabled = a.enabled_ns.saturating_add(b.enabled_ns);
    let running = a.running_ns.saturating_add(b.running_ns);
    EventTime::new(enabled, running).with_count(a.count.saturating_add(b.count))
}

/// The share of the time in which an event had a counter, if it was multiplexed.
fn multiplexed_share(EventTime { enabled_ns, running_ns, .. }: EventTime) -> Option<f64> {
    let share = running_ns as f64 / enabled_ns as f64;
    (share < WHOLE && enabled_ns.saturating_sub(running_ns) >= LEAST_MISSED_NS).then_some(share)
}

impl Event {
    /// The share of the time in which it had a counter: less than 1 if it was multiplexed. Its periods, divided by
    /// this, estimate the whole. `None` if the recording does not tell, as for clocks and in perf's files.
    ///
    /// On a hybrid CPU, time on a core type for which it was not opened does not count.
    pub fn running_share(&self) -> Option<f64> {
        let EventTime { enabled_ns, running_ns, .. } = self.time;
        (enabled_ns > 0).then(|| (running_ns as f64 / enabled_ns as f64).min(1.0))
    }

    pub(crate) fn add_time(&mut self, more: EventTime) {
        self.time = sum_of_times(self.time, more);
    }

    /// The factor that makes up for multiplexing, on a core type if its samples have one: the types differ in their
    /// counters. It is infinite if the event never ran there.
    pub(crate) fn scale_on(&self, core_type: Option<&Arc<str>>) -> f64 {
        let part = self.parts.iter().find(|part| Some(&part.core_type) == core_type);
        1.0 / multiplexed_share(part.map_or(self.time, |part| part.time)).unwrap_or(1.0)
    }

    /// The core types on which the target ran, and the event never got a counter.
    fn starved_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| multiplexed_share(part.time) == Some(0.0))
    }

    /// The one of those that explains most of the time without a counter. A brief visit to a core type may also
    /// end before the event's turn.
    fn worst_starved_part(&self) -> Option<&Part> {
        let missed = self.time.enabled_ns.saturating_sub(self.time.running_ns);
        self.starved_parts().find(|part| part.time.enabled_ns > missed / 3)
    }

    /// What a warning says after the event's name.
    fn shortage(&self) -> Option<String> {
        if let Some(part) = self.worst_starved_part().filter(|_| self.time.running_ns > 0) {
            return Some(format!(
                "never got a counter on {}, so the {:.0}% of the time that was spent there is missing: the \
                 group needs more than were free. Split the group.",
                part.core_type,
                100.0 * part.time.enabled_ns as f64 / self.time.enabled_ns as f64
            ));
        }
        let share = multiplexed_share(self.time)?;
        Some(match self.time.running_ns {
            0 => String::from(
                "never got a counter, so there are no samples: the group needs more than were free. Split the \
                 group, stop other profilers, or free the NMI watchdog's counter with \
                 `sudo sysctl kernel.nmi_watchdog=0`.",
            ),
            _ => format!(
                "was multiplexed: its samples cover {:.1}% of the time, since more events were in use than \
                 the CPU has counters. Record fewer events at once.",
                100.0 * share
            ),
        })
    }
}

impl Profile {
    /// The CPU time, in nanoseconds, on the core types of a hybrid CPU for which the shown event was not opened.
    pub(crate) fn time_on_other_core_types(&self) -> u64 {
        let Some((event, cpu_time)) = self.event().zip(self.facts.cpu_time) else { return 0 };
        let (all, own) = (cpu_time.as_nanos() as u64, event.time.enabled_ns);
        // Earlier recordings have no times, and neither has an event on whose one core type nothing ran.
        let is_timed = own > 0 || event.parts.len() == 1 && event.total.samples == 0;
        let falls_short = multiplexed_share(EventTime::new(all, own)).is_some();
        if falls_short && !event.parts.is_empty() && is_timed { all - own } else { 0 }
    }

    /// The CPU time, in nanoseconds, on core types where the shown event could take no sample.
    pub(crate) fn time_on_unseen_core_types(&self) -> u64 {
        let starved = self.event().into_iter().flat_map(Event::starved_parts);
        starved.fold(self.time_on_other_core_types(), |sum, part| {
            sum.saturating_add(part.time.enabled_ns)
        })
    }

    /// Replaces the warnings that follow from the events' times. It is called whenever those change.
    pub(crate) fn warn_of_multiplexing(&mut self) {
        // The kernel schedules a group as a whole, so its members get one warning.
        let mut warnings: Vec<(Vec<&str>, String)> = Vec::new();
        for event in &self.events {
            let Some(shortage) = event.shortage() else { continue };
            match warnings.last_mut().filter(|(_, last)| *last == shortage) {
                Some((names, _)) if names.contains(&event.name()) => {}
                Some((names, _))
                    if event.time.running_ns == 0 || event.worst_starved_part().is_some() =>
                {
                    names.push(event.name())
                }
                _ => warnings.push((vec![event.name()], shortage)),
            }
        }
        self.facts.warnings.retain(|warning| warning.kind() != WarningKind::Multiplexed);
        for (names, shortage) in warnings {
            self.facts.warnings.push(warning!(Multiplexed, "{} {shortage}", names.join(", ")));
        }
    }
}
