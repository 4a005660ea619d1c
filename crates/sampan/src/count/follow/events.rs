//! Opens each root's inherited counters and trackers, and the rings for their records, within the limits on locked
//! memory and descriptors.
//!
//! The kernel writes to a ring without a lock, so only one CPU may do so at a time. That decides who shares one:
//!
//! - A *tracker* is a dummy event for `PERF_RECORD_FORK`, `COMM` and `EXIT`. It writes on its own CPU, as the
//!   fallback's samples and switches do, so one ring for each CPU serves all roots.
//! - `PERF_RECORD_READ` is written on whichever CPU the thread exits, under the `child_mutex` of the root's event, so
//!   only a ring for each descriptor is safe. The oldest roots get those. The others share sets of small rings (see
//!   `ring_sets`), where a collision shows as lost records.
//!
//! Counters are opened on each CPU: only those can share a ring, and new kernels give no ring to an inherited event
//! with `cpu == -1`. Where the kernel does, a root with its own rings uses that, since a thread then inherits fewer
//! events.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, Cpu, SampleType, Tid, Warning, warning};
use sampan_event::names::Source;
use sampan_event::{Descriptor, Scope, SidebandKind, SidebandRecord, cpus, limits, procfs};

use super::ring_sets::RingSets;
use crate::Result;
use crate::attach::TaskId;
use crate::attach::sideband::{self, CpuSideband, SidebandRing};
use crate::count::counter_set::{CounterSet, EnableWhen, OpenOptions};
use crate::count::plan::{CountPlan, PlannedGroup};

/// A ring of this size holds the final counts of 4,000 threads that exit at once.
const OWN_RING: usize = 256 * 1024;
const SMALLEST_RING: usize = 16 * 1024;
/// The watcher drains every ring each time it wakes, so their number is bounded.
const MOST_SHARED_RINGS: usize = 1024;
/// Sets of shared rings for the threads that may become roots while we attach.
const SPARE_SETS: usize = 16;
const LARGEST_RING: usize = 1024 * 1024;
/// Holds 100,000 samples.
const LARGEST_FALLBACK_RING: usize = 4 * 1024 * 1024;
/// The locked memory to use where no limit applies: this much for each CPU, and `MEMORY_BESIDES`.
const MEMORY_FOR_EACH_CPU: u64 = 1 << 20;
const MEMORY_BESIDES: u64 = 48 << 20;
/// Descriptors left for the rest of the process.
const SPARE_DESCRIPTORS: u64 = 128;

/// The events of a root: a thread that existed when we attached.
#[derive(Default)]
pub(super) struct RootEvents {
    pub task: TaskId,
    pub name: std::ffi::OsString,
    /// The counters that its descendants inherit: one set, or one for each CPU.
    pub sets: Vec<CounterSet>,
    /// The same events without `attr.inherit`, for the root's own count.
    pub own_set: Option<CounterSet>,
    /// The `PERF_SAMPLE_IDENTIFIER` of each tracker and counter, with a counter's slot.
    pub ids: Vec<(u64, Option<usize>)>,
    /// The rings for its descendants' final counts, unless it shares some.
    pub rings: Vec<SidebandRing>,
    /// One for each CPU, or none if descriptors ran short. Then its descendants' counts stay a part of its own.
    pub trackers: Vec<Descriptor>,
    /// Events that keep the kernel from swapping its context with a child's. See [`tracker`].
    guards: Vec<Descriptor>,
    _share: Arc<()>,
}

impl RootEvents {
    /// Sends the records of the counter for `slot` to the ring on `owner`, and warnings their id.
    fn connect(&mut self, counter: &Descriptor, owner: &Descriptor, slot: usize) -> Result<()> {
        sideband::connect(counter, owner).map(|id| self.ids.push((id, Some(slot))))
    }
}

/// The warning for the roots that have no trackers.
pub(super) fn untracked_warning(roots: &[RootEvents]) -> Option<Warning> {
    let untracked = roots.iter().filter(|root| root.trackers.is_empty()).count();
    (untracked > 0).then(|| {
        warning!(
            Inexact,
            "the counts of {untracked} threads include the threads that they start, for want of \
             descriptors; raise the hard limit (ulimit -Hn)"
        )
    })
}

