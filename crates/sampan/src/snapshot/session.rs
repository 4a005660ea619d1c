//! Catches a target's threads again and again, and keeps what makes the next time cheap.

use std::sync::Arc;
use std::time::Duration;

use sampan_data::{
    Attr, AttrFlags, EventDesc, Metadata, Mmap, Record, Sample, SampleType, ThreadState, Tid,
    WriterOptions, context,
};
use sampan_files::DescriptorWatch;

use super::capture::{Catcher, Caught};
use super::one_shot;
use super::picture::{Activity, Seen};
use super::sleeping::KernelFunctions;
use super::subjects::{Selection, Subjects};
use crate::Result;
use crate::analysis::{Analysis, Mapped, Origin, facts, is_generated};
use crate::clock::now;
use crate::record::generated::GeneratedCode;
use crate::record::kernel_modules::ModuleWatch;
use crate::symbolize::{Binaries, Kernel, undeleted};

/// How often threads are caught anew because the program was replaced, or a library unloaded, meanwhile.
const RETAKES: usize = 2;
const LONGEST_GRACE: Duration = Duration::from_millis(10);

pub(super) struct Session {
    selection: Selection,
    left_out: Option<Tid>,
    stop: bool,
    catcher: Catcher,
    subjects: Subjects,
    binaries: Binaries,
    descriptors: DescriptorWatch,
    kernel: Arc<Kernel>,
    kernel_modules: Option<ModuleWatch>,
    kernel_functions: KernelFunctions,
    generated: GeneratedCode,
    /// When the threads were last about to be caught, with the perf maps read.
    caught_at: u64,
    /// Whether to read the debug data of the C library, which is in every stack, for its lines.
    pub libc_lines: bool,
    pub analysis: Analysis,
    /// What the analysis has taken in since these were last cleared.
    pub records: Vec<Record>,
}

/// What the samples count.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Threads,
    WallClock(Duration),
}

impl Measure {
    /// The event as a file describes it, once its stacks have been unwound.
    pub(super) fn event(self) -> EventDesc {
        let (name, config, sample_period) = match self {
            Self::Threads => ("threads", Attr::SOFTWARE_DUMMY, 1),
            Self::WallClock(interval) => ("wall-clock", 0, interval.as_nanos() as u64),
        };
        let fields = SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::PERIOD;
        let attr = Attr {
            kind: Attr::TYPE_SOFTWARE,
            config,
            sample_period,
            sample_type: fields | SampleType::CALLCHAIN,
            flags: AttrFlags::SAMPLE_ID_ALL
                | AttrFlags::MMAP
                | AttrFlags::MMAP2
                | AttrFlags::COMM
                | AttrFlags::TASK,
            ..Attr::default()
        };
        EventDesc::new(name, attr, [])
    }
}

impl Session {
    pub(super) fn new(
        selection: Selection,
        stop: bool,
        with_kernel: bool,
        measure: Measure,
        metadata: &Metadata,
    ) -> Self {
        let mut events = [measure.event()];
        events[0].attr.sample_type |= one_shot::event(false).sample_type;
        let mut analysis = Analysis::new(metadata, None, false);
        analysis.know_events(&events);
        facts::describe(analysis.builder(), &events, metadata);
        let mut catcher = Catcher::new(with_kernel);
        if let Measure::WallClock(interval) = measure {
            catcher.grace = (interval / 2).min(LONGEST_GRACE);
        }
        Self {
            selection,
            left_out: None,
            stop,
            catcher,
            subjects: Subjects::default(),
            binaries: Binaries::default(),
            kernel: Kernel::running().into(),
            kernel_modules: None,
            kernel_functions: KernelFunctions::default(),
            generated: GeneratedCode::default(),
            caught_at: 0,
            libc_lines: true,
            descriptors: DescriptorWatch::start(),
            analysis,
            records: Vec::new(),
        }
    }

    /// How a file of these records is written.
    pub(super) fn writer_options(metadata: Metadata) -> WriterOptions {
        let mut options = WriterOptions::default();
        (options.metadata, options.unwound, options.in_time_order) = (metadata, true, true);
        options
    }

    /// Adds a sample of each thread, with its names, and says what each was doing.
    pub(super) fn sample(&mut self, period: u64) -> Result<Vec<Seen>> {
        let time = now();
        let mut caught = self.catch(time)?;
        let changes = self.kernel_modules.iter_mut().flat_map(|modules| modules.changes(time));
        let (before, after): (Vec<_>, Vec<_>) =
            changes.partition(|mmap| mmap.stamp.time <= Some(self.caught_at));
        before.into_iter().for_each(|mmap| self.add(mmap.into()));
        // A name holds only if the maps agree before and after the threads were caught.
        self.generated.read_maps(&mut self.analysis, true, &mut self.records);
        let time = self.caught_at;
        // Ids start again at the system's limit, so the main thread need not have the lowest.
        caught.sort_unstable_by_key(|it| (it.pid, it.tid.get().wrapping_sub(it.pid.get())));
        let seen = caught.into_iter().map(|thread| self.add_thread(thread, time, period)).collect();
        after.into_iter().for_each(|mmap| self.add(mmap.into()));
        self.name(time, false);
        Ok(seen)
    }

    /// Records where the kernel and its modules lie, now and as modules come and go.
    pub(super) fn map_kernel(&mut self) {
        let mappings = Kernel::mappings();
        self.kernel_modules = ModuleWatch::start(&self.kernel, &mappings);
        mappings.into_iter().for_each(|mmap| self.add(mmap.into()));
    }

