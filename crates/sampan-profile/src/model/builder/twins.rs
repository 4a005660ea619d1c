//! Makes one event of those that a hybrid CPU has once for each core type.

use std::mem;

use sampan_data::ThreadState;

use super::{NewSample, ProfileBuilder};
use crate::model::catalog::Event;
use crate::model::samples::Context;
use crate::model::twins::Twins;

impl ProfileBuilder {
    /// Tells which of the events are twins. It must describe them in the order of their creation.
    pub fn set_twins(&mut self, twins: Twins) {
        // Samples that were added refer to their core types by number.
        if twins.core_types.items().starts_with(self.twins.core_types.items()) {
            self.twins = twins;
        }
    }

    #[inline]
    pub(super) fn context(&self, sample: &NewSample) -> Context {
        Context {
            event: sample.event.0,
            thread: sample.thread.0,
            stack: sample.stack.0,
            label: sample.label.map(|label| label.0),
            core_type: self.twins.core_type_id(sample.event.index(), sample.cpu, sample.state),
            quality: sample.quality,
            state: sample.state,
            unsampled: false,
        }
    }

    /// The last step of building, after which no [`EventId`](super::EventId) is valid.
    pub(super) fn join_twins(&mut self) {
        let mut joined: Vec<Event> = Vec::new();
        let places = mem::take(&mut self.events).into_iter().enumerate().map(|(index, event)| {
            let place = self.twins.place(index).unwrap_or(joined.len());
            let time = event.time;
            if place == joined.len() {
                joined.push(match self.twins.joined.get(place) {
                    Some(it) => Event { name: it.name.clone(), parts: it.parts.clone(), ..event },
                    None => event,
                });
            } else {
                joined[place].add_time(time);
            }
            let core_type = self.twins.core_type_id(index, None, ThreadState::Running);
            let core_type = core_type.map(|id| &self.twins.core_types[id]);
            let mut parts = joined[place].parts.iter_mut();
            if let Some(part) = parts.find(|part| Some(&part.core_type) == core_type) {
                part.time = time;
            }
            place as u32
        });
        let places: Vec<_> = places.collect();
        for entry in &mut self.aggregate.entries {
            entry.context.event = places[entry.context.event as usize];
        }
        (self.events, self.catalog.core_types) = (joined, self.twins.core_types.clone());
    }
}
