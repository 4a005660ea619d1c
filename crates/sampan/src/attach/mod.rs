//! Attaches to running processes so that every thread is counted exactly once.
//!
//! Each thread in /proc/PID/task becomes a *root*: it gets events with `attr.inherit`, which `clone()` copies to the
//! threads that it starts later. A thread that starts while its parent's events are being opened may have inherited all
//! of them, some or none, and the kernel cannot be asked which.
//!
//! Usually a second listing finds no new thread. Otherwise the events of each root that has run since are closed, which
//! also ends their inherited copies, and reopened between two *markers*: inherited dummy events that write
//! `PERF_RECORD_SWITCH`. Once a new thread has run, its records tell what it inherited:
//!
//! - The marker opened after the events: it has all of them.
//! - No marker: it has none, and becomes a root itself.
//! - Only the marker opened before them: it has some, so its root is reopened once more.

pub(crate) mod sideband;

use std::any::Any;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{AttrFlags, Pid, Tid};
use sampan_event::thread::CALLER;
use sampan_event::{Descriptor, cpus, procfs};

use self::sideband::CpuSideband;
use crate::{ErrorKind, Result};

/// After this, new threads are left with whatever they have inherited, and the user is told.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(10);
/// A thread that is starved or stuck for this long is assumed not to be inside `clone()`.
const FORK_TIMEOUT: Duration = Duration::from_millis(500);
/// More system time than one `clone()` takes.
const FORK_TIME: Duration = Duration::from_millis(30);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MARKER_RING: usize = 512 * 1024;
/// `perf_event_open` can refuse a group's member if the thread starts another after the leader was opened.
const TRIES: usize = 32;

pub(crate) type TaskId = (Pid, Tid);

/// Calls `open` for a thread, and retries it. Gives `None` if the thread has exited.
pub(crate) fn open_live<R>(
    (pid, tid): TaskId,
    open: &mut impl FnMut(TaskId) -> Result<R>,
) -> Result<Option<R>> {
    let mut tries = 1;
    loop {
        match open((pid, tid)) {
            Ok(root) => return Ok(Some(root)),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(_) if procfs::thread_stat(pid, tid).is_none_or(|stat| stat.state == 'Z') => {
                return Ok(None);
            }
            Err(error) if tries == TRIES => return Err(error),
            Err(_) => tries += 1,
        }
    }
}

/// The threads of `pids`. /proc/PID/task is read twice, since a thread that exits meanwhile can hide another.
pub(crate) fn list_threads(pids: &[Pid]) -> Vec<TaskId> {
    let mut seen = FxHashSet::default();
    let threads = |&pid: &Pid| {
        [(); 2]
            .into_iter()
            .flat_map(move |()| procfs::threads(pid))
            .flatten()
            .map(move |tid| (pid, tid))
    };
    pids.iter().flat_map(threads).filter(|&task| seen.insert(task)).collect()
}

/// A thread's state and number of context switches, from its `status` in /proc.
#[derive(Clone, Copy, PartialEq, Eq)]
struct SchedState {
    /// The state is neither R nor D, so the thread cannot be inside `clone()`.
    asleep: bool,
    switches: u64,
}

impl SchedState {
    fn of((pid, tid): TaskId) -> Option<Self> {
        let status = procfs::read(&format!("/proc/{pid}/task/{tid}/status")).ok()?;
        let (state, switches) = procfs::state_and_switches(&String::from_utf8_lossy(&status))?;
        Some(Self { asleep: !matches!(state, 'R' | 'D'), switches })
    }
}

struct AttachedRoot {
    task: TaskId,
    /// What the caller's `open` returned. Its type is erased, so that the attacher is compiled only once.
    events: Box<dyn Any>,
    /// Read before its events were opened.
    sched: Option<SchedState>,
    markers: Vec<(Descriptor, u64)>,
}

