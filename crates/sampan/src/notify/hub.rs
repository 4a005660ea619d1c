//! Holds all that a notifier has open, attaches new threads, and empties the rings for the courier.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Record, Tid, TimeQueue};
use sampan_event::{Poller, Waker, has_hung_up};
use std::os::fd::AsFd;

use super::courier::{Delivery, Parcel};
use super::feed::{Feed, Hit};
use super::group::Group;
use super::setup::{Reach, Setup};
use super::station::{Inherited, Signalled, Station};
use super::watch::Watch;
use super::{NotifierTotals, Overflow};
use crate::attach;
use crate::lock::lock;
use crate::{Error, ErrorKind, Result, clock, service};

/// The poller's token for all but a thread's ring, which has the thread's id.
const OTHER: u64 = 0;

pub(super) struct Hub {
    setup: Arc<Setup>,
    hook: Option<Signalled>,
    courier: Option<Sender<Parcel>>,
    poller: Poller,
    waker: Waker,
    stations: FxHashMap<Tid, Station>,
    inherited: Inherited,
    watch: Option<Watch>,
    /// The living threads that could not be attached.
    missed: FxHashSet<Tid>,
    /// What has left the rings, and waits to go on in order of time.
    sorter: TimeQueue<Parcel>,
    running: bool,
    ended: bool,
}

fn cannot_wait(error: std::io::Error) -> Error {
    Error::io("wait for overflows", error)
}

/// The work of the hub's thread, until [`Hub::end`].
pub(super) fn serve(hub: &Mutex<Hub>, mut poller: Poller) {
    sampan_event::thread::prefer_low_latency();
    let mut timeout = Some(Duration::ZERO);
    while let Ok(ready) = poller.wait(timeout) {
        let mut hub = lock(hub);
        if hub.ended {
            return;
        }
        hub.waker.clear();
        for ready in ready.iter().filter(|ready| ready.hung_up) {
            hub.retire_if_exited(Tid::new(ready.token as u32));
        }
        // What is younger than this may have an older sibling that reaches its ring only after we have looked.
        hub.pass(clock::now());
        timeout = (!hub.sorter.is_empty()).then_some(Duration::ZERO);
    }
}

impl Hub {
    /// Also gives the poller for [`serve`].
    pub fn new(
        setup: Arc<Setup>,
        hook: Option<Signalled>,
        courier: Option<Sender<Parcel>>,
    ) -> Result<(Self, Poller)> {
        let (poller, waker) =
            (Poller::new().map_err(cannot_wait)?, Waker::new().map_err(cannot_wait)?);
        let twin =
            poller.add(&waker, OTHER).and_then(|()| poller.try_clone()).map_err(cannot_wait)?;
        let hub = Self {
            setup,
            hook,
            courier,
            poller,
            waker,
            stations: FxHashMap::default(),
            inherited: Inherited::default(),
            watch: None,
            missed: FxHashSet::default(),
            sorter: TimeQueue::new(),
            running: false,
            ended: false,
        };
        Ok((hub, twin))
    }

    /// Opens the events on the target, switched off. `host` is the hub's thread. Says whether it is certain that no
    /// thread was missed.
    pub fn open(&mut self, host: Tid, follow_mappings: bool) -> Result<bool> {
        let setup = self.setup.clone();
        if follow_mappings || setup.reach == Reach::Seen {
            let watch = Watch::start(setup.pid, host, follow_mappings)?;
            let mut owners = watch.rings.iter().map(|(owner, _)| owner);
            owners.try_for_each(|owner| self.poller.add(owner, OTHER)).map_err(cannot_wait)?;
            self.watch = Some(watch);
        }
        match &setup.reach {
            Reach::Threads(threads) => threads.iter().try_for_each(|&it| self.hold(it))?,
            Reach::Seen => {
                for thread in self.strangers() {
                    attach::open_live((setup.pid, thread), &mut |(_, it)| self.hold(it))?;
                }
            }
            Reach::Inherited => {
                self.inherited = Inherited::map(&setup, host)?;
                let mut owners = self.inherited.feeds.iter().map(|it| &it.owner);
                owners.try_for_each(|owner| self.poller.add(owner, OTHER)).map_err(cannot_wait)?;
                return self.inherited.attach(&setup);
            }
        }
        Ok(true)
    }

