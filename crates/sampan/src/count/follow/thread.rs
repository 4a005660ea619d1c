//! What is known of one thread's counts, from each of the places that tell of them.

use std::ffi::OsString;

use sampan_data::{Pid, Tid};

use super::trace::Trace;
use crate::Result;
use crate::count::counts::{Coverage, Tally};
use crate::count::plan::Clue;
use crate::count::site::Site;
use crate::count::{Count, Counts};

pub(super) struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub name: OsString,
    pub family: usize,
    pub is_root: bool,
    /// When we heard that it started.
    pub started: u64,
    pub exited: bool,
    /// When it exited, if it has.
    pub ended: u64,
    /// Its own counters, until it exits.
    pub alone: Option<Site>,
    /// What they last read.
    pub seen: Counts,
    /// What its inherited counters had at its exit, and how many of them are still to report.
    pub finals: Vec<Tally>,
    pub awaited: usize,
    /// Whether they may be those of a later thread with its id, whose start was lost.
    pub finals_in_doubt: bool,
    /// In place of those, on a kernel that has no final counts.
    pub trace: Option<Trace>,
    /// Whether it lived at the last reset, so that its final counts reach back too far.
    pub predates_reset: bool,
}

/// How to take the traces at one reading.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub time: u64,
    pub traces_are_whole: bool,
}

impl Thread {
    pub fn look(&mut self) -> Result<()> {
        let Some(site) = &mut self.alone else { return Ok(()) };
        self.seen.close();
        site.add_to(&mut self.seen.slots)
    }

    pub fn end(&mut self, time: u64) {
        // If this fails, the figure stays as it last was, and provisional.
        let _ = self.look();
        self.trace.iter_mut().for_each(|trace| trace.switch_out(time));
        (self.exited, self.ended, self.alone) = (true, time, None);
    }

    /// Whether it has exited, and the kernel has yet to say what it counted.
    pub fn owes_final_counts(&self) -> bool {
        self.exited && !self.is_root && self.awaited > 0 && self.trace.is_none()
    }

    /// Its figure, as far as it can be told without the family's sum.
    pub fn own(&self, slot: usize, moment: Moment) -> (Tally, Coverage) {
        let Count { tally, coverage, .. } = self.seen[slot];
        let settled = !self.is_root && self.awaited == 0;
        let reach_back = self.predates_reset && self.finals[slot].raw > 0;
        match (coverage, self.traced(slot, moment)) {
            (Coverage::Whole, _) if self.is_root || self.predates_reset => (tally, Coverage::Whole),
            // Each can miss something, so the larger is the nearer.
            (Coverage::Whole, Some((traced, coverage))) if tally.raw > traced.raw => {
                (tally, coverage)
            }
            (_, Some(traced)) => traced,
            _ if settled && (reach_back || self.finals_in_doubt) => {
                (self.finals[slot], Coverage::Approximate)
            }
            _ if settled => (self.finals[slot], Coverage::Whole),
            (Coverage::Whole, _) => (tally, Coverage::Approximate),
            _ => (Tally::default(), Coverage::Unknown),
        }
    }

    fn traced(&self, slot: usize, moment: Moment) -> Option<(Tally, Coverage)> {
        let (trace, clue) = (self.trace.as_ref()?, self.seen[slot].label.clue?);
        let is_whole = moment.traces_are_whole && (clue == Clue::Samples || self.exited);
        let tally = trace.tally(slot, clue, moment.time);
        match clue {
            // A root was running before its first record.
            Clue::Switches if self.is_root => None,
            _ if is_whole => Some((tally, Coverage::Whole)),
            _ => Some((tally, Coverage::Approximate)),
        }
    }
}
