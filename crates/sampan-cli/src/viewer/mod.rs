//! The terminal viewer, which `view` and `top` share.
//!
//! A key only changes a little state and draws. Whatever walks all stacks is a [`job`] on another thread.

mod app;
mod bars;
mod call_tree;
mod data;
mod flame;
mod functions;
mod job;
mod keys;
mod outline;
mod paint;
mod screen;
mod source;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use rustix::process::{Signal, kill_current_process_group};
use sampan::annotate::Annotator;
use sampan::internal::os::Waker;

use crate::failure::{Failure, Outcome};
use app::App;
pub(crate) use app::{Request, Sampling};
use screen::Screen;

/// How long the viewer may sleep before it looks whether its terminal is still there.
pub(crate) const IDLE: Duration = Duration::from_secs(1);
/// How soon the thread that reads keys notices that the viewer has closed.
const KEY_POLL: Duration = Duration::from_millis(250);

/// `instead` is the command to advise.
pub(crate) fn require_terminal(instead: &str) -> Outcome<()> {
    if io::stdout().is_terminal() && !crate::terminal::is_dumb() {
        return Ok(());
    }
    Err(Failure::wrong_call(format_args!(
        "the viewer needs a terminal; for a pipe or a file, use `{instead}`"
    )))
}

/// Call [`turn`](Self::turn) whenever the [`waker`](Self::waker) is readable.
pub(crate) struct Viewer {
    pub app: App,
    /// `None` only while the process is suspended.
    screen: Option<Screen>,
    events: Receiver<io::Result<Event>>,
    waker: Arc<Waker>,
}

fn failed(error: io::Error) -> Failure {
    Failure::io("use the terminal", error)
}

impl Viewer {
    pub(crate) fn open(title: String, annotator: Annotator) -> Outcome<Self> {
        let waker = Arc::new(Waker::new().map_err(failed)?);
        let screen = Some(Screen::take().map_err(failed)?);
        // This begins to listen for resizes, which must not be missed after the first redraw.
        event::poll(Duration::ZERO).map_err(failed)?;
        let events = read_events(Arc::downgrade(&waker)).map_err(failed)?;
        Ok(Self { app: App::new(title, annotator, &waker), screen, events, waker })
    }

    /// Readable when there is something new to show. Whoever waits for it clears it.
    pub(crate) fn waker(&self) -> &Arc<Waker> {
        &self.waker
    }

    /// Answers the keys that were pressed, draws, and says what the user asked of the command.
    pub(crate) fn turn(&mut self) -> Outcome<Vec<Request>> {
        // With SIGHUP ignored, nothing else tells that the terminal has gone.
        if rustix::termios::tcgetwinsize(io::stdout()).is_err() {
            return Ok(vec![Request::Quit]);
        }
        let mut requests = Vec::new();
        while let Ok(event) = self.events.try_recv() {
            let Event::Key(key) = event.map_err(failed)? else { continue };
            match (key.modifiers, key.code) {
                (KeyModifiers::CONTROL, KeyCode::Char('z')) => {
                    self.retake_screen(|| _ = kill_current_process_group(Signal::TSTP))?;
                }
                (KeyModifiers::CONTROL, KeyCode::Char('l')) => self.retake_screen(|| {})?,
                _ => requests.extend(self.app.press(key)),
            }
        }
        if let Some(screen) = &mut self.screen {
            screen.draw(|frame| self.app.draw(frame.buffer_mut())).map_err(failed)?;
        }
        Ok(requests)
    }

    fn retake_screen(&mut self, meanwhile: impl FnOnce()) -> Outcome<()> {
        self.screen = None;
        meanwhile();
        self.screen = Some(Screen::take().map_err(failed)?);
        Ok(())
    }
}

fn read_events(waker: Weak<Waker>) -> io::Result<Receiver<io::Result<Event>>> {
    let (sender, events) = mpsc::channel();
    thread::Builder::new().name("sampan-keys".into()).spawn(move || {
        loop {
            let ready = event::poll(KEY_POLL);
            let Some(waker) = waker.upgrade() else { return };
            if ready.as_ref().is_ok_and(|ready| !ready) {
                continue;
            }
            let event = ready.and_then(|_| event::read());
            let is_last = event.is_err() | sender.send(event).is_err();
            waker.wake();
            if is_last {
                return;
            }
        }
    })?;
    Ok(events)
}
