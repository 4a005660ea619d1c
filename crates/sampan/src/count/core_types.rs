//! Makes one count of an event's variants, its copies on each core type's PMU of a hybrid CPU.
//!
//! A task's event is enabled wherever the task runs, but runs only on its own core type. A gap between `time_enabled`
//! and `time_running` is thus either time on other cores, which must not be scaled up, or multiplexing, which must. If
//! the variants' `time_running` adds up to `time_enabled`, there was no multiplexing. If not, *residency* events tell how
//! long the task ran on each type: they are dummies, one on each CPU, of which only `time_running` is used.

use std::sync::Arc;

use sampan_event::CounterReading;

use super::Count;
use super::counts::{Accuracy, CountInfo};

/// The variants of an event are enabled and read one after another, so their times agree only to one part in this many.
pub(crate) const SKEW: u64 = 200;
/// A gap of fewer nanoseconds is such skew too, since the kernel multiplexes every millisecond at the fastest.
const SHORTEST_TURN: u64 = 50_000;
/// A core type that never got a counter is estimated from the others, if it had at most one part in this many of the
/// time.
const STARVED: u64 = 10;

/// How the counts follow from the [slots](super::layout).
#[derive(Debug, Default)]
pub(crate) struct CountMap {
    pub counts: Vec<CountParts>,
    /// The slot of each core type's residency event, if there are any.
    pub residency: Vec<usize>,
    /// Whether the counters follow tasks. One on a CPU or a cgroup is enabled only on its own core type.
    pub follows_tasks: bool,
}

/// What one count is made of.
#[derive(Debug)]
pub(crate) struct CountParts {
    pub slots: Vec<usize>,
    /// The description of their sum, if they are variants.
    pub whole: Option<Arc<CountInfo>>,
    /// The core types on which nothing counts it.
    pub lacking: Vec<usize>,
}

impl CountMap {
    /// Counts for [`fill`](Self::fill) to write to.
    pub fn blank(&self, slots: &[Count]) -> Vec<Count> {
        let count = |parts: &CountParts| match &parts.whole {
            Some(info) => Count {
                variants: parts.slots.iter().map(|&slot| slots[slot].clone()).collect(),
                ..Count::zeroed(info.clone())
            },
            None => slots[parts.slots[0]].clone(),
        };
        self.counts.iter().map(count).collect()
    }

    /// Brings `counts` up to date with `slots`. Allocates nothing.
    pub fn fill(&self, slots: &[Count], counts: &mut [Count]) {
        for (parts, count) in self.counts.iter().zip(counts) {
            let is_sum = parts.whole.is_some();
            let variants =
                if is_sum { &mut count.variants[..] } else { std::slice::from_mut(count) };
            for (variant, &slot) in variants.iter_mut().zip(&parts.slots) {
                (variant.reading, variant.accuracy) = (slots[slot].reading, slots[slot].accuracy);
            }
            let resided = |core_type: usize| slots[self.residency[core_type]].reading.running;
            let elsewhere = match variants[0].info.runs_on {
                None => 0,
                Some(_) if self.follows_tasks => self.apportion(variants, &parts.lacking, resided),
                Some(_) if self.residency.is_empty() => 0,
                Some(_) => parts.lacking.iter().copied().map(resided).sum(),
            };
            if is_sum {
                add_up(count, elsewhere);
            }
        }
    }

