//! The events and rings through which the kernel tells of the threads below each root.
//!
//! A ring is safe for one writer at a time. Starts, names and exits are written to the ring of the
//! CPU that they happen on. A final count is written from wherever its thread exits, under a lock
//! of the root's descriptor, so a ring for each descriptor is the safe way. That takes locked memory.
//! The oldest roots get large ones. The others take turns at as many sets of small ones as there is
//! memory for; where two of them end up in one set and their writes meet, it shows as a loss.
//!
//! Only an event for one CPU can share a ring, and new kernels give no other inherited event a ring
//! at all. Where they do, one event for all CPUs is cheaper for each thread to inherit.
//!
//! Traces, unlike final counts, are written on their event's CPU, so one ring for each CPU serves all.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, AttrFlags, Cpu, SampleType, Tid};
use sampan_event::names::Source;
use sampan_event::{Descriptor, Scope, cpus, limits, procfs};

use super::sets::Sets;
use crate::attach::Task;
use crate::attach::notice::{self, CpuInbox, Inbox, Notice, What};
use crate::count::plan::{Group, Plan};
use crate::count::site::{Manner, Site, Start};
use crate::{Error, Result};

/// A ring of this size holds the final counts of 4,000 threads that exit at once.
const OWN_RING: usize = 256 * 1024;
const SMALLEST_RING: usize = 16 * 1024;
/// The watcher looks into every ring each time it wakes.
const MOST_SHARED_RINGS: usize = 1024;
/// Sets for the threads that may start while we attach.
const SPARE_SETS: usize = 16;
const LARGEST_RING: usize = 1024 * 1024;
/// Holds 100,000 samples.
const LARGEST_TRACE_RING: usize = 4 * 1024 * 1024;
/// What we take where nothing limits us.
const MEMORY_FOR_EACH_CPU: u64 = 1 << 20;
const MEMORY_BESIDES: u64 = 48 << 20;
/// Descriptors left for the rest of the process.
const SPARE_DESCRIPTORS: u64 = 128;

/// The events on one thread that was there when we attached.
pub(super) struct Root {
    pub task: Task,
    pub name: std::ffi::OsString,
    /// What its descendants inherit: one site, or one for each CPU.
    pub sites: Vec<Site>,
    /// The events again, for this thread alone.
    pub alone: Option<Site>,
    /// The ids that its records carry and, for a counter, the place of its count.
    pub ids: Vec<(u64, Option<usize>)>,
    /// Its own rings, and whether their records are a group leader's.
    pub inboxes: Vec<(Inbox, bool)>,
    /// Report starts, names and exits. A root without them has its descendants' counts in its own.
    pub trackers: Vec<Descriptor>,
    guards: Vec<Descriptor>,
    _share: Arc<()>,
}

/// What the user should know about `roots`.
pub(super) fn shortfall(roots: &[Root]) -> Option<String> {
    let blind = roots.iter().filter(|root| root.trackers.is_empty()).count();
    (blind > 0).then(|| {
        format!(
            "the counts of {blind} threads include the threads that they start, for want of \
             descriptors; raise the hard limit (ulimit -Hn)"
        )
    })
}

pub(super) struct Wiring {
    pub plan: Arc<Plan>,
    pub manner: Manner,
    pub live_threads: bool,
    watcher: Tid,
    tracker: Attr,
    /// Where the trackers write.
    lifecycle: Vec<CpuInbox>,
    /// Where samples and switches go, by CPU like `lifecycle`, if there are no final counts.
    traces: Vec<CpuInbox>,
    /// The rings that roots share, by event, CPU and set.
    shared: FxHashMap<(usize, Cpu, usize), CpuInbox>,
    sets: Sets,
    shared_size: usize,
    own_size: usize,
    /// Whether an inherited event for all CPUs can have a ring.
    anywhere: bool,
    /// Each root holds a clone of one of these two, so that closing it gives its share back.
    with_own_rings: Allowance,
    with_shared_rings: Allowance,
    /// Records that have left their rings.
    pub arrived: Vec<Notice>,
    pub lost: u64,
    pub lost_traces: u64,
}

/// A number of roots.
struct Allowance(Arc<()>, usize);

impl Allowance {
    fn new(roots: usize) -> Self {
        Self(Arc::default(), roots)
    }

