//! Narrows a profile to some of its samples, and reshapes their stacks.

mod selection;

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use sampan_data::{Cpu, Pid, ThreadState, Tid};

pub use self::selection::Selection;
use super::events::choose_core_types;
use super::pattern::matches;
use super::time::Ranges;
use crate::model::samples::{Aggregate, Context, Row, SampleSum};
use crate::model::trie::{ROOT, Trie};
use crate::{Cost, Error, Module, ModuleKind, Profile, Thread};

/// Which samples [`Profile::filter`] keeps, and how it reshapes their stacks.
///
/// Calling a method twice widens the choice: `cpu(0).cpu(1)` keeps both. Different methods all apply.
///
/// In names, `*` stands for any text. A C++ or Rust function can also be named without its parameters, its generic
/// arguments and the start of its path: `get` finds `ns::Map<int>::get(int)` unless a function is called just `get`.
/// Likewise `Parser.feed` and `feed` find `Parser.feed (parser.py)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Query {
    event: Option<String>,
    pids: Vec<Pid>,
    process_names: Vec<String>,
    tids: Vec<Tid>,
    thread_names: Vec<String>,
    cpus: Vec<Cpu>,
    core_types: Vec<String>,
    times: Vec<(Bound<Duration>, Bound<Duration>)>,
    modules: Vec<String>,
    states: Vec<ThreadState>,
    labels: Vec<String>,
    focus: Vec<String>,
    exclude: Vec<String>,
    hide: Vec<String>,
    fold_recursion: bool,
}

impl Query {
    /// A query that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes this the profile's [event](Profile::event). `cycles` also finds `cycles:u` and `cpu/cycles/`.
    ///
    /// On a hybrid CPU, `cycles` is of all core types, and `cpu_core/cycles/` keeps only the samples of that one.
    pub fn event(mut self, name: impl Into<String>) -> Self {
        self.event = Some(name.into());
        self
    }

    /// Keeps this process.
    pub fn process(mut self, pid: impl Into<Pid>) -> Self {
        self.pids.push(pid.into());
        self
    }

    /// Keeps the processes with this command line or program name.
    pub fn process_named(mut self, name: impl Into<String>) -> Self {
        self.process_names.push(name.into());
        self
    }

    /// Keeps this thread.
    pub fn thread(mut self, tid: impl Into<Tid>) -> Self {
        self.tids.push(tid.into());
        self
    }

    /// Keeps the threads with this name.
    pub fn thread_named(mut self, name: impl Into<String>) -> Self {
        self.thread_names.push(name.into());
        self
    }

    /// Keeps what ran on this CPU. The profile must have [single samples](Profile::samples).
    pub fn cpu(mut self, cpu: impl Into<Cpu>) -> Self {
        self.cpus.push(cpu.into());
        self
    }

    /// Keeps what ran on this [kind of core](crate::Stack::core_type) of a hybrid CPU. The end of a name will do:
    /// `atom` finds `cpu_atom`, and `a55` finds `armv8_cortex_a55`.
    pub fn core_type(mut self, name: impl Into<String>) -> Self {
        self.core_types.push(name.into());
        self
    }

    /// Keeps this span, counted from [`Profile::start_time`]. The profile must have [single samples](Profile::samples).
    ///
    /// A wait counts with the part of it that lies within the span.
    pub fn time(mut self, range: impl RangeBounds<Duration>) -> Self {
        self.times.push((range.start_bound().cloned(), range.end_bound().cloned()));
        self
    }

    /// Keeps the samples taken in the module with this name or path. `kernel` stands for all kernel code.
    pub fn module(mut self, name: impl Into<String>) -> Self {
        self.modules.push(name.into());
        self
    }

    /// Keeps the time spent in this state.
    pub fn state(mut self, state: ThreadState) -> Self {
        self.states.push(state);
        self
    }

    /// Keeps the samples in the region with this label, and in the regions within it.
    pub fn label(mut self, path: impl Into<String>) -> Self {
        self.labels.push(path.into());
        self
    }

    /// Keeps the stacks that pass through this function.
    pub fn focus(mut self, function: impl Into<String>) -> Self {
        self.focus.push(function.into());
        self
    }

    /// Drops the stacks that pass through this function.
    pub fn exclude(mut self, function: impl Into<String>) -> Self {
        self.exclude.push(function.into());
        self
    }

    /// Removes this function from every stack. Its own cost goes to its caller.
    pub fn hide(mut self, function: impl Into<String>) -> Self {
        self.hide.push(function.into());
        self
    }

    /// Leaves each function on a stack once, by cutting out what lies between its calls: `a b c b d` becomes `a b d`.
    pub fn fold_recursion(mut self, fold: bool) -> Self {
        self.fold_recursion = fold;
        self
    }

    /// Whether the profile must have [single samples](Profile::samples).
    #[doc(hidden)]
    pub fn needs_samples(&self) -> bool {
        !self.cpus.is_empty() || !self.times.is_empty()
    }

