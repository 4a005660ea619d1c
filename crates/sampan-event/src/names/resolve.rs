//! Decides which kind of event a name is. Cheap lookups come first. All names are listed only to suggest one in an error.

use sampan_data::Attr;

use super::modifiers::{Modifiers, are_modifiers};
use super::suggest::did_you_mean;
use super::syntax::{EventSyntax, Term, strip_prefix};
use super::{
    Catalog, Event, Source, binary_path, breakpoint, generic, hardware, invalid, probe, sysfs,
    terms, tracepoint, vendor,
};
use crate::{Error, Result};

/// Events, and the modifiers that are still to be applied to them.
pub(super) type Resolved = (Vec<Event>, Modifiers);

/// `PERF_COUNT_SW_TASK_CLOCK`. It and `PERF_COUNT_SW_CPU_CLOCK` before it count nanoseconds.
const LAST_CLOCK: u64 = 1;
/// The PMU with the most terms has some 40.
const MOST_TERMS: usize = 256;
/// Names that perf computes by itself, without the kernel.
const TOOL_EVENTS: [&str; 3] = ["duration_time", "user_time", "system_time"];

pub(super) fn resolve(catalog: &Catalog, written: &EventSyntax<'_>) -> Result<Resolved> {
    let terms = written.terms.as_deref();
    if terms.is_some_and(|terms| terms.len() > MOST_TERMS) {
        return Err(invalid(format!("it has more than {MOST_TERMS} terms; give each once")));
    }
    if let Some(terms) = terms
        && let pmus @ [_, ..] = &sysfs::pmus_called(catalog, written.head)[..]
    {
        let modifiers = Modifiers::parse(written.modifiers)?;
        return Ok((sysfs::from_terms(catalog, pmus, written.head, terms, &modifiers)?, modifiers));
    }

    let (mut events, modifiers) = match by_name(catalog, written.head)? {
        Some(resolved) => resolved,
        None if catalog.skips_advice => return Err(invalid("there is no such event")),
        None => return Err(unknown(catalog, written)),
    };
    let modifiers = Modifiers::parse(&format!("{}{}", modifiers.letters(), written.modifiers))?;
    for event in &mut events {
        for name in std::iter::once(&mut event.name).chain(&mut event.whole) {
            *name = spell(name, terms, &modifiers);
        }
        for term in terms.unwrap_or_default() {
            let pmu = catalog.pmu_of_kind(event.attr.kind).filter(|_| !event.is_discrete());
            terms::apply(event, pmu, *term)?;
        }
    }
    terms::number_parts(&mut events);
    Ok((events, modifiers))
}

