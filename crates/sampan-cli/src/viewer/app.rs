//! The viewer's state, and what each key does to it.

use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use sampan::Profile;
use sampan::annotate::Annotator;
use sampan::internal::os::Waker;

use super::call_tree::{Tree, TreeCursor};
use super::data::{Data, Filter, Name, Search};
use super::flame::Flame;
use super::functions::Functions;
use super::job::{Job, Jobs};
use super::keys::{Cursor, Key};
use super::outline::Outline;
use super::paint::{self, DIM, RowWriter, split_rows};
use super::source::Source;

/// What only the command around the viewer can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Quit,
    /// Start or stop sampling.
    Toggle,
    Reset,
    Save(PathBuf),
}

/// The state of a live target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sampling {
    Running,
    Stopped,
    /// The target has exited, or the time is up.
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Functions,
    Tree,
    Flame,
    Source,
}

impl Tab {
    pub const ALL: [Self; 4] = [Self::Functions, Self::Tree, Self::Flame, Self::Source];
}

/// Which prompt or overlay has the keyboard focus.
pub(super) enum Mode {
    Browse,
    Search,
    Save(String),
    Help(Cursor),
    Summary(Cursor),
}

pub(crate) struct App {
    pub(super) title: String,
    pub(super) sampling: Option<Sampling>,
    pub(super) message: Option<String>,
    pub(super) tab: Tab,
    pub(super) mode: Mode,
    pub(super) search: Search,
    pub(super) filters: Vec<Filter>,
    pub(super) functions: Functions,
    pub(super) selected: TreeCursor,
    /// Where Esc returns to from the source.
    previous_tab: Tab,
    outline: Outline,
    flame: Flame,
    source: Source,
    whole: Option<Profile>,
    /// Counts the changes to the profile and the filters.
    serial: u64,
    data: Job<u64, Arc<Data>>,
    jobs: Jobs,
}

impl App {
    pub(super) fn new(title: String, annotator: Annotator, waker: &Arc<Waker>) -> Self {
        Self {
            title,
            sampling: None,
            message: None,
            tab: Tab::Functions,
            mode: Mode::Browse,
            search: Search::default(),
            filters: Vec::new(),
            functions: Functions::default(),
            selected: TreeCursor::default(),
            previous_tab: Tab::Functions,
            outline: Outline::default(),
            flame: Flame::default(),
            source: Source::new(annotator),
            whole: None,
            serial: 0,
            data: Job::default(),
            jobs: Jobs::new(waker),
        }
    }

    /// Shows this profile, with the filters, selections and zoom of the last one.
    pub(crate) fn show(&mut self, profile: Profile) {
        self.whole = Some(profile);
        self.serial += 1;
    }

