//! Turns the stack of the moment of the interrupt into that of the event, where the code shows how they are related.

use super::links::call_target;
use super::{Instruction, flow_at};
use crate::unwind::bridge::function_at;
use crate::unwind::cache::Rule;
use crate::unwind::reach::Verdict;
use crate::unwind::x86_64::X86_64;
use crate::unwind::x86_64::flow::Flow;
use crate::unwind::{Code, Unwinder, Unwound};

/// How many calls a thread is taken to make, one within the other, before the interrupt arrives.
const MOST_CALLS: usize = 8;
/// The most instructions that are followed from the event to the interrupt.
const MOST_INSTRUCTIONS: usize = 128;

/// What a function did last, of all that takes it to another.
enum LatestCall {
    /// It was entered, and has called nothing.
    None,
    /// The call that returned to this address.
    Returned(u64),
    Unknown,
}

impl Unwinder {
    /// `stack` stays as it is if the verdict is [`Verdict::Contradicted`]. `by_frame_pointers` says that it lacks
    /// the caller of a function that has no frame record yet, or any more.
    pub(super) fn tie(
        &mut self,
        event: Instruction,
        stack: &mut Unwound,
        by_frame_pointers: bool,
        code: &mut impl Code,
    ) -> Verdict {
        let Some((count, caller, verdict)) =
            self.relate(event, &stack.chain, by_frame_pointers, code)
        else {
            return Verdict::Contradicted;
        };
        stack.replace_inner(count, &Vec::from_iter([event.ip].into_iter().chain(caller)));
        verdict
    }

    /// How many of the inner frames give way to the event's, and the return address that comes between if its
    /// function has returned.
    fn relate(
        &mut self,
        event: Instruction,
        chain: &[u64],
        by_frame_pointers: bool,
        code: &mut impl Code,
    ) -> Option<(usize, Option<u64>, Verdict)> {
        let interrupt = *chain.first()?;
        let lacks_caller = by_frame_pointers && !self.has_frame_record(interrupt, code);
        match event.flow {
            Some((Flow::Call(_), next)) if chain.get(1) == Some(&next) && !lacks_caller => {
                return Some((2, None, Verdict::Confirmed));
            }
            // The frame that such a chain lacks is the event's.
            Some((Flow::Call(Some(target)), _))
                if lacks_caller && function_at(interrupt, code) == Some(target) =>
            {
                let link = chain.get(1).map(|&caller| self.link(caller, event.ip, code));
                if link != Some(Verdict::Contradicted) {
                    return Some((1, None, Verdict::Confirmed));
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
                match self.link(site, event.ip, code) {
                    Verdict::Confirmed => return Some((depth + 1, Some(site), Verdict::Confirmed)),
                    Verdict::Possible if event.returns() && site == interrupt => {
                        return Some((1, Some(site), Verdict::Possible));
                    }
                    _ => {}
                }
            }
            if is_own {
                // Otherwise it has returned, and has been called again, perhaps from elsewhere.
                let is_same_call = self.may_follow(event, inside, code);
                let is_whole = depth > 0 || !loses_caller;
                return (is_same_call && is_whole).then_some((depth + 1, None, Verdict::Confirmed));
            }
            if depth == 0 && !loses_caller && flows_to(event.ip, interrupt, code) {
                return Some((1, None, Verdict::Confirmed));
            }
            // The function has jumped on to another, or is the one that a chain of frame pointers lacks.
            let caller = *chain.get(depth + 1)?;
            let is_named = call_target(caller, code).is_some_and(|it| Some(it) == event.function);
            if is_named && !event.returns() {
                return Some((depth + 1, None, Verdict::Confirmed));
            }
            are_new &= matches!(latest, LatestCall::None)
                && self.link(caller, inside, code) == Verdict::Confirmed;
        }
        None
    }

    /// Whether one call of the event's function can come to `address` after the event.
    pub(super) fn may_follow(
        &mut self,
        event: Instruction,
        address: u64,
        code: &mut impl Code,
    ) -> bool {
        let Some(start) = event.function.filter(|_| !event.returns()) else { return false };
        address > event.ip
            || self.outlines.get::<X86_64>(start, code).is_none_or(|outline| {
                let is_before = |&landing: &u64| start.wrapping_add(landing) <= address;
                outline.jumps_anywhere
                    || !outline.exits.is_empty()
                    || outline.landings.iter().any(is_before)
            })
    }

    /// What `function` has called last when it is at `address`, if there is only one way there.
    fn latest_call(
        &mut self,
        address: u64,
        function: Option<u64>,
        code: &mut impl Code,
    ) -> LatestCall {
        let outline = function.and_then(|start| self.outlines.get::<X86_64>(start, code));
        let Some((start, outline)) = function.zip(outline) else { return LatestCall::Unknown };
        let offset = address.wrapping_sub(start);
        let sites = || {
            outline.calls.iter().map(|call| call.0).chain(outline.indirect_calls.iter().copied())
        };
        let latest = sites().filter(|&site| site <= offset).max();
        let since = latest.unwrap_or(0)..=offset;
        let is_straight =
            !outline.jumps_anywhere && !outline.landings.iter().any(|it| since.contains(it));
        match latest {
            Some(site) if is_straight || site == offset => {
                LatestCall::Returned(start.wrapping_add(site))
            }
            None if is_straight || sites().next().is_none() => LatestCall::None,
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