    /// Takes no more samples of the calling thread, which has no other work than taking them.
    pub(super) fn leave_out_this_thread(&mut self) {
        self.left_out = Some(sampan_event::thread::current());
    }

    /// Names what is still without a name, after the last sample.
    pub(super) fn name_the_rest(&mut self) {
        self.name(now(), true);
    }

    /// What a reader of the samples since the last call should know.
    pub(super) fn take_warnings(&mut self) -> Vec<String> {
        let warnings = std::mem::take(&mut self.catcher.warnings).into_iter();
        let shortage = self.descriptors.warning();
        let of_names = self.kernel.warning().into_iter().chain(self.generated.warning);
        warnings.chain(of_names.map(str::to_owned)).chain(shortage).collect()
    }

    fn catch(&mut self, time: u64) -> Result<Vec<Caught>> {
        let mut records = Vec::new();
        let mut threads = self.selection.threads();
        self.subjects.retire(&threads, time, &mut records);
        let mut retakes = 0..RETAKES;
        loop {
            threads.retain(|&(_, tid)| Some(tid) != self.left_out);
            // Binaries are opened first, since a process may be about to exit.
            self.subjects.name(&threads, time, &mut records);
            self.subjects.map(time, &mut records);
            records.drain(..).for_each(|record| self.add(record));
            self.generated.read_maps(&mut self.analysis, true, &mut self.records);
            self.caught_at = now();
            let mut caught = match self.stop {
                true => self.catcher.stopped(&threads, || self.selection.threads())?,
                false => self.catcher.in_passing(&threads),
            };
            let ids = caught.iter().map(|thread| (thread.pid, thread.tid));
            let new: Vec<_> = ids.filter(|&(pid, tid)| !self.subjects.knows(pid, tid)).collect();
            self.subjects.name(&new, time, &mut records);
            if self.subjects.map(time, &mut records) || retakes.next().is_none() {
                records.into_iter().for_each(|record| self.add(record));
                // A thread that has come and gone before it could be named.
                caught.retain(|thread| self.subjects.knows(thread.pid, thread.tid));
                return Ok(caught);
            }
            threads = self.selection.threads();
        }
    }

    fn add_thread(&mut self, thread: Caught, time: u64, period: u64) -> Seen {
        let Caught { pid, tid, activity, system_call, kernel_functions, sample } = thread;
        let has_stack = sample.is_some();
        if activity != Activity::Zombie {
            let mut sample = sample.unwrap_or_else(|| Sample::new(pid, tid, time, 0));
            // An event tells a thread's ids in our pid namespace, which may not be that of `/proc`.
            (sample.pid, sample.tid, sample.time, sample.period) = (pid, tid, Some(time), period);
            if activity != Activity::Running {
                sample.state = ThreadState::Sleeping;
            }
            if let Some(names) = self.kernel_functions.put_into(&mut sample, kernel_functions) {
                self.add(names.into());
            }
            // aarch64 moves a stopped thread back to its `svc`, to restart the call.
            if system_call.is_some() && !(self.stop && cfg!(target_arch = "aarch64")) {
                self.analysis.unwind(&mut sample);
                step_back_into_call(&mut sample);
            }
            self.add(sample.into());
        }
        let name = self.subjects.thread_name(pid, tid);
        Seen { pid, tid, name, activity, system_call, has_stack }
    }

    pub(super) fn add(&mut self, mut record: Record) {
        self.generated.note(&record, &mut self.analysis, &mut self.records);
        match &mut record {
            Record::Sample(sample) => {
                self.analysis.complete_chain(sample);
                self.generated.prepare(
                    sample,
                    self.caught_at,
                    &mut self.analysis,
                    &mut self.records,
                );
                self.analysis.count(sample);
            }
            Record::Mmap(mmap) if mmap.is_kernel() || is_generated(mmap) => {
                self.analysis.add_mapping(mmap, None)
            }
            Record::Mmap(mmap) => {
                let binary = self.binaries.open(mmap);
                if let Some(libc) = binary.as_ref().filter(|_| !self.libc_lines && is_libc(mmap)) {
                    libc.symbols().do_without_lines();
                }
                self.analysis.add_mapping(mmap, binary);
            }
            record => self.analysis.add(record),
        }
        self.records.push(record);
    }

    /// Names the places that are new. At the `end`, generated code that no map names is given up.
    fn name(&mut self, time: u64, end: bool) {
        self.generated.name(&mut self.analysis, time, end, &mut self.records);
        let mut unnamed = self.analysis.take_unnamed();
        unnamed.retain(|(module, _)| !matches!(module.origin, Origin::Unknown));
        self.generated.pass_on_to_binaries(&self.analysis);
        for (module, places) in unnamed {
            self.add(module.name(places, &self.kernel).into());
        }
        for gone in self.analysis.forget_what_is_gone(time, Mapped::read) {
            self.generated.forget(gone.pid, gone.ranges, gone.time);
        }
    }
}

/// A thread in a system call stands after its instruction, which may be on the next line or in another inlined call.
fn step_back_into_call(sample: &mut Sample) {
    let mut user = sample.callchain.iter_mut().skip_while(|entry| **entry != context::USER);
    if let Some(ip) = user.nth(1) {
        let inside = ip.saturating_sub(1);
        sample.ip = if sample.ip == *ip { inside } else { sample.ip };
        *ip = inside;
    }
}

/// glibc was `libc-2.31.so` and the like until 2.34.
fn is_libc(mmap: &Mmap) -> bool {
    let name = undeleted(&mmap.path).file_name().unwrap_or_default().as_encoded_bytes();
    name == b"libc.so.6" || name.starts_with(b"libc-2.")
}
