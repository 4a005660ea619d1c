//! Stops the kernel from swapping a thread's events with those of its short-lived children, which would skew samples.
//!
//! When a thread follows one with the same inherited events on a CPU, `perf_event_context_sched_out` swaps their
//! contexts, and with them the periods under way. Among threads that live on, that is fair and saves several
//! microseconds a switch. But a child that exits takes its parent's period along, and leaves it a new one. So a thread
//! gets a guard once its children have begun to exit: a disabled event of its own. With it, `context_equiv` no longer
//! takes the two contexts for clones.

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, SampleType, Tid};
use sampan_event::{Descriptor, Scope};

use crate::record::plan::dummy_event;

/// A thread is guarded after this many of its children have exited.
const EXITS: u32 = 2;
/// A guard would come too late for a thread that starts children when it is younger than this.
const YOUNG_NS: u64 = 50_000_000;
/// After this many children of young threads have exited, their older ancestor's whole family is guarded.
const EXITS_IN_FAMILY: u32 = 8;
/// A thread starts children in a loop once this many have exited.
const EXITS_IN_LOOP: u32 = 16;

#[derive(Default)]
struct Thread {
    /// 0 if it was there from the start.
    born: u64,
    creator: Option<Tid>,
    /// If its creator was young, the nearest ancestor that was not.
    old_ancestor: Option<Tid>,
    exits: u32,
    exits_in_family: u32,
    guards: Vec<Descriptor>,
}

#[derive(Default)]
pub(super) struct Guards {
    threads: FxHashMap<Tid, Thread>,
    /// An event for each of the kernel's contexts that has sampled ones. Before Linux 6.2, hardware has its own.
    attrs: Vec<Attr>,
}

impl Guards {
    pub(super) fn new(sampled: &[Attr]) -> Self {
        let has_period = |it: &&Attr| it.flags.contains(AttrFlags::FREQ) || it.sample_period > 1;
        let idle = Attr { flags: dummy_event().flags | AttrFlags::DISABLED, ..dummy_event() };
        let mut attrs = Vec::new();
        for attr in sampled.iter().filter(has_period) {
            let is_software = [Attr::TYPE_SOFTWARE, Attr::TYPE_TRACEPOINT, Attr::TYPE_BREAKPOINT];
            if is_software.contains(&attr.kind) {
                attrs.extend((!attrs.contains(&idle)).then_some(idle));
            } else if attrs.iter().all(|known| *known == idle) {
                let flags = attr.flags | AttrFlags::DISABLED;
                attrs.push(Attr { flags: flags - AttrFlags::PINNED, ..*attr });
            }
        }
        Self { threads: FxHashMap::default(), attrs }
    }

    pub(super) fn fork(&mut self, tid: Tid, creator: Tid, time: u64) {
        if self.attrs.is_empty() {
            return;
        }
        let parent = self.threads.entry(creator).or_default();
        let is_young = time.saturating_sub(parent.born) < YOUNG_NS;
        let old_ancestor = parent.old_ancestor.or(parent.creator).filter(|_| is_young);
        let child =
            Thread { born: time, creator: Some(creator), old_ancestor, ..Thread::default() };
        self.threads.insert(tid, child);
    }

    /// Gives the thread's creator, if that has now turned out to start children in a loop.
    pub(super) fn exit(&mut self, tid: Tid) -> Option<Tid> {
        let Thread { creator, old_ancestor, .. } = self.threads.remove(&tid)?;
        if let Some((tid, thread)) = creator.and_then(|it| Some((it, self.threads.get_mut(&it)?))) {
            thread.exits = thread.exits.saturating_add(1);
            // A context is a copy, and may be swapped, only if all of the parent's events were inherited.
            let attrs = self.attrs.iter().filter(|_| thread.exits == EXITS);
            thread.guards.extend(attrs.filter_map(|attr| open(attr, tid)));
        }
        if let Some((tid, thread)) =
            old_ancestor.and_then(|it| Some((it, self.threads.get_mut(&it)?)))
        {
            thread.exits_in_family = thread.exits_in_family.saturating_add(1);
            if thread.exits_in_family == EXITS_IN_FAMILY {
                thread.guards.extend(guard_family(&self.attrs, tid));
            }
        }
        creator.filter(|it| self.threads.get(it).is_some_and(|it| it.exits == EXITS_IN_LOOP))
    }
}

/// From Linux 6.12, no context is swapped that has an event with `inherit` and `PERF_SAMPLE_READ`. Earlier kernels
/// refuse that event, and then only the thread itself is guarded.
fn guard_family(attrs: &[Attr], tid: Tid) -> Vec<Descriptor> {
    let mut inherited = dummy_event();
    inherited.flags |= AttrFlags::DISABLED | AttrFlags::INHERIT;
    inherited.sample_type |= SampleType::READ;
    match open(&inherited, tid) {
        Some(guard) => vec![guard],
        None => attrs.iter().filter_map(|attr| open(attr, tid)).collect(),
    }
}

/// A thread that has exited meanwhile needs no guard.
fn open(attr: &Attr, tid: Tid) -> Option<Descriptor> {
    Descriptor::open(attr, Scope::Thread(tid, None), None).ok()
}
