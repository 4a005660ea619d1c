//! The arguments of `sampan stat`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};
use sampan::internal::duration;
use sampan::internal::report::Split;
use sampan::{Counters, CountersBuilder};

use crate::commands::pgo_advice::shell_word;
use crate::target::{Ids, TargetArguments, all_ids};

#[derive(clap::Args, Debug)]
pub(crate) struct Arguments {
    #[command(flatten)]
    events: Events,

    /// A figure of your own, such as 'ipc=instructions/cycles'; its events are counted too
    #[arg(long, value_name = "NAME=EXPRESSION")]
    metric: Vec<String>,

    /// Metrics or groups of them, such as cache, tlb, branch, frequency, power, memory, llc and pcie; `sampan list
    /// metrics` has the names
    #[arg(short = 'M', long, value_name = "NAME,...")]
    metrics: Vec<String>,

    /// Read more metrics from this file, as `perf list --json` prints them; without -M, count them all
    #[arg(long, value_name = "FILE")]
    metrics_file: Vec<PathBuf>,

    /// Show what the CPU's time went to as a tree, and name the bottleneck
    #[arg(long)]
    topdown: bool,

    /// The levels of the top-down tree to count; the first needs fewer counters
    #[arg(long, value_name = "N", requires = "topdown", value_parser = clap::value_parser!(u8).range(0..=2))]
    td_level: Option<u8>,

    /// Add the events of caches; twice, of TLBs too; three times, of prefetches. -d, -dd and -ddd do the same unless
    /// a length of time follows
    #[arg(long, action = ArgAction::Count)]
    detailed: u8,

    /// Leave out the threads and children that start later
    #[arg(short = 'i', long)]
    no_inherit: bool,

    /// Figures for each thread, also for those that start later or have exited
    #[arg(long)]
    per_thread: bool,

    /// Figures for each CPU; needs -a, -C or -G
    #[arg(short = 'A', long = "no-aggr", visible_alias = "per-cpu", conflicts_with = "per_thread")]
    per_cpu: bool,

    /// Print the counts of each interval; a bare number is milliseconds
    #[arg(short = 'I', long = "interval-print", alias = "interval", value_name = "TIME", value_parser = parse_interval)]
    pub(super) interval: Option<Duration>,

    /// Stop after this many intervals
    #[arg(long, value_name = "N", requires = "interval", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) interval_count: Option<u64>,

    /// Run this many times, and print the mean and its spread; 0 runs until Ctrl-C
    #[arg(short, long, value_name = "N", default_value_t = 1, conflicts_with = "interval")]
    pub(super) repeat: u64,

    /// Print perf's columns, with this between them
    #[arg(short = 'x', long = "field-separator", value_name = "SEP", allow_hyphen_values = true, value_parser = parse_separator)]
    pub(super) separator: Option<String>,

    /// Print perf's JSON, an object on each line
    #[arg(short, long = "json-output", visible_alias = "json", conflicts_with = "separator")]
    pub(super) json: bool,

    /// Write to this file in place of standard error; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,

    /// Add to the end of the file
    #[arg(long, requires = "output")]
    pub(super) append: bool,

    #[command(flatten)]
    pub(crate) target: TargetArguments,
}

impl Arguments {
    pub(super) fn counters(&self) -> CountersBuilder {
        let builder = self.metric.iter().fold(self.events.builder.clone(), CountersBuilder::metric);
        let tree = if self.td_level == Some(1) { "TopdownL1" } else { "topdown" };
        let groups = self.metrics.iter().map(String::as_str).chain(self.topdown.then_some(tree));
        let builder = groups.fold(builder, CountersBuilder::metric_groups);
        let builder = self.metrics_file.iter().fold(builder, CountersBuilder::metrics_file);
        let builder = builder.detail(self.detailed.into());
        let TargetArguments { duration, delay, .. } = self.target;
        // Following live threads costs time, and is not needed if the counts are read only after the exit.
        let read_at_end = self.counts_command() && self.interval.or(duration).or(delay).is_none();
        let builder =
            builder.allow_missing(true).per_thread(self.per_thread).live_threads(!read_at_end);
        if self.no_inherit { builder.inherit(false) } else { builder }
    }

