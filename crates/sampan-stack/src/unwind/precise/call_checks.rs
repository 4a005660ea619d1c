//! Whether a call can have led to a function, also through a stub of a process that is gone.

use rustc_hash::FxHashMap;

use super::text_at;
use crate::elf::Svma;
use crate::symbols::Binding;
use crate::unwind::architecture::Architecture;
use crate::unwind::cache::{Rule, STUB_LEN};
use crate::unwind::call_targets::{CallMatch, CallTargetSearch, past_stub};
use crate::unwind::code::function_at;
use crate::unwind::x86_64::X86_64;
use crate::unwind::x86_64::flow::{called_slot, flow, loaded_address};
use crate::unwind::{Code, CodeLocation, Unwinder};

const MOST_CACHED: usize = 50_000;
/// The most instructions of a resolver that are read.
const LONGEST_RESOLVER: usize = 256;
/// The size of a stub in `.plt`.
const STUB: u64 = 16;

/// The results so far, by generation, return address and function.
#[derive(Default)]
pub(in crate::unwind) struct CallMatchCache(FxHashMap<(u64, u64, Option<u64>), CallMatch>);

/// Where the call that returns to `address` goes, if it is direct.
pub(super) fn call_target(address: u64, code: &mut impl Code) -> Option<u64> {
    let distance = X86_64::direct_call(&text_at(address, code)?)?;
    Some(address.wrapping_add_signed(distance))
}

impl Unwinder {
    /// Whether the call that returns to `caller` leads to the code at `inside`.
    pub(super) fn check_caller(
        &mut self,
        caller: u64,
        inside: u64,
        code: &mut impl Code,
    ) -> CallMatch {
        let function = function_at(inside, code);
        let key = (code.generation(), caller, function);
        let call_match = self.call_matches.0.get(&key).copied().unwrap_or_else(|| {
            let call_match = self.judge_link(caller, function, code);
            if self.call_matches.0.len() >= MOST_CACHED {
                self.call_matches.0.clear();
            }
            self.call_matches.0.insert(key, call_match);
            call_match
        });
        if call_match == CallMatch::Confirmed || !is_in_stubs(inside, code) {
            return call_match;
        }
        // All stubs are one function to the tables, and a call is followed past them.
        let bound = past_stub::<X86_64>(inside, code).and_then(|to| function_at(to, code));
        match call_target(caller, code) {
            Some(target) if inside.wrapping_sub(target) < STUB => CallMatch::Confirmed,
            _ if bound.is_some() && bound != function => self.judge_link(caller, bound, code),
            _ => call_match,
        }
    }

    fn judge_link(
        &mut self,
        caller: u64,
        function: Option<u64>,
        code: &mut impl Code,
    ) -> CallMatch {
        let Some(function) = function else { return CallMatch::Possible };
        let mut targets = CallTargetSearch::default();
        let call_match =
            targets.check_call::<X86_64>(caller, Some(function), &mut self.analyses, code);
        if call_match != CallMatch::Possible {
            return call_match;
        }
        let entries = bound_entries(caller, function, code);
        let mut may_be_other = entries.is_empty();
        for entry in entries {
            let (reached, more) = targets.entered_at::<X86_64>(entry, &mut self.analyses, code);
            if reached.iter().any(|(start, _)| *start == function) {
                return CallMatch::Confirmed;
            }
            may_be_other |= more;
        }
        if may_be_other { CallMatch::Possible } else { CallMatch::Contradicted }
    }

    pub(super) fn returns_to_signal_frame(&mut self, ip: u64, code: &mut impl Code) -> bool {
        let generation = code.generation();
        match *self.cache.rule::<X86_64>(ip & (u64::MAX >> 1), false, generation, code) {
            Rule::Full(index) => self.cache.full(index).signal,
            _ => false,
        }
    }
}

fn is_in_stubs(address: u64, code: &mut impl Code) -> bool {
    let CodeLocation::Binary(tables, address) = code.find(address) else { return false };
    let section = tables.elf().sections().iter().find(|section| section.contains(address));
    section.is_some_and(|section| section.name.starts_with(b".plt"))
}

/// The slot that the call which returns to `caller` goes through, by itself or by way of a stub.
fn slot_of_call(caller: u64, code: &mut impl Code) -> Option<u64> {
    match call_target(caller, code) {
        Some(stub) => X86_64::stub_slot(text_at(stub, code)?.at(0), stub),
        None => called_slot(text_at(caller, code)?.at(-6), caller),
    }
}

/// The places in the binary around `near` that the call which returns to `caller` may be bound to.
pub(super) fn bound_entries(caller: u64, near: u64, code: &mut impl Code) -> Vec<u64> {
    let Some(slot) = slot_of_call(caller, code) else { return Vec::new() };
    let CodeLocation::Binary(tables, address) = code.find(caller) else { return Vec::new() };
    let (linkage, elf) = (tables.linkage.clone(), tables.elf().clone());
    let address = Svma(address.0.wrapping_add(slot.wrapping_sub(caller)));
    let CodeLocation::Binary(tables, start) = code.find(near) else { return Vec::new() };
    let mut entries = Vec::new();
    for binding in linkage.bindings(&elf, address, (&tables.linkage, tables.elf())) {
        let resolver = match binding {
            Binding::Function(entry) => {
                entries.push(entry.0);
                continue;
            }
            Binding::ChosenBy(resolver) => resolver,
        };
        // A resolver loads the address of each variant that it may pick.
        let mut at = resolver.0;
        for _ in 0..LONGEST_RESOLVER {
            let is_inside = tables.function_start(Svma(at)) == Some(resolver);
            let Some(text) = tables.text(Svma(at), STUB_LEN).filter(|_| is_inside) else { break };
            let Some((_, next)) = flow(text.at(0), at) else { break };
            let is_code = |&to: &u64| tables.function_start(Svma(to)).is_some();
            entries.extend(loaded_address(text.at(0), at).filter(is_code));
            at = next;
        }
    }
    let bias = near.wrapping_sub(start.0);
    entries.into_iter().map(|entry| entry.wrapping_add(bias)).collect()
}
