//! The three ways to print rows: a table, and perf's columns and JSON lines.

use std::time::Duration;

use sampan::CountStatus;
use sampan_profile::{printable, write_json};
use serde_json::json;

use super::Arguments;
use super::rows::{Moments, Owner, Row, Value};

/// The figures below the table.
#[derive(Default)]
pub(super) struct Totals {
    pub elapsed: Moments,
    /// In user space and in the kernel, of all runs of the command together.
    pub cpu_time: Option<(Duration, Duration)>,
}

enum Style {
    Table { group_digits: bool },
    Columns(String),
    Json,
}

pub(super) struct Layout {
    style: Style,
    target: String,
    cgroup: Option<String>,
}

impl Layout {
    pub fn new(arguments: &Arguments) -> Self {
        let style = match &arguments.separator {
            Some(separator) => Style::Columns(separator.clone()),
            None if arguments.json => Style::Json,
            None => Style::Table { group_digits: !in_plain_locale() },
        };
        let cgroup = arguments.target.cgroup.as_ref().map(|name| name.display().to_string());
        Self { style, target: printable(&arguments.describe_target()).into(), cgroup }
    }

    pub fn is_for_people(&self) -> bool {
        matches!(self.style, Style::Table { .. })
    }

    pub fn interval(&self, rows: &[Row], time: Duration, is_first: bool) -> String {
        let time = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
        let mut text = String::new();
        if is_first && self.is_for_people() {
            let owner = match rows.first().map(|row| &row.owner) {
                Some(Owner::Thread(..)) => format!("{:>24} ", "thread"),
                Some(Owner::Cpu(_)) => format!("{:<7} ", "CPU"),
                _ => String::new(),
            };
            text = format!("#{:>15} {owner}{:>18} unit event\n", "time", "count");
        }
        text + &self.lines(rows, Some(&time))
    }

    pub fn summary(&self, rows: &[Row], totals: &Totals) -> String {
        let lines = self.lines(rows, None);
        if !self.is_for_people() {
            return lines;
        }
        let (elapsed, runs) = (&totals.elapsed, totals.elapsed.samples());
        let (mut heading, mut times) = (self.target.clone(), format!("{:18.9}", elapsed.mean()));
        if runs > 1 {
            heading += &format!(" ({runs} runs)");
            let (error, percent) = (elapsed.error(), elapsed.error_percent());
            times += &format!(" +- {error:.9} seconds time elapsed  ( +- {percent:5.2}% )\n");
        } else {
            times += " seconds time elapsed\n";
        }
        if let Some((user, system)) = totals.cpu_time {
            let [user, system] = [user, system].map(|time| time.as_secs_f64() / runs as f64);
            times += &format!("\n{user:18.9} seconds user\n{system:18.9} seconds sys\n");
        }
        format!("\n Performance counter stats for {heading}:\n\n{lines}\n{times}\n")
    }

    fn lines(&self, rows: &[Row], time: Option<&str>) -> String {
        let names = rows.iter().map(|row| row.name.chars().count());
        let width = names.max().unwrap_or(0).max(32);
        let line = |row| match &self.style {
            Style::Table { group_digits } => table_line(row, time, width, *group_digits),
            Style::Columns(separator) => self.columns_line(row, time, separator),
            Style::Json => self.json_line(row, time),
        };
        rows.iter().map(|row| line(row) + "\n").collect()
    }

    fn columns_line(&self, row: &Row, time: Option<&str>, separator: &str) -> String {
        let mut fields: Vec<String> = time.map(String::from).into_iter().collect();
        fields.extend(owner(row));
        let first = fields.len();
        fields.extend([value(row), row.unit.clone(), row.name.clone()]);
        fields.extend(self.cgroup.clone());
        fields.extend(row.spread.map(|spread| format!("{spread:.2}%")));
        fields
            .extend([row.running.as_nanos().to_string(), format!("{:.2}", row.percent_running())]);
        if row.is_metric {
            // perf prints a further metric with all the event's fields empty.
            fields[first..].fill(String::new());
            fields.extend([value(row), row.name.clone()]);
        } else {
            let derived = row.derived.map(|it| [format!("{:.3}", it.value), it.unit.into()]);
            fields.extend(derived.unwrap_or_default());
        }
        let quoted = |field: &String| {
            let field = printable(field);
            let is_plain = !field.contains(separator) && !field.contains('"');
            if is_plain { field.into() } else { format!("\"{}\"", field.replace('"', "\"\"")) }
        };
        fields.iter().map(quoted).collect::<Vec<_>>().join(separator)
    }

