//! The events to open, in the form and the groups that `trial` has found to open here.

use std::sync::Arc;

use sampan_data::{Attr, AttrFlags, Cpu, Tid};
use sampan_event::names::{Catalog, Event, EventGroup, Source};
use sampan_event::{Descriptor, Errno, NamedProbe, Scope, describe, explain_refusal, limits};

use super::core_types::Shape;
use super::counts::{Absence, Counts, Label};
use super::layout::Layout;
use super::shaping::CoreType;
use crate::{Error, ErrorKind, Result};

/// Context switches, migrations and cgroup switches: software events that only the kernel causes.
const IN_KERNEL_ONLY: [u64; 3] = [3, 4, 11];

/// The records from which an event's count can be added up for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clue {
    /// One for each time that it happens.
    Samples,
    /// Those of a thread getting a CPU and losing it.
    Switches,
}

/// Events that are opened, run and read together.
#[derive(Debug)]
pub(crate) struct Group {
    /// Places in [`Plan::events`], the leader's first.
    pub events: Vec<usize>,
    /// The only CPUs that have these events.
    pub cpus: Option<Vec<Cpu>>,
    /// Whether its unit cannot tell tasks apart.
    pub machine_wide: bool,
    /// Whether it is there to tell the time on its CPUs. See [`super::core_types`].
    pub is_meter: bool,
}

impl Group {
    pub fn belongs_at(&self, scope: Scope<'_>) -> bool {
        let has = |cpu| self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        match scope {
            Scope::Cpu(cpu) => has(cpu),
            Scope::Cgroup(_, cpu) | Scope::Thread(_, Some(cpu)) => !self.machine_wide && has(cpu),
            Scope::Thread(_, None) => !self.machine_wide,
        }
    }
}

/// What the plan is for.
#[derive(Clone, Copy)]
pub(crate) struct Purpose<'a> {
    /// A place like those of the target, at which to try the events.
    pub trial: Scope<'a>,
    pub inherit: bool,
    pub allow_missing: bool,
    /// Whether the counts come from reading the counters, and not from samples.
    pub is_read: bool,
    /// Whether the target is the thread that reads, so that reading must be quick.
    pub own_thread: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub events: Vec<Event>,
    pub layout: Layout,
    /// For each slot.
    pub labels: Vec<Arc<Label>>,
    /// `None` if each slot is a count.
    pub(super) shape: Option<Arc<Shape>>,
    /// Only the events that open.
    pub groups: Vec<Group>,
    pub notes: Vec<String>,
    probes: Vec<NamedProbe>,
}

