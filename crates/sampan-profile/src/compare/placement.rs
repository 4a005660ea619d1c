//! How far the work moved between the core types of a hybrid CPU, where the same code costs more on some than on others.

use rustc_hash::FxHashMap;

use super::Change;
use crate::model::catalog::FunctionRow;
use crate::{Cost, Profile};

/// Functions with fewer samples are taken together, since each would seem to move by chance.
const ENOUGH_SAMPLES: f64 = 50.0;
/// A smaller move is ignored.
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

/// By core type.
type Costs<'a> = FxHashMap<&'a str, Cost>;

impl Placement {
    pub(super) fn of(profiles: &[Profile; 2]) -> Self {
        let mut pairs = FxHashMap::<&FunctionRow, [Costs<'_>; 2]>::default();
        for (side, profile) in profiles.iter().enumerate() {
            for (stack, cost) in profile.stacks().filter(|(_, cost)| cost.samples > 0) {
                if let Some((core_type, frame)) = stack.core_type().zip(stack.frames().next()) {
                    let pair = pairs.entry(frame.function().row).or_default();
                    *pair[side].entry(core_type).or_default() += cost;
                }
            }
        }
        let (mut functions, mut small) = (FxHashMap::default(), <[Costs<'_>; 2]>::default());
        let mut moves = Vec::new();
        for (function, pair) in pairs {
            if let Some(share) = moved_share(&pair) {
                functions.insert(function.clone(), share);
                moves.push((share, sum(&pair[1]).period as f64));
            } else if pair.iter().all(|costs| !costs.is_empty()) {
                for (small, costs) in small.iter_mut().zip(pair) {
                    costs
                        .into_iter()
                        .for_each(|(name, cost)| *small.entry(name).or_default() += cost);
                }
            }
        }
        moves.extend(moved_share(&small).map(|share| (share, sum(&small[1]).period as f64)));
        let all: f64 = moves.iter().map(|(_, cost)| cost).sum();
        let whole = moves.iter().map(|(share, cost)| share * cost / all.max(1.0)).sum();
        Self { functions, whole }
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

/// How much the time on core types that the event did not sample rose, as a share of the old runs' CPU time.
pub(super) fn unseen_growth([old, new]: &[Vec<Profile>; 2]) -> f64 {
    let mean = |runs: &[Profile], time: fn(&Profile) -> u64| {
        runs.iter().map(|run| time(run) as f64).sum::<f64>() / runs.len() as f64
    };
    let all = mean(old, |run| run.facts.cpu_time.map_or(0, |time| time.as_nanos() as u64));
    let [old, new] = [old, new].map(|runs| mean(runs, Profile::time_on_unseen_core_types));
    if all > 0.0 { (new - old) / all } else { 0.0 }
}

fn sum(costs: &Costs<'_>) -> Cost {
    costs.values().copied().sum()
}

/// `None` if either side has too few samples to tell.
fn moved_share([old, new]: &[Costs<'_>; 2]) -> Option<f64> {
    let [old_sum, new_sum] = [old, new].map(sum);
    let stayed = new.iter().map(|(core_type, cost)| {
        cost.share_of(new_sum).min(old.get(core_type).map_or(0.0, |cost| cost.share_of(old_sum)))
    });
    (old_sum.effective_samples().min(new_sum.effective_samples()) >= ENOUGH_SAMPLES)
        .then(|| 1.0 - stayed.sum::<f64>())
}
