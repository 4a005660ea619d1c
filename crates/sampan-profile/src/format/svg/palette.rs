//! The flame graph's colours, and the legend that explains them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::format::Out;
use crate::format::escape::xml;
use crate::format::words::fit;
use crate::{Cost, ModuleKind, Node, NodeKind};

/// Each hue as it is, and paler for inlined frames. Programs and libraries are warm; what is special is not.
const HUES: [[&str; 2]; 11] = [
    ["#f6a95b", "#fbd3a6"],
    ["#f2d264", "#f9e9b0"],
    ["#f2917a", "#f9c7ba"],
    ["#c9d26f", "#e4e9b4"],
    ["#eba6c3", "#f6d3e1"],
    ["#d6b999", "#ebdccb"],
    ["#b9a5e8", "#dcd2f4"],
    ["#7fcfa5", "#bfe7d2"],
    ["#8dbdf0", "#c5def8"],
    ["#f0605d", "#f0605d"],
    ["#d9dce1", "#d9dce1"],
];
/// The hues before this one go to the busiest modules.
const OTHER_MODULE: usize = 5;
const KERNEL: usize = 6;
const JIT: usize = 7;
const WAITING: usize = 8;
const TRUNCATED: usize = 9;
const NEUTRAL: usize = 10;

/// The classes `c0`, `c1` and so on, one for each colour.
pub(super) fn style() -> String {
    HUES.as_flattened()
        .iter()
        .enumerate()
        .map(|(color, fill)| format!(".c{color} {{ fill: {fill} }}\n"))
        .collect()
}

pub(super) struct Palette<'a> {
    /// Those with a hue of their own.
    modules: Vec<&'a str>,
    used: BTreeSet<usize>,
}

impl<'a> Palette<'a> {
    pub(super) fn new(nodes: impl Iterator<Item = Node<'a>> + Clone) -> Self {
        let mut areas = FxHashMap::<&str, Cost>::default();
        for node in nodes.clone() {
            if let Some(function) =
                node.function().filter(|function| function.kind() == ModuleKind::User)
            {
                *areas.entry(function.module()).or_default() += node.total_cost();
            }
        }
        let mut modules: Vec<_> = areas.keys().copied().collect();
        modules.sort_by_key(|&module| (Reverse(areas[module].rank()), module));
        modules.truncate(OTHER_MODULE);
        let mut palette = Self { modules, used: BTreeSet::new() };
        palette.used = nodes.map(|node| palette.color(node)).collect();
        palette
    }

    /// The number of the node's class.
    pub(super) fn color(&self, node: Node<'_>) -> usize {
        let hue = match node.function() {
            None if node.kind() == NodeKind::Truncated => TRUNCATED,
            None if node.kind() == NodeKind::Wait => WAITING,
            None => NEUTRAL,
            Some(_) if node.is_waiting() => WAITING,
            Some(function) => match function.kind() {
                ModuleKind::Kernel => KERNEL,
                ModuleKind::Jit => JIT,
                _ => self
                    .modules
                    .iter()
                    .position(|&module| module == function.module())
                    .unwrap_or(OTHER_MODULE),
            },
        };
        hue * 2 + usize::from(node.is_inlined())
    }

    pub(super) fn write_legend(&self, mut x: f64, y: f64, out: &mut Out) -> io::Result<()> {
        // Folded stacks have no modules.
        let modules = self
            .modules
            .iter()
            .map(|&module| if module == "[unknown]" { "user code" } else { module });
        let special =
            ["other", "kernel", "JIT", "waiting", "truncated"].into_iter().zip(OTHER_MODULE..);
        let hues = modules.zip(0..).chain(special).map(|(name, hue)| (name, hue * 2));
        let shown = hues.filter(|&(_, color)| self.used.range(color..color + 2).next().is_some());
        let inlined =
            self.used.iter().find(|&color| color % 2 == 1).map(|&color| ("paler: inlined", color));
        for (name, color) in shown.chain(inlined) {
            let name = fit(name, 16);
            writeln!(
                out,
                r#"<rect class="c{color}" x="{x:.0}" y="{y}" width="11" height="11" rx="2"/>"#
            )?;
            writeln!(
                out,
                r#"<text class="key" x="{:.0}" y="{}">{}</text>"#,
                x + 15.0,
                y + 9.5,
                xml(&name)
            )?;
            x += 28.0 + name.chars().count() as f64 * super::CHARACTER;
        }
        Ok(())
    }
}
