//! `sampan trace`: system calls by name, and the slow ones with their stacks.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sampan::internal::duration::parse_millis;
use sampan::internal::os;
use sampan::internal::text::{TextColumn, TextTable, duration, printable, write_json};
use sampan::records::StackQuality;
use sampan::{SlowCall, SystemCall, Trace, Tracer, TracerBuilder};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::Stream;
use crate::run::{Run, Wake};
use crate::target::TargetArguments;
use crate::terminal::say;

const REFRESH: Duration = Duration::from_millis(200);
const PERCENTILES: [(&str, f64); 4] = [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("max", 100.0)];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sampan trace -- ./app
  sampan trace -p 1234 --slower-than 10ms")]
pub(crate) struct Arguments {
    /// Also print each call that takes at least this long, with its stack; a bare number is milliseconds
    #[arg(long, value_name = "TIME", value_parser = parse_millis)]
    slower_than: Option<Duration>,

    /// Write here; - is standard output [default: standard error with a command, else standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Write JSON: a line for each slow call, then one with the totals
    #[arg(short, long)]
    json: bool,

    /// Leave out the functions of Python, Java and other runtimes
    #[arg(long)]
    no_runtimes: bool,

    #[command(flatten)]
    pub(super) target: TargetArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let mut run = Run::prepare(&arguments.target)?;
    let builder = Tracer::builder().target(run.target()).paused(run.is_delayed());
    let builder = builder.runtimes(!arguments.no_runtimes);
    let tracer =
        arguments.slower_than.into_iter().fold(builder, TracerBuilder::slower_than).start()?;
    let mut out = BufWriter::new(open(arguments)?);
    let failed = |error| Failure::io("write the trace", error);
    run.start()?;
    loop {
        match run.wait(arguments.slower_than.map(|_| Instant::now() + REFRESH), None) {
            Wake::Begin => tracer.resume()?,
            Wake::Tick => {
                let calls = tracer.take_slow_calls()?;
                if let Err(error) = write_slow_calls(&calls, arguments.json, &mut out) {
                    drop(tracer);
                    return Err(run.abandon(failed(error)));
                }
            }
            Wake::End => break,
        }
    }
    let trace = tracer.stop()?;
    let status = run.finish();
    let failed = |error| failed(error).after(&status);
    write_slow_calls(trace.slow_calls(), arguments.json, &mut out).map_err(failed)?;
    let written = if arguments.json {
        writeln!(out, "{}", totals_as_json(&trace))
    } else {
        write_table(&trace, &mut out)
    };
    written.and_then(|()| out.flush()).map_err(failed)?;
    if trace.lost() > 0 {
        say(format_args!(
            "{} records were lost, so the counts are too low; trace fewer threads, or count with `sampan stat -e 'syscalls:sys_enter_*'`",
            trace.lost()
        ));
    }
    status
}

/// Slow calls appear as they happen, so a file is written in place.
fn open(arguments: &Arguments) -> Outcome<Box<dyn Write>> {
    Ok(match &arguments.output {
        Some(path) if path.as_os_str() != "-" => Box::new(Stream::open(path)?),
        None if !arguments.target.command.is_empty() => Box::new(io::stderr()),
        _ => Box::new(io::stdout()),
    })
}

/// Calls of which none has returned have no known time.
fn total(call: &SystemCall) -> Option<Duration> {
    call.percentile(100.0).map(|_| call.total())
}

fn write_table(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let numbers = [TextColumn::right().min_width(9); 3 + PERCENTILES.len()];
    let mut table =
        TextTable::new([TextColumn::left().min_width(24)].into_iter().chain(numbers)).gap(1);
    let titles = ["syscall", "calls", "errors", "total"];
    table.row(titles.into_iter().chain(PERCENTILES.map(|(title, _)| title)));
    for call in trace.calls() {
        let percentiles =
            PERCENTILES.map(|(_, percent)| call.percentile(percent).map_or("-".into(), duration));
        let total = total(call).map_or("-".into(), duration);
        let totals =
            [call.name().into(), call.count().to_string(), call.errors().to_string(), total];
        table.row(totals.into_iter().chain(percentiles));
    }
    write!(out, "{table}")
}

fn totals_as_json(trace: &Trace) -> Value {
    let nanos = |time: Duration| time.as_nanos() as u64;
    let describe = |call: &SystemCall| {
        let mut row = json!({"name": call.name(), "calls": call.count(), "errors": call.errors(), "total_ns": nanos(call.total())});
        for (title, percent) in PERCENTILES {
            row[format!("{title}_ns")] = call.percentile(percent).map(nanos).into();
        }
        row
    };
    json!({"syscalls": trace.calls().iter().map(describe).collect::<Vec<_>>(), "lost": trace.lost()})
}

fn write_slow_calls(calls: &[SlowCall], as_json: bool, out: &mut dyn Write) -> io::Result<()> {
    for call in calls {
        let (stack, thread) = (call.stack(), call.stack().thread());
        let is_cut = matches!(stack.quality(), StackQuality::Truncated(_));
        if as_json {
            let frames = stack.frames().map(|frame| {
                let function = frame.function();
                json!({"function": function.name(), "module": function.module(), "file": frame.file(), "line": frame.line(),
                    "language": frame.language()})
            });
            let line = json!({
                "syscall": call.name(), "result": call.result(), "duration_ns": call.duration().as_nanos() as u64,
                "pid": thread.pid().get(), "tid": thread.tid().get(), "thread": thread.name(),
                "truncated": is_cut, "frames": frames.collect::<Vec<_>>(),
            });
            write_json(&mut &mut *out, &line)?;
            writeln!(out)?;
            continue;
        }
        let error = (-511..0).contains(&call.result()).then(|| -call.result() as i32);
        let error = error
            .map(|number| format!(" ({})", os::describe(&io::Error::from_raw_os_error(number))));
        let (name, result, error) = (call.name(), call.result(), error.unwrap_or_default());
        writeln!(
            out,
            "{name} = {result}{error} took {} in {} {}",
            duration(call.duration()),
            printable(thread.name()),
            thread.tid()
        )?;
        for frame in stack.frames() {
            let source =
                frame.file().zip(frame.line()).map(|(file, line)| format!("{file}:{line}"));
            let source = source.as_deref().unwrap_or(frame.function().module());
            writeln!(out, "    {} ({})", printable(frame.function().name()), printable(source))?;
        }
        writeln!(out, "{}", if is_cut { "    [truncated]\n" } else { "" })?;
    }
    out.flush()
}
