//! The events and groups to open, with the attributes that `open_check` has found this kernel to accept.

use std::sync::Arc;

use sampan_data::{Attr, AttrFlags, Cpu, Warning};
use sampan_event::names::{Catalog, Event, EventGroup, Source};
use sampan_event::{Descriptor, Errno, NamedProbe, Scope, describe, explain_refusal, limits};

use super::core_types::CountMap;
use super::counts::{CountInfo, Counts};
use super::hybrid_plan::CoreTypeCpus;
use super::layout::SlotLayout;
use super::metrics::Unavailability;
use crate::{Error, Result};

/// `PERF_COUNT_SW_CONTEXT_SWITCHES`, `CPU_MIGRATIONS` and `CGROUP_SWITCHES`, which stay 0 under `attr.exclude_kernel`.
const IN_KERNEL_ONLY: [u64; 3] = [3, 4, 11];

/// The records from which a thread's count is added up on a kernel that writes no `PERF_RECORD_READ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FallbackSource {
    /// A `PERF_RECORD_SAMPLE` for each occurrence.
    Samples,
    /// `PERF_RECORD_SWITCH`, which gives the time on a CPU.
    Switches,
}

/// An event group, which the kernel schedules and reads as one.
#[derive(Debug)]
pub(crate) struct PlannedGroup {
    /// Indexes into [`CountPlan::events`], the leader's first.
    pub events: Vec<usize>,
    /// The only CPUs that have these events.
    pub cpus: Option<Vec<Cpu>>,
    /// Whether it is on an uncore PMU, which counts for no task in particular.
    pub machine_wide: bool,
    /// Whether it is a dummy that measures the time spent on its CPUs. See [`super::core_types`].
    pub is_residency: bool,
}

impl PlannedGroup {
    pub fn belongs_at(&self, scope: Scope<'_>) -> bool {
        let has = |cpu| self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        match scope {
            Scope::Cpu(cpu) => has(cpu),
            Scope::Cgroup(_, cpu) | Scope::Thread(_, Some(cpu)) => !self.machine_wide && has(cpu),
            Scope::Thread(_, None) => !self.machine_wide,
        }
    }
}

/// How the events will be used.
#[derive(Clone, Copy)]
pub(crate) struct PlanOptions<'a> {
    /// A thread, CPU or cgroup like the target's, on which to test whether the events open.
    pub test_scope: Scope<'a>,
    pub inherit: bool,
    pub allow_missing: bool,
    /// Whether the counts come from `read()`, and not from samples.
    pub is_read: bool,
    /// Whether the target is the thread that reads, so that reading must be quick.
    pub own_thread: bool,
}

#[derive(Debug, Default)]
pub(crate) struct CountPlan {
    pub events: Vec<Event>,
    pub layout: SlotLayout,
    /// One for each [slot](super::layout).
    pub infos: Vec<Arc<CountInfo>>,
    /// `None` if each slot is a count.
    pub(super) map: Option<Arc<CountMap>>,
    /// Only the events that open.
    pub groups: Vec<PlannedGroup>,
    pub warnings: Vec<Warning>,
    probes: Vec<NamedProbe>,
}

impl CountPlan {
    /// Also gives the descriptors of the test opens. Keep them until the real ones are open: the kernel patches its own
    /// code (static keys, tracepoints) for the first event of a kind and after the last, which is slow.
    pub fn new(
        groups: Vec<EventGroup>,
        options: PlanOptions<'_>,
    ) -> Result<(Self, Vec<Descriptor>)> {
        let events = || groups.iter().flat_map(|group| &group.events);
        let mut plan = Self { layout: SlotLayout::of(events()), ..Self::default() };
        let wholes: Vec<_> = events().map(|event| event.whole.clone()).collect();
        let core_types = match events().any(|event| event.core_type.is_some()) {
            true => Catalog::system().core_types(),
            false => Vec::new(),
        };
        let has_watchdog = events().any(|event| event.source == Source::Core)
            && limits::kernel_setting("nmi_watchdog") == Some(1);
        let mut members = Vec::new();
        for group in groups {
            let first = plan.events.len();
            let info = info_of_group(&group, &core_types, has_watchdog);
            group.events.into_iter().try_for_each(|event| plan.add(event, &info, options))?;
            members.push((first..plan.events.len()).collect());
        }
        let kept = plan.try_groups(members, options)?;
        plan.add_count_map(&wholes, &core_types, options)?;
        for events in plan.layout.counts.iter().filter(|_| !options.allow_missing) {
            let infos = || events.iter().map(|&event| &plan.infos[plan.layout.slots[event]]);
            let lacking = infos().find_map(|info| Some((info, info.unavailable.as_ref()?)));
            let Some((info, Unavailability { kind, reason })) = lacking else { continue };
            let (name, cure) = match infos().find(|info| info.unavailable.is_none()) {
                Some(open) => (&info.asked, format!("; {:?} counts one core type", open.asked)),
                None => (wholes[events[0]].as_ref().unwrap_or(&info.asked), String::new()),
            };
            return Err(Error::new(*kind, format!("cannot count {name:?}: {reason}{cure}")));
        }
        Ok((plan, kept))
    }

    /// The counts that these slots make up.
    pub fn counts_of(&self, slots: Counts) -> Counts {
        slots.with_map(self.map.as_ref())
    }

    /// Counts to which no counter has added yet.
    pub fn blank_counts(&self) -> Counts {
        self.counts_of(Counts::zeroed(&self.infos))
    }

