//! `sampan record`: samples a target into a file, and says where the time went.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use sampan::internal::os::interrupt;
use sampan::internal::report::has_low_coverage;
use sampan::profile::Digest;
use sampan::{Counters, ErrorKind, Format, Profile, Progress, Recorder, WriteOptions};

use super::pgo_advice;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, is_same_destination};
use crate::retention::RetentionArguments;
use crate::run::{Run, Wake};
use crate::sampling::SamplingArguments;
use crate::status_line::StatusLine;
use crate::target::{TargetArguments, all_ids};
use crate::terminal::say;

const REFRESH: Duration = Duration::from_millis(200);
const DIGEST_INTERVAL: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sampan record -- gzip -k big.log
  sampan record --pgo -- ./app typical-input
  sampan record -p 1234 -d 10s --flamegraph flame.svg")]
pub(crate) struct Arguments {
    /// The recording; an existing one becomes FILE.old, and - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,

    /// Compress the recording with zstd
    #[arg(short = 'z', long)]
    compress: bool,

    /// Record for BOLT, llvm-profgen and AutoFDO, and print the next command to run
    #[arg(long, conflicts_with_all = ["compress", "stacks", "data", "weight"])]
    pgo: bool,

    /// Also write a flame graph, or a page with a flame graph, a timeline and tables
    #[arg(long, value_name = "FILE.svg|FILE.html")]
    flamegraph: Option<PathBuf>,

    /// Keep command-line arguments in the flame graph, although they may hold secrets
    #[arg(long)]
    arguments: bool,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    sampling: SamplingArguments,

    #[command(flatten)]
    retention: RetentionArguments,

    #[command(flatten)]
    pub(super) target: TargetArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    refuse_terminal(&arguments.output)?;
    let recordings = [arguments.output.clone(), arguments.output.with_added_extension("old")];
    if let Some(graph) = &arguments.flamegraph
        && recordings.iter().any(|recording| is_same_destination(graph, recording))
    {
        return Err(Failure::wrong_call(
            "the flame graph would replace the recording; give them different names",
        ));
    }
    let flamegraph =
        arguments.flamegraph.as_deref().map(|path| Output::open(Some(path))).transpose()?;
    let mut run = Run::prepare_recording(&arguments.target, &arguments.output)?;
    let builder = arguments.sampling.builder(&run, &arguments.target);
    let builder = builder.compress(arguments.compress).for_optimisers(arguments.pgo);
    let is_page = arguments.flamegraph.as_ref().and_then(Format::for_path) == Some(Format::Html);
    let format = if is_page { Format::Html } else { Format::Svg };
    let builder = builder.keep_samples(format.has_timeline());
    let mut builder = arguments.retention.apply(builder);
    let digest = Arc::new(Mutex::new(Digest::new()));
    if flamegraph.is_none() && !arguments.pgo && !arguments.retention.is_flight_recorder() {
        // The file has the stacks and the summary needs only totals, so dropping each profile bounds the memory.
        let digest = digest.clone();
        builder = builder.on_profile(DIGEST_INTERVAL, move |profile| {
            digest.lock().unwrap_or_else(PoisonError::into_inner).add(&profile)
        });
    }
    let recorder = builder.output(&arguments.output).start();
    let recorder = recorder.map_err(|error| offer_snapshots(error, &arguments.target))?;
    run.start()?;
    watch(arguments, &mut run, &recorder)?;

    let (profile, written) = recorder.stop_keeping_profile()?;
    let options = WriteOptions::new().arguments(arguments.arguments);
    let drawn = flamegraph.map_or(Ok(()), |output| output.report(&profile, format, &options));
    let status = run.finish();
    if !arguments.quiet {
        let files = [
            written.is_ok().then_some(&*arguments.output),
            arguments.flamegraph.as_deref().filter(|_| drawn.is_ok()),
        ];
        let mut digest = digest.lock().unwrap_or_else(PoisonError::into_inner);
        summarise(&mut digest, &profile, &Vec::from_iter(files.into_iter().flatten()));
        if arguments.retention.switches() && written.is_ok() {
            say(format_args!("wrote {}.DATE, a file for each part", arguments.output.display()));
        }
        advise(arguments, &digest, &profile);
        if arguments.pgo && written.is_ok() {
            pgo_advice::print(&profile, &arguments.output);
        }
    }
    written.map_err(Failure::from).and(drawn).map_err(|failure| failure.after(&status))?;
    status
}

