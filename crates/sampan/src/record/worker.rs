//! The thread that puts records in order, unwinds them, and hands them to the profile, the file and the caller.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use sampan_data::{Record, StackQuality, Summary, TimeQueue, Truncation, context};

use super::backlog::Backlog;
use super::generated::GeneratedCode;
use super::intake::Arrival;
use super::namer::Namer;
use super::options::Callbacks;
use super::output::Output;
use super::own_process::OwnProcess;
use super::stopwatch::Stopwatch;
use crate::analysis::{Analysis, Origin, is_generated};
use crate::binaries::Kernel;
use crate::write::Header;
use crate::{Batch, Profile, Progress, Result};

/// What the recorder's owner can ask for. It passes through the drain, behind all that happened before.
pub(crate) struct Request {
    /// Where to send the profile so far.
    pub(crate) reply: Sender<Profile>,
    /// Whether to forget the samples then.
    pub(crate) reset: bool,
}

pub(crate) enum Message {
    /// Records in no particular order. No later batch holds one older than `settled`.
    Batch {
        arrivals: Vec<Arrival>,
        settled: u64,
        shed: u64,
    },
    /// The summaries count from the start of the recording.
    Request(Summary, Request),
    Finish(Summary),
}

/// What the recorder's threads and its owner all see.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) backlog: Backlog,
    pub(crate) stopwatch: Stopwatch,
    progress: Mutex<Progress>,
}

impl Shared {
    pub(crate) fn progress(&self) -> Progress {
        Progress {
            elapsed: self.stopwatch.elapsed(),
            ..*self.progress.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }
}

/// Where the records go.
pub(crate) struct Sinks {
    pub(crate) analysis: Analysis,
    pub(crate) output: Option<Output>,
    pub(crate) callbacks: Callbacks,
    pub(crate) header: Arc<Header>,
    pub(crate) own_process: Option<OwnProcess>,
}

pub(crate) struct Worker {
    sinks: Sinks,
    shared: Arc<Shared>,
    queue: TimeQueue<Arrival>,
    namer: Namer,
    generated: GeneratedCode,
    kernel: Arc<Kernel>,
    /// The kernel cuts a chain of frame pointers after this many frames, if it makes them.
    most_frames: Option<usize>,
    /// Whether samples tell the instruction after their cause, as those of an x86 watchpoint do.
    pub(crate) samples_are_late: bool,
    /// The time of the latest record that has been taken in.
    now: u64,
    batch: Vec<Record>,
    progress: Progress,
    reported: Instant,
    /// The totals at the last reset.
    base: Summary,
}

impl Worker {
    pub(crate) fn new(
        sinks: Sinks,
        shared: Arc<Shared>,
        namer: Namer,
        kernel: Arc<Kernel>,
        most_frames: Option<usize>,
    ) -> Self {
        Self {
            sinks,
            shared,
            queue: TimeQueue::new(),
            namer,
            generated: GeneratedCode::default(),
            kernel,
            most_frames,
            samples_are_late: false,
            now: 0,
            batch: Vec::new(),
            progress: Progress::default(),
            reported: Instant::now(),
            base: Summary::default(),
        }
    }

    /// Works until the drain has finished, and gives the profile and the fate of the file.
    pub(crate) fn run(mut self, messages: &Receiver<Message>) -> Option<(Profile, Result<()>)> {
        loop {
            match messages.recv().ok()? {
                Message::Batch { arrivals, settled, shed } => {
                    self.take_in(arrivals, settled);
                    self.name(false, false);
                    self.progress.lost =
                        self.sinks.analysis.builder().facts().lost + shed - self.base.samples_shed;
                    self.deliver(false);
                }
                Message::Request(summary, request) => self.answer(summary, request),
                Message::Finish(summary) => {
                    self.name(true, true);
                    let summary = self.summarise(summary);
                    self.batch.push(summary.into());
                    self.deliver(true);
                    let written = self.sinks.output.map_or(Ok(()), Output::finish);
                    return Some((self.sinks.analysis.into_builder().finish(), written));
                }
            }
        }
    }

