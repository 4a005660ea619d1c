//! The arguments that say which recordings to read and which part of them, shared by the commands that read.

use std::io;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sampan::internal::duration;
use sampan::internal::os::parse_cpu_list;
use sampan::profile::FrameView;
use sampan::records::ThreadState;
use sampan::{Profile, ProfileReader, Query, RecordReader};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args, Debug)]
pub(crate) struct InputArguments {
    /// A perf.data file or folded stacks; - is standard input. Several are merged [default: perf.data]
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,

    /// The same as -i
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    pub(crate) reader: ReaderArguments,
}

#[derive(clap::Args, Debug)]
pub(crate) struct ReaderArguments {
    /// Look for binaries under this folder, which stands for the root of the recorded machine
    #[arg(long, value_name = "FOLDER")]
    pub(crate) symfs: Option<PathBuf>,

    /// In perf's files, guess the callers beyond the copy of a stack; [inferred] shows where a guess begins
    #[arg(long)]
    infer_stacks: bool,
}

impl ReaderArguments {
    pub(crate) fn apply(&self, reader: ProfileReader) -> ProfileReader {
        self.symfs.iter().fold(reader.infer_stacks(self.infer_stacks), ProfileReader::symfs)
    }
}

#[derive(clap::Args, Debug)]
pub(crate) struct FrameArguments {
    /// Which frames to show of programs in Python, Java and the like; mixed is all but the runtime's own dispatch
    #[arg(long, value_name = "WHICH", default_value = "mixed", ignore_case = true, value_parser = view_parser())]
    frames: FrameView,
}

fn view_parser() -> impl TypedValueParser<Value = FrameView> {
    PossibleValuesParser::new(["mixed", "all", "native", "runtime"]).try_map(|name| name.parse())
}

impl FrameArguments {
    pub(crate) fn reader(&self) -> ProfileReader {
        ProfileReader::new().frames(self.frames)
    }
}

/// Reads one recording, which may be standard input.
pub(crate) fn read_profile(reader: &ProfileReader, path: &Path) -> sampan::Result<Profile> {
    if is_standard(path) { reader.read(io::stdin()) } else { reader.open(path) }
}

/// Opens one recording, which may be standard input.
pub(crate) fn open_records(reader: &ProfileReader, path: &Path) -> sampan::Result<RecordReader> {
    if is_standard(path) { reader.read_records(io::stdin()) } else { reader.open_records(path) }
}

impl InputArguments {
    pub(crate) fn paths(&self) -> Vec<&Path> {
        let paths: Vec<_> = self.input.iter().chain(&self.files).map(PathBuf::as_path).collect();
        if paths.is_empty() { vec![Path::new("perf.data")] } else { paths }
    }

    /// Reads and merges all the recordings.
    pub(crate) fn read_with(&self, reader: ProfileReader) -> Outcome<Profile> {
        let (reader, mut merged) = (self.complete(reader)?, Profile::default());
        for path in self.paths() {
            merged.merge(&read_profile(&reader, path)?);
        }
        if self.paths().len() > 1 && merged.total().period() == u64::MAX {
            return Err(Failure::new(
                "together the files weigh more than 64 bits hold; scale their weights down, or report each alone",
            ));
        }
        Ok(merged)
    }

    /// Opens all the recordings, to read the samples that `query` keeps.
    pub(crate) fn records(
        &self,
        reader: ProfileReader,
        query: &Query,
    ) -> Outcome<Vec<RecordReader>> {
        let reader = self.complete(reader)?;
        let open = |path| Ok(open_records(&reader, path)?.filter(query)?);
        self.paths().into_iter().map(open).collect()
    }

    fn complete(&self, reader: ProfileReader) -> Outcome<ProfileReader> {
        if self.paths().into_iter().filter(|path| is_standard(path)).count() > 1 {
            return Err(Failure::wrong_call(
                "standard input can be read only once; give -i - once",
            ));
        }
        Ok(self.reader.apply(reader))
    }

    /// Refuses to put `output` in the place of a recording that it is made from.
    pub(crate) fn protect(&self, output: Option<&Path>) -> Outcome<()> {
        protect(output, self.paths())
    }
}

/// Refuses an output that is one of the inputs.
pub(crate) fn protect<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Outcome<()> {
    let identity = |path: &Path| {
        let path = if is_standard(path) { Path::new("/dev/stdin") } else { path };
        path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
    };
    match output.filter(|path| !is_standard(path)).and_then(|path| Some((path, identity(path)?))) {
        Some((path, file)) if inputs.into_iter().any(|input| identity(input) == Some(file)) => {
            let path = path.display();
            Err(Failure::wrong_call(format_args!("{path} is an input; give -o another name")))
        }
        _ => Ok(()),
    }
}

