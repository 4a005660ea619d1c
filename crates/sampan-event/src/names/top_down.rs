//! Intel's top-down events, from Ice Lake on, which open only in a group that `slots` leads.
//!
//! They are fractions of `slots` in one register, `PERF_METRICS`. See `intel_pmu_hw_config`.

use std::ops::RangeInclusive;

use super::{Catalog, Event, Source, TopDown};

/// `INTEL_ARCH_EVENT_MASK`: the event's code and its unit mask.
const CODE: u64 = 0xffff;
/// `INTEL_TD_SLOTS`.
const SLOTS: u64 = 0x400;
/// The unit masks of code 0 that select a field of `PERF_METRICS`. See `is_metric_event`.
const METRICS: RangeInclusive<u8> = 0x80..=0x87;

/// Recognises a top-down event by its encoding, so that `r8000` and libpfm's names work too. An efficiency core has
/// ordinary events of the same names, so the PMU must also have `slots`.
pub(super) fn role(catalog: &Catalog, event: &Event) -> Option<TopDown> {
    let role = match ((event.attr.config & CODE) as u16).to_be_bytes() {
        _ if event.source != Source::Core => return None,
        _ if event.attr.config & CODE == SLOTS => TopDown::Slots,
        [mask, 0] if METRICS.contains(&mask) => TopDown::Metric,
        _ => return None,
    };
    let pmu = catalog.core_pmus().into_iter().find(|pmu| pmu.kind() == Some(event.attr.kind))?;
    pmu.event("slots").map(|_| role)
}

/// The `slots` to lead a group that has `metric` and none of its own.
pub(super) fn leader_for(metric: &Event) -> Event {
    let name = metric.core_type.as_ref().map_or("slots".into(), |pmu| format!("{pmu}/slots/"));
    let mut slots = Event {
        levels_chosen: metric.levels_chosen,
        cpus: metric.cpus.clone(),
        core_type: metric.core_type.clone(),
        top_down: Some(TopDown::AddedSlots),
        ..Event::new(name, Source::Core, metric.attr.kind, SLOTS)
    };
    // Each metric is a fraction of the leader's count, so the leader needs the metric's exclude_* flags.
    slots.attr.flags = metric.attr.flags - sampan_data::AttrFlags::FREQ;
    slots
}
