//! The machine's CPUs, and the kernel's way of listing them.

use sampan_data::{CoreType, Cpu};

use crate::{Error, Result};

/// Well above the kernel's largest `NR_CPUS`, and low enough that no list can exhaust memory.
const MOST_CPUS: u32 = 1 << 16;

/// Parses a list such as `0-3,8` into sorted, distinct CPUs.
pub fn parse_list(text: &str) -> Result<Vec<Cpu>> {
    let invalid =
        || Error::invalid(format!("{text:?} is not a list of CPUs; write one like 0-3,8"));
    let number = |text: &str| {
        text.trim().parse().ok().filter(|&cpu: &u32| cpu < MOST_CPUS).ok_or_else(invalid)
    };
    let mut cpus = std::collections::BTreeSet::new();
    for part in text.split(',').filter(|part| !part.trim().is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = number(first)?..=number(last)?;
        if range.is_empty() {
            return Err(invalid());
        }
        cpus.extend(range);
    }
    Ok(cpus.into_iter().map(Cpu::new).collect())
}

/// The CPUs that are online now. There is at least one.
pub fn online() -> Vec<Cpu> {
    let read = |path| String::from_utf8(crate::procfs::read(path).ok()?).ok();
    let listed = || parse_list(&read("/sys/devices/system/cpu/online")?).ok();
    // Some sandboxes have no /sys.
    let counted = || {
        let number = |line: &str| line.split(' ').next()?.strip_prefix("cpu")?.parse().ok();
        Some(read("/proc/stat")?.lines().filter_map(number).map(Cpu::new).collect())
    };
    // This needs no descriptor.
    let current = || vec![Cpu::new(rustix::thread::sched_getcpu() as u32)];
    let is_known = |cpus: &Vec<Cpu>| !cpus.is_empty();
    listed().filter(is_known).or_else(|| counted().filter(is_known)).unwrap_or_else(current)
}

/// A number that changes each time a CPU comes online: the inode of its `topology` folder, which the kernel then makes
/// anew.
pub fn online_epoch(cpu: Cpu) -> Option<u64> {
    let folder = std::fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology")).ok()?;
    Some(std::os::unix::fs::MetadataExt::ino(&folder))
}

/// Whether the kernel knows any hardware counters in the CPUs.
pub fn have_counters() -> bool {
    let Ok(sources) = std::fs::read_dir("/sys/bus/event_source/devices") else { return false };
    // x86 calls its unit "cpu"; hybrid and Arm units list the CPUs that they belong to.
    sources
        .flatten()
        .any(|source| source.file_name() == "cpu" || source.path().join("cpus").exists())
}

/// The kinds of core in a hybrid CPU. Empty if all cores are alike.
pub fn core_types() -> Vec<CoreType> {
    let catalog = crate::names::Catalog::system();
    let describe = |(name, cpus): (String, Vec<Cpu>)| {
        let runs = cpus.chunk_by(|a, b| a.get() + 1 == b.get());
        let ranges: Vec<_> = runs.map(|run| format!("{}-{}", run[0], run[run.len() - 1])).collect();
        CoreType::new(&name, catalog.pmu_kind(&name), &ranges.join(","))
    };
    catalog.core_types().into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_may_have_ranges_spaces_and_repeats() {
        assert_eq!(parse_list("8, 0-2,1\n").unwrap(), [0, 1, 2, 8].map(Cpu::new));
    }

    #[test]
    fn a_backward_or_huge_range_is_refused() {
        for text in ["3-1", "0-4000000000", "x", "1-"] {
            assert_eq!(
                parse_list(text).unwrap_err().kind(),
                crate::ErrorKind::InvalidInput,
                "{text}"
            );
        }
    }
}
