//! Puts a recorder's threads together, and sets them going.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use sampan_data::{AttrFlags, EventDesc, Tid, WriterOptions};
use sampan_event::{Waker, cpus, limits};

use super::backlog::Backlog;
use super::coverage::CoverageWatch;
use super::delivery::Callbacks;
use super::drain::Drain;
use super::hotplug::{Coverage, Hotplug};
use super::idle::Idleness;
use super::intake::Intake;
use super::namer::Namer;
use super::off_cpu::{Sleepers, Waits};
use super::options::{CallGraph, Options, Purpose};
use super::own_process::OwnProcess;
use super::plan::Plan;
use super::rings::CpuRings;
use super::setup::Setup;
use super::shared::{Request, Shared};
use super::sieve::{Events, Sieve};
use super::stage::Stage;
use super::storage::{self, Template};
use super::switchboard::Switchboard;
use super::timing::Subject;
use super::worker::{Pipeline, Worker};
use crate::analysis::{Analysis, facts, parallel};
use crate::service::{self, Service};
use crate::symbolize::Kernel;
use crate::target::TargetKind;
use crate::trace::Calls;
use crate::write::Header;
use crate::{Error, Profile, Result};

/// More would only wait for the steps that need the samples in order.
const MOST_UNWINDERS: usize = 4;

/// The profile, and the fate of the file.
pub(super) type Outcome = (Profile, Result<()>);

pub(super) struct Threads {
    pub(super) requests: Sender<Request>,
    pub(super) waker: Arc<Waker>,
    pub(super) drain: JoinHandle<Option<()>>,
    pub(super) worker: JoinHandle<Option<Option<Outcome>>>,
}

/// A recorder that is attached to its target, before the drain and the worker run.
pub(super) struct Parts {
    pub(super) rings: Vec<CpuRings>,
    pub(super) hotplug: Hotplug,
    pub(super) sieve: Sieve,
    pub(super) pipeline: Pipeline,
    pub(super) shared: Arc<Shared>,
}

/// Sampling is still off, or waits for a command's exec.
pub(super) fn launch(
    target: &TargetKind,
    options: &Options,
    callbacks: Callbacks,
) -> Result<(Threads, Arc<Shared>)> {
    let (drain_thread, worker_thread) =
        (Service::spawn("sampan-drain")?, Service::spawn("sampan-unwind")?);
    let waker = Arc::new(Waker::new().map_err(|error| Error::io("start recording", error))?);
    let backlog = Backlog::new(cpus::online().len());
    let Parts { rings, hotplug, sieve, mut pipeline, shared } =
        assemble(target, options, callbacks, backlog, drain_thread.tid())?;
    let drain = Drain::new(rings, sieve, hotplug, shared.clone(), &waker)?;
    // Whether a command can be run is not known yet.
    if let Some(storage) =
        pipeline.storage.as_mut().filter(|_| !matches!(target, TargetKind::Command(_)))
    {
        storage.commit()?;
    }

    let worker = Worker::new(pipeline, shared.clone());
    let ((requests, asked), (to_worker, messages), woken) =
        (mpsc::channel(), mpsc::channel(), waker.clone());
    let drain = drain_thread.run(move || drain.run(&woken, &asked, &to_worker));
    let worker = worker_thread.run(move || worker.run(&messages));
    Ok((Threads { requests, waker, drain, worker }, shared))
}

