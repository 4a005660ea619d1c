//! sampan's own threads, each spawned first and given its work later.
//!
//! A thread inherits the events (`attr.inherit`) of the one that starts it. Spawning ours before any event is open
//! keeps them out of a measurement of our own process. Events that were open earlier do reach them, so [`own_threads`]
//! lists them for filtering.

use std::sync::{Mutex, MutexGuard, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sampan_event::fork::PerProcess;
use sampan_event::signal::with_signals_blocked;

use crate::lock::lock;
use crate::{Error, Result, Tid};

/// A thread stays listed for this long after it exits, while its last samples are still in the rings.
const LISTED_AFTER_EXIT: Duration = Duration::from_secs(1);

/// Each thread, with the time of its exit.
type Listed = Vec<(Tid, Option<Instant>)>;

static OWN_THREADS: PerProcess<Mutex<Listed>> = PerProcess::new();

fn listed() -> MutexGuard<'static, Listed> {
    let mut listed = lock(OWN_THREADS.get());
    listed.retain(|(_, end)| end.is_none_or(|end| end.elapsed() < LISTED_AFTER_EXIT));
    listed
}

/// The threads that sampan runs in this process.
pub(crate) fn list() -> Vec<Tid> {
    listed().iter().map(|&(tid, _)| tid).collect()
}

/// Notes the exit of one of our threads when it is dropped.
struct OwnThread(Tid);

impl Drop for OwnThread {
    fn drop(&mut self) {
        for (_, end) in listed().iter_mut().filter(|(tid, _)| *tid == self.0) {
            *end = Some(Instant::now());
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// A waiting thread. Dropping it ends the thread.
pub(crate) struct IdleThread {
    tid: Tid,
    job: mpsc::Sender<Job>,
    thread: JoinHandle<Option<()>>,
}

impl IdleThread {
    pub(crate) fn spawn(name: &str) -> Result<Self> {
        let (job, given) = mpsc::channel::<Job>();
        let (tell, told) = mpsc::channel();
        let wait = move || {
            let own = OwnThread(sampan_event::thread::current());
            tell.send(own.0).ok()?;
            given.recv().ok().map(|job| job())
        };
        // The lock is held until the thread is listed, so that nobody sees its fork earlier and takes it for the
        // host's.
        let mut listed = listed();
        let thread =
            with_signals_blocked(|| std::thread::Builder::new().name(name.into()).spawn(wait));
        let failed = |error| Error::io("start a thread", error);
        let thread = thread.map_err(failed)?;
        let tid = told.recv().map_err(|error| failed(std::io::Error::other(error)))?;
        listed.push((tid, None));
        Ok(Self { tid, job, thread })
    }

    pub(crate) fn tid(&self) -> Tid {
        self.tid
    }

    /// Gives the thread its work.
    pub(crate) fn run(self, job: impl FnOnce() + Send + 'static) -> JoinHandle<Option<()>> {
        // The thread waits for nothing else, so it is still there.
        let _ = self.job.send(Box::new(job));
        self.thread
    }
}
