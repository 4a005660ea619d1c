//! The regions of one thread: the stack of open ones, what each has counted, and a log of entries and exits from which
//! the recorder labels samples. A *visit* is one entry into a region, until its guard is dropped.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::totals::RegionTotal;
use crate::{Counters, Counts, clock};

/// The most entries and exits that a thread logs for the recorder: 32 MB.
const LONGEST_HISTORY: usize = 1 << 21;

/// The most paths that a thread tells apart. After that, a new name counts as [`OTHERS`], and a known name under a new
/// parent gets [`OTHERS`] as its parent.
const MOST_PATHS: usize = 1 << 16;
const OTHERS: &str = "[other regions]";

/// A region's name under those of the regions around it.
pub(super) struct RegionPath {
    /// Such as `parse/lex`.
    pub text: Arc<str>,
    pub name: Arc<str>,
}

/// A name that the thread has used.
#[derive(Default)]
struct RegionName {
    text: Arc<str>,
    /// How many visits are open. Those within the first share its path, so recursion is counted once.
    depth: usize,
    path: u32,
}

/// What a region has counted since its outermost open visit began.
struct OpenRegion {
    /// `false` if it was entered before the counters were opened.
    is_counted: bool,
    calls: u64,
    start: Counts,
    own: Counts,
}

/// The thread's counters, and their totals for each region.
pub(super) struct RegionCounters {
    /// `None` if they could not be opened or read, and only calls are counted.
    events: Option<Counters>,
    zero: Counts,
    latest: Counts,
    delta: Counts,
    /// Indexed by name, and `totals` by path.
    running: Vec<OpenRegion>,
    totals: Vec<RegionTotal>,
}

impl RegionCounters {
    pub fn new(events: Option<Counters>, zero: Counts) -> Self {
        let (latest, delta) = (zero.clone(), zero.clone());
        Self { events, zero, latest, delta, running: Vec::new(), totals: Vec::new() }
    }

    /// Reads the counters, and adds what they have counted since the last read to the `innermost` region's own counts.
    ///
    /// It and its callers are inlined: after a system call, the CPU mispredicts the return from each open function.
    #[inline(always)]
    fn read(&mut self, innermost: Option<usize>) {
        let Some(events) = &mut self.events else { return };
        let Ok(now) = events.read() else { return };
        if let Some(running) = innermost.and_then(|name| self.running.get_mut(name)) {
            self.delta.copy_from(now);
            self.delta.subtract(&self.latest);
            running.own.accumulate(&self.delta);
        }
        self.latest.copy_from(now);
    }

    #[cold]
    fn make_room(&mut self, names: usize, paths: &[RegionPath]) {
        let zero = || self.zero.clone();
        self.running.resize_with(names, || OpenRegion {
            is_counted: false,
            calls: 0,
            start: zero(),
            own: zero(),
        });
        let new = paths.iter().skip(self.totals.len());
        self.totals.extend(new.map(|path| RegionTotal::zero(path, &self.zero)));
    }
}

#[derive(Default)]
pub(super) struct ThreadRegions {
    by_text: FxHashMap<Arc<str>, usize>,
    names: Vec<RegionName>,
    /// Each path, by its parent's path and its name.
    by_parent: FxHashMap<(Option<u32>, usize), u32>,
    paths: Vec<RegionPath>,
    /// The number and the name of each open visit, outermost first.
    open: Vec<(u64, usize)>,
    visits: u64,
    /// The time of each entry or exit, and the path that the thread had until then.
    history: VecDeque<(u64, Option<u32>)>,
    /// The history before this time has been discarded.
    forgotten: u64,
    pub counters: Option<RegionCounters>,
    /// The number of the [`Regions`](super::Regions) that `counters` belong to, or 0.
    pub session: u64,
}

impl ThreadRegions {
    /// Gives the number of the visit. `log` says whether a recorder wants the history.
    #[inline(always)]
    pub fn enter(&mut self, text: &str, log: bool) -> u64 {
        let name = self.by_text.get(text).copied().unwrap_or_else(|| self.add_name(text));
        let (innermost, around) = (self.innermost(), self.path());
        let is_first = self.names[name].depth == 0;
        if is_first {
            let known = self.by_parent.get(&(around, name)).copied();
            self.names[name].path = known.unwrap_or_else(|| self.add_path(around, name));
        }
        self.names[name].depth += 1;
        self.visits += 1;
        self.open.push((self.visits, name));
        if log {
            self.log_transition(around);
        }
        if let Some(counters) = &mut self.counters {
            if counters.totals.len() < self.paths.len() {
                counters.make_room(self.names.len(), &self.paths);
            }
            // The counters are read last, so that the region does not count our allocations.
            counters.read(innermost);
            let running = &mut counters.running[name];
            if is_first {
                (running.is_counted, running.calls) = (true, 0);
                running.start.copy_from(&counters.latest);
                running.own.clear();
            }
            running.calls += 1;
        }
        self.visits
    }