    fn take(&self) -> Option<Arc<()>> {
        (Arc::strong_count(&self.0) <= self.1).then(|| self.0.clone())
    }
}

impl Wiring {
    pub fn new(
        plan: Arc<Plan>,
        manner: Manner,
        live_threads: bool,
        tracing: bool,
        watcher: Tid,
        threads: usize,
    ) -> Result<Self> {
        let cpus = cpus::online();
        let wanted = MEMORY_BESIDES + MEMORY_FOR_EACH_CPU * cpus.len() as u64;
        // A quarter each for trackers and own rings, and three eighths for shared rings.
        let quarter = limits::ring_allowance(cpus.len()).unwrap_or(wanted).min(wanted) as usize / 4;
        let size = |rings: usize| 1 << (quarter / rings.max(1)).clamp(1, LARGEST_RING).ilog2();
        let events = plan.groups.iter().map(|group| group.events.len()).sum::<usize>().max(1);
        let has_meters = plan.groups.iter().any(|group| group.is_meter);
        let anywhere = !tracing && !has_meters && allows_ring_for_all_cpus(watcher);
        let counters = if anywhere { events } else { events * cpus.len() };
        let own_size = size(counters * threads).max(OWN_RING).min(size(counters.div_ceil(2)));
        let open = |&cpu| CpuInbox::open(watcher, cpu, size(cpus.len()));
        let lifecycle = cpus.iter().map(open).collect::<Result<Vec<_>>>()?;
        // They take the place of own and shared rings.
        let trace_size =
            1 << (quarter * 5 / 2 / cpus.len().max(1)).clamp(1, LARGEST_TRACE_RING).ilog2();
        let open = |&cpu| CpuInbox::open_batched(watcher, cpu, trace_size);
        let traces = cpus.iter().filter(|_| tracing).map(open).collect::<Result<Vec<_>>>()?;

        let own_roots = (quarter / (own_size * counters)).max(1);
        let least = threads * events + own_roots.min(threads) * (cpus.len() + counters + 2);
        let rings = cpus.len() * (events + 1);
        let room = descriptors_left().saturating_sub(least);
        let (set, memory, page) =
            (events * cpus.len(), quarter / 2 * 3, rustix::param::page_size());
        let most = (memory / (SMALLEST_RING + page)).min(MOST_SHARED_RINGS).min(room / 8) / set;
        let sets = (threads.saturating_sub(own_roots) + SPARE_SETS).min(most).max(1);
        let shared_size = (memory / (sets * set)).saturating_sub(page).clamp(1, LARGEST_RING);
        let room = room.saturating_sub(sets * set + cpus.len());
        let tracker = tracker(watcher);
        let guards = if tracker.sample_type.contains(SampleType::READ) { 0 } else { 2 };
        // With traces, a root has counters of its own and no guards.
        let extra = if tracing { events } else { guards };
        Ok(Self {
            tracker,
            anywhere,
            shared: FxHashMap::default(),
            sets: Sets::new(sets),
            shared_size: 1 << shared_size.ilog2(),
            own_size,
            with_own_rings: Allowance::new(own_roots),
            with_shared_rings: Allowance::new(room / (rings + extra - events)),
            arrived: Vec::new(),
            lost: 0,
            lost_traces: 0,
            plan,
            manner,
            live_threads,
            watcher,
            lifecycle,
            traces,
        })
    }

    pub fn is_tracing(&self) -> bool {
        !self.traces.is_empty()
    }

    /// The descriptors that are readable when a thread has started, been named or exited, or when
    /// traces pile up.
    ///
    /// Final counts follow an exit, so their rings need not wake anybody.
    pub fn doorbells(&self) -> impl Iterator<Item = &Descriptor> {
        self.lifecycle.iter().chain(&self.traces).map(|inbox| &inbox.owner)
    }

