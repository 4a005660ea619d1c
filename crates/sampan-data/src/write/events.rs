//! Adjusts events so that perf 6.1 can tell their records apart and parse them.

use rustc_hash::FxHashSet;

use super::optimisers;
use crate::{
    Attr, AttrFlags, BranchSampleType, Error, EventDesc, Metadata, ReadFormat, Result, SampleType,
    TracepointFormat,
};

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

/// perf refuses a tracepoint without a format, so each gets at least one that has no fields.
pub(super) fn add_missing_formats(events: &[EventDesc], metadata: &mut Metadata) {
    for EventDesc { name, attr, .. } in events {
        if attr.kind == Attr::TYPE_TRACEPOINT && metadata.tracepoint(attr).is_none() {
            let word = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let (system, name) = name.split_once(':').unwrap_or(("unknown", name));
            let text = format!(
                "name: {}\nID: {}\nformat:\n\
                 \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\n\
                 print fmt: \"\"\n",
                word(name),
                attr.config
            );
            metadata.tracepoints.extend(TracepointFormat::parse(&word(system), &text));
        }
    }
}
