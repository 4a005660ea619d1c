//! The kernel's sources of events (PMUs), as sysfs describes them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sampan_data::Cpu;

use crate::cpus;

/// Files beside an event's definition that describe it.
const EVENT_PROPERTIES: [&str; 4] = [".scale", ".unit", ".per-pkg", ".snapshot"];

/// One folder of `bus/event_source/devices`.
#[derive(Debug)]
pub(crate) struct Pmu {
    pub name: String,
    family: String,
    folder: PathBuf,
    kind: OnceLock<Option<u32>>,
    is_core: OnceLock<bool>,
    events: OnceLock<Vec<String>>,
}

/// A file of a PMU's `events` folder.
#[derive(Debug)]
pub(crate) struct NamedEvent<'a> {
    pub name: &'a str,
    /// Terms, such as `event=0x3c,umask=1`.
    pub definition: String,
    pub scale: Option<f64>,
    pub unit: Option<String>,
}

/// Where the value of a term goes.
#[derive(Debug, PartialEq)]
pub(crate) struct Format {
    /// 0 for `config`, 1 for `config1`, and so on.
    pub word: usize,
    mask: u64,
}

impl Pmu {
    /// Every PMU under the sysfs root, with numbered ones in their order.
    pub fn all(sysfs: &Path) -> Vec<Self> {
        let devices = sysfs.join("bus/event_source/devices");
        let mut names = file_names(&devices);
        names.sort_by_cached_key(|name| (family(name), name.len()));
        names
            .into_iter()
            .map(|name| Self {
                folder: devices.join(&name),
                family: family(&name),
                name,
                kind: OnceLock::new(),
                is_core: OnceLock::new(),
                events: OnceLock::new(),
            })
            .collect()
    }

    /// The name without the number of the instance: `uncore_imc` for `uncore_imc_3`.
    pub fn family(&self) -> &str {
        &self.family
    }

    /// The `type` of its events.
    pub fn kind(&self) -> Option<u32> {
        *self.kind.get_or_init(|| self.read("type")?.parse().ok())
    }

    /// Whether it holds the counters of CPU cores.
    pub fn is_core(&self) -> bool {
        *self.is_core.get_or_init(|| {
            let has = |file| self.folder.join(file).exists();
            let is = |prefix| self.name.starts_with(prefix);
            // An uncore PMU may have a `cpus` file too, beside its `cpumask`.
            let is_outside = || is("uncore_") || has("cpumask") && !is("cpu_") && !is("armv");
            self.name == "cpu" || has("cpus") && !is_outside()
        })
    }

    /// Whether it is a core type's, and none of those CPUs is online.
    pub fn is_offline(&self) -> bool {
        self.is_core() && self.core_cpus().is_some_and(|cpus| cpus.is_empty())
    }

    /// The CPUs of its core type.
    pub fn core_cpus(&self) -> Option<Vec<Cpu>> {
        cpus::parse_list(&self.read("cpus")?).ok()
    }

    /// The `cpumask` of an uncore PMU: one CPU for each socket or die that has such a PMU.
    pub fn uncore_cpus(&self) -> Option<Vec<Cpu>> {
        cpus::parse_list(&self.read("cpumask")?).ok()
    }

    pub fn event_names(&self) -> &[String] {
        self.events.get_or_init(|| {
            let mut names = file_names(&self.folder.join("events"));
            names.retain(|name| !EVENT_PROPERTIES.iter().any(|suffix| name.ends_with(suffix)));
            names
        })
    }

    /// The named event, in any letter case.
    pub fn event(&self, name: &str) -> Option<NamedEvent<'_>> {
        let name = spelling(self.event_names(), name)?;
        let scale = self.read(&format!("events/{name}.scale")).and_then(|text| text.parse().ok());
        Some(NamedEvent {
            name,
            definition: self.read(&format!("events/{name}"))?,
            scale: scale.filter(|scale: &f64| scale.is_finite()),
            unit: self.read(&format!("events/{name}.unit")),
        })
    }

    pub fn term_names(&self) -> Vec<String> {
        file_names(&self.folder.join("format"))
    }

    /// The format of a term, in any letter case.
    pub fn format(&self, term: &str) -> Option<Format> {
        let read = |term: &str| self.read(&format!("format/{term}"));
        Format::parse(&read(term).or_else(|| read(spelling(&self.term_names(), term)?))?)
    }

    pub fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join(file)).ok()?.trim().to_owned())
    }
}

