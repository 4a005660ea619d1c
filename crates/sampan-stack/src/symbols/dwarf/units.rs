//! Opens compilation units, and follows references among them and between files.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use gimli::{AttributeValue, DebugInfoOffset, SectionId, UnitOffset, UnitRef, UnitType};
use rustc_hash::FxHashMap;

use super::{Slice, lines};
use sampan_demangle::{demangle, is_mangled, may_be_file_local, readable};

pub(super) type Unit<'a> = gimli::Unit<Slice<'a>>;

/// A chain of references longer than this is taken for a loop.
pub(super) const MOST_HOPS: usize = 32;

/// The DWARF sections of one file that naming needs.
pub(super) struct File {
    sections: gimli::DwarfSections<Bytes>,
    /// Where its units start.
    pub starts: Vec<usize>,
    abbreviations: RefCell<FxHashMap<usize, Arc<gimli::Abbreviations>>>,
}

impl File {
    pub fn load(section: impl Fn(SectionId) -> Option<Bytes>) -> Self {
        use SectionId::*;
        let Ok(sections) = gimli::DwarfSections::load(|id| {
            let needed =
                matches!(id, DebugInfo | DebugAbbrev | DebugAddr | DebugRanges | DebugRngLists)
                    || matches!(id, DebugLine | DebugLineStr | DebugStr | DebugStrOffsets);
            Ok::<_, std::convert::Infallible>(
                needed.then(|| section(id)).flatten().unwrap_or_default(),
            )
        });
        let mut starts = Vec::new();
        let mut headers = sections.borrow(slice).units();
        while let Ok(Some(header)) = headers.next() {
            if !matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }) {
                starts.push(header.offset().0);
            }
        }
        File { sections, starts, abbreviations: RefCell::default() }
    }

    /// The id that ties a split file to its skeleton.
    pub fn dwo_id(&self) -> Option<gimli::DwoId> {
        let mut dwarf = self.sections.borrow(slice);
        dwarf.file_type = gimli::DwarfFileType::Dwo;
        dwarf.unit(dwarf.unit_header(DebugInfoOffset(*self.starts.first()?)).ok()?).ok()?.dwo_id
    }
}

fn slice(bytes: &Bytes) -> Slice<'_> {
    Slice::new(bytes, gimli::LittleEndian)
}

/// Which file an entry lies in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum DwarfFile {
    Main,
    Shared,
    Split,
}

/// A debugging information entry (DIE), by its offset in a file's `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DieRef {
    origin: DwarfFile,
    offset: usize,
}

impl DieRef {
    pub fn new(origin: DwarfFile, unit: &Unit, offset: UnitOffset) -> Self {
        DieRef { origin, offset: unit.header.offset().0.wrapping_add(offset.0) }
    }

    /// The entry that an attribute in `unit` refers to.
    pub fn of_attribute(
        origin: DwarfFile,
        unit: &Unit,
        value: AttributeValue<Slice>,
    ) -> Option<Self> {
        match value {
            AttributeValue::UnitRef(offset) => Some(Self::new(origin, unit, offset)),
            AttributeValue::DebugInfoRef(offset) => Some(DieRef { origin, offset: offset.0 }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(DieRef { origin: DwarfFile::Shared, offset: offset.0 })
            }
            _ => None,
        }
    }
}

/// An entry that has been read, with its unit.
pub(super) struct Die<'a> {
    origin: DwarfFile,
    pub unit: Unit<'a>,
    pub data: gimli::DebuggingInformationEntry<Slice<'a>>,
}

impl Die<'_> {
    /// The entry that the first of these attributes refers to.
    pub fn follow(&self, attributes: &[gimli::DwAt]) -> Option<DieRef> {
        let value = attributes.iter().find_map(|&name| self.data.attr_value(name))?;
        self.refers_to(value)
    }

    pub fn refers_to(&self, value: AttributeValue<Slice>) -> Option<DieRef> {
        DieRef::of_attribute(self.origin, &self.unit, value)
    }
}

