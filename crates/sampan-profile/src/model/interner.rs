//! Gives each distinct value a small number.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

/// Distinct values, numbered from zero in order of first appearance.
#[derive(Clone, Debug)]
pub(crate) struct Interner<T> {
    items: Vec<T>,
    ids: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ids: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub(crate) fn intern(&mut self, item: T) -> u32 {
        *self.ids.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() as u32 - 1
        })
    }

    /// Like `intern`, but allocates only for a new value.
    pub(crate) fn intern_borrowed<'a, Q>(&mut self, item: &'a Q) -> u32
    where
        Q: Eq + Hash + ?Sized,
        T: Borrow<Q> + From<&'a Q>,
    {
        self.ids.get(item).copied().unwrap_or_else(|| self.intern(item.into()))
    }

    pub(crate) fn find(&self, item: &T) -> Option<u32> {
        self.ids.get(item).copied()
    }

    pub(crate) fn items(&self) -> &[T] {
        &self.items
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.items[id as usize]
    }
}
