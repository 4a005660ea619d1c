//! Takes a goroutine's frames from the chain of frame pointers that the kernel followed with the sample.
//!
//! The chain counts only from a frame that the tables have reached, and only while each call in it fits its callee.

use rustc_hash::FxHashMap;
use sampan_data::Truncation;

use super::{FP, Function};
use crate::elf::Svma;
use crate::unwind::cache::{Call, Rule};
use crate::unwind::code::function_at;
use crate::unwind::rule::{End, Frame};
use crate::unwind::tables::Role;
use crate::unwind::x86_64::X86_64;
use crate::unwind::{Code, CodeLocation, MAX_FRAMES, Memory, UNKNOWN_CALLER, Unwinder, Unwound};

/// Beyond this many entries the cache starts afresh.
const MOST_SKIPPED: usize = 10_000;

/// The chain is not followed through such a function.
const MOVING: Role = Role::Moving { is_mark_worker: false };
const MARK_WORKER: Role = Role::Moving { is_mark_worker: true };

/// The results of [`Unwinder::skipped_caller`], by generation and its arguments.
#[derive(Default)]
pub(in crate::unwind) struct SkippedCallers(FxHashMap<(u64, u64, u64, Option<u64>), Option<u64>>);

/// The return addresses of the kernel's chain from the frame record at `fp` on.
fn chain_from(fp: u64, memory: &impl Memory) -> Option<&[u64]> {
    let (mut record, mut chain) = memory.other_stacks().chain?;
    while record != fp {
        let (&first, rest) = chain.split_first()?;
        (memory.word(record.wrapping_add(8))? == first).then_some(())?;
        (record, chain) = (memory.word(record)?, rest);
    }
    Some(chain)
}

/// An address in the function that the last frame of `out` has called.
fn closure_in(out: &Unwound) -> Option<u64> {
    // All but the first address lie after their instruction.
    Some(out.chain.iter().rev().nth(1)?.wrapping_sub((out.chain.len() > 2).into()))
}

impl Unwinder {
    /// Adds the callers of `frame`, which is the last of `out`, as far as the kernel's chain is sure of them.
    pub(super) fn follow_chain(
        &mut self,
        mut callee: Function,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> End {
        let cut = End::from(Truncation::StackSwitched);
        let chain =
            frame.registers.get(FP).and_then(|fp| chain_from(fp, memory)).unwrap_or_default();
        let (mut is_exact, len) = (frame.exact, out.chain.len());
        // A chain that goes wrong may have led into a stack that was freed, so none of it counts.
        let discard = |out: &mut Unwound| {
            out.truncate(len);
            cut
        };
        for (index, &ip) in chain.iter().enumerate() {
            let role = callee.rule.role;
            match role {
                _ if out.go.ends_at(role) && !is_exact => return End::Root,
                MOVING => return cut,
                _ if out.go.passes(role) => {}
                Role::SystemStack
                    if !out.go.may_have_moved
                        || self.is_mark_worker(callee, &chain[index..], out, code) => {}
                Role::ForeignCall | Role::CgoCall { may_move: false } => {}
                _ => return cut,
            }
            if out.chain.len() + 2 > MAX_FRAMES {
                return Truncation::DepthLimit.into();
            }
            let mut known = Some(callee);
            if !callee.rule.has_set_fp {
                let closure = closure_in(out).filter(|_| role == Role::SystemStack && !is_exact);
                let skipped = self.skipped_caller(callee, closure, ip, code);
                if skipped.is_none() && role != Role::Plain {
                    return discard(out);
                }
                known = skipped.and_then(|ip| self.go_function(ip, false, code));
                if known.is_some_and(|it| it.rule.role == MOVING) {
                    return discard(out);
                }
                out.push_joined(skipped.unwrap_or(UNKNOWN_CALLER));
            }
            is_exact = role == Role::Preempt && callee.rule.has_set_fp;
            let Some(caller) = self.go_function(ip, is_exact, code) else {
                if self.is_root(ip, code) {
                    out.push_joined(ip);
                    return End::Root;
                }
                return discard(out);
            };
            let fits = is_exact
                || match self.go_callee_before(ip, code) {
                    Some(called) => known.is_none_or(|known| called.may_lead_to(known)),
                    None => self.cache.call_before::<X86_64>(ip, code) != Call::None,
                };
            if !fits {
                return discard(out);
            }
            out.push_joined(ip + u64::from(is_exact));
            callee = caller;
        }
        // Newer versions of Go clear the frame pointer where the scheduler starts, which ends the chain.
        if out.go.ends_at(callee.rule.role) && !is_exact {
            return End::Root;
        }
        cut
    }

    fn is_root(&mut self, ip: u64, code: &mut impl Code) -> bool {
        ip.cast_signed() > 0
            && matches!(
                self.cache.rule::<X86_64>(ip, false, code.generation(), code),
                Rule::End(End::Root)
            )
    }

    /// Whether `systemstack`, the last frame of `out`, runs a mark worker's closure, and the `rest` of the chain is a
    /// mark worker's. All of those have the same stack, so it does not matter whose it is.
    fn is_mark_worker(
        &mut self,
        systemstack: Function,
        rest: &[u64],
        out: &Unwound,
        code: &mut impl Code,
    ) -> bool {
        let mut is_worker =
            |ip| self.go_function(ip, false, code).is_some_and(|it| it.rule.role == MARK_WORKER);
        let root = match (rest, systemstack.rule.has_set_fp) {
            (&[root], false) => root,
            (&[caller, root], true) if is_worker(caller) => root,
            _ => return false,
        };
        closure_in(out).is_some_and(|inside| is_worker(inside.wrapping_add(1)))
            && self.is_root(root, code)
    }

    /// The chain skips the caller of a function that has not set the frame pointer, as `systemstack` and `asmcgocall`
    /// do not before Go 1.21. Finds its return address from the `next` one, and from an address in the `closure` that
    /// `systemstack` runs.
    fn skipped_caller(
        &mut self,
        callee: Function,
        closure: Option<u64>,
        next: u64,
        code: &mut impl Code,
    ) -> Option<u64> {
        let key = (code.generation(), callee.start, next, closure);
        if let Some(&found) = self.skipped_callers.0.get(&key) {
            return found;
        }
        let mut find = || {
            let closure = match closure {
                Some(inside) => Some(function_at(inside, code)?),
                None => None,
            };
            let called = self.go_callee_before(next, code);
            let CodeLocation::Binary(tables, start) = code.find(callee.start) else { return None };
            let (go, bias) = (tables.go()?, callee.start.wrapping_sub(start.0));
            let in_binary = |address: u64| Svma(address.wrapping_sub(bias));
            let closure = closure.map(in_binary);
            let caller = called.map(|it| in_binary(it.start)).or_else(|| go.parent(closure?))?;
            Some(go.only_call(tables.elf(), (caller, start), closure)?.0.wrapping_add(bias))
        };
        let found = find();
        if self.skipped_callers.0.len() >= MOST_SKIPPED {
            self.skipped_callers.0.clear();
        }
        self.skipped_callers.0.insert(key, found);
        found
    }
}
