//! `sampan snapshot`: every thread's stack now, at an interval, or when a condition becomes true.

use std::io;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sampan::internal::duration;
use sampan::profile::Digest;
use sampan::{ErrorKind, Format, Snapshot, SnapshotBuilder, Trigger, WriteOptions};

use super::record::{refuse_terminal, summarise};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::run::{Run, Wake};
use crate::target::TargetArguments;
use crate::terminal::say;

const DEFAULT_POLL: Duration = Duration::from_millis(10);
/// How soon we notice that a recording has failed.
const CHECK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Layout {
    #[default]
    Text,
    Json,
    Folded,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sampan snapshot -p 1234
  sampan snapshot -p 1234 --every 100ms -d 10s
  sampan snapshot -p 1234 --when 'queue_length > 100'")]
pub(crate) struct Arguments {
    /// Stop all threads while their stacks are copied, so that they show one moment
    #[arg(long)]
    stop: bool,

    /// Record a wall-clock profile, with a snapshot this often; with --when, look this often [10ms]
    #[arg(long, visible_alias = "interval", value_name = "TIME", value_parser = duration::parse_millis)]
    every: Option<Duration>,

    /// Take a snapshot each time that this becomes true, such as 'depth > 100 && state != 2'
    #[arg(long, value_name = "CONDITION")]
    when: Option<String>,

    /// Read the variables as i8, u8, ... u64, f32 or f64, and not as the debug data says
    #[arg(long = "type", value_name = "TYPE", requires = "when")]
    value_type: Option<String>,

    /// Stop after this many snapshots
    #[arg(short = 'n', long, value_name = "N", requires = "when")]
    count: Option<NonZeroU64>,

    /// Leave out the kernel's frames
    #[arg(long)]
    no_kernel: bool,

    /// Leave out the functions of Python, Java and other runtimes
    #[arg(long)]
    no_runtimes: bool,

    /// Show files and lines inside the C library too, if its debug data is installed
    #[arg(long)]
    libc_lines: bool,

    /// How to print a snapshot [text]
    #[arg(long, value_name = "FORMAT", group = "layout", ignore_case = true)]
    format: Option<Layout>,

    /// The same as --format json: a line for each process
    #[arg(long, group = "layout")]
    json: bool,

    /// The same as --format folded
    #[arg(long, group = "layout")]
    folded: bool,

    /// Keep command-line arguments in JSON and folded stacks, although they may hold secrets
    #[arg(long)]
    arguments: bool,

    /// Write here, not to standard output; for --every, the recording [perf.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print no summary and no warnings
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    pub(super) target: TargetArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    match (&arguments.when, arguments.every) {
        (Some(condition), every) => when(arguments, condition, every.unwrap_or(DEFAULT_POLL)),
        (None, Some(interval)) => every(arguments, interval),
        (None, None) => once(arguments),
    }
}

impl Arguments {
    fn layout(&self) -> Option<Layout> {
        self.format.or(self.json.then_some(Layout::Json)).or(self.folded.then_some(Layout::Folded))
    }

    fn builder(&self, run: &Run) -> SnapshotBuilder {
        // A busy target must not starve us of CPU. A command has been forked by now, so it does not inherit this.
        sampan::internal::os::prefer_low_latency();
        let builder = Snapshot::builder().target(run.target()).title(self.target.title());
        let builder = builder.shared_title(self.target.shared_title()).runtimes(!self.no_runtimes);
        builder.stop(self.stop).kernel_frames(!self.no_kernel).libc_lines(self.libc_lines)
    }

    fn print(&self, snapshot: &Snapshot, out: &mut dyn io::Write) -> io::Result<()> {
        match self.layout().unwrap_or_default() {
            Layout::Text => write!(out, "{snapshot}")?,
            Layout::Json if self.arguments => snapshot.write_json_with_arguments(&mut *out)?,
            Layout::Json => snapshot.write_json(&mut *out)?,
            Layout::Folded => {
                let options = WriteOptions::new().arguments(self.arguments);
                snapshot.profile().write(Format::Folded, &options, &mut *out)?;
            }
        }
        out.flush()?;
        snapshot.warnings().iter().filter(|_| !self.quiet).for_each(say);
        Ok(())
    }
}

fn once(arguments: &Arguments) -> Outcome {
    let has_command = !arguments.target.command.is_empty();
    if arguments.target.duration.is_some() && !has_command {
        return Err(Failure::wrong_call("one snapshot has no duration; add --every or --when"));
    }
    let output = Output::open(arguments.output.as_deref())?;
    let mut run = Run::prepare(&arguments.target)?;
    let mut snapshotter = arguments.builder(&run).arm()?;
    run.start()?;
    if run.begins() {
        let snapshot = snapshotter.fire()?;
        let written = output.write(&mut |out| arguments.print(&snapshot, out));
        run.await_command();
        if let Err(failure) = written {
            return Err(run.abandon(failure));
        }
    } else if !has_command && !run.was_interrupted() {
        return Err(Failure::new("the target exited before the delay was over"));
    }
    run.finish()
}

fn every(arguments: &Arguments, interval: Duration) -> Outcome {
    if arguments.layout().is_some() {
        return Err(Failure::wrong_call(
            "--every makes a recording; choose a format when you read it, with `sampan report`",
        ));
    }
    let path = arguments.output.as_deref().unwrap_or(Path::new("perf.data"));
    refuse_terminal(path)?;
    let mut run = Run::prepare_recording(&arguments.target, path)?;
    let builder = arguments.builder(&run).output(path);
    run.start()?;
    if !run.begins() {
        return run.finish();
    }
    let recorder = builder.every(interval)?;
    while !recorder.has_failed() && run.wait(Some(Instant::now() + CHECK), None) != Wake::End {}
    let profile = match recorder.stop() {
        Ok(profile) => profile,
        Err(error) if error.kind() == ErrorKind::Io => return Err(run.abandon(error.into())),
        Err(error) => return Err(error.into()),
    };
    let status = run.finish();
    if !arguments.quiet {
        summarise(&mut Digest::new(), &profile, &[path]);
    }
    status
}

fn when(arguments: &Arguments, condition: &str, interval: Duration) -> Outcome {
    let output = Output::stream(arguments.output.as_deref())?;
    let mut run = Run::prepare(&arguments.target)?;
    let mut snapshotter = arguments.builder(&run).arm()?;
    let builder = Trigger::builder(condition);
    let builder = arguments.value_type.iter().fold(builder, |it, name| it.value_type(name));
    let Some(mut trigger) = run.start_in_process(|pid| builder.open(pid))? else {
        return run.finish();
    };
    if !arguments.quiet {
        say(format_args!(
            "checking {condition} every {interval:?}; whether it holds in between is unknown"
        ));
    }
    let (mut left, mut failure) = (arguments.count.map_or(u64::MAX, NonZeroU64::get), None);
    let written = output.write(&mut |out| {
        while left > 0 {
            match trigger.poll().and_then(|is_due| is_due.then(|| snapshotter.fire()).transpose()) {
                Ok(None) => {}
                Ok(Some(snapshot)) => {
                    if !arguments.quiet {
                        say(format_args!("{condition} has become true: {trigger}"));
                    }
                    arguments.print(&snapshot, out)?;
                    left -= 1;
                    continue;
                }
                Err(error) => {
                    failure = Some(error).filter(|error| error.kind() != ErrorKind::NotFound);
                    break;
                }
            }
            if run.wait(Some(Instant::now() + interval), None) == Wake::End {
                break;
            }
        }
        Ok(())
    });
    if let Err(failure) = written {
        return Err(run.abandon(failure));
    }
    if let Some(error) = failure {
        return Err(error.into());
    }
    run.await_command();
    run.finish()
}
