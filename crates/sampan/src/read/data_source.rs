//! Where a sampled instruction found its data: the bits of `perf_mem_data_src`.

use std::fmt;

/// Where a sampled load or store found its data. It prints as `load, L2 hit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataSource(u64);

/// The levels by their number, from 1.
const LEVELS: [&str; 14] = [
    "L1",
    "L2",
    "L3",
    "L4",
    "L2 MHB",
    "Memory-side Cache",
    "L0",
    "Uncached",
    "CXL",
    "I/O",
    "Any cache",
    "LFB/MAB",
    "RAM",
    "PMEM",
];

/// The levels by their bit, from 3, as older kernels give them.
const OLD_LEVELS: [&str; 11] = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
];

const HOPS: [&str; 4] = ["core, same node ", "node, same socket ", "socket, same board ", "board "];

impl DataSource {
    /// Reads a sample's [`data_source`](crate::records::SampleDetails::data_source).
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// `load`, `store`, `prefetch` or `execute`.
    pub fn operation(self) -> Option<&'static str> {
        set(self.field(1, 4), &["load", "store", "prefetch", "execute"]).next()
    }

    /// The part of the memory hierarchy, such as `L1`, `RAM` or `Remote L3`.
    pub fn level(self) -> Option<String> {
        let nth = |names: &[&'static str], number: u64| {
            names.get((number as usize).checked_sub(1)?).copied()
        };
        let Some(level) = nth(&LEVELS, self.field(33, 4)) else {
            return joined(self.field(8, 11), &OLD_LEVELS, " or ");
        };
        let remote = if self.field(37, 1) == 1 { "Remote " } else { "" };
        Some(format!("{remote}{}{level}", nth(&HOPS, self.field(43, 3)).unwrap_or_default()))
    }

    /// Whether the data was at that level, or was missing there.
    pub fn is_hit(self) -> Option<bool> {
        [None, Some(true), Some(false), Some(true)][self.field(6, 2) as usize]
    }

    fn field(self, shift: u32, width: u32) -> u64 {
        self.0 >> shift & ((1 << width) - 1)
    }

    fn outcome(self) -> Option<String> {
        let outcome = self.is_hit().map_or("", |hit| if hit { " hit" } else { " miss" });
        Some(self.level()? + outcome)
    }

    /// All the bits, in the words that scripts for perf expect.
    pub(crate) fn in_perfs_words(self) -> String {
        let or_unknown = |text: Option<String>| text.unwrap_or_else(|| "N/A".into());
        let operation = joined(self.field(1, 4), &["LOAD", "STORE", "PFETCH", "EXEC"], "|");
        let snoops = self.field(20, 4) | self.field(38, 2) << 4;
        let snoop = joined(snoops, &["None", "Hit", "Miss", "HitM", "Fwd", "Peer"], " or ");
        let tlb = joined(self.field(29, 4), &["L1", "L2", "Walker", "Fault"], " or ");
        let tlb_outcome = set(self.field(27, 2), &[" hit", " miss"]).collect::<String>();
        let lock = ["No", "N/A", "Yes", "N/A"][self.field(24, 2) as usize];
        let blocked = joined(self.field(41, 2), &["Data", "Addr"], " ");
        format!(
            "|OP {}|LVL {}|SNP {}|TLB {}{tlb_outcome}|LCK {lock}|BLK  {}",
            or_unknown(operation),
            or_unknown(self.outcome()),
            or_unknown(snoop),
            or_unknown(tlb),
            or_unknown(blocked)
        )
    }
}

impl fmt::Display for DataSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = self.outcome().unwrap_or_else(|| "unknown".into());
        match self.operation() {
            Some(operation) => write!(f, "{operation}, {outcome}"),
            None => f.write_str(&outcome),
        }
    }
}

/// The names of the bits that are set, lowest first.
fn set(bits: u64, names: &[&'static str]) -> impl Iterator<Item = &'static str> {
    names.iter().enumerate().filter(move |(bit, _)| bits >> bit & 1 != 0).map(|(_, &name)| name)
}

fn joined(bits: u64, names: &[&'static str], separator: &str) -> Option<String> {
    Some(set(bits, names).collect::<Vec<_>>().join(separator)).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_read_by_number_and_by_the_older_bits() {
        let shown = |bits| DataSource::from_bits(bits).to_string();
        assert_eq!(shown(0x104_6810_0442), "load, L2 hit");
        assert_eq!(shown(4 | (0x08 | 0x04) << 5), "store, L1 miss");
        assert_eq!(
            shown(2 | 2 << 5 | 13 << 33 | 1 << 37 | 3 << 43),
            "load, Remote socket, same board RAM hit"
        );
        assert_eq!(shown(0x1e_0508_0021), "unknown");
    }
}
