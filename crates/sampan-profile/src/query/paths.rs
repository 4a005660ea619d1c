//! Lays a profile's stacks out as sorted paths of names, from which trees and folded stacks are read.

use std::ops::Range;
use std::sync::Arc;

use sampan_data::{StackQuality, ThreadState};

use crate::model::catalog::FunctionRow;
use crate::model::interner::Interner;
use crate::{Cost, NodeKind, Profile};

/// What a step on a path is called.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub(crate) text: Arc<str>,
    pub(crate) kind: NodeKind,
    pub(crate) function: Option<FunctionRow>,
}

impl Name {
    pub(crate) fn new(text: impl Into<Arc<str>>, kind: NodeKind) -> Self {
        Self { text: text.into(), kind, function: None }
    }
}

/// An index into [`Paths::names`], and whether the frame was inlined.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step(u32);

impl Step {
    fn new(name: u32, inlined: bool) -> Self {
        Self(name << 1 | u32::from(inlined))
    }

    pub(crate) fn name(self) -> usize {
        (self.0 >> 1) as usize
    }

    pub(crate) fn is_inlined(self) -> bool {
        self.0 & 1 == 1
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    /// Start with the process, not the thread.
    pub(crate) by_process: bool,
    /// Start with neither.
    pub(crate) merge_threads: bool,
    /// End a wait with a step that tells its kind.
    pub(crate) show_waits: bool,
    /// Innermost first.
    pub(crate) inverted: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Path {
    steps: Range<usize>,
    pub(crate) cost: Cost,
    pub(crate) is_wait: bool,
}

/// Distinct paths in the order of their names, so that those with a common start are neighbours.
#[derive(Clone, Debug)]
pub(crate) struct Paths {
    /// Sorted by text.
    pub(crate) names: Vec<Name>,
    pub(crate) paths: Vec<Path>,
    steps: Vec<Step>,
}

impl Paths {
    /// Steps that `rename` makes equal are one.
    pub(crate) fn new(profile: &Profile, layout: Layout, rename: fn(Name) -> Name) -> Self {
        let catalog = &*profile.catalog;
        let mut distinct = Interner::default();
        let mut intern = |name| distinct.intern(rename(name));
        let functions = catalog.functions.items().iter().map(|row| {
            let name = Name::new(row.name.clone(), NodeKind::Function);
            intern(Name { function: Some(row.clone()), ..name })
        });
        let functions: Vec<_> = functions.collect();
        let threads = catalog.threads.items().iter().map(|thread| {
            let (text, kind) = match layout.by_process && !thread.process.is_empty() {
                true => (&thread.process, NodeKind::Process),
                false => (&thread.name, NodeKind::Thread),
            };
            intern(Name::new(if text.is_empty() { "[unknown]" } else { &**text }, kind))
        });
        let threads: Vec<_> = threads.collect();
        let truncated = intern(Name::new("[truncated]", NodeKind::Truncated));
        let waiting = intern(Name::new("[waiting for a CPU]", NodeKind::Wait));
        let sleeping = intern(Name::new("[sleeping]", NodeKind::Wait));

        let (names, ranks) = sort_names(&distinct);
        let step = |name: u32| Step::new(ranks[name as usize], false);
        let frames = profile.map_frames(|frame| {
            Step::new(ranks[functions[frame.function as usize] as usize], frame.inlined)
        });
        let (mut steps, mut paths) = (Vec::new(), Vec::new());
        for entry in profile.selected_entries() {
            let (context, start) = (entry.context, steps.len());
            let is_wait = context.state != ThreadState::Running;
            if is_wait && layout.show_waits {
                let is_runnable = context.state == ThreadState::Waiting;
                steps.push(step(if is_runnable { waiting } else { sleeping }));
            }
            steps.extend(profile.stacks.walk(context.stack).map(|frame| frames[frame as usize]));
            if matches!(context.quality, StackQuality::Truncated(_)) {
                steps.push(step(truncated));
            }
            let is_repeated = catalog.threads[context.thread].is_frame && steps.len() > start;
            if !layout.merge_threads && !is_repeated {
                steps.push(step(threads[context.thread as usize]));
            }
            if !layout.inverted {
                steps[start..].reverse();
            }
            paths.push(Path { steps: start..steps.len(), cost: entry.cost, is_wait });
        }

        let names_of = |path: &Path| steps[path.steps.clone()].iter().map(|step| step.name());
        paths.sort_by(|a, b| names_of(a).cmp(names_of(b)));
        paths.dedup_by(|later, kept| {
            let same = later.steps.len() == kept.steps.len() && names_of(later).eq(names_of(kept));
            if same {
                kept.cost += later.cost;
            }
            same
        });
        Self { names, paths, steps }
    }

    pub(crate) fn steps(&self, path: &Path) -> &[Step] {
        &self.steps[path.steps.clone()]
    }
}

/// The names in order, and each one's index in that order.
fn sort_names(names: &Interner<Name>) -> (Vec<Name>, Vec<u32>) {
    let mut order: Vec<_> = (0..names.items().len() as u32).collect();
    order.sort_by_key(|&id| {
        (&names[id].text, names[id].function.as_ref().map(|function| &function.module))
    });
    let mut ranks = vec![0; order.len()];
    for (&id, rank) in order.iter().zip(0..) {
        ranks[id as usize] = rank;
    }
    (order.into_iter().map(|id| names[id].clone()).collect(), ranks)
}