    /// Holds a thread that asks for it. Its start is taken in first, lest it exit and count as missed.
    pub fn register(&mut self, thread: Tid) -> Result<()> {
        self.follow();
        self.hold(thread)
    }

    /// Attaches a thread unless it is attached, and keeps it so until [`release`](Self::release).
    fn hold(&mut self, thread: Tid) -> Result<()> {
        // The id may have been another thread's.
        self.retire_if_exited(thread);
        if !self.stations.contains_key(&thread) {
            let station = Station::open(&self.setup, thread, self.hook.as_ref())?;
            let add = |doorbell| self.poller.add(doorbell, thread.get().into());
            station.doorbells().try_for_each(add).map_err(cannot_wait)?;
            let switched = station.groups.iter().try_for_each(|group| group.switch(self.running));
            self.stations.insert(thread, station);
            switched.inspect_err(|_| self.retire(thread))?;
        }
        self.stations.entry(thread).and_modify(|station| station.holds += 1);
        Ok(())
    }

    pub fn release(&mut self, thread: Tid) {
        self.stations.entry(thread).and_modify(|station| station.holds -= 1);
        if self.stations.get(&thread).is_some_and(|station| station.holds == 0) {
            self.retire(thread);
        }
    }

    pub fn switch(&mut self, on: bool) -> Result<()> {
        self.running = on;
        // A thread that is born during the first pass may copy the old state and yet be missed by it.
        self.groups().chain(&self.inherited.groups).try_for_each(|group| group.switch(on))
    }

    pub fn set_period(&mut self, member: usize, period: u64) -> Result<()> {
        let before = self.setup.set_period(member, period)?;
        let changed = self.take_period(member);
        if changed.is_err() {
            self.setup.set_period(member, before)?;
            self.take_period(member)?;
        }
        changed
    }

    pub fn rearm(&mut self) -> Result<()> {
        self.pass(u64::MAX);
        let rearm =
            |group: &Arc<Group>| (0..group.members.len()).try_for_each(|it| group.rearm(it));
        self.groups().try_for_each(rearm).map_err(|error| Error::io("arm an event", error))
    }

    pub fn totals(&self) -> NotifierTotals {
        self.setup.ledger.totals(self.groups().map(|group| group.lost()).sum())
    }

    /// Sends on all that has happened, and then `mark`.
    pub fn flush(&mut self, mark: Sender<()>) {
        self.pass(u64::MAX);
        self.send(Parcel::Mark(mark));
    }

    /// Stops every event, sends on what is left and then `mark`, and lets both threads end.
    pub fn end(&mut self, mark: Sender<()>) {
        self.ended = true;
        self.groups().for_each(|group| group.end());
        self.flush(mark);
        self.stations.clear();
        (self.inherited, self.watch, self.courier) = (Inherited::default(), None, None);
        self.waker.wake();
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.stations.values().flat_map(|station| &station.groups).chain(&self.inherited.groups)
    }

    fn take_period(&mut self, member: usize) -> Result<()> {
        if self.setup.reach == Reach::Inherited {
            // The kernel does not pass a new period on to the copies that threads have inherited.
            self.inherited.groups.iter().for_each(|group| group.end());
            self.pass(u64::MAX);
            self.inherited.attach(&self.setup)?;
            return self.switch(self.running);
        }
        self.groups().try_for_each(|group| {
            let taken = group.switch(false).and_then(|()| group.take_period(member));
            group.switch(self.running).and(taken)
        })
    }

