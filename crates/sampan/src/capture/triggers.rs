//! The triggers: clock events on the threads that need a capture, whose every sample wakes the reader of its CPU.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, Pid, Sample, Task, Tid, Warning, warning};
use sampan_event::{Descriptor, Errno, Scope, cpus, procfs};

use super::preempt::{self, Outbox, Reader};
use super::targets::Targets;
use crate::clock::now;
use crate::lock::lock;

/// A process with more threads times CPUs gets the rest of its triggers as its threads turn out to be busy.
const MOST_OPENED_AT_ONCE: usize = 256;

pub(crate) type Enable = Box<dyn Fn(&Arc<Descriptor>) + Send>;

/// The trigger of one thread.
#[derive(Clone)]
struct Trigger {
    /// One for each CPU. They are an ancestor's if the thread inherited them, and none if they could not be opened.
    events: Arc<[Arc<Descriptor>]>,
    since: u64,
}

pub(super) struct Triggers {
    pub(super) attr: Attr,
    targets: Arc<Targets>,
    threads: FxHashMap<Tid, Trigger>,
    /// Started for the first trigger.
    readers: Option<Vec<Reader>>,
    outbox: Arc<Outbox>,
    /// Turns a new event on.
    pub(super) enable: Enable,
    pub(super) warning: Option<Warning>,
}

impl Triggers {
    /// `clock` gives the period, the privilege levels and whether new threads inherit a trigger.
    pub(super) fn new(clock: Attr, event: usize, targets: Arc<Targets>) -> Self {
        let (attr, outbox) = (preempt::trigger_attr(clock), Arc::new(Outbox::new(event)));
        Self {
            attr,
            targets,
            threads: FxHashMap::default(),
            readers: None,
            outbox,
            enable: Box::new(|event| _ = event.enable()),
            warning: None,
        }
    }

    pub(super) fn inherit(&mut self, fork: &Task) {
        if !fork.preexisting && self.attr.flags.contains(AttrFlags::INHERIT) {
            let time = fork.stamp.time.unwrap_or(0);
            let parent = self
                .threads
                .get(&fork.parent_tid)
                .filter(|it| it.since < time && !it.events.is_empty());
            match parent.cloned() {
                Some(trigger) => self.threads.insert(fork.tid, trigger),
                None => self.threads.remove(&fork.tid),
            };
        }
    }

    pub(super) fn cover_process(&mut self, pid: Pid) {
        let most = (MOST_OPENED_AT_ONCE / self.readers().len().max(1)).max(1);
        procfs::threads(pid).into_iter().flatten().take(most).for_each(|tid| _ = self.cover(tid));
    }

    /// Opens a trigger on a thread that has none, and gives the time from which it has one.
    pub(super) fn cover(&mut self, tid: Tid) -> Option<u64> {
        if !self.threads.contains_key(&tid) {
            let attr = self.attr;
            let open = |reader: &Reader| {
                let event = Descriptor::open(&attr, Scope::Thread(tid, Some(reader.cpu)), None)?;
                event.redirect_to(&reader.owner).map_err(|_| Errno::INVAL)?;
                Ok(Arc::new(event))
            };
            let is_ours = crate::own_threads::list().contains(&tid);
            let events = self
                .readers()
                .iter()
                .filter(|_| !is_ours)
                .map(open)
                .collect::<Result<Arc<[_]>, Errno>>();
            events.iter().flat_map(|events| &events[..]).for_each(&self.enable);
            if events.as_ref().is_err_and(|&errno| errno == Errno::MFILE) {
                let text = "Descriptors ran out, so some stacks have an unknown part; raise the hard limit (ulimit -Hn).";
                self.warning = Some(warning!(TruncatedStacks, "{text}"));
            }
            self.threads.insert(tid, Trigger { events: events.unwrap_or_default(), since: now() });
        }
        self.threads
            .get(&tid)
            .filter(|trigger| !trigger.events.is_empty())
            .map(|trigger| trigger.since)
    }

    pub(super) fn covers(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
    }

    pub(super) fn release(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    pub(super) fn take_samples(&mut self) -> Vec<Sample> {
        std::mem::take(&mut lock(&self.outbox.state).samples)
    }

    /// How many captures were missed, and how many were tried.
    pub(super) fn misses(&self) -> (u64, u64) {
        let state = lock(&self.outbox.state);
        (state.missed, state.tried)
    }

    fn readers(&mut self) -> &[Reader] {
        self.readers.get_or_insert_with(|| {
            let start =
                |cpu| Reader::start(cpu, self.attr, self.targets.clone(), self.outbox.clone());
            let started = cpus::online().into_iter().map(start).collect::<crate::Result<_>>();
            started.unwrap_or_else(|error| {
                self.warning =
                    Some(warning!(TruncatedStacks, "Some stacks have an unknown part: {error}."));
                Vec::new()
            })
        })
    }
}
