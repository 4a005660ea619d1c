//! Undoes skid: turns the stack at the PMU's interrupt into the stack at the event, where the code shows how.

use super::call_checks::call_target;
use super::{Instruction, flow_at};
use crate::unwind::cache::Rule;
use crate::unwind::call_targets::CallMatch;
use crate::unwind::code::function_at;
use crate::unwind::x86_64::X86_64;
use crate::unwind::x86_64::flow::Flow;
use crate::unwind::{Code, Unwinder, Unwound};

/// How many calls a thread is taken to make, one within the other, before the interrupt arrives.
const MOST_CALLS: usize = 8;
/// The most instructions that are followed from the event to the interrupt.
const MOST_INSTRUCTIONS: usize = 128;

/// The latest call that a function has made.
enum LatestCall {
    /// It was entered, and has called nothing.
    None,
    /// The call that returned to this address.
    Returned(u64),
    Unknown,
}

impl Unwinder {
    /// Makes `stack` that of `event`. It stays as it is if the result is [`CallMatch::Contradicted`]. `by_frame_pointers` says that it lacks
    /// the caller of a function that has no frame record yet, or any more.
    pub(super) fn undo_skid(
        &mut self,
        event: Instruction,
        stack: &mut Unwound,
        by_frame_pointers: bool,
        code: &mut impl Code,
    ) -> CallMatch {
        let Some((count, caller, call_match)) =
            self.relate(event, &stack.chain, by_frame_pointers, code)
        else {
            return CallMatch::Contradicted;
        };
        stack.replace_inner(count, &Vec::from_iter([event.ip].into_iter().chain(caller)));
        call_match
    }

    /// How many inner frames of `chain` to replace by the event's frame and, if the event's function has
    /// returned since, the return address to put after it.
    fn relate(
        &mut self,
        event: Instruction,
        chain: &[u64],
        by_frame_pointers: bool,
        code: &mut impl Code,
    ) -> Option<(usize, Option<u64>, CallMatch)> {
        let interrupt = *chain.first()?;
        let lacks_caller = by_frame_pointers && !self.has_frame_record(interrupt, code);
        match event.flow {
            Some((Flow::Call(_), next)) if chain.get(1) == Some(&next) && !lacks_caller => {
                return Some((2, None, CallMatch::Confirmed));
            }
            // The frame that such a chain lacks is the event's.
            Some((Flow::Call(Some(target)), _))
                if lacks_caller && function_at(interrupt, code) == Some(target) =>
            {
                let link = chain.get(1).map(|&caller| self.check_caller(caller, event.ip, code));
                if link != Some(CallMatch::Contradicted) {
                    return Some((1, None, CallMatch::Confirmed));
                }
            }
            _ => {}
        }
        let loses_caller = lacks_caller && self.has_frame_record(event.ip, code);
        // Whether all frames so far have been entered since the event.
        let mut are_new = true;
        for (depth, &address) in chain.iter().enumerate().take(MOST_CALLS) {
            let inside = address.wrapping_sub(u64::from(depth > 0));
            let function = function_at(inside, code);
            let latest = if are_new {
                self.latest_call(inside, function, code)
            } else {
                LatestCall::Unknown
            };
            let is_own = function.is_some() && function == event.function;
            if let LatestCall::Returned(site) = latest
                && (event.returns() || !is_own)
                && (depth > 0 || !lacks_caller)
            {
                match self.check_caller(site, event.ip, code) {
                    CallMatch::Confirmed => {
                        return Some((depth + 1, Some(site), CallMatch::Confirmed));
                    }
                    CallMatch::Possible if event.returns() && site == interrupt => {
                        return Some((1, Some(site), CallMatch::Possible));
                    }
                    _ => {}
                }
            }
            if is_own {
                // Otherwise it has returned, and has been called again, perhaps from elsewhere.
                let is_same_call = self.may_follow(event, inside, code);
                let is_whole = depth > 0 || !loses_caller;
                let found = (depth + 1, None, CallMatch::Confirmed);
                return (is_same_call && is_whole).then_some(found);
            }
            if depth == 0 && !loses_caller && flows_to(event.ip, interrupt, code) {
                return Some((1, None, CallMatch::Confirmed));
            }
            // The function has jumped on to another, or is the one that a chain of frame pointers lacks.
            let caller = *chain.get(depth + 1)?;
            let is_named = call_target(caller, code).is_some_and(|it| Some(it) == event.function);
            if is_named && !event.returns() {
                return Some((depth + 1, None, CallMatch::Confirmed));
            }
            are_new &= matches!(latest, LatestCall::None)
                && self.check_caller(caller, inside, code) == CallMatch::Confirmed;
        }
        None
    }

    /// Whether the event's function can get to `address` after the event without returning first.
    pub(super) fn may_follow(
        &mut self,
        event: Instruction,
        address: u64,
        code: &mut impl Code,
    ) -> bool {
        let Some(start) = event.function.filter(|_| !event.returns()) else { return false };
        address > event.ip
            || self.analyses.get::<X86_64>(start, code).is_none_or(|analysis| {
                let is_before = |&landing: &u64| start.wrapping_add(landing) <= address;
                analysis.has_indirect_jump
                    || !analysis.exits.is_empty()
                    || analysis.inner_jumps.iter().any(is_before)
            })
    }

    /// What `function` has called last when it is at `address`, if there is only one way there.
    fn latest_call(
        &mut self,
        address: u64,
        function: Option<u64>,
        code: &mut impl Code,
    ) -> LatestCall {
        let analysis = function.and_then(|start| self.analyses.get::<X86_64>(start, code));
        let Some((start, analysis)) = function.zip(analysis) else { return LatestCall::Unknown };
        let offset = address.wrapping_sub(start);
        let latest = analysis.call_sites().filter(|&site| site <= offset).max();
        let since = latest.unwrap_or(0)..=offset;
        let is_straight = !analysis.has_indirect_jump
            && !analysis.inner_jumps.iter().any(|it| since.contains(it));
        match latest {
            Some(site) if is_straight || site == offset => {
                LatestCall::Returned(start.wrapping_add(site))
            }
            None if is_straight || analysis.call_sites().next().is_none() => LatestCall::None,
            _ => LatestCall::Unknown,
        }
    }

    /// Whether the frame pointer is the function's own at `ip`. Code without tables is taken to keep one.
    fn has_frame_record(&mut self, ip: u64, code: &mut impl Code) -> bool {
        let generation = code.generation();
        match self.cache.rule::<X86_64>(ip & (u64::MAX >> 1), true, generation, code) {
            Rule::Compact(rule) => rule.uses_frame_pointer::<X86_64>(),
            _ => true,
        }
    }
}

/// Whether the code leads from `start` to `end` without a call or a return, and so within one frame.
fn flows_to(start: u64, end: u64, code: &mut impl Code) -> bool {
    let (mut seen, mut followed) = (vec![start], 0);
    while let Some(&address) = seen.get(followed).filter(|_| followed < MOST_INSTRUCTIONS) {
        followed += 1;
        let onward = match flow_at(address, code) {
            Some((Flow::Next, next) | (Flow::Jump(Some(next)), _)) => [Some(next), None],
            Some((Flow::Branch(target), next)) => [Some(target), Some(next)],
            _ => continue,
        };
        for next in onward.into_iter().flatten() {
            if next == end {
                return true;
            }
            seen.extend(Some(next).filter(|next| !seen.contains(next)));
        }
    }
    false
}
