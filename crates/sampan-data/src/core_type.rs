//! The kinds of core in a hybrid CPU. The kernel has a PMU for each.

use std::ops::RangeInclusive;

use crate::Cpu;

/// A recording's further core types are left out.
pub(crate) const MOST_CORE_TYPES: usize = 16;
/// So are a core type's further ranges of CPUs, and the rest of a longer name.
const MOST_RANGES: usize = 128;
const LONGEST_NAME: usize = 64;

/// One kind of core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreType {
    /// The name of its PMU, such as `cpu_atom`.
    pub name: String,
    /// That PMU's `type`, if it is known.
    pub pmu: Option<u32>,
    cpus: Vec<RangeInclusive<u32>>,
}

impl CoreType {
    /// `cpus` is a list such as `0-3,8`, and empty if they are not known.
    pub fn new(name: &str, pmu: Option<u32>, cpus: &str) -> Self {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
        };
        let cpus = cpus.split(',').filter_map(range).take(MOST_RANGES).collect();
        Self { name: name[..name.floor_char_boundary(LONGEST_NAME)].into(), pmu, cpus }
    }

    /// Whether this CPU is known to be of this type.
    pub fn has(&self, cpu: Cpu) -> bool {
        self.cpus.iter().any(|range| range.contains(&cpu.get()))
    }

    /// Whether any of its CPUs are known.
    pub fn has_cpus(&self) -> bool {
        !self.cpus.is_empty()
    }

    /// Whether a PMU's name is one that the drivers of hybrid CPUs give to a core type.
    ///
    /// It serves for recordings that do not list their core types.
    pub fn is_usual_name(pmu: &str) -> bool {
        ["cpu_", "armv7_", "armv8_", "armv9_", "apple_"].iter().any(|start| pmu.starts_with(start))
    }

    /// `PMU CPUS NAME`, as sampan's marker holds it.
    pub(crate) fn to_property(&self) -> String {
        let cpus = self.cpus.iter().map(|range| format!("{}-{}", range.start(), range.end()));
        let pmu = self.pmu.map(|pmu| pmu.to_string()).unwrap_or_default();
        format!("{pmu} {} {}", cpus.collect::<Vec<_>>().join(","), self.name)
    }

    pub(crate) fn from_property(text: &str) -> Option<Self> {
        let mut words = text.splitn(3, ' ');
        let (pmu, cpus) = (words.next()?.parse().ok(), words.next()?);
        Some(Self::new(words.next()?, pmu, cpus))
    }
}
