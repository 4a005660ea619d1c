//! The thread that puts records in order, unwinds them, and hands them to the profile, the file and the caller.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use sampan_data::{Record, StackQuality, Summary, TimeQueue, Truncation, context};

use super::delivery::Callbacks;
use super::idle::Idleness;
use super::intake::Arrival;
use super::lost_mappings::LostMappings;
use super::namer::Namer;
use super::own_process::OwnProcess;
use super::shared::{Message, Request, Shared};
use super::stage::Stage;
use super::storage::{self, Storage};
use crate::analysis::{Analysis, Mapped};
use crate::clock::now;
use crate::symbolize::Binary;
use crate::write::Header;
use crate::{Profile, Progress, Result};

/// A part or a profile that is due waits this long for its names. Then unwinding goes on, until they are there
/// or it is time for the next try.
const NAMING_PATIENCE: Duration = Duration::from_millis(300);
const NAMING_RETRY: Duration = Duration::from_secs(2);

/// How many records are taken from the queue at once. Their stack copies no longer count in the backlog.
const STRIDE: usize = 256;

/// Small stack copies are worth a warning once they have cut more than one stack in this many.
const NOTABLE_CUTS: u64 = 100;

/// What records pass through, and where they go.
pub(crate) struct Pipeline {
    /// `None` if idle time is wanted.
    pub(crate) idleness: Option<Idleness>,
    pub(crate) own_process: Option<OwnProcess>,
    pub(crate) stage: Option<Box<dyn Stage>>,
    /// The kernel cuts a chain of frame pointers after this many frames, if it makes them.
    pub(crate) most_frames: Option<usize>,
    /// The warning for stack copies that are smaller than usual, if they are.
    pub(crate) small_copies: Option<String>,
    /// Whether samples tell the instruction after their cause, as those of an x86 watchpoint do.
    pub(crate) samples_are_late: bool,
    /// How many threads may unwind at once.
    pub(crate) threads: usize,
    pub(crate) analysis: Analysis,
    pub(crate) namer: Namer,
    pub(crate) storage: Option<Box<dyn Storage>>,
    /// Whether the profile is emptied with each part of the storage.
    pub(crate) forgets: bool,
    pub(crate) callbacks: Callbacks,
    pub(crate) header: Arc<Header>,
    pub(crate) descriptors: sampan_files::DescriptorWatch,
}

pub(crate) struct Worker {
    pipeline: Pipeline,
    shared: Arc<Shared>,
    queue: TimeQueue<Arrival>,
    /// The time up to which records have been taken in.
    now: u64,
    /// No record older than this is still to come. The latest of them may wait for the lines of a perf map.
    settled: u64,
    lost_mappings: LostMappings,
    batch: Vec<Record>,
    progress: Progress,
    /// All stacks since the start, and those that were deeper than their copy.
    stacks: u64,
    cut_stacks: u64,
    troubles: Summary,
    /// The totals when the profile was last emptied, and when the storage's part began.
    profile_base: Summary,
    part_base: Summary,
    postponed_until: Instant,
    /// When the latest batch left the rings. A part of the storage ends there, however far behind this thread is.
    drained_at: u64,
}

impl Worker {
    pub(crate) fn new(pipeline: Pipeline, shared: Arc<Shared>) -> Self {
        Self {
            pipeline,
            shared,
            queue: TimeQueue::new(),
            now: 0,
            settled: 0,
            lost_mappings: LostMappings::default(),
            batch: Vec::new(),
            progress: Progress::default(),
            stacks: 0,
            cut_stacks: 0,
            troubles: Summary::default(),
            profile_base: Summary::default(),
            part_base: Summary::default(),
            postponed_until: Instant::now(),
            drained_at: now(),
        }
    }

    /// Works until the drain has finished, and gives the profile and the fate of the file.
    pub(crate) fn run(mut self, messages: &Receiver<Message>) -> Option<(Profile, Result<()>)> {
        loop {
            match messages.recv().ok()? {
                Message::Batch { arrivals, settled, troubles, drained_at } => {
                    self.drained_at = drained_at;
                    self.progress.lost += troubles.samples_shed - self.troubles.samples_shed;
                    self.troubles = *troubles;
                    self.order(arrivals, settled);
                    self.name(Duration::ZERO, false);
                    self.deliver();
                    self.do_what_is_due();
                }
                Message::Request(request) => self.answer(request),
                Message::Finish => return Some(self.finish()),
            }
        }
    }

    fn order(&mut self, mut arrivals: Vec<Arrival>, settled: u64) {
        if let Some(own) = &mut self.pipeline.own_process {
            for label in own.sift(&mut arrivals, settled, &self.shared.backlog) {
                self.take_in(label.into(), None);
            }
        }
        for arrival in arrivals {
            self.pipeline.namer.generated.expect(&arrival.record);
            self.queue.push(arrival.record.time().unwrap_or(0), arrival);
        }
        self.settled = settled;
        self.take_in_settled(settled == u64::MAX);
    }

