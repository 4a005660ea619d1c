//! The differential flame graph: the new profile's shape, coloured where a function really changed.

use std::io;

use rustc_hash::FxHashMap;

use super::{Painter, write_key};
use crate::format::Out;
use crate::{CallTree, Change, Comparison, Function, Node, NodeId, Verdict, WriteOptions};

/// Grey for no change. Then for worse and for better: a colour for the function, and a paler one for its callers.
const COLORS: [&str; 5] = ["#dfe2e6", "#f2766b", "#fad2cc", "#6fabf0", "#cde1f9"];
const WORSE: usize = 1;
const BETTER: usize = 3;
/// Narrower frames are not looked up in the old tree.
const LEAST_SHARE: f64 = 2e-5;

struct Differences<'a> {
    comparison: &'a Comparison,
    changes: FxHashMap<Function<'a>, Change>,
    /// For each node, its total in an old run, and how much the real changes below it add up to.
    nodes: FxHashMap<NodeId, (f64, f64)>,
}

pub(in crate::format) fn write(
    comparison: &Comparison,
    options: &WriteOptions,
    out: &mut Out,
) -> io::Result<()> {
    let [old, new] =
        comparison.profiles.each_ref().map(|side| CallTree::new(side, options.inverted));
    let changes = comparison.real_changes();
    let mut painter = Differences { comparison, changes, nodes: FxHashMap::default() };
    painter.match_nodes(&old, &new, options.inverted);
    let frames = super::widest_frames(&new, options.min_share.unwrap_or(0.0));
    super::draw(&comparison.profiles[1], options, frames, &painter, out)
}

impl Differences<'_> {
    /// The cost of a node of the old (0) or new (1) tree in one run.
    fn mean(&self, cost: crate::Cost, side: usize) -> f64 {
        cost.period as f64 / self.comparison.runs[side] as f64
    }

    fn verdict(&self, node: Node<'_>) -> Option<Verdict> {
        Some(self.changes.get(&node.function()?)?.verdict)
    }

    fn match_nodes(&mut self, old: &CallTree, new: &CallTree, is_inverted: bool) {
        let least = LEAST_SHARE * new.root().total_cost().period as f64;
        // Each node with the same node of the old tree, and its parent's index. Parents come first.
        let mut pairs = vec![(new.root(), Some(old.root()), 0)];
        let mut index = 0;
        while let Some(&(node, before, _)) = pairs.get(index) {
            let children = before.iter().flat_map(Node::children);
            let known: FxHashMap<_, _> =
                children.map(|old| ((old.name(), old.function()), old)).collect();
            for child in node.children().filter(|child| child.total_cost().period as f64 >= least) {
                pairs.push((child, known.get(&(child.name(), child.function())).copied(), index));
            }
            index += 1;
        }
        let mut below = vec![0.0; pairs.len()];
        for (index, &(node, before, parent)) in pairs.iter().enumerate().rev() {
            let old_total = before.map_or(0.0, |old| self.mean(old.total_cost(), 0));
            self.nodes.insert(node.id(), (old_total, below[index]));
            let old_own = before.map_or(0.0, |old| self.mean(old.self_cost(), 0));
            let change = self.mean(node.self_cost(), 1) - self.comparison.drift_factor * old_own;
            let counts = self.verdict(node).is_some() && !is_inverted;
            below[parent] += below[index] + if counts { change } else { 0.0 };
        }
    }
}

impl Painter for Differences<'_> {
    fn colors(&self) -> &[&str] {
        &COLORS
    }

    fn color(&self, node: Node<'_>) -> usize {
        let least = 0.005 * self.mean(node.total_cost(), 1);
        match (self.verdict(node), self.nodes.get(&node.id())) {
            (Some(Verdict::Worse), _) => WORSE,
            (Some(_), _) => BETTER,
            (None, Some(&(_, below))) if below > least => WORSE + 1,
            (None, Some(&(_, below))) if below < -least => BETTER + 1,
            (None, _) => 0,
        }
    }

    fn write_legend(&self, x: f64, y: f64, out: &mut Out) -> io::Result<()> {
        let [worse, better] = [Verdict::Worse, Verdict::Better].map(|v| self.comparison.word(v));
        let keys = [
            (worse, WORSE),
            ("its callers", WORSE + 1),
            (better, BETTER),
            ("its callers", BETTER + 1),
            ("within noise", 0),
        ];
        write_key(keys.into_iter(), x, y, out)
    }

    fn heading(&self) -> Option<String> {
        let total = self.comparison.describe(&self.comparison.total());
        Some(format!("{}  ·  total {total}  ·  widths are the new costs", self.comparison.result()))
    }

    fn note(&self, node: Node<'_>) -> Option<String> {
        let comparison = self.comparison;
        let here = format!("Was {} here", comparison.amount(self.nodes.get(&node.id())?.0));
        Some(match node.function().and_then(|function| self.changes.get(&function)) {
            Some(change) => format!("{here}; the function: {}", comparison.describe(change)),
            None => here,
        })
    }
}
