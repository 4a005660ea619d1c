//! The sampled addresses in one process's generated code, and when each gets its name or loses it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use sampan_data::{Mmap, NamedAddress, Names, Pid, Record, Stamp};

use super::fingerprint::{CodeReader, Fingerprint};
use crate::analysis::{Analysis, Module, Origin, plain_name};
use crate::clock;
use crate::record::map_watcher::MapWatcher;
use crate::symbolize::{JitMap, JitNames, Retraction};

/// How long after its mapping has gone a name can be taken back.
const RETRACTABLE_NS: u64 = 5_000_000_000;
/// Each waiting address adds this to the time between two readings of their code, which keeps those cheap.
const REREAD_NS: u64 = 250_000;

/// A sampled address, with the index of its module.
type Key = (u64, usize);
type Answer = (Arc<Module>, NamedAddress);

/// The module of an address, and a time by which the address had been sampled there.
struct Asked {
    module: Arc<Module>,
    time: u64,
}

#[derive(Default)]
pub(super) struct Followed {
    /// `None` in a forked child, until it maps or runs generated code.
    pub(super) map: Option<JitMap>,
    pub(super) names: JitNames,
    /// Whether the records in time order have reached it. Until then a fork may still give it its parent's names.
    pub(super) has_begun: bool,
    pub(super) searched_at: u64,
    /// How many of its names have been passed on to the binaries that they lie in.
    pub(super) passed_on: usize,
    /// The generations of its names and of its mappings when those were last counted.
    pub(super) counted_at: [u64; 2],
    pub(super) exited_at: Option<u64>,
    /// The times of the samples that have arrived and are yet to be taken in, if it has a map.
    pub(super) coming: BTreeSet<u64>,
    /// The addresses that were sampled before their line was written, since the last were asked for.
    pub(super) ran_early: FxHashSet<u64>,
    /// Addresses that had no line when they were sampled. Some runtimes write their map only as they exit.
    waiting: BTreeMap<Key, (Asked, Option<Fingerprint>)>,
    /// The time by which the first of their lines was written, if any has been.
    settles_at: Option<u64>,
    /// Addresses that have a name, which a later line may discredit.
    named: BTreeMap<Key, Asked>,
    code: CodeReader,
    reread_at: u64,
    /// Addresses at which other code was seen, each after the time of that reading, which is ahead of the samples.
    overwritten: Vec<(u64, u64)>,
}

impl Followed {
    pub(super) fn search(&mut self, watcher: &mut Option<MapWatcher>) {
        if let Some(map) = &mut self.map
            && map.search()
            && let Some((watcher, file)) = watcher.as_mut().zip(map.file())
        {
            watcher.watch(file);
        }
    }

    /// Takes in the new lines. If the process `has_ended`, the last one needs no line ending.
    pub(super) fn read(
        &mut self,
        has_ended: bool,
        watcher: &mut Option<MapWatcher>,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        let Self { map: Some(map), names, waiting, named, settles_at, .. } = self else { return };
        let (mut retractions, reuses) = (Vec::new(), names.reuses());
        if !map.read(names, has_ended, &mut retractions) {
            return;
        }
        if let Some((watcher, file)) = watcher.as_mut().zip(map.file())
            && names.reuses() != reuses
        {
            watcher.watch(file);
        }
        let mut answers = Vec::new();
        for Retraction { addresses, since } in retractions {
            let keys = (addresses.start, 0)..(addresses.end, 0);
            let discredited = named.extract_if(keys, |_, asked| asked.time >= since);
            answers.extend(discredited.map(|(key, asked)| (asked.module, plain_name(key.0, None))));
        }
        for (&(address, _), (asked, _)) in waiting.iter() {
            names.note_run(address, asked.time);
            *settles_at = earlier(*settles_at, names.written_by(address));
        }
        tell(answers, analysis, out);
    }

    /// Names addresses that were first sampled in `module` by `now`, or has them wait for their lines.
    pub(super) fn ask(
        &mut self,
        pid: Pid,
        (module, addresses): (Arc<Module>, Vec<u64>),
        now: u64,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        let mut answers = Vec::new();
        for address in addresses {
            let (key, asked) =
                ((address, module.index), Asked { module: module.clone(), time: now });
            let written_by = self.names.written_by(address);
            let name = match module.only_name.get() {
                Some(only) => only.name.as_deref(),
                None if written_by.is_some() && !self.ran_early.contains(&address) => {
                    self.names.only_name(address).map(|(_, name)| name)
                }
                None => {
                    self.settles_at = earlier(self.settles_at, written_by);
                    self.waiting
                        .entry(key)
                        .or_insert_with(|| (asked, self.code.read(pid, address)));
                    continue;
                }
            };
            self.named.extend(name.map(|_| (key, asked)));
            answers.push((module.clone(), plain_name(address, name)));
        }
        tell(answers, analysis, out);
    }

