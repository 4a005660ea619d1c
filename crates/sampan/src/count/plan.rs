//! Finds out, once, which of the events open here and in what form.

use std::sync::Arc;

use sampan_data::{Attr, AttrFlags, Cpu, Tid};
use sampan_event::names::{Event, EventGroup, Source};
use sampan_event::{Descriptor, Errno, NamedProbe, Scope, cpus, describe, explain_refusal};

use super::counts::{Absence, CountStatus, Label};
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
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub events: Vec<Event>,
    /// For each event, the place in `labels` of the count that it adds to.
    pub slots: Vec<usize>,
    pub labels: Vec<Arc<Label>>,
    /// Only the events that open.
    pub groups: Vec<Group>,
    pub notes: Vec<String>,
    probes: Vec<NamedProbe>,
}

/// For each event, the place of its count: the parts of an event share one.
pub(crate) fn slots<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<usize> {
    let mut names: Vec<&str> = Vec::new();
    let slot = |event: &'a Event| {
        let whole = names.iter().rposition(|name| event.part > 0 && *name == event.name);
        whole.unwrap_or_else(|| {
            names.push(&event.name);
            names.len() - 1
        })
    };
    events.into_iter().map(slot).collect()
}

impl Plan {
    /// Also gives the trial's descriptors. Keep them until the real ones are open: the kernel
    /// patches its own code for the first event of a kind and after the last, which is slow.
    pub fn new(groups: Vec<EventGroup>, purpose: Purpose<'_>) -> Result<(Self, Vec<Descriptor>)> {
        let mut plan = Self::default();
        let mut kept = Vec::new();
        plan.slots = slots(groups.iter().flat_map(|group| &group.events));
        for group in groups {
            let first = plan.events.len();
            group.events.into_iter().try_for_each(|event| plan.add(event, purpose))?;
            plan.try_group((first..plan.events.len()).collect(), purpose, &mut kept)?;
        }
        for label in plan.labels.iter().filter(|_| !purpose.allow_missing) {
            if let Some(Absence { kind, reason, .. }) = &label.absence {
                return Err(Error::new(*kind, format!("cannot count {:?}: {reason}", label.asked)));
            }
        }
        Ok((plan, kept))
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
        self.labels[self.slots[event]].clue
    }

    /// The one event that reports switches for all.
    pub fn first_with_clue(&self) -> Option<usize> {
        let mut open = self.groups.iter().flat_map(|group| &group.events).copied();
        open.find(|&event| self.clue(event).is_some())
    }

    fn add(&mut self, mut event: Event, purpose: Purpose<'_>) -> Result<()> {
        // Counting takes no samples.
        event.attr.sample_period = 0;
        event.attr.flags.remove(AttrFlags::FREQ);
        if purpose.inherit && !event.inheritable() {
            let probe = NamedProbe::define(&mut event);
            self.probes.push(probe.map_err(|error| denial(&event, purpose).unwrap_or(error))?);
        }
        let on_some_cores = matches!(purpose.trial, Scope::Thread(..) | Scope::Cgroup(..))
            && event.source == Source::Core
            && event
                .cpus
                .as_ref()
                .is_some_and(|own| cpus::online().iter().any(|cpu| !own.contains(cpu)));
        if on_some_cores {
            self.note("each core type counts what ran on it, and is not scaled to the whole time");
        }
        if self.slots[self.events.len()] == self.labels.len() {
            self.labels.push(Arc::new(Label {
                name: event.name.clone(),
                asked: event.name.clone(),
                unit: event.unit.clone(),
                scale: event.scale,
                attr: event.attr,
                takes_turns: matches!(event.source, Source::Core | Source::Other),
                on_some_cores,
                clue: clue_of(&event),
                absence: None,
            }));
        }
        self.events.push(event);
        Ok(())
    }

