//! One function's source lines and instructions, side by side.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use sampan::annotate::Annotator;
use sampan::internal::text::{counted, keep_end, percent, printable};
use sampan::profile::Cost;

use super::data::{Data, Name, Search, costliest_first, rank};
use super::job::{Job, Jobs};
use super::keys::{Cursor, Key};
use super::paint::{
    ACCENT, BOLD, DIM, MATCH, PLAIN, RowWriter, WARNING, split_columns, split_rows, wrap,
};
use crate::listing::{self, Row, Section};

pub(super) const HINTS: &[(&str, &str)] = &[
    ("←", "lines"),
    ("→", "instructions"),
    ("n N", "next, previous hot row"),
    ("/", "search"),
    ("Esc", "back"),
];

/// From this width on, lines and instructions are both shown.
const ROOM_FOR_BOTH: u16 = 130;
const MOST_NOTE_ROWS: usize = 3;

#[derive(Default)]
struct Listing {
    whole: Cost,
    notes: Vec<String>,
    /// The lines and the instructions. A row with no label is the title of a section.
    sides: [Vec<Row>; 2],
}

impl Listing {
    fn new(annotator: &Annotator, data: &Data, name: &Name) -> Self {
        let noted = |note: String| Self { notes: vec![note], ..Self::default() };
        let Some(function) = name.find(&data.profile) else {
            return noted("no sample has this function on its stack".into());
        };
        let annotation = match annotator.annotate(&data.profile, function) {
            Ok(annotation) => annotation,
            Err(error) => return noted(error.to_string()),
        };
        let flatten = |sections: Vec<Section>| {
            let titled = |Section { title, rows }| {
                [Row { text: title, ..Row::default() }].into_iter().chain(rows)
            };
            sections.into_iter().flat_map(titled).collect()
        };
        Self {
            whole: annotation.total_cost(),
            notes: annotation.warnings().iter().map(ToString::to_string).collect(),
            sides: [
                listing::source(&annotation),
                listing::instructions(&annotation, &name.function),
            ]
            .map(flatten),
        }
    }
}

#[derive(Default)]
pub(super) struct Source {
    pub function: Option<Name>,
    annotator: Annotator,
    listing: Job<(u64, Name), Listing>,
    /// The function that the cursors were placed for.
    placed_for: Option<Name>,
    side: usize,
    cursors: [Cursor; 2],
}

/// The costliest row that `wanted` accepts, or the first of equals.
fn hottest(rows: &[Row], wanted: impl Fn(&Row) -> bool) -> Option<usize> {
    (0..rows.len())
        .rev()
        .filter(|&at| wanted(&rows[at]))
        .max_by_key(|&at| rank(rows[at].total_cost))
}

impl Source {
    pub fn new(annotator: Annotator) -> Self {
        Self { annotator, ..Self::default() }
    }