    /// Takes in the records whose order is certain. Unless `all` are needed, the latest may be left for later.
    fn take_in_settled(&mut self, all: bool) {
        let Pipeline { namer, analysis, .. } = &mut self.pipeline;
        for mmap in namer.modules.iter_mut().flat_map(|modules| modules.changes(self.now)) {
            let arrival = Arrival { record: mmap.into(), binary: None, reread: None };
            self.queue.push(arrival.record.time().unwrap_or(0), arrival);
        }
        let settled = self.settled.min(namer.generated.read_maps(analysis, all, &mut self.batch));
        let (mut next, mut staged) = (Vec::new(), Vec::new());
        loop {
            // Helpers cost more CPU time for the same work, so they start only when it is needed.
            let shares = self.pipeline.threads > 1
                && self.pipeline.stage.is_none()
                && self.shared.backlog.is_growing();
            next.extend(std::iter::from_fn(|| self.next_in_order(settled)).take(STRIDE));
            if next.is_empty() {
                break;
            }
            // What a reading after lost records makes void must not be unwound through.
            if shares && next.iter().all(|arrival| arrival.reread.is_none()) {
                let records = next.iter_mut().map(|arrival| &mut arrival.record);
                self.pipeline.analysis.unwind_ahead(records, self.pipeline.threads);
            }
            for Arrival { record, binary, reread } in next.drain(..) {
                self.now = self.now.max(record.time().unwrap_or(0));
                if let Some(reread) = reread {
                    let voids =
                        self.lost_mappings.begin(*reread, self.now, &self.pipeline.analysis);
                    self.take_in_voids(voids);
                    continue;
                }
                match &mut self.pipeline.stage {
                    Some(stage) if binary.is_none() => {
                        stage.pass(record, &mut self.pipeline.analysis, &mut staged);
                        staged.drain(..).for_each(|record| self.take_in(record, None));
                    }
                    _ => self.take_in(record, binary),
                }
            }
        }
        if settled != u64::MAX {
            self.now = self.now.max(settled);
        }
        self.lost_mappings.advance(self.now);
    }

    fn take_in_voids(&mut self, voids: Vec<sampan_data::Mmap>) {
        for mut void in voids {
            self.pipeline.analysis.add_mapping(&mut void, None);
            self.batch.push(void.into());
        }
    }

    fn next_in_order(&mut self, settled: u64) -> Option<Arrival> {
        let Pipeline { idleness, most_frames, samples_are_late, .. } = &mut self.pipeline;
        loop {
            let mut arrival = self.queue.pop(settled)?;
            if matches!(&arrival.record, Record::Switch(switch) if switch.stamp.task.is_some()) {
                self.shared.backlog.release_switch();
            }
            let Record::Sample(sample) = &mut arrival.record else { return Some(arrival) };
            self.shared.backlog.release(sample);
            sample.ip = sample.ip.saturating_sub((*samples_are_late).into());
            if idleness.as_mut().is_some_and(|idleness| idleness.is_idle(sample)) {
                continue;
            }
            let frames =
                || sample.callchain.iter().filter(|&&entry| !context::is_marker(entry)).count();
            if most_frames.is_some_and(|most| frames() >= most) {
                sample.quality = StackQuality::Truncated(Truncation::DepthLimit);
            }
            return Some(arrival);
        }
    }

    fn take_in(&mut self, mut record: Record, binary: Option<Arc<Binary>>) {
        let Pipeline { analysis, namer, .. } = &mut self.pipeline;
        namer.generated.note(&record, analysis, &mut self.batch);
        let mut voids = Vec::new();
        match &mut record {
            Record::Sample(sample) => {
                analysis.complete_chain(sample);
                let time = sample.time.unwrap_or(self.now);
                namer.generated.prepare(sample, time, analysis, &mut self.batch);
                analysis.count(sample);
            }
            Record::Mmap(mmap) => {
                analysis.add_mapping(mmap, binary);
                voids = self.lost_mappings.check(mmap, analysis);
            }
            record => analysis.add(record),
        }
        match &record {
            Record::Sample(sample) => {
                self.progress.samples += 1;
                self.stacks += 1;
                self.cut_stacks += u64::from(
                    sample.quality == StackQuality::Truncated(Truncation::StackCopyEnded),
                );
                self.progress.truncated +=
                    u64::from(matches!(sample.quality, StackQuality::Truncated(_)));
            }
            Record::Lost(lost) | Record::LostSamples(lost) => self.progress.lost += lost.count,
            Record::Ksymbol(code) => namer.kernel.note(code),
            _ => {}
        }
        self.batch.push(record);
        self.take_in_voids(voids);
    }

    fn name(&mut self, patience: Duration, end: bool) {
        let Pipeline { analysis, namer, .. } = &mut self.pipeline;
        namer.name(analysis, self.now, patience, end, &mut self.batch);
    }

    fn deliver(&mut self) {
        let Pipeline { analysis, namer, storage, callbacks, header, .. } = &mut self.pipeline;
        if let Some(storage) = storage {
            storage.write(&self.batch);
            (self.progress.bytes_written, self.progress.output_failed) = storage.status();
        }
        self.shared.set_progress(self.progress);
        callbacks.give_records(&mut self.batch, header);
        callbacks.give_progress(self.shared.progress(), false);
        for gone in analysis.forget_what_is_gone(self.now, Mapped::read) {
            namer.generated.forget(gone.pid, gone.ranges, gone.time);
        }
    }

