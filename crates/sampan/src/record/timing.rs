//! Tells from the kernel's times how long the target ran, and for how much of that each event had a counter.
//!
//! An event is opened once for each CPU. On a thread, the `time_enabled` of every copy goes on while the thread runs on
//! any CPU, also one of another core type. On a whole CPU or a cgroup, it is that CPU's alone.

use rustc_hash::FxHashMap;
use sampan_data::{Cpu, EventTime};

/// What the kernel says of one copy of an event, with the copies inherited from it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CopyReading {
    /// The index in the plan.
    pub(crate) event: usize,
    pub(crate) cpu: Cpu,
    pub(crate) count: u64,
    pub(crate) enabled_ns: u64,
    pub(crate) running_ns: u64,
    /// 0 before Linux 6.0.
    pub(crate) lost: u64,
}

/// What the events are opened on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Threads,
    Cgroup,
    /// Their events run while they idle too, so their time is not the target's.
    Cpus,
}

pub(crate) struct Timing {
    pub(crate) subject: Subject,
    /// For each event of the profile, whether it needs a counter. The others run whenever they are enabled.
    pub(crate) needs_counter: Vec<bool>,
    /// The index of a dummy event whose `time_running` is the target's time on each CPU, where `time_enabled` cannot tell that.
    pub(crate) stopwatch: Option<usize>,
}

impl Timing {
    /// How long the target ran on the CPUs of `event`, and how long that was counting.
    pub(crate) fn of(&self, event: usize, copies: &[CopyReading]) -> EventTime {
        let (mut enabled, mut running, mut count) = (FxHashMap::<Cpu, u64>::default(), 0, 0_u64);
        for copy in copies.iter().filter(|copy| copy.event == event) {
            *enabled.entry(copy.cpu).or_default() += copy.enabled_ns;
            running += copy.running_ns;
            count = count.saturating_add(copy.count);
        }
        let wanted = match (self.stopwatch, self.subject) {
            _ if self.needs_counter.get(event) != Some(&true) => running,
            (Some(_), _) => self.stopwatch_time(copies, |cpu| enabled.contains_key(&cpu)),
            // The copy that was turned on last and off first has seen only time that all have seen.
            (None, Subject::Threads) => enabled.into_values().min().unwrap_or(0),
            (None, _) => enabled.into_values().sum(),
        };
        EventTime::new(wanted.max(running), running).with_count(count)
    }

    /// The same for each event of the profile, or nothing if none needs a counter.
    pub(crate) fn of_all(&self, copies: &[CopyReading]) -> Vec<EventTime> {
        let events = if self.needs_counter.contains(&true) { self.needs_counter.len() } else { 0 };
        (0..events).map(|event| self.of(event, copies)).collect()
    }

    /// How long the target ran while it was sampled. Without a stopwatch, `event` is on all CPUs and tells that.
    pub(crate) fn cpu_time(&self, event: usize, copies: &[CopyReading]) -> Option<u64> {
        (self.subject != Subject::Cpus).then(|| match self.stopwatch {
            Some(_) => self.stopwatch_time(copies, |_| true),
            None => self.of(event, copies).enabled_ns,
        })
    }

    fn stopwatch_time(&self, copies: &[CopyReading], is_wanted: impl Fn(Cpu) -> bool) -> u64 {
        let own = copies.iter().filter(|it| Some(it.event) == self.stopwatch && is_wanted(it.cpu));
        own.map(|copy| copy.running_ns).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copies(rows: &[(usize, u32, u64, u64)]) -> Vec<CopyReading> {
        let copy = |&(event, cpu, enabled_ns, running_ns): &(usize, u32, u64, u64)| CopyReading {
            event,
            cpu: cpu.into(),
            enabled_ns,
            running_ns,
            ..CopyReading::default()
        };
        rows.iter().map(copy).collect()
    }

    #[test]
    fn time_on_another_cpu_is_not_multiplexing() {
        let timing =
            Timing { subject: Subject::Threads, needs_counter: vec![true; 2], stopwatch: None };
        let copies = copies(&[(0, 0, 101, 70), (0, 1, 100, 30), (1, 0, 100, 35), (1, 1, 100, 5)]);
        assert_eq!(timing.of_all(&copies), [EventTime::new(100, 100), EventTime::new(100, 40)]);
        assert_eq!(timing.cpu_time(1, &copies), Some(100));
    }

    #[test]
    fn time_on_another_core_type_is_not_multiplexing() {
        let timing =
            Timing { subject: Subject::Threads, needs_counter: vec![true; 2], stopwatch: Some(2) };
        let copies = copies(&[(0, 0, 100, 90), (1, 1, 100, 5), (2, 0, 100, 90), (2, 1, 100, 10)]);
        assert_eq!(timing.of_all(&copies), [EventTime::new(90, 90), EventTime::new(10, 5)]);
        assert_eq!(timing.cpu_time(0, &copies), Some(100));
    }

    #[test]
    fn each_cpu_has_its_own_time_in_a_cgroup() {
        let timing =
            Timing { subject: Subject::Cgroup, needs_counter: vec![true], stopwatch: None };
        let copies = copies(&[(0, 0, 70, 35), (0, 1, 30, 30)]);
        assert_eq!(timing.of_all(&copies), [EventTime::new(100, 65)]);
        assert_eq!(Timing { subject: Subject::Cpus, ..timing }.cpu_time(0, &copies), None);
    }
}