    fn json_line(&self, row: &Row, time: Option<&str>) -> String {
        let mut fields: Vec<(&str, String)> = Vec::new();
        fields.extend(time.map(|time| ("interval", time.into())));
        match &row.owner {
            Owner::Everyone => {}
            Owner::Thread(name, _) => fields.push(("thread", json_text(name))),
            Owner::Cpu(cpu) => fields.push(("cpu", json_text(&cpu.to_string()))),
        }
        // Scripts look for `<not counted>` as perf writes it, so its brackets are not escaped.
        let value = json!(match row.value {
            Value::Whole(number) => format!("{number}.000000"),
            Value::Real(number) if !row.is_metric => format!("{number:.6}"),
            _ => value(row),
        })
        .to_string();
        let spread = row.spread.map(|spread| ("variance", format!("{spread:.2}")));
        if row.is_metric {
            fields.extend(spread);
            fields.extend([("metric-value", value), ("metric-unit", json_text(&row.name))]);
        } else {
            fields.push(("counter-value", value));
            fields.extend([("unit", json_text(&row.unit)), ("event", json_text(&row.name))]);
            fields.extend(row.core_type.as_deref().map(|name| ("core-type", json_text(name))));
            fields.extend(self.cgroup.as_deref().map(|name| ("cgroup", json_text(name))));
            fields.extend(spread);
            fields.push(("event-runtime", row.running.as_nanos().to_string()));
            fields.push(("pcnt-running", format!("{:.2}", row.percent_running())));
            let (figure, unit) = row.derived.map_or((0.0, ""), |it| (it.value, it.unit));
            fields.push(("metric-value", json_text(&format!("{figure:.6}"))));
            fields.push(("metric-unit", json_text(unit)));
        }
        fields.extend(row.provisional.then(|| ("provisional", "true".into())));
        let fields: Vec<_> =
            fields.iter().map(|(key, value)| format!("\"{key}\" : {value}")).collect();
        format!("{{{}}}", fields.join(", "))
    }
}

fn table_line(row: &Row, time: Option<&str>, width: usize, group_digits: bool) -> String {
    let mut line = time.map(|time| format!("{time:>16} ")).unwrap_or_default();
    match (&row.owner, owner(row)) {
        (Owner::Thread(..), Some(name)) => line += &format!("{:>24} ", printable(&name)),
        (_, Some(cpu)) => line += &format!("{cpu:<7} "),
        _ => {}
    }
    let mut value = if group_digits { grouped(&value(row)) } else { value(row) };
    if row.provisional {
        value.insert(0, '~');
    }
    line += &format!("{value:>18} {:<4} {:<width$}", printable(&row.unit), printable(&row.name));
    let derived = row.derived.map(|it| match it.is_percentage {
        true => format!("# {:7.2}% {}", it.value, it.unit),
        false => format!("# {:8.3} {}", it.value, it.unit),
    });
    line += &format!(" {:<36}", derived.unwrap_or_default());
    if let Some(spread) = row.spread.filter(|_| row.number().is_some()) {
        line += &format!(" ( +- {spread:5.2}% )");
    }
    if row.running < row.enabled {
        line += &format!(" ({:.2}%)", row.percent_running());
    }
    line.trim_end().into()
}

fn owner(row: &Row) -> Option<String> {
    match &row.owner {
        Owner::Everyone => None,
        Owner::Thread(name, _) => Some(name.clone()),
        Owner::Cpu(cpu) => Some(format!("CPU{cpu}")),
    }
}

fn value(row: &Row) -> String {
    match row.value {
        Value::Whole(number) => number.to_string(),
        Value::Real(number) if row.is_metric => {
            // Six decimals, or as many as four significant digits take.
            let zeros = if number == 0.0 { 0.0 } else { -number.abs().log10().floor() };
            format!("{number:.*}", (zeros + 3.0).clamp(6.0, 20.0) as usize)
        }
        Value::Real(number) => format!("{number:.2}"),
        Value::Missing(CountStatus::NotSupported, _) => "<not supported>".into(),
        Value::Missing(..) => "<not counted>".into(),
    }
}

/// A JSON string that cannot steer a terminal.
fn json_text(text: &str) -> String {
    let mut json = Vec::new();
    write_json(&mut json, &text.into()).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&json).into_owned()
}

/// Puts a comma between the thousands of a number.
fn grouped(number: &str) -> String {
    let start = usize::from(number.starts_with('-'));
    let digits = number[start..].bytes().take_while(u8::is_ascii_digit).count();
    let mut text = number.to_owned();
    (1..digits).rev().skip(2).step_by(3).for_each(|place| text.insert(start + place, ','));
    text
}

/// Scripts ask for bare digits with `LC_ALL=C`.
fn in_plain_locale() -> bool {
    let mut names = ["LC_ALL", "LC_NUMERIC", "LANG"].into_iter().flat_map(std::env::var);
    let locale = names.find(|name| !name.is_empty()).unwrap_or_default();
    matches!(locale.split('.').next(), Some("" | "C" | "POSIX"))
}

#[cfg(test)]
mod tests {
    use super::{grouped, json_text};

    #[test]
    fn a_name_in_json_cannot_steer_a_terminal() {
        assert_eq!(json_text("a\x1b\u{9b}\u{202e}é"), r#""a\u001b\u009b\u202eé""#);
    }

    #[test]
    fn only_the_whole_part_is_grouped() {
        let texts = ["999", "1000", "-123456.7891", "1234567", "<not counted>"];
        assert_eq!(
            texts.map(grouped),
            ["999", "1,000", "-123,456.7891", "1,234,567", "<not counted>"]
        );
    }
}
