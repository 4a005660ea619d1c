//! The handle of a running recording.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use sampan_data::{AttrFlags, EventDesc, WriterOptions};
use sampan_event::{Waker, limits};

use super::attach::OpenEvent;
use super::drain::Drain;
use super::intake::Intake;
use super::namer::Namer;
use super::options::{CallGraph, Callbacks, Options, RecorderBuilder};
use super::output::Output;
use super::own_process::OwnProcess;
use super::progress::Progress;
use super::setup::Setup;
use super::worker::{Request, Shared, Sinks, Worker};
use crate::analysis::{Analysis, facts};
use crate::binaries::Kernel;
use crate::service::{self, Service};
use crate::target::TargetKind;
use crate::write::Header;
use crate::{Error, ErrorKind, Profile, Result, Target};

type Outcome = (Profile, Result<()>);

/// Samples a target, with whole, named stacks.
///
/// ```
/// # fn work() { let start = std::time::Instant::now(); while start.elapsed().as_millis() < 20 {} }
/// let recorder = sampan::Recorder::builder().start()?; // this process
/// work();
/// let profile = recorder.stop()?;
/// for cost in profile.functions().iter().take(5) {
///     println!("{:6} {}", cost.self_cost().samples(), cost.function().name());
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
///
/// Dropping a recorder stops it and completes its file.
pub struct Recorder {
    events: Arc<[OpenEvent]>,
    shared: Arc<Shared>,
    waker: Arc<Waker>,
    threads: Option<Threads>,
    /// A forked child has a copy of this handle and of its descriptors, but none of the threads.
    owner: u32,
}

struct Threads {
    requests: Sender<Request>,
    drain: JoinHandle<Option<()>>,
    worker: JoinHandle<Option<Option<Outcome>>>,
}

impl Recorder {
    /// Starts to configure a recorder.
    pub fn builder() -> RecorderBuilder {
        RecorderBuilder::default()
    }

    pub(super) fn start(options: Options, callbacks: Callbacks) -> Result<Self> {
        let Target(target) = options.target.clone().unwrap_or_else(Target::current_process);
        let (drain_thread, worker_thread) =
            (Service::spawn("sampan-drain")?, Service::spawn("sampan-unwind")?);
        let namer_thread = Service::spawn("sampan-name")?;
        let waker = Arc::new(Waker::new().map_err(|error| Error::io("start recording", error))?);
        // Besides the events, each binary holds a descriptor.
        limits::raise_descriptor_limit();
        let own: Vec<_> = [drain_thread.tid()].into_iter().chain(service::own_threads()).collect();
        let setup = Setup::new(&target, &options, &own)?;
        let metadata = setup.metadata(&target, &options);
        let Setup { plan, rings, attached } = setup;
        let is_command = matches!(target, TargetKind::Command(_));

        let mut writing = WriterOptions::default();
        writing.in_time_order = true;
        (writing.metadata, writing.unwound) = (metadata, options.call_graph.unwinds());
        (writing.compress, writing.for_optimisers) = (options.compress, options.for_optimisers);
        let header = Arc::new(Header::new(plan.unwound_events(), &writing));
        let mut output = options
            .output
            .as_deref()
            .map(|path| Output::create(path, &plan.unwound_events(), &writing))
            .transpose()?;
        let events: Vec<_> = plan
            .events
            .iter()
            .map(|sampled| EventDesc::new(&sampled.event.name, sampled.event.attr, []))
            .collect();
        let mut analysis = Analysis::new(&writing.metadata, None, options.keep_samples);
        analysis.know_events(&events);
        facts::describe(analysis.builder(), &events, &writing.metadata);

        let mut intake = Intake::default();
        intake.maps_data = plan.maps_data;
        if plan.attrs().any(|attr| !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)) {
            Kernel::mappings().into_iter().for_each(|mmap| intake.add(mmap.into()));
        }
        attached.existing.iter().for_each(|&pid| intake.describe(pid, 0));
        let shared = Arc::new(Shared::default());
        let drain = Drain::new(rings, &plan, &attached, intake, shared.clone(), &waker)?;
        if !is_command {
            output.as_mut().map(Output::commit).transpose()?;
        }

