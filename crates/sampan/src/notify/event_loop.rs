//! Owns a notifier's events and rings. Its thread sleeps in `epoll_wait`, attaches threads as they start, detaches them
//! at `POLLHUP`, and passes overflows to the dispatcher in order of time.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Record, Tid, TimeQueue};
use sampan_event::{Poller, Waker, has_hung_up};

use super::dispatcher::{DispatchMessage, PendingOverflow};
use super::events::{HookAndSignal, InheritedEvents, ThreadEvents};
use super::group::OverflowGroup;
use super::overflow_ring::OverflowRing;
use super::setup::{NotifierSetup, ThreadScope};
use super::sideband_watcher::SidebandWatcher;
use super::{NotifierTotals, Overflow};
use crate::attach;
use crate::lock::lock;
use crate::{Error, ErrorKind, Result, clock, own_threads};

/// The epoll token of every descriptor but a thread's group leaders, whose token is the thread's id.
const OTHER: u64 = 0;

pub(super) struct EventLoop {
    setup: Arc<NotifierSetup>,
    hook: Option<HookAndSignal>,
    dispatcher: Option<Sender<DispatchMessage>>,
    poller: Poller,
    waker: Waker,
    attached: FxHashMap<Tid, ThreadEvents>,
    inherited: InheritedEvents,
    watcher: Option<SidebandWatcher>,
    /// The living threads that could not be attached.
    missed: FxHashSet<Tid>,
    /// Drained records, which wait here to be sent in order of time.
    sorter: TimeQueue<DispatchMessage>,
    running: bool,
    ended: bool,
}

fn cannot_wait(error: std::io::Error) -> Error {
    Error::io("wait for overflows", error)
}

/// The body of the event loop's thread, until [`EventLoop::end`].
pub(super) fn run(event_loop: &Mutex<EventLoop>, mut poller: Poller) {
    sampan_event::thread::prefer_low_latency();
    let mut timeout = Some(Duration::ZERO);
    while let Ok(ready) = poller.wait(timeout) {
        let mut event_loop = lock(event_loop);
        if event_loop.ended {
            return;
        }
        event_loop.waker.clear();
        for ready in ready.iter().filter(|ready| ready.hung_up) {
            event_loop.detach_if_exited(Tid::new(ready.token as u32));
        }
        // Hold back records newer than now: an older one may still reach a ring that this pass has already drained.
        event_loop.drain_rings(clock::now());
        timeout = (!event_loop.sorter.is_empty()).then_some(Duration::ZERO);
    }
}

impl EventLoop {
    /// Also gives a second handle on the epoll set, on which [`run`] sleeps without holding the lock.
    pub fn new(
        setup: Arc<NotifierSetup>,
        hook: Option<HookAndSignal>,
        dispatcher: Option<Sender<DispatchMessage>>,
    ) -> Result<(Self, Poller)> {
        let (poller, waker) =
            (Poller::new().map_err(cannot_wait)?, Waker::new().map_err(cannot_wait)?);
        let clone =
            poller.add(&waker, OTHER).and_then(|()| poller.try_clone()).map_err(cannot_wait)?;
        let event_loop = Self {
            setup,
            hook,
            dispatcher,
            poller,
            waker,
            attached: FxHashMap::default(),
            inherited: InheritedEvents::default(),
            watcher: None,
            missed: FxHashSet::default(),
            sorter: TimeQueue::new(),
            running: false,
            ended: false,
        };
        Ok((event_loop, clone))
    }

    /// Opens the events on the target, disabled. Per-CPU rings last as long as thread `host`. Says whether it is
    /// certain that no thread was missed.
    pub fn open(&mut self, host: Tid, follow_mappings: bool) -> Result<bool> {
        let setup = self.setup.clone();
        if follow_mappings || setup.scope == ThreadScope::AttachOnFork {
            let watcher = SidebandWatcher::start(setup.pid, host, follow_mappings)?;
            let mut owners = watcher.rings.iter().map(|(owner, _)| owner);
            owners.try_for_each(|owner| self.poller.add(owner, OTHER)).map_err(cannot_wait)?;
            self.watcher = Some(watcher);
        }
        match &setup.scope {
            ThreadScope::Threads(threads) => threads.iter().try_for_each(|&it| self.hold(it))?,
            ThreadScope::AttachOnFork => {
                for thread in self.unattached_threads() {
                    attach::open_live((setup.pid, thread), &mut |(_, it)| self.hold(it))?;
                }
            }
            ThreadScope::Inherited => {
                self.inherited = InheritedEvents::map(&setup, host)?;
                let mut owners = self.inherited.rings.iter().map(|it| &it.owner);
                owners.try_for_each(|owner| self.poller.add(owner, OTHER)).map_err(cannot_wait)?;
                return self.inherited.attach(&setup);
            }
        }
        Ok(true)
    }

