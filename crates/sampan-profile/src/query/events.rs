//! Finds an event, or a core type, by the name that a user gives.

use std::sync::Arc;

use sampan_data::ThreadState;

use super::pattern::matches;
use crate::model::catalog::Part;
use crate::model::event_name::EventName;
use crate::model::samples::Context;
use crate::{Cost, Error, Profile, stable_sort};

/// The index of an event, and its part if the name selects one core type.
pub(crate) type Found<'a> = (usize, Option<&'a Part>);

/// `events` are each event's name and parts.
pub(crate) fn find_event<'a>(
    events: impl Iterator<Item = (&'a str, &'a [Part])> + Clone,
    name: &str,
) -> Result<Found<'a>, Error> {
    let wholes = events.clone().enumerate().map(|(at, (name, _))| (name, (at, None)));
    let joined = events.clone().enumerate().filter(|(_, (_, parts))| parts.len() > 1);
    let parts = joined
        .flat_map(|(at, (_, parts))| parts.iter().map(move |part| (&*part.name, (at, Some(part)))));
    let all = || wholes.clone().chain(parts.clone());
    let first = |test: &dyn Fn(&str, Option<&Part>) -> bool| {
        all().find(|&(known, (_, part))| test(known, part)).map(|(_, found)| found)
    };
    let wanted = EventName::parse(name);
    let counted = wanted.counted();
    let is_spelt_otherwise = |known: &str, part: Option<&Part>, any_modifiers: bool| {
        let known = EventName::parse(known);
        let pmu = part.map(|part| &*part.core_type).or(known.pmu);
        (any_modifiers || known.has_modifiers_of(&wanted))
            && known.counted() == counted
            && (wanted.pmu == pmu || any_modifiers && wanted.pmu.is_none())
    };
    let is_in = |known: &str| {
        known.rsplit_once(':').is_some_and(|(base, _)| base == name)
            || known.split(['/', ',']).nth(1) == Some(name)
    };
    first(&|known, _| known == name)
        .or_else(|| first(&|known, part| is_spelt_otherwise(known, part, false)))
        .or_else(|| first(&|known, part| part.is_none() && is_in(known)))
        .or_else(|| {
            let has_modifiers = !wanted.modifiers.is_empty();
            first(&|known, part| !has_modifiers && is_spelt_otherwise(known, part, true))
        })
        .or_else(|| first(&|known, _| matches(name, known)))
        .ok_or_else(|| {
            let recorded = crate::error::quoted_list("; it has", events.map(|(name, _)| name))
                .unwrap_or_default();
            Error::invalid(format!(
                "the profile has no event \"{}\"{recorded}",
                crate::printable(name)
            ))
        })
}

/// For each of `known`, whether one of `names` stands for it. `core` stands for `cpu_core`, as in perf's `--cputype`.
pub(super) fn choose_core_types(known: &[Arc<str>], names: &[String]) -> Result<Vec<bool>, Error> {
    let mut chosen = vec![false; known.len()];
    for name in names {
        let pattern = name.trim().to_ascii_lowercase();
        let is_named = |known: &Arc<str>| {
            let known = known.to_ascii_lowercase();
            matches(&pattern, &known) || matches(&format!("*_{pattern}"), &known)
        };
        if known.is_empty() {
            let why = "the recording names no core types; they are those of a joined CPU";
            return Err(crate::error::cannot_filter("core type", why));
        } else if !known.iter().any(is_named) {
            let choices = crate::printable(&known.join(", ")).into_owned();
            return Err(crate::error::unknown_name("core type", name, &choices));
        }
        chosen.iter_mut().zip(known).for_each(|(chosen, known)| *chosen |= is_named(known));
    }
    Ok(chosen)
}

impl Profile {
    pub(crate) fn find_event(&self, name: &str) -> Result<Found<'_>, Error> {
        find_event(self.events.iter().map(|event| (&*event.name, &event.parts[..])), name)
    }

    /// What an event's samples cost on each core type, the costliest first. Those of no known type are left out.
    pub(crate) fn core_type_costs(&self, event: usize) -> Vec<(&str, Cost)> {
        let names = self.catalog.core_types.items();
        let mut costs: Vec<_> = names.iter().map(|name| (&**name, Cost::default())).collect();
        for entry in self.entries.iter().take_while(|_| !names.is_empty()) {
            let context = entry.context;
            let is_counted = context.event as usize == event && !context.unsampled;
            if let Some(core_type) = context.core_type.filter(|_| is_counted) {
                costs[core_type as usize].1 += entry.cost;
            }
        }
        costs.retain(|(_, cost)| cost.samples > 0);
        stable_sort::by_key(&mut costs, |(_, cost)| std::cmp::Reverse(cost.rank()));
        costs
    }

    /// `94.0% cpu_core, 6.0% cpu_atom`, on a hybrid CPU.
    #[doc(hidden)]
    pub fn describe_core_types(&self) -> Option<String> {
        let costs = self.core_type_costs(self.selected);
        // A merged profile may also hold samples of a machine with one core type.
        let is_untyped = |context: &Context| {
            context.core_type.is_none()
                && !context.unsampled
                && context.state == ThreadState::Running
        };
        let untyped =
            self.selected_entries().filter(|it| is_untyped(&it.context)).map(|it| it.cost);
        let untyped =
            Some(("of no known type", untyped.sum::<Cost>())).filter(|it| it.1.samples > 0);
        let all: Cost = costs.iter().chain(&untyped).map(|&(_, cost)| cost).sum();
        let shares = costs.iter().chain(&untyped).map(|(name, cost)| {
            format!("{} {}", crate::percent(cost.share_of(all)), crate::printable(name))
        });
        (!costs.is_empty()).then(|| shares.collect::<Vec<_>>().join(", "))
    }

    /// The events as they were recorded, with one for each core type.
    pub(crate) fn recorded_events(&self) -> Vec<crate::Event> {
        let mut totals = rustc_hash::FxHashMap::<_, Cost>::default();
        for entry in self.entries.iter().filter(|entry| !entry.context.unsampled) {
            let core_type = entry.context.core_type.map(|id| &self.catalog.core_types[id]);
            let parts = &self.events[entry.context.event as usize].parts;
            let part = parts.iter().position(|part| Some(&part.core_type) == core_type);
            *totals.entry((entry.context.event, part)).or_default() += entry.cost;
        }
        let mut events = Vec::new();
        for (event, index) in self.events.iter().zip(0..) {
            let parts = event.parts.iter().enumerate().map(|(at, part)| (Some(at), &part.name));
            // A merged profile may also hold the event of a machine with one core type.
            let has_rest = event.parts.is_empty() || totals.contains_key(&(index, None));
            events.extend(parts.chain(has_rest.then_some((None, &event.name))).map(
                |(part, name)| {
                    let total = totals.get(&(index, part)).copied().unwrap_or_default();
                    crate::Event { name: name.clone(), total, parts: Vec::new(), ..event.clone() }
                },
            ));
        }
        events
    }
}
