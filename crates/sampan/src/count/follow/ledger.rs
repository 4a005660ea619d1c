//! Books what the kernel reports to the thread that it is about.
//!
//! Reading a root's events gives the exact sum for its *family*: itself and all its descendants. A
//! descendant's share is known once it has exited. Until then a counter of its own, opened when we
//! hear of it, gives all but its first moments. Where exits tell nothing, its trace stands in.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Pid, Tid};
use sampan_event::{Poller, has_hung_up, procfs};

use super::thread::{Moment, Thread};
use super::trace::Trace;
use super::wiring::{Root, Wiring};
use super::{TaskChange, TaskEvent};
use crate::Result;
use crate::attach::notice::{Notice, What};
use crate::clock::now;
use crate::count::counts::{Coverage, Tally};
use crate::count::site::{Site, Start};
use crate::count::{Count, Counts, ThreadCounts};

/// The name of a thread whose start was lost.
const UNKNOWN_NAME: &str = "[unknown]";
/// How often the families are read again because a thread exited meanwhile.
const REREADS: usize = 4;
/// How long final counts may trail the exit that they belong to.
const EXIT_PATIENCE: Duration = Duration::from_millis(2);
/// The kernel hands out all its other ids before it uses one again, which takes longer than this.
const ID_REUSE_NANOSECONDS: u64 = 100_000_000;

struct Family {
    /// Until the whole family has exited.
    root: Option<Root>,
    /// As last read.
    sum: Counts,
    /// The number of final counts that a descendant leaves.
    counters: usize,
    /// Whether some descendant's share can never be told.
    blurred: bool,
}

pub(in crate::count) struct Ledger {
    families: Vec<Family>,
    threads: Vec<Thread>,
    /// The latest thread with each id.
    by_tid: FxHashMap<Tid, usize>,
    /// The family of each descriptor and, for a counter, the place of its count.
    sources: FxHashMap<u64, (usize, Option<usize>)>,
    /// The families that have rings of their own.
    with_rings: Vec<usize>,
    /// Families whose root has exited, and which the poller does not watch yet.
    orphaned: Vec<usize>,
    /// Those that it does watch.
    fading: Vec<usize>,
    subscribers: Vec<Sender<TaskEvent>>,
    /// How many records and losses have been booked.
    booked: u64,
    lost: u64,
    /// The samples and switches that were lost since the last reset.
    lost_traces: u64,
    latest: u64,
    enabled: bool,
    ever_enabled: bool,
    /// Last, since its plan must outlive every descriptor.
    wiring: Wiring,
}

impl Ledger {
    pub(super) fn new(wiring: Wiring, roots: Vec<Root>) -> Self {
        let enabled = wiring.manner.start != Start::Later;
        let mut ledger = Self {
            families: Vec::new(),
            threads: Vec::new(),
            by_tid: FxHashMap::default(),
            sources: FxHashMap::default(),
            with_rings: Vec::new(),
            orphaned: Vec::new(),
            fading: Vec::new(),
            subscribers: Vec::new(),
            booked: 0,
            lost: 0,
            lost_traces: 0,
            latest: 0,
            enabled,
            ever_enabled: enabled,
            wiring,
        };
        for (family, mut root) in roots.into_iter().enumerate() {
            ledger.sources.extend(root.ids.iter().map(|&(id, slot)| (id, (family, slot))));
            ledger.with_rings.extend((!root.inboxes.is_empty()).then_some(family));
            let counters = root.ids.iter().filter(|(_, slot)| slot.is_some()).count();
            let ((pid, tid), alone) = (root.task, root.alone.take());
            let (name, is_followed) = (std::mem::take(&mut root.name), !root.trackers.is_empty());
            let sum = Counts::closed(&ledger.wiring.plan.labels);
            ledger.families.push(Family { root: Some(root), sum, counters, blurred: false });
            let index = ledger.admit(pid, tid, name, family);
            let thread = &mut ledger.threads[index];
            (thread.is_root, thread.alone) = (true, alone);
            thread.trace.take_if(|_| !is_followed);
        }
        ledger.catch_up();
        // What came and went while we attached was never counted. So was a thread whose start
        // was reported although it had inherited nothing, and whose exit therefore was not.
        let is_gone = |it: &&Thread| procfs::thread_stat(it.pid, it.tid).is_none();
        let later = ledger.threads.iter().filter(|it| !it.is_root);
        let gone: FxHashSet<Tid> = later.filter(is_gone).map(|it| it.tid).collect();
        // Their children take their names from them.
        ledger.catch_up();
        ledger.forget(|it| !it.is_root && (it.exited || gone.contains(&it.tid)));
        ledger
    }

