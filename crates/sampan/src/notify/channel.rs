//! Overflows that wait to be taken, and the descriptor that says so.

use std::collections::VecDeque;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::mpsc::{RecvError, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sampan_event::{Waker, first_readable};

use super::Overflow;
use super::setup::Setup;
use crate::lock::lock;
use crate::{Error, Result};

#[derive(Default)]
struct Queue {
    overflows: VecDeque<Overflow>,
    /// One end has been dropped.
    closed: bool,
}

pub(super) struct Inbox {
    queue: Mutex<Queue>,
    /// Readable while the queue has an overflow, or is closed.
    waker: Waker,
}

impl Inbox {
    pub fn new() -> Result<Arc<Self>> {
        let waker = Waker::new().map_err(|error| Error::io("make a channel", error))?;
        Ok(Arc::new(Self { queue: Mutex::default(), waker }))
    }

    pub fn sender(self: &Arc<Self>) -> InboxSender {
        InboxSender(self.clone())
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }
}

pub(super) struct InboxSender(Arc<Inbox>);

impl InboxSender {
    /// Says whether there still is a receiver.
    pub fn send(&self, overflow: Overflow) -> bool {
        let mut queue = self.0.queue();
        if !queue.closed {
            if queue.overflows.is_empty() {
                self.0.waker.wake();
            }
            queue.overflows.push_back(overflow);
        }
        !queue.closed
    }
}

impl Drop for InboxSender {
    fn drop(&mut self) {
        let mut queue = self.0.queue();
        queue.closed = true;
        self.0.waker.wake();
    }
}

/// The receiving end of [`NotifierBuilder::channel`](super::NotifierBuilder::channel), with the manners of
/// [`std::sync::mpsc::Receiver`]. It ends when its notifier has stopped and all overflows have been taken.
///
/// As a descriptor, it is readable while [`try_recv`](Self::try_recv) would give anything but
/// [`TryRecvError::Empty`]. Poll it, but do not read from it.
///
/// ```
/// let (notifier, overflows) = sampan::Notifier::builder().event("page-faults").period(1).channel()?;
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// notifier.flush()?;
/// println!("a fault at {:#x}", overflows.try_recv()?.ip());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Overflows {
    inbox: Arc<Inbox>,
    setup: Arc<Setup>,
}

impl Overflows {
    pub(super) fn new(inbox: Arc<Inbox>, setup: Arc<Setup>) -> Self {
        Self { inbox, setup }
    }

    /// The next overflow, if one is waiting.
    pub fn try_recv(&self) -> Result<Overflow, TryRecvError> {
        if !self.setup.generation.is_current() {
            return Err(TryRecvError::Disconnected);
        }
        let mut queue = self.inbox.queue();
        let Some(overflow) = queue.overflows.pop_front() else {
            return Err(if queue.closed {
                TryRecvError::Disconnected
            } else {
                TryRecvError::Empty
            });
        };
        if queue.overflows.is_empty() && !queue.closed {
            self.inbox.waker.clear();
        }
        drop(queue);
        self.setup.ledger.release_place();
        overflow.settle(&self.setup);
        Ok(overflow)
    }

    /// Waits for the next overflow.
    pub fn recv(&self) -> Result<Overflow, RecvError> {
        self.recv_timeout(Duration::MAX).map_err(|_| RecvError)
    }

    /// Waits for the next overflow, but no longer than `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Overflow, RecvTimeoutError> {
        let start = Instant::now();
        loop {
            match self.try_recv() {
                Ok(overflow) => return Ok(overflow),
                Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
                Err(TryRecvError::Empty) => {}
            }
            let left = timeout.checked_sub(start.elapsed()).ok_or(RecvTimeoutError::Timeout)?;
            first_readable(&[self.as_fd()], Some(left));
        }
    }
}

/// Waits for each overflow in turn.
impl Iterator for Overflows {
    type Item = Overflow;

    fn next(&mut self) -> Option<Overflow> {
        self.recv().ok()
    }
}

impl AsFd for Overflows {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inbox.waker.as_fd()
    }
}

impl AsRawFd for Overflows {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Overflows {
    fn drop(&mut self) {
        if self.setup.generation.is_current() {
            *self.inbox.queue() = Queue { overflows: VecDeque::new(), closed: true };
        }
    }
}

impl fmt::Debug for Overflows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overflows").field("fd", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
