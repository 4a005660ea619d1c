//! Prints top-down trees, and what to do about their bottlenecks.

use std::fmt::Write;

use sampan::TopDown;
use sampan::internal::report::TopDownRows;
use sampan::internal::text::{TextColumn, TextTable, display_width, printable};

use super::layout;

const COMMAND: &str = " To find the code: ";

/// A piece of [`advice`] as lines under a table, with the command on its own.
pub(super) fn paragraph(advice: &str) -> String {
    format!("\n {}\n", printable(advice).replacen(COMMAND, &format!("\n{COMMAND}"), 1))
}

/// The command that finds the bottleneck's code. `target` holds the flags that select the same target.
pub(super) fn command(top_down: &TopDown, target: &str) -> Option<String> {
    Some(format!("sampan record -e {} {target}", top_down.event_to_record()?))
}

/// What the bottleneck means, and how to find it.
pub(super) fn advice(tree: &TopDownRows<'_>, target: &str) -> Option<String> {
    let top_down = &tree.top_down;
    let on = top_down.core_type().map(|name| format!(" on {name}")).unwrap_or_default();
    if let Some(why) = top_down.why_no_bottleneck().filter(|_| !tree.is_idle()) {
        return Some(format!("No bottleneck is named{on}: {why}."));
    }
    let subject = match top_down.bottleneck() {
        Some(node) => format!("The bottleneck{on} is {}", node.metric().name()),
        None => format!("There is no bottleneck{on}"),
    };
    Some(format!("{subject}. {}{COMMAND}{}", top_down.meaning()?, command(top_down, target)?))
}

/// `time` is the end of the interval, with `-I`.
pub(super) fn draw(tree: &TopDownRows<'_>, time: Option<&str>) -> String {
    let nodes = tree.top_down.nodes();
    let widths = nodes.iter().map(|node| display_width(node.metric().name()) + 3);
    let names = TextColumn::left().min_width(widths.max().unwrap_or(0));
    let mut table = TextTable::new([TextColumn::right().min_width(20), names, TextColumn::left()]);
    for (index, (node, row)) in nodes.iter().zip(&tree.rows).enumerate() {
        let branch = match nodes.get(index + 1) {
            _ if node.level() == 1 => "",
            Some(next) if next.level() > 1 => "├─ ",
            _ => "└─ ",
        };
        let value = match (node.percent(), if row.provisional { "~" } else { "" }) {
            (Some(percent), mark) => format!("{mark}{percent:.2} %"),
            (None, _) => layout::value(row),
        };
        let name = format!("{branch}{}", node.metric().name());
        let mark = if tree.is_bottleneck(row) { "<== bottleneck" } else { "" };
        table.row([value, name, format!("{mark:<14}{}", layout::quality(row))]);
    }
    format!("\n {}:\n\n{table}", printable(&heading(tree, time)))
}

fn heading(tree: &TopDownRows<'_>, time: Option<&str>) -> String {
    let mut heading = String::from("Top-down");
    heading.extend(time.map(|time| format!(" at {time}")));
    heading.extend(layout::aggregation(tree.rows[0]).map(|name| format!(" of {name}")));
    if let Some(core_type) = tree.top_down.core_type() {
        let _ = write!(heading, " on {core_type}");
        let share = tree.top_down.time_share();
        heading.extend(share.map(|share| format!(" ({:.1}% of the time)", 100.0 * share)));
    }
    heading
}