    /// Writers that meet in a ring leave no word of it, so the final counts that are due tell.
    pub fn lost_records(&mut self) -> u64 {
        let is_due = |thread: &Thread| {
            thread.owes_final_counts() && procfs::thread_stat(thread.pid, thread.tid).is_none()
        };
        let due: Vec<_> = (0..self.threads.len()).filter(|&it| is_due(&self.threads[it])).collect();
        self.catch_up();
        let missing = due.into_iter().map(|index| self.threads[index].awaited as u64).sum();
        self.lost.max(missing) + self.lost_traces
    }

    pub fn subscribe(&mut self) -> Receiver<TaskEvent> {
        let (sender, receiver) = channel();
        if self.families.iter().any(|family| family.root.is_some()) {
            self.subscribers.push(sender);
        }
        receiver
    }

    pub fn switch(&mut self, on: bool) -> Result<()> {
        let (changes, time) = (self.enabled != on, now());
        (self.enabled, self.ever_enabled) = (on, self.ever_enabled || on);
        let roots = self.families.iter().flat_map(|family| &family.root);
        let inherited = roots.flat_map(|root| &root.sites);
        let alone = self.threads.iter().flat_map(|thread| &thread.alone);
        // In this order, a thread alone never counts what its family does not.
        if on {
            inherited.chain(alone).try_for_each(|site| site.switch(on))?;
        } else {
            alone.chain(inherited).try_for_each(|site| site.switch(on))?;
            self.catch_up();
        }
        let live = self.threads.iter_mut().filter(|thread| changes && !thread.exited);
        for trace in live.flat_map(|thread| &mut thread.trace) {
            if on { trace.resume(time) } else { trace.pause(time) }
        }
        Ok(())
    }

    pub fn reset(&mut self) -> Result<()> {
        for family in &mut self.families {
            family.sum.slots.iter_mut().for_each(|count| count.tally = Tally::default());
            family.root.iter_mut().flat_map(|root| &mut root.sites).try_for_each(Site::reset)?;
        }
        // A thread that started just now has a part of its count before the reset too.
        self.catch_up();
        self.forget(|thread| thread.exited);
        self.lost_traces = 0;
        let time = now();
        for thread in &mut self.threads {
            thread.trace.iter_mut().for_each(|trace| trace.reset(time));
            thread.alone.iter_mut().try_for_each(Site::reset)?;
            thread.predates_reset = self.ever_enabled;
        }
        Ok(())
    }

    pub fn add_totals_to(&mut self, counts: &mut [Count]) -> Result<()> {
        for family in &mut self.families {
            family.read()?;
            for (count, part) in counts.iter_mut().zip(&family.sum) {
                count.add(part.tally, part.coverage);
            }
        }
        Ok(())
    }

    pub fn threads(&mut self) -> Result<Vec<ThreadCounts>> {
        if self.threads.iter().any(Thread::owes_final_counts) {
            std::thread::sleep(EXIT_PATIENCE);
            self.catch_up();
        }
        for _ in 0..REREADS {
            // The sums are read last, so they hold at least what the threads have been seen to count.
            let booked = self.booked;
            self.threads.iter_mut().try_for_each(Thread::look)?;
            self.families.iter_mut().try_for_each(Family::read)?;
            let threads = self.figures();
            self.catch_up();
            if self.booked == booked {
                return Ok(threads);
            }
        }
        self.families.iter_mut().try_for_each(Family::read)?;
        Ok(self.figures())
    }

