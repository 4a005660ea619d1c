//! The stage that turns a sample with the totals of its group (`PERF_SAMPLE_READ`) into a sample for each member.

use rustc_hash::FxHashMap;
use sampan_data::{AttrFlags, EventDesc, Record, Sample, Tid};

use crate::pipeline::{Input, Stage};

/// The kernel's totals of a group fit in 16 KB. A sample that claims more members is not split.
const MOST_MEMBERS: usize = 1024;

/// How many records this one may become.
#[inline]
pub(super) fn copies(record: &Record) -> usize {
    let Record::Sample(Sample { details: Some(details), .. }) = record else { return 1 };
    details.read.as_ref().map_or(1, |read| read.values.len().max(1))
}

#[derive(Default)]
pub(super) struct GroupSplitter {
    /// By event, whether it has `attr.inherit`.
    is_inherited: Vec<bool>,
    /// The last total of each counter. The copies of an inherited counter share its id, and each has its own total.
    totals: FxHashMap<(u64, Option<Tid>), u64>,
}

impl Stage for GroupSplitter {
    fn set_events(&mut self, events: &[EventDesc]) {
        self.is_inherited =
            events.iter().map(|it| it.attr.flags.contains(AttrFlags::INHERIT)).collect();
    }

    fn process(&mut self, input: &mut Input, made: &mut Vec<Record>) {
        let Some(sample) = input.sample() else { return };
        let Some(shares) = self.shares(sample) else { return };
        for share in shares {
            let mut copy = sample.clone();
            (copy.event, copy.period) = share;
            made.push(copy.into());
        }
        *input = Input::Consumed;
    }
}

impl GroupSplitter {
    /// The members that have counted since their last sample, with how much. `None` if the sample has no totals.
    fn shares(&mut self, sample: &Sample) -> Option<Vec<(usize, u64)>> {
        let values = &sample.details.as_ref()?.read.as_ref()?.values;
        let is_inherited = *self.is_inherited.get(sample.event)?;
        values.first().filter(|_| values.len() <= MOST_MEMBERS)?.event?;
        let shares = values.iter().filter_map(|counter| {
            let key = (counter.id?, is_inherited.then_some(sample.tid));
            let last = self.totals.insert(key, counter.value).unwrap_or(0);
            // A smaller total is that of a new thread with an old id.
            let counted = counter.value.checked_sub(last).unwrap_or(counter.value);
            Some((counter.event?, counted)).filter(|_| counted > 0)
        });
        Some(shares.collect())
    }
}
