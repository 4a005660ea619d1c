//! Names JIT code from the perf maps that JIT runtimes write while we record.
//!
//! A recording ties one name to each address of a mapping, and a runtime reuses addresses. So before a sample in a
//! range whose name has changed, or is in doubt, we record a new mapping there: earlier samples keep the old name.
//!
//! `dumps` does the same from jitdumps, whose names come first.

mod dumps;
mod fingerprint;
mod process;
mod watcher;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Mmap, Pid, Record, Sample, Warning};
use sampan_stack::elf::FileOffset;

pub(super) use self::dumps::JitDumps;
use self::process::{JitProcess, Key};
use self::watcher::PerfMapWatcher;
use super::callchain::{FrameAddress, branch_addresses, frame_addresses};
use super::processes::ProcessTable;
use crate::clock;
use crate::symbolize::{FixedName, LOOKAHEAD_NS, PerfMapReader, Retraction, is_jit};

/// A process may be sampled for a moment after its leader's exit, and for much longer if other threads live on.
const LINGER_NS: u64 = 2_000_000_000;
/// The least time between two readings of the open maps, and between two searches for a map that is not there yet.
const READ_INTERVAL_NS: u64 = 5_000_000;
const SEARCH_INTERVAL_NS: u64 = 20_000_000;
/// The latter after this many searches. A runtime that writes a map mostly begins at once, and a search is not cheap.
const EAGER_SEARCHES: u64 = 50;
const LATE_SEARCH_INTERVAL_NS: u64 = 250_000_000;
const TIDY_INTERVAL_NS: u64 = 500_000_000;

/// Each method that takes `made` adds its names there, and the mappings that it has added to the process table.
#[derive(Default)]
pub(crate) struct JitTracker {
    processes: FxHashMap<Pid, JitProcess>,
    /// `None` for snapshots and notifiers, which read the maps while they handle each sample.
    watcher: Option<PerfMapWatcher>,
    read_at: u64,
    has_open_maps: bool,
    tidied_at: u64,
    frames: Vec<FrameAddress>,
    pub(crate) warning: Option<Warning>,
}

impl JitTracker {
    pub(crate) fn start_watching(&mut self) {
        self.watcher = Some(PerfMapWatcher::default());
    }

    /// Takes note of a record as it arrives, before it is put in order.
    #[inline]
    pub(crate) fn expect(&mut self, record: &Record) {
        match record {
            // `/proc/PID/root`, the way to a container's `/tmp`, goes with the process.
            Record::Mmap(mmap) if is_jit_code(mmap) => self.follow(mmap.pid),
            Record::Sample(sample) if self.has_open_maps => {
                let process = self.processes.entry(sample.pid);
                process.and_modify(|it| it.queued_samples.extend(sample.time));
            }
            _ => {}
        }
    }

    fn follow(&mut self, pid: Pid) {
        let process = self.processes.entry(pid).or_default();
        if process.map.is_none() {
            let map = process.map.insert(PerfMapReader::new(pid));
            if let Some((watcher, file)) = self.watcher.as_mut().zip(map.file()) {
                watcher.watch(file);
                self.has_open_maps = true;
            }
        }
    }

    /// Reads what the runtimes have written, unless that was done a moment ago and is not `urgent`. Gives the time
    /// up to which samples may be processed: a runtime may write a line a little after its code has begun to run.
    pub(crate) fn read_maps(&mut self, urgent: bool, made: &mut Vec<Record>) -> u64 {
        if self.processes.is_empty() {
            return u64::MAX;
        }
        let time = clock::now();
        if urgent || time - self.read_at >= READ_INTERVAL_NS {
            self.read_at = time;
            for process in self.processes.values_mut().filter(|process| process.has_begun) {
                let is_eager = process.searches < EAGER_SEARCHES;
                let interval = if is_eager { SEARCH_INTERVAL_NS } else { LATE_SEARCH_INTERVAL_NS };
                if urgent || time - process.searched_at >= interval {
                    (process.searched_at, process.searches) = (time, process.searches + 1);
                    process.search(&mut self.watcher);
                }
                process.read(false, &mut self.watcher, made);
                self.warning =
                    self.warning.take().or(process.map.as_ref().and_then(PerfMapReader::warning));
            }
            // A process that has not begun counts too, or its first samples would get ahead of its lines.
            let mut maps = self.processes.values().filter_map(|process| process.map.as_ref());
            self.has_open_maps = maps.any(|map| map.file().is_some());
        }
        if self.has_open_maps && !urgent {
            self.read_at.saturating_sub(LOOKAHEAD_NS)
        } else {
            u64::MAX
        }
    }

