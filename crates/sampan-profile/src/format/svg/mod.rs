//! The `svg` format: a flame graph, with the root at the top so that it is in view however deep the stacks are.
//!
//! The picture holds the frames that are wide enough to see. Where scripts run, `flamegraph.js` redraws it from a
//! compact list that also has the narrow ones.

pub(super) mod differential;
pub(super) mod palette;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use self::palette::Palette;
use super::Out;
use super::escape::{write_json, xml};
use super::humanize::{self, Qualities};
use super::text::losses;
use super::width::{display_width, fit, short_name};
use crate::{CallTree, Node, Profile, WriteOptions, printable};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 12.0;
const TOP: f64 = 84.0;
const ROW: f64 = 17.0;
/// The width of a character of the frames' monospaced font.
const CHARACTER: f64 = 6.65;
const NARROWEST_DRAWN: f64 = 0.6;
/// These bound the size of the file, and the height to what renderers accept. The widest frames are kept.
const MOST_DRAWN: usize = 15_000;
const MOST_LISTED: usize = 150_000;
const DEEPEST_DRAWN: usize = 1_500;

/// A node and where it starts, in weight from the left edge.
#[derive(Clone, Copy)]
struct Placed<'a> {
    node: Node<'a>,
    start: u64,
}

impl Placed<'_> {
    fn weight(&self) -> u64 {
        self.node.total_cost().period
    }
}

/// What colours a graph's frames, and explains them.
trait Painter {
    fn colors(&self) -> &[&str];

    /// An index into `colors`.
    fn color(&self, node: Node<'_>) -> usize;

    fn write_legend(&self, x: f64, y: f64, out: &mut Out) -> io::Result<()>;

    /// What to say under the title, in place of the profile's totals.
    fn heading(&self) -> Option<String> {
        None
    }

    /// A line for the node's tooltip.
    fn note(&self, _node: Node<'_>) -> Option<String> {
        None
    }
}

pub(super) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let tree = CallTree::new(profile, options.inverted);
    let (frames, is_whole) = widest_frames(&tree, options.min_share.unwrap_or(0.0));
    let palette = Palette::new(frames.iter().map(|frame| frame.node));
    draw(profile, options, (frames, is_whole), &palette, out)
}

fn draw(
    profile: &Profile,
    options: &WriteOptions,
    (mut frames, is_whole): (Vec<Placed>, bool),
    painter: &dyn Painter,
    out: &mut Out,
) -> io::Result<()> {
    let scale = (WIDTH - 2.0 * MARGIN) / profile.total().period.max(1) as f64;
    let is_drawn = |frame: &&Placed| {
        frame.weight() as f64 * scale >= NARROWEST_DRAWN && frame.node.depth() < DEEPEST_DRAWN
    };
    let drawn: Vec<_> = frames.iter().filter(is_drawn).take(MOST_DRAWN).collect();
    let rows = drawn.iter().map(|frame| frame.node.depth() + 1).max().unwrap_or(2);
    let height = TOP + rows as f64 * ROW + MARGIN;

    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">"#
    )?;
    write!(out, "<style>\n{}", include_str!("flamegraph.css"))?;
    for (color, fill) in painter.colors().iter().enumerate() {
        writeln!(out, ".c{color} {{ fill: {fill} }}")?;
    }
    writeln!(out, "</style>")?;
    writeln!(out, r#"<rect id="paper" width="100%" height="100%"/>"#)?;
    write_heading(profile, options, frames.len() == MOST_LISTED && !is_whole, painter, out)?;
    painter.write_legend(MARGIN, TOP - 21.0, out)?;
    if drawn.is_empty() {
        writeln!(
            out,
            r#"<text class="note" x="{MARGIN}" y="{}">There are no samples.</text>"#,
            TOP + ROW
        )?;
        return writeln!(out, "</svg>");
    }
    writeln!(out, r#"<g id="frames">"#)?;
    drawn.iter().try_for_each(|frame| write_frame(profile, frame, scale, painter, out))?;
    writeln!(out, "</g>")?;

    frames.sort_unstable_by_key(|frame| (frame.start, frame.node.depth()));
    write_list(profile, &frames, is_whole, painter, out)?;
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))
}

/// The frames from the widest down, so each after its parent, and whether they are all that there are.
fn widest_frames(tree: &CallTree, min_share: f64) -> (Vec<Placed<'_>>, bool) {
    let total = tree.root().total_cost();
    let mut seen = vec![Placed { node: tree.root(), start: 0 }];
    let mut queue = BinaryHeap::from([(total.period, Reverse(0))]);
    let mut frames = Vec::new();
    while let Some((weight, Reverse(index))) = queue.pop().filter(|&(weight, _)| weight > 0) {
        let frame = seen[index];
        if frames.len() == MOST_LISTED || (weight as f64) < min_share * total.period as f64 {
            return (frames, false);
        }
        frames.push(frame);
        let mut start = frame.start;
        for node in frame.node.children() {
            queue.push((node.total_cost().period, Reverse(seen.len())));
            seen.push(Placed { node, start });
            start += node.total_cost().period;
        }
    }
    (frames, true)
}