    /// Visits may end in any order.
    #[inline(always)]
    pub fn leave(&mut self, visit: u64, log: bool) {
        let (innermost, path) = (self.innermost(), self.path());
        if let Some(counters) = &mut self.counters {
            counters.read(innermost);
        }
        let Some(place) = self.open.iter().rposition(|&(open, _)| open == visit) else { return };
        let (_, index) = self.open.remove(place);
        if log {
            self.log_transition(path);
        }
        let name = &mut self.names[index];
        name.depth -= 1;
        if let Some(RegionCounters { running, totals, latest, delta, .. }) = &mut self.counters
            && let Some(running) =
                running.get_mut(index).filter(|it| name.depth == 0 && it.is_counted)
        {
            delta.copy_from(latest);
            delta.subtract(&running.start);
            totals[name.path as usize].add(running.calls, delta, &running.own);
        }
    }

    /// Leaves the regions whose guards were never dropped.
    pub fn leave_all(&mut self, log: bool) {
        while let Some(&(visit, _)) = self.open.last() {
            self.leave(visit, log);
        }
    }

    /// The totals of the visits that have ended, by path.
    pub fn totals(&self) -> impl Iterator<Item = &RegionTotal> {
        self.counters.iter().flat_map(|counters| &counters.totals).filter(|total| total.calls() > 0)
    }

    pub fn reset_totals(&mut self) {
        self.counters.iter_mut().flat_map(|it| &mut it.totals).for_each(RegionTotal::reset);
    }

    /// Whether the recorder may still ask about it.
    pub fn has_history(&self) -> bool {
        !self.history.is_empty()
    }

    /// The path that the thread had at `time`, or `Err` if that has been forgotten.
    #[cfg(feature = "stacks")]
    pub fn path_at(&self, time: u64) -> Result<Option<&Arc<str>>, Forgotten> {
        if time < self.forgotten {
            return Err(Forgotten);
        }
        let next_move = self.history.get(self.history.partition_point(|&(at, _)| at <= time));
        let path = next_move.map_or(self.path(), |&(_, until_then)| until_then);
        Ok(path.map(|path| &self.paths[path as usize].text))
    }

    #[cfg(feature = "stacks")]
    pub fn forget_before(&mut self, time: u64) {
        let old = self.history.partition_point(|&(at, _)| at < time);
        if let Some((last, _)) = self.history.drain(..old).next_back() {
            self.forgotten = last;
        }
        if self.history.is_empty() {
            self.history = VecDeque::new();
        }
    }

    fn innermost(&self) -> Option<usize> {
        self.open.last().map(|&(_, name)| name)
    }

    fn path(&self) -> Option<u32> {
        self.innermost().map(|name| self.names[name].path)
    }

    fn log_transition(&mut self, until_now: Option<u32>) {
        if self.history.len() == LONGEST_HISTORY {
            self.forgotten = self.history.pop_front().map_or(self.forgotten, |(time, _)| time);
        }
        self.history.push_back((clock::now(), until_now));
    }

    #[cold]
    fn add_name(&mut self, text: &str) -> usize {
        if self.paths.len() >= MOST_PATHS && text != OTHERS {
            return self.by_text.get(OTHERS).copied().unwrap_or_else(|| self.add_name(OTHERS));
        }
        let text = Arc::<str>::from(text);
        self.by_text.insert(text.clone(), self.names.len());
        self.names.push(RegionName { text, ..RegionName::default() });
        self.names.len() - 1
    }

    #[cold]
    fn add_path(&mut self, around: Option<u32>, name: usize) -> u32 {
        let (path, own) = (self.paths.len() as u32, self.names[name].text.clone());
        // u32::MAX stands for the parent OTHERS, since no path has that index.
        let around =
            around.map(|around| if self.paths.len() < MOST_PATHS { around } else { u32::MAX });
        if let Some(&known) = self.by_parent.get(&(around, name)) {
            return known;
        }
        let text = around.map_or(own.clone(), |around| {
            let outer = self.paths.get(around as usize).map_or(OTHERS, |path| &path.text);
            format!("{outer}/{own}").into()
        });
        self.paths.push(RegionPath { text, name: own });
        self.by_parent.insert((around, name), path);
        path
    }
}

/// The history of that time was discarded before the recorder asked for it.
#[cfg(feature = "stacks")]
pub(super) struct Forgotten;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_without_end_take_bounded_memory() {
        let mut regions = ThreadRegions::default();
        let mut innermost_path = |outer: &str| {
            regions.enter(outer, false);
            regions.enter("parse", false);
            let path = regions.paths[regions.path().unwrap() as usize].text.clone();
            regions.leave_all(false);
            path
        };
        let paths: Vec<_> =
            (0..MOST_PATHS).map(|id| innermost_path(&format!("request {id}"))).collect();
        assert_eq!(
            [&*paths[0], &*paths[MOST_PATHS - 1]],
            ["request 0/parse", "[other regions]/parse"]
        );
        assert_eq!(regions.paths.len(), MOST_PATHS + 2);
    }
}
