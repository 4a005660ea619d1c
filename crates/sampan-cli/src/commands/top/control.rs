//! The thread that talks to the recorder, whose answers may wait for slow debug data.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use sampan::internal::os::Waker;
use sampan::internal::text::counted;
use sampan::{Profile, Recorder};

use super::history::History;

/// The wait for the first picture, and the shortest between two.
const SOONEST: Duration = Duration::from_millis(100);

pub(super) enum Order {
    Sample(bool),
    Reset,
    Save(PathBuf),
}

pub(super) enum Update {
    Profile(Box<Profile>),
    Message(String),
}

pub(super) struct Control<'a> {
    pub recorder: &'a Recorder,
    pub history: &'a History,
    pub refresh: Duration,
    pub updates: Sender<Update>,
    pub bell: Arc<Waker>,
}

impl Control<'_> {
    /// Sends a profile now and then, and after each order, until there can be no more orders.
    pub fn run(self, orders: &Receiver<Order>, mut is_sampling: bool) {
        let mut wait = SOONEST;
        loop {
            let obeyed = match orders.recv_timeout(wait) {
                Ok(order) => self.obey(order, &mut is_sampling),
                Err(RecvTimeoutError::Timeout) if self.history.wants_prelude() => {
                    self.recorder.send_prelude()
                }
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            self.send(match obeyed.and_then(|()| self.recorder.profile()) {
                Ok(profile) => Update::Profile(profile.into()),
                Err(error) => Update::Message(error.to_string()),
            });
            wait = if is_sampling { self.refresh.max(SOONEST) } else { Duration::MAX };
        }
    }

    fn obey(&self, order: Order, is_sampling: &mut bool) -> sampan::Result<()> {
        match order {
            Order::Sample(on) => {
                *is_sampling = on;
                if on { self.recorder.resume() } else { self.recorder.pause() }
            }
            Order::Reset => {
                // With no samples on their way, the profile and the history forget the same ones.
                self.recorder.pause()?;
                self.recorder.reset()?;
                self.history.forget_at_next_prelude();
                self.recorder.send_prelude()?;
                if *is_sampling { self.recorder.resume() } else { Ok(()) }
            }
            Order::Save(path) => {
                // Asking for the profile also brings the history up to date, with all names.
                let saved = self.history.save(&path, self.recorder.profile()?.facts());
                self.send(Update::Message(saved.map_or_else(
                    |failure| failure,
                    |saved| {
                        let which = if saved.is_whole { "" } else { "the latest " };
                        format!(
                            "saved {which}{} to {}",
                            counted(saved.samples, "sample"),
                            path.display()
                        )
                    },
                )));
                Ok(())
            }
        }
    }

    fn send(&self, update: Update) {
        // A viewer that has closed needs no news.
        let _ = self.updates.send(update);
        self.bell.wake();
    }
}