    /// Names the waiting addresses whose lines were written by `now`. Only then is it known whether another mapping
    /// had taken their place, whose code the line would be for.
    pub(super) fn settle(
        &mut self,
        pid: Pid,
        now: u64,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        if self.settles_at.take_if(|time| *time <= now).is_none() {
            return;
        }
        let Self { names, waiting, named, settles_at, .. } = self;
        let mut answers = Vec::new();
        for (key, (asked, _)) in waiting.extract_if(.., |key, _| {
            let written_by = names.written_by(key.0);
            *settles_at = earlier(*settles_at, written_by.filter(|&time| time > now));
            written_by.is_some_and(|time| time <= now)
        }) {
            let function =
                names.only_name(key.0).filter(|_| is_in_place(pid, key.0, &asked, analysis));
            answers.push((asked.module.clone(), plain_name(key.0, function.map(|(_, name)| name))));
            named.extend(function.map(|_| (key, asked)));
        }
        tell(answers, analysis, out);
    }

    /// Gives the new code at overwritten addresses a mapping of its own, so that its samples wait for its line. Those
    /// from before it was seen may be the old code's.
    pub(super) fn map_overwritten(
        &mut self,
        pid: Pid,
        now: u64,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        for (_, address) in self.overwritten.extract_if(.., |&mut (seen_at, _)| seen_at <= now) {
            // After a new mapping, its samples wait or have their name already.
            let keys = (address, 0)..=(address, usize::MAX);
            let is_generated = analysis
                .region(pid, address)
                .is_some_and(|region| matches!(region.content.origin, Origin::Generated { .. }));
            if is_generated
                && self.waiting.range(keys.clone()).next().is_none()
                && self.named.range(keys).next().is_none()
            {
                let mut mmap = Mmap::new(pid, address, 1, address, "//anon");
                mmap.stamp = Stamp::at(now);
                analysis.add_mapping(&mut mmap, None);
                out.push(mmap.into());
            }
        }
    }

    /// Names what it can, as the program has ended, and leaves the rest without a name for good.
    pub(super) fn give_up(
        &mut self,
        pid: Pid,
        now: u64,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        self.settle(pid, now, analysis, out);
        (self.named, self.code, self.overwritten) = Default::default();
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        let answers = waiting.map(|(key, (asked, _))| (asked.module, plain_name(key.0, None)));
        tell(answers.collect(), analysis, out);
    }

    /// Lets go of the addresses whose code is gone. A later line there would be that of other code.
    pub(super) fn tidy(
        &mut self,
        pid: Pid,
        now: u64,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        self.named.retain(|&(address, index), asked| {
            now.saturating_sub(asked.time) < RETRACTABLE_NS
                || analysis.region(pid, address).is_some_and(|region| region.content.index == index)
        });
        let gone = self
            .waiting
            .extract_if(.., |key, (asked, _)| !is_in_place(pid, key.0, asked, analysis));
        let mut gone: Vec<_> = gone.collect();
        if now.saturating_sub(self.reread_at) >= REREAD_NS * self.waiting.len() as u64 {
            self.reread_at = now;
            let replaced = self.waiting.extract_if(.., |key, (_, before)| {
                before.is_some_and(|before| {
                    self.code.read(pid, key.0).is_some_and(|now| now.is_of_other_code_than(&before))
                })
            });
            let first = gone.len();
            gone.extend(replaced);
            let seen_at = clock::now();
            self.overwritten
                .extend(gone[first..].iter().map(|&((address, _), _)| (seen_at, address)));
        }
        let answers =
            gone.into_iter().map(|(key, (asked, _))| (asked.module, plain_name(key.0, None)));
        tell(answers.collect(), analysis, out);
    }

    /// How many addresses it holds.
    #[cfg(test)]
    pub(super) fn held(&self) -> usize {
        self.waiting.len() + self.named.len()
    }
}

/// Whether the mapping in which `address` was sampled is still there, or was until its process ended.
fn is_in_place(pid: Pid, address: u64, asked: &Asked, analysis: &Analysis) -> bool {
    match analysis.region(pid, address).map(|region| &region.content) {
        Some(module) => {
            module.index == asked.module.index || analysis.has_grown_into(&asked.module, module)
        }
        None => analysis.regions(pid).next().is_none(),
    }
}

fn earlier(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

fn tell(mut answers: Vec<Answer>, analysis: &mut Analysis, out: &mut Vec<Record>) {
    answers.sort_by_key(|(module, named)| (module.index, named.offset));
    for of_module in answers.chunk_by(|a, b| a.0.index == b.0.index) {
        let addresses = of_module.iter().map(|(_, named)| named.clone()).collect();
        let mut record = Names::new(of_module[0].0.key.clone(), addresses).into();
        analysis.add(&mut record);
        out.push(record);
    }
}