impl AttachedRoot {
    /// Whether it has no markers and may have run, so that a new thread may have inherited its events unseen.
    fn ran_unmarked(&self) -> bool {
        let slept =
            || self.sched.is_some_and(|it| it.asleep) && self.sched == SchedState::of(self.task);
        self.markers.is_empty() && !slept()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Marker {
    Before,
    After,
}

/// The markers' rings, and which markers have written `PERF_RECORD_SWITCH` for which thread.
#[derive(Default)]
struct MarkerLog {
    rings: Vec<CpuSideband>,
    /// By `PERF_SAMPLE_IDENTIFIER`: the root and the kind of each marker that is open.
    markers: FxHashMap<u64, (Tid, Marker)>,
    /// The ids of the markers that have written a record for each thread.
    shown: FxHashMap<Tid, Vec<u64>>,
    lost: bool,
}

impl MarkerLog {
    fn mark(&mut self, tid: Tid, mark: Marker, opened: &mut Vec<(Descriptor, u64)>) -> Result<()> {
        let attr = sideband::dummy(AttrFlags::INHERIT | AttrFlags::CONTEXT_SWITCH);
        for ring in &self.rings {
            let (descriptor, id) = ring.open_writer(&attr, tid)?;
            self.markers.insert(id, (tid, mark));
            opened.push((descriptor, id));
        }
        Ok(())
    }

    fn collect(&mut self) {
        for CpuSideband { ring, .. } in &mut self.rings {
            let lost = ring.drain(|record| {
                let shown = self.shown.entry(record.tid).or_default();
                if !shown.contains(&record.id) {
                    shown.push(record.id);
                }
            });
            self.lost |= lost > 0;
        }
    }

    /// The root that a thread inherited from, and the later of the markers that it has shown.
    fn of(&self, tid: Tid) -> Option<(Tid, Marker)> {
        let shown = self.shown.get(&tid)?.iter().filter_map(|id| self.markers.get(id));
        shown.copied().max_by_key(|&(_, mark)| mark)
    }
}

struct Attacher<'a> {
    open: &'a mut dyn FnMut(TaskId) -> Result<Box<dyn Any>>,
    roots: Vec<AttachedRoot>,
    /// The roots, sampan's own threads, and the threads that exited before they could be attached.
    known: FxHashSet<Tid>,
    log: MarkerLog,
}

/// Calls `open` for each root, leaving out the threads in `ours`. Gives its results, and whether every thread is known
/// to be covered exactly once.
pub(crate) fn attach<R: 'static>(
    pids: &[Pid],
    ours: &[Tid],
    mut open: impl FnMut(TaskId) -> Result<R>,
) -> Result<(Vec<R>, bool)> {
    let (known, log) = (ours.iter().copied().collect(), MarkerLog::default());
    let open = &mut |task| Ok(Box::new(open(task)?) as Box<dyn Any>);
    let mut attacher = Attacher { open, roots: Vec::new(), known, log };
    let certain = attacher.run(pids)?;
    let events = |root: AttachedRoot| *root.events.downcast().expect("`open` returned an R");
    Ok((attacher.roots.into_iter().map(events).collect(), certain))
}

