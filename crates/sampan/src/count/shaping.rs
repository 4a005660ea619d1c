//! Completes a plan whose counts are not simply its slots: adds the meters, and says what each count is made of.

use std::sync::Arc;

use sampan_data::{AttrFlags, Cpu};
use sampan_event::names::{self, Event};
use sampan_event::{Scope, cpus};

use super::core_types::{Shape, Source};
use super::counts::Label;
use super::plan::{Group, Plan, Purpose};
use crate::Result;

/// Every core type has counters for this many events at once, beside the NMI watchdog's.
const ALWAYS_FIT: usize = 4;

/// A core type's PMU and its CPUs.
pub(super) type CoreType = (String, Vec<Cpu>);

impl Plan {
    /// `asked` has the name of each event's whole, before the kernel was left out of it.
    pub(super) fn shape(
        &mut self,
        asked: &[Option<String>],
        core_types: &[CoreType],
        purpose: Purpose<'_>,
    ) -> Result<()> {
        let counts = &self.layout.counts;
        let is_slot = |(slot, events): (usize, &Vec<usize>)| self.layout.slots[events[0]] == slot;
        if core_types.is_empty()
            && counts.len() == self.labels.len()
            && counts.iter().enumerate().all(is_slot)
        {
            return Ok(());
        }
        let counts = counts.iter().map(|events| self.source(events, asked, core_types));
        let mut shape = Shape {
            counts: counts.collect(),
            meters: Vec::new(),
            follows_tasks: matches!(purpose.trial, Scope::Thread(..)),
        };
        for source in shape.counts.iter().filter(|it| !purpose.is_read && !it.lacking.is_empty()) {
            let Some(whole) = &source.whole else { continue };
            let lacking: Vec<_> = source.lacking.iter().map(|&it| &*core_types[it].0).collect();
            self.note(&format!(
                "{} does not count on {}, which lacks it",
                whole.name,
                lacking.join(" or ")
            ));
        }
        if self.needs_meters(&shape, core_types, purpose) {
            for (_, cpus) in core_types {
                shape.meters.push(self.add_meter(cpus)?);
            }
        }
        self.shape = Some(Arc::new(shape));
        Ok(())
    }

    fn source(
        &self,
        events: &[usize],
        asked: &[Option<String>],
        core_types: &[CoreType],
    ) -> Source {
        let label = |event: usize| &self.labels[self.layout.slots[event]];
        let open = || events.iter().copied().filter(|&event| label(event).absence.is_none());
        let online = cpus::online();
        let is_lacking = |&core_type: &usize| {
            label(events[0]).runs_on.is_some()
                && core_types[core_type].1.iter().any(|cpu| online.contains(cpu))
                && open().all(|event| label(event).runs_on != Some(core_type))
        };
        let lacking: Vec<_> = (0..core_types.len()).filter(is_lacking).collect();
        let shown = open().next().unwrap_or(events[0]);
        let whole = self.events[shown].whole.clone().zip(asked[shown].clone()).map(|(name, asked)| {
            let lacking: Vec<_> = lacking.iter().map(|&it| &*core_types[it].0).collect();
            let some_cores = format!(
                "the target also ran on {}, where it is not counted; use {}/EVENT/, or keep the \
                 target on one core type with taskset",
                lacking.join(" or "),
                label(shown).core_type.as_deref().unwrap_or("PMU")
            );
            let twin = Label::clone(label(shown));
            Arc::new(Label { name, asked, core_type: None, runs_on: None, some_cores, ..twin })
        });
        let slots = events.iter().map(|&event| self.layout.slots[event]).collect();
        Source { slots, whole, lacking }
    }

    /// A meter takes a descriptor, and a system call to read it, for each CPU. So there are meters only where the
    /// twins' own times will not do.
    fn needs_meters(&self, shape: &Shape, core_types: &[CoreType], purpose: Purpose<'_>) -> bool {
        let is_open = |&slot: &usize| self.labels[slot].absence.is_none();
        let mut partial =
            shape.counts.iter().filter(|it| !it.lacking.is_empty() && it.slots.iter().any(is_open));
        if !shape.follows_tasks {
            return partial.any(|source| source.whole.is_some());
        }
        let is_crowded = |(name, _): &CoreType| {
            let open =
                self.groups.iter().flat_map(|group| &group.events).map(|&it| &self.events[it]);
            // Top-down events have a register of their own.
            let on_counter =
                |it: &&Event| it.core_type.as_ref() == Some(name) && it.top_down.is_none();
            open.filter(on_counter).count() > ALWAYS_FIT
        };
        purpose.is_read
            && (core_types.iter().any(is_crowded)
                || !purpose.own_thread && partial.next().is_some())
    }

    /// Gives the meter's slot.
    fn add_meter(&mut self, cpus: &[Cpu]) -> Result<usize> {
        let mut event = names::parse("dummy:u")?.remove(0).events.remove(0);
        event.attr.flags.remove(AttrFlags::EXCLUDE_GUEST);
        let online = cpus::online();
        let cpus = cpus.iter().copied().filter(|cpu| online.contains(cpu)).collect();
        let (events, slot) = (vec![self.events.len()], self.labels.len());
        self.groups.push(Group { events, cpus: Some(cpus), machine_wide: false, is_meter: true });
        self.labels.push(Arc::new(Label { attr: event.attr, ..Label::default() }));
        self.layout.slots.push(slot);
        self.layout.positions.push(None);
        self.events.push(event);
        Ok(slot)
    }
}
