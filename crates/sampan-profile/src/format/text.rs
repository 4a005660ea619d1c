//! The `text` format: a summary, and a table of the top functions.

use std::io::{self, Write};

use sampan_data::{ThreadState, Warning};

use super::humanize::{self, Qualities, counted, percent};
use super::style::{self, BOLD, DIM, YELLOW, styled};
use super::text_table::NARROWEST;
use super::{Out, metrics};
use crate::{
    Cost, Group, GroupBy, Profile, TextColumn, TextTable, WriteOptions, fit, keep_end, printable,
};

pub(super) const UNFINISHED: &str =
    "the recording is unfinished: its recorder was stopped, or the file was cut short";

/// Text in a terminal style, if colour was asked for.
pub(super) fn paint(options: &WriteOptions, style: &str, text: impl std::fmt::Display) -> String {
    styled(options.color.then_some(style), text)
}

/// A cost as a percentage, with a style if it is large or zero.
fn share(options: &WriteOptions, profile: &Profile, cost: Cost) -> (String, Option<&'static str>) {
    let share = options.share(cost, profile);
    (format!("{:6.2}%", share * 100.0), style::of_share(share).or((share == 0.0).then_some(DIM)))
}

/// The same in its style, for the trees, whose names are not in a column.
pub(super) fn share_cell(options: &WriteOptions, profile: &Profile, cost: Cost) -> String {
    let (text, style) = share(options, profile, cost);
    styled(style.filter(|_| options.color), text)
}

/// A line of a summary, with its label in `style`.
pub(super) fn summary_line(options: &WriteOptions, style: &str, label: &str, text: &str) -> String {
    format!("{} {text}", paint(options, style, format_args!("{label:9}")))
}

/// The columns left for a name after `used`.
pub(super) fn room(options: &WriteOptions, used: usize) -> usize {
    options.width.map_or(usize::MAX, |width| width.saturating_sub(used).max(NARROWEST))
}

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    write_summary(profile, options, out)?;
    write_table(profile, profile.groups(options.group_by), options, out)
}

pub(super) fn write_summary(
    profile: &Profile,
    options: &WriteOptions,
    out: &mut Out,
) -> io::Result<()> {
    let facts = profile.facts();
    let mut line =
        |label: &str, text: &str| writeln!(out, "{}", summary_line(options, BOLD, label, text));
    if let Some(command) = facts.command.as_ref().filter(|_| !options.brief) {
        line("Command:", &printable(command))?;
    }
    line("Samples:", &format!("{}, {}", samples(profile), losses(profile)))?;
    let cores: Vec<_> =
        profile.describe_core_types().into_iter().chain(elsewhere(profile)).collect();
    if !cores.is_empty() {
        line("Cores:", &cores.join("; "))?;
    }
    for total in other_events(profile) {
        line("Also:", &format!("{total}, not shown here"))?;
    }
    let qualities = Qualities::of(profile.stacks());
    if let Some(mut stacks) = qualities.describe() {
        if let Some((reason, _)) = qualities.reasons.first() {
            let lead = if qualities.reasons.len() > 1 { "most often: " } else { "" };
            stacks += &format!(" ({lead}{reason})");
        }
        line("Stacks:", &stacks)?;
    }
    if let Some(states) = states(profile) {
        line("Time:", &states)?;
    }
    if let (Some(coverage), Some(cpu_time)) = (profile.coverage(), facts.cpu_time) {
        line(
            "Coverage:",
            &format!("{} of {} of CPU time", percent(coverage), humanize::duration(cpu_time)),
        )?;
    } else if let (Some(event), Some(cpu_time)) = (profile.event(), facts.cpu_time)
        && facts.user_only
        && profile.selected == 0
        && event.running_share().is_some()
    {
        let (time, name) = (humanize::duration(cpu_time), printable(&event.name));
        line("CPU time:", &format!("{time}, of which {name} leaves out the kernel's part"))?;
    }
    if let Some(values) = metrics::summary(options) {
        line("Metrics:", &values)?;
    }
    for warning in warnings(profile) {
        writeln!(out, "{}", summary_line(options, YELLOW, "Warning:", &printable(warning)))?;
    }
    Ok(())
}

/// `1,250 samples of cpu-clock (1.25 s) in 2.00 s`.
pub(super) fn samples(profile: &Profile) -> String {
    let total = profile.event().map_or("0 samples".into(), humanize::event_total);
    let duration = profile.facts.duration.map(|time| format!(" in {}", humanize::duration(time)));
    total + &duration.unwrap_or_default()
}

/// The totals of the events that have samples, but are not shown.
pub(super) fn other_events(profile: &Profile) -> impl Iterator<Item = String> {
    let others = profile.events.iter().enumerate().filter(|&(index, _)| index != profile.selected);
    others.filter(|(_, it)| it.total.samples > 0).map(|(_, it)| humanize::event_total(it))
}

