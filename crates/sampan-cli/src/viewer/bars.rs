//! Draws the title bar, the status bar, and the overlays for help and the summary.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Widget};
use sampan::internal::text::{
    count, counted, display_width, duration, event_total, fit, keep_end, percent, printable,
};

use super::app::{App, Mode, Sampling, Tab};
use super::data::Data;
use super::keys::Cursor;
use super::paint::{ACCENT, BOLD, DIM, PLAIN, RowWriter, SELECTED, WARNING, wrap};
use super::{flame, outline, source};

const TABS: [&str; 4] = ["Functions", "Tree", "Flame", "Source"];

/// Keys and what they do. A line with no keys is a heading.
const HELP: &[(&str, &str)] = &[
    ("", "Everywhere"),
    ("1 2 3 4, Tab", "functions, tree, flame graph, source"),
    ("↑ ↓ ← →", "move; also k j h l, PgUp PgDn, Home End"),
    ("/", "search; * matches any text, and Esc clears"),
    ("n N", "the next and the previous match"),
    ("a", "the source and instructions of the selection"),
    ("i", "totals, stack quality and warnings"),
    ("q", "quit"),
    ("", "Functions"),
    ("← →", "to the callers, to the callees"),
    ("Enter, Backspace", "go to that function, and back"),
    ("s", "sort by self or by total"),
    ("", "Tree and flame graph"),
    ("Enter", "open the hot path, or zoom in"),
    ("Backspace", "go to the caller, or zoom out"),
    ("v", "invert: start where the samples were taken"),
    ("t", "split by thread, or merge the threads"),
    ("", "Filters"),
    ("f x", "keep, or drop, the stacks through the selection"),
    ("d", "hide the selection: its caller gets its cost"),
    ("c", "fold recursion"),
    ("e", "the next event"),
    ("u", "undo the last filter"),
];
const LIVE_HELP: &[(&str, &str)] = &[
    ("", "Sampling"),
    ("Space", "stop or start"),
    ("r", "reset: forget the samples so far"),
    ("w", "save them as a recording"),
];
const KEY_COLUMNS: usize = 18;

impl App {
    pub(super) fn draw_frame(
        &mut self,
        buffer: &mut Buffer,
        [head, body, foot]: [Rect; 3],
        data: Option<&Data>,
        is_working: bool,
    ) {
        self.write_title(&mut RowWriter::new(buffer, head, 0), data);
        self.write_tabs(&mut RowWriter::new(buffer, head, 1), data, is_working);
        self.write_status(&mut RowWriter::new(buffer, foot, 0), data);
        let is_live = self.sampling.is_some();
        match (&mut self.mode, data) {
            (Mode::Help(cursor), _) => {
                let lines: Vec<_> = LIVE_HELP.iter().filter(|_| is_live).chain(HELP).collect();
                overlay(buffer, body, (70, lines.len()), " Keys ", cursor, |writer, at| {
                    match lines[at] {
                        ("", heading) => writer.text(heading, BOLD),
                        (keys, meaning) => writer
                            .text(" ", PLAIN)
                            .column(keys, KEY_COLUMNS, ACCENT)
                            .text(meaning, PLAIN),
                    };
                });
            }
            (Mode::Summary(cursor), Some(data)) => {
                let width = body.width.min(100);
                let room = usize::from(width).saturating_sub(4);
                let lines: Vec<_> =
                    data.summary.lines().flat_map(|line| wrap(line, room)).collect();
                overlay(buffer, body, (width, lines.len()), " Summary ", cursor, |writer, at| {
                    _ = writer.text(&lines[at], PLAIN)
                });
            }
            _ => {}
        }
    }

    fn write_title(&self, writer: &mut RowWriter<'_>, data: Option<&Data>) {
        writer.text(" ", PLAIN);
        match self.sampling {
            Some(Sampling::Running) => writer.text("● sampling  ", BOLD.fg(Color::Green)),
            Some(Sampling::Stopped) => writer.text("■ stopped  ", BOLD.fg(Color::Yellow)),
            Some(Sampling::Ended) => writer.text("■ ended  ", BOLD),
            None => writer,
        };
        if let Some(Data { profile, unfiltered, .. }) = data {
            let facts = profile.facts();
            let short = counted(profile.total().samples(), "sample");
            let long = profile.event().map_or(short.clone(), event_total);
            let mut totals = if writer.room() >= long.len() + 36 { long } else { short };
            if profile.total() != *unfiltered {
                totals += &format!(", {} of all", percent(profile.total().share_of(*unfiltered)));
            } else if let Some(time) =
                facts.duration.filter(|time| !time.is_zero() && writer.room() >= 60)
            {
                totals += &format!(" in {}", duration(time));
            }
            let lost = facts.lost.saturating_add(facts.shed);
            writer.right(" ", PLAIN);
            if lost > 0 {
                writer.right(&format!(", {} lost", count(lost)), WARNING);
            }
            writer.right(&format!("  {totals}"), PLAIN);
        }
        let title = printable(&self.title);
        if display_width(&title) > writer.room() {
            writer.right("…", BOLD);
        }
        writer.text(&title, BOLD);
    }

