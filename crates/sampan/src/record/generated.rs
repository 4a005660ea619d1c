//! Names generated code from the perf maps that JIT runtimes write while we record.
//!
//! A recording ties one name to each address of a mapping, and a runtime reuses addresses. So before a sample in a
//! range whose name has changed, or is in doubt, we record a new mapping there: earlier samples keep the old name.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Mmap, Names, Pid, Record, Sample, Stamp};
use sampan_stack::elf::FileOffset;

use super::map_watcher::MapWatcher;
use crate::analysis::{Analysis, Module, OnlyName, Origin, Site, is_generated, plain_name, sites};
use crate::binaries::{JitMap, JitNames, LOOKAHEAD_NS, Retraction};
use crate::clock;

/// A process may be sampled for a moment after its leader's exit, and for much longer if other threads live on.
const LINGER_NS: u64 = 2_000_000_000;
/// The least time between two readings of the open maps, and between two searches for a map that is not there yet.
const READ_INTERVAL_NS: u64 = 5_000_000;
const SEARCH_INTERVAL_NS: u64 = 20_000_000;
const TIDY_INTERVAL_NS: u64 = 500_000_000;
/// How long after its mapping has gone a name can be taken back.
const RETRACTABLE_NS: u64 = 5_000_000_000;
/// How many addresses of a process wait for a line although another mapping has taken their place.
const MOST_OVERLAID: usize = 1024;

/// A sampled address, with the index of its module.
type Key = (u64, usize);

/// The module of an address, and a time by which the address had been sampled there.
struct Asked {
    module: Arc<Module>,
    time: u64,
}

#[derive(Default)]
struct Followed {
    /// `None` in a forked child, until it maps or runs generated code.
    map: Option<JitMap>,
    names: JitNames,
    /// Whether the records in time order have reached it. Until then a fork may still give it its parent's names.
    has_begun: bool,
    searched_at: u64,
    /// Addresses that no line covers yet. Some runtimes write their map only as they exit.
    waiting: BTreeMap<Key, Asked>,
    /// Addresses that have a name, which a later line may discredit.
    named: BTreeMap<Key, Asked>,
    /// How many of its names have been passed on to the binaries that they lie in.
    passed_on: usize,
    exited_at: Option<u64>,
}

/// Each method that takes `out` puts its records there, after the analysis has taken them in.
#[derive(Default)]
pub(crate) struct GeneratedCode {
    processes: FxHashMap<Pid, Followed>,
    /// `None` for snapshots, which look at the maps before and after each sample.
    watcher: Option<MapWatcher>,
    read_at: u64,
    has_open_maps: bool,
    tidied_at: u64,
    sites: Vec<Site>,
    pub(crate) warning: Option<&'static str>,
}

impl GeneratedCode {
    /// For a recorder, whose samples are taken while it is not looking.
    pub(crate) fn watching() -> Self {
        Self { watcher: Some(MapWatcher::default()), ..Self::default() }
    }

    /// Starts to follow a process's map. Call it early: the way to a container's files closes with the process.
    pub(crate) fn follow(&mut self, pid: Pid) {
        let followed = self.processes.entry(pid).or_default();
        if followed.map.is_none() {
            let map = followed.map.insert(JitMap::new(pid));
            if let Some((watcher, file)) = self.watcher.as_mut().zip(map.file()) {
                watcher.watch(file);
                self.has_open_maps = true;
            }
        }
    }

