//! Adds CPU time that no sample stands for, as stacks of its own.

use sampan_data::{StackQuality, Unsampled};

use super::{EventId, FrameName, NewSample, ProfileBuilder, StackId, ThreadId};
use crate::model::catalog::ModuleKind;
use crate::model::cost::Cost;
use crate::model::samples::{Context, Row};

/// The outer frame of all unsampled time, and the name of its module.
const UNSAMPLED: &str = "[unsampled]";
/// The frame beneath it for time in a kernel that the event excludes.
const IN_KERNEL: &str = "[kernel, not sampled]";
/// The least time and period of a row in the table, and the most rows for one record.
const SLICE: u64 = 2_000_000;
const MOST_SLICES: u64 = 50;

impl ProfileBuilder {
    /// Adds a thread's unsampled part of an event.
    pub fn add_unsampled(&mut self, event: EventId, thread: ThreadId, unsampled: &Unsampled) {
        let in_kernel = unsampled.in_kernel.min(unsampled.period);
        let module = self.module(UNSAMPLED, None, ModuleKind::Unknown);
        let mut stack = StackId::EMPTY;
        for (offset, name, period) in
            [(0, UNSAMPLED, unsampled.period - in_kernel), (1, IN_KERNEL, in_kernel)]
        {
            let (location, is_new) = self.location(module, offset);
            if is_new {
                self.name_location(location, None, [FrameName::new(name)]);
            }
            stack = self.push(stack, location);
            if period == 0 {
                continue;
            }
            let sample = NewSample::new(event, thread, stack, period);
            let context = self.context(&NewSample { cpu: unsampled.cpu, ..sample });
            let context = Context { unsampled: true, quality: StackQuality::Complete, ..context };
            let entry = self.aggregate.add(context, Cost::new(0, period));
            if let Some(table) = &mut self.table {
                let slices = slices(period, unsampled.between);
                table.extend(slices.map(|(time, part)| Row::new(time, part, entry, unsampled.cpu)));
            }
        }
    }
}

/// Spreads a period evenly between two times, so that a range of time gets its part. Gives each slice's middle and period.
fn slices(period: u64, [start, end]: [u64; 2]) -> impl Iterator<Item = (u64, u64)> {
    let length = end.saturating_sub(start);
    let count = (length.min(period) / SLICE).clamp(1, MOST_SLICES);
    let step = length / count;
    (0..count).map(move |at| {
        (start + at * step + step / 2, period / count + u64::from(at < period % count))
    })
}
