//! Splits the sum that `read()` gives for each tree of threads into the counts of its threads.
//!
//! A descendant's count is exact once its final counts have come. Until then a counter of its own, opened when its
//! `PERF_RECORD_FORK` is seen, gives all but its first moments. A root has what its descendants leave of the sum,
//! unless it has its own counter too. `records` keeps the table of threads up to date.

mod records;
#[cfg(test)]
mod tests;

use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::Tid;
use sampan_event::{CounterReading, Poller, SidebandKind, has_hung_up, procfs};

use super::TaskEvent;
use super::events::{FollowEvents, RootEvents};
use super::fallback::FallbackCounts;
use super::thread::{ReadMoment, TrackedThread};
use crate::Result;
use crate::clock::now;
use crate::count::counter_set::{CounterSet, EnableWhen};
use crate::count::counts::Accuracy;
use crate::count::{Count, Counts, ThreadCounts};

/// How often the sums are read again because a thread started or exited during the read.
const REREADS: usize = 4;
/// How long a thread's `PERF_RECORD_READ`s may trail its `PERF_RECORD_EXIT`.
const FINAL_COUNT_DELAY: Duration = Duration::from_millis(2);

/// A root and all its descendants.
struct ThreadTree {
    /// `None` once every thread of the tree has exited.
    root: Option<RootEvents>,
    /// The last reading of the root's inherited counters.
    sum: Counts,
    /// The number of counters that a descendant inherits, each of which writes one `PERF_RECORD_READ`.
    counters: usize,
    /// Whether records were lost, so that the rest of the sum may not all be the root's.
    has_losses: bool,
}

#[derive(Default)]
pub(in crate::count) struct ThreadAccounting {
    trees: Vec<ThreadTree>,
    threads: Vec<TrackedThread>,
    /// The latest thread with each id.
    by_tid: FxHashMap<Tid, usize>,
    /// By `PERF_SAMPLE_IDENTIFIER`: the tree of each descriptor and, for a counter, its slot.
    sources: FxHashMap<u64, (usize, Option<usize>)>,
    /// The trees that have rings of their own.
    with_rings: Vec<usize>,
    /// Trees whose root has exited, and which are not yet polled for `POLLHUP`.
    newly_rootless: Vec<usize>,
    /// Those that are polled.
    rootless: Vec<usize>,
    subscribers: Vec<Sender<TaskEvent>>,
    /// Grows with each record and loss applied, but for the fallback's, so that a read can tell whether it raced with
    /// one.
    applied: u64,
    lost: u64,
    /// The samples and switches that were lost since the last reset.
    lost_fallback: u64,
    latest: u64,
    enabled: bool,
    ever_enabled: bool,
    /// Declared last, since its plan must outlive every descriptor.
    events: FollowEvents,
}

impl ThreadAccounting {
    pub(super) fn new(events: FollowEvents, roots: Vec<RootEvents>) -> Self {
        let enabled = events.options.start != EnableWhen::Later;
        let mut accounting = Self { enabled, ever_enabled: enabled, events, ..Self::default() };
        for (tree, mut root) in roots.into_iter().enumerate() {
            accounting.sources.extend(root.ids.iter().map(|&(id, slot)| (id, (tree, slot))));
            accounting.with_rings.extend((!root.rings.is_empty()).then_some(tree));
            let counters = root.ids.iter().filter(|(_, slot)| slot.is_some()).count();
            let ((pid, tid), own_set) = (root.task, root.own_set.take());
            let (name, is_followed) = (std::mem::take(&mut root.name), !root.trackers.is_empty());
            let sum = Counts::zeroed(&accounting.events.plan.infos);
            let entry = ThreadTree { root: Some(root), sum, counters, has_losses: false };
            accounting.trees.push(entry);
            let index = accounting.add_thread(pid, tid, name, tree);
            let thread = &mut accounting.threads[index];
            (thread.is_root, thread.own_set) = (true, own_set);
            thread.fallback.take_if(|_| !is_followed);
        }
        accounting.catch_up();
        // Forget the threads that came and went while we attached, which were never counted. /proc decides, since a
        // thread can get a PERF_RECORD_FORK without inheriting a tracker, and then has no PERF_RECORD_EXIT.
        let is_gone = |it: &&TrackedThread| procfs::thread_stat(it.pid, it.tid).is_none();
        let later = accounting.threads.iter().filter(|it| !it.is_root);
        let gone: FxHashSet<Tid> = later.filter(is_gone).map(|it| it.tid).collect();
        // First apply the forks of their children, which take their names from them.
        accounting.catch_up();
        accounting.forget(|it| !it.is_root && (it.exited || gone.contains(&it.tid)));
        accounting
    }

