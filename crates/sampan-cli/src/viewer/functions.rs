//! The list of functions, with the callers and callees of the selected one.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use sampan::internal::text::{UNKNOWN_MODULE, count};
use sampan::profile::Cost;

use super::data::{Data, Name, Row, Search};
use super::job::{Job, Jobs};
use super::keys::{Cursor, Key};
use super::paint::{ACCENT, BOLD, DIM, PLAIN, RowWriter, heat, split_columns, split_rows};

/// With fewer rows than this, the window shows one list at a time.
const ROOM_FOR_CALLS: u16 = 10;
const BAR: usize = 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Panel {
    #[default]
    List,
    /// 0 for the callers, 1 for the callees.
    Calls(usize),
}

#[derive(Default)]
pub(super) struct Functions {
    by_total: bool,
    /// Indices into the data's functions.
    shown: Vec<usize>,
    shown_for: Option<(u64, Search, bool)>,
    cursor: Cursor,
    /// The function that the cursor follows as a live list changes. Until the user moves, it stays at the top.
    followed: Option<Name>,
    /// The functions that the user came through.
    trail: Vec<Name>,
    panel: Panel,
    calls: Job<(u64, Name), [Vec<Row>; 2]>,
    call_cursors: [Cursor; 2],
}

impl Functions {
    /// Brings the list up to date. The other methods expect the same `data`.
    pub fn update(&mut self, data: &Arc<Data>, search: &Search) {
        let wanted = Some((data.serial, search.clone(), self.by_total));
        if self.shown_for != wanted {
            if self.shown_for.as_ref().is_some_and(|(_, old, _)| old != search) && search.is_set() {
                (self.followed, self.panel) = (None, Panel::List);
            }
            let name = |index: usize| &data.functions[index].name;
            self.shown = if self.by_total {
                data.by_total.clone()
            } else {
                (0..data.functions.len()).collect()
            };
            if search.is_set() {
                self.shown.retain(|&index| {
                    search.matches(&name(index).function)
                        || search.matches(name(index).known_module())
                });
            }
            let is_followed = |&index: &usize| Some(name(index)) == self.followed.as_ref();
            self.cursor.at = self.shown.iter().position(is_followed).unwrap_or(0);
            self.shown_for = wanted;
        }
    }