    /// Reads what the runtimes have written, unless that was done a moment ago and is not `urgent`. Gives the time
    /// up to which samples may be taken in, knowing the lines that come just after their code.
    pub(crate) fn read_maps(
        &mut self,
        analysis: &mut Analysis,
        urgent: bool,
        out: &mut Vec<Record>,
    ) -> u64 {
        if self.processes.is_empty() {
            return u64::MAX;
        }
        let time = clock::now();
        if urgent || time - self.read_at >= READ_INTERVAL_NS {
            (self.read_at, self.has_open_maps) = (time, false);
            for followed in self.processes.values_mut().filter(|followed| followed.has_begun) {
                if urgent || time - followed.searched_at >= SEARCH_INTERVAL_NS {
                    followed.searched_at = time;
                    followed.search(&mut self.watcher);
                }
                followed.read(false, &mut self.watcher, analysis, out);
                self.has_open_maps |= followed.map.as_ref().and_then(JitMap::file).is_some();
                self.warning = self.warning.or(followed.map.as_ref().and_then(JitMap::warning));
            }
        }
        if self.has_open_maps && !urgent {
            self.read_at.saturating_sub(LOOKAHEAD_NS)
        } else {
            u64::MAX
        }
    }

    /// Takes note of a record other than a sample, before the analysis does.
    pub(crate) fn note(&mut self, record: &Record, analysis: &mut Analysis, out: &mut Vec<Record>) {
        let time = record.time().unwrap_or(0);
        match record {
            Record::Mmap(mmap) if !mmap.is_kernel() && mmap.is_code() && is_generated(mmap) => {
                self.begin(mmap.pid, analysis, out)
            }
            Record::Fork(fork) if fork.pid != fork.parent_pid && !fork.preexisting => {
                if self
                    .processes
                    .get(&fork.pid)
                    .is_some_and(|old| old.has_begun || old.exited_at.is_some())
                {
                    self.name_new(analysis, time, out);
                    self.processes
                        .remove(&fork.pid)
                        .iter_mut()
                        .for_each(|old| old.give_up(analysis, out));
                }
                if let Some(parent) = self.processes.get(&fork.parent_pid) {
                    let names = parent.names.inherited_at(time);
                    self.processes.entry(fork.pid).or_default().names = names;
                }
            }
            Record::Comm(comm) if comm.exec && self.processes.contains_key(&comm.pid) => {
                self.name_new(analysis, time, out);
                let Some(followed) = self.processes.get_mut(&comm.pid) else { return };
                followed.give_up(analysis, out);
                followed.names.restart_at(time);
                followed.exited_at = None;
                if followed.map.is_none() {
                    self.processes.remove(&comm.pid);
                }
            }
            Record::Exit(exit) if exit.tid == exit.pid.main_thread() => {
                self.processes
                    .entry(exit.pid)
                    .and_modify(|followed| followed.exited_at = Some(time));
            }
            _ => {}
        }
    }

