//! Tells an idle CPU from one that serves an interrupt, which it does in the idle task's name.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Sample, context};

use crate::symbolize::Kernel;

/// Parts of the names of the functions that run handlers. The code that only wakes the CPU has none of them.
const HANDLERS: [&str; 6] = [
    "softirq",
    "handle_irq_event",
    "handle_percpu",
    "__sysvec_",
    "smp_call_function_queue",
    "handle_IPI",
];

pub(crate) struct Idleness {
    kernel: Arc<Kernel>,
    is_handler: FxHashMap<u64, bool>,
}

impl Idleness {
    pub(crate) fn new(kernel: Arc<Kernel>) -> Self {
        Self { kernel, is_handler: FxHashMap::default() }
    }

    pub(crate) fn is_idle(&mut self, sample: &Sample) -> bool {
        // A task outside our pid namespace has id 0 too, but it has a user side.
        let is_idle_task =
            sample.tid.get() == 0 && sample.mode == CpuMode::Kernel && sample.user_regs.is_none();
        is_idle_task
            && !sample
                .callchain
                .iter()
                .any(|&entry| entry == context::USER || self.is_in_handler(entry))
    }

    fn is_in_handler(&mut self, address: u64) -> bool {
        *self.is_handler.entry(address).or_insert_with(|| {
            let function = self.kernel.name(address).filter(|_| !context::is_marker(address));
            function
                .is_some_and(|function| HANDLERS.iter().any(|part| function.name.contains(part)))
        })
    }
}