    /// Makes each variant's `enabled` the time that the task spent on its core type. Gives the time on `lacking` types.
    fn apportion(
        &self,
        variants: &mut [Count],
        lacking: &[usize],
        resided: impl Fn(usize) -> u64,
    ) -> u64 {
        let readings = || variants.iter().map(|variant| variant.reading);
        let running: u64 = readings().map(|it| it.running).sum();
        let of_those_that_ran =
            readings().filter(CounterReading::has_run).map(|it| it.enabled).min();
        let whole = of_those_that_ran.or(readings().map(|it| it.enabled).max()).unwrap_or(0);
        let skew = if variants.len() > 1 { SHORTEST_TURN.min(running / 2) } else { 0 };
        let is_multiplexed = running + skew.max(whole / SKEW) < whole;
        let time_on = |variant: &Count| variant.info.runs_on.map_or(0, &resided);
        // A thread's residency events may have missed its start, or a CPU that came online.
        let agrees = |time: u64, resided: u64| time <= resided + resided / STARVED + SHORTEST_TURN;
        let has_residency = is_multiplexed
            && !self.residency.is_empty()
            && agrees(whole, (0..self.residency.len()).map(&resided).sum())
            && variants.iter().all(|variant| agrees(variant.reading.running, time_on(variant)));
        for variant in variants.iter_mut().filter(|variant| variant.accuracy != Accuracy::NoCounter)
        {
            let own = variant.reading.running;
            variant.reading.enabled = if has_residency {
                let time = time_on(variant);
                if time > own + (time / SKEW).max(SHORTEST_TURN.min(whole / STARVED)) {
                    time
                } else {
                    own
                }
            } else if !is_multiplexed || !lacking.is_empty() {
                own
            } else {
                // All that is known is the share of the time that the variants had counters together.
                let time = (u128::from(own) * u128::from(whole)).checked_div(running.into());
                time.map_or(whole, |time| time as u64)
            };
        }
        match has_residency {
            true => lacking.iter().copied().map(&resided).sum(),
            false if is_multiplexed && !lacking.is_empty() => whole - running,
            false => 0,
        }
    }
}

/// `elsewhere` is the time on core types that do not count the event.
fn add_up(whole: &mut Count, elsewhere: u64) {
    (whole.reading, whole.accuracy) = (CounterReading::default(), Accuracy::NoCounter);
    for variant in &whole.variants {
        whole.reading += variant.reading;
        whole.accuracy = whole.accuracy.max(variant.accuracy);
    }
    let time = whole.reading.enabled + elsewhere;
    let starved = whole.variants.iter().map(|variant| variant.reading).filter(|it| !it.has_run());
    if elsewhere > time / SKEW && whole.accuracy <= Accuracy::Approximate {
        whole.accuracy = Accuracy::SomeCores;
    } else if starved.map(|it| it.enabled).sum::<u64>() > time / STARVED {
        whole.accuracy = whole.accuracy.max(Accuracy::Starved);
    }
    // A core type that the target has no CPU of has counted nothing.
    for variant in whole.variants.iter_mut().filter(|_| whole.accuracy != Accuracy::NoCounter) {
        variant.accuracy = variant.accuracy.max(Accuracy::Exact);
    }
}

