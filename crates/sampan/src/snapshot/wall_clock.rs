//! Snapshots at an interval, summed into a profile of where each thread's time passes.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use sampan_data::{Metadata, Summary};

use super::session::{Measure, Session};
use crate::output::OutputFile;
use crate::pipeline::Input;
use crate::{Error, ErrorKind, Profile, Result};

/// Samples every thread of a target at an interval, whether it runs or sleeps.
///
/// ```
/// # use std::time::Duration;
/// let recorder = sampan::Snapshot::builder().every(Duration::from_millis(10))?; // this process
/// std::thread::sleep(Duration::from_millis(50));
/// let profile = recorder.stop()?;
/// println!("{} ns, over all threads", profile.total().period());
/// # Ok::<(), sampan::Error>(())
/// ```
///
/// Dropping it stops it and completes its file.
#[derive(Debug)]
pub struct WallClockRecorder {
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<Profile>>>,
    /// A forked child has a copy of this handle, but not the thread.
    owner: u32,
}

impl WallClockRecorder {
    pub(super) fn start(
        mut session: Session,
        interval: Duration,
        metadata: Metadata,
        path: Option<&Path>,
    ) -> Result<Self> {
        let (events, options) =
            ([Measure::WallClock(interval).event()], Session::writer_options(metadata));
        let output = path.map(|path| OutputFile::create(path, &events, &options)).transpose()?;
        session.pipeline.map_kernel();
        let stopping = Arc::new(AtomicBool::new(false));
        let asked = stopping.clone();
        let thread = thread::Builder::new()
            .name("sampan-snapshot".into())
            .spawn(move || record(session, interval, output, &asked))
            .map_err(|error| Error::io("start a thread", error))?;
        Ok(Self { stopping, thread: Some(thread), owner: std::process::id() })
    }

    /// Whether a failure has ended the recording. [`stop`](Self::stop) tells which.
    #[doc(hidden)]
    pub fn has_failed(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Ends the recording, completes its file and gives the profile.
    pub fn stop(mut self) -> Result<Profile> {
        self.finish().unwrap_or_else(|| {
            let message = "the recorder's thread is gone, as it is in a forked child; start anew";
            Err(Error::new(ErrorKind::Io, message))
        })
    }

    fn finish(&mut self) -> Option<Result<Profile>> {
        if self.owner != std::process::id() {
            std::mem::forget(self.thread.take());
        }
        let thread = self.thread.take()?;
        self.stopping.store(true, Ordering::Release);
        thread.thread().unpark();
        thread.join().ok()
    }
}

impl Drop for WallClockRecorder {
    fn drop(&mut self) {
        self.finish();
    }
}

fn record(
    mut session: Session,
    interval: Duration,
    mut output: Option<OutputFile>,
    stopping: &AtomicBool,
) -> Result<Profile> {
    session.leave_out_this_thread();
    let (start, step) = (Instant::now(), interval.as_nanos() as u64);
    let elapsed = || start.elapsed().as_nanos() as u64;
    // The time up to which the samples account for, from the start.
    let mut covered = 0;
    let sampled = loop {
        // A snapshot that comes late also stands for those that were missed.
        let due = (elapsed() / step + 1) * step;
        if let Err(error) = session.sample(due - std::mem::replace(&mut covered, due)) {
            break Err(error);
        }
        output.iter_mut().for_each(|output| output.write(&session.pipeline.output));
        session.pipeline.output.clear();
        // Each snapshot comes at a random moment of its interval, so as not to run in lockstep with a periodic loop.
        let next = covered + RandomState::new().hash_one(covered) % step;
        while !stopping.load(Ordering::Acquire) && elapsed() < next {
            thread::park_timeout(Duration::from_nanos(next.saturating_sub(elapsed())));
        }
        if stopping.load(Ordering::Acquire) || output.as_ref().is_some_and(OutputFile::has_failed) {
            break Ok(());
        }
    };
    session.pipeline.symbolize_finally();
    let mut summary = Summary::default();
    (summary.duration_ns, summary.warnings) = (elapsed(), session.take_warnings());
    session.pipeline.process(&mut [Input::Record(summary.into())]);
    // A recording that fails at its first snapshot replaces no file.
    let has_samples = session.pipeline.profile().snapshot().total().samples() > 0;
    if let Some(mut output) = output.filter(|_| sampled.is_ok() || has_samples) {
        output.write(&session.pipeline.output);
        output.commit()?;
        output.finish()?;
    }
    sampled.map(|()| session.pipeline.into_profile().finish())
}
