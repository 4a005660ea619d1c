//! Finds the frame pointer or link register of a thread of which only two registers are known.
//!
//! `/proc` tells a sleeping thread's instruction and stack pointers, and no more. Where a frame
//! needs another register, we search the stack for its frame record. Stacks are full of records
//! left by calls that have returned, so a candidate counts only if the code confirms it. Its
//! callers are certain if the prologue puts the record there, or if no other record is the
//! function's. Otherwise they are marked as guesses.

use sampan_data::{Arch, Truncation};

use super::architecture::Architecture;
use super::cache::{Callee, Rule};
use super::call_targets::{CallMatch, CallTargetSearch};
use super::code::{binary_at, function_at};
use super::rule::{End, Frame, Saved};
use super::walk::{UNKNOWN_CALLER, without_pac};
use super::{Code, Memory, Unwinder, Unwound};
use crate::elf::Svma;

/// The most candidates that are followed to their end.
const MAX_TRIALS: usize = 256;

/// Whether `address` says only which function made a call, and not from which line.
///
/// The unwinder marks that by the second byte of an aarch64 instruction. A real address to look up is
/// an instruction's first byte or, for a return address, a call's last byte.
pub fn lacks_call_site(arch: Arch, address: Svma) -> bool {
    arch == Arch::Aarch64 && address.0 % 4 == 1
}

impl Unwinder {
    /// Goes on from `frame`, the last in `out`, at which a walk ended for want of a register.
    pub(super) fn recover<A: Architecture>(
        &mut self,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> Option<End> {
        let sp = frame.registers.get(A::SP).filter(|_| frame.registers.get(A::FP).is_none())?;
        let function = function_at(frame.ip - u64::from(!frame.exact), code);
        let analysis = function.and_then(|function| self.analyses.get::<A>(function, code));
        let depth = function.zip(analysis.as_ref()).and_then(|(function, analysis)| {
            Some(analysis.depths.iter().rfind(|(end, _)| function + end <= frame.ip)?.1)
        });
        let first = sp.checked_add(depth.unwrap_or(0))?;
        let is_fixed = depth.is_some() && analysis.is_some_and(|analysis| analysis.is_fixed);
        let lacks_link = match self.cache.rule::<A>(frame.ip, frame.exact, code.generation(), code)
        {
            &Rule::Full(index) => matches!(self.cache.full(index).return_address, Saved::In(_)),
            Rule::NoCfi(layout) | Rule::Generated(layout) => {
                matches!(layout, super::no_cfi::FrameLayout::InLink { .. })
            }
            _ => false,
        };
        // `vfork` keeps its return address in an ordinary register, and no frame record holds that.
        if lacks_link && A::LINK.is_none() {
            return None;
        }

        let mut search = Search {
            unwinder: self,
            memory,
            code,
            frame,
            function,
            inner: out,
            in_doubt: false,
            targets: CallTargetSearch::default(),
        };
        let (mut trials, mut best) = (0, None::<Candidate>);
        for record in (first..=u64::MAX - 16).step_by(8) {
            let Some(value) = memory.word(record + 8) else { break };
            let is_return = |&ip: &u64| search.unwinder.cache.is_return::<A>(ip, search.code);
            let Some(returns_to) = without_pac::<A>(value).find(is_return) else { continue };
            // A leaf has no record of its own, and nothing stale lies below its stack pointer.
            let is_in_place = record == first && (lacks_link || is_fixed);
            let found = match lacks_link {
                true => search.try_link::<A>(record, returns_to, best.is_none()),
                false if best.is_none() => search.try_frame_pointer::<A>(record, is_in_place),
                false => search.try_outer_record::<A>(record, returns_to),
            };
            match (found, &mut best) {
                (Some(found), None) => {
                    let must_be_unique = found.is_certain && !is_in_place;
                    best = Some(Candidate { is_certain: found.is_certain || is_in_place, ..found });
                    if !must_be_unique {
                        break;
                    }
                }
                // Either this is an outer call in a recursion, or the first has returned long ago.
                (Some(_), Some(best)) => {
                    best.is_certain = false;
                    break;
                }
                (None, _) => {}
            }
            trials += 1;
            if trials == MAX_TRIALS {
                break;
            }
        }
        let Candidate { mut whole, end, is_certain } = best?;
        whole.guessed = Some(if is_certain { 0 } else { whole.chain.len() - out.chain.len() });
        *out = whole;
        Some(end)
    }

    /// Whether `frame` is making a call that can have led to the function around `inside`.
    pub(super) fn may_have_called<A: Architecture>(
        &mut self,
        frame: &Frame,
        inside: u64,
        code: &mut impl Code,
    ) -> bool {
        let function = function_at(inside, code);
        let ip = without_pac::<A>(frame.ip).next().unwrap_or(frame.ip);
        let mut search = CallTargetSearch::default();
        self.cache.callee::<A>(ip, code) != Callee::None
            && search.check_call::<A>(ip, function, &mut self.analyses, code)
                != CallMatch::Contradicted
    }
}

/// A stack that agrees with the call instructions in the code.
struct Candidate {
    whole: Unwound,
    end: End,
    /// The calling instruction names the function, and no other frame record fits the function.
    is_certain: bool,
}

struct Search<'a, M, C> {
    unwinder: &'a mut Unwinder,
    memory: &'a M,
    code: &'a mut C,
    /// The frame that lacks a register, and the start of its function.
    frame: &'a Frame,
    function: Option<u64>,
    /// The stack up to and with that frame.
    inner: &'a Unwound,
    /// A candidate that may have been the true one was rejected. The records further up are then
    /// its callers', and any of them that follows an indirect call would wrongly seem to fit.
    in_doubt: bool,
    targets: CallTargetSearch,
}

