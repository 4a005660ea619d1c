//! A thread that is started before its work is known.
//!
//! A thread inherits the events of the one that starts it. Starting ours before any event is open keeps them out
//! of a recording of our own process.

use std::sync::mpsc;
use std::thread::JoinHandle;

use crate::{Error, Result, Tid};

type Job<T> = Box<dyn FnOnce() -> T + Send>;

/// A waiting thread. Dropping it ends the thread.
pub(crate) struct Service<T> {
    tid: Tid,
    job: mpsc::Sender<Job<T>>,
    thread: JoinHandle<Option<T>>,
}

impl<T: Send + 'static> Service<T> {
    pub(crate) fn spawn(name: &str) -> Result<Self> {
        let (job, given) = mpsc::channel::<Job<T>>();
        let (tell, told) = mpsc::channel();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            tell.send(sampan_event::thread::current()).ok()?;
            given.recv().ok().map(|job| job())
        });
        let failed = |error| Error::io("start a thread", error);
        let thread = thread.map_err(failed)?;
        Ok(Self {
            tid: told.recv().map_err(|error| failed(std::io::Error::other(error)))?,
            job,
            thread,
        })
    }

    pub(crate) fn tid(&self) -> Tid {
        self.tid
    }

    /// Gives the thread its work.
    pub(crate) fn run(self, job: impl FnOnce() -> T + Send + 'static) -> JoinHandle<Option<T>> {
        // The thread waits for nothing else, so it is still there.
        let _ = self.job.send(Box::new(job));
        self.thread
    }
}
