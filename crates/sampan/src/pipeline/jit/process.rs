//! The sampled addresses in one process's JIT code, and when each gets its name or loses it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use sampan_data::{NamedAddress, Pid, Record};

use super::fingerprint::{CodeReader, Fingerprint};
use super::watcher::PerfMapWatcher;
use crate::clock;
use crate::pipeline::processes::ProcessTable;
use crate::symbolize::{Module, PerfMapHistory, PerfMapReader, Request, Retraction, plain_name};

/// How long after its mapping has gone a name can be retracted.
const RETRACTABLE_NS: u64 = 5_000_000_000;
/// Each waiting address adds this to the time between two readings of their code, which keeps those cheap.
const REREAD_NS: u64 = 250_000;
/// Code that lies this close to overwritten code may have been overwritten with it.
const NEAR: u64 = 256;

/// A sampled address, with the index of its module.
pub(super) type Key = (u64, usize);
type Resolved = (Arc<Module>, NamedAddress);

/// The module of an address, and a time by which the address had been sampled there.
struct Sampled {
    module: Arc<Module>,
    time: u64,
}

#[derive(Default)]
pub(super) struct JitProcess {
    /// `None` in a forked child, until it maps or runs JIT code.
    pub(super) map: Option<PerfMapReader>,
    pub(super) names: PerfMapHistory,
    /// Whether the records in time order have reached it. Until then a fork may still give it its parent's names.
    pub(super) has_begun: bool,
    pub(super) searched_at: u64,
    pub(super) searches: u64,
    /// How many of its names have been passed on to the binaries that they lie in.
    pub(super) names_in_binaries: usize,
    /// The generations of its names and of its mappings when those were last counted.
    pub(super) counted_at: [u64; 2],
    pub(super) exited_at: Option<u64>,
    /// The times of the samples that have arrived and wait to be processed, if it has a map.
    pub(super) queued_samples: BTreeSet<u64>,
    /// The addresses that were sampled before their line was written, since the last round of symbolizing.
    pub(super) ran_early: FxHashSet<u64>,
    /// Addresses that had no line when they were sampled. Some runtimes write their map only as they exit.
    waiting: BTreeMap<Key, (Sampled, Option<Fingerprint>)>,
    /// The time by which the first of their lines was written, if any has been.
    first_line_at: Option<u64>,
    /// Addresses that have a name, which a later line may retract.
    named: BTreeMap<Key, Sampled>,
    code: CodeReader,
    reread_at: u64,
    /// When other code was seen at an address, and the address. That time is ahead of the samples.
    replaced_code: Vec<(u64, u64)>,
}

impl JitProcess {
    pub(super) fn search(&mut self, watcher: &mut Option<PerfMapWatcher>) {
        if let Some(map) = &mut self.map
            && map.search()
            && let Some((watcher, file)) = watcher.as_mut().zip(map.file())
        {
            watcher.watch(file);
        }
    }

    /// Reads the new lines. If the process `has_ended`, the last one needs no line ending.
    pub(super) fn read(
        &mut self,
        has_ended: bool,
        watcher: &mut Option<PerfMapWatcher>,
        made: &mut Vec<Record>,
    ) {
        let Self { map: Some(map), names, waiting, first_line_at, .. } = self else {
            return;
        };
        let (mut retractions, reuses) = (Vec::new(), names.reuses());
        if !map.read(names, has_ended, &mut retractions) {
            return;
        }
        if let Some((watcher, file)) = watcher.as_mut().zip(map.file())
            && names.reuses() != reuses
        {
            watcher.watch(file);
        }
        for (&(address, _), (sampled, _)) in waiting.iter() {
            names.note_run(address, sampled.time);
            *first_line_at = earlier(*first_line_at, names.written_by(address));
        }
        self.retract(retractions, made);
    }

    pub(super) fn retract(
        &mut self,
        retractions: impl IntoIterator<Item = Retraction>,
        made: &mut Vec<Record>,
    ) {
        let mut resolved = Vec::new();
        for Retraction { addresses, since } in retractions {
            let keys = (addresses.start, 0)..(addresses.end, 0);
            let discredited = self.named.extract_if(keys, |_, sampled| sampled.time >= since);
            resolved.extend(discredited.map(|(key, sampled)| unnamed(key, sampled)));
        }
        emit_names(resolved, made);
    }

    pub(super) fn stop_waiting(&mut self, key: Key) {
        self.waiting.remove(&key);
    }

    /// Names addresses that were first sampled in `module` by `now`, or has them wait for their lines.
    pub(super) fn symbolize(
        &mut self,
        pid: Pid,
        (module, addresses): Request,
        now: u64,
        made: &mut Vec<Record>,
    ) {
        let mut resolved = Vec::new();
        for address in addresses {
            let (key, sampled) =
                ((address, module.index), Sampled { module: module.clone(), time: now });
            let written_by = self.names.written_by(address);
            let name = match module.fixed_name.get() {
                Some(only) => only.at(address),
                None if written_by.is_some() && !self.ran_early.contains(&address) => {
                    plain_name(address, self.names.only_name(address).map(|(_, name)| name))
                }
                None => {
                    self.first_line_at = earlier(self.first_line_at, written_by);
                    let waiting = self.waiting.entry(key);
                    waiting.or_insert_with(|| (sampled, self.code.read(pid, address)));
                    continue;
                }
            };
            self.named.extend((!name.frames.is_empty()).then_some((key, sampled)));
            resolved.push((module.clone(), name));
        }
        emit_names(resolved, made);
    }

