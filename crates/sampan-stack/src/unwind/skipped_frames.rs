//! Checks a step by frame pointer through code that may not keep one.
//!
//! Such code leaves the register to an outer function, whose frame record leads past the nearest
//! callers. Their return addresses then lie between the stack pointer and that record. So do those
//! of calls that have returned, which is why finding one marks a gap and never names a caller.

use sampan_data::Truncation;

use super::architecture::Architecture;
use super::cache::{Call, Callee, Rule};
use super::code::{binary_at, function_at};
use super::no_cfi::{Caller, FrameLayout, Stepped};
use super::rule::{End, Frame};
use super::walk::without_pac;
use super::{Code, Memory, Unwinder};

/// The most words of a frame that are searched.
const MAX_WORDS: usize = 2048;
/// The longest that a function without tables is taken to be.
const MAX_FUNCTION: u64 = 64 << 10;
/// How far apart two pieces of one runtime's generated code may lie.
const CODE_SPACE: u64 = 1 << 28;
/// The most frames that are followed from a return address towards the record.
const MAX_HIDDEN_FRAMES: usize = 32;
/// The most bytes of arguments that a function pushes below its fixed frame.
const MAX_ARGUMENTS: u64 = 64;

/// A frame, and the caller in the frame record that its frame pointer leads to.
pub(super) struct FrameRecord<'a> {
    pub frame: &'a Frame,
    pub layout: FrameLayout,
    pub is_generated: bool,
    pub caller: &'a Caller,
}

impl FrameRecord<'_> {
    /// The words between the stack pointer and the record, with their addresses.
    fn words<A: Architecture>(&self, memory: &impl Memory) -> impl Iterator<Item = (u64, u64)> {
        let slots = self.frame.registers.last(A::SP)..self.frame.registers.last(A::FP);
        slots.step_by(8).take(MAX_WORDS).map_while(|slot| Some((slot, memory.word(slot)?)))
    }
}

