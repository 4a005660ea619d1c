//! Decodes the kernel's records, decides which go on, and counts those that do not.

use std::sync::Arc;
use std::time::Duration;

use sampan_data::{Attr, Decoder, EventDesc, Lost, Record, Summary, Warning, warning};

use super::load_shedding::{Admission, is_switch_or_poll};
use crate::capture::KernelCapture;
use crate::clock::now;
use crate::pipeline::{Input, SidebandResolver};
use crate::record::capturing::CaptureDrain;
use crate::record::coverage::CoverageWatch;
use crate::record::event_set::OpenEvent;
use crate::record::off_cpu::SleeperPoller;
use crate::record::plan::Plan;
use crate::record::rings::CpuRings;
use crate::record::shared::{DrainedBatch, Shared};

/// After this many late passes the drain is too slow, and has not just been kept waiting.
const BEHIND: u8 = 3;

/// The decoder for the events of a recording, and what their indexes mean.
pub(crate) struct Events {
    decoder: Decoder,
    /// The profile and the file know the events below this index. Helpers follow, then the sideband event,
    /// the jittered clock, and last the output of BPF.
    shown: usize,
    sideband: usize,
}

impl Events {
    pub(crate) fn new(attrs: &[Attr], shown: usize, sideband: usize) -> Self {
        let described: Vec<_> = attrs.iter().map(|attr| EventDesc::new("", *attr, [])).collect();
        Self { decoder: Decoder::new(&described), shown, sideband }
    }

    pub(crate) fn of(plan: &Plan, sideband: &Attr, open: &[OpenEvent]) -> Self {
        let clock = plan.variable_clock().map_or(*sideband, |(_, attr)| attr);
        let attrs: Vec<_> =
            plan.attrs().copied().chain([*sideband, clock, KernelCapture::output_attr()]).collect();
        let mut events = Self::new(&attrs, plan.shown().len(), plan.events.len());
        events.add(open);
        events
    }

    /// The index under which samples of a jittered clock are decoded.
    pub(crate) fn jittered_clock(plan: &Plan) -> usize {
        plan.events.len() + 1
    }

    pub(crate) fn bpf_output(plan: &Plan) -> usize {
        plan.events.len() + 2
    }

    fn add(&mut self, open: &[OpenEvent]) {
        open.iter()
            .for_each(|open| self.decoder.add_id(open.event.unwrap_or(self.sideband), open.id));
    }
}

pub(crate) struct RecordFilter {
    pub(crate) sideband: SidebandResolver,
    pub(crate) coverage: CoverageWatch,
    pub(crate) captures: Option<CaptureDrain>,
    events: Events,
    poller: Option<SleeperPoller>,
    shared: Arc<Shared>,
    latest: u64,
    /// Rises with each late pass, and falls with each other.
    lateness: u8,
    lost: u64,
    lost_sideband: bool,
    /// Whether the latest context switch found no room, and whether any has.
    drops_switches: bool,
    dropped_switches: bool,
    drop_stats: Summary,
}

