//! One unit's line table.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use gimli::UnitRef;

use super::Slice;
use sampan_demangle::readable;

/// A line in one of the unit's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub file: u32,
    pub line: u32,
}

/// `PATH_MAX`. A longer path is treated as unknown.
const LONGEST_PATH: usize = 4096;

/// The position of a `DW_LNE_end_sequence` row, which marks the end of a run of code.
const END: Position = Position { file: u32::MAX, line: 0 };

#[derive(Default)]
pub(super) struct Lines {
    /// Each position holds until the next row's address.
    rows: Vec<(u64, Position)>,
    files: Vec<Option<Arc<str>>>,
}

impl Lines {
    /// Reads the table up to its first malformed row, leaving out code placed before `code_start`.
    pub fn parse(unit: UnitRef<Slice>, code_start: u64) -> Self {
        let Some(program) = unit.line_program.clone() else { return Self::default() };
        let mut program = program.rows();
        let (mut runs, mut run) = (Vec::new(), Vec::<(u64, Position)>::new());
        while let Ok(Some((_, row))) = program.next_row() {
            let line = row.line().map_or(0, |line| line.get() as u32);
            let position = if row.end_sequence() {
                END
            } else {
                Position { file: row.file_index() as u32, line }
            };
            run.pop_if(|last| last.0 == row.address());
            if run.last().is_none_or(|last| last.1 != position) {
                run.push((row.address(), position));
            }
            if row.end_sequence() {
                runs.push(std::mem::take(&mut run));
            }
        }
        runs.sort_by_key(|run| run[0].0);
        let mut rows = Vec::<(u64, Position)>::with_capacity(runs.iter().map(Vec::len).sum());
        for run in runs {
            if run[0].0 >= rows.last().map_or(code_start, |end| end.0) {
                rows.extend(run);
            }
        }
        // Files count from 1 before DWARF 5, and from 0 since.
        let header = program.header();
        let files = (0..=header.file_names().len() as u64).map(|index| path(unit, header, index));
        Lines { rows, files: files.collect() }
    }

    pub fn position(&self, address: u64) -> Option<Position> {
        let before = &self.rows[..self.rows.partition_point(|row| row.0 <= address)];
        before.last().map(|row| row.1).filter(|&position| position != END)
    }

    pub fn file(&self, index: u32) -> Option<Arc<str>> {
        self.files.get(index as usize)?.clone()
    }
}

pub(super) fn path<'a>(
    unit: UnitRef<Slice<'a>>,
    header: &gimli::LineProgramHeader<Slice<'a>>,
    index: u64,
) -> Option<Arc<str>> {
    let file = header.file(index)?;
    // Folder 0 is the one that the compiler ran in.
    let folder =
        file.directory(header).filter(|_| file.directory_index() != 0 || unit.comp_dir.is_none());
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    if parts.iter().flatten().map(|part| part.len()).sum::<usize>() > LONGEST_PATH {
        return None;
    }
    let joined: PathBuf = parts.iter().flatten().map(|part| readable(part)).collect();
    let tidy: PathBuf = joined.components().filter(|part| *part != Component::CurDir).collect();
    tidy.to_str().map(Arc::from)
}
