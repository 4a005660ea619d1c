//! The figures that follow from well-known events: CPUs used, instructions per cycle, miss rates.

use std::time::Duration;

use sampan_data::{Attr, AttrFlags};

use super::counts::CountInfo;
use super::{Count, Counts};

const CYCLES: u64 = 0;
const INSTRUCTIONS: u64 = 1;
const CACHE_REFERENCES: u64 = 2;
const CACHE_MISSES: u64 = 3;
const BRANCHES: u64 = 4;
const BRANCH_MISSES: u64 = 5;
const FRONTEND_STALLS: u64 = 7;
const BACKEND_STALLS: u64 = 8;
/// The bit that turns a cache event's accesses into its misses.
const MISS: u64 = 1 << 16;

/// By the number of the cache.
const MISS_RATES: [&str; 7] = [
    "of all L1-dcache accesses",
    "of all L1-icache accesses",
    "of all LL-cache accesses",
    "of all dTLB cache accesses",
    "of all iTLB cache accesses",
    "of all branch accesses",
    "of all node accesses",
];

/// A figure that puts one count in relation to another, or to time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Derived {
    /// The figure.
    pub value: f64,
    /// What it is, in perf's words: `insn per cycle`, say.
    pub unit: &'static str,
    /// Whether the figure is a percentage.
    pub is_percentage: bool,
}

impl Counts {
    /// The figure that goes with the event at `index`, if the counts that it needs are here.
    ///
    /// `elapsed` is the wall time that the counts cover.
    pub fn derived(&self, index: usize, elapsed: Duration) -> Option<Derived> {
        self.derive(self.get(index)?, elapsed)
    }

    /// The same for what that event counted [on one core type](Count::on).
    pub fn derived_on(&self, index: usize, core_type: &str, elapsed: Duration) -> Option<Derived> {
        self.derive(self.get(index)?.on(core_type)?, elapsed)
    }

    fn derive(&self, count: &Count, elapsed: Duration) -> Option<Derived> {
        let value = count.value()? as f64;
        let nanoseconds = |time: Duration| time.as_nanos().try_into().ok();
        let over = |whole: Option<u64>| whole.filter(|&whole| whole > 0).map(|w| value / w as f64);
        let plain = |value, unit| Derived { value, unit, is_percentage: false };
        let share = |config, unit| {
            let value = 100.0 * over(self.companion(count, config))?;
            Some(Derived { value, unit, is_percentage: true })
        };
        if count.info.attr.is_clock() {
            return Some(plain(over(nanoseconds(elapsed))?, "CPUs utilized"));
        }
        let per_nanosecond = over(match &*count.info {
            CountInfo { runs_on, .. } if runs_on.is_some() || !count.variants.is_empty() => {
                nanoseconds(count.time_enabled())
            }
            CountInfo { machine_wide: true, .. } => nanoseconds(elapsed),
            _ => {
                let is_clock = |it: &&Count| it.info.attr.is_clock() && it.info.runs_on.is_none();
                self.iter().filter(is_clock).find_map(Count::value)
            }
        });
        let special = count.info.generic.and_then(|generic| match generic {
            (Attr::TYPE_HARDWARE, CYCLES) => per_nanosecond.map(|rate| plain(rate, "GHz")),
            (Attr::TYPE_HARDWARE, INSTRUCTIONS) => {
                over(self.companion(count, CYCLES)).map(|rate| plain(rate, "insn per cycle"))
            }
            (Attr::TYPE_HARDWARE, CACHE_MISSES) => share(CACHE_REFERENCES, "of all cache refs"),
            (Attr::TYPE_HARDWARE, BRANCH_MISSES) => share(BRANCHES, "of all branches"),
            (Attr::TYPE_HARDWARE, FRONTEND_STALLS) => share(CYCLES, "frontend cycles idle"),
            (Attr::TYPE_HARDWARE, BACKEND_STALLS) => share(CYCLES, "backend cycles idle"),
            (Attr::TYPE_HW_CACHE, config) if config & MISS != 0 => {
                MISS_RATES.get(config as usize & 0xff).and_then(|unit| share(config & !MISS, unit))
            }
            _ => None,
        });
        special.or_else(|| {
            let rate = per_nanosecond.filter(|_| count.unit().is_empty())? * 1e9;
            let units = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
            let (size, unit) =
                units.into_iter().find(|&(size, _)| rate >= size).unwrap_or((1.0, "/sec"));
            Some(plain(rate / size, unit))
        })
    }

    /// The value of generic event `config` on the core type, and at the privilege levels, of `like`.
    fn companion(&self, like: &Count, config: u64) -> Option<u64> {
        let levels = AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        let scope = |count: &Count| (count.info.runs_on, count.info.attr.flags & levels);
        let generic = Some((like.info.generic?.0, config));
        let fits = |count: &&Count| count.info.generic == generic && scope(count) == scope(like);
        self.with_variants().filter(fits).find_map(Count::value)
    }
}

#[cfg(test)]
mod tests {
    use super::super::counts::Accuracy;
    use super::*;
    use sampan_event::CounterReading;

    fn derived(events: &[(u32, u64, AttrFlags, u64)]) -> Vec<Option<(f64, &'static str)>> {
        let count = |&(kind, config, flags, raw): &(u32, u64, AttrFlags, u64)| Count {
            info: CountInfo {
                attr: Attr { kind, config, flags, ..Attr::default() },
                generic: Some((kind, config)),
                ..CountInfo::default()
            }
            .into(),
            reading: CounterReading { raw, enabled: 1, running: 1 },
            accuracy: Accuracy::Exact,
            variants: Vec::new(),
        };
        let counts = Counts::of(events.iter().map(count).collect());
        let derive = |index| counts.derived(index, Duration::from_secs(1));
        (0..counts.len()).map(|index| derive(index).map(|it| (it.value, it.unit))).collect()
    }

    #[test]
    fn each_event_gets_the_figure_that_suits_it() {
        let all = AttrFlags::empty();
        let figures = derived(&[
            (Attr::TYPE_SOFTWARE, 1, all, 2_000_000_000),
            (Attr::TYPE_HARDWARE, CYCLES, all, 6_000_000_000),
            (Attr::TYPE_HARDWARE, INSTRUCTIONS, all, 9_000_000_000),
            (Attr::TYPE_HARDWARE, BRANCHES, all, 1_000_000_000),
            (Attr::TYPE_HARDWARE, BRANCH_MISSES, all, 250_000_000),
            (Attr::TYPE_HW_CACHE, 2, all, 4_000_000_000),
            (Attr::TYPE_HW_CACHE, 2 | MISS, all, 2_000_000_000),
        ]);
        let expected = [
            (2.0, "CPUs utilized"),
            (3.0, "GHz"),
            (1.5, "insn per cycle"),
            (500.0, "M/sec"),
            (25.0, "of all branches"),
            (2.0, "G/sec"),
            (50.0, "of all LL-cache accesses"),
        ];
        assert_eq!(figures, expected.map(Some));
    }

    #[test]
    fn user_instructions_are_not_set_against_all_cycles() {
        let figures = derived(&[
            (Attr::TYPE_HARDWARE, CYCLES, AttrFlags::empty(), 10),
            (Attr::TYPE_HARDWARE, INSTRUCTIONS, AttrFlags::EXCLUDE_KERNEL, 10),
        ]);
        assert_eq!(figures, [None, None]);
    }
}
