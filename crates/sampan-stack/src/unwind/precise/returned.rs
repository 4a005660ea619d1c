//! Finds the caller of a function whose `ret` has just run.
//!
//! The return address has been popped, so it lies below the copy of the stack, and the event's address has taken its
//! place among the registers. So each call that may have led to the function is tried, to see whose frame fits.

use std::sync::Arc;

use super::Instruction;
use super::call_checks::bound_entries;
use crate::unwind::architecture::Architecture;
use crate::unwind::cache::Rule;
use crate::unwind::call_targets::{CallMatch, CallTargetSearch};
use crate::unwind::code::function_at;
use crate::unwind::function_analysis::FunctionAnalysis;
use crate::unwind::rule::Frame;
use crate::unwind::x86_64::X86_64;
use crate::unwind::{Code, CodeLocation, Memory, Registers, Unwinder, Unwound};

/// How many words of the stack are searched for the caller's own return address, and how many such are tried.
const MOST_WORDS: u64 = 4096;
const MOST_RETURN_ADDRESSES: usize = 16;
/// The most calls of the function that has returned, and jumps to it, that are looked for in its binary.
const MOST_CALLERS: usize = 256;
/// The most calls that are tried for one sample.
const MOST_SITES: usize = 4096;

/// Functions by their start.
type Functions = Vec<(u64, Arc<FunctionAnalysis>)>;

struct Search<'a, M> {
    instruction: Instruction,
    registers: &'a Registers,
    memory: &'a M,
    sites_left: usize,
}

/// A caller whose frame fits.
struct FittingCaller {
    function: u64,
    stack: Unwound,
    /// Whether it calls the function directly, and whether it was itself called directly.
    is_named: [bool; 2],
}

impl FittingCaller {
    fn is_certain(&self) -> bool {
        self.is_named == [true; 2]
    }
}

