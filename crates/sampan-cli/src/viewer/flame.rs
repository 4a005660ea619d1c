//! The flame graph, which grows downwards with the costliest callees on the left.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use sampan::internal::text::{UNKNOWN_MODULE, counted, fit, percent};
use sampan::profile::{ModuleKind, Node, NodeKind};

use super::call_tree::{
    ROOT, Shape, Step, Tree, TreeCursor, costliest_child, descend, ranked_children, step,
};
use super::data::{Data, Name, Search};
use super::keys::{Cursor, Key};
use super::paint::{BOLD, DIM, PLAIN, RowWriter, split_rows};

pub(super) const HINTS: &[(&str, &str)] = &[
    ("↑↓←→", "move"),
    ("Enter", "zoom in"),
    ("Backspace", "zoom out"),
    ("v", "invert"),
    ("t", "threads"),
    ("/", "search"),
    ("a", "source"),
];

/// Among the 256 colours that terminals agree on: each hue as it is, and paler for inlined frames.
type Hue = [u8; 2];
/// Warm hues for the busiest programs and libraries. The kernel, waits and the like get cool ones.
const MODULES: [Hue; 4] = [[215, 223], [221, 229], [210, 217], [149, 193]];
const OTHER: Hue = [180, 187];
const KERNEL: Hue = [141, 183];
const JIT: Hue = [79, 158];
const LANGUAGE: Hue = [45, 123];
const WAITING: Hue = [111, 153];
const TRUNCATED: Hue = [203, 203];
const NEUTRAL: Hue = [250, 250];
/// An entry for each of the hues above.
const LEGEND_SIZE: usize = MODULES.len() + 7;
const FOUND: Color = Color::Indexed(213);
const INK: Color = Color::Indexed(16);
const CHOSEN: Style = BOLD.fg(Color::Indexed(231)).bg(Color::Indexed(25));

/// A box of the graph.
struct Block<'a> {
    node: Node<'a>,
    step: Step,
    /// An index into the row above.
    parent: usize,
    /// In columns. Fractions are kept, or rounding would add up with depth.
    start: f64,
    width: f64,
}

impl Block<'_> {
    fn columns(&self) -> (u16, u16) {
        let start = self.start.round() as u16;
        (start, (self.start + self.width).round() as u16 - start)
    }
}

#[derive(Default)]
pub(super) struct Flame {
    /// The path to the node that has the whole width.
    zoom: Vec<Step>,
    earlier_zooms: Vec<Vec<Step>>,
    jumps: u64,
    /// Its row is the depth of the selected node.
    cursor: Cursor,
    width: u16,
    height: u16,
}

impl Flame {
    /// Zooms so that the selected node can be seen.
    pub fn update(&mut self, tree: &Tree, selected: &TreeCursor) {
        let nodes = tree.follow(&selected.path);
        let depth = nodes.len() - 1;
        if !selected.path.starts_with(&self.zoom) && !self.zoom.starts_with(&selected.path)
            || !selected.is_chosen
        {
            self.zoom.clear();
            self.earlier_zooms.clear();
        }
        let zoomed = nodes[self.zoom.len().min(depth)].total_cost();
        let columns = |of| nodes[depth].total_cost().share_of(of) * f64::from(self.width);
        if self.width > 0 && columns(zoomed) < 1.0 {
            let outermost =
                nodes.iter().position(|node| columns(node.total_cost()) >= 8.0).unwrap_or(depth);
            self.zoom_to(&selected.path[..outermost]);
        }
        let has_jumped = std::mem::replace(&mut self.jumps, selected.jumps) != selected.jumps;
        if has_jumped { self.cursor.jump(depth, 3) } else { self.cursor.at = depth }
    }

    fn zoom_to(&mut self, path: &[Step]) {
        if self.zoom != path {
            self.earlier_zooms.push(std::mem::replace(&mut self.zoom, path.into()));
        }
    }

