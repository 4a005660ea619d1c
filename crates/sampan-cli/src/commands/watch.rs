//! `sampan watch`: records who touches a variable, and sums the hits by function and by stack.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sampan::internal::report::watch_summary;
use sampan::{Access, RecorderBuilder, Variable};

use super::record::{refuse_terminal, say_written};
use crate::failure::{Failure, Outcome};
use crate::run::{Run, Wake};
use crate::target::TargetArguments;
use crate::terminal::say;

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
    pub(super) target: TargetArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    refuse_terminal(&arguments.output)?;
    let threads = arguments.target.named_target()?.filter(|_| !arguments.target.tid.is_empty());
    let mut run = Run::prepare_recording(&arguments.target, &arguments.output)?;
    let access = if arguments.access { Access::ReadOrWrite } else { Access::Write };
    let started = run.start_in_process(|pid| {
        let variable = Variable::find(pid, &arguments.variable)?;
        let variable = arguments.size.into_iter().fold(variable, Variable::with_size);
        let mut builder = variable.watch(access)?.output(&arguments.output);
        builder = threads.into_iter().fold(builder, RecorderBuilder::target);
        builder = arguments.stack_size.into_iter().fold(builder, RecorderBuilder::stack_copy_size);
        Ok((builder.start()?, variable))
    })?;
    let Some((recorder, variable)) = started else { return run.finish() };
    if !arguments.quiet && arguments.target.command.is_empty() {
        let hint = if arguments.target.duration.is_some() { "" } else { "; Ctrl-C stops" };
        say(format_args!("watching {} at {:#x}{hint}", variable.name(), variable.address()));
    }
    let cannot_write = || recorder.progress().output_failed && arguments.target.command.is_empty();
    while run.wait(Some(Instant::now() + CHECK), None) != Wake::End && !cannot_write() {}

    let (profile, written) = recorder.stop_keeping_profile()?;
    let status = run.finish();
    if !arguments.quiet {
        // A failure to write standard error cannot be reported anywhere.
        let _ =
            io::stderr().write_all(watch_summary(&profile, &arguments.variable, access).as_bytes());
        say_written(written.is_ok().then_some(&*arguments.output).as_slice());
    }
    written.map_err(|error| Failure::from(error).after(&status))?;
    status
}
