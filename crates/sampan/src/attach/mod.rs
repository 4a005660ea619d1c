//! Attaching to running processes so that every thread is counted exactly once.
//!
//! Each listed thread becomes a *root*: it gets events that its later threads inherit. A thread
//! that appears meanwhile, a *stranger*, may have inherited all of them, some or none, and the
//! kernel cannot be asked which. Usually there are no strangers. If there are, each root that has
//! run since is opened anew, which ends all its copies, between two *markers*: inherited events
//! that report when their thread gets a CPU. A stranger that shows the last marker has every event.
//! One that shows neither has none, and becomes a root. One that shows only the first has some, so
//! its root is opened anew once more.

pub(crate) mod notice;

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{AttrFlags, Pid, Tid};
use sampan_event::{Descriptor, cpus, procfs};

use self::notice::CpuInbox;
use crate::count::plan::CALLER;
use crate::{ErrorKind, Result};

/// After this, strangers are left with whatever they have inherited, and the user is told.
const PATIENCE: Duration = Duration::from_secs(10);
/// A thread that is starved or stuck for this long is taken not to be in the middle of a fork.
const FORK_PATIENCE: Duration = Duration::from_millis(500);
/// More time in the kernel than starting a thread takes.
const FORK_TIME: Duration = Duration::from_millis(30);
const POLL: Duration = Duration::from_millis(1);
const MARKER_RING: usize = 512 * 1024;
/// Opening a group can fail if the thread starts another in the middle.
const TRIES: usize = 32;

pub(crate) type Task = (Pid, Tid);

