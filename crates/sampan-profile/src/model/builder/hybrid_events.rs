//! Makes one event of those that a hybrid CPU has once for each core type.

use std::mem;

use sampan_data::ThreadState;

use super::{NewSample, ProfileBuilder};
use crate::model::catalog::Event;
use crate::model::hybrid_events::HybridEvents;
use crate::model::samples::Context;

impl ProfileBuilder {
    /// Says which events to join. `hybrid` must list the events in the order of their creation.
    pub fn set_hybrid_events(&mut self, hybrid: HybridEvents) {
        // Samples that were added refer to their core types by number.
        if hybrid.core_types.items().starts_with(self.hybrid.core_types.items()) {
            self.hybrid = hybrid;
        }
    }

    #[inline]
    pub(super) fn context(&self, sample: &NewSample) -> Context {
        Context {
            event: sample.event.0,
            thread: sample.thread.0,
            stack: sample.stack.0,
            label: sample.label.map(|label| label.0),
            core_type: self.hybrid.core_type_id(sample.event.index(), sample.cpu, sample.state),
            quality: sample.quality,
            state: sample.state,
            unsampled: false,
        }
    }

    /// The last step of building, after which no [`EventId`](super::EventId) is valid.
    pub(super) fn join_hybrid_events(&mut self) {
        let mut joined: Vec<Event> = Vec::new();
        let indices = mem::take(&mut self.events).into_iter().enumerate().map(|(index, event)| {
            let at = self.hybrid.joined_index(index).unwrap_or(joined.len());
            let time = event.time;
            if at == joined.len() {
                joined.push(match self.hybrid.joined.get(at) {
                    Some(it) => Event { name: it.name.clone(), parts: it.parts.clone(), ..event },
                    None => event,
                });
            } else {
                joined[at].add_time(time);
            }
            let core_type = self.hybrid.core_type_id(index, None, ThreadState::Running);
            let core_type = core_type.map(|id| &self.hybrid.core_types[id]);
            let mut parts = joined[at].parts.iter_mut();
            if let Some(part) = parts.find(|part| Some(&part.core_type) == core_type) {
                part.time = time;
            }
            at as u32
        });
        let indices: Vec<_> = indices.collect();
        for entry in &mut self.aggregate.entries {
            entry.context.event = indices[entry.context.event as usize];
        }
        (self.events, self.catalog.core_types) = (joined, self.hybrid.core_types.clone());
    }
}