    fn figures(&self) -> Vec<ThreadCounts> {
        let moment = Moment { time: now(), traces_are_whole: self.lost_traces == 0 };
        // What is left of each family's sum, and whether that is surely the root's.
        let whole = |family: &Family| -> Vec<_> {
            family.sum.iter().map(|count| (count.tally, !family.blurred)).collect()
        };
        let mut rests: Vec<_> = self.families.iter().map(whole).collect();
        for thread in &self.threads {
            for (slot, (rest, certain)) in rests[thread.family].iter_mut().enumerate() {
                let (tally, coverage) = thread.own(slot, moment);
                *rest = rest.minus(tally);
                *certain &= thread.is_root || coverage == Coverage::Whole;
            }
        }
        let figure = |thread: &Thread| {
            let family = &self.families[thread.family];
            let mut counts = family.sum.clone();
            for (slot, count) in counts.slots.iter_mut().enumerate() {
                let (rest, certain) = rests[thread.family][slot];
                if count.coverage != Coverage::Whole {
                    continue;
                }
                // Two counters of a clock, or two that take turns, never quite agree.
                let is_discrete = !count.label.takes_turns && !count.label.attr.is_clock();
                (count.tally, count.coverage) = match thread.own(slot, moment) {
                    (_, Coverage::Unknown) if thread.is_root && (certain || rest.raw == 0) => {
                        (rest, Coverage::Whole)
                    }
                    (_, Coverage::Unknown) if thread.is_root => (rest, Coverage::Approximate),
                    // With every event accounted for, none fell in a thread's first moments.
                    (tally, _) if rest.raw == 0 && !thread.predates_reset && is_discrete => {
                        (tally, Coverage::Whole)
                    }
                    figure => figure,
                };
            }
            let is_blind = family.root.as_ref().is_some_and(|root| root.trackers.is_empty());
            let exited = thread.exited
                || (is_blind && procfs::thread_stat(thread.pid, thread.tid).is_none());
            ThreadCounts {
                pid: thread.pid,
                tid: thread.tid,
                name: thread.name.clone(),
                exited,
                counts,
            }
        };
        self.threads.iter().map(figure).collect()
    }

    /// Books all that happened before this call.
    pub fn catch_up(&mut self) {
        // A record's causes were written before it, so a second pass over the rings finds them all.
        self.drain();
        let Some(limit) = self.wiring.arrived.iter().map(|notice| notice.time).max() else {
            return self.book_losses();
        };
        self.drain();
        let mut arrived = std::mem::take(&mut self.wiring.arrived);
        arrived.sort_by_key(|notice| notice.time);
        self.wiring.arrived = arrived.split_off(arrived.partition_point(|it| it.time <= limit));
        let has_gap = self.wiring.lost_traces > 0;
        self.book_losses();
        let mut started = Vec::new();
        arrived.into_iter().for_each(|notice| self.book(notice, &mut started));
        if has_gap {
            self.threads.iter_mut().flat_map(|it| &mut it.trace).for_each(Trace::drop_turn);
        }
        let start = if self.enabled { Start::Now } else { Start::Later };
        for index in started.into_iter().filter(|_| self.wiring.live_threads) {
            let thread = &mut self.threads[index];
            if !thread.exited {
                thread.alone = self.wiring.count_alone(thread.tid, start, |_| true);
            }
        }
    }

    /// Whether the watcher has work that no ring will wake it for.
    pub fn has_chores(&self) -> bool {
        // Traces can wait, and a busy target would never let the watcher sleep.
        !self.orphaned.is_empty() || self.wiring.arrived.iter().any(|it| !it.what.is_trace())
    }

