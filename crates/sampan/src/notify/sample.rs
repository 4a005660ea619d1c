//! One overflow's `PERF_RECORD_SAMPLE`, while it lies in its ring.

use std::sync::Arc;

use sampan_event::{RecordView, SampleView};

use super::group::OverflowGroup;

pub(super) struct OverflowSample<'a> {
    pub group: &'a Arc<OverflowGroup>,
    /// The index in the group of the event that overflowed.
    pub member: usize,
    /// Whether this overflow used up the member's arming.
    pub is_last: bool,
    pub record: RecordView<'a>,
    pub sample: SampleView<'a>,
}
