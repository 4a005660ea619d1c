//! The `tree` format: the call tree as indented text, heaviest branch first.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::Out;
use super::style::{BOLD, DIM};
use super::text::{paint, room, share_cell, write_summary};
use super::width::{display_width, fit};
use crate::{CallTree, ModuleKind, Node, NodeKind, Profile, WriteOptions, stable_sort};

const DEFAULT_MIN_SHARE: f64 = 0.005;

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    write_summary(profile, options, out)?;
    if profile.stacks().next().is_none() {
        return Ok(());
    }
    writeln!(out, "\n{}", paint(options, BOLD, "  Total     Self  Call tree"))?;
    let tree = CallTree::new(profile, options.inverted);
    let min_share = options.min_share.unwrap_or(DEFAULT_MIN_SHARE);
    let mut indent: Vec<&str> = Vec::new();
    // A node, the length of its indent, its branch, and what continues that branch on later lines.
    let mut pending = vec![(tree.root(), 0, "", None)];
    while let Some((node, length, branch, continuation)) = pending.pop() {
        indent.truncate(length);
        let [total, own] =
            [node.total_cost(), node.self_cost()].map(|cost| share_cell(options, profile, cost));
        let lines = indent.concat() + branch;
        let note = note(node);
        let name = fit(node.name(), room(options, 18 + display_width(&lines) + note.len()));
        writeln!(
            out,
            "{total}  {own}  {}{name}{}",
            paint(options, DIM, lines),
            paint(options, DIM, note)
        )?;
        indent.extend(continuation);

        let mut children: Vec<_> = node
            .children()
            .filter(|child| options.share(child.total_cost(), profile) >= min_share)
            .collect();
        stable_sort::by_key(&mut children, |child| {
            Reverse(options.measure(child.total_cost()).rank())
        });
        // An only child stands right under its parent, or deep stacks would march off the screen.
        let chain = children.len() == 1;
        pending.extend(children.into_iter().rev().enumerate().map(
            |(from_end, child)| match from_end {
                _ if chain => (child, indent.len(), "", None),
                0 => (child, indent.len(), "└ ", Some("  ")),
                _ => (child, indent.len(), "├ ", Some("│ ")),
            },
        ));
    }
    Ok(())
}

fn note(node: Node<'_>) -> &'static str {
    match (node.kind(), node.function().map(|function| function.kind())) {
        (NodeKind::Thread, _) => " (thread)",
        (_, Some(ModuleKind::Kernel)) => " (kernel)",
        _ if node.is_inlined() => " (inlined)",
        _ => "",
    }
}