    /// Sees a record before the process table does. `now` stands in for a time that it lacks.
    #[inline]
    pub(crate) fn prepare_for(
        &mut self,
        record: &Record,
        now: u64,
        table: &mut ProcessTable,
        made: &mut Vec<Record>,
    ) {
        let time = record.time().unwrap_or(now);
        match record {
            Record::Sample(sample) => self.remap_reused_code(sample, time, table, made),
            Record::Mmap(mmap) if is_jit_code(mmap) => self.begin(mmap.pid, made),
            Record::Fork(fork) if fork.pid != fork.parent_pid && !fork.preexisting => {
                let old = self.processes.get(&fork.pid);
                if old.is_some_and(|old| old.has_begun || old.exited_at.is_some()) {
                    self.symbolize_new(table, time, made);
                    if let Some(mut old) = self.processes.remove(&fork.pid) {
                        old.finish(fork.pid, time, table, made);
                    }
                }
                if let Some(parent) = self.processes.get(&fork.parent_pid) {
                    let names = parent.names.inherited_at(time);
                    self.processes.entry(fork.pid).or_default().names = names;
                }
            }
            Record::Comm(comm) if comm.exec && self.processes.contains_key(&comm.pid) => {
                self.symbolize_new(table, time, made);
                let Some(process) = self.processes.get_mut(&comm.pid) else { return };
                process.finish(comm.pid, time, table, made);
                process.names.restart_at(time);
                process.exited_at = None;
                if process.map.is_none() {
                    self.processes.remove(&comm.pid);
                }
            }
            Record::Exit(exit) if exit.tid == exit.pid.main_thread() => {
                self.processes.entry(exit.pid).and_modify(|process| process.exited_at = Some(time));
            }
            _ => {}
        }
    }

    /// Maps anew each range of a sample's frames whose name has changed by `time`.
    #[inline]
    fn remap_reused_code(
        &mut self,
        sample: &Sample,
        time: u64,
        table: &mut ProcessTable,
        made: &mut Vec<Record>,
    ) {
        let Some(process) = self.processes.get_mut(&sample.pid) else { return };
        let JitProcess { names, ran_early, queued_samples, .. } = process;
        let has_later_lines = names.has_lines_after(time);
        if !has_later_lines && !names.depends_on_time() {
            return;
        }
        // A runtime can be preempted between starting its code and writing the line, for any length of time. So the
        // last samples before a line are in doubt, however long before it they were taken.
        let held_until = match self.watcher {
            Some(_) => {
                queued_samples.range(time.saturating_add(1)..).nth(1).copied().unwrap_or(u64::MAX)
            }
            None => time,
        };
        frame_addresses(sample, &mut self.frames);
        self.frames.extend(branch_addresses(sample));
        let in_user_code =
            |frame: &&FrameAddress| matches!(frame.0, CpuMode::User | CpuMode::Unknown);
        for &(_, address) in self.frames.iter().filter(in_user_code) {
            if has_later_lines && names.note_run(address, time) {
                ran_early.insert(address);
            }
            let Some(reused) = names.reused_at(address, time, held_until) else { continue };
            if table.dumped_function(sample.pid, address, time..time).is_some() {
                continue;
            }
            let Some(region) = table.region(sample.pid, address) else { continue };
            let Some(pid) = region.content.jit_pid() else { continue };
            let is_current = |only: &FixedName| {
                pid == sample.pid
                    && only.name.as_ref().map(Arc::as_ptr) == reused.name.as_ref().map(Arc::as_ptr)
            };
            if region.content.fixed_name.get().is_some_and(is_current) {
                continue;
            }
            let start = reused.addresses.start;
            made.push(table.remap_jit(sample.pid, reused.addresses, time));
            if let Some(region) = table.region(sample.pid, address) {
                region.content.fixed_name.get_or_init(|| FixedName::new(start, reused.name));
            }
        }
    }

