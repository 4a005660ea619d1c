//! Reports that are a few facts and some tables, as text, CSV or JSON.

use std::io::{self, Write};

use sampan_data::Warning;
use serde_json::{Map, Value, json};

use super::escape::write_json;
use super::style::{BOLD, DIM};
use super::text::paint;
use super::{csv, humanize};
use crate::error::unknown_name;
use crate::{Error, Format, TextColumn, TextTable, WriteOptions, fit, printable};

/// The rows of a table in text, unless the options say otherwise.
const TEXT_ROWS: usize = 30;

/// One value.
#[derive(Clone, Debug)]
pub enum Cell {
    /// A name.
    Text(String),
    /// A whole number.
    Count(u64),
    /// An average.
    Mean(f64),
    /// A part, from 0 to 1.
    Share(f64),
    /// The recording does not tell.
    Unknown,
}

impl Cell {
    /// `part` of `whole`, which is unknown if that is 0.
    pub fn share(part: u64, whole: u64) -> Self {
        if whole == 0 { Self::Unknown } else { Self::Share(part as f64 / whole as f64) }
    }

    fn text(&self) -> String {
        match self {
            Self::Text(text) => printable(text).into(),
            Self::Count(count) => humanize::count(*count),
            Self::Mean(mean) => format!("{mean:.1}"),
            Self::Share(share) => format!("{:.2}%", share * 100.0),
            Self::Unknown => "-".into(),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Text(text) => json!(text),
            Self::Count(count) => json!(count),
            Self::Mean(number) | Self::Share(number) => json!(number),
            Self::Unknown => Value::Null,
        }
    }

    fn csv(&self) -> String {
        match self {
            Self::Text(text) => csv::cell(text),
            Self::Unknown => String::new(),
            number => number.json().to_string(),
        }
    }
}

#[derive(Debug)]
struct Table {
    name: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
}

/// A report. Its facts, tables and columns are named by their keys in JSON.
#[derive(Debug)]
pub struct Tables<'a> {
    facts: Vec<(&'static str, Cell)>,
    warnings: &'a [Warning],
    tables: Vec<Table>,
}

impl<'a> Tables<'a> {
    /// A report with only its warnings.
    pub fn new(warnings: &'a [Warning]) -> Self {
        Self { facts: Vec::new(), warnings, tables: Vec::new() }
    }

    /// Adds a line to the summary.
    pub fn fact(&mut self, name: &'static str, value: Cell) {
        self.facts.push((name, value));
    }

    /// Adds a table whose first column is each row's share. CSV holds only the last table.
    pub fn table(&mut self, name: &'static str, columns: &[&'static str], rows: Vec<Vec<Cell>>) {
        self.tables.push(Table { name, columns: columns.to_vec(), rows });
    }

    /// Writes the report.
    ///
    /// # Errors
    ///
    /// If the writer fails, or the format is not one of the three.
    pub fn write(
        &self,
        format: Format,
        options: &WriteOptions,
        mut out: impl Write,
    ) -> Result<(), Error> {
        super::write_buffered(&mut out, |out| match format {
            Format::Text => self.write_text(options, out),
            Format::Json => self.write_json(options, out),
            Format::Csv => self.tables.last().map_or(Ok(()), |table| table.write_csv(options, out)),
            _ => Err(unknown_name("format of tables", format.name(), "text, csv, json").into()),
        })
    }

    fn write_text(&self, options: &WriteOptions, out: &mut impl Write) -> io::Result<()> {
        let facts = self.facts.iter().map(|(name, value)| (*name, value.text()));
        let warnings = self.warnings.iter().map(|warning| ("warning", printable(warning).into()));
        for (name, text) in facts.chain(warnings) {
            let label = format!("{:13}", title(name) + ":");
            writeln!(out, "{} {text}", paint(options, BOLD, label))?;
        }
        let mut tables = self.tables.iter().filter(|table| !table.rows.is_empty());
        tables.try_for_each(|table| table.write_text(options, out))
    }

    fn write_json(&self, options: &WriteOptions, out: &mut impl Write) -> io::Result<()> {
        let mut all = object(self.facts.iter().map(|(name, value)| (*name, value)));
        all.insert("warnings".into(), self.warnings.iter().map(Warning::as_str).collect());
        for table in &self.tables {
            let rows = table.shown(options, usize::MAX);
            let rows = rows.map(|row| object(table.columns.iter().copied().zip(row)));
            all.insert(table.name.into(), rows.collect());
        }
        write_json(out, &all.into())?;
        writeln!(out)
    }
}

impl Table {
    fn shown(&self, options: &WriteOptions, usual: usize) -> impl Iterator<Item = &Vec<Cell>> {
        let least = options.min_share.unwrap_or(0.0);
        let is_small =
            move |row: &[Cell]| matches!(row, [Cell::Share(share), ..] if *share < least);
        self.rows.iter().filter(move |row| !is_small(row)).take(options.limit.unwrap_or(usual))
    }

    fn write_csv(&self, options: &WriteOptions, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.columns.join(","))?;
        self.shown(options, usize::MAX).try_for_each(|row| {
            writeln!(out, "{}", row.iter().map(Cell::csv).collect::<Vec<_>>().join(","))
        })
    }

    fn write_text(&self, options: &WriteOptions, out: &mut impl Write) -> io::Result<()> {
        let rows: Vec<_> = self.shown(options, TEXT_ROWS).collect();
        let has = |index: usize, test: fn(&Cell) -> bool| rows.iter().any(|row| test(&row[index]));
        let is_known = |&index: &usize| has(index, |cell| !matches!(cell, Cell::Unknown));
        let known: Vec<_> = (0..self.columns.len()).filter(is_known).collect();
        let columns =
            known.iter().map(|&index| match has(index, |it| matches!(it, Cell::Text(_))) {
                true => TextColumn::left().max_width(200).shortened_by(fit),
                false => TextColumn::right(),
            });
        // These tables leave a margin of two columns.
        let width = options.width.map(|width| width.saturating_sub(2));
        let titles = known.iter().map(|&index| title(self.columns[index]));
        let mut table =
            TextTable::new(columns).with_header(titles, &WriteOptions { width, ..options.clone() });
        rows.iter().for_each(|row| table.row(known.iter().map(|&index| row[index].text())));
        write!(out, "\n{table}")?;
        match self.rows.len() - rows.len() {
            0 => Ok(()),
            more => {
                writeln!(out, "{}", paint(options, DIM, humanize::counted(more as u64, "more row")))
            }
        }
    }
}

fn object<'a>(cells: impl Iterator<Item = (&'a str, &'a Cell)>) -> Map<String, Value> {
    cells.map(|(name, cell)| (name.to_owned(), cell.json())).collect()
}

/// `Miss rate`, from `miss_rate`.
fn title(key: &str) -> String {
    key[..1].to_uppercase() + &key[1..].replace('_', " ")
}
