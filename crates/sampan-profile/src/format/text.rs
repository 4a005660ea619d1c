//! The `text` format: a summary, and a table of the top functions.

use std::io::{self, Write};

use sampan_data::ThreadState;

use super::style::{self, BOLD, DIM, YELLOW, styled};
use super::words::{self, Qualities, counted, fit, percent};
use super::{Out, metrics};
use crate::{Cost, Group, GroupBy, Profile, WriteOptions, printable};

pub(super) const UNFINISHED: &str =
    "the recording is unfinished: its recorder was stopped, or the file was cut short";

/// Text in a terminal style, if colour was asked for.
pub(super) fn paint(options: &WriteOptions, style: &str, text: impl std::fmt::Display) -> String {
    styled(options.color.then_some(style), text)
}

/// A share in a column of seven, coloured if it is large.
pub(super) fn share_cell(options: &WriteOptions, profile: &Profile, cost: Cost) -> String {
    let share = options.share(cost, profile);
    let cell = format!("{:6.2}%", share * 100.0);
    let style = style::of_share(share).or((share == 0.0).then_some(DIM));
    styled(style.filter(|_| options.color), cell)
}

/// The columns left for a name after `used`.
pub(super) fn room(options: &WriteOptions, used: usize) -> usize {
    options.width.map_or(usize::MAX, |width| width.saturating_sub(used).max(24))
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
    let mut line = |label: &str, text: &str| {
        let style = if label == "Warning:" { YELLOW } else { BOLD };
        writeln!(out, "{} {text}", paint(options, style, format_args!("{label:9}")))
    };
    if let Some(command) = facts.command.as_ref().filter(|_| !options.brief) {
        line("Command:", &printable(command))?;
    }
    let mut samples = profile.event().map_or("0 samples".into(), words::event_total);
    if let Some(duration) = facts.duration {
        samples += &format!(" in {}", words::duration(duration));
    }
    line("Samples:", &format!("{samples}, {}", losses(profile)))?;
    let cores: Vec<_> =
        profile.describe_core_types().into_iter().chain(elsewhere(profile)).collect();
    if !cores.is_empty() {
        line("Cores:", &cores.join("; "))?;
    }
    let others = profile
        .events()
        .iter()
        .enumerate()
        .filter(|&(index, e)| index != profile.selected && e.total.samples > 0);
    for (_, event) in others {
        line("Also:", &format!("{}, not shown here", words::event_total(event)))?;
    }
    let qualities = Qualities::of(profile.stacks());
    if let Some(mut stacks) = qualities.describe() {
        if let Some((reason, _)) = qualities.reasons.first() {
            stacks += &format!(
                " ({}{reason})",
                if qualities.reasons.len() > 1 { "most often: " } else { "" }
            );
        }
        line("Stacks:", &stacks)?;
    }
    if let Some(states) = states(profile) {
        line("Time:", &states)?;
    }
    if let (Some(coverage), Some(cpu_time)) = (profile.coverage(), facts.cpu_time) {
        line(
            "Coverage:",
            &format!("{} of {} of CPU time", percent(coverage), words::duration(cpu_time)),
        )?;
    } else if let (Some(event), Some(cpu_time)) = (profile.event(), facts.cpu_time)
        && facts.user_only
        && profile.selected == 0
        && event.running_share().is_some()
    {
        let (time, name) = (words::duration(cpu_time), printable(&event.name));
        line("CPU time:", &format!("{time}, of which {name} leaves out the kernel's part"))?;
    }
    if let Some(values) = metrics::summary(options) {
        line("Metrics:", &values)?;
    }
    let unfinished = (!facts.finished).then_some(UNFINISHED);
    for warning in unfinished.into_iter().chain(facts.warnings.iter().map(String::as_str)) {
        line("Warning:", &printable(warning))?;
    }
    Ok(())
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
    let mut text = format!("{} lost", words::count(facts.lost));
    if facts.shed > 0 {
        text += &format!(", {} dropped to keep up", words::count(facts.shed));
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
        profile
            .stacks()
            .filter(|(stack, _)| stack.state() == state)
            .map(|(_, cost)| cost)
            .sum::<Cost>()
    };
    let running = sum(ThreadState::Running);
    (running != profile.total()).then(|| {
        let [running, waiting, sleeping] =
            [running, sum(ThreadState::Waiting), sum(ThreadState::Sleeping)]
                .map(|cost| words::amount(cost.period, event));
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
    let (first_title, last_title) = match (by, by.detail_name()) {
        (GroupBy::Line, _) => ("Line".into(), "Function".into()),
        (_, detail) => (detail.map(capital).unwrap_or_default(), capital(by.name())),
    };
    let cells = rows.iter().map(|row| match by {
        GroupBy::Line => (keep_end(&printable(row.name()), room(options, 28) / 2), row.detail()),
        _ => (fit(row.detail(), room(options, 28) / 2).into_owned(), row.name()),
    });
    let cells: Vec<_> = cells.collect();
    let first = cells
        .iter()
        .map(|(first, _)| first)
        .chain([&first_title])
        .map(|text| text.chars().count())
        .max();
    let first = first.filter(|&width| width > 0).map_or(0, |width| width + 2);
    let counts: Vec<_> = rows.iter().map(|row| words::count(row.self_cost().samples)).collect();
    let digits = counts.iter().map(String::len).fold(7, usize::max);
    let metrics = metrics::text_lines(options, &rows);

    let header = format!(
        "   Self    Total  {:>digits$}  {}{}{last_title}",
        "Samples",
        metrics[0],
        pad(&first_title, first)
    );
    writeln!(out, "\n{}", paint(options, BOLD, header))?;
    for (((row, (detail, name)), samples), values) in
        rows.iter().zip(&cells).zip(&counts).zip(&metrics[1..])
    {
        let [own, total] =
            [row.self_cost(), row.total_cost()].map(|cost| share_cell(options, profile, cost));
        let detail = paint(options, DIM, pad(detail, first));
        let room = room(options, 20 + digits + values.len() + first);
        let name = if by == GroupBy::File {
            keep_end(&printable(name), room).into()
        } else {
            fit(name, room)
        };
        writeln!(out, "{own}  {total}  {samples:>digits$}  {values}{detail}{name}")?;
    }
    if more > 0 && !options.brief {
        writeln!(
            out,
            "{}",
            paint(options, DIM, format_args!("and {} more", words::count(more as u64)))
        )?;
    }
    Ok(())
}

/// Not `format!`, which panics on widths above 65,535.
fn pad(text: &str, columns: usize) -> String {
    text.to_owned() + &" ".repeat(columns.saturating_sub(text.chars().count()))
}

/// A path cut to `columns` at its start.
fn keep_end(path: &str, columns: usize) -> String {
    match path.chars().count().checked_sub(columns) {
        Some(excess @ 1..) => ['…'].into_iter().chain(path.chars().skip(excess + 1)).collect(),
        _ => path.into(),
    }
}
