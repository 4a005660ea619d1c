//! Writes a comparison as a table: text, CSV or JSON.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::escape::{write_json, write_json_array};
use super::style::{BOLD, DIM, RED, YELLOW};
use super::text::{losses, summary_line, warnings, write_more};
use super::{Out, csv, humanize, svg};
use crate::compare::SAME_CORES;
use crate::error::choose;
use crate::{
    Change, Comparison, Error, Format, Profile, TextColumn, TextTable, Unit, Verdict, WriteOptions,
    display_width, fit, printable,
};

const GREEN: &str = "32";
/// The rows of `text`, unless more functions have really changed.
const ROWS: usize = 15;

impl Comparison {
    /// The formats that [`write`](Self::write) knows.
    #[doc(hidden)]
    pub const FORMATS: &[Format] = &[Format::Text, Format::Svg, Format::Json, Format::Csv];

    /// Writes a table, or for [`Format::Svg`] a differential flame graph. The output is buffered here, and flushed.
    ///
    /// # Errors
    ///
    /// If the writer fails, or the format is not one of [`FORMATS`](Self::FORMATS).
    pub fn write(
        &self,
        format: Format,
        options: &WriteOptions,
        mut out: impl Write,
    ) -> Result<(), Error> {
        let mut shown = Cow::Borrowed(self);
        if format.is_for_sharing() && !options.arguments {
            shown.to_mut().profiles = self.profiles.each_ref().map(Profile::without_arguments);
        }
        let format = choose("format of a comparison", format.name(), Self::FORMATS, Format::name)?;
        super::write_buffered(&mut out, |out| match format {
            Format::Svg => svg::differential::write(&shown, options, out),
            Format::Json => shown.write_json(options, out),
            Format::Csv => shown.write_csv(options, out),
            _ => shown.write_text(options, out),
        })
    }

    /// A cost, for people.
    pub(super) fn amount(&self, cost: f64) -> String {
        match self.event().unit {
            _ if cost == 0.0 => "0".into(),
            Unit::Nanoseconds => humanize::duration(Duration::from_nanos(cost as u64)),
            _ => humanize::amount(cost.round() as u64, self.event()),
        }
    }

