//! Puts a recorder's threads together, and sets them going.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use sampan_data::{AttrFlags, EventDesc, Metadata, Tid, WriterOptions};
use sampan_event::{Waker, cpus};

use super::callbacks::Callbacks;
use super::capturing::{self, CaptureDrain};
use super::coverage::CoverageWatch;
use super::drain::Drain;
use super::drain::filter::{Events, RecordFilter};
use super::drain::load_shedding::Backlog;
use super::event_set::EventSet;
use super::hotplug::{Coverage, Hotplug};
use super::off_cpu::SleeperPoller;
use super::options::{Options, Purpose};
use super::own_process::OwnProcess;
use super::plan::{Plan, Sampled};
use super::rings::CpuRings;
use super::setup::Setup;
use super::shared::{Request, Shared};
use super::stages;
use super::timing::Subject;
use super::worker::{Totals, Worker};
use crate::capture::LiveCapture;
use crate::clock::now;
use crate::output::storage::{self, Storage, Template};
use crate::output::{FlightRecorder, Header};
use crate::own_threads::{self, IdleThread};
use crate::pipeline::{Pipeline, SidebandResolver, metadata};
use crate::symbolize::Symbolizer;
use crate::target::TargetKind;
use crate::{Error, Profile, Result, parallel};

/// More would only wait for the steps that need the samples in order.
const MOST_UNWINDERS: usize = 4;

/// The profile, and the fate of the file.
pub(super) type Outcome = (Profile, Result<()>);

pub(super) struct Threads {
    pub(super) requests: Sender<Request>,
    pub(super) waker: Arc<Waker>,
    pub(super) drain: JoinHandle<Option<()>>,
    pub(super) worker: JoinHandle<Option<()>>,
    /// Set by the worker as it ends.
    pub(super) outcome: Arc<Mutex<Option<Outcome>>>,
}

/// A recorder that is attached to its target, before the drain and the worker run.
pub(super) struct Parts {
    pub(super) rings: Vec<CpuRings>,
    pub(super) hotplug: Hotplug,
    pub(super) filter: RecordFilter,
    pub(super) worker: Worker,
}

/// Sampling is still off, or waits for a command's exec.
pub(super) fn launch(
    target: &TargetKind,
    options: &Options,
    callbacks: Callbacks,
) -> Result<(Threads, Arc<Shared>)> {
    let (drain_thread, worker_thread) =
        (IdleThread::spawn("sampan-drain")?, IdleThread::spawn("sampan-unwind")?);
    let waker = Arc::new(Waker::new().map_err(|error| Error::io("start recording", error))?);
    let backlog = Backlog::new(cpus::online().len());
    let Parts { rings, hotplug, filter, mut worker } =
        assemble(target, options, callbacks, backlog, drain_thread.tid())?;
    let shared = worker.shared.clone();
    let drain = Drain::new(rings, filter, hotplug, shared.clone(), &waker)?;
    // A command's file gets its name only at the exec, since the command may not exist.
    let is_command = matches!(target, TargetKind::Command(..));
    if let Some(storage) = worker.storage.as_mut().filter(|_| !is_command) {
        storage.commit()?;
    }

    let ((requests, asked), (to_worker, messages), woken) =
        (mpsc::channel(), mpsc::channel(), waker.clone());
    let drain = drain_thread.run(move || drain.run(&woken, &asked, &to_worker));
    let outcome = Arc::new(Mutex::new(None));
    let slot = outcome.clone();
    let worker = worker_thread.run(move || *crate::lock::lock(&slot) = worker.run(&messages));
    Ok((Threads { requests, waker, drain, worker, outcome }, shared))
}

