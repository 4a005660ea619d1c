//! On a hybrid CPU an event is recorded once for each core type, as `cpu_core/cycles/` and `cpu_atom/cycles/`. This
//! finds the recorded events that a profile joins into one.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, CoreType, Cpu, EventDesc, SampleType, ThreadState};

use super::catalog::Part;
use super::event_name::EventName;
use super::interner::Interner;

/// Events are joined only if these `exclude_*` flags are equal.
const LEVELS: AttrFlags = AttrFlags::EXCLUDE_USER
    .union(AttrFlags::EXCLUDE_KERNEL)
    .union(AttrFlags::EXCLUDE_HV)
    .union(AttrFlags::EXCLUDE_HOST)
    .union(AttrFlags::EXCLUDE_IDLE);
/// An event is compared with at most this many earlier ones, and a joined event has at most this many parts.
const MOST_CANDIDATES: usize = 16;

/// Which of a recording's events are one, and which core type each sample is of.
#[derive(Clone, Debug, Default)]
pub struct HybridEvents {
    /// For each recorded event: its index in `joined`, and the core type that it is bound to.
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

impl HybridEvents {
    /// Looks at a recording's events, and at the core types that it lists.
    pub fn new(events: &[EventDesc], listed: &[CoreType]) -> Self {
        let mut hybrid = Self::default();
        for core_type in listed {
            let id = hybrid.core_types.intern_borrowed(&*core_type.name);
            hybrid.topology.push((core_type.clone(), id));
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
            let mut joined_index = hybrid.joined.len();
            let alone =
                Joined { name: event.name.as_str().into(), parts: Vec::new(), first: index };
            let Some(core_type) = types[index].as_deref().filter(|_| is_hybrid) else {
                hybrid.recorded.push((joined_index, None));
                hybrid.joined.push(alone);
                continue;
            };
            let part = Part {
                name: alone.name.clone(),
                core_type: core_type.into(),
                time: Default::default(),
            };
            let alike = candidates.entry(identity(&event.attr, name)).or_default();
            let open = alike[alike.len().saturating_sub(MOST_CANDIDATES)..].iter().filter(|&&at| {
                let Joined { parts, first, .. } = &hybrid.joined[at];
                parts.len() < MOST_CANDIDATES
                    && parts.iter().all(|other| other.core_type != part.core_type)
                    && may_count_alike(&events[*first].attr, &event.attr)
            });
            let differences = |&&at: &&usize| {
                let other = &names[hybrid.joined[at].first];
                (!other.has_modifiers_of(name), other.terms != name.terms)
            };
            if let Some(&at) = open.min_by_key(differences) {
                joined_index = at;
                let joined = &mut hybrid.joined[at];
                let common = &mut shared[joined.first];
                common.keep_common_terms(name);
                // perf leaves a group's modifiers out of its members' names.
                if name.modifiers.len() > common.modifiers.len() {
                    common.modifiers.clone_from(&name.modifiers);
                }
                joined.name = common.without_pmu().into();
            } else {
                alike.push(joined_index);
                hybrid.joined.push(alone);
            }
            hybrid.joined[joined_index].parts.push(part);
            hybrid
                .recorded
                .push((joined_index, Some(hybrid.core_types.intern_borrowed(core_type))));
        }
        hybrid
    }

    /// The name of the joined event that a recorded event is part of.
    pub fn name(&self, event: usize) -> Option<&str> {
        Some(&self.joined[self.joined_index(event)?].name)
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

    /// The index of a recorded event among the joined ones.
    pub(crate) fn joined_index(&self, event: usize) -> Option<usize> {
        Some(self.recorded.get(event)?.0)
    }

    /// The core type of a sample's event, or else of its CPU. A sample of a thread that is off the CPU has none.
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

/// What events must share to be joined. `attr.config` may differ, and so may the `precise_ip` that `:P` reaches.
fn identity(attr: &Attr, name: &EventName<'_>) -> (String, u64, bool) {
    let is_precise = attr.precise_ip() > 0 || name.modifiers.contains(['p', 'P']);
    (name.counted(), (attr.flags & LEVELS).bits(), is_precise)
}

/// `name=` can give two different events one name. Only for generic events can `attr.config` reveal that.
fn may_count_alike(a: &Attr, b: &Attr) -> bool {
    !(is_generic(a) && is_generic(b)) || (a.kind, a.config as u32) == (b.kind, b.config as u32)
}