    /// Empties the rings that belong to no root.
    pub fn drain(&mut self) {
        let mut keep = |notice| self.arrived.push(notice);
        for CpuInbox { inbox, .. } in &mut self.lifecycle {
            self.lost += inbox.drain(false, &mut keep);
        }
        for (&(event, _, set), CpuInbox { inbox, .. }) in &mut self.shared {
            self.lost += inbox.drain(leads_group(&self.plan, event), |notice| {
                self.sets.note_use(set);
                keep(notice);
            });
        }
        let first = self.arrived.len();
        for CpuInbox { inbox, .. } in &mut self.traces {
            self.lost_traces += inbox.drain(false, |notice| {
                // One thread's run of samples takes one notice.
                if let Some(last) = self.arrived[first..].last_mut()
                    && (last.source, last.tid) == (notice.source, notice.tid)
                    && let (What::Hit { times }, What::Hit { times: more }) =
                        (&mut last.what, &notice.what)
                {
                    *times = times.wrapping_add(*more);
                } else {
                    self.arrived.push(notice);
                }
            });
        }
    }

    pub fn open(&mut self, task: Task) -> Result<Root> {
        let own = self.with_own_rings.take();
        let has_own_rings = own.is_some();
        let share = own.or_else(|| self.with_shared_rings.take());
        let is_followed = share.is_some();
        let mut root = Root {
            task,
            name: Default::default(),
            sites: Vec::new(),
            alone: None,
            ids: Vec::new(),
            inboxes: Vec::new(),
            trackers: Vec::new(),
            guards: Vec::new(),
            _share: share.unwrap_or_default(),
        };
        if is_followed {
            self.track(&mut root)?;
            if self.is_tracing() {
                self.count_with_traces(&mut root)?;
            } else if has_own_rings && self.anywhere {
                self.count_anywhere(&mut root)?;
            } else {
                self.count_on_each_cpu(&mut root, has_own_rings)?;
            }
            root.sites.iter().try_for_each(|site| site.begin(self.manner.start))?;
        } else {
            root.sites.push(Site::open(&self.plan, Scope::Thread(task.1, None), self.manner)?);
        }
        root.sites.iter_mut().try_for_each(Site::check)?;
        // Otherwise its figure is what its descendants leave of the sum. Hardware counters are too few.
        let in_software = |group: &Group| !group.events.iter().any(|&it| self.plan.in_core(it));
        if (is_followed && self.is_tracing())
            || (has_own_rings && self.live_threads && self.plan.groups.iter().all(in_software))
        {
            root.alone = self.count_alone(task.1, self.manner.start, in_software);
        }
        // Read last: from here on, a tracker reports any change.
        root.name = procfs::thread_stat(task.0, task.1).map(|stat| stat.name).unwrap_or_default();
        self.drain();
        Ok(root)
    }

    /// Opens the chosen groups on one thread, as far as counters, slots and descriptors allow.
    pub fn count_alone(
        &self,
        tid: Tid,
        start: Start,
        chosen: impl Fn(&Group) -> bool,
    ) -> Option<Site> {
        let manner = Manner { start, flags: AttrFlags::empty(), own_thread: false };
        Site::open_possible(&self.plan, Scope::Thread(tid, None), manner, chosen)
    }

    fn track(&self, root: &mut Root) -> Result<()> {
        let scope = Scope::Thread(root.task.1, None);
        if !self.is_tracing() && !self.tracker.sample_type.contains(SampleType::READ) {
            // An event that is not inherited keeps the root from swapping with its children. Before
            // Linux 6.2, hardware events are swapped apart from the others.
            let in_core = self
                .plan
                .groups
                .iter()
                .find(|it| it.events.iter().any(|&event| self.plan.in_core(event)));
            for attr in
                std::iter::once(None).chain(in_core.map(Some)).map(|group| self.idle_peer(group))
            {
                root.guards.push(notice::open(&attr, scope)?);
            }
        }
        for inbox in &self.lifecycle {
            let (descriptor, id) = inbox.tap(&self.tracker, root.task.1)?;
            root.trackers.push(descriptor);
            root.ids.push((id, None));
        }
        Ok(())
    }

    /// An event that never runs, in the kernel context that `group` is in.
    fn idle_peer(&self, group: Option<&Group>) -> Attr {
        let members = group.iter().flat_map(|group| &group.events);
        let mut events = members.map(|&event| &self.plan.events[event]);
        let mut attr = notice::dummy(AttrFlags::DISABLED);
        if let Some(event) = events.find(|event| event.source == Source::Core) {
            attr = Attr { flags: event.attr.flags | AttrFlags::DISABLED, ..event.attr };
            notice::stamp(&mut attr);
        }
        attr
    }

