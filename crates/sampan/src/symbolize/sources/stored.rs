//! The names that sampan stored in a recording, which hold on any machine.

use rustc_hash::FxHashMap;
use sampan_data::NamedAddress;

use super::{Context, SymbolSource};
use crate::symbolize::module::is_jit_key;
use crate::symbolize::{Module, Symbol};

/// By module key and offset.
pub(super) struct StoredNames(FxHashMap<Vec<u8>, FxHashMap<u64, NamedAddress>>);

impl StoredNames {
    pub(super) fn new(context: &mut Context) -> Self {
        let mut stored = FxHashMap::<_, FxHashMap<_, _>>::default();
        for names in std::mem::take(&mut context.stored) {
            // A later entry without frames retracts a name only in JIT code.
            let retracts = is_jit_key(&names.module);
            let known = stored.entry(names.module).or_default();
            for named in names.addresses {
                if retracts || !named.frames.is_empty() || !known.contains_key(&named.offset) {
                    known.insert(named.offset, named);
                }
            }
        }
        Self(stored)
    }
}

impl SymbolSource for StoredNames {
    fn lookup(&self, module: &Module, offset: u64, _: bool) -> Option<Symbol> {
        let named = self.0.get(&module.key)?.get(&offset)?.clone();
        Some(Symbol { named, function_offset: None, is_stored: true })
    }
}
