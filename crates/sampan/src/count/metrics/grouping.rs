//! Puts the events of each formula in one group, so that they count at the same times however they are multiplexed.
//!
//! Whether a group fits is asked of the kernel, which knows the fixed counters, the events that only some counters
//! can count, and AMD's pairs. Formulas share a group as far as it has room.

use std::collections::HashMap;

use sampan_event::limits;
use sampan_event::names::{Catalog, Event, EventGroup, Source, TopDown};

use super::events::{EventId, MetricEvent};
use super::expression::Expression;
use super::host::{Host, socket_of};
use super::resolve::{Formula, Term, events_of};
use super::trial;

/// Each kind of uncore PMU has this many counters, and some drivers do not check groups.
const UNCORE_COUNTERS: usize = 4;

/// An event as a member of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Member {
    group: usize,
    pub event: EventId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placed {
    Event(Member),
    CountedTime(Member),
    Elapsed,
}

/// Where some uncore PMUs are.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub socket: u32,
    pub device: Option<String>,
}

/// One count of a member.
pub(super) struct Share {
    /// The index of its first event among all events.
    pub event: usize,
    pub location: Location,
    /// How many counters add to it, if they are outside the cores.
    pub counters: usize,
}

pub(super) struct Grouping<'a> {
    host: &'a Host,
    events: &'a [MetricEvent],
    groups: Vec<Vec<EventId>>,
    verdicts: HashMap<Vec<EventId>, bool>,
}

/// Whether these events of one core type can count together, beside the NMI watchdog.
pub(super) fn fit_in_core(catalog: &Catalog, events: &[&Event]) -> bool {
    // x86's `validate_group` tries a group on empty counters, so a `cycles` stands in for the NMI watchdog's.
    let name = events[0].core_type.as_ref().map_or("cycles".into(), |pmu| format!("{pmu}/cycles/"));
    let has_watchdog = limits::kernel_setting("nmi_watchdog") == Some(1);
    let watchdog = has_watchdog.then(|| catalog.parse(&name).ok()).flatten();
    let watchdog = watchdog.iter().flatten().flat_map(|group| &group.events);
    let mut all: Vec<_> = events.iter().copied().chain(watchdog).collect();
    crate::stable_sort::by_key(&mut all, |event| {
        !matches!(event.top_down, Some(TopDown::Slots | TopDown::AddedSlots))
    });
    trial::open(&all).is_ok()
}

impl<'a> Grouping<'a> {
    pub fn new(host: &'a Host, events: &'a [MetricEvent]) -> Self {
        Self { host, events, groups: Vec::new(), verdicts: HashMap::new() }
    }

    /// A formula that is too large for one group is split between the ratios in it, and then anywhere.
    pub fn place(&mut self, formula: &Formula) -> Expression<Placed> {
        let by_unit = self.by_unit(events_of(formula));
        if by_unit.iter().all(|events| self.fits(events)) {
            let members: Vec<_> =
                by_unit.iter().flat_map(|events| self.group_with(events)).collect();
            return with_members(formula, &members, &mut |inner| with_all(inner, &members));
        }
        let own = formula.map(|term| match term {
            Term::Ratio(_) => Expression::Number(0.0),
            _ => Expression::Leaf(term.clone()),
        });
        let mut members = Vec::new();
        for events in self.by_unit(events_of(&own)) {
            let mut rest = &events[..];
            while !rest.is_empty() {
                let fitting = (2..=rest.len()).take_while(|&n| self.fits(&rest[..n])).last();
                let (now, later) = rest.split_at(fitting.unwrap_or(1));
                members.extend(self.group_with(now));
                rest = later;
            }
        }
        with_members(formula, &members, &mut |inner| self.place(inner))
    }

    /// Appends the groups to `all`. Gives the counts of each member: one for each socket or device.
    pub fn finish(self, all: &mut Vec<EventGroup>) -> HashMap<Member, Vec<Share>> {
        let mut next: usize = all.iter().map(|group| group.events.len()).sum();
        let mut shares: HashMap<Member, Vec<Share>> = HashMap::new();
        for (group, members) in self.groups.iter().enumerate() {
            let units = self.units(&self.events[members[0]]);
            let is_spread = units.iter().any(|unit| unit.location != units[0].location);
            let has_sockets =
                units.iter().any(|unit| unit.location.socket != units[0].location.socket);
            for (index, Unit { part, cpus, location }) in units.iter().enumerate() {
                let earlier = units[..index].iter().filter(|it| it.location == *location).count();
                let here = units.iter().filter(|it| it.location == *location);
                let counters = here.flat_map(|it| it.cpus.iter().flatten()).count();
                let mut events = Vec::new();
                for &event in members {
                    let MetricEvent { name, parts, .. } = &self.events[event];
                    let name = match is_spread {
                        true => format!("{name} [{}]", location.name(has_sockets)),
                        false => name.clone(),
                    };
                    let cpus = cpus.clone();
                    events.push(Event { name, cpus, part: earlier, ..parts[*part].clone() });
                    if earlier == 0 {
                        let share = Share { event: next, location: location.clone(), counters };
                        shares.entry(Member { group, event }).or_default().push(share);
                    }
                    next += 1;
                }
                all.push(EventGroup { events });
            }
        }
        shares
    }

