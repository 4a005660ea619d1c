//! From records in time order to a profile. A live recording and a file take the same path through here.

mod code_map;
pub(crate) mod facts;
mod live_memory;
mod mappings;
mod module;
mod modules;
pub(crate) mod parallel;
mod prelude;
mod skid;
mod stacks;
mod tasks;
mod unwinding;
mod upkeep;
#[cfg(test)]
mod upkeep_tests;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{
    Arch, Attr, AttrFlags, BranchSampleType, BuildId, CoreType, CpuMode, EventDesc, KERNEL_MAPPING,
    Metadata, Pid, Record, Sample, SampleType, StackQuality, Tid, Unsampled,
};
use sampan_profile::{
    EventId, LabelId, ModuleKind, NewSample, ProfileBuilder, Twins, UNKNOWN_MODULE,
};
use sampan_stack::space::Region;

pub(crate) use code_map::CodeMap;
pub(crate) use mappings::{is_hidden_module, void};
use module::named_key;
pub(crate) use module::{
    Finder, MAP_SHARED, MappedFile, Module, OnlyName, Origin, is_generated, plain_name,
};
use modules::{Label, Modules};
pub(crate) use stacks::{GuessMarker, Site, branch_sites, is_return_address, sites};
pub(crate) use tasks::LINGER_NS;
use tasks::{Space, Tasks};
use unwinding::Unwinding;
pub(crate) use upkeep::Mapped;

/// Names for kernel addresses that lie in none of the kernel's mappings.
pub(crate) fn kernel_names(addresses: Vec<sampan_data::NamedAddress>) -> sampan_data::Names {
    sampan_data::Names::new(named_key(KERNEL_MAPPING.as_bytes()), addresses)
}

pub(crate) struct Analysis {
    builder: ProfileBuilder,
    events: Vec<Event>,
    core_types: Vec<CoreType>,
    labels: FxHashMap<u32, LabelId>,
    tasks: Tasks,
    kernel: Space,
    modules: Modules,
    /// For the kernel's addresses outside its mappings, for a guest kernel's, and for all others.
    fallbacks: [Arc<Module>; 3],
    /// `None` while recording, when each mapping brings its binary.
    finder: Option<Finder>,
    listed_build_ids: FxHashMap<PathBuf, BuildId>,
    unwinding: Unwinding,
    sites: Vec<Site>,
    /// The records of a live recording that hold for all its samples: its labels.
    standing: Vec<Record>,
    /// The record that made each of the kernel's modules, by the module's index.
    kernel_sources: FxHashMap<usize, Record>,
    /// Whether any process has mapped generated code.
    has_generated_code: bool,
    upkeep: upkeep::Upkeep,
}

struct Event {
    id: EventId,
    copies_stacks: bool,
    /// Whether its branch stacks hold the calls that have not returned.
    tracks_calls: bool,
    /// Whether it is a hardware counter with `exclude_kernel`.
    counts_user_only: bool,
}

impl Event {
    fn needs_unwinding(&self, sample: &Sample, unwinding: &Unwinding) -> bool {
        let has_no_chain = || !has_user_frames(sample) || unwinding.has_chain_as_hint(sample);
        self.copies_stacks && (!sample.user_stack.is_empty() || has_no_chain())
    }
}

impl Analysis {
    pub(crate) fn new(metadata: &Metadata, finder: Option<Finder>, keep_samples: bool) -> Self {
        let mut builder =
            if keep_samples { ProfileBuilder::with_sample_table() } else { ProfileBuilder::new() };
        let mut modules = Modules::default();
        let fallbacks = [
            (KERNEL_MAPPING, Origin::Kernel, ModuleKind::Kernel),
            ("[guest.kernel.kallsyms]", Origin::Unknown, ModuleKind::Kernel),
            (UNKNOWN_MODULE, Origin::Unknown, ModuleKind::Unknown),
        ];
        let fallbacks = fallbacks.map(|(name, origin, kind)| {
            let label = Label { path: name.as_bytes(), build_id: None, kind };
            modules.insert(named_key(name.as_bytes()), origin, label, &mut builder)
        });
        let unwinding = Unwinding::new(metadata.arch().unwrap_or(Arch::HOST), finder.is_none());
        Self {
            builder,
            events: Vec::new(),
            core_types: metadata.core_types.clone(),
            labels: FxHashMap::default(),
            tasks: Tasks::default(),
            kernel: Space::default(),
            modules,
            fallbacks,
            finder,
            listed_build_ids: metadata
                .build_ids
                .iter()
                .map(|listed| (listed.path.clone(), listed.id))
                .collect(),
            unwinding,
            sites: Vec::new(),
            standing: Vec::new(),
            kernel_sources: FxHashMap::default(),
            has_generated_code: false,
            upkeep: Default::default(),
        }
    }

