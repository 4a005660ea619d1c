//! The thread that talks to the recorder, whose answers may wait for slow debug data.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use sampan::internal::os::Waker;
use sampan::internal::text::counted;
use sampan::{Profile, Recorder};

/// The delay before the first profile, and the least between two.
const MIN_REFRESH: Duration = Duration::from_millis(100);

pub(super) enum Action {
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
    pub refresh: Duration,
    pub updates: Sender<Update>,
    pub waker: Arc<Waker>,
}

impl Control<'_> {
    /// Sends a profile at each refresh and after each action, until the channel of actions closes.
    pub fn run(self, actions: &Receiver<Action>, mut is_sampling: bool) {
        let mut wait = MIN_REFRESH;
        loop {
            let applied = match actions.recv_timeout(wait) {
                Ok(action) => self.apply(action, &mut is_sampling),
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            self.send(match applied.and_then(|()| self.recorder.profile()) {
                Ok(profile) => Update::Profile(profile.into()),
                Err(error) => Update::Message(error.to_string()),
            });
            wait = if is_sampling { self.refresh.max(MIN_REFRESH) } else { Duration::MAX };
        }
    }

    fn apply(&self, action: Action, is_sampling: &mut bool) -> sampan::Result<()> {
        match action {
            Action::Sample(on) => {
                *is_sampling = on;
                if on { self.recorder.resume() } else { self.recorder.pause() }
            }
            Action::Reset => self.recorder.reset(),
            Action::Save(path) => {
                self.send(Update::Message(match self.recorder.save_history(&path) {
                    Ok((samples, is_whole)) => {
                        let which = if is_whole { "" } else { "the latest " };
                        format!("saved {which}{} to {}", counted(samples, "sample"), path.display())
                    }
                    Err(error) => error.to_string(),
                }));
                Ok(())
            }
        }
    }

    fn send(&self, update: Update) {
        // Sending fails only once the viewer has closed.
        let _ = self.updates.send(update);
        self.waker.wake();
    }
}
