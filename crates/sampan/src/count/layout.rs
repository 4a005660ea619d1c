//! Which of the events that are opened make up each count that was asked for.
//!
//! Counters add to *slots*: one for each event, or for all instances of an uncore PMU. On most machines each slot is a
//! count. On a hybrid CPU an event has a *variant* on each core type's PMU, and its count is the sum of their slots. Some
//! slots belong to events that sampan adds, and are part of no count.

use sampan_event::names::{Event, TopDown};

/// Where a count is found in [`Counts`](super::Counts).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CountPosition {
    pub count: usize,
    /// Its index among the [core types](super::Count::by_core_type) of that count, if it is only one of them.
    pub variant: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct SlotLayout {
    /// For each event, the slot that it adds to.
    pub slots: Vec<usize>,
    /// For each count, in the order asked for, the first event of each of its slots.
    pub counts: Vec<Vec<usize>>,
    /// For each event. One that was not asked for has none.
    pub positions: Vec<Option<CountPosition>>,
}

impl SlotLayout {
    /// Events that are appended change no position of the earlier ones.
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let events: Vec<&Event> = events.into_iter().collect();
        let (mut layout, mut firsts) = (Self::default(), Vec::<usize>::new());
        for (index, event) in events.iter().enumerate() {
            let named = || firsts.iter().rposition(|&first| events[first].name == event.name);
            let known = if event.part > 0 { named() } else { None };
            layout.slots.push(known.unwrap_or(firsts.len()));
            if known.is_none() {
                firsts.push(index);
                layout.place(&events, index);
            }
        }
        let mut of_slots = vec![None; firsts.len()];
        for (count, variants) in layout.counts.iter_mut().enumerate() {
            crate::stable_sort::by_key(variants, |&variant| &events[variant].core_type);
            for (place, &event) in variants.iter().enumerate() {
                let variant = events[event].whole.as_ref().map(|_| place);
                of_slots[layout.slots[event]] = Some(CountPosition { count, variant });
            }
        }
        layout.positions = layout.slots.iter().map(|&slot| of_slots[slot]).collect();
        layout
    }

    fn place(&mut self, events: &[&Event], index: usize) {
        let event = events[index];
        if event.top_down == Some(TopDown::AddedSlots) {
            return;
        }
        let is_variant = |&other: &usize| {
            let other = events[other];
            (&other.whole, other.generic) == (&event.whole, event.generic)
                && other.core_type != event.core_type
        };
        match self.counts.iter_mut().find(|it| event.whole.is_some() && it.iter().all(is_variant)) {
            Some(variants) => variants.push(index),
            None => {
                let place = self.counts.len().saturating_sub(event.overtaken_by);
                self.counts.insert(place, vec![index]);
            }
        }
    }
}
