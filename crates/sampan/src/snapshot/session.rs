//! Captures a target's threads repeatedly, and keeps their binaries and mappings between snapshots.

use std::sync::Arc;
use std::time::Duration;

use sampan_data::{
    Attr, AttrFlags, EventDesc, Metadata, Mmap, Record, Sample, SampleType, ThreadState, Tid,
    Warning, WriterOptions,
};
use sampan_event::limits;

use super::capture::{Capture, Capturer};
use super::kernel_stack::KernelFunctions;
use super::model::{Activity, ThreadInfo};
use super::one_shot;
use super::processes::{ProcessTracker, Selection};
use crate::Result;
use crate::capture::{LiveCapture, Method, Wants};
use crate::clock::now;
use crate::pipeline::{Input, Pipeline, ProcMaps, metadata};
use crate::symbolize::{LiveBinaries, Symbolizer, undeleted};

/// How often threads are captured anew because the program was replaced, or a library unloaded, meanwhile.
const RETAKES: usize = 2;
const LONGEST_GRACE: Duration = Duration::from_millis(10);
/// A reader that has only just run would not be let preempt the thread.
const TRIGGER_PERIOD_NS: u64 = 1_000_000;

pub(super) struct Session {
    selection: Selection,
    left_out: Option<Tid>,
    stop: bool,
    capturer: Capturer,
    runtimes: Option<Arc<LiveCapture>>,
    tracker: ProcessTracker,
    binaries: LiveBinaries,
    kernel_functions: KernelFunctions,
    /// Whether to read the debug data of the C library, which is in every stack, for its lines.
    pub libc_lines: bool,
    pub pipeline: Pipeline,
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
        with_runtimes: bool,
        measure: Measure,
        metadata: &Metadata,
    ) -> Self {
        let mut events = [measure.event()];
        events[0].attr.sample_type |= one_shot::event(false).sample_type;
        let mut pipeline = Pipeline::new(metadata, Symbolizer::live(), false);
        pipeline.set_events(&events, events.len());
        metadata::describe(pipeline.profile(), &events, metadata);
        let runtimes = with_runtimes.then(|| {
            let is_allowed = limits::may_monitor_everything()
                || limits::paranoid_level().is_some_and(|level| level < 2);
            let flags = one_shot::event(with_kernel && is_allowed).flags;
            let clock = Attr {
                kind: Attr::TYPE_SOFTWARE,
                sample_period: TRIGGER_PERIOD_NS,
                flags,
                ..Attr::default()
            };
            let wants = Wants { runtimes: true, stacks_beyond: None, events: vec![0] };
            LiveCapture::new(wants, Method::Preempt { clock, event: 0, is_eager: false })
        });
        runtimes.as_ref().inspect(|&capture| pipeline.use_captures(capture.clone()));
        let mut capturer = Capturer::new(with_kernel, runtimes.clone());
        if let Measure::WallClock(interval) = measure {
            capturer.grace = (interval / 2).min(LONGEST_GRACE);
        }
        Self {
            selection,
            left_out: None,
            stop,
            capturer,
            runtimes,
            tracker: ProcessTracker::default(),
            binaries: LiveBinaries::default(),
            kernel_functions: KernelFunctions::default(),
            libc_lines: true,
            pipeline,
        }
    }

    /// How a file of these records is written.
    pub(super) fn writer_options(metadata: Metadata) -> WriterOptions {
        let mut options = WriterOptions::default();
        (options.metadata, options.unwound, options.in_time_order) = (metadata, true, true);
        options
    }

    /// Adds a sample of each thread, with its names, and says what each was doing.
    pub(super) fn sample(&mut self, period: u64) -> Result<Vec<ThreadInfo>> {
        let (mut captures, time) = self.capture(now())?;
        // Ids start again at the system's limit, so the main thread need not have the lowest.
        captures.sort_unstable_by_key(|it| (it.pid, it.tid.get().wrapping_sub(it.pid.get())));
        let mut threads: Vec<_> =
            captures.into_iter().map(|thread| self.add_thread(thread, time, period)).collect();
        self.pipeline.advance_all();
        for thread in &mut threads {
            self.pipeline
                .runtime_thread_name(thread.tid)
                .inspect(|name| thread.name = name.to_string());
        }
        self.pipeline.symbolize();
        self.pipeline.forget_idle_functions();
        self.pipeline.forget_what_is_gone(ProcMaps::read);
        Ok(threads)
    }

    /// Takes no more samples of the calling thread, which has no other work than taking them.
    pub(super) fn leave_out_this_thread(&mut self) {
        self.left_out = Some(sampan_event::thread::current());
    }

    /// What a reader of the samples since the last call should know.
    pub(super) fn take_warnings(&mut self) -> Vec<Warning> {
        [std::mem::take(&mut self.capturer.warnings), self.pipeline.warnings()].concat()
    }

    /// Captures the threads, and tells when that began. What has changed in their processes is dated `time`.
    fn capture(&mut self, time: u64) -> Result<(Vec<Capture>, u64)> {
        let mut records = Vec::new();
        let mut threads = self.selection.threads();
        self.tracker.retire(&threads, time, &mut records);
        let mut retakes = 0..RETAKES;
        loop {
            threads.retain(|&(_, tid)| Some(tid) != self.left_out);
            // Binaries are opened first, since a process may be about to exit.
            self.tracker.name(&threads, time, &mut records);
            self.tracker.map(time, &mut records);
            records.drain(..).for_each(|record| self.add(record));
            // This reads the perf maps. A JIT name holds only if they agree before and after the threads are captured.
            self.pipeline.advance_all();
            let captured_at = now();
            let mut captures = match self.stop {
                true => self.capturer.stopped(&threads, || self.selection.threads())?,
                false => self.capturer.without_stopping(&threads),
            };
            let ids = captures.iter().map(|thread| (thread.pid, thread.tid));
            let new: Vec<_> = ids.filter(|&(pid, tid)| !self.tracker.knows(pid, tid)).collect();
            self.tracker.name(&new, time, &mut records);
            if self.tracker.map(time, &mut records) || retakes.next().is_none() {
                records.into_iter().for_each(|record| self.add(record));
                // This drops any thread that exited before its name could be read.
                captures.retain(|thread| self.tracker.knows(thread.pid, thread.tid));
                return Ok((captures, captured_at));
            }
            threads = self.selection.threads();
        }
    }

    fn add_thread(&mut self, thread: Capture, time: u64, period: u64) -> ThreadInfo {
        let Capture { pid, tid, activity, system_call, kernel_functions, sample } = thread;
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
            let is_past_call =
                system_call.is_some() && !(self.stop && cfg!(target_arch = "aarch64"));
            self.pipeline.push(if is_past_call {
                Input::SampleInSyscall(sample)
            } else {
                Input::Record(sample.into())
            });
        }
        let name = self.tracker.thread_name(pid, tid);
        ThreadInfo { pid, tid, name, activity, system_call, has_stack }
    }

    fn add(&mut self, record: Record) {
        let input = Input::live(record, &mut self.binaries);
        if let Input::Mapping(mmap, Some(binary)) = &input
            && !self.libc_lines
            && is_libc(mmap)
        {
            binary.symbols().do_without_lines();
        }
        self.runtimes.as_ref().inspect(|capture| input.show_to(capture));
        self.pipeline.push(input);
    }
}

/// glibc was `libc-2.31.so` and the like until 2.34.
fn is_libc(mmap: &Mmap) -> bool {
    let name = undeleted(&mmap.path).file_name().unwrap_or_default().as_encoded_bytes();
    name == b"libc.so.6" || name.starts_with(b"libc-2.")
}
