//! `sampan annotate`: a function's cost by source line and by instruction.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use sampan::annotate::Annotation;
use sampan::internal::text::style::{self, BOLD, DIM, YELLOW, styled};
use sampan::internal::text::{counted, pad_end, percent, printable, write_json};
use sampan::profile::{Cost, FrameView, Function, FunctionCost};
use sampan::{Profile, ProfileReader};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::input::{FilterArguments, InputArguments};
use crate::listing::{self, Row, Section, SourceArguments, share_cell};
use crate::output::Output;
use crate::terminal::{self, say};

/// The rows shown on each side of a sampled one.
const CONTEXT: usize = 3;
/// A section this short is shown whole.
const SHORT: usize = 40;
/// How many functions a name may bring up without `--all`.
const MOST_FUNCTIONS: usize = 5;
const TEXT_COLUMNS: usize = 44;

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  sampan annotate                      the hottest function of perf.data
  sampan annotate parse --lines        only the source lines of parse
  sampan annotate 'Map::*' -i old.data --source ~/src/app")]
pub(crate) struct Arguments {
    /// Its name, which may leave out namespaces and parameters; * matches any text [default: the hottest]
    function: Option<String>,

    #[command(flatten)]
    input: InputArguments,

    /// Write to this file, not standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Show only source lines
    #[arg(long, conflicts_with = "instructions")]
    lines: bool,

    /// Show only instructions
    #[arg(long, alias = "asm")]
    instructions: bool,

    /// Leave out no row for being far from a sample, and no function that matches
    #[arg(long)]
    all: bool,

    /// Print every line and instruction as JSON
    #[arg(long, conflicts_with_all = ["lines", "instructions"])]
    json: bool,

    /// Accepted for perf's sake
    #[arg(long, hide = true)]
    stdio: bool,

    #[command(flatten)]
    sources: SourceArguments,

    #[command(flatten)]
    filters: FilterArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let query = arguments.filters.query()?;
    let file = arguments.output.as_deref().filter(|path| path.as_os_str() != "-");
    arguments.input.protect(file)?;
    let output = Output::open(file)?;
    let reader = ProfileReader::new().frames(FrameView::All).keep_samples(query.needs_samples());
    let whole = arguments.input.read_with(reader)?;
    let mixed = whole.with_frames(FrameView::Mixed).and_then(|it| it.filter(&query).ok());
    let all = whole.filter(&query).map_err(Failure::new)?;
    drop(whole);
    super::report::warn(&all);
    let mut found = find(arguments.function.as_deref(), &all, mixed.as_ref())?;
    if found.is_empty() {
        return Err(Failure::new(
            "there are no samples to annotate; record for longer, or filter less",
        ));
    }
    if found.len() > MOST_FUNCTIONS && !arguments.all && !arguments.json {
        say(format_args!(
            "{} functions match; these are the hottest {MOST_FUNCTIONS}, and --all shows the rest",
            found.len()
        ));
        found.truncate(MOST_FUNCTIONS);
    }
    let annotator = arguments.sources.annotator(Some(&arguments.input));
    let annotated = found.iter().map(|&(profile, function)| {
        Ok((profile, function, annotator.annotate(profile, function)?))
    });
    let annotated: Vec<_> = annotated.collect::<Outcome<_>>()?;
    let color =
        file.is_none() && io::IsTerminal::is_terminal(&io::stdout()) && terminal::wants_color();
    output.write(&mut |out| {
        if arguments.json {
            let all =
                annotated.iter().map(|(_, function, annotation)| to_json(*function, annotation));
            write_json(&mut &mut *out, &all.collect())?;
            return writeln!(out);
        }
        let mut text = Text { out, arguments, color };
        for (index, (profile, function, annotation)) in annotated.iter().enumerate() {
            if index > 0 {
                writeln!(text.out)?;
            }
            text.annotation(profile, *function, annotation)?;
        }
        Ok(())
    })?;
    Ok(0)
}

/// The functions with this name, or else the hottest, each with the profile to annotate it in.
///
/// A language's function pays for the interpreter that runs it, as it does in reports. A native one has all frames.
fn find<'a>(
    name: Option<&str>,
    all: &'a Profile,
    mixed: Option<&'a Profile>,
) -> Outcome<Vec<(&'a Profile, Function<'a>)>> {
    let search = |profile: &'a Profile| {
        let hottest =
            || profile.functions().into_iter().filter(|row| row.self_cost().samples() > 0).take(1);
        let rows =
            name.map_or_else(|| Ok(hottest().collect()), |name| profile.find_functions(name));
        rows.map(|rows| rows.iter().map(FunctionCost::function).collect::<Vec<_>>())
    };
    let shown = mixed.and_then(|mixed| Some((mixed, search(mixed).ok()?)));
    let Some((mixed, shown)) = shown else {
        return Ok(search(all).map_err(Failure::new)?.into_iter().map(|it| (all, it)).collect());
    };
    let native: HashSet<_> = all
        .functions()
        .iter()
        .map(FunctionCost::function)
        .filter(|it| it.language().is_none())
        .collect();
    let mut found: Vec<_> =
        shown.iter().map(|it| (if native.contains(it) { all } else { mixed }, *it)).collect();
    let hidden = search(all)
        .unwrap_or_default()
        .into_iter()
        .filter(|it| name.is_some() && !shown.contains(it));
    found.extend(hidden.map(|it| (all, it)));
    Ok(found)
}

