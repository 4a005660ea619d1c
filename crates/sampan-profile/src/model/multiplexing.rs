//! Events that had a counter for only a part of the time.

use sampan_data::EventTime;

use super::catalog::Event;
use super::profile::Profile;

/// Events are turned on one after the other, so their times may differ by this share, or by this many nanoseconds.
const WHOLE: f64 = 0.98;
const LEAST_MISSED_NS: u64 = 1_000_000;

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
        self.time.enabled_ns = self.time.enabled_ns.saturating_add(more.enabled_ns);
        self.time.running_ns = self.time.running_ns.saturating_add(more.running_ns);
    }

    fn multiplexing_warning(&self) -> Option<String> {
        let missed = self.time.enabled_ns.saturating_sub(self.time.running_ns);
        let share =
            self.running_share().filter(|&share| share < WHOLE && missed >= LEAST_MISSED_NS)?;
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
