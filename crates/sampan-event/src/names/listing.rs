//! Every event name that a catalog knows.

use std::collections::HashSet;

use super::{Catalog, generic};
use crate::libpfm::Libpfm;
use crate::pmu::Pmu;

/// Where a name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// A generic hardware event.
    Hardware,
    /// A generic cache event.
    Cache,
    /// One of the kernel's software events.
    Software,
    /// An event that a PMU names in sysfs.
    Pmu,
    /// A name from libpfm.
    Vendor,
    /// A tracepoint.
    Tracepoint,
}

/// A name that [`Catalog::parse`] takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogEntry {
    /// The usual name.
    pub name: String,
    /// Other names for the same event.
    pub aliases: Vec<String>,
    /// Where the name comes from.
    pub family: Family,
    /// What it counts, or else how it is encoded. Empty for a tracepoint, whose format is slow to read.
    pub description: String,
}

impl CatalogEntry {
    fn new(family: Family, name: String, description: String) -> Self {
        Self { name, aliases: Vec::new(), family, description }
    }
}

impl Catalog {
    /// The names of each family that is `wanted`, whether or not they open here.
    pub fn entries(&self, wanted: impl Fn(Family) -> bool) -> Vec<CatalogEntry> {
        let families = [
            Family::Hardware,
            Family::Cache,
            Family::Software,
            Family::Pmu,
            Family::Vendor,
            Family::Tracepoint,
        ];
        let entries = |family| match family {
            Family::Hardware => generic_entries(family, &generic::HARDWARE),
            Family::Software => generic_entries(family, &generic::SOFTWARE),
            Family::Cache => generic::cache_events()
                .into_iter()
                .map(|(name, description)| CatalogEntry::new(family, name, description))
                .collect(),
            Family::Pmu => self.pmu_entries(),
            Family::Vendor => vendor_entries(),
            Family::Tracepoint => self.tracepoint_entries(),
        };
        families.into_iter().filter(|&family| wanted(family)).flat_map(entries).collect()
    }

    /// The numbered instances of a unit are listed once, under the name that stands for them all. So is an event
    /// that all core types have in common.
    fn pmu_entries(&self) -> Vec<CatalogEntry> {
        let (cores, mut seen) = (self.core_pmus(), HashSet::new());
        let mut entries = Vec::new();
        for pmu in self.pmus() {
            let instances =
                self.pmus().iter().filter(|other| other.family() == pmu.family()).count();
            let as_family = instances > 1 && !pmu.is_core() && self.pmu(pmu.family()).is_none();
            let prefix = if as_family { pmu.family() } else { &pmu.name };
            for name in pmu.event_names().iter().filter(|&name| seen.insert((prefix, name))) {
                let Some(event) = pmu.event(name) else { continue };
                let unit = event.unit.map(|unit| format!(", in {unit}")).unwrap_or_default();
                let is_generic = super::hardware::generic_event(name).is_some();
                let mut names = vec![format!("{prefix}/{name}/")];
                names.extend((!is_generic).then(|| name.clone()));
                if pmu.is_core() && cores.len() > 1 {
                    let is_same = |it: &&Pmu| {
                        it.event(name).is_some_and(|it| it.definition == event.definition)
                    };
                    let is_common = cores.iter().all(is_same);
                    if is_generic || is_common && pmu.name != cores[0].name {
                        continue;
                    }
                    if is_common {
                        let twins = cores.iter().map(|pmu| format!("{}/{name}/", pmu.name));
                        names = std::iter::once(name.clone()).chain(twins).collect();
                    }
                }
                let entry =
                    CatalogEntry::new(Family::Pmu, names.remove(0), event.definition + &unit);
                entries.push(CatalogEntry { aliases: names, ..entry });
            }
        }
        entries
    }

    fn tracepoint_entries(&self) -> Vec<CatalogEntry> {
        let Ok(tracefs) = self.tracefs() else { return Vec::new() };
        let mut entries = Vec::new();
        for subsystem in tracefs.subsystems() {
            let names = tracefs.tracepoints(&subsystem).into_iter();
            // Most of ftrace's own events have no id to open them by.
            let names = names.filter(|name| {
                subsystem != "ftrace" || tracefs.read(&format!("ftrace/{name}/id")).is_ok()
            });
            entries.extend(names.map(|name| {
                CatalogEntry::new(Family::Tracepoint, format!("{subsystem}:{name}"), String::new())
            }));
        }
        entries
    }
}

fn generic_entries(family: Family, table: &[generic::Generic]) -> Vec<CatalogEntry> {
    let entry = |event: &generic::Generic| CatalogEntry {
        aliases: event.names[1..].iter().map(|&alias| alias.to_owned()).collect(),
        ..CatalogEntry::new(family, event.names[0].to_owned(), event.description.to_owned())
    };
    table.iter().map(entry).collect()
}

/// libpfm takes a bare name from the first PMU that has it, so only the later ones need their PMU's name.
fn vendor_entries() -> Vec<CatalogEntry> {
    let events = Libpfm::get().map(|library| library.events()).unwrap_or_default();
    let mut owners = std::collections::HashMap::new();
    let entry = |event: crate::libpfm::VendorEvent| {
        let base = event.name.split(':').next().unwrap_or_default().to_ascii_uppercase();
        let is_first = *owners.entry(base).or_insert_with(|| event.pmu.clone()) == event.pmu;
        // A generic name, such as `CYCLES`, would win over the vendor's.
        if !is_first || super::hardware::generic_event(&event.name).is_some() {
            return CatalogEntry::new(
                Family::Vendor,
                format!("{}::{}", event.pmu, event.name),
                event.description,
            );
        }
        let dotted =
            event.name.contains(':').then(|| event.name.to_ascii_lowercase().replace(':', "."));
        CatalogEntry {
            aliases: dotted.into_iter().collect(),
            ..CatalogEntry::new(Family::Vendor, event.name, event.description)
        }
    };
    events.into_iter().map(entry).collect()
}
