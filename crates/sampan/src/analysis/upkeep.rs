//! Keeps the memory of a live recording level, by forgetting code that is unmapped and threads that have ended.
//!
//! The kernel has no record for `munmap`. So each time that a process has made many mappings, they are compared with
//! `/proc/PID/maps`. Each kind of walk waits until enough is new to repay it, which keeps the time linear.

use std::collections::VecDeque;
use std::ops::Range;

use sampan_data::Pid;
use sampan_stack::space::{AddressSpace, Region};

use super::Analysis;
use super::tasks::Thread;

/// The fewest new mappings for which a process's mappings are read.
const CHECK_STEP: usize = 256;
const RELEASE_INTERVAL_NS: u64 = 1_000_000_000;
/// The fewest new threads, or forgotten locations, for which the profile is compacted.
const COMPACT_STEP: usize = 1024;
/// Of the threads that have ended, and of the generated functions that are gone, a profile tells the heaviest apart.
const TOLD_APART: usize = 1024;
/// An emptied profile keeps the names of this many places and modules for its next samples.
const MOST_IDLE_LOCATIONS: usize = 20_000;
/// It keeps more than a few for this long at most, or the rare ones would pile up for hours.
const FEW_IDLE_LOCATIONS: usize = 1000;
const IDLE_LOCATIONS_NS: u64 = 25_000_000_000;

/// All that a process had mapped, with any protection, at some moments within `time`.
pub(crate) struct Mapped {
    pub(crate) ranges: Vec<Range<u64>>,
    pub(crate) time: Range<u64>,
}

impl Mapped {
    /// Reads it from `/proc`. A process that has gone, or that we may not look into, has no ranges.
    pub(crate) fn read(pid: Pid) -> Self {
        let began = crate::clock::now();
        let mappings = sampan_event::procfs::mappings(pid).unwrap_or_default();
        let ranges = mappings.into_iter().map(|mapping| mapping.range).collect();
        Self { ranges, time: began..crate::clock::now() }
    }
}

/// Ranges of a process that a reading of its mappings, begun at `time`, did not find.
pub(crate) struct Unmapped {
    pub(crate) pid: Pid,
    pub(crate) ranges: Vec<Range<u64>>,
    pub(crate) time: u64,
}

#[derive(Default)]
pub(super) struct Upkeep {
    /// The processes whose mappings are due to be read.
    due: Vec<Pid>,
    /// The readings that are newer than the records so far. Earlier samples may still need what they miss.
    pending: VecDeque<(Pid, Range<u64>)>,
    /// When modules were last let go.
    released: u64,
    /// When locations were last forgotten, or the first record came.
    forgotten: Option<u64>,
    /// How many threads and orphans the last compaction left.
    compacted: usize,
}

impl Analysis {
    pub(super) fn note_mapped(&mut self, pid: Pid, addresses: Range<u64>) {
        if self.finder.is_some() {
            return;
        }
        let process = self.tasks.process(pid);
        process.missing.unmap(addresses);
        process.unchecked += 1;
        if process.unchecked == process.checked.max(CHECK_STEP) {
            self.upkeep.due.push(pid);
        }
    }

    /// Forgets what is no longer needed by the records after `now`. `read` tells what a process has mapped.
    pub(crate) fn forget_what_is_gone(
        &mut self,
        now: u64,
        read: impl Fn(Pid) -> Mapped,
    ) -> Vec<Unmapped> {
        for pid in std::mem::take(&mut self.upkeep.due) {
            self.compare_mappings(pid, &read);
        }
        let mut unmapped = Vec::new();
        while let Some((pid, time)) = self.upkeep.pending.pop_front_if(|(_, time)| time.end <= now)
        {
            let Some(process) = self.tasks.find(pid) else { continue };
            let missing = std::mem::take(&mut process.missing);
            let ranges: Vec<_> = missing.regions().map(|region| region.start..region.end).collect();
            ranges.iter().for_each(|range| process.space.unmap(range.clone()));
            // Those made since the reading have not been checked, and must not put off the next one.
            process.unchecked = 0;
            unmapped.push(Unmapped { pid, ranges, time: time.start });
        }
        if self.modules.has_doubled()
            || now.saturating_sub(self.upkeep.released) > RELEASE_INTERVAL_NS
        {
            self.upkeep.released = now;
            self.upkeep.forgotten.get_or_insert(now);
            self.modules.release_unmapped();
            let mapped = || self.kernel.regions().map(|region| region.content.index);
            if self.kernel_sources.len() > mapped().count() {
                let mapped: rustc_hash::FxHashSet<_> = mapped().collect();
                self.kernel_sources.retain(|index, _| mapped.contains(index));
            }
        }
        let step = COMPACT_STEP.max(self.builder.entries() / 8);
        if self.builder.threads() + self.modules.orphans.len() > self.upkeep.compacted + step {
            let tasks = &self.tasks;
            self.builder
                .compact(&mut self.modules.orphans, TOLD_APART, |pid, tid| !tasks.knows(pid, tid));
            self.tasks.threads().for_each(Thread::forget_ids);
            self.upkeep.compacted = self.builder.threads() + self.modules.orphans.len();
        }
        unmapped
    }

    /// Forgets the samples, and keeps all that later ones need.
    pub(crate) fn clear_samples(&mut self) {
        self.builder.clear_samples();
        self.builder.forget_threads();
        self.tasks.threads().for_each(Thread::forget_ids);
        let Upkeep { released: now, forgotten, .. } = &mut self.upkeep;
        let is_old = forgotten.is_some_and(|time| now.saturating_sub(time) > IDLE_LOCATIONS_NS);
        let most = if is_old { FEW_IDLE_LOCATIONS } else { MOST_IDLE_LOCATIONS };
        if self.builder.locations() + self.builder.modules() > most {
            *forgotten = Some(*now);
            self.builder.forget_locations();
            self.builder.forget_modules();
            self.modules.start_afresh(&mut self.builder);
        }
        self.upkeep.compacted = self.modules.orphans.len();
    }

    /// How many mappings, modules, locations, threads and stacks it holds.
    #[cfg(test)]
    pub(crate) fn held(&self) -> usize {
        let regions: usize =
            self.tasks.processes().map(|(.., space)| space.regions().count()).sum();
        let builder = &self.builder;
        let in_profile = builder.locations() + builder.threads() + builder.entries();
        regions + self.modules.len() + self.tasks.count() + in_profile
    }

    fn compare_mappings(&mut self, pid: Pid, read: impl Fn(Pid) -> Mapped) {
        let Some(process) = self.tasks.find(pid) else { return };
        let Mapped { ranges, time } = read(pid);
        let region = |range: Range<u64>| Region {
            start: range.start,
            end: range.end,
            offset: 0,
            content: (),
        };
        let mut mapped = AddressSpace::default();
        ranges.into_iter().for_each(|range| mapped.map(region(range)));
        let ranges = process.space.regions().map(|region| region.start..region.end);
        let (found, missing): (Vec<_>, Vec<_>) =
            ranges.partition(|range| mapped.overlapping(range.clone()).next().is_some());
        process.checked = found.len().max(mapped.regions().count());
        if found.is_empty() {
            // It cannot be read, or `/proc` is that of another pid namespace. The next try must not come soon.
            process.checked = process.checked.max(missing.len());
        } else {
            missing.into_iter().for_each(|range| process.missing.map(region(range)));
        }
        // It must not come due again while this reading waits.
        process.unchecked = usize::MAX / 2;
        self.upkeep.pending.push_back((pid, time));
    }
}
