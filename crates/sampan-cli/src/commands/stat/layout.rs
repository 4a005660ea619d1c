//! The three ways to print rows: a table, and perf's columns and JSON lines.

use std::time::Duration;

use sampan::internal::report::{Aggregation, RunningMean, StatRow, StatValue, TopDownRows};
use sampan::internal::text::{display_width, pad_end, pad_start, printable, write_json};
use sampan::{CountStatus, Metric};
use serde_json::json;

use super::{Arguments, top_down};

enum Style {
    Table { group_digits: bool },
    Columns(String),
    Json,
}

pub(super) struct Layout {
    style: Style,
    target: String,
    target_flags: String,
    cgroup: Option<String>,
    wants_only_tree: bool,
    has_tree: bool,
}

impl Layout {
    pub fn new(arguments: &Arguments) -> Self {
        let style = match &arguments.separator {
            Some(separator) => Style::Columns(separator.clone()),
            None if arguments.json => Style::Json,
            None => Style::Table { group_digits: !in_plain_locale() },
        };
        let cgroup = arguments.target.cgroup.as_ref().map(|name| name.display().to_string());
        Self {
            style,
            target: printable(&arguments.describe_target()).into(),
            target_flags: arguments.target_flags(),
            cgroup,
            wants_only_tree: arguments.wants_only_tree(),
            has_tree: false,
        }
    }

    /// Notes whether the counted metrics make up a top-down tree.
    pub fn set_metrics(&mut self, metrics: &[Metric]) {
        self.has_tree = TopDownRows::is_among(metrics);
    }

    fn is_only_tree(&self) -> bool {
        self.wants_only_tree && self.has_tree
    }

    pub fn is_table(&self) -> bool {
        matches!(self.style, Style::Table { .. })
    }

    pub fn interval(&self, rows: &[StatRow], time: Duration, is_first: bool) -> String {
        let time = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
        let mut text = String::new();
        if is_first && self.is_table() && !self.is_only_tree() {
            let aggregation = match rows.first().map(|row| &row.aggregation) {
                Some(Aggregation::Thread(..)) => format!("{:>24} ", "thread"),
                Some(Aggregation::Cpu(_)) => format!("{:<7} ", "CPU"),
                _ => String::new(),
            };
            text = format!("#{:>15} {aggregation}{:>18} unit event\n", "time", "count");
        }
        text + &self.lines(rows, Some(&time))
    }

    /// `cpu_time` is the command's user and system time, summed over all runs.
    pub fn summary(
        &self,
        rows: &[StatRow],
        elapsed: RunningMean,
        cpu_time: Option<(Duration, Duration)>,
    ) -> String {
        let mut lines = self.lines(rows, None);
        if !self.is_table() {
            return lines;
        }
        lines.extend(self.advice(rows).iter().map(|advice| top_down::paragraph(advice)));
        let runs = elapsed.samples();
        let (mut heading, mut times) = (self.target.clone(), format!("{:18.9}", elapsed.mean()));
        if runs > 1 {
            heading += &format!(" ({runs} runs)");
            let (error, percent) = (elapsed.error(), elapsed.error_percent());
            times += &format!(" +- {error:.9} seconds time elapsed  ( +- {percent:5.2}% )\n");
        } else {
            times += " seconds time elapsed\n";
        }
        if let Some((user, system)) = cpu_time {
            let [user, system] = [user, system].map(|time| time.as_secs_f64() / runs as f64);
            times += &format!("\n{user:18.9} seconds user\n{system:18.9} seconds sys\n");
        }
        format!("\n Performance counter stats for {heading}:\n\n{lines}\n{times}\n")
    }

    /// What the bottlenecks in `rows` mean, and how to find them.
    pub fn advice(&self, rows: &[StatRow]) -> Vec<String> {
        let mut all = Vec::new();
        let trees = TopDownRows::find(rows);
        for advice in trees.iter().filter_map(|tree| top_down::advice(tree, &self.target_flags)) {
            if !all.contains(&advice) {
                all.push(advice);
            }
        }
        all
    }