/// Whether a path stands for standard input or output.
fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

type Span = (Bound<Duration>, Bound<Duration>);

#[derive(clap::Args, Debug)]
#[command(
    next_help_heading = "Filters (in a name, * matches any text; repeat a filter to keep more)"
)]
pub(crate) struct FilterArguments {
    /// The event to show [default: the first that has samples]
    #[arg(short, long)]
    event: Option<String>,

    /// Only these processes, by id or name
    #[arg(short, long, visible_alias = "process", value_name = "PID|NAME", value_delimiter = ',')]
    pid: Vec<String>,

    /// Only these threads, by id or name
    #[arg(short, long, visible_alias = "thread", value_name = "TID|NAME", value_delimiter = ',')]
    tid: Vec<String>,

    /// Only the threads with these names, even if they are numbers
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    comms: Vec<String>,

    /// Only what ran on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Vec<String>,

    /// Only what ran on these kinds of core of a hybrid CPU, such as cpu_core, atom or a76
    #[arg(long, alias = "cputype", value_name = "TYPE", value_delimiter = ',')]
    core_type: Vec<String>,

    /// Only this span since the first sample, such as 1.5s..2s, 10s.. or ..500ms
    #[arg(long, value_name = "FROM..TO", value_parser = parse_span)]
    time: Vec<Span>,

    /// Only samples taken in these modules, by name or path; "kernel" is all kernel code
    #[arg(short = 'd', long, alias = "dsos", value_name = "NAME", value_delimiter = ',')]
    module: Vec<String>,

    /// Only the time spent in these states
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,

    /// Only samples in this region and those within it
    #[arg(long, value_name = "PATH")]
    label: Vec<String>,

    /// Only stacks that pass through this function
    #[arg(long, value_name = "FUNCTION")]
    focus: Vec<String>,

    /// No stacks that pass through this function
    #[arg(long, value_name = "FUNCTION")]
    exclude: Vec<String>,

    /// Remove this function from stacks, and give its own cost to its caller
    #[arg(long, value_name = "FUNCTION")]
    hide: Vec<String>,

    /// Show a recursive function once in each stack
    #[arg(long)]
    fold_recursion: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum State {
    /// On a CPU
    #[value(alias = "on-cpu")]
    Running,
    /// Waiting for a CPU
    Waiting,
    /// Waiting for anything else
    Sleeping,
    /// Waiting or sleeping
    OffCpu,
}

impl State {
    fn meaning(&self) -> &'static [ThreadState] {
        match self {
            Self::Running => &[ThreadState::Running],
            Self::Waiting => &[ThreadState::Waiting],
            Self::Sleeping => &[ThreadState::Sleeping],
            Self::OffCpu => &[ThreadState::Waiting, ThreadState::Sleeping],
        }
    }
}

fn parse_span(text: &str) -> Result<Span, String> {
    let (from, to) = (text.split_once("..").or_else(|| text.split_once([',', '-'])))
        .ok_or("write a span such as 1.5s..2s, 10s.. or ..500ms")?;
    let parse = |end: &str| (!end.trim().is_empty()).then(|| duration::parse(end)).transpose();
    match (parse(from)?, parse(to)?) {
        (Some(from), Some(to)) if to <= from => Err("the span must end after it starts".into()),
        (from, to) => Ok((
            from.map_or(Bound::Unbounded, Bound::Included),
            to.map_or(Bound::Unbounded, Bound::Excluded),
        )),
    }
}

impl FilterArguments {
    pub(crate) fn query(&self) -> Outcome<Query> {
        let mut query = Query::new().fold_recursion(self.fold_recursion);
        for process in &self.pid {
            query = match process.trim().parse::<u32>() {
                Ok(pid) => query.process(pid),
                Err(_) => query.process_named(process),
            };
        }
        for thread in &self.tid {
            query = match thread.trim().parse::<u32>() {
                Ok(tid) => query.thread(tid),
                Err(_) => query.thread_named(thread),
            };
        }
        for list in &self.cpu {
            query = parse_cpu_list(list)?.into_iter().fold(query, Query::cpu);
        }
        query = self.event.iter().fold(query, Query::event);
        query = self.core_type.iter().fold(query, Query::core_type);
        query = self.comms.iter().fold(query, Query::thread_named);
        query = self.time.iter().copied().fold(query, Query::time);
        query = self.module.iter().fold(query, Query::module);
        query = self.state.iter().flat_map(State::meaning).copied().fold(query, Query::state);
        query = self.label.iter().fold(query, Query::label);
        query = self.focus.iter().fold(query, Query::focus);
        query = self.exclude.iter().fold(query, Query::exclude);
        Ok(self.hide.iter().fold(query, Query::hide))
    }
}
