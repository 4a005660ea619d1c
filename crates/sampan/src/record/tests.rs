//! Ordering, shedding, rotation and periodic profiles, on made-up records and a made-up clock.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use sampan_data::{
    Attr, AttrFlags, Comm, CpuMode, Encoder, EventDesc, Metadata, Mmap, Pid, Record, Registers,
    Sample, SampleType, Stamp, Switch, ThreadState, WriterOptions,
};

use super::callbacks::{Callbacks, Periodic};
use super::drain::filter::{Events, RecordFilter};
use super::drain::load_shedding::Backlog;
use super::event_set::EventSet;
use super::shared::{DrainedBatch, Shared};
use super::timing::{Subject, Timing};
use super::worker::Worker;
use crate::output::FlightRecorder;
use crate::output::storage::{self, Retention, Template};
use crate::pipeline::{Input, Pipeline, Stage};
use crate::symbolize::Symbolizer;
use crate::{Profile, ProfileReader};

/// No real process has an id from here on.
pub(super) const PID: Pid = Pid::new(1 << 23);
pub(super) const MS: u64 = 1_000_000;

/// A recorder without rings or threads, whose clock moves only when the test says so.
pub(super) struct Rig {
    filter: RecordFilter,
    worker: Worker,
    encoder: Encoder,
    clock: Arc<AtomicU64>,
    folder: tempfile::TempDir,
}

fn event(extra: SampleType) -> EventDesc {
    let fields = SampleType::IP
        | SampleType::TID
        | SampleType::TIME
        | SampleType::PERIOD
        | SampleType::CALLCHAIN;
    let flags = AttrFlags::SAMPLE_ID_ALL | AttrFlags::MMAP2 | AttrFlags::COMM;
    let (sample_regs_user, sample_stack_user) =
        if extra.is_empty() { (0, 0) } else { (1, 1 << 15) };
    let attr = Attr {
        sample_type: fields | extra,
        flags,
        sample_regs_user,
        sample_stack_user,
        ..Attr::default()
    };
    EventDesc::new("cycles", attr, [])
}

fn sample(time: u64) -> Sample {
    let mut sample = Sample::new(PID, PID.main_thread(), time, 0x1000);
    sample.mode = CpuMode::User;
    sample
}

