//! From records in time order to a profile. A live recording and a file take the same path through here.

pub(crate) mod facts;
mod live_memory;
mod module;
mod modules;
pub(crate) mod parallel;
mod prelude;
mod stacks;
mod tasks;
mod unwinding;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{
    Arch, BranchSampleType, BuildId, CpuMode, EventDesc, FileIdentity, Metadata, Mmap, Pid, Record,
    Sample, SampleType, StackQuality, Task, Tid,
};
use sampan_profile::{EventId, LabelId, ModuleKind, NewSample, ProfileBuilder};
use sampan_stack::space::Region;

pub(crate) use module::{Finder, MAP_SHARED, MappedFile, Module, Origin, is_generated, plain_name};
use module::{file_key, generated_key, named_key};
use modules::{Label, Modules};
pub(crate) use stacks::{Site, branch_sites, is_return_address, sites};
use tasks::{Space, Tasks, Thread};
use unwinding::Unwinding;

use crate::binaries::{Binary, kernel_module_name, undeleted};

const KERNEL: &str = "[kernel.kallsyms]";
/// An emptied profile keeps the names of this many places for its next samples. More would grow without end.
const MOST_IDLE_LOCATIONS: usize = 20_000;
/// The most mappings, over all forks, among which generated code is given a module for the child.
const MOST_INHERITED: usize = 1 << 20;
const RELEASE_INTERVAL_NS: u64 = 5_000_000_000;

/// Names for kernel addresses that lie in none of the kernel's mappings.
pub(crate) fn kernel_names(addresses: Vec<sampan_data::NamedAddress>) -> sampan_data::Names {
    sampan_data::Names::new(named_key(KERNEL.as_bytes()), addresses)
}

pub(crate) struct Analysis {
    builder: ProfileBuilder,
    events: Vec<Event>,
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
    /// The records of a live recording that hold for all its samples: labels, and the kernel's mappings.
    standing: Vec<Record>,
    /// When binaries were last let go.
    released: u64,
    /// How much of [`MOST_INHERITED`] is used up.
    inherited: usize,
}

struct Event {
    id: EventId,
    copies_stacks: bool,
    /// Whether its branch stacks hold the calls that have not returned.
    tracks_calls: bool,
}

impl Event {
    fn needs_unwinding(&self, sample: &Sample) -> bool {
        self.copies_stacks && (!sample.user_stack.is_empty() || !has_user_frames(sample))
    }
}

impl Analysis {
    pub(crate) fn new(metadata: &Metadata, finder: Option<Finder>, keep_samples: bool) -> Self {
        let mut builder =
            if keep_samples { ProfileBuilder::with_sample_table() } else { ProfileBuilder::new() };
        let mut modules = Modules::default();
        let fallbacks = [
            (KERNEL, Origin::Kernel, ModuleKind::Kernel),
            ("[guest.kernel.kallsyms]", Origin::Unknown, ModuleKind::Kernel),
            ("[unknown]", Origin::Unknown, ModuleKind::Unknown),
        ];
        let fallbacks = fallbacks.map(|(name, origin, kind)| {
            let label = Label { path: name.as_bytes(), build_id: None, kind };
            modules.insert(named_key(name.as_bytes()), origin, label, &mut builder)
        });
        let unwinding = Unwinding::new(metadata.arch().unwrap_or(Arch::HOST), finder.is_none());
        Self {
            builder,
            events: Vec::new(),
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
            released: 0,
            inherited: 0,
        }
    }

