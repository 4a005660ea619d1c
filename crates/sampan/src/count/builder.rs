//! Says what to count and where, and opens it.

use std::os::fd::AsFd;
use std::sync::Arc;

use sampan_data::{AttrFlags, Cpu, Pid};
use sampan_event::cgroup::Cgroup;
use sampan_event::names::{self, Catalog, Event, EventGroup};
use sampan_event::{Scope, cpus, procfs};

use super::follow::Follower;
use super::hotplug::Hotplug;
use super::layout::{Layout, Position};
use super::plan::{self, CALLER, Plan, Purpose};
use super::site::{Manner, Site, Start};
use super::{Counters, Metric, Place};
use crate::attach::{self, Task};
use crate::target::TargetKind;
use crate::{Error, ErrorKind, Result, Target};

const DEFAULT_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,\
                              cycles,instructions,branches,branch-misses";

/// The choices for [`Counters`]. Mistakes in them are reported by [`open`](Self::open).
#[derive(Clone, Debug)]
#[must_use]
pub struct CountersBuilder {
    events: Vec<EventText>,
    metrics: Vec<String>,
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

/// A target, as the kernel can be asked about it.
enum Reach {
    Tasks(Tasks),
    Cpus(Vec<Cpu>),
    Cgroup(Cgroup),
}

/// The threads of a target.
pub(super) enum Tasks {
    These(Vec<Task>),
    /// Every thread of these processes, whose number may change while we attach.
    Processes(Vec<Pid>),
}

impl Default for CountersBuilder {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            metrics: Vec::new(),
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
        let mut groups = self.parse_events()?;
        let catalogs = [Catalog::system(), Catalog::system().without_advice()];
        let mut places = |name: &str, is_guess: bool| {
            resolve(name, &catalogs[usize::from(is_guess)], &mut groups)
        };
        let parse = |text: &String| Metric::parse(text, &mut places);
        let metrics = self.metrics.iter().map(parse).collect::<Result<_>>()?;
        let mut notes = Vec::new();
        let reach = self.reach(&mut notes)?;
        let alone = matches!(self.target.0, TargetKind::CurrentThread | TargetKind::Threads(_));
        let inherit = matches!(reach, Reach::Tasks(_)) && self.inherit.unwrap_or(!alone);
        let trial = match &reach {
            Reach::Tasks(_) => Scope::Thread(CALLER, None),
            Reach::Cpus(cpus) => Scope::Cpu(cpus[0]),
            Reach::Cgroup(cgroup) => {
                Scope::Cgroup(cgroup.as_fd(), cpus::online().first().copied().unwrap_or_default())
            }
        };
        let allow_missing = self.allow_missing || self.events.is_empty();
        let own_thread = self.target.0 == TargetKind::CurrentThread && !inherit;
        let purpose = Purpose { trial, inherit, allow_missing, is_read: true, own_thread };
        let (mut plan, trials) = Plan::new(groups, purpose)?;
        notes.append(&mut plan.notes);
        let start = match (self.enabled, &self.target.0) {
            (Some(true) | None, TargetKind::Command(_)) => Start::AtExec,
            (Some(true), _) => Start::Now,
            _ => Start::Later,
        };
        let manner = Manner {
            start,
            flags: if inherit { AttrFlags::INHERIT } else { AttrFlags::empty() },
            own_thread,
        };
        let mut counters = Counters {
            places: Vec::new(),
            follower: None,
            counts: plan.blank_counts(),
            plan: Arc::new(plan),
            metrics,
            notes,
            hotplug: Hotplug::watch(&self.target.0, self.per_thread && inherit),
            enabled: start != Start::Later,
            inherit,
            per_thread: self.per_thread,
        };
        let opened = self.open_places(&mut counters, reach, manner);
        // The plan's probes cannot be removed while these are open.
        drop(trials);
        opened?;
        if start == Start::Now {
            // So that all counts cover the same time, however long attaching took.
            counters.reset()?;
        }
        Ok(counters)
    }

