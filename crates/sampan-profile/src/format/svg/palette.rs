//! The flame graph's colours, and the legend that explains them.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use super::{Painter, write_key};
use crate::format::Out;
use crate::{Cost, Function, ModuleKind, Node, NodeKind, UNKNOWN_MODULE, stable_sort};

/// Each hue, and a paler one for inlined frames. Programs and libraries get warm hues, and the rest cool ones.
pub(in crate::format) const HUES: [[&str; 2]; 12] = [
    ["#f6a95b", "#fbd3a6"],
    ["#f2d264", "#f9e9b0"],
    ["#f2917a", "#f9c7ba"],
    ["#c9d26f", "#e4e9b4"],
    ["#eba6c3", "#f6d3e1"],
    ["#d6b999", "#ebdccb"],
    ["#b9a5e8", "#dcd2f4"],
    ["#7fcfa5", "#bfe7d2"],
    ["#62d0dc", "#b1e8ee"],
    ["#8dbdf0", "#c5def8"],
    ["#f0605d", "#f0605d"],
    ["#d9dce1", "#d9dce1"],
];
/// The hues before this one go to the busiest modules.
const OTHER_MODULE: usize = 5;
const KERNEL: usize = 6;
const JIT: usize = 7;
const LANGUAGE: usize = 8;
const WAITING: usize = 9;
const TRUNCATED: usize = 10;
const NEUTRAL: usize = 11;

pub(in crate::format) struct Palette<'a> {
    /// Those with a hue of their own.
    modules: Vec<&'a str>,
    /// What the legend calls the frames of interpreted languages.
    language: Option<&'a str>,
    /// For each colour, whether a frame has it.
    used: [bool; HUES.len() * 2],
}

impl<'a> Palette<'a> {
    pub(super) fn new(nodes: impl Iterator<Item = Node<'a>> + Clone) -> Self {
        let costs = nodes.clone().filter_map(|node| Some((node.function()?, node.total_cost())));
        let mut palette = Self::of(costs);
        nodes.for_each(|node| palette.used[palette.color(node)] = true);
        palette
    }

    /// Gives hues to the modules whose functions cost most.
    pub(in crate::format) fn of(costs: impl Iterator<Item = (Function<'a>, Cost)>) -> Self {
        let mut areas = FxHashMap::<&str, Cost>::default();
        let mut language = None;
        for (function, cost) in costs {
            if function.kind() == ModuleKind::User {
                *areas.entry(function.module()).or_default() += cost;
            } else if let Some(own) = function.language() {
                language =
                    Some(if language.is_none_or(|it| it == own) { own } else { "interpreted" });
            }
        }
        let mut modules: Vec<_> = areas.keys().copied().collect();
        stable_sort::by_key(&mut modules, |&module| (Reverse(areas[module].rank()), module));
        modules.truncate(OTHER_MODULE);
        Self { modules, language, used: Default::default() }
    }

    /// An index into [`HUES`].
    pub(in crate::format) fn hue(&self, function: Function<'_>) -> usize {
        let own = || self.modules.iter().position(|&module| module == function.module());
        match function.kind() {
            ModuleKind::Kernel => KERNEL,
            ModuleKind::Jit => JIT,
            ModuleKind::Runtime => LANGUAGE,
            _ => own().unwrap_or(OTHER_MODULE),
        }
    }

    /// What each hue stands for.
    pub(in crate::format) fn names(&self) -> impl Iterator<Item = (&'a str, usize)> {
        // Folded stacks have no modules.
        let modules = self
            .modules
            .iter()
            .map(|&module| if module == UNKNOWN_MODULE { "user code" } else { module });
        let special = ["other", "kernel", "JIT"].into_iter().zip(OTHER_MODULE..);
        let notes = [("waiting", WAITING), ("truncated", TRUNCATED)];
        self.language
            .map(|name| (name, LANGUAGE))
            .into_iter()
            .chain(modules.zip(0..))
            .chain(special)
            .chain(notes)
    }
}

impl Painter for Palette<'_> {
    fn colors(&self) -> &[&str] {
        HUES.as_flattened()
    }

    fn color(&self, node: Node<'_>) -> usize {
        let hue = match node.function() {
            None if node.kind() == NodeKind::Truncated => TRUNCATED,
            None if node.kind() == NodeKind::Wait => WAITING,
            None => NEUTRAL,
            Some(_) if node.is_waiting() => WAITING,
            Some(function) => self.hue(function),
        };
        hue * 2 + usize::from(node.is_inlined())
    }

    fn write_legend(&self, x: f64, y: f64, out: &mut Out) -> io::Result<()> {
        let hues = self.names().map(|(name, hue)| (name, hue * 2));
        let shown = hues.filter(|&(_, color)| self.used[color] || self.used[color + 1]);
        let inlined = (1..self.used.len()).step_by(2).find(|&color| self.used[color]);
        write_key(shown.chain(inlined.map(|color| ("paler: inlined", color))), x, y, out)
    }
}