/// Opens a root. A thread that has exited gives `None`.
pub(crate) fn open_live<R>(
    (pid, tid): Task,
    open: &mut impl FnMut(Task) -> Result<R>,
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

/// The threads of `pids`. One that exits during a listing can hide another, so it takes two.
pub(crate) fn list(pids: &[Pid]) -> Vec<Task> {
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

/// What the scheduler says of a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pulse {
    /// Neither running nor in the kind of wait that a fork can be in.
    resting: bool,
    switches: u64,
}

impl Pulse {
    fn of((pid, tid): Task) -> Option<Self> {
        let status = procfs::read(&format!("/proc/{pid}/task/{tid}/status")).ok()?;
        let (state, switches) = procfs::state_and_switches(&String::from_utf8_lossy(&status))?;
        Some(Self { resting: !matches!(state, 'R' | 'D'), switches })
    }
}

struct Root<R> {
    task: Task,
    events: R,
    /// From before its events were opened.
    pulse: Option<Pulse>,
    markers: Vec<(Descriptor, u64)>,
}

impl<R> Root<R> {
    /// Whether a stranger may have inherited from it without a marker to show for it.
    fn is_suspect(&self) -> bool {
        let slept =
            || self.pulse.is_some_and(|it| it.resting) && self.pulse == Pulse::of(self.task);
        self.markers.is_empty() && !slept()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    First,
    Last,
}

/// The rings of the markers, and what has come through them.
#[derive(Default)]
struct Evidence {
    inboxes: Vec<CpuInbox>,
    /// The root and the kind of each marker that is open.
    markers: FxHashMap<u64, (Tid, Mark)>,
    /// The markers that each thread has shown.
    shown: FxHashMap<Tid, Vec<u64>>,
    lost: bool,
}

impl Evidence {
    fn mark(&mut self, tid: Tid, mark: Mark, opened: &mut Vec<(Descriptor, u64)>) -> Result<()> {
        let attr = notice::dummy(AttrFlags::INHERIT | AttrFlags::CONTEXT_SWITCH);
        for inbox in &self.inboxes {
            let (descriptor, id) = inbox.tap(&attr, tid)?;
            self.markers.insert(id, (tid, mark));
            opened.push((descriptor, id));
        }
        Ok(())
    }

    fn collect(&mut self) {
        for CpuInbox { inbox, .. } in &mut self.inboxes {
            let lost = inbox.drain(false, |notice| {
                let shown = self.shown.entry(notice.tid).or_default();
                if !shown.contains(&notice.source) {
                    shown.push(notice.source);
                }
            });
            self.lost |= lost > 0;
        }
    }

    /// The root that a thread inherited from, and the later of the markers that it has shown.
    fn of(&self, tid: Tid) -> Option<(Tid, Mark)> {
        let shown = self.shown.get(&tid)?.iter().filter_map(|id| self.markers.get(id));
        shown.copied().max_by_key(|&(_, mark)| mark)
    }
}

struct Attacher<R, F> {
    open: F,
    roots: Vec<Root<R>>,
    /// Roots, and threads that need not or cannot be.
    known: FxHashSet<Tid>,
    evidence: Evidence,
}

/// Gives what `open` made for each root, and whether every thread is known to be covered once.
///
/// The threads in `ours` are left out.
pub(crate) fn attach<R>(
    pids: &[Pid],
    ours: &[Tid],
    open: impl FnMut(Task) -> Result<R>,
) -> Result<(Vec<R>, bool)> {
    let (known, evidence) = (ours.iter().copied().collect(), Evidence::default());
    let mut attacher = Attacher { open, roots: Vec::new(), known, evidence };
    let certain = attacher.run(pids)?;
    Ok((attacher.roots.into_iter().map(|root| root.events).collect(), certain))
}

impl<R, F: FnMut(Task) -> Result<R>> Attacher<R, F> {
    fn run(&mut self, pids: &[Pid]) -> Result<bool> {
        let mut fresh = self.strangers(pids);
        let mut deadline = None;
        loop {
            for &task in &fresh {
                self.add(task)?;
            }
            // A fork that began before the events were opened shows up in no list until it ends.
            self.await_forks(&fresh);
            let strangers = self.strangers(pids);
            if strangers.is_empty() {
                return Ok(true);
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
            if Instant::now() > deadline || !self.open_inboxes() {
                return Ok(false);
            }
            fresh = self.remove(Root::is_suspect);
            if !fresh.is_empty() {
                continue;
            }
            self.await_evidence(&strangers, deadline);
            let shows = |&(_, tid): &Task| self.evidence.of(tid);
            let mut rest = strangers;
            rest.retain(|task| shows(task).is_none_or(|(_, mark)| mark == Mark::First));
            if rest.is_empty() {
                return Ok(true);
            }
            let torn: FxHashSet<Tid> =
                rest.iter().filter_map(shows).map(|(root, _)| root).collect();
            // After a loss, showing no marker proves nothing.
            let lost = std::mem::take(&mut self.evidence.lost);
            fresh = self
                .remove(|root| torn.contains(&root.task.1) || (lost && !root.markers.is_empty()));
            // The newest threads are the likeliest to be alive still, and to start more.
            fresh.extend(rest.into_iter().rev());
        }
    }

    fn strangers(&self, pids: &[Pid]) -> Vec<Task> {
        list(pids).into_iter().filter(|(_, tid)| !self.known.contains(tid)).collect()
    }

    /// Says whether markers can be used.
    fn open_inboxes(&mut self) -> bool {
        if self.evidence.inboxes.is_empty() {
            let open = |cpu| CpuInbox::open(CALLER, cpu, MARKER_RING);
            let inboxes: Result<_> = cpus::online().into_iter().map(open).collect();
            self.evidence.inboxes = inboxes.unwrap_or_default();
        }
        !self.evidence.inboxes.is_empty()
    }

    fn add(&mut self, task: Task) -> Result<()> {
        self.known.insert(task.1);
        let (pulse, evidence, open) = (Pulse::of(task), &mut self.evidence, &mut self.open);
        let root = open_live(task, &mut |task| {
            let mut markers = Vec::new();
            let opened = evidence.mark(task.1, Mark::First, &mut markers).and_then(|()| {
                let events = open(task)?;
                evidence.mark(task.1, Mark::Last, &mut markers).map(|()| events)
            });
            if opened.is_err() {
                markers.iter().for_each(|(_, id)| _ = evidence.markers.remove(id));
            }
            Ok(Root { task, events: opened?, pulse, markers })
        })?;
        self.roots.extend(root);
        self.evidence.collect();
        Ok(())
    }

    /// Closes the chosen roots, and with them all that was inherited from them.
    fn remove(&mut self, chosen: impl Fn(&Root<R>) -> bool) -> Vec<Task> {
        let forget = |root: Root<R>| {
            root.markers.iter().for_each(|(_, id)| _ = self.evidence.markers.remove(id));
            root.task
        };
        self.roots.extract_if(.., |root| chosen(root)).map(forget).collect()
    }

    /// Waits until each thread has been seen outside a fork, or has had time to finish one.
    fn await_forks(&mut self, tasks: &[Task]) {
        let caller = sampan_event::thread::current();
        let busy = |(pid, tid): Task| {
            procfs::thread_stat(pid, tid)
                .filter(|stat| tid != caller && matches!(stat.state, 'R' | 'D'))
        };
        let mut waiting: Vec<_> =
            tasks.iter().filter_map(|&task| Some((task, busy(task)?))).collect();
        let start = Instant::now();
        while !waiting.is_empty() && start.elapsed() < FORK_PATIENCE {
            self.pause();
            waiting.retain(|(task, then)| {
                busy(*task).is_some_and(|now| {
                    now.user_time == then.user_time
                        && now.system_time < then.system_time + FORK_TIME
                })
            });
        }
    }

    /// Waits until each stranger has had a CPU, and so has shown whatever markers it has.
    fn await_evidence(&mut self, strangers: &[Task], deadline: Instant) {
        let has_run = |(pid, tid): Task| {
            let used_time = |stat: procfs::TaskStat| !(stat.user_time + stat.system_time).is_zero();
            Pulse::of((pid, tid)).is_none_or(|pulse| pulse.switches > 0)
                || procfs::thread_stat(pid, tid).is_none_or(used_time)
        };
        let mut waiting = strangers.to_vec();
        self.evidence.collect();
        loop {
            waiting.retain(|&task| self.evidence.of(task.1).is_none() && !has_run(task));
            if waiting.is_empty() || Instant::now() > deadline {
                return self.evidence.collect();
            }
            self.pause();
        }
    }

    fn pause(&mut self) {
        std::thread::sleep(POLL);
        self.evidence.collect();
    }
}