    fn parse_events(&self) -> Result<Vec<EventGroup>> {
        if self.events.is_empty() {
            return Ok(names::parse(DEFAULT_EVENTS)?);
        }
        let (mut groups, mut latest) = (Vec::new(), 0);
        for text in &self.events {
            match text {
                EventText::Names(text) => {
                    latest = groups.len();
                    groups.extend(names::parse(text)?);
                }
                EventText::Filter(filter) => names::set_filter(&mut groups[latest..], filter)?,
            }
        }
        Ok(groups)
    }

    fn reach(&self, notes: &mut Vec<String>) -> Result<Reach> {
        let processes = |mut pids: Vec<Pid>| {
            pids.sort();
            pids.dedup();
            Reach::Tasks(Tasks::Processes(pids))
        };
        let these = |tasks| Reach::Tasks(Tasks::These(tasks));
        Ok(match &self.target.0 {
            TargetKind::CurrentThread => {
                these(vec![(std::process::id().into(), sampan_event::thread::current())])
            }
            TargetKind::Command(pid) => these(vec![(*pid, pid.main_thread())]),
            TargetKind::Threads(tids) => {
                let task = |&tid| Ok((procfs::process_of(tid)?, tid));
                these(tids.iter().map(task).collect::<Result<_>>()?)
            }
            TargetKind::Processes(pids) => {
                // Tools such as top show a thread's id where a process's is expected.
                let process = |pid: &Pid| Ok(procfs::process_of(pid.main_thread())?);
                processes(pids.iter().map(process).collect::<Result<_>>()?)
            }
            TargetKind::Cgroup(name) if self.per_thread => {
                notes.push(
                    "per thread, a cgroup stands for the processes that are in it now, and \
                            for all that they start"
                        .into(),
                );
                processes(Cgroup::open(name)?.processes())
            }
            TargetKind::Everything if self.per_thread => {
                processes(procfs::processes().map_err(|error| Error::io("list processes", error))?)
            }
            TargetKind::Cpus(_) if self.per_thread => {
                let message = "chosen CPUs cannot be counted per thread; name processes instead";
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            TargetKind::Cgroup(name) => Reach::Cgroup(Cgroup::open(name)?),
            TargetKind::Everything => Reach::Cpus(those_online(cpus::online(), notes)?),
            TargetKind::Cpus(cpus) => Reach::Cpus(those_online(cpus.clone(), notes)?),
        })
    }

    fn open_places(&self, counters: &mut Counters, reach: Reach, manner: Manner) -> Result<()> {
        let plan = counters.plan.clone();
        let on_cpu = |scope| Site::open(&plan, scope, manner).map(Place::anonymous);
        match reach {
            Reach::Cpus(cpus) => {
                counters.places =
                    cpus.into_iter().map(Scope::Cpu).map(on_cpu).collect::<Result<_>>()?;
                return Ok(());
            }
            Reach::Cgroup(cgroup) => {
                let scopes =
                    cpus::online().into_iter().map(|cpu| Scope::Cgroup(cgroup.as_fd(), cpu));
                let open = |scope| Site::open(&plan, scope, manner).map(Place::anonymous);
                counters.places = scopes.map(open).collect::<Result<_>>()?;
            }
            Reach::Tasks(tasks) if self.per_thread && counters.inherit => {
                let (live, notes) = (self.live_threads, &mut counters.notes);
                counters.follower = Some(Follower::start(&plan, &tasks, manner, live, notes)?);
            }
            Reach::Tasks(tasks) => {
                let open = |task: Task| {
                    let mut site = Site::open(&plan, Scope::Thread(task.1, None), manner)?;
                    site.check()?;
                    Ok(Place::of_thread(site, self.per_thread.then_some(task)))
                };
                counters.places = tasks.open(manner, None, &mut counters.notes, open)?;
            }
        }
        // What cannot tell tasks apart has no exec to wait for.
        let start = if manner.start == Start::Later { Start::Later } else { Start::Now };
        let manner = Manner { start, flags: AttrFlags::empty(), own_thread: false };
        let machine_wide = plan.groups.iter().filter(|group| group.machine_wide);
        let mut cpus: Vec<Cpu> =
            machine_wide.flat_map(|it| it.cpus.iter().flatten().copied()).collect();
        cpus.sort();
        cpus.dedup();
        for scope in cpus.into_iter().filter(|cpu| cpus::online().contains(cpu)).map(Scope::Cpu) {
            let chosen = |group: &plan::Group| group.machine_wide && group.belongs_at(scope);
            let site = Site::open_groups(&plan, scope, manner, chosen)?;
            site.begin(start)?;
            counters.places.push(Place::anonymous(site));
        }
        Ok(())
    }
}

impl Tasks {
    /// The threads that there are now.
    pub fn list(&self) -> Vec<Task> {
        match self {
            Self::These(tasks) => tasks.clone(),
            Self::Processes(pids) => attach::list(pids),
        }
    }

