//! Prints top-down trees, and what to do about their bottlenecks.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use sampan::{Metric, TopDown};
use sampan_profile::printable;

use super::rows::{Owner, Row};

const COMMAND: &str = " To find the code: ";

/// One owner's tree on one core type.
pub(super) struct Tree<'a> {
    top_down: TopDown,
    /// The row of each node.
    rows: Vec<&'a Row>,
}

/// The trees that `rows` hold.
pub(super) fn find(rows: &[Row]) -> Vec<Tree<'_>> {
    let mut by_owner: Vec<Vec<&Row>> = Vec::new();
    for row in rows.iter().filter(|row| row.metric.is_some()) {
        match by_owner.iter_mut().find(|own| own[0].owner == row.owner) {
            Some(own) => own.push(row),
            None => by_owner.push(vec![row]),
        }
    }
    // Rows come by value, and the busiest thread matters most.
    if by_owner.iter().any(|own| matches!(own[0].owner, Owner::Thread(..))) {
        by_owner.sort_by_key(|own| std::cmp::Reverse(own.iter().map(|row| row.enabled).max()));
    }
    let mut longest: HashMap<&Owner, Duration> = HashMap::new();
    for row in rows.iter().filter(|row| !row.machine_wide) {
        let known = longest.entry(&row.owner).or_default();
        *known = row.enabled.max(*known);
    }
    let mut trees = Vec::new();
    for own in by_owner {
        let values = own.iter().filter_map(|row| Some((row.metric.as_ref()?, row.number())));
        let time_of = |metric: &Metric| {
            let name = metric.full_name();
            own.iter().find(|row| row.name == name).map_or(Duration::ZERO, |row| row.enabled)
        };
        let whole = longest.get(&own[0].owner).copied().unwrap_or_default();
        for top_down in TopDown::by_time(TopDown::from_values(values), whole, time_of) {
            let names = top_down.nodes().iter().map(|node| node.metric().full_name());
            let rows = names.filter_map(|name| own.iter().copied().find(|row| row.name == name));
            trees.push(Tree { rows: rows.collect(), top_down });
        }
    }
    trees
}

/// A piece of [advice](Tree::advice) as lines under a table, with the command on its own.
pub(super) fn paragraph(advice: &str) -> String {
    format!("\n {}\n", printable(advice).replacen(COMMAND, &format!("\n{COMMAND}"), 1))
}

impl Tree<'_> {
    pub fn has(&self, row: &Row) -> bool {
        self.rows.iter().any(|&own| std::ptr::eq(own, row))
    }

    pub fn is_bottleneck(&self, row: &Row) -> bool {
        let named =
            self.top_down.bottleneck().is_some_and(|it| it.metric().full_name() == row.name);
        named && self.has(row)
    }

    pub fn event_to_record(&self, row: &Row) -> Option<&str> {
        let place = self.rows.iter().position(|&own| std::ptr::eq(own, row))?;
        Some(self.top_down.nodes()[place].event_to_record())
    }

    /// Whether its owner was never on a CPU.
    pub fn is_idle(&self) -> bool {
        self.time().is_zero()
    }

    pub fn meaning(&self) -> Option<&'static str> {
        self.top_down.meaning()
    }

    /// The command that finds the bottleneck's code. `target` is in the words of the command line.
    pub fn command(&self, target: &str) -> Option<String> {
        Some(format!("sampan record -e {} {target}", self.top_down.event_to_record()?))
    }

    /// What the bottleneck means, and how to find it.
    pub fn advice(&self, target: &str) -> Option<String> {
        let on = self.top_down.core_type().map(|name| format!(" on {name}")).unwrap_or_default();
        if let Some(why) = self.top_down.why_no_bottleneck().filter(|_| !self.is_idle()) {
            return Some(format!("No bottleneck is named{on}: {why}."));
        }
        let subject = match self.top_down.bottleneck() {
            Some(node) => format!("The bottleneck{on} is {}", node.metric().name()),
            None => format!("There is no bottleneck{on}"),
        };
        Some(format!("{subject}. {}{COMMAND}{}", self.meaning()?, self.command(target)?))
    }

    /// `time` is that of an interval.
    pub fn draw(&self, time: Option<&str>) -> String {
        let mut text = format!("\n {}:\n\n", printable(&self.heading(time)));
        let nodes = self.top_down.nodes();
        let width = nodes.iter().map(|node| node.metric().name().len() + 3).max().unwrap_or(0);
        for (place, (node, row)) in nodes.iter().zip(&self.rows).enumerate() {
            let branch = match nodes.get(place + 1) {
                _ if node.level() == 1 => "",
                Some(next) if next.level() > 1 => "├─ ",
                _ => "└─ ",
            };
            let value = match (node.percent(), if row.provisional { "~" } else { "" }) {
                (Some(percent), mark) => format!("{mark}{percent:.2} %"),
                (None, _) => super::layout::value(row),
            };
            let name = format!("{branch}{}", printable(node.metric().name()));
            let mark = if self.is_bottleneck(row) { "<== bottleneck" } else { "" };
            let line =
                format!("{value:>20}  {name:<width$}  {mark:<14}{}", super::layout::quality(row));
            let _ = writeln!(text, "{}", line.trim_end());
        }
        text
    }

    fn heading(&self, time: Option<&str>) -> String {
        let mut heading = String::from("Top-down");
        heading.extend(time.map(|time| format!(" at {time}")));
        heading.extend(super::layout::owner(self.rows[0]).map(|name| format!(" of {name}")));
        if let Some(core_type) = self.top_down.core_type() {
            let _ = write!(heading, " on {core_type}");
            let share = self.top_down.time_share();
            heading.extend(share.map(|share| format!(" ({:.1}% of the time)", 100.0 * share)));
        }
        heading
    }

    fn time(&self) -> Duration {
        self.rows.iter().map(|row| row.enabled).max().unwrap_or_default()
    }
}