impl RecordFilter {
    pub(crate) fn new(
        events: Events,
        sideband: SidebandResolver,
        coverage: CoverageWatch,
        poller: Option<SleeperPoller>,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            sideband,
            coverage,
            captures: None,
            events,
            poller,
            shared,
            latest: 0,
            lateness: 0,
            lost: 0,
            lost_sideband: false,
            drops_switches: false,
            dropped_switches: false,
            drop_stats: Summary::default(),
        }
    }

    pub(crate) fn add_events(&mut self, open: &[OpenEvent]) {
        self.events.add(open);
    }

    pub(crate) fn connect_captures(&mut self, rings: &CpuRings) {
        let (event_set, decoder) = (&self.shared.event_set, &mut self.events.decoder);
        self.captures.iter_mut().for_each(|captures| captures.connect(rings, event_set, decoder));
    }

    /// Starts capturing in the processes that have been described since the last call.
    pub(crate) fn prepare_captures(&mut self) {
        if let Some(captures) = &self.captures {
            captures.observe(self.sideband.take_unseen(), now());
        }
    }

    /// The time of the latest record so far.
    pub(crate) fn latest(&self) -> u64 {
        self.latest
    }

    /// How soon the rings must be drained again, if sooner than usual.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.poller.as_ref()?.timeout()
    }

    pub(crate) fn warn(&mut self, warning: Warning) {
        warning.add_to(&mut self.drop_stats.warnings);
    }

    /// Takes the bytes of one record from a ring.
    pub(crate) fn add_raw(&mut self, bytes: &[u8]) {
        let room = self.room();
        self.events.decoder.limit_stack_copies(room.stack_limit());
        let Ok(mut record) = self.events.decoder.decode(bytes) else { return };
        if self.captures.as_mut().is_some_and(|it| it.uses_up(&mut record))
            || self.coverage.uses_up(&mut record)
        {
            return;
        }
        match (&record, &mut self.poller) {
            (Record::Lost(lost), _) if lost.stamp.event == self.events.sideband => {
                self.lost_sideband = true;
                return self.sideband.note_loss();
            }
            (Record::Lost(lost), poller) => {
                self.lost += lost.count;
                poller.iter_mut().for_each(SleeperPoller::note_gap);
            }
            (Record::Switch(switch), Some(poller)) => poller.note(switch),
            (Record::Other(_), _) => return,
            _ => {}
        }
        self.admit(Input::Record(record), room);
    }

    /// Notes whether a ring was half full, and polls sleeping threads if that is due.
    pub(crate) fn end_pass(&mut self, was_late: bool) {
        self.lateness = if was_late { self.lateness + 1 } else { self.lateness.saturating_sub(1) }
            .min(2 * BEHIND);
        self.prepare_captures();
        for mut sample in
            self.captures.as_ref().map_or(Vec::new(), |it| it.capture.take_triggered())
        {
            // Its stack is all in its capture, so it is kept whole or counts as missed.
            if self.room() != Admission::Whole {
                (sample.user_regs, sample.user_stack, sample.details) = Default::default();
            }
            self.shared.backlog.admit(&mut sample, Admission::Whole);
            self.sideband.add(Input::Record(sample.into()));
        }
        let changes = self.shared.event_set.take_changes();
        let Some(poller) = &mut self.poller else { return };
        let mut inputs = Vec::new();
        for (time, on) in changes {
            inputs.extend(poller.turn(time, on, &self.sideband.processes()));
        }
        inputs.extend(poller.close_gap(|| self.sideband.processes()));
        inputs.extend(poller.poll());
        inputs.into_iter().for_each(|input| self.admit(input, self.room()));
        // The watermark must advance even if all threads sleep and the rings are empty, since their waits grow.
        self.latest = self.latest.max(now());
    }

    /// Adds the CPU time without samples that has been found. If it `is_urgent`, all of it goes into this batch.
    pub(crate) fn add_unsampled(&mut self, watermark: u64, is_urgent: bool) {
        for mut unsampled in self.coverage.end_pass(&self.shared.event_set, watermark, is_urgent) {
            unsampled.time = unsampled.time.min(if is_urgent { watermark } else { u64::MAX });
            unsampled.between = unsampled.between.map(|bound| bound.min(unsampled.time));
            self.admit(Input::Record(unsampled.into()), Admission::Whole);
        }
    }

    pub(crate) fn tend_clocks(&mut self, rings: &[CpuRings]) {
        self.coverage.tend_clocks(rings, &self.shared.event_set, &mut self.events.decoder);
    }

    /// The kernel writes `PERF_RECORD_LOST` only before its next record, so the last loss is read by `PERF_FORMAT_LOST`.
    pub(crate) fn count_last_losses(&mut self) {
        let mut unreported =
            Lost::new(self.shared.event_set.totals().lost.saturating_sub(self.lost));
        unreported.stamp.time = Some(self.latest);
        if unreported.count > 0 {
            self.coverage.uses_up(&mut Record::Lost(unreported.clone()));
            self.sideband.add(Input::Record(Record::Lost(unreported)));
        }
    }

    pub(crate) fn batch(&mut self, watermark: u64) -> DrainedBatch {
        let mut drop_stats = Box::new(self.drop_stats.clone());
        self.coverage.summarise(&mut drop_stats);
        if self.lost_sideband {
            let text = "The kernel dropped records of mappings and threads, so some frames may lack their names and callers.";
            drop_stats.warnings.push(warning!(MissingNames, "{text}"));
        }
        if self.dropped_switches {
            let text = "To keep up, the recorder dropped context switches, so some waits are missing; record fewer threads.";
            drop_stats.warnings.push(warning!(LostData, "{text}"));
        }
        self.sideband.complete();
        self.prepare_captures();
        DrainedBatch { inputs: self.sideband.take(), watermark, drop_stats, drained_at: now() }
    }

    /// Copying stacks is most of the drain's work, so it too catches up by shortening them.
    fn room(&self) -> Admission {
        match self.shared.backlog.room() {
            Admission::Whole if self.lateness >= BEHIND => Admission::Shortened,
            room => room,
        }
    }

    fn admit(&mut self, mut input: Input, room: Admission) {
        let time = input.time();
        self.latest = self.latest.max(time);
        let is_from_ring = matches!(input, Input::Record(_));
        if let Some(sample) = input.sample() {
            let admission = self.shared.backlog.admit(sample, room);
            if is_from_ring {
                self.coverage.note(sample, admission == Admission::Dropped);
            }
            match admission {
                Admission::Whole => {}
                Admission::Shortened => self.drop_stats.stacks_shortened += 1,
                Admission::Dropped => return self.drop_stats.samples_shed += 1,
            }
        }
        if is_switch_or_poll(&input) {
            let has_room = self.shared.backlog.admit_switch();
            match (has_room, std::mem::replace(&mut self.drops_switches, !has_room)) {
                (true, _) => {}
                (false, true) => return,
                (false, false) => {
                    input = Input::SwitchGap { time };
                    self.dropped_switches = true;
                    self.poller.iter_mut().for_each(SleeperPoller::note_gap);
                }
            }
        }
        // In a file, sideband records belong to the first event, since it has no dummy event to carry them.
        if let Input::Record(record) = &mut input
            && let Some(stamp) = record.stamp_mut().filter(|stamp| stamp.event >= self.events.shown)
        {
            stamp.event = 0;
        }
        self.sideband.add(input);
    }
}
