//! The open events of a recording, which its owner turns on and off while the drain may replace some.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use sampan_data::{Cpu, EventTime};
use sampan_event::{Descriptor, NamedProbe};

use super::cpu_time::Reading;
use super::timing::{CopyReading, Timing};
use crate::clock::now;
use crate::lock::lock;

/// One open copy of an event.
pub(crate) struct OpenEvent {
    pub(crate) descriptor: Descriptor,
    pub(crate) id: u64,
    pub(crate) cpu: Cpu,
    /// The index in the plan, or `None` for the sideband event.
    pub(crate) event: Option<usize>,
    /// Only leaders are turned on and off. Their members are always enabled, and follow them.
    pub(crate) leads: bool,
}

/// What the kernel has counted for events and the copies inherited from them.
pub(crate) struct Totals {
    /// Nanoseconds for which the target ran while it was sampled.
    pub(crate) cpu_time: Option<u64>,
    /// 0 before Linux 6.0.
    pub(crate) lost: u64,
    pub(crate) event_times: Vec<EventTime>,
}

#[derive(Default)]
struct State {
    events: Vec<OpenEvent>,
    /// The last readings of events that have been closed.
    retired: Vec<CopyReading>,
    /// The index of an event that stays off while the others are on.
    muted: Option<usize>,
    /// Events of others that are on and off with these, and are in no totals.
    followers: Vec<Weak<Descriptor>>,
    /// When sampling was turned on, while it is.
    on_since: Option<u64>,
    /// For how long it was on before that.
    on_before: u64,
    /// The times at which it was turned on or off, until the drain takes them.
    changes: Vec<(u64, bool)>,
}

pub(crate) struct EventSet {
    state: Mutex<State>,
    timing: Timing,
    /// The kernel removes a probe's definition only after its events, so this comes last.
    _probes: Vec<NamedProbe>,
}

impl EventSet {
    pub(crate) fn new(events: Vec<OpenEvent>, timing: Timing, probes: Vec<NamedProbe>) -> Self {
        Self { state: Mutex::new(State { events, ..State::default() }), timing, _probes: probes }
    }

    pub(crate) fn turn(&self, on: bool) -> io::Result<()> {
        let (mut state, before) = (self.state(), now());
        let is_wanted = |open: &&OpenEvent| open.event.is_some() && open.event != state.muted;
        let turned = turn(state.events.iter().filter(is_wanted), on);
        for follower in state.followers.iter().filter_map(Weak::upgrade) {
            let _ = if on { follower.enable() } else { follower.disable() };
        }
        if on != state.on_since.is_some() {
            let time = if on { before } else { now() };
            state.on_before += state.on_since.map_or(0, |since| time - since);
            state.on_since = on.then_some(time);
            state.changes.push((time, on));
        }
        turned
    }

    /// Keeps one event off, or lets it follow the others again.
    pub(crate) fn mute(&self, event: usize, is_muted: bool) {
        let mut state = self.state();
        state.muted = is_muted.then_some(event);
        let copies = state.events.iter().filter(|open| open.event == Some(event));
        // The kernel refuses neither call for an event that it has opened.
        let _ = turn(copies, !is_muted && state.on_since.is_some());
    }

    /// Turns an event that is off on and off with the others, for as long as it is open.
    pub(crate) fn add_follower(&self, event: &Arc<Descriptor>) {
        let mut state = self.state();
        if state.followers.len() == state.followers.capacity() {
            state.followers.retain(|follower| follower.strong_count() > 0);
        }
        state.followers.push(Arc::downgrade(event));
        if state.on_since.is_some() {
            let _ = event.enable();
        }
    }

    /// When sampling was last turned on, if it is on.
    pub(crate) fn on_since(&self) -> Option<u64> {
        self.state().on_since
    }

    /// The totals of each of `events` over all its copies, and the target's CPU time.
    pub(crate) fn read(&self, events: &[usize]) -> (Vec<Reading>, Option<u64>) {
        let copies =
            self.readings(|event| events.contains(&event) || Some(event) == self.timing.stopwatch);
        let time = now();
        let total = |&event: &usize| {
            let EventTime { enabled_ns, running_ns, count, .. } = self.timing.of(event, &copies);
            Reading { time, ran_ns: enabled_ns, counted_ns: running_ns, count }
        };
        let cpu_time = events.first().and_then(|&event| self.timing.cpu_time(event, &copies));
        (events.iter().map(total).collect(), cpu_time)
    }

    /// Notes that a command's exec is about to turn sampling on.
    pub(crate) fn expect_exec(&self) {
        self.state().on_since = Some(now());
    }

    /// The time spent sampling, without pauses.
    pub(crate) fn elapsed(&self) -> Duration {
        let state = self.state();
        Duration::from_nanos(state.on_before + state.on_since.map_or(0, |since| now() - since))
    }

    pub(crate) fn take_changes(&self) -> Vec<(u64, bool)> {
        std::mem::take(&mut self.state().changes)
    }

    /// Puts `events` in the place of those on `cpu`.
    pub(crate) fn replace(&self, cpu: Cpu, events: Vec<OpenEvent>) -> io::Result<()> {
        let mut state = self.state();
        let old: Vec<_> = state.events.extract_if(.., |open| open.cpu == cpu).collect();
        state.retired.extend(old.iter().filter_map(reading));
        let sampling = events.iter().filter(|open| open.event.is_some());
        let turned = turn(sampling, state.on_since.is_some());
        state.events.extend(events);
        turned
    }

    pub(crate) fn totals(&self) -> Totals {
        let copies = self.readings(|_| true);
        Totals {
            cpu_time: self.timing.cpu_time(0, &copies),
            lost: copies.iter().map(|copy| copy.lost).sum(),
            event_times: self.timing.of_all(&copies),
        }
    }

    /// Reads in the order in which events are turned off, so that their spans nest.
    fn readings(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<CopyReading> {
        let state = self.state();
        let open = state.events.iter().rev().filter(|open| open.event.is_some_and(&is_wanted));
        let retired = state.retired.iter().copied().filter(|copy| is_wanted(copy.event));
        open.filter_map(reading).chain(retired).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn reading(open: &OpenEvent) -> Option<CopyReading> {
    let (event, mut words) = (open.event?, [0; 4]);
    // A pinned event that lost its counter has nothing to read.
    let _ = open.descriptor.read(&mut words);
    let [count, enabled_ns, running_ns, lost] = words;
    Some(CopyReading { event, cpu: open.cpu, count, enabled_ns, running_ns, lost })
}

/// The last to be turned on is the first to be turned off, so it sees no time that another has missed.
fn turn<'a>(
    events: impl DoubleEndedIterator<Item = &'a OpenEvent> + Clone,
    on: bool,
) -> io::Result<()> {
    // A thread that is born during the first pass may copy the old state and yet be missed by it.
    let mut twice = events.clone().chain(events).filter(|open| open.leads);
    match on {
        true => twice.try_for_each(|open| open.descriptor.enable()),
        false => twice.rev().try_for_each(|open| open.descriptor.disable()),
    }
}
