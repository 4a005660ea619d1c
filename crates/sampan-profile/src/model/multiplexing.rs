//! Events that had a counter for only a part of the time.

use std::sync::Arc;

use sampan_data::EventTime;

use super::catalog::Event;
use super::profile::Profile;

/// Events are turned on one after the other, so their times may differ by this share, or by this many nanoseconds.
const WHOLE: f64 = 0.98;
const LEAST_MISSED_NS: u64 = 1_000_000;

pub(crate) fn sum_of_times(a: EventTime, b: EventTime) -> EventTime {
    EventTime::new(
        a.enabled_ns.saturating_add(b.enabled_ns),
        a.running_ns.saturating_add(b.running_ns),
    )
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

    fn multiplexing_warning(&self) -> Option<String> {
        let share = multiplexed_share(self.time)?;
        let name = &self.name;
        Some(match self.time.running_ns {
            0 => format!(
                "{name} never got a counter, so it has no samples: its group needs more than were free. Split the \
                 group, stop other profilers, or free the NMI watchdog's counter with \
                 `sudo sysctl kernel.nmi_watchdog=0`."
            ),
            _ => format!(
                "{name} was multiplexed: its samples cover {:.1}% of the time, since more events were in use than \
                 the CPU has counters. Record fewer events at once.",
                100.0 * share
            ),
        })
    }
}

impl Profile {
    /// The warnings that follow from the events' times. They are made anew whenever those change.
    pub(crate) fn multiplexing_warnings(&self) -> Vec<String> {
        self.events.iter().filter_map(Event::multiplexing_warning).collect()
    }

    pub(crate) fn warn_of_multiplexing(&mut self, outdated: &[String]) {
        let current = self.multiplexing_warnings();
        self.facts
            .warnings
            .retain(|warning| !outdated.contains(warning) && !current.contains(warning));
        self.facts.warnings.extend(current);
    }
}
