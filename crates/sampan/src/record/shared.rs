//! What the recorder's threads and its owner all see, and what they send each other.

use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use sampan_data::Summary;

use super::backlog::Backlog;
use super::event_set::EventSet;
use crate::lock::lock;
use crate::output::FlightRecording;
use crate::pipeline::Input;
use crate::{Profile, Progress, Result};

/// What the recorder's owner can ask for. It passes through the drain, behind all that happened before.
pub(crate) enum Request {
    Profile(Sender<Profile>),
    TakeProfile(Sender<Profile>),
    Reset(Sender<()>),
    History(Sender<Result<FlightRecording>>),
    Save(Sender<Result<PathBuf>>),
}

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

pub(crate) enum Message {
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
