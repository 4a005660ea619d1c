//! What the recorder's threads and its owner all see, and what they send each other.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::Sender;

use sampan_data::Summary;

use super::backlog::Backlog;
use super::intake::Arrival;
use super::switchboard::Switchboard;
use crate::lock::lock;
use crate::{Profile, Progress, Result};

/// What the recorder's owner can ask for. It passes through the drain, behind all that happened before.
pub(crate) enum Request {
    Profile(Sender<Profile>),
    TakeProfile(Sender<Profile>),
    Reset(Sender<()>),
    Prelude(Sender<()>),
    Save(Sender<Result<PathBuf>>),
}

pub(crate) enum Message {
    /// Records in no particular order. No later batch holds one older than `settled`. `troubles` is the drain's part of
    /// the summary, counted from the start.
    Batch {
        arrivals: Vec<Arrival>,
        settled: u64,
        troubles: Box<Summary>,
        drained_at: u64,
    },
    Request(Request),
    Finish,
}

pub(crate) struct Shared {
    pub(crate) backlog: Backlog,
    pub(crate) switchboard: Switchboard,
    progress: Mutex<Progress>,
}

impl Shared {
    pub(crate) fn new(backlog: Backlog, switchboard: Switchboard) -> Self {
        Self { backlog, switchboard, progress: Mutex::default() }
    }

    pub(crate) fn progress(&self) -> Progress {
        let progress = *lock(&self.progress);
        Progress { elapsed: self.switchboard.elapsed(), ..progress }
    }

    pub(crate) fn set_progress(&self, progress: Progress) {
        *lock(&self.progress) = progress;
    }
}
