//! Sums a function's samples by line and by address.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::Profile;
use crate::profile::{Cost, Function, Module};

/// Self and total cost, where a stack adds to the total only once.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CostCounter {
    pub self_cost: Cost,
    pub total_cost: Cost,
    last_stack: Option<usize>,
}

impl CostCounter {
    /// Frames must come innermost first.
    fn count(&mut self, stack: usize, cost: Cost, is_running: bool) {
        if self.last_stack.replace(stack) != Some(stack) {
            self.total_cost += cost;
            if is_running {
                self.self_cost += cost;
            }
        }
    }

    pub fn add(&mut self, other: &CostCounter) {
        self.self_cost += other.self_cost;
        self.total_cost += other.total_cost;
    }

    /// Orders from light to heavy.
    pub fn rank<'a>(tallies: impl IntoIterator<Item = &'a CostCounter>) -> (u64, u64) {
        let sum: Cost = tallies.into_iter().map(|tally| tally.total_cost).sum();
        (sum.period(), sum.samples())
    }
}

#[derive(Default)]
pub(super) struct FunctionCosts<'a> {
    pub whole: CostCounter,
    pub lines: FxHashMap<&'a str, BTreeMap<u32, CostCounter>>,
    /// A caller's frame has the address of its call's last byte, and a sampled instruction that of its first.
    pub addresses: FxHashMap<&'a Module, BTreeMap<u64, CostCounter>>,
    /// The samples that have the function on their stack, but never with a line.
    pub without_line: u64,
    /// For a function of an interpreted language, the line of its definition.
    pub first_line: Option<u32>,
}

impl<'a> FunctionCosts<'a> {
    /// `None` if the function is on no stack.
    pub fn of(profile: &'a Profile, function: Function<'_>) -> Option<Self> {
        let mut tallies = Self::default();
        for (stack, cost) in profile.stacks() {
            let (mut in_running_code, mut has_line) = (true, false);
            for frame in stack.frames() {
                in_running_code &= !frame.has_hidden_callee();
                if frame.function() == function {
                    tallies.first_line = frame.first_line();
                    let count =
                        |tally: &mut CostCounter| tally.count(stack.id(), cost, in_running_code);
                    count(&mut tallies.whole);
                    if let (Some(file), Some(line)) = (frame.file(), frame.line()) {
                        count(tallies.lines.entry(file).or_default().entry(line).or_default());
                        has_line = true;
                    }
                    if let Some(address) = frame.address() {
                        let addresses = tallies.addresses.entry(frame.module()).or_default();
                        count(addresses.entry(address).or_default());
                    }
                }
                in_running_code &= frame.is_inlined();
            }
            if !has_line && tallies.whole.last_stack == Some(stack.id()) {
                tallies.without_line = tallies.without_line.saturating_add(cost.samples());
            }
        }
        tallies.whole.last_stack.map(|_| tallies)
    }
}