    /// Attaches a thread at its own request. Its `PERF_RECORD_FORK` is handled first, or the thread might exit before
    /// that, and be counted as missed.
    pub fn register(&mut self, thread: Tid) -> Result<()> {
        self.drain_sideband();
        self.hold(thread)
    }

    /// Attaches a thread unless it is attached, and keeps it so until [`release`](Self::release).
    fn hold(&mut self, thread: Tid) -> Result<()> {
        // An entry with this id may be that of an earlier thread.
        self.detach_if_exited(thread);
        if !self.attached.contains_key(&thread) {
            let events = ThreadEvents::open(&self.setup, thread, self.hook.as_ref())?;
            let add = |leader| self.poller.add(leader, thread.get().into());
            events.leaders().try_for_each(add).map_err(cannot_wait)?;
            let switched = events.groups.iter().try_for_each(|group| group.switch(self.running));
            self.attached.insert(thread, events);
            switched.inspect_err(|_| self.detach(thread))?;
        }
        self.attached.entry(thread).and_modify(|events| events.holds += 1);
        Ok(())
    }

    pub fn release(&mut self, thread: Tid) {
        self.attached.entry(thread).and_modify(|events| events.holds -= 1);
        if self.attached.get(&thread).is_some_and(|events| events.holds == 0) {
            self.detach(thread);
        }
    }

    pub fn switch(&mut self, on: bool) -> Result<()> {
        self.running = on;
        // Inherited groups are switched twice: a thread that starts during the first ioctl can copy the old state.
        self.groups().chain(&self.inherited.groups).try_for_each(|group| group.switch(on))
    }

    pub fn set_period(&mut self, member: usize, period: u64) -> Result<()> {
        let before = self.setup.set_period(member, period)?;
        let changed = self.apply_period(member);
        if changed.is_err() {
            self.setup.set_period(member, before)?;
            self.apply_period(member)?;
        }
        changed
    }

    pub fn rearm(&mut self) -> Result<()> {
        self.drain_rings(u64::MAX);
        let rearm = |group: &Arc<OverflowGroup>| {
            (0..group.members.len()).try_for_each(|it| group.rearm(it))
        };
        self.groups().try_for_each(rearm).map_err(|error| Error::io("arm an event", error))
    }

    pub fn totals(&self) -> NotifierTotals {
        self.setup.stats.totals(self.groups().map(|group| group.lost()).sum())
    }

    /// Sends every overflow so far to the dispatcher, and then `done`.
    pub fn flush(&mut self, done: Sender<()>) {
        self.drain_rings(u64::MAX);
        self.send(DispatchMessage::Flush(done));
    }

