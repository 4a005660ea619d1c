//! Names for events that a recording leaves unnamed, as perf spells them.

use super::{Attr, AttrFlags};

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 12] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each operation on a cache: its accesses, and its misses.
const CACHE_OUTCOMES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

impl Attr {
    /// A name made from the attribute alone.
    pub fn generic_name(&self) -> String {
        let name = self.known_name().unwrap_or_else(|| match self.kind {
            Self::TYPE_RAW => format!("r{:x}", self.config),
            Self::TYPE_TRACEPOINT => format!("tracepoint-{}", self.config),
            Self::TYPE_BREAKPOINT => format!("mem:{:#x}", self.config1),
            kind => format!("pmu{kind}/config={:#x}/", self.config),
        });
        name + self.privilege_suffix()
    }

    pub(crate) fn privilege_suffix(&self) -> &'static str {
        let excludes = |flag| self.flags.contains(flag);
        match (excludes(AttrFlags::EXCLUDE_USER), excludes(AttrFlags::EXCLUDE_KERNEL)) {
            (false, true) => ":u",
            (true, false) => ":k",
            _ => "",
        }
    }

    fn known_name(&self) -> Option<String> {
        // On a hybrid CPU the upper half names the PMU.
        let config = self.config as u32 as usize;
        Some(match self.kind {
            Self::TYPE_HARDWARE => (*HARDWARE.get(config)?).to_owned(),
            Self::TYPE_SOFTWARE => (*SOFTWARE.get(config)?).to_owned(),
            Self::TYPE_HW_CACHE => {
                let outcome = CACHE_OUTCOMES.get(config >> 8 & 0xff)?.get(config >> 16)?;
                format!("{}-{outcome}", CACHES.get(config & 0xff)?)
            }
            _ => return None,
        })
    }
}
