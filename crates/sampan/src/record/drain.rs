//! The thread that empties the rings. It waits for nothing but the kernel.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::Duration;

use sampan_data::{Decoder, EventDesc, Lost, Record, Summary};
use sampan_event::{Poller, Waker};

use super::attach::{Attached, OpenEvent};
use super::backlog::Admission;
use super::intake::Intake;
use super::plan::Plan;
use super::rings::CpuRings;
use super::worker::{Message, Request, Shared};
use crate::{Error, Result};

/// How long records may wait in a ring that is slow to fill.
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Drain {
    rings: Vec<CpuRings>,
    events: Arc<[OpenEvent]>,
    poller: Poller,
    sieve: Sieve,
    intake: Intake,
    /// An event's running time is the target's CPU time, unless it watches whole CPUs and so runs while they idle.
    measures_cpu_time: bool,
    /// The first event, and its twins on other kinds of core.
    timed_events: Vec<usize>,
}

/// Decodes the kernel's records and decides which go on.
struct Sieve {
    decoder: Decoder,
    shared: Arc<Shared>,
    /// The sideband event's index for the decoder: one past the sampled events.
    sideband: usize,
    latest: u64,
    lost: u64,
    lost_sideband: u64,
    shed: u64,
    shortened: u64,
}

impl Drain {
    pub(crate) fn new(
        rings: Vec<CpuRings>,
        plan: &Plan,
        attached: &Attached,
        intake: Intake,
        shared: Arc<Shared>,
        waker: &Waker,
    ) -> Result<Self> {
        let watch = || {
            let poller = Poller::new()?;
            poller.add(waker, 0)?;
            let mut all = rings.iter().flat_map(|rings| [&rings.samples, &rings.sideband]);
            all.try_for_each(|ring| poller.add(&ring.owner, 0)).map(|()| poller)
        };
        let poller = watch().map_err(|error| Error::io("wait for the rings", error))?;
        let described: Vec<_> = plan
            .attrs()
            .chain([&attached.sideband])
            .map(|attr| EventDesc::new("", *attr, []))
            .collect();
        let (mut decoder, sideband) = (Decoder::new(&described), plan.events.len());
        for open in attached.events.iter() {
            decoder.add_id(open.event.unwrap_or(sideband), open.id);
        }
        let sieve = Sieve {
            decoder,
            shared,
            sideband,
            latest: 0,
            lost: 0,
            lost_sideband: 0,
            shed: 0,
            shortened: 0,
        };
        let (events, measures_cpu_time) = (attached.events.clone(), attached.follows_tasks);
        Ok(Self {
            rings,
            events,
            poller,
            sieve,
            intake,
            measures_cpu_time,
            timed_events: plan.covering_events(),
        })
    }

    /// Drains until the recorder's end of `requests` is dropped.
    pub(crate) fn run(
        mut self,
        waker: &Waker,
        requests: &Receiver<Request>,
        worker: &Sender<Message>,
    ) {
        sampan_event::thread::prefer_low_latency();
        loop {
            waker.clear();
            let request = requests.try_recv();
            let idle = matches!(request, Err(TryRecvError::Empty));
            // Whatever is older than a record of the pass before has reached its ring by now.
            let mut settled = self.sieve.latest;
            self.pass();
            if !idle {
                settled = self.sieve.latest;
                self.pass();
            }
            let finished = matches!(request, Err(TryRecvError::Disconnected));
            if finished {
                self.count_last_losses();
                settled = u64::MAX;
            }
            let batch =
                Message::Batch { arrivals: self.intake.take(), settled, shed: self.sieve.shed };
            let sent = worker.send(batch).and_then(|()| match request {
                Ok(request) => worker.send(Message::Request(self.summary(), request)),
                Err(TryRecvError::Disconnected) => worker.send(Message::Finish(self.summary())),
                Err(TryRecvError::Empty) => Ok(()),
            });
            if finished || sent.is_err() {
                return;
            }
            if idle && self.poller.wait(Some(TICK)).is_err() {
                std::thread::sleep(TICK);
            }
        }
    }

    /// Samples go first, so that the mappings that they depend on are sure to come in the same pass.
    fn pass(&mut self) {
        let Self { rings, sieve, intake, .. } = self;
        for rings in rings.iter_mut() {
            rings.samples.ring.drain(|bytes| sieve.sift(bytes, intake));
        }
        for rings in rings.iter_mut() {
            rings.sideband.ring.drain(|bytes| sieve.sift(bytes, intake));
        }
    }

    /// The kernel reports a loss only with its next write, so one at the very end must be asked for.
    fn count_last_losses(&mut self) {
        let lost: u64 = self
            .events
            .iter()
            .filter(|open| open.event.is_some())
            .map(|open| open.totals().lost)
            .sum();
        let unreported = lost.saturating_sub(self.sieve.lost);
        if unreported > 0 {
            let mut record = Lost::new(unreported);
            record.stamp.time = Some(self.sieve.latest);
            self.intake.add(Record::Lost(record));
        }
    }

    fn summary(&self) -> Summary {
        let timed = self
            .events
            .iter()
            .filter(|open| open.event.is_some_and(|event| self.timed_events.contains(&event)));
        let cpu_time: u64 = timed.map(|open| open.totals().time_running).sum();
        let mut summary = Summary::default();
        summary.cpu_time_ns = self.measures_cpu_time.then_some(cpu_time);
        (summary.samples_shed, summary.stacks_shortened) = (self.sieve.shed, self.sieve.shortened);
        if self.sieve.lost_sideband > 0 {
            summary.warnings.push(format!(
                "The kernel dropped {} records of mappings and threads, so some frames may lack their names or have wrong ones.",
                self.sieve.lost_sideband
            ));
        }
        summary
    }
}

impl Sieve {
    fn sift(&mut self, bytes: &[u8], intake: &mut Intake) {
        let Ok(mut record) = self.decoder.decode(bytes) else { return };
        self.latest = self.latest.max(record.time().unwrap_or(0));
        match &mut record {
            Record::Sample(sample) => match self.shared.backlog.admit(sample) {
                Admission::Whole => {}
                Admission::Shortened => self.shortened += 1,
                Admission::Dropped => return self.shed += 1,
            },
            Record::Lost(lost) if lost.stamp.event == self.sideband => {
                self.lost_sideband += lost.count;
                return intake.distrust_all();
            }
            Record::Lost(lost) => self.lost += lost.count,
            Record::Other(_) => return,
            _ => {}
        }
        // Further on, the sideband event does not exist.
        if let Some(stamp) = record.stamp_mut().filter(|stamp| stamp.event == self.sideband) {
            stamp.event = 0;
        }
        intake.add(record);
    }
}
