//! Waiting on perf descriptors with epoll and `poll()`, and waking the waiter from another thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd};
use rustix::io::Errno;

use sampan_files::with_room_for_descriptors;

/// A set of descriptors to sleep on.
pub struct Poller {
    epoll: OwnedFd,
}

/// A descriptor that epoll has reported.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    /// What the descriptor was added with.
    pub token: u64,
    /// `POLLHUP`: the event's task and all that inherited it have exited. It stays set until the descriptor is removed.
    pub hung_up: bool,
}

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        let epoll = with_room_for_descriptors(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
        Ok(Self { epoll })
    }

    /// Another handle on the same set, so that one thread can add to it while another sleeps.
    pub fn try_clone(&self) -> io::Result<Self> {
        let epoll = with_room_for_descriptors(|| rustix::io::fcntl_dupfd_cloexec(&self.epoll, 0))?;
        Ok(Self { epoll })
    }

    /// Wakes at `POLLIN` or `POLLHUP` on `fd`. An event with no ring gives `POLLHUP` at once.
    pub fn add(&self, fd: impl AsFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, fd, epoll::EventData::new_u64(token), epoll::EventFlags::IN)?)
    }

    /// Stops watching `fd`.
    pub fn remove(&self, fd: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, fd)?)
    }

    /// Sleeps until something is ready, `timeout` passes or a signal arrives.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<Vec<Ready>> {
        // Whole milliseconds keep this on `epoll_pwait`; `epoll_pwait2` is missing on Linux 5.10.
        let millis = timeout
            .map(|timeout| timeout.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64);
        let timeout =
            millis.and_then(|millis| Timespec::try_from(Duration::from_millis(millis)).ok());
        let mut events = Vec::with_capacity(256);
        match epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready = |event: &epoll::Event| {
            let epoll::Event { flags, data, .. } = *event;
            Ready { token: data.u64(), hung_up: flags.contains(epoll::EventFlags::HUP) }
        };
        Ok(events.iter().map(ready).collect())
    }
}

/// Readable when a descriptor of the set is, so that [`first_readable`] can wait for less than a millisecond.
impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// An eventfd, which any thread can make readable.
#[derive(Debug)]
pub struct Waker(OwnedFd);

impl Waker {
    /// A waker that has not been woken.
    pub fn new() -> io::Result<Self> {
        Ok(Self(with_room_for_descriptors(|| {
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        })?))
    }

    /// Makes the descriptor readable. Safe to call in a signal handler.
    pub fn wake(&self) {
        // This fails only when the counter is full, and then it is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes the descriptor unreadable again.
    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0u8; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of `fds` is readable, `timeout` passes or a signal arrives. Gives the first readable one.
pub fn first_readable(fds: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Option<usize> {
    let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::event::poll(&mut polled, timeout.as_ref()).ok()?;
    polled.iter().position(|fd| !fd.revents().is_empty())
}

/// Whether `poll()` gives `POLLHUP`: the event's task and all that inherited it have exited, or it has no ring. Like
/// any `poll()` on a perf descriptor, this clears its `POLLIN`.
pub fn has_hung_up(fd: BorrowedFd<'_>) -> bool {
    let mut polled = [PollFd::new(&fd, PollFlags::empty())];
    rustix::event::poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().contains(PollFlags::HUP)
}
