//! `sampan diff`: says which functions changed between two recordings, and can fail a build for it.

use std::io;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sampan::profile::Gate;
use sampan::{CompareOptions, Comparison, Format, Profile, WriteOptions};

use crate::failure::{Failure, Outcome};
use crate::input::{self, FilterArguments, FrameArguments, ReaderArguments};
use crate::output::Output;
use crate::terminal;

/// The exit statuses of `--fail-above`.
const GREW: u8 = 1;
const CANNOT_TELL: u8 = 3;

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  sampan diff                                    perf.data.old against perf.data
  sampan diff old.data new.data -o diff.svg      a differential flame graph
  sampan diff old-runs new-runs --fail-above 5%  a gate for CI, on folders of runs")]
pub(crate) struct Arguments {
    /// The recording or folded stacks from before, or a folder with one for each run
    #[arg(default_value = "perf.data.old", requires = "new")]
    old: PathBuf,

    /// The same from after
    #[arg(default_value = "perf.data")]
    new: PathBuf,

    /// Write to this file, not standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to write [default: what the extension of -o implies, or text]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Option<Format>,

    /// Exit with status 1 if anything really grew by more than this, and 3 if the recordings cannot tell
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,

    /// Compare total costs, which include callees, not self costs
    #[arg(long, alias = "children")]
    total: bool,

    /// Compare functions only with each other, for recordings of different amounts of work
    #[arg(long, alias = "normalise", conflicts_with = "drift")]
    normalize: bool,

    /// The largest change, shared by most functions, that may be the machine's [default: 30]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    drift: Option<f64>,

    /// A change smaller than this share of the whole program never counts [default: 0.5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,

    /// Show at most this many rows; 0 shows all [default: for text, 15 or all real changes]
    #[arg(long, alias = "top", value_name = "ROWS")]
    limit: Option<usize>,

    /// Start the flame graph from the innermost frame
    #[arg(short = 'G', long)]
    inverted: bool,

    /// The title of the flame graph [default: the recorded program]
    #[arg(long)]
    title: Option<String>,

    /// Keep the command's arguments in the flame graph, although they may hold secrets
    #[arg(long)]
    arguments: bool,

    #[command(flatten)]
    reader: ReaderArguments,

    #[command(flatten)]
    frames: FrameArguments,

    #[command(flatten)]
    filters: FilterArguments,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    let names = Comparison::FORMATS.iter().map(|format| format.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("give a percentage, such as 5%")
}

/// A file itself, or the runs in a folder.
fn runs(path: &Path) -> Outcome<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = path.read_dir().and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let listed = listed.map_err(|e| Failure::io(format_args!("read {}", path.display()), e))?;
    // `record` keeps what it replaces as FILE.old, which is a run of some earlier build.
    let is_run = |entry: &&std::fs::DirEntry| {
        let name = entry.file_name().into_encoded_bytes();
        entry.path().is_file() && !name.starts_with(b".") && !name.ends_with(b".old")
    };
    let mut files: Vec<_> = listed.iter().filter(is_run).map(|entry| entry.path()).collect();
    files.sort_unstable();
    if files.is_empty() {
        return Err(Failure::new(format_args!("the folder {} has no recordings", path.display())));
    }
    Ok(files)
}

impl Arguments {
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| path.as_os_str() != "-")
    }

    fn format(&self) -> Outcome<Format> {
        let format = self.format.or(self.file().and_then(Format::for_path)).unwrap_or_default();
        if Comparison::FORMATS.contains(&format) {
            return Ok(format);
        }
        Err(Failure::wrong_call(format_args!(
            "diff does not write {format}; name a .svg, .txt, .json or .csv file"
        )))
    }

    fn read(&self, files: &[PathBuf]) -> Outcome<Vec<Profile>> {
        let query = self.filters.query()?;
        let reader = self.reader.apply(self.frames.reader().keep_samples(true));
        let read = |path: &PathBuf| {
            let filtered = input::read_profile(&reader, path)?.filter(&query);
            filtered.map_err(|error| Failure::new(format_args!("{}: {error}", path.display())))
        };
        files.iter().map(read).collect()
    }

    fn compare_options(&self) -> CompareOptions {
        let options = CompareOptions::new().by_total(self.total).normalize(self.normalize);
        let options = self.drift.into_iter().fold(options, CompareOptions::drift);
        self.percent_limit.into_iter().fold(options, CompareOptions::min_share)
    }

    fn write_options(&self) -> WriteOptions {
        let options = super::report::table_options(self.file(), self.limit);
        let options = options.inverted(self.inverted).arguments(self.arguments);
        self.title.iter().fold(options, WriteOptions::title)
    }
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let format = arguments.format()?;
    let (old, new) = (runs(&arguments.old)?, runs(&arguments.new)?);
    input::protect(arguments.file(), old.iter().chain(&new).map(PathBuf::as_path))?;
    let output = Output::open(arguments.file())?;
    let (old, new) = (arguments.read(&old)?, arguments.read(&new)?);
    old.iter().chain(&new).filter(|run| !run.facts().finished).for_each(super::report::warn);
    let comparison =
        Comparison::of_runs(&old, &new, &arguments.compare_options()).map_err(Failure::new)?;
    let options = arguments.write_options();
    let written = output.write(&mut |out| Ok(comparison.write(format, &options, out)?));
    let Some(limit) = arguments.fail_above else { return written.map(|()| 0) };
    let status = match comparison.gate(limit) {
        Gate::Pass => return written.map(|()| 0),
        Gate::Fail => GREW,
        _ => CANNOT_TELL,
    };
    // EPIPE is not reported, but it must not replace the gate's failing status with 0.
    let _ = written.map_err(Failure::report);
    terminal::say(comparison.explain_gate(limit));
    Ok(status)
}