    fn lines(&self, rows: &[StatRow], time: Option<&str>) -> String {
        let mut trees = TopDownRows::find(rows);
        let tree_of = |row: &StatRow| trees.iter().find(|tree| tree.node(row).is_some());
        let each =
            |line: &dyn Fn(&StatRow) -> String| rows.iter().map(|row| line(row) + "\n").collect();
        let group_digits = match &self.style {
            Style::Table { group_digits } => *group_digits,
            Style::Columns(separator) => {
                return each(&|row| self.columns_line(row, time, separator));
            }
            Style::Json => return each(&|row| self.json_line(row, time, tree_of(row))),
        };
        let is_hidden = |row| tree_of(row).is_some() || self.is_only_tree();
        let rows: Vec<_> = rows.iter().filter(|row| !is_hidden(row)).collect();
        let widest = |of: fn(&StatRow) -> &str| rows.iter().map(|row| display_width(of(row))).max();
        let widths = (
            widest(|row| if row.metric.is_some() { &row.unit } else { "" }).unwrap_or(0).max(4),
            widest(|row| &row.name).unwrap_or(0).max(32),
        );
        let mut text: String =
            rows.iter().map(|row| table_line(row, time, widths, group_digits) + "\n").collect();
        trees.retain(|tree| !tree.is_idle());
        text.extend(trees.iter().map(|tree| top_down::draw(tree, time)));
        if self.has_tree && trees.is_empty() {
            let at = time.map(|time| format!(" at {time}")).unwrap_or_default();
            text += &format!("\n Top-down{at}: nothing was counted on a CPU\n");
        }
        if rows.is_empty() && time.is_none() { text.trim_start_matches('\n').into() } else { text }
    }

