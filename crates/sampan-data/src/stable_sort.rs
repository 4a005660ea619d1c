//! Stable sorting for cold code. The standard library's sort is compiled anew for every type of item and every closure,
//! so these sort indices instead, and all callers share one copy of it.

use std::cmp::Ordering;

/// Like `slice::sort_by_cached_key`.
pub fn by_key<T, K: Ord>(items: &mut [T], key: impl FnMut(&T) -> K) {
    let keys: Vec<K> = items.iter().map(key).collect();
    arrange(items, destinations(keys.len(), &|a, b| keys[a].cmp(&keys[b])));
}

/// Like `slice::sort_by`.
pub fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    arrange(items, destinations(items.len(), &|a, b| compare(&items[a], &items[b])));
}

/// The index that each item has once they are sorted.
fn destinations(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<usize> = (0..len).collect();
    order.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    let mut destinations = vec![0; len];
    order.into_iter().enumerate().for_each(|(to, from)| destinations[from] = to);
    destinations
}

fn arrange<T>(items: &mut [T], mut destinations: Vec<usize>) {
    for from in 0..items.len() {
        while destinations[from] != from {
            let to = destinations[from];
            items.swap(from, to);
            destinations.swap(from, to);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn equal_keys_keep_their_order() {
        let mut items: Vec<u32> = (0..100).map(|it| it * 37 % 101).collect();
        let mut expected = items.clone();
        expected.sort_by_key(|it| it % 7);
        super::by_key(&mut items, |it| it % 7);
        assert_eq!(items, expected);
    }
}
