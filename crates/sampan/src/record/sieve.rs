//! Decodes the kernel's records, decides which go on, and counts those that do not.

use std::sync::Arc;
use std::time::Duration;

use sampan_data::{Attr, Decoder, EventDesc, Lost, Record, Summary};

use super::backlog::Admission;
use super::coverage::CoverageWatch;
use super::intake::Intake;
use super::off_cpu::Sleepers;
use super::plan::Plan;
use super::rings::CpuRings;
use super::shared::{Message, Shared};
use super::switchboard::OpenEvent;
use crate::clock::now;

/// After this many late passes the drain is too slow, and has not just been kept waiting.
const BEHIND: u8 = 3;

/// The decoder for the events of a recording, and what their indexes mean.
pub(crate) struct Events {
    decoder: Decoder,
    /// The profile and the file know the events below this index. Helpers follow, then the sideband event,
    /// and last the jittered clock.
    shown: usize,
    sideband: usize,
}

impl Events {
    pub(crate) fn new(plan: &Plan, sideband: &Attr, open: &[OpenEvent]) -> Self {
        let clock = plan.variable_clock().map(|(_, attr)| attr);
        let attrs = plan.attrs().chain([sideband]).chain(&clock);
        let described: Vec<_> = attrs.map(|attr| EventDesc::new("", *attr, [])).collect();
        let mut events = Self {
            decoder: Decoder::new(&described),
            shown: plan.shown().len(),
            sideband: plan.events.len(),
        };
        events.know(open);
        events
    }

    /// The index under which samples of a jittered clock are decoded.
    pub(crate) fn jittered_clock(plan: &Plan) -> usize {
        plan.events.len() + 1
    }

    fn know(&mut self, open: &[OpenEvent]) {
        open.iter()
            .for_each(|open| self.decoder.add_id(open.event.unwrap_or(self.sideband), open.id));
    }
}

pub(crate) struct Sieve {
    pub(crate) intake: Intake,
    pub(crate) coverage: CoverageWatch,
    events: Events,
    sleepers: Option<Sleepers>,
    shared: Arc<Shared>,
    latest: u64,
    /// Rises with each late pass, and falls with each other.
    lateness: u8,
    lost: u64,
    lost_sideband: bool,
    /// Whether the latest context switch found no room, and whether any has.
    drops_switches: bool,
    dropped_switches: bool,
    troubles: Summary,
}

