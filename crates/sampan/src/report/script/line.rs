//! The text of one sample.

use std::fmt::Write;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use sampan_data::limits::LONGEST_STACK_TEXT;
use sampan_data::{
    Branch, BranchSampleType, CpuMode, NamedFrame, Sample, SampleType, StackQuality,
};
use sampan_profile::{ModuleKind, NATIVE_CODE, printable};

use super::Script;
use super::fields::{self, Field, Fields};
use super::trace::Template;
use crate::pipeline::Location;
use crate::pipeline::callchain::InferenceMarker;
use crate::read::frames::take_functions;
use crate::read::{Description, Entry};
use crate::symbolize::Symbolizer;

/// perf's names for `PERF_BR_*`. From 15 (`PERF_BR_EXTEND_ABI`) on, they are those of `PERF_BR_NEW_*`.
const BRANCH_KINDS: [&str; 23] = [
    "",
    "COND",
    "UNCOND",
    "IND",
    "CALL",
    "IND_CALL",
    "RET",
    "SYSCALL",
    "SYSRET",
    "COND_CALL",
    "COND_RET",
    "ERET",
    "IRQ",
    "SERROR",
    "NO_TX",
    "FAULT_ALGN",
    "FAULT_DATA",
    "FAULT_INST",
    "ARCH_1",
    "ARCH_2",
    "ARCH_3",
    "ARCH_4",
    "ARCH_5",
];
const SPECULATIONS: [&str; 4] =
    ["-", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"];

/// The lines for an address are made anew each time if they are longer than this.
const LONGEST_KEPT: usize = 16 << 10;

/// How the samples of one event are printed.
struct EventLayout {
    fields: Fields,
    stacks: bool,
    /// The event's name, as wide as the longest.
    name: String,
    template: Option<Rc<Template>>,
}

pub(super) struct Printer<'a> {
    script: &'a Script,
    symbolizer: &'a Symbolizer,
    /// The event that a filter chose.
    chosen: Option<String>,
    layouts: Vec<EventLayout>,
    /// For each set of fields, and each [`Location::key`], the address that it had last and its lines in a stack.
    frames: Vec<(Fields, Vec<(u64, String)>)>,
    /// The widest data source so far.
    source_width: usize,
}

impl<'a> Printer<'a> {
    pub(super) fn new(
        script: &'a Script,
        symbolizer: &'a Symbolizer,
        description: &Description,
        chosen: Option<String>,
    ) -> Self {
        let (layouts, frames) = (Vec::new(), Vec::new());
        let mut printer = Self { script, symbolizer, chosen, layouts, frames, source_width: 0 };
        printer.lay_out(description);
        printer
    }

    fn lay_out(&mut self, Description { events, metadata, byte_order, variants }: &Description) {
        // Collapse scripts keep only the first event, which on a hybrid CPU would be one core type.
        let as_recorded = self.script.choices.iter().any(|choice| choice.names(Field::Event));
        let name = |index: usize| {
            let joined = variants.name(index).filter(|_| !as_recorded);
            let is_hybrid = variants.name(index) != Some(&events[index].name);
            self.chosen.as_deref().filter(|_| is_hybrid).or(joined).unwrap_or(&events[index].name)
        };
        let width = (0..events.len()).map(|index| name(index).len()).max().unwrap_or(0).min(200);
        let sampled = |attr: &sampan_data::Attr| {
            attr.sample_type.intersects(SampleType::CALLCHAIN | SampleType::STACK_USER)
                || attr.branch_sample_type.contains(BranchSampleType::CALL_STACK)
        };
        let mut templates = FxHashMap::default();
        let layouts = events.iter().enumerate().map(|(index, event)| {
            let stacks = self.script.call_graph && sampled(&event.attr);
            EventLayout {
                fields: fields::resolve(&self.script.choices, &event.attr, stacks),
                stacks,
                name: format!("{:>width$}: ", printable(name(index))),
                template: metadata.tracepoint(&event.attr).and_then(|format| {
                    let parse = || Template::parse(format, *byte_order).map(Rc::new);
                    templates.entry(format.id).or_insert_with(parse).clone()
                }),
            }
        });
        self.layouts = layouts.collect();
    }

    pub(super) fn prints_any(&self, fields: &[Field]) -> bool {
        self.layouts.iter().any(|layout| layout.fields.has_any(fields))
    }

