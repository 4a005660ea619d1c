//! The call tree, as an outline that opens and closes.

use std::collections::HashSet;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use sampan::internal::NodeId;
use sampan::internal::text::fit;
use sampan::profile::Node;

use super::call_tree::{
    ROOT, Shape, Step, Tree, TreeCursor, costliest_child, ranked_children, step,
};
use super::data::{Name, Search};
use super::keys::{Cursor, Key};
use super::paint::{BOLD, DIM, MATCH, PLAIN, RowWriter, heat, split_rows};

pub(super) const HINTS: &[(&str, &str)] = &[
    ("←→", "close, open"),
    ("Enter", "open the hot path"),
    ("v", "invert"),
    ("t", "threads"),
    ("/", "search"),
    ("a", "source"),
    ("f", "focus"),
];

const BAR: usize = 10;
const ROOM_FOR_MODULE: usize = 60;

struct Row {
    node: NodeId,
    step: Step,
    parent: Option<usize>,
    /// Only a fork indents, so that a long chain of calls stays on the screen.
    level: usize,
    /// `Some` if it has siblings, and true for the last of them.
    fork: Option<bool>,
}

#[derive(Default)]
pub(super) struct Outline {
    open: HashSet<Step>,
    rows: Vec<Row>,
    rows_for: Option<(u64, Shape)>,
    jumps: u64,
    cursor: Cursor,
}

impl Outline {
    /// Opens the way to the selected node, and puts the cursor there.
    pub fn update(&mut self, tree: &Tree, selected: &TreeCursor) {
        let has_jumped = std::mem::replace(&mut self.jumps, selected.jumps) != selected.jumps;
        let above = selected.path.len().saturating_sub(1);
        let mut has_changed =
            self.rows_for.replace((tree.serial, tree.shape)) != Some((tree.serial, tree.shape));
        for &step in [ROOT].iter().chain(&selected.path[..above]) {
            has_changed |= self.open.insert(step);
        }
        if has_jumped && !selected.is_chosen {
            has_changed |= self.open.insert(selected.path.last().copied().unwrap_or(ROOT));
        }
        if has_changed {
            self.lay_out(tree);
        }
        let row_of = |&step: &Step| self.rows.iter().position(|row| row.step == step);
        let at = selected.path.iter().rev().find_map(row_of).unwrap_or(0);
        if has_jumped { self.cursor.jump(at, 6) } else { self.cursor.at = at }
    }

    fn lay_out(&mut self, tree: &Tree) {
        self.rows.clear();
        let root = tree.calls.root();
        let mut waiting =
            vec![(root, Row { node: root.id(), step: ROOT, parent: None, level: 0, fork: None })];
        while let Some((node, row)) = waiting.pop() {
            if self.open.contains(&row.step) {
                let children = ranked_children(node);
                let forks = children.len() > 1;
                waiting.extend(children.into_iter().rev().enumerate().map(|(from_end, child)| {
                    let (parent, level) = (Some(self.rows.len()), row.level + usize::from(forks));
                    let (step, fork) = (step(row.step, child), forks.then_some(from_end == 0));
                    (child, Row { node: child.id(), step, parent, level, fork })
                }));
            }
            self.rows.push(row);
        }
    }

    /// The row at `at` and those above it, up to the root.
    fn ancestors(&self, at: usize) -> impl Iterator<Item = &Row> {
        std::iter::successors(self.rows.get(at), |row| self.rows.get(row.parent?))
    }