    /// Names the JIT code that has been sampled up to `now`. At the `end`, what has no line stays without a name.
    pub(crate) fn symbolize(
        &mut self,
        now: u64,
        end: bool,
        table: &mut ProcessTable,
        made: &mut Vec<Record>,
    ) {
        self.symbolize_new(table, now, made);
        if !end && now.saturating_sub(self.tidied_at) < TIDY_INTERVAL_NS {
            return;
        }
        self.tidied_at = now;
        self.processes.retain(|&pid, process| {
            let is_gone =
                process.exited_at.is_some_and(|time| now.saturating_sub(time) > LINGER_NS)
                    && sampan_event::procfs::threads(pid).is_err();
            if end || is_gone {
                process.search(&mut None);
                process.read(true, &mut None, made);
                process.finish(pid, u64::MAX, table, made);
                self.warning =
                    self.warning.take().or(process.map.as_ref().and_then(PerfMapReader::warning));
                return false;
            }
            process.forget_gone_code(pid, now, table, made);
            true
        });
    }

    /// Takes back names that a jitdump's late records have proved wrong.
    fn retract(
        &mut self,
        retractions: Vec<(Pid, Retraction)>,
        now: u64,
        table: &mut ProcessTable,
        made: &mut Vec<Record>,
    ) {
        self.symbolize_new(table, now, made);
        for (pid, retraction) in retractions {
            self.processes.entry(pid).and_modify(|process| process.retract([retraction], made));
        }
    }

    /// Lets go of addresses that a jitdump's late records name.
    fn stop_waiting(
        &mut self,
        pid: Pid,
        keys: impl Iterator<Item = Key>,
        now: u64,
        table: &mut ProcessTable,
        made: &mut Vec<Record>,
    ) {
        self.symbolize_new(table, now, made);
        self.processes
            .entry(pid)
            .and_modify(|process| keys.for_each(|key| process.stop_waiting(key)));
    }

    /// Forgets the lines for `addresses`, which a reading of `/proc/PID/maps` that began at `time` found unmapped.
    pub(crate) fn forget(&mut self, pid: Pid, addresses: Range<u64>, time: u64) {
        self.processes.entry(pid).and_modify(|process| process.names.forget(addresses, time));
    }

    /// Gives binaries the names that perf maps have for code inside them, as node's has for its builtins.
    pub(crate) fn pass_names_to_binaries(&mut self, table: &ProcessTable) {
        for (&pid, JitProcess { names, names_in_binaries, counted_at, .. }) in &mut self.processes {
            // Counting walks every line inside a binary, and node has thousands there.
            let generations =
                [names.generation(), table.tasks.space(pid).map_or(0, |space| space.generation())];
            if names.memory() == 0 || std::mem::replace(counted_at, generations) == generations {
                continue;
            }
            let files = || {
                let regions = table.regions(pid);
                regions.filter_map(|it| Some((it.content.binary()?, it.start..it.end, it.offset)))
            };
            let count = files().map(|(_, range, _)| names.only_names(range).count()).sum();
            if std::mem::replace(names_in_binaries, count) != count {
                for (binary, range, offset) in files() {
                    let inside = names.only_names(range.clone());
                    binary.add_perf_map_names(inside, range, FileOffset(offset));
                }
            }
        }
    }

    /// How many processes and addresses it holds.
    #[cfg(test)]
    pub(crate) fn held(&self) -> usize {
        self.processes.values().map(|it| 1 + it.held()).sum()
    }

    fn begin(&mut self, pid: Pid, made: &mut Vec<Record>) {
        self.follow(pid);
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| !process.has_begun) {
            process.has_begun = true;
            process.read(false, &mut self.watcher, made);
        }
    }

    fn symbolize_new(&mut self, table: &mut ProcessTable, now: u64, made: &mut Vec<Record>) {
        for request in table.modules.take_unsymbolized(|module| module.jit_pid().is_some()) {
            let Some(pid) = request.0.jit_pid() else { continue };
            self.begin(pid, made);
            if let Some(process) = self.processes.get_mut(&pid) {
                process.symbolize(pid, request, now, made);
            }
        }
        for (&pid, process) in &mut self.processes {
            process.ran_early.clear();
            while process.queued_samples.first().is_some_and(|&time| time <= now) {
                process.queued_samples.pop_first();
            }
            process.names.advance(now);
            process.remap_replaced_code(pid, now, table, made);
            process.symbolize_waiting(pid, now, table, made);
        }
    }
}

fn is_jit_code(mmap: &Mmap) -> bool {
    !mmap.is_kernel() && mmap.is_code() && is_jit(mmap)
}
