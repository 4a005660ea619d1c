//! `sampan script`: prints each sample as text.

use std::io;
use std::path::PathBuf;

use sampan::Script;

use crate::failure::{Failure, Outcome};
use crate::input::{FilterArguments, FrameArguments, InputArguments};
use crate::output::Output;
use crate::terminal::warn;

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  sampan script                           every sample of perf.data, with its stack
  sampan script | inferno-collapse-perf   folded stacks, by any tool made for perf
  sampan script -F +pid,+srcline          the usual fields, and two more
  sampan script -F ip,brstack             branch stacks")]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: InputArguments,

    /// Write to this file, not standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The fields to print, or changes such as +pid,-period: comm, pid, tid, cpu, misc, time, period, event, trace,
    /// addr, data_src, weight, ins_lat, retire_lat, ip, sym, symoff, dso, srcline, brstack, brstacksym, brstackoff,
    /// phys_addr, data_page_size, code_page_size. After hw:, sw:, trace:, raw: or break: they are for such events only
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true)]
    fields: Vec<String>,

    /// Print no callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Print at most this many addresses of a stack [default: all]
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Leave inlined functions out of stacks
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,

    /// Accepted for perf's sake: it is the default
    #[arg(long, hide = true)]
    inline: bool,

    /// Print times to the nanosecond
    #[arg(long)]
    ns: bool,

    /// Start with comments on the machine, the command and the events
    #[arg(long)]
    header: bool,

    #[command(flatten)]
    frames: FrameArguments,

    #[command(flatten)]
    filters: FilterArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    let script = Script::new()
        .call_graph(!arguments.hide_call_graph)
        .max_stack(arguments.max_stack.unwrap_or(usize::MAX))
        .inlined(!arguments.no_inline)
        .nanoseconds(arguments.ns)
        .header(arguments.header);
    let script = arguments.fields.iter().try_fold(script, |script, list| script.fields(list))?;
    let query = arguments.filters.query()?;
    arguments.input.protect(arguments.output.as_deref())?;
    let output = Output::open(arguments.output.as_deref())?;
    let mut recordings = arguments.input.records(arguments.frames.reader(), &query)?;
    // `output` must see a failure, so that it replaces no file. The original error is kept for its message.
    let mut failure = None;
    let written = output.write(&mut |out| {
        let result = recordings.iter_mut().try_for_each(|records| script.write(records, &mut *out));
        result.map_err(|error| io::Error::other(failure.insert(error).to_string()))
    });
    failure.map_or(written, |error| Err(Failure::from(error)))?;
    recordings.iter().flat_map(|records| records.warnings()).for_each(warn);
    Ok(0)
}
