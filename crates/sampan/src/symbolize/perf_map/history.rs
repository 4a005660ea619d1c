//! Which name the generated code at an address had at which time, by the lines of a perf map.
//!
//! A line has no time. We know only that it was written between two of our polls of the file, and that code may run a
//! little before its line is written. So where lines disagree, a name holds from the poll that found it until
//! shortly before the last poll that did not find its successor, and in between the address has no name.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use sampan_stack::space::{AddressSpace, Region};

const MILLISECOND: u64 = 1_000_000;
/// How far the reading of a map stays ahead of the samples, and so the longest that a line may come after its code.
pub(crate) const LOOKAHEAD_NS: u64 = 30 * MILLISECOND;
/// The end of a name's lifetime is in doubt, since the next code may have run before its line was written. The doubt
/// covers this fraction of the lifetime, within these bounds, or more for a runtime that has been seen to be slower.
const DOUBTED_PART: u64 = 25;
const DOUBTED_NS: [u64; 2] = [2 * MILLISECOND, 20 * MILLISECOND];
/// The memory that a range takes besides its name.
const RANGE_COST: u64 = 200;

/// When a line was written, on the clock of the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Written {
    pub after: u64,
    pub by: u64,
}

/// A name that has been replaced, with the time in which it was surely the latest line.
#[derive(Clone)]
struct Lifetime {
    name: Arc<str>,
    time: Range<u64>,
}

/// The latest line for a range of addresses.
#[derive(Clone)]
struct Slot {
    name: Arc<str>,
    written: Written,
    /// The range's first line was written after this time.
    first_named: u64,
    /// The earlier names that samples may still ask for. `None` if it never had another.
    past: Option<Arc<[Lifetime]>>,
}

/// Names that were given to `addresses` from the time `since` on, and can no longer be trusted.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Retraction {
    pub addresses: Range<u64>,
    pub since: u64,
}

/// What an address was called at one time. `name` is the same `Arc` for as long as one line holds.
pub(crate) struct Reused {
    pub addresses: Range<u64>,
    pub name: Option<Arc<str>>,
}

/// The names of one process's generated code. It reads no file and no clock.
#[derive(Default)]
pub(crate) struct PerfMapHistory {
    /// A region's `offset` is how far it starts into its function.
    slots: AddressSpace<Slot>,
    /// The ranges that have had several names. They are few, and each sample is checked against them.
    reused: AddressSpace<()>,
    /// The lines that may have been written after `now`.
    ahead: VecDeque<(Range<u64>, Arc<str>, Written)>,
    /// No sample older than this is still to come.
    now: u64,
    /// The longest that code was seen to run before its line was written, short of [`LOOKAHEAD_NS`].
    lag: u64,
    /// Addresses whose first line came later still. Nothing dates their other lines either.
    late: BTreeSet<u64>,
    /// Lines from this time on were not read.
    cut_at: Option<u64>,
    memory: u64,
}

impl PerfMapHistory {
    /// Takes the next line of the map.
    pub fn define(
        &mut self,
        addresses: Range<u64>,
        name: Arc<str>,
        written: Written,
        retractions: &mut Vec<Retraction>,
    ) {
        let old: Vec<_> = self.slots.overlapping(addresses.clone()).cloned().collect();
        if let [same] = &old[..]
            && (same.start..same.end) == addresses
            && same.content.name == name
        {
            return;
        }
        if written.by > self.now {
            self.ahead.push_back((addresses.clone(), name.clone(), written));
        }
        let slot = Slot { name, written, first_named: written.after, past: None };
        self.put(addresses.clone(), addresses.start, slot.clone());
        for old in old {
            let shared = old.start.max(addresses.start)..old.end.min(addresses.end);
            if old.content.name == slot.name {
                self.put(shared, addresses.start, old.content);
                continue;
            }
            let mut past = old.content.past.as_deref().unwrap_or_default().to_vec();
            // Two lines for one address in one poll may have waited in the runtime's buffer, for any length of time.
            if old.content.written == written
                && let Some(before) = past.pop_if(|before| before.time.end == written.after)
            {
                retractions
                    .push(Retraction { addresses: shared.clone(), since: before.time.start });
            }
            if self.is_late(shared.clone()) {
                retractions.push(Retraction { addresses: shared.clone(), since: 0 });
            }
            let time = old.content.written.by..written.after;
            past.push(Lifetime { name: old.content.name, time });
            past.retain(|lifetime| !lifetime.time.is_empty() && lifetime.time.end > self.now);
            let (first_named, past) = (old.content.first_named, Some(past.into()));
            let Range { start, end } = shared;
            self.reused.map(Region { start, end, offset: 0, content: () });
            self.put(shared, addresses.start, Slot { first_named, past, ..slot.clone() });
        }
    }