    /// Closes the descriptors of each family that has exited, and has `poller` wake for the next.
    pub fn release_finished(&mut self, poller: &Poller) {
        let mut waiting = std::mem::take(&mut self.fading);
        waiting.append(&mut self.orphaned);
        let mut finished = Vec::new();
        for index in waiting {
            let Some(root) = &self.families[index].root else { continue };
            let counters =
                root.sites.iter().flat_map(Site::descriptors).map(|(_, counter)| counter);
            // The poller has at most the first that was still in use, so either call may fail.
            let in_use = counters.chain(&root.trackers).any(|descriptor| {
                let in_use = !has_hung_up(descriptor.as_fd());
                let _ = if in_use { poller.add(descriptor, 0) } else { poller.remove(descriptor) };
                in_use
            });
            if in_use { &mut self.fading } else { &mut finished }.push(index);
        }
        if finished.is_empty() {
            return;
        }
        self.catch_up();
        for index in finished {
            let family = &mut self.families[index];
            if family.read().is_ok()
                && let Some(root) = family.root.take()
            {
                root.ids.iter().for_each(|(id, _)| _ = self.sources.remove(id));
            }
        }
        if self.sources.is_empty() {
            self.subscribers.clear();
        }
    }

    fn drain(&mut self) {
        self.wiring.drain();
        for &family in &self.with_rings {
            let inboxes = self.families[family].root.iter_mut().flat_map(|root| &mut root.inboxes);
            for (inbox, grouped) in inboxes {
                self.wiring.lost +=
                    inbox.drain(*grouped, |notice| self.wiring.arrived.push(notice));
            }
        }
    }

    fn book_losses(&mut self) {
        self.lost_traces += std::mem::take(&mut self.wiring.lost_traces);
        let records = std::mem::take(&mut self.wiring.lost);
        if records > 0 {
            (self.lost, self.booked) = (self.lost + records, self.booked + 1);
            self.families.iter_mut().for_each(|family| family.blurred = true);
            self.announce(TaskChange::Lost { records }, None);
        }
    }

    fn book(&mut self, notice: Notice, started: &mut Vec<usize>) {
        // The events of a root that was opened anew have left records too.
        let Some(&(family, slot)) = self.sources.get(&notice.source) else { return };
        let Notice { pid, tid, time, what, .. } = notice;
        (self.latest, self.booked) = (time, self.booked + u64::from(!what.is_trace()));
        let known = self.by_tid.get(&tid).copied();
        let live = known.filter(|&index| !self.threads[index].exited);
        match what {
            // It started while we attached, inherited nothing, and became a root.
            What::Started { .. }
                if known.is_some_and(|it| self.threads[it].is_root) && live.is_some() => {}
            What::Started { parent } => {
                live.into_iter().for_each(|index| self.threads[index].end(time));
                let name = self.by_tid.get(&parent).map(|&it| self.threads[it].name.clone());
                let index =
                    self.admit(pid, tid, name.unwrap_or_else(|| UNKNOWN_NAME.into()), family);
                started.push(index);
                self.announce(TaskChange::Started { parent }, Some(index));
            }
            What::Named { name, exec } => {
                // Without an exec, this may be another thread naming one that has just exited.
                // Any later, it is a new thread with the same id, whose start was lost.
                let recent = known.filter(|&index| {
                    time.saturating_sub(self.threads[index].ended) < ID_REUSE_NANOSECONDS
                });
                let index = live.or_else(|| if exec { self.promote(pid) } else { recent });
                let Some(index) = index else { return };
                self.threads[index].name = name;
                self.announce(
                    if exec { TaskChange::Exec } else { TaskChange::Renamed },
                    Some(index),
                );
            }
            What::Exited => live.into_iter().for_each(|index| self.bury(index)),
            What::Final(tally) => {
                let expects = |&it: &usize| {
                    let thread = &self.threads[it];
                    thread.family == family && !thread.is_root && thread.awaited > 0
                };
                let Some(slot) = slot else { return };
                let index = match known.filter(expects) {
                    Some(index) => index,
                    None if self.lost > 0 => self.admit(pid, tid, UNKNOWN_NAME.into(), family),
                    // The last word of a thread that a reset has forgotten.
                    None => return,
                };
                let thread = &mut self.threads[index];
                thread.finals[slot] = thread.finals[slot].beside(tally);
                thread.awaited -= 1;
                thread.finals_in_doubt |=
                    self.lost > 0 && time.saturating_sub(thread.started) > ID_REUSE_NANOSECONDS;
                if !thread.exited {
                    self.bury(index);
                }
            }
            What::Hit { .. } | What::SwitchedIn | What::SwitchedOut => {
                // During an exec, a thread has the id of the process before any record says so.
                let index =
                    live.or_else(|| self.survivor(pid).filter(|_| tid == pid.main_thread()));
                let Some(trace) = index.and_then(|it| self.threads[it].trace.as_mut()) else {
                    return;
                };
                match (what, slot) {
                    (What::Hit { times }, Some(slot)) => trace.hit(slot, times),
                    (What::SwitchedIn, _) => trace.switch_in(time),
                    (What::SwitchedOut, _) => trace.switch_out(time),
                    _ => {}
                }
            }
        }
    }

