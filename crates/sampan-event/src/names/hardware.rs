//! Generic, cache and raw events of the CPU's cores, on one core type or on each.

use sampan_data::Attr;

use super::{Catalog, Event, Source, generic, sysfs};
use crate::Result;
use crate::pmu::{NamedEvent, Pmu};

/// `PERF_PMU_TYPE_SHIFT`: a generic event names its PMU in the upper half of `attr.config`.
const PMU_SHIFT: u32 = 32;

/// The event for a generic hardware or cache name, or for `rNNN`.
pub(super) fn generic_event(name: &str) -> Option<Event> {
    let hardware =
        || generic::find(&generic::HARDWARE, name).map(|(config, name)| (config, name.to_owned()));
    let raw = || generic::raw_code(name).map(|config| (config, name.to_ascii_lowercase()));
    let (kind, (config, name)) = (hardware().map(|found| (Attr::TYPE_HARDWARE, found)))
        .or_else(|| Some((Attr::TYPE_HW_CACHE, generic::find_cache(name)?)))
        .or_else(|| Some((Attr::TYPE_RAW, raw()?)))?;
    let generic = (kind != Attr::TYPE_RAW).then_some((kind, config));
    Some(Event { generic, ..Event::new(name, Source::Core, kind, config) })
}

/// The event itself or, on a hybrid CPU, one for each core type. One that names no PMU would count on only one type.
pub(super) fn on_each_core_type(catalog: &Catalog, event: Event) -> Result<Vec<Event>> {
    if !catalog.is_hybrid() {
        return Ok(vec![event]);
    }
    let bound = |pmu: &Pmu| {
        let mut bound = sysfs::blank_event(catalog, pmu)?;
        bind(catalog, pmu, &event.attr, &mut bound)?;
        (bound.attr.flags, bound.levels_chosen) = (event.attr.flags, event.levels_chosen);
        Ok(bound.named_by_core_type(&event.name))
    };
    catalog.core_pmus().into_iter().filter(|pmu| !pmu.is_offline()).map(bound).collect()
}

/// Encodes the hardware, cache or raw event `generic` for `pmu`, into `event` from [`sysfs::blank_event`].
pub(super) fn bind(catalog: &Catalog, pmu: &Pmu, generic: &Attr, event: &mut Event) -> Result<()> {
    if generic.kind == Attr::TYPE_RAW {
        event.attr.config = generic.config;
    } else if !catalog.is_hybrid() {
        (event.attr.kind, event.attr.config) = (generic.kind, generic.config);
    } else if let Some(named) = arm_event(pmu, generic) {
        // Arm's driver takes no PMU in the upper half of `config` before Linux 6.6; its own names work on every kernel.
        sysfs::define(event, pmu, &named, &[])?;
    } else {
        event.attr.config = u64::from(event.attr.kind) << PMU_SHIFT | generic.config;
        event.attr.kind = generic.kind;
    }
    event.generic = (generic.kind != Attr::TYPE_RAW).then_some((generic.kind, generic.config));
    Ok(())
}

fn arm_names(pmu: &Pmu) -> impl Iterator<Item = (u32, u64, &'static str)> {
    generic::ARM_NAMES.into_iter().filter(|_| pmu.name.starts_with("arm"))
}

fn arm_event<'a>(pmu: &'a Pmu, generic: &Attr) -> Option<NamedEvent<'a>> {
    arm_names(pmu)
        .filter(|&(kind, config, _)| (kind, config) == (generic.kind, generic.config))
        .find_map(|(.., name)| pmu.event(name))
}

/// The generic event that an event in sysfs is the same as.
pub(super) fn generic_meaning(pmu: &Pmu, name: &str) -> Option<(u32, u64)> {
    let of_arm = || arm_names(pmu).find(|known| known.2 == name).map(|known| (known.0, known.1));
    let by_name = generic::find(&generic::HARDWARE, name);
    by_name
        .map(|(config, _)| (Attr::TYPE_HARDWARE, config))
        .or_else(of_arm)
        .filter(|_| pmu.is_core())
}

/// The `type` of the PMU that an event from [`bind`] counts on.
pub(super) fn pmu_kind(attr: &Attr) -> u32 {
    match attr.kind {
        Attr::TYPE_HARDWARE | Attr::TYPE_HW_CACHE => (attr.config >> PMU_SHIFT) as u32,
        kind => kind,
    }
}