    /// The description of each count, in the order asked for.
    pub fn count_infos(&self) -> impl ExactSizeIterator<Item = &CountInfo> {
        self.layout.counts.iter().enumerate().map(|(count, events)| {
            let whole = self.map.as_ref().and_then(|map| map.counts[count].whole.as_ref());
            &**whole.unwrap_or(&self.infos[self.layout.slots[events[0]]])
        })
    }

    /// Opens the event at index `event` with `attr`, and sets its filter.
    pub fn open(
        &self,
        event: usize,
        attr: &Attr,
        scope: Scope<'_>,
        leader: Option<&Descriptor>,
    ) -> Result<Descriptor> {
        let Event { name, filter, .. } = &self.events[event];
        let descriptor = Descriptor::open(attr, scope, leader)
            .map_err(|errno| explain_refusal(&format!("count {name:?}"), attr, scope, errno))?;
        if let Some(filter) = filter {
            descriptor.set_filter(filter).map_err(|error| {
                let message = format!(
                    "the kernel rejects the filter {filter:?} for {name:?} ({}); write one like 'fd == 1'",
                    describe(&error)
                );
                Error::invalid(message)
            })?;
        }
        Ok(descriptor)
    }

    /// Whether none of these events needs a counter in a CPU core.
    pub fn in_software(&self, events: &[usize]) -> bool {
        !events.iter().any(|&event| self.in_core(event))
    }

    /// Whether the event has a counter in a CPU core.
    pub fn in_core(&self, event: usize) -> bool {
        self.events[event].source == Source::Core
    }

    pub fn fallback(&self, event: usize) -> Option<FallbackSource> {
        self.infos[self.layout.slots[event]].fallback
    }

    /// The one event that gets `attr.context_switch`, since one stream of switches serves all clocks.
    pub fn first_with_fallback(&self) -> Option<usize> {
        let mut open = self.groups.iter().flat_map(|group| &group.events).copied();
        open.find(|&event| self.fallback(event).is_some())
    }

    fn add(
        &mut self,
        mut event: Event,
        of_group: &CountInfo,
        options: PlanOptions<'_>,
    ) -> Result<()> {
        // Counting takes no samples, and `x86_pmu_hw_config` refuses precision without them.
        event.attr.sample_period = 0;
        event.attr.set_precise_ip(0);
        event.attr.flags.remove(AttrFlags::FREQ);
        if options.inherit && !event.inheritable() {
            let probe = NamedProbe::define(&mut event);
            self.probes
                .push(probe.map_err(|error| permission_error(&event, options).unwrap_or(error))?);
        }
        if self.layout.slots[self.events.len()] == self.infos.len() {
            // With `name=`, each core type's event would have the same name as their sum.
            let name = match (&event.core_type, &event.whole) {
                (Some(pmu), Some(whole)) if *whole == event.name => format!("{pmu}/{whole}/"),
                _ => event.name.clone(),
            };
            self.infos.push(Arc::new(CountInfo {
                asked: name.clone(),
                name,
                unit: event.unit.clone(),
                scale: event.scale,
                attr: event.attr,
                multiplexed: matches!(event.source, Source::Core | Source::Other),
                generic: event.generic,
                machine_wide: event.machine_wide,
                core_type: event.core_type.clone(),
                fallback: fallback_of(&event),
                ..of_group.clone()
            }));
        }
        self.events.push(event);
        Ok(())
    }

    pub(super) fn warn(&mut self, warning: Warning) {
        warning.add_to(&mut self.warnings);
    }
}

/// What the members of a group have in common, since they are scheduled together.
fn info_of_group(group: &EventGroup, core_types: &[CoreTypeCpus], has_watchdog: bool) -> CountInfo {
    let core_type = group.events.iter().find_map(|event| event.core_type.as_ref());
    CountInfo {
        runs_on: core_types.iter().position(|(name, _)| Some(name) == core_type),
        meets_watchdog: has_watchdog && group.events.iter().any(|it| it.source == Source::Core),
        ..CountInfo::default()
    }
}

/// The error if this user may not open the probe at all, in which case advice about tracefs would mislead.
fn permission_error(probe: &Event, options: PlanOptions<'_>) -> Option<Error> {
    let mut user_only = probe.clone();
    user_only.restrict_to_user();
    let errno = Descriptor::open(&user_only.attr, options.test_scope, None).err()?;
    let action = format!("count {:?}", probe.name);
    matches!(errno, Errno::ACCESS | Errno::PERM)
        .then(|| explain_refusal(&action, &user_only.attr, options.test_scope, errno))
}

fn fallback_of(event: &Event) -> Option<FallbackSource> {
    // These tracepoints also count for the task that they are about (__perf_task), but a sample names the running one.
    let is_about_another = event.tracepoint.as_ref().is_some_and(|it| {
        it.subsystem == "sched"
            && ["sched_wak", "sched_stat_"].iter().any(|start| it.name.starts_with(start))
    });
    match event.source {
        Source::Core | Source::Other => None,
        Source::Software if event.attr.is_clock() => Some(FallbackSource::Switches),
        _ => (!is_about_another).then_some(FallbackSource::Samples),
    }
}

pub(super) fn is_kernel_only(event: &Event) -> bool {
    event.source == Source::Software && IN_KERNEL_ONLY.contains(&event.attr.config)
}

pub(crate) fn happens_in_user_space(event: &Event) -> bool {
    match event.source {
        Source::Software => !is_kernel_only(event),
        // Only the syscalls tracepoints pass the user's registers, and so get past attr.exclude_kernel.
        Source::Tracepoint => {
            event.tracepoint.as_ref().is_some_and(|it| it.subsystem == "syscalls")
        }
        Source::Kprobe => false,
        _ => true,
    }
}
