//! What a sample holds only with help from the CPU: branch stacks, data addresses and weights.

use sampan_data::{Attr, AttrFlags, SampleType, Warning, warning};
use sampan_event::names::{Catalog, Event, EventGroup, Source, TopDown};

use super::options::{CallGraph, Options, Rate};
use super::plan::single_event;
use crate::sample_fields::{DATA, parse_branch_filters};
use crate::{Error, ErrorKind, Result};

const CALL_STACK: &str = "stack,u,no_flags,no_cycles,hw_index";

/// The only event with branch stacks on Zen 3, whose kernel lists it for its branch sampling (BRS).
const BRS_EVENT: &str = "branch-brs";
/// The rate of ordinary code on such a core, and a period that is well above the 16 branches of a stack.
const TAKEN_BRANCHES_A_SECOND: u64 = 500_000_000;
const LEAST_BRS_PERIOD: u64 = 1000;

/// Adds to `attr` the fields that `options` ask for.
pub(crate) fn set_fields(attr: &mut Attr, options: &Options) -> Result<()> {
    let call_stack = (options.call_graph == CallGraph::Lbr).then_some(CALL_STACK);
    if let Some(filters) = options.branches.as_deref().or(call_stack) {
        attr.sample_type |= SampleType::BRANCH_STACK;
        attr.branch_sample_type = parse_branch_filters(filters)?;
    }
    if options.data {
        attr.sample_type |= DATA;
    }
    attr.sample_type.set(SampleType::WEIGHT_STRUCT, options.weights);
    Ok(())
}

/// The events to try, best first, if none was named and cpu-clock cannot stand in.
pub(crate) fn default_events(options: &Options) -> Option<&'static [&'static str]> {
    if options.data || options.weights {
        // On AMD, precise cycles are IBS, which describes loads and stores. Elsewhere they describe nothing.
        let has_ibs = Catalog::system().pmu_kind("ibs_op").is_some();
        Some(if has_ibs { &["cycles:pp"] } else { &["mem-loads:P"] })
    } else {
        let wants_branches = options.branches.is_some() || options.call_graph == CallGraph::Lbr;
        wants_branches.then_some(&["cycles", BRS_EVENT])
    }
}

/// `intel_pmu_hw_config` takes a top-down event only behind `slots`, and only if neither samples.
pub(super) fn refuse_top_down(groups: &[EventGroup]) -> Result<()> {
    let mut events = groups.iter().flat_map(|group| &group.events);
    let Some(event) = events.find(|event| event.top_down == Some(TopDown::Metric)) else {
        return Ok(());
    };
    let message = format!(
        "cannot sample {:?}: the CPU can only count top-down events; run `sampan stat --topdown`, which names \
         an event to record",
        event.name
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Whether `event` counts the cycles of a core, under any of their names.
pub(super) fn counts_cycles(catalog: &Catalog, event: &Event) -> bool {
    let is_encoded_as = |name| {
        let mut known = on_each_pmu(catalog, name);
        known.any(|(_, it)| (it.kind, it.config) == (event.attr.kind, event.attr.config))
    };
    match event.generic {
        // `PERF_COUNT_HW_CPU_CYCLES`.
        Some(generic) => generic == (Attr::TYPE_HARDWARE, 0),
        None => {
            event.source == Source::Core
                && ["cpu-cycles", "cpu_cycles"].into_iter().any(is_encoded_as)
        }
    }
}

/// The cores' PMUs that have an event of this name, with its encoding there.
fn on_each_pmu<'a>(catalog: &'a Catalog, name: &'a str) -> impl Iterator<Item = (&'a str, Attr)> {
    let encode = move |pmu| Some((pmu, single_event(catalog, &format!("{pmu}/{name}/"))?.attr));
    catalog.core_pmu_names().into_iter().filter_map(encode)
}

/// The PMU on which `event` has the event code and unit mask of `name`.
fn pmu_of<'a>(catalog: &'a Catalog, name: &'a str, event: &Event) -> Option<&'a str> {
    let code = |attr: &Attr| (attr.kind, attr.config as u16);
    let same = on_each_pmu(catalog, name).find(|(_, attr)| code(attr) == code(&event.attr));
    Some(same?.0)
}

/// The event that must lead `group`, if that samples the sources of loads on a core that needs one.
///
/// From Sapphire Rapids and Alder Lake's big cores on, `intel_pmu_hw_config` answers ENODATA without it.
pub(super) fn leader_for_loads(catalog: &Catalog, group: &[&Event]) -> Option<Event> {
    let wants_source = |it: &&&Event| {
        it.source == Source::Core && it.attr.sample_type.contains(SampleType::DATA_SRC)
    };
    let mut loads = group.iter().filter(wants_source);
    let pmu = loads.find_map(|event| pmu_of(catalog, "mem-loads", event))?;
    let has_it = group.iter().any(|event| pmu_of(catalog, "mem-loads-aux", event).is_some());
    single_event(catalog, &format!("{pmu}/mem-loads-aux/")).filter(|_| !has_it)
}

/// Gives Zen 3's event for branch stacks a period, since `amd_brs_hw_config` refuses a frequency. Warns if one was
/// asked for.
pub(super) fn fix_period_for_brs(
    catalog: &Catalog,
    event: &mut Event,
    options: &Options,
) -> Option<Warning> {
    let may_be_brs = options.branches.is_some() && event.source == Source::Core;
    if !may_be_brs || pmu_of(catalog, BRS_EVENT, event).is_none() {
        return None;
    }
    let asked = match (event.attr.sample_period, options.rate) {
        (0, None) => None,
        (0, Some(Rate::Frequency(hertz))) => Some(hertz),
        (hertz, _) if event.attr.flags.contains(AttrFlags::FREQ) => Some(hertz),
        _ => return None,
    };
    let hertz = asked.unwrap_or(options.default_frequency());
    // An odd period is less likely to keep in step with a loop.
    let period = TAKEN_BRANCHES_A_SECOND.checked_div(hertz)?.max(LEAST_BRS_PERIOD) | 1;
    (event.attr.sample_period, event.attr.flags) = (period, event.attr.flags - AttrFlags::FREQ);
    asked.map(|hertz| {
        let cause = "AMD's BRS needs a fixed period";
        warning!(Fallback, "Sampled every {period} taken branches, not at {hertz} Hz: {cause}.")
    })
}

pub(crate) fn no_memory_sampling() -> Error {
    let message = "cannot sample data addresses and weights: that needs a physical machine with Intel's PEBS or \
                   AMD's IBS; the event \"page-faults\" has data addresses on any machine";
    Error::new(ErrorKind::Unsupported, message)
}