    pub(super) fn print(&mut self, entry: &Entry, text: &mut String) {
        let Some(sample) = entry.sample() else { return };
        if self.layouts.len() < entry.description.events.len() {
            self.lay_out(entry.description);
        }
        let Some(layout) = self.layouts.get(sample.event) else { return };
        let (fields, stacks) = (layout.fields, layout.stacks);
        if fields == Fields::default() {
            return;
        }
        self.start(layout, entry, sample, text);
        self.data(fields, entry, sample, text);
        match entry.whole_stack() {
            _ if !fields.has(Field::Ip) => {}
            _ if stacks => self.stack(fields, entry, sample, text),
            [at, ..] => {
                text.push(' ');
                push_hex(text, at.address(), 16);
                push_code(fields, at, at.function(), false, text);
            }
            [] => {}
        }
        branches(fields, entry, text);
        pages(fields, sample, text);
        if let (true, false, [at, ..]) = (fields.has(Field::Ip), stacks, entry.whole_stack()) {
            push_source_line(fields, at, at.frames().first(), text);
        }
        text.push('\n');
    }

    /// Who, when and which event.
    fn start(&self, layout: &EventLayout, entry: &Entry, sample: &Sample, text: &mut String) {
        let has = |field| layout.fields.has(field);
        if has(Field::Comm) {
            // Collapse scripts need a stack's first line to start with the name.
            let width = if layout.stacks && has(Field::Ip) { 0 } else { 16 };
            _ = write!(text, "{:>width$} ", printable(&entry.thread_name().unwrap_or_default()));
        }
        _ = match (has(Field::Pid), has(Field::Tid)) {
            (true, true) => write!(text, "{:7}/{:<7} ", sample.pid, sample.tid),
            (true, false) => write!(text, "{:7} ", sample.pid),
            (false, true) => write!(text, "{:7} ", sample.tid),
            (false, false) => Ok(()),
        };
        if let Some(cpu) = sample.cpu.filter(|_| has(Field::Cpu)) {
            _ = write!(text, "[{cpu:03}] ");
        }
        if has(Field::Misc) {
            text.push_str(match sample.mode {
                CpuMode::Kernel => "K     ",
                CpuMode::User => "U     ",
                CpuMode::Hypervisor => "H     ",
                CpuMode::GuestKernel => "G     ",
                CpuMode::GuestUser => "g     ",
                _ => "      ",
            });
        }
        if let Some(time) = sample.time.filter(|_| has(Field::Time)) {
            let (seconds, rest) = (time / 1_000_000_000, time % 1_000_000_000);
            let (fraction, digits) =
                if self.script.nanoseconds { (rest, 9) } else { (rest / 1000, 6) };
            _ = write!(text, "{seconds:5}.{fraction:0digits$}: ");
        }
        if has(Field::Period) {
            _ = write!(text, "{:10} ", sample.period);
        }
        if has(Field::Event) {
            text.push_str(&layout.name);
        }
        if has(Field::Trace) {
            let functions = |address| {
                let symbol = self.symbolizer.in_kernel(address);
                Some((symbol.function()?.to_owned(), symbol.function_offset?))
            };
            let raw = &sample.details().raw;
            let printed = layout.template.as_ref().and_then(|it| it.print(raw, &functions));
            let printed = printed.unwrap_or_else(|| {
                let pairs = entry.fields().map(|(name, value)| format!("{name}={value}"));
                pairs.collect::<Vec<_>>().join(" ")
            });
            text.push_str(&printable(printed.trim_end_matches('\n')));
        }
    }

    /// What the sample says of a memory access.
    fn data(&mut self, fields: Fields, entry: &Entry, sample: &Sample, text: &mut String) {
        let Some(details) = &sample.details else { return };
        if let Some(address) = details.address.filter(|_| fields.has(Field::Addr)) {
            push_hex(text, address, 16);
        }
        if let Some((bits, source)) =
            details.data_source.zip(entry.data_source()).filter(|_| fields.has(Field::DataSource))
        {
            let words = format!("{bits:16x} {}", source.in_perfs_words());
            self.source_width = self.source_width.max(words.len());
            _ = write!(text, "{words:0$}", self.source_width);
        }
        for (field, weight) in [
            (Field::Weight, details.weight),
            (Field::InstructionLatency, details.weight2.map(u64::from)),
            (Field::RetireLatency, details.weight3.map(u64::from)),
        ] {
            if let Some(weight) = weight.filter(|_| fields.has(field)) {
                _ = write!(text, "{weight:16}");
            }
        }
    }