/// Writes a legend from left to right. Each key is a name and a colour.
fn write_key<'a>(
    keys: impl Iterator<Item = (&'a str, usize)>,
    mut x: f64,
    y: f64,
    out: &mut Out,
) -> io::Result<()> {
    for (name, color) in keys {
        let name = fit(name, 16);
        writeln!(
            out,
            r#"<rect class="c{color}" x="{x:.0}" y="{y}" width="11" height="11" rx="2"/>"#
        )?;
        let (left, base) = (x + 15.0, y + 9.5);
        writeln!(out, r#"<text class="key" x="{left:.0}" y="{base}">{}</text>"#, xml(&name))?;
        x += 28.0 + display_width(&name) as f64 * CHARACTER;
    }
    Ok(())
}

fn write_heading(
    profile: &Profile,
    options: &WriteOptions,
    is_cut: bool,
    painter: &dyn Painter,
    out: &mut Out,
) -> io::Result<()> {
    let title = options.title_for(profile);
    let short: String = if title.chars().count() > 80 {
        title.chars().take(79).chain(['…']).collect()
    } else {
        title.into()
    };
    writeln!(
        out,
        r#"<text id="title" x="{MARGIN}" y="27">{}<title>{}</title></text>"#,
        xml(&short),
        xml(title)
    )?;
    let facts = profile.facts();
    let notes = [
        profile.event().map(humanize::event_total),
        Some(losses(profile)),
        Qualities::of(profile.stacks()).describe().map(|qualities| format!("stacks {qualities}")),
        profile
            .coverage()
            .map(|share| format!("covers {} of the CPU time", humanize::percent(share))),
        options.inverted.then(|| "callers are below".into()),
        (!facts.finished).then(|| "the recording is unfinished".into()),
        (!facts.warnings.is_empty())
            .then(|| humanize::counted(facts.warnings.len() as u64, "warning")),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("  ·  ");
    let mut notes = painter.heading().unwrap_or(notes);
    if is_cut {
        notes += &format!("  ·  only the widest {} frames", humanize::count(MOST_LISTED as u64));
    }
    let warnings = facts.warnings.iter().map(|warning| xml(warning)).collect::<Vec<_>>().join("\n");
    writeln!(
        out,
        r#"<text class="note" x="{MARGIN}" y="48">{}<title>{warnings}</title></text>"#,
        xml(&notes)
    )
}

fn write_frame(
    profile: &Profile,
    frame: &Placed,
    scale: f64,
    painter: &dyn Painter,
    out: &mut Out,
) -> io::Result<()> {
    let (node, cost) = (frame.node, frame.node.total_cost());
    let (x, width) = (MARGIN + frame.start as f64 * scale, cost.period as f64 * scale);
    let y = TOP + node.depth() as f64 * ROW;
    write!(
        out,
        r#"<g><title>{} ({}, {:.2}%)</title><rect class="c{}" x="{x:.1}" y="{y}" width="{:.1}" height="{}"/>"#,
        xml(node.name()),
        humanize::counted(cost.samples, "sample"),
        cost.share_of(profile.total()) * 100.0,
        painter.color(node),
        width - (width / 4.0).min(0.8),
        ROW - 1.0,
    )?;
    let columns = ((width - 5.0) / CHARACTER) as usize;
    if columns >= 3 {
        write!(
            out,
            r#"<text x="{:.1}" y="{}">{}</text>"#,
            x + 3.0,
            y + 12.0,
            xml(&fit(node.name(), columns))
        )?;
    }
    writeln!(out, "</g>")
}

/// Writes what `flamegraph.js` calls `Data`. The frames must be in order from left to right, parents first.
fn write_list(
    profile: &Profile,
    frames: &[Placed],
    is_whole: bool,
    painter: &dyn Painter,
    out: &mut Out,
) -> io::Result<()> {
    write!(out, r#"<script id="data" type="application/json">{{"frames":["#)?;
    let (mut names, mut indices) = (Vec::new(), FxHashMap::default());
    let mut previous = 0;
    for (index, frame @ Placed { node, start }) in frames.iter().enumerate() {
        let name = *indices.entry(node.name_id()).or_insert_with(|| {
            let (name, module) =
                (printable(node.name()), node.function().map_or("", |function| function.module()));
            let bare = Some(short_name(&name)).filter(|bare| *bare != name).unwrap_or_default();
            names.push(json!([name, bare, printable(module)]));
            names.len() - 1
        });
        let look = painter.color(*node) * 2 + usize::from(node.is_inlined());
        let (depth, step, own) = (node.depth(), start - previous, node.self_cost().period);
        let row = [
            depth as u64,
            name as u64,
            look as u64,
            step,
            frame.weight(),
            own,
            node.total_cost().samples,
        ];
        out.write_all(if index == 0 { b"" } else { b"," })?;
        serde_json::to_writer(&mut *out, &row)?;
        previous = *start;
    }
    write!(out, r#"],"names":"#)?;
    write_json(out, &Value::from(names))?;
    let notes = frames.iter().enumerate();
    let notes =
        notes.filter_map(|(index, frame)| Some((index.to_string(), painter.note(frame.node)?)));
    write!(out, r#","notes":"#)?;
    write_json(out, &notes.collect())?;
    let (unit, decimals) =
        profile.event().map_or(("count", 0), |event| (humanize::unit(event.unit), event.decimals));
    let layout = json!({"margin": MARGIN, "top": TOP, "row": ROW, "character": CHARACTER, "narrowest": NARROWEST_DRAWN});
    writeln!(
        out,
        r#","unit":"{unit}","decimals":{decimals},"whole":{is_whole},"layout":{layout}}}</script>"#
    )
}
