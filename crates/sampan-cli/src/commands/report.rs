//! `sampan report`: summarises or converts recordings.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sampan::profile::{GroupBy, Weight};
use sampan::{BranchReport, Format, MemoryReport, MetricReport, Profile, Query, WriteOptions};

use crate::failure::{Failure, Outcome};
use crate::input::{FilterArguments, FrameArguments, InputArguments};
use crate::output::Output;
use crate::terminal::{self, say};

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  sampan report                        the summary and top functions of perf.data
  sampan report -o flame.svg           a flame graph
  sampan report -o profile.html        a page to explore and to share
  sampan report --callers malloc       who calls malloc, and whom it calls
  sampan report a.data b.data -s line  the hottest source lines of two recordings
  sampan report --metric ipc=instructions/cycles   after record -e '{cycles,instructions}'")]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: InputArguments,

    /// Write to this file, not standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to write [default: what the extension of -o implies, or text]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Option<Format>,

    /// What the rows are: function, module, file, line, thread, process, label, state or core-type
    #[arg(short, long, value_name = "KEY", default_value_t)]
    sort: GroupBy,

    /// Order rows by total cost, which includes callees, not by self cost
    #[arg(long, alias = "children")]
    total: bool,

    /// Show at most this many rows; 0 shows all [default: 30 for text, 10 for callers]
    #[arg(long, alias = "top", value_name = "ROWS")]
    limit: Option<usize>,

    /// Leave out rows and nodes below this percentage [default: 0.5 for tree]
    #[arg(long, value_name = "PERCENT", value_parser = parse_share)]
    percent_limit: Option<f64>,

    /// Show this function's callers and callees; implies --format callers
    #[arg(long, value_name = "FUNCTION")]
    callers: Vec<String>,

    /// Add a column such as ipc=instructions/cycles, from the recorded events; blank where samples are too few
    #[arg(long, value_name = "NAME=EXPRESSION", conflicts_with_all = ["callers", "branches", "memory"])]
    metric: Vec<String>,

    /// Show the hottest branches of branch stacks, and their mispredictions
    #[arg(short, long, alias = "branch-stack", conflicts_with_all = ON_STACKS)]
    branches: bool,

    /// Show loads and stores by data source and latency
    #[arg(long, alias = "mem-mode", conflicts_with = "branches", conflicts_with_all = ON_STACKS)]
    memory: bool,

    /// Start trees, flame graphs and folded stacks from the innermost frame
    #[arg(short = 'G', long)]
    inverted: bool,

    /// What a sample weighs: the time or events that it stands for, or one
    #[arg(long, default_value = "period", value_parser = ["period", "samples"])]
    weight: String,

    /// The title of a flame graph or an export [default: the recorded program]
    #[arg(long)]
    title: Option<String>,

    /// Keep command-line arguments in files for sharing, although they may hold secrets
    #[arg(long)]
    arguments: bool,

    /// Put the source text around the sampled lines into an HTML page
    #[arg(long)]
    source: bool,

    /// Accepted for perf's sake: reports are never interactive
    #[arg(long, hide = true)]
    stdio: bool,

    #[command(flatten)]
    frames: FrameArguments,

    #[command(flatten)]
    filters: FilterArguments,
}

/// The options that only reports on stacks have a use for.
const ON_STACKS: [&str; 6] = ["sort", "total", "callers", "inverted", "weight", "frames"];

fn format_parser() -> impl TypedValueParser<Value = Format> {
    let reports =
        Format::ALL.iter().filter(|format| !matches!(format, Format::Info | Format::InfoJson));
    PossibleValuesParser::new(reports.map(|format| format.name())).try_map(|name| name.parse())
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Ok(percent / 100.0),
        _ => Err("give a percentage from 0 to 100, such as 0.5"),
    }
}