    /// Says that the lines written after `time` will not be read. Any of them may replace a name.
    pub fn cut(&mut self, time: u64) {
        self.cut_at.get_or_insert(time);
    }

    /// Says that no sample older than `now` is still to come.
    pub fn advance(&mut self, now: u64) {
        self.now = now;
        while self.ahead.pop_front_if(|(.., written)| written.by <= now).is_some() {}
    }

    /// Learns how late the runtime writes its lines, from code at `address` that ran at or before `time`. Says whether
    /// that was before its first line.
    pub fn note_run(&mut self, address: u64, time: u64) -> bool {
        let Some(region) = self.slots.find(address) else { return false };
        // The code may have begun to run well before it was sampled.
        let lag = region.content.first_named.saturating_sub(time).saturating_mul(3) / 2;
        if lag + DOUBTED_NS[0] > LOOKAHEAD_NS {
            self.late.insert(address);
        } else {
            self.lag = self.lag.max(lag);
        }
        lag > 0
    }

    /// Whether any line was written after `time`.
    pub fn has_lines_after(&self, time: u64) -> bool {
        self.ahead.back().is_some_and(|(.., written)| written.after > time)
    }

    /// Whether the name of any address depends on the time.
    pub fn depends_on_time(&self) -> bool {
        self.reused.generation() != 0 || self.cut_at.is_some()
    }

    /// A number that changes whenever a line is added or forgotten.
    pub fn generation(&self) -> u64 {
        self.slots.generation()
    }

    /// A number that changes whenever a line replaces a name.
    pub fn reuses(&self) -> u64 {
        self.reused.generation()
    }

    /// The time by which the latest line for `address` was written, if it has one.
    pub fn written_by(&self, address: u64) -> Option<u64> {
        Some(self.slots.find(address)?.content.written.by)
    }

    /// The start and the name of the function at `address`, if that is the only one that the map has there.
    pub fn only_name(&self, address: u64) -> Option<(u64, &str)> {
        let region = self.slots.find(address).filter(|_| self.cut_at.is_none())?;
        let start = region.start - region.offset;
        region.content.past.is_none().then_some((start, &region.content.name))
    }

    /// The functions that are the only ones at their addresses, within `addresses`.
    pub fn only_names(
        &self,
        addresses: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, &Arc<str>)> {
        let regions = self.slots.overlapping(addresses.clone());
        regions
            .filter(move |region| region.content.past.is_none() && region.start >= addresses.start)
            .map(|region| (region.start..region.end, &region.content.name))
    }

    /// What `address` was called at `time`, unless [`only_name`](Self::only_name) settles that. A name that has
    /// been replaced counts only if it was still the latest at `held_until`.
    pub fn reused_at(&self, address: u64, time: u64, held_until: u64) -> Option<Reused> {
        if self.cut_at.is_none() {
            self.reused.find(address)?;
        }
        let region = self.slots.find(address)?;
        let name = self.name_at(region, time, held_until).cloned();
        Some(Reused { addresses: region.start..region.end, name })
    }

    /// The names that a child has when it is forked at `time`.
    pub fn inherited_at(&self, time: u64) -> Self {
        let (slots, reused) = (self.slots.clone(), self.reused.clone());
        let cut_at = self.cut_at.map(|_| 0);
        let mut child = Self { slots, reused, cut_at, now: time, lag: self.lag, ..Self::default() };
        child.late.clone_from(&self.late);
        for (addresses, ..) in self.ahead.iter().filter(|(.., written)| written.by > time) {
            for region in self.slots.overlapping(addresses.clone()) {
                let slot = &region.content;
                // A runtime may fork right after it has written a line, so the window of a first line counts.
                let name = match slot.past {
                    None => Some(&slot.name).filter(|_| slot.written.after <= time),
                    Some(_) => self.name_at(region, time, time),
                };
                child.slots.unmap(region.start..region.end);
                child.reused.unmap(region.start..region.end);
                if let Some(name) = name.cloned() {
                    let written = Written { after: 0, by: time };
                    let slot = Slot { name, written, first_named: 0, past: None };
                    child.put(region.start..region.end, region.start - region.offset, slot);
                }
            }
        }
        child
    }