    fn admit(&mut self, pid: Pid, tid: Tid, name: OsString, family: usize) -> usize {
        let labels = &self.wiring.plan.labels;
        self.by_tid.insert(tid, self.threads.len());
        self.threads.push(Thread {
            pid,
            tid,
            name,
            family,
            is_root: false,
            started: self.latest,
            exited: false,
            ended: 0,
            alone: None,
            seen: Counts::closed(labels),
            finals: vec![Tally::default(); labels.len()],
            awaited: self.families[family].counters,
            finals_in_doubt: false,
            trace: self.wiring.is_tracing().then(|| Trace::new(labels.len())),
            predates_reset: false,
        });
        self.threads.len() - 1
    }

    fn bury(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        thread.end(self.latest);
        self.orphaned.extend(thread.is_root.then_some(thread.family));
        self.announce(TaskChange::Exited, Some(index));
    }

    fn survivor(&self, pid: Pid) -> Option<usize> {
        self.threads.iter().rposition(|thread| thread.pid == pid && !thread.exited)
    }

    /// An exec ends all other threads, and gives the one that is left the id of the process.
    fn promote(&mut self, pid: Pid) -> Option<usize> {
        let index = self.survivor(pid)?;
        self.by_tid.remove(&std::mem::replace(&mut self.threads[index].tid, pid.main_thread()));
        self.by_tid.insert(pid.main_thread(), index);
        Some(index)
    }

    fn forget(&mut self, chosen: impl Fn(&Thread) -> bool) {
        self.threads.retain(|thread| !chosen(thread));
        self.by_tid = self.threads.iter().enumerate().map(|(index, it)| (it.tid, index)).collect();
    }

    fn announce(&mut self, change: TaskChange, thread: Option<usize>) {
        let thread = thread.map(|index| &self.threads[index]);
        let event = || TaskEvent {
            change,
            time: self.latest,
            pid: thread.map_or(Pid::NONE, |thread| thread.pid),
            tid: thread.map_or(Tid::NONE, |thread| thread.tid),
            name: thread.map(|thread| thread.name.clone()).unwrap_or_default(),
        };
        self.subscribers.retain(|subscriber| subscriber.send(event()).is_ok());
    }
}

impl Family {
    fn read(&mut self) -> Result<()> {
        let Some(root) = &mut self.root else { return Ok(()) };
        self.sum.close();
        root.sites.iter_mut().try_for_each(|site| {
            site.read(|slot, tally, coverage| {
                let count = &mut self.sum.slots[slot];
                let joined = count.tally.beside(tally);
                count.add(tally, coverage);
                count.tally = joined;
            })
        })
    }
}
