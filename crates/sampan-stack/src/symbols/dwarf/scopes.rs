//! One unit's functions and the calls inlined into them.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{AttributeValue, UnitRef};
use rustc_hash::FxHashMap;

use super::lines::{Lines, Position};
use super::units::{DieRef, DwarfFile};
use super::{MOST_RANGES, Slice, holders};

/// Only so many of a unit's functions without code are kept.
const MOST_CODELESS: usize = 4096;
/// A function with one of these is only declared, was inlined, or had code that the linker discarded.
const NOT_CODELESS: [gimli::DwAt; 4] =
    [gimli::DW_AT_declaration, gimli::DW_AT_inline, gimli::DW_AT_low_pc, gimli::DW_AT_ranges];

/// A function, or a call inlined into one.
pub(super) struct Scope {
    /// The entry that leads to its name.
    pub origin: DieRef,
    /// Where the enclosing scope calls it.
    pub called_at: Option<Position>,
    parent: Option<u32>,
    /// The outermost scope around it, which may be itself.
    function: u32,
}

impl Scope {
    pub fn is_inlined(&self) -> bool {
        self.parent.is_some()
    }
}

#[derive(Default)]
pub(super) struct Scopes {
    /// Parents come before their children.
    scopes: Vec<Scope>,
    /// The code of functions, by address.
    functions: Vec<(Range<u64>, u32)>,
    /// The code of inlined calls, by the function that they are in.
    calls: Vec<(Range<u64>, u32)>,
    /// The functions that are defined, but neither have code nor are inlined anywhere.
    pub codeless: Vec<DieRef>,
    /// Where the first few pieces of each function's code start, inlined or not. Made on demand.
    starts: OnceCell<FxHashMap<DieRef, Vec<u64>>>,
}

impl Scopes {
    /// Reads the unit up to its first malformed entry, leaving out code placed before `code_start`.
    pub fn parse(unit: UnitRef<Slice>, place: DwarfFile, code_start: u64) -> Self {
        let mut this = Self::default();
        this.read(unit, place, code_start);
        this.functions.sort_unstable_by_key(|(range, scope)| (range.start, *scope));
        this.calls.sort_by_key(|(_, scope)| this.scopes[*scope as usize].function);
        this
    }

    fn read(&mut self, unit: UnitRef<Slice>, place: DwarfFile, code_start: u64) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        // The enclosing functions and calls with their depths; `None` for those that have no code.
        let mut open: Vec<(isize, Option<u32>)> = Vec::new();
        let (mut attributes, mut visited) = (Vec::new(), 0);
        while !entries.is_empty() && visited < MOST_RANGES {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            while open.pop_if(|scope| scope.0 >= depth).is_some() {}
            let parent = match (abbreviation.tag(), open.last()) {
                (gimli::DW_TAG_subprogram, _) => None,
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(parent)))) => Some(parent),
                _ => {
                    entries.skip_attributes(abbreviation.attributes()).ok()?;
                    continue;
                }
            };
            entries.read_attributes(abbreviation.attributes(), &mut attributes).ok()?;
            let value =
                |name| attributes.iter().find(|it| it.name() == name).map(gimli::Attribute::value);

            let index = self.scopes.len() as u32;
            let ranges = if parent.is_some() { &mut self.calls } else { &mut self.functions };
            let known = ranges.len();
            for_each_range(unit, value, |range| {
                visited += 1;
                if range.start >= code_start && !range.is_empty() {
                    ranges.push((range, index));
                }
            });
            let has_code = ranges.len() > known;
            if parent.is_none()
                && !has_code
                && self.codeless.len() < MOST_CODELESS
                && NOT_CODELESS.into_iter().all(|name| value(name).is_none())
            {
                self.codeless.push(DieRef::new(place, &unit, offset));
            }
            // A call with no code of its own may still enclose some.
            let kept = has_code || parent.is_some();
            open.push((depth, kept.then_some(index)));
            if kept {
                let number = |name| match value(name)? {
                    AttributeValue::FileIndex(index) => Some(index as u32),
                    other => other.udata_value().map(|number| number as u32),
                };
                let line = number(gimli::DW_AT_call_line).unwrap_or(0);
                let origin = value(gimli::DW_AT_abstract_origin).filter(|_| parent.is_some());
                let origin = origin.and_then(|origin| DieRef::of_attribute(place, &unit, origin));
                self.scopes.push(Scope {
                    origin: origin.unwrap_or(DieRef::new(place, &unit, offset)),
                    called_at: number(gimli::DW_AT_call_file).map(|file| Position { file, line }),
                    parent,
                    function: parent.map_or(index, |parent| self.scopes[parent as usize].function),
                });
            }
        }
        Some(())
    }

    /// For a function without `DW_AT_decl_line`, the lowest line at which a piece of its code starts.
    pub fn early_position(&self, function: DieRef, lines: &Lines) -> Option<Position> {
        const MOST_STARTS: usize = 8;
        let starts = self.starts.get_or_init(|| {
            let mut starts = FxHashMap::<_, Vec<_>>::default();
            for (range, scope) in self.functions.iter().chain(&self.calls) {
                let known = starts.entry(self.scopes[*scope as usize].origin).or_default();
                known.extend((known.len() < MOST_STARTS).then_some(range.start));
            }
            starts
        });
        let position = |&address: &u64| {
            let mut position = lines.position(address);
            for scope in self.around(address) {
                if scope.origin == function {
                    return position.filter(|position| position.line != 0);
                }
                position = scope.called_at;
            }
            None
        };
        let positions: Vec<_> = starts.get(&function)?.iter().filter_map(position).collect();
        let file = positions.first()?.file;
        positions.into_iter().filter(|it| it.file == file).min_by_key(|it| it.line)
    }

    /// The scopes that hold `address`, innermost first.
    pub fn around(&self, address: u64) -> impl Iterator<Item = &Scope> {
        let scope = |index: u32| &self.scopes[index as usize];
        let innermost = holders(&self.functions, address).next().map(|&function| {
            let first = self.calls.partition_point(|(_, call)| scope(*call).function < function);
            let calls = self.calls[first..]
                .iter()
                .take_while(|(_, call)| scope(*call).function == function);
            let deepest = calls.filter(|(range, _)| range.contains(&address)).last();
            scope(deepest.map_or(function, |(_, call)| *call))
        });
        std::iter::successors(innermost, move |inner| inner.parent.map(scope))
    }
}

fn for_each_range<'a>(
    unit: UnitRef<Slice<'a>>,
    value: impl Fn(gimli::DwAt) -> Option<AttributeValue<Slice<'a>>>,
    mut visit: impl FnMut(Range<u64>),
) -> Option<()> {
    if let Some(list) = value(gimli::DW_AT_ranges) {
        let mut ranges = unit.attr_ranges(list).ok()??;
        while let Some(range) = ranges.next().ok()? {
            visit(range.begin..range.end);
        }
    } else {
        let start = unit.attr_address(value(gimli::DW_AT_low_pc)?).ok()??;
        visit(match value(gimli::DW_AT_high_pc)? {
            AttributeValue::Udata(size) => start..start.checked_add(size)?,
            end => start..unit.attr_address(end).ok()??,
        });
    }
    Some(())
}