    /// The least number of lost records. Two CPUs that write to a shared ring at once can lose a record without any
    /// `PERF_RECORD_LOST`, so the `PERF_RECORD_READ`s still missing for threads that have left /proc count too.
    pub fn lost_records(&mut self) -> u64 {
        let is_due = |thread: &TrackedThread| {
            thread.owes_final_counts() && procfs::thread_stat(thread.pid, thread.tid).is_none()
        };
        let due: Vec<_> = (0..self.threads.len()).filter(|&it| is_due(&self.threads[it])).collect();
        self.catch_up();
        let missing = due.into_iter().map(|index| self.threads[index].awaited as u64).sum();
        self.lost.max(missing) + self.lost_fallback
    }

    pub fn subscribe(&mut self) -> Receiver<TaskEvent> {
        let (sender, receiver) = channel();
        if self.trees.iter().any(|tree| tree.root.is_some()) {
            self.subscribers.push(sender);
        }
        receiver
    }

    pub fn switch(&mut self, on: bool) -> Result<()> {
        let (changes, time) = (self.enabled != on, now());
        (self.enabled, self.ever_enabled) = (on, self.ever_enabled || on);
        let roots = self.trees.iter().flat_map(|tree| &tree.root);
        let inherited = roots.flat_map(|root| &root.sets);
        let own_set = self.threads.iter().flat_map(|thread| &thread.own_set);
        // A thread's own counters start after the inherited ones and stop before them, so they never exceed the sum.
        if on {
            inherited.chain(own_set).try_for_each(|set| set.switch(on))?;
        } else {
            own_set.chain(inherited).try_for_each(|set| set.switch(on))?;
            self.catch_up();
        }
        let live = self.threads.iter_mut().filter(|thread| changes && !thread.exited);
        for fallback in live.flat_map(|thread| &mut thread.fallback) {
            if on { fallback.resume(time) } else { fallback.pause(time) }
        }
        Ok(())
    }

    pub fn reset(&mut self) -> Result<()> {
        for tree in &mut self.trees {
            tree.sum.slots.iter_mut().for_each(|count| count.reading = CounterReading::default());
            tree.root.iter_mut().flat_map(|root| &mut root.sets).try_for_each(CounterSet::reset)?;
        }
        // Apply the pending forks, so that a thread that started just before the reset is marked as predating it.
        self.catch_up();
        self.forget(|thread| thread.exited);
        self.lost_fallback = 0;
        let time = now();
        for thread in &mut self.threads {
            thread.fallback.iter_mut().for_each(|fallback| fallback.reset(time));
            thread.own_set.iter_mut().try_for_each(CounterSet::reset)?;
            thread.predates_reset = self.ever_enabled;
        }
        Ok(())
    }

    pub fn add_totals_to(&mut self, counts: &mut [Count]) -> Result<()> {
        for tree in &mut self.trees {
            tree.read()?;
            for (count, part) in counts.iter_mut().zip(&tree.sum) {
                count.add(part.reading, part.accuracy);
            }
        }
        Ok(())
    }

    pub fn threads(&mut self) -> Result<Vec<ThreadCounts>> {
        if self.threads.iter().any(TrackedThread::owes_final_counts) {
            std::thread::sleep(FINAL_COUNT_DELAY);
            self.catch_up();
        }
        for _ in 0..REREADS {
            // The sums are read last, so that they hold at least what the threads' own counters showed.
            let applied = self.applied;
            self.threads.iter_mut().try_for_each(TrackedThread::read_own_set)?;
            self.trees.iter_mut().try_for_each(ThreadTree::read)?;
            let threads = self.thread_counts();
            self.catch_up();
            if self.applied == applied {
                return Ok(threads);
            }
        }
        self.trees.iter_mut().try_for_each(ThreadTree::read)?;
        Ok(self.thread_counts())
    }

    fn thread_counts(&self) -> Vec<ThreadCounts> {
        let moment = ReadMoment { time: now(), no_fallback_loss: self.lost_fallback == 0 };
        // For each tree and slot: the sum less the threads' known counts, and whether that rest is surely the root's.
        let whole = |tree: &ThreadTree| -> Vec<_> {
            tree.sum.iter().map(|count| (count.reading, !tree.has_losses)).collect()
        };
        let mut rests: Vec<_> = self.trees.iter().map(whole).collect();
        for thread in &self.threads {
            for (slot, (rest, certain)) in rests[thread.tree].iter_mut().enumerate() {
                let (reading, accuracy) = thread.estimate(slot, moment);
                *rest = rest.minus(reading);
                *certain &= thread.is_root || accuracy == Accuracy::Exact;
            }
        }
        let counts_of = |thread: &TrackedThread| {
            let tree = &self.trees[thread.tree];
            let mut counts = tree.sum.clone();
            for (slot, count) in counts.slots.iter_mut().enumerate() {
                let (rest, certain) = rests[thread.tree][slot];
                if count.accuracy != Accuracy::Exact {
                    continue;
                }
                // Two counters of a clock, or of a multiplexed event, never quite agree, so a rest of 0 proves nothing.
                let is_discrete = !count.info.multiplexed && !count.info.attr.is_clock();
                (count.reading, count.accuracy) = match thread.estimate(slot, moment) {
                    (_, Accuracy::Unknown) if thread.is_root && (certain || rest.raw == 0) => {
                        (rest, Accuracy::Exact)
                    }
                    (_, Accuracy::Unknown) if thread.is_root => (rest, Accuracy::Approximate),
                    // The threads' counts add up to the sum, so this one's own counter missed nothing.
                    (reading, _) if rest.raw == 0 && !thread.predates_reset && is_discrete => {
                        (reading, Accuracy::Exact)
                    }
                    estimate => estimate,
                };
            }
            let is_untracked = tree.root.as_ref().is_some_and(|root| root.trackers.is_empty());
            let exited = thread.exited
                || (is_untracked && procfs::thread_stat(thread.pid, thread.tid).is_none());
            let (pid, tid, name) = (thread.pid, thread.tid, thread.name.clone());
            ThreadCounts { pid, tid, name, exited, counts }
        };
        self.threads.iter().map(counts_of).collect()
    }

