//! Names JIT code from jitdumps, for live processes and for other tools' recordings.
//!
//! A jitdump's records have times, so each is applied just before the first later sample. A function gets a mapping
//! of its own when it is sampled, and that mapping has its name and lines.
//!
//! A runtime may buffer its records. Until they come, a live process's sampled addresses wait for their names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, CpuMode, EventDesc, Mmap, Pid, Record, Sample, Warning};
use sampan_stack::elf::FileOffset;
use sampan_stack::space::Region;
use sampan_stack::symbols::JitChange;

use super::process::Key;
use crate::pipeline::callchain::{FrameAddress, branch_addresses, frame_addresses};
use crate::pipeline::processes::GeneratedCode;
use crate::pipeline::{Input, Pipeline};
use crate::symbolize::{
    DumpedFunction, FixedName, JitDumpReader, Module, Origin, Retraction, jitdump_ids,
};

/// A process has a jitdump for each runtime in it. No more than this many are read.
const MOST_DUMPS: usize = 8;
/// With more waiting addresses than this, those whose mappings are gone are given up.
const MOST_WAITING: usize = 100_000;
/// The time between two walks of the waiting addresses, while no record comes.
const TIDY_INTERVAL_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(crate) struct JitDumps {
    processes: FxHashMap<Pid, DumpedProcess>,
    /// Whether a file's records are stamped by `CLOCK_MONOTONIC`, as a jitdump's are.
    is_monotonic: bool,
    /// Whether they are left alone, because a recording has its names already.
    pub(crate) are_ignored: bool,
    /// Whether a live sample's time is that of its stack. A snapshot's is a little earlier.
    pub(crate) has_exact_times: bool,
    frames: Vec<FrameAddress>,
    /// That of a jitdump which has been closed.
    warning: Option<Warning>,
}

#[derive(Default)]
struct DumpedProcess {
    readers: Vec<JitDumpReader>,
    /// Sampled addresses that no record has named yet, with the times of their first and last samples.
    waiting: BTreeMap<Key, (Arc<Module>, Range<u64>)>,
    /// When `waiting` is next worth a walk.
    due_at: u64,
}

impl JitDumps {
    pub(crate) fn set_events(&mut self, events: &[EventDesc]) {
        self.is_monotonic = events.iter().all(|EventDesc { attr, .. }| {
            attr.flags.contains(AttrFlags::USE_CLOCKID) && attr.clockid == Attr::CLOCK_MONOTONIC
        });
    }

    /// Has the next records read from the files as they are now.
    pub(crate) fn poll(&mut self) {
        self.processes.values_mut().flat_map(|it| &mut it.readers).for_each(JitDumpReader::poll);
    }

    pub(crate) fn warning(&self) -> Option<Warning> {
        let mut readers = self.processes.values().flat_map(|it| &it.readers);
        self.warning.clone().or_else(|| readers.find_map(JitDumpReader::warning))
    }

    fn close(&mut self, pid: Pid) {
        let readers = self.processes.remove(&pid).map_or(Vec::new(), |it| it.readers);
        self.warning =
            self.warning.take().or_else(|| readers.iter().find_map(JitDumpReader::warning));
    }
}

impl Pipeline {
    /// Applies the records that are due at the first of `inputs`, and tells how many inputs come before the next.
    #[inline]
    pub(in crate::pipeline) fn apply_jitdumps(&mut self, inputs: &[Input]) -> usize {
        if self.dumps.processes.is_empty() {
            return inputs.len();
        }
        let due = self.apply_jitdumps_at(inputs[0].time());
        1 + inputs[1..].iter().take_while(|input| input.time() < due).count()
    }

    /// Gives the time of the next record.
    fn apply_jitdumps_at(&mut self, now: u64) -> u64 {
        // A function that has been replaced since then may have been before the stack was taken.
        let until =
            if self.processes.is_live() && !self.dumps.has_exact_times { u64::MAX } else { now };
        let (mut due, mut gone, mut retractions) = (u64::MAX, Vec::new(), Vec::new());
        for (&pid, DumpedProcess { readers, due_at, .. }) in &mut self.dumps.processes {
            let Some(process) = self.processes.tasks.find(pid) else {
                gone.push(pid);
                continue;
            };
            let code = &mut process.generated;
            let before = (code.dumped.generation(), code.known_until);
            for reader in readers.iter_mut() {
                while let Some(change) = reader.next(until) {
                    apply(change, reader, code, &mut |it| retractions.push((pid, it)));
                }
                due = due.min(reader.due());
            }
            code.known_until = readers.iter().map(JitDumpReader::known_until).min().unwrap_or(0);
            if before != (code.dumped.generation(), code.known_until) {
                *due_at = 0;
            }
        }
        gone.into_iter().for_each(|pid| self.dumps.close(pid));
        if !retractions.is_empty() {
            self.with_jit(|jit, table, made| jit.retract(retractions, now, table, made));
        }
        due
    }