    pub(super) fn split(&self) -> Split {
        match (self.per_thread, self.per_cpu) {
            (true, _) => Split::PerThread,
            (_, true) => Split::PerCpu,
            _ => Split::None,
        }
    }

    /// Whether the command itself is the target.
    pub(super) fn counts_command(&self) -> bool {
        matches!(self.target.named_target(), Ok(None))
    }

    /// Whether nothing but the top-down tree was asked for, so that its events would only be in the way.
    pub(super) fn wants_only_tree(&self) -> bool {
        let others = self.metric.len() + self.metrics.len() + usize::from(self.detailed);
        self.topdown && others == 0 && !self.events.are_given
    }

    /// The target as `sampan record` takes it, for a shell.
    pub(super) fn target_flags(&self) -> String {
        let TargetArguments { pid, tid, cgroup, cpu, command, all_cpus, duration, .. } =
            &self.target;
        let mut words = Vec::new();
        words.extend((!pid.is_empty()).then(|| format!("-p {}", id_list(pid))));
        words.extend((!tid.is_empty()).then(|| format!("-t {}", id_list(tid))));
        words.extend(cgroup.iter().map(|name| format!("-G {}", shell_word(name.as_os_str()))));
        words.extend(cpu.iter().map(|list| format!("-C {}", shell_word(list.as_ref()))));
        words.extend(all_cpus.then(|| "-a".into()));
        words.extend(duration.map(|time| format!("-d {}s", time.as_secs_f64())));
        words.extend((!command.is_empty()).then(|| "--".into()));
        words.extend(command.iter().map(|word| shell_word(word)));
        words.join(" ")
    }

    /// The target, in perf's words.
    pub(super) fn describe_target(&self) -> String {
        let TargetArguments { pid, tid, cgroup, cpu, command, .. } = &self.target;
        match (cgroup, cpu) {
            _ if !pid.is_empty() => format!("process id '{}'", id_list(pid)),
            _ if !tid.is_empty() => format!("thread id '{}'", id_list(tid)),
            (Some(cgroup), _) => format!("cgroup '{}'", cgroup.display()),
            (_, Some(cpus)) => format!("'CPU(s) {cpus}'"),
            _ if self.target.all_cpus => "'system wide'".into(),
            _ => format!("'{}'", command.join(" ".as_ref()).display()),
        }
    }
}

fn id_list(ids: &[Ids]) -> String {
    all_ids(ids).map(|id| id.to_string()).collect::<Vec<_>>().join(",")
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = duration::parse_millis(text)?;
    let long_enough = interval >= Duration::from_millis(1);
    long_enough.then_some(interval).ok_or_else(|| "an interval is at least 1ms".into())
}

fn parse_separator(text: &str) -> Result<String, String> {
    match text {
        "" => Err("give a separator, such as a comma".into()),
        r"\t" => Ok("\t".into()),
        _ => Ok(text.into()),
    }
}

/// `-e` and `--filter`, whose order matters.
#[derive(Debug)]
struct Events {
    builder: CountersBuilder,
    are_given: bool,
}

impl clap::Args for Events {
    fn augment_args(command: clap::Command) -> clap::Command {
        let list =
            |name, value| Arg::new(name).long(name).value_name(value).action(ArgAction::Append);
        command
            .arg(list("event", "EVENTS").short('e').help("What to count; `sampan list` has the names"))
            .arg(list("filter", "FILTER").requires("event").help(
                "Count the tracepoints of the -e before it only where this holds, such as 'fd == 1'",
            ))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Events {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name: &'static str| {
            let texts = matches.get_many::<String>(name).into_iter().flatten();
            let indices = matches.indices_of(name).into_iter().flatten();
            indices.zip(texts).map(move |(at, text)| (at, name, text))
        };
        let mut all: Vec<_> = given("event").chain(given("filter")).collect();
        all.sort_unstable_by_key(|&(at, ..)| at);
        let are_given = !all.is_empty();
        let builder = all.into_iter().fold(Counters::builder(), |builder, (_, name, text)| {
            if name == "event" { builder.events(text) } else { builder.filter(text) }
        });
        Ok(Self { builder, are_given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|events| *self = events)
    }
}
