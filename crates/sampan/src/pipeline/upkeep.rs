//! Keeps the memory of a live recording level, by forgetting code that is gone and threads that have ended.
//!
//! The kernel has no record for `munmap`. So each time that a process has made many mappings, they are compared with
//! `/proc/PID/maps`. Each kind of walk waits until enough is new to repay it, which keeps the time linear.

use std::collections::VecDeque;
use std::ops::Range;

use sampan_data::Pid;
use sampan_stack::space::{AddressSpace, Region};

use super::Pipeline;
use super::processes::Thread;
use crate::symbolize::RuntimeAddress;

const RELEASE_INTERVAL_NS: u64 = 1_000_000_000;
/// The fewest new threads, or forgotten locations, for which the profile is compacted.
const COMPACT_STEP: usize = 1024;
/// Of the threads that have ended, and of the JIT functions that are gone, a profile tells the heaviest apart.
const TOLD_APART: usize = 1024;
/// An emptied profile keeps the names of this many locations and modules for its next samples.
const MOST_IDLE_LOCATIONS: usize = 20_000;
/// It keeps more than a few for this long at most, or the rare ones would pile up for hours.
const FEW_IDLE_LOCATIONS: usize = 1000;
const IDLE_LOCATIONS_NS: u64 = 25_000_000_000;

/// All that a process had mapped, with any protection, at some moments within `time`.
pub(crate) struct ProcMaps {
    pub(crate) ranges: Vec<Range<u64>>,
    pub(crate) time: Range<u64>,
}

impl ProcMaps {
    /// Reads it from `/proc`. A process that has gone, or that we may not look into, has no ranges.
    pub(crate) fn read(pid: Pid) -> Self {
        let began = crate::clock::now();
        let mappings = sampan_event::procfs::mappings(pid).unwrap_or_default();
        let ranges = mappings.into_iter().map(|mapping| mapping.range).collect();
        Self { ranges, time: began..crate::clock::now() }
    }
}

#[derive(Default)]
pub(super) struct Upkeep {
    /// The readings that are newer than the records so far. Earlier samples may still lie in what they found unmapped.
    pending: VecDeque<(Pid, Range<u64>)>,
    /// When modules were last released.
    released: u64,
    /// When locations were last forgotten, or the first record came.
    forgotten: Option<u64>,
    /// How many threads and orphans the last compaction left.
    compacted: usize,
}

impl Pipeline {
    /// Forgets what later records cannot need. `read` tells what a process has mapped: [`ProcMaps::read`].
    pub(crate) fn forget_what_is_gone(&mut self, read: impl Fn(Pid) -> ProcMaps) {
        for pid in std::mem::take(&mut self.processes.to_recheck) {
            self.compare_mappings(pid, &read);
        }
        let Self { processes, aggregator, upkeep, jit, now, .. } = self;
        let (tasks, modules, builder) =
            (&mut processes.tasks, &mut processes.modules, &mut aggregator.builder);
        while let Some((pid, time)) = upkeep.pending.pop_front_if(|(_, time)| time.end <= *now) {
            let Some(process) = tasks.find(pid) else { continue };
            for Region { start, end, .. } in std::mem::take(&mut process.missing).regions() {
                process.space.unmap(*start..*end);
                process.generated.forget(*start..*end, time.start);
                jit.iter_mut().for_each(|jit| jit.forget(pid, *start..*end, time.start));
            }
            (process.unchecked, process.is_being_checked) = (0, false);
        }
        if modules.has_doubled() || now.saturating_sub(upkeep.released) > RELEASE_INTERVAL_NS {
            upkeep.released = *now;
            upkeep.forgotten.get_or_insert(*now);
            modules.release_unmapped();
            processes.kernel.forget_unmapped();
        }
        let step = COMPACT_STEP.max(builder.entries() / 8);
        if builder.threads() + modules.orphans.len() > upkeep.compacted + step {
            builder.compact(&mut modules.orphans, TOLD_APART, |pid, tid| !tasks.knows(pid, tid));
            tasks.threads().for_each(Thread::forget_ids);
            upkeep.compacted = builder.threads() + modules.orphans.len();
        }
    }

    /// Forgets the functions of languages that no longer run, if many are new. The symbolizer must be idle.
    pub(crate) fn forget_idle_functions(&mut self) {
        let functions = self.symbolizer.runtime_functions();
        if !functions.is_crowded() {
            return;
        }
        let (modules, function) =
            (&mut self.processes.modules, |address| RuntimeAddress::at(address)?.function());
        let saved = self.stages.iter().flat_map(|stage| stage.saved_chains()).flatten();
        let unnamed = saved.map(|entry| entry.wrapping_sub(1)).chain(modules.unnamed_functions());
        unnamed.filter_map(function).for_each(|id| _ = functions.keep(id));
        functions.end_epoch();
        self.unwinder.end_epoch();
        let is_gone = |address| function(address).is_some_and(|id| functions.get(id).is_none());
        modules.release_functions(is_gone);
        self.aggregator.builder.forget_functions(&modules.orphans, is_gone);
    }

    /// Empties the profile, and keeps all that later samples need.
    pub(crate) fn clear_samples(&mut self) {
        let (builder, modules) = (&mut self.aggregator.builder, &mut self.processes.modules);
        builder.clear_samples();
        builder.forget_threads();
        self.processes.tasks.threads().for_each(Thread::forget_ids);
        let Upkeep { released: now, forgotten, .. } = &mut self.upkeep;
        let is_old = forgotten.is_some_and(|time| now.saturating_sub(time) > IDLE_LOCATIONS_NS);
        let most = if is_old { FEW_IDLE_LOCATIONS } else { MOST_IDLE_LOCATIONS };
        if builder.locations() + builder.modules() > most {
            *forgotten = Some(*now);
            builder.forget_locations();
            builder.forget_modules();
            modules.register_anew(builder);
        }
        self.upkeep.compacted = modules.orphans.len();
    }

    fn compare_mappings(&mut self, pid: Pid, read: impl Fn(Pid) -> ProcMaps) {
        let Some(process) = self.processes.tasks.find(pid) else { return };
        let ProcMaps { ranges, time } = read(pid);
        let region = |Range { start, end }| Region { start, end, offset: 0, content: () };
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
        self.upkeep.pending.push_back((pid, time));
    }
}
