//! Tells apart functions that share a name but are defined in different files or lines, as `helper (a.c)` and `helper
//! (b.c)`.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, FunctionRow};
use crate::Profile;

/// A file of the catalog, and a line near the start of a function in it or 0.
type Definition = (u32, u32);

/// One frame at a location.
#[derive(Clone, Copy, Debug)]
pub(super) struct Name {
    pub(super) function: u32,
    pub(super) file: Option<u32>,
    /// Zero if unknown.
    pub(super) line: u32,
    pub(super) definition: Option<Definition>,
}

/// The lines of one function, and all definitions in the debug data that overlap them.
struct SourceRange {
    /// The parts of the file's path.
    path: Vec<String>,
    /// From its first known line to its last.
    lines: (u32, u32),
    definitions: Vec<Definition>,
}

/// Moves each of `names` whose function has several definitions to a function for its own.
pub(super) fn separate(catalog: &mut Catalog, names: &mut [Name]) {
    // The first definition of each function, and whether it has others.
    let mut first = vec![(None, false); catalog.functions.items().len()];
    for name in names.iter().filter(|name| name.definition.is_some()) {
        let (known, has_others) = &mut first[name.function as usize];
        *known = known.or(name.definition);
        *has_others |= *known != name.definition;
    }
    let mut last_lines = vec![FxHashMap::default(); first.len()];
    for name in names.iter().filter(|name| first[name.function as usize].1) {
        let Some(definition @ (file, start)) = name.definition else { continue };
        let last = last_lines[name.function as usize].entry(definition).or_insert(start);
        if name.file == Some(file) {
            *last = name.line.max(*last);
        }
    }

    let mut moved = FxHashMap::default();
    for (function, last_lines) in (0..).zip(last_lines).filter(|(_, lines)| !lines.is_empty()) {
        let ranges = ranges(catalog, last_lines);
        if ranges.len() < 2 {
            continue;
        }
        let row = catalog.functions[function].clone();
        for (range, label) in ranges.iter().zip(labels(&ranges)) {
            let name: Arc<str> = format!("{} ({label})", row.source_name()).into();
            let suffix_len = (name.len() - row.source_name().len()) as u32;
            let own = catalog.functions.intern(FunctionRow { name, suffix_len, ..row.clone() });
            moved.extend(range.definitions.iter().map(|&definition| ((function, definition), own)));
        }
    }
    for name in names.iter_mut().filter(|name| first[name.function as usize].1) {
        let own = name.definition.and_then(|definition| moved.get(&(name.function, definition)));
        name.function = own.copied().unwrap_or(name.function);
    }
}

/// The distinct functions, by file and line.
///
/// Two units may spell a header's path differently, and start a copy of a function at another line.
fn ranges(catalog: &Catalog, last_lines: FxHashMap<Definition, u32>) -> Vec<SourceRange> {
    let range = |(definition @ (file, first), last): (Definition, u32)| SourceRange {
        path: parts(&catalog.files[file]),
        lines: (first, if first == 0 { u32::MAX } else { last }),
        definitions: vec![definition],
    };
    let mut ranges: Vec<_> = last_lines.into_iter().map(range).collect();
    crate::stable_sort::by(&mut ranges, |a, b| (&a.path, a.lines).cmp(&(&b.path, b.lines)));
    ranges.dedup_by(|later, kept| {
        let is_same = later.path == kept.path && later.lines.0 <= kept.lines.1;
        if is_same {
            kept.lines.1 = kept.lines.1.max(later.lines.1);
            kept.definitions.append(&mut later.definitions);
        }
        is_same
    });
    ranges
}

fn parts(path: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop().is_none() {
            parts.push(part.to_owned());
        }
    }
    parts
}

/// For each range, the shortest end of its path that no other file has, and its line if the file has several.
fn labels(ranges: &[SourceRange]) -> Vec<String> {
    let mut files: Vec<_> = ranges.iter().map(|range| &range.path[..]).collect();
    files.dedup();
    let mut files_ending_in = FxHashMap::<&[String], usize>::default();
    for path in files {
        (0..path.len()).for_each(|start| *files_ending_in.entry(&path[start..]).or_default() += 1);
    }
    let in_one_file = ranges.chunk_by(|one, next| one.path == next.path);
    let labels = in_one_file.flat_map(|ranges| {
        let path = &ranges[0].path[..];
        let mut ends = (0..path.len()).rev().map(|start| &path[start..]);
        let file = ends.find(|end| files_ending_in[end] == 1).unwrap_or(path).join("/");
        ranges.iter().map(move |range| match ranges.len() {
            1 => file.clone(),
            _ => format!("{file}:{}", range.lines.0),
        })
    });
    labels.collect()
}

/// The [undivided names](FunctionRow::undivided_name) that `runs` do not all divide into the same rows.
///
/// A run that never met one of two functions calls the other by its plain name, and lines move between builds.
pub(crate) fn unevenly_divided<'a>(runs: impl Iterator<Item = &'a Profile>) -> FxHashSet<String> {
    let divisions = |run: &'a Profile| {
        let mut divisions = FxHashMap::<String, Vec<&str>>::default();
        for row in run.catalog.functions.items().iter().filter(|row| row.suffix_len > 0) {
            let name = row.undivided_name();
            if *name != *row.name {
                divisions.entry(name.into()).or_default().push(&row.name);
            }
        }
        divisions.values_mut().for_each(|names| names.sort_unstable());
        divisions
    };
    let all: Vec<_> = runs.map(divisions).collect();
    let names = all.iter().flat_map(|divisions| divisions.keys());
    let uneven = names.filter(|&name| all.iter().any(|other| other.get(name) != all[0].get(name)));
    uneven.cloned().collect()
}