    fn take_in(&mut self, mut arrivals: Vec<Arrival>, settled: u64) {
        if let Some(own) = &mut self.sinks.own_process {
            for label in own.sift(&mut arrivals, settled, &self.shared.backlog) {
                let mut record = label.into();
                self.sinks.analysis.add(&mut record);
                self.batch.push(record);
            }
        }
        for arrival in arrivals {
            if let Record::Mmap(mmap) = &arrival.record
                && !mmap.is_kernel()
                && is_generated(mmap)
            {
                self.generated.follow(mmap.pid);
            }
            self.queue.push(arrival.record.time().unwrap_or(0), arrival);
        }
        while let Some(Arrival { mut record, binary }) = self.queue.pop(settled) {
            self.now = self.now.max(record.time().unwrap_or(0));
            match &mut record {
                Record::Sample(sample) => {
                    self.shared.backlog.release(sample);
                    sample.ip = sample.ip.saturating_sub(self.samples_are_late.into());
                    let frames = || {
                        sample.callchain.iter().filter(|&&entry| !context::is_marker(entry)).count()
                    };
                    if self.most_frames.is_some_and(|most| frames() >= most) {
                        sample.quality = StackQuality::Truncated(Truncation::DepthLimit);
                    }
                }
                Record::Exit(exit) if exit.tid == exit.pid.main_thread() => {
                    self.generated.note_exit(exit.pid, self.now)
                }
                Record::Ksymbol(code) => self.kernel.note(code),
                _ => {}
            }
            match &mut record {
                Record::Mmap(mmap) => self.sinks.analysis.add_mapping(mmap, binary),
                record => self.sinks.analysis.add(record),
            }
            if let Record::Sample(sample) = &record {
                self.progress.samples += 1;
                self.progress.truncated +=
                    u64::from(matches!(sample.quality, StackQuality::Truncated(_)));
            }
            self.batch.push(record);
        }
    }

    /// Asks for the names of new places, and takes in those that have been found.
    fn name(&mut self, wait: bool, end: bool) {
        let mut in_binaries = Vec::new();
        for (module, places) in self.sinks.analysis.take_unnamed() {
            match module.origin {
                Origin::Generated { .. } => self.generated.ask(module, places),
                Origin::Unknown => {}
                _ => in_binaries.push((module, places)),
            }
        }
        let generated = self.generated.answers(self.now, end);
        if !in_binaries.is_empty() {
            self.generated.pass_on_to_binaries(&self.sinks.analysis);
        }
        in_binaries.into_iter().for_each(|(module, places)| self.namer.ask(module, places));
        for mut record in
            generated.into_iter().chain(self.namer.answers(wait).into_iter().map(Record::from))
        {
            self.sinks.analysis.add(&mut record);
            self.batch.push(record);
        }
    }

    fn answer(&mut self, summary: Summary, request: Request) {
        self.name(true, false);
        let summary = self.summarise(summary);
        let profile = self.sinks.analysis.builder().snapshot();
        if request.reset {
            self.sinks.analysis.clear_samples();
            (self.base, self.progress) = (summary, Progress::default());
        }
        self.deliver(false);
        let _ = request.reply.send(profile);
    }

    /// Gives the profile its totals since the last reset, and completes those since the start.
    fn summarise(&mut self, mut whole: Summary) -> Summary {
        whole.duration_ns = self.shared.stopwatch.elapsed().as_nanos() as u64;
        whole.warnings.extend(self.kernel.warning().map(str::to_owned));
        whole.warnings.extend(self.sinks.own_process.as_ref().and_then(OwnProcess::warning));
        let mut recent = whole.clone();
        recent.duration_ns -= self.base.duration_ns;
        recent.samples_shed -= self.base.samples_shed;
        recent.stacks_shortened -= self.base.stacks_shortened;
        recent.cpu_time_ns =
            whole.cpu_time_ns.map(|time| time.saturating_sub(self.base.cpu_time_ns.unwrap_or(0)));
        self.sinks.analysis.add(&mut recent.into());
        whole
    }

    fn deliver(&mut self, last: bool) {
        let Sinks { analysis, output, callbacks, header, .. } = &mut self.sinks;
        if let Some(output) = output {
            output.write(&self.batch);
            (self.progress.bytes_written, self.progress.output_failed) =
                (output.bytes_written(), output.has_failed());
        }
        *self.shared.progress.lock().unwrap_or_else(PoisonError::into_inner) = self.progress;

        let panics = |call: &mut dyn FnMut()| catch_unwind(AssertUnwindSafe(call)).is_err();
        let mut batch_panicked = None;
        if !self.batch.is_empty() && (callbacks.batch.is_some() || callbacks.queue.is_some()) {
            let batch = Batch::new(self.batch.drain(..).collect(), header.clone());
            callbacks.queue.iter().for_each(|queue| queue.push(&batch));
            batch_panicked = callbacks.batch.take_if(|callback| panics(&mut || callback(&batch)));
        }
        let progress_panicked = callbacks.progress.take_if(|(interval, callback)| {
            let is_due = last || self.reported.elapsed() >= *interval;
            if is_due {
                self.reported = Instant::now();
            }
            is_due && panics(&mut || callback(self.shared.progress()))
        });
        if batch_panicked.is_some() || progress_panicked.is_some() {
            analysis
                .builder()
                .warn("A callback of the recorder panicked, and was not called again.");
        }
        self.batch.clear();
    }
}
