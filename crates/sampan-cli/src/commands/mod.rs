//! The commands, a file each.

mod annotate;
mod completions;
mod convert;
mod diff;
mod doctor;
mod info;
mod list;
mod list_metrics;
mod man;
mod pgo_advice;
mod record;
mod report;
mod script;
mod snapshot;
mod stat;
mod top;
mod trace;
mod view;
mod watch;

pub(crate) use stat::expand_detail_flag;

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Sample a command or a running target into a file, and show the top functions
    Record(record::Arguments),
    /// Summarise, draw or convert recordings
    Report(Box<report::Arguments>),
    /// Explore recordings in the terminal
    View(Box<view::Arguments>),
    /// Explore a command or a running target in the terminal, live
    Top(Box<top::Arguments>),
    /// Show a function's cost by source line and by instruction
    Annotate(Box<annotate::Arguments>),
    /// Show which functions changed between two recordings, beyond noise
    Diff(Box<diff::Arguments>),
    /// Show a recording's totals
    Info(info::Arguments),
    /// Print each sample as text, in the layout of `perf script`
    Script(script::Arguments),
    /// Rewrite any perf.data as a plain one that older tools open
    Convert(convert::Arguments),
    /// Count and time system calls, and show where the slow ones were made
    Trace(trace::Arguments),
    /// List the events or the metrics of this machine
    List(list::Arguments),
    /// Say what this machine and user may do, and how to get the rest
    Doctor(doctor::Arguments),
    /// Count events in a command, a process, a cgroup or the whole machine
    Stat(stat::Arguments),
    /// Show the stack of every thread now, without stopping the target
    Snapshot(snapshot::Arguments),
    /// Find who writes a variable, with a hardware watchpoint
    Watch(watch::Arguments),
    /// Print a script that completes sampan's commands and flags in a shell
    Completions(completions::Arguments),
    /// Print a manual page, or write them all into a folder
    Man(man::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> Outcome {
        match self {
            Self::Record(arguments) => arguments.target.conclude(record::run(&arguments)),
            Self::Report(arguments) => report::run(&arguments),
            Self::View(arguments) => view::run(&arguments),
            Self::Top(arguments) => arguments.target.conclude(top::run(&arguments)),
            Self::Annotate(arguments) => annotate::run(&arguments),
            Self::Diff(arguments) => diff::run(&arguments),
            Self::Info(arguments) => info::run(&arguments),
            Self::Script(arguments) => script::run(&arguments),
            Self::Convert(arguments) => convert::run(arguments),
            Self::Trace(arguments) => arguments.target.conclude(trace::run(&arguments)),
            Self::List(arguments) => list::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Stat(arguments) => arguments.target.conclude(stat::run(&arguments)),
            Self::Snapshot(arguments) => arguments.target.conclude(snapshot::run(&arguments)),
            Self::Watch(arguments) => arguments.target.conclude(watch::run(&arguments)),
            Self::Completions(arguments) => completions::run(&arguments),
            Self::Man(arguments) => man::run(&arguments),
        }
    }
}
