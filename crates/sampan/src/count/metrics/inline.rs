//! Finds the events of the user's own metrics among those that are counted, and adds the missing ones.

use sampan_event::names::{Catalog, Event, EventGroup, Source, TopDown};

use super::grouping::fit_in_core;
use super::inline_syntax::parse;
use crate::count::layout::{CountPosition, SlotLayout};
use crate::{Metric, Result};

/// Gives the metrics. If the counters cannot hold all events at once, those of each formula get a group.
pub(crate) fn add(definitions: &[String], groups: &mut Vec<EventGroup>) -> Result<Vec<Metric>> {
    let catalogs = [crate::event_catalog(), crate::event_catalog().without_advice()];
    let mut ungrouped = groups.clone();
    let (mut metrics, mut uses) = (Vec::new(), Vec::new());
    for definition in definitions {
        let mut used: Vec<(String, Vec<CountPosition>)> = Vec::new();
        metrics.push(parse(definition, &mut |name, is_guess| {
            let positions = resolve(name, &catalogs[usize::from(is_guess)], &mut ungrouped)?;
            if used.iter().all(|known| known.1 != positions) {
                used.push((name.into(), positions.clone()));
            }
            Ok(positions)
        })?);
        uses.push(used);
    }
    if uses.iter().all(|used| used.len() < 2) || fit_at_once(&catalogs[1], &ungrouped) {
        *groups = ungrouped;
        return Ok(metrics);
    }
    // Each group that was added, with the names in it and the number of counts before it.
    let mut added: Vec<(Vec<&str>, Vec<EventGroup>, usize)> = Vec::new();
    let mut metrics = Vec::new();
    for (definition, used) in definitions.iter().zip(&uses) {
        let names = scattered(used, &ungrouped);
        let holds_all = |known: &[&str]| names.iter().all(|name| known.contains(name));
        if !added.iter().any(|known| holds_all(&known.0))
            && let Ok(own) = catalogs[1].parse(&format!("{{{}}}", names.join(",")))
            && fit_at_once(&catalogs[1], &own)
        {
            added.push((names.clone(), own.clone(), SlotLayout::of(events(groups)).counts.len()));
            groups.extend(own);
        }
        let mut home = added.iter_mut().find(|known| holds_all(&known.0));
        metrics.push(parse(definition, &mut |name, _| {
            let Some((_, own, before)) = home.as_mut().filter(|_| names.contains(&name)) else {
                return resolve(name, &catalogs[1], groups);
            };
            let shifted = |it: CountPosition| CountPosition { count: it.count + *before, ..it };
            Ok(resolve(name, &catalogs[1], own)?.into_iter().map(shifted).collect())
        })?);
    }
    Ok(metrics)
}

fn events(groups: &[EventGroup]) -> impl Iterator<Item = &Event> {
    groups.iter().flat_map(|group| &group.events)
}

/// Whether the cores have counters for all events.
fn fit_at_once(catalog: &Catalog, groups: &[EventGroup]) -> bool {
    let mut all: Vec<_> = events(groups).filter(|event| event.source == Source::Core).collect();
    // Top-down events have a register of their own.
    all.retain(|event| !matches!(event.top_down, Some(TopDown::AddedSlots | TopDown::Metric)));
    crate::stable_sort::by_key(&mut all, |event| &event.core_type);
    all.chunk_by(|a, b| a.core_type == b.core_type).all(|events| fit_in_core(catalog, events))
}

/// The names of a formula's events in the cores, unless one of `groups` has them all.
fn scattered<'a>(used: &'a [(String, Vec<CountPosition>)], groups: &[EventGroup]) -> Vec<&'a str> {
    let mut positions = SlotLayout::of(events(groups)).positions.into_iter();
    let counts_in_core = |group: &EventGroup| {
        let own = group.events.iter().zip(positions.by_ref());
        let own = own.filter(|(event, _)| event.source == Source::Core);
        own.filter_map(|(_, position)| Some(position?.count)).collect()
    };
    let groups: Vec<Vec<usize>> = groups.iter().map(counts_in_core).collect();
    let has =
        |group: &[usize], all: &[CountPosition]| all.iter().all(|it| group.contains(&it.count));
    let in_core: Vec<_> =
        used.iter().filter(|(_, all)| groups.iter().any(|it| has(it, all))).collect();
    let are_together = groups.iter().any(|group| in_core.iter().all(|(_, all)| has(group, all)));
    in_core.into_iter().filter(|_| !are_together).map(|(name, _)| &**name).collect()
}

/// The counts whose sum `name` stands for in a metric. Missing events join `groups`.
fn resolve(
    name: &str,
    catalog: &Catalog,
    groups: &mut Vec<EventGroup>,
) -> Result<Vec<CountPosition>> {
    let find = |groups: &[EventGroup], whole: bool, wanted: &dyn Fn(&Event) -> bool| {
        let positions = events(groups).zip(SlotLayout::of(events(groups)).positions);
        let mut found = positions.filter(|(it, _)| wanted(it) && (!whole || it.whole.is_some()));
        let position = found.find_map(|(_, position)| position)?;
        Some(CountPosition { variant: position.variant.filter(|_| !whole), ..position })
    };
    let is_called = |known: &String| known.eq_ignore_ascii_case(name);
    let by_name = find(groups, true, &|event| event.whole.as_ref().is_some_and(is_called))
        .or_else(|| find(groups, false, &|event| is_called(&event.name)));
    if let Some(position) = by_name {
        return Ok(vec![position]);
    }
    let parsed = catalog.parse(name)?;
    let (new, counts) =
        (events(&parsed).collect::<Vec<_>>(), SlotLayout::of(events(&parsed)).counts);
    let find_all = |groups: &[EventGroup]| {
        let position = |per_core_type: &Vec<usize>| {
            let first = new[per_core_type[0]];
            let same = |known: &Event| known.attr == first.attr && known.filter == first.filter;
            find(groups, first.whole.is_some(), &same)
        };
        counts.iter().map(position).collect::<Option<Vec<_>>>()
    };
    if let Some(positions) = find_all(groups) {
        return Ok(positions);
    }
    let known = SlotLayout::of(events(groups)).counts.len();
    groups.extend(parsed);
    Ok((known..known + counts.len()).map(|count| CountPosition { count, variant: None }).collect())
}
