//! The functions that a call can lead to, through tail calls and linkers' stubs.

use std::sync::Arc;

use super::architecture::Architecture;
use super::cache::{CALL_RADIUS, STUB_LEN};
use super::code::function_at;
use super::function_analysis::{AnalysisCache, FunctionAnalysis};
use super::{Code, CodeLocation};
use crate::elf::Svma;

/// How many tail calls in a row are followed, and through how many functions in all.
const MAX_TAIL_CALLS: usize = 16;
/// The most targets of calls and jumps that one search follows.
const MAX_TARGETS: usize = 100_000;

/// Whether a call can have led to a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallMatch {
    Confirmed,
    Possible,
    Contradicted,
}

/// One search, whose work is bounded.
#[derive(Default)]
pub(super) struct CallTargetSearch {
    targets: usize,
}

impl CallTargetSearch {
    /// Whether the call before `returns_to` leads to `function`.
    pub fn check_call<A: Architecture>(
        &mut self,
        returns_to: u64,
        function: Option<u64>,
        analyses: &mut AnalysisCache,
        code: &mut impl Code,
    ) -> CallMatch {
        let (reached, may_be_other) = self.returning_to::<A>(returns_to, analyses, code);
        if reached.iter().any(|(start, _)| Some(*start) == function) {
            CallMatch::Confirmed
        } else if may_be_other {
            CallMatch::Possible
        } else {
            CallMatch::Contradicted
        }
    }

    /// The functions that may return to `ip`, and whether there may be others.
    pub fn returning_to<A: Architecture>(
        &mut self,
        ip: u64,
        analyses: &mut AnalysisCache,
        code: &mut impl Code,
    ) -> (Vec<(u64, Arc<FunctionAnalysis>)>, bool) {
        match direct_call_target::<A>(ip, code) {
            Some(target) => self.entered_at::<A>(target, analyses, code),
            None => (Vec::new(), true),
        }
    }

    /// The function at `target` and those that it jumps on to, and whether there may be others.
    pub fn entered_at<A: Architecture>(
        &mut self,
        target: u64,
        analyses: &mut AnalysisCache,
        code: &mut impl Code,
    ) -> (Vec<(u64, Arc<FunctionAnalysis>)>, bool) {
        let (mut reached, mut may_be_other) = (Vec::new(), false);
        let mut targets = vec![target];
        while let Some(target) = targets.pop() {
            self.targets += 1;
            if self.targets > MAX_TARGETS {
                return (Vec::new(), false);
            }
            let start = past_stub::<A>(target, code).and_then(|at| function_at(at, code));
            if reached.iter().any(|(known, _)| Some(*known) == start) {
                continue;
            }
            let analysis = start
                .filter(|_| reached.len() < MAX_TAIL_CALLS)
                .and_then(|start| analyses.get::<A>(start, code));
            let Some((start, analysis)) = start.zip(analysis) else {
                may_be_other = true;
                continue;
            };
            may_be_other |= analysis.has_indirect_jump;
            targets.extend(analysis.exits.iter().map(|&exit| start.wrapping_add_signed(exit)));
            reached.push((start, analysis));
        }
        (reached, may_be_other)
    }
}

/// The target of the call in a binary that returns to `ip`, if that call is direct.
pub(super) fn direct_call_target<A: Architecture>(ip: u64, code: &mut impl Code) -> Option<u64> {
    let CodeLocation::Binary(tables, call) = code.find(ip.wrapping_sub(1)) else { return None };
    let text = tables.text(Svma(call.0.wrapping_add(1)), CALL_RADIUS)?;
    Some(ip.wrapping_add_signed(A::direct_call(&text)?))
}

/// Where a call of `target` arrives. For a linker's stub only the live process knows.
pub(super) fn past_stub<A: Architecture>(target: u64, code: &mut impl Code) -> Option<u64> {
    let CodeLocation::Binary(tables, address) = code.find(target) else { return None };
    match A::stub_slot(tables.text(address, STUB_LEN)?.at(0), target) {
        Some(slot) => Some(u64::from_le_bytes(*code.read_jit(slot, 8)?.first_chunk()?)),
        None => Some(target),
    }
}
