//! Modules that are one function, such as a BPF program, which has its name from `PERF_RECORD_KSYMBOL`.

use super::SymbolSource;
use crate::symbolize::{FixedName, Module, Symbol};

pub(super) struct FixedNames;

impl SymbolSource for FixedNames {
    fn lookup(&self, module: &Module, address: u64, _: bool) -> Option<Symbol> {
        Some(match module.fixed_name.get()? {
            FixedName { start, name: Some(name) } => Symbol::in_function(address, *start, name),
            FixedName { name: None, .. } => Symbol::unknown(address),
        })
    }
}
