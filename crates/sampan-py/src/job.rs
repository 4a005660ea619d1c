//! Waiting without the GIL, in slices between which Ctrl-C is answered.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use sampan::ErrorKind;

use crate::failure::{Failure, Outcome};
use crate::options::Options;

const SLICE: Duration = Duration::from_millis(50);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `attempt`, which may wait as long as it is told, until it has a result or `timeout` is over.
pub fn wait_for<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<Option<T>> {
    let start = Instant::now();
    loop {
        let left = timeout.map_or(Duration::MAX, |time| time.saturating_sub(start.elapsed()));
        let result = py.detach(|| attempt(left.min(SLICE)));
        if result.is_some() || left.is_zero() {
            return Ok(result);
        }
        py.check_signals()?;
    }
}

/// Does `work` as a [`Job`]. After Ctrl-C it runs to its end unseen.
pub fn patiently<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Outcome<T> + Send + 'static,
) -> PyResult<T> {
    Job::start(Box::new(work)).wait(py, Option::take)
}

/// Does `work`, which starts a measurement, [`patiently`]. When this process is the target, a helper thread would be
/// measured too, so none is used.
pub fn start<T: Send + 'static>(
    py: Python<'_>,
    options: &Options<'_>,
    work: impl FnOnce() -> Outcome<T> + Send + 'static,
) -> PyResult<T> {
    if options.flag("own")? { Ok(py.detach(work)?) } else { patiently(py, work) }
}

/// A call into the library that cannot be interrupted, on a thread of its own.
pub struct Job<T>(Arc<(Mutex<Option<Outcome<T>>>, Condvar)>);

impl<T: Send + 'static> Job<T> {
    /// `work` is boxed so that the thread's code is not compiled again for each caller.
    pub fn start(work: Box<dyn FnOnce() -> Outcome<T> + Send>) -> Self {
        let shared = Arc::new((Mutex::new(None), Condvar::new()));
        let theirs = shared.clone();
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
                Err(Failure::new(ErrorKind::Io, "sampan has a bug: see its standard error"))
            });
            *lock(&theirs.0) = Some(outcome);
            theirs.1.notify_all();
        };
        // As much stack as the command's main thread has.
        let thread = std::thread::Builder::new().name("sampan-python".into()).stack_size(8 << 20);
        if let Err(error) = thread.spawn(run) {
            *lock(&shared.0) = Some(Err(Failure::io("start a thread", error)));
        }
        Self(shared)
    }

    /// Waits for the outcome, which `fetch` takes or copies.
    pub fn wait(
        &self,
        py: Python<'_>,
        fetch: fn(&mut Option<Outcome<T>>) -> Option<Outcome<T>>,
    ) -> PyResult<T> {
        let (outcome, done) = &*self.0;
        let attempt = |slice| {
            let waited = done.wait_timeout_while(lock(outcome), slice, |it| it.is_none());
            fetch(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
        };
        loop {
            if let Some(outcome) = wait_for(py, None, attempt)? {
                return Ok(outcome?);
            }
        }
    }
}