    /// Before an unwound sample is counted: maps anew each range of its frames whose name has changed by `time`.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        sample: &Sample,
        time: u64,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        let Some(Followed { names, .. }) = self.processes.get_mut(&sample.pid) else { return };
        let has_later_lines = names.has_lines_after(time);
        if !has_later_lines && !names.depends_on_time() {
            return;
        }
        sites(sample, &mut self.sites);
        self.sites.extend(crate::analysis::branch_sites(sample));
        let in_user_code = |site: &&Site| matches!(site.0, CpuMode::User | CpuMode::Unknown);
        for &(_, address) in self.sites.iter().filter(in_user_code) {
            if has_later_lines {
                names.note_run(address, time);
            }
            let Some(reused) = names.reused_at(address, time) else { continue };
            let Some(region) = analysis.region(sample.pid, address) else { continue };
            let Origin::Generated { pid, .. } = region.content.origin else { continue };
            let is_current = |only: &OnlyName| {
                pid == sample.pid
                    && only.name.as_ref().map(Arc::as_ptr) == reused.name.as_ref().map(Arc::as_ptr)
            };
            if region.content.only_name.get().is_some_and(is_current) {
                continue;
            }
            let Range { start, end } = reused.addresses;
            let mut mmap = Mmap::new(sample.pid, start, end - start, start, "//anon");
            mmap.stamp = Stamp::at(time);
            analysis.add_mapping(&mut mmap, None);
            if let Some(region) = analysis.region(sample.pid, address) {
                region.content.only_name.get_or_init(|| OnlyName { start, name: reused.name });
            }
            out.push(mmap.into());
        }
    }

    /// Names the generated code that has been sampled up to `now`. At the `end`, every address gets its answer.
    pub(crate) fn name(
        &mut self,
        analysis: &mut Analysis,
        now: u64,
        end: bool,
        out: &mut Vec<Record>,
    ) {
        self.name_new(analysis, now, out);
        if !end && now.saturating_sub(self.tidied_at) < TIDY_INTERVAL_NS {
            return;
        }
        self.tidied_at = now;
        self.processes.retain(|&pid, followed| {
            let is_gone =
                followed.exited_at.is_some_and(|time| now.saturating_sub(time) > LINGER_NS)
                    && sampan_event::procfs::threads(pid).is_err();
            if end || is_gone {
                followed.search(&mut None);
                followed.read(true, &mut None, analysis, out);
                followed.give_up(analysis, out);
                self.warning = self.warning.or(followed.map.as_ref().and_then(JitMap::warning));
                return false;
            }
            followed.tidy(pid, now, analysis, out);
            true
        });
    }

    /// Forgets the lines for code that a look at the mappings, begun at `time`, did not find.
    pub(crate) fn forget(&mut self, pid: Pid, unmapped: Vec<Range<u64>>, time: u64) {
        if let Some(followed) = self.processes.get_mut(&pid) {
            unmapped.into_iter().for_each(|addresses| followed.names.forget(addresses, time));
        }
    }

    /// Tells binaries of the names that maps have for code inside them.
    pub(crate) fn pass_on_to_binaries(&mut self, analysis: &Analysis) {
        for (&pid, Followed { names, passed_on, .. }) in &mut self.processes {
            if names.memory() == 0 {
                continue;
            }
            let files = || {
                analysis.regions(pid).filter_map(|region| match &region.content.origin {
                    Origin::File(file) => {
                        Some((file.binary()?, region.start..region.end, region.offset))
                    }
                    _ => None,
                })
            };
            let count = files().map(|(_, range, _)| names.only_names(range).count()).sum();
            if std::mem::replace(passed_on, count) != count {
                files().for_each(|(binary, range, offset)| {
                    binary.learn(names.only_names(range.clone()), range, FileOffset(offset))
                });
            }
        }
    }

    /// How many processes and addresses it holds.
    #[cfg(test)]
    pub(crate) fn held(&self) -> usize {
        self.processes.values().map(|it| 1 + it.waiting.len() + it.named.len()).sum()
    }

    fn begin(&mut self, pid: Pid, analysis: &mut Analysis, out: &mut Vec<Record>) {
        self.follow(pid);
        if let Some(followed) = self.processes.get_mut(&pid).filter(|followed| !followed.has_begun)
        {
            followed.has_begun = true;
            followed.read(false, &mut self.watcher, analysis, out);
        }
    }

    fn name_new(&mut self, analysis: &mut Analysis, now: u64, out: &mut Vec<Record>) {
        for (module, addresses) in analysis.take_unnamed_generated() {
            let Origin::Generated { pid, .. } = module.origin else { continue };
            self.begin(pid, analysis, out);
            let Some(Followed { names, waiting, named, .. }) = self.processes.get_mut(&pid) else {
                continue;
            };
            let mut answers = Vec::new();
            for address in addresses {
                let (key, asked) =
                    ((address, module.index), Asked { module: module.clone(), time: now });
                let name = match module.only_name.get() {
                    Some(only) => only.name.as_deref(),
                    None if names.covers(address) => names.only_name(address).map(|(_, name)| name),
                    None => {
                        waiting.entry(key).or_insert(asked);
                        continue;
                    }
                };
                named.extend(name.map(|_| (key, asked)));
                answers.push((module.clone(), plain_name(address, name)));
            }
            tell(answers, analysis, out);
        }
        self.processes.values_mut().for_each(|followed| followed.names.advance(now));
    }
}

