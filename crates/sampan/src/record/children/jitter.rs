//! Samples a thread that starts children in a loop with a clock of its own, whose period varies.
//!
//! One iteration of such a loop takes about one sampling period, and drifts with the cost of `clone`, so it can lock
//! step with any fixed period. `PERF_EVENT_IOC_PERIOD` cannot reach the thread's inherited event. So the thread gets a
//! second event, and the samples of the first are dropped.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, Cpu, Decoder, Sample, Tid};
use sampan_event::{Descriptor, Scope};

use crate::capture::KernelCapture;
use crate::clock::now;
use crate::record::event_set::EventSet;
use crate::record::period;
use crate::record::rings::CpuRings;

/// Each takes a descriptor for each CPU.
const MOST_THREADS: usize = 8;
/// A period lasts for at least this many samples.
const SAMPLES: u64 = 16;

struct Clock {
    descriptor: Arc<Descriptor>,
    id: u64,
    /// The period before `changed_at`, and after it.
    periods: [u64; 2],
    changed_at: u64,
    samples: u64,
    /// `PERF_EVENT_IOC_PERIOD` restarts the timer, which loses half a period on average. The next [`SAMPLES`] samples
    /// share that time. Given to the first alone it would be biased, since the loop's records trigger the restart.
    carried: u64,
}

struct Thread {
    /// The samples of its inherited event are ignored from this time on.
    since: u64,
    clocks: FxHashMap<Cpu, Clock>,
}

pub(crate) struct JitteredClocks {
    attr: Attr,
    /// The index of the inherited event, and that by which the decoder knows these.
    event: usize,
    own_event: usize,
    bpf: Option<Arc<KernelCapture>>,
    threads: FxHashMap<Tid, Thread>,
}

impl JitteredClocks {
    /// `attr` is that of the inherited `event`, with a fixed period.
    pub(crate) fn new(
        attr: Attr,
        event: usize,
        own_event: usize,
        bpf: Option<Arc<KernelCapture>>,
    ) -> Self {
        let flags = (attr.flags | AttrFlags::DISABLED) - AttrFlags::CONTEXT_SWITCH;
        Self { attr: Attr { flags, ..attr }, event, own_event, bpf, threads: FxHashMap::default() }
    }

    /// Gives a thread its clocks. If that fails, it keeps to its inherited event.
    pub(crate) fn add(
        &mut self,
        tid: Tid,
        rings: &[CpuRings],
        event_set: &EventSet,
        decoder: &mut Decoder,
    ) {
        if self.threads.len() >= MOST_THREADS {
            return;
        }
        let open = |rings: &CpuRings| {
            let descriptor =
                Descriptor::open(&self.attr, Scope::Thread(tid, Some(rings.cpu)), None).ok()?;
            self.bpf.as_ref().inspect(|bpf| bpf.attach(&descriptor, &self.attr));
            let id =
                descriptor.redirect_to(&rings.samples.owner).and_then(|()| descriptor.id()).ok()?;
            let (descriptor, periods) = (Arc::new(descriptor), [self.attr.sample_period; 2]);
            let clock = Clock { descriptor, id, periods, changed_at: 0, samples: 0, carried: 0 };
            Some((rings.cpu, clock))
        };
        let Some(clocks) = rings.iter().map(open).collect::<Option<FxHashMap<_, _>>>() else {
            return;
        };
        for clock in clocks.values() {
            decoder.add_id(self.own_event, clock.id);
            event_set.add_follower(&clock.descriptor);
        }
        self.threads.insert(tid, Thread { since: now(), clocks });
    }

    /// Closes the clocks of a thread that has exited.
    pub(crate) fn remove(&mut self, tid: Tid, decoder: &mut Decoder) {
        let clocks = self.threads.remove(&tid).into_iter().flat_map(|it| it.clocks.into_values());
        clocks.for_each(|clock| decoder.remove_id(clock.id));
    }

    /// Says whether a sample counts. That of a jittered clock becomes one of the inherited event, with its true period.
    pub(crate) fn keeps(&mut self, sample: &mut Sample) -> bool {
        let (time, thread) = (sample.time.unwrap_or(0), self.threads.get_mut(&sample.tid));
        if sample.event != self.own_event {
            return sample.event != self.event || thread.is_none_or(|thread| time < thread.since);
        }
        sample.event = self.event;
        let Some(clock) = thread.zip(sample.cpu).and_then(|(it, cpu)| it.clocks.get_mut(&cpu))
        else {
            // The thread has called `execve`, and so has a new id.
            return false;
        };
        // The kernel reports multiples of the period that a clock was opened with: `hw.last_period` is not renewed.
        if sample.period.is_multiple_of(self.attr.sample_period) {
            let period = clock.periods[usize::from(time >= clock.changed_at)];
            sample.period = sample.period / self.attr.sample_period * period;
        }
        sample.period += if clock.samples < SAMPLES { clock.carried / SAMPLES } else { 0 };
        clock.samples += 1;
        true
    }

    /// Draws new periods where that is due.
    pub(crate) fn vary(&mut self) {
        let clocks = self.threads.values_mut().flat_map(|thread| thread.clocks.values_mut());
        for clock in clocks.filter(|clock| clock.samples >= SAMPLES) {
            let ([_, old], new) = (clock.periods, period::jittered(self.attr.sample_period));
            if clock.descriptor.set_period(new).is_ok() {
                (clock.periods, clock.changed_at) = ([old, new], now());
                (clock.samples, clock.carried) = (0, old / 2);
            }
        }
    }
}
