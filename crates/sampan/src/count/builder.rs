//! The builder of [`Counters`]: resolves the events and the target, and opens the counters.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use sampan_data::{AttrFlags, Cpu, Pid, Warning, warning};
use sampan_event::cgroup::Cgroup;
use sampan_event::names::{self, EventGroup};
use sampan_event::thread::CALLER;
use sampan_event::{Scope, cpus, procfs};

use super::counter_set::{CounterSet, EnableWhen, OpenOptions};
use super::follow::Follower;
use super::hotplug::HotplugWarnings;
use super::metrics;
use super::plan::{self, CountPlan, PlanOptions};
use super::{Counters, Metric, ThreadCounts};
use crate::attach::{self, TaskId};
use crate::target::TargetKind;
use crate::{Error, ErrorKind, Result, Target};

const DEFAULT_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,\
                              cycles,instructions,branches,branch-misses";

/// What each of perf's `-d` adds.
const DETAILED_EVENTS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// The choices for [`Counters`]. Mistakes in them are reported by [`open`](Self::open).
#[derive(Clone, Debug)]
#[must_use]
pub struct CountersBuilder {
    events: Vec<EventText>,
    metrics: Vec<String>,
    named: metrics::Request,
    detail: u32,
    target: Target,
    inherit: Option<bool>,
    per_thread: bool,
    live_threads: bool,
    enabled: Option<bool>,
    allow_missing: bool,
}

#[derive(Clone, Debug)]
enum EventText {
    Names(String),
    Filter(String),
}

/// A target in the terms of `perf_event_open`: threads, CPUs or a cgroup.
enum ResolvedTarget {
    Tasks(TargetThreads),
    Cpus(Vec<Cpu>),
    Cgroup(Cgroup),
}

/// The threads of a target.
pub(super) enum TargetThreads {
    Listed(Vec<TaskId>),
    /// Every thread of these processes, whose number may change while we attach.
    Processes(Vec<Pid>),
}

impl Default for CountersBuilder {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            metrics: Vec::new(),
            named: metrics::Request::default(),
            detail: 0,
            target: Target::current_thread(),
            inherit: None,
            per_thread: false,
            live_threads: true,
            enabled: None,
            allow_missing: false,
        }
    }
}

impl CountersBuilder {
    /// Adds events in perf's syntax, such as `cycles:u,{instructions,branches}`.
    ///
    /// Without any, those of `sampan stat` are counted, as far as the machine has them.
    pub fn events(mut self, names: impl Into<String>) -> Self {
        self.events.push(EventText::Names(names.into()));
        self
    }

