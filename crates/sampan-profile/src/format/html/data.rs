//! Packs a profile for the page: a line of JSON with the names, then whole numbers in LEB128.
//!
//! `data.js` describes the layout.

use std::collections::BTreeMap;
use std::ops::Range;

use sampan_data::{StackQuality, ThreadState, Tid};
use serde_json::{Value, json};

use super::source;
use crate::format::humanize::{self, Qualities};
use crate::format::svg::palette::{self, Palette};
use crate::format::text;
use crate::format::width::short_name;
use crate::model::interner::Interner;
use crate::{Cost, Function, Profile, WriteOptions, printable};

/// Time is cut into at most this many slots, each a power of ten of nanoseconds long. A range of
/// them can thus be given to `--time` exactly, and no sample needs a time of its own.
const MOST_SLOTS: u64 = 20_000;

/// A frame without its address. The numbers are the page's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SourceFrame {
    function: u32,
    /// From 1; 0 if unknown.
    file: u32,
    line: u32,
    inlined: bool,
}

/// The samples that the page cannot tell apart, except by their times.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Path {
    /// Outermost first.
    frames: Vec<u32>,
    thread: u32,
    flags: u8,
}

/// What the samples use, as numbers of the catalog. Whatever a filter removed stays out of the page.
#[derive(Default)]
struct Used {
    functions: Interner<u32>,
    files: Interner<u32>,
    threads: Interner<u32>,
    frames: Interner<SourceFrame>,
}

pub(super) fn pack(profile: &Profile, options: &WriteOptions) -> Vec<u8> {
    let weighed = &options.weigh(profile);
    let mut used = Used::default();
    let paths = used.paths(weighed);
    let slot = slot_length(weighed);
    let total = weighed.total();
    let typical = typical_period(weighed);
    let mut header = json!({
        "title": printable(options.title_for(profile)),
        "summary": summary(profile),
        "unit": weighed.event().map_or("count", |event| humanize::unit(event.unit)),
        "decimals": weighed.event().map_or(0, |event| event.decimals),
        "wholeMachine": profile.facts.whole_machine,
        "inverted": options.inverted,
        "threadless": used.threads.items().iter().all(|&id| profile.catalog.threads[id].is_frame),
        "samples": total.samples,
        "slot": slot.unwrap_or(0),
        "typical": typical,
        "paths": paths.len(),
        "steps": paths.keys().map(|path| path.frames.len()).sum::<usize>(),
    });
    used.describe(weighed, options, &mut header);

    let mut out = Numbers(format!("{header}\n").into_bytes());
    out.push(used.frames.items().len() as u64);
    for frame in used.frames.items() {
        let fields = [frame.function, frame.file, frame.line, frame.inlined.into()];
        fields.into_iter().for_each(|field| out.push(field));
    }
    out.push_paths(paths.keys());
    match slot {
        Some(slot) => {
            let (cells, spans) = cells_and_spans(profile, weighed, &paths, slot);
            out.push_cells(cells, &spans, slot, typical);
        }
        None => {
            let cost = |entries: &Vec<u32>| {
                entries.iter().map(|&entry| weighed.entries[entry as usize].cost).sum()
            };
            let cells = paths.values().zip(0..).map(|(entries, path)| (0, path, cost(entries)));
            out.push_cells(cells.collect(), &[], 1, typical);
        }
    }
    out.0
}

impl Used {
    /// The distinct paths, each with its entries.
    fn paths(&mut self, profile: &Profile) -> BTreeMap<Path, Vec<u32>> {
        let mut frames = vec![None; profile.catalog.frames.items().len()];
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for (stack, _) in profile.stacks() {
            let context = stack.context();
            let walk = profile.stacks.walk(context.stack);
            let mut steps: Vec<_> = walk
                .map(|id| {
                    *frames[id as usize].get_or_insert_with(|| self.source_frame(profile, id))
                })
                .collect();
            steps.reverse();
            let state = match context.state {
                ThreadState::Running => 0,
                ThreadState::Waiting => 1,
                _ => 2,
            };
            let is_truncated = matches!(context.quality, StackQuality::Truncated(_));
            let flags = state << 1 | u8::from(is_truncated);
            let path = Path { frames: steps, thread: self.threads.intern(context.thread), flags };
            paths.entry(path).or_default().push(stack.id() as u32);
        }
        paths
    }

