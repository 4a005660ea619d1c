//! Completes a plan whose counts are not simply its slots, as on a hybrid CPU: says which slots make up each count, and
//! adds the residency events that [`super::core_types`] needs.

use std::sync::Arc;

use sampan_data::{AttrFlags, Cpu, warning};
use sampan_event::names::{self, Event};
use sampan_event::{Scope, cpus};

use super::core_types::{CountMap, CountParts};
use super::counts::CountInfo;
use super::plan::{CountPlan, PlanOptions, PlannedGroup};
use crate::Result;

/// Every core type has counters for this many events at once, beside the NMI watchdog's.
const ALWAYS_FIT: usize = 4;

/// A core type's PMU and its CPUs.
pub(super) type CoreTypeCpus = (String, Vec<Cpu>);

impl CountPlan {
    /// `asked` has, for each event, the name of its sum over the core types before any `:u` was added.
    pub(super) fn add_count_map(
        &mut self,
        asked: &[Option<String>],
        core_types: &[CoreTypeCpus],
        options: PlanOptions<'_>,
    ) -> Result<()> {
        let counts = &self.layout.counts;
        let is_slot = |(slot, events): (usize, &Vec<usize>)| self.layout.slots[events[0]] == slot;
        if core_types.is_empty()
            && counts.len() == self.infos.len()
            && counts.iter().enumerate().all(is_slot)
        {
            return Ok(());
        }
        let counts = counts.iter().map(|events| self.parts_of(events, asked, core_types));
        let mut map = CountMap {
            counts: counts.collect(),
            residency: Vec::new(),
            follows_tasks: matches!(options.test_scope, Scope::Thread(..)),
        };
        for parts in map.counts.iter().filter(|it| !options.is_read && !it.lacking.is_empty()) {
            let Some(whole) = &parts.whole else { continue };
            let lacking: Vec<_> = parts.lacking.iter().map(|&it| &*core_types[it].0).collect();
            self.warn(warning!(
                Unavailable,
                "{} does not count on {}, which lacks it",
                whole.name,
                lacking.join(" or ")
            ));
        }
        if self.needs_residency(&map, core_types, options) {
            for (_, cpus) in core_types {
                map.residency.push(self.add_residency(cpus)?);
            }
        }
        self.map = Some(Arc::new(map));
        Ok(())
    }

    fn parts_of(
        &self,
        events: &[usize],
        asked: &[Option<String>],
        core_types: &[CoreTypeCpus],
    ) -> CountParts {
        let info = |event: usize| &self.infos[self.layout.slots[event]];
        let open = || events.iter().copied().filter(|&event| info(event).unavailable.is_none());
        let online = cpus::online();
        let is_lacking = |&core_type: &usize| {
            info(events[0]).runs_on.is_some()
                && core_types[core_type].1.iter().any(|cpu| online.contains(cpu))
                && open().all(|event| info(event).runs_on != Some(core_type))
        };
        let lacking: Vec<_> = (0..core_types.len()).filter(is_lacking).collect();
        let shown = open().next().unwrap_or(events[0]);
        let whole = self.events[shown].whole.clone().zip(asked[shown].clone()).map(|(name, asked)| {
            let lacking: Vec<_> = lacking.iter().map(|&it| &*core_types[it].0).collect();
            let some_cores = format!(
                "the target also ran on {}, where it is not counted; use {}/EVENT/, or keep the \
                 target on one core type with taskset",
                lacking.join(" or "),
                info(shown).core_type.as_deref().unwrap_or("PMU")
            );
            let variant = CountInfo::clone(info(shown));
            Arc::new(CountInfo { name, asked, core_type: None, runs_on: None, some_cores, ..variant })
        });
        let slots = events.iter().map(|&event| self.layout.slots[event]).collect();
        CountParts { slots, whole, lacking }
    }

    /// A residency event costs a descriptor and a `read()` for each CPU, so there are some only where the variants' own
    /// `time_running` will not do.
    fn needs_residency(
        &self,
        map: &CountMap,
        core_types: &[CoreTypeCpus],
        options: PlanOptions<'_>,
    ) -> bool {
        let is_open = |&slot: &usize| self.infos[slot].unavailable.is_none();
        let mut partial =
            map.counts.iter().filter(|it| !it.lacking.is_empty() && it.slots.iter().any(is_open));
        if !map.follows_tasks {
            return partial.any(|parts| parts.whole.is_some());
        }
        let is_crowded = |(name, _): &CoreTypeCpus| {
            let open =
                self.groups.iter().flat_map(|group| &group.events).map(|&it| &self.events[it]);
            // Top-down events come from PERF_METRICS, and take no general counter.
            let on_counter =
                |it: &&Event| it.core_type.as_ref() == Some(name) && it.top_down.is_none();
            open.filter(on_counter).count() > ALWAYS_FIT
        };
        options.is_read
            && (core_types.iter().any(is_crowded)
                || !options.own_thread && partial.next().is_some())
    }

    /// Adds a residency event for these CPUs, and gives its slot.
    fn add_residency(&mut self, cpus: &[Cpu]) -> Result<usize> {
        let mut event = names::parse("dummy:u")?.remove(0).events.remove(0);
        event.attr.flags.remove(AttrFlags::EXCLUDE_GUEST);
        let online = cpus::online();
        let cpus = cpus.iter().copied().filter(|cpu| online.contains(cpu)).collect();
        let (events, slot) = (vec![self.events.len()], self.infos.len());
        let group =
            PlannedGroup { events, cpus: Some(cpus), machine_wide: false, is_residency: true };
        self.groups.push(group);
        self.infos.push(Arc::new(CountInfo { attr: event.attr, ..CountInfo::default() }));
        self.layout.slots.push(slot);
        self.layout.positions.push(None);
        self.events.push(event);
        Ok(slot)
    }
}