    fn stack(&mut self, fields: Fields, entry: &Entry, sample: &Sample, text: &mut String) {
        let index = self.frames.iter().position(|known| known.0 == fields).unwrap_or_else(|| {
            self.frames.push((fields, Vec::new()));
            self.frames.len() - 1
        });
        let known = &mut self.frames[index].1;
        text.push('\n');
        let (start, mut is_cut) = (text.len(), false);
        let (stack, mut room) = (entry.whole_stack(), self.script.max_stack);
        let mut marker = InferenceMarker::of(sample, stack.len());
        if entry.shown.is_some_and(|shown| shown.is_native_code) {
            marker = None;
            push_marker(fields, NATIVE_CODE, text);
        }
        let mut rest = entry.shown.map_or(&[][..], |shown| &shown.functions);
        for (depth, at) in stack.iter().enumerate() {
            if room == 0 {
                break;
            }
            is_cut = text.len() - start > LONGEST_STACK_TEXT;
            if is_cut {
                break;
            }
            if let Some(marker) = marker.filter(|marker| marker.depth == depth) {
                push_marker(fields, marker.name, text);
            }
            let shown = take_functions(&mut rest, at);
            room -= usize::from(shown.is_empty() || shown.contains(&true));
            if shown.contains(&false) {
                push_shown_frames(fields, at, shown, self.script.inlined, text);
                continue;
            }
            known.resize_with(known.len().max(at.key() + 1), Default::default);
            let (address, lines) = &mut known[at.key()];
            if lines.is_empty() || *address != at.address() {
                *address = at.address();
                lines.clear();
                push_frames(fields, at, self.script.inlined, lines);
            }
            text.push_str(lines);
            if lines.len() > LONGEST_KEPT {
                *lines = String::new();
            }
        }
        let is_whole = entry.stack().len() <= self.script.max_stack;
        if let Some(marker) = marker.filter(|marker| marker.depth == stack.len()) {
            push_marker(fields, marker.name, text);
        }
        if is_cut || is_whole && matches!(sample.quality, StackQuality::Truncated(_)) {
            push_marker(fields, "[truncated]", text);
        }
    }
}

/// A line that tools made for perf take for a frame called `name`.
fn push_marker(fields: Fields, name: &str, text: &mut String) {
    if fields.has(Field::Sym) {
        let module = if fields.has(Field::Dso) { " ([unknown])" } else { "" };
        _ = writeln!(text, "\tffffffffffffffff {name}{module}");
    }
}

/// The lines for one address of a stack.
fn push_frames(fields: Fields, at: &Location, with_inlined: bool, text: &mut String) {
    if at.kind() == ModuleKind::Runtime {
        return push_language_frame(fields, at, text);
    }
    let mut line = |name: Option<&NamedFrame>, source: Option<&NamedFrame>, is_inlined| {
        text.push('\t');
        push_hex(text, at.address(), 16);
        push_code(fields, at, name.map(|frame| &*frame.function), is_inlined, text);
        push_source_line(fields, at, source, text);
        text.push('\n');
    };
    match at.frames() {
        [inlined @ .., outer] if with_inlined && fields.has(Field::Sym) => {
            inlined.iter().for_each(|frame| line(Some(frame), Some(frame), true));
            line(Some(outer), Some(outer), false);
        }
        frames => line(frames.last(), frames.first(), false),
    }
}

/// The lines for an address of which some functions are hidden. The outermost that is left stands for the address.
fn push_shown_frames(
    fields: Fields,
    at: &Location,
    shown: &[bool],
    with_inlined: bool,
    text: &mut String,
) {
    let outermost = shown.iter().rposition(|&shown| shown);
    for (index, frame) in at.frames().iter().enumerate().filter(|&(index, _)| shown[index]) {
        let is_inlined = Some(index) != outermost;
        if !is_inlined || with_inlined && fields.has(Field::Sym) {
            text.push('\t');
            push_hex(text, at.address(), 16);
            push_code(fields, at, Some(&frame.function), is_inlined, text);
            push_source_line(fields, at, Some(frame), text);
            text.push('\n');
        }
    }
}

/// `0 Parser.feed (parser.py) (/srv/parser.py:12)`. Collapse scripts need an address and a module, and it has neither.
fn push_language_frame(fields: Fields, at: &Location, text: &mut String) {
    let frame = at.frames().first();
    let place = match frame.map(|frame| (frame.file.as_deref(), frame.line)) {
        Some((Some(file), Some(line))) => format!("{file}:{line}"),
        Some((Some(file), None)) => file.to_owned(),
        _ => at.module_name(),
    };
    let place = printable(&place);
    text.push('\t');
    push_hex(text, 0, 16);
    if fields.has(Field::Sym) {
        _ = write!(text, " {}", printable(&at.function_or_module()));
    }
    if fields.has(Field::Dso) {
        _ = write!(text, " ({})", place.replace(' ', "\\x20"));
    }
    if fields.has(Field::SourceLine) {
        _ = write!(text, "\n  {}", place.rsplit('/').next().unwrap_or_default());
    }
    text.push('\n');
}

/// ` main+0x1a (/bin/app)`.
fn push_code(
    fields: Fields,
    at: &Location,
    function: Option<&str>,
    is_inlined: bool,
    text: &mut String,
) {
    if fields.has(Field::Sym) {
        text.push(' ');
        push_function(at, function, fields.has(Field::SymOffset), text);
    }
    if is_inlined {
        text.push_str(" (inlined)");
    } else if fields.has(Field::Dso) {
        text.push(' ');
        push_module(at, text);
    }
}