    /// Sees a record before the process table does.
    #[inline]
    pub(in crate::pipeline) fn prepare_jitdumps_for(&mut self, record: &Record) {
        match record {
            Record::Mmap(mmap) if !mmap.is_kernel() && jitdump_ids(mmap).is_some() => {
                self.open_jitdump(mmap)
            }
            // A forked child has its parent's functions, and no jitdump that would say what replaces them.
            Record::Mmap(mmap)
                if self.processes.has_jitdumps
                    && super::is_jit_code(mmap)
                    && !self.dumps.processes.contains_key(&mmap.pid) =>
            {
                if let Some(process) = self.processes.tasks.find(mmap.pid) {
                    process.generated.dumped.unmap(mmap.start..mmap.start.saturating_add(mmap.len));
                }
            }
            Record::Sample(sample) if self.processes.has_jitdumps => {
                self.map_dumped_functions(sample)
            }
            Record::Fork(fork) if fork.pid != fork.parent_pid && !fork.preexisting => {
                self.dumps.close(fork.pid)
            }
            Record::Comm(comm) if comm.exec => self.dumps.close(comm.pid),
            Record::Exit(exit) if exit.tid == exit.pid.main_thread() => {
                self.name_waiting(exit.pid, record.time().unwrap_or(self.now))
            }
            _ => {}
        }
    }

    fn open_jitdump(&mut self, mmap: &Mmap) {
        let reader = match self.symbolizer.recorded_binaries() {
            _ if self.dumps.are_ignored => None,
            Some(binaries) => JitDumpReader::recorded(
                mmap,
                &mut crate::lock::lock(binaries),
                self.dumps.is_monotonic,
            ),
            None => JitDumpReader::live(mmap),
        };
        let Some(reader) = reader else { return };
        let readers = &mut self.dumps.processes.entry(mmap.pid).or_default().readers;
        if readers.len() < MOST_DUMPS && readers.iter().all(|it| it.identity != reader.identity) {
            readers.push(reader);
            self.processes.has_jitdumps = true;
        }
    }

    /// Gives each function in `sample` a mapping, unless it has one, and takes away those that no longer hold.
    fn map_dumped_functions(&mut self, sample: &Sample) {
        let (pid, table) = (sample.pid, &mut self.processes);
        let mut process = self.dumps.processes.get_mut(&pid).filter(|_| table.is_live());
        // A forked child has functions, and no jitdump.
        let has_functions = |code: &GeneratedCode| code.dumped.generation() != 0;
        let is_wanted = process.is_some() || table.tasks.generated(pid).is_some_and(has_functions);
        let Some(time) = sample.time.filter(|_| is_wanted) else { return };
        let (frames, mut made) = (&mut self.dumps.frames, Vec::new());
        frame_addresses(sample, frames);
        frames.extend(branch_addresses(sample));
        frames.retain(|frame| matches!(frame.0, CpuMode::User | CpuMode::Unknown));
        for &(_, address) in frames.iter() {
            let Some(region) = table.region(pid, address).filter(|it| lacks_symbols(it, address))
            else {
                continue;
            };
            let mapped = region.content.fixed_name.get().and_then(|it| it.dumped.as_ref());
            if let Some((function, addresses)) = table.dumped_function(pid, address, time..time) {
                function.last_run.fetch_max(time, Relaxed);
                let is_mapped = mapped.is_some_and(|it| Arc::ptr_eq(it, function));
                if !is_mapped || region.content.jit_pid() != Some(pid) {
                    let name = FixedName::of_dumped(function.clone());
                    made.push(table.remap_jit(pid, within(addresses, region), time));
                    table.region(pid, address).inspect(|it| _ = it.content.fixed_name.set(name));
                }
                continue;
            }
            if mapped.is_some() {
                made.push(table.remap_jit(pid, region.start..region.end, time));
            }
            if let Some((process, region)) = process.as_mut().zip(table.region(pid, address))
                && region.content.jit_pid() == Some(pid)
            {
                let waiting = process.waiting.entry((address, region.content.index));
                waiting.or_insert_with(|| (region.content.clone(), time..time)).1.end = time;
            }
        }
        made.iter_mut().for_each(|record| self.emit(record));
    }

