//! The thread that empties the rings. It waits for nothing but the kernel.

pub(super) mod filter;
pub(super) mod load_shedding;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use sampan_data::{Cpu, warning};
use sampan_event::{Poller, Ring, Waker, first_readable};

use self::filter::RecordFilter;
use super::hotplug::Hotplug;
use super::rings::CpuRings;
use super::shared::{Message, Request, Shared};
use crate::{Error, Result};

/// How long records may wait in a ring that is slow to fill.
const TICK: Duration = Duration::from_millis(100);
/// How long they gather while the drain wakes often to poll sleeping threads.
const GATHERING: Duration = Duration::from_millis(8);

pub(crate) struct Drain {
    rings: Vec<CpuRings>,
    poller: Poller,
    filter: RecordFilter,
    hotplug: Hotplug,
    shared: Arc<Shared>,
}

impl Drain {
    pub(crate) fn new(
        rings: Vec<CpuRings>,
        filter: RecordFilter,
        hotplug: Hotplug,
        shared: Arc<Shared>,
        waker: &Waker,
    ) -> Result<Self> {
        let poller = Poller::new().map_err(cannot_wait)?;
        poller.add(waker, 0).map_err(cannot_wait)?;
        let mut drain = Self { rings: Vec::new(), poller, filter, hotplug, shared };
        drain.watch(rings)?;
        Ok(drain)
    }

    /// Drains until the recorder's end of `requests` is dropped.
    pub(super) fn run(
        mut self,
        waker: &Waker,
        requests: &Receiver<Request>,
        worker: &Sender<Message>,
    ) {
        sampan_event::thread::prefer_low_latency();
        // With timer slack, our wake-up to poll a thread would be merged with the one that ends its sleep.
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
        let mut handed_over = Instant::now();
        loop {
            waker.clear();
            let request = requests.try_recv();
            let idle = matches!(request, Err(TryRecvError::Empty));
            let finished = matches!(request, Err(TryRecvError::Disconnected));
            let mut watermark = self.pass();
            let patience = self.filter.captures.as_ref().and_then(|it| it.capture.patience());
            let timeout = self.filter.timeout().filter(|_| idle);
            if timeout.is_some()
                && handed_over.elapsed() < patience.map_or(GATHERING, |it| it.min(GATHERING))
            {
                first_readable(&[self.poller.as_fd()], timeout);
                continue;
            }
            handed_over = Instant::now();
            if !idle || patience.is_some() {
                watermark = self.pass();
            }
            if finished {
                self.filter.count_last_losses();
                watermark = u64::MAX;
            }
            self.filter.add_unsampled(watermark, !idle);
            let sent = worker.send(Message::Batch(self.filter.batch(watermark))).and_then(|()| {
                match request {
                    Ok(request) => worker.send(Message::Request(request)),
                    Err(TryRecvError::Disconnected) => worker.send(Message::Finish),
                    Err(TryRecvError::Empty) => Ok(()),
                }
            });
            if finished || sent.is_err() {
                return;
            }
            self.filter.tend_clocks(&self.rings);
            for cpu in self.hotplug.arrivals() {
                let outcome = match self.add_cpu(cpu) {
                    Ok(()) => "its first moments were not recorded".into(),
                    Err(error) => format!("was not recorded: {error}"),
                };
                self.filter.warn(warning!(LostData, "CPU {cpu} came online and {outcome}."));
            }
            let settling = self.filter.captures.as_ref().and_then(|it| it.capture.timeout());
            let tick = self
                .filter
                .coverage
                .timeout()
                .into_iter()
                .chain(settling)
                .chain(patience)
                .fold(TICK, Duration::min);
            if timeout.is_some() {
                first_readable(&[self.poller.as_fd()], self.filter.timeout());
            } else if idle && self.poller.wait(Some(tick)).is_err() {
                std::thread::sleep(TICK);
            }
        }
    }

    /// Empties every ring once, and gives the watermark: the time up to which no record is still to come. As with perf's
    /// `PERF_RECORD_FINISHED_ROUND`, whatever is older than a record of the pass before had reached its ring by now.
    fn pass(&mut self) -> u64 {
        let watermark = self.filter.latest();
        // Samples go first, so that the mappings that they depend on are sure to come in the same pass.
        let mut is_late = false;
        for CpuRings { cpu, samples, pending, .. } in &mut self.rings {
            self.filter.captures.iter_mut().for_each(|captures| captures.swap_pending(pending));
            is_late |= 2 * drain(&mut samples.ring, &mut self.filter) >= samples.ring.capacity();
            if let Some(captures) = &mut self.filter.captures {
                captures.swap_pending(pending);
                captures.mark_drained(*cpu);
            }
        }
        for (index, CpuRings { sideband, .. }) in self.rings.iter_mut().enumerate() {
            let drained = drain(&mut sideband.ring, &mut self.filter);
            self.filter.sideband.end_sideband_ring(index, drained, sideband.ring.capacity());
        }
        self.filter.end_pass(is_late);
        watermark
    }

    fn watch(&mut self, rings: Vec<CpuRings>) -> Result<()> {
        for ring in rings.iter().flat_map(|rings| [&rings.samples, &rings.sideband]) {
            self.poller.add(&ring.owner, 0).map_err(cannot_wait)?;
        }
        self.rings.extend(rings);
        Ok(())
    }

    /// Opens the events on a CPU that has come online.
    fn add_cpu(&mut self, cpu: Cpu) -> Result<()> {
        if self.rings.iter().all(|rings| rings.cpu != cpu) {
            self.watch(self.hotplug.map(cpu)?)?;
        }
        let Some(rings) = self.rings.iter().find(|rings| rings.cpu == cpu) else { return Ok(()) };
        let events = self.hotplug.open(rings)?;
        self.filter.add_events(&events);
        self.filter.connect_captures(rings);
        // Until now, no event reported the forks and mappings on that CPU.
        self.filter.sideband.distrust_all();
        let turned = self.shared.event_set.replace(cpu, events);
        turned.map_err(|error| Error::io("start sampling", error))
    }
}

/// Gives the records of `ring` to `filter`, and says how many bytes they had.
fn drain(ring: &mut Ring, filter: &mut RecordFilter) -> usize {
    let mut drained = 0;
    ring.drain(|bytes| {
        drained += bytes.len();
        filter.add_raw(bytes);
    });
    drained
}

fn cannot_wait(error: std::io::Error) -> Error {
    Error::io("wait for the rings", error)
}