impl Sieve {
    pub(crate) fn new(
        events: Events,
        intake: Intake,
        coverage: CoverageWatch,
        sleepers: Option<Sleepers>,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            intake,
            coverage,
            events,
            sleepers,
            shared,
            latest: 0,
            lateness: 0,
            lost: 0,
            lost_sideband: false,
            drops_switches: false,
            dropped_switches: false,
            troubles: Summary::default(),
        }
    }

    pub(crate) fn know(&mut self, open: &[OpenEvent]) {
        self.events.know(open);
    }

    /// The time of the latest record so far.
    pub(crate) fn latest(&self) -> u64 {
        self.latest
    }

    /// How soon the rings must be drained again, if sooner than usual.
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.sleepers.as_ref()?.patience()
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.troubles.warnings.contains(&warning) {
            self.troubles.warnings.push(warning);
        }
    }

    pub(crate) fn sift(&mut self, bytes: &[u8]) {
        let room = self.room();
        self.events.decoder.limit_stack_copies(room.stack_limit());
        let Ok(mut record) = self.events.decoder.decode(bytes) else { return };
        if self.coverage.uses_up(&mut record) {
            return;
        }
        match (&record, &mut self.sleepers) {
            (Record::Lost(lost), _) if lost.stamp.event == self.events.sideband => {
                self.lost_sideband = true;
                return self.intake.note_loss();
            }
            (Record::Lost(lost), sleepers) => {
                self.lost += lost.count;
                sleepers.iter_mut().for_each(Sleepers::note_gap);
            }
            (Record::Switch(switch), Some(sleepers)) => sleepers.note(switch),
            (Record::Other(_), _) => return,
            _ => {}
        }
        self.admit(record, room);
    }

    /// Notes whether a ring was half full, and adds what no ring tells of sleeping threads.
    pub(crate) fn end_pass(&mut self, was_late: bool) {
        self.lateness = if was_late { self.lateness + 1 } else { self.lateness.saturating_sub(1) }
            .min(2 * BEHIND);
        let changes = self.shared.switchboard.take_changes();
        let Some(sleepers) = &mut self.sleepers else { return };
        let mut records = Vec::new();
        for (time, on) in changes {
            records.extend(sleepers.turn(time, on, &self.intake.processes()));
        }
        records.extend(sleepers.close_gap(|| self.intake.processes()));
        records.extend(sleepers.look());
        records.into_iter().for_each(|record| self.admit(record, self.room()));
        // Waits grow while all threads sleep and the rings are silent.
        self.latest = self.latest.max(now());
    }

    /// Adds the CPU time without samples that has been found. If it `is_urgent`, all of it goes into this batch.
    pub(crate) fn add_unsampled(&mut self, settled: u64, is_urgent: bool) {
        for mut unsampled in self.coverage.end_pass(&self.shared.switchboard, settled, is_urgent) {
            unsampled.time = unsampled.time.min(if is_urgent { settled } else { u64::MAX });
            unsampled.between = unsampled.between.map(|bound| bound.min(unsampled.time));
            self.admit(unsampled.into(), Admission::Whole);
        }
    }

    pub(crate) fn tend_clocks(&mut self, rings: &[CpuRings]) {
        self.coverage.tend_clocks(rings, &self.shared.switchboard, &mut self.events.decoder);
    }

    /// The kernel reports a loss only with its next write, so one at the very end must be asked for.
    pub(crate) fn count_last_losses(&mut self) {
        let mut unreported =
            Lost::new(self.shared.switchboard.totals().lost.saturating_sub(self.lost));
        unreported.stamp.time = Some(self.latest);
        if unreported.count > 0 {
            self.coverage.uses_up(&mut Record::Lost(unreported.clone()));
            self.intake.add(Record::Lost(unreported));
        }
    }

    pub(crate) fn batch(&mut self, settled: u64) -> Message {
        let mut troubles = Box::new(self.troubles.clone());
        self.coverage.summarise(&mut troubles);
        if self.lost_sideband {
            let warning = "The kernel dropped records of mappings and threads, so some frames may lack their names and callers.";
            troubles.warnings.push(warning.into());
        }
        if self.dropped_switches {
            let warning = "To keep up, the recorder dropped context switches, so some waits are missing; record fewer threads.";
            troubles.warnings.push(warning.into());
        }
        Message::Batch { arrivals: self.intake.take(), settled, troubles, drained_at: now() }
    }

    /// Copying stacks is most of the drain's work, so it too catches up by shortening them.
    fn room(&self) -> Admission {
        match self.shared.backlog.room() {
            Admission::Whole if self.lateness >= BEHIND => Admission::Shortened,
            room => room,
        }
    }

    fn admit(&mut self, mut record: Record, room: Admission) {
        self.latest = self.latest.max(record.time().unwrap_or(0));
        if let Record::Sample(sample) = &mut record {
            let admission = self.shared.backlog.admit(sample, room);
            self.coverage.note(sample, matches!(admission, Admission::Dropped));
            match admission {
                Admission::Whole => {}
                Admission::Shortened => self.troubles.stacks_shortened += 1,
                Admission::Dropped => return self.troubles.samples_shed += 1,
            }
        }
        if let Record::Switch(switch) = &mut record
            && switch.stamp.task.is_some()
        {
            let was_dropping =
                std::mem::replace(&mut self.drops_switches, !self.shared.backlog.admit_switch());
            if self.drops_switches {
                if was_dropping {
                    return;
                }
                // A switch of no thread ends all waits, whose true ends may be dropped next.
                switch.stamp.task = None;
                self.dropped_switches = true;
                self.sleepers.iter_mut().for_each(Sleepers::note_gap);
            }
        }
        if let Some(stamp) = record.stamp_mut().filter(|stamp| stamp.event >= self.events.shown) {
            stamp.event = 0;
        }
        self.intake.add(record);
    }
}
