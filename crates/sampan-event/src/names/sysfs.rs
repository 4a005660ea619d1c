//! Events of the PMUs in sysfs: `pmu/term=value,.../`, `pmu/name/` and a bare `name`.

use sampan_data::Attr;

use super::modifiers::Modifiers;
use super::syntax::{self, Term};
use super::{Catalog, Event, Source, generic, glob, hardware, invalid, terms, vendor};
use crate::pmu::{NamedEvent, Pmu};
use crate::{Result, parse_number};

/// The PMUs that `name` stands for: one by its own name, all of a family, or those that a glob matches.
pub(super) fn pmus_called<'a>(catalog: &'a Catalog, name: &str) -> Vec<&'a Pmu> {
    if let Some(pmu) = catalog.pmus().iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name)) {
        return vec![pmu];
    }
    let is = |known: &str| {
        glob::matches(name, known)
            || known.strip_prefix("uncore_").is_some_and(|short| glob::matches(name, short))
    };
    catalog.pmus().iter().filter(|pmu| is(&pmu.name) || is(pmu.family())).collect()
}

/// An event of `pmu` with no name and no configuration yet.
pub(super) fn blank_event(catalog: &Catalog, pmu: &Pmu) -> Result<Event> {
    let kind = pmu
        .kind()
        .ok_or_else(|| invalid(format!("sysfs gives no type for the PMU {}", pmu.name)))?;
    let source = match (kind, pmu.name.as_str()) {
        (Attr::TYPE_SOFTWARE, _) => Source::Software,
        (Attr::TYPE_TRACEPOINT, _) => Source::Tracepoint,
        (Attr::TYPE_BREAKPOINT, _) => {
            return Err(invalid("write a breakpoint as mem:ADDRESS[/LENGTH][:rwx]"));
        }
        (_, "uprobe" | "kprobe") => {
            return Err(invalid("write a probe as PATH:FUNCTION or kprobe:FUNCTION"));
        }
        _ if pmu.is_core() => Source::Core,
        _ => Source::Other,
    };
    let mut event = Event::new("", source, kind, 0);
    event.cpus = if source == Source::Core {
        pmu.core_cpus().filter(|_| catalog.is_hybrid())
    } else {
        pmu.uncore_cpus()
    };
    event.core_type = (source == Source::Core && catalog.is_hybrid()).then(|| pmu.name.clone());
    event.machine_wide = source == Source::Other && event.cpus.is_some();
    Ok(event)
}