impl Arguments {
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| path.as_os_str() != "-")
    }

    fn format(&self) -> Outcome<Format> {
        let implied = self.file().and_then(Format::for_path);
        let format = match (self.format, implied) {
            (None, None | Some(Format::Text)) if !self.callers.is_empty() => Format::Callers,
            (chosen, implied) => chosen.or(implied).unwrap_or_default(),
        };
        if !self.callers.is_empty() && format != Format::Callers {
            return Err(Failure::wrong_call(format_args!(
                "--callers writes text; for {format} of a function's callers, use --focus FUNCTION --inverted"
            )));
        }
        let is_table = matches!(format, Format::Text | Format::Csv | Format::Json);
        if (self.branches || self.memory) && !is_table {
            return Err(Failure::wrong_call(format_args!(
                "--branches and --memory write text, csv or json, not {format}"
            )));
        }
        if !self.metric.is_empty() && !is_table {
            return Err(Failure::wrong_call(format_args!(
                "--metric writes text, csv or json, not {format}"
            )));
        }
        if self.source && format != Format::Html {
            return Err(Failure::wrong_call("--source is for the page; add -o FILE.html"));
        }
        if format.is_binary() && self.file().is_none() && io::stdout().is_terminal() {
            return Err(Failure::wrong_call(format_args!(
                "{format} is not text; name a file for it with -o"
            )));
        }
        Ok(format)
    }

    fn options(&self) -> WriteOptions {
        let mut options = table_options(self.file(), self.limit);
        options = self.percent_limit.into_iter().fold(options, WriteOptions::min_share);
        options = self.title.iter().fold(options, WriteOptions::title);
        options = self.callers.iter().fold(options, WriteOptions::function);
        options = options.source(self.source).arguments(self.arguments);
        let weight = if self.weight == "samples" { Weight::Samples } else { Weight::Period };
        options.weight(weight).group_by(self.sort).by_total(self.total).inverted(self.inverted)
    }

    /// Writes the report on branches or on memory.
    fn write_tables(&self, format: Format, query: &Query, output: Output) -> Outcome<()> {
        let (recordings, options) =
            (self.input.records(self.frames.reader(), query)?, self.options());
        // Text and JSON include the warnings, but CSV cannot.
        let warn = |warnings: &[sampan::Warning]| {
            warnings.iter().filter(|_| format == Format::Csv).for_each(terminal::warn);
        };
        if self.branches {
            let report = BranchReport::read(recordings)?;
            warn(report.warnings());
            output.write(&mut |out| Ok(report.write(format, &options, out)?))
        } else {
            let report = MemoryReport::read(recordings)?;
            warn(report.warnings());
            output.write(&mut |out| Ok(report.write(format, &options, out)?))
        }
    }
}

/// Options that suit the terminal, unless there is a `file`, and that apply `--limit`, where 0 is no limit.
pub(super) fn table_options(file: Option<&Path>, limit: Option<usize>) -> WriteOptions {
    let limit = limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let options = limit.into_iter().fold(WriteOptions::new(), WriteOptions::limit);
    if file.is_none() { terminal::for_terminal(options, io::stdout()) } else { options }
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let (format, query) = (arguments.format()?, arguments.filters.query()?);
    arguments.input.protect(arguments.file())?;
    let output = Output::open(arguments.file())?;
    if arguments.branches || arguments.memory {
        return arguments.write_tables(format, &query, output).map(|()| 0);
    }
    let reader =
        arguments.frames.reader().keep_samples(query.needs_samples() || format.has_timeline());
    let whole = arguments.input.read_with(reader)?;
    let profile = whole.filter(&query).map_err(Failure::new)?;
    for name in &arguments.callers {
        profile.find_functions(name).map_err(Failure::new)?;
    }
    let report = MetricReport::new(&profile, &arguments.metric)?;
    if profile.stacks().next().is_none() && whole.total().samples() > 0 {
        say("no sample passes the filters");
    }
    drop(whole);
    // These formats begin with the summary, which has the warnings.
    if !matches!(format, Format::Text | Format::Tree | Format::Callers) {
        warn(&profile);
    }
    output.write(&mut |out| Ok(report.write(format, &arguments.options(), out)?))?;
    Ok(0)
}

pub(super) fn warn(profile: &Profile) {
    let facts = profile.facts();
    if !facts.finished {
        terminal::warn("the recording is unfinished");
    }
    facts.warnings.iter().for_each(terminal::warn);
}