    /// Forgets the lines from before an `execve` at `time`.
    pub fn restart_at(&mut self, time: u64) {
        let old =
            std::mem::replace(self, Self { now: time, cut_at: self.cut_at, ..Self::default() });
        for (addresses, name, written) in old.ahead.into_iter().filter(|line| line.2.by > time) {
            self.define(addresses, name, written, &mut Vec::new());
        }
    }

    /// Forgets the code in `addresses`, which were found unmapped in a reading of `/proc` that began at `time`.
    pub fn forget(&mut self, addresses: Range<u64>, time: u64) {
        let is_gone = |region: &&Region<Slot>| region.content.written.by <= time;
        let gone = self.slots.overlapping(addresses.clone()).filter(is_gone);
        let gone =
            gone.map(|region| region.start.max(addresses.start)..region.end.min(addresses.end));
        for addresses in gone.collect::<Vec<_>>() {
            self.clear(addresses.clone());
            self.late.extract_if(addresses.clone(), |_| true).for_each(drop);
            if self.reused.overlapping(addresses.clone()).next().is_some() {
                self.reused.unmap(addresses);
            }
        }
    }

    /// About how many bytes the names take.
    pub fn memory(&self) -> u64 {
        self.memory
    }

    fn name_at<'a>(
        &self,
        region: &'a Region<Slot>,
        time: u64,
        held_until: u64,
    ) -> Option<&'a Arc<str>> {
        let slot = &region.content;
        if self.cut_at.is_some_and(|cut| time.saturating_add(LOOKAHEAD_NS) >= cut) {
            return None;
        }
        let Some(past) = &slot.past else { return Some(&slot.name) };
        if self.is_late(region.start..region.end) {
            return None;
        }
        if time >= slot.written.by {
            return Some(&slot.name);
        }
        let lifetime =
            past.iter().rfind(|it| it.time.contains(&time) && held_until < it.time.end)?;
        let [least, most] = DOUBTED_NS;
        let part = (lifetime.time.end - lifetime.time.start) / DOUBTED_PART;
        (lifetime.time.end - time > part.clamp(least, most).max(self.lag + least))
            .then_some(&lifetime.name)
    }

    fn is_late(&self, addresses: Range<u64>) -> bool {
        self.late.range(addresses).next().is_some()
    }

    fn put(&mut self, addresses: Range<u64>, function_start: u64, content: Slot) {
        self.clear(addresses.clone());
        self.memory += cost(&content);
        let Range { start, end } = addresses;
        self.slots.map(Region { start, end, offset: start - function_start, content });
    }

    fn clear(&mut self, addresses: Range<u64>) {
        for old in self.slots.overlapping(addresses.clone()) {
            let pieces_left =
                u64::from(old.start < addresses.start) + u64::from(old.end > addresses.end);
            self.memory =
                (self.memory + pieces_left * cost(&old.content)).saturating_sub(cost(&old.content));
        }
        self.slots.unmap(addresses);
    }
}

