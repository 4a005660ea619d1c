//! Puts the inputs of live processes into time order, and processes those whose place is certain.

pub(super) mod input;

use super::synthesize::kernel_modules::KernelModuleWatch;
use super::{Input, Pipeline};
use crate::symbolize::Kernel;

/// How many inputs are taken from the queue at once.
const STRIDE: usize = 256;

impl Pipeline {
    /// Queues an input. Those of equal time keep their order.
    #[inline]
    pub(crate) fn push(&mut self, input: Input) {
        if let (Input::Record(record), Some(jit)) = (&input, &mut self.jit) {
            jit.expect(record);
        }
        self.queue.push(input.time(), input);
    }

    /// Processes the queue up to `watermark`: the source promises that nothing older is still to come.
    ///
    /// Unless it `is_urgent`, the latest samples wait for the perf map lines that a JIT writes just after its code.
    pub(crate) fn advance(&mut self, watermark: u64, is_urgent: bool) {
        let changes = self.kernel_modules.as_mut().map(|watch| watch.changes(self.now));
        changes.into_iter().flatten().for_each(|mmap| self.push(Input::Record(mmap.into())));
        let dated = self.with_jit(|jit, _, made| jit.read_maps(is_urgent, made));
        let (limit, mut inputs) = (watermark.min(dated.unwrap_or(u64::MAX)), Vec::new());
        loop {
            inputs.extend(std::iter::from_fn(|| self.queue.pop(limit)).take(STRIDE));
            let Some(last) = inputs.last() else { break };
            let reached = last.time();
            self.process(&mut inputs);
            self.now = self.now.max(reached);
            inputs.clear();
        }
        if limit != u64::MAX {
            self.now = self.now.max(limit);
        }
        self.lost_mappings.advance(self.now);
        self.name_young_threads();
    }

    /// Processes everything in the queue, for a source that has nothing more to add for now.
    pub(crate) fn advance_all(&mut self) {
        self.advance(u64::MAX, true);
    }

    /// Adds the mappings of the running kernel and its modules, now and as modules come and go.
    pub(crate) fn map_kernel(&mut self) {
        let (mappings, kernel) = (Kernel::mappings(), self.symbolizer.running_kernel());
        self.kernel_modules = kernel.and_then(|kernel| KernelModuleWatch::start(kernel, &mappings));
        mappings.into_iter().for_each(|mmap| self.push(Input::Record(mmap.into())));
    }

    /// Polls perf maps on a thread of its own, for a source whose samples are taken between two calls.
    pub(crate) fn watch_perf_maps(&mut self) {
        self.jit.iter_mut().for_each(|jit| jit.start_watching());
        self.dumps.has_exact_times = true;
    }
}
