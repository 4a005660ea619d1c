//! The regions of one thread: which are open, what they have counted, and when it moved between them.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::totals::RegionTotal;
use crate::{Counters, Counts, clock};

/// The most moves that a thread remembers for the recorder: 32 MB.
const LONGEST_HISTORY: usize = 1 << 21;

/// The most paths that a thread tells apart. Names that are new after that count as [`OTHERS`], and so do the regions
/// around a known name that is met in a new place.
const MOST_PATHS: usize = 1 << 16;
const OTHERS: &str = "[other regions]";

/// A name, within the regions around it.
pub(super) struct Path {
    /// Such as `parse/lex`.
    pub text: Arc<str>,
    pub name: Arc<str>,
}

/// A name that the thread has used.
#[derive(Default)]
struct Name {
    text: Arc<str>,
    /// How many visits are open. Those within the first share its path, so recursion is counted once.
    depth: usize,
    path: u32,
}

/// What an open name has counted.
struct Running {
    /// `false` if it was entered before the counters were opened.
    is_counted: bool,
    calls: u64,
    start: Counts,
    own: Counts,
}

/// The thread's counters, and what the regions have made of them.
pub(super) struct Meter {
    /// `None` if they could not be opened or read, and only calls are counted.
    counters: Option<Counters>,
    zero: Counts,
    latest: Counts,
    stretch: Counts,
    /// By name and by path.
    running: Vec<Running>,
    totals: Vec<RegionTotal>,
}

impl Meter {
    pub fn new(counters: Option<Counters>, zero: Counts) -> Self {
        let (latest, stretch) = (zero.clone(), zero.clone());
        Self { counters, zero, latest, stretch, running: Vec::new(), totals: Vec::new() }
    }

    /// Reads the counters, and gives what they have counted since the last time to the name that was innermost.
    ///
    /// Its callers are inlined too: after a system call, the CPU mispredicts the return from each open function.
    #[inline(always)]
    fn read(&mut self, innermost: Option<usize>) {
        let Some(counters) = &mut self.counters else { return };
        let Ok(now) = counters.read() else { return };
        if let Some(running) = innermost.and_then(|name| self.running.get_mut(name)) {
            self.stretch.copy_from(now);
            self.stretch.subtract(&self.latest);
            running.own.accumulate(&self.stretch);
        }
        self.latest.copy_from(now);
    }

    #[cold]
    fn make_room(&mut self, names: usize, paths: &[Path]) {
        let zero = || self.zero.clone();
        self.running.resize_with(names, || Running {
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
pub(super) struct Journal {
    by_text: FxHashMap<Arc<str>, usize>,
    names: Vec<Name>,
    /// By the path around it and its name.
    by_place: FxHashMap<(Option<u32>, usize), u32>,
    paths: Vec<Path>,
    /// The number and the name of each open visit, outermost first.
    open: Vec<(u64, usize)>,
    visits: u64,
    /// The time of each move, and the path that the thread had until then.
    history: VecDeque<(u64, Option<u32>)>,
    /// Nothing is known of the time before this.
    forgotten: u64,
    pub meter: Option<Meter>,
    /// The number of the [`Regions`](super::Regions) that the meter is for, or 0.
    pub session: u64,
}

impl Journal {
    /// Gives the number of the visit.
    #[inline(always)]
    pub fn enter(&mut self, text: &str, remember: bool) -> u64 {
        let name = self.by_text.get(text).copied().unwrap_or_else(|| self.add_name(text));
        let (innermost, around) = (self.innermost(), self.path());
        let is_first = self.names[name].depth == 0;
        if is_first {
            let known = self.by_place.get(&(around, name)).copied();
            self.names[name].path = known.unwrap_or_else(|| self.add_path(around, name));
        }
        self.names[name].depth += 1;
        self.visits += 1;
        self.open.push((self.visits, name));
        if remember {
            self.remember(around);
        }
        if let Some(meter) = &mut self.meter {
            if meter.totals.len() < self.paths.len() {
                meter.make_room(self.names.len(), &self.paths);
            }
            // Last, so that the region does not count our allocations.
            meter.read(innermost);
            let running = &mut meter.running[name];
            if is_first {
                (running.is_counted, running.calls) = (true, 0);
                running.start.copy_from(&meter.latest);
                running.own.close();
            }
            running.calls += 1;
        }
        self.visits
    }

    /// Visits may end in any order.
    #[inline(always)]
    pub fn leave(&mut self, visit: u64, remember: bool) {
        let (innermost, path) = (self.innermost(), self.path());
        if let Some(meter) = &mut self.meter {
            meter.read(innermost);
        }
        let Some(place) = self.open.iter().rposition(|&(open, _)| open == visit) else { return };
        let (_, index) = self.open.remove(place);
        if remember {
            self.remember(path);
        }
        let name = &mut self.names[index];
        name.depth -= 1;
        if let Some(Meter { running, totals, latest, stretch, .. }) = &mut self.meter
            && let Some(running) =
                running.get_mut(index).filter(|it| name.depth == 0 && it.is_counted)
        {
            stretch.copy_from(latest);
            stretch.subtract(&running.start);
            totals[name.path as usize].add(running.calls, stretch, &running.own);
        }
    }

    /// Leaves the regions whose guards were never dropped.
    pub fn leave_all(&mut self, remember: bool) {
        while let Some(&(visit, _)) = self.open.last() {
            self.leave(visit, remember);
        }
    }

    /// The totals of the visits that have ended, by path.
    pub fn totals(&self) -> impl Iterator<Item = &RegionTotal> {
        self.meter.iter().flat_map(|meter| &meter.totals).filter(|total| total.calls() > 0)
    }

    pub fn reset_totals(&mut self) {
        self.meter.iter_mut().flat_map(|meter| &mut meter.totals).for_each(RegionTotal::reset);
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

    fn remember(&mut self, until_now: Option<u32>) {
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
        self.names.push(Name { text, ..Name::default() });
        self.names.len() - 1
    }

    #[cold]
    fn add_path(&mut self, around: Option<u32>, name: usize) -> u32 {
        let (path, own) = (self.paths.len() as u32, self.names[name].text.clone());
        // No path has the number that stands for the others.
        let around =
            around.map(|around| if self.paths.len() < MOST_PATHS { around } else { u32::MAX });
        if let Some(&known) = self.by_place.get(&(around, name)) {
            return known;
        }
        let text = around.map_or_else(
            || own.clone(),
            |around| {
                let outer = self.paths.get(around as usize).map_or(OTHERS, |path| &path.text);
                format!("{outer}/{own}").into()
            },
        );
        self.paths.push(Path { text, name: own });
        self.by_place.insert((around, name), path);
        path
    }
}

/// The thread moved between regions faster than the recorder asked.
#[cfg(feature = "stacks")]
pub(super) struct Forgotten;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_without_end_take_bounded_memory() {
        let mut journal = Journal::default();
        let mut innermost_path = |outer: &str| {
            journal.enter(outer, false);
            journal.enter("parse", false);
            let path = journal.paths[journal.path().unwrap() as usize].text.clone();
            journal.leave_all(false);
            path
        };
        let paths: Vec<_> =
            (0..MOST_PATHS).map(|id| innermost_path(&format!("request {id}"))).collect();
        assert_eq!(
            [&*paths[0], &*paths[MOST_PATHS - 1]],
            ["request 0/parse", "[other regions]/parse"]
        );
        assert_eq!(journal.paths.len(), MOST_PATHS + 2);
    }
}