    pub fn press(&mut self, key: Key, search: &Search) {
        let Some(listing) = self.listing.value().filter(|_| self.placed_for == self.function)
        else {
            return;
        };
        let (rows, cursor) = (&listing.sides[self.side], &mut self.cursors[self.side]);
        match key {
            Key::Left | Key::Right => {
                let side = usize::from(key == Key::Right);
                self.side = if listing.sides[side].is_empty() { self.side } else { side };
                return;
            }
            Key::Char(direction @ ('n' | 'N')) => {
                let mut stops: Vec<_> = (0..rows.len()).collect();
                if search.is_set() {
                    stops.retain(|&at| search.matches(&rows[at].text));
                } else {
                    stops = costliest_first(rows.iter().map(|row| row.total_cost));
                    stops.retain(|&at| rows[at].total_cost != Cost::default());
                }
                if direction == 'N' {
                    stops.reverse();
                }
                let next = stops.iter().skip_while(|&&at| at != cursor.at).nth(1).or(stops.first());
                cursor.at = next.copied().unwrap_or(cursor.at);
            }
            _ => _ = cursor.press(key, rows.len()),
        }
        // The cursor of the other side moves to the same source line.
        let line = rows.get(cursor.at).and_then(|row| row.line);
        if let Some(at) =
            hottest(&listing.sides[1 - self.side], |row| line.is_some() && row.line == line)
        {
            self.cursors[1 - self.side].at = at;
        }
    }

    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        jobs: &Jobs,
        data: &Arc<Data>,
        search: &Search,
    ) {
        let Some(name) = &self.function else { return };
        self.listing.want(jobs, (data.serial, name.clone()), || {
            let (annotator, data, name) = (self.annotator.clone(), data.clone(), name.clone());
            move || Listing::new(&annotator, &data, &name)
        });
        let listing =
            self.listing.latest().filter(|((_, done), _)| done == name).map(|(_, listing)| listing);
        let mut writer = RowWriter::new(buffer, area, 0);
        if let Some(Listing { whole, .. }) = listing {
            let share = percent(whole.share_of(data.profile.total()));
            let samples = counted(whole.samples(), "sample");
            writer.right(&format!("  shares of its {samples} ({share} of all) "), DIM);
        }
        writer
            .text(" ", PLAIN)
            .name(&name.function, BOLD)
            .text("  ", PLAIN)
            .name(name.known_module(), DIM);
        let Some(listing) = listing else { return };

        let width = usize::from(area.width).saturating_sub(2);
        let notes = listing.notes.iter().flat_map(|note| wrap(&printable(note), width));
        let notes: Vec<_> = notes.take(MOST_NOTE_ROWS).collect();
        for (y, note) in notes.iter().enumerate() {
            RowWriter::new(buffer, area, y + 1).text(" ", PLAIN).text(note, WARNING);
        }
        let (_, body) = split_rows(area, 1 + notes.len() as u16);
        if self.placed_for != self.function {
            self.placed_for.clone_from(&self.function);
            self.side = usize::from(listing.sides[0].is_empty());
            let line =
                hottest(&listing.sides[0], |_| true).and_then(|at| listing.sides[0][at].line);
            for (cursor, rows) in self.cursors.iter_mut().zip(&listing.sides) {
                let at = hottest(rows, |row| row.line == line).or_else(|| hottest(rows, |_| true));
                cursor.jump(at.unwrap_or(0), usize::from(body.height / 2));
            }
        }

        let line =
            listing.sides[self.side].get(self.cursors[self.side].at).and_then(|row| row.line);
        let mut areas = [Rect::ZERO; 2];
        if area.width >= ROOM_FOR_BOTH && listing.sides.iter().all(|rows| !rows.is_empty()) {
            areas = split_columns(body, body.width * 5 / 9).into();
        } else {
            areas[self.side] = body;
        }
        for (side, (rows, cursor)) in listing.sides.iter().zip(&mut self.cursors).enumerate() {
            if areas[side].is_empty() || rows.is_empty() {
                continue;
            }
            let (head, body) = split_rows(areas[side], 1);
            let has_keys = side == self.side;
            let window = cursor.window(rows.len(), body.height);
            // The title of the first section on the screen stays in view.
            let title = rows[..=window.start].iter().rfind(|row| row.label.is_empty());
            let mut writer = RowWriter::new(buffer, head, 0);
            writer.text("   Self   Total  ", BOLD);
            write_title(&mut writer, title.map_or("", |row| &row.text), has_keys);
            let below_title = window.start + usize::from(rows[window.start].label.is_empty());
            for (y, at) in (below_title..window.end).enumerate() {
                let (row, mut writer) = (&rows[at], RowWriter::new(buffer, body, y));
                writer.shares(row.self_cost, row.total_cost, listing.whole).text(" ", PLAIN);
                if row.label.is_empty() {
                    write_title(&mut writer, &row.text, false);
                } else {
                    let is_related = line.is_some() && row.line == line;
                    writer.text(&row.label, if is_related { ACCENT } else { DIM }).text(" ", PLAIN);
                    writer.text(&row.text, if search.matches(&row.text) { MATCH } else { PLAIN });
                    writer.right(&format!(" {} ", row.remark), DIM);
                }
                if has_keys && at == cursor.at {
                    writer.select(true);
                }
            }
        }
    }
}

/// The end of a path says the most, so that is what stays.
fn write_title(writer: &mut RowWriter<'_>, title: &str, has_keys: bool) {
    writer.text(&keep_end(title, writer.room()), if has_keys { ACCENT } else { BOLD });
}