    /// Names the addresses whose records have come late.
    pub(in crate::pipeline) fn symbolize_dumped(&mut self, is_final: bool) {
        if self.dumps.processes.is_empty() || !self.processes.is_live() {
            return;
        }
        self.dumps.poll();
        self.apply_jitdumps_at(self.now);
        let due = self.dumps.processes.iter().filter(|(_, it)| is_final || it.due_at <= self.now);
        for pid in due.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            self.name_waiting(pid, self.now);
        }
    }

    fn name_waiting(&mut self, pid: Pid, now: u64) {
        let Some(process) = self.dumps.processes.get_mut(&pid) else { return };
        process.due_at = now.saturating_add(TIDY_INTERVAL_NS);
        let table = &mut self.processes;
        let known_until = table.tasks.generated(pid).map_or(0, |code| code.known_until);
        let (mut names, mut mappings) = (Vec::new(), Vec::new());
        let has_room = process.waiting.len() < MOST_WAITING;
        process.waiting.retain(|&(address, index), (module, time)| {
            let region = table.region(pid, address).filter(|it| it.content.index == index);
            let Some((function, addresses)) = table.dumped_function(pid, address, time.clone())
            else {
                let is_recent = now.saturating_sub(time.end) < TIDY_INTERVAL_NS;
                return region.is_some() || is_recent || has_room && time.end > known_until;
            };
            let mut record = module.names(vec![function.name(address)]);
            record.untrusted_uid = function.untrusted_uid;
            names.push(((address, index), record));
            // Later samples there must not get the name before the records have caught up with them.
            if let Some(addresses) = region.map(|region| within(addresses, region)) {
                mappings.push(table.remap_jit(pid, addresses, now.saturating_add(1)));
            }
            false
        });
        if !names.is_empty() {
            let keys = names.iter().map(|it| it.0);
            self.with_jit(|jit, table, made| jit.stop_waiting(pid, keys, now, table, made));
            let records = names.into_iter().map(|(_, names)| names.into()).chain(mappings);
            records.for_each(|mut record| self.emit(&mut record));
        }
    }
}

/// Applies one record. If samples got the name of a function after this has replaced it, that name is retracted.
fn apply(
    (time, change): (u64, JitChange),
    reader: &mut JitDumpReader,
    GeneratedCode { dumped, .. }: &mut GeneratedCode,
    retract: &mut dyn FnMut(Retraction),
) {
    let (addresses, function) = match change {
        JitChange::Load(addresses, function) => (addresses, Some(Arc::new(function))),
        JitChange::Move(from, to) => {
            let moved =
                dumped.find(from).and_then(|it| it.content.as_ref().filter(|it| it.start == from));
            let function = moved.map(|it| it.function.clone());
            // Without times, samples from before the move need the old place.
            if function.is_some() && time != 0 {
                dumped.unmap(from..from.saturating_add(to.end - to.start));
            }
            (to, function)
        }
    };
    let mut in_doubt = Vec::new();
    for old in dumped.overlapping(addresses.clone()) {
        let shared = within(addresses.clone(), old);
        let is_same =
            old.content.as_ref().zip(function.as_ref()).is_some_and(|(old, new)| {
                old.start == addresses.start && old.function.reads_like(new)
            });
        // Another jitdump of the process may have been read further.
        let is_older = old.content.as_ref().is_some_and(|old| old.since > time);
        if let Some(old) =
            old.content.as_ref().filter(|it| !is_same && it.last_run.load(Relaxed) > time)
        {
            retract(Retraction { addresses: shared.clone(), since: old.since });
        }
        in_doubt.extend(((time == 0 || is_older) && !is_same).then_some(shared));
    }
    let Range { start, end } = addresses;
    let content = function.map(|function| {
        let (last_run, untrusted_uid) = (0.into(), reader.untrusted_uid);
        Arc::new(DumpedFunction { function, start, since: time, last_run, untrusted_uid })
    });
    let region = Region { start, end, offset: 0, content };
    let spent = reader.allowance.spent() + cost(&region);
    dumped.map(region);
    for Range { start, end } in in_doubt {
        dumped.map(Region { start, end, offset: 0, content: None });
    }
    // What has been replaced is deducted only now, and must leave room for a while, or each record would cost a walk.
    if !reader.allowance.set_spent(spent) {
        let held: u64 = dumped.regions().map(cost).sum();
        if !reader.allowance.set_spent(held) || held > spent / 4 * 3 {
            reader.give_up();
        }
    }
}

fn cost(region: &Region<Option<Arc<DumpedFunction>>>) -> u64 {
    const REGION: u64 = 200;
    REGION + region.content.as_ref().map_or(0, |it| it.function.memory as u64)
}

fn within<T>(addresses: Range<u64>, region: &Region<T>) -> Range<u64> {
    addresses.start.max(region.start)..addresses.end.min(region.end)
}

/// Whether no binary names the code. Runtimes also map code that they have compiled earlier, in formats of their own.
fn lacks_symbols(region: &Region<Arc<Module>>, address: u64) -> bool {
    let offset = FileOffset(region.offset_of(address));
    match region.content.origin {
        Origin::Jit { .. } => true,
        Origin::File(_) => {
            region.content.binary().is_none_or(|it| it.elf().address_of(offset).is_none())
        }
        _ => false,
    }
}
