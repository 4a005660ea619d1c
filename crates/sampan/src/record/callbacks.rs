//! Hands the recorder's results to its owner's callbacks, none of which may bring it down.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use sampan_data::Record;

use crate::output::{BatchQueue, Header};
use crate::{Batch, Profile, Progress};

/// A callback that is called now and then.
pub(crate) struct Periodic<T> {
    interval: Duration,
    /// When it was last called or, before that, first considered.
    called: Option<u64>,
    callback: Box<dyn FnMut(T) + Send>,
}

impl<T> Periodic<T> {
    pub(crate) fn new(interval: Duration, callback: impl FnMut(T) + Send + 'static) -> Self {
        Self { interval, called: None, callback: Box::new(callback) }
    }

    fn is_due(&mut self, now: u64) -> bool {
        Duration::from_nanos(now - *self.called.get_or_insert(now)) >= self.interval
    }

    fn panics_on(&mut self, value: T, now: u64) -> bool {
        self.called = Some(now);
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
    pub(crate) queue: Option<BatchQueue>,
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

    pub(crate) fn give_progress(&mut self, progress: Progress, is_last: bool, now: u64) {
        let panics =
            |it: &mut Periodic<_>| (is_last || it.is_due(now)) && it.panics_on(progress, now);
        self.panicked |= self.progress.take_if(panics).is_some();
    }

    pub(crate) fn wants_profile(&mut self, now: u64) -> bool {
        self.profile.as_mut().is_some_and(|it| it.is_due(now))
    }

    pub(crate) fn give_profile(&mut self, profile: Profile, now: u64) {
        self.panicked |= self.profile.take_if(|it| it.panics_on(profile, now)).is_some();
    }
}