    pub fn press(&mut self, key: Key, tree: &Tree, selected: &mut TreeCursor) {
        let Some(&Row { step: here, parent, .. }) = self.rows.get(self.cursor.at) else { return };
        let Some(&node) = tree.follow(&selected.path).last() else { return };
        let has_children = node.children().next().is_some();
        let is_open = has_children && self.open.contains(&here);
        match key {
            Key::Right if is_open => self.cursor.at += 1,
            Key::Right | Key::Char('+') => _ = self.open.insert(here),
            Key::Left | Key::Enter | Key::Char('-') if is_open && here != ROOT => {
                _ = self.open.remove(&here)
            }
            Key::Left | Key::Back => self.cursor.at = parent.unwrap_or(0),
            Key::Enter => self.open_hot_path(node, here),
            _ if self.cursor.press(key, self.rows.len()) => {}
            _ => return,
        }
        let steps = self.ancestors(self.cursor.at).map(|row| row.step);
        selected.path = steps.filter(|&step| step != ROOT).collect();
        selected.path.reverse();
        selected.is_chosen = true;
        if matches!(key, Key::Right | Key::Left | Key::Enter | Key::Char(_)) {
            self.lay_out(tree);
        }
    }

    /// Opens a node, and goes on while one child has most of the cost.
    fn open_hot_path(&mut self, mut node: Node<'_>, mut here: Step) {
        self.open.insert(here);
        while let Some(child) = costliest_child(node)
            .filter(|child| child.total_cost().share_of(node.total_cost()) > 0.5)
        {
            (node, here) = (child, step(here, child));
            self.open.insert(here);
        }
    }

    /// The lines that join a row to its fork, two columns for each level.
    fn guides(&self, at: usize) -> Vec<&'static str> {
        let forks =
            self.ancestors(at).enumerate().filter_map(|(up, row)| Some((up == 0, row.fork?)));
        let mut guides: Vec<_> = forks
            .map(|is_own_and_last| match is_own_and_last {
                (true, false) => "├─",
                (true, true) => "└─",
                (false, false) => "│ ",
                (false, true) => "  ",
            })
            .collect();
        guides.reverse();
        guides
    }

    pub fn draw(&mut self, buffer: &mut Buffer, area: Rect, tree: &Tree, search: &Search) {
        let (head, body) = split_rows(area, 1);
        let bar = if area.width >= 100 { BAR } else { 0 };
        let title = if tree.shape == Shape::Inverted {
            " Functions, then their callers"
        } else {
            " Callers, then the functions that they call"
        };
        RowWriter::new(buffer, head, 0)
            .text("   Self   Total ", BOLD)
            .column("", bar, PLAIN)
            .text(title, BOLD);
        let window = self.cursor.window(self.rows.len(), body.height);
        // Deep in the tree, the outer levels slide off to the left.
        let level = self.rows.get(self.cursor.at).map_or(0, |row| row.level);
        let hidden =
            level.saturating_sub(usize::from(area.width / 8)).next_multiple_of(4).min(level);
        let whole = tree.calls.root().total_cost();
        for (y, at) in window.enumerate() {
            let (row, mut writer) = (&self.rows[at], RowWriter::new(buffer, body, y));
            let Some(node) = tree.calls.node(row.node) else { continue };
            let share = node.total_cost().share_of(whole);
            writer.shares(node.self_cost(), node.total_cost(), whole).bar(share, bar, heat(share));
            writer.text(if hidden > 0 { "…" } else { " " }, DIM);
            writer.text(&self.guides(at).get(hidden..).unwrap_or_default().concat(), DIM);
            let mark = match node.children().next() {
                None => "· ",
                Some(_) if self.open.contains(&row.step) => "▾ ",
                Some(_) => "▸ ",
            };
            let style = if search.matches(node.name()) {
                MATCH
            } else if node.function().is_none() {
                BOLD
            } else {
                PLAIN
            };
            if let Some(name) =
                node.function().map(Name::of).filter(|_| writer.room() >= ROOM_FOR_MODULE)
            {
                writer.right(&format!("  {} ", fit(name.known_module(), 18)), DIM);
            }
            writer.text(mark, DIM).name(node.name(), style);
            if node.is_inlined() {
                writer.text(" (inlined)", DIM);
            }
            if at == self.cursor.at {
                writer.select(true);
            }
        }
    }
}
