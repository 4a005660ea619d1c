//! The rings into which overflows come as samples. Draining does not allocate, so a signal handler can do it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use sampan_data::record_kind::THROTTLE;
use sampan_event::{Descriptor, RecordView, Ring};

use super::group::OverflowGroup;
use super::sample::OverflowSample;
use super::setup::NotifierSetup;
use crate::Result;
use crate::attach::sideband;

/// The ring of one thread or one CPU. A thread on a hybrid CPU has a kernel ring for each of its groups.
pub(super) struct OverflowRing {
    rings: Vec<Ring>,
    /// By `PERF_SAMPLE_IDENTIFIER`: the group of each event that writes here, and its index in it.
    sources: FxHashMap<u64, (Arc<OverflowGroup>, usize)>,
    setup: Arc<NotifierSetup>,
}

impl OverflowRing {
    pub fn map<'a>(
        owners: impl IntoIterator<Item = &'a Descriptor>,
        setup: &Arc<NotifierSetup>,
    ) -> Result<Self> {
        let mut rings = Vec::new();
        for owner in owners {
            let mut ring =
                Ring::map_up_to("notify", owner, setup.ring_size, 2 * setup.sample_size)?;
            ring.expect_records_of(setup.sample_size);
            rings.push(ring);
        }
        Ok(Self { rings, sources: FxHashMap::default(), setup: setup.clone() })
    }

    /// The bytes in the smallest of its kernel rings.
    pub fn capacity(&self) -> usize {
        self.rings.iter().map(Ring::capacity).min().unwrap_or(0)
    }

    /// Has `group` write to the ring that is mapped on `owner`, which may be one of the group's own events.
    pub fn connect(&mut self, group: &Arc<OverflowGroup>, owner: &Descriptor) -> Result<()> {
        for (index, member) in group.members.iter().enumerate() {
            self.sources
                .insert(sideband::connect(&member.descriptor, owner)?, (group.clone(), index));
        }
        Ok(())
    }

    pub fn disconnect_all(&mut self) {
        self.sources.clear();
    }

    /// Gives `visit` each overflow of this process that its member was armed for.
    pub fn drain(&mut self, mut visit: impl FnMut(&OverflowSample<'_>)) {
        let Self { rings, sources, setup } = self;
        let mut take = |bytes: &[u8]| {
            let record = RecordView(bytes);
            if let Some(lost) = record.lost() {
                setup.stats.reported_lost.fetch_add(lost, Relaxed);
            } else if record.kind() == THROTTLE {
                setup.stats.throttled.fetch_add(1, Relaxed);
            } else if let Some(sample) = record.sample(&setup.common)
                // Without attr.inherit_thread (Linux 5.13), child processes inherit the events too.
                && sample.pid == setup.pid
                && let Some((group, member)) = sources.get(&sample.id)
                && let Some(is_last) = group.use_arming(*member, sample.time)
            {
                visit(&OverflowSample { group, member: *member, is_last, record, sample });
            }
        };
        rings.iter_mut().for_each(|ring| ring.drain(&mut take));
    }
}