fn push_function(at: &Location, function: Option<&str>, with_offset: bool, text: &mut String) {
    let Some(function) = function else { return text.push_str("[unknown]") };
    text.push_str(&printable(function));
    // Collapse scripts drop the last offset, so `[libfoo.so]+0x1a20` needs one more, even without its binary.
    let by_name = || {
        let start = u64::from_str_radix(function.rsplit_once("]+0x")?.1, 16).ok()?;
        at.module_address().checked_sub(start)
    };
    if let Some(offset) = with_offset.then(|| at.function_offset().or_else(by_name)).flatten() {
        text.push_str("+0x");
        push_hex(text, offset, 1);
    }
}

fn push_module(at: &Location, text: &mut String) {
    _ = match at.code.jit_pid {
        // Collapse scripts know generated code by this name.
        Some(pid) => write!(text, "(/tmp/perf-{pid}.map)"),
        // They would drop a frame whose path has a space.
        None => {
            write!(text, "({})", printable(&at.module().to_string_lossy()).replace(' ', "\\x20"))
        }
    };
}

fn push_source_line(fields: Fields, at: &Location, frame: Option<&NamedFrame>, text: &mut String) {
    if !fields.has(Field::SourceLine) {
        return;
    }
    _ = match frame.and_then(|frame| Some((frame.file.as_ref()?.rsplit('/').next()?, frame.line?)))
    {
        Some((file, line)) => write!(text, "\n  {}:{line}", printable(file)),
        None => write!(text, "\n  {}[{:x}]", printable(&at.module_name()), at.module_address()),
    };
}

fn branches(fields: Fields, entry: &Entry, text: &mut String) {
    let styles = [Field::Branches, Field::BranchSymbols, Field::BranchOffsets];
    let Some(style) = styles.into_iter().find(|&style| fields.has(style)) else { return };
    for (index, (branch, from, to)) in entry.branches().enumerate() {
        if style != Field::BranchSymbols
            || index == 0 && !text.ends_with([' ', '\n']) && !text.is_empty()
        {
            text.push(' ');
        }
        for at in [from, to] {
            if style == Field::BranchSymbols {
                push_function(at, at.function(), true, text);
            } else {
                text.push_str("0x");
                let address = if style == Field::Branches { at.address() } else { at.code.offset };
                push_hex(text, address, 1);
            }
            if fields.has(Field::Dso) {
                push_module(at, text);
            }
            text.push('/');
        }
        push_branch_flags(branch, text);
    }
}

/// The prediction, transaction, abort, cycles, kind and speculation.
fn push_branch_flags(branch: &Branch, text: &mut String) {
    let flag = |is_set, letter| if is_set { letter } else { '-' };
    let prediction = if branch.mispredicted { 'M' } else { flag(branch.predicted, 'P') };
    let (transaction, abort) = (flag(branch.in_transaction, 'X'), flag(branch.abort, 'A'));
    text.extend([prediction, '/', transaction, '/', abort, '/']);
    let kind =
        usize::from(branch.kind) + if branch.kind == 15 { branch.extended_kind.into() } else { 0 };
    let speculation = SPECULATIONS[usize::from(branch.speculation & 3)];
    _ = write!(text, "{}/{}/{speculation} ", branch.cycles, BRANCH_KINDS.get(kind).unwrap_or(&""));
}

fn pages(fields: Fields, sample: &Sample, text: &mut String) {
    let Some(details) = &sample.details else { return };
    if let Some(address) = details.physical_address.filter(|_| fields.has(Field::PhysicalAddress)) {
        text.push(' ');
        push_hex(text, address, 15);
    }
    for (field, size) in [
        (Field::DataPageSize, details.data_page_size),
        (Field::CodePageSize, details.code_page_size),
    ] {
        _ = match size.filter(|_| fields.has(field)) {
            None => Ok(()),
            Some(0) => write!(text, " N/A"),
            Some(size) => {
                let unit = (size.ilog2() / 10).min(3);
                write!(text, " {}{}", size >> (10 * unit), ["B", "K", "M", "G"][unit as usize])
            }
        };
    }
}

/// Right-aligned hexadecimal, without the cost of `write!`.
fn push_hex(text: &mut String, number: u64, width: usize) {
    let digits = (number | 1).ilog2() as usize / 4 + 1;
    text.push_str(&"                "[..width.saturating_sub(digits)]);
    let digit =
        |nibble: usize| char::from(b"0123456789abcdef"[(number >> (4 * nibble) & 15) as usize]);
    text.extend((0..digits).rev().map(digit));
}
