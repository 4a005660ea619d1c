//! The table writer: lines up cells in columns. Only layouts that copy perf's do without it.

use std::borrow::Cow;
use std::fmt;

use super::style::{BOLD, styled};
use super::width::{display_width, pad_end, pad_start};
use crate::{WriteOptions, printable};

/// A column is never shortened below this width to fit a terminal.
pub(super) const NARROWEST: usize = 24;

/// Cuts text to a width, as [`fit`](crate::fit) and [`keep_end`](crate::keep_end) do.
type Shorten = fn(&str, usize) -> Cow<'_, str>;

/// How one column of a [`TextTable`] is laid out. It is as wide as its widest cell, within its bounds.
#[derive(Clone, Copy, Debug)]
pub struct TextColumn {
    pad: fn(&str, usize) -> String,
    min_width: usize,
    max_width: usize,
    shorten: Option<Shorten>,
}

impl TextColumn {
    /// A column that is aligned to the left, for names.
    pub fn left() -> Self {
        Self { pad: pad_end, min_width: 0, max_width: usize::MAX, shorten: None }
    }

    /// A column that is aligned to the right, for numbers.
    pub fn right() -> Self {
        Self { pad: pad_start, ..Self::left() }
    }

    /// Makes it at least this wide.
    pub fn min_width(self, min_width: usize) -> Self {
        Self { min_width, ..self }
    }

    /// Pads to no more than this. A wider cell pushes only its own row to the right.
    pub fn max_width(self, max_width: usize) -> Self {
        Self { max_width, ..self }
    }

    /// Lets `shorten` cut its cells where the table would be wider than the terminal.
    pub(super) fn shortened_by(self, shorten: Shorten) -> Self {
        Self { shorten: Some(shorten), ..self }
    }
}

/// Rows of text, which `Display` writes with their columns lined up and control characters escaped.
#[derive(Debug, Default)]
pub struct TextTable {
    columns: Vec<TextColumn>,
    /// Each cell's text and style.
    rows: Vec<Vec<(String, Option<&'static str>)>>,
    has_header: bool,
    indent: usize,
    gap: usize,
    color: bool,
    terminal_width: Option<usize>,
}

impl TextTable {
    /// An empty table, with two spaces between its columns.
    pub fn new(columns: impl IntoIterator<Item = TextColumn>) -> Self {
        Self { columns: columns.into_iter().collect(), gap: 2, ..Self::default() }
    }

    /// Sets the spaces before each row.
    pub fn indent(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// Sets the spaces between columns.
    pub fn gap(self, gap: usize) -> Self {
        Self { gap, ..self }
    }

    /// Adds the first row, which is bold on a terminal, and takes colour and width from `options`.
    pub(super) fn with_header(
        mut self,
        titles: impl IntoIterator<Item: AsRef<str>>,
        options: &WriteOptions,
    ) -> Self {
        self.row(titles);
        Self { has_header: true, color: options.color, terminal_width: options.width, ..self }
    }

    /// Adds a row. It may have fewer cells than there are columns.
    pub fn row(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        self.styled_row(cells.into_iter().map(|text| (text, None)));
    }

    /// Adds a row whose cells may each have a [style](crate::style).
    pub(super) fn styled_row(
        &mut self,
        cells: impl IntoIterator<Item = (impl AsRef<str>, Option<&'static str>)>,
    ) {
        let cells = cells.into_iter().map(|(text, style)| (printable(text.as_ref()).into(), style));
        self.rows.push(cells.collect());
    }

    /// The width of each column. The widest that may be shortened gives way until the table fits the terminal.
    fn widths(&self) -> Vec<usize> {
        let widths = self.columns.iter().enumerate().map(|(index, column)| {
            let cells = self.rows.iter().filter_map(|row| row.get(index));
            cells.map(|(text, _)| display_width(text)).fold(column.min_width, usize::max)
        });
        let mut widths: Vec<_> = widths.collect();
        let used =
            self.indent + widths.iter().sum::<usize>() + self.gap * widths.len().saturating_sub(1);
        for _ in 0..used.saturating_sub(self.terminal_width.unwrap_or(usize::MAX)) {
            let columns = widths.iter_mut().zip(&self.columns);
            let flexible =
                columns.filter(|(width, it)| it.shorten.is_some() && **width > NARROWEST);
            let Some((widest, _)) = flexible.max_by_key(|(width, _)| **width) else { break };
            *widest -= 1;
        }
        widths
    }
}

impl fmt::Display for TextTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (widths, gap) = (self.widths(), " ".repeat(self.gap));
        for (index, row) in self.rows.iter().enumerate() {
            let cells = row.iter().zip(&self.columns).zip(&widths);
            let cells = cells.map(|(((text, style), column), &width)| {
                let text = column.shorten.map_or(text.into(), |shorten| shorten(text, width));
                styled(
                    style.filter(|_| self.color),
                    (column.pad)(&text, width.min(column.max_width)),
                )
            });
            let line = " ".repeat(self.indent) + &cells.collect::<Vec<_>>().join(&gap);
            let is_bold = index == 0 && self.has_header && self.color;
            writeln!(f, "{}", styled(is_bold.then_some(BOLD), line.trim_end()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_line_up() {
        let mut table =
            TextTable::new([TextColumn::left(), TextColumn::right(), TextColumn::left()]);
        table.row(["解析", "1", "a"]);
        table.row(["parse", "二十", "b"]);
        table.row(["e\u{301}", "300", "c"]);
        assert_eq!(table.to_string(), "解析      1  a\nparse  二十  b\ne\u{301}       300  c\n");
    }

    #[test]
    fn a_cell_past_the_maximum_moves_only_its_own_row() {
        let mut table =
            TextTable::new([TextColumn::left().max_width(3), TextColumn::left()]).indent(1);
        [&["a", "1"][..], &["bcdef", "2"], &["\n"]].iter().for_each(|row| table.row(*row));
        assert_eq!(table.to_string(), " a    1\n bcdef  2\n \\n\n");
    }

    #[test]
    fn names_are_shortened_to_the_terminal() {
        let columns = [TextColumn::right(), TextColumn::left().shortened_by(crate::fit)];
        let mut table =
            TextTable::new(columns).with_header(["N", "Name"], &WriteOptions::new().width(30));
        table.row(["1", &"語".repeat(40)]);
        assert_eq!(table.to_string(), format!("N  Name\n1  {}…\n", "語".repeat(13)));
    }
}