impl Format {
    /// The whole of `config`, `config1`, `config2` or `config3`.
    pub fn whole(name: &str) -> Option<Self> {
        let word = ["config", "config1", "config2", "config3"]
            .iter()
            .position(|word| word.eq_ignore_ascii_case(name))?;
        Some(Self { word, mask: u64::MAX })
    }

    /// Reads, for example, `config:0-7,32-35`.
    fn parse(text: &str) -> Option<Self> {
        let (word, ranges) = text.split_once(':')?;
        let bit = |text: &str| text.trim().parse().ok().filter(|&bit: &u32| bit < u64::BITS);
        let mut mask = 0;
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            mask |= u64::MAX << bit(first)? & u64::MAX >> (63 - bit(last)?);
        }
        Some(Self { mask, ..Self::whole(word)? })
    }

    /// The largest value that fits.
    pub fn most(&self) -> u64 {
        u64::MAX.checked_shr(self.mask.count_zeros()).unwrap_or(0)
    }

    /// `word` with the field set to `value`, whose low bits go to the lowest bits of the field.
    pub fn insert(&self, word: u64, value: u64) -> u64 {
        let places = (0..u64::BITS).filter(|bit| self.mask >> bit & 1 == 1);
        places
            .enumerate()
            .fold(word & !self.mask, |word, (from, to)| word | (value >> from & 1) << to)
    }
}

fn family(name: &str) -> String {
    // HiSilicon numbers the die and the unit, as in `hisi_sccl1_l3c8`.
    if name.starts_with("hisi_") {
        let words =
            name.split('_').map(|word| word.trim_end_matches(|it: char| it.is_ascii_digit()));
        return words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    }
    let is_number = |text: &str| {
        // Arm's system PMUs are numbered by their hexadecimal address.
        let radix = if text.len() > 4 { 16 } else { 10 };
        text.contains(|c: char| c.is_ascii_digit()) && text.chars().all(|c| c.is_digit(radix))
    };
    let numbered = name.rsplit_once('_').filter(|(_, number)| is_number(number));
    numbered.map_or(name, |(family, _)| family).to_owned()
}

/// How `names` spells `name`. An exact match wins over one in another letter case.
fn spelling<'a>(names: &'a [String], name: &str) -> Option<&'a str> {
    let exact = names.iter().find(|known| *known == name);
    exact
        .or_else(|| names.iter().find(|known| known.eq_ignore_ascii_case(name)))
        .map(String::as_str)
}

/// The names in a folder, sorted.
pub(crate) fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_spread_over_split_ranges() {
        let format = Format::parse("config1:0-7,32-35").unwrap();
        assert_eq!((format.word, format.most()), (1, 0xfff));
        assert_eq!(format.insert(0xf_0000_ffff, 0x1c2), 0x1_0000_ffc2);
    }

    #[test]
    fn a_format_outside_the_words_is_ignored() {
        for text in ["config:64", "config9:0", "config:", "config:1-x", "0-7"] {
            assert_eq!(Format::parse(text), None, "{text}");
        }
    }

    #[test]
    fn instances_share_a_family() {
        let names = ["uncore_imc_12", "smmuv3_pmcg_ff88840", "amd_df", "armv8_cortex_a53", "cpu"];
        assert_eq!(
            names.map(family),
            ["uncore_imc", "smmuv3_pmcg", "amd_df", "armv8_cortex_a53", "cpu"]
        );
        assert_eq!(
            ["hisi_sccl1_l3c8", "hisi_sccl3_ddrc0_1"].map(family),
            ["hisi_sccl_l3c", "hisi_sccl_ddrc"]
        );
    }
}