        let kernel = Arc::new(Kernel::running());
        let most_frames = limits::kernel_setting("perf_event_max_stack")
            .filter(|_| options.call_graph == CallGraph::FramePointers);
        let namer = Namer::start(namer_thread, kernel.clone());
        let mut worker = Worker::new(
            Sinks { analysis, output, callbacks, header, own_process: OwnProcess::within(&target) },
            shared.clone(),
            namer,
            kernel,
            most_frames,
        );
        worker.samples_are_late = options.watching && cfg!(target_arch = "x86_64");
        let ((requests, asked), (to_worker, messages)) = (mpsc::channel(), mpsc::channel());
        let woken = waker.clone();
        let threads = Threads {
            requests,
            drain: drain_thread.run(move || drain.run(&woken, &asked, &to_worker)),
            worker: worker_thread.run(move || worker.run(&messages)),
        };
        let recorder = Self {
            events: attached.events,
            shared,
            waker,
            threads: Some(threads),
            owner: std::process::id(),
        };
        match (options.paused, is_command) {
            (true, _) => {}
            (false, true) => recorder.shared.stopwatch.set_running(true),
            (false, false) => recorder.resume()?,
        }
        Ok(recorder)
    }

    /// Takes no more samples until [`resume`](Self::resume). Mappings and threads are still followed.
    pub fn pause(&self) -> Result<()> {
        self.set_sampling(false)
    }

    /// Takes samples again.
    pub fn resume(&self) -> Result<()> {
        self.set_sampling(true)
    }

    /// Forgets the samples so far. An output file keeps them.
    pub fn reset(&self) -> Result<()> {
        self.request(true).map(drop)
    }

    /// The profile so far. Recording goes on.
    pub fn profile(&self) -> Result<Profile> {
        self.request(false)
    }

    /// The profile so far, and a [`reset`](Self::reset) at the same instant: each sample is in exactly one of the
    /// profiles that this gives in turn.
    pub fn take_profile(&self) -> Result<Profile> {
        self.request(true)
    }

    /// The totals so far. They lag by up to a fifth of a second.
    pub fn progress(&self) -> Progress {
        self.shared.progress()
    }

    /// Ends the recording, completes its file and gives the profile.
    pub fn stop(self) -> Result<Profile> {
        let (profile, written) = self.stop_leniently()?;
        written.map(|()| profile)
    }

    /// As [`stop`](Self::stop), but gives the profile even if the file could not be written, with that error beside it.
    pub fn stop_leniently(mut self) -> Result<(Profile, Result<()>)> {
        self.finish().ok_or_else(broken)
    }

    fn set_sampling(&self, on: bool) -> Result<()> {
        let sampling =
            || self.events.iter().filter(|open| open.event.is_some()).map(|open| &open.descriptor);
        // A thread that is born during the first pass may copy the old state and yet be missed by it.
        let switched = sampling()
            .chain(sampling())
            .try_for_each(|event| if on { event.enable() } else { event.disable() });
        self.shared.stopwatch.set_running(on);
        switched
            .map_err(|error| Error::io(if on { "start sampling" } else { "stop sampling" }, error))
    }

    fn request(&self, reset: bool) -> Result<Profile> {
        let (reply, replied) = mpsc::channel();
        let threads = self
            .threads
            .as_ref()
            .filter(|_| self.owner == std::process::id())
            .ok_or_else(broken)?;
        threads.requests.send(Request { reply, reset }).map_err(|_| broken())?;
        self.waker.wake();
        replied.recv().map_err(|_| broken())
    }

    fn finish(&mut self) -> Option<Outcome> {
        if self.owner != std::process::id() {
            std::mem::forget(self.threads.take());
        }
        let Threads { requests, drain, worker } = self.threads.take()?;
        let _ = self.pause();
        drop(requests);
        self.waker.wake();
        let _ = drain.join();
        worker.join().ok()??
    }
}

fn broken() -> Error {
    Error::new(
        ErrorKind::Io,
        "the recorder's threads are gone, as they are in a forked child; start a new recorder",
    )
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.finish();
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Recorder").field(&self.progress()).finish()
    }
}