    /// Where an event has to be opened, by socket.
    fn units(&self, event: &MetricEvent) -> Vec<Unit> {
        let mut units = Vec::new();
        for (part, Event { cpus, machine_wide, attr, .. }) in event.parts.iter().enumerate() {
            let Some(cpus) = cpus.as_ref().filter(|it| *machine_wide && !it.is_empty()) else {
                units.push(Unit { part, cpus: cpus.clone(), location: Location::default() });
                continue;
            };
            let device = self.device(attr.kind);
            let mut cpus: Vec<_> = cpus.iter().map(|&cpu| (socket_of(cpu), cpu)).collect();
            crate::stable_sort::by_key(&mut cpus, |&it| it);
            units.extend(cpus.chunk_by(|a, b| a.0 == b.0).map(|same| Unit {
                part,
                cpus: Some(same.iter().map(|it| it.1).collect()),
                location: Location { socket: same[0].0, device: device.clone() },
            }));
        }
        crate::stable_sort::by_key(&mut units, |unit| unit.location.socket);
        units
    }

    fn device(&self, kind: u32) -> Option<String> {
        let pmu = self.host.catalog.pmu_name(kind)?;
        let mut patterns = self.host.cores[0].table.devices.iter();
        patterns.find(|pattern| sampan_event::names::glob::matches(pattern, pmu))?;
        // HiSilicon's units are numbered within their die, which is what users place work on.
        let die = pmu.strip_prefix("hisi_").and_then(|rest| rest.split('_').next());
        Some(die.filter(|die| die.starts_with("sccl")).unwrap_or(pmu).to_owned())
    }

    fn by_unit(&self, events: Vec<EventId>) -> Vec<Vec<EventId>> {
        let mut units: Vec<Vec<EventId>> = Vec::new();
        for event in events {
            match units.iter_mut().find(|known| self.share_counters(known[0], event)) {
                Some(known) => known.push(event),
                None => units.push(vec![event]),
            }
        }
        units
    }

    /// Software events never wait for a counter, so they stay alone.
    fn share_counters(&self, a: EventId, b: EventId) -> bool {
        let kinds = |id: EventId| self.events[id].parts.iter().map(|part| part.attr.kind);
        let (one, other) = (self.events[a].first(), self.events[b].first());
        match (one.source, other.source) {
            (Source::Core, Source::Core) => one.core_type == other.core_type,
            _ => a == b || one.machine_wide && kinds(a).eq(kinds(b)),
        }
    }

    /// Finds or makes a group that has all of `events`.
    fn group_with(&mut self, events: &[EventId]) -> Vec<Member> {
        let is_kin = |&group: &usize| self.share_counters(self.groups[group][0], events[0]);
        let mut kin: Vec<_> = (0..self.groups.len()).filter(is_kin).collect();
        crate::stable_sort::by_key(&mut kin, |&group| {
            events.iter().filter(|it| !self.groups[group].contains(it)).count()
        });
        let roomy = kin.into_iter().find(|&group| {
            events.iter().all(|it| self.groups[group].contains(it))
                || self.fits(&[&self.groups[group], events].concat())
        });
        let group = roomy.unwrap_or_else(|| {
            self.groups.push(Vec::new());
            self.groups.len() - 1
        });
        self.groups[group] = self.completed(&[&self.groups[group], events].concat());
        events.iter().map(|&event| Member { group, event }).collect()
    }

    /// Each event once, after the leader that any of them needs.
    fn completed(&self, events: &[EventId]) -> Vec<EventId> {
        let mut all: Vec<_> =
            events.iter().find_map(|&id| self.events[id].leader).into_iter().collect();
        for event in events {
            if !all.contains(event) {
                all.push(*event);
            }
        }
        all
    }

    fn fits(&mut self, events: &[EventId]) -> bool {
        let ids = self.completed(events);
        let (host, all) = (self.host, self.events);
        *self.verdicts.entry(ids).or_insert_with_key(|ids| {
            let events: Vec<_> = ids.iter().map(|&id| all[id].first()).collect();
            match events[0].source {
                _ if events.len() == 1 => true,
                Source::Core => fit_in_core(&host.catalog, &events),
                _ => events.len() <= UNCORE_COUNTERS && trial::open(&events).is_ok(),
            }
        })
    }
}

/// One instance of a PMU, on the CPUs through which one socket's is read.
struct Unit {
    /// Its index in [`MetricEvent::parts`].
    part: usize,
    cpus: Option<Vec<sampan_data::Cpu>>,
    location: Location,
}

impl Location {
    /// A socket is `S0`, as in perf.
    pub fn name(&self, with_socket: bool) -> String {
        match &self.device {
            Some(device) if with_socket => format!("S{} {device}", self.socket),
            Some(device) => device.clone(),
            None => format!("S{}", self.socket),
        }
    }
}

fn with_all(formula: &Formula, members: &[Member]) -> Expression<Placed> {
    with_members(formula, members, &mut |inner| with_all(inner, members))
}

fn with_members(
    formula: &Formula,
    members: &[Member],
    ratio: &mut dyn FnMut(&Formula) -> Expression<Placed>,
) -> Expression<Placed> {
    let member = |id| *members.iter().find(|it| it.event == id).expect("each event has a group");
    formula.map(|term| match term {
        Term::Event(id) => Expression::Leaf(Placed::Event(member(*id))),
        Term::CountedTime(id) => Expression::Leaf(Placed::CountedTime(member(*id))),
        Term::Elapsed => Expression::Leaf(Placed::Elapsed),
        Term::Ratio(inner) => ratio(inner),
    })
}