impl Followed {
    fn search(&mut self, watcher: &mut Option<MapWatcher>) {
        if let Some(map) = &mut self.map
            && map.search()
            && let Some((watcher, file)) = watcher.as_mut().zip(map.file())
        {
            watcher.watch(file);
        }
    }

    /// Takes in the new lines. If the process `has_ended`, the last one needs no line ending.
    fn read(
        &mut self,
        has_ended: bool,
        watcher: &mut Option<MapWatcher>,
        analysis: &mut Analysis,
        out: &mut Vec<Record>,
    ) {
        let Self { map: Some(map), names, waiting, named, .. } = self else { return };
        let (mut retractions, reuses) = (Vec::new(), names.reuses());
        if !map.read(names, has_ended, &mut retractions) {
            return;
        }
        if let Some((watcher, file)) =
            watcher.as_mut().zip(map.file()).filter(|_| names.reuses() != reuses)
        {
            watcher.watch(file);
        }
        let mut answers = Vec::new();
        for Retraction { addresses, since } in retractions {
            let keys = (addresses.start, 0)..(addresses.end, 0);
            let discredited = named.extract_if(keys, |_, asked| asked.time >= since);
            answers.extend(discredited.map(|(key, asked)| (asked.module, plain_name(key.0, None))));
        }
        let covered: Vec<_> = waiting.extract_if(.., |key, _| names.covers(key.0)).collect();
        for (key, asked) in covered {
            names.note_run(key.0, asked.time);
            let name = names.only_name(key.0).map(|(_, name)| name);
            answers.push((asked.module.clone(), plain_name(key.0, name)));
            named.extend(name.map(|_| (key, asked)));
        }
        tell(answers, analysis, out);
    }

    /// Leaves the waiting addresses without a name for good.
    fn give_up(&mut self, analysis: &mut Analysis, out: &mut Vec<Record>) {
        self.named.clear();
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        tell(
            waiting.map(|(key, asked)| (asked.module, plain_name(key.0, None))).collect(),
            analysis,
            out,
        );
    }

    /// Lets go of the addresses whose code is gone. A later line there would be that of other code.
    fn tidy(&mut self, pid: Pid, now: u64, analysis: &mut Analysis, out: &mut Vec<Record>) {
        let holder = |address| analysis.region(pid, address).map(|region| &region.content);
        self.named.retain(|&(address, index), asked| {
            now.saturating_sub(asked.time) < RETRACTABLE_NS
                || holder(address).is_some_and(|module| module.index == index)
        });
        // The map of a process that has exited may still be on its way.
        if self.exited_at.is_some() && analysis.regions(pid).next().is_none() {
            return;
        }
        let (mut gone, mut overlaid) = (Vec::new(), Vec::new());
        for (&key, asked) in &self.waiting {
            match holder(key.0) {
                None if now.saturating_sub(asked.time) >= TIDY_INTERVAL_NS => gone.push(key),
                // mprotect also makes a mapping record, so the code may be the same, and have its line to come.
                Some(module)
                    if module.index != key.1 && !analysis.has_grown_into(&asked.module, module) =>
                {
                    overlaid.push((asked.time, key))
                }
                _ => {}
            }
        }
        overlaid.sort_unstable();
        gone.extend(overlaid.into_iter().rev().skip(MOST_OVERLAID).map(|(_, key)| key));
        let gone = gone
            .into_iter()
            .filter_map(|key| Some((self.waiting.remove(&key)?.module, plain_name(key.0, None))));
        tell(gone.collect(), analysis, out);
    }
}

fn tell(
    mut answers: Vec<(Arc<Module>, sampan_data::NamedAddress)>,
    analysis: &mut Analysis,
    out: &mut Vec<Record>,
) {
    answers.sort_by_key(|(module, named)| (module.index, named.offset));
    for of_module in answers.chunk_by(|a, b| a.0.index == b.0.index) {
        let addresses = of_module.iter().map(|(_, named)| named.clone()).collect();
        let mut record = Names::new(of_module[0].0.key.clone(), addresses).into();
        analysis.add(&mut record);
        out.push(record);
    }
}