fn cost(slot: &Slot) -> u64 {
    RANGE_COST + slot.name.len() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = MILLISECOND;
    const CODE: Range<u64> = 0x100..0x110;

    /// Adds a line that was written between two times, in milliseconds.
    fn line(names: &mut PerfMapHistory, name: &str, after: u64, by: u64) -> Vec<Retraction> {
        let mut retractions = Vec::new();
        names.define(
            CODE,
            name.into(),
            Written { after: after * MS, by: by * MS },
            &mut retractions,
        );
        retractions
    }

    fn at(names: &PerfMapHistory, times: &[u64]) -> String {
        let name = |&time: &u64| match names.reused_at(CODE.start, time * MS, 0) {
            Some(reused) => reused.name.as_deref().unwrap_or("-").to_owned(),
            None => names.only_name(CODE.start).map_or("-", |(_, name)| name).to_owned(),
        };
        times.iter().map(name).collect()
    }

    #[test]
    fn between_two_lines_that_disagree_an_address_has_no_name() {
        let mut names = PerfMapHistory::default();
        line(&mut names, "a", 98, 100);
        line(&mut names, "a", 148, 150);
        assert_eq!(at(&names, &[0, 149, 1000]), "aaa");
        assert_eq!(line(&mut names, "b", 200, 202), []);
        assert_eq!(at(&names, &[99, 100, 195, 196, 201, 202]), "-aa--b");
        assert_eq!(names.only_name(CODE.start), None);
        assert_eq!(names.reused_at(CODE.start, 150 * MS, 200 * MS).unwrap().name, None);
    }

    #[test]
    fn a_line_changes_only_what_it_covers() {
        let mut names = PerfMapHistory::default();
        line(&mut names, "a", 0, 1);
        names.define(0x108..0x120, "b".into(), Written { after: MS, by: MS }, &mut Vec::new());
        let found = [0x107, 0x108, 0x110].map(|address| names.only_name(address));
        assert_eq!(found, [Some((0x100, "a")), None, Some((0x108, "b"))]);
    }

    #[test]
    fn a_runtime_that_writes_late_gets_a_wider_margin_and_then_no_trust() {
        let mut names = PerfMapHistory::default();
        line(&mut names, "a", 100, 102);
        names.note_run(CODE.start, 90 * MS);
        line(&mut names, "b", 200, 202);
        assert_eq!(at(&names, &[182, 183, 202]), "a-b");
        names.note_run(CODE.start, 50 * MS);
        assert_eq!(at(&names, &[150, 202]), "--");
        assert_eq!(line(&mut names, "c", 300, 302), [Retraction { addresses: CODE, since: 0 }]);
    }

    #[test]
    fn lines_that_come_in_a_burst_void_the_name_before_them() {
        let mut names = PerfMapHistory::default();
        line(&mut names, "a", 0, 2);
        line(&mut names, "b", 100, 102);
        line(&mut names, "c", 200, 202);
        let retracted = line(&mut names, "d", 200, 202);
        assert_eq!(retracted, [Retraction { addresses: CODE, since: 102 * MS }]);
        assert_eq!(at(&names, &[50, 150, 202]), "a-d");
    }

    #[test]
    fn a_child_keeps_the_names_of_its_fork_until_it_writes_its_own() {
        let mut parent = PerfMapHistory::default();
        line(&mut parent, "a", 10, 12);
        line(&mut parent, "b", 100, 102);
        let inherited = |time| at(&parent.inherited_at(time * MS), &[500]);
        assert_eq!([5, 50, 101, 150].map(inherited), ["-", "a", "-", "b"]);
        let mut child = parent.inherited_at(50 * MS);
        line(&mut child, "c", 300, 302);
        assert_eq!(at(&child, &[200, 301, 302]), "a-c");
    }

    #[test]
    fn exec_unmapping_and_a_cut_each_end_a_name() {
        let ends: [fn(&mut PerfMapHistory); 3] = [
            |names| names.restart_at(50 * MS),
            |names| names.forget(0..0x1000, 50 * MS),
            |names| names.cut(50 * MS),
        ];
        for end in ends {
            let mut names = PerfMapHistory::default();
            line(&mut names, "a", 10, 12);
            end(&mut names);
            assert_eq!(at(&names, &[60]), "-");
        }
    }

    #[test]
    fn an_address_that_is_reused_without_end_takes_level_memory() {
        let mut names = PerfMapHistory::default();
        for round in 0..1000 {
            names.advance(round * 10 * MS);
            line(&mut names, ["a", "b"][round as usize % 2], round * 10 + 30, round * 10 + 32);
        }
        let past = names.slots.find(CODE.start).unwrap().content.past.as_ref().unwrap();
        assert_eq!((names.memory(), past.len(), names.ahead.len()), (RANGE_COST + 1, 3, 4));
        names.forget(0..0x1000, u64::MAX);
        assert_eq!(names.memory(), 0);
    }
}
