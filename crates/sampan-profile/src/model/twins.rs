//! Finds twins: the events that a recording has once for each core type of a hybrid CPU, and that are one event.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, CoreType, Cpu, EventDesc, SampleType, ThreadState};

use super::catalog::Part;
use super::event_name::EventName;
use super::interner::Interner;

/// Twins measure the same privilege levels.
const LEVELS: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_IDLE);
/// An event's twin is looked for among this many earlier events that count the same. It also bounds the twins.
const MOST_CANDIDATES: usize = 16;

/// Which of a recording's events are one, and which core type each sample is of.
#[derive(Clone, Debug, Default)]
pub struct Twins {
    /// For each recorded event: its place in `joined`, and the core type that it is bound to.
    recorded: Vec<(usize, Option<u32>)>,
    pub(crate) joined: Vec<Joined>,
    pub(crate) core_types: Interner<Arc<str>>,
    topology: Vec<(CoreType, u32)>,
}

/// An event as a profile has it.
#[derive(Clone, Debug)]
pub(crate) struct Joined {
    pub(crate) name: Arc<str>,
    /// Empty unless it is bound to core types.
    pub(crate) parts: Vec<Part>,
    /// The index of its first recorded event.
    first: usize,
}

impl Twins {
    /// Looks at a recording's events, and at the core types that it lists.
    pub fn new(events: &[EventDesc], listed: &[CoreType]) -> Self {
        let mut twins = Self::default();
        for core_type in listed {
            let id = twins.core_types.intern_borrowed(&*core_type.name);
            twins.topology.push((core_type.clone(), id));
        }
        let is_pmu =
            |name: &str| CoreType::is_usual_name(name) || listed.iter().any(|it| it.name == name);
        let names: Vec<_> = events.iter().map(|it| EventName::parse_on(&it.name, is_pmu)).collect();
        let types: Vec<_> =
            events.iter().zip(&names).map(|(it, name)| bound_to(&it.attr, name, listed)).collect();
        // Arm's servers have a PMU of such a name too, but only one.
        let known = || types.iter().flatten();
        let is_hybrid = !listed.is_empty()
            || known().any(|name| name.starts_with("cpu_") || Some(name) != known().next());

        let mut candidates = FxHashMap::<_, Vec<usize>>::default();
        let mut shared = names.clone();
        for (index, (event, name)) in events.iter().zip(&names).enumerate() {
            let mut place = twins.joined.len();
            let alone =
                Joined { name: event.name.as_str().into(), parts: Vec::new(), first: index };
            let Some(core_type) = types[index].as_deref().filter(|_| is_hybrid) else {
                twins.recorded.push((place, None));
                twins.joined.push(alone);
                continue;
            };
            let part = Part {
                name: alone.name.clone(),
                core_type: core_type.into(),
                time: Default::default(),
            };
            let alike = candidates.entry(identity(&event.attr, name)).or_default();
            let open = alike[alike.len().saturating_sub(MOST_CANDIDATES)..].iter().filter(|&&at| {
                let Joined { parts, first, .. } = &twins.joined[at];
                parts.len() < MOST_CANDIDATES
                    && parts.iter().all(|other| other.core_type != part.core_type)
                    && may_count_alike(&events[*first].attr, &event.attr)
            });
            let differences = |&&at: &&usize| {
                let other = &names[twins.joined[at].first];
                (!other.has_modifiers_of(name), other.terms != name.terms)
            };
            if let Some(&at) = open.min_by_key(differences) {
                place = at;
                let joined = &mut twins.joined[at];
                let common = &mut shared[joined.first];
                common.keep_common_terms(name);
                // perf leaves a group's modifiers out of its members' names.
                if name.modifiers.len() > common.modifiers.len() {
                    common.modifiers.clone_from(&name.modifiers);
                }
                joined.name = common.without_pmu().into();
            } else {
                alike.push(place);
                twins.joined.push(alone);
            }
            twins.joined[place].parts.push(part);
            twins.recorded.push((place, Some(twins.core_types.intern_borrowed(core_type))));
        }
        twins
    }

    /// The name that a recorded event shares with its twins, or its own if it has none.
    pub fn name(&self, event: usize) -> Option<&str> {
        Some(&self.joined[self.place(event)?].name)
    }

    /// The core type that a sample was taken on, if the machine has several and the recording tells.
    pub fn core_type(&self, sample: &sampan_data::Sample) -> Option<&str> {
        Some(&self.core_types[self.core_type_id(sample.event, sample.cpu, sample.state)?])
    }

    /// Whether the samples of any of `events` can have a core type.
    pub(crate) fn tells_core_types(&self, events: &[EventDesc]) -> bool {
        let has_cpus = events.iter().any(|event| event.attr.sample_type.contains(SampleType::CPU));
        self.recorded.iter().any(|(_, core_type)| core_type.is_some())
            || has_cpus && self.topology.iter().any(|(core_type, _)| core_type.has_cpus())
    }

    /// The place of a recorded event among the joined ones.
    pub(crate) fn place(&self, event: usize) -> Option<usize> {
        Some(self.recorded.get(event)?.0)
    }

    /// A thread that waits is on no core.
    #[inline]
    pub(crate) fn core_type_id(
        &self,
        event: usize,
        cpu: Option<Cpu>,
        state: ThreadState,
    ) -> Option<u32> {
        self.recorded.get(event)?.1.or_else(|| {
            let cpu = cpu.filter(|_| state == ThreadState::Running)?;
            self.topology.iter().find(|(core_type, _)| core_type.has(cpu)).map(|&(_, id)| id)
        })
    }
}

/// The core type that an event counts on, if it is bound to one.
fn bound_to(attr: &Attr, name: &EventName<'_>, listed: &[CoreType]) -> Option<String> {
    // A generic event names its PMU in the upper half of `config` (`PERF_PMU_TYPE_SHIFT`).
    let pmu = match attr.kind {
        Attr::TYPE_SOFTWARE | Attr::TYPE_TRACEPOINT | Attr::TYPE_BREAKPOINT => return None,
        _ if is_generic(attr) => Some((attr.config >> 32) as u32).filter(|&pmu| pmu != 0),
        kind => Some(kind),
    };
    let by_name = listed.iter().find(|it| Some(&*it.name) == name.pmu);
    let by_number = || listed.iter().find(|it| pmu.is_some() && it.pmu == pmu);
    if let Some(core_type) = by_name.or_else(by_number) {
        return Some(core_type.name.clone());
    }
    match (name.pmu, pmu.filter(|_| is_generic(attr))) {
        (Some(name), Some(_)) => Some(name.into()),
        (Some(name), None) if listed.is_empty() && CoreType::is_usual_name(name) => {
            Some(name.into())
        }
        (_, number) => number.map(|number| format!("pmu{number}")),
    }
}

fn is_generic(attr: &Attr) -> bool {
    matches!(attr.kind, Attr::TYPE_HARDWARE | Attr::TYPE_HW_CACHE)
}

/// What twins share. Their encodings may differ, and so may the precision that `:P` reaches.
fn identity(attr: &Attr, name: &EventName<'_>) -> (String, u64, bool) {
    let is_precise = attr.precise_ip() > 0 || name.modifiers.contains(['p', 'P']);
    (name.counted(), (attr.flags & LEVELS).bits(), is_precise)
}

/// `name=` can give two events one name. Only generic events show that.
fn may_count_alike(a: &Attr, b: &Attr) -> bool {
    !(is_generic(a) && is_generic(b)) || (a.kind, a.config as u32) == (b.kind, b.config as u32)
}