/// The sum of the variants' values, each scaled by its own times.
pub(super) fn sum(variants: &[Count]) -> u64 {
    let (mut sum, mut counted, mut time) = (0, 0, 0);
    for variant in variants {
        let (value, enabled) = (variant.value(), u128::from(variant.reading.enabled));
        sum += u128::from(value.unwrap_or(0));
        counted += value.map_or(0, |_| enabled);
        time += enabled;
    }
    sum.saturating_mul(time).checked_div(counted).unwrap_or(sum).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CountStatus;

    const MS: u64 = 1_000_000;

    /// `variants` are each core type's count, and milliseconds enabled and running; `residency` is milliseconds too.
    fn joined(follows_tasks: bool, variants: &[Option<[u64; 3]>], residency: &[u64]) -> Count {
        let slot = |runs_on, [raw, enabled, running]: [u64; 3]| Count {
            reading: CounterReading { raw, enabled: enabled * MS, running: running * MS },
            accuracy: Accuracy::Exact,
            ..Count::zeroed(CountInfo { multiplexed: true, runs_on, ..CountInfo::default() }.into())
        };
        let present = variants.iter().enumerate();
        let mut slots: Vec<_> =
            present.filter_map(|(core_type, it)| Some(slot(Some(core_type), (*it)?))).collect();
        let parts = CountParts {
            slots: (0..slots.len()).collect(),
            whole: Some(CountInfo { multiplexed: true, ..CountInfo::default() }.into()),
            lacking: (0..variants.len()).filter(|&it| variants[it].is_none()).collect(),
        };
        let first_residency = slots.len();
        slots.extend(residency.iter().map(|&time| slot(None, [0, time, time])));
        let residency = (first_residency..slots.len()).collect();
        let map = CountMap { counts: vec![parts], residency, follows_tasks };
        let mut counts = map.blank(&slots);
        map.fill(&slots, &mut counts);
        counts.remove(0)
    }

    fn values(count: &Count) -> Vec<Option<u64>> {
        count.variants.iter().chain([count]).map(Count::value).collect()
    }

    #[test]
    fn time_on_other_core_types_is_not_scaled_up() {
        let count =
            joined(true, &[Some([30, 100, 30]), Some([140, 100, 70]), Some([0, 100, 0])], &[]);
        assert_eq!(values(&count), [30, 140, 0, 170].map(Some));
        assert!(!count.is_scaled() && !count.variants.iter().any(Count::is_scaled));
        assert_eq!(count.time_enabled().as_millis(), 100);
    }

    #[test]
    fn variants_that_were_read_a_moment_apart_are_not_scaled() {
        let count = joined(true, &[Some([399, 1001, 399]), Some([1200, 1000, 600])], &[]);
        assert_eq!((count.value(), count.is_scaled()), (Some(1599), false));
        assert_eq!(joined(true, &[Some([0, 2, 0]), Some([7, 1, 1])], &[]).value(), Some(7));
    }

    #[test]
    fn each_core_type_is_scaled_by_its_own_share_of_the_counters() {
        let count = joined(true, &[Some([10, 100, 10]), Some([90, 100, 30])], &[40, 60]);
        assert_eq!(values(&count), [40, 180, 220].map(Some));
        assert!(count.is_scaled());
    }

    #[test]
    fn without_residency_that_agrees_the_variants_are_scaled_together() {
        for residency in [&[][..], &[0, 0], &[100, 0]] {
            let count = joined(true, &[Some([0, 100, 0]), Some([50, 100, 25])], residency);
            assert_eq!(values(&count), [0, 200, 200].map(Some), "{residency:?}");
        }
    }

    #[test]
    fn a_core_type_that_never_got_a_counter_voids_the_sum_unless_it_hardly_ran() {
        let variants = [Some([0, 100, 0]), Some([50, 100, 25])];
        assert_eq!(values(&joined(true, &variants, &[50, 50])), [None, Some(100), None]);
        assert_eq!(values(&joined(true, &variants, &[5, 95])), [None, Some(190), Some(200)]);
        let never = joined(true, &[Some([0, 100, 0]); 2], &[]);
        assert!(never.reason().unwrap().contains("never got a counter"));
    }

    #[test]
    fn one_core_type_is_the_whole_only_if_the_task_stayed_there() {
        for residency in [&[][..], &[40, 60]] {
            let count = joined(true, &[None, Some([120, 100, 60])], residency);
            assert_eq!(values(&count), [Some(120), None]);
            assert_eq!(count.status(), CountStatus::NotCounted);
        }
        assert_eq!(joined(true, &[None, Some([200, 100, 100])], &[]).value(), Some(200));
        assert_eq!(joined(true, &[None, Some([100, 100, 50])], &[0, 100]).value(), Some(200));
    }

    #[test]
    fn counters_on_cpus_are_scaled_by_their_own_times() {
        let count = joined(false, &[Some([10, 400, 100]), Some([90, 800, 400])], &[]);
        assert_eq!(values(&count), [40, 180, 220].map(Some));
        let variants = [None, Some([90, 800, 800])];
        assert_eq!(joined(false, &variants, &[400, 800]).value(), None);
        assert_eq!(joined(false, &variants, &[0, 800]).value(), Some(90));
    }
}
