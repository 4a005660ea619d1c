//! Holds back what a command prints while the viewer has the screen.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use crate::terminal::say;

const LIMIT: usize = 64 << 10;
/// A process that the command left behind may hold the pipe open for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

pub(super) struct Tail {
    kept: Arc<Mutex<VecDeque<u8>>>,
    ended: mpsc::Receiver<()>,
}

impl Tail {
    /// Also gives the command's standard output and error. If our own errors go to a file, both go there.
    pub fn start() -> io::Result<(Self, [Stdio; 2])> {
        let (reading, ended) = mpsc::channel();
        let tail = Self { kept: Arc::default(), ended };
        if !io::stderr().is_terminal() {
            return Ok((tail, [io::stderr().into(), io::stderr().into()]));
        }
        let ((mut reader, writer), kept) = (io::pipe()?, tail.kept.clone());
        thread::Builder::new().name("sampan-output".into()).spawn(move || {
            let (_reading, mut buffer) = (reading, [0; 8192]);
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..read]);
                let excess = kept.len().saturating_sub(LIMIT);
                kept.drain(..excess);
            }
        })?;
        Ok((tail, [writer.try_clone()?.into(), writer.into()]))
    }

    pub fn print(self) {
        let _ = self.ended.recv_timeout(DRAIN_TIMEOUT);
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() == LIMIT {
            say("this is the end of the command's output; 2>FILE keeps all of it");
        }
        // A failure to write the terminal cannot be reported anywhere.
        let _ = io::stdout().write_all(kept.make_contiguous()).and_then(|()| io::stdout().flush());
    }
}