struct Text<'a> {
    out: &'a mut dyn Write,
    arguments: &'a Arguments,
    color: bool,
}

impl Text<'_> {
    fn paint(&self, style: &str, text: &str) -> String {
        styled(self.color.then_some(style), text)
    }

    fn annotation(
        &mut self,
        profile: &Profile,
        function: Function<'_>,
        annotation: &Annotation,
    ) -> io::Result<()> {
        let name = self.paint(BOLD, &printable(function.name()));
        writeln!(self.out, "{name} in {}", printable(function.module()))?;
        let whole = annotation.total_cost();
        writeln!(
            self.out,
            "{}, {} of {}; the shares below are of these",
            counted(whole.samples(), "sample"),
            percent(whole.share_of(profile.total())),
            printable(profile.event().map_or("all", |event| event.name()))
        )?;
        for note in annotation.warnings() {
            writeln!(self.out, "{} {}", self.paint(YELLOW, "Note:"), printable(note))?;
        }
        let mut sections = Vec::new();
        // A language's function has no instructions.
        if !self.arguments.instructions || function.language().is_some() {
            sections.extend(listing::source(annotation));
        }
        if !self.arguments.lines {
            sections.extend(listing::instructions(annotation, function.name()));
        }
        sections.iter().try_for_each(|section| self.section(section, whole))
    }

    fn section(&mut self, Section { title, rows }: &Section, whole: Cost) -> io::Result<()> {
        writeln!(self.out, "\n{}", self.paint(BOLD, &format!("   Self    Total  {title}")))?;
        let mut in_gap = false;
        for (index, row) in rows.iter().enumerate() {
            let near = &rows[index.saturating_sub(CONTEXT)..rows.len().min(index + CONTEXT + 1)];
            let is_shown = self.arguments.all
                || rows.len() <= SHORT
                || near.iter().any(|row| row.total_cost != Cost::default());
            if is_shown {
                self.row(row, whole)?;
            } else if !in_gap {
                writeln!(self.out, "{:18}{}", "", self.paint(DIM, "..."))?;
            }
            in_gap = !is_shown;
        }
        Ok(())
    }

    fn row(&mut self, row: &Row, whole: Cost) -> io::Result<()> {
        let [own, total] = [row.self_cost, row.total_cost].map(|cost| {
            let style = style::of_share(cost.share_of(whole)).filter(|_| self.color);
            styled(style, share_cell(cost, whole))
        });
        let text = pad_end(&row.text, TEXT_COLUMNS);
        let mut line = format!("{own}  {total}  {}  {text}", self.paint(DIM, &row.label));
        if !row.remark.is_empty() {
            line += &self.paint(DIM, &format!("  {}", row.remark));
        }
        writeln!(self.out, "{}", line.trim_end())
    }
}

fn to_json(function: Function<'_>, annotation: &Annotation) -> Value {
    let cost = |cost: Cost| json!({"samples": cost.samples(), "period": cost.period()});
    let lines = annotation.files().iter().flat_map(|file| {
        file.lines().iter().map(move |line| {
            json!({
                "file": file.path(), "line": line.number(), "text": line.text(),
                "self": cost(line.self_cost()), "total": cost(line.total_cost()),
            })
        })
    });
    let instructions = annotation.code().iter().flat_map(|code| {
        code.instructions().iter().map(move |at| {
            // The kernel's addresses are beyond what many readers of JSON hold exactly.
            json!({
                "symbol": code.symbol(), "address": format!("{:#x}", at.address()), "text": at.text(),
                "callee": at.callee(), "file": at.file(), "line": at.line(), "inlined": at.inlined(),
                "self": cost(at.self_cost()), "total": cost(at.total_cost()),
            })
        })
    });
    json!({
        "function": function.name(), "module": function.module(), "language": function.language(),
        "self": cost(annotation.self_cost()), "total": cost(annotation.total_cost()),
        "notes": Vec::from_iter(annotation.warnings().iter().map(|it| it.as_str())),
        "lines": lines.collect::<Value>(), "instructions": instructions.collect::<Value>(),
    })
}
