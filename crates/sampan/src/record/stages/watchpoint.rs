//! Blames the hit of an x86 watchpoint on the instruction that made it. The CPU traps only after that has run.

use super::Context;
use crate::pipeline::{Input, Stage};

struct StepBack;

pub(super) fn stage(context: &Context) -> Option<Box<dyn Stage>> {
    (context.options.watching && cfg!(target_arch = "x86_64")).then(|| Box::new(StepBack) as _)
}

impl Stage for StepBack {
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        inputs.iter_mut().filter_map(Input::sample).for_each(|it| it.ip = it.ip.saturating_sub(1));
    }
}
