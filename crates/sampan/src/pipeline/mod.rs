//! The one path from records to named stacks, for recorders, snapshots, notifiers and files.
//!
//! ```text
//! order -> unwind -> stages -> process table -> profile, or resolved records
//!                                    '-> symbolize -^
//! ```
//!
//! The pipeline takes its time from the records and from the caller, so tests feed it made-up ones.

mod aggregate;
pub(crate) mod callchain;
mod jit;
mod location;
pub(crate) mod metadata;
mod order;
mod processes;
mod resolve;
mod runtimes;
mod sideband;
mod stage;
mod symbolization;
pub(crate) mod synthesize;
#[cfg(test)]
mod tests;
mod unwind;
mod upkeep;
#[cfg(test)]
mod upkeep_tests;

use std::sync::Arc;

use sampan_data::{Arch, EventDesc, Metadata, Record, Summary, TimeQueue, Warning, warning};
use sampan_files::DescriptorWatch;
use sampan_profile::ProfileBuilder;

use self::aggregate::ProfileAggregator;
use self::jit::{JitDumps, JitTracker};
pub use self::location::Location;
pub(crate) use self::order::input::{Input, ThreadPoll};
use self::processes::ProcessTable;
pub(crate) use self::resolve::{Detail, ResolvedRecord, Resolver};
pub(crate) use self::sideband::SidebandResolver;
pub(crate) use self::stage::{SavedStack, Stage};
use self::symbolization::SymbolizerThread;
use self::synthesize::kernel_modules::KernelModuleWatch;
use self::synthesize::lost_mappings::LostMappings;
use self::unwind::SampleUnwinder;
pub(crate) use self::upkeep::ProcMaps;
use crate::symbolize::Symbolizer;

pub(crate) struct Pipeline {
    /// Sorts what [`push`](Self::push) is given.
    queue: TimeQueue<Input>,
    /// The time up to which the queue has been processed.
    now: u64,
    unwinder: SampleUnwinder,
    /// How many threads may unwind at once.
    pub(crate) unwind_threads: usize,
    pub(crate) stages: Vec<Box<dyn Stage>>,
    processes: ProcessTable,
    lost_mappings: LostMappings,
    /// `None` unless the running kernel is sampled.
    kernel_modules: Option<KernelModuleWatch>,
    /// `None` for a file.
    jit: Option<JitTracker>,
    dumps: JitDumps,
    thread_names: runtimes::ThreadNames,
    pub(crate) symbolizer: Arc<Symbolizer>,
    symbolizer_thread: Option<SymbolizerThread>,
    aggregator: ProfileAggregator,
    /// If set, it gets the samples in place of the profile.
    resolver: Option<Resolver>,
    /// For live processes: the records that have passed and those that the pipeline added, until the caller takes them.
    pub(crate) output: Vec<Record>,
    upkeep: upkeep::Upkeep,
    descriptors: DescriptorWatch,
}

impl Pipeline {
    /// The symbolizer decides whether the records are of live processes or from a file.
    pub(crate) fn new(metadata: &Metadata, symbolizer: Symbolizer, keep_samples: bool) -> Self {
        let symbolizer = Arc::new(symbolizer);
        let processes = ProcessTable::new(metadata, symbolizer.recorded_binaries().cloned());
        let arch = metadata.arch().unwrap_or(Arch::HOST);
        Self {
            queue: TimeQueue::new(),
            now: 0,
            unwinder: SampleUnwinder::new(arch, processes.is_live(), symbolizer.clone()),
            unwind_threads: 1,
            stages: Vec::new(),
            lost_mappings: LostMappings::default(),
            kernel_modules: None,
            jit: processes.is_live().then(JitTracker::default),
            dumps: JitDumps::default(),
            thread_names: runtimes::ThreadNames::default(),
            processes,
            symbolizer,
            symbolizer_thread: None,
            aggregator: ProfileAggregator::new(metadata, keep_samples),
            resolver: None,
            output: Vec::new(),
            upkeep: upkeep::Upkeep::default(),
            descriptors: DescriptorWatch::start(),
        }
    }

    /// Declares the events by index. The first `shown` are the profile's, and stages use up the samples of the others.
    ///
    /// A recording in pipe mode may declare them again, with more at the end.
    pub(crate) fn set_events(&mut self, events: &[EventDesc], shown: usize) {
        self.unwinder.set_events(events);
        self.dumps.set_events(events);
        self.stages.iter_mut().for_each(|stage| stage.set_events(events));
        self.aggregator.set_events(&events[..shown]);
    }

    /// For a recording that has the names of its generated code, and a mapping for each function of its jitdumps.
    pub(crate) fn ignore_jitdumps(&mut self) {
        self.dumps.are_ignored = true;
    }

    /// Allows callers that are guessed from earlier samples.
    pub(crate) fn infer_stacks(&mut self, infer: bool) {
        self.unwinder.infer_stacks(infer);
    }

    /// Processes inputs that are in time order. It may take their records, and leaves them to be dropped or reused.
    pub(crate) fn process(&mut self, inputs: &mut [Input]) {
        for stage in &mut self.stages {
            stage.before_unwinding(inputs);
        }
        self.dumps.poll();
        let mut rest = inputs;
        while !rest.is_empty() {
            let count = self.apply_jitdumps(rest);
            let unwound =
                self.unwinder.unwind_run(&mut rest[..count], &self.processes, self.unwind_threads);
            let (run, later) = rest.split_at_mut(unwound);
            run.iter_mut().for_each(|input| self.run_stages(0, input));
            rest = later;
        }
    }

