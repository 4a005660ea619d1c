//! Which functions the sources define, whether or not they have code of their own.
//!
//! A function that was folded into another keeps its `DW_TAG_subprogram`. An alias never had one.

use std::hash::BuildHasher;

use gimli::{AttributeValue, UnitRef};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::units::Units;
use super::{Dwarf, DwarfFile, Slice};
use crate::elf::{DebugFiles, Svma};

impl Dwarf {
    /// For each of `names`, whether the unit at `address` defines it or, with `anywhere`, any unit.
    /// `None` if the debug data does not cover `address`.
    pub fn defines(
        &mut self,
        names: &[&str],
        address: Svma,
        anywhere: bool,
        files: &dyn DebugFiles,
    ) -> Option<Vec<bool>> {
        let holders = Some(self.units_at(address)).filter(|units| !units.is_empty())?;
        let look_up = |defined: &FxHashSet<u64>| -> Vec<bool> {
            names.iter().map(|name| defined.contains(&hash(name.as_bytes()))).collect()
        };
        let found = look_up(&self.functions_of(&holders, files));
        // With link-time optimisation, a unit called `<artificial>` has the code of functions that other units define.
        let units = Units::new(&self.main, self.shared.as_ref(), None);
        let is_linked = |&offset: &usize| {
            let name = units.open_once(offset).and_then(|unit| unit.name);
            name.is_some_and(|name| name.ends_with(b"<artificial>"))
        };
        if !found.contains(&false) || !anywhere && !holders.iter().any(is_linked) {
            return Some(found);
        }
        if self.defined.is_none() {
            self.defined = Some(self.functions_of(&self.main.starts.clone(), files));
        }
        self.defined.as_ref().map(look_up)
    }

    /// Whether a unit at `address` defines any function without code or, with a `name`, that one.
    pub fn has_codeless(
        &mut self,
        name: Option<&str>,
        address: Svma,
        files: &dyn DebugFiles,
    ) -> bool {
        self.units_at(address).into_iter().any(|unit| {
            self.ensure_parsed(unit, files);
            let Some(Some(code)) = self.parsed.get(&unit) else { return false };
            let Some(name) = name else { return !code.scopes.codeless.is_empty() };
            let units = Units::new(&self.main, self.shared.as_ref(), code.split.as_ref());
            let names = code.codeless.get_or_init(|| {
                code.scopes.codeless.iter().map(|&entry| units.function(entry).name).collect()
            });
            names.contains(name)
        })
    }

    fn functions_of(&mut self, offsets: &[usize], files: &dyn DebugFiles) -> FxHashSet<u64> {
        let mut defined = FxHashSet::default();
        for &offset in offsets {
            let units = Units::new(&self.main, self.shared.as_ref(), None);
            let Some(skeleton) = units.open_once(offset) else { continue };
            let split = self.split_files.find(units.view(DwarfFile::Main, &skeleton), files);
            let units = Units::new(&self.main, self.shared.as_ref(), split.as_ref());
            let (file, unit) = units.with_entries(skeleton);
            let unit = units.view(file, &unit);
            // An assembler makes a DIE for each symbol, aliases too.
            if language(unit) != Some(gimli::DW_LANG_Mips_Assembler) {
                add_functions(unit, &mut defined);
            }
        }
        defined
    }
}

fn hash(name: &[u8]) -> u64 {
    FxBuildHasher.hash_one(name)
}

pub(super) fn language(unit: UnitRef<Slice>) -> Option<gimli::DwLang> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    match root.attr_value(gimli::DW_AT_language)? {
        AttributeValue::Language(language) => Some(language),
        _ => None,
    }
}

/// Adds a hash of each unmangled name, as far as the unit is sound.
fn add_functions(unit: UnitRef<Slice>, defined: &mut FxHashSet<u64>) -> Option<()> {
    let (mut entries, mut attributes) = (unit.entries_raw(None).ok()?, Vec::new());
    while !entries.is_empty() {
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        if abbreviation.tag() != gimli::DW_TAG_subprogram {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            continue;
        }
        entries.read_attributes(abbreviation.attributes(), &mut attributes).ok()?;
        let value =
            |name| attributes.iter().find(|it| it.name() == name).map(gimli::Attribute::value);
        let name = value(gimli::DW_AT_linkage_name).or_else(|| value(gimli::DW_AT_name));
        let name = name.filter(|_| value(gimli::DW_AT_declaration).is_none());
        let name = name.and_then(|name| unit.attr_string(name).ok());
        defined.extend(name.filter(|name| !name.starts_with(b"_Z")).map(|name| hash(&name)));
    }
    Some(())
}
