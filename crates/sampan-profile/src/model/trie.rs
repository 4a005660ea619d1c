//! Stores sequences of numbers so that common beginnings are stored once.

use rustc_hash::FxHashMap;

/// The empty sequence.
pub(crate) const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug)]
struct Node {
    parent: u32,
    value: u32,
    /// `ROOT` until the node has a child.
    first_child: u32,
}

/// A node's number is always greater than its parent's.
///
/// Most frames have one callee, which was stored right after them. Keeping that child in the node spares both the
/// hash table's memory and its cache misses.
#[derive(Clone, Debug)]
pub(crate) struct Trie {
    nodes: Vec<Node>,
    later_children: FxHashMap<(u32, u32), u32>,
}

impl Default for Trie {
    fn default() -> Self {
        Self {
            nodes: vec![Node { parent: ROOT, value: 0, first_child: ROOT }],
            later_children: FxHashMap::default(),
        }
    }
}

impl Trie {
    /// The sequence `parent` followed by `value`.
    #[inline]
    pub(crate) fn push(&mut self, parent: u32, value: u32) -> u32 {
        let first = self.nodes[parent as usize].first_child;
        if first != ROOT && self.nodes[first as usize].value == value {
            return first;
        }
        self.push_other(parent, value)
    }

    fn push_other(&mut self, parent: u32, value: u32) -> u32 {
        let new = self.nodes.len() as u32;
        let first = &mut self.nodes[parent as usize].first_child;
        let child = if *first == ROOT {
            *first = new;
            new
        } else {
            *self.later_children.entry((parent, value)).or_insert(new)
        };
        if child == new {
            self.nodes.push(Node { parent, value, first_child: ROOT });
        }
        child
    }

    /// The values of a sequence, last first.
    #[inline]
    pub(crate) fn walk(&self, mut node: u32) -> impl Iterator<Item = u32> + Clone {
        std::iter::from_fn(move || {
            let Node { parent, value, .. } = (node != ROOT).then(|| self.nodes[node as usize])?;
            node = parent;
            Some(value)
        })
    }

    /// Folds every sequence, such as into a node of another trie. `step` gets the result for a node's parent, and the
    /// node's value.
    pub(crate) fn translate<T: Copy>(&self, root: T, mut step: impl FnMut(T, u32) -> T) -> Vec<T> {
        let mut moved = Vec::with_capacity(self.nodes.len());
        moved.push(root);
        for node in &self.nodes[1..] {
            moved.push(step(moved[node.parent as usize], node.value));
        }
        moved
    }
}