/// Adds what still works where all performance events are forbidden, as in a container by default.
fn offer_snapshots(error: sampan::Error, target: &TargetArguments) -> Failure {
    let is_refused = |error: &sampan::Error| {
        matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
    };
    if !is_refused(&error)
        || !Counters::builder().events("task-clock:u").open().is_err_and(|it| is_refused(&it))
    {
        return error.into();
    }
    let pids: Vec<_> = all_ids(&target.pid).map(|pid| pid.to_string()).collect();
    let target =
        if pids.is_empty() { "-- COMMAND".into() } else { format!("-p {}", pids.join(",")) };
    Failure::new(format_args!(
        "{error}. Without performance events, `sampan snapshot --every 10ms --stop {target}` still records a profile, \
         with the functions of Python, Java and other runtimes"
    ))
}

pub(super) fn refuse_terminal(recording: &Path) -> Outcome<()> {
    if recording.as_os_str() == "-" && io::stdout().is_terminal() {
        return Err(Failure::wrong_call(
            "a recording is not text; pipe it on, or name a file with -o",
        ));
    }
    Ok(())
}

/// Returns when the recording must end.
fn watch(arguments: &Arguments, run: &mut Run, recorder: &Recorder) -> Outcome<()> {
    let has_command = !arguments.target.command.is_empty();
    let mut status = StatusLine::new(has_command).filter(|_| !arguments.quiet);
    let hint =
        if has_command || arguments.target.duration.is_some() { "" } else { "; Ctrl-C stops" };
    loop {
        match run.wait(Some(Instant::now() + REFRESH), None) {
            Wake::Begin => recorder.resume()?,
            Wake::End => return Ok(()),
            Wake::Tick => {
                if interrupt::take_save_request() {
                    status.iter_mut().for_each(StatusLine::erase);
                    match recorder.save() {
                        Ok(_) if arguments.quiet => {}
                        Ok(path) => say(format_args!("wrote {}", path.display())),
                        Err(error) => say(error),
                    }
                }
                let progress = recorder.progress();
                // A failed write does not end a command that we started, which may be doing real work.
                if progress.output_failed && !has_command {
                    return Ok(());
                }
                status.iter_mut().for_each(|line| line.show(&(describe(progress) + hint)));
            }
        }
    }
}

/// Says what would have caught the CPU time that has no samples.
fn advise(arguments: &Arguments, digest: &Digest, profile: &Profile) {
    if !has_low_coverage(digest, profile) {
        return;
    }
    if profile.facts().user_only && digest.coverage().is_some() {
        say(
            "coverage is low: time in the kernel is not sampled; `sampan doctor` says how to include it",
        );
    }
    if !arguments.target.own_cgroup && arguments.target.cgroup.is_none() {
        say(
            "coverage is low: a thread that is shorter than the sampling period gets no sample; --own-cgroup catches those",
        );
    }
}

fn describe(progress: Progress) -> String {
    let Progress { elapsed, samples, lost, bytes_written, .. } = progress;
    let file = if progress.output_failed { "cannot write".into() } else { size(bytes_written) };
    format!(
        "sampan: recording {:.1} s, {samples} samples, {lost} lost, {file}",
        elapsed.as_secs_f64()
    )
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

/// `digest` holds what came before `profile`, and gets that too.
pub(super) fn summarise(digest: &mut Digest, profile: &Profile, files: &[&Path]) {
    digest.add(profile);
    let options = crate::terminal::for_terminal(WriteOptions::new().brief(true), io::stderr());
    // A failure to write standard error cannot be reported anywhere.
    let _ = digest.write(&options, io::stderr().lock());
    say_written(files);
}

pub(super) fn say_written(paths: &[&Path]) {
    let with_size = |path: &Path| {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(format!("{} ({})", path.display(), size(file.len())))
    };
    let files: Vec<_> = paths.iter().copied().filter_map(with_size).collect();
    if !files.is_empty() {
        say(format_args!("wrote {}", files.join(" and ")));
    }
    for old in paths.iter().copied().filter_map(displaced_by) {
        say(format_args!("the recording before it is now {}; no older one is kept", old.display()));
    }
}

/// `FILE.old`, if it got that name after `file` was made. Renaming sets a file's ctime.
fn displaced_by(file: &Path) -> Option<PathBuf> {
    let old = file.with_added_extension("old");
    let made = file.metadata().ok()?.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    let renamed = old.symlink_metadata().ok()?;
    let renamed = Duration::new(renamed.ctime().try_into().ok()?, renamed.ctime_nsec() as u32);
    (renamed >= made).then_some(old)
}
