//! Lets threads share a handle, and wait on it.

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use super::{Failure, Outcome};
use crate::status::SAMPAN_ERROR_FINISHED;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Outcome<MutexGuard<'_, T>> {
    mutex.lock().map_err(|_| Failure::bug("an earlier call on this handle panicked"))
}

/// A timeout as `poll` takes it.
pub(crate) fn patience(milliseconds: i32) -> Duration {
    u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis)
}

pub(crate) fn receive<T>(received: Result<T, RecvTimeoutError>) -> Outcome<T> {
    received.map_err(|error| match error {
        RecvTimeoutError::Timeout => Failure::TIMEOUT,
        RecvTimeoutError::Disconnected => Failure::END,
    })
}

/// Something that many threads use until one of them stops it.
pub(crate) struct Running<T> {
    what: &'static str,
    value: RwLock<Option<T>>,
}

impl<T> Running<T> {
    pub(crate) fn new(what: &'static str, value: T) -> Self {
        Self { what, value: RwLock::new(Some(value)) }
    }

    /// It never waits for [`take`](Self::take), which may itself be waiting for a callback's return.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&T) -> sampan::Result<R>) -> Outcome<R> {
        let value = self.value.try_read().map_err(|_| self.stopped())?;
        Ok(work(value.as_ref().ok_or_else(|| self.stopped())?)?)
    }

    pub(crate) fn take(&self) -> Outcome<T> {
        let taken = self.value.write().unwrap_or_else(PoisonError::into_inner).take();
        taken.ok_or_else(|| self.stopped())
    }

    fn stopped(&self) -> Failure {
        Failure::new(SAMPAN_ERROR_FINISHED, format!("the {} has been stopped", self.what))
    }
}
