//! The handle of a running recording.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};

use sampan_data::Summary;

use super::callbacks::Callbacks;
use super::launch::{Outcome, Threads, launch};
use super::options::{Options, RecorderBuilder};
use super::progress::Progress;
use super::shared::{Request, Shared};
use super::worker::Worker;
use crate::lock::lock;
use crate::target::TargetKind;
use crate::{Error, ErrorKind, Profile, Result, Target};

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
    shared: Arc<Shared>,
    threads: Option<Threads>,
    /// A forked child has a copy of this handle and of its descriptors, but none of the threads.
    owner: u32,
}

impl Recorder {
    /// Starts to configure a recorder.
    pub fn builder() -> RecorderBuilder {
        RecorderBuilder::default()
    }

    pub(super) fn start(options: Options, callbacks: Callbacks) -> Result<Self> {
        let Target(target) = options.target.clone().unwrap_or_else(Target::current_process);
        let (threads, shared) = launch(&target, &options, callbacks)?;
        let recorder = Self { shared, threads: Some(threads), owner: std::process::id() };
        match target {
            _ if options.paused => {}
            TargetKind::Command(..) => recorder.shared.event_set.expect_exec(),
            _ => recorder.resume()?,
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
        self.request(Worker::reset)
    }

    /// The profile so far. Recording goes on.
    pub fn profile(&self) -> Result<Profile> {
        self.request(Worker::profile)
    }

    /// The profile so far, which then starts afresh: each sample is in exactly one of the
    /// profiles that this gives in turn.
    pub fn take_profile(&self) -> Result<Profile> {
        self.request(Worker::take_profile)
    }

    /// Makes a finished file of the recording up to now, and gives its name.
    ///
    /// That is the next of a [series](RecorderBuilder::switch_output), or the [last moments](RecorderBuilder::keep_last).
    pub fn save(&self) -> Result<PathBuf> {
        self.request(Worker::save)?
    }

    /// After [`keep_history`](RecorderBuilder::keep_history): writes the samples since the last reset to a file. Gives
    /// their number, and whether none had to be dropped.
    #[doc(hidden)]
    pub fn save_history(&self, path: &std::path::Path) -> Result<(u64, bool)> {
        let recording = self.request(Worker::history)??;
        Ok((recording.save(path)?, recording.is_whole()))
    }

    /// The totals since the start or the last [`reset`](Self::reset). They lag by up to a fifth of a second.
    pub fn progress(&self) -> Progress {
        self.shared.progress()
    }

    /// Ends the recording, completes its file and gives the profile.
    pub fn stop(self) -> Result<Profile> {
        let (profile, written) = self.stop_keeping_profile()?;
        written.map(|()| profile)
    }

    /// As [`stop`](Self::stop), but gives the profile even if the file could not be written, with that error beside it.
    #[doc(hidden)]
    pub fn stop_keeping_profile(mut self) -> Result<(Profile, Result<()>)> {
        self.finish().ok_or_else(broken)
    }

    fn threads(&self) -> Result<&Threads> {
        self.threads.as_ref().filter(|_| self.owner == std::process::id()).ok_or_else(broken)
    }

    fn set_sampling(&self, on: bool) -> Result<()> {
        let action = if on { "start sampling" } else { "stop sampling" };
        let threads = self.threads()?;
        let turned = self.shared.event_set.turn(on);
        threads.waker.wake();
        turned.map_err(|error| Error::io(action, error))
    }

    fn request<T: Send + 'static>(&self, call: fn(&mut Worker, &Summary) -> T) -> Result<T> {
        // `done` is dropped with the request, whether or not the worker gets to it.
        let (answer, (done, waiting)) = (Arc::new(Mutex::new(None)), mpsc::channel::<()>());
        let (threads, slot) = (self.threads()?, answer.clone());
        let request: Request = Box::new(move |worker, whole| {
            *lock(&slot) = Some(call(worker, whole));
            drop(done);
        });
        threads.requests.send(request).map_err(|_| broken())?;
        threads.waker.wake();
        let _ = waiting.recv();
        lock(&answer).take().ok_or_else(broken)
    }

    fn finish(&mut self) -> Option<Outcome> {
        if self.owner != std::process::id() {
            std::mem::forget(self.threads.take());
        }
        let _ = self.pause();
        let Threads { requests, waker, drain, worker, outcome } = self.threads.take()?;
        drop(requests);
        waker.wake();
        let _ = drain.join();
        let _ = worker.join();
        lock(&outcome).take()
    }
}

fn broken() -> Error {
    let message =
        "the recorder's threads are gone, as they are in a forked child; start a new recorder";
    Error::new(ErrorKind::Io, message)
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