/// `drain` is the thread that will empty the rings.
pub(super) fn assemble(
    target: &TargetKind,
    options: &Options,
    callbacks: Callbacks,
    backlog: Backlog,
    drain: Tid,
) -> Result<Parts> {
    let symbolizer_thread = IdleThread::spawn("sampan-name")?;
    let own: Vec<_> = [drain].into_iter().chain(own_threads::list()).collect();
    let setup = Setup::new(target, options, &own)?;
    let mut writing = WriterOptions::default();
    (writing.metadata, writing.unwound) =
        (setup.metadata(target, options), options.call_graph.unwinds());
    (writing.compress, writing.for_optimisers, writing.in_time_order) =
        (options.compress, options.for_optimisers, true);
    let Setup { mut plan, rings, attached, demand, small_copies } = setup;

    let backlog = Arc::new(backlog);
    let capture = capturing::start(&plan, target, options);
    let mut pipeline = pipeline(&plan, options, &writing.metadata, &backlog, capture.as_ref());
    pipeline.symbolize_on(symbolizer_thread);
    let mut sideband = SidebandResolver::default();
    sideband.maps_data = plan.maps_data;
    attached.existing.iter().for_each(|&pid| sideband.synthesize(pid, 0));
    let events = Events::of(&plan, &attached.sideband, &attached.events);
    let timing = plan.timing(match attached.coverage {
        Coverage::Threads => Subject::Threads,
        Coverage::Cgroup(_) => Subject::Cgroup,
        Coverage::Cpus(_) => Subject::Cpus,
    });
    let event_set = EventSet::new(attached.events, timing, std::mem::take(&mut plan.probes));
    let shared = Arc::new(Shared::new(backlog, event_set));
    if let Some(capture) = &capture {
        let shared = shared.clone();
        capture.enable_triggers_by(Box::new(move |event| shared.event_set.add_follower(event)));
    }
    let coverage = CoverageWatch::new(&plan, target, &attached.existing, &own);
    let poller = poller(&plan, target, options, &own, capture.as_deref());
    let mut filter = RecordFilter::new(events, sideband, coverage, poller, shared.clone());
    filter.captures = capture.map(|capture| CaptureDrain::new(capture, &plan));
    rings.iter().for_each(|rings| filter.connect_captures(rings));
    filter.prepare_captures();
    let worker = Worker {
        pipeline,
        shared,
        clock: Box::new(now),
        own_process: OwnProcess::within(target),
        small_copies,
        most_threads: parallel::spare_cores().min(MOST_UNWINDERS),
        header: Arc::new(Header::new(plan.unwound_events(), &writing)),
        storage: storage(plan.unwound_events(), writing, options)?,
        callbacks,
        totals: Totals::default(),
    };
    let hotplug = Hotplug::new(plan, attached.sideband, attached.coverage, demand, &rings);
    Ok(Parts { rings, hotplug, filter, worker })
}

fn pipeline(
    plan: &Plan,
    options: &Options,
    metadata: &Metadata,
    backlog: &Arc<Backlog>,
    capture: Option<&Arc<LiveCapture>>,
) -> Pipeline {
    let describe = |sampled: &Sampled| EventDesc::new(&sampled.event.name, sampled.event.attr, []);
    let mut events: Vec<_> = plan.events.iter().map(describe).collect();
    let mut pipeline = Pipeline::new(metadata, Symbolizer::live(), options.keep_samples);
    let symbolizer = &pipeline.symbolizer;
    pipeline.stages =
        stages::all(&stages::Context { options, plan, metadata, symbolizer, backlog, capture });
    pipeline.infer_stacks(options.infer_stacks);
    pipeline.watch_perf_maps();
    capture.inspect(|&capture| pipeline.use_captures(capture.clone()));
    events
        .extend(capture.and_then(|it| it.trigger_attr()).map(|attr| EventDesc::new("", attr, [])));
    pipeline.set_events(&events, plan.shown().len());
    metadata::describe(pipeline.profile(), &events[..plan.events.len()], metadata);
    if plan.attrs().any(|attr| !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)) {
        pipeline.map_kernel();
    }
    pipeline
}

fn storage(
    events: Vec<EventDesc>,
    writing: WriterOptions,
    options: &Options,
) -> Result<Option<Box<dyn Storage>>> {
    if options.keeps_history {
        return Ok(Some(Box::new(FlightRecorder::keeping_history(events, writing, now()))));
    }
    let template = options.output.clone().map(|path| Template { path, events, options: writing });
    template.map(|template| storage::create(template, options.retention, now())).transpose()
}

fn poller(
    plan: &Plan,
    target: &TargetKind,
    options: &Options,
    own: &[Tid],
    capture: Option<&LiveCapture>,
) -> Option<SleeperPoller> {
    matches!(options.purpose, Purpose::OffCpu { .. }).then(|| {
        let only = match target {
            TargetKind::Threads(tids) => Some(tids.clone()),
            TargetKind::CurrentThread => Some(vec![sampan_event::thread::current()]),
            _ => None,
        };
        let mut poller = SleeperPoller::new(
            plan.polls_sleepers(),
            options.call_graph.unwinds(),
            only,
            own.to_vec(),
        );
        poller.reader = capture.map(LiveCapture::reader);
        poller
    })
}