    fn open_site(&self, scope: Scope<'_>) -> Result<Site> {
        let report =
            if self.is_tracing() { AttrFlags::CONTEXT_SWITCH } else { AttrFlags::INHERIT_STAT };
        let manner = Manner { flags: self.manner.flags | report, ..self.manner };
        Site::open_groups(&self.plan, scope, manner, |group| group.belongs_at(scope))
    }

    fn count_with_traces(&self, root: &mut Root) -> Result<()> {
        for CpuInbox { cpu, owner, .. } in &self.traces {
            let site = self.open_site(Scope::Thread(root.task.1, Some(*cpu)))?;
            for (event, descriptor) in site.descriptors() {
                root.ids.push((
                    notice::connect(descriptor, owner)?,
                    Some(self.plan.layout.slots[event]),
                ));
            }
            root.sites.push(site);
        }
        Ok(())
    }

    fn count_anywhere(&self, root: &mut Root) -> Result<()> {
        let scope = Scope::Thread(root.task.1, None);
        let site = self.open_site(scope)?;
        for (event, descriptor) in site.descriptors() {
            // An inherited event for any CPU cannot be mapped, but may write to one that is not
            // inherited. The mapping keeps that one open.
            let group = self.plan.groups.iter().find(|group| group.events.contains(&event));
            let owner = notice::open(&self.idle_peer(group), scope)?;
            root.inboxes.push((Inbox::map(&owner, self.own_size)?, leads_group(&self.plan, event)));
            root.ids
                .push((notice::connect(descriptor, &owner)?, Some(self.plan.layout.slots[event])));
        }
        root.sites.push(site);
        Ok(())
    }

    fn count_on_each_cpu(&mut self, root: &mut Root, has_own_rings: bool) -> Result<()> {
        let set = (!has_own_rings).then(|| self.sets.take());
        for cpu in self.lifecycle.iter().map(|inbox| inbox.cpu) {
            let site = self.open_site(Scope::Thread(root.task.1, Some(cpu)))?;
            for (event, descriptor) in site.descriptors() {
                let id = if let Some(set) = set {
                    let inbox = match self.shared.entry((event, cpu, set)) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => {
                            new.insert(CpuInbox::open(self.watcher, cpu, self.shared_size)?)
                        }
                    };
                    notice::connect(descriptor, &inbox.owner)?
                } else {
                    let inbox = Inbox::map(descriptor, self.own_size)?;
                    root.inboxes.push((inbox, leads_group(&self.plan, event)));
                    descriptor.id().map_err(|error| Error::io("identify an event", error))?
                };
                root.ids.push((id, Some(self.plan.layout.slots[event])));
            }
            root.sites.push(site);
        }
        Ok(())
    }
}

fn allows_ring_for_all_cpus(trial: Tid) -> bool {
    let open = |flags| notice::open(&notice::dummy(flags), Scope::Thread(trial, None));
    let connect = || {
        let owner = open(AttrFlags::DISABLED)?;
        let _ring = Inbox::map(&owner, 1)?;
        notice::connect(&open(AttrFlags::DISABLED | AttrFlags::INHERIT)?, &owner)
    };
    connect().is_ok()
}

fn leads_group(plan: &Plan, event: usize) -> bool {
    plan.groups.iter().any(|group| group.events.len() > 1 && group.events[0] == event)
}

/// The event that reports starts, names and exits.
///
/// To switch faster, the kernel swaps the events of threads that inherited the same set, and can
/// then book counts to the wrong one. Since Linux 6.12, asking for counts in samples rules that out.
fn tracker(trial: Tid) -> Attr {
    let plain = notice::dummy(
        AttrFlags::INHERIT | AttrFlags::TASK | AttrFlags::COMM | AttrFlags::COMM_EXEC,
    );
    let unswappable = Attr { sample_type: plain.sample_type | SampleType::READ, ..plain };
    if Descriptor::open(&unswappable, Scope::Thread(trial, None), None).is_ok() {
        unswappable
    } else {
        plain
    }
}

fn descriptors_left() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let used = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    limit
        .unwrap_or(u64::MAX)
        .saturating_sub(used + SPARE_DESCRIPTORS)
        .try_into()
        .unwrap_or(usize::MAX)
}