/// The files that one unit's references can lead to. Those that are absent read as empty.
pub(super) struct Units<'a> {
    files: [Option<&'a File>; 3],
    dwarfs: [gimli::Dwarf<Slice<'a>>; 3],
}

impl<'a> Units<'a> {
    pub fn new(main: &'a File, shared: Option<&'a File>, split: Option<&'a File>) -> Self {
        let borrow = |file: Option<&'a File>| {
            file.map(|file| file.sections.borrow(slice)).unwrap_or_default()
        };
        let main_dwarf = main.sections.borrow_with_sup(shared.map(|file| &file.sections), slice);
        let mut split_dwarf = borrow(split);
        split_dwarf.make_dwo(&main_dwarf);
        Units {
            files: [Some(main), shared, split],
            dwarfs: [main_dwarf, borrow(shared), split_dwarf],
        }
    }

    pub fn view<'u>(&'u self, origin: DwarfFile, unit: &'u Unit<'a>) -> UnitRef<'u, Slice<'a>> {
        unit.unit_ref(&self.dwarfs[origin as usize])
    }

    /// Opens a unit of the main file, without caching its abbreviations.
    pub fn open_once(&self, offset: usize) -> Option<Unit<'a>> {
        let dwarf = &self.dwarfs[DwarfFile::Main as usize];
        dwarf.unit(dwarf.unit_header(DebugInfoOffset(offset)).ok()?).ok()
    }

    /// The unit that holds the entries of `skeleton`: the split one if there is one, else itself.
    pub fn with_entries(&self, skeleton: Unit<'a>) -> (DwarfFile, Unit<'a>) {
        let start = self.files[DwarfFile::Split as usize].and_then(|file| file.starts.first());
        match start.and_then(|&start| self.open(DwarfFile::Split, start)) {
            Some(mut unit) => {
                unit.copy_relocated_attributes(&skeleton);
                (DwarfFile::Split, unit)
            }
            None => (DwarfFile::Main, skeleton),
        }
    }

    /// Opens the unit that `offset` lies in.
    fn open(&self, origin: DwarfFile, offset: usize) -> Option<Unit<'a>> {
        let (file, dwarf) = (self.files[origin as usize]?, &self.dwarfs[origin as usize]);
        let start = *file.starts[..file.starts.partition_point(|&start| start <= offset)].last()?;
        let header = dwarf.unit_header(DebugInfoOffset(start)).ok()?;
        let mut cache = file.abbreviations.borrow_mut();
        let key = header.debug_abbrev_offset().0;
        let abbreviations =
            cache.get(&key).cloned().or_else(|| dwarf.abbreviations(&header).ok())?;
        cache.insert(key, abbreviations.clone());
        Unit::new_with_abbreviations(dwarf, header, abbreviations).ok()
    }

    /// Reads an entry. The unit of the `previous` one is used again if it is the same.
    pub fn entry(&self, at: DieRef, previous: Option<Die<'a>>) -> Option<Die<'a>> {
        let within = |unit: &Unit| DebugInfoOffset(at.offset).to_unit_offset(&unit.header);
        let unit = match previous {
            Some(entry) if entry.origin == at.origin && within(&entry.unit).is_some() => entry.unit,
            _ => self.open(at.origin, at.offset)?,
        };
        let data = unit.entry(within(&unit)?).ok()?;
        Some(Die { origin: at.origin, unit, data })
    }

    /// What a function's entry, and those that it refers to, say of it.
    pub fn function(&self, function: DieRef) -> Declared {
        let (mut plain, mut declared) = (None, Declared::default());
        let mut next = self.entry(function, None);
        for _ in 0..MOST_HOPS {
            let Some(entry) = next else { break };
            let unit = self.view(entry.origin, &entry.unit);
            let text = |name| unit.attr_string(entry.data.attr_value(name)?).ok();
            plain = plain.or_else(|| text(gimli::DW_AT_name));
            let linkage =
                text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
            let mangled = linkage.filter(|name| is_mangled(name));
            declared.is_unique = mangled.is_some_and(|name| !may_be_file_local(&name));
            if let (None, false, Some(AttributeValue::FileIndex(index))) =
                (&declared.file, declared.is_unique, entry.data.attr_value(gimli::DW_AT_decl_file))
            {
                declared.file = match &entry.unit.line_program {
                    _ if entry.origin == DwarfFile::Split => {
                        Some(DeclaredFile::OfSkeleton(index as u32))
                    }
                    Some(program) => {
                        lines::path(unit, program.header(), index).map(DeclaredFile::Path)
                    }
                    None => None,
                };
            }
            if let Some(mangled) = mangled {
                return Declared { name: demangle(&mangled), ..declared };
            }
            let origin = entry.follow(&[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification]);
            next = origin.and_then(|origin| self.entry(origin, Some(entry)));
        }
        Declared { name: plain.map(|name| readable(&name)).unwrap_or_default(), ..declared }
    }
}

/// A function as the debug data declares it.
#[derive(Default)]
pub(super) struct Declared {
    /// The mangled name is preferred, since it holds the namespaces too. Empty if there is none.
    pub name: String,
    /// No function from another place has that name.
    pub is_unique: bool,
    pub file: Option<DeclaredFile>,
}

pub(super) enum DeclaredFile {
    Path(Arc<str>),
    /// A split unit has no line table, and numbers its files as its skeleton does.
    OfSkeleton(u32),
}
