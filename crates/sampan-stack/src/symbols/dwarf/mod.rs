//! Source positions and inlined calls from DWARF.
//!
//! A profile touches few of a binary's compilation units, so only those are parsed. The `addr2line`
//! crate opens every unit first, which for libc takes longer than all the rest of its naming.

mod defined;
mod lines;
mod scopes;
mod split;
mod supplement;
mod types;
mod units;

use std::cell::OnceCell;
use std::ops::Range;

use bytes::Bytes;
use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::Definition;
use sampan_data::limits::MOST_INLINED;

use self::lines::Lines;
use self::scopes::Scopes;
use self::split::SplitFiles;
use self::units::{Declared, DeclaredFile, DieRef, DwarfFile, File, Units};
use super::Frame;
use crate::elf::{DebugFiles, Elf, Svma};

type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// Ranges may overlap, so this many of those that start before an address are tested for it.
const OVERLAP: usize = 16;
/// More ranges than any real unit or list of units has. A crafted one can name one long list from
/// every entry.
const MOST_RANGES: usize = 1 << 23;

/// The items that hold `address`, from a list in order of their starts.
fn holders<T>(items: &[(Range<u64>, T)], address: u64) -> impl Iterator<Item = &T> {
    let before = &items[..items.partition_point(|(range, _)| range.start <= address)];
    let nearest = before.iter().rev().take(OVERLAP);
    nearest.filter(move |(range, _)| address < range.end).map(|(_, item)| item)
}

/// What one compilation unit says about its code.
struct UnitCode {
    lines: Lines,
    scopes: Scopes,
    split: Option<File>,
    /// Whether one source file may have several functions of one name, as all but C's may.
    has_namespaces: bool,
    names: FxHashMap<DieRef, (String, Option<Definition>)>,
    /// The names of the functions in [`Scopes::codeless`], read on first use.
    codeless: OnceCell<FxHashSet<String>>,
}

/// The DWARF of one binary.
pub(super) struct Dwarf {
    main: File,
    shared: Option<File>,
    split_files: SplitFiles,
    /// Linkers leave the debug data of discarded functions in place, at addresses near zero.
    code_start: u64,
    /// Where each unit's code lies, and the unit's offset.
    ranges: Vec<(Range<u64>, usize)>,
    /// The units that `.debug_aranges` leaves out. They are opened only when it has no answer.
    unlisted: Vec<usize>,
    parsed: FxHashMap<usize, Option<UnitCode>>,
    /// The functions that all units define. Only a binary that may have folded code needs them.
    defined: Option<FxHashSet<u64>>,
}

impl Dwarf {
    pub fn load(debug: &Elf, files: &dyn DebugFiles) -> Self {
        let of_elf = |elf: &Elf| File::load(|id| elf.section(id.name()));
        let code =
            debug.sections().iter().filter(|section| section.is_executable() && section.size > 0);
        let mut dwarf = Dwarf {
            main: of_elf(debug),
            shared: supplement::shared_file(debug, files).as_ref().map(of_elf),
            split_files: SplitFiles::default(),
            code_start: code.map(|section| section.address.0).min().unwrap_or(0).max(1),
            ranges: Vec::new(),
            unlisted: Vec::new(),
            parsed: FxHashMap::default(),
            defined: None,
        };
        dwarf.read_aranges(&debug.section(".debug_aranges").unwrap_or_default());
        dwarf
    }

