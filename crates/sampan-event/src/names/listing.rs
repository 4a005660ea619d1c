//! Every event name that a catalog knows.

use std::collections::{HashMap, HashSet};

use super::{Catalog, generic};
use crate::libpfm::{Libpfm, VendorEvent};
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

impl Catalog {
    /// The names of each family that is `wanted`, whether or not they open here.
    pub fn entries(&self, wanted: impl Fn(Family) -> bool) -> Vec<CatalogEntry> {
        use Family::{Cache, Hardware, Pmu, Software, Tracepoint, Vendor};
        let mut entries = Vec::new();
        for family in [Hardware, Cache, Software, Pmu, Vendor, Tracepoint] {
            let mut add = |mut aliases: Vec<String>, description| {
                entries.push(CatalogEntry { name: aliases.remove(0), aliases, family, description })
            };
            match family {
                _ if !wanted(family) => {}
                Hardware => list_generic(&generic::HARDWARE, add),
                Software => list_generic(&generic::SOFTWARE, add),
                Cache => generic::cache_events(|name, description| add(vec![name], description)),
                Pmu => self.list_pmu_events(add),
                Vendor => list_vendor_events(add),
                Tracepoint => self.list_tracepoints(add),
            }
        }
        entries
    }

    /// Gives `add` the names of each event in sysfs, the usual one first, and its description. Numbered PMUs such as
    /// `uncore_imc_3` are listed once, as `uncore_imc`. So is an event that all core types have in common.
    fn list_pmu_events(&self, mut add: impl FnMut(Vec<String>, String)) {
        let (cores, mut seen) = (self.core_pmus(), HashSet::new());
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
                        let of_each_type = cores.iter().map(|pmu| format!("{}/{name}/", pmu.name));
                        names = std::iter::once(name.clone()).chain(of_each_type).collect();
                    }
                }
                add(names, event.definition + &unit);
            }
        }
    }

    fn list_tracepoints(&self, mut add: impl FnMut(Vec<String>, String)) {
        let Ok(tracefs) = self.tracefs() else { return };
        for subsystem in tracefs.subsystems() {
            for name in tracefs.tracepoints(&subsystem) {
                // Most of ftrace's own events have no id to open them by.
                if subsystem != "ftrace" || tracefs.read(&format!("ftrace/{name}/id")).is_ok() {
                    add(vec![format!("{subsystem}:{name}")], String::new());
                }
            }
        }
    }
}

fn list_generic(table: &[generic::Generic], mut add: impl FnMut(Vec<String>, String)) {
    for &(names, description) in table {
        add(names.iter().map(|&name| name.to_owned()).collect(), description.to_owned());
    }
}

/// libpfm takes a bare name from the first PMU that has it, so only the later ones need their PMU's name.
fn list_vendor_events(mut add: impl FnMut(Vec<String>, String)) {
    let events = Libpfm::get().map(|library| library.events()).unwrap_or_default();
    let mut owners = HashMap::new();
    for VendorEvent { pmu, name, description } in events {
        let base = name.split(':').next().unwrap_or_default().to_ascii_uppercase();
        let is_first = *owners.entry(base).or_insert_with(|| pmu.clone()) == pmu;
        // A generic name, such as `CYCLES`, would win over the vendor's.
        if !is_first || super::hardware::generic_event(&name).is_some() {
            add(vec![format!("{pmu}::{name}")], description);
        } else {
            let dotted = name.contains(':').then(|| name.to_ascii_lowercase().replace(':', "."));
            add([name].into_iter().chain(dotted).collect(), description);
        }
    }
}