    /// `slower`, `more` and their opposites, or nothing for noise.
    pub(super) fn word(&self, verdict: Verdict) -> &'static str {
        let event = self.event();
        match (verdict, event.unit == Unit::Nanoseconds || event.name.contains("cycles")) {
            (Verdict::Worse, true) => "slower",
            (Verdict::Better, true) => "faster",
            (Verdict::Worse, false) => "more",
            (Verdict::Better, false) => "less",
            (Verdict::Noise, _) => "",
        }
    }

    /// `1 function slower, 0 faster`.
    pub(super) fn result(&self) -> String {
        let count =
            |verdict| self.rows.iter().filter(|row| row.1.verdict == verdict).count() as u64;
        let [worse, better] = [Verdict::Worse, Verdict::Better].map(|verdict| self.word(verdict));
        match (count(Verdict::Worse), count(Verdict::Better)) {
            (0, 0) if self.total().verdict != Verdict::Noise => {
                "the total changed, but no single function beyond noise".into()
            }
            (0, 0) => "no function changed beyond noise".into(),
            (up, down) => format!("{} {worse}, {down} {better}", humanize::counted(up, "function")),
        }
    }

    /// `1.00 s -> 1.20 s, +20.0%`.
    pub(super) fn describe(&self, change: &Change) -> String {
        format!("{} -> {}, {}", self.amount(change.old), self.amount(change.new), growth(change))
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let moved = self.placement.moved().map(|share| {
            let share = humanize::percent(share);
            format!("{share} of the work moved to other core types, which changes its cost; {SAME_CORES}")
        });
        let own = self.profiles.iter().zip(["old", "new"]).flat_map(|(profile, side)| {
            warnings(profile).map(move |warning| format!("{side}: {warning}"))
        });
        moved.into_iter().chain(own)
    }

    fn write_summary(&self, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
        let mut line =
            |label: &str, text: &str| writeln!(out, "{}", summary_line(options, BOLD, label, text));
        for ((profile, runs), label) in self.profiles.iter().zip(self.runs).zip(["Old:", "New:"]) {
            let total = profile.event().map(humanize::event_total).unwrap_or_default();
            let runs = if runs > 1 { format!(" in {runs} runs") } else { String::new() };
            line(label, &format!("{total}{runs}, {}", losses(profile)))?;
            profile.describe_core_types().map_or(Ok(()), |shares| line("", &shares))?;
        }
        let total = self.total();
        let verdict = match total.verdict {
            _ if self.options.normalize => "not judged",
            Verdict::Noise if self.runs != [1, 1] => "within what the runs differ by",
            Verdict::Noise => "which one pair of runs cannot tell from the machine's drift",
            verdict => self.word(verdict),
        };
        line("Total:", &format!("{}, {verdict}", self.describe(&total)))?;
        if self.drift().abs() >= 0.0005 {
            let drift = self.drift() * 100.0;
            line("Drift:", &format!("{drift:+.1}% in most functions, taken out of each change"))?;
        }
        if let Some(small) = self.spread_growth() {
            line("Spread:", &format!("{} in the small functions together", self.describe(&small)))?;
        }
        line("Result:", &self.result())?;
        self.warnings().try_for_each(|warning| {
            writeln!(out, "{}", summary_line(options, YELLOW, "Warning:", &printable(&warning)))
        })
    }

    fn write_text(&self, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
        self.write_summary(options, out)?;
        let limit = options.limit.unwrap_or_else(|| ROWS.max(self.real_changes().len()));
        let rows = || self.functions().take(limit);
        let costs = rows().flat_map(|(_, change)| [change.old, change.new]);
        let width = costs.map(|cost| display_width(&self.amount(cost))).fold(9, usize::max);
        let numbers = [width, width, 8, 7].map(|width| TextColumn::right().min_width(width));
        let columns =
            numbers.into_iter().chain([TextColumn::left(), TextColumn::left().shortened_by(fit)]);
        let kind = if self.options.by_total { "total" } else { "self" };
        let [old, new] = ["Old", "New"].map(|side| format!("{side} {kind}"));
        let titles = [&*old, &new, "Change", "Noise", "Verdict", "Function"];
        let mut table = TextTable::new(columns).with_header(titles, options);
        for (function, change) in rows() {
            let [old, new] = [change.old, change.new].map(|cost| self.amount(cost));
            let noise = match change.noise() * 100.0 {
                noise @ ..1000.0 if change.new > 0.0 => format!("±{noise:.0}%"),
                _ => String::new(),
            };
            let style = match change.verdict {
                Verdict::Worse => RED,
                Verdict::Better => GREEN,
                Verdict::Noise => DIM,
            };
            let cells = [&*old, &new, &growth(&change), &noise, self.word(change.verdict)];
            table.styled_row(
                cells.map(|text| (text, Some(style))).into_iter().chain([(function.name(), None)]),
            );
        }
        write!(out, "\n{table}")?;
        write_more(self.rows.len().saturating_sub(limit), options, out)
    }

    /// Costs are in the event's unit. JSON has no infinity, so the growth of a new function is null.
    fn fields(&self, change: &Change) -> Value {
        let unit = 10_f64.powi(self.event().decimals as i32);
        let verdict = match change.verdict {
            Verdict::Worse => "worse",
            Verdict::Better => "better",
            Verdict::Noise => "noise",
        };
        let (old, new, growth) = (change.old / unit, change.new / unit, change.growth());
        json!({"old": old, "new": new, "growth": growth, "noise": change.noise(), "verdict": verdict})
    }

    fn write_csv(&self, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
        writeln!(out, "function,module,old,new,growth,noise,verdict")?;
        for (function, change) in self.functions().take(options.limit.unwrap_or(usize::MAX)) {
            write!(out, "{},{}", csv::cell(function.name()), csv::cell(function.module()))?;
            for value in self.fields(&change).as_object().into_iter().flat_map(|all| all.values()) {
                match value.as_f64() {
                    Some(number) => write!(out, ",{number}")?,
                    None => write!(out, ",{}", value.as_str().unwrap_or_default())?,
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn write_json(&self, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
        let facts = [
            ("event", json!(self.event().name())),
            ("unit", json!(humanize::unit(self.event().unit))),
            ("runs", json!({"old": self.runs[0], "new": self.runs[1]})),
            ("total", self.fields(&self.total())),
            ("drift", json!(self.drift())),
            ("warnings", self.warnings().collect()),
        ];
        write!(out, "{{")?;
        for (key, value) in facts {
            write!(out, "\"{key}\":")?;
            write_json(out, &value)?;
            write!(out, ",")?;
        }
        write!(out, "\"functions\":")?;
        let rows = self.functions().take(options.limit.unwrap_or(usize::MAX));
        write_json_array(out, rows, |out, (function, change)| {
            let mut row = self.fields(&change);
            (row["name"], row["module"]) = (function.name().into(), function.module().into());
            row["language"] = function.language().into();
            write_json(out, &row)
        })?;
        writeln!(out, "}}")
    }
}

fn growth(change: &Change) -> String {
    match change.growth() {
        f64::INFINITY => "new".into(),
        -1.0 => "gone".into(),
        growth @ 9.0.. => format!("×{:.0}", growth + 1.0),
        growth => format!("{:+.1}%", growth * 100.0),
    }
}
