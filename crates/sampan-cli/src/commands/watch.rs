//! `sampan watch`: records who touches a variable, and sums the hits by function and by stack.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sampan::profile::{Frame, Stack};
use sampan::records::StackQuality;
use sampan::{Access, Profile, Variable};
use sampan_profile::printable;

use super::record::{refuse_terminal, say_written};
use crate::failure::{Failure, Outcome};
use crate::run::{Run, Wake};
use crate::target::TargetArguments;
use crate::terminal::say;

/// How many functions are shown, and how many stacks of each.
const FUNCTIONS: usize = 10;
const STACKS: usize = 3;
/// How soon we notice that the recording cannot be written.
const CHECK: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sampan watch counter -- ./server
  sampan watch libfoo.so:state+8 --size 4 -p 1234 -d 10s
  sampan watch 0x55d0c8a04040 --access -p 1234")]
pub(crate) struct Arguments {
    /// A global or static variable: NAME, LIBRARY:NAME, NAME+OFFSET or 0xADDRESS
    variable: String,

    /// Watch reads as well as writes
    #[arg(long, visible_alias = "reads")]
    access: bool,

    /// Watch this many bytes: 1, 2, 4 or 8 [the variable's size, or 4]
    #[arg(short, long, value_name = "BYTES")]
    size: Option<u64>,

    /// Copy this many bytes of stack with each hit; more makes a loss in a burst likelier
    #[arg(long, value_name = "BYTES")]
    stack_size: Option<u32>,

    /// The recording; an existing one becomes FILE.old, and - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    target: TargetArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    watch(arguments).map_err(|failure| arguments.target.failure(failure))
}

fn watch(arguments: &Arguments) -> Outcome {
    refuse_terminal(&arguments.output)?;
    let threads = arguments.target.named_target()?.filter(|_| !arguments.target.tid.is_empty());
    let mut run = Run::prepare_recording(&arguments.target, &arguments.output)?;
    let started = run.start_in_process(|pid| {
        let mut variable = Variable::find(pid, &arguments.variable)?;
        if let Some(size) = arguments.size {
            variable = variable.with_size(size);
        }
        let access = if arguments.access { Access::ReadOrWrite } else { Access::Write };
        let mut builder = variable.watch(access)?.output(&arguments.output);
        if let Some(threads) = threads {
            builder = builder.target(threads);
        }
        if let Some(bytes) = arguments.stack_size {
            builder = builder.stack_copy_size(bytes);
        }
        Ok((builder.start()?, variable))
    })?;
    let Some((recorder, variable)) = started else { return run.finish() };
    if !arguments.quiet && arguments.target.command.is_empty() {
        let hint = if arguments.target.duration.is_some() { "" } else { "; Ctrl-C stops" };
        say(format_args!("watching {} at {:#x}{hint}", variable.name(), variable.address()));
    }
    let is_in_vain = || recorder.progress().output_failed && arguments.target.command.is_empty();
    while run.wait(Some(Instant::now() + CHECK), None) != Wake::End && !is_in_vain() {}

    let (profile, written) = recorder.stop_leniently()?;
    let status = run.finish();
    if !arguments.quiet {
        // With standard error gone, there is nobody left to tell.
        let _ = summarise(&profile, arguments, &mut io::BufWriter::new(io::stderr()));
        say_written(written.is_ok().then_some(&*arguments.output).into_iter());
    }
    written.map_err(|error| Failure::from(error).after(&status))?;
    status
}

fn summarise(profile: &Profile, arguments: &Arguments, out: &mut impl Write) -> io::Result<()> {
    let total = profile.total().samples();
    let noun = match (arguments.access, total) {
        (false, 1) => "write",
        (false, _) => "writes",
        (true, 1) => "access",
        (true, _) => "accesses",
    };
    writeln!(out, "{total} {noun} to {}", printable(&arguments.variable))?;
    let facts = profile.facts();
    if facts.lost + facts.shed > 0 {
        let cure = "they came too fast for their stacks; try a smaller --stack-size";
        writeln!(out, "{} more were lost: {cure}", facts.lost + facts.shed)?;
    }
    facts.warnings.iter().try_for_each(|warning| writeln!(out, "{}", printable(warning)))?;

    let mut by_function = HashMap::<_, HashMap<_, u64>>::new();
    for (stack, cost) in profile.stacks() {
        let Some(innermost) = stack.frames().next() else { continue };
        let stacks =
            by_function.entry(printable(innermost.function().name()).into_owned()).or_default();
        *stacks.entry(lines(stack)).or_default() += cost.samples();
    }
    let functions = by_function.iter().map(|(name, stacks)| (name, stacks.values().sum()));
    for (function, hits) in heaviest(functions, FUNCTIONS) {
        let share = 100.0 * hits as f64 / total as f64;
        writeln!(out, "\n{hits:>8}  {share:5.1}%  {function}")?;
        let stacks = &by_function[function];
        for (lines, hits) in heaviest(stacks.iter().map(|(lines, &hits)| (lines, hits)), STACKS) {
            for (index, line) in lines.iter().enumerate() {
                let count = if index == 0 { hits.to_string() } else { String::new() };
                writeln!(out, "{count:>16}    {line}")?;
            }
        }
        if stacks.len() > STACKS {
            writeln!(out, "{:20}and by {} more stacks", "", stacks.len() - STACKS)?;
        }
    }
    if by_function.len() > FUNCTIONS {
        let more = by_function.len() - FUNCTIONS;
        writeln!(out, "\nand {more} more functions, which `sampan report` shows")?;
    }
    out.flush()
}

fn heaviest<T: Ord>(items: impl Iterator<Item = (T, u64)>, most: usize) -> Vec<(T, u64)> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable_by(|one, other| other.1.cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
    items.truncate(most);
    items
}

fn lines(stack: Stack<'_>) -> Vec<String> {
    let line = |frame: Frame<'_>| {
        let function = frame.function().name();
        printable(&match (frame.file(), frame.line()) {
            (Some(file), Some(line)) => format!("{function}  {file}:{line}"),
            _ => format!("{function}  {}", frame.module().name()),
        })
        .into_owned()
    };
    let is_truncated = matches!(stack.quality(), StackQuality::Truncated(_));
    stack
        .frames()
        .map(line)
        .chain(is_truncated.then(|| "[truncated; a larger --stack-size may help]".into()))
        .collect()
}
