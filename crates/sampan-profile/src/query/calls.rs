//! Finds who calls a function, and whom it calls.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::ranking::Tally;
use crate::{Error, Function, FunctionCost, Profile, stable_sort};

/// A function with its direct callers and callees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calls<'a> {
    cost: FunctionCost<'a>,
    callers: Vec<FunctionCost<'a>>,
    callees: Vec<FunctionCost<'a>>,
}

impl<'a> Calls<'a> {
    /// The function and its whole cost.
    pub fn cost(&self) -> FunctionCost<'a> {
        self.cost
    }

    /// Its callers, highest total first. The costs are the function's own self and total when called from there.
    ///
    /// A stack counts once for each caller, so with recursion the totals can add up to more than the function's.
    pub fn callers(&self) -> &[FunctionCost<'a>] {
        &self.callers
    }

    /// Its callees, highest total first. The costs are the callee's self and total when called from this function.
    pub fn callees(&self) -> &[FunctionCost<'a>] {
        &self.callees
    }
}

#[derive(Clone, Default)]
struct Neighbours {
    own: Tally,
    callers: FxHashMap<u32, Tally>,
    callees: FxHashMap<u32, Tally>,
}

impl Profile {
    /// The functions with this name, highest self cost first. [`Query`](crate::Query) says how names match.
    ///
    /// # Errors
    ///
    /// If there are none.
    pub fn find_functions(&self, name: &str) -> Result<Vec<FunctionCost<'_>>, Error> {
        let found = self.require_functions(name)?;
        let mut rows = self.functions();
        rows.retain(|row| {
            self.catalog.functions.find(row.function.row).is_some_and(|id| found[id as usize])
        });
        if rows.is_empty() { Err(self.no_such_function(name)) } else { Ok(rows) }
    }

    /// The callers and callees of a function, which may be taken from another profile. `None` if it is on no stack.
    pub fn calls(&self, function: Function<'_>) -> Option<Calls<'_>> {
        self.calls_of_each(&mut std::iter::once(function)).pop()
    }

    /// The same for many functions in one pass.
    pub(crate) fn calls_of_each(
        &self,
        functions: &mut dyn Iterator<Item = Function<'_>>,
    ) -> Vec<Calls<'_>> {
        let wanted: Vec<_> = functions.filter_map(|f| self.catalog.functions.find(f.row)).collect();
        let mut slots = vec![usize::MAX; self.catalog.functions.items().len()];
        for (slot, &function) in wanted.iter().enumerate() {
            slots[function as usize] = slot;
        }
        let mut found = vec![Neighbours::default(); wanted.len()];
        let frame_functions = self.map_frames(|frame| frame.function);
        for (entry, serial) in self.selected_entries().zip(1..) {
            let mut callee: Option<u32> = None;
            for (depth, frame) in self.stacks.walk(entry.context.stack).enumerate() {
                let function = frame_functions[frame as usize];
                if let Some(neighbours) = found.get_mut(slots[function as usize]) {
                    neighbours.own.count(serial, entry, depth == 0);
                    if let Some(callee) = callee {
                        let tally = neighbours.callees.entry(callee).or_default();
                        tally.count(serial, entry, depth == 1);
                    }
                }
                if let Some(neighbours) =
                    callee.and_then(|callee| found.get_mut(slots[callee as usize]))
                {
                    let tally = neighbours.callers.entry(function).or_default();
                    tally.count(serial, entry, depth == 1);
                }
                callee = Some(function);
            }
        }
        let ranked = |tallies: FxHashMap<u32, Tally>| {
            let mut rows: Vec<_> =
                tallies.into_iter().map(|(id, tally)| self.function_cost(id, tally)).collect();
            stable_sort::by_key(&mut rows, |row| {
                (Reverse(row.total_cost.rank()), row.function.name(), row.function.module())
            });
            rows
        };
        let used = wanted
            .into_iter()
            .zip(found)
            .filter(|(_, found)| found.own.total_cost != Default::default());
        used.map(|(function, Neighbours { own, callers, callees })| Calls {
            cost: self.function_cost(function, own),
            callers: ranked(callers),
            callees: ranked(callees),
        })
        .collect()
    }
}