    /// Calls `open` so that each thread but `ours` is counted once, and gives what it made.
    pub fn open<R>(
        &self,
        manner: Manner,
        ours: Option<crate::Tid>,
        notes: &mut Vec<String>,
        mut open: impl FnMut(Task) -> Result<R>,
    ) -> Result<Vec<R>> {
        let roots = match self {
            Self::Processes(pids) if manner.flags.contains(AttrFlags::INHERIT) => {
                let (roots, certain) = attach::attach(pids, ours.as_slice(), open)?;
                if !certain {
                    notes.push(
                        "threads started faster than they could be told apart, so some of \
                                those that started while attaching may be missing"
                            .into(),
                    );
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

fn those_online(asked: Vec<Cpu>, notes: &mut Vec<String>) -> Result<Vec<Cpu>> {
    let online = cpus::online();
    let (present, absent): (Vec<_>, Vec<_>) =
        asked.into_iter().partition(|cpu| online.contains(cpu));
    if present.is_empty() {
        let message = "none of those CPUs is online; /sys/devices/system/cpu/online lists them";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    match absent[..] {
        [] => {}
        [cpu] => notes.push(format!("CPU {cpu} is not online, and is skipped")),
        [cpu, ..] => notes
            .push(format!("{} CPUs, from {cpu} on, are not online, and are skipped", absent.len())),
    }
    Ok(present)
}

/// The counts whose sum `name` stands for in a metric. Missing events join `groups`.
fn resolve(name: &str, catalog: &Catalog, groups: &mut Vec<EventGroup>) -> Result<Vec<Position>> {
    fn events(groups: &[EventGroup]) -> impl Iterator<Item = &Event> {
        groups.iter().flat_map(|group| &group.events)
    }
    let find = |groups: &[EventGroup], whole: bool, wanted: &dyn Fn(&Event) -> bool| {
        let positions = events(groups).zip(Layout::of(events(groups)).positions);
        let mut found = positions.filter(|(it, _)| wanted(it) && (!whole || it.whole.is_some()));
        let position = found.find_map(|(_, position)| position)?;
        Some(Position { twin: position.twin.filter(|_| !whole), ..position })
    };
    let is_called = |known: &String| known.eq_ignore_ascii_case(name);
    let by_name = find(groups, true, &|event| event.whole.as_ref().is_some_and(is_called))
        .or_else(|| find(groups, false, &|event| is_called(&event.name)));
    if let Some(position) = by_name {
        return Ok(vec![position]);
    }
    let parsed = catalog.parse(name)?;
    let (new, counts) = (events(&parsed).collect::<Vec<_>>(), Layout::of(events(&parsed)).counts);
    let find_all = |groups: &[EventGroup]| {
        let position = |twins: &Vec<usize>| {
            let first = new[twins[0]];
            let same = |known: &Event| known.attr == first.attr && known.filter == first.filter;
            find(groups, first.whole.is_some(), &same)
        };
        counts.iter().map(position).collect::<Option<Vec<_>>>()
    };
    if let Some(positions) = find_all(groups) {
        return Ok(positions);
    }
    let known = Layout::of(events(groups)).counts.len();
    groups.extend(parsed);
    Ok((known..known + counts.len()).map(|count| Position { count, twin: None }).collect())
}
