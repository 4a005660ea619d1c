//! Drops the samples of idle CPUs, but not those of the interrupts that they serve in the idle task's name.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Sample, context};

use super::Context;
use crate::pipeline::{Input, Stage};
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

struct IdleFilter {
    kernel: Arc<Kernel>,
    is_handler: FxHashMap<u64, bool>,
}

pub(super) fn stage(context: &Context) -> Option<Box<dyn Stage>> {
    // The idle task's hits of a tracepoint, say, are not idle time.
    let measures_time = context.plan.shown().iter().all(|sampled| !sampled.event.is_discrete());
    let kernel =
        context.symbolizer.running_kernel().filter(|_| measures_time && !context.options.idle)?;
    Some(Box::new(IdleFilter { kernel: kernel.clone(), is_handler: FxHashMap::default() }))
}

impl Stage for IdleFilter {
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        for input in inputs {
            if input.sample().is_some_and(|sample| self.is_idle(sample)) {
                *input = Input::Consumed;
            }
        }
    }
}

impl IdleFilter {
    fn is_idle(&mut self, sample: &Sample) -> bool {
        // A task outside our pid namespace has id 0 too, but it has a user side.
        let is_idle_task =
            sample.tid.get() == 0 && sample.mode == CpuMode::Kernel && sample.user_regs.is_none();
        let is_busy = |&entry: &u64| entry == context::USER || self.is_in_handler(entry);
        is_idle_task && !sample.callchain.iter().any(is_busy)
    }

    fn is_in_handler(&mut self, address: u64) -> bool {
        *self.is_handler.entry(address).or_insert_with(|| {
            let function = self.kernel.name(address).filter(|_| !context::is_marker(address));
            function.is_some_and(|it| HANDLERS.iter().any(|part| it.name.contains(part)))
        })
    }
}
