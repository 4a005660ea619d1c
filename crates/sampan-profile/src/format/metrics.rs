//! Metrics as columns of the `text`, `csv` and `json` formats.

use std::io::Write;

use serde_json::{Map, Value, json};

use super::humanize;
use crate::{
    Error, Format, Formula, Group, GroupBy, MetricTable, Profile, WriteOptions, printable,
};

impl WriteOptions {
    pub(super) fn metric_table(&self, by: GroupBy) -> Option<&MetricTable> {
        self.metrics.iter().find(|(key, _)| *key == by).map(|(_, table)| table)
    }

    pub(super) fn metric_names(&self) -> &[String] {
        self.metrics.first().map_or(&[], |(_, table)| &table.names)
    }

    /// A row's values, for the self or the total cost, whichever orders the rows.
    pub(super) fn metric_values(&self, by: GroupBy, row: &Group) -> Vec<Option<f64>> {
        self.metric_table(by).map(|table| table.values(row, self.by_total)).unwrap_or_default()
    }
}

impl Formula {
    /// Writes a report on `profile` that has a column for each of `formulas`.
    ///
    /// # Errors
    ///
    /// If the writer fails, or the format has no table.
    pub fn write(
        formulas: &[Formula],
        profile: &Profile,
        format: Format,
        options: &WriteOptions,
        out: impl Write,
    ) -> Result<(), Error> {
        if !matches!(format, Format::Text | Format::Csv | Format::Json) {
            return Err(crate::error::unknown_name(
                "format of metrics",
                format.name(),
                "text, csv, json",
            ));
        }
        // A process's row is found by its name, which loses its arguments in a format for sharing.
        let shown = match format.is_for_sharing() && !options.arguments {
            true => profile.without_arguments(),
            false => profile.clone(),
        };
        let mut keys = vec![options.group_by];
        keys.extend((format == Format::Json).then_some(GroupBy::Function));
        keys.dedup();
        let metrics = keys.into_iter().map(|by| (by, MetricTable::new(&shown, formulas, by)));
        let options =
            WriteOptions { metrics: metrics.collect(), arguments: true, ..options.clone() };
        shown.write(format, &options, out)
    }
}

/// A value to three significant digits, which is more than sampling can resolve.
pub(super) fn text(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.0001 | 1e15.. => format!("{value:.2e}"),
        size @ ..99.95 => format!("{value:.*}", (2 - size.log10().floor() as i32) as usize),
        size if value < 0.0 => format!("-{}", humanize::count(size.round() as u64)),
        size => humanize::count(size.round() as u64),
    }
}

/// `ipc 1.52, mpki unknown`.
pub(super) fn summary(options: &WriteOptions) -> Option<String> {
    let table = options.metric_table(options.group_by)?;
    let values = table.names.iter().zip(&table.whole).map(|(name, value)| {
        format!("{} {}", printable(name), value.map_or("unknown".into(), text))
    });
    let values = values.collect::<Vec<_>>().join(", ");
    let why = table.imbalance.as_deref().unwrap_or("blank where the samples are too few");
    Some(format!("{values} in all; {why}"))
}

/// An object with a value, or null, for each name.
pub(super) fn object(options: &WriteOptions, values: &[Option<f64>]) -> Value {
    let pairs = options.metric_names().iter().zip(values);
    pairs.map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>().into()
}