    fn changes_no_stack(&self) -> bool {
        *self == Query { event: self.event.clone(), ..Query::default() }
    }

    fn keeps_thread(&self, thread: &Thread) -> bool {
        let program = thread.process.split(' ').next().unwrap_or_default();
        let names = [&thread.process, program, program.rsplit('/').next().unwrap_or_default()];
        let process = self.pids.is_empty() && self.process_names.is_empty()
            || self.pids.contains(&thread.pid)
            || self
                .process_names
                .iter()
                .any(|pattern| names.iter().any(|name| matches(pattern, name)));
        let itself = self.tids.is_empty() && self.thread_names.is_empty()
            || self.tids.contains(&thread.tid)
            || self.thread_names.iter().any(|pattern| matches(pattern, &thread.name));
        process && itself
    }

    fn names_module(&self, module: &Module) -> bool {
        self.modules.iter().any(|pattern| {
            matches(pattern, &module.name)
                || matches(pattern, &String::from_utf8_lossy(&module.path))
                || pattern == "kernel" && module.kind == ModuleKind::Kernel
        })
    }

    fn names_label(&self, label: &str) -> bool {
        let outer = label.match_indices('/').map(|(end, _)| &label[..end]);
        outer.chain([label]).any(|path| self.labels.iter().any(|pattern| matches(pattern, path)))
    }

    fn keeps_cpu(&self, cpu: Option<Cpu>) -> bool {
        self.cpus.is_empty() || cpu.is_some_and(|cpu| self.cpus.contains(&cpu))
    }
}

const NO_TIMES: &str = "the samples were recorded without their times; record again with times";
/// perf leaves `HEADER_HYBRID_TOPOLOGY` out of a pipe.
const NO_CORE_TYPES: &str =
    "the samples do not tell theirs; with perf, record with --sample-cpu, and into a file";
const NO_CPUS: &str =
    "the samples were recorded without their CPUs; with perf, record with --sample-cpu";

impl Profile {
    /// The part of this profile that the query asks for.
    ///
    /// # Errors
    ///
    /// If the query names an event, or focuses on a function, that the profile does not have; or if it filters by time,
    /// CPU or core type and the profile does not know them.
    pub fn filter(&self, query: &Query) -> Result<Profile, Error> {
        let part = query.event.as_ref().map(|name| self.find_event(name)).transpose()?;
        let names_part = matches!(part, Some((_, Some(_))));
        if self.withheld.is_empty() || query.changes_no_stack() && !names_part {
            return self.filter_whole(query);
        }
        let mut result = self.with_unsampled().filter_whole(query)?;
        result.withhold_if_minor();
        Ok(result)
    }

    fn filter_whole(&self, query: &Query) -> Result<Profile, Error> {
        let mut result = self.clone();
        let mut part = None;
        if let Some(name) = &query.event {
            (result.selected, part) = self.find_event(name)?;
        }
        if query.changes_no_stack() && part.is_none() {
            return Ok(result);
        }
        self.check_rows_for(query)?;
        let unmeasured = result.check_states(&query.states)?;
        result.facts.warnings.extend(unmeasured);
        let mut contexts = self.kept_contexts(query)?;
        let is_untyped = |entry: &SampleSum| entry.context.core_type.is_none();
        if !query.core_types.is_empty()
            && result.total().samples > 0
            && result.selected_entries().all(is_untyped)
        {
            return Err(crate::error::cannot_filter("core type", NO_CORE_TYPES));
        }
        if let Some(part) = part {
            let core_type = self.catalog.core_types.find(&part.core_type);
            for context in &mut contexts {
                context.take_if(|it| {
                    it.event as usize == result.selected && it.core_type != core_type
                });
            }
            let event = &mut result.events[result.selected];
            (event.name, event.time, event.parts) =
                (part.name.clone(), part.time, vec![part.clone()]);
        }
        if query.fold_recursion || !query.hide.is_empty() {
            result.stacks = Arc::new(self.reshape(query, contexts.iter_mut().flatten()));
        }

        let mut aggregate = Aggregate::default();
        let rows = self.table.iter().flat_map(|table| table.iter());
        let rows: Vec<_> = if query.needs_samples() {
            let mut moved = vec![None; contexts.len()];
            let (ranges, mut kept) = (Ranges::new(&query.times), Vec::new());
            for row in rows.filter(|row| query.keeps_cpu(row.cpu())) {
                let Some(context) = contexts[row.entry as usize] else { continue };
                let span = self.span(row);
                for part in ranges.clip(span.clone(), self.start_time) {
                    let period = if span.is_empty() { row.period } else { part.end - part.start };
                    let entry = *moved[row.entry as usize]
                        .get_or_insert_with(|| aggregate.add(context, Cost::default()));
                    let samples = (!context.unsampled).into();
                    aggregate.entries[entry as usize].cost += Cost::new(samples, period);
                    kept.push(Row::new(part.end, period, entry, row.cpu()));
                }
            }
            kept
        } else {
            let entries = contexts.iter().zip(self.entries.iter());
            let moved: Vec<_> = entries
                .map(|(context, entry)| Some(aggregate.add((*context)?, entry.cost)))
                .collect();
            rows.filter_map(|row| Some(row.in_entry(moved[row.entry as usize]?))).collect()
        };
        result.set_samples(aggregate.entries, self.table.is_some().then_some(rows));
        Ok(result)
    }

