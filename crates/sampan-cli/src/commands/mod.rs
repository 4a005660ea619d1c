//! The commands, a file each.

mod doctor;
mod list;
mod stat;

use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the events of this machine
    List(list::Arguments),
    /// Say what this machine and user may do, and how to get the rest
    Doctor(doctor::Arguments),
    /// Count events in a command, a process, a cgroup or the whole machine
    Stat(stat::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> Outcome {
        match self {
            Self::List(arguments) => list::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Stat(arguments) => stat::run(&arguments),
        }
    }
}