    fn read_aranges(&mut self, section: &Bytes) {
        let mut listed = FxHashSet::default();
        let mut headers = gimli::DebugAranges::new(section, gimli::LittleEndian).headers();
        while let Ok(Some(header)) = headers.next() {
            let unit = header.debug_info_offset().0;
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                listed.insert(unit);
                self.ranges.push((entry.range().begin..entry.range().end, unit));
            }
        }
        self.unlisted =
            self.main.starts.iter().copied().filter(|unit| !listed.contains(unit)).collect();
        self.order_ranges();
    }

    fn read_unlisted(&mut self) {
        let units = Units::new(&self.main, self.shared.as_ref(), None);
        for offset in std::mem::take(&mut self.unlisted) {
            let Some(unit) = units.open_once(offset) else { continue };
            let Ok(mut ranges) = units.view(DwarfFile::Main, &unit).unit_ranges() else { continue };
            while self.ranges.len() < MOST_RANGES
                && let Ok(Some(range)) = ranges.next()
            {
                self.ranges.push((range.begin..range.end, offset));
            }
        }
        self.order_ranges();
    }

    fn order_ranges(&mut self) {
        self.ranges.retain(|(range, _)| range.start >= self.code_start && !range.is_empty());
        self.ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
    }

    /// The frames at `address`, innermost first. A function whose name is unknown has an empty one.
    pub fn frames(&mut self, address: Svma, files: &dyn DebugFiles) -> Vec<Frame> {
        self.units_at(address)
            .into_iter()
            .find_map(|unit| self.frames_in(unit, address.0, files))
            .unwrap_or_default()
    }

    fn units_at(&mut self, address: Svma) -> Vec<usize> {
        if holders(&self.ranges, address.0).next().is_none() && !self.unlisted.is_empty() {
            self.read_unlisted();
        }
        holders(&self.ranges, address.0).copied().collect()
    }

    fn frames_in(
        &mut self,
        unit: usize,
        address: u64,
        files: &dyn DebugFiles,
    ) -> Option<Vec<Frame>> {
        self.ensure_parsed(unit, files);
        let UnitCode { lines, scopes, split, has_namespaces, names, .. } =
            self.parsed.get_mut(&unit)?.as_mut()?;
        let frame = |(function, definition), position: Option<lines::Position>| Frame {
            function,
            definition,
            file: position.and_then(|position| lines.file(position.file)),
            line: position.map(|position| position.line).filter(|&line| line != 0),
        };
        let mut position = lines.position(address);
        let mut frames = Vec::new();
        let excess = scopes.around(address).count().saturating_sub(MOST_INLINED);
        if let Some(dropped) = scopes.around(address).take(excess).last() {
            position = dropped.called_at;
        }
        for scope in scopes.around(address).skip(excess) {
            let name = names.entry(scope.origin).or_insert_with(|| {
                let units = Units::new(&self.main, self.shared.as_ref(), split.as_ref());
                let Declared { name, is_unique, file } = units.function(scope.origin);
                let place = match file {
                    _ if is_unique => None,
                    Some(DeclaredFile::Path(path)) => Some((path, 0)),
                    Some(DeclaredFile::OfSkeleton(index)) => {
                        lines.file(index).map(|path| (path, 0))
                    }
                    // With `-gline-tables-only`, an inlined function has no namespace and no `DW_AT_decl_file`.
                    None => scopes.early_position(scope.origin, lines).and_then(|position| {
                        let is_bare = *has_namespaces && scope.is_inlined();
                        Some((lines.file(position.file)?, if is_bare { position.line } else { 0 }))
                    }),
                };
                (name, place.map(|(file, line)| Definition::new(file, line)))
            });
            frames.push(frame(name.clone(), position));
            position = scope.called_at;
        }
        if frames.is_empty() {
            frames.push(frame(Default::default(), Some(position?)));
        }
        Some(frames)
    }

    fn ensure_parsed(&mut self, unit: usize, files: &dyn DebugFiles) {
        if !self.parsed.contains_key(&unit) {
            let code = self.parse(unit, files);
            self.parsed.insert(unit, code);
        }
    }

    fn parse(&mut self, offset: usize, files: &dyn DebugFiles) -> Option<UnitCode> {
        let units = Units::new(&self.main, self.shared.as_ref(), None);
        let skeleton = units.open_once(offset)?;
        let lines = Lines::parse(units.view(DwarfFile::Main, &skeleton), self.code_start);
        let split = self.split_files.find(units.view(DwarfFile::Main, &skeleton), files);
        let units = Units::new(&self.main, self.shared.as_ref(), split.as_ref());
        let (place, unit) = units.with_entries(skeleton);
        let scopes = Scopes::parse(units.view(place, &unit), place, self.code_start);
        let has_namespaces = !matches!(
            defined::language(units.view(place, &unit)),
            Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17)
        );
        let (names, codeless) = Default::default();
        Some(UnitCode { lines, scopes, split, has_namespaces, names, codeless })
    }

    /// Whether the integer variable at `address`, or else the one declared as `name`, is signed.
    pub fn is_signed(
        &mut self,
        address: Svma,
        name: &[u8],
        files: &dyn DebugFiles,
    ) -> Option<bool> {
        let mut by_declaration = None;
        for &offset in &self.main.starts {
            let units = Units::new(&self.main, self.shared.as_ref(), None);
            let Some(skeleton) = units.open_once(offset) else { continue };
            let split = self.split_files.find(units.view(DwarfFile::Main, &skeleton), files);
            let units = Units::new(&self.main, self.shared.as_ref(), split.as_ref());
            let (place, unit) = units.with_entries(skeleton);
            match types::find_variable(units.view(place, &unit), place, address.0, name) {
                Some(types::Variable::Defined(entry)) => return types::is_signed(&units, entry),
                Some(types::Variable::Declared(entry)) => {
                    by_declaration = by_declaration.or_else(|| types::is_signed(&units, entry));
                }
                None => {}
            }
        }
        by_declaration
    }
}
