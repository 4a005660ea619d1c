//! The thread that runs the recorder's pipeline, and hands what comes out to the storage and to the owner.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use sampan_data::{Record, StackQuality, Summary, Truncation, Warning, warning};
use sampan_files::path_of;

use super::callbacks::Callbacks;
use super::own_process::OwnProcess;
use super::shared::{DrainedBatch, Message, Request, Shared};
use crate::output::storage::{self, Cut, Storage};
use crate::output::{FlightRecorder, FlightRecording, Header};
use crate::pipeline::{Input, Pipeline, ProcMaps};
use crate::{Profile, ProfileReader, Progress, Result};

/// A cut or a profile that is due waits this long for the symbolizer. Then unwinding goes on, until the names are
/// there or it is time for the next try.
const SYMBOLIZER_PATIENCE: Duration = Duration::from_millis(300);
const SYMBOLIZER_RETRY_NS: u64 = 2_000_000_000;

/// Small stack copies are worth a warning once they have cut more than one stack in this many.
const NOTABLE_CUTS: u64 = 100;

pub(super) struct Worker {
    pub(super) pipeline: Pipeline,
    pub(super) shared: Arc<Shared>,
    /// Gives the time in nanoseconds, on the clock of the samples.
    pub(super) clock: Box<dyn Fn() -> u64 + Send>,
    pub(super) own_process: Option<OwnProcess>,
    /// The warning for stack copies that are smaller than usual, if they are.
    pub(super) small_copies: Option<Warning>,
    /// How many threads unwind while the backlog grows.
    pub(super) most_threads: usize,
    pub(super) storage: Option<Box<dyn Storage>>,
    pub(super) callbacks: Callbacks,
    pub(super) header: Arc<Header>,
    pub(super) totals: Totals,
}

/// What the worker counts and remembers.
#[derive(Default)]
pub(super) struct Totals {
    progress: Progress,
    /// All stacks since the start, and those that were deeper than their copy.
    stacks: u64,
    cut_stacks: u64,
    /// The drain's part of the summary.
    drop_stats: Summary,
    /// The summary when the profile was last emptied, and when the storage's part began.
    profile_base: Summary,
    part_base: Summary,
    postponed_until: u64,
    watermark: u64,
    /// When the latest batch left the rings. A part of the storage ends there, however far behind this thread is.
    drained_at: u64,
}

impl Worker {
    /// Works until the drain has finished, and gives the profile and the fate of the file.
    pub(super) fn run(mut self, messages: &Receiver<Message>) -> Option<(Profile, Result<()>)> {
        loop {
            match messages.recv().ok()? {
                Message::Batch(batch) => self.add_batch(batch),
                Message::Request(request) => self.answer(request),
                Message::Finish => return Some(self.finish()),
            }
        }
    }

    pub(super) fn add_batch(&mut self, batch: DrainedBatch) {
        let DrainedBatch { mut inputs, watermark, drop_stats, drained_at } = batch;
        self.totals.progress.lost += drop_stats.samples_shed - self.totals.drop_stats.samples_shed;
        (self.totals.drop_stats, self.totals.drained_at) = (*drop_stats, drained_at);
        if let Some(own) = &mut self.own_process {
            let labels = own.label(&mut inputs, watermark, &self.shared.backlog);
            labels.into_iter().for_each(|label| self.pipeline.push(Input::Record(label.into())));
        }
        inputs.into_iter().for_each(|input| self.pipeline.push(input));
        self.totals.watermark = watermark;
        self.advance(watermark == u64::MAX);
        self.pipeline.symbolize_within(Duration::ZERO);
        self.deliver();
        self.do_what_is_due();
    }

    fn advance(&mut self, is_urgent: bool) {
        // More threads cost more CPU time for the same work, so they run only when they are needed.
        self.pipeline.unwind_threads =
            if self.shared.backlog.is_growing() { self.most_threads } else { 1 };
        self.pipeline.advance(self.totals.watermark, is_urgent);
    }

    /// Hands the pipeline's output to the storage and the callbacks.
    fn deliver(&mut self) {
        let (records, totals, now) = (&mut self.pipeline.output, &mut self.totals, (self.clock)());
        records.iter().for_each(|record| totals.count(record));
        if let Some(storage) = &mut self.storage {
            storage.write(records, now);
            (totals.progress.bytes_written, totals.progress.output_failed) = storage.status();
        }
        self.shared.set_progress(totals.progress);
        self.callbacks.give_records(records, &self.header);
        self.callbacks.give_progress(self.shared.progress(), false, now);
        self.pipeline.forget_what_is_gone(ProcMaps::read);
    }

    /// Brings the profile and the storage up to this moment, and gives the summary since the start.
    fn catch_up(&mut self, symbolize: impl FnOnce(&mut Pipeline)) -> Summary {
        self.pipeline.flush_stages();
        let (mut whole, counted) = (self.totals.drop_stats.clone(), self.shared.event_set.totals());
        whole.duration_ns = self.shared.event_set.elapsed().as_nanos() as u64;
        whole.cpu_time_ns = counted.cpu_time.map(|time| time + whole.cpu_time_ns.unwrap_or(0));
        whole.event_times = counted.event_times;
        symbolize(&mut self.pipeline);
        self.deliver();
        if self.totals.cut_stacks * NOTABLE_CUTS > self.totals.stacks {
            whole.warnings.extend(self.small_copies.clone());
        }
        whole.warnings.extend(self.pipeline.warnings());
        whole.warnings.extend(self.own_process.as_ref().and_then(OwnProcess::warning));
        whole.warnings.extend(self.storage.as_ref().and_then(|it| it.warning()));
        if self.callbacks.panicked {
            let text = "A callback of the recorder panicked, and was not called again.";
            whole.warnings.push(warning!(Other, "{text}"));
        }
        self.pipeline.summarise(since(&whole, &self.totals.profile_base));
        whole
    }

