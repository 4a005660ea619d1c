//! `sampan list`: the events of this machine.

use std::io::{self, Write};
use std::path::PathBuf;

use sampan::internal::text::{TextColumn, TextTable, printable};
use sampan::{EventFamily, EventList, ListedEvent};
use serde_json::json;

use super::list_metrics;
use crate::failure::Outcome;
use crate::output::Output;
use crate::terminal::say;

const OTHER_FORMS: &str = "\
Events that no list can hold:
  rNNN                       a raw code of the CPU, in hexadecimal
  PMU/TERM=VALUE,.../        any event of a PMU in /sys/bus/event_source/devices
  mem:ADDRESS[/LENGTH][:rwx] accesses to an address
  PATH:FUNCTION[%return]     calls of a function in a program or library
  kprobe:FUNCTION[%return]   calls of a function in the kernel

`sampan list metrics` shows the metrics for `stat -M`.";

#[derive(clap::Args)]
#[command(after_help = OTHER_FORMS)]
pub(crate) struct Arguments {
    /// Words to find in names and descriptions, a glob such as 'sched:*', or a family: hardware, cache, software,
    /// pmu, vendor, tracepoint. With the word 'metrics', the metrics for `stat -M` are listed
    #[arg(value_name = "PATTERN")]
    pub(super) patterns: Vec<String>,

    /// Also list the events that do not open here
    #[arg(short, long)]
    pub(super) all: bool,

    /// Print a JSON array
    #[arg(short, long)]
    pub(super) json: bool,

    /// Print only the names, one on each line
    #[arg(long, alias = "raw-dump", conflicts_with = "json")]
    pub(super) names: bool,

    /// List metrics, with those of this file in perf's JSON form
    #[arg(long, value_name = "FILE")]
    pub(super) metrics_file: Vec<PathBuf>,
}

pub(crate) fn run(arguments: Arguments) -> Outcome {
    let names_metrics = arguments.patterns.iter().any(|word| list_metrics::is_called_for(word));
    if names_metrics || !arguments.metrics_file.is_empty() {
        return list_metrics::run(&arguments);
    }
    let mut search = EventList::builder().include_unavailable(arguments.all);
    for pattern in &arguments.patterns {
        search = match family_called(pattern) {
            Some(family) => search.family(family),
            None => search.matching(pattern),
        };
    }
    let list = search.list();
    let events = list.events();

    Output::open(None)?.write(&mut |out| {
        if arguments.json {
            writeln!(out, "{:#}", events.iter().map(as_json).collect::<serde_json::Value>())
        } else if arguments.names {
            events.iter().try_for_each(|event| writeln!(out, "{}", printable(event.name())))
        } else {
            write_table(out, events)
        }
    })?;

    list.warnings().iter().for_each(say);
    if events.iter().any(ListedEvent::is_user_space_only) {
        say(
            "this user can measure events in user space only; `sampan doctor` says how to get the rest",
        );
    }
    match list.left_out() {
        0 if events.is_empty() => {
            say("no event matches; try a shorter word, or a glob such as '*miss*'")
        }
        0 => {}
        1 => say("1 event does not open here; --all lists it, and `sampan doctor` says why"),
        count => say(format!(
            "{count} events do not open here; --all lists them, and `sampan doctor` says why"
        )),
    }
    Ok(0)
}

/// The short forms are perf's.
fn family_called(word: &str) -> Option<EventFamily> {
    match word.to_ascii_lowercase().as_str() {
        "hardware" | "hw" => Some(EventFamily::Hardware),
        "cache" | "hwcache" => Some(EventFamily::Cache),
        "software" | "sw" => Some(EventFamily::Software),
        "pmu" => Some(EventFamily::Pmu),
        "vendor" | "pfm" => Some(EventFamily::Vendor),
        "tracepoint" | "tracepoints" => Some(EventFamily::Tracepoint),
        _ => None,
    }
}

fn as_json(event: &ListedEvent) -> serde_json::Value {
    json!({
        "name": event.name(),
        "aliases": event.aliases(),
        "family": event.family().to_string(),
        "description": event.description(),
        "available": event.is_available(),
        "user_space_only": event.is_user_space_only(),
        "reason": event.why_unavailable(),
    })
}

fn write_table(out: &mut dyn Write, events: &[ListedEvent]) -> io::Result<()> {
    for (index, events) in events.chunk_by(|a, b| a.family() == b.family()).enumerate() {
        let rows = events.iter().map(|event| {
            let mark = if event.is_available() { "" } else { "[does not open] " };
            [label(event), format!("{mark}{}", event.description())]
        });
        write_section(out, index, &events[0].family().to_string(), rows)?;
    }
    Ok(())
}

/// Writes names and their descriptions under a heading.
pub(super) fn write_section(
    out: &mut dyn Write,
    index: usize,
    heading: &str,
    rows: impl Iterator<Item = [String; 2]>,
) -> io::Result<()> {
    let mut table =
        TextTable::new([TextColumn::left().max_width(44), TextColumn::left()]).indent(2);
    rows.for_each(|row| table.row(row));
    write!(out, "{}{}:\n{table}", if index == 0 { "" } else { "\n" }, printable(heading))
}

/// Only generic events have aliases that are more than another spelling.
fn label(event: &ListedEvent) -> String {
    match (event.family(), event.aliases()) {
        (EventFamily::Hardware | EventFamily::Software, aliases @ [_, ..]) => {
            format!("{} ({})", event.name(), aliases.join(", "))
        }
        _ => event.name().to_owned(),
    }
}
