//! The call tree behind the tree and the flame graph, and the user's place in it.
//!
//! A place is a path of names, so it stays where it is when a live tree is built anew.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use sampan::profile::{CallTree, Cost, Node};

use super::data::{Data, Search, rank};
use super::job::{Job, Jobs};

/// How many of a search's matches `n` visits.
const MOST_MATCHES: usize = 500;

/// Stands for a node and the names of all above it.
pub(super) type Step = u64;
pub(super) const ROOT: Step = 0;

pub(super) fn step(parent: Step, node: Node<'_>) -> Step {
    let mut hasher = DefaultHasher::new();
    (parent, node.name(), node.kind(), node.function()).hash(&mut hasher);
    hasher.finish()
}

/// Costliest first.
pub(super) fn ranked_children(node: Node<'_>) -> Vec<Node<'_>> {
    let mut children: Vec<_> = node.children().collect();
    children.sort_by_cached_key(|child| Reverse(rank(child.total_cost())));
    children
}

pub(super) fn costliest_child(node: Node<'_>) -> Option<Node<'_>> {
    node.children().min_by_key(|child| Reverse(rank(child.total_cost())))
}

/// The root, and the nodes along `path` as far as the tree has them.
pub(super) fn follow<'a>(tree: &'a CallTree, path: &[Step]) -> Vec<Node<'a>> {
    let (mut nodes, mut parent) = (vec![tree.root()], ROOT);
    for &next in path {
        let Some(child) =
            nodes[nodes.len() - 1].children().find(|&child| step(parent, child) == next)
        else {
            break;
        };
        nodes.push(child);
        parent = next;
    }
    nodes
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

pub(super) struct Tree {
    /// That of its data.
    pub serial: u64,
    pub is_inverted: bool,
    pub calls: CallTree,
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
            // Equal names are one string, so its address stands for it.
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
                open[1..]
                    .iter()
                    .map(|&(node, _)| node)
                    .chain([node])
                    .for_each(|node| descend(&mut path, node));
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

pub(super) struct Place {
    pub path: Vec<Step>,
    /// Counts the moves that were not made step by step, after which the views scroll anew.
    pub jumps: u64,
    /// Until the user moves, the place follows the first fork of a live tree.
    pub is_chosen: bool,
    is_inverted: bool,
    trees: [Job<u64, Arc<Tree>>; 2],
    forked_at: Option<(u64, bool)>,
    matches: Job<(u64, bool, Search), Matches>,
    /// The match that the place is at.
    visited: Option<usize>,
    /// How many matches to move on, once they are known.
    to_move: Option<isize>,
}

impl Place {
    pub fn new(jobs: &Jobs) -> Self {
        Self {
            path: Vec::new(),
            jumps: 0,
            is_chosen: false,
            is_inverted: false,
            trees: [jobs.job(), jobs.job()],
            forked_at: None,
            matches: jobs.job(),
            visited: None,
            to_move: None,
        }
    }

    pub fn invert(&mut self) {
        (self.is_inverted, self.is_chosen, self.visited, self.forked_at) =
            (!self.is_inverted, false, None, None);
    }

    /// Goes to the costliest match of a new search.
    pub fn search_anew(&mut self) {
        (self.visited, self.to_move) = (None, Some(0));
    }

    pub fn move_to_match(&mut self, by: isize) {
        self.to_move = Some(self.to_move.unwrap_or(0) + by);
    }

    /// Sets about the tree of `data`, and gives the latest one.
    pub fn update(&mut self, data: &Arc<Data>, search: &Search) -> Option<Arc<Tree>> {
        let is_inverted = self.is_inverted;
        let job = &mut self.trees[usize::from(is_inverted)];
        job.want(data.serial, || {
            let data = data.clone();
            move || {
                let calls =
                    if is_inverted { data.profile.inverted_tree() } else { data.profile.tree() };
                Arc::new(Tree { serial: data.serial, is_inverted, calls })
            }
        });
        let tree = job.value()?.clone();
        if self.forked_at.replace((tree.serial, is_inverted)) != Some((tree.serial, is_inverted))
            && !self.is_chosen
        {
            self.path = first_fork(&tree.calls);
            self.jumps += 1;
        }
        if search.is_set() {
            self.matches.want((tree.serial, is_inverted, search.clone()), || {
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
        let ((_, is_inverted, searched), matches) = self.matches.latest()?;
        (searched == search && *is_inverted == self.is_inverted).then_some((matches, self.visited))
    }
}
