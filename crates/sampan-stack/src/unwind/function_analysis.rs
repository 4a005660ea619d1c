//! What disassembling a whole function tells of its prologue, calls and jumps, and a cache of that.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::architecture::Architecture;
use super::{Code, CodeLocation};
use crate::elf::Svma;

/// The most bytes of a function that are read.
const MAX_FUNCTION: u64 = 64 << 10;
const MAX_CACHED: usize = 4096;

/// What a function's instructions say about its frame and about where it goes.
#[derive(Debug, Default)]
pub(super) struct FunctionAnalysis {
    /// The least distance from the stack pointer to the frame pointer, after each instruction of
    /// the prologue that changes it.
    pub depths: Vec<(u64, u64)>,
    /// Whether the frame never grows beyond that, but for the arguments of a call.
    pub is_fixed: bool,
    /// Each direct call's return address and target. All addresses count from the function's start.
    pub calls: Vec<(u64, i64)>,
    /// The return address of each call through a pointer. Only x86-64 lists them.
    pub indirect_calls: Vec<u64>,
    /// The targets of the jumps that stay within it.
    pub inner_jumps: Vec<u64>,
    /// The targets of the jumps that leave it.
    pub exits: Vec<i64>,
    /// Whether it jumps to a computed address.
    pub has_indirect_jump: bool,
}

impl FunctionAnalysis {
    /// The return addresses of all its calls.
    pub fn call_sites(&self) -> impl Iterator<Item = u64> {
        self.calls.iter().map(|call| call.0).chain(self.indirect_calls.iter().copied())
    }
}

/// The functions analysed so far, by the id of their binary's tables and their address in it.
#[derive(Default)]
pub(super) struct AnalysisCache(FxHashMap<(u64, u64), Arc<FunctionAnalysis>>);

impl AnalysisCache {
    /// The analysis of the function that starts at the run-time address `start`.
    pub fn get<A: Architecture>(
        &mut self,
        start: u64,
        code: &mut impl Code,
    ) -> Option<Arc<FunctionAnalysis>> {
        let CodeLocation::Binary(tables, address) = code.find(start) else { return None };
        let key = (tables.id, address.0);
        if let Some(analysis) = self.0.get(&key) {
            return Some(analysis.clone());
        }
        // The tables tell a function's start for any address, so its end can be bisected.
        let (mut inside, mut beyond) = (0, MAX_FUNCTION);
        while beyond - inside > 1 {
            let middle = inside.midpoint(beyond);
            match tables.function_start(Svma(address.0.wrapping_add(middle))) == Some(address) {
                true => inside = middle,
                false => beyond = middle,
            }
        }
        let mut analysis = A::analyze(&tables.elf().bytes_at(address, beyond)?);
        let within = analysis.exits.extract_if(.., |target| (0..beyond as i64).contains(target));
        analysis.inner_jumps = within.map(i64::cast_unsigned).collect();
        if beyond == MAX_FUNCTION {
            (analysis.is_fixed, analysis.has_indirect_jump) = (false, true);
        }
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        Some(self.0.entry(key).or_insert(Arc::new(analysis)).clone())
    }
}
