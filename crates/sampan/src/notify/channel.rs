//! The channel of overflows: a queue, and an eventfd that is readable while the queue is not empty.

use std::collections::VecDeque;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::mpsc::{RecvError, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sampan_event::{Waker, first_readable};

use super::Overflow;
use super::setup::NotifierSetup;
use crate::lock::lock;
use crate::{Error, Result};

#[derive(Default)]
struct ChannelState {
    overflows: VecDeque<Overflow>,
    /// One end has been dropped.
    closed: bool,
}

pub(super) struct OverflowChannel {
    queue: Mutex<ChannelState>,
    /// Readable while the queue has an overflow, or is closed.
    waker: Waker,
}

impl OverflowChannel {
    pub fn new() -> Result<Arc<Self>> {
        let waker = Waker::new().map_err(|error| Error::io("make a channel", error))?;
        Ok(Arc::new(Self { queue: Mutex::default(), waker }))
    }
}

pub(super) struct ChannelSender(pub Arc<OverflowChannel>);

impl ChannelSender {
    /// Says whether there still is a receiver.
    pub fn send(&self, overflow: Overflow) -> bool {
        let mut queue = lock(&self.0.queue);
        if !queue.closed {
            if queue.overflows.is_empty() {
                self.0.waker.wake();
            }
            queue.overflows.push_back(overflow);
        }
        !queue.closed
    }
}

impl Drop for ChannelSender {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.closed = true;
        self.0.waker.wake();
    }
}

/// The receiving end of [`NotifierBuilder::channel`](super::NotifierBuilder::channel), which behaves like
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
    pub(super) channel: Arc<OverflowChannel>,
    pub(super) setup: Arc<NotifierSetup>,
}

impl Overflows {
    /// The next overflow, if one is waiting.
    pub fn try_recv(&self) -> Result<Overflow, TryRecvError> {
        if !self.setup.generation.is_current() {
            return Err(TryRecvError::Disconnected);
        }
        let mut queue = lock(&self.channel.queue);
        let none = if queue.closed { TryRecvError::Disconnected } else { TryRecvError::Empty };
        let overflow = queue.overflows.pop_front().ok_or(none)?;
        if queue.overflows.is_empty() && !queue.closed {
            self.channel.waker.clear();
        }
        drop(queue);
        self.setup.stats.dequeue();
        overflow.acknowledge(&self.setup);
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
        self.channel.waker.as_fd()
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
            *lock(&self.channel.queue) = ChannelState { overflows: VecDeque::new(), closed: true };
        }
    }
}

impl fmt::Debug for Overflows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overflows").field("fd", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