/// `drain` is the thread that will empty the rings.
pub(super) fn assemble(
    target: &TargetKind,
    options: &Options,
    callbacks: Callbacks,
    backlog: Backlog,
    drain: Tid,
) -> Result<Parts> {
    let namer_thread = Service::spawn("sampan-name")?;
    let own: Vec<_> = [drain].into_iter().chain(service::own_threads()).collect();
    let setup = Setup::new(target, options, &own)?;
    let mut pipeline = pipeline(&setup, target, options, Namer::start(namer_thread), callbacks)?;
    let Setup { mut plan, rings, attached, demand, .. } = setup;

    let mut intake = Intake::default();
    intake.maps_data = plan.maps_data;
    if plan.attrs().any(|attr| !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)) {
        let mappings = Kernel::mappings();
        pipeline.namer.modules =
            super::kernel_modules::ModuleWatch::start(&pipeline.namer.kernel, &mappings);
        mappings.into_iter().for_each(|mmap| intake.add(mmap.into()));
    }
    attached.existing.iter().for_each(|&pid| intake.describe(pid, 0));
    let events = Events::new(&plan, &attached.sideband, &attached.events);
    let timing = plan.timing(match attached.coverage {
        Coverage::Threads => Subject::Threads,
        Coverage::Cgroup(_) => Subject::Cgroup,
        Coverage::Cpus(_) => Subject::Cpus,
    });
    let switchboard = Switchboard::new(attached.events, timing, std::mem::take(&mut plan.probes));
    let shared = Arc::new(Shared::new(backlog, switchboard));
    let coverage = CoverageWatch::new(&plan, target, &attached.existing, &own);
    let sieve = Sieve::new(
        events,
        intake,
        coverage,
        sleepers(&plan, target, options, &own),
        shared.clone(),
    );
    let hotplug = Hotplug::new(plan, attached.sideband, attached.coverage, demand, &rings);
    Ok(Parts { rings, hotplug, sieve, pipeline, shared })
}

fn pipeline(
    setup: &Setup,
    target: &TargetKind,
    options: &Options,
    namer: Namer,
    callbacks: Callbacks,
) -> Result<Pipeline> {
    let mut writing = WriterOptions::default();
    (writing.metadata, writing.unwound) =
        (setup.metadata(target, options), options.call_graph.unwinds());
    (writing.compress, writing.for_optimisers, writing.in_time_order) =
        (options.compress, options.for_optimisers, true);

    let shown = setup.plan.shown().iter();
    let events: Vec<_> =
        shown.map(|sampled| EventDesc::new(&sampled.event.name, sampled.event.attr, [])).collect();
    let mut analysis = Analysis::new(&writing.metadata, None, options.keep_samples);
    analysis.infer_stacks(options.infer_stacks);
    analysis.know_events(&events);
    let kernel = namer.kernel.clone();
    analysis.know_kernel(move |address| kernel.function_start(address));
    facts::describe(analysis.builder(), &events, &writing.metadata);
    let stage: Option<Box<dyn Stage>> = match &options.purpose {
        Purpose::OnCpu => None,
        Purpose::OffCpu { .. } => {
            Some(Box::new(Waits::new(samples_sleeps(&setup.plan), options.infer_stacks)))
        }
        Purpose::Tracing(tracing) => {
            Some(Box::new(Calls::new(tracing.clone(), writing.metadata.tracepoints.clone())))
        }
    };
    let header = Arc::new(Header::new(setup.plan.unwound_events(), &writing));
    let template = options.output.clone().map(|path| Template {
        path,
        events: setup.plan.unwound_events(),
        options: writing,
    });
    // The idle task's hits of a tracepoint, say, are not idle time.
    let has_idle_time =
        !options.idle && setup.plan.shown().iter().all(|sampled| !sampled.event.is_discrete());
    Ok(Pipeline {
        idleness: has_idle_time.then(|| Idleness::new(namer.kernel.clone())),
        own_process: OwnProcess::within(target),
        stage,
        most_frames: limits::kernel_setting("perf_event_max_stack")
            .filter(|_| options.call_graph == CallGraph::FramePointers),
        small_copies: setup.small_copies.clone(),
        samples_are_late: options.watching && cfg!(target_arch = "x86_64"),
        threads: parallel::spare_cores().min(MOST_UNWINDERS),
        analysis,
        namer,
        storage: template.map(|template| storage::create(template, options.keeping)).transpose()?,
        forgets: options.keeping.last.is_some(),
        callbacks,
        header,
        descriptors: sampan_files::DescriptorWatch::start(),
    })
}

/// Whether no helper event gives the stack at each switch.
fn samples_sleeps(plan: &Plan) -> bool {
    plan.shown().len() == plan.events.len()
}

fn sleepers(plan: &Plan, target: &TargetKind, options: &Options, own: &[Tid]) -> Option<Sleepers> {
    matches!(options.purpose, Purpose::OffCpu { .. }).then(|| {
        let only = match target {
            TargetKind::Threads(tids) => Some(tids.clone()),
            TargetKind::CurrentThread => Some(vec![sampan_event::thread::current()]),
            _ => None,
        };
        Sleepers::new(samples_sleeps(plan), options.call_graph.unwinds(), only, own.to_vec())
    })
}