/// The name to show, with its terms and modifiers. On a hybrid CPU, `name` may be `pmu/name/` already.
fn spell(name: &str, terms: Option<&[Term<'_>]>, modifiers: &Modifiers) -> String {
    let letters = modifiers.letters();
    match (name.strip_suffix('/'), terms) {
        (Some(_), None) => format!("{name}{letters}"),
        (Some(open), Some(terms)) => format!("{open},{}/{letters}", terms::spell(terms)),
        (None, Some(terms)) => format!("{name}/{}/{letters}", terms::spell(terms)),
        (None, None) if letters.is_empty() => name.to_owned(),
        (None, None) => format!("{name}:{letters}"),
    }
}

fn by_name(catalog: &Catalog, head: &str) -> Result<Option<Resolved>> {
    if let Some(text) = strip_prefix(head, "mem:") {
        return breakpoint::parse(text).map(Some);
    }
    if let Some(resolved) = probe::with_prefix(catalog, head)? {
        return Ok(Some(resolved));
    }
    let (first, rest) =
        head.split_once(':').map_or((head, None), |(first, rest)| (first.trim_end(), Some(rest)));
    if first.contains('/') {
        return rest.map(|_| probe::in_program(catalog, head, false)).transpose();
    }

    let modifiers = Modifiers::parse(rest.unwrap_or_default());
    if let Ok(modifiers) = &modifiers
        && let Some(events) = plain(catalog, first)?
    {
        return Ok(Some((events, modifiers.clone())));
    }
    if let Some(rest) = rest
        && let Some(resolved) = tracepoint::parse(catalog, first, rest)?
    {
        return Ok(Some(resolved));
    }
    let of_vendor = vendor::parse(catalog, head);
    if let Ok(Some(_)) = of_vendor {
        return of_vendor;
    }
    // `node:uv_run` is a probe, though `node` is a cache event too.
    let in_program = rest
        .and_then(|_| binary_path::locate(first))
        .map(|_| probe::in_program(catalog, head, false));
    if let Some(Ok(resolved)) = in_program {
        return Ok(Some(resolved));
    }
    let not_in_program = in_program.and_then(Result::err);
    if let Err(error) = modifiers
        && matches!(plain(catalog, first), Ok(Some(_)))
    {
        return Err(match not_in_program {
            Some(other) => error.cure(format_args!("if it is a probe: {other}")),
            None => error,
        });
    }
    of_vendor?;
    let Some(error) = not_in_program else { return Ok(None) };
    // `net:netif_rx` is a tracepoint, even where a program is called `net`.
    match catalog.tracefs() {
        Ok(tracefs) if tracefs.subsystems().iter().any(|name| name.eq_ignore_ascii_case(first)) => {
            Ok(None)
        }
        Err(reason) if !first.starts_with("lib") => {
            Err(error.cure(format_args!("if it is a tracepoint: {}", reason.error())))
        }
        _ => Err(error),
    }
}

/// Resolves a name with no colon or slash in it: a software, hardware, cache, raw or sysfs event.
fn plain(catalog: &Catalog, name: &str) -> Result<Option<Vec<Event>>> {
    if let Some((config, name)) = generic::find(&generic::SOFTWARE, name) {
        let mut event = Event::new(name, Source::Software, Attr::TYPE_SOFTWARE, config);
        if config <= LAST_CLOCK {
            (event.unit, event.scale) = ("msec".to_owned(), 1e-6);
        }
        return Ok(Some(vec![event]));
    }
    match hardware::generic_event(name) {
        Some(event) => hardware::on_each_core_type(catalog, event).map(Some),
        None => sysfs::from_name(catalog, name),
    }
}

fn unknown(catalog: &Catalog, written: &EventSyntax<'_>) -> Error {
    let head = written.head;
    if written.terms.is_some() && !head.contains(':') {
        let pmus = catalog.pmus().iter().flat_map(|pmu| [pmu.name.as_str(), pmu.family()]);
        let generic = generic::HARDWARE.iter().chain(&generic::SOFTWARE);
        let generic = generic.flat_map(|(names, _)| names.iter().copied());
        let advice = match did_you_mean(head, pmus.chain(generic)) {
            _ if head.eq_ignore_ascii_case("cpu") && catalog.core_pmus().is_empty() => {
                "it exposes no hardware counters, as is usual in a virtual machine".to_owned()
            }
            _ if head.eq_ignore_ascii_case("cpu") => {
                format!("its cores have {}", catalog.core_pmu_names().join(" and "))
            }
            Some(question) => question,
            None => "`sampan list` shows what it has".to_owned(),
        };
        return invalid(format!("this machine has no PMU or event {head:?}; {advice}"));
    }
    if head.contains('/') && !head.contains(':') {
        return invalid(
            "write PMU/TERM=VALUE,.../ with both slashes, or PATH:FUNCTION for a probe",
        );
    }
    if TOOL_EVENTS.iter().any(|name| name.eq_ignore_ascii_case(head)) {
        return invalid(
            "the kernel has no such event; `sampan stat` reports a command's times without being asked",
        );
    }

    let name = head
        .rsplit_once(':')
        .filter(|(_, letters)| are_modifiers(letters))
        .map_or(head, |(name, _)| name);
    let entries = catalog.entries(|_| true);
    let known = entries.iter().flat_map(|entry| entry.aliases.iter().chain([&entry.name]));
    // Most tracepoints repeat their subsystem, which is easy to forget: `sched:sched_switch`.
    let repeated =
        name.split_once(':').map(|(subsystem, rest)| format!("{subsystem}:{subsystem}_{rest}"));
    let suggestion = did_you_mean(name, known.clone()).or_else(|| did_you_mean(&repeated?, known));
    let error = invalid("there is no such event")
        .cure(suggestion.as_deref().unwrap_or("`sampan list` shows this machine's events"));
    let vendor_like = name.contains(['_', '.'])
        && !name.contains(|letter: char| letter.is_ascii_lowercase())
        || name.contains('.') && !name.contains(':');
    match catalog.tracefs() {
        _ if suggestion.is_some() => error,
        _ if vendor_like => error.cure(vendor::why_unknown()),
        Err(reason) if name.contains(':') => reason.error(),
        _ => error,
    }
}
