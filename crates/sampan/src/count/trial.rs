//! Finds out, once, which of a plan's events open here and in what form.

use std::sync::Arc;

use sampan_data::{Attr, AttrFlags};
use sampan_event::names::{Event, Source, TopDown};
use sampan_event::{Descriptor, Errno, Scope, cpus, explain_refusal};

use super::counts::{Absence, CountStatus, Label};
use super::plan::{Group, Plan, Purpose, happens_in_user_space, is_kernel_only};
use crate::{ErrorKind, Result};

/// An event that opens.
enum Opened {
    InGroup(Descriptor),
    OnlyAlone,
}

impl Plan {
    /// Keeps the groups that open, and gives their descriptors. Each group is a list of events, its leader first.
    pub(super) fn try_groups(
        &mut self,
        mut groups: Vec<Vec<usize>>,
        purpose: Purpose<'_>,
    ) -> Result<Vec<Descriptor>> {
        self.gather_top_down(&mut groups);
        let mut kept = Vec::new();
        groups.into_iter().try_for_each(|members| self.try_group(members, purpose, &mut kept))?;
        if !matches!(purpose.trial, Scope::Cpu(_)) {
            self.note_machine_wide();
        }
        Ok(kept)
    }

    fn note_machine_wide(&mut self) {
        let events = self.groups.iter().filter(|it| it.machine_wide).flat_map(|it| &it.events);
        let mut names: Vec<_> = events.map(|&event| &*self.events[event].name).collect();
        names.dedup();
        let note = match names[..] {
            [] => return,
            [name] => format!("{name} cannot tell tasks apart, so it counts the whole machine"),
            _ => "units outside the cores cannot tell tasks apart, so they count the whole machine"
                .into(),
        };
        self.note(&note);
    }

    /// A core has one counter for `slots`, so groups that each had their own would take turns.
    fn gather_top_down(&self, groups: &mut Vec<Vec<usize>>) {
        let role = |event: usize| self.events[event].top_down;
        let attr = |event: usize| &self.events[event].attr;
        let is_added = |event| role(event) == Some(TopDown::AddedSlots);
        for guest in 0..groups.len() {
            let (leader, members) = (groups[guest][0], &groups[guest][1..]);
            if groups[guest].iter().any(|&event| role(event).is_none()) {
                continue;
            }
            // The register has one field for each event.
            let has_room = |host: &Vec<usize>| {
                host.first().is_some_and(|&own| {
                    attr(own) == attr(leader) && (is_added(own) || is_added(leader))
                }) && members
                    .iter()
                    .all(|&new| host.iter().all(|&old| attr(old).config != attr(new).config))
            };
            let Some(host) = groups[..guest].iter().position(has_room) else { continue };
            let guest = std::mem::take(&mut groups[guest]);
            if is_added(groups[host][0]) {
                groups[host][0] = leader;
            }
            groups[host].extend(&guest[1..]);
        }
        groups.retain(|group| !group.is_empty());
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
            is_meter: false,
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
            let first = self.events[members[0]].attr;
            let attempt =
                |event: &Event| attempt(event, scope, opened.first(), &first, members.len());
            let Some(outcome) = self.try_event(event, scope, purpose, attempt)? else { continue };
            let Opened::InGroup(descriptor) = outcome else {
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
        if !group.events.is_empty() {
            self.groups.push(group);
        }
        Ok(())
    }

    /// Opens an event, in user space only if that is all this user may count.
    fn try_event(
        &mut self,
        index: usize,
        scope: Scope<'_>,
        purpose: Purpose<'_>,
        attempt: impl Fn(&Event) -> Result<Opened, Errno>,
    ) -> Result<Option<Opened>> {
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
                    let is_shown = label.name == asked.name;
                    label.name =
                        if is_shown { modest.name.clone() } else { format!("{}u", label.name) };
                    label.attr = modest.attr;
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
        Arc::make_mut(&mut self.labels[self.layout.slots[event]])
    }
}

/// Opens `event` in the group of `leader`. If that fails, a try by itself tells whether the group is to blame.
/// A top-down event is never by itself: it gets a leader like `first`, of its group of `size`.
fn attempt(
    event: &Event,
    scope: Scope<'_>,
    leader: Option<&Descriptor>,
    first: &Attr,
    size: usize,
) -> Result<Opened, Errno> {
    let lead = |attr: Attr| {
        // Arm's `validate_event` counts a disabled leader against the group only if it waits for an exec.
        let mut flags = attr.flags | AttrFlags::DISABLED;
        flags.set(AttrFlags::ENABLE_ON_EXEC, size > 1);
        Descriptor::open(&Attr { flags, ..attr }, scope, None)
    };
    if let Some(Ok(member)) =
        leader.map(|leader| Descriptor::open(&event.attr, scope, Some(leader)))
    {
        return Ok(Opened::InGroup(member));
    }
    if event.top_down == Some(TopDown::Metric) {
        let slots = lead(Attr { flags: event.attr.flags, ..*first })?;
        return Descriptor::open(&event.attr, scope, Some(&slots)).map(|_| Opened::OnlyAlone);
    }
    let alone = lead(event.attr)?;
    Ok(if leader.is_some() { Opened::OnlyAlone } else { Opened::InGroup(alone) })
}
