//! The time that a recording has run, without its pauses.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The time of all earlier runs, and the start of the present one.
#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<(Duration, Option<Instant>)>);

impl Stopwatch {
    pub(crate) fn set_running(&self, running: bool) {
        let (earlier, since) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *earlier += since.map(|since| since.elapsed()).unwrap_or_default();
        *since = running.then(Instant::now);
    }

    pub(crate) fn elapsed(&self) -> Duration {
        let (earlier, since) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *earlier + since.map(|since| since.elapsed()).unwrap_or_default()
    }
}
