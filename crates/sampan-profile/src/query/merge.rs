//! Adds one profile to another.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use sampan_data::{Warning, warning};

use crate::model::catalog::{Catalog, FrameRow};
use crate::model::interner::Interner;
use crate::model::multiplexing::sum_of_times;
use crate::model::samples::{Aggregate, Context};
use crate::model::trie::ROOT;
use crate::{Cost, Facts, Profile};

impl Profile {
    /// Adds another profile, which may come from another run, build or machine.
    ///
    /// Events are matched by name, and functions by their own and their module's names. Single samples stay only if
    /// both profiles have them, and keep their times.
    pub fn merge(&mut self, other: &Profile) {
        if self.events.is_empty() && self.facts == Facts::default() {
            *self = other.clone();
            return;
        }
        if !self.withheld.is_empty() {
            *self = self.with_unsampled();
        }
        self.merge_whole(&other.with_unsampled());
        self.withhold_if_minor();
    }

    fn merge_whole(&mut self, other: &Profile) {
        let keep_rows = [&*self, other]
            .iter()
            .all(|profile| profile.table.is_some() || profile.entries.is_empty());
        let old_decimals: Vec<_> = self.events.iter().map(|event| event.decimals).collect();
        let events = self.adopt_events(other);
        let rebuilt = rebuilt_module(&self.catalog, &other.catalog);
        let catalog = Arc::make_mut(&mut self.catalog);
        let threads = adopt(&mut catalog.threads, &other.catalog.threads);
        let labels = adopt(&mut catalog.labels, &other.catalog.labels);
        let core_types = adopt(&mut catalog.core_types, &other.catalog.core_types);
        let frames = adopt_frames(catalog, &other.catalog);
        let own_stacks = Arc::make_mut(&mut self.stacks);
        let stacks = other
            .stacks
            .translate(ROOT, |parent, frame| own_stacks.push(parent, frames[frame as usize]));

        let rescale = |cost: Cost, event: u32, decimals: u32| {
            let factor = 10_u64.saturating_pow(self.events[event as usize].decimals - decimals);
            cost.times(factor)
        };
        let mut aggregate = Aggregate::default();
        for entry in self.entries.iter() {
            let event = entry.context.event;
            aggregate.add(entry.context, rescale(entry.cost, event, old_decimals[event as usize]));
        }
        let moved = other.entries.iter().map(|entry| {
            let old = entry.context;
            let context = Context {
                event: events[old.event as usize],
                thread: threads[old.thread as usize],
                stack: stacks[old.stack as usize],
                label: old.label.map(|label| labels[label as usize]),
                core_type: old.core_type.map(|id| core_types[id as usize]),
                ..old
            };
            let decimals = other.events[old.event as usize].decimals;
            aggregate.add(context, rescale(entry.cost, context.event, decimals))
        });
        let moved: Vec<_> = moved.collect();
        let mut rows = self.table.take().map(Arc::unwrap_or_clone);
        if let Some(more) = &other.table {
            let rows = rows.get_or_insert_default();
            rows.extend(more.iter().map(|row| row.in_entry(moved[row.entry as usize])));
        }

        if self.entries.is_empty() {
            self.start_time = other.start_time;
            self.selected =
                events.get(other.selected).map_or(self.selected, |&event| event as usize);
        } else if !other.entries.is_empty() {
            self.start_time = self.start_time.min(other.start_time);
        }
        self.set_samples(aggregate.entries, rows.filter(|_| keep_rows));
        self.sampled_time =
            self.sampled_time.zip(other.sampled_time).map(|(own, more)| own.saturating_add(more));
        self.facts.merge(&other.facts);
        self.warn_of_multiplexing();
        rebuilt.into_iter().for_each(|warning| warning.add_to(&mut self.facts.warnings));
    }

