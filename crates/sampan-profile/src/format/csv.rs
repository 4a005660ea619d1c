//! The `csv` format: the table of `text` for spreadsheets.

use std::io::{self, Write};

use super::{Out, humanize};
use crate::{Profile, WriteOptions, printable};

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let by = options.group_by;
    let titles: Vec<_> = [by.name()].into_iter().chain(by.detail_name()).collect();
    let metrics = options.metric_names().iter().map(|name| format!(",{}", cell(name)));
    writeln!(
        out,
        "{},self_percent,total_percent,self_samples,total_samples,self_period,total_period{}",
        titles.join(",").replace('-', "_"),
        metrics.collect::<String>()
    )?;
    for row in options.rows(profile, by, usize::MAX).0 {
        let costs = [row.self_cost(), row.total_cost()];
        let mut cells: Vec<_> =
            [row.name(), row.detail()][..titles.len()].iter().map(|text| cell(text)).collect();
        cells.extend(costs.map(|cost| format!("{:.4}", options.share(cost, profile) * 100.0)));
        cells.extend(costs.map(|cost| cost.samples.to_string()));
        cells.extend(costs.map(|cost| humanize::exact(cost.period, profile.event())));
        let values = options.metric_values(by, &row).into_iter();
        cells.extend(values.map(|value| value.map(|value| value.to_string()).unwrap_or_default()));
        writeln!(out, "{}", cells.join(","))?;
    }
    Ok(())
}

pub(super) fn cell(text: &str) -> String {
    let mut text = printable(text).into_owned();
    // A spreadsheet would run it as a formula, even in quotes.
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        text.insert(0, '\'');
    }
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