    fn source_frame(&mut self, profile: &Profile, frame: u32) -> u32 {
        let frame = &profile.catalog.frames[frame];
        self.frames.intern(SourceFrame {
            function: self.functions.intern(frame.function),
            file: frame.file.map_or(0, |file| self.files.intern(file) + 1),
            line: frame.line,
            inlined: frame.inlined,
        })
    }

    /// Adds the names and colours to the header.
    fn describe(&self, profile: &Profile, options: &WriteOptions, header: &mut Value) {
        let catalog = &*profile.catalog;
        let rows = profile.functions();
        let palette = Palette::of(rows.iter().map(|row| (row.function, row.total_cost)));
        let functions = self.functions.items().iter().map(|&id| {
            let function = Function::new(catalog, id);
            let name = printable(function.name());
            let bare = Some(short_name(&name)).filter(|bare| *bare != name).unwrap_or_default();
            json!([name, bare, printable(function.module()), palette.hue(function)])
        });
        header["functions"] = functions.collect();
        header["hues"] = json!(palette::HUES);
        header["legend"] =
            palette.names().map(|(name, hue)| json!([printable(name), hue])).collect();

        let threads = self.threads.items().iter().map(|&id| {
            let thread = &catalog.threads[id];
            let tid = (thread.tid != Tid::NONE).then(|| thread.tid.get());
            json!([printable(&thread.name), tid, printable(&thread.process)])
        });
        header["threads"] = threads.collect();

        let files = self.files.items().iter().map(|&id| &*catalog.files[id]);
        header["files"] = files.clone().map(printable).collect();
        let mut lines = vec![Vec::new(); self.files.items().len()];
        for frame in self.frames.items().iter().filter(|frame| frame.file > 0 && frame.line > 0) {
            lines[frame.file as usize - 1].push(frame.line);
        }
        let excerpts = files
            .zip(lines)
            .map(|(path, lines)| source::excerpt(path, profile.facts.untrusted_uid, lines));
        header["source"] = if options.source { excerpts.collect() } else { Value::Null };
    }
}

/// What the page says of the whole recording, in the words of the text report.
fn summary(profile: &Profile) -> Value {
    let facts = profile.facts();
    let qualities = Qualities::of(profile.stacks());
    let reasons = qualities.reasons.iter().map(|&(reason, sum)| {
        format!("{} truncated: {reason}", humanize::percent(qualities.share(sum)))
    });
    let others = text::other_events(profile).map(|total| format!("Not shown: {total}"));
    let cores = profile.describe_core_types().map(|shares| format!("Cores: {shares}"));
    let properties = (facts.properties.iter())
        .map(|(name, value)| format!("{}: {}", printable(name), printable(value)));
    json!({
        "samples": text::samples(profile),
        "losses": text::losses(profile),
        "hasLosses": facts.lost > 0 || facts.shed > 0 || facts.throttled > 0,
        "stacks": qualities.describe(),
        "truncated": qualities.share(qualities.truncated),
        "coverage": profile.coverage().map(humanize::percent),
        "notes": cores.into_iter().chain(reasons).chain(others).chain(properties).collect::<Value>(),
        "warnings": text::warnings(profile).map(printable).collect::<Value>(),
    })
}

/// In nanoseconds, if the samples have times.
fn slot_length(profile: &Profile) -> Option<u64> {
    let span = profile.table.as_ref()?.last()?.time.saturating_sub(profile.start_time);
    let mut lengths = (0..20).map(|power| 10_u64.pow(power));
    lengths.find(|length| span / length < MOST_SLOTS).filter(|_| span > 0)
}

/// The period that most samples have, if there is one.
fn typical_period(profile: &Profile) -> u64 {
    let costs = profile.selected_entries().map(|entry| entry.cost).filter(|cost| cost.samples > 0);
    let mut periods: Vec<_> = costs.map(|cost| cost.period / cost.samples).collect();
    periods.sort_unstable();
    periods.get(periods.len() / 2).copied().unwrap_or(0)
}

