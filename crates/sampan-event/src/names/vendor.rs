//! Vendors' names such as `INST_RETIRED:ANY_P` or `inst_retired.any_p`, which libpfm encodes.

use sampan_data::{Attr, AttrFlags};

use super::modifiers::{Modifiers, are_modifiers};
use super::resolve::Resolved;
use super::suggest::did_you_mean;
use super::{Catalog, Event, Source, hardware, invalid, sysfs};
use crate::Result;
use crate::libpfm::Libpfm;
use crate::pmu::Pmu;

const LEVELS: AttrFlags = AttrFlags::EXCLUDE_USER.union(AttrFlags::EXCLUDE_KERNEL);
/// The codes below this mean the same on every core of Arm's architecture.
const ARM_COMMON_EVENTS: u64 = 0x40;

/// The event, if libpfm is installed and knows its name.
pub(super) fn parse(catalog: &Catalog, text: &str) -> Result<Option<Resolved>> {
    // To libpfm, `:e`, `:i` and `:I` can mean edge, invert and a unit mask. That wins over perf's modifiers.
    let split = text.rsplit_once(':').filter(|(_, letters)| are_modifiers(letters));
    let (name, letters) = match split {
        Some(split @ (_, letters)) if letters.chars().all(|letter| "ukhp".contains(letter)) => {
            split
        }
        Some(split) if !matches!(encode(text), Ok(Some(_))) => split,
        _ => (text, ""),
    };
    let attr = match encode(name) {
        Ok(Some(attr)) => attr,
        Ok(None) => return Ok(None),
        Err(reason) => return Err(refused(name, &reason)),
    };

    let pmu = catalog.pmu_of_kind(attr.kind);
    if catalog.is_hybrid() && pmu.map_or(attr.kind == Attr::TYPE_RAW, Pmu::is_core) {
        return Ok(Some((on_each_core_type(catalog, name)?, Modifiers::parse(letters)?)));
    }
    let blank = match (pmu, attr.kind) {
        (Some(pmu), _) => sysfs::blank_event(catalog, pmu)?,
        (None, Attr::TYPE_HARDWARE | Attr::TYPE_HW_CACHE | Attr::TYPE_RAW) => {
            Event::new("", Source::Core, 0, 0)
        }
        (None, _) => Event::new("", Source::Other, 0, 0),
    };
    let event = Event { name: name.to_owned(), ..with_attr(blank, attr) };
    let events = match attr.kind {
        Attr::TYPE_HARDWARE | Attr::TYPE_HW_CACHE => hardware::on_each_core_type(catalog, event)?,
        _ => vec![event],
    };
    Ok(Some((events, Modifiers::parse(letters)?)))
}

fn with_attr(blank: Event, attr: Attr) -> Event {
    Event { attr, levels_chosen: attr.flags.intersects(LEVELS), ..blank }
}

/// One event for each core type that has `name`, since each type has its own encoding.
fn on_each_core_type(catalog: &Catalog, name: &str) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for pmu in catalog.core_pmus().into_iter().filter(|pmu| !pmu.is_offline()) {
        let Some(attr) = encode_for(catalog, pmu, name) else { continue };
        let event = with_attr(sysfs::blank_event(catalog, pmu)?, attr);
        events.push(match name.contains("::") {
            true => Event { name: name.to_owned(), ..event },
            false => event.named_by_core_type(name),
        });
    }
    if events.is_empty() {
        let types = catalog.core_pmu_names().join(" or ");
        return Err(invalid(format!(
            "libpfm does not say which core type has it; write its code as PMU/rNNN/, where PMU is {types}"
        )));
    }
    Ok(events)
}

/// The attribute for `name` on the cores of `pmu`.
pub(super) fn encode_for(catalog: &Catalog, pmu: &Pmu, name: &str) -> Option<Attr> {
    let kind = pmu.kind()?;
    if !catalog.is_hybrid() {
        return encode(name).ok()?.filter(|attr| [kind, Attr::TYPE_RAW].contains(&attr.kind));
    }
    let (chosen, name) =
        name.split_once("::").map_or((None, name), |(model, name)| (Some(model), name));
    let mut models = vendor_pmus()?;
    models.retain(|model| chosen.is_none_or(|chosen| chosen.eq_ignore_ascii_case(model)));
    let encoded =
        |model: &String| Some((model.clone(), encode(&format!("{model}::{name}")).ok()??));
    let encodings: Vec<_> = models.iter().filter_map(encoded).collect();
    let own = encodings.iter().find(|(model, attr)| is_model_of(model, attr, &pmu.name, kind));
    // libpfm may know only one of Arm's core types, but the architecture's events are the same on all.
    let common = || {
        let applies = chosen.is_none() && pmu.name.starts_with("arm");
        encodings.iter().find(|(model, attr)| {
            applies && model.starts_with("arm") && attr.config < ARM_COMMON_EVENTS
        })
    };
    own.or_else(common).map(|&(_, attr)| Attr { kind, ..attr })
}

/// Whether libpfm's `model`, which gave `attr`, is the PMU of this name and type. For Arm's cores libpfm may give
/// no more than `PERF_TYPE_RAW`, but its `arm_ac57` is the kernel's `armv8_cortex_a57`.
fn is_model_of(model: &str, attr: &Attr, pmu: &str, kind: u32) -> bool {
    let core = |name: &str| name.rsplit('_').next().unwrap_or_default().replacen("ac", "a", 1);
    attr.kind == kind
        || attr.kind == Attr::TYPE_RAW && model.starts_with("arm") && core(model) == core(pmu)
}

/// The attribute for `name`, or libpfm's message on what is wrong with the part after the event's own name.
fn encode(name: &str) -> Result<Option<Attr>, String> {
    // libpfm would ignore everything from a comma on.
    let Some(library) = Libpfm::get().filter(|_| !name.contains(',')) else { return Ok(None) };
    Ok(library.encode(name)?.map(|mut attr| {
        // libpfm sets exclude_hv and exclude_guest on every PMU for which it has no such modifier, so undo that.
        attr.flags.remove(AttrFlags::EXCLUDE_GUEST | AttrFlags::EXCLUDE_HV);
        attr.flags.set(AttrFlags::EXCLUDE_HV, attr.flags.intersects(LEVELS));
        attr
    }))
}

fn refused(name: &str, reason: &str) -> crate::Error {
    let name = name.rsplit("::").next().unwrap_or(name).replace('.', ":");
    let event = name.split(':').next().unwrap_or_default();
    let known = Libpfm::get().map(|library| library.events()).unwrap_or_default();
    let siblings = known.iter().map(|known| &known.name).filter(|known| {
        known.split(':').next().is_some_and(|known| known.eq_ignore_ascii_case(event))
    });
    let advice = did_you_mean(&name, siblings)
        .unwrap_or_else(|| format!("`sampan list {event}` shows its forms"));
    invalid(format!("libpfm says: {reason}; {advice}"))
}

/// Why a name that looks like a vendor's is unknown.
pub(super) fn why_unknown() -> String {
    match vendor_pmus() {
        None => "vendors' names need libpfm4: install the package libpfm4 or libpfm".to_owned(),
        Some(pmus) if pmus.is_empty() => "libpfm4 recognises no PMU in this machine".to_owned(),
        Some(pmus) => format!("libpfm4 has no such name for {}", pmus.join(", ")),
    }
}

/// The PMUs that libpfm recognises in this machine; `None` if it cannot be loaded.
pub fn vendor_pmus() -> Option<Vec<String>> {
    Some(Libpfm::get()?.pmu_names())
}
