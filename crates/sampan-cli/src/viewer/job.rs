//! Background work, which is too slow to do between a key press and the next redraw.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use sampan::internal::os::Waker;

/// A redraw waits this long for a job. Most finish by then, so "working" does not flash on the screen.
const QUICK_JOB: Duration = Duration::from_millis(4);

/// A job's value without its type, so that the channel and the thread are compiled once for all jobs.
type AnyValue = Box<dyn Any + Send>;

/// What all jobs share.
pub(super) struct Jobs {
    waker: Arc<Waker>,
    is_awaited: Cell<bool>,
}

impl Jobs {
    pub fn new(waker: &Arc<Waker>) -> Self {
        Self { waker: waker.clone(), is_awaited: Cell::new(false) }
    }

    fn spawn(&self, work: Box<dyn FnOnce() -> AnyValue + Send>) -> Option<Receiver<AnyValue>> {
        let ((sender, receiver), waker) = (mpsc::channel(), self.waker.clone());
        let started = thread::Builder::new().name("sampan-view".into()).spawn(move || {
            let _ = sender.send(work());
            waker.wake();
        });
        started.ok().map(|_| receiver)
    }

    /// Whether a result was asked for in vain since the last call.
    pub fn take_awaited(&self) -> bool {
        self.is_awaited.take()
    }
}

/// A value that follows from a key, and is computed on another thread when the key changes.
///
/// One computation runs at a time, and keys that are superseded meanwhile are never computed.
pub(super) struct Job<K, V> {
    running: Option<(K, Receiver<AnyValue>)>,
    done: Option<(K, V)>,
}

impl<K, V> Default for Job<K, V> {
    fn default() -> Self {
        Self { running: None, done: None }
    }
}

impl<K: PartialEq, V: Send + 'static> Job<K, V> {
    /// Sets about the value for `key`, unless it is at hand. Says whether it is.
    pub fn want<F>(&mut self, jobs: &Jobs, key: K, work: impl FnOnce() -> F) -> bool
    where
        F: FnOnce() -> V + Send + 'static,
    {
        self.collect(Duration::ZERO);
        if self.done.as_ref().is_some_and(|(done, _)| *done == key) {
            return true;
        }
        if self.running.is_none() {
            let work = work();
            // If the thread cannot be spawned, the next redraw tries again.
            self.running = jobs.spawn(Box::new(|| Box::new(work()))).map(|result| (key, result));
            if self.collect(QUICK_JOB) {
                return true;
            }
        }
        jobs.is_awaited.set(true);
        false
    }

    /// The latest value and its key, which may be out of date.
    pub fn latest(&self) -> Option<(&K, &V)> {
        self.done.as_ref().map(|(key, value)| (key, value))
    }

    pub fn value(&self) -> Option<&V> {
        self.latest().map(|(_, value)| value)
    }

    fn collect(&mut self, wait: Duration) -> bool {
        let value = self.running.as_ref().and_then(|(_, result)| result.recv_timeout(wait).ok());
        let Some(Ok(value)) = value.map(|value| value.downcast::<V>()) else { return false };
        self.done = self.running.take().map(|(key, _)| (key, *value));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_were_passed_on_the_way_are_never_computed() {
        let jobs = Jobs::new(&Arc::new(Waker::new().unwrap()));
        let (mut job, (release, held)) = (Job::<u32, u32>::default(), mpsc::channel());
        assert!(!job.want(&jobs, 1, || move || held.recv().unwrap()));
        assert!(!job.want(&jobs, 2, || -> fn() -> u32 { unreachable!() }));
        assert!(jobs.take_awaited() && job.value().is_none());
        release.send(10).unwrap();
        while !job.want(&jobs, 3, || || 30) {
            thread::yield_now();
        }
        assert_eq!(job.latest(), Some((&3, &30)));
    }
}