impl Attacher<'_> {
    fn run(&mut self, pids: &[Pid]) -> Result<bool> {
        let mut fresh = self.new_threads(pids);
        let mut deadline = None;
        loop {
            for &task in &fresh {
                self.add(task)?;
            }
            // A clone() that began before the events were opened lists its child in /proc only when it ends.
            self.await_forks(&fresh);
            let new_threads = self.new_threads(pids);
            if new_threads.is_empty() {
                return Ok(true);
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + ATTACH_TIMEOUT);
            if Instant::now() > deadline || !self.open_rings() {
                return Ok(false);
            }
            fresh = self.remove(AttachedRoot::ran_unmarked);
            if !fresh.is_empty() {
                continue;
            }
            self.await_markers(&new_threads, deadline);
            let shows = |&(_, tid): &TaskId| self.log.of(tid);
            let mut rest = new_threads;
            rest.retain(|task| shows(task).is_none_or(|(_, mark)| mark == Marker::Before));
            if rest.is_empty() {
                return Ok(true);
            }
            let partly_inherited: FxHashSet<Tid> =
                rest.iter().filter_map(shows).map(|(root, _)| root).collect();
            // After PERF_RECORD_LOST, a thread without a marker's record may still have the marker.
            let lost = std::mem::take(&mut self.log.lost);
            fresh = self.remove(|root| {
                partly_inherited.contains(&root.task.1) || (lost && !root.markers.is_empty())
            });
            // The newest threads are the likeliest to be alive still, and to start more.
            fresh.extend(rest.into_iter().rev());
        }
    }

    fn new_threads(&self, pids: &[Pid]) -> Vec<TaskId> {
        list_threads(pids).into_iter().filter(|(_, tid)| !self.known.contains(tid)).collect()
    }

    /// Opens the markers' rings, once. Says whether they are there.
    fn open_rings(&mut self) -> bool {
        if self.log.rings.is_empty() {
            let open = |cpu| CpuSideband::open(CALLER, cpu, MARKER_RING, 1, false);
            let rings: Result<_> = cpus::online().into_iter().map(open).collect();
            self.log.rings = rings.unwrap_or_default();
        }
        !self.log.rings.is_empty()
    }

    fn add(&mut self, task: TaskId) -> Result<()> {
        self.known.insert(task.1);
        let (sched, log, open) = (SchedState::of(task), &mut self.log, &mut self.open);
        let root = open_live(task, &mut |task| {
            let mut markers = Vec::new();
            let opened = log.mark(task.1, Marker::Before, &mut markers).and_then(|()| {
                let events = open(task)?;
                log.mark(task.1, Marker::After, &mut markers).map(|()| events)
            });
            if opened.is_err() {
                markers.iter().for_each(|(_, id)| _ = log.markers.remove(id));
            }
            Ok(AttachedRoot { task, events: opened?, sched, markers })
        })?;
        self.roots.extend(root);
        self.log.collect();
        Ok(())
    }

    /// Closes the chosen roots' events, and with them all inherited copies. Gives those threads.
    fn remove(&mut self, chosen: impl Fn(&AttachedRoot) -> bool) -> Vec<TaskId> {
        let forget = |root: AttachedRoot| {
            root.markers.iter().for_each(|(_, id)| _ = self.log.markers.remove(id));
            root.task
        };
        self.roots.extract_if(.., |root| chosen(root)).map(forget).collect()
    }

    /// Waits until each thread has been seen outside `clone()`, or has had the time to finish one.
    fn await_forks(&mut self, tasks: &[TaskId]) {
        let caller = sampan_event::thread::current();
        let busy = |(pid, tid): TaskId| {
            procfs::thread_stat(pid, tid)
                .filter(|stat| tid != caller && matches!(stat.state, 'R' | 'D'))
        };
        let mut waiting: Vec<_> =
            tasks.iter().filter_map(|&task| Some((task, busy(task)?))).collect();
        let start = Instant::now();
        while !waiting.is_empty() && start.elapsed() < FORK_TIMEOUT {
            self.pause();
            waiting.retain(|(task, then)| {
                busy(*task).is_some_and(|now| {
                    now.user_time == then.user_time
                        && now.system_time < then.system_time + FORK_TIME
                })
            });
        }
    }

    /// Waits until each new thread has run, and so has written a record for each marker that it has.
    fn await_markers(&mut self, new_threads: &[TaskId], deadline: Instant) {
        let has_run = |(pid, tid): TaskId| {
            let used_time = |stat: procfs::TaskStat| !(stat.user_time + stat.system_time).is_zero();
            SchedState::of((pid, tid)).is_none_or(|sched| sched.switches > 0)
                || procfs::thread_stat(pid, tid).is_none_or(used_time)
        };
        let mut waiting = new_threads.to_vec();
        self.log.collect();
        loop {
            waiting.retain(|&task| self.log.of(task.1).is_none() && !has_run(task));
            if waiting.is_empty() || Instant::now() > deadline {
                return self.log.collect();
            }
            self.pause();
        }
    }

    fn pause(&mut self) {
        std::thread::sleep(POLL_INTERVAL);
        self.log.collect();
    }
}