    /// Has each stage pass on what it holds back, such as waits that have not ended.
    pub(crate) fn flush_stages(&mut self) {
        for index in 0..self.stages.len() {
            let mut made = Vec::new();
            self.stages[index].flush(self.now, &mut made);
            made.into_iter().for_each(|it| self.run_stages(index + 1, &mut Input::Record(it)));
        }
    }

    pub(crate) fn profile(&mut self) -> &mut ProfileBuilder {
        &mut self.aggregator.builder
    }

    pub(crate) fn into_profile(self) -> ProfileBuilder {
        self.aggregator.builder
    }

    /// Sets the profile's totals and warnings, without adding a record to the output.
    pub(crate) fn summarise(&mut self, summary: Summary) {
        self.aggregator.add(&summary.into(), &mut self.processes);
    }

    /// How many threads are alive or, if those are more, how many processes.
    pub(crate) fn tasks(&self) -> usize {
        self.processes.tasks.count()
    }

    /// The records with which a new file can begin in place of all earlier ones. Each address is symbolized again at
    /// its next sample, so that the file gets the names that it needs.
    pub(crate) fn synthesize_prelude(&mut self) -> Vec<Record> {
        self.processes.synthesize_prelude()
    }

    /// Why some code has no names.
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.symbolizer.warnings();
        warnings.extend(self.jit.as_ref().and_then(|jit| jit.warning.clone()));
        warnings.extend(self.dumps.warning());
        warnings.extend(self.capture().into_iter().flat_map(|capture| capture.warnings()));
        let text = "Descriptors ran out, so some threads, stacks or names may be missing; raise the hard limit (ulimit -Hn).";
        warnings.extend(self.descriptors.ran_out().then(|| warning!(LostData, "{text}")));
        warnings
    }

    #[inline]
    fn run_stages(&mut self, first: usize, input: &mut Input) {
        for index in first..self.stages.len() {
            let mut made = Vec::new();
            self.stages[index].process(input, &mut made);
            made.into_iter().for_each(|it| self.run_stages(index + 1, &mut Input::Record(it)));
        }
        match input {
            Input::Record(record) => self.commit(record, None),
            Input::Mapping(mmap, binary) => self.commit(&mut mmap.clone().into(), binary.take()),
            Input::SampleInSyscall(sample) => {
                callchain::step_back_into_syscall(sample);
                self.commit(&mut std::mem::take(sample).into(), None);
            }
            Input::Rescan(rescan) => {
                let voids = self.lost_mappings.begin(rescan, &self.processes);
                self.add_voids(voids);
            }
            Input::Poll(_) | Input::PolledStack { .. } | Input::PollsLate { .. } => {}
            Input::SwitchGap { .. } | Input::Consumed => {}
        }
    }

    /// Applies a record that has passed all stages to the process table, and hands it on.
    #[inline]
    fn commit(&mut self, record: &mut Record, binary: Option<Arc<crate::symbolize::Binary>>) {
        let now = self.now;
        self.prepare_jitdumps_for(record);
        self.with_jit(|jit, processes, made| jit.prepare_for(record, now, processes, made));
        match record {
            Record::Sample(sample) => {
                self.unwinder.drop_registers(sample);
                self.processes.adopt_sampled_code(sample);
            }
            // The symbolizer has been given these already.
            Record::Names(_) if self.resolver.is_some() => return,
            _ => {
                self.symbolizer.observe(record);
                self.unwinder.observe(record);
                self.processes.update(record, binary);
            }
        }
        let voids = self.lost_mappings.check(record, &self.processes);
        let renaming = self.processes.finds_runtimes.then(|| self.rename_thread(record)).flatten();
        match renaming {
            None => self.emit(record),
            // A thread is renamed before its sample, but after its fork.
            Some(mut comm) if matches!(record, Record::Sample(_)) => {
                [&mut comm, record].into_iter().for_each(|it| self.emit(it))
            }
            Some(mut comm) => [record, &mut comm].into_iter().for_each(|it| self.emit(it)),
        }
        self.add_voids(voids);
    }

    /// Unmaps code that lost mapping records have made uncertain.
    fn add_voids(&mut self, voids: Vec<sampan_data::Mmap>) {
        for mut void in voids {
            self.processes.add_mapping(&mut void, None);
            self.emit(&mut void.into());
        }
    }

    /// Calls the JIT tracker, if there is one, and hands on the mappings and names that it makes.
    #[inline]
    fn with_jit<T>(
        &mut self,
        call: impl FnOnce(&mut JitTracker, &mut ProcessTable, &mut Vec<Record>) -> T,
    ) -> Option<T> {
        let mut made = Vec::new();
        let result = call(self.jit.as_mut()?, &mut self.processes, &mut made);
        made.iter_mut().for_each(|record| self.emit(record));
        Some(result)
    }

    /// Gives a record to the profile or the resolver, and to the output.
    #[inline]
    fn emit(&mut self, record: &mut Record) {
        if self.resolver.is_none() || !matches!(record, Record::Sample(_)) {
            self.aggregator.add(record, &mut self.processes);
        }
        let mut take = || std::mem::replace(record, Record::FinishedRound);
        match &mut self.resolver {
            Some(resolver) => resolver.add(take(), &mut self.processes),
            None if self.processes.is_live() => self.output.push(take()),
            None => {}
        }
    }
}