    /// Cuts the storage, and gives the owner a profile, if it is time for either.
    fn do_what_is_due(&mut self) {
        let now = (self.clock)();
        let cuts = self.storage.as_ref().is_some_and(|storage| storage.is_due(now));
        let hands_over = self.callbacks.wants_profile(now);
        let is_postponed = self.pipeline.is_symbolizing() && now < self.totals.postponed_until;
        if !(cuts || hands_over) || is_postponed {
            return;
        }
        let whole = self.catch_up(|pipeline| pipeline.symbolize_within(SYMBOLIZER_PATIENCE));
        if self.pipeline.is_symbolizing() {
            self.totals.postponed_until = (self.clock)() + SYMBOLIZER_RETRY_NS;
            return;
        }
        if hands_over {
            let profile = self.take_profile(&whole);
            self.callbacks.give_profile(profile, (self.clock)());
        }
        if cuts {
            self.cut(&whole);
        }
    }

    pub(super) fn answer(&mut self, request: Request) {
        self.advance(true);
        let whole = self.catch_up(Pipeline::symbolize);
        request(self, &whole);
    }

    pub(super) fn profile(&mut self, _whole: &Summary) -> Profile {
        self.pipeline.profile().snapshot()
    }

    pub(super) fn reset(&mut self, whole: &Summary) {
        if self.flight_recorder().is_some_and(|it| it.is_history()) {
            self.cut(whole);
            self.flight_recorder().into_iter().for_each(FlightRecorder::clear);
        }
        self.empty_profile(whole);
        self.totals.progress = Progress::default();
        self.deliver();
    }

    pub(super) fn history(&mut self, whole: &Summary) -> Result<FlightRecording> {
        self.cut(whole);
        self.flight_recorder().ok_or_else(storage::cannot_save)?.recording()
    }

    pub(super) fn save(&mut self, whole: &Summary) -> Result<PathBuf> {
        self.cut(whole);
        self.storage.as_mut().ok_or_else(storage::cannot_save)?.save()
    }

    fn flight_recorder(&mut self) -> Option<&mut FlightRecorder> {
        self.storage.as_mut()?.as_flight_recorder()
    }

    pub(super) fn take_profile(&mut self, whole: &Summary) -> Profile {
        let profile = self.profile(whole);
        self.empty_profile(whole);
        profile
    }

    fn empty_profile(&mut self, whole: &Summary) {
        self.pipeline.clear_samples();
        self.totals.profile_base = whole.clone();
    }

    fn cut(&mut self, whole: &Summary) {
        let Some(storage) = self.storage.as_mut().filter(|it| it.has_parts()) else { return };
        let summary = since(whole, &std::mem::replace(&mut self.totals.part_base, whole.clone()));
        let prelude = self.pipeline.synthesize_prelude();
        storage.cut(Cut { time: self.totals.drained_at, summary, prelude }, (self.clock)());
        // The final profile of `keep_last` is read from its file, so this one need not grow.
        if self.flight_recorder().is_some_and(|it| !it.is_history()) {
            self.empty_profile(whole);
        }
    }

    pub(super) fn finish(mut self) -> (Profile, Result<()>) {
        let whole = self.catch_up(Pipeline::symbolize_finally);
        let (last, end) = (since(&whole, &self.totals.part_base), self.totals.drained_at);
        let stored = self.storage.map_or(Ok(None), |storage| storage.finish(end, last));
        let read =
            |file: Arc<std::fs::File>| ProfileReader::new().keep_samples(true).open(path_of(&file));
        let kept = stored.and_then(|file| file.map(read).transpose());
        self.callbacks.give_records(&mut vec![whole.into()], &self.header);
        self.callbacks.give_progress(self.shared.progress(), true, (self.clock)());
        match kept {
            Ok(Some(kept)) => (kept, Ok(())),
            kept => (self.pipeline.into_profile().finish(), kept.map(drop)),
        }
    }
}

impl Totals {
    fn count(&mut self, record: &Record) {
        match record {
            Record::Sample(sample) => {
                self.progress.samples += 1;
                self.stacks += 1;
                if let StackQuality::Truncated(why) = sample.quality {
                    self.progress.truncated += 1;
                    self.cut_stacks += u64::from(why == Truncation::StackCopyEnded);
                }
            }
            Record::Lost(lost) | Record::LostSamples(lost) => self.progress.lost += lost.count,
            _ => {}
        }
    }
}

/// The part of `whole` that came after `base`.
fn since(whole: &Summary, base: &Summary) -> Summary {
    let mut recent = whole.clone();
    recent.duration_ns -= base.duration_ns;
    recent.samples_shed -= base.samples_shed;
    recent.stacks_shortened -= base.stacks_shortened;
    recent.cpu_time_ns =
        whole.cpu_time_ns.map(|time| time.saturating_sub(base.cpu_time_ns.unwrap_or(0)));
    recent.cycles = whole.cycles.map(|cycles| cycles.saturating_sub(base.cycles.unwrap_or(0)));
    for (time, base) in recent.event_times.iter_mut().zip(&base.event_times) {
        time.enabled_ns = time.enabled_ns.saturating_sub(base.enabled_ns);
        time.running_ns = time.running_ns.saturating_sub(base.running_ns);
        time.count = time.count.saturating_sub(base.count);
    }
    recent
}
