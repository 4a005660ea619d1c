//! The open events of a recording, which its owner turns on and off while the drain may replace some.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use sampan_data::Cpu;
use sampan_event::{Descriptor, NamedProbe};

use super::cpu_time::Reading;
use crate::clock::now;
use crate::lock::lock;

/// One open copy of an event.
pub(crate) struct OpenEvent {
    pub(crate) descriptor: Descriptor,
    pub(crate) id: u64,
    pub(crate) cpu: Cpu,
    /// The index in the plan, or `None` for the sideband event.
    pub(crate) event: Option<usize>,
}

/// What the kernel has counted for events and the copies inherited from them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// Nanoseconds for which the target ran while it was sampled.
    pub(crate) cpu_time: Option<u64>,
    /// 0 before Linux 6.0.
    pub(crate) lost: u64,
}

#[derive(Default)]
struct State {
    events: Vec<OpenEvent>,
    /// The totals of events that have been closed.
    retired: Totals,
    /// What closed events had counted, by their index.
    retired_readings: Vec<(usize, Reading)>,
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

pub(crate) struct Switchboard {
    state: Mutex<State>,
    /// Events that between them run once on each CPU, if they run only while the target does.
    timed: Option<Vec<usize>>,
    /// The kernel removes a probe's definition only after its events, so this comes last.
    _probes: Vec<NamedProbe>,
}

impl Switchboard {
    pub(crate) fn new(
        events: Vec<OpenEvent>,
        timed: Option<Vec<usize>>,
        probes: Vec<NamedProbe>,
    ) -> Self {
        Self { state: Mutex::new(State { events, ..State::default() }), timed, _probes: probes }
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
        state.followers.retain(|follower| follower.strong_count() > 0);
        state.followers.push(Arc::downgrade(event));
        if state.on_since.is_some() {
            let _ = event.enable();
        }
    }

    /// When sampling was last turned on, if it is on.
    pub(crate) fn on_since(&self) -> Option<u64> {
        self.state().on_since
    }

    /// The totals of one event, over all its copies.
    pub(crate) fn read(&self, event: usize) -> Reading {
        let state = self.state();
        let retired = state.retired_readings.iter().copied();
        let mut total = Reading::default();
        let open = state.events.iter().filter(|open| open.event == Some(event)).filter_map(reading);
        for (_, part) in retired.filter(|retired| retired.0 == event).chain(open) {
            total.count += part.count;
            total.running_ns += part.running_ns;
        }
        Reading { time: now(), ..total }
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
        state.retired = self.add_up(state.retired, &old);
        state.retired_readings.extend(old.iter().filter_map(reading));
        let sampling = events.iter().filter(|open| open.event.is_some());
        let turned = turn(sampling, state.on_since.is_some());
        state.events.extend(events);
        turned
    }

    pub(crate) fn totals(&self) -> Totals {
        let state = self.state();
        self.add_up(state.retired, &state.events)
    }

    fn add_up(&self, mut totals: Totals, events: &[OpenEvent]) -> Totals {
        for (event, descriptor) in
            events.iter().filter_map(|open| Some((open.event?, &open.descriptor)))
        {
            let mut words = [0; 3];
            // A pinned event that lost its counter has nothing to read.
            let _ = descriptor.read(&mut words);
            let [_count, time_running, lost] = words;
            totals.lost += lost;
            if self.timed.as_ref().is_some_and(|timed| timed.contains(&event)) {
                *totals.cpu_time.get_or_insert(0) += time_running;
            }
        }
        totals
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn reading(open: &OpenEvent) -> Option<(usize, Reading)> {
    let (event, mut words) = (open.event?, [0; 3]);
    open.descriptor.read(&mut words).ok()?;
    Some((event, Reading { time: 0, count: words[0], running_ns: words[1] }))
}

fn turn<'a>(events: impl Iterator<Item = &'a OpenEvent> + Clone, on: bool) -> io::Result<()> {
    // A thread that is born during the first pass may copy the old state and yet be missed by it.
    let mut twice = events.clone().chain(events).map(|open| &open.descriptor);
    twice.try_for_each(|event| if on { event.enable() } else { event.disable() })
}