    /// Counts the tracepoints of the latest [`events`](Self::events) only where `filter` holds.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.events.push(EventText::Filter(filter.into()));
        self
    }

    /// Adds a [`Metric`], such as `ipc=instructions/cycles`, and any event that it needs.
    ///
    /// It may use `+ - * /`, parentheses, `min(a, b)`, `max(a, b)`, and `duration_time` for the
    /// elapsed seconds. An event stands for its [`quantity`](super::Count::quantity).
    pub fn metric(mut self, definition: impl Into<String>) -> Self {
        self.metrics.push(definition.into());
        self
    }

    /// Adds named metrics and their events: groups such as `topdown`, `cache` and `memory`, or single metrics, with
    /// commas between them. [`MetricList`](crate::MetricList) has those of this machine.
    ///
    /// The events of each formula are grouped, so that multiplexing does not distort it. A group that this CPU has
    /// no formulas for adds a [note](Counters::warnings). The default events are counted only if nothing else is.
    pub fn metric_groups(mut self, names: impl Into<String>) -> Self {
        self.named.names.push(names.into());
        self
    }

    /// Reads more named metrics from a file that `perf list --json` printed, or from a folder of perf's `pmu-events`.
    ///
    /// They replace the built-in ones of the same names. Without [`metric_groups`](Self::metric_groups), all of them
    /// are counted. This needs the feature `metrics-file`.
    pub fn metrics_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.named.files.push(path.into());
        self
    }

    /// Adds the events of perf's `-d`, given `level` times: those of the data caches, then of the instruction cache
    /// and the TLBs, then of prefetches.
    pub fn detail(mut self, level: u32) -> Self {
        self.detail = level;
        self
    }

    /// What to count. The default is the thread that calls [`open`](Self::open).
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Whether to count the threads and children that the target starts later.
    ///
    /// The default is yes for processes and commands, and no for threads.
    pub fn inherit(mut self, inherit: bool) -> Self {
        self.inherit = Some(inherit);
        self
    }

    /// Keeps each thread's counts apart, for [`Counters::threads`] and [`Counters::task_events`].
    ///
    /// Following new threads takes a thread of our own, which sleeps while nothing starts or exits.
    pub fn per_thread(mut self, per_thread: bool) -> Self {
        self.per_thread = per_thread;
        self
    }

    /// Whether a thread that starts later has a figure before it exits. The default is yes.
    ///
    /// That takes a second counter for each event, so hardware events may have to take turns.
    pub fn live_threads(mut self, live_threads: bool) -> Self {
        self.live_threads = live_threads;
        self
    }

    /// Whether counting starts at once, or waits for [`Counters::enable`].
    ///
    /// The default is to wait, except that a [`PausedCommand`](crate::PausedCommand) is counted
    /// from its `exec`.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.enabled = Some(enabled);
        self
    }

    /// Goes on without the events that this machine or user cannot count, where the default is to
    /// fail. Their counts have no value, and say why.
    pub fn allow_missing(mut self, allow_missing: bool) -> Self {
        self.allow_missing = allow_missing;
        self
    }

    /// Opens the counters. The soft limit on descriptors is raised if it stands in the way.
    pub fn open(self) -> Result<Counters> {
        Error::minding_descriptors("count", || self.open_all())
    }

    fn open_all(self) -> Result<Counters> {
        let mut warnings = Vec::new();
        let target = self.resolve_target(&mut warnings)?;
        let (groups, metrics) = self.events_and_metrics(&target, &mut warnings)?;
        let alone = matches!(self.target.0, TargetKind::CurrentThread | TargetKind::Threads(_));
        let inherit = matches!(target, ResolvedTarget::Tasks(_)) && self.inherit.unwrap_or(!alone);
        let test_scope = match &target {
            ResolvedTarget::Tasks(_) => Scope::Thread(CALLER, None),
            ResolvedTarget::Cpus(cpus) => Scope::Cpu(cpus[0]),
            ResolvedTarget::Cgroup(cgroup) => {
                Scope::Cgroup(cgroup.as_fd(), cpus::online().first().copied().unwrap_or_default())
            }
        };
        let allow_missing = self.allow_missing || self.events.is_empty();
        let own_thread = self.target.0 == TargetKind::CurrentThread && !inherit;
        let options = PlanOptions { test_scope, inherit, allow_missing, is_read: true, own_thread };
        let (mut plan, test_events) = CountPlan::new(groups, options)?;
        warnings.append(&mut plan.warnings);
        let start = match (self.enabled, &self.target.0) {
            (Some(true) | None, TargetKind::Command(..)) => EnableWhen::AtExec,
            (Some(true), _) => EnableWhen::Now,
            _ => EnableWhen::Later,
        };
        let options = OpenOptions {
            start,
            flags: if inherit { AttrFlags::INHERIT } else { AttrFlags::empty() },
            own_thread,
        };
        let mut counters = Counters {
            sets: Vec::new(),
            threads: Vec::new(),
            follower: None,
            counts: plan.blank_counts(),
            plan: Arc::new(plan),
            metrics,
            warnings,
            hotplug: HotplugWarnings::watch(&self.target.0, self.per_thread && inherit),
            enabled: start != EnableWhen::Later,
            inherit,
            per_thread: self.per_thread,
        };
        let opened = self.open_sets(&mut counters, target, options);
        // Now the real events are open. The plan's probes cannot be removed until these are closed.
        drop(test_events);
        // Uncore events belong to no task, so attr.enable_on_exec cannot start them. They start last, since their
        // counts are divided by the time from now.
        for set in opened? {
            set.begin(if start == EnableWhen::AtExec { EnableWhen::Now } else { start })?;
            counters.sets.push(set);
        }
        if start == EnableWhen::Now {
            // Reset, so that all counts cover the same time, however long attaching took.
            counters.reset()?;
        }
        Ok(counters)
    }

    fn events_and_metrics(
        &self,
        target: &ResolvedTarget,
        warnings: &mut Vec<Warning>,
    ) -> Result<(Vec<EventGroup>, Vec<Metric>)> {
        let watched = if let ResolvedTarget::Cpus(cpus) = target { Some(&cpus[..]) } else { None };
        // Adds the events of -d and of the metrics. The flag says whether the named metrics added any.
        let mut complete = |mut groups: Vec<EventGroup>| {
            for events in DETAILED_EVENTS.iter().take(self.detail as usize) {
                groups.extend(names::parse(events)?);
            }
            let mut all = metrics::add_inline(&self.metrics, &mut groups)?;
            let before = groups.len();
            all.extend(self.named.add_to(&mut groups, watched, self.allow_missing, warnings)?);
            Result::<_>::Ok((groups.len() > before, (groups, all)))
        };
        if !self.events.is_empty() {
            return Ok(complete(self.parse_events()?)?.1);
        }
        let mut defaults = names::parse(DEFAULT_EVENTS)?;
        if !self.named.is_empty() {
            if let (true, found) = complete(Vec::new())? {
                return Ok(found);
            }
            defaults.extend(metrics::generic_stalls());
        }
        Ok(complete(defaults)?.1)
    }

    fn parse_events(&self) -> Result<Vec<EventGroup>> {
        let (mut groups, mut latest) = (Vec::new(), 0);
        for text in &self.events {
            match text {
                EventText::Names(text) => {
                    latest = groups.len();
                    groups.extend(crate::event_catalog().parse(text)?);
                }
                EventText::Filter(filter) => names::set_filter(&mut groups[latest..], filter)?,
            }
        }
        Ok(groups)
    }

    fn resolve_target(&self, warnings: &mut Vec<Warning>) -> Result<ResolvedTarget> {
        let processes = |mut pids: Vec<Pid>| {
            pids.sort_unstable();
            pids.dedup();
            ResolvedTarget::Tasks(TargetThreads::Processes(pids))
        };
        let these = |tasks| ResolvedTarget::Tasks(TargetThreads::Listed(tasks));
        Ok(match &self.target.0 {
            TargetKind::CurrentThread => {
                these(vec![(std::process::id().into(), sampan_event::thread::current())])
            }
            TargetKind::Command(pid, _) => these(vec![(*pid, pid.main_thread())]),
            TargetKind::Threads(tids) => {
                let task = |&tid| Ok((procfs::process_of(tid)?, tid));
                these(tids.iter().map(task).collect::<Result<_>>()?)
            }
            TargetKind::Processes(pids) => {
                // Tools such as top show a thread's id where a process's is expected.
                let process = |pid: &Pid| procfs::process_of(pid.main_thread());
                processes(pids.iter().map(process).collect::<Result<_>>()?)
            }
            TargetKind::Cgroup(name) if self.per_thread => {
                warnings.push(warning!(
                    Fallback,
                    "per thread, a cgroup stands for the processes that are in it now, and \
                            for all that they start"
                ));
                processes(Cgroup::open(name)?.processes())
            }
            TargetKind::Everything if self.per_thread => {
                processes(procfs::processes().map_err(|error| Error::io("list processes", error))?)
            }
            TargetKind::Cpus(_) if self.per_thread => {
                let message = "chosen CPUs cannot be counted per thread; name processes instead";
                return Err(Error::invalid(message));
            }
            TargetKind::Cgroup(name) => ResolvedTarget::Cgroup(Cgroup::open(name)?),
            TargetKind::Everything => ResolvedTarget::Cpus(those_online(cpus::online(), warnings)?),
            TargetKind::Cpus(cpus) => ResolvedTarget::Cpus(those_online(cpus.clone(), warnings)?),
        })
    }

    /// Opens the target's counters. Gives those of uncore PMUs apart, still disabled, unless the target is CPUs.
    fn open_sets(
        &self,
        counters: &mut Counters,
        target: ResolvedTarget,
        options: OpenOptions,
    ) -> Result<Vec<CounterSet>> {
        let plan = counters.plan.clone();
        let on_cpu = |scope| CounterSet::open(&plan, scope, options);
        match target {
            ResolvedTarget::Cpus(cpus) => {
                counters.sets =
                    cpus.into_iter().map(Scope::Cpu).map(on_cpu).collect::<Result<_>>()?;
                return Ok(Vec::new());
            }
            ResolvedTarget::Cgroup(cgroup) => {
                let scopes =
                    cpus::online().into_iter().map(|cpu| Scope::Cgroup(cgroup.as_fd(), cpu));
                counters.sets = scopes.map(on_cpu).collect::<Result<_>>()?;
            }
            ResolvedTarget::Tasks(tasks) if self.per_thread && counters.inherit => {
                let (live, warnings) = (self.live_threads, &mut counters.warnings);
                counters.follower = Some(Follower::start(&plan, &tasks, options, live, warnings)?);
            }
            ResolvedTarget::Tasks(tasks) => {
                let open = |task: TaskId| {
                    let mut set = CounterSet::open(&plan, Scope::Thread(task.1, None), options)?;
                    set.check()?;
                    Ok((set, self.per_thread.then(|| ThreadCounts::named_now(task))))
                };
                for (set, thread) in tasks.open(options, None, &mut counters.warnings, open)? {
                    counters.sets.push(set);
                    counters.threads.extend(thread);
                }
            }
        }
        let options = OpenOptions { start: EnableWhen::Later, ..OpenOptions::default() };
        let machine_wide = plan.groups.iter().filter(|group| group.machine_wide);
        let mut cpus: Vec<Cpu> =
            machine_wide.flat_map(|it| it.cpus.iter().flatten().copied()).collect();
        cpus.sort_unstable();
        cpus.dedup();
        let online = cpus::online();
        cpus.retain(|cpu| online.contains(cpu));
        let open = |scope| {
            let chosen = |group: &plan::PlannedGroup| group.machine_wide && group.belongs_at(scope);
            CounterSet::open_groups(&plan, scope, options, chosen)
        };
        cpus.into_iter().map(Scope::Cpu).map(open).collect()
    }
}

