//! The call tree that the outline and the flame graph share, and the node that is selected in it.
//!
//! The selection is kept as a path of names, so that it survives when a live tree is rebuilt.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use sampan::internal::NodeId;
use sampan::profile::{CallTree, Cost, Node};

use super::data::{Data, Search, costliest_first, rank};
use super::job::{Job, Jobs};

/// How many of a search's matches `n` visits.
const MOST_MATCHES: usize = 500;

/// A hash of the names from the root to a node, which identifies it across rebuilds.
pub(super) type Step = u64;
pub(super) const ROOT: Step = 0;

pub(super) fn step(parent: Step, node: Node<'_>) -> Step {
    let mut hasher = DefaultHasher::new();
    (parent, node.name(), node.kind(), node.function()).hash(&mut hasher);
    hasher.finish()
}

/// Costliest first.
pub(super) fn ranked_children(node: Node<'_>) -> Vec<Node<'_>> {
    let children: Vec<_> = node.children().collect();
    let order = costliest_first(children.iter().map(|child| child.total_cost()));
    order.into_iter().map(|index| children[index]).collect()
}

pub(super) fn costliest_child(node: Node<'_>) -> Option<Node<'_>> {
    node.children().min_by_key(|child| Reverse(rank(child.total_cost())))
}

pub(super) fn descend(path: &mut Vec<Step>, child: Node<'_>) {
    path.push(step(path.last().copied().unwrap_or(ROOT), child));
}

/// The path to where the stacks first part ways. What lies above it is mostly a runtime's start.
fn first_fork(tree: &CallTree) -> Vec<Step> {
    let (mut path, mut node) = (Vec::new(), tree.root());
    while let Some(child) =
        costliest_child(node).filter(|child| child.total_cost().share_of(node.total_cost()) >= 0.9)
    {
        descend(&mut path, child);
        node = child;
    }
    path
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Shape {
    #[default]
    Merged,
    ByThread,
    Inverted,
}

pub(super) struct Tree {
    /// The `serial` of the `Data` that it was built from.
    pub serial: u64,
    pub shape: Shape,
    pub calls: CallTree,
    /// The steps that have been followed. Finding one takes a look at each of its siblings, and the root of
    /// an inverted tree has a child for nearly every function.
    followed: Mutex<HashMap<Step, NodeId>>,
}

impl Tree {
    /// The root, and the nodes along `path` as far as the tree has them.
    pub fn follow(&self, path: &[Step]) -> Vec<Node<'_>> {
        let mut followed = self.followed.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut nodes, mut parent) = (vec![self.calls.root()], ROOT);
        for &next in path {
            let known = followed.get(&next).and_then(|&id| self.calls.node(id));
            let mut children = nodes[nodes.len() - 1].children();
            let Some(child) = known.or_else(|| children.find(|&it| step(parent, it) == next))
            else {
                break;
            };
            followed.insert(next, child.id());
            nodes.push(child);
            parent = next;
        }
        nodes
    }
}

/// The outermost nodes that match a search.
#[derive(Default)]
pub(super) struct Matches {
    /// Costliest first.
    paths: Vec<Vec<Step>>,
    pub count: usize,
    pub cost: Cost,
}

impl Matches {
    fn find(tree: &CallTree, search: &Search) -> Self {
        let mut verdicts = HashMap::new();
        let (mut found, mut best) = (Self::default(), BinaryHeap::new());
        let mut open = vec![(tree.root(), tree.root().children())];
        while let Some((_, children)) = open.last_mut() {
            let Some(node) = children.next() else {
                open.pop();
                continue;
            };
            // Names are interned, so the address of one identifies it.
            if !*verdicts.entry(node.name().as_ptr()).or_insert_with(|| search.matches(node.name()))
            {
                open.push((node, node.children()));
                continue;
            }
            found.count += 1;
            found.cost += node.total_cost();
            let order = (Reverse(rank(node.total_cost())), found.count);
            if best.len() < MOST_MATCHES || best.peek().is_some_and(|(worst, _)| order < *worst) {
                let mut path = Vec::new();
                open[1..].iter().for_each(|&(caller, _)| descend(&mut path, caller));
                descend(&mut path, node);
                best.push((order, path));
            }
            if best.len() > MOST_MATCHES {
                best.pop();
            }
        }
        found.paths = best.into_sorted_vec().into_iter().map(|(_, path)| path).collect();
        found
    }
}

#[derive(Default)]
pub(super) struct TreeCursor {
    pub path: Vec<Step>,
    /// Counts the jumps, such as to a match, after which the views must scroll to the selection.
    pub jumps: u64,
    /// Until the user moves, the selected node follows the first fork of a live tree.
    pub is_chosen: bool,
    is_inverted: bool,
    /// Whether the user has toggled the default choice between merged and separate threads.
    flips_threads: bool,
    shape: Shape,
    trees: [Job<u64, Arc<Tree>>; 3],
    forked_at: Option<(u64, Shape)>,
    matches: Job<(u64, Shape, Search), Matches>,
    /// The match that the selected node is at.
    visited: Option<usize>,
    /// How many matches to move on, once they are known.
    to_move: Option<isize>,
}

impl TreeCursor {
    pub fn invert(&mut self) {
        self.is_inverted = !self.is_inverted;
    }

    pub fn flip_threads(&mut self) {
        (self.flips_threads, self.is_inverted) = (!self.flips_threads, false);
    }

    /// Goes to the costliest match of a new search.
    pub fn search_anew(&mut self) {
        (self.visited, self.to_move) = (None, Some(0));
    }

    pub fn move_to_match(&mut self, by: isize) {
        self.to_move = Some(self.to_move.unwrap_or(0) + by);
    }

    /// Sets about the tree of `data`, and gives the latest one.
    pub fn update(&mut self, jobs: &Jobs, data: &Arc<Data>, search: &Search) -> Option<Arc<Tree>> {
        // A pool of threads would cut the graph into slivers, but a machine's processes do different things.
        let shape = match data.profile.facts().whole_machine != self.flips_threads {
            _ if self.is_inverted => Shape::Inverted,
            true => Shape::ByThread,
            false => Shape::Merged,
        };
        if std::mem::replace(&mut self.shape, shape) != shape {
            (self.is_chosen, self.visited, self.forked_at) = (false, None, None);
        }
        let job = &mut self.trees[shape as usize];
        job.want(jobs, data.serial, || {
            let data = data.clone();
            move || {
                let calls = match shape {
                    Shape::Merged => data.profile.merged_tree(),
                    Shape::ByThread => data.profile.tree(),
                    Shape::Inverted => data.profile.inverted_tree(),
                };
                Arc::new(Tree { serial: data.serial, shape, calls, followed: Mutex::default() })
            }
        });
        let tree = job.value()?.clone();
        if self.forked_at.replace((tree.serial, shape)) != Some((tree.serial, shape))
            && !self.is_chosen
        {
            self.path = first_fork(&tree.calls);
            self.jumps += 1;
        }
        if search.is_set() {
            self.matches.want(jobs, (tree.serial, shape, search.clone()), || {
                let (tree, search) = (tree.clone(), search.clone());
                move || Matches::find(&tree.calls, &search)
            });
            if let (Some(by), Some((matches, _))) = (self.to_move, self.matches(search)) {
                let at = self.visited.map_or(0, |at| {
                    (at as isize + by).rem_euclid(matches.paths.len().max(1) as isize) as usize
                });
                if let Some(path) = matches.paths.get(at).cloned() {
                    (self.path, self.visited, self.is_chosen) = (path, Some(at), true);
                    self.jumps += 1;
                }
                self.to_move = None;
            }
        }
        Some(tree)
    }

    /// The matches, once they are known, and which of them was visited last.
    pub fn matches(&self, search: &Search) -> Option<(&Matches, Option<usize>)> {
        let ((_, shape, searched), matches) = self.matches.latest()?;
        (searched == search && *shape == self.shape).then_some((matches, self.visited))
    }
}