    /// The rows of blocks that are at least half a column wide, down to `deepest`.
    fn lay_out<'a>(&self, tree: &'a Tree, deepest: usize) -> Vec<Vec<Block<'a>>> {
        let steps = [ROOT].into_iter().chain(self.zoom.iter().copied());
        let whole = |(node, step)| {
            vec![Block { node, step, parent: 0, start: 0.0, width: self.width.into() }]
        };
        let mut rows: Vec<_> = tree.follow(&self.zoom).into_iter().zip(steps).map(whole).collect();
        while rows.len() <= deepest {
            let mut row = Vec::new();
            for (parent, above) in rows[rows.len() - 1].iter().enumerate() {
                let mut start = above.start;
                for node in ranked_children(above.node) {
                    let width = above.width * node.total_cost().share_of(above.node.total_cost());
                    if width < 0.5 {
                        break;
                    }
                    let block = Block { node, step: step(above.step, node), parent, start, width };
                    row.extend((block.columns().1 > 0).then_some(block));
                    start += width;
                }
            }
            if row.is_empty() {
                break;
            }
            rows.push(row);
        }
        rows
    }

    pub fn press(&mut self, key: Key, tree: &Tree, selected: &mut TreeCursor) {
        let nodes = tree.follow(&selected.path);
        let (depth, mut node) = (nodes.len() - 1, nodes[nodes.len() - 1]);
        selected.path.truncate(depth);
        let page = usize::from(self.height / 2).max(1);
        match key {
            Key::Up => _ = selected.path.pop(),
            Key::PageUp => selected.path.truncate(depth.saturating_sub(page)),
            Key::First => selected.path.clear(),
            Key::Down | Key::PageDown | Key::Last => {
                let rows = match key {
                    Key::Down => 1,
                    Key::PageDown => page,
                    _ => usize::MAX,
                };
                for _ in 0..rows {
                    // Above the zoomed node, only the way to it is on the screen.
                    let next = match self.zoom.get(selected.path.len()) {
                        Some(&wanted) => node.children().find(|&child| {
                            step(selected.path.last().copied().unwrap_or(ROOT), child) == wanted
                        }),
                        None => costliest_child(node),
                    };
                    let Some(next) = next else { break };
                    descend(&mut selected.path, next);
                    node = next;
                }
            }
            Key::Left | Key::Right => self.move_sideways(key, tree, selected),
            Key::Enter | Key::Char('+') => {
                self.zoom_to(&selected.path);
                self.cursor.jump(depth, 3);
            }
            Key::Back | Key::Escape | Key::Char('-') => {
                self.zoom_out(key == Key::Escape, tree, selected)
            }
            _ => return,
        }
        selected.is_chosen = true;
    }

    fn move_sideways(&self, key: Key, tree: &Tree, selected: &mut TreeCursor) {
        let depth = selected.path.len();
        let rows = self.lay_out(tree, depth);
        let here = rows
            .get(depth)
            .and_then(|row| row.iter().position(|block| Some(&block.step) == selected.path.last()));
        let next = here.and_then(|at| at.checked_add_signed(if key == Key::Left { -1 } else { 1 }));
        let Some(mut at) = next.filter(|&at| at < rows[depth].len()) else { return };
        for (step, row) in selected.path.iter_mut().zip(&rows[1..]).rev() {
            (*step, at) = (row[at].step, row[at].parent);
        }
    }

    fn zoom_out(&mut self, wholly: bool, tree: &Tree, selected: &mut TreeCursor) {
        if wholly {
            self.earlier_zooms.clear();
        }
        self.zoom = self.earlier_zooms.pop().unwrap_or_default();
        // A selected node that has become too narrow to see would zoom in again.
        let nodes = tree.follow(&selected.path);
        let zoomed = nodes[self.zoom.len().min(nodes.len() - 1)].total_cost();
        let visible = nodes
            .iter()
            .rposition(|node| node.total_cost().share_of(zoomed) * f64::from(self.width) >= 1.0);
        selected.path.truncate(visible.unwrap_or(0));
    }

    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        tree: &Tree,
        selected: &TreeCursor,
        data: &Data,
        search: &Search,
    ) {
        let (graph, foot) =
            split_rows(area, area.height.saturating_sub(if area.height >= 8 { 2 } else { 0 }));
        (self.width, self.height) = (graph.width, graph.height);
        self.update(tree, selected);
        let nodes = tree.follow(&selected.path);
        let chosen = selected.path[..nodes.len() - 1].last().copied().unwrap_or(ROOT);
        let rows = self.lay_out(tree, nodes.len() + usize::from(graph.height));
        let window = self.cursor.window(rows.len(), graph.height);
        let mut legend = [None; LEGEND_SIZE];
        for (y, row) in (graph.y..).zip(&rows[window.clone()]) {
            for block in row {
                let (x, width) = block.columns();
                let (order, label, hue) = hue(block.node, data);
                legend[order] = Some((label, hue)).filter(|_| !label.is_empty());
                let is_found = search.matches(block.node.name());
                let style = match PLAIN.fg(INK) {
                    _ if block.step == chosen && crate::terminal::wants_color() => CHOSEN,
                    _ if block.step == chosen => BOLD.add_modifier(Modifier::REVERSED),
                    ink if is_found => ink.bg(FOUND).add_modifier(Modifier::BOLD),
                    ink => ink.bg(Color::Indexed(hue[usize::from(block.node.is_inlined())])),
                };
                let area = Rect::new(graph.x + x, y, width, 1).intersection(graph);
                let mut writer = RowWriter::new(buffer, area, 0);
                writer.text("▏", PLAIN);
                // One letter and an ellipsis would only be noise.
                if width >= 4 {
                    writer.name(block.node.name(), PLAIN);
                }
                writer.fill(style);
            }
        }

        let mut writer = RowWriter::new(buffer, foot, 0);
        let above = format!("{} above", counted(window.start as u64, "row"));
        let mut remarks = Vec::new();
        remarks.extend((tree.shape == Shape::Inverted).then_some("inverted"));
        remarks.extend((!self.zoom.is_empty()).then_some("zoomed"));
        remarks.extend((window.start > 0).then_some(&*above));
        writer.right(&format!(" {} ", remarks.join(", ")), DIM);
        for (label, hue) in legend.into_iter().flatten().filter(|_| crate::terminal::wants_color())
        {
            let label = fit(label, 20);
            if writer.room() >= label.len() + 4 {
                writer
                    .text(" ■ ", PLAIN.fg(Color::Indexed(hue[0])))
                    .text(&label, DIM)
                    .text(" ", PLAIN);
            }
        }
        describe(&mut RowWriter::new(buffer, foot, 1), nodes[nodes.len() - 1], tree);
    }
}

