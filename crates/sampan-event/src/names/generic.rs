//! The names that mean the same on every machine: hardware, software and cache events, and raw codes.

use sampan_data::Attr;

use super::syntax::strip_prefix;
use crate::parse_number;

/// An event's usual name followed by its aliases, and its description. Its index in its table is its `attr.config`.
pub(super) type Generic = (&'static [&'static str], &'static str);

pub(super) const HARDWARE: [Generic; 10] = [
    (&["cycles", "cpu-cycles"], "CPU cycles, at whatever frequency the core runs"),
    (&["instructions"], "Instructions retired"),
    (&["cache-references"], "Cache accesses, usually of the last level"),
    (&["cache-misses"], "Cache misses, usually of the last level"),
    (&["branches", "branch-instructions"], "Branch instructions retired"),
    (&["branch-misses"], "Branches that were mispredicted"),
    (&["bus-cycles"], "Cycles of the bus clock"),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        "Cycles stalled on fetching and decoding",
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        "Cycles stalled on execution units or memory",
    ),
    (&["ref-cycles"], "Cycles at a constant reference frequency"),
];

/// The `type` and `config` of generic events, and what Arm's architecture calls them. Of two names, the driver takes
/// the first that the core has. See `__armv8_pmuv3_map_event_id`.
pub(super) const ARM_NAMES: [(u32, u64, &str); 22] = [
    (Attr::TYPE_HW_CACHE, 0, "l1d_cache"),
    (Attr::TYPE_HW_CACHE, MISS, "l1d_cache_refill"),
    (Attr::TYPE_HARDWARE, 0, "cpu_cycles"),
    (Attr::TYPE_HARDWARE, 1, "inst_retired"),
    (Attr::TYPE_HARDWARE, 2, "l1d_cache"),
    (Attr::TYPE_HARDWARE, 3, "l1d_cache_refill"),
    (Attr::TYPE_HARDWARE, 4, "br_retired"),
    (Attr::TYPE_HARDWARE, 4, "pc_write_retired"),
    (Attr::TYPE_HARDWARE, 5, "br_mis_pred"),
    (Attr::TYPE_HARDWARE, 6, "bus_cycles"),
    (Attr::TYPE_HARDWARE, 7, "stall_frontend"),
    (Attr::TYPE_HARDWARE, 8, "stall_backend"),
    (Attr::TYPE_HW_CACHE, 1, "l1i_cache"),
    (Attr::TYPE_HW_CACHE, 1 | MISS, "l1i_cache_refill"),
    (Attr::TYPE_HW_CACHE, 2, "ll_cache_rd"),
    (Attr::TYPE_HW_CACHE, 2 | MISS, "ll_cache_miss_rd"),
    (Attr::TYPE_HW_CACHE, 3, "l1d_tlb"),
    (Attr::TYPE_HW_CACHE, 3 | MISS, "l1d_tlb_refill"),
    (Attr::TYPE_HW_CACHE, 4, "l1i_tlb"),
    (Attr::TYPE_HW_CACHE, 4 | MISS, "l1i_tlb_refill"),
    (Attr::TYPE_HW_CACHE, 5, "br_pred"),
    (Attr::TYPE_HW_CACHE, 5 | MISS, "br_mis_pred"),
];

/// `PERF_COUNT_HW_CACHE_RESULT_MISS`, at its place in `attr.config`.
const MISS: u64 = 1 << 16;

pub(super) const SOFTWARE: [Generic; 12] = [
    (&["cpu-clock"], "Time by each CPU's high-resolution timer"),
    (&["task-clock"], "Time that the task spent on a CPU"),
    (&["page-faults", "faults"], "Page faults"),
    (&["context-switches", "cs"], "Times that a task left its CPU"),
    (&["cpu-migrations", "migrations"], "Moves of a task to another CPU"),
    (&["minor-faults"], "Page faults served from memory"),
    (&["major-faults"], "Page faults that waited for storage"),
    (&["alignment-faults"], "Unaligned accesses that the kernel repaired"),
    (&["emulation-faults"], "Instructions that the kernel emulated"),
    (&["dummy"], "Counts nothing; carries mapping and task records"),
    (&["bpf-output"], "Samples written by BPF programs"),
    (&["cgroup-switches"], "Context switches to a task of another cgroup"),
];

