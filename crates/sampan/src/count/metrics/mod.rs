//! Named metrics: top-down, caches, memory bandwidth and the like.
//!
//! A `definition` comes from our `table` or the user's `file`, whose `origin` is checked. `choice` picks those that
//! were asked for, `resolve` finds their `events` on this `host`, `grouping` arranges these for the counters, and
//! `binding` makes the [`Metric`]s. `inline` reads the user's own `NAME=EXPRESSION`.

mod binding;
mod category;
mod choice;
mod definition;
mod events;
mod expression;
#[cfg(feature = "metrics-file")]
mod file;
mod grouping;
mod host;
mod inline;
mod inline_syntax;
mod list;
mod origin;
mod resolve;
mod syntax;
mod table;
mod top_down;
mod trial;

use std::path::PathBuf;

use sampan_data::{Cpu, Warning};
use sampan_event::cpus;
use sampan_event::names::{self, EventGroup};

pub(crate) use category::Category;
pub(crate) use expression::Expression;
pub(crate) use inline::add as add_inline;
#[cfg(any(test, fuzzing, feature = "stacks"))]
pub(crate) use inline_syntax::parse as parse_inline;
pub use list::{ListedMetric, MetricList, MetricListBuilder};
pub use top_down::{TopDown, TopDownNode};
pub(crate) use trial::Unavailability;

use self::choice::Choice;
use self::host::Host;
use self::resolve::Resolver;
use crate::{Error, Metric, Result};

#[cfg(not(feature = "metrics-file"))]
mod file {
    use crate::{Error, ErrorKind, Result};

    pub fn read(paths: &[std::path::PathBuf]) -> Result<super::definition::Definitions> {
        let message = "cannot read metrics from a file: build sampan with the feature metrics-file";
        paths.is_empty().then(Default::default).ok_or(Error::new(ErrorKind::Unsupported, message))
    }
}

const NO_COUNTERS: &str =
    "this machine exposes no hardware counters, as is usual in a virtual machine";

/// The named metrics that the user asks for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// Lists of groups and metrics.
    pub names: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// The generic events for stalled cycles, as far as this machine has them. They are what there is of a top-down tree
/// on a CPU that is not in the table.
pub(crate) fn generic_stalls() -> Vec<EventGroup> {
    let parsed = ["stalled-cycles-frontend", "stalled-cycles-backend"].map(names::parse);
    let opens = |group: &EventGroup| trial::open(&[&group.events[0]]).is_ok();
    let known = parsed.into_iter().flatten();
    known.filter(|per_core_type| per_core_type.iter().all(opens)).flatten().collect()
}

impl Request {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.files.is_empty()
    }

    /// Gives the metrics, and appends their events to `groups`. `watched` are the CPUs, if whole CPUs are counted.
    pub fn add_to(
        &self,
        groups: &mut Vec<EventGroup>,
        watched: Option<&[Cpu]>,
        allow_missing: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<Metric>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let host = Host::new();
        let file = origin::read_for(&host, &self.files)?;
        let lists = self.names.iter().flat_map(|list| list.split(',')).map(str::trim);
        let names: Vec<_> = lists.filter(|name| !name.is_empty()).collect();
        if names.is_empty() && !self.names.is_empty() {
            let message = "name a metric or a group; `sampan list metrics` shows them";
            return Err(Error::invalid(message));
        }
        let mut resolver = Resolver::new(&host, &file, watched);
        let is_everything = watched == Some(&cpus::online());
        let mut choice = Choice {
            resolver: &mut resolver,
            warnings,
            allow_missing,
            is_everything,
            chosen: Vec::new(),
        };
        names.into_iter().try_for_each(|name| choice.add(name))?;
        if self.names.is_empty() {
            choice.add_group("the file's metrics", file.offered().collect(), false)?;
        }
        let lacks_a_tree = choice.warn_of_missing_trees();
        let chosen = choice.chosen;
        if lacks_a_tree {
            // The trees' times then do not add up to the run's, so `task-clock` supplies the whole.
            groups.extend(names::parse("task-clock")?);
        }
        Ok(binding::bind(&resolver, &chosen, groups))
    }
}
