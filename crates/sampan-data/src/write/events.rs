//! Adjusts events so that perf 6.1 can tell their records apart and parse them.

use rustc_hash::FxHashSet;

use super::optimisers;
use crate::{AttrFlags, BranchSampleType, Error, EventDesc, ReadFormat, Result, SampleType};

/// perf 6.1 refuses a file with longer attributes.
pub(super) const ATTR_SIZE: usize = 128;

/// Each of the returned events has a name, and at least one id that no other has.
pub(super) fn for_file(events: &[EventDesc], for_optimisers: bool) -> Result<Vec<EventDesc>> {
    if events.is_empty() {
        return Err(Error::Unwritable("it has no event; describe at least one".into()));
    }
    let mut events = events.to_vec();
    let several = events.len() > 1;
    let mut taken = FxHashSet::from_iter([0]);
    for event in &mut events {
        event.ids.retain(|&id| taken.insert(id));
    }
    let mut spare_ids = (1..).filter(|id| !taken.contains(id));
    for event in &mut events {
        if event.ids.is_empty() {
            event.ids.extend(spare_ids.next());
        }
        if event.name.is_empty() {
            event.name = event.attr.generic_name();
        }
        let attr = &mut event.attr;
        if for_optimisers {
            optimisers::restrict(attr);
        }
        attr.flags |= AttrFlags::SAMPLE_ID_ALL;
        attr.flags -= AttrFlags::DEFER_CALLCHAIN | AttrFlags::DEFER_OUTPUT;
        attr.branch_sample_type -= BranchSampleType::COUNTERS;
        attr.sample_type &= SampleType::all() - SampleType::ID;
        attr.sample_type.set(SampleType::IDENTIFIER, several);
        if attr.sample_type.contains(SampleType::READ) {
            attr.read_format |= ReadFormat::ID;
        }
        (attr.config3, attr.config4, attr.aux_action) = (0, 0, 0);
    }
    Ok(events)
}