impl Unwinder {
    /// What the record leads to, and whether generated code is worth reading for a better answer.
    pub(super) fn check_record<A: Architecture>(
        &mut self,
        record: &FrameRecord,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> (Result<Stepped, End>, bool) {
        let generation = code.generation();
        let outer =
            without_pac::<A>(record.caller.ip).filter(|ip| ip.cast_signed() > 0).find_map(|ip| {
                let rule = *self.cache.rule::<A>(ip, false, generation, code);
                (!matches!(rule, Rule::NotCode)).then_some((ip, rule))
            });
        // The walk ends by itself at an address that is no code.
        let Some((ip, rule)) = outer else { return (Ok(Stepped::Caller), true) };
        let has_tables = !matches!(rule, Rule::Generated(_) | Rule::NoCfi(_));
        let call = match rule {
            Rule::Generated(_) => Call::Indirect,
            _ => self.cache.call_before::<A>(ip, code),
        };
        let is_hidden = match call {
            // Roots and signal trampolines are returned to without a call.
            Call::None if matches!(rule, Rule::Compact(_)) => {
                return (Err(Truncation::NoUnwindInfo.into()), true);
            }
            Call::Direct(distance) => {
                self.is_owner_calling::<A>(ip.wrapping_add_signed(distance), record, memory, code)
            }
            _ => has_tables && self.tables_lead_to::<A>(record, memory, code),
        };

        let FrameRecord { frame, layout, is_generated, .. } = *record;
        let is_near = |value: u64| is_generated && value.abs_diff(frame.ip) < CODE_SPACE;
        // Generated code may have called a function that has yet to set up its frame, or has left it.
        let is_frameless =
            frame.exact && layout != FrameLayout::FramePointer && A::LINK.is_none() && {
                let top = record.words::<A>(memory).next().filter(|&(_, value)| is_near(value));
                top.is_some_and(|(_, value)| {
                    self.cache.callee::<A>(value, code) == Callee::OfGenerated
                })
            };
        let reached = if is_hidden || is_frameless { Stepped::OuterFrame } else { Stepped::Caller };
        let is_in_doubt = is_generated
            && !frame.exact
            && (has_tables || is_hidden || record.words::<A>(memory).any(|word| is_near(word.1)));
        (Ok(reached), is_in_doubt)
    }

    /// Whether the function at `owner`, which made the record, is not the frame's and has a return address below the record.
    fn is_owner_calling<A: Architecture>(
        &mut self,
        owner: u64,
        record: &FrameRecord,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> bool {
        let start = function_at(owner, code);
        let values = record.words::<A>(memory).filter_map(|word| without_pac::<A>(word.1).next());
        values.filter(|value| (1..MAX_FUNCTION).contains(&value.wrapping_sub(owner))).any(|ip| {
            !(owner..=ip).contains(&record.frame.ip)
                && function_at(ip - 1, code) == start
                && self.cache.call_before::<A>(ip, code) != Call::None
        })
    }

    /// Whether the tables lead from some return address below the record to the record itself.
    fn tables_lead_to<A: Architecture>(
        &mut self,
        record: &FrameRecord,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> bool {
        // With a link register, the place of a return address does not give a stack pointer.
        if A::LINK.is_some() {
            return false;
        }
        let (fp, generation) = (record.frame.registers.last(A::FP), code.generation());
        record.words::<A>(memory).any(|(slot, ip)| {
            if ip.cast_signed() <= 0 || binary_at(ip, code).is_none() {
                return false;
            }
            let may_lead_here = match self.cache.call_before::<A>(ip, code) {
                Call::None => false,
                Call::Stub => !record.is_generated,
                _ => !record.is_generated || self.may_enter_generated::<A>(ip, code),
            };
            if !may_lead_here {
                return false;
            }
            let mut frame = Frame { ip, exact: false, ..record.frame.clone() };
            frame.registers.keep_only(1 << A::FP);
            frame.registers.set(A::SP, slot + 8);
            for _ in 0..MAX_HIDDEN_FRAMES {
                let (ip, sp) = (frame.ip, frame.registers.last(A::SP));
                let &Rule::Compact(rule) = self.cache.rule::<A>(ip, false, generation, code) else {
                    break;
                };
                if rule.step::<A>(&mut frame, memory).is_err() || frame.ip.cast_signed() <= 0 {
                    break;
                }
                if frame.registers.last(A::SP) >= record.caller.sp {
                    // Any function that keeps a frame pointer leads there, so its size must fit too.
                    let fits = |depth| fp.wrapping_sub(sp).wrapping_sub(depth) <= MAX_ARGUMENTS;
                    return frame.slot == Some(fp.wrapping_add(8))
                        && rule.saves_frame_pointer::<A>()
                        && self.fixed_depth::<A>(ip, code).is_none_or(fits);
                }
            }
            false
        })
    }

    /// How far below its frame pointer the function that `ip` returns to keeps its stack pointer.
    fn fixed_depth<A: Architecture>(&mut self, ip: u64, code: &mut impl Code) -> Option<u64> {
        let analysis = self.analyses.get::<A>(function_at(ip - 1, code)?, code)?;
        analysis.depths.last().filter(|_| analysis.is_fixed).map(|&(_, depth)| depth)
    }

    /// Whether `frame` may be left from a call that has returned, within a frame of generated code.
    ///
    /// It would then have the wrong size, or its callers would soon make no sense, or lead to the call
    /// through a pointer that entered that code.
    pub(super) fn may_be_stale<A: Architecture>(
        &mut self,
        mut frame: Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> bool {
        const MAX_GENERATED_FRAME: u64 = 1024;
        let (start, generation) = (frame.registers.last(A::SP), code.generation());
        // Only the stack keeps stale return addresses: a link register does not.
        if A::LINK.is_some() || frame.ip.cast_signed() <= 0 {
            return false;
        }
        // Its rule may go by the frame pointer, which leads to real callers from any return address.
        let found = frame.registers.get(A::FP).map(|fp| fp.wrapping_sub(start));
        if self.fixed_depth::<A>(frame.ip, code).is_some_and(|depth| found != Some(depth)) {
            return true;
        }
        let own = binary_at(frame.ip, code);
        while let &Rule::Compact(rule) = self.cache.rule::<A>(frame.ip, false, generation, code) {
            match rule.step::<A>(&mut frame, memory) {
                Err(end) => return end == Truncation::BadFrame.into(),
                Ok(()) if frame.ip.cast_signed() <= 0 => return true,
                Ok(()) if frame.registers.last(A::SP) - start > MAX_GENERATED_FRAME => break,
                Ok(()) => {}
            }
            if self.cache.callee::<A>(frame.ip, code) == Callee::None {
                return true;
            }
            // The C library starts every thread through a pointer.
            if binary_at(frame.ip, code) != own {
                break;
            }
            if self.cache.call_before::<A>(frame.ip, code) == Call::Indirect {
                return true;
            }
        }
        false
    }

    /// Whether the call that returns to `ip` can have led to generated code.
    pub(super) fn may_enter_generated<A: Architecture>(
        &mut self,
        ip: u64,
        code: &mut impl Code,
    ) -> bool {
        let ip = without_pac::<A>(ip).next().unwrap_or(ip);
        let Call::Direct(distance) = self.cache.call_before::<A>(ip, code) else { return true };
        let start = function_at(ip.wrapping_add_signed(distance), code);
        let analysis = start.and_then(|start| self.analyses.get::<A>(start, code));
        analysis.is_none_or(|analysis| analysis.has_indirect_jump || !analysis.exits.is_empty())
    }
}
