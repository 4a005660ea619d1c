//! Styles, and a writer that stays within its row however small the window is.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use sampan::internal::text::{display_width, fit};
use sampan::profile::Cost;

// Text takes the terminal's own colours, which suit its background whether that is light or dark.
pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub(super) const DIM: Style = PLAIN.add_modifier(Modifier::DIM);
pub(super) const ACCENT: Style = BOLD.fg(Color::Cyan);
pub(super) const WARNING: Style = PLAIN.fg(Color::Yellow);
pub(super) const MATCH: Style = BOLD.fg(Color::Magenta).add_modifier(Modifier::UNDERLINED);
pub(super) const SELECTED: Style = Style::reset().add_modifier(Modifier::REVERSED);

/// Writes one row from left to right.
pub(super) struct RowWriter<'a> {
    buffer: &'a mut Buffer,
    row: Rect,
    x: u16,
    end: u16,
}

impl<'a> RowWriter<'a> {
    pub fn new(buffer: &'a mut Buffer, area: Rect, row: usize) -> Self {
        let row = match u16::try_from(row) {
            Ok(row) if row < area.height => Rect { y: area.y + row, height: 1, ..area },
            _ => Rect::ZERO,
        };
        Self { buffer, row, x: row.x, end: row.right() }
    }

    /// The columns that are left.
    pub fn room(&self) -> usize {
        usize::from(self.end - self.x)
    }

    /// `text` must be printable.
    pub fn text(&mut self, text: &str, style: Style) -> &mut Self {
        let room = self.room();
        if room > 0 {
            self.x = self.buffer.set_stringn(self.x, self.row.y, text, room, style).0;
        }
        self
    }

    /// Any name, shortened to the room that is left.
    pub fn name(&mut self, name: &str, style: Style) -> &mut Self {
        self.text(&fit(name, self.room()), style)
    }

    /// Any name, in a column of this width.
    pub fn column(&mut self, name: &str, width: usize, style: Style) -> &mut Self {
        let end = self.end;
        self.end = self.x + width.min(self.room()) as u16;
        self.name(name, style);
        (self.x, self.end) = (self.end, end);
        self
    }

    /// Writes at the right end if there is room, and keeps later text out of it.
    pub fn right(&mut self, text: &str, style: Style) -> &mut Self {
        let width = display_width(text);
        if (1..=self.room()).contains(&width) {
            self.end -= width as u16;
            self.buffer.set_stringn(self.end, self.row.y, text, width, style);
        }
        self
    }

    /// The self and the total share, each in eight columns and coloured if it is large.
    pub fn shares(&mut self, own: Cost, total: Cost, whole: Cost) -> &mut Self {
        for cost in [own, total] {
            let style = heat(cost.share_of(whole));
            self.text(&crate::listing::share_cell(cost, whole), style).text(" ", PLAIN);
        }
        self
    }

    /// A bar that fills `share` of `width` columns.
    pub fn bar(&mut self, share: f64, width: usize, style: Style) -> &mut Self {
        let halves = ((share * width as f64 * 2.0).round() as usize).min(width * 2);
        let bar = "━".repeat(halves / 2) + if halves % 2 == 1 { "╸" } else { "" };
        self.column(&bar, width, style)
    }

    /// A line to the end of the row.
    pub fn rule(&mut self) {
        self.text(&"─".repeat(self.room()), DIM);
    }

    /// Highlights the row under the cursor, more strongly if its list has the keyboard focus.
    pub fn select(&mut self, has_keys: bool) {
        self.buffer.set_style(self.row, if has_keys { SELECTED } else { ACCENT });
    }

    pub fn fill(&mut self, style: Style) {
        self.buffer.set_style(self.row, style);
    }
}

pub(super) fn heat(share: f64) -> Style {
    match share {
        0.2.. => PLAIN.fg(Color::Red),
        0.05.. => WARNING,
        _ => PLAIN,
    }
}

/// The first `rows` of an area, and the rest.
pub(super) fn split_rows(area: Rect, rows: u16) -> (Rect, Rect) {
    let rows = rows.min(area.height);
    (Rect { height: rows, ..area }, Rect { y: area.y + rows, height: area.height - rows, ..area })
}

/// The first `columns` of an area, and the rest after a gap.
pub(super) fn split_columns(area: Rect, columns: u16) -> (Rect, Rect) {
    let (left, skipped) = (columns.min(area.width), columns.saturating_add(1).min(area.width));
    (
        Rect { width: left, ..area },
        Rect { x: area.x + skipped, width: area.width - skipped, ..area },
    )
}

/// Breaks printable text at spaces into lines of at most `width` columns, where its words allow.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in text.split_inclusive(' ') {
        let fits = |line: &str| display_width(line) + display_width(word.trim_end()) <= width;
        match lines.last_mut() {
            Some(line) if line.is_empty() || fits(line) => *line += word,
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// Leaves only what a terminal without colours can show.
pub(super) fn remove_colors(buffer: &mut Buffer) {
    buffer.content.iter_mut().for_each(|cell| (cell.fg, cell.bg) = (Color::Reset, Color::Reset));
}
