//! The stages that a recorder adds to its pipeline.

mod carry;
mod depth_limit;
mod idle;
mod watchpoint;

use std::sync::Arc;

use sampan_data::Metadata;

use super::drain::load_shedding::Backlog;
use super::off_cpu;
use super::options::{Options, Purpose};
use super::plan::Plan;
use crate::capture::LiveCapture;
use crate::pipeline::Stage;
use crate::symbolize::Symbolizer;

/// What a stage may depend on.
pub(super) struct Context<'a> {
    pub(super) options: &'a Options,
    pub(super) plan: &'a Plan,
    pub(super) metadata: &'a Metadata,
    pub(super) symbolizer: &'a Symbolizer,
    pub(super) backlog: &'a Arc<Backlog>,
    pub(super) capture: Option<&'a Arc<LiveCapture>>,
}

/// Every stage that this recording needs, in the order in which they run.
pub(super) fn all(context: &Context) -> Vec<Box<dyn Stage>> {
    let stages = [
        Some(Box::new(context.backlog.clone()) as Box<dyn Stage>),
        carry::stage(context),
        watchpoint::stage(context),
        idle::stage(context),
        depth_limit::stage(context),
        off_cpu::stage(context),
        extension(context),
    ];
    stages.into_iter().flatten().collect()
}

fn extension(context: &Context) -> Option<Box<dyn Stage>> {
    let Purpose::Extension(extension) = &context.options.purpose else { return None };
    Some(extension.stage(context.metadata))
}
