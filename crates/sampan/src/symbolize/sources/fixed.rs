//! Modules that are one function, such as a BPF program, which has its name from `PERF_RECORD_KSYMBOL`, or a
//! function of a jitdump.

use super::SymbolSource;
use crate::symbolize::{Module, Symbol};

pub(super) struct FixedNames;

impl SymbolSource for FixedNames {
    fn lookup(&self, module: &Module, address: u64, _: bool) -> Option<Symbol> {
        let only = module.fixed_name.get()?;
        let function_offset = only.name.as_ref().map(|_| address.wrapping_sub(only.start));
        Some(Symbol::new(only.at(address), function_offset))
    }
}