pub(super) fn warnings(profile: &Profile) -> impl Iterator<Item = &str> {
    let unfinished = (!profile.facts.finished).then_some(UNFINISHED);
    unfinished.into_iter().chain(profile.facts.warnings.iter().map(Warning::as_str))
}

/// Says how much ran on core types that the event leaves out.
fn elsewhere(profile: &Profile) -> Option<String> {
    let time = Some(profile.time_on_other_core_types()).filter(|&time| time > 0)?;
    let share = percent(time as f64 / profile.facts().cpu_time?.as_nanos() as f64);
    let name = printable(profile.event()?.name());
    Some(format!("{share} of the CPU time was on other core types, which {name} leaves out"))
}

pub(super) fn losses(profile: &Profile) -> String {
    let facts = profile.facts();
    if !profile.knows_losses() {
        return "losses unknown".into();
    }
    let mut text = format!("{} lost", humanize::count(facts.lost));
    if facts.shed > 0 {
        text += &format!(", {} dropped to keep up", humanize::count(facts.shed));
    }
    if facts.throttled > 0 {
        text += &format!(", throttled {}", counted(facts.throttled, "time"));
    }
    text
}

/// How the time divides between running and waiting, if any was spent waiting.
fn states(profile: &Profile) -> Option<String> {
    let event = profile.event()?;
    let sum = |state| {
        let entries = profile.selected_entries().filter(|entry| entry.context.state == state);
        entries.map(|entry| entry.cost).sum::<Cost>()
    };
    let running = sum(ThreadState::Running);
    (running != profile.total()).then(|| {
        let [running, waiting, sleeping] =
            [running, sum(ThreadState::Waiting), sum(ThreadState::Sleeping)]
                .map(|cost| humanize::amount(cost.period, event));
        match profile.running_includes_waiting() {
            true => format!("{running} running or waiting for a CPU, {sleeping} sleeping"),
            false => format!("{running} running, {waiting} waiting for a CPU, {sleeping} sleeping"),
        }
    })
}

pub(super) fn write_table(
    profile: &Profile,
    mut rows: Vec<Group>,
    options: &WriteOptions,
    out: &mut Out,
) -> io::Result<()> {
    let by = options.group_by;
    let limit = if options.brief { 10 } else { 30 };
    let more = options.rank(profile, &mut rows, limit, |row| (row.self_cost(), row.total_cost()));
    if rows.is_empty() {
        return Ok(());
    }
    let capital = |word: &str| word[..1].to_uppercase() + &word[1..].replace('-', " ");
    // The function comes last, since its name may be of any length.
    let (first_title, last_title): (String, _) = match (by, by.detail_name()) {
        (GroupBy::Line, _) => ("Line".into(), "Function".into()),
        (_, detail) => (detail.map(capital).unwrap_or_default(), capital(by.name())),
    };
    let has_detail = !first_title.is_empty();
    let mut titles = ["Self", "Total", "Samples"].map(String::from).to_vec();
    let mut columns = vec![TextColumn::right().min_width(7); titles.len()];
    titles.extend(options.metric_names().iter().map(|name| fit(name, 40).into_owned()));
    columns.resize(titles.len(), TextColumn::right());
    columns.extend(has_detail.then(TextColumn::left));
    columns.push(TextColumn::left().shortened_by(if by == GroupBy::File { keep_end } else { fit }));
    titles.extend(has_detail.then_some(first_title).into_iter().chain([last_title]));
    let mut table = TextTable::new(columns).with_header(titles, options);
    for row in &rows {
        let (detail, name) = match by {
            GroupBy::Line => (keep_end(row.name(), room(options, 28) / 2), row.detail()),
            _ => (fit(row.detail(), room(options, 28) / 2), row.name()),
        };
        let mut cells =
            [row.self_cost(), row.total_cost()].map(|cost| share(options, profile, cost)).to_vec();
        cells.push((humanize::count(row.self_cost().samples), None));
        let values = options.metric_values(by, row).into_iter();
        cells.extend(values.map(|value| (value.map(metrics::text).unwrap_or_default(), None)));
        cells.extend(has_detail.then(|| (detail.into(), Some(DIM))));
        table.styled_row(cells.into_iter().chain([(name.into(), None)]));
    }
    write!(out, "\n{table}")?;
    write_more(if options.brief { 0 } else { more }, options, out)
}

/// Says below a table how many rows were left out, if any were.
pub(super) fn write_more(rows: usize, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let more = format!("and {} more", humanize::count(rows as u64));
    if rows == 0 { Ok(()) } else { writeln!(out, "{}", paint(options, DIM, more)) }
}
