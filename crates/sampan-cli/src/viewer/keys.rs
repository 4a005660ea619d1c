//! What keys mean, and how a cursor moves through a list.

use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// A key, with its synonyms folded into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
    Left,
    Right,
    Enter,
    Back,
    Escape,
    NextTab,
    PreviousTab,
    Char(char),
}

impl Key {
    pub fn of(key: KeyEvent) -> Option<Self> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('p') => Some(Self::Up),
                KeyCode::Char('n') => Some(Self::Down),
                KeyCode::Char('b' | 'u') => Some(Self::PageUp),
                KeyCode::Char('f' | 'd') => Some(Self::PageDown),
                KeyCode::Char('h') => Some(Self::Back),
                _ => None,
            };
        }
        Some(match key.code {
            KeyCode::Up | KeyCode::Char('k') => Self::Up,
            KeyCode::Down | KeyCode::Char('j') => Self::Down,
            KeyCode::Left | KeyCode::Char('h') => Self::Left,
            KeyCode::Right | KeyCode::Char('l') => Self::Right,
            KeyCode::Home | KeyCode::Char('g') => Self::First,
            KeyCode::End | KeyCode::Char('G') => Self::Last,
            KeyCode::PageUp => Self::PageUp,
            KeyCode::PageDown => Self::PageDown,
            KeyCode::Enter => Self::Enter,
            KeyCode::Backspace => Self::Back,
            KeyCode::Esc => Self::Escape,
            KeyCode::Tab => Self::NextTab,
            KeyCode::BackTab => Self::PreviousTab,
            KeyCode::F(1) => Self::Char('?'),
            KeyCode::Char(c) => Self::Char(c),
            _ => return None,
        })
    }
}

/// The selected row of a list, and the part of the list that is on the screen.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    pub at: usize,
    top: usize,
    height: usize,
}

impl Cursor {
    /// Says whether the key was one that moves.
    pub fn press(&mut self, key: Key, rows: usize) -> bool {
        let page = self.height.saturating_sub(1).max(1);
        let at = match key {
            Key::Up => self.at.saturating_sub(1),
            Key::Down => self.at + 1,
            Key::PageUp => self.at.saturating_sub(page),
            Key::PageDown => self.at + page,
            Key::First => 0,
            Key::Last => usize::MAX,
            _ => return false,
        };
        self.at = at.min(rows.saturating_sub(1));
        true
    }

    /// Moves to a row, and shows at most `above` rows above it.
    pub fn jump(&mut self, at: usize, above: usize) {
        (self.at, self.top) = (at, at.saturating_sub(above));
    }

    /// Scrolls until the cursor and a little around it are in view, and gives the rows to show.
    pub fn window(&mut self, rows: usize, height: u16) -> Range<usize> {
        self.height = height.into();
        self.at = self.at.min(rows.saturating_sub(1));
        let margin = (self.height.saturating_sub(1) / 2).min(2);
        self.top = self.top.max((self.at + margin + 1).saturating_sub(self.height));
        self.top =
            self.top.min(self.at.saturating_sub(margin)).min(rows.saturating_sub(self.height));
        self.top..rows.min(self.top + self.height)
    }
}
