//! The `info` format: a recording's totals over all its events, as text.

use std::io::{self, Write};

use super::Out;
use super::humanize::{self, Qualities, count, percent};
use super::text::{UNFINISHED, losses};
use crate::{Cost, Event, Profile, WriteOptions, pad_end, printable};

pub(super) fn write(profile: &Profile, _: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let facts = profile.facts();
    let mut line = |label: &str, text: &str| {
        writeln!(out, "{} {}", pad_end(&format!("{}:", printable(label)), 16), printable(text))
    };
    if let Some(command) = &facts.command {
        line("command", command)?;
    }
    for (name, value) in &facts.properties {
        line(name, value)?;
    }
    if facts.whole_machine {
        line("target", "the whole machine")?;
    }
    if let Some(duration) = facts.duration {
        line("duration", &humanize::duration(duration))?;
    }
    if let Some(frequency) = facts.frequency {
        line("frequency", &format!("{} Hz", count(frequency)))?;
    }
    line("samples", &count(profile.events().iter().map(Event::total).sum::<Cost>().samples))?;
    for event in &profile.recorded_events() {
        line("event", &humanize::event_total(event))?;
    }
    if let Some(shares) = profile.describe_core_types() {
        line("cores", &shares)?;
    }
    line("losses", &losses(profile))?;
    let qualities = Qualities::of(profile.stacks_of_all_events());
    if let Some(stacks) = qualities.describe() {
        line("stacks", &stacks)?;
    }
    for (reason, sum) in &qualities.reasons {
        line("truncated", &format!("{}: {reason}", humanize::counted(sum.samples, "sample")))?;
    }
    if let Some(cpu_time) = facts.cpu_time {
        line("CPU time", &humanize::duration(cpu_time))?;
    }
    if let Some(coverage) = profile.coverage() {
        line("coverage", &percent(coverage))?;
    }
    line("mapping records", &count(facts.mmaps))?;
    line("name records", &count(facts.comms))?;
    for (label, number) in
        [("branch entries", facts.branch_entries), ("skipped records", facts.skipped)]
    {
        if number > 0 {
            line(label, &count(number))?;
        }
    }
    line("finished", &if facts.finished { "yes".into() } else { format!("no; {UNFINISHED}") })?;
    facts.warnings.iter().try_for_each(|warning| line("warning", warning))
}
