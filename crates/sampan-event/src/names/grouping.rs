//! Arranges the events that a name or a group stands for into groups that the kernel can schedule.

use std::collections::HashSet;

use sampan_data::AttrFlags;
use sampan_data::limits::MOST_EVENTS;

use super::modifiers::Modifiers;
use super::resolve::resolve;
use super::syntax::Item;
use super::{Catalog, Event, EventGroup, Source, TopDown, invalid, top_down};
use crate::{Error, Result};

/// An event, and the position of its name between the braces.
type Member = (usize, Event);

/// Resolves one item of a list. `room` is how many more events the list may have, and is reduced by them.
pub(super) fn groups(
    catalog: &Catalog,
    item: &Item<'_>,
    room: &mut usize,
) -> Result<Vec<EventGroup>> {
    let mut members = Vec::new();
    for (position, member) in item.members.iter().enumerate() {
        let resolved = || {
            let of_group = Modifiers::parse(item.group_modifiers.unwrap_or_default())?;
            let (mut events, own) = resolve(catalog, member)?;
            events.iter_mut().try_for_each(|event| own.apply(&of_group, event))?;
            Ok(events)
        };
        let context = |error: Error| {
            Error::new(error.kind(), format!("cannot use event {:?}: {error}", member.text))
        };
        let resolved = resolved().map_err(context)?;
        *room = room.checked_sub(resolved.len()).ok_or_else(|| {
            invalid(format!("the list stands for more than {MOST_EVENTS} events; choose fewer"))
        })?;
        for event in resolved {
            members.push((position, Event { top_down: top_down::role(catalog, &event), ..event }));
        }
    }
    let mut groups = match item.group_modifiers {
        None => members.into_iter().map(|member| vec![member]).collect(),
        Some(_) => split_by_unit(members),
    };
    groups.iter_mut().for_each(put_slots_first);
    note_written_order(&mut groups);
    let group = |members: Vec<Member>| led_by_first(members.into_iter().map(|it| it.1).collect());
    Ok(groups.into_iter().map(group).collect())
}

/// A group cannot span two core types or two uncore units, so each gets a group of its own.
///
/// Members that belong to none of them then form another group. Within a core type's group, they would count only
/// while the task runs on that type, so they stay there only if the user named the type.
fn split_by_unit(members: Vec<Member>) -> Vec<Vec<Member>> {
    let bound = || members.iter().filter_map(|(_, event)| Some((event, unit(event)?)));
    let first_unit = bound().next().map(|(_, unit)| unit);
    if bound().all(|(it, unit)| Some(unit) == first_unit && it.whole.is_none() && !it.machine_wide)
    {
        return vec![members];
    }
    let mut groups: Vec<Vec<Member>> = Vec::new();
    for member in members {
        match groups.iter_mut().find(|group| unit(&group[0].1) == unit(&member.1)) {
            Some(group) => group.push(member),
            None => groups.push(vec![member]),
        }
    }
    groups
}

fn put_slots_first(group: &mut Vec<Member>) {
    let find = |role| group.iter().position(|(_, event)| event.top_down == Some(role));
    let Some(metric) = find(TopDown::Metric) else { return };
    match find(TopDown::Slots) {
        Some(slots) => group[..=slots].rotate_right(1),
        None => group.insert(0, (group[metric].0, top_down::leader_for(&group[metric].1))),
    }
}

/// Sets [`Event::overtaken_by`].
fn note_written_order(groups: &mut [Vec<Member>]) {
    let mut seen = HashSet::new();
    let mut places: Vec<usize> = Vec::new();
    for (place, event) in groups.iter_mut().flatten() {
        let name = event.whole.as_ref().unwrap_or(&event.name);
        if event.top_down != Some(TopDown::AddedSlots) && seen.insert((*place, name.clone())) {
            let rank = places.partition_point(|earlier| earlier <= place);
            event.overtaken_by = places.len() - rank;
            places.insert(rank, *place);
        }
    }
}

/// The type of the PMU, if the event is bound to some of the CPUs.
fn unit(event: &Event) -> Option<u32> {
    event.cpus.as_ref()?;
    let is_core = event.source == Source::Core;
    Some(if is_core { super::hardware::pmu_kind(&event.attr) } else { event.attr.kind })
}

/// Moves `pinned` and `exclusive` to the leader, since the kernel refuses them on other members.
fn led_by_first(mut events: Vec<Event>) -> EventGroup {
    let wanted: AttrFlags =
        events.iter().map(|event| event.attr.flags & AttrFlags::OF_LEADER).collect();
    events.iter_mut().for_each(|event| event.attr.flags.remove(AttrFlags::OF_LEADER));
    if let Some(leader) = events.first_mut() {
        leader.attr.flags.insert(wanted);
    }
    EventGroup { events }
}
