//! Split DWARF: a unit's entries kept in a `.dwo` file, or with the others in a `.dwp` package.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use gimli::{DwoId, SectionId, UnitRef};

use super::Slice;
use super::units::File;
use crate::elf::{DebugFiles, Elf, Wanted};

#[derive(Default)]
pub(super) struct SplitFiles {
    package: Option<Package>,
}

impl SplitFiles {
    /// The sections that `skeleton` stands for, if it is a skeleton and they can be found.
    pub fn find(&mut self, skeleton: UnitRef<Slice>, files: &dyn DebugFiles) -> Option<File> {
        let id = skeleton.dwo_id?;
        if self.package.is_none() {
            files.find(Wanted::Package, &mut |candidate| {
                self.package = Package::load(candidate, id);
                self.package.is_some()
            });
        }
        if let Some(file) = self.package.as_ref().and_then(|package| package.unit(id)) {
            return Some(file);
        }
        let path = skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?;
        let [folder, path] = [skeleton.comp_dir.unwrap_or_default(), path]
            .map(|text| Path::new(OsStr::from_bytes(text.slice())));
        let mut found = None;
        files.find(Wanted::Split { folder, path }, &mut |candidate| {
            found = load_dwo(candidate, id);
            found.is_some()
        });
        found
    }
}

/// The sections of a `.dwo` file, unless its `DW_AT_dwo_id` shows that it is left over from another build.
fn load_dwo(elf: &Elf, id: DwoId) -> Option<File> {
    // gcc puts each type unit in a section of its own, all with this one name.
    let infos = elf.sections().iter().rev().filter(|section| section.name == ".debug_info.dwo");
    let info = infos.filter_map(|section| elf.section_data(section)).find(|info| {
        !File::load(|id| (id == SectionId::DebugInfo).then(|| info.clone())).starts.is_empty()
    });
    let file = File::load(|id| match id {
        SectionId::DebugInfo if info.is_some() => info.clone(),
        _ => elf.section(id.dwo_name()?),
    });
    (file.dwo_id() == Some(id)).then_some(file)
}

struct Package {
    index: Bytes,
    sections: Vec<(SectionId, Bytes)>,
}

impl Package {
    /// Loads the package if it holds the unit `id`.
    fn load(elf: &Elf, id: DwoId) -> Option<Self> {
        use SectionId::*;
        let index = elf.section(".debug_cu_index")?;
        gimli::DebugCuIndex::new(&index, gimli::LittleEndian).index().ok()?.find(id.0)?;
        let sections = [DebugInfo, DebugAbbrev, DebugRngLists, DebugStr, DebugStrOffsets];
        let sections =
            sections.into_iter().filter_map(|id| Some((id, elf.section(id.dwo_name()?)?)));
        Some(Package { index, sections: sections.collect() })
    }

    fn unit(&self, id: DwoId) -> Option<File> {
        let index = gimli::DebugCuIndex::new(&self.index, gimli::LittleEndian).index().ok()?;
        let parts: Vec<_> = index.sections(index.find(id.0)?).ok()?.collect();
        Some(File::load(|id| {
            let (_, whole) = self.sections.iter().find(|section| section.0 == id)?;
            if id == SectionId::DebugStr {
                return Some(whole.clone());
            }
            let part = parts.iter().find(|part| part.section.section_id() == id)?;
            Some(whole.slice_ref(whole.get(part.offset as usize..)?.get(..part.size as usize)?))
        }))
    }
}
