//! The call tree.
//!
//! No node is stored. A node is a run of sorted paths with a common start, and its cost is the difference of two
//! running sums, so a tree of millions of nodes takes a few bytes for each and only those looked at take time.

use std::{fmt, iter};

use super::paths::{Layout, Name, Path, Paths, Step};
use crate::{Cost, Function, Profile};

/// What a node of a [`CallTree`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NodeKind {
    /// All samples.
    Root,
    /// The processes with one command line, in a profile of the whole machine.
    Process,
    /// The threads with one name.
    Thread,
    /// The missing outer part of truncated stacks.
    Truncated,
    /// A function.
    Function,
    /// The time that the function next to it spent sleeping, or waiting for a CPU.
    Wait,
}

/// A profile's stacks, merged where they start alike.
#[derive(Clone)]
pub struct CallTree {
    root: Name,
    paths: Paths,
    /// For each path and for the end: the cost of all earlier paths, and how many of them are waits.
    before: Vec<(Cost, usize)>,
}

impl Profile {
    /// The call tree: the root, then threads by name, then functions from the outermost in.
    ///
    /// For the whole machine the root is `[Everything]`, and processes by command line take the place of threads.
    pub fn tree(&self) -> CallTree {
        CallTree::new(self, false)
    }

    /// The call tree without threads or processes: the root, then functions from the outermost in.
    pub fn merged_tree(&self) -> CallTree {
        CallTree::laid_out(self, Layout { merge_threads: true, ..Layout::default() })
    }

    /// The call tree upside down: the root, then the functions where samples were taken, then their callers.
    pub fn inverted_tree(&self) -> CallTree {
        CallTree::new(self, true)
    }
}

impl CallTree {
    pub(crate) fn new(profile: &Profile, inverted: bool) -> Self {
        Self::laid_out(profile, Layout { inverted, ..Layout::default() })
    }

    fn laid_out(profile: &Profile, layout: Layout) -> Self {
        let by_process = profile.facts.whole_machine;
        let paths =
            Paths::new(profile, Layout { by_process, show_waits: true, ..layout }, |name| name);
        let mut before = vec![(Cost::default(), 0)];
        before.extend(paths.paths.iter().scan(before[0], |sum, path| {
            *sum = (sum.0 + path.cost, sum.1 + usize::from(path.is_wait));
            Some(*sum)
        }));
        Self {
            root: Name::new(if by_process { "[Everything]" } else { "all" }, NodeKind::Root),
            paths,
            before,
        }
    }

    /// The node that holds all samples.
    pub fn root(&self) -> Node<'_> {
        Node { tree: self, id: NodeId { start: 0, depth: 0 }, end: self.paths.paths.len() }
    }

    /// The node with an id that came from this tree.
    #[doc(hidden)]
    pub fn node(&self, id: NodeId) -> Option<Node<'_>> {
        if id.depth == 0 {
            return Some(self.root());
        }
        let paths = &self.paths.paths;
        let names =
            |path: &Path| self.paths.steps(path).iter().take(id.depth).map(|step| step.name());
        let wanted = names(paths.get(id.start)?);
        let start = paths.partition_point(|path| names(path).lt(wanted.clone()));
        let end = paths.partition_point(|path| names(path).le(wanted.clone()));
        (wanted.len() == id.depth).then_some(Node { tree: self, id: NodeId { start, ..id }, end })
    }

    fn cost(&self, start: usize, end: usize) -> Cost {
        let (before, after) = (self.before[start].0, self.before[end].0);
        Cost::new(after.samples - before.samples, after.period - before.period)
    }
}

impl fmt::Debug for CallTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CallTree").field(&self.root()).finish()
    }
}

/// Names a [`Node`] without borrowing its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId {
    /// The first path through the node.
    start: usize,
    depth: usize,
}

/// A node of a [`CallTree`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a CallTree,
    id: NodeId,
    /// One past the last path through the node.
    end: usize,
}

impl<'a> Node<'a> {
    fn paths(&self) -> &'a [Path] {
        &self.tree.paths.paths[self.id.start..self.end]
    }

    fn step(&self) -> Option<Step> {
        let index = self.id.depth.checked_sub(1)?;
        Some(self.tree.paths.steps(&self.paths()[0])[index])
    }

    fn label(&self) -> &'a Name {
        self.step().map_or(&self.tree.root, |step| &self.tree.paths.names[step.name()])
    }

    /// Whether a path ends here. If one does, it is the first.
    fn has_self_cost(&self) -> bool {
        self.paths().first().is_some_and(|path| self.tree.paths.steps(path).len() == self.id.depth)
    }

    /// A number that only nodes of the same function, thread or the like share.
    pub(crate) fn name_id(&self) -> Option<usize> {
        self.step().map(Step::name)
    }

    /// Its id, for [`CallTree::node`].
    #[doc(hidden)]
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// The name of its function or thread, or a name in brackets such as `[truncated]`.
    pub fn name(&self) -> &'a str {
        &self.label().text
    }

    /// What it stands for.
    pub fn kind(&self) -> NodeKind {
        self.label().kind
    }

    /// Its function, if it stands for one.
    pub fn function(&self) -> Option<Function<'a>> {
        self.label().function.as_ref().map(|row| Function { row })
    }

    /// Whether its function was inlined here. Where only some of the calls were, one of them decides.
    pub fn is_inlined(&self) -> bool {
        self.step().is_some_and(Step::is_inlined)
    }

    /// Whether all of its time was spent off the CPU.
    pub fn is_waiting(&self) -> bool {
        let waits = self.tree.before[self.end].1 - self.tree.before[self.id.start].1;
        waits > 0 && waits == self.paths().len()
    }

    /// How far it is from the root.
    pub fn depth(&self) -> usize {
        self.id.depth
    }

    /// The cost of the stacks that end here.
    pub fn self_cost(&self) -> Cost {
        if self.has_self_cost() { self.paths()[0].cost } else { Cost::default() }
    }

    /// The cost of the stacks that pass through here or end here.
    pub fn total_cost(&self) -> Cost {
        self.tree.cost(self.id.start, self.end)
    }

    /// The nodes beneath it, in the order of their names.
    pub fn children(&self) -> impl Iterator<Item = Node<'a>> + use<'a> {
        let Node { tree, id: NodeId { start, depth }, end } = *self;
        let mut start = start + usize::from(self.has_self_cost());
        iter::from_fn(move || {
            let rest = &tree.paths.paths[start..end];
            let name = |path: &Path| tree.paths.steps(path)[depth].name();
            let first = name(rest.first()?);
            let id = NodeId { start, depth: depth + 1 };
            start += leading_run(rest, |path| name(path) == first);
            Some(Node { tree, id, end: start })
        })
    }
}

/// How many paths at the start belong together, given that the first does and none after a gap.
///
/// Each look at a path misses the cache, and a node with many children has short runs, so the search
/// widens from the front.
fn leading_run(paths: &[Path], belongs: impl Fn(&Path) -> bool) -> usize {
    let mut known = 1;
    while paths.get(2 * known - 1).is_some_and(&belongs) {
        known *= 2;
    }
    known + paths[known..paths.len().min(2 * known - 1)].partition_point(belongs)
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("name", &self.name())
            .field("total_cost", &self.total_cost())
            .finish()
    }
}