/// Resolves `head/terms/` on each of `pmus` that has those terms. It fails only if none has.
pub(super) fn from_terms(
    catalog: &Catalog,
    pmus: &[&Pmu],
    head: &str,
    terms: &[Term<'_>],
    modifiers: &Modifiers,
) -> Result<Vec<Event>> {
    let (mut events, mut first_error) = (Vec::new(), None);
    for &pmu in pmus.iter().filter(|pmu| pmus.len() == 1 || !pmu.is_offline()) {
        let family = (pmus.len() > 1).then(|| head.to_ascii_lowercase());
        match on_pmu(catalog, pmu, family.as_deref(), terms, modifiers) {
            Ok(event) => events.push(event),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    terms::number_parts(&mut events);
    let offline = || invalid("none of its CPUs is online");
    if events.is_empty() { Err(first_error.unwrap_or_else(offline)) } else { Ok(events) }
}

/// Resolves the terms on one PMU. `family` is the name or glob that was typed, if it matched several PMUs.
fn on_pmu(
    catalog: &Catalog,
    pmu: &Pmu,
    family: Option<&str>,
    terms: &[Term<'_>],
    modifiers: &Modifiers,
) -> Result<Event> {
    let mut event = blank_event(catalog, pmu)?;
    let mut spelt = Vec::new();
    let mut settings = Vec::new();
    let mut selected = None;
    for term in terms {
        let Some(name) = select(catalog, pmu, term, terms, &mut event)? else {
            spelt.push(terms::spell(&[*term]));
            settings.push(*term);
            continue;
        };
        if let Some(earlier) = selected.replace(name.clone()) {
            return Err(invalid(format!(
                "{earlier} and {name} are two events; give each its own slashes"
            )));
        }
        spelt.push(name);
    }
    let rest = format!("/{}/{}", spelt.join(","), modifiers.letters());
    // Core types are shown apart; the instances of an uncore unit are added up.
    event.name = family.filter(|_| !pmu.is_core()).unwrap_or(&pmu.name).to_owned() + &rest;
    event.whole = family.filter(|_| event.core_type.is_some()).map(|it| it.to_owned() + &rest);
    // The user's terms are applied last, so that they override those in a named event's sysfs file.
    settings.into_iter().try_for_each(|term| terms::apply(&mut event, Some(pmu), term))?;
    Ok(event)
}

/// If `term` names an event, configures `event` as that one and gives the name's usual spelling.
fn select(
    catalog: &Catalog,
    pmu: &Pmu,
    term: &Term<'_>,
    all: &[Term<'_>],
    event: &mut Event,
) -> Result<Option<String>> {
    let name = match term.value {
        None if pmu.format(term.key).is_none() => term.key,
        Some(value) if term.key.eq_ignore_ascii_case("event") && parse_number(value).is_none() => {
            value
        }
        _ => return Ok(None),
    };
    if let Some(named) = pmu.event(name) {
        define(event, pmu, &named, all)?;
        return Ok(Some(named.name.to_owned()));
    }
    if event.source != Source::Core {
        let code = generic::raw_code(name).inspect(|&code| event.attr.config = code);
        return Ok(code.map(|_| name.to_ascii_lowercase()));
    }
    if let Some(generic) = hardware::generic_event(name) {
        hardware::bind(catalog, pmu, &generic.attr, event)?;
        return Ok(Some(generic.name));
    }
    Ok(vendor::encode_for(catalog, pmu, name).map(|attr| {
        (event.attr.config, event.attr.config1) = (attr.config, attr.config1);
        name.to_owned()
    }))
}

/// Configures `event` from a file of the `events` folder. `given` must fill in the file's `term=?`.
pub(super) fn define(
    event: &mut Event,
    pmu: &Pmu,
    named: &NamedEvent<'_>,
    given: &[Term<'_>],
) -> Result<()> {
    for term in syntax::definition(&named.definition) {
        if term.value != Some("?") {
            terms::apply(event, Some(pmu), term)?;
        } else if !given.iter().any(|given| given.key.eq_ignore_ascii_case(term.key)) {
            let (pmu, name, key) = (&pmu.name, named.name, term.key);
            return Err(invalid(format!(
                "{name} needs a value for {key}; write {pmu}/{name},{key}=N/"
            )));
        }
    }
    event.generic = hardware::generic_meaning(pmu, named.name);
    event.scale = named.scale.unwrap_or(1.0);
    event.unit = named.unit.clone().unwrap_or_default();
    Ok(())
}

/// The event `name` on every PMU that has it.
pub(super) fn from_name(catalog: &Catalog, name: &str) -> Result<Option<Vec<Event>>> {
    let found: Vec<_> =
        catalog.pmus().iter().filter_map(|pmu| Some((pmu, pmu.event(name)?))).collect();
    let mut events = Vec::new();
    for (pmu, named) in found.iter().filter(|(pmu, _)| !pmu.is_offline()) {
        let mut event = blank_event(catalog, pmu)?;
        define(&mut event, pmu, named, &[])?;
        if event.core_type.is_some() {
            events.push(event.named_by_core_type(named.name));
            continue;
        }
        event.name = if found.iter().any(|(other, _)| other.family() != pmu.family()) {
            format!("{}/{}/", pmu.family(), named.name)
        } else {
            named.name.to_owned()
        };
        events.push(event);
    }
    Ok(Some(events).filter(|events| !events.is_empty()))
}