    fn check_rows_for(&self, query: &Query) -> Result<(), Error> {
        let (by_time, by_cpu) = (!query.times.is_empty(), !query.cpus.is_empty());
        let (what, why) = match self.table.as_deref() {
            _ if self.entries.is_empty() => return Ok(()),
            None if by_time || by_cpu => (
                if by_time { "time" } else { "CPU" },
                "the profile holds only sums; use a perf.data recording, and keep its single samples",
            ),
            Some(rows) if by_time && rows.iter().all(|row| row.time == 0) => ("time", NO_TIMES),
            Some(rows) if by_cpu && rows.iter().all(|row| row.cpu().is_none()) => ("CPU", NO_CPUS),
            _ => return Ok(()),
        };
        Err(crate::error::cannot_filter(what, why))
    }

    /// For each entry, its context if the query keeps it.
    fn kept_contexts(&self, query: &Query) -> Result<Vec<Option<Context>>, Error> {
        let catalog = &*self.catalog;
        let threads: Vec<_> =
            catalog.threads.items().iter().map(|thread| query.keeps_thread(thread)).collect();
        let modules: Vec<_> =
            catalog.modules.items().iter().map(|module| query.names_module(module)).collect();
        let labels: Vec<_> =
            catalog.labels.items().iter().map(|label| query.names_label(label)).collect();
        let core_types = choose_core_types(catalog.core_types.items(), &query.core_types)?;
        let focus = query.focus.iter().map(|pattern| self.require_functions(pattern));
        let focus = self.stacks_through(&focus.collect::<Result<Vec<_>, _>>()?);
        let exclude: Vec<_> =
            query.exclude.iter().map(|pattern| self.match_functions(pattern)).collect();
        let exclude = self.stacks_through(&exclude);

        let keeps = |context: &Context| {
            let module =
                || self.stacks.walk(context.stack).next().map(|frame| catalog.frames[frame].module);
            threads[context.thread as usize]
                && (query.states.is_empty() || query.states.contains(&context.state))
                && (query.core_types.is_empty()
                    || context.core_type.is_some_and(|id| core_types[id as usize]))
                && (query.labels.is_empty()
                    || context.label.is_some_and(|label| labels[label as usize]))
                && (query.modules.is_empty()
                    || module().is_some_and(|module| modules[module as usize]))
                && focus.as_ref().is_none_or(|through| through[context.stack as usize])
                && exclude.as_ref().is_none_or(|through| !through[context.stack as usize])
        };
        Ok(self.entries.iter().map(|entry| Some(entry.context).filter(keeps)).collect())
    }

    /// For each stack, whether it holds a function from any of the sets. `None` if there are no sets.
    fn stacks_through(&self, sets: &[Vec<bool>]) -> Option<Vec<bool>> {
        if sets.is_empty() {
            return None;
        }
        let frames = self.map_frames(|frame| sets.iter().any(|set| set[frame.function as usize]));
        Some(self.stacks.translate(false, |outer, frame| outer || frames[frame as usize]))
    }

    /// Hides functions and folds recursion in the contexts' stacks, which then refer to the returned trie.
    fn reshape<'a>(&self, query: &Query, contexts: impl Iterator<Item = &'a mut Context>) -> Trie {
        let hidden: Vec<_> =
            query.hide.iter().map(|pattern| self.match_functions(pattern)).collect();
        let functions = self.map_frames(|frame| frame.function as usize);
        let mut stacks = Trie::default();
        let (mut old, mut new) = (Vec::new(), Vec::<u32>::new());
        // Where each function was last put in `new`. Checking that it is still there spares clearing this.
        let mut depths = vec![0; self.catalog.functions.items().len()];
        for context in contexts {
            old.extend(self.stacks.walk(context.stack));
            while let Some(frame) = old.pop() {
                let function = functions[frame as usize];
                if hidden.iter().any(|set| set[function]) {
                    continue;
                }
                let depth = depths[function];
                if query.fold_recursion
                    && new.get(depth).is_some_and(|&outer| functions[outer as usize] == function)
                {
                    new.truncate(depth);
                }
                depths[function] = new.len();
                new.push(frame);
            }
            context.stack = new.drain(..).fold(ROOT, |stack, frame| stacks.push(stack, frame));
        }
        stacks
    }
}
