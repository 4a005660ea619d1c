//! Ranks functions by cost.

use std::cmp::Reverse;

use crate::{Cost, Function, Profile};

/// What a function cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionCost<'a> {
    function: Function<'a>,
    self_cost: Cost,
    total_cost: Cost,
}

impl<'a> FunctionCost<'a> {
    /// The function.
    pub fn function(&self) -> Function<'a> {
        self.function
    }

    /// The samples taken in the function itself.
    pub fn self_cost(&self) -> Cost {
        self.self_cost
    }

    /// The samples taken in the function and in all that it called. A recursive function counts once.
    pub fn total_cost(&self) -> Cost {
        self.total_cost
    }
}

impl Profile {
    /// Every function on some stack, highest self cost first.
    pub fn functions(&self) -> Vec<FunctionCost<'_>> {
        let mut costs = vec![
            (Cost::default(), Cost::default(), usize::MAX);
            self.catalog.functions.items().len()
        ];
        for (id, entry) in self.selected_entries().enumerate() {
            for (depth, frame) in self.stacks.walk(entry.context.stack).enumerate() {
                let (own, total, seen) = &mut costs[self.catalog.frames[frame].function as usize];
                if depth == 0 {
                    *own += entry.cost;
                }
                if *seen != id {
                    *seen = id;
                    *total += entry.cost;
                }
            }
        }
        let used = costs.into_iter().zip(0..).filter(|((_, _, seen), _)| *seen != usize::MAX);
        let mut rows: Vec<_> = used
            .map(|((self_cost, total_cost, _), id)| FunctionCost {
                function: Function::new(&self.catalog, id),
                self_cost,
                total_cost,
            })
            .collect();
        rows.sort_by_key(|row| {
            (Reverse((row.self_cost.rank(), row.total_cost.rank())), row.function.name())
        });
        rows
    }
}
