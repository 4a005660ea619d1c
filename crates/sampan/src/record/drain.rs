//! The thread that empties the rings. It waits for nothing but the kernel.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use sampan_data::Cpu;
use sampan_event::{Poller, Waker, first_readable};

use super::hotplug::Hotplug;
use super::rings::CpuRings;
use super::shared::{Message, Request, Shared};
use super::sieve::Sieve;
use crate::{Error, Result};

/// How long records may wait in a ring that is slow to fill.
const TICK: Duration = Duration::from_millis(100);
/// How long they gather while the drain wakes often to look at sleeping threads.
const GATHERING: Duration = Duration::from_millis(8);

pub(crate) struct Drain {
    rings: Vec<CpuRings>,
    poller: Poller,
    sieve: Sieve,
    hotplug: Hotplug,
    shared: Arc<Shared>,
}

impl Drain {
    pub(crate) fn new(
        rings: Vec<CpuRings>,
        sieve: Sieve,
        hotplug: Hotplug,
        shared: Arc<Shared>,
        waker: &Waker,
    ) -> Result<Self> {
        let poller = Poller::new()
            .and_then(|poller| poller.add(waker, 0).map(|()| poller))
            .map_err(cannot_wait)?;
        let mut drain = Self { rings: Vec::new(), poller, sieve, hotplug, shared };
        drain.watch(rings)?;
        Ok(drain)
    }

    /// Drains until the recorder's end of `requests` is dropped.
    pub(crate) fn run(
        mut self,
        waker: &Waker,
        requests: &Receiver<Request>,
        worker: &Sender<Message>,
    ) {
        sampan_event::thread::prefer_low_latency();
        // With slack, the timer for a look would fire together with one that ends a sleep.
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
        let mut handed_over = Instant::now();
        loop {
            waker.clear();
            let request = requests.try_recv();
            let idle = matches!(request, Err(TryRecvError::Empty));
            let finished = matches!(request, Err(TryRecvError::Disconnected));
            let mut settled = self.pass();
            let patience = self.sieve.patience().filter(|_| idle);
            if patience.is_some() && handed_over.elapsed() < GATHERING {
                first_readable(&[self.poller.as_fd()], patience);
                continue;
            }
            handed_over = Instant::now();
            if !idle {
                settled = self.pass();
            }
            if finished {
                self.sieve.count_last_losses();
                settled = u64::MAX;
            }
            self.sieve.add_unsampled(settled, !idle);
            let sent = worker.send(self.sieve.batch(settled)).and_then(|()| match request {
                Ok(request) => worker.send(Message::Request(request)),
                Err(TryRecvError::Disconnected) => worker.send(Message::Finish),
                Err(TryRecvError::Empty) => Ok(()),
            });
            if finished || sent.is_err() {
                return;
            }
            self.sieve.tend_clocks(&self.rings);
            for cpu in self.hotplug.arrivals() {
                let outcome = match self.welcome(cpu) {
                    Ok(()) => "its first moments were not recorded".into(),
                    Err(error) => format!("was not recorded: {error}"),
                };
                self.sieve.warn(format!("CPU {cpu} came online and {outcome}."));
            }
            let tick = self.sieve.coverage.patience().map_or(TICK, |sooner| sooner.min(TICK));
            if patience.is_some() {
                first_readable(&[self.poller.as_fd()], self.sieve.patience());
            } else if idle && self.poller.wait(Some(tick)).is_err() {
                std::thread::sleep(TICK);
            }
        }
    }

    /// Gives a time up to which no record is still to come: whatever is older than a record of the pass before had
    /// reached its ring when this one began.
    fn pass(&mut self) -> u64 {
        let settled = self.sieve.latest();
        // Samples go first, so that the mappings that they depend on are sure to come in the same pass.
        let mut is_late = false;
        for rings in &mut self.rings {
            let mut drained = 0;
            rings.samples.ring.drain(|bytes| {
                drained += bytes.len();
                self.sieve.sift(bytes);
            });
            is_late |= 2 * drained >= rings.samples.ring.capacity();
        }
        for (index, rings) in self.rings.iter_mut().enumerate() {
            let mut drained = 0;
            rings.sideband.ring.drain(|bytes| {
                drained += bytes.len();
                self.sieve.sift(bytes);
            });
            self.sieve.intake.end_sideband_ring(index, drained, rings.sideband.ring.capacity());
        }
        self.sieve.end_pass(is_late);
        settled
    }

    fn watch(&mut self, rings: Vec<CpuRings>) -> Result<()> {
        for ring in rings.iter().flat_map(|rings| [&rings.samples, &rings.sideband]) {
            self.poller.add(&ring.owner, 0).map_err(cannot_wait)?;
        }
        self.rings.extend(rings);
        Ok(())
    }

    fn welcome(&mut self, cpu: Cpu) -> Result<()> {
        if self.rings.iter().all(|rings| rings.cpu != cpu) {
            self.watch(self.hotplug.map(cpu)?)?;
        }
        let Some(rings) = self.rings.iter().find(|rings| rings.cpu == cpu) else { return Ok(()) };
        let events = self.hotplug.open(rings)?;
        self.sieve.know(&events);
        // Processes have started there, and mapped code, unseen.
        self.sieve.intake.distrust_all();
        self.shared
            .switchboard
            .replace(cpu, events)
            .map_err(|error| Error::io("start sampling", error))
    }
}

fn cannot_wait(error: std::io::Error) -> Error {
    Error::io("wait for the rings", error)
}
