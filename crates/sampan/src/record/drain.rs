//! The thread that empties the rings. It waits for nothing but the kernel.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::Duration;

use sampan_data::Cpu;
use sampan_event::{Poller, Waker};

use super::hotplug::Hotplug;
use super::rings::CpuRings;
use super::shared::{Message, Request, Shared};
use super::sieve::Sieve;
use crate::{Error, Result};

/// How long records may wait in a ring that is slow to fill.
const TICK: Duration = Duration::from_millis(100);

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
        loop {
            waker.clear();
            let request = requests.try_recv();
            let idle = matches!(request, Err(TryRecvError::Empty));
            let finished = matches!(request, Err(TryRecvError::Disconnected));
            let mut settled = self.pass();
            if !idle {
                settled = self.pass();
            }
            if finished {
                self.sieve.count_last_losses();
                settled = u64::MAX;
            }
            let sent = worker.send(self.sieve.batch(settled)).and_then(|()| match request {
                Ok(request) => worker.send(Message::Request(request)),
                Err(TryRecvError::Disconnected) => worker.send(Message::Finish),
                Err(TryRecvError::Empty) => Ok(()),
            });
            if finished || sent.is_err() {
                return;
            }
            for cpu in self.hotplug.arrivals() {
                if let Err(error) = self.welcome(cpu) {
                    self.sieve
                        .warn(format!("CPU {cpu} came online and was not recorded: {error}."));
                }
            }
            if idle && self.poller.wait(Some(self.sieve.patience().unwrap_or(TICK))).is_err() {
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