/// A node's position in the legend, its label there, and its hue.
fn hue<'a>(node: Node<'a>, data: &'a Data) -> (usize, &'a str, Hue) {
    let special = |order: usize, label, hue| (MODULES.len() + order, label, hue);
    let Some(function) = node.function() else {
        return match node.kind() {
            NodeKind::Truncated => special(5, "truncated", TRUNCATED),
            NodeKind::Wait => special(4, "waiting", WAITING),
            _ => special(6, "", NEUTRAL),
        };
    };
    let own =
        data.modules.iter().take(MODULES.len()).position(|module| module == function.module());
    match (function.kind(), own) {
        _ if node.is_waiting() => special(4, "waiting", WAITING),
        (ModuleKind::Kernel, _) => special(1, "kernel", KERNEL),
        (ModuleKind::Jit, _) => special(2, "JIT", JIT),
        (ModuleKind::Runtime, _) => special(3, function.language().unwrap_or_default(), LANGUAGE),
        (_, Some(order)) if function.module() == UNKNOWN_MODULE => {
            (order, "user code", MODULES[order])
        }
        (_, Some(order)) => (order, &data.modules[order], MODULES[order]),
        (_, None) => special(0, "other", OTHER),
    }
}

fn describe(writer: &mut RowWriter<'_>, node: Node<'_>, tree: &Tree) {
    let whole = tree.calls.root().total_cost();
    let (total, own) =
        (percent(node.total_cost().share_of(whole)), percent(node.self_cost().share_of(whole)));
    let samples = counted(node.total_cost().samples(), "sample");
    writer.right(&format!("  {total} total, {own} self, {samples} "), PLAIN);
    writer.text(" ", PLAIN).name(node.name(), BOLD);
    if node.is_inlined() {
        writer.text(" (inlined)", DIM);
    }
    if let Some(name) = node.function().map(Name::of) {
        writer.text("  ", PLAIN).name(name.known_module(), DIM);
    }
}