impl Unwinder {
    /// Replaces `out` with the stack of `instruction`, a return that has left `registers`.
    pub(super) fn after_return(
        &mut self,
        instruction: Instruction,
        registers: &Registers,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> CallMatch {
        let Some(sp) = registers.sp() else { return CallMatch::Contradicted };
        let mut search = Search { instruction, registers, memory, sites_left: MOST_SITES };
        let (mut fits, mut tried) = (Vec::<FittingCaller>::new(), Vec::new());

        // A return address on the stack names the caller, unless that was called through a pointer.
        let mut words = (0..MOST_WORDS).map_while(|word| memory.word(sp.wrapping_add(8 * word)));
        for _ in 0..MOST_RETURN_ADDRESSES {
            let is_return = |&word: &u64| self.cache.is_return::<X86_64>(word, code);
            let Some(word) = words.find(is_return) else { break };
            for (start, analysis) in self.called_before(word, instruction, code) {
                if !tried.contains(&start) {
                    tried.push(start);
                    let fit =
                        self.fit(&mut search, (start, &analysis), analysis.call_sites(), code);
                    fits.extend(fit.filter(|fit| fit.is_named[1]));
                }
            }
            if fits.iter().any(FittingCaller::is_certain) {
                break;
            }
        }

        // Otherwise the caller is known only if it alone fits, of all that call the function by name.
        if !fits.iter().any(FittingCaller::is_certain) {
            let (callers, targets) = self.callers_of(instruction, code).unwrap_or_default();
            for (start, analysis) in callers {
                let leads_there =
                    |call: &&(u64, i64)| targets.contains(&start.wrapping_add_signed(call.1));
                let sites = analysis.calls.iter().filter(leads_there).map(|call| call.0);
                let fit = self.fit(&mut search, (start, &analysis), sites, code);
                fits.extend(
                    fit.filter(|fit| fits.iter().all(|known| known.function != fit.function)),
                );
            }
        }
        let is_certain = fits.iter().any(FittingCaller::is_certain);
        fits.retain(|fit| fit.is_certain() == is_certain);
        let is_whole = is_certain || search.sites_left > 0;
        let Some([FittingCaller { mut stack, .. }]) =
            <[FittingCaller; 1]>::try_from(fits).ok().filter(|_| is_whole)
        else {
            return CallMatch::Contradicted;
        };
        stack.replace_inner(1, &[instruction.ip, stack.chain[0]]);
        *out = stack;
        // The frame fits as well anywhere else in that caller, should the thread have run on.
        CallMatch::Possible
    }

    /// The functions that may return to `address`, as far as the call there names them.
    fn called_before(
        &mut self,
        address: u64,
        instruction: Instruction,
        code: &mut impl Code,
    ) -> Functions {
        let mut targets = CallTargetSearch::default();
        let mut called = targets.returning_to::<X86_64>(address, &mut self.analyses, code).0;
        for near in [address, instruction.ip] {
            for entry in bound_entries(address, near, code) {
                called.extend(targets.entered_at::<X86_64>(entry, &mut self.analyses, code).0);
            }
        }
        called
    }

    /// The functions of its binary that call that of `instruction` by name, or one that jumps on to it, and those
    /// that they call so. `None` if they are too many.
    fn callers_of(
        &mut self,
        instruction: Instruction,
        code: &mut impl Code,
    ) -> Option<(Functions, Vec<u64>)> {
        let (mut callers, mut targets) = (Functions::new(), vec![instruction.function?]);
        let (mut followed, mut sources_left) = (0, MOST_CALLERS);
        while let Some(&target) = targets.get(followed) {
            followed += 1;
            let CodeLocation::Binary(tables, address) = code.find(target) else { continue };
            let bias = target.wrapping_sub(address.0);
            let sources = tables.calls().sources(address).take(MOST_CALLERS + 1);
            let sources: Vec<_> = sources.map(|source| source.0.wrapping_add(bias)).collect();
            sources_left = sources_left.checked_sub(sources.len())?;
            for source in sources {
                let Some(start) = function_at(source, code) else { continue };
                let Some(analysis) = self.analyses.get::<X86_64>(start, code) else { continue };
                let leads_on = analysis.exits.contains(&target.wrapping_sub(start).cast_signed());
                targets.extend(Some(start).filter(|start| leads_on && !targets.contains(start)));
                if callers.iter().all(|known| known.0 != start) {
                    callers.push((start, analysis));
                }
            }
        }
        Some((callers, targets))
    }

    /// The stack from the function at `start`, if the registers fit it just after one of the calls that end at `sites`.
    fn fit(
        &mut self,
        search: &mut Search<'_, impl Memory>,
        (start, analysis): (u64, &FunctionAnalysis),
        sites: impl Iterator<Item = u64>,
        code: &mut impl Code,
    ) -> Option<FittingCaller> {
        let Search { instruction, registers, memory, .. } = *search;
        let (sp, mut found) = (registers.sp()?, None::<FittingCaller>);
        for site in sites.map(|offset| start.wrapping_add(offset)) {
            search.sites_left = search.sites_left.checked_sub(1)?;
            let link = self.check_caller(site, instruction.ip, code);
            let there = registers.moved(site, sp);
            if link == CallMatch::Contradicted
                || !self.may_fit(start, analysis, &there, memory, code)
            {
                continue;
            }
            let mut stack = Unwound::default();
            self.unwind(&there, memory, code, &mut stack);
            let own = self.judge_stack(site.wrapping_sub(1), &stack, code);
            if own == CallMatch::Contradicted || stack.chain.len() < 2 {
                continue;
            }
            let is_named = [link, own].map(|call_match| call_match == CallMatch::Confirmed);
            match &mut found {
                Some(known) if known.is_named > is_named => {}
                Some(known) if known.is_named == is_named => {
                    if known.stack.chain[1..] != stack.chain[1..] {
                        return None;
                    }
                    // Any of these calls may be the one, so the frame names only the function: less 1, this is its start.
                    known.stack.chain[0] = known.function.wrapping_add(1);
                    if is_named == [true; 2] {
                        break;
                    }
                }
                _ => found = Some(FittingCaller { function: start, stack, is_named }),
            }
        }
        found
    }

    /// A quick test, which also tells apart frames that the frame pointer alone would not.
    fn may_fit(
        &mut self,
        start: u64,
        analysis: &FunctionAnalysis,
        registers: &Registers,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> bool {
        let (Some(ip), generation) =
            (registers.ip().filter(|ip| ip.cast_signed() > 0), code.generation())
        else {
            return false;
        };
        let Rule::Compact(rule) = *self.cache.rule::<X86_64>(ip, true, generation, code) else {
            return true;
        };
        if rule.uses_frame_pointer::<X86_64>() {
            let (fp, sp) = (registers.general.last(X86_64::FP), registers.general.last(X86_64::SP));
            let least = analysis.depths.iter().rfind(|(end, _)| start.wrapping_add(*end) <= ip);
            if least.is_some_and(|&(_, least)| fp.wrapping_sub(sp) < least) {
                return false;
            }
        }
        let mut frame = Frame { ip, exact: true, slot: None, registers: registers.general.clone() };
        rule.step::<X86_64>(&mut frame, memory).is_ok()
            && self.check_caller(frame.ip, ip - 1, code) != CallMatch::Contradicted
    }
}