    /// Brings the profile and the storage up to this moment, and gives the totals since the start.
    fn catch_up(&mut self, patience: Duration, end: bool) -> Summary {
        let mut under_way = Vec::new();
        self.pipeline.stage.iter_mut().for_each(|stage| stage.flush(self.now, &mut under_way));
        under_way.into_iter().for_each(|record| self.take_in(record, None));
        let mut whole = self.troubles.clone();
        whole.duration_ns = self.shared.switchboard.elapsed().as_nanos() as u64;
        let totals = self.shared.switchboard.totals();
        whole.cpu_time_ns = totals.cpu_time.map(|time| time + whole.cpu_time_ns.unwrap_or(0));
        whole.event_times = totals.event_times;
        if self.cut_stacks * NOTABLE_CUTS > self.stacks {
            whole.warnings.extend(self.pipeline.small_copies.clone());
        }
        self.name(patience, end);
        self.deliver();
        whole.warnings.extend(self.pipeline.namer.warnings());
        whole.warnings.extend(self.pipeline.own_process.as_ref().and_then(OwnProcess::warning));
        whole.warnings.extend(self.pipeline.descriptors.warning());
        let storage = self.pipeline.storage.as_ref();
        whole.warnings.extend(storage.and_then(|storage| storage.warning()).map(str::to_owned));
        if self.pipeline.callbacks.panicked {
            whole
                .warnings
                .push("A callback of the recorder panicked, and was not called again.".into());
        }
        self.pipeline.analysis.add(&mut since(&whole, &self.profile_base).into());
        whole
    }

    fn do_what_is_due(&mut self) {
        let cuts = self.pipeline.storage.as_ref().is_some_and(|storage| storage.is_due());
        let hands_over = self.pipeline.callbacks.wants_profile();
        let is_postponed = self.pipeline.namer.is_behind() && Instant::now() < self.postponed_until;
        if !(cuts || hands_over) || is_postponed {
            return;
        }
        let whole = self.catch_up(NAMING_PATIENCE, false);
        if self.pipeline.namer.is_behind() {
            self.postponed_until = Instant::now() + NAMING_RETRY;
            return;
        }
        if hands_over {
            let profile = self.take_profile(&whole);
            self.pipeline.callbacks.give_profile(profile);
        }
        if cuts {
            self.cut(&whole);
        }
    }

    fn answer(&mut self, request: Request) {
        self.take_in_settled(true);
        let whole = self.catch_up(Duration::MAX, false);
        // An owner who has stopped waiting needs no answer.
        match request {
            Request::Profile(reply) => {
                drop(reply.send(self.pipeline.analysis.builder().snapshot()))
            }
            Request::TakeProfile(reply) => drop(reply.send(self.take_profile(&whole))),
            Request::Reset(reply) => {
                self.empty_profile(&whole);
                self.progress = Progress::default();
                self.deliver();
                let _ = reply.send(());
            }
            Request::Prelude(reply) => {
                let Pipeline { analysis, callbacks, header, .. } = &mut self.pipeline;
                callbacks.give_prelude(analysis.begin_anew(), header);
                let _ = reply.send(());
            }
            Request::Save(reply) => {
                self.cut(&whole);
                let storage = self.pipeline.storage.as_mut();
                drop(reply.send(
                    storage.map_or_else(|| Err(storage::cannot_save()), |storage| storage.save()),
                ));
            }
        }
    }

    fn take_profile(&mut self, whole: &Summary) -> Profile {
        let profile = self.pipeline.analysis.builder().snapshot();
        self.empty_profile(whole);
        profile
    }

    fn empty_profile(&mut self, whole: &Summary) {
        self.pipeline.analysis.clear_samples();
        self.profile_base = whole.clone();
    }

    fn cut(&mut self, whole: &Summary) {
        let Some(storage) = self.pipeline.storage.as_mut().filter(|storage| storage.has_parts())
        else {
            return;
        };
        let prelude = self.pipeline.analysis.begin_anew();
        storage.cut(self.drained_at, since(whole, &self.part_base), prelude);
        self.part_base = whole.clone();
        if self.pipeline.forgets {
            self.empty_profile(whole);
        }
    }

    fn finish(mut self) -> (Profile, Result<()>) {
        let whole = self.catch_up(Duration::MAX, true);
        let Pipeline { analysis, storage, mut callbacks, header, .. } = self.pipeline;
        let last = since(&whole, &self.part_base);
        let stored = storage.map_or(Ok(None), |storage| storage.finish(self.drained_at, last));
        callbacks.give_records(&mut vec![whole.into()], &header);
        callbacks.give_progress(self.shared.progress(), true);
        match stored {
            Ok(Some(kept)) => (kept, Ok(())),
            stored => (analysis.into_builder().finish(), stored.map(drop)),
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
