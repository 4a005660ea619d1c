//! An ordered map whose clones share all that neither has changed.
//!
//! A process with 60,000 mappings may fork thousands of children that each map something. Each of
//! them then costs one path through this B-tree, not a copy of it.

use std::sync::Arc;

/// The most children of a node. Small nodes are not merged, so only insertions decide the depth.
const WIDTH: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct SharedMap<V>(Arc<Node<V>>);

#[derive(Clone, Debug)]
struct Node<V> {
    /// The least key of each child. Only the root may have none, and then it is a leaf.
    keys: Vec<u64>,
    children: Children<V>,
}

#[derive(Clone, Debug)]
enum Children<V> {
    Values(Vec<V>),
    Maps(Vec<SharedMap<V>>),
}

impl<V> Default for SharedMap<V> {
    fn default() -> Self {
        Self::new(Vec::new(), Children::Values(Vec::new()))
    }
}

impl<V> SharedMap<V> {
    fn new(keys: Vec<u64>, children: Children<V>) -> Self {
        Self(Arc::new(Node { keys, children }))
    }

    /// The child with the last key that is at most `key`.
    fn index(&self, key: u64) -> Option<usize> {
        self.0.keys.partition_point(|&known| known <= key).checked_sub(1)
    }

    /// The value with the last key that is at most `key`.
    pub fn at_or_before(&self, key: u64) -> Option<&V> {
        let index = self.index(key)?;
        match &self.0.children {
            Children::Values(values) => Some(&values[index]),
            Children::Maps(maps) => maps[index].at_or_before(key),
        }
    }

    /// The values in the order of their keys.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        let (mut next, mut pending) = (Some(self), Vec::new());
        let leaves = std::iter::from_fn(move || {
            loop {
                match &next.take().or_else(|| pending.pop())?.0.children {
                    Children::Values(values) => return Some(values),
                    Children::Maps(maps) => pending.extend(maps.iter().rev()),
                }
            }
        });
        leaves.flatten()
    }
}

impl<V: Clone> SharedMap<V> {
    /// Adds a value, whose key must be new.
    pub fn insert(&mut self, key: u64, value: V) {
        if let Some(upper) = self.insert_below(key, value) {
            let keys = vec![self.0.keys[0], upper.0.keys[0]];
            *self = Self::new(keys, Children::Maps(vec![self.clone(), upper]));
        }
    }

    /// Gives the upper half of this node, if it had to be split.
    fn insert_below(&mut self, key: u64, value: V) -> Option<Self> {
        let before = self.index(key);
        let Node { keys, children } = Arc::make_mut(&mut self.0);
        match children {
            Children::Values(values) => {
                let index = before.map_or(0, |before| before + 1);
                keys.insert(index, key);
                values.insert(index, value);
            }
            Children::Maps(maps) => {
                let index = before.unwrap_or(0);
                keys[index] = keys[index].min(key);
                let upper = maps[index].insert_below(key, value)?;
                keys.insert(index + 1, upper.0.keys[0]);
                maps.insert(index + 1, upper);
            }
        }
        (keys.len() > WIDTH).then(|| {
            let upper = match children {
                Children::Values(values) => Children::Values(values.split_off(WIDTH / 2)),
                Children::Maps(maps) => Children::Maps(maps.split_off(WIDTH / 2)),
            };
            Self::new(keys.split_off(WIDTH / 2), upper)
        })
    }

    /// Takes out the value that [`at_or_before`](Self::at_or_before) finds.
    pub fn take_at_or_before(&mut self, key: u64) -> Option<V> {
        let index = self.index(key)?;
        let Node { keys, children } = Arc::make_mut(&mut self.0);
        let maps = match children {
            Children::Values(values) => {
                keys.remove(index);
                return Some(values.remove(index));
            }
            Children::Maps(maps) => maps,
        };
        let value = maps[index].take_at_or_before(key);
        if let Some(&least) = maps[index].0.keys.first() {
            keys[index] = least;
        } else {
            keys.remove(index);
            maps.remove(index);
        }
        if keys.is_empty() {
            *children = Children::Values(Vec::new());
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn every_clone_stays_equal_to_an_ordinary_map_of_its_moment() {
        let (mut shared, mut plain) = (SharedMap::default(), BTreeMap::new());
        let mut moments = Vec::new();
        for step in 0..16_000u64 {
            let key = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8;
            let before = plain.range(..=key).next_back().map(|(&key, _)| key);
            assert_eq!(shared.at_or_before(key).copied(), before);
            // It grows to three levels, is emptied, and grows again.
            if step < 6000 && step % 4 == 0 || (6000..15_000).contains(&step) {
                let key = if step > 14_000 { u64::MAX } else { key };
                let before = plain.range(..=key).next_back().map(|(&key, _)| key);
                assert_eq!(
                    shared.take_at_or_before(key),
                    before.and_then(|key| plain.remove(&key))
                );
            } else {
                shared.insert(key, key);
                plain.insert(key, key);
            }
            moments.extend((step % 500 == 499).then(|| (shared.clone(), plain.clone())));
        }
        assert!(moments.iter().any(|(_, plain)| plain.is_empty()));
        assert!(moments.iter().all(|(shared, plain)| shared.values().eq(plain.values())));
    }
}