    /// Names the waiting addresses whose lines were written by `now`. Only then is it known whether another mapping
    /// had taken their place, whose code the line would be for.
    pub(super) fn symbolize_waiting(
        &mut self,
        pid: Pid,
        now: u64,
        table: &ProcessTable,
        made: &mut Vec<Record>,
    ) {
        if self.first_line_at.take_if(|time| *time <= now).is_none() {
            return;
        }
        let Self { names, waiting, named, first_line_at, .. } = self;
        let mut resolved = Vec::new();
        for (key, (sampled, _)) in waiting.extract_if(.., |key, _| {
            let written_by = names.written_by(key.0);
            *first_line_at = earlier(*first_line_at, written_by.filter(|&time| time > now));
            written_by.is_some_and(|time| time <= now)
        }) {
            let line = names.only_name(key.0).filter(|_| is_in_place(pid, key.0, &sampled, table));
            let name = line.map(|(_, name)| name);
            resolved.push((sampled.module.clone(), plain_name(key.0, name)));
            named.extend(name.map(|_| (key, sampled)));
        }
        emit_names(resolved, made);
    }

    /// Gives the new code at overwritten addresses a mapping of its own, so that its samples wait for its line. Those
    /// from before it was seen may be the old code's.
    pub(super) fn remap_replaced_code(
        &mut self,
        pid: Pid,
        now: u64,
        table: &mut ProcessTable,
        made: &mut Vec<Record>,
    ) {
        let due = self.replaced_code.extract_if(.., |&mut (seen_at, _)| seen_at <= now);
        let (mut addresses, mut doubted): (Vec<_>, Vec<_>) =
            (due.map(|it| it.1).collect(), Vec::new());
        // An address that was first sampled just before the change had its fingerprint taken after it.
        for &address in &addresses {
            let near = (address.saturating_sub(NEAR), 0)..(address.saturating_add(NEAR), 0);
            doubted.extend(self.waiting.extract_if(near, |_, _| true));
        }
        addresses.extend(doubted.iter().map(|(key, _)| key.0));
        addresses.sort_unstable();
        addresses.dedup();
        emit_names(doubted.into_iter().map(|(key, (it, _))| unnamed(key, it)).collect(), made);
        for address in addresses {
            // After a new mapping, its samples wait or have their name already.
            let keys = (address, 0)..=(address, usize::MAX);
            let is_jit =
                table.region(pid, address).is_some_and(|region| region.content.jit_pid().is_some());
            if is_jit
                && self.waiting.range(keys.clone()).next().is_none()
                && self.named.range(keys).next().is_none()
            {
                made.push(table.remap_jit(pid, address..address + 1, now));
            }
        }
    }

    /// Names what it can, as the program has ended, and leaves the rest without a name for good.
    pub(super) fn finish(
        &mut self,
        pid: Pid,
        now: u64,
        table: &ProcessTable,
        made: &mut Vec<Record>,
    ) {
        self.symbolize_waiting(pid, now, table, made);
        (self.named, self.code, self.replaced_code) = Default::default();
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        emit_names(waiting.map(|(key, (sampled, _))| unnamed(key, sampled)).collect(), made);
    }

    /// Lets go of the addresses whose code is gone. A later line there would be that of other code.
    pub(super) fn forget_gone_code(
        &mut self,
        pid: Pid,
        now: u64,
        table: &ProcessTable,
        made: &mut Vec<Record>,
    ) {
        self.named.retain(|&(address, index), sampled| {
            now.saturating_sub(sampled.time) < RETRACTABLE_NS
                || table.region(pid, address).is_some_and(|region| region.content.index == index)
        });
        let gone = self.waiting.extract_if(.., |key, (it, _)| !is_in_place(pid, key.0, it, table));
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
            self.replaced_code.extend(gone[first..].iter().map(|(key, _)| (seen_at, key.0)));
        }
        emit_names(gone.into_iter().map(|(key, (it, _))| unnamed(key, it)).collect(), made);
    }

    /// How many addresses it holds.
    #[cfg(test)]
    pub(super) fn held(&self) -> usize {
        self.waiting.len() + self.named.len()
    }
}

/// Whether the mapping in which `address` was sampled is still there, or was until its process ended.
fn is_in_place(pid: Pid, address: u64, sampled: &Sampled, table: &ProcessTable) -> bool {
    match table.region(pid, address).map(|region| &region.content) {
        Some(module) => {
            module.index == sampled.module.index || table.is_merged_into(&sampled.module, module)
        }
        None => table.regions(pid).next().is_none(),
    }
}

fn unnamed((address, _): Key, sampled: Sampled) -> Resolved {
    (sampled.module, plain_name(address, None))
}

fn earlier(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

fn emit_names(mut resolved: Vec<Resolved>, made: &mut Vec<Record>) {
    crate::stable_sort::by_key(&mut resolved, |(module, named)| (module.index, named.offset));
    for of_module in resolved.chunk_by(|a, b| a.0.index == b.0.index) {
        let addresses = of_module.iter().map(|(_, named)| named.clone()).collect();
        made.push(of_module[0].0.names(addresses).into());
    }
}