    /// Shows a message until the next key.
    pub(crate) fn tell(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    pub(crate) fn set_sampling(&mut self, sampling: Sampling) {
        self.sampling = Some(sampling);
    }

    /// Brings the current tab up to date with the latest data, which it gives, and with the tree if it shows one.
    fn update(&mut self) -> Option<(Arc<Data>, Option<Arc<Tree>>)> {
        let (whole, serial) = (self.whole.as_ref()?, self.serial);
        self.data.want(&self.jobs, serial, || {
            let (whole, filters) = (whole.clone(), self.filters.clone());
            move || Arc::new(Data::new(serial, &whole, &filters))
        });
        let data = self.data.value()?.clone();
        let tree = matches!(self.tab, Tab::Tree | Tab::Flame)
            .then(|| self.selected.update(&self.jobs, &data, &self.search))
            .flatten();
        match (self.tab, &tree) {
            (Tab::Functions, _) => self.functions.update(&data, &self.search),
            (Tab::Tree, Some(tree)) => self.outline.update(tree, &self.selected),
            (Tab::Flame, Some(tree)) => self.flame.update(tree, &self.selected),
            _ => {}
        }
        Some((data, tree))
    }

    fn selected(&mut self) -> Option<Name> {
        let (data, tree) = self.update()?;
        match self.tab {
            Tab::Functions => self.functions.selected(&data),
            Tab::Source => self.source.function.clone(),
            Tab::Tree | Tab::Flame => {
                tree?.follow(&self.selected.path).last()?.function().map(Name::of)
            }
        }
    }

    pub(super) fn press(&mut self, event: KeyEvent) -> Option<Request> {
        self.message = None;
        let is_control =
            |c| event.modifiers == KeyModifiers::CONTROL && event.code == KeyCode::Char(c);
        if is_control('c') {
            return Some(Request::Quit);
        }
        let text = match &mut self.mode {
            Mode::Browse => return self.browse(Key::of(event)?),
            Mode::Help(cursor) | Mode::Summary(cursor) => {
                if !Key::of(event).is_some_and(|key| cursor.press(key, u16::MAX.into())) {
                    self.mode = Mode::Browse;
                }
                return None;
            }
            Mode::Search => &mut self.search.0,
            Mode::Save(path) => path,
        };
        match event.code {
            _ if is_control('u') => text.clear(),
            _ if is_control('h') => _ = text.pop(),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Char(c) if !event.modifiers.contains(KeyModifiers::CONTROL) => text.push(c),
            KeyCode::Esc => {
                text.clear();
                self.mode = Mode::Browse;
            }
            KeyCode::Enter => return self.accept(),
            KeyCode::Up | KeyCode::Down if matches!(self.mode, Mode::Search) => {
                self.mode = Mode::Browse
            }
            _ => {}
        }
        None
    }

    /// Ends a prompt.
    fn accept(&mut self) -> Option<Request> {
        match std::mem::replace(&mut self.mode, Mode::Browse) {
            Mode::Save(path) if !path.trim().is_empty() => {
                self.tell("saving…");
                let home =
                    path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
                // To the writer, `-` is standard output, which is the screen.
                return Some(Request::Save(
                    home.unwrap_or_else(|| if path == "-" { "./-" } else { &path }.into()),
                ));
            }
            Mode::Search if self.search.is_set() && self.tab == Tab::Source => {
                self.source.press(Key::Char('n'), &self.search)
            }
            Mode::Search if self.search.is_set() => self.selected.search_anew(),
            _ => {}
        }
        None
    }

    fn browse(&mut self, key: Key) -> Option<Request> {
        let is_live = self.sampling.is_some();
        let shows_tree = matches!(self.tab, Tab::Tree | Tab::Flame);
        match key {
            Key::Char('q') => return Some(Request::Quit),
            Key::Char(' ') if is_live => return Some(Request::Toggle),
            Key::Char('r') if is_live => return Some(Request::Reset),
            Key::Char('w') if is_live => self.mode = Mode::Save("perf.data".into()),
            Key::Char('?') => self.mode = Mode::Help(Cursor::default()),
            Key::Char('i') => self.mode = Mode::Summary(Cursor::default()),
            Key::Char('/') => (self.mode, self.search) = (Mode::Search, Search::default()),
            Key::Char(digit @ '1'..='4') => self.go_to(Tab::ALL[digit as usize - '1' as usize]),
            Key::Char('a') => self.go_to(Tab::Source),
            Key::NextTab => self.go_to(Tab::ALL[(self.tab as usize + 1) % Tab::ALL.len()]),
            Key::PreviousTab => {
                self.go_to(Tab::ALL[(self.tab as usize + Tab::ALL.len() - 1) % Tab::ALL.len()])
            }
            Key::Escape if self.search.is_set() => self.search.0.clear(),
            Key::Escape | Key::Back if self.tab == Tab::Source => self.tab = self.previous_tab,
            Key::Char('f') => self.filter_function(Filter::Focus),
            Key::Char('x') => self.filter_function(Filter::Exclude),
            Key::Char('d') => self.filter_function(Filter::Hide),
            Key::Char('c') => self.add_filter(Filter::FoldRecursion),
            Key::Char('e') => self.next_event(),
            Key::Char('u') => self.serial += u64::from(self.filters.pop().is_some()),
            Key::Char('t') if shows_tree => self.selected.flip_threads(),
            Key::Char('v') if shows_tree => self.selected.invert(),
            Key::Char('n') if shows_tree && self.search.is_set() => self.selected.move_to_match(1),
            Key::Char('N') if shows_tree && self.search.is_set() => self.selected.move_to_match(-1),
            _ => match (self.tab, self.update()?) {
                (Tab::Functions, (data, _)) => self.functions.press(key, &data, &mut self.search),
                (Tab::Tree, (_, tree)) => self.outline.press(key, &*tree?, &mut self.selected),
                (Tab::Flame, (_, tree)) => self.flame.press(key, &*tree?, &mut self.selected),
                (Tab::Source, _) => self.source.press(key, &self.search),
            },
        }
        None
    }

    /// Switches tabs. The list and the source then show the selected function.
    fn go_to(&mut self, tab: Tab) {
        if tab == self.tab {
            return;
        }
        let selected = self.selected();
        match tab {
            Tab::Source => {
                let hottest = || Some(self.data.value()?.functions.first()?.name.clone());
                self.source.function = selected.or_else(hottest);
                self.previous_tab = self.tab;
                self.search.0.clear();
            }
            Tab::Functions if self.selected.is_chosen || self.tab == Tab::Source => {
                selected.into_iter().for_each(|name| self.functions.select(name));
            }
            _ => {}
        }
        self.tab = tab;
    }

    fn filter_function(&mut self, filter: fn(String) -> Filter) {
        match self.selected() {
            Some(name) => self.add_filter(filter(name.function)),
            None => self.tell("select a function first"),
        }
    }

    fn add_filter(&mut self, filter: Filter) {
        if !self.filters.contains(&filter) {
            self.filters.push(filter);
            self.serial += 1;
        }
    }

    fn next_event(&mut self) {
        let Some(whole) = &self.whole else { return };
        let shown = match self.filters.first() {
            Some(Filter::Event(name)) => Some(name.as_str()),
            _ => whole.event().map(|event| event.name()),
        };
        let names = whole.events().iter().map(|event| event.name());
        let is_other = |name: &&str| Some(*name) != shown;
        let next = names.clone().skip_while(is_other).chain(names).find(is_other);
        let Some(next) = next.map(String::from) else {
            return self.tell("there is no other event");
        };
        self.filters.retain(|filter| !matches!(filter, Filter::Event(_)));
        self.filters.insert(0, Filter::Event(next));
        self.serial += 1;
    }

    pub(super) fn draw(&mut self, buffer: &mut Buffer) {
        self.jobs.take_awaited();
        let (data, tree) = self.update().unzip();
        let area = buffer.area;
        // In a tiny window, the bars shrink to leave room for the content.
        let head_rows = match area.height {
            ..5 => 0,
            5..10 => 1,
            _ => 2,
        };
        let (head, rest) = split_rows(area, head_rows);
        let (body, foot) = split_rows(rest, rest.height.saturating_sub(u16::from(area.height > 2)));
        if let Some(data) = &data {
            self.draw_tab(buffer, body, data, tree.flatten().as_deref());
        }
        self.draw_frame(buffer, [head, body, foot], data.as_deref(), self.jobs.take_awaited());
        if !crate::terminal::wants_color() {
            paint::remove_colors(buffer);
        }
    }

    fn draw_tab(&mut self, buffer: &mut Buffer, area: Rect, data: &Arc<Data>, tree: Option<&Tree>) {
        if data.functions.is_empty() {
            let why = match self.sampling {
                _ if data.unfiltered.samples() > 0 && !self.filters.is_empty() => {
                    "No sample passes the filters. u undoes the last one."
                }
                Some(Sampling::Running) => "No samples yet. They come when the target runs.",
                Some(Sampling::Stopped) => "No samples. Space starts sampling.",
                _ => "No samples.",
            };
            RowWriter::new(buffer, area, usize::from(area.height > 1))
                .text("  ", DIM)
                .text(why, DIM);
            return;
        }
        match (self.tab, tree) {
            (Tab::Functions, _) => {
                self.functions.draw(buffer, area, &self.jobs, data, &self.search)
            }
            (Tab::Tree, Some(tree)) => self.outline.draw(buffer, area, tree, &self.search),
            (Tab::Flame, Some(tree)) => {
                self.flame.draw(buffer, area, tree, &self.selected, data, &self.search)
            }
            (Tab::Source, _) => {
                // The tab may have been opened before there was anything to select.
                self.source.function.get_or_insert_with(|| data.functions[0].name.clone());
                self.source.draw(buffer, area, &self.jobs, data, &self.search);
            }
            (_, None) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_keys_in_a_window_of_any_size_cause_a_panic() {
        let stacks =
            ["t;main;a;a;b 5\nt;main;a;日本語 3\nt;main;c 900\nu;d_[k] 1\n", "t;main;c;e 2\n", ""];
        let profiles = stacks.map(|text| Profile::from_folded(text.as_bytes()).unwrap_or_default());
        let named = [
            KeyCode::Enter,
            KeyCode::Esc,
            KeyCode::Backspace,
            KeyCode::Tab,
            KeyCode::PageDown,
            KeyCode::PageUp,
        ];
        let keys: Vec<_> = "hjkljjllgG12334a/nNvtsfxduuuce?iw+-"
            .chars()
            .map(KeyCode::Char)
            .chain(named)
            .chain(named)
            .collect();
        let mut app = App::new("title".into(), Annotator::new(), &Arc::new(Waker::new().unwrap()));
        app.set_sampling(Sampling::Running);
        let mut state = 1_u64;
        let mut random = |below: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % below
        };
        let mut flames = 0;
        for turn in 0..4000 {
            if turn % 100 == 0 {
                app.show(profiles[random(7).saturating_sub(4)].clone());
            }
            app.press(keys[random(keys.len())].into());
            let (width, height) =
                ([0, 1, 7, 30, 80, 140][random(6)], [0, 1, 2, 3, 5, 9, 14][random(7)]);
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            app.draw(&mut buffer);
            flames += usize::from(
                app.tab == Tab::Flame && buffer.content.iter().any(|cell| cell.symbol() == "▏"),
            );
        }
        assert!(flames > 0);
    }
}