    /// For each of the other's events, its index here.
    fn adopt_events(&mut self, other: &Profile) -> Vec<u32> {
        let mut indices = Vec::new();
        for event in &other.events {
            let same = (self.events.iter().zip(0..)).find(|(own, index)| {
                own.name == event.name && own.unit == event.unit && !indices.contains(index)
            });
            let index = same.map_or(self.events.len() as u32, |(_, index)| index);
            match self.events.get_mut(index as usize) {
                Some(own) => {
                    own.decimals = own.decimals.max(event.decimals);
                    for part in &event.parts {
                        match own.parts.iter_mut().find(|it| it.core_type == part.core_type) {
                            Some(known) => known.time = sum_of_times(known.time, part.time),
                            None => own.parts.push(part.clone()),
                        }
                    }
                    own.add_time(event.time);
                    own.sampled_count = own.sampled_count.saturating_add(event.sampled_count);
                }
                None => self.events.push(event.clone()),
            }
            indices.push(index);
        }
        indices
    }
}

/// A warning if the two have different builds of a binary, whose functions may share no more than their names.
fn rebuilt_module(own: &Catalog, other: &Catalog) -> Option<Warning> {
    let builds = own.modules.items().iter().filter_map(|it| Some((&*it.name, it.build_id?)));
    let builds: FxHashSet<_> = builds.collect();
    let names: FxHashSet<_> = builds.iter().map(|&(name, _)| name).collect();
    let others = other.modules.items().iter().filter_map(|it| Some((&*it.name, it.build_id?)));
    let rebuilt = others.filter(|build| names.contains(build.0) && !builds.contains(build));
    let name = rebuilt.map(|(name, _)| name).min()?;
    Some(warning!(
        Inexact,
        "The merged recordings have different builds of {name}; functions of one name share a row, \
         although their code and lines may differ."
    ))
}

/// Interns all of `other`, and gives each item's new number.
fn adopt<T: Clone + Eq + std::hash::Hash>(own: &mut Interner<T>, other: &Interner<T>) -> Vec<u32> {
    other.items().iter().map(|item| own.intern(item.clone())).collect()
}

fn adopt_frames(own: &mut Catalog, other: &Catalog) -> Vec<u32> {
    let modules = adopt(&mut own.modules, &other.modules);
    let functions = adopt(&mut own.functions, &other.functions);
    let files = adopt(&mut own.files, &other.files);
    for (&function, &(file, line)) in &other.definitions {
        own.definitions.entry(functions[function as usize]).or_insert((files[file as usize], line));
    }
    let renumbered = other.frames.items().iter().map(|frame| FrameRow {
        module: modules[frame.module as usize],
        function: functions[frame.function as usize],
        file: frame.file.map(|file| files[file as usize]),
        ..*frame
    });
    renumbered.map(|frame| own.frames.intern(frame)).collect()
}

impl Facts {
    fn merge(&mut self, other: &Facts) {
        for (own, more) in [
            (&mut self.lost, other.lost),
            (&mut self.shed, other.shed),
            (&mut self.throttled, other.throttled),
            (&mut self.mmaps, other.mmaps),
            (&mut self.comms, other.comms),
            (&mut self.branch_entries, other.branch_entries),
            (&mut self.skipped, other.skipped),
        ] {
            *own = own.saturating_add(more);
        }
        for (own, more) in
            [(&mut self.duration, other.duration), (&mut self.cpu_time, other.cpu_time)]
        {
            *own = own.zip(more).map(|(own, more)| own.saturating_add(more));
        }
        self.cycles = self.cycles.zip(other.cycles).map(|(own, more)| own.saturating_add(more));
        self.finished &= other.finished;
        self.whole_machine |= other.whole_machine;
        self.untrusted_uid =
            sampan_files::merge_untrusted_uids(self.untrusted_uid, other.untrusted_uid);
        // What describes only one of the two no longer describes the whole.
        self.frequency.take_if(|own| Some(*own) != other.frequency);
        self.command.take_if(|own| Some(&*own) != other.command.as_ref());
        self.shared_title.take_if(|own| Some(&*own) != other.shared_title.as_ref());
        self.started = self.started.zip(other.started).map(|(own, more)| own.min(more));
        self.properties.retain(|property| other.properties.contains(property));
        other.warnings.iter().for_each(|warning| warning.clone().add_to(&mut self.warnings));
        self.set_stacks_shortened(self.stacks_shortened.saturating_add(other.stacks_shortened));
    }
}
