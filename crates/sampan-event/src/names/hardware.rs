//! Generic, cache and raw events of the CPU's cores, on one core type or on each.

use sampan_data::Attr;

use super::{Catalog, Event, Source, generic, sysfs};
use crate::Result;
use crate::pmu::Pmu;

/// A generic event names its PMU in the upper half of `config`.
const PMU_SHIFT: u32 = 32;

/// The event for a generic hardware or cache name, or for `rNNN`.
pub(super) fn generic_event(name: &str) -> Option<Event> {
    let hardware =
        || generic::find(&generic::HARDWARE, name).map(|(config, name)| (config, name.to_owned()));
    let raw = || generic::raw_code(name).map(|config| (config, name.to_ascii_lowercase()));
    let (kind, (config, name)) = (hardware().map(|found| (Attr::TYPE_HARDWARE, found)))
        .or_else(|| Some((Attr::TYPE_HW_CACHE, generic::find_cache(name)?)))
        .or_else(|| Some((Attr::TYPE_RAW, raw()?)))?;
    Some(Event::new(name, Source::Core, kind, config))
}

/// The event itself or, on a hybrid CPU, one for each core type. Unbound, it would count on only one of them.
pub(super) fn on_each_core_type(catalog: &Catalog, event: Event) -> Result<Vec<Event>> {
    if !catalog.is_hybrid() {
        return Ok(vec![event]);
    }
    let bound = |pmu: &Pmu| {
        let mut bound = sysfs::blank_event(catalog, pmu)?;
        bind(catalog, pmu, &event.attr, &mut bound)?;
        Ok(Event { name: format!("{}/{}/", pmu.name, event.name), ..bound })
    };
    catalog.core_pmus().into_iter().map(bound).collect()
}

/// Makes `event`, a blank one of `pmu`, count what the unbound attribute `generic` does.
pub(super) fn bind(catalog: &Catalog, pmu: &Pmu, generic: &Attr, event: &mut Event) -> Result<()> {
    if generic.kind == Attr::TYPE_RAW {
        event.attr.config = generic.config;
    } else if !catalog.is_hybrid() {
        (event.attr.kind, event.attr.config) = (generic.kind, generic.config);
    } else if let Some(named) = arm_name(pmu, generic).and_then(|name| pmu.event(name)) {
        // Arm's driver ignores the upper half of `config` before Linux 6.6; its own names work on every kernel.
        sysfs::define(event, pmu, &named, &[])?;
    } else {
        event.attr.config = u64::from(event.attr.kind) << PMU_SHIFT | generic.config;
        event.attr.kind = generic.kind;
    }
    Ok(())
}

fn arm_name(pmu: &Pmu, generic: &Attr) -> Option<&'static str> {
    let applies = pmu.name.starts_with("arm") && generic.kind == Attr::TYPE_HARDWARE;
    generic::ARM_HARDWARE.get(generic.config as usize).copied().filter(|_| applies)
}

/// The type of the PMU that a bound event counts on.
pub(super) fn pmu_kind(attr: &Attr) -> u32 {
    match attr.kind {
        Attr::TYPE_HARDWARE | Attr::TYPE_HW_CACHE => (attr.config >> PMU_SHIFT) as u32,
        kind => kind,
    }
}
