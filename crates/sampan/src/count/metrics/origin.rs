//! Which CPU and which core type a file's metrics are for. `perf list --json` says neither.

use std::path::PathBuf;

use super::definition::{Definition, Definitions, Encoding};
use super::host::{Core, Host};
use super::syntax::{self, Symbol};
use super::{file, table};
use crate::{Error, Result};

/// One or two events may differ because a vendor corrected them, or because the user overrides them.
const ENOUGH_EVENTS: usize = 3;
/// perf lists more events than this for any x86 core that it has a table for.
const WHOLE_LIST: usize = 100;
/// Resolving follows no longer chain of references.
const LONGEST_CHAIN: usize = 60;
/// These refer only to names that both of Intel's core types have, of which `perf list` keeps one formula.
const OF_SMALL_CORES: [&str; 2] = ["tma_resource_bound", "tma_allocation_restriction"];

/// Reads the files, unless they are evidently for another CPU.
pub(super) fn read_for(host: &Host, paths: &[PathBuf]) -> Result<Definitions> {
    let mut file = file::read(paths)?;
    let mut cores = host.cores.iter().filter(|_| host.has_counters && !paths.is_empty());
    if let Some((core, why)) = cores.find_map(|it| Some((it, contradiction(host, it, &file)?))) {
        let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let message = format!(
            "cannot use the metrics of {}: they are for another CPU than this one ({}), since {why}; \
             save `perf list --json` on this machine, or leave out --metrics-file",
            paths.join(", "),
            core.name()
        );
        return Err(Error::invalid(message));
    }
    if host.is_hybrid() {
        assign_core_types(host, &mut file);
    }
    Ok(file)
}

/// What in the file's events cannot be true of `core`.
fn contradiction(host: &Host, core: &Core, file: &Definitions) -> Option<String> {
    if let Some(own) = core.id.as_ref().and_then(table::vendor_of) {
        let shared = |vendor| table::events_of(vendor).filter(|it| !file.event(it).is_empty());
        let is_foreign = |&vendor: &&'static str| shared(vendor).count() >= ENOUGH_EVENTS;
        if let Some(other) = table::VENDORS.into_iter().find(is_foreign)
            && shared(own).next().is_none()
        {
            return Some(format!("their events are {other}'s"));
        }
    }

    let is_own = |encoding: &&Encoding| encoding.pmu.as_ref().is_none_or(|pmu| *pmu == core.pmu);
    let differs = |(name, encoding): &(&str, &Encoding)| {
        let of_table = core.table.event(name).iter().find(is_own).map(|it| it.terms.clone());
        let of_kernel = || host.catalog.pmu_file(&core.pmu, &format!("events/{name}"));
        let known = of_table.or_else(|| (!name.contains('/')).then(of_kernel)?);
        known.is_some_and(|known| code(&known) != code(&encoding.terms))
    };
    let differing = file.events().filter(|it| is_own(&it.1)).filter(differs);
    if let Some(names) = examples(differing.map(|it| it.0).collect()) {
        return Some(format!("{names} have other codes here"));
    }

    // Only `perf list` has the kernel's names, and only a whole list shows what a CPU lacks.
    let of_x86 = |it: &Encoding| it.pmu.as_ref().is_none_or(|pmu| pmu.starts_with("cpu_"));
    let is_whole = !file.event("cpu-cycles").is_empty()
        && file.events().filter(|it| of_x86(it.1)).count() > WHOLE_LIST;
    let expected = || core.table.events().filter(|it| it.1.pmu.is_none()).map(|it| it.0);
    let missing: Vec<_> =
        expected().filter(|name| !file.event(name).iter().any(|it| is_own(&it))).collect();
    let lacks_many = is_whole && missing.len() * 4 > expected().count();
    examples(missing).filter(|_| lacks_many).map(|names| format!("they lack its events {names}"))
}

/// A few of the names, if there are enough to be evidence.
fn examples(mut names: Vec<&str>) -> Option<String> {
    names.sort_unstable();
    names.dedup();
    Some(names.get(..ENOUGH_EVENTS)?.join(", "))
}

/// The terms that say what an event counts, however they are spelled.
fn code(terms: &str) -> [u64; 3] {
    let value = |keys: &[&str]| {
        let mut pairs = terms.trim().split(',').filter_map(|term| term.split_once('='));
        sampan_event::parse_number(pairs.find(|pair| keys.contains(&pair.0))?.1)
    };
    [&["event", "config"][..], &["umask"], &["cmask"]].map(|keys| value(keys).unwrap_or(0))
}

/// Keeps a metric without a `Unit` to the one core type whose events it names, itself or through other metrics.
fn assign_core_types(host: &Host, file: &mut Definitions) {
    let is_core = |pmu: &&str| host.cores.iter().any(|core| core.pmu == *pmu);
    let names_in = |definition: &Definition| -> Vec<String> {
        let parsed = syntax::parse(&definition.formula).ok();
        let name =
            |it: &Symbol| if let Symbol::Name(name) = it { Some(name.clone()) } else { None };
        parsed.iter().flat_map(|it| it.leaves()).filter_map(name).collect()
    };
    for definition in &mut file.all {
        if OF_SMALL_CORES.contains(&&*definition.name) && is_core(&"cpu_atom") {
            definition.core_type.get_or_insert("cpu_atom".into());
        }
    }
    let names: Vec<_> = file.all.iter().map(names_in).collect();
    let mut types: Vec<Vec<String>> =
        file.all.iter().map(|it| it.core_type.iter().cloned().collect()).collect();
    for _ in 0..LONGEST_CHAIN {
        let before = types.clone();
        for index in (0..names.len()).filter(|&it| file.all[it].core_type.is_none()) {
            for name in &names[index] {
                let named = name.split_once('/').map(|it| it.0).filter(is_core).map(String::from);
                let inherited =
                    if let [only] = file.indices(name) { &before[*only][..] } else { &[] };
                types[index].extend(named.into_iter().chain(inherited.iter().cloned()));
            }
            types[index].sort_unstable();
            types[index].dedup();
        }
        if types == before {
            break;
        }
    }
    for (definition, mut types) in file.all.iter_mut().zip(types) {
        definition.core_type = types.pop().filter(|_| types.is_empty());
    }
}