    fn write_tabs(&self, writer: &mut RowWriter<'_>, data: Option<&Data>, is_working: bool) {
        for (index, (tab, name)) in Tab::ALL.into_iter().zip(TABS).enumerate() {
            let chosen = ACCENT.add_modifier(Modifier::REVERSED);
            let (number, label) = if tab == self.tab { (chosen, chosen) } else { (DIM, PLAIN) };
            writer.text(&format!(" {} ", index + 1), number).text(name, label).text(" ", label);
        }
        // A live view recomputes all the time, so "working" would only flicker.
        if is_working && self.sampling != Some(Sampling::Running) {
            writer.right(" working… ", DIM);
        }
        let facts = data.map(|data| data.profile.facts());
        let warnings = facts.map_or(0, |facts| facts.warnings.len() + usize::from(!facts.finished));
        if warnings > 0 {
            writer.right(&format!(" {} (i) ", counted(warnings as u64, "warning")), WARNING);
        }
        for (verb, name) in self.filters.iter().map(|filter| filter.describe()) {
            writer.text(" › ", DIM).text(verb, WARNING).text(&fit(name, 24), PLAIN);
        }
    }

    fn write_status(&self, writer: &mut RowWriter<'_>, data: Option<&Data>) {
        let prompt = match &self.mode {
            Mode::Search => Some((" Search: ", &self.search.0)),
            Mode::Save(path) => Some((" Save as: ", path)),
            _ => None,
        };
        if let Some(message) = &self.message {
            writer.text(" ", PLAIN).text(&printable(message), WARNING);
            return;
        }
        if let (Some((matches, visited)), Some(data), Tab::Tree | Tab::Flame) =
            (self.selected.matches(&self.search), data, self.tab)
        {
            let which = visited
                .filter(|_| prompt.is_none() && matches.count > 0)
                .map(|at| format!("{} of ", at + 1))
                .unwrap_or_default();
            let share = percent(matches.cost.share_of(data.profile.total()));
            writer.right(
                &format!(" {which}{}, {share} in all ", counted(matches.count as u64, "place")),
                PLAIN,
            );
        }
        if let Some((label, text)) = prompt {
            let text = keep_end(text, writer.room().saturating_sub(label.len() + 1));
            writer.text(label, ACCENT).text(&text, PLAIN).text(" ", SELECTED);
            return;
        }
        writer.right("quit ", DIM).right("q ", ACCENT).right("help  ", DIM).right(" ? ", ACCENT);
        let mut hints = Vec::new();
        if self.search.is_set() {
            writer.text(" /", ACCENT).text(&fit(&self.search.0, 24), BOLD).text(" ", PLAIN);
            hints.extend((self.tab != Tab::Functions).then_some(("n", "next")));
            hints.push(("Esc", "clear"));
        }
        hints.extend((!self.filters.is_empty()).then_some(("u", "undo")));
        match self.sampling {
            Some(Sampling::Running) => hints.push(("Space", "stop")),
            Some(Sampling::Stopped) => hints.push(("Space", "start")),
            _ => {}
        }
        hints.extend(
            [("r", "reset"), ("w", "save")].into_iter().filter(|_| self.sampling.is_some()),
        );
        hints.extend(match self.tab {
            Tab::Functions => self.functions.hints(),
            Tab::Tree => outline::HINTS,
            Tab::Flame => flame::HINTS,
            Tab::Source => source::HINTS,
        });
        for (keys, meaning) in hints {
            if display_width(keys) + meaning.len() + 3 > writer.room() {
                break;
            }
            writer.text(" ", PLAIN).text(keys, ACCENT).text(" ", PLAIN);
            writer.text(meaning, DIM).text(" ", PLAIN);
        }
    }
}

/// A box over the middle of `area`, whose lines scroll if they must.
fn overlay(
    buffer: &mut Buffer,
    area: Rect,
    (width, lines): (u16, usize),
    title: &str,
    cursor: &mut Cursor,
    write: impl Fn(&mut RowWriter<'_>, usize),
) {
    buffer.set_style(area, Style::reset().add_modifier(Modifier::DIM));
    let (width, height) = (width.min(area.width), (lines + 2).min(area.height.into()) as u16);
    let (x, y) = (area.x + (area.width - width) / 2, area.y + (area.height - height) / 2);
    let area = Rect::new(x, y, width, height);
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .title(title)
        .padding(Padding::horizontal(1));
    let inner = block.inner(area);
    cursor.at = cursor.at.min(lines.saturating_sub(inner.height.into()));
    if cursor.at + usize::from(inner.height) < lines {
        block = block.title_bottom(" ↓ more ");
    }
    Clear.render(area, buffer);
    block.render(area, buffer);
    (cursor.at..lines)
        .enumerate()
        .for_each(|(y, at)| write(&mut RowWriter::new(buffer, inner, y), at));
}
