//! Names generated code from the perf maps that JIT runtimes write while we record.
//!
//! A recording ties one name to each address of a mapping, and a runtime reuses addresses. So before a sample in a
//! range whose name has changed, or is in doubt, we record a new mapping there: earlier samples keep the old name.

mod fingerprint;
mod process;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Mmap, Pid, Record, Sample, Stamp};
use sampan_stack::elf::FileOffset;

use self::process::Followed;
use super::map_watcher::MapWatcher;
use crate::analysis::{Analysis, OnlyName, Origin, Site, branch_sites, is_generated, sites};
use crate::clock;
use crate::symbolize::{JitMap, LOOKAHEAD_NS};

/// A process may be sampled for a moment after its leader's exit, and for much longer if other threads live on.
const LINGER_NS: u64 = 2_000_000_000;
/// The least time between two readings of the open maps, and between two searches for a map that is not there yet.
const READ_INTERVAL_NS: u64 = 5_000_000;
const SEARCH_INTERVAL_NS: u64 = 20_000_000;
const TIDY_INTERVAL_NS: u64 = 500_000_000;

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

    /// Takes note of a record as it arrives, before it is put in order.
    #[inline]
    pub(crate) fn expect(&mut self, record: &Record) {
        match record {
            // The way to a container's files closes with the process.
            Record::Mmap(mmap) if is_generated_code(mmap) => self.follow(mmap.pid),
            Record::Sample(sample) if self.has_open_maps => {
                self.processes.entry(sample.pid).and_modify(|it| it.coming.extend(sample.time));
            }
            _ => {}
        }
    }

    fn follow(&mut self, pid: Pid) {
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
            self.read_at = time;
            for followed in self.processes.values_mut().filter(|followed| followed.has_begun) {
                if urgent || time - followed.searched_at >= SEARCH_INTERVAL_NS {
                    followed.searched_at = time;
                    followed.search(&mut self.watcher);
                }
                followed.read(false, &mut self.watcher, analysis, out);
                self.warning = self.warning.or(followed.map.as_ref().and_then(JitMap::warning));
            }
            // A process that has not begun counts too, or its first samples would get ahead of its lines.
            let mut maps = self.processes.values().filter_map(|followed| followed.map.as_ref());
            self.has_open_maps = maps.any(|map| map.file().is_some());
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
            Record::Mmap(mmap) if is_generated_code(mmap) => self.begin(mmap.pid, analysis, out),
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
                        .for_each(|old| old.give_up(fork.pid, time, analysis, out));
                }
                if let Some(parent) = self.processes.get(&fork.parent_pid) {
                    let names = parent.names.inherited_at(time);
                    self.processes.entry(fork.pid).or_default().names = names;
                }
            }
            Record::Comm(comm) if comm.exec && self.processes.contains_key(&comm.pid) => {
                self.name_new(analysis, time, out);
                let Some(followed) = self.processes.get_mut(&comm.pid) else { return };
                followed.give_up(comm.pid, time, analysis, out);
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
        let Some(Followed { names, ran_early, coming, .. }) = self.processes.get_mut(&sample.pid)
        else {
            return;
        };
        let has_later_lines = names.has_lines_after(time);
        if !has_later_lines && !names.depends_on_time() {
            return;
        }
        // A runtime can be preempted between starting its code and writing the line, for any length of time. So the
        // last samples before a line are in doubt, however long before it they were taken.
        let held_until = match self.watcher {
            Some(_) => coming.range(time.saturating_add(1)..).nth(1).copied().unwrap_or(u64::MAX),
            None => time,
        };
        sites(sample, &mut self.sites);
        self.sites.extend(branch_sites(sample));
        let in_user_code = |site: &&Site| matches!(site.0, CpuMode::User | CpuMode::Unknown);
        for &(_, address) in self.sites.iter().filter(in_user_code) {
            if has_later_lines && names.note_run(address, time) {
                ran_early.insert(address);
            }
            let Some(reused) = names.reused_at(address, time, held_until) else { continue };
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
                followed.give_up(pid, u64::MAX, analysis, out);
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
        for (&pid, Followed { names, passed_on, counted_at, .. }) in &mut self.processes {
            // Counting walks every line inside a binary, and node has thousands there.
            let generations = [names.generation(), analysis.mappings_generation(pid)];
            if names.memory() == 0 || std::mem::replace(counted_at, generations) == generations {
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
        self.processes.values().map(|it| 1 + it.held()).sum()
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
        for unnamed in analysis.take_unnamed_generated() {
            let Origin::Generated { pid, .. } = unnamed.0.origin else { continue };
            self.begin(pid, analysis, out);
            if let Some(followed) = self.processes.get_mut(&pid) {
                followed.ask(pid, unnamed, now, analysis, out);
            }
        }
        for (&pid, followed) in &mut self.processes {
            followed.ran_early.clear();
            while followed.coming.first().is_some_and(|&time| time <= now) {
                followed.coming.pop_first();
            }
            followed.names.advance(now);
            followed.map_overwritten(pid, now, analysis, out);
            followed.settle(pid, now, analysis, out);
        }
    }
}

fn is_generated_code(mmap: &Mmap) -> bool {
    !mmap.is_kernel() && mmap.is_code() && is_generated(mmap)
}
