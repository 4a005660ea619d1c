//! Arranges the events that a name or a group stands for into groups that the kernel can schedule.

use sampan_data::AttrFlags;
use sampan_data::limits::MOST_EVENTS;

use super::modifiers::Modifiers;
use super::resolve::resolve;
use super::syntax::Item;
use super::{Catalog, Event, EventGroup, Source, invalid};
use crate::{Error, Result};

/// `room` is how many more events the list may have.
pub(super) fn groups(
    catalog: &Catalog,
    item: &Item<'_>,
    room: &mut usize,
) -> Result<Vec<EventGroup>> {
    let mut events = Vec::new();
    for member in &item.members {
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
        events.extend(resolved);
    }
    if item.group_modifiers.is_none() {
        return Ok(events.into_iter().map(|event| EventGroup { events: vec![event] }).collect());
    }
    Ok(split_by_unit(events).into_iter().map(led_by_first).collect())
}

/// A group cannot span two core types or two uncore units, so each gets a group of its own.
///
/// Members that belong to none of them then form another group. Within a core type's group, they would count only
/// while the task runs on that type.
fn split_by_unit(events: Vec<Event>) -> Vec<Vec<Event>> {
    let first_unit = events.iter().find_map(unit);
    if events.iter().filter_map(unit).all(|unit| Some(unit) == first_unit) {
        return vec![events];
    }
    let mut groups: Vec<Vec<Event>> = Vec::new();
    for event in events {
        match groups.iter_mut().find(|group| unit(&group[0]) == unit(&event)) {
            Some(group) => group.push(event),
            None => groups.push(vec![event]),
        }
    }
    groups
}

/// The type of the PMU, if the event is bound to some of the CPUs.
fn unit(event: &Event) -> Option<u32> {
    event.cpus.as_ref()?;
    Some(if event.source == Source::Core {
        super::hardware::pmu_kind(&event.attr)
    } else {
        event.attr.kind
    })
}

fn led_by_first(mut events: Vec<Event>) -> EventGroup {
    let wanted: AttrFlags =
        events.iter().map(|event| event.attr.flags & AttrFlags::OF_LEADER).collect();
    for (place, event) in events.iter_mut().enumerate() {
        event.attr.flags.remove(AttrFlags::OF_LEADER);
        if place == 0 {
            event.attr.flags.insert(wanted);
        }
    }
    EventGroup { events }
}