    fn try_group(
        &mut self,
        members: Vec<usize>,
        purpose: Purpose<'_>,
        kept: &mut Vec<Descriptor>,
    ) -> Result<()> {
        let all = || members.iter().map(|&event| &self.events[event]);
        let mut group = Group {
            events: Vec::new(),
            cpus: all().find_map(|event| event.cpus.clone()),
            machine_wide: all().any(|event| event.machine_wide),
        };
        let takes_turns = all().any(|event| matches!(event.source, Source::Core | Source::Other));
        let own_cpu = group.cpus.iter().flatten().copied().find(|cpu| cpus::online().contains(cpu));
        let scope = match (purpose.trial, own_cpu) {
            (Scope::Cpu(_), Some(cpu)) => Scope::Cpu(cpu),
            (_, Some(cpu)) if group.machine_wide => Scope::Cpu(cpu),
            (Scope::Cgroup(folder, _), Some(cpu)) => Scope::Cgroup(folder, cpu),
            (trial, _) => trial,
        };
        let mut opened: Vec<Descriptor> = Vec::new();
        for &event in &members {
            let Some(alone) = self.try_event(event, scope, purpose)? else { continue };
            let descriptor = match opened.first() {
                None => Ok(alone),
                leader => {
                    drop(alone);
                    Descriptor::open(&self.events[event].attr, scope, leader)
                }
            };
            let Ok(descriptor) = descriptor else {
                let reason = "its group cannot be scheduled on this machine's counters all at once; \
                              split the group";
                for &event in &members {
                    self.give_up(event, CountStatus::NotCounted, ErrorKind::Exhausted, reason);
                }
                return Ok(());
            };
            opened.push(descriptor);
            group.events.push(event);
        }
        for (&event, descriptor) in group.events.iter().zip(opened) {
            // A software event waits with its group, so it is scaled with it.
            let label = self.label(event);
            label.takes_turns |= takes_turns;
            label.clue.take_if(|_| takes_turns);
            // The target may be this very thread, which has only so many slots.
            if self.events[event].source != Source::Breakpoint {
                kept.push(descriptor);
            }
        }
        if let Some(&leader) = group.events.first() {
            if group.machine_wide && !matches!(purpose.trial, Scope::Cpu(_)) {
                let name = &self.events[leader].name;
                self.note(&format!(
                    "{name} cannot tell tasks apart, so it counts the whole machine"
                ));
            }
            self.groups.push(group);
        }
        Ok(())
    }

    /// Opens an event by itself, in user space only if that is all this user may count.
    fn try_event(
        &mut self,
        index: usize,
        scope: Scope<'_>,
        purpose: Purpose<'_>,
    ) -> Result<Option<Descriptor>> {
        let attempt = |event: &Event| {
            let attr = Attr { flags: event.attr.flags | AttrFlags::DISABLED, ..event.attr };
            Descriptor::open(&attr, scope, None)
        };
        let asked = self.events[index].clone();
        let errno = match attempt(&asked) {
            Ok(_)
                if is_kernel_only(&asked)
                    && asked.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) =>
            {
                let reason = "it happens only in the kernel; leave out :u";
                self.give_up(index, CountStatus::NotCounted, ErrorKind::InvalidInput, reason);
                return Ok(None);
            }
            Ok(descriptor) => return Ok(Some(descriptor)),
            Err(errno) => errno,
        };
        let mut refused = (asked.attr, errno);
        let mut fatal = !asked.machine_wide || matches!(purpose.trial, Scope::Cpu(_));
        if matches!(errno, Errno::ACCESS | Errno::PERM) && !asked.levels_chosen {
            let mut modest = asked.clone();
            modest.restrict_to_user();
            match attempt(&modest) {
                Ok(descriptor) if happens_in_user_space(&asked) => {
                    let label = self.label(index);
                    (label.name, label.attr) = (modest.name.clone(), modest.attr);
                    self.events[index] = modest;
                    return Ok(Some(descriptor));
                }
                // It would count a false 0.
                Ok(_) => fatal = false,
                // The unit cannot leave the kernel out.
                Err(Errno::INVAL) if asked.source == Source::Other => fatal = false,
                Err(errno) => refused = (modest.attr, errno),
            }
        }
        let action = format!("count {:?}", asked.name);
        let error = explain_refusal(&action, &refused.0, scope, refused.1);
        let status = match error.kind() {
            ErrorKind::Unsupported if refused.1 != Errno::NOSYS => CountStatus::NotSupported,
            ErrorKind::PermissionDenied if !fatal => CountStatus::NotCounted,
            _ => return Err(error.into()),
        };
        let message = error.to_string();
        let reason = message.strip_prefix(&format!("cannot {action}: ")).unwrap_or(&message);
        // That advice is for events that have something to count in user space.
        let reason = reason.split(", or add :u").next().unwrap_or(reason);
        self.give_up(index, status, error.kind(), reason);
        Ok(None)
    }

    fn give_up(&mut self, event: usize, status: CountStatus, kind: ErrorKind, reason: &str) {
        self.label(event).absence.get_or_insert_with(|| Absence {
            status,
            kind,
            reason: reason.into(),
        });
    }

    fn label(&mut self, event: usize) -> &mut Label {
        Arc::make_mut(&mut self.labels[self.slots[event]])
    }

    fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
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

fn is_kernel_only(event: &Event) -> bool {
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