    fn columns_line(&self, row: &StatRow, time: Option<&str>, separator: &str) -> String {
        let mut fields: Vec<String> = time.map(String::from).into_iter().collect();
        fields.extend(aggregation(row));
        let first = fields.len();
        fields.extend([value(row), row.unit.clone(), row.name.clone()]);
        fields.extend(self.cgroup.clone());
        fields.extend(row.error_percent.map(|spread| format!("{spread:.2}%")));
        fields
            .extend([row.running.as_nanos().to_string(), format!("{:.2}", row.percent_running())]);
        if row.metric.is_some() {
            // perf prints a further metric with all the event's fields empty. Only multiplexing shows.
            let end = fields.len() - usize::from(row.running < row.enabled);
            fields[first..end].fill(String::new());
            fields.extend([value(row), unit_and_name(row)]);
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

    fn json_line(
        &self,
        row: &StatRow,
        time: Option<&str>,
        tree: Option<&TopDownRows<'_>>,
    ) -> String {
        let mut fields: Vec<(&str, String)> = Vec::new();
        fields.extend(time.map(|time| ("interval", time.into())));
        match &row.aggregation {
            Aggregation::Total => {}
            Aggregation::Thread(name, _) => fields.push(("thread", json_text(name))),
            Aggregation::Cpu(cpu) => fields.push(("cpu", json_text(&cpu.to_string()))),
        }
        // Scripts look for `<not counted>` as perf writes it, so its brackets are not escaped.
        let value = json!(match row.value {
            StatValue::Whole(number) => format!("{number}.000000"),
            StatValue::Real(number) if row.metric.is_none() => format!("{number:.6}"),
            _ => value(row),
        })
        .to_string();
        let spread = row.error_percent.map(|spread| ("variance", format!("{spread:.2}")));
        if let Some(metric) = &row.metric {
            fields.extend(spread);
            fields
                .extend([("metric-value", value), ("metric-unit", json_text(&unit_and_name(row)))]);
            fields.extend(metric.is_named().then(|| ("metric-name", json_text(metric.name()))));
            fields.extend(metric.scope().map(|scope| ("scope", json_text(scope))));
            if metric.is_named() || row.running < row.enabled {
                fields.push(("pcnt-running", format!("{:.2}", row.percent_running())));
            }
            let event = tree.and_then(|tree| Some(tree.node(row)?.event_to_record()));
            fields.extend(event.map(|event| ("event-to-record", json_text(event))));
            if let Some(tree) = tree.filter(|tree| tree.is_bottleneck(row)) {
                fields.push(("bottleneck", "true".into()));
                fields.extend(tree.top_down.meaning().map(|it| ("meaning", json_text(it))));
                let command = top_down::command(&tree.top_down, &self.target_flags);
                fields.extend(command.map(|it| ("command", json_text(&it))));
            }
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

fn table_line(
    row: &StatRow,
    time: Option<&str>,
    widths: (usize, usize),
    group_digits: bool,
) -> String {
    let mut line = time.map(|time| format!("{time:>16} ")).unwrap_or_default();
    match (&row.aggregation, aggregation(row)) {
        (Aggregation::Thread(..), Some(name)) => line += &(pad_start(&printable(&name), 24) + " "),
        (_, Some(cpu)) => line += &format!("{cpu:<7} "),
        _ => {}
    }
    let value = match (&row.value, &row.metric) {
        (StatValue::Real(number), Some(metric)) if metric.is_named() => decimals(*number, 2),
        _ => value(row),
    };
    let mut value = if group_digits { grouped(&value) } else { value };
    if row.provisional {
        value.insert(0, '~');
    }
    let unit = pad_end(&printable(&row.unit), widths.0);
    line += &format!("{value:>18} {unit} {}", pad_end(&printable(&row.name), widths.1));
    let derived = row.derived.map(|it| match it.is_percentage {
        true => format!("# {:7.2}% {}", it.value, it.unit),
        false => format!("# {:8.3} {}", it.value, it.unit),
    });
    // The parts of a socket or a device follow their sum, which says what they are.
    let is_part = |it: &&Metric| it.is_machine_wide() && it.scope().is_some();
    let about = row.metric.as_ref().filter(|it| !is_part(it)).map_or("", Metric::description);
    let about = (!about.is_empty()).then(|| format!("# {}", printable(about)));
    line += &format!(" {:<36}{}", derived.or(about).unwrap_or_default(), quality(row));
    line.trim_end().into()
}

/// A row's standard error over the runs, and its `time_running` as a share of `time_enabled`.
pub(super) fn quality(row: &StatRow) -> String {
    let mut line = String::new();
    if let Some(spread) = row.error_percent.filter(|_| row.number().is_some()) {
        line += &format!(" ( +- {spread:5.2}% )");
    }
    if row.running < row.enabled {
        line += &format!(" ({:.2}%)", row.percent_running());
    }
    line
}

/// perf gives a metric's unit and its name in one field.
fn unit_and_name(row: &StatRow) -> String {
    if row.unit.is_empty() { row.name.clone() } else { format!("{}  {}", row.unit, row.name) }
}

pub(super) fn aggregation(row: &StatRow) -> Option<String> {
    match &row.aggregation {
        Aggregation::Total => None,
        Aggregation::Thread(name, _) => Some(name.clone()),
        Aggregation::Cpu(cpu) => Some(format!("CPU{cpu}")),
    }
}

pub(super) fn value(row: &StatRow) -> String {
    match row.value {
        StatValue::Whole(number) => number.to_string(),
        StatValue::Real(number) if row.metric.is_some() => decimals(number, 6),
        StatValue::Real(number) => format!("{number:.2}"),
        StatValue::Missing(CountStatus::NotSupported, _) => "<not supported>".into(),
        StatValue::Missing(..) => "<not counted>".into(),
    }
}

/// With `least` decimals, or as many as four significant digits take.
fn decimals(number: f64, least: u8) -> String {
    let zeros = if number == 0.0 { 0.0 } else { -number.abs().log10().floor() };
    format!("{number:.*}", (zeros + 3.0).clamp(least.into(), 20.0) as usize)
}

/// A JSON string with terminal control characters escaped.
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
    (1..digits).rev().skip(2).step_by(3).for_each(|at| text.insert(start + at, ','));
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