#[derive(Default)]
pub(super) struct FollowEvents {
    pub plan: Arc<CountPlan>,
    pub options: OpenOptions,
    pub live_threads: bool,
    /// Whether the kernel writes no final counts, so that samples and context switches are added up instead.
    pub uses_fallback: bool,
    watcher: Tid,
    tracker: Attr,
    /// Where the trackers write.
    task_rings: Vec<CpuSideband>,
    /// Where samples and switches go if there are no final counts: one for each CPU.
    fallback_rings: Vec<CpuSideband>,
    /// The rings that roots share, by event, CPU and set.
    shared: FxHashMap<(usize, Cpu, usize), CpuSideband>,
    ring_sets: RingSets,
    shared_size: usize,
    own_size: usize,
    /// Whether an inherited event with `cpu == -1` can be given a ring.
    any_cpu: bool,
    /// How many roots may have rings of their own, and how many more may be tracked at all.
    with_own_rings: RootQuota,
    with_shared_rings: RootQuota,
    /// The records that have been drained but not applied, and the losses since the last were.
    pub pending: Vec<SidebandRecord>,
    pub lost: u64,
    pub lost_fallback: u64,
}

/// A limit on a number of roots. Each holds a clone of the `Arc`, so that closing it gives its share back.
#[derive(Default)]
struct RootQuota(Arc<()>, usize);

impl RootQuota {
    fn take(&self) -> Option<Arc<()>> {
        (Arc::strong_count(&self.0) <= self.1).then(|| self.0.clone())
    }
}

impl FollowEvents {
    pub fn new(
        plan: Arc<CountPlan>,
        options: OpenOptions,
        live_threads: bool,
        uses_fallback: bool,
        watcher: Tid,
        threads: usize,
    ) -> Result<Self> {
        let cpus = cpus::online();
        let wanted = MEMORY_BESIDES + MEMORY_FOR_EACH_CPU * cpus.len() as u64;
        // Of the locked memory, the trackers' rings and the roots' own get a quarter each, and shared rings three
        // eighths.
        let quarter = limits::ring_allowance(cpus.len()).unwrap_or(wanted).min(wanted) as usize / 4;
        let size = |rings: usize| 1 << (quarter / rings.max(1)).clamp(1, LARGEST_RING).ilog2();
        let events = plan.groups.iter().map(|group| group.events.len()).sum::<usize>().max(1);
        let has_residency = plan.groups.iter().any(|group| group.is_residency);
        let any_cpu = !uses_fallback && !has_residency && allows_ring_for_all_cpus(watcher);
        let counters = if any_cpu { events } else { events * cpus.len() };
        let own_size = size(counters * threads).max(OWN_RING).min(size(counters.div_ceil(2)));
        let open = |&cpu| CpuSideband::open(watcher, cpu, size(cpus.len()), 1, false);
        let task_rings = cpus.iter().map(open).collect::<Result<Vec<_>>>()?;
        // The fallback's rings get the five eighths that own and shared rings would have had.
        let fallback_size =
            1 << (quarter * 5 / 2 / cpus.len().max(1)).clamp(1, LARGEST_FALLBACK_RING).ilog2();
        let open =
            |&cpu| CpuSideband::open(watcher, cpu, fallback_size, fallback_size as u32 / 16, false);
        let fallback_rings =
            cpus.iter().filter(|_| uses_fallback).map(open).collect::<Result<Vec<_>>>()?;

        let own_roots = (quarter / (own_size * counters)).max(1);
        let least = threads * events + own_roots.min(threads) * (cpus.len() + counters + 2);
        let rings = cpus.len() * (events + 1);
        let room = descriptors_left().saturating_sub(least);
        let (per_set, memory, page) =
            (events * cpus.len(), quarter / 2 * 3, rustix::param::page_size());
        let most = (memory / (SMALLEST_RING + page)).min(MOST_SHARED_RINGS).min(room / 8) / per_set;
        let sets = (threads.saturating_sub(own_roots) + SPARE_SETS).min(most).max(1);
        let shared_size = (memory / (sets * per_set)).saturating_sub(page).clamp(1, LARGEST_RING);
        let room = room.saturating_sub(sets * per_set + cpus.len());
        let tracker = tracker(watcher);
        let guards = if tracker.sample_type.contains(SampleType::READ) { 0 } else { 2 };
        // With the fallback, a root has counters of its own and no guards.
        let extra = if uses_fallback { events } else { guards };
        Ok(Self {
            tracker,
            any_cpu,
            ring_sets: RingSets::new(sets),
            shared_size: 1 << shared_size.ilog2(),
            own_size,
            with_own_rings: RootQuota(Arc::default(), own_roots),
            with_shared_rings: RootQuota(Arc::default(), room / (rings + extra - events)),
            plan,
            options,
            live_threads,
            uses_fallback,
            watcher,
            task_rings,
            fallback_rings,
            ..Self::default()
        })
    }

