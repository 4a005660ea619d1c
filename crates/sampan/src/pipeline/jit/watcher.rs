//! Polls perf maps every few milliseconds while their runtimes reuse addresses, so that each line is closely dated.
//!
//! It polls, because inotify tells that a write has happened but not how long ago, misses writes through `mmap`, and
//! makes each of the runtime's writes dearer.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::lock::lock;
use crate::own_threads::IdleThread;
use crate::symbolize::PerfMapFile;

/// The wait between two polls is this part of the time since the last sign of reuse, within these bounds. After the
/// longest, the recorder's own readings are as good.
const WAIT_PART: u32 = 64;
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// With many maps, each adds this to the wait, which keeps the thread to a few percent of a CPU.
const WAIT_PER_MAP: Duration = Duration::from_micros(100);

type Watched = Weak<Mutex<PerfMapFile>>;

/// Its thread starts with the first map, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct PerfMapWatcher(Option<Sender<Watched>>);

impl PerfMapWatcher {
    /// Watches `file` closely for the next seconds. Without a thread, its lines are only dated less closely.
    pub(crate) fn watch(&mut self, file: &Arc<Mutex<PerfMapFile>>) {
        let sender = self.0.get_or_insert_with(|| {
            let (sender, files) = mpsc::channel();
            if let Ok(thread) = IdleThread::spawn("sampan-jit") {
                thread.run(move || watch(&files));
            }
            sender
        });
        let _ = sender.send(Arc::downgrade(file));
    }
}

fn watch(files: &Receiver<Watched>) {
    sampan_event::thread::prefer_low_latency();
    let mut watched: Vec<(Watched, Instant)> = Vec::new();
    loop {
        let shortest = SHORTEST_WAIT.max(WAIT_PER_MAP * watched.len() as u32);
        let wait = watched.iter().map(|(_, since)| since.elapsed() / WAIT_PART).min();
        match files.recv_timeout(wait.map_or(Duration::MAX, |wait| wait.max(shortest))) {
            Ok(first) => {
                for file in [first].into_iter().chain(files.try_iter()) {
                    watched.retain(|(known, _)| !known.ptr_eq(&file));
                    watched.push((file, Instant::now()));
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        watched.retain(|(file, since)| {
            let Some(file) = file.upgrade() else { return false };
            lock(&file).poll();
            since.elapsed() / WAIT_PART < LONGEST_WAIT
        });
    }
}