/// A slot, a path and what that path cost in that slot.
type Cell = (u64, u32, Cost);

/// A wait that lies in several slots, so that a range may hold a part of it. Or, with no length, a cost without a time.
struct Span {
    path: u32,
    /// In nanoseconds since the start.
    time: Range<u64>,
    cost: Cost,
}

/// The cells, in order, and the spans. Lengths of waits come from `profile`, since `weighed` may give each a weight
/// of 1.
fn cells_and_spans(
    profile: &Profile,
    weighed: &Profile,
    paths: &BTreeMap<Path, Vec<u32>>,
    slot: u64,
) -> (Vec<Cell>, Vec<Span>) {
    // Unsampled time has no weight in samples, and the rows of the two must pair up.
    let mut profile = profile.clone();
    if weighed.entries.len() < profile.entries.len() {
        profile.withhold();
    }
    let mut path_of = vec![None; profile.entries.len()];
    for (entries, path) in paths.values().zip(0..) {
        entries.iter().for_each(|&entry| path_of[entry as usize] = Some(path));
    }
    let untimed = weighed
        .untimed_costs()
        .filter_map(|(id, cost)| Some(Span { path: path_of[id as usize]?, time: 0..0, cost }));
    let (mut cells, mut spans): (Vec<Cell>, Vec<_>) = (Vec::new(), untimed.collect());
    let [rows, weights] =
        [&profile, weighed].map(|it| it.table.as_deref().map_or(&[][..], |it| it));
    for (row, weight) in rows.iter().zip(weights) {
        let Some(path) = path_of[row.entry as usize] else { continue };
        let samples = (!profile.entries[row.entry as usize].context.unsampled).into();
        let (span, cost) = (profile.span(row), Cost::new(samples, weight.period));
        let [start, end] = [span.start, span.end].map(|it| it.saturating_sub(profile.start_time));
        if start < end && start / slot != (end - 1) / slot {
            spans.push(Span { path, time: start..end, cost });
        } else {
            cells.push((start / slot, path, cost));
        }
    }
    cells.sort_unstable_by_key(|&(slot, path, _)| (slot, path));
    cells.dedup_by(|later, kept| {
        let same = (later.0, later.1) == (kept.0, kept.1);
        if same {
            kept.2 += later.2;
        }
        same
    });
    (cells, spans)
}

struct Numbers(Vec<u8>);

impl Numbers {
    fn push(&mut self, number: impl Into<u64>) {
        let mut rest = number.into();
        while rest >= 0x80 {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.0.push(rest as u8);
    }

    fn push_paths<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        let mut previous: &[u32] = &[];
        for Path { frames, thread, flags } in paths {
            let shared = previous.iter().zip(frames).take_while(|(a, b)| a == b).count();
            self.push(*thread);
            self.push(*flags);
            self.push(shared as u64);
            self.push((frames.len() - shared) as u64);
            frames[shared..].iter().for_each(|&frame| self.push(frame));
            previous = frames;
        }
    }

    /// Writes column by column, because similar numbers compress better together.
    fn push_cells(&mut self, cells: Vec<Cell>, spans: &[Span], slot: u64, typical: u64) {
        let slots = || cells.chunk_by(|a, b| a.0 == b.0);
        self.push(cells.len() as u64);
        let ends = spans.iter().map(|span| span.time.end.div_ceil(slot));
        self.push(ends.chain(cells.last().map(|last| last.0 + 1)).max().unwrap_or(0));
        for slot in slots() {
            self.push(slot[0].0);
            self.push(slot.len() as u64);
            let mut previous = 0;
            for &(_, path, _) in slot {
                self.push(path - previous);
                previous = path;
            }
        }
        cells.iter().for_each(|(_, _, cost)| self.push(cost.samples));
        for (_, _, cost) in &cells {
            let is_typical = cost.samples.checked_mul(typical) == Some(cost.period);
            self.push(if is_typical { 0 } else { cost.period.saturating_add(1) });
        }
        self.push(spans.len() as u64);
        for Span { path, time, cost } in spans {
            let fields =
                [(*path).into(), time.start, time.end - time.start, cost.samples, cost.period];
            fields.into_iter().for_each(|field: u64| self.push(field));
        }
    }
}