    /// The descriptors that give `POLLIN` at each fork, rename or exit, or when a fallback ring is a sixteenth full.
    /// Final counts come right after a `PERF_RECORD_EXIT`, so their rings need no polling.
    pub fn poll_descriptors(&self) -> impl Iterator<Item = &Descriptor> {
        self.task_rings.iter().chain(&self.fallback_rings).map(|ring| &ring.owner)
    }

    /// Empties the rings that belong to no root.
    pub fn drain(&mut self) {
        let mut keep = |record| self.pending.push(record);
        for CpuSideband { ring, .. } in &mut self.task_rings {
            self.lost += ring.drain(&mut keep);
        }
        for (&(_, _, ring_set), CpuSideband { ring, .. }) in &mut self.shared {
            self.lost += ring.drain(|record| {
                self.ring_sets.note_use(ring_set);
                keep(record);
            });
        }
        let first = self.pending.len();
        for CpuSideband { ring, .. } in &mut self.fallback_rings {
            self.lost_fallback += ring.drain(|record| {
                // Merge a thread's consecutive samples, to keep `pending` short.
                if let Some(last) = self.pending[first..].last_mut()
                    && (last.id, last.tid) == (record.id, record.tid)
                    && let SidebandKind::Sample { period } = &mut last.kind
                    && let SidebandKind::Sample { period: more } = record.kind
                {
                    *period = period.wrapping_add(more);
                } else {
                    self.pending.push(record);
                }
            });
        }
    }

    pub fn open(&mut self, task: TaskId) -> Result<RootEvents> {
        let own = self.with_own_rings.take();
        let has_own_rings = own.is_some();
        let share = own.or_else(|| self.with_shared_rings.take());
        let is_followed = share.is_some();
        let mut root =
            RootEvents { task, _share: share.unwrap_or_default(), ..RootEvents::default() };
        if is_followed {
            self.track(&mut root)?;
            if self.uses_fallback {
                self.count_with_fallback(&mut root)?;
            } else if has_own_rings && self.any_cpu {
                self.count_on_any_cpu(&mut root)?;
            } else {
                self.count_on_each_cpu(&mut root, has_own_rings)?;
            }
            root.sets.iter().try_for_each(|set| set.begin(self.options.start))?;
        } else {
            let scope = Scope::Thread(task.1, None);
            root.sets.push(CounterSet::open(&self.plan, scope, self.options)?);
        }
        root.sets.iter_mut().try_for_each(CounterSet::check)?;
        // Without counters of its own, a root has what its descendants leave of the sum. Hardware counters are too
        // scarce to take twice.
        let in_software = |group: &PlannedGroup| self.plan.in_software(&group.events);
        if (is_followed && self.uses_fallback)
            || (has_own_rings && self.live_threads && self.plan.groups.iter().all(in_software))
        {
            root.own_set = self.open_own_set(task.1, self.options.start, in_software);
        }
        // The name is read last, since from here on PERF_RECORD_COMM reports any change.
        root.name = procfs::thread_stat(task.0, task.1).map(|stat| stat.name).unwrap_or_default();
        self.drain();
        Ok(root)
    }

    /// Opens the chosen groups on one thread, without `attr.inherit`, as far as the PMU and descriptors allow.
    pub fn open_own_set(
        &self,
        tid: Tid,
        start: EnableWhen,
        chosen: impl Fn(&PlannedGroup) -> bool,
    ) -> Option<CounterSet> {
        let options = OpenOptions { start, ..OpenOptions::default() };
        CounterSet::open_possible(&self.plan, Scope::Thread(tid, None), options, chosen)
    }

    fn track(&self, root: &mut RootEvents) -> Result<()> {
        let scope = Scope::Thread(root.task.1, None);
        if !self.uses_fallback && !self.tracker.sample_type.contains(SampleType::READ) {
            // If the root has an event without attr.inherit, a child's context is no clone of its own, and is never
            // swapped with it. Before Linux 6.2 hardware events have a separate context, which needs a second guard.
            let in_core = self.plan.groups.iter().find(|it| !self.plan.in_software(&it.events));
            for group in std::iter::once(None).chain(in_core.map(Some)) {
                root.guards.push(sideband::open(&self.context_peer(group), scope)?);
            }
        }
        for ring in &self.task_rings {
            let (descriptor, id) = ring.open_writer(&self.tracker, root.task.1)?;
            root.trackers.push(descriptor);
            root.ids.push((id, None));
        }
        Ok(())
    }

    /// A disabled event in the same `perf_event_context` as `group`: the hardware one, or else the software one.
    fn context_peer(&self, group: Option<&PlannedGroup>) -> Attr {
        let members = group.iter().flat_map(|group| &group.events);
        let mut events = members.map(|&event| &self.plan.events[event]);
        let mut attr = sideband::dummy(AttrFlags::DISABLED);
        if let Some(event) = events.find(|event| event.source == Source::Core) {
            attr = Attr { flags: event.attr.flags | AttrFlags::DISABLED, ..event.attr };
            sideband::add_sample_id(&mut attr);
        }
        attr
    }