    /// Stops every event, flushes, and lets the event loop's and the dispatcher's threads end.
    pub fn end(&mut self, done: Sender<()>) {
        self.ended = true;
        self.groups().for_each(|group| group.end());
        self.flush(done);
        self.attached.clear();
        (self.inherited, self.watcher, self.dispatcher) = (InheritedEvents::default(), None, None);
        self.waker.wake();
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<OverflowGroup>> {
        self.attached.values().flat_map(|events| &events.groups).chain(&self.inherited.groups)
    }

    fn apply_period(&mut self, member: usize) -> Result<()> {
        if self.setup.scope == ThreadScope::Inherited {
            // PERF_EVENT_IOC_PERIOD does not reach inherited copies, so the events must be reopened.
            self.inherited.groups.iter().for_each(|group| group.end());
            self.drain_rings(u64::MAX);
            self.inherited.attach(&self.setup)?;
            return self.switch(self.running);
        }
        self.groups().try_for_each(|group| {
            let taken = group.switch(false).and_then(|()| group.apply_period(member));
            group.switch(self.running).and(taken)
        })
    }

    /// The threads that are neither attached nor ours.
    fn unattached_threads(&self) -> Vec<Tid> {
        let threads = attach::list_threads(&[self.setup.pid]).into_iter().map(|(_, thread)| thread);
        let own = own_threads::list();
        threads.filter(|it| !own.contains(it) && !self.attached.contains_key(it)).collect()
    }

    fn detach_if_exited(&mut self, thread: Tid) {
        let Some(events) = self.attached.get(&thread) else { return };
        if events.leaders().all(|leader| has_hung_up(leader.as_fd())) {
            self.detach(thread);
        }
        // poll() on a perf descriptor clears its POLLIN, so wake the loop to drain the rings that were just polled.
        self.waker.wake();
    }

    fn detach(&mut self, thread: Tid) {
        let Some(mut events) = self.attached.remove(&thread) else { return };
        events.leaders().for_each(|leader| _ = self.poller.remove(leader));
        events.groups.iter().for_each(|group| group.end());
        if let Some(ring) = &mut events.ring {
            collect(ring, &self.setup, &mut self.sorter);
            self.waker.wake();
        }
    }

    /// Drains every ring, and sends the dispatcher the records up to the time `limit`.
    fn drain_rings(&mut self, limit: u64) {
        let of_threads = self.attached.values_mut().filter_map(|events| events.ring.as_mut());
        for ring in of_threads.chain(self.inherited.rings.iter_mut().map(|it| &mut it.ring)) {
            collect(ring, &self.setup, &mut self.sorter);
        }
        // Sideband is drained after the samples, so that every mapping that a sample needs comes in the same pass.
        self.drain_sideband();
        // Threads that sampan started later have inherited the events too, and their overflows are dropped.
        let inherits = self.setup.scope == ThreadScope::Inherited;
        let own = if inherits { own_threads::list() } else { Vec::new() };
        while let Some(message) = self.sorter.pop(limit) {
            match &message {
                DispatchMessage::Overflow(it) if own.contains(&it.overflow.tid()) => {}
                DispatchMessage::Overflow(it)
                    if !self.setup.stats.try_enqueue(it.stack_bytes()) =>
                {
                    self.setup.stats.dropped.fetch_add(1, Relaxed);
                    it.overflow.acknowledge(&self.setup);
                }
                _ => self.send(message),
            }
        }
    }

    /// Attaches the threads that `PERF_RECORD_FORK` reports, and queues the records that unwinding depends on.
    fn drain_sideband(&mut self) {
        let Some(watcher) = &mut self.watcher else { return };
        let (mut started, mut lost) = (Vec::new(), false);
        watcher.drain(|record| {
            match &record {
                Record::Fork(task) => started.push(task.tid),
                Record::Exit(task) => _ = self.missed.remove(&task.tid),
                other => lost |= matches!(other, Record::Lost(_)),
            }
            #[cfg(feature = "stacks")]
            if self.setup.common.sample_stack_user != 0 {
                self.sorter
                    .push(record.time().unwrap_or(0), DispatchMessage::Sideband(Box::new(record)));
            }
        });
        if self.setup.scope != ThreadScope::AttachOnFork
            || self.ended
            || (started.is_empty() && !lost)
        {
            return;
        }
        let own = own_threads::list();
        started.extend(if lost { self.unattached_threads() } else { Vec::new() });
        for thread in started.into_iter().filter(|thread| !own.contains(thread)) {
            if let Err(error) = self.hold(thread)
                && (error.kind() == ErrorKind::NotFound || self.missed.insert(thread))
            {
                self.setup.stats.missed_threads.fetch_add(1, Relaxed);
            }
        }
    }

    fn send(&self, message: DispatchMessage) {
        if let Some(dispatcher) = &self.dispatcher {
            let _ = dispatcher.send(message);
        }
    }
}

fn collect(
    ring: &mut OverflowRing,
    setup: &NotifierSetup,
    sorter: &mut TimeQueue<DispatchMessage>,
) {
    ring.drain(|hit| {
        let mut overflow = Overflow::blank(setup);
        overflow.fill(hit);
        let (time, pending) = (overflow.time, PendingOverflow::new(overflow, hit));
        sorter.push(time, DispatchMessage::Overflow(Box::new(pending)));
    });
}
