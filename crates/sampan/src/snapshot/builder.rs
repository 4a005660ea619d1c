//! How snapshots are to be taken, and the handle that takes them.

use std::path::PathBuf;
use std::time::Duration;

use sampan_data::{Metadata, warning};

use super::processes::Selection;
use super::session::{Measure, Session};
use super::{Snapshot, TaskSnapshot, WallClockRecorder};
use crate::pipeline::metadata::{key, this_machine};
use crate::{Error, ErrorKind, Result, Target};

/// Configures snapshots. Every setting has a default.
#[derive(Debug, Default)]
#[must_use]
pub struct SnapshotBuilder {
    target: Option<Target>,
    stop: bool,
    user_only: bool,
    libc_lines: bool,
    native_only: bool,
    output: Option<PathBuf>,
    title: Option<String>,
    shared_title: Option<String>,
}

impl SnapshotBuilder {
    /// The processes, threads, cgroup or command whose stacks to take. The default is this process.
    ///
    /// A command brings its descendants; a process does not.
    pub fn target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    /// Stops all threads while their stacks are copied, so that they show one moment.
    ///
    /// This uses ptrace, so some system calls, such as `epoll_wait`, fail with `EINTR`. If the
    /// target is a child of yours, do not wait for it meanwhile: the wait would report the stop.
    pub fn stop(mut self, stop: bool) -> Self {
        self.stop = stop;
        self
    }

    /// Whether stacks start with the kernel's frames, where we may see them. By default they do.
    pub fn kernel_frames(mut self, wanted: bool) -> Self {
        self.user_only = !wanted;
        self
    }

    /// Whether a snapshot has files, lines and inlined calls inside the C library too, where its
    /// debug data is installed. By default it does not, since unpacking that takes longer than all
    /// the rest. A recording always has them.
    pub fn libc_lines(mut self, wanted: bool) -> Self {
        self.libc_lines = wanted;
        self
    }

    /// Whether stacks have the functions of Python, Java and other runtimes. The default is that they do.
    pub fn runtimes(mut self, wanted: bool) -> Self {
        self.native_only = !wanted;
        self
    }

    /// Has [`every`](Self::every) also write a perf.data file, as a [`Recorder`](crate::Recorder) does.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.output = Some(path.into());
        self
    }

    /// What reports call the target.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = Some(title.into());
        self.shared_title.clone_from(&self.title);
        self
    }

    /// After [`title`](Self::title), where that is a command line: what files for sharing show in its place.
    #[doc(hidden)]
    pub fn shared_title(mut self, title: String) -> Self {
        self.shared_title = Some(title);
        self
    }

    /// Checks the target, and gives the handle that takes snapshots of it.
    pub fn arm(self) -> Result<Snapshotter> {
        if self.output.is_some() {
            let message = "only snapshots at an interval make a recording; give one, or no file";
            return Err(Error::invalid(message));
        }
        let (mut session, _) = self.session(Measure::Threads)?;
        session.libc_lines = self.libc_lines;
        Ok(Snapshotter(Box::new(session)))
    }

    /// Takes a snapshot now and after every `interval`, into a profile of where time passes.
    pub fn every(self, interval: Duration) -> Result<WallClockRecorder> {
        if !(Duration::from_micros(100)..=Duration::from_secs(86_400)).contains(&interval) {
            let message = "the interval between snapshots must be from 100us to a day; try 100ms";
            return Err(Error::invalid(message));
        }
        let (session, metadata) = self.session(Measure::WallClock(interval))?;
        WallClockRecorder::start(session, interval, metadata, self.output.as_deref())
    }

    fn session(&self, measure: Measure) -> Result<(Session, Metadata)> {
        let Target(target) = self.target.clone().unwrap_or_else(Target::current_process);
        let selection = Selection::of(&target)?;
        let mut metadata = this_machine();
        metadata.properties.push((sampan_data::Marker::CALL_GRAPH.into(), "dwarf".into()));
        metadata.properties.extend(self.title.clone().map(|title| (key::TITLE.into(), title)));
        let shared = self.shared_title.clone();
        metadata.properties.extend(shared.map(|title| (key::SHARED_TITLE.into(), title)));
        Ok((
            Session::new(
                selection,
                self.stop,
                !self.user_only,
                !self.native_only,
                measure,
                &metadata,
            ),
            metadata,
        ))
    }
}

/// Takes snapshots of one target. It keeps the binaries that it has read, so later ones are quick.
///
/// Between snapshots it has no event on the target, and dropping it closes the binaries.
///
/// ```
/// let mut snapshotter = sampan::Snapshot::builder().arm()?; // this process
/// for _ in 0..3 {
///     println!("{}", snapshotter.fire()?);
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
pub struct Snapshotter(Box<Session>);

impl Snapshotter {
    /// Takes a snapshot.
    pub fn fire(&mut self) -> Result<Snapshot> {
        Error::minding_descriptors("take a snapshot", || self.take())
    }

    fn take(&mut self) -> Result<Snapshot> {
        let session = &mut *self.0;
        session.pipeline.clear_samples();
        let threads = session.sample(1);
        session.pipeline.output.clear();
        let threads = threads?;
        if threads.is_empty() {
            let message =
                "the target has no threads: it has exited, or is an empty cgroup; check it with ps";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let profile = session.pipeline.profile().snapshot();
        let (mut tasks, mut warnings) = (Vec::new(), session.take_warnings());
        for pid in threads.chunk_by(|one, next| one.pid == next.pid).map(|threads| threads[0].pid) {
            let found = session.pipeline.suspended_tasks(pid).into_iter();
            tasks.extend(found.map(|(name, frames)| TaskSnapshot {
                pid,
                name,
                wait_reason: None,
                frames: frames.into(),
            }));
            let (parked, is_all) = session.pipeline.parked_goroutines(pid);
            tasks.extend(parked.into_iter().map(|(id, reason, frames)| {
                let wait_reason = Some(reason.unwrap_or_else(|| "waiting".to_owned()));
                TaskSnapshot { pid, name: id.to_string(), wait_reason, frames }
            }));
            if !is_all {
                let why = "it has too many, or sampan cannot read its build of Go";
                warnings.push(warning!(
                    LostData,
                    "Goroutines of process {pid} are missing, since {why}."
                ));
            }
        }
        Ok(Snapshot { threads, tasks, profile, warnings })
    }
}

impl std::fmt::Debug for Snapshotter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snapshotter").finish_non_exhaustive()
    }
}
