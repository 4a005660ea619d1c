//! Applies a query to samples one by one, as they are read.

use std::sync::Arc;

use sampan_data::{EventDesc, Sample, SampleType, ThreadState};

use super::{NO_CORE_TYPES, NO_CPUS, NO_TIMES, Query};
use crate::error::cannot_filter;
use crate::query::events::{choose_core_types, find_event};
use crate::query::time::{Ranges, times_waits};
use crate::{Error, HybridEvents, Module, ModuleKind, Thread};

/// A [`Query`] that judges samples one by one, as they are read.
#[derive(Debug)]
pub struct Selection {
    query: Query,
    hybrid: HybridEvents,
    /// The index of the chosen event among the joined ones, and its name.
    event: Option<(usize, Arc<str>)>,
    /// The core type that the event's name chose.
    part: Option<Arc<str>>,
    core_types: Vec<bool>,
    ranges: Ranges,
    /// For each event, whether it times waits.
    clocks: Vec<bool>,
    /// When the first sample began.
    start: Option<u64>,
}

impl Selection {
    /// Applies `query` to a recording of these events.
    ///
    /// # Errors
    ///
    /// If the query needs whole stacks, or what was not recorded.
    pub fn new(query: &Query, events: &[EventDesc], hybrid: &HybridEvents) -> Result<Self, Error> {
        let core_types = choose_core_types(hybrid.core_types.items(), &query.core_types)?;
        let lacks = |field| !events.iter().any(|event| event.attr.sample_type.contains(field));
        let by_stack = [&query.focus, &query.exclude, &query.hide, &query.labels];
        if query.fold_recursion || by_stack.iter().any(|list| !list.is_empty()) {
            let why = "that needs a report on stacks, such as --format folded";
            return Err(cannot_filter("function or region", why));
        } else if !query.times.is_empty() && lacks(SampleType::TIME) {
            return Err(cannot_filter("time", NO_TIMES));
        } else if !query.cpus.is_empty() && lacks(SampleType::CPU) {
            return Err(cannot_filter("CPU", NO_CPUS));
        } else if !query.core_types.is_empty() && !hybrid.tells_core_types(events) {
            return Err(cannot_filter("core type", NO_CORE_TYPES));
        }
        let names = hybrid.joined.iter().map(|event| (&*event.name, &event.parts[..]));
        let found = query.event.as_ref().map(|name| find_event(names, name)).transpose()?;
        let event = found.map(|(at, part)| {
            (at, part.map_or(&hybrid.joined[at].name, |part| &part.name).clone())
        });
        let part = found.and_then(|(_, part)| Some(part?.core_type.clone()));
        let clocks = events.iter().map(|it| times_waits(&it.name, it.attr.is_clock())).collect();
        let ranges = Ranges::new(&query.times);
        let (query, hybrid) = (query.clone(), hybrid.clone());
        Ok(Self { query, hybrid, event, part, core_types, ranges, clocks, start: None })
    }

    /// The name of the event that the query chose.
    pub fn event(&self) -> Option<&str> {
        self.event.as_ref().map(|(_, name)| &**name)
    }

    /// Whether a sample passes. `names` are its thread's and its process's, and `module` is where it was taken.
    ///
    /// A wait is cut to its part within the query's span of time.
    pub fn keeps(
        &mut self,
        sample: &mut Sample,
        names: [&[u8]; 2],
        module: (&[u8], ModuleKind),
    ) -> bool {
        let (query, time) = (&self.query, sample.time.unwrap_or(0));
        let is_wait =
            sample.state != ThreadState::Running && self.clocks.get(sample.event) == Some(&true);
        let span = time.saturating_sub(if is_wait { sample.period } else { 0 })..time;
        let parts = self.ranges.clip(span.clone(), *self.start.get_or_insert(span.start));
        let parts = parts.map(|part| (part.end, part.end - part.start));
        let Some((end, length)) = parts.reduce(|(_, sum), (end, length)| (end, sum + length))
        else {
            return false;
        };
        if !span.is_empty() {
            (sample.time, sample.period) = (Some(end), length);
        }
        let core_type = self.hybrid.core_type_id(sample.event, sample.cpu, sample.state);
        query.keeps_cpu(sample.cpu)
            && self
                .event
                .as_ref()
                .is_none_or(|it| Some(it.0) == self.hybrid.joined_index(sample.event))
            && self.part.as_deref().is_none_or(|it| Some(it) == self.hybrid.core_type(sample))
            && (query.core_types.is_empty()
                || core_type.is_some_and(|id| self.core_types[id as usize]))
            && query.keeps_thread(&Thread::new(sample.pid, sample.tid, names[0], names[1]))
            && (query.states.is_empty() || query.states.contains(&sample.state))
            && (query.modules.is_empty()
                || query.names_module(&Module::new(module.0, None, module.1)))
    }
}