impl TargetThreads {
    /// The threads that exist now.
    pub fn list(&self) -> Vec<TaskId> {
        match self {
            Self::Listed(tasks) => tasks.clone(),
            Self::Processes(pids) => attach::list_threads(pids),
        }
    }

    /// Calls `open` so that each thread but `ours` is counted once, and gives its results.
    pub fn open<R: 'static>(
        &self,
        options: OpenOptions,
        ours: Option<crate::Tid>,
        warnings: &mut Vec<Warning>,
        mut open: impl FnMut(TaskId) -> Result<R>,
    ) -> Result<Vec<R>> {
        let roots = match self {
            Self::Processes(pids) if options.flags.contains(AttrFlags::INHERIT) => {
                let (roots, certain) = attach::attach(pids, ours.as_slice(), open)?;
                if !certain {
                    warnings.push(warning!(
                        LostData,
                        "threads started faster than they could be told apart, so some of \
                                those that started while attaching may be missing"
                    ));
                }
                roots
            }
            _ => {
                let opened = self.list().into_iter().map(|task| attach::open_live(task, &mut open));
                opened.filter_map(Result::transpose).collect::<Result<_>>()?
            }
        };
        if roots.is_empty() {
            let message = "cannot count: the target has exited; check it with ps";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(roots)
    }
}

fn those_online(asked: Vec<Cpu>, warnings: &mut Vec<Warning>) -> Result<Vec<Cpu>> {
    let online = cpus::online();
    let (present, absent): (Vec<_>, Vec<_>) =
        asked.into_iter().partition(|cpu| online.contains(cpu));
    if present.is_empty() {
        let message = "none of those CPUs is online; /sys/devices/system/cpu/online lists them";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    match absent[..] {
        [] => {}
        [cpu] => warnings.push(warning!(Unavailable, "CPU {cpu} is not online, and is skipped")),
        [cpu, ..] => warnings.push(warning!(
            Unavailable,
            "{} CPUs, from {cpu} on, are not online, and are skipped",
            absent.len()
        )),
    }
    Ok(present)
}
