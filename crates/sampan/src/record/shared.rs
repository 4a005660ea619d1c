//! What the recorder's threads and its owner all see, and what they send each other.

use std::sync::{Arc, Mutex};

use sampan_data::Summary;

use super::drain::load_shedding::Backlog;
use super::event_set::EventSet;
use super::worker::Worker;
use crate::Progress;
use crate::lock::lock;
use crate::pipeline::Input;

/// A call that the recorder's owner has the worker make, with the summary so far. It passes through the drain, behind
/// all that happened before.
pub(super) type Request = Box<dyn FnOnce(&mut Worker, &Summary) + Send>;

/// What the drain found since its last batch.
pub(crate) struct DrainedBatch {
    /// In no particular order.
    pub(crate) inputs: Vec<Input>,
    /// No later batch holds an input older than this.
    pub(crate) watermark: u64,
    /// The drain's part of the summary, counted from the start.
    pub(crate) drop_stats: Box<Summary>,
    pub(crate) drained_at: u64,
}

pub(super) enum Message {
    Batch(DrainedBatch),
    Request(Request),
    Finish,
}

pub(crate) struct Shared {
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) event_set: EventSet,
    progress: Mutex<Progress>,
}

impl Shared {
    pub(crate) fn new(backlog: Arc<Backlog>, event_set: EventSet) -> Self {
        Self { backlog, event_set, progress: Mutex::default() }
    }

    pub(crate) fn progress(&self) -> Progress {
        let progress = *lock(&self.progress);
        Progress { elapsed: self.event_set.elapsed(), ..progress }
    }

    pub(crate) fn set_progress(&self, progress: Progress) {
        *lock(&self.progress) = progress;
    }
}
