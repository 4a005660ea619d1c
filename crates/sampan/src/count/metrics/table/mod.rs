//! The built-in metrics. They are in the text files here, whose form `common.txt` explains.

mod models;

pub(super) use models::{CpuId, MIDR_VERSION, Model};

use super::category::Category;
use super::definition::{Definition, Definitions, Encoding};

/// `common.txt` is last, since the first line with a name wins.
const TEXTS: [&str; 4] = [
    include_str!("intel.txt"),
    include_str!("amd.txt"),
    include_str!("arm.txt"),
    include_str!("common.txt"),
];

/// Whose events the first of [`TEXTS`] have.
pub(super) const VENDORS: [&str; 3] = ["Intel", "AMD", "Arm"];

/// Each group, what it is about, and its other names, most of which are perf's.
pub(super) const GROUPS: [(&str, &str, &str); 12] = [
    ("topdown", "the top-down tree", "tma"),
    ("TopdownL1", "the top-down tree", "PipelineL1 TmaL1 tma_L1_group"),
    ("TopdownL2", "the top-down tree's second level", "PipelineL2 TmaL2 tma_L2_group"),
    ("summary", "instructions and cycles", "General Cycle_Accounting"),
    (
        "cache",
        "caches",
        "caches Mem CacheHits CacheMisses l1_dcache l2_cache L1D_Cache_Effectiveness \
         L1I_Cache_Effectiveness L2_Cache_Effectiveness LL_Cache_Effectiveness",
    ),
    ("tlb", "TLBs", "tlbs MemoryTLB DTLB_Effectiveness ITLB_Effectiveness"),
    ("branch", "branches", "branches BrMispredicts branch_prediction Branch_Effectiveness"),
    ("frequency", "frequency", "freq"),
    ("power", "power", "energy"),
    (
        "memory",
        "memory bandwidth",
        "MemoryBW memory_bandwidth memory_controller bandwidth dram ddr",
    ),
    ("llc", "the last-level cache's own counters", "l3 l3_cache"),
    ("pcie", "PCIe traffic", "io IoBW"),
];

/// Those of [`GROUPS`] that make up the top-down tree.
pub(super) const TREE_GROUPS: [&str; 3] = ["topdown", "TopdownL1", "TopdownL2"];

/// The row of [`GROUPS`] that has this name, in any letter case.
pub(super) fn group(name: &str) -> Option<(&'static str, &'static str)> {
    let found = GROUPS.iter().find(|(group, _, others)| {
        others.split(' ').chain([*group]).any(|known| known.eq_ignore_ascii_case(name))
    });
    found.map(|&(group, subject, _)| (group, subject))
}

/// What holds for a model, or for a CPU that is not in the table.
pub(super) fn of(model: Option<Model>) -> Definitions {
    let tags = model.map_or("generic", |model| model.tags);
    sections(|tag| tag == "any" || tags.split(' ').any(|own| own == tag))
}

/// Whether any model has a metric of this name.
pub(super) fn knows(name: &str) -> bool {
    sections(|_| true).called(name).any(|definition| !definition.is_part)
}

/// Which of [`VENDORS`] names this CPU's events.
pub(super) fn vendor_of(id: &CpuId) -> Option<&'static str> {
    match id {
        CpuId::X86 { vendor, .. } if vendor == "GenuineIntel" => Some("Intel"),
        CpuId::X86 { vendor, .. } if vendor == "AuthenticAMD" => Some("AMD"),
        CpuId::X86 { .. } => None,
        CpuId::Arm(_) => Some("Arm"),
    }
}

/// The names of a vendor's events, of any model.
pub(super) fn events_of(vendor: &str) -> impl Iterator<Item = &'static str> + use<> {
    let texts = VENDORS.into_iter().zip(TEXTS).filter(|it| it.0 == vendor);
    let lines = texts.flat_map(|it| it.1.lines());
    let names = lines.filter_map(|line| line.strip_prefix("event ")?.split(' ').next());
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter()
}

fn sections(holds: impl Fn(&str) -> bool) -> Definitions {
    let mut all = Definitions::default();
    let mut applies = false;
    for line in TEXTS.into_iter().flat_map(lines) {
        match line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            Some(tags) => applies = tags.split(' ').any(&holds),
            None if applies => add(&mut all, &line),
            None => {}
        }
    }
    all
}

/// Without comments, and with continued lines joined.
fn lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match lines.last_mut().filter(|_| line.starts_with(' ')) {
            Some(last) => *last = format!("{last} {}", line.trim()),
            None => lines.push(line.into()),
        }
    }
    lines
}

fn add(all: &mut Definitions, line: &str) {
    let (keyword, rest) = line.split_once(' ').unwrap_or_default();
    let (name, value) = rest.split_once(" = ").unwrap_or((rest, ""));
    let category = || Category::of_metric(name).expect("the table names only known categories");
    match keyword {
        "event" => all.add_event(name, Encoding::parse(value)),
        "device" => all.devices.push(name.into()),
        "find" => all.events_to_record.push((category(), value.into())),
        "let" => all.add(Definition { is_part: true, ..Definition::new(name, value) }),
        "node" => {
            let definition = Definition::new(name, value).scaled("100%").in_tree(category());
            all.add(Definition { description: category().description().into(), ..definition });
        }
        "metric" => {
            let mut fields = value.splitn(4, " ;").map(str::trim);
            let mut next = || fields.next().unwrap_or_default();
            let definition = Definition::new(name, next()).scaled(next());
            let groups = next().split_whitespace().map(String::from).collect();
            all.add(Definition { groups, description: next().into(), ..definition });
        }
        _ => unreachable!("the table has no lines of the kind {keyword:?}"),
    }
}