/// The `config` of `name` in `table`, and the name in its usual letter case.
pub(super) fn find(table: &[Generic], name: &str) -> Option<(u64, &'static str)> {
    (0..).zip(table).find_map(|(config, (names, _))| {
        Some((config, *names.iter().find(|known| known.eq_ignore_ascii_case(name))?))
    })
}

/// Each cache's names, its description, and whether it has loads, stores and prefetches.
const CACHES: [(&[&str], &str, [bool; 3]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], "the level 1 data cache", [true; 3]),
    (
        &["L1-icache", "l1-i", "l1i", "L1-instruction"],
        "the level 1 instruction cache",
        [true, false, true],
    ),
    (&["LLC", "L2"], "the last-level cache", [true; 3]),
    (&["dTLB", "d-tlb", "Data-TLB"], "the data TLB", [true; 3]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], "the instruction TLB", [true, false, false]),
    (&["branch", "branches", "bpu", "btb", "bpc"], "the branch predictor", [true, false, false]),
    (&["node"], "the local NUMA node's memory", [true; 3]),
];

/// The spellings of each `PERF_COUNT_HW_CACHE_OP_*`, starting with its singular and its plural.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// The word that `text` starts with: its row in `rows`, its usual spelling, and the text after its hyphen.
fn word(
    rows: impl IntoIterator<Item = &'static [&'static str]>,
    text: &str,
) -> Option<(usize, &'static str, Option<&str>)> {
    rows.into_iter().enumerate().find_map(|(row, words)| {
        words.iter().find_map(|&word| match strip_prefix(text, word)? {
            "" => Some((row, word, None)),
            rest => Some((row, word, Some(rest.strip_prefix('-')?))),
        })
    })
}

/// The `config` of `CACHE[-OPERATION][-RESULT]`, and the name in its usual letter case.
pub(super) fn find_cache(name: &str) -> Option<(u64, String)> {
    let (cache, first, mut rest) = word(CACHES.map(|(names, ..)| names), name)?;
    let mut words = vec![first];
    let (mut operation, mut result) = (None, None);
    while let Some(text) = rest {
        let (slot, (row, spelling, after)) = match word(OPERATIONS, text) {
            Some(found) => (&mut operation, found),
            None => (&mut result, word(RESULTS, text)?),
        };
        if slot.replace(row).is_some() {
            return None;
        }
        words.push(spelling);
        rest = after;
    }
    let (operation, result) = (operation.unwrap_or(0), result.unwrap_or(0));
    let (.., operations) = CACHES[cache];
    operations[operation].then(|| ((cache | operation << 8 | result << 16) as u64, words.join("-")))
}

/// Gives `add` the usual name and a description of every cache event.
pub(super) fn cache_events(mut add: impl FnMut(String, String)) {
    for (names, description, operations) in CACHES {
        for (words, _) in OPERATIONS.iter().zip(operations).filter(|&(_, exists)| exists) {
            let (cache, one, many) = (names[0], words[0], words[1]);
            add(format!("{cache}-{many}"), format!("All {many} that reach {description}"));
            add(format!("{cache}-{one}-misses"), format!("The {many} that miss {description}"));
        }
    }
}

/// The code in `rNNN` or `r0xNNN`.
pub(super) fn raw_code(name: &str) -> Option<u64> {
    let digits = strip_prefix(name, "r")?;
    parse_number(&format!("0x{}", strip_prefix(digits, "0x").unwrap_or(digits)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_names_each_event_as_the_parser_does() {
        let name_of = |kind, config| Attr { kind, config, ..Attr::default() }.generic_name();
        for (kind, table) in
            [(Attr::TYPE_HARDWARE, &HARDWARE[..]), (Attr::TYPE_SOFTWARE, &SOFTWARE)]
        {
            for (config, event) in (0..).zip(table) {
                assert_eq!(name_of(kind, config), event.0[0]);
            }
            assert!(name_of(kind, table.len() as u64).contains("config="), "the parser lacks one");
        }
        cache_events(|name, _| {
            assert_eq!(name_of(Attr::TYPE_HW_CACHE, find_cache(&name).unwrap().0), name);
        });
    }
}
