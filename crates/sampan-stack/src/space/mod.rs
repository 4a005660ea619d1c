//! An address space as mapping records build it up: later mappings replace what they cover.

mod shared_map;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use shared_map::SharedMap;

/// A range of addresses and what is mapped there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region<T> {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset of `start` in what is mapped.
    pub offset: u64,
    /// What is mapped.
    pub content: T,
}

impl<T> Region<T> {
    /// Whether `address` lies in it.
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The offset of `address` in what is mapped.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

/// Regions that do not overlap. A clone is cheap, and keeps the state of its moment.
#[derive(Clone, Debug)]
pub struct AddressSpace<T> {
    regions: SharedMap<Region<T>>,
    generation: u64,
}

impl<T> Default for AddressSpace<T> {
    fn default() -> Self {
        Self { regions: SharedMap::default(), generation: 0 }
    }
}

impl<T: Clone> AddressSpace<T> {
    /// Maps `region`, cutting away whatever lay under it.
    pub fn map(&mut self, region: Region<T>) {
        if region.start < region.end {
            self.unmap(region.start..region.end);
            self.regions.insert(region.start, region);
        }
    }

    /// Cuts away whatever lies in `range`.
    pub fn unmap(&mut self, range: Range<u64>) {
        static GENERATIONS: AtomicU64 = AtomicU64::new(1);
        if range.is_empty() {
            return;
        }
        self.generation = GENERATIONS.fetch_add(1, Ordering::Relaxed);
        let (regions, last) = (&mut self.regions, range.end - 1);
        while regions.at_or_before(last).is_some_and(|old| old.end > range.start)
            && let Some(old) = regions.take_at_or_before(last)
        {
            if old.end > range.end {
                let offset = old.offset_of(range.end);
                regions.insert(range.end, Region { start: range.end, offset, ..old.clone() });
            }
            if old.start < range.start {
                regions.insert(old.start, Region { end: range.start, ..old });
            }
        }
    }

    /// The regions that have an address in `range`, from the highest down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Region<T>> {
        let below = move |end: u64| {
            let last = end.checked_sub(1).filter(|&last| last >= range.start)?;
            self.regions.at_or_before(last).filter(|region| region.end > range.start)
        };
        std::iter::successors(below(range.end), move |region| below(region.start))
    }

    /// The region that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Region<T>> {
        self.regions.at_or_before(address).filter(|region| region.contains(address))
    }

    /// The regions in order of address.
    pub fn regions(&self) -> impl Iterator<Item = &Region<T>> {
        self.regions.values()
    }

    /// A number that two spaces share only if they hold the same regions, to key caches with.
    pub fn generation(&self) -> u64 {
        self.generation
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_address_belongs_to_the_latest_mapping_that_covers_it(
            mappings in prop::collection::vec((0..40u64, 0..20u64, any::<u64>()), 0..12),
        ) {
            let mut space = AddressSpace::default();
            let mut expected = [None; 60];
            for (content, &(start, len, offset)) in mappings.iter().enumerate() {
                let (before, expected_before) = (space.clone(), expected);
                space.map(Region { start, end: start + len, offset, content });
                for step in 0..len {
                    expected[(start + step) as usize] = Some((content, offset.wrapping_add(step)));
                }
                let covered: u64 = space.overlapping(10..30).map(|it| it.end.min(30) - it.start.max(10)).sum();
                prop_assert_eq!(covered as usize, expected[10..30].iter().flatten().count());
                for (space, expected) in [(&space, expected), (&before, expected_before)] {
                    for (address, expected) in (0..).zip(expected) {
                        prop_assert_eq!(space.find(address).map(|region| (region.content, region.offset_of(address))), expected);
                    }
                }
            }
        }
    }
}