impl<M: Memory, C: Code> Search<'_, M, C> {
    /// Supposes that the frame's own record lies at `record`.
    fn try_frame_pointer<A: Architecture>(
        &mut self,
        record: u64,
        is_by_prologue: bool,
    ) -> Option<Candidate> {
        let mut frame = self.frame.clone();
        frame.registers.set(A::FP, record);
        let (whole, end) = self.walk::<A>(frame);
        let callers = whole.chain.get(self.inner.chain.len()..)?;
        let call_match = self.check_call::<A>(*callers.first()?, self.function);
        let holds = match call_match {
            // Where the prologue puts the record, no stale one can lie.
            _ if is_by_prologue && end == End::Root => true,
            CallMatch::Contradicted => false,
            _ if is_by_prologue => true,
            CallMatch::Confirmed => {
                end != Truncation::BadFrame.into() && self.calls_fit::<A>(callers)
            }
            // What this function called earlier has left records that lead back to it.
            CallMatch::Possible => {
                let is_own = |ip: &u64| function_at(ip - 1, self.code) == self.function;
                let recurs = self.function.is_some() && callers.iter().any(is_own);
                end == End::Root && !self.in_doubt && !recurs && self.calls_fit::<A>(callers)
            }
        };
        self.in_doubt |= end == End::Root && call_match != CallMatch::Contradicted;
        holds.then_some(Candidate { whole, end, is_certain: call_match == CallMatch::Confirmed })
    }

    /// The same, for a record above one that has been confirmed.
    fn try_outer_record<A: Architecture>(
        &mut self,
        record: u64,
        returns_to: u64,
    ) -> Option<Candidate> {
        // The C library starts every thread through a pointer, which says nothing of this function.
        let is_own = binary_at(returns_to, self.code) == binary_at(self.frame.ip, self.code);
        self.in_doubt = false;
        match self.check_call::<A>(returns_to, self.function) {
            CallMatch::Contradicted => None,
            CallMatch::Possible if !is_own => None,
            _ => self.try_frame_pointer::<A>(record, false),
        }
    }

    /// Supposes that the frame is a leaf's, and that its caller's record lies at `record`.
    ///
    /// The call before `returns_to` names that caller, whose call of the leaf gives the link register.
    fn try_link<A: Architecture>(
        &mut self,
        record: u64,
        returns_to: u64,
        may_be_unknown: bool,
    ) -> Option<Candidate> {
        let depth = self.inner.chain.len();
        let (callers, may_be_other) =
            self.targets.returning_to::<A>(returns_to, &mut self.unwinder.analyses, self.code);
        let mut calls = Vec::new();
        for (caller, analysis) in callers {
            for &(site, target) in &analysis.calls {
                let target = caller.wrapping_add_signed(target);
                let (reached, _) =
                    self.targets.entered_at::<A>(target, &mut self.unwinder.analyses, self.code);
                if reached.iter().any(|(start, _)| Some(*start) == self.function) {
                    calls.push((caller, site));
                }
            }
        }
        for &(caller, site) in &calls {
            let mut frame = self.frame.clone();
            frame.registers.set(A::FP, record);
            frame.registers.set(A::LINK?, caller + site);
            let (mut whole, end) = self.walk::<A>(frame);
            let outer = whole.chain.get(depth + 1..).unwrap_or_default();
            if outer.first() == Some(&returns_to) && self.calls_fit::<A>(outer) {
                if calls.iter().any(|call| call.0 != caller) {
                    whole.chain[depth] = UNKNOWN_CALLER;
                } else if calls.len() > 1 {
                    // A return address is looked up less 1, so `lacks_call_site` will recognise this one.
                    whole.chain[depth] = caller + 2;
                }
                return Some(Candidate { whole, end, is_certain: true });
            }
        }
        if !may_be_other || !may_be_unknown {
            return None;
        }
        let mut frame = Frame { ip: returns_to, exact: false, ..self.frame.clone() };
        frame.registers.set(A::SP, record + 16);
        frame.registers.keep_only(0);
        frame.registers.set(A::FP, self.memory.word(record)?);
        let mut whole = self.inner.clone();
        whole.push_unknown();
        let end = self.unwinder.walk::<A>(&mut frame, self.memory, self.code, &mut whole);
        let holds = end == End::Root && self.calls_fit::<A>(&whole.chain[depth + 1..]);
        holds.then_some(Candidate { whole, end, is_certain: false })
    }

    /// The whole stack, if the frame's registers were these.
    fn walk<A: Architecture>(&mut self, mut frame: Frame) -> (Unwound, End) {
        let mut whole = self.inner.clone();
        whole.chain.pop();
        whole.fingerprints.pop();
        let end = self.unwinder.walk::<A>(&mut frame, self.memory, self.code, &mut whole);
        (whole, end)
    }

    /// Whether each of `callers` can have been called by the next.
    ///
    /// Stale records may form a long chain. The call where it meets the live records does not fit.
    fn calls_fit<A: Architecture>(&mut self, callers: &[u64]) -> bool {
        callers.windows(2).all(|pair| {
            let function = function_at(pair[0] - 1, self.code);
            self.check_call::<A>(pair[1], function) != CallMatch::Contradicted
        })
    }

    fn check_call<A: Architecture>(&mut self, returns_to: u64, function: Option<u64>) -> CallMatch {
        self.targets.check_call::<A>(returns_to, function, &mut self.unwinder.analyses, self.code)
    }
}
