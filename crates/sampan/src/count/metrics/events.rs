//! Finds the events that formulas name: in a file's or the table's own list, in sysfs, or through libpfm.

use std::collections::HashMap;

use sampan_event::names::{Event, Source, TopDown};

use super::definition::{Definitions, Encoding};
use super::host::{Core, Host};
use super::trial::{self, Unavailability};

/// An index into [`Events::all`].
pub(super) type EventId = usize;

/// An event of one core type, or of all units of one kind.
#[derive(Debug)]
pub(super) struct MetricEvent {
    /// What formulas call it.
    pub name: String,
    /// How to ask for it with `-e`.
    pub text: String,
    /// One for each unit. Never empty.
    pub parts: Vec<Event>,
    /// The `slots` that must lead its group.
    pub leader: Option<EventId>,
    /// Why it does not open.
    pub lack: Option<Unavailability>,
}

impl MetricEvent {
    pub fn first(&self) -> &Event {
        &self.parts[0]
    }
}

/// Where the names in a formula are looked up.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub core: &'a Core,
    /// Whether names stand for the events of every core type, and not only for those of `core`.
    pub all_types: bool,
    /// The user's definitions, if the formula is one of them.
    pub file: Option<&'a Definitions>,
}

/// The events of all formulas, each once.
#[derive(Default)]
pub(super) struct Events {
    pub all: Vec<MetricEvent>,
    /// By their text.
    known: HashMap<String, Result<Vec<EventId>, String>>,
}

impl Events {
    /// The events whose sum `name` stands for.
    pub fn find(
        &mut self,
        host: &Host,
        context: Context<'_>,
        name: &str,
    ) -> Result<Vec<EventId>, String> {
        if context.all_types {
            return self.find_on_all_types(host, context, name);
        }
        let mut found = Vec::new();
        for text in spellings(host, context, name) {
            found.extend(self.parse(host, name, &text)?);
        }
        let is_here = |&id: &EventId| {
            self.all[id].first().core_type.as_ref().is_none_or(|pmu| *pmu == context.core.pmu)
        };
        found.retain(is_here);
        found.dedup();
        if found.is_empty() {
            return Err(format!("{name} is not an event of {}", context.core.pmu));
        }
        Ok(found)
    }

    fn find_on_all_types(
        &mut self,
        host: &Host,
        context: Context<'_>,
        name: &str,
    ) -> Result<Vec<EventId>, String> {
        let named = host.cores.iter().find(|core| name.starts_with(&format!("{}/", core.pmu)));
        let mut found = Vec::new();
        for core in named.map_or(&host.cores[..], std::slice::from_ref) {
            found.extend(self.find(host, Context { core, all_types: false, ..context }, name)?);
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    fn parse(&mut self, host: &Host, name: &str, text: &str) -> Result<Vec<EventId>, String> {
        if let Some(known) = self.known.get(text) {
            return known.clone();
        }
        let parsed = host.catalog.parse(text).map_err(|error| error.to_string());
        let ids = parsed.map(|groups| {
            let mut counts: Vec<(Option<Event>, Vec<Event>)> = Vec::new();
            for mut group in groups {
                let event = group.events.pop().expect("a group is never empty");
                let same = counts.iter_mut().rfind(|(_, parts)| parts[0].name == event.name);
                match same.filter(|_| event.part > 0) {
                    Some((_, parts)) => parts.push(event),
                    None => counts.push((group.events.pop(), vec![event])),
                }
            }
            let add = |(slots, parts): (Option<Event>, _)| {
                let slots = slots.map(|it| Event { top_down: Some(TopDown::Slots), ..it });
                let leader = slots.map(|it| self.add("slots", &it.name.clone(), vec![it], None));
                self.add(name, text, parts, leader)
            };
            counts.into_iter().map(add).collect()
        });
        self.known.insert(text.into(), ids.clone());
        ids
    }

    fn add(
        &mut self,
        name: &str,
        text: &str,
        mut parts: Vec<Event>,
        leader: Option<EventId>,
    ) -> EventId {
        fn identity(event: &Event) -> impl PartialEq {
            (&event.attr, &event.filter)
        }
        let is_same =
            |known: &MetricEvent| known.parts.iter().map(identity).eq(parts.iter().map(identity));
        if let Some(id) = self.all.iter().position(is_same) {
            return id;
        }
        // Each core type has formulas of its own, so its events are not summed with the other types'.
        parts.iter_mut().for_each(|part| (part.whole, part.overtaken_by) = (None, 0));
        let group: Vec<_> =
            leader.map(|id| self.all[id].first()).into_iter().chain(&parts[..1]).collect();
        let is_hardware = matches!(parts[0].source, Source::Core | Source::Other);
        let lack = is_hardware.then(|| trial::lack(&group)).flatten();
        let name = match (&parts[0].core_type, name.contains('/')) {
            (Some(pmu), false) => {
                let (name, modifiers) = split_modifiers(name);
                format!("{pmu}/{name}/{modifiers}")
            }
            (Some(pmu), true) if name.starts_with("cpu/") => name.replacen("cpu", pmu, 1),
            _ => name.into(),
        };
        self.all.push(MetricEvent { name, text: text.into(), parts, leader, lack });
        self.all.len() - 1
    }
}

/// `name` in the syntax of `-e`, with the encodings that the definitions give put in.
fn spellings(host: &Host, context: Context<'_>, name: &str) -> Vec<String> {
    let own = &*context.core.pmu;
    let encodings = |name: &str| {
        let of_file = context.file.map(|file| file.event(name)).filter(|it| !it.is_empty());
        let is_other_type = |pmu: &str| pmu != own && host.cores.iter().any(|it| it.pmu == pmu);
        let all = of_file.unwrap_or_else(|| context.core.table.event(name)).iter();
        all.filter(|it| !it.pmu.as_deref().is_some_and(is_other_type)).collect::<Vec<&Encoding>>()
    };
    if let [pmu, terms, modifiers] = name.splitn(3, '/').collect::<Vec<_>>()[..] {
        // perf also takes an event in place of the PMU, and adds the terms to its own.
        if let known @ [_, ..] = &encodings(pmu)[..] {
            let spell = |known: &&Encoding| {
                let pmu = known.pmu.as_deref().unwrap_or(own);
                format!("{pmu}/{},{terms}/{modifiers}", known.terms)
            };
            return known.iter().map(spell).collect();
        }
        let pmu = if pmu == "cpu" { own } else { pmu };
        let expand = |term| encodings(term).first().map_or(term, |known| &*known.terms).to_owned();
        let terms: Vec<_> = terms.split(',').map(expand).collect();
        return vec![format!("{pmu}/{}/{modifiers}", terms.join(","))];
    }
    let (bare, modifiers) = split_modifiers(name);
    let spell = |known: &Encoding| {
        format!("{}/{}/{modifiers}", known.pmu.as_deref().unwrap_or(own), known.terms)
    };
    match &encodings(bare)[..] {
        [] if host.is_hybrid() => {
            // libpfm finds a name on one core type only, unless it is asked about the other.
            let bound = format!("{own}/{bare}/{modifiers}");
            vec![if host.catalog.parse(&bound).is_ok() { bound } else { name.into() }]
        }
        [] => vec![name.into()],
        known => known.iter().copied().map(spell).collect(),
    }
}

fn split_modifiers(name: &str) -> (&str, &str) {
    let split = name.rsplit_once(':');
    split.filter(|(_, it)| it.chars().all(|letter| "ukhIGH".contains(letter))).unwrap_or((name, ""))
}
