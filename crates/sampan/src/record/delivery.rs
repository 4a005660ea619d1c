//! Hands the recorder's results to its owner's callbacks, none of which may bring it down.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sampan_data::Record;

use super::batch::Queue;
use crate::write::Header;
use crate::{Batch, Profile, Progress};

/// A callback that is called now and then.
pub(crate) struct Periodic<T> {
    interval: Duration,
    called: Instant,
    callback: Box<dyn FnMut(T) + Send>,
}

impl<T> Periodic<T> {
    pub(crate) fn new(interval: Duration, callback: impl FnMut(T) + Send + 'static) -> Self {
        Self { interval, called: Instant::now(), callback: Box::new(callback) }
    }

    fn is_due(&self) -> bool {
        self.called.elapsed() >= self.interval
    }

    fn panics_on(&mut self, value: T) -> bool {
        self.called = Instant::now();
        panics(|| (self.callback)(value))
    }
}

fn panics(call: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}

type BatchCallback = Box<dyn FnMut(&Batch) + Send>;

/// A callback that panics is dropped.
#[derive(Default)]
pub(crate) struct Callbacks {
    pub(crate) queue: Option<Queue>,
    pub(crate) batch: Option<BatchCallback>,
    pub(crate) progress: Option<Periodic<Progress>>,
    pub(crate) profile: Option<Periodic<Profile>>,
    pub(crate) panicked: bool,
}

impl Callbacks {
    /// Empties `records`.
    pub(crate) fn give_records(&mut self, records: &mut Vec<Record>, header: &Arc<Header>) {
        if !records.is_empty() && (self.batch.is_some() || self.queue.is_some()) {
            let batch = Batch::new(records.drain(..).collect(), header.clone());
            self.queue.iter().for_each(|queue| queue.push(&batch));
            self.panicked |= self.batch.take_if(|callback| panics(|| callback(&batch))).is_some();
        }
        records.clear();
    }

    pub(crate) fn give_prelude(&mut self, records: Vec<Record>, header: &Arc<Header>) {
        let mut batch = Batch::new(records.into(), header.clone());
        batch.is_prelude = true;
        self.panicked |= self.batch.take_if(|callback| panics(|| callback(&batch))).is_some();
    }

    pub(crate) fn give_progress(&mut self, progress: Progress, is_last: bool) {
        self.panicked |= self
            .progress
            .take_if(|it| (is_last || it.is_due()) && it.panics_on(progress))
            .is_some();
    }

    pub(crate) fn wants_profile(&self) -> bool {
        self.profile.as_ref().is_some_and(Periodic::is_due)
    }

    pub(crate) fn give_profile(&mut self, profile: Profile) {
        self.panicked |= self.profile.take_if(|it| it.panics_on(profile)).is_some();
    }
}
