//! Keeps a builder that runs for long from growing with code that has gone and threads that have ended.

use std::cmp::Reverse;
use std::mem;

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Tid};

use super::{FrameName, LocationId, ProfileBuilder};
use crate::model::catalog::{ModuleKind, Thread};
use crate::model::cost::Cost;
use crate::model::samples::Context;
use crate::model::trie::ROOT;

/// What the lightest generated functions are called once their code has gone.
const OTHER_CODE: &str = "[other generated code]";

impl ProfileBuilder {
    /// How many threads there are.
    pub fn threads(&self) -> usize {
        self.catalog.threads.items().len()
    }

    /// How many modules there are.
    pub fn modules(&self) -> usize {
        self.catalog.modules.items().len()
    }

    /// How many stacks there are, in all their threads. The time that [`compact`](Self::compact) takes follows this.
    pub fn entries(&self) -> usize {
        self.aggregate.entries.len()
    }

    /// After [`forget_locations`](Self::forget_locations): makes every [`ModuleId`](super::ModuleId) invalid.
    pub fn forget_modules(&mut self) {
        self.catalog.modules = Default::default();
    }

    /// Has [`compact`](Self::compact) treat as generated code those `orphans` that are in a language's function which
    /// `is_gone`, by their offset.
    pub fn forget_functions(&mut self, orphans: &[LocationId], is_gone: impl Fn(u64) -> bool) {
        for &LocationId(id) in orphans {
            let location = &mut self.locations[id as usize];
            let kind = self.catalog.modules[location.module].kind;
            if kind == ModuleKind::Runtime && is_gone(location.offset) {
                (location.offset, location.address) = (0, None);
            }
        }
    }

    /// Sums what is gone and need no longer be told apart.
    ///
    /// `orphans` are locations that will get no more samples or names. Those that read alike become one, which stays in
    /// the list. Of the generated functions among them, and of the threads that have ended, the `kept` heaviest stay as
    /// they are. The other functions become one, and the other threads one for each name, without ids.
    ///
    /// **Every [`StackId`](super::StackId) and [`ThreadId`](super::ThreadId) becomes invalid.** A builder that keeps
    /// each sample stays as it is.
    pub fn compact(
        &mut self,
        orphans: &mut Vec<LocationId>,
        kept: usize,
        has_ended: impl Fn(Pid, Tid) -> bool,
    ) {
        if self.table.is_some() {
            return orphans.clear();
        }
        self.rename_light_generated_code(orphans, kept);
        let locations = self.merge_locations(orphans);
        let threads = self.merge_threads(kept, has_ended);
        let stacks = mem::take(&mut self.stacks).translate(ROOT, |parent, location| {
            self.stacks.push(parent, locations.get(&location).copied().unwrap_or(location))
        });
        for entry in mem::take(&mut self.aggregate).entries {
            let Context { thread, stack, .. } = entry.context;
            let (thread, stack) = (threads[thread as usize], stacks[stack as usize]);
            self.aggregate.add(Context { thread, stack, ..entry.context }, entry.cost);
        }
        let old_names = mem::take(&mut self.names);
        for location in &mut self.locations {
            let start = self.names.len() as u32;
            self.names
                .extend(&old_names[location.names.start as usize..location.names.end as usize]);
            location.names = start..self.names.len() as u32;
        }
        let functions = mem::take(&mut self.catalog.functions);
        let files = mem::take(&mut self.catalog.files);
        for name in &mut self.names {
            name.function = self.catalog.functions.intern(functions[name.function].clone());
            for file in name.file.iter_mut().chain(name.definition.as_mut().map(|it| &mut it.0)) {
                *file = self.catalog.files.intern(files[*file].clone());
            }
        }
    }

    fn rename_light_generated_code(&mut self, orphans: &[LocationId], kept: usize) {
        let function_at = |&LocationId(id): &LocationId| {
            let location = &self.locations[id as usize];
            let kind = self.catalog.modules[location.module].kind;
            let is_generated =
                kind == ModuleKind::Jit || kind == ModuleKind::Runtime && location.offset == 0;
            (is_generated && !location.names.is_empty())
                .then(|| (id, self.names[location.names.start as usize].function))
        };
        let functions: FxHashMap<_, _> = orphans.iter().filter_map(function_at).collect();
        let mut costs: FxHashMap<_, _> =
            functions.values().map(|&id| (id, Cost::default())).collect();
        if costs.len() <= kept {
            return;
        }
        for entry in &self.aggregate.entries {
            for function in
                self.stacks.walk(entry.context.stack).filter_map(|id| functions.get(&id))
            {
                costs.entry(*function).and_modify(|cost| *cost += entry.cost);
            }
        }
        let mut ranked: Vec<_> =
            costs.iter().map(|(&id, cost)| (Reverse(cost.rank()), id)).collect();
        crate::stable_sort::by(&mut ranked, Ord::cmp);
        ranked.iter().take(kept).for_each(|(_, id)| _ = costs.remove(id));
        for (&id, _) in functions.iter().filter(|(_, function)| costs.contains_key(function)) {
            self.name_location(LocationId(id), None, [FrameName::new(OTHER_CODE)]);
        }
    }

    /// Gives the location that takes the place of each one that is now vacant.
    fn merge_locations(&mut self, orphans: &mut Vec<LocationId>) -> FxHashMap<u32, u32> {
        let (mut firsts, mut merged) = (FxHashMap::default(), FxHashMap::default());
        orphans.retain(|&LocationId(id)| {
            let location = &mut self.locations[id as usize];
            // The address of generated code means nothing once the code has gone.
            if self.catalog.modules[location.module].kind == ModuleKind::Jit {
                (location.offset, location.address) = (0, None);
            }
            let names = &self.names[location.names.start as usize..location.names.end as usize];
            let names: Vec<_> =
                names.iter().map(|name| (name.function, name.file, name.line)).collect();
            let first = *firsts.entry((location.module, location.offset, names)).or_insert(id);
            if first != id {
                location.names = 0..0;
                merged.insert(id, first);
                self.vacant_locations.push(id);
            }
            first == id
        });
        merged
    }

    /// Gives each thread's new number.
    fn merge_threads(&mut self, kept: usize, has_ended: impl Fn(Pid, Tid) -> bool) -> Vec<u32> {
        let old = mem::take(&mut self.catalog.threads);
        let mut costs = vec![Cost::default(); old.items().len()];
        for entry in &self.aggregate.entries {
            costs[entry.context.thread as usize] += entry.cost;
        }
        let mut threads = old.items().to_vec();
        let is_foldable =
            |thread: &Thread| thread.tid != Tid::NONE && has_ended(thread.pid, thread.tid);
        let mut ended: Vec<_> =
            (0..threads.len()).filter(|&id| is_foldable(&threads[id])).collect();
        crate::stable_sort::by_key(&mut ended, |&id| Reverse(costs[id].rank()));
        for &id in ended.iter().skip(kept) {
            let thread = &mut threads[id];
            thread.tid = Tid::NONE;
            if has_ended(thread.pid, thread.pid.main_thread()) {
                let name = thread.name.as_bytes();
                *thread = Thread::new(Pid::NONE, Tid::NONE, name, name);
            }
        }
        threads.into_iter().map(|thread| self.catalog.threads.intern(thread)).collect()
    }
}