    /// The threads that are neither attached nor ours.
    fn strangers(&self) -> Vec<Tid> {
        let threads = attach::list(&[self.setup.pid]).into_iter().map(|(_, thread)| thread);
        let own = service::own_threads();
        threads.filter(|it| !own.contains(it) && !self.stations.contains_key(it)).collect()
    }

    fn retire_if_exited(&mut self, thread: Tid) {
        let Some(station) = self.stations.get(&thread) else { return };
        if station.doorbells().all(|doorbell| has_hung_up(doorbell.as_fd())) {
            self.retire(thread);
        }
        // Asking a ring anything takes away its readiness.
        self.waker.wake();
    }

    fn retire(&mut self, thread: Tid) {
        let Some(mut station) = self.stations.remove(&thread) else { return };
        station.doorbells().for_each(|doorbell| _ = self.poller.remove(doorbell));
        station.groups.iter().for_each(|group| group.end());
        if let Some(feed) = &mut station.feed {
            collect(feed, &self.setup, &mut self.sorter);
            self.waker.wake();
        }
    }

    /// Empties the rings, and sends on what is not younger than `limit`.
    fn pass(&mut self, limit: u64) {
        let of_threads = self.stations.values_mut().filter_map(|station| station.feed.as_mut());
        for feed in of_threads.chain(self.inherited.feeds.iter_mut().map(|it| &mut it.feed)) {
            collect(feed, &self.setup, &mut self.sorter);
        }
        // After the overflows, so that the mappings that they depend on are sure to come in the same pass.
        self.follow();
        // Those of ours that started later have inherited the events.
        let own =
            if self.setup.reach == Reach::Inherited { service::own_threads() } else { Vec::new() };
        while let Some(parcel) = self.sorter.pop(limit) {
            match &parcel {
                Parcel::Overflow(it) if own.contains(&it.overflow.tid()) => {}
                Parcel::Overflow(it) if !self.setup.ledger.admit(it.stack_bytes()) => {
                    self.setup.ledger.dropped.fetch_add(1, Relaxed);
                    it.overflow.settle(&self.setup);
                }
                _ => self.send(parcel),
            }
        }
    }

    /// Attaches the threads that have started, and passes on what stacks depend on.
    fn follow(&mut self) {
        let Some(watch) = &mut self.watch else { return };
        let (mut started, mut lost) = (Vec::new(), false);
        watch.drain(|record| {
            match &record {
                Record::Fork(task) => started.push(task.tid),
                Record::Exit(task) => _ = self.missed.remove(&task.tid),
                other => lost |= matches!(other, Record::Lost(_)),
            }
            #[cfg(feature = "stacks")]
            if self.setup.common.sample_stack_user != 0 {
                self.sorter.push(record.time().unwrap_or(0), Parcel::Change(Box::new(record)));
            }
        });
        if self.setup.reach != Reach::Seen || self.ended || (started.is_empty() && !lost) {
            return;
        }
        let own = service::own_threads();
        started.extend(if lost { self.strangers() } else { Vec::new() });
        for thread in started.into_iter().filter(|thread| !own.contains(thread)) {
            if let Err(error) = self.hold(thread)
                && (error.kind() == ErrorKind::NotFound || self.missed.insert(thread))
            {
                self.setup.ledger.missed_threads.fetch_add(1, Relaxed);
            }
        }
    }

    fn send(&self, parcel: Parcel) {
        if let Some(courier) = &self.courier {
            let _ = courier.send(parcel);
        }
    }
}

fn collect(feed: &mut Feed, setup: &Setup, sorter: &mut TimeQueue<Parcel>) {
    feed.drain(|hit: &Hit<'_>| {
        let mut overflow = Overflow::blank(setup);
        overflow.fill(hit);
        sorter.push(overflow.time, Parcel::Overflow(Box::new(Delivery::new(overflow, hit))));
    });
}
