//! How far the work moved between the core types of a hybrid CPU, where the same code costs more on some than on others.

use rustc_hash::FxHashMap;

use super::Change;
use crate::Profile;
use crate::model::catalog::FunctionRow;

/// A smaller move is ignored: chance gives it to a function of few samples.
const LEAST_MOVE: f64 = 0.25;
/// The growth that is put down to a move of all the work to another core type.
const GROWTH_BY_MOVING: f64 = 1.0;

/// The share of each function's cost that is on other core types than before, from 0 to 1.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    functions: FxHashMap<FunctionRow, f64>,
    /// Their mean by cost. The totals of the core types would also shift when a function that stays on one grows.
    whole: f64,
}

type Costs<'a> = FxHashMap<&'a str, f64>;

impl Placement {
    pub(super) fn of(profiles: &[Profile; 2]) -> Self {
        let [old, new] = profiles.each_ref().map(costs);
        let (mut functions, mut moved, mut all) = (FxHashMap::default(), 0.0, 0.0);
        for (&function, new) in &new {
            let Some(old) = old.get(function) else { continue };
            let [old_sum, new_sum] = [old, new].map(|costs| costs.values().sum::<f64>());
            let stayed = new.iter().map(|(core_type, cost)| {
                (cost / new_sum).min(old.get(core_type).map_or(0.0, |cost| cost / old_sum))
            });
            let share = 1.0 - stayed.sum::<f64>();
            functions.insert(function.clone(), share);
            (moved, all) = (moved + share * new_sum, all + new_sum);
        }
        Self { functions, whole: if all > 0.0 { moved / all } else { 0.0 } }
    }

    /// The share of the program that moved, if that is enough to matter.
    pub(crate) fn moved(&self) -> Option<f64> {
        Some(self.whole).filter(|&share| share >= LEAST_MOVE)
    }

    /// Whether moving could have taken a function, or without one a sum of functions, past the limit.
    pub(super) fn explains(
        &self,
        function: Option<&FunctionRow>,
        change: &Change,
        limit: f64,
    ) -> bool {
        let share = function.and_then(|row| self.functions.get(row)).unwrap_or(&self.whole);
        *share >= LEAST_MOVE
            && 1.0 + change.growth() <= (1.0 + limit) * (1.0 + share * GROWTH_BY_MOVING)
    }
}

/// Each function's self cost on each core type.
fn costs(profile: &Profile) -> FxHashMap<&FunctionRow, Costs<'_>> {
    let mut costs = FxHashMap::<_, Costs<'_>>::default();
    for (stack, cost) in profile.stacks().filter(|(_, cost)| cost.samples > 0 && cost.period > 0) {
        if let Some((core_type, frame)) = stack.core_type().zip(stack.frames().next()) {
            let of_function = costs.entry(frame.function().row).or_default();
            *of_function.entry(core_type).or_default() += cost.period as f64;
        }
    }
    costs
}