impl Plan {
    /// Also gives the trial's descriptors. Keep them until the real ones are open: the kernel
    /// patches its own code for the first event of a kind and after the last, which is slow.
    pub fn new(groups: Vec<EventGroup>, purpose: Purpose<'_>) -> Result<(Self, Vec<Descriptor>)> {
        let events = || groups.iter().flat_map(|group| &group.events);
        let mut plan = Self { layout: Layout::of(events()), ..Self::default() };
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
            let label = label_of_group(&group, &core_types, has_watchdog);
            group.events.into_iter().try_for_each(|event| plan.add(event, &label, purpose))?;
            members.push((first..plan.events.len()).collect());
        }
        let kept = plan.try_groups(members, purpose)?;
        plan.shape(&wholes, &core_types, purpose)?;
        for events in plan.layout.counts.iter().filter(|_| !purpose.allow_missing) {
            let labels = || events.iter().map(|&event| &plan.labels[plan.layout.slots[event]]);
            let lacking = labels().find_map(|label| Some((label, label.absence.as_ref()?)));
            let Some((label, Absence { kind, reason, .. })) = lacking else { continue };
            let (name, cure) = match labels().find(|label| label.absence.is_none()) {
                Some(open) => (&label.asked, format!("; {:?} counts one core type", open.asked)),
                None => (wholes[events[0]].as_ref().unwrap_or(&label.asked), String::new()),
            };
            return Err(Error::new(*kind, format!("cannot count {name:?}: {reason}{cure}")));
        }
        Ok((plan, kept))
    }

    /// The counts that these slots make up.
    pub fn shaped(&self, slots: Counts) -> Counts {
        slots.shaped(self.shape.as_ref())
    }

    /// Counts to which no counter has added yet.
    pub fn blank_counts(&self) -> Counts {
        self.shaped(Counts::closed(&self.labels))
    }

    /// The label of each count, in the order asked for.
    pub fn count_labels(&self) -> impl ExactSizeIterator<Item = &Label> {
        self.layout.counts.iter().enumerate().map(|(count, events)| {
            let whole = self.shape.as_ref().and_then(|shape| shape.counts[count].whole.as_ref());
            &**whole.unwrap_or(&self.labels[self.layout.slots[events[0]]])
        })
    }

    /// Opens event number `event` in the form `attr`.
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
                Error::new(ErrorKind::InvalidInput, message)
            })?;
        }
        Ok(descriptor)
    }

    /// Whether the event has a counter in a CPU core.
    pub fn in_core(&self, event: usize) -> bool {
        self.events[event].source == Source::Core
    }

    pub fn clue(&self, event: usize) -> Option<Clue> {
        self.labels[self.layout.slots[event]].clue
    }

    /// The one event that reports switches for all.
    pub fn first_with_clue(&self) -> Option<usize> {
        let mut open = self.groups.iter().flat_map(|group| &group.events).copied();
        open.find(|&event| self.clue(event).is_some())
    }

    fn add(&mut self, mut event: Event, of_group: &Label, purpose: Purpose<'_>) -> Result<()> {
        // Counting takes no samples, and `x86_pmu_hw_config` refuses precision without them.
        event.attr.sample_period = 0;
        event.attr.set_precise_ip(0);
        event.attr.flags.remove(AttrFlags::FREQ);
        if purpose.inherit && !event.inheritable() {
            let probe = NamedProbe::define(&mut event);
            self.probes.push(probe.map_err(|error| denial(&event, purpose).unwrap_or(error))?);
        }
        if self.layout.slots[self.events.len()] == self.labels.len() {
            // With `name=`, twins would be called as their sum is.
            let name = match (&event.core_type, &event.whole) {
                (Some(pmu), Some(whole)) if *whole == event.name => format!("{pmu}/{whole}/"),
                _ => event.name.clone(),
            };
            self.labels.push(Arc::new(Label {
                asked: name.clone(),
                name,
                unit: event.unit.clone(),
                scale: event.scale,
                attr: event.attr,
                takes_turns: matches!(event.source, Source::Core | Source::Other),
                generic: event.generic,
                machine_wide: event.machine_wide,
                core_type: event.core_type.clone(),
                clue: clue_of(&event),
                ..of_group.clone()
            }));
        }
        self.events.push(event);
        Ok(())
    }

    pub(super) fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }
}

/// What the labels of a group's members have in common, since they run together.
fn label_of_group(group: &EventGroup, core_types: &[CoreType], has_watchdog: bool) -> Label {
    let core_type = group.events.iter().find_map(|event| event.core_type.as_ref());
    Label {
        runs_on: core_types.iter().position(|(name, _)| Some(name) == core_type),
        meets_watchdog: has_watchdog && group.events.iter().any(|it| it.source == Source::Core),
        ..Label::default()
    }
}

/// Why this user may not open the probe in any way, which no advice about tracefs would cure.
fn denial(probe: &Event, purpose: Purpose<'_>) -> Option<sampan_event::Error> {
    let mut modest = probe.clone();
    modest.restrict_to_user();
    let errno = Descriptor::open(&modest.attr, purpose.trial, None).err()?;
    let action = format!("count {:?}", probe.name);
    matches!(errno, Errno::ACCESS | Errno::PERM)
        .then(|| explain_refusal(&action, &modest.attr, purpose.trial, errno))
}

fn clue_of(event: &Event) -> Option<Clue> {
    // These also count for the thread that they are about, but their samples name the one that runs.
    let is_about_another = event.tracepoint.as_ref().is_some_and(|it| {
        it.subsystem == "sched"
            && ["sched_wak", "sched_stat_"].iter().any(|start| it.name.starts_with(start))
    });
    match event.source {
        Source::Core | Source::Other => None,
        Source::Software if event.attr.is_clock() => Some(Clue::Switches),
        _ => (!is_about_another).then_some(Clue::Samples),
    }
}

pub(super) fn is_kernel_only(event: &Event) -> bool {
    event.source == Source::Software && IN_KERNEL_ONLY.contains(&event.attr.config)
}

pub(crate) fn happens_in_user_space(event: &Event) -> bool {
    match event.source {
        Source::Software => !is_kernel_only(event),
        // Only these report the registers of the caller.
        Source::Tracepoint => {
            event.tracepoint.as_ref().is_some_and(|it| it.subsystem == "syscalls")
        }
        Source::Kprobe => false,
        _ => true,
    }
}

/// The thread that asks, to the kernel.
pub(crate) const CALLER: Tid = Tid::new(0);
