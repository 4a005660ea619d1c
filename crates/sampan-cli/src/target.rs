//! The arguments that say what to measure and for how long, shared by every command that measures.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sampan::Target;
use sampan::internal::duration;
use sampan::internal::os::{parse_cpu_list, procfs};
use sampan::internal::text::{program_of_command, program_of_process};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Target")]
pub(crate) struct TargetArguments {
    /// Running processes, with the threads and children that they start
    #[arg(short, long, value_name = "PID,...", value_parser = parse_ids, group = "target")]
    pub(crate) pid: Vec<Ids>,

    /// Running threads, and only those
    #[arg(short, long, value_name = "TID,...", value_parser = parse_ids, group = "target")]
    pub(crate) tid: Vec<Ids>,

    /// A cgroup and those below it, by name or folder
    #[arg(short = 'G', long, value_name = "CGROUP", group = "target")]
    pub(crate) cgroup: Option<PathBuf>,

    /// Whatever runs on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS", group = "target")]
    pub(crate) cpu: Option<String>,

    /// The whole machine
    #[arg(short, long, conflicts_with_all = ["pid", "tid"])]
    pub(crate) all_cpus: bool,

    /// Run the command in a fresh cgroup and measure that, which catches even the shortest threads
    #[arg(long, requires = "command", conflicts_with_all = ["target", "all_cpus"])]
    pub(crate) own_cgroup: bool,

    /// Stop after measuring for this long, such as 500ms, 10s or 2m; a command that still runs is ended
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    pub(crate) duration: Option<Duration>,

    /// Start measuring only after this long; a bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = duration::parse_millis)]
    pub(crate) delay: Option<Duration>,

    /// The command to run. With another target, that one is measured while the command runs
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
}

/// The ids in one argument.
#[derive(Clone, Debug)]
pub(crate) struct Ids(Vec<u32>);

/// Takes commas, and the spaces and newlines that `pidof` and `pgrep` print.
pub(crate) fn parse_ids(text: &str) -> Result<Ids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let ids: Option<Vec<u32>> = words.map(|word| word.parse().ok().filter(|&id| id > 0)).collect();
    ids.filter(|ids| !ids.is_empty())
        .map(Ids)
        .ok_or_else(|| "give ids such as 1234,1240; pgrep finds them by name".into())
}

/// The ids of an argument that may be repeated.
pub(crate) fn all_ids(arguments: &[Ids]) -> impl Iterator<Item = u32> {
    arguments.iter().flat_map(|ids| ids.0.iter().copied())
}

impl TargetArguments {
    /// The target that a flag names. Without one, the command is the target.
    pub(crate) fn named_target(&self) -> Outcome<Option<Target>> {
        Ok(if !self.pid.is_empty() {
            Some(Target::processes(all_ids(&self.pid)))
        } else if !self.tid.is_empty() {
            Some(Target::threads(all_ids(&self.tid)))
        } else if let Some(name) = &self.cgroup {
            Some(Target::cgroup(name))
        } else if let Some(list) = &self.cpu {
            Some(Target::cpus(parse_cpu_list(list)?))
        } else {
            self.all_cpus.then(Target::everything)
        })
    }

    /// What reports call the target.
    pub(crate) fn title(&self) -> String {
        let words = |words: &[OsString]| words.join(" ".as_ref()).to_string_lossy().into_owned();
        self.title_with(|pid| words(&procfs::command_line(pid)), words)
    }

    /// The same without command-line arguments.
    pub(crate) fn shared_title(&self) -> String {
        let program = |pid| program_of_process(pid, &procfs::command_line(pid));
        self.title_with(program, program_of_command)
    }

    fn title_with(
        &self,
        process: impl Fn(sampan::Pid) -> String,
        command: impl Fn(&[OsString]) -> String,
    ) -> String {
        let tasks = all_ids(&self.pid)
            .map(|id| ("process", id))
            .chain(all_ids(&self.tid).map(|id| ("thread", id)));
        let tasks: Vec<_> =
            tasks.map(|(kind, id)| format!("{kind} {id}: {}", process(id.into()))).collect();
        match (&self.cgroup, &self.cpu) {
            _ if !tasks.is_empty() => tasks.join(", "),
            (Some(name), _) => format!("cgroup {}", name.display()),
            (_, Some(list)) => format!("CPUs {list}"),
            _ if self.all_cpus => "the whole machine".into(),
            _ => command(&self.command),
        }
    }

    /// Gives a failure the exit status that fits this call.
    pub(crate) fn conclude(&self, outcome: Outcome) -> Outcome {
        if self.command.is_empty() { outcome } else { outcome.map_err(Failure::around_command) }
    }
}
