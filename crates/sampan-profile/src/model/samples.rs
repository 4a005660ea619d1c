//! Holds samples: summed by stack, and on request one by one.

use rustc_hash::FxHashMap;
use sampan_data::{Cpu, StackQuality, ThreadState};

use super::cost::Cost;

/// All that samples must share to be summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Context {
    pub(crate) event: u32,
    pub(crate) thread: u32,
    pub(crate) stack: u32,
    pub(crate) label: Option<u32>,
    /// On a hybrid CPU, the kind of core.
    pub(crate) core_type: Option<u32>,
    pub(crate) quality: StackQuality,
    pub(crate) state: ThreadState,
    /// Whether it is CPU time that no sample stands for.
    pub(crate) unsampled: bool,
}

/// The sum of the samples that share a context. `Profile::entries` holds these.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleSum {
    pub(crate) context: Context,
    pub(crate) cost: Cost,
}

/// One sample, in 24 bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) time: u64,
    pub(crate) period: u64,
    pub(crate) entry: u32,
    cpu: Cpu,
}

impl Row {
    pub(crate) fn new(time: u64, period: u64, entry: u32, cpu: Option<Cpu>) -> Self {
        Self { time, period, entry, cpu: cpu.unwrap_or(Cpu::NONE) }
    }

    pub(crate) fn in_entry(&self, entry: u32) -> Self {
        Self { entry, ..*self }
    }

    pub(crate) fn cpu(&self) -> Option<Cpu> {
        (self.cpu != Cpu::NONE).then_some(self.cpu)
    }
}

/// Entries being summed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Aggregate {
    pub(crate) entries: Vec<SampleSum>,
    index: FxHashMap<Context, u32>,
}

impl Aggregate {
    /// Adds to the context's entry, and gives that entry's number.
    #[inline]
    pub(crate) fn add(&mut self, context: Context, cost: Cost) -> u32 {
        let id = *self.index.entry(context).or_insert_with(|| {
            self.entries.push(SampleSum { context, cost: Cost::default() });
            self.entries.len() as u32 - 1
        });
        self.entries[id as usize].cost += cost;
        id
    }
}
