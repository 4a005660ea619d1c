//! Adds samples, and what the other records say of the recording, to the profile.

use rustc_hash::FxHashMap;
use sampan_data::{
    Attr, AttrFlags, CoreType, CpuMode, EventDesc, Metadata, Record, Sample, Unsampled,
};
use sampan_profile::{EventId, HybridEvents, LabelId, NewSample, ProfileBuilder};

use super::callchain::{FrameAddress, branch_addresses, frame_addresses};
use super::metadata;
use super::processes::ProcessTable;

pub(super) struct ProfileAggregator {
    pub(super) builder: ProfileBuilder,
    events: Vec<Event>,
    core_types: Vec<CoreType>,
    labels: FxHashMap<u32, LabelId>,
    /// A buffer for the sample in hand.
    frames: Vec<FrameAddress>,
}

struct Event {
    id: EventId,
    /// Whether it is a hardware counter with `exclude_kernel`.
    counts_user_only: bool,
}

impl ProfileAggregator {
    pub(super) fn new(metadata: &Metadata, keep_samples: bool) -> Self {
        let mut builder =
            if keep_samples { ProfileBuilder::with_sample_table() } else { ProfileBuilder::new() };
        builder.set_dispatch(sampan_runtimes::is_dispatch);
        let (events, labels, frames) = Default::default();
        Self { builder, events, core_types: metadata.core_types.clone(), labels, frames }
    }

    pub(super) fn set_events(&mut self, events: &[EventDesc]) {
        self.builder.set_hybrid_events(HybridEvents::new(events, &self.core_types));
        for EventDesc { name, attr, .. } in events.iter().skip(self.events.len()) {
            let software = [Attr::TYPE_SOFTWARE, Attr::TYPE_TRACEPOINT, Attr::TYPE_BREAKPOINT];
            let is_hardware = !software.contains(&attr.kind);
            self.events.push(Event {
                id: self.builder.distinct_event(name, metadata::unit(attr)),
                counts_user_only: is_hardware && attr.flags.contains(AttrFlags::EXCLUDE_KERNEL),
            });
        }
    }

    /// Takes a record that the process table has seen.
    #[inline]
    pub(super) fn add(&mut self, record: &Record, processes: &mut ProcessTable) {
        let builder = &mut self.builder;
        match record {
            Record::Sample(sample) => self.add_sample(sample, processes),
            Record::Unsampled(unsampled) => self.add_unsampled(unsampled, processes),
            Record::Mmap(mmap) => {
                builder.facts_mut().mmaps += 1;
                // Even a binary without samples helps to tell a program's name from its arguments.
                if let Some(region) = processes.region(mmap.pid, mmap.start).cloned() {
                    processes.modules.register(&region.content, builder);
                }
            }
            Record::Comm(_) => builder.facts_mut().comms += 1,
            // Without a time, it is perf's closing total of losses that it has already reported.
            Record::LostSamples(lost) if lost.stamp.time.unwrap_or(0) == 0 => {}
            Record::Lost(lost) | Record::LostSamples(lost) => {
                builder.facts_mut().lost = builder.facts().lost.saturating_add(lost.count);
            }
            Record::Throttle(_) => builder.facts_mut().throttled += 1,
            Record::Label(label) => _ = self.labels.insert(label.id, builder.label(&label.text)),
            Record::Names(names) => processes.modules.set_names(names, builder),
            Record::Summary(summary) => {
                let events = self.events.iter().map(|event| event.id);
                builder.set_event_times(events.zip(summary.event_times.iter().copied()));
                metadata::summarise(builder, summary);
            }
            _ => {}
        }
    }

    fn add_unsampled(&mut self, unsampled: &Unsampled, processes: &mut ProcessTable) {
        let (&Unsampled { pid, tid, .. }, builder) = (unsampled, &mut self.builder);
        let Some(event) = self.events.get(unsampled.event) else {
            return builder.facts_mut().skipped += 1;
        };
        let thread = if processes.tasks.knows(pid, tid) {
            let (process, thread) = processes.tasks.thread(pid, tid);
            thread.id(tid, process, builder)
        } else {
            builder.thread(pid, tid, "", "")
        };
        builder.add_unsampled(event.id, thread, unsampled);
    }

    fn add_sample(&mut self, sample: &Sample, processes: &mut ProcessTable) {
        let (builder, is_live) = (&mut self.builder, processes.is_live());
        let Some(event) = self.events.get(sample.event) else {
            return builder.facts_mut().skipped += 1;
        };
        let ProcessTable { tasks, kernel, modules, .. } = processes;
        let (process, thread) = tasks.thread(sample.pid, sample.tid);
        let code = kernel.beside(&process.space);
        let mut intern = |frame, builder: &mut ProfileBuilder| {
            let (module, offset) = code.find(frame);
            modules.intern(module, offset, builder)
        };
        frame_addresses(sample, &mut self.frames);
        // The interrupt may come after the thread has entered the kernel, where the event does not count.
        let first_user = || self.frames.iter().position(|frame| frame.0 == CpuMode::User);
        let skid = event.counts_user_only.then(first_user).flatten().unwrap_or(0);
        let (skid, frames) = self.frames.split_at(skid);
        let stack =
            thread.recent.intern((sample, frames), code.generations(), builder, &mut intern);
        // A recording stores the names of those frames, and of its branches, too.
        if is_live {
            let others = skid.iter().copied().chain(branch_addresses(sample));
            others.for_each(|frame| _ = intern(frame, builder));
        }
        let thread = thread.id(sample.tid, process, builder);
        builder.facts_mut().branch_entries += sample.branches().len() as u64;
        builder.add(NewSample {
            time: sample.time.unwrap_or(0),
            thread,
            cpu: sample.cpu,
            event: event.id,
            period: sample.period,
            stack,
            quality: sample.quality,
            label: sample.label.and_then(|id| self.labels.get(&id).copied()),
            state: sample.state,
        });
    }
}
