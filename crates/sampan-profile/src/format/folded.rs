//! The `folded` format: `thread;outermost;...;innermost WEIGHT`, a line for each distinct stack.

use std::io::{self, Write};

use super::{Out, humanize};
use crate::query::paths::{Layout, Name, Paths, Step};
use crate::{ModuleKind, NodeKind, Profile, WriteOptions, printable};

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let paths =
        Paths::new(profile, Layout { inverted: options.inverted, ..Layout::default() }, |name| {
            let kernel = name.function.is_some_and(|function| function.kind == ModuleKind::Kernel);
            Name::new(
                printable(&name.text).replace(';', ":") + if kernel { "_[k]" } else { "" },
                NodeKind::Function,
            )
        });
    let mut lines: Vec<_> = paths
        .paths
        .iter()
        .map(|path| (paths.steps(path), humanize::exact(path.cost.period, profile.event())))
        .collect();
    // The order of names differs from that of whole lines where one name begins another. `sort` and `comm` need the latter.
    lines.sort_by(|(a, a_weight), (b, b_weight)| {
        let common = a.iter().zip(*b).take_while(|(a, b)| a.name() == b.name()).count();
        let from = common.min(a.len() - 1).min(b.len() - 1);
        let bytes = |steps, weight| pieces(&paths, steps, weight).flat_map(str::bytes);
        bytes(&a[from..], a_weight).cmp(bytes(&b[from..], b_weight))
    });
    for (steps, weight) in &lines {
        pieces(&paths, steps, weight)
            .chain(["\n"])
            .try_for_each(|piece| out.write_all(piece.as_bytes()))?;
    }
    Ok(())
}

/// The text of a line, piece by piece.
fn pieces<'a>(
    paths: &'a Paths,
    steps: &'a [Step],
    weight: &'a str,
) -> impl Iterator<Item = &'a str> {
    steps.iter().flat_map(|step| [";", &paths.names[step.name()].text]).skip(1).chain([" ", weight])
}
