//! Marks the frame-pointer chains that the kernel has cut at `kernel.perf_event_max_stack`.

use sampan_data::{StackQuality, Truncation, context};

use super::Context;
use crate::CallGraph;
use crate::pipeline::{Input, Stage};

struct DepthLimit(usize);

pub(super) fn stage(context: &Context) -> Option<Box<dyn Stage>> {
    let most = sampan_event::limits::kernel_setting("perf_event_max_stack")?;
    (context.options.call_graph == CallGraph::FramePointers)
        .then(|| Box::new(DepthLimit(most)) as _)
}

impl Stage for DepthLimit {
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        for sample in inputs.iter_mut().filter_map(Input::sample) {
            let frames = sample.callchain.iter().filter(|&&entry| !context::is_marker(entry));
            if frames.count() >= self.0 {
                sample.quality = StackQuality::Truncated(Truncation::DepthLimit);
            }
        }
    }
}
