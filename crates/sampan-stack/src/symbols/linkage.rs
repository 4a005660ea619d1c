//! Where a call through a slot of the global offset table can arrive, by what binaries import and export.

use std::sync::OnceLock;

use bytes::Bytes;
use object::LittleEndian as Le;
use object::elf;
use rustc_hash::FxHashMap;
use sampan_data::limits::LONGEST_NAME;

use super::plt::{Callee, Plt, visit_relocations};
use crate::elf::symbol_table::SymbolTable;
use crate::elf::{Elf, Svma};

/// A function that a slot may be bound to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding {
    Function(Svma),
    /// Whichever variant the function at this address picks for the processor (`STT_GNU_IFUNC`).
    ChosenBy(Svma),
}

/// One binary's imports and exports. Each is read when it is first needed.
#[derive(Default)]
pub(crate) struct Linkage {
    plt: Plt,
    /// The slots of `.got` that the linker has bound to the binary's own addresses.
    own_slots: OnceLock<FxHashMap<u64, u64>>,
    exports: OnceLock<FxHashMap<Bytes, Vec<Binding>>>,
}

impl Linkage {
    /// What the `slot` of `elf` may be bound to in the `other` binary, which may be the same one.
    pub(crate) fn bindings(&self, elf: &Elf, slot: Svma, other: (&Self, &Elf)) -> Vec<Binding> {
        let is_same = std::ptr::eq(self, other.0);
        match self.plt.callee_in_slot(elf, slot.0) {
            Some(Callee::Named(name)) => {
                let exports = other.0.exports.get_or_init(|| exports(other.1).unwrap_or_default());
                exports.get(&name).cloned().unwrap_or_default()
            }
            Some(Callee::ChosenBy(resolver)) if is_same => vec![Binding::ChosenBy(resolver)],
            None if is_same => {
                let own = self.own_slots.get_or_init(|| own_slots(elf)).get(&slot.0);
                own.map(|&address| Binding::Function(Svma(address))).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }
}

fn own_slots(elf: &Elf) -> FxHashMap<u64, u64> {
    let mut slots = FxHashMap::default();
    let Some(table) = elf.section_by_name(".got") else { return slots };
    visit_relocations(elf, |entry| {
        let slot = entry.r_offset.get(Le);
        if entry.r_type(Le, false) == elf::R_X86_64_RELATIVE && table.contains(Svma(slot)) {
            slots.insert(slot, entry.r_addend.get(Le).cast_unsigned());
        }
    });
    slots
}

fn exports(elf: &Elf) -> Option<FxHashMap<Bytes, Vec<Binding>>> {
    let table = SymbolTable::dynamic(elf)?;
    let (strings, mut exports) = (table.strings(elf)?, FxHashMap::<_, Vec<_>>::default());
    for entry in table.definitions(elf) {
        let binding = match entry.kind {
            elf::STT_FUNC => Binding::Function(Svma(entry.address)),
            elf::STT_GNU_IFUNC => Binding::ChosenBy(Svma(entry.address)),
            _ => continue,
        };
        let start = entry.name as usize;
        let rest = strings.get(start..).unwrap_or_default();
        if let Some(len) = memchr::memchr(0, &rest[..rest.len().min(LONGEST_NAME)]) {
            exports.entry(strings.slice(start..start + len)).or_default().push(binding);
        }
    }
    Some(exports)
}