    fn row<'a>(&self, data: &'a Data) -> Option<&'a Row> {
        self.shown.get(self.cursor.at).map(|&index| &data.functions[index])
    }

    /// The callers or callees of the list's function, as far as they are known yet.
    fn calls(&self, data: &Data, side: usize) -> &[Row] {
        let selected = self.row(data).map(|row| &row.name);
        let own = self.calls.latest().filter(|((_, name), _)| Some(name) == selected);
        own.map_or(&[], |(_, calls)| &calls[side])
    }

    pub fn selected(&self, data: &Data) -> Option<Name> {
        let row = match self.panel {
            Panel::List => self.row(data),
            Panel::Calls(side) => self.calls(data, side).get(self.call_cursors[side].at),
        };
        row.map(|row| row.name.clone())
    }

    pub fn select(&mut self, name: Name) {
        (self.followed, self.shown_for, self.call_cursors) = (Some(name), None, Default::default());
    }

    pub fn press(&mut self, key: Key, data: &Data, search: &mut Search) {
        let current = self.row(data).map(|row| row.name.clone());
        match (key, self.panel) {
            (Key::Char('s'), _) => (self.by_total, self.followed) = (!self.by_total, None),
            (Key::Left | Key::Enter, Panel::List) => self.enter(0, current),
            (Key::Right, Panel::List) => self.enter(1, current),
            (Key::Left, Panel::Calls(1)) => self.panel = Panel::Calls(0),
            (Key::Right, Panel::Calls(0)) => self.panel = Panel::Calls(1),
            (Key::Left | Key::Right | Key::Escape, _) => self.panel = Panel::List,
            (Key::Enter, Panel::Calls(_)) => {
                if let Some(next) = self.selected(data) {
                    self.trail.extend(current);
                    self.select(next);
                    search.0.clear();
                }
            }
            (Key::Back, _) => match self.trail.pop() {
                Some(previous) => {
                    self.select(previous);
                    search.0.clear();
                }
                None => self.panel = Panel::List,
            },
            (_, Panel::Calls(side)) => {
                let rows = self.calls(data, side).len();
                self.call_cursors[side].press(key, rows);
            }
            (_, Panel::List) => {
                if self.cursor.press(key, self.shown.len()) {
                    self.followed = self.row(data).map(|row| row.name.clone());
                    self.call_cursors = Default::default();
                }
            }
        }
    }

    fn enter(&mut self, side: usize, current: Option<Name>) {
        (self.panel, self.followed) = (Panel::Calls(side), current);
    }

    pub fn hints(&self) -> &'static [(&'static str, &'static str)] {
        match self.panel {
            Panel::List => &[
                ("←", "callers"),
                ("→", "callees"),
                ("a", "source"),
                ("/", "search"),
                ("s", "sort"),
                ("f", "focus"),
            ],
            Panel::Calls(_) => {
                &[("Enter", "go there"), ("Backspace", "go back"), ("Esc", "list"), ("a", "source")]
            }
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
        if let Some(row) = self.row(data) {
            self.calls.want(jobs, (data.serial, row.name.clone()), || {
                let (data, name) = (data.clone(), row.name.clone());
                move || {
                    let calls =
                        name.find(&data.profile).and_then(|function| data.profile.calls(function));
                    let rows = calls.map(|calls| {
                        [calls.callers(), calls.callees()]
                            .map(|costs| costs.iter().map(Row::of).collect())
                    });
                    rows.unwrap_or_default()
                }
            });
        }
        let calls_height = match self.panel {
            _ if area.height >= ROOM_FOR_CALLS => (area.height / 3).max(5),
            Panel::List => 0,
            Panel::Calls(_) => area.height,
        };
        let (list, calls) = split_rows(area, area.height - calls_height);
        self.draw_list(buffer, list, data, search);
        let (callers, callees) = split_columns(calls, calls.width / 2);
        self.draw_calls(buffer, callers, data, 0);
        self.draw_calls(buffer, callees, data, 1);
    }

    fn draw_list(&mut self, buffer: &mut Buffer, area: Rect, data: &Data, search: &Search) {
        let (head, body) = split_rows(area, 1);
        let is_wide = area.width >= 100;
        let module_width = if area.width >= 70 && data.modules != [UNKNOWN_MODULE] {
            usize::from(area.width / 5).min(28)
        } else {
            0
        };
        let name_width = |writer: &RowWriter<'_>| writer.room().saturating_sub(module_width + 1);
        let sorted = |is_key: bool| if is_key { ACCENT } else { BOLD };
        let mut writer = RowWriter::new(buffer, head, 0);
        writer.text("   Self ", sorted(!self.by_total)).text("  Total ", sorted(self.by_total));
        if is_wide {
            writer.text("  Samples ", BOLD).column("", BAR, PLAIN);
        }
        let (shown, all) = (count(self.shown.len() as u64), count(data.functions.len() as u64));
        let title =
            if search.is_set() { &format!("Function ({shown} of {all})") } else { "Function" };
        writer.text(" ", PLAIN);
        writer.column(title, name_width(&writer), BOLD).text(" ", PLAIN);
        writer.column("Module", module_width, BOLD);

        let key = |row: &Row| if self.by_total { row.total_cost } else { row.self_cost };
        let largest =
            self.shown.first().map_or_else(Cost::default, |&index| key(&data.functions[index]));
        let whole = data.profile.total();
        for (y, at) in self.cursor.window(self.shown.len(), body.height).enumerate() {
            let (row, mut writer) =
                (&data.functions[self.shown[at]], RowWriter::new(buffer, body, y));
            writer.shares(row.self_cost, row.total_cost, whole);
            if is_wide {
                writer.text(&format!("{:>9} ", count(key(row).samples())), DIM);
                writer.bar(key(row).share_of(largest), BAR, heat(key(row).share_of(whole)));
            }
            writer.text(" ", PLAIN);
            writer.column(&row.name.function, name_width(&writer), PLAIN).text(" ", PLAIN);
            writer.column(row.name.known_module(), module_width, DIM);
            if at == self.cursor.at {
                writer.select(self.panel == Panel::List);
            }
        }
        if self.shown.is_empty() {
            RowWriter::new(buffer, body, 1)
                .text("  No function matches. Esc clears the search.", DIM);
        }
    }

    fn draw_calls(&mut self, buffer: &mut Buffer, area: Rect, data: &Data, side: usize) {
        let Some(row) = self.row(data) else { return };
        let (head, body) = split_rows(area, 1);
        let has_keys = self.panel == Panel::Calls(side);
        let mut writer = RowWriter::new(buffer, head, 0);
        writer
            .text("── ", DIM)
            .text(["Callers", "Callees"][side], if has_keys { ACCENT } else { BOLD })
            .text(" of ", DIM);
        writer.name(&row.name.function, PLAIN).text(" ", PLAIN).rule();
        let mut cursor = self.call_cursors[side];
        let calls = self.calls(data, side);
        for (y, at) in cursor.window(calls.len(), body.height).enumerate() {
            let (call, mut writer) = (&calls[at], RowWriter::new(buffer, body, y));
            writer.shares(call.self_cost, call.total_cost, data.profile.total());
            writer.text(" ", PLAIN).name(&call.name.function, PLAIN);
            if has_keys && at == cursor.at {
                writer.select(true);
            }
        }
        if calls.is_empty() && self.calls.latest().is_some_and(|((_, name), _)| *name == row.name) {
            RowWriter::new(buffer, body, 0).text("   none", DIM);
        }
        self.call_cursors[side] = cursor;
    }
}