impl Rig {
    fn new() -> Self {
        let events = [event(SampleType::REGS_USER | SampleType::STACK_USER)];
        let timing =
            Timing { subject: Subject::Threads, needs_counter: vec![false], stopwatch: None };
        let shared = Arc::new(Shared::new(
            Backlog::new(2).into(),
            EventSet::new(Vec::new(), timing, Vec::new()),
        ));
        let mut pipeline = Pipeline::new(&Metadata::default(), Symbolizer::live(), false);
        pipeline.stages = vec![Box::new(shared.backlog.clone())];
        pipeline.set_events(&events, 1);
        let (mut comm, mut mmap) = (
            Comm::new(PID, PID.main_thread(), "app"),
            Mmap::new(PID, 0x1000, 0x1000, 0, "/no/app"),
        );
        (comm.stamp, mmap.stamp) = (Stamp::at(0), Stamp::at(0));
        [comm.into(), mmap.into()]
            .into_iter()
            .for_each(|record| pipeline.push(Input::Record(record)));
        let (sideband, coverage) = Default::default();
        let filter = RecordFilter::new(
            Events::new(&[events[0].attr], 1, 1),
            sideband,
            coverage,
            None,
            shared.clone(),
        );
        let clock = Arc::new(AtomicU64::new(0));
        let read = clock.clone();
        let (own_process, small_copies, storage, callbacks, header, totals) = Default::default();
        let worker = Worker {
            pipeline,
            shared,
            clock: Box::new(move || read.load(Relaxed)),
            own_process,
            small_copies,
            most_threads: 1,
            storage,
            callbacks,
            header,
            totals,
        };
        Self {
            filter,
            worker,
            encoder: Encoder::new(&events),
            clock,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn storing(retention: Retention) -> Self {
        let mut rig = Self::new();
        let (path, events) =
            (rig.folder.path().join("perf.data"), vec![event(SampleType::empty())]);
        let template = Template { path, events, options: WriterOptions::default() };
        rig.worker.storage = Some(storage::create(template, retention, 0).unwrap());
        rig
    }

    /// The profile of a flight recorder that keeps `last`, when `stage` has made samples of `inputs` up to `end_ms`.
    pub(super) fn kept_by_flight_recorder(
        last: Duration,
        stage: impl Stage + 'static,
        inputs: Vec<Input>,
        end_ms: u64,
    ) -> Profile {
        let mut rig = Self::storing(Retention { last: Some(last), ..Retention::default() });
        rig.worker.pipeline.stages = vec![Box::new(stage)];
        inputs.into_iter().for_each(|input| rig.worker.pipeline.push(input));
        (1..=end_ms / 100).for_each(|tenth| rig.add_batch([], tenth * 100 * MS));
        rig.worker.finish().0
    }

    /// Lets time pass up to `end_ms`, with a sample each 10 ms and a batch each 100 ms.
    fn run_until(&mut self, end_ms: u64) {
        for tenth in self.clock.load(Relaxed) / (100 * MS)..end_ms / 100 {
            self.add_batch(
                (1..=10).map(|step| sample((tenth * 100 + step * 10) * MS)),
                (tenth + 1) * 100 * MS,
            );
        }
    }

    fn add_batch(&mut self, samples: impl IntoIterator<Item = Sample>, now: u64) {
        self.clock.store(now, Relaxed);
        let mut inputs: Vec<_> =
            samples.into_iter().map(|sample| Input::Record(sample.into())).collect();
        let backlog = &self.worker.shared.backlog;
        inputs
            .iter_mut()
            .filter_map(Input::sample)
            .for_each(|it| _ = backlog.admit(it, backlog.room()));
        self.worker.add_batch(DrainedBatch {
            inputs,
            watermark: now,
            drop_stats: Box::default(),
            drained_at: now,
        });
    }

    fn ask<T: Send + 'static>(&mut self, call: fn(&mut Worker, &sampan_data::Summary) -> T) -> T {
        let (reply, replied) = mpsc::channel();
        self.worker.answer(Box::new(move |worker, whole| reply.send(call(worker, whole)).unwrap()));
        replied.recv().unwrap()
    }

    /// Has the filter find a record in a ring.
    fn drain(&mut self, record: impl Into<Record>, times: usize) {
        let mut bytes = Vec::new();
        self.encoder.encode(&record.into(), &mut bytes).unwrap();
        (0..times).for_each(|_| self.filter.add_raw(&bytes));
    }

    fn drain_deep_stacks(&mut self, times: usize) {
        let mut deep = sample(1);
        (deep.user_regs, deep.user_stack) = (Some(Registers::new(1, vec![0])), vec![0; 1 << 15]);
        self.drain(deep, times);
    }
}

/// The first and last time of a file's samples in milliseconds, and their number. All must have their names.
fn span(path: &Path) -> (u64, u64, usize) {
    let profile = ProfileReader::new().keep_samples(true).open(path).unwrap();
    let samples: Vec<_> = profile.samples().unwrap().collect();
    for stack in samples.iter().map(|sample| sample.stack()) {
        assert_eq!(
            (stack.thread().name(), stack.frames().next().unwrap().function().name()),
            ("app", "[app]")
        );
    }
    (samples[0].time() / MS, samples[samples.len() - 1].time() / MS, samples.len())
}

fn files(folder: &tempfile::TempDir) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn samples_that_reach_their_rings_a_pass_late_are_in_order_and_a_later_one_is_still_kept() {
    let (mut rig, (sender, times)) = (Rig::new(), mpsc::channel());
    rig.worker.callbacks.batch = Some(Box::new(move |batch| {
        let samples = batch.iter().filter(|record| matches!(record, Record::Sample(_)));
        samples.for_each(|sample| sender.send(sample.time().unwrap()).unwrap());
    }));
    // 5 is from a virtual CPU that was held up between reading the clock and publishing its record.
    for pass in [&[10, 40, 20][..], &[50, 30], &[45, 5, 60]] {
        let watermark = rig.filter.latest();
        pass.iter().for_each(|&time| rig.drain(sample(time), 1));
        rig.worker.add_batch(rig.filter.batch(watermark));
    }
    rig.worker.add_batch(rig.filter.batch(u64::MAX));
    assert_eq!(rig.worker.finish().0.total().samples(), 8);
    assert_eq!(times.iter().collect::<Vec<_>>(), [10, 20, 30, 40, 5, 45, 50, 60]);
}

#[test]
fn under_overload_every_sample_is_kept_or_reported_as_shed_and_room_comes_back() {
    let mut rig = Rig::new();
    rig.drain_deep_stacks(32_000);
    let batch = rig.filter.batch(1);
    let (shortened, shed) = (batch.drop_stats.stacks_shortened, batch.drop_stats.samples_shed);
    rig.worker.add_batch(batch);
    rig.drain_deep_stacks(100);
    rig.worker.add_batch(rig.filter.batch(u64::MAX));
    let (profile, _) = rig.worker.finish();
    let facts = profile.facts();
    assert!(shed > 0 && shortened > 10_000, "{facts:?}");
    assert_eq!((facts.shed, facts.stacks_shortened), (shed, shortened));
    assert_eq!(profile.total().samples() + shed, 32_100);
}

#[test]
fn a_drain_that_is_late_again_and_again_shortens_stacks_until_it_has_caught_up() {
    let mut rig = Rig::new();
    let shortened = [true, false, true, true, true, false].map(|was_late| {
        rig.filter.end_pass(was_late);
        rig.drain_deep_stacks(1);
        rig.filter.batch(0).drop_stats.stacks_shortened
    });
    assert_eq!(shortened, [0, 0, 0, 0, 1, 1]);
}

#[test]
fn a_full_backlog_drops_context_switches_and_marks_the_gap_once() {
    let (mut rig, mut switch) = (Rig::new(), Switch::default());
    (switch.stamp.time, switch.stamp.task) = (Some(1), Some((PID, PID.main_thread())));
    let mut outcome = |samples| {
        rig.drain_deep_stacks(samples);
        rig.drain(switch.clone(), 3);
        let DrainedBatch { inputs, drop_stats, .. } = rig.filter.batch(0);
        let switches =
            inputs.iter().filter(|it| matches!(it, Input::Record(Record::Switch(_)))).count();
        let gaps = inputs.iter().filter(|it| matches!(it, Input::SwitchGap { time: 1 })).count();
        (switches, gaps, drop_stats.warnings.len())
    };
    assert_eq!(outcome(0), (3, 0, 0));
    assert_eq!(outcome(30_000), (0, 1, 1));
}

#[test]
fn a_series_has_each_sample_in_one_file_and_each_file_opens_alone() {
    let switch_after = Some(Duration::from_secs(1));
    let mut rig = Rig::storing(Retention { switches: true, switch_after, ..Retention::default() });
    rig.run_until(2_500);
    let saved = rig.ask(Worker::save).unwrap();
    rig.run_until(3_000);
    assert_eq!(rig.worker.finish().0.total().samples(), 300);
    let files = files(&rig.folder);
    let spans: Vec<_> = files.iter().map(|file| span(file)).collect();
    assert_eq!(
        spans,
        [(10, 1_000, 100), (1_010, 2_000, 100), (2_010, 2_500, 50), (2_510, 3_000, 50)]
    );
    assert_eq!(saved, files[2]);
}

#[test]
fn a_series_switches_after_the_batch_that_fills_a_file() {
    let mut rig = Rig::storing(Retention {
        switches: true,
        switch_at_size: Some(20_000),
        ..Retention::default()
    });
    rig.worker.storage.as_mut().unwrap().commit().unwrap();
    // The size is that of the last flush, so a large batch has to overflow the writer's buffer.
    for times in [1..2, 2..30_001, 0..0, 30_001..60_001, 60_001..60_003] {
        rig.add_batch(times.map(|ms| sample(ms * MS)), 61_000 * MS);
    }
    rig.worker.finish().1.unwrap();
    let spans: Vec<_> = files(&rig.folder).iter().map(|file| span(file)).collect();
    assert_eq!(spans, [(1, 30_000, 30_000), (30_001, 60_000, 30_000), (60_001, 60_002, 2)]);
}

#[test]
fn a_limit_on_files_keeps_the_newest() {
    let switch_after = Some(Duration::from_secs(1));
    let mut rig = Rig::storing(Retention {
        switches: true,
        switch_after,
        max_files: Some(2),
        ..Retention::default()
    });
    rig.run_until(5_500);
    rig.worker.finish().1.unwrap();
    let spans: Vec<_> = files(&rig.folder).iter().map(|file| span(file)).collect();
    assert_eq!(spans, [(4_010, 5_000, 100), (5_010, 5_500, 50)]);
}

#[test]
fn a_flight_recorder_writes_nothing_until_asked_and_then_exactly_its_window() {
    let mut rig = Rig::storing(Retention {
        last: Some(Duration::from_millis(3_995)),
        ..Retention::default()
    });
    rig.run_until(10_000);
    assert_eq!(files(&rig.folder), [""; 0].map(PathBuf::from));
    assert_eq!(span(&rig.ask(Worker::save).unwrap()), (6_010, 10_000, 400));
    rig.run_until(11_300);
    assert_eq!(rig.worker.finish().0.total().samples(), 400);
    assert_eq!(span(&rig.folder.path().join("perf.data")), (7_310, 11_300, 400));
}

#[test]
fn a_wait_counts_only_as_far_back_as_the_flight_recorder_reaches() {
    let mut rig = Rig::storing(Retention {
        last: Some(Duration::from_millis(3_995)),
        ..Retention::default()
    });
    let mut wait = sample(9_000 * MS);
    (wait.state, wait.period) = (ThreadState::Sleeping, 9_000 * MS);
    rig.add_batch([wait], 10_000 * MS);
    assert_eq!(rig.worker.finish().0.total().period(), 2_995 * MS);
}

#[test]
fn the_history_holds_the_samples_of_the_profile_since_its_last_reset() {
    let mut rig = Rig::new();
    let history = FlightRecorder::keeping_history(
        vec![event(SampleType::empty())],
        WriterOptions::default(),
        0,
    );
    rig.worker.storage = Some(Box::new(history));
    let path = rig.folder.path().join("saved.data");
    let saved = |rig: &mut Rig| {
        let recording = rig.ask(Worker::history).unwrap();
        assert!(recording.is_whole());
        assert_eq!(recording.save(&path).unwrap(), rig.ask(Worker::profile).total().samples());
        span(&path)
    };
    rig.run_until(1_000);
    assert_eq!(saved(&mut rig), (10, 1_000, 100));
    // This part is large enough for a temporary file.
    rig.run_until(400_000);
    assert_eq!(saved(&mut rig), (10, 400_000, 40_000));
    rig.ask(Worker::reset);
    rig.run_until(400_500);
    assert_eq!(saved(&mut rig), (400_010, 400_500, 50));
}

#[test]
fn each_sample_is_in_exactly_one_periodic_profile() {
    let (mut rig, (sender, profiles)) = (Rig::new(), mpsc::channel());
    let callback = move |profile: Profile| sender.send(profile.total().samples()).unwrap();
    rig.worker.callbacks = Callbacks {
        profile: Some(Periodic::new(Duration::from_secs(1), callback)),
        ..Callbacks::default()
    };
    rig.add_batch([], 0);
    rig.run_until(2_300);
    let last = rig.worker.finish().0.total().samples();
    assert_eq!((profiles.iter().collect::<Vec<_>>(), last), (vec![100, 100], 30));
}