    fn open_set(&self, scope: Scope<'_>) -> Result<CounterSet> {
        let report =
            if self.uses_fallback { AttrFlags::CONTEXT_SWITCH } else { AttrFlags::INHERIT_STAT };
        let options = OpenOptions { flags: self.options.flags | report, ..self.options };
        CounterSet::open_groups(&self.plan, scope, options, |group| group.belongs_at(scope))
    }

    fn count_with_fallback(&self, root: &mut RootEvents) -> Result<()> {
        for CpuSideband { cpu, owner, .. } in &self.fallback_rings {
            let set = self.open_set(Scope::Thread(root.task.1, Some(*cpu)))?;
            for (event, descriptor) in set.descriptors() {
                root.connect(descriptor, owner, self.plan.layout.slots[event])?;
            }
            root.sets.push(set);
        }
        Ok(())
    }

    fn count_on_any_cpu(&self, root: &mut RootEvents) -> Result<()> {
        let scope = Scope::Thread(root.task.1, None);
        let set = self.open_set(scope)?;
        for (event, descriptor) in set.descriptors() {
            // mmap() refuses an inherited event with cpu == -1, but PERF_EVENT_IOC_SET_OUTPUT can send it to the ring
            // of one that is not inherited. The mapping keeps that one open.
            let group = self.plan.groups.iter().find(|group| group.events.contains(&event));
            let owner = sideband::open(&self.context_peer(group), scope)?;
            let grouped = leads_group(&self.plan, event);
            root.rings.push(SidebandRing::map(&owner, self.own_size, grouped)?);
            root.connect(descriptor, &owner, self.plan.layout.slots[event])?;
        }
        root.sets.push(set);
        Ok(())
    }

    fn count_on_each_cpu(&mut self, root: &mut RootEvents, has_own_rings: bool) -> Result<()> {
        let ring_set = (!has_own_rings).then(|| self.ring_sets.take());
        for cpu in self.task_rings.iter().map(|ring| ring.cpu) {
            let set = self.open_set(Scope::Thread(root.task.1, Some(cpu)))?;
            for (event, descriptor) in set.descriptors() {
                let grouped = leads_group(&self.plan, event);
                let open = || CpuSideband::open(self.watcher, cpu, self.shared_size, 1, grouped);
                let owner = match ring_set.map(|it| self.shared.entry((event, cpu, it))) {
                    Some(Entry::Occupied(known)) => &known.into_mut().owner,
                    Some(Entry::Vacant(new)) => &new.insert(open()?).owner,
                    None => {
                        root.rings.push(SidebandRing::map(descriptor, self.own_size, grouped)?);
                        descriptor
                    }
                };
                root.connect(descriptor, owner, self.plan.layout.slots[event])?;
            }
            root.sets.push(set);
        }
        Ok(())
    }
}

fn allows_ring_for_all_cpus(tid: Tid) -> bool {
    let open = |flags| sideband::open(&sideband::dummy(flags), Scope::Thread(tid, None));
    let connect = || {
        let owner = open(AttrFlags::DISABLED)?;
        let _ring = SidebandRing::map(&owner, 1, false)?;
        sideband::connect(&open(AttrFlags::DISABLED | AttrFlags::INHERIT)?, &owner)
    };
    connect().is_ok()
}

fn leads_group(plan: &CountPlan, event: usize) -> bool {
    plan.groups.iter().any(|group| group.events.len() > 1 && group.events[0] == event)
}

/// The event that writes `PERF_RECORD_FORK`, `COMM` and `EXIT`.
///
/// On a switch between threads that inherited the same events, `perf_event_context_sched_out` swaps their contexts,
/// which can credit counts to the wrong thread. Since Linux 6.12, an inherited event may have `PERF_SAMPLE_READ`, which
/// turns that off.
fn tracker(tid: Tid) -> Attr {
    let plain = sideband::dummy(
        AttrFlags::INHERIT | AttrFlags::TASK | AttrFlags::COMM | AttrFlags::COMM_EXEC,
    );
    let unswappable = Attr { sample_type: plain.sample_type | SampleType::READ, ..plain };
    if Descriptor::open(&unswappable, Scope::Thread(tid, None), None).is_ok() {
        unswappable
    } else {
        plain
    }
}

fn descriptors_left() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let used = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    let left = limit.unwrap_or(u64::MAX).saturating_sub(used + SPARE_DESCRIPTORS);
    left.try_into().unwrap_or(usize::MAX)
}
