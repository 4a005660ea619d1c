//! `sampan list metrics`: the metrics of this machine.

use std::io::{self, Write};

use sampan::internal::text::{printable, write_json};
use sampan::{ListedMetric, MetricList};
use serde_json::json;

use super::list::{Arguments, write_section};
use crate::failure::Outcome;
use crate::output::Output;
use crate::terminal::say;

/// Whether a word asks for metrics in place of events. The short forms are perf's.
pub(super) fn is_called_for(word: &str) -> bool {
    ["metrics", "metric", "metricgroup", "metricgroups"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(word))
}

pub(super) fn run(arguments: &Arguments) -> Outcome {
    let search = MetricList::builder().include_unavailable(arguments.all);
    let patterns = arguments.patterns.iter().filter(|word| !is_called_for(word));
    let search = patterns.fold(search, |search, pattern| search.matching(pattern));
    let list =
        arguments.metrics_file.iter().fold(search, |it, path| it.metrics_file(path)).list()?;
    let metrics = list.metrics();

    Output::open(None)?.write(&mut |out| {
        if arguments.json {
            write_json(&mut &mut *out, &metrics.iter().map(as_json).collect())?;
            writeln!(out)
        } else if arguments.names {
            let mut names = metrics.chunk_by(|a, b| a.name() == b.name());
            names.try_for_each(|same| writeln!(out, "{}", printable(same[0].name())))
        } else {
            write_table(out, metrics, arguments.all)
        }
    })?;

    list.warnings().iter().for_each(say);
    let mut reasons: Vec<_> = metrics.iter().filter_map(ListedMetric::why_unavailable).collect();
    reasons.sort_unstable();
    reasons.dedup();
    if !arguments.all {
        reasons.iter().for_each(|reason| say(format_args!("some do not open: {reason}")));
    }
    if metrics.is_empty() && list.warnings().is_empty() {
        say("no metric matches; try a shorter word, or a group such as cache");
    }
    Ok(0)
}

fn as_json(metric: &ListedMetric) -> serde_json::Value {
    let events = metric.events().map(|(name, text)| json!({ "name": name, "encoding": text }));
    json!({
        "name": metric.name(),
        "family": "metric",
        "groups": metric.groups(),
        "description": metric.description(),
        "unit": metric.unit(),
        "formula": metric.formula(),
        "events": events.collect::<Vec<_>>(),
        "core_type": metric.core_type(),
        "machine_wide": metric.is_machine_wide(),
        "available": metric.is_available(),
        "reason": metric.why_unavailable(),
    })
}

/// Each metric is under its first group, once for all core types that have it.
fn write_table(
    out: &mut dyn Write,
    metrics: &[ListedMetric],
    with_reasons: bool,
) -> io::Result<()> {
    let mut core_types: Vec<_> = metrics.iter().filter_map(ListedMetric::core_type).collect();
    core_types.sort_unstable();
    core_types.dedup();
    let mut groups: Vec<(&str, Vec<&[ListedMetric]>)> = Vec::new();
    for same in metrics.chunk_by(|a, b| a.name() == b.name()) {
        let group = same[0].groups().first().map_or("in no group", String::as_str);
        match groups.iter_mut().find(|known| known.0 == group) {
            Some(known) => known.1.push(same),
            None => groups.push((group, vec![same])),
        }
    }
    let (unnamed, named): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| group.1[0][0].groups().is_empty());
    for (index, (group, members)) in named.into_iter().chain(unnamed).enumerate() {
        let rows = members.iter().map(|same| {
            let metric = &same[0];
            let mut marks: Vec<String> = Vec::new();
            marks.extend((!metric.unit().is_empty()).then(|| metric.unit().into()));
            let own = same.iter().filter_map(ListedMetric::core_type);
            marks.extend(own.filter(|_| same.len() < core_types.len()).map(String::from));
            marks.extend(metric.is_machine_wide().then(|| "whole machine".into()));
            let marks =
                if marks.is_empty() { String::new() } else { format!(" [{}]", marks.join(", ")) };
            let text = match metric.why_unavailable() {
                Some(reason) if with_reasons => format!("[does not open] {reason}"),
                Some(_) => format!("[does not open] {}{marks}", metric.description()),
                None => format!("{}{marks}", metric.description()),
            };
            [metric.name().into(), text]
        });
        write_section(out, index, group, rows)?;
    }
    Ok(())
}
