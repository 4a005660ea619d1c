//! Spells numbers, durations, states and stack qualities for people, alike in all formats.

use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_data::{StackQuality, ThreadState, Truncation};

use crate::{Cost, Event, Stack, Unit, printable, stable_sort};

/// `1,234,567`.
pub fn count(number: u64) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// `1 sample`, `1,024 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `12.3%`. Only all is 100% and only nothing is 0%, since a few bad stacks must not look like none.
pub fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".into(),
        1.0..1.0005 => "100%".into(),
        1.0.. => format!("{:.1}%", share * 100.0),
        ..0.001 => "<0.1%".into(),
        _ => format!("{:.1}%", (share * 100.0).min(99.9)),
    }
}

/// `1.25 s`, `310 ms`.
pub fn duration(time: Duration) -> String {
    let (value, unit) = match time.as_secs_f64() {
        seconds @ 0.9995.. => (seconds, "s"),
        seconds @ 0.0009995.. => (seconds * 1e3, "ms"),
        seconds @ 1e-6.. => (seconds * 1e6, "µs"),
        _ => return format!("{} ns", time.as_nanos()),
    };
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

/// A sum of periods, exactly: `1500`, or `1.5` with three decimals.
pub(crate) fn exact(period: u64, event: Option<&Event>) -> String {
    let decimals = event.map_or(0, |event| event.decimals as usize);
    let digits = format!("{period:0width$}", width = decimals + 1);
    let (whole, fraction) = digits.split_at(digits.len() - decimals);
    match fraction.trim_end_matches('0') {
        "" => whole.into(),
        fraction => format!("{whole}.{fraction}"),
    }
}

/// A sum of periods, for people: `1.25 s`, `4,096 bytes`, `1,500`.
pub(crate) fn amount(period: u64, event: &Event) -> String {
    match event.unit {
        Unit::Nanoseconds => duration(Duration::from_nanos(period)),
        Unit::Bytes => counted(period, "byte"),
        Unit::Count if event.decimals > 0 => exact(period, Some(event)),
        Unit::Count => count(period),
    }
}

/// `1,250 samples of cpu-clock (1.25 s)`.
pub fn event_total(event: &Event) -> String {
    let (name, total) = (printable(&event.name), event.total);
    match (event.decimals, event.unit) {
        (1.., _) => format!("{} of {name}", amount(total.period, event)),
        (_, Unit::Count) if total.period == total.samples => {
            format!("{} of {name}", counted(total.samples, "sample"))
        }
        (_, unit) => {
            let amount = if unit == Unit::Count {
                counted(total.period, "event")
            } else {
                amount(total.period, event)
            };
            format!("{} of {name} ({amount})", counted(total.samples, "sample"))
        }
    }
}

pub(crate) fn unit(unit: Unit) -> &'static str {
    match unit {
        Unit::Count => "count",
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
    }
}

pub(crate) fn state(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Running => "running",
        ThreadState::Waiting => "waiting",
        _ => "sleeping",
    }
}

/// The one word for how good a stack is.
pub fn quality(quality: StackQuality) -> &'static str {
    match quality {
        StackQuality::Complete => "complete",
        StackQuality::Inferred => "inferred",
        StackQuality::Truncated(_) => "truncated",
        _ => "unknown",
    }
}

/// Why a stack stops short, as a phrase.
pub fn truncation(reason: Truncation) -> &'static str {
    match reason {
        Truncation::StackCopyEnded => "deeper than the kernel's copy",
        Truncation::NoUnwindInfo => "no unwind tables or frame pointer",
        Truncation::NoBinary => "binary not found",
        Truncation::BadFrame => "a frame made no sense",
        Truncation::DepthLimit => "too many frames",
        Truncation::NoRegisters => "no user registers",
        Truncation::Shed => "shortened to keep up",
        Truncation::StackSwitched => "the callers are on another stack",
        Truncation::Skid => "the thread had run on from a precise event",
        _ => "reason not recorded",
    }
}

/// Some samples, and what they weigh in a share: their number, if all periods are equal.
#[derive(Clone, Copy, Default)]
pub(crate) struct Weighed {
    pub(crate) samples: u64,
    weight: f64,
}

impl Weighed {
    fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight += other.weight;
    }
}

/// The samples that have stacks of each quality.
#[derive(Default)]
pub(crate) struct Qualities {
    pub(crate) complete: Weighed,
    pub(crate) inferred: Weighed,
    pub(crate) truncated: Weighed,
    unknown: Weighed,
    /// Why stacks were truncated, heaviest first.
    pub(crate) reasons: Vec<(&'static str, Weighed)>,
}

impl Qualities {
    /// A running thread's sample weighs its period over the mean of its event. A wait weighs one, however long it is.
    pub(crate) fn of<'a>(stacks: impl Iterator<Item = (Stack<'a>, Cost)>) -> Self {
        let stacks: Vec<_> = stacks.filter(|(_, cost)| cost.samples > 0).collect();
        let mut running = FxHashMap::<u32, Cost>::default();
        for (stack, cost) in stacks.iter().filter(|it| it.0.state() == ThreadState::Running) {
            *running.entry(stack.context().event).or_default() += *cost;
        }
        let mut sums = Self::default();
        for (stack, cost) in stacks {
            let weight = match running.get(&stack.context().event) {
                Some(all) if stack.state() == ThreadState::Running && all.period > 0 => {
                    cost.period as f64 / (all.period as f64 / all.samples as f64)
                }
                _ => cost.samples as f64,
            };
            let own = Weighed { samples: cost.samples, weight };
            let sum = match stack.quality() {
                StackQuality::Complete => &mut sums.complete,
                StackQuality::Inferred => &mut sums.inferred,
                StackQuality::Truncated(reason) => {
                    match sums.reasons.iter_mut().find(|(known, _)| *known == truncation(reason)) {
                        Some((_, sum)) => sum.add(own),
                        None => sums.reasons.push((truncation(reason), own)),
                    }
                    &mut sums.truncated
                }
                _ => &mut sums.unknown,
            };
            sum.add(own);
        }
        stable_sort::by(&mut sums.reasons, |a, b| {
            b.1.weight.total_cmp(&a.1.weight).then(a.0.cmp(b.0))
        });
        sums
    }

    pub(crate) fn share(&self, part: Weighed) -> f64 {
        let all = [self.complete, self.inferred, self.truncated, self.unknown];
        part.weight / all.iter().map(|sum| sum.weight).sum::<f64>().max(f64::MIN_POSITIVE)
    }

    /// `99.1% complete, 0.9% inferred, 0% truncated`, or nothing if no stack was judged.
    pub(crate) fn describe(&self) -> Option<String> {
        let parts = [
            (self.complete, "complete"),
            (self.inferred, "inferred"),
            (self.truncated, "truncated"),
        ];
        if parts.iter().all(|(sum, _)| sum.samples == 0) {
            return None;
        }
        let unknown = (self.unknown.samples > 0).then_some((self.unknown, "unknown"));
        let parts = parts
            .into_iter()
            .chain(unknown)
            .map(|(sum, word)| format!("{} {word}", percent(self.share(sum))));
        Some(parts.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(count),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
        assert_eq!(
            [0.0, 1e-5, 0.1234, 0.99999, 1.0, 1.5].map(percent),
            ["0%", "<0.1%", "12.3%", "99.9%", "100%", "150.0%"]
        );
        let times = [5, 12_340, 999_999_999, 310_000_000]
            .map(|nanos| duration(Duration::from_nanos(nanos)));
        assert_eq!(times, ["5 ns", "12.3 µs", "1.00 s", "310 ms"]);
    }
}