    /// Applies every record that was written before this call.
    pub fn catch_up(&mut self) {
        // A fork can reach a ring that we have just drained, and the child's exit one that we have not. So drain twice,
        // and apply only what is no newer than the first pass's records: all that led to those has come by then.
        self.drain();
        let Some(limit) = self.events.pending.iter().map(|record| record.time).max() else {
            return self.apply_losses();
        };
        self.drain();
        let mut pending = std::mem::take(&mut self.events.pending);
        pending.sort_by_key(|record| record.time);
        self.events.pending = pending.split_off(pending.partition_point(|it| it.time <= limit));
        let has_gap = self.events.lost_fallback > 0;
        self.apply_losses();
        let mut started = Vec::new();
        pending.into_iter().for_each(|record| self.apply(record, &mut started));
        if has_gap {
            let fallbacks = self.threads.iter_mut().flat_map(|it| &mut it.fallback);
            fallbacks.for_each(FallbackCounts::forget_switch_in);
        }
        let start = if self.enabled { EnableWhen::Now } else { EnableWhen::Later };
        for index in started.into_iter().filter(|_| self.events.live_threads) {
            let thread = &mut self.threads[index];
            if !thread.exited {
                thread.own_set = self.events.open_own_set(thread.tid, start, |_| true);
            }
        }
    }

    /// Whether the watcher has work for which no ring will give `POLLIN`.
    pub fn has_pending_work(&self) -> bool {
        // The fallback's records do not count: they can wait, and a busy target would never let the watcher sleep.
        !self.newly_rootless.is_empty()
            || self.events.pending.iter().any(|it| !is_for_fallback(it.kind))
    }

    /// Closes the descriptors of each tree whose threads have all exited, which shows as `POLLHUP` on every one. For
    /// the other trees without a root, `poller` watches the first descriptor that has not hung up.
    pub fn release_finished(&mut self, poller: &Poller) {
        let mut waiting = std::mem::take(&mut self.rootless);
        waiting.append(&mut self.newly_rootless);
        let mut finished = Vec::new();
        for index in waiting {
            let Some(root) = &self.trees[index].root else { continue };
            let counters =
                root.sets.iter().flat_map(CounterSet::descriptors).map(|(_, counter)| counter);
            // The descriptor may be in the poller already, or never have been, so EEXIST and ENOENT are expected.
            let in_use = counters.chain(&root.trackers).any(|descriptor| {
                let in_use = !has_hung_up(descriptor.as_fd());
                let _ = if in_use { poller.add(descriptor, 0) } else { poller.remove(descriptor) };
                in_use
            });
            if in_use { &mut self.rootless } else { &mut finished }.push(index);
        }
        if finished.is_empty() {
            return;
        }
        self.catch_up();
        for index in finished {
            let tree = &mut self.trees[index];
            if tree.read().is_ok()
                && let Some(root) = tree.root.take()
            {
                root.ids.iter().for_each(|(id, _)| _ = self.sources.remove(id));
            }
        }
        if self.sources.is_empty() {
            self.subscribers.clear();
        }
    }

    fn drain(&mut self) {
        self.events.drain();
        for &tree in &self.with_rings {
            for ring in self.trees[tree].root.iter_mut().flat_map(|root| &mut root.rings) {
                self.events.lost += ring.drain(|record| self.events.pending.push(record));
            }
        }
    }
}

/// Whether records of this kind are only asked for where the kernel writes no final counts.
fn is_for_fallback(kind: SidebandKind) -> bool {
    matches!(kind, SidebandKind::Sample { .. } | SidebandKind::SwitchIn | SidebandKind::SwitchOut)
}

impl ThreadTree {
    fn read(&mut self) -> Result<()> {
        let Some(root) = &mut self.root else { return Ok(()) };
        self.sum.clear();
        root.sets.iter_mut().try_for_each(|set| {
            set.read(|slot, reading, accuracy| {
                let count = &mut self.sum.slots[slot];
                let joined = count.reading.plus_other_cpu(reading);
                count.add(reading, accuracy);
                count.reading = joined;
            })
        })
    }
}
