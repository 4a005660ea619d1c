//! Lays an annotation out as rows, for `annotate` and for the viewer.

use std::path::PathBuf;

use sampan::annotate::{Annotation, Annotator, Code, Instruction, SourceFile};
use sampan::internal::text::{display_width, fit, printable};
use sampan::profile::Cost;

use crate::input::InputArguments;

const TAB: usize = 4;
const LONGEST_NAME: usize = 60;

#[derive(clap::Args, Debug)]
pub(crate) struct SourceArguments {
    /// Look for source files under this folder first
    #[arg(long, value_name = "FOLDER")]
    source: Vec<PathBuf>,
}

impl SourceArguments {
    pub(crate) fn annotator(&self, input: Option<&InputArguments>) -> Annotator {
        let annotator = self.source.iter().fold(Annotator::new(), Annotator::source_folder);
        input.iter().flat_map(|input| &input.reader.symfs).fold(annotator, Annotator::symfs)
    }
}

/// The rows of one source file, or of one compiled function. All text is printable.
pub(crate) struct Section {
    pub title: String,
    pub rows: Vec<Row>,
}

#[derive(Clone, Default)]
pub(crate) struct Row {
    pub self_cost: Cost,
    pub total_cost: Cost,
    /// The line's number or the address, as wide as all others of its section.
    pub label: String,
    pub text: String,
    /// Where an instruction comes from, if the one before came from elsewhere.
    pub remark: String,
    /// The source line that the row is, or comes from.
    pub line: Option<u32>,
}

pub(crate) fn source(annotation: &Annotation) -> Vec<Section> {
    annotation.files().iter().map(file_section).collect()
}

pub(crate) fn instructions(annotation: &Annotation, function: &str) -> Vec<Section> {
    annotation.code().iter().map(|code| code_section(code, function)).collect()
}

fn file_section(file: &SourceFile) -> Section {
    let width = file.lines().last().map_or(0, |line| line.number().to_string().len());
    let rows = file.lines().iter().map(|line| Row {
        self_cost: line.self_cost(),
        total_cost: line.total_cost(),
        label: format!("{:width$}", line.number()),
        text: printable(&expand_tabs(line.text().unwrap_or_default())).into(),
        remark: String::new(),
        line: Some(line.number()),
    });
    let path = file.found_at().map_or(file.path().into(), |path| path.to_string_lossy());
    Section { title: printable(&path).into(), rows: rows.collect() }
}

fn expand_tabs(line: &str) -> String {
    let mut text = String::new();
    for (index, part) in line.trim_end().split('\t').enumerate() {
        if index > 0 {
            text += &" ".repeat(TAB - display_width(&text) % TAB);
        }
        text += part;
    }
    text
}

fn code_section(code: &Code, function: &str) -> Section {
    let instructions = code.instructions();
    let width = instructions.last().map_or(0, |last| format!("{:x}", last.address()).len());
    let mut targets: Vec<_> = instructions.iter().filter_map(Instruction::target).collect();
    targets.sort_unstable();
    let mut previous = String::new();
    let rows = instructions.iter().map(|at| {
        let mark = match at.target().filter(|_| at.callee().is_none()) {
            Some(target) if target <= at.address() => '↑',
            Some(_) => '↓',
            None if targets.binary_search(&at.address()).is_ok() => '›',
            None => ' ',
        };
        let text = at.text().unwrap_or_default();
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
        let callee =
            at.callee().map(|name| format!(" <{}>", fit(name, LONGEST_NAME))).unwrap_or_default();
        let origin = origin(at);
        let is_new = std::mem::replace(&mut previous, origin.clone()) != origin;
        Row {
            self_cost: at.self_cost(),
            total_cost: at.total_cost(),
            label: format!("{:width$x}", at.address()),
            text: format!("{mark} {mnemonic:7} {operands}{callee}").trim_end().into(),
            remark: if is_new { origin } else { String::new() },
            line: at.line(),
        }
    });
    let how = if code.symbol() == function { "" } else { "inlined into " };
    let title =
        format!("{how}{} in {}", fit(code.symbol(), LONGEST_NAME), printable(code.module().name()));
    Section { title, rows: rows.collect() }
}

/// `parse.c:12`, and the function that was inlined there.
fn origin(at: &Instruction) -> String {
    let file = at.file().and_then(|file| file.rsplit('/').next());
    let line = file.zip(at.line()).map(|(file, line)| format!("{}:{line}", printable(file)));
    let inlined = at.inlined().map(|name| fit(name, LONGEST_NAME / 2).into_owned());
    line.into_iter().chain(inlined).collect::<Vec<_>>().join(" ")
}

/// A share in a column of seven, which is empty for nothing.
pub(crate) fn share_cell(cost: Cost, whole: Cost) -> String {
    if cost == Cost::default() {
        " ".repeat(7)
    } else {
        format!("{:6.2}%", cost.share_of(whole) * 100.0)
    }
}