    /// Learns the events at the end of `events` that it does not know yet.
    pub(crate) fn know_events(&mut self, events: &[EventDesc]) {
        for EventDesc { name, attr, .. } in events.iter().skip(self.events.len()) {
            let id = self.builder.distinct_event(name, facts::unit(attr));
            self.events.push(Event {
                id,
                tracks_calls: attr.branch_sample_type.contains(BranchSampleType::CALL_STACK),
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
            Record::Sample(sample) => self.add_sample(sample),
            Record::Mmap(mmap) => self.add_mapping(mmap, None),
            Record::Comm(comm) => {
                self.builder.facts_mut().comms += 1;
                if comm.exec {
                    self.unwinding.forget(comm.tid);
                }
                self.tasks.rename(comm);
            }
            Record::Fork(fork) => self.add_fork(fork),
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
            Record::Summary(summary) => facts::summarise(&mut self.builder, summary),
            _ => {}
        }
    }

    /// Takes in a mapping, with the binary that was opened for it while recording.
    ///
    /// The record leaves with an identity that tells this binary from any other at its path.
    pub(crate) fn add_mapping(&mut self, mmap: &mut Mmap, binary: Option<Arc<Binary>>) {
        self.builder.facts_mut().mmaps += 1;
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        let (offset, content) = match mmap.mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => return,
            CpuMode::Kernel if is_hidden_module(mmap) => return,
            CpuMode::Kernel => {
                let content = self.kernel_module(mmap);
                self.keep_standing(mmap.clone().into());
                return self.kernel.map(Region { start, end, offset: start, content });
            }
            _ if !mmap.is_code() => return,
            _ if is_generated(mmap) => {
                self.tasks.process(mmap.pid).generates_code = true;
                (start, self.generated_module(mmap.pid, None, mmap.stamp.time, start))
            }
            _ => (mmap.offset, self.file_module(mmap, binary)),
        };
        self.keep_source(&content, mmap);
        self.tasks.process(mmap.pid).space.map(Region { start, end, offset, content });
    }

    /// Completes the call chains among the next `records` on this many threads, before any record is taken in. It
    /// leaves out the samples that depend on an earlier one of them.
    pub(crate) fn unwind_ahead<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a mut Record>,
        threads: usize,
    ) {
        let (mut dumps, mut changed) = (Vec::new(), FxHashSet::default());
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
                Some(event) if event.needs_unwinding(sample) => dumps.push(sample),
                Some(event) if event.tracks_calls && !event.copies_stacks => {
                    stacks::chain_from_branches(sample)
                }
                _ => {}
            }
        }
        if !dumps.is_empty() {
            let unknown = Space::default();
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
        self.modules.take_unnamed()
    }

    /// What a process has mapped now.
    pub(crate) fn regions(&self, pid: Pid) -> impl Iterator<Item = &Region<Arc<Module>>> {
        self.tasks.space(pid).into_iter().flat_map(|space| space.regions())
    }

    /// Forgets the samples, and keeps all that later ones need.
    pub(crate) fn clear_samples(&mut self) {
        self.builder.clear_samples();
        self.builder.forget_threads();
        self.tasks.threads().for_each(Thread::forget_ids);
        if self.builder.locations() > MOST_IDLE_LOCATIONS {
            self.builder.forget_locations();
            self.modules.forget_places();
        }
    }

    /// Now and then, closes the binaries that no process maps any more.
    pub(crate) fn release_binaries(&mut self, now: u64) {
        if now.saturating_sub(self.released) > RELEASE_INTERVAL_NS {
            self.released = now;
            self.modules.release_unmapped();
        }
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

    fn add_sample(&mut self, sample: &mut Sample) {
        match self.events.get(sample.event) {
            Some(event) if event.needs_unwinding(sample) => {
                self.unwinding.unwind(sample, &self.tasks.process(sample.pid).space);
            }
            Some(event) if event.tracks_calls && !event.copies_stacks => {
                stacks::chain_from_branches(sample)
            }
            _ => {}
        }
        self.count(sample);
    }

    /// Adds a sample whose call chain is complete.
    pub(crate) fn count(&mut self, sample: &Sample) {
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
        let stack = thread.recent.intern(&self.sites, code.generations(), builder, &mut locate);
        // A recording carries the names of its branches too.
        if self.finder.is_none() {
            stacks::branch_sites(sample).for_each(|site| _ = locate(site, builder));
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

    /// From here on, parent and child may generate different code at the same address.
    fn add_fork(&mut self, fork: &Task) {
        let Some(child) = self.tasks.fork(fork).filter(|child| child.generates_code) else {
            return;
        };
        if self.inherited > MOST_INHERITED {
            return self.builder.warn(
                "Processes with generated code forked too often to follow; the later children have their \
                 parents' names for that code.",
            );
        }
        self.inherited += child.space.regions().count();
        let generated = child.space.regions().filter_map(|region| match region.content.origin {
            Origin::Generated { pid, inherited_from } => {
                Some((region.start, region.end, inherited_from.unwrap_or(pid)))
            }
            _ => None,
        });
        for (start, end, maker) in generated.collect::<Vec<_>>() {
            let content = self.generated_module(fork.pid, Some(maker), fork.stamp.time, start);
            let mut source = Mmap::new(fork.pid, start, end - start, start, "//anon");
            source.stamp = fork.stamp;
            self.keep_source(&content, &source);
            self.tasks.process(fork.pid).space.map(Region { start, end, offset: start, content });
        }
    }

    fn kernel_module(&mut self, mmap: &Mmap) -> Arc<Module> {
        let path = mmap.path.as_os_str().as_bytes();
        // The kernel's own mapping has a symbol after its name.
        let path = if path.starts_with(KERNEL.as_bytes()) { KERNEL.as_bytes() } else { path };
        // perf names a module by its file, and the kernel by its name.
        let is_file = mmap.path.is_absolute() && path.windows(3).any(|part| part == b".ko");
        let name = is_file.then(|| format!("[{}]", kernel_module_name(mmap)));
        let shown = name.as_ref().map_or(path, String::as_bytes);
        let label = Label { path: shown, build_id: mmap.build_id(), kind: ModuleKind::Kernel };
        self.modules.insert(named_key(path), Origin::Kernel, label, &mut self.builder)
    }

    fn generated_module(
        &mut self,
        pid: Pid,
        inherited_from: Option<Pid>,
        time: Option<u64>,
        start: u64,
    ) -> Arc<Module> {
        let label = Label { path: b"[jit]", build_id: None, kind: ModuleKind::Jit };
        self.modules.insert(
            generated_key(pid, time, start),
            Origin::Generated { pid, inherited_from },
            label,
            &mut self.builder,
        )
    }

    fn file_module(&mut self, mmap: &mut Mmap, binary: Option<Arc<Binary>>) -> Arc<Module> {
        if let Some(id) = binary.as_ref().and_then(|binary| binary.build_id()) {
            mmap.identity = FileIdentity::BuildId(id);
        }
        while let Some(known) = self.modules.get(&file_key(mmap)) {
            let Origin::File(MappedFile::Live(old)) = &known.origin else { return known.clone() };
            if old.as_ref().map(Arc::as_ptr) == binary.as_ref().map(Arc::as_ptr) {
                return known.clone();
            }
            match &mut mmap.identity {
                // The file was written over in place, and has no build id to tell of it.
                FileIdentity::Inode { generation, .. } => {
                    *generation = generation.wrapping_add(1 << 32)
                }
                _ if binary.is_none() => return known.clone(),
                _ => break,
            }
        }
        let listed = self.listed_build_ids.get(&mmap.path).copied();
        let file = match &self.finder {
            Some(finder) => MappedFile::Recorded {
                mmap: Box::new(mmap.clone()),
                listed,
                finder: finder.clone(),
                found: OnceLock::new(),
            },
            None => MappedFile::Live(binary),
        };
        let path = undeleted(&mmap.path).as_os_str().as_bytes();
        let label = Label { path, build_id: mmap.build_id().or(listed), kind: ModuleKind::User };
        self.modules.insert(file_key(mmap), Origin::File(file), label, &mut self.builder)
    }
}

/// The modules at the addresses of one process and of the kernel.
pub(crate) struct CodeMap<'a> {
    process: &'a Space,
    kernel: &'a Space,
    fallbacks: &'a [Arc<Module>; 3],
}

impl<'a> CodeMap<'a> {
    /// Two maps with the same generations give the same answers.
    pub(crate) fn generations(&self) -> [u64; 2] {
        [self.process.generation(), self.kernel.generation()]
    }

    /// The module that holds `site`, and the place in it. A site of unknown mode may be anyone's.
    #[inline]
    pub(crate) fn find(&self, (mode, address): Site) -> (&'a Arc<Module>, u64) {
        let [kernel, guest, unknown] = self.fallbacks;
        let (region, fallback) = match mode {
            CpuMode::Kernel => (self.kernel.find(address), kernel),
            CpuMode::GuestKernel => (None, guest),
            CpuMode::User => (self.process.find(address), unknown),
            CpuMode::Unknown => {
                // Old recordings map the kernel from address 0. No kernel lies in the first 2 GB.
                let in_kernel = || self.kernel.find(address).filter(|_| address >= 1 << 31);
                let fallback = if address.cast_signed() < 0 { kernel } else { unknown };
                (self.process.find(address).or_else(in_kernel), fallback)
            }
            _ => (None, unknown),
        };
        region.map_or((fallback, address), |region| (&region.content, region.offset_of(address)))
    }
}

/// A recorder that may not see the kernel's addresses maps every module at 0, some with no end.
pub(crate) fn is_hidden_module(mmap: &Mmap) -> bool {
    mmap.start == 0 && !mmap.path.as_os_str().as_bytes().starts_with(KERNEL.as_bytes())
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