    /// Allows callers that are guessed from earlier samples and from the live stack.
    pub(crate) fn infer_stacks(&mut self, infer: bool) {
        self.unwinding.infer_stacks(infer);
    }

    /// Learns where the kernel's functions start, which ties its frames to a precise event.
    pub(crate) fn know_kernel(
        &mut self,
        start: impl Fn(u64) -> Option<u64> + Send + Sync + 'static,
    ) {
        self.unwinding.know_kernel(Arc::new(start));
    }

    /// Learns the events at the end of `events` that it does not know yet.
    pub(crate) fn know_events(&mut self, events: &[EventDesc]) {
        self.builder.set_twins(Twins::new(events, &self.core_types));
        for EventDesc { name, attr, .. } in events.iter().skip(self.events.len()) {
            let id = self.builder.distinct_event(name, facts::unit(attr));
            self.unwinding.add_event(attr.precise_ip() > 0);
            self.events.push(Event {
                id,
                tracks_calls: attr.branch_sample_type.contains(BranchSampleType::CALL_STACK),
                counts_user_only: attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)
                    && !matches!(
                        attr.kind,
                        Attr::TYPE_SOFTWARE | Attr::TYPE_TRACEPOINT | Attr::TYPE_BREAKPOINT
                    ),
                copies_stacks: attr
                    .sample_type
                    .contains(SampleType::REGS_USER | SampleType::STACK_USER),
            });
        }
    }

    /// How many threads are alive or, if those are more, how many processes.
    pub(crate) fn tasks(&self) -> usize {
        self.tasks.count()
    }

    pub(crate) fn builder(&mut self) -> &mut ProfileBuilder {
        &mut self.builder
    }

    pub(crate) fn into_builder(self) -> ProfileBuilder {
        self.builder
    }

    /// Takes in the next record. A sample leaves with its stack unwound.
    pub(crate) fn add(&mut self, record: &mut Record) {
        match record {
            Record::Sample(sample) => {
                self.complete_chain(sample);
                self.count(sample)
            }
            Record::Mmap(mmap) => self.add_mapping(mmap, None),
            Record::Comm(comm) => {
                self.builder.facts_mut().comms += 1;
                if comm.exec {
                    self.unwinding.forget(comm.tid);
                }
                self.tasks.rename(comm);
            }
            Record::Fork(fork) => self.tasks.fork(fork),
            Record::Ksymbol(code) => self.add_ksymbol(code),
            Record::Exit(exit) => {
                self.unwinding.forget(exit.tid);
                self.tasks.exit(exit);
            }
            Record::CommandLine(command) => self.tasks.set_command_line(command),
            Record::Lost(lost) => self.add_loss(lost.count),
            // Without a time, it is perf's closing total of losses that it has already reported.
            Record::LostSamples(lost) if lost.stamp.time.is_some_and(|time| time != 0) => {
                self.add_loss(lost.count)
            }
            Record::Throttle(_) => self.builder.facts_mut().throttled += 1,
            Record::BuildId(listed) => {
                _ = self.listed_build_ids.insert(listed.path.clone(), listed.id)
            }
            Record::Label(label) => {
                self.labels.insert(label.id, self.builder.label(&label.text));
                self.keep_standing(label.clone().into());
            }
            Record::Names(names) => self.modules.apply(names, &mut self.builder),
            Record::Unsampled(unsampled) => self.add_unsampled(unsampled),
            Record::Summary(summary) => {
                let events = self.events.iter().map(|event| event.id);
                self.builder.set_event_times(events.zip(summary.event_times.iter().copied()));
                facts::summarise(&mut self.builder, summary)
            }
            _ => {}
        }
    }

    /// Completes the call chains among the next `records` on this many threads, before any record is taken in. It
    /// leaves out the samples that depend on an earlier one of them.
    pub(crate) fn unwind_ahead<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a mut Record>,
        threads: usize,
    ) {
        let (mut dumps, mut changed) = (Vec::new(), FxHashSet::default());
        let unknown = Space::default();
        for record in records {
            let sample = match record {
                Record::Sample(sample) => sample,
                other => {
                    changed.extend(task_changed_by(other));
                    continue;
                }
            };
            if [sample.pid.main_thread(), sample.tid].iter().any(|task| changed.contains(task)) {
                continue;
            }
            match self.events.get(sample.event) {
                Some(event) if event.needs_unwinding(sample, &self.unwinding) => dumps.push(sample),
                Some(event) if event.tracks_calls && !event.copies_stacks => {
                    stacks::chain_from_branches(sample)
                }
                Some(_) if self.unwinding.is_precise(sample) => self
                    .unwinding
                    .tie_chain(sample, self.tasks.space(sample.pid).unwrap_or(&unknown)),
                _ => {}
            }
        }
        if !dumps.is_empty() {
            let space_of = |pid| self.tasks.space(pid).unwrap_or(&unknown);
            self.unwinding.unwind_all(&mut dumps, threads, space_of);
        }
    }

    /// The name of a thread, and the title of its process.
    pub(crate) fn thread_names(&mut self, sample: &Sample) -> [Arc<OsStr>; 2] {
        let (process, thread) = self.tasks.thread(sample.pid, sample.tid);
        thread.names(sample.tid, process)
    }

    /// What lies at the addresses that a process sees.
    pub(crate) fn code(&mut self, pid: Pid) -> CodeMap<'_> {
        let process = &self.tasks.process(pid).space;
        CodeMap { process, kernel: &self.kernel, fallbacks: &self.fallbacks }
    }

    /// Unwinds a sample without adding it to the profile. Gives the address, module and place of each user frame.
    pub(crate) fn user_places(&mut self, sample: &mut Sample) -> Vec<(u64, Arc<Module>, u64)> {
        let space = &self.tasks.process(sample.pid).space;
        self.unwinding.unwind(sample, space);
        stacks::sites(sample, &mut self.sites);
        let place = |&(_, address): &Site| match space.find(address) {
            Some(region) => (address, region.content.clone(), region.offset_of(address)),
            None => (address, self.fallbacks[2].clone(), address),
        };
        self.sites.iter().filter(|(mode, _)| *mode == CpuMode::User).map(place).collect()
    }

    /// The places that were sampled since the last call and have no name yet.
    pub(crate) fn take_unnamed(&mut self) -> Vec<(Arc<Module>, Vec<u64>)> {
        self.modules.take_unnamed(|_| true)
    }

    /// Those of them that lie in generated code.
    pub(crate) fn take_unnamed_generated(&mut self) -> Vec<(Arc<Module>, Vec<u64>)> {
        self.modules.take_unnamed(|module| module.kind == ModuleKind::Jit)
    }

    /// What a process has mapped at `address` now.
    pub(crate) fn region(&self, pid: Pid, address: u64) -> Option<&Region<Arc<Module>>> {
        self.tasks.space(pid)?.find(address)
    }

    /// The same for a range, from its end down.
    pub(crate) fn regions_in(
        &self,
        pid: Pid,
        range: std::ops::Range<u64>,
    ) -> impl Iterator<Item = &Region<Arc<Module>>> {
        self.tasks.space(pid).map(|space| space.overlapping(range)).into_iter().flatten()
    }

    /// What a process has mapped now.
    pub(crate) fn regions(&self, pid: Pid) -> impl Iterator<Item = &Region<Arc<Module>>> {
        self.tasks.space(pid).into_iter().flat_map(|space| space.regions())
    }

    /// A number that changes whenever the mappings of a process do.
    pub(crate) fn mappings_generation(&self, pid: Pid) -> u64 {
        self.tasks.space(pid).map_or(0, |space| space.generation())
    }

    /// Completes the call chain of a sample without counting it.
    pub(crate) fn unwind(&mut self, sample: &mut Sample) {
        if self.events.get(sample.event).is_some_and(|event| event.copies_stacks) {
            self.unwinding.unwind(sample, &self.tasks.process(sample.pid).space);
        }
    }

    fn add_loss(&mut self, count: u64) {
        let facts = self.builder.facts_mut();
        facts.lost = facts.lost.saturating_add(count);
    }

    fn add_unsampled(&mut self, unsampled: &Unsampled) {
        let (&Unsampled { pid, tid, .. }, builder) = (unsampled, &mut self.builder);
        let Some(event) = self.events.get(unsampled.event) else {
            return builder.facts_mut().skipped += 1;
        };
        let thread = if self.tasks.knows(pid, tid) {
            self.tasks.linger(tid, unsampled.time);
            let (process, thread) = self.tasks.thread(pid, tid);
            thread.id(tid, process, builder)
        } else {
            builder.thread(pid, tid, "", "")
        };
        builder.add_unsampled(event.id, thread, unsampled);
    }

    /// Gives a sample its call chain, unless it has that.
    pub(crate) fn complete_chain(&mut self, sample: &mut Sample) {
        match self.events.get(sample.event) {
            Some(event) if event.needs_unwinding(sample, &self.unwinding) => {
                self.unwinding.unwind(sample, &self.tasks.process(sample.pid).space);
            }
            Some(event) if event.tracks_calls && !event.copies_stacks => {
                stacks::chain_from_branches(sample)
            }
            Some(_) if self.unwinding.is_precise(sample) => {
                self.unwinding.tie_chain(sample, &self.tasks.process(sample.pid).space)
            }
            _ => {}
        }
    }

    /// Adds a sample whose call chain is complete.
    pub(crate) fn count(&mut self, sample: &Sample) {
        self.adopt_sampled_code(sample);
        let Self { builder, modules, kernel, fallbacks, .. } = self;
        let Some(event) = self.events.get(sample.event) else {
            return builder.facts_mut().skipped += 1;
        };
        let (process, thread) = self.tasks.thread(sample.pid, sample.tid);
        stacks::sites(sample, &mut self.sites);
        let code = CodeMap { process: &process.space, kernel, fallbacks };
        let mut locate = |site, builder: &mut ProfileBuilder| {
            let (module, place) = code.find(site);
            modules.locate(module, place, builder)
        };
        // The interrupt may come after the thread has entered the kernel, where the event does not count.
        let user = || self.sites.iter().position(|site| site.0 == CpuMode::User);
        let skid = event.counts_user_only.then(user).flatten().unwrap_or(0);
        let (skid, sites) = self.sites.split_at(skid);
        let stack = thread.recent.intern((sample, sites), code.generations(), builder, &mut locate);
        // A recording carries the names of those frames, and of its branches, too.
        if self.finder.is_none() {
            let others = skid.iter().copied().chain(stacks::branch_sites(sample));
            others.for_each(|site| _ = locate(site, builder));
        }
        let thread = thread.id(sample.tid, process, builder);
        builder.facts_mut().branch_entries += sample.branches().len() as u64;
        builder.add(NewSample {
            time: sample.time.unwrap_or(0),
            thread,
            cpu: sample.cpu,
            event: event.id,
            period: sample.period,
            stack,
            quality: sample.quality,
            label: sample.label.and_then(|id| self.labels.get(&id).copied()),
            state: sample.state,
        });
    }
}

/// The thread whose later samples unwind differently after `record`. A main thread stands for its whole process.
fn task_changed_by(record: &Record) -> Option<Tid> {
    match record {
        Record::Mmap(mmap) => Some(mmap.pid.main_thread()),
        Record::Comm(comm) if comm.exec => Some(comm.pid.main_thread()),
        Record::Fork(task) | Record::Exit(task) => Some(task.tid),
        _ => None,
    }
}

/// Whether another tool has unwound the sample already.
fn has_user_frames(sample: &Sample) -> bool {
    sample.quality != StackQuality::Unknown
        || sample.callchain.contains(&sampan_data::context::USER)
}
