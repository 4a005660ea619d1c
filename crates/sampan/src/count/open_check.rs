//! Opens each of a plan's events once as a test, to find which ones this kernel accepts, whether they need
//! `attr.exclude_kernel`, and whether each group fits the PMU. An event that fails is marked with the reason.

use std::sync::Arc;

use sampan_data::{Attr, AttrFlags, warning};
use sampan_event::names::{Event, Source, TopDown};
use sampan_event::{Descriptor, Errno, Scope, cpus, explain_refusal, refusal_reason};

use super::counts::CountInfo;
use super::metrics::Unavailability;
use super::plan::{CountPlan, PlanOptions, PlannedGroup, happens_in_user_space, is_kernel_only};
use crate::{ErrorKind, Result};

/// An event that opens: in its group, or only outside it, which means that the group does not fit.
enum Opened {
    InGroup(Descriptor),
    OnlyAlone,
}

impl CountPlan {
    /// Keeps the groups that open, and gives their descriptors. Each group is a list of events, its leader first.
    pub(super) fn try_groups(
        &mut self,
        mut groups: Vec<Vec<usize>>,
        options: PlanOptions<'_>,
    ) -> Result<Vec<Descriptor>> {
        self.gather_top_down(&mut groups);
        let mut kept = Vec::new();
        groups.into_iter().try_for_each(|members| self.try_group(members, options, &mut kept))?;
        if !matches!(options.test_scope, Scope::Cpu(_)) {
            self.warn_of_machine_wide();
        }
        Ok(kept)
    }

    fn warn_of_machine_wide(&mut self) {
        let events = self.groups.iter().filter(|it| it.machine_wide).flat_map(|it| &it.events);
        let mut names: Vec<_> = events.map(|&event| &*self.events[event].name).collect();
        names.dedup();
        let text = match names[..] {
            [] => return,
            [name] => format!("{name} cannot tell tasks apart, so it counts the whole machine"),
            _ => "units outside the cores cannot tell tasks apart, so they count the whole machine"
                .into(),
        };
        self.warn(warning!(Inexact, "{text}"));
    }

    /// Merges the groups of Intel's top-down events. A core has one `slots` counter, so separate groups would be
    /// multiplexed.
    fn gather_top_down(&self, groups: &mut Vec<Vec<usize>>) {
        let role = |event: usize| self.events[event].top_down;
        let attr = |event: usize| &self.events[event].attr;
        let is_added = |event| role(event) == Some(TopDown::AddedSlots);
        for later in 0..groups.len() {
            let (leader, members) = (groups[later][0], &groups[later][1..]);
            if groups[later].iter().any(|&event| role(event).is_none()) {
                continue;
            }
            // PERF_METRICS has one field for each event, so a group cannot hold the same event twice.
            let has_room = |earlier: &Vec<usize>| {
                earlier.first().is_some_and(|&own| {
                    attr(own) == attr(leader) && (is_added(own) || is_added(leader))
                }) && members
                    .iter()
                    .all(|&new| earlier.iter().all(|&old| attr(old).config != attr(new).config))
            };
            let Some(earlier) = groups[..later].iter().position(has_room) else { continue };
            let later = std::mem::take(&mut groups[later]);
            if is_added(groups[earlier][0]) {
                groups[earlier][0] = leader;
            }
            groups[earlier].extend(&later[1..]);
        }
        groups.retain(|group| !group.is_empty());
    }

    fn try_group(
        &mut self,
        members: Vec<usize>,
        options: PlanOptions<'_>,
        kept: &mut Vec<Descriptor>,
    ) -> Result<()> {
        let all = || members.iter().map(|&event| &self.events[event]);
        let mut group = PlannedGroup {
            events: Vec::new(),
            cpus: all().find_map(|event| event.cpus.clone()),
            machine_wide: all().any(|event| event.machine_wide),
            is_residency: false,
        };
        let multiplexed = all().any(|event| matches!(event.source, Source::Core | Source::Other));
        let own_cpu = group.cpus.iter().flatten().copied().find(|cpu| cpus::online().contains(cpu));
        let scope = match (options.test_scope, own_cpu) {
            (Scope::Cpu(_), Some(cpu)) => Scope::Cpu(cpu),
            (_, Some(cpu)) if group.machine_wide => Scope::Cpu(cpu),
            (Scope::Cgroup(folder, _), Some(cpu)) => Scope::Cgroup(folder, cpu),
            (test_scope, _) => test_scope,
        };
        let mut opened: Vec<Descriptor> = Vec::new();
        for &event in &members {
            let first = self.events[members[0]].attr;
            let attempt =
                |event: &Event| attempt(event, scope, opened.first(), &first, members.len());
            let Some(outcome) = self.try_event(event, scope, options, attempt)? else { continue };
            let Opened::InGroup(descriptor) = outcome else {
                let reason = "its group cannot be scheduled on this machine's counters all at once; \
                              split the group";
                for &event in &members {
                    self.mark_unavailable(event, ErrorKind::Exhausted, reason);
                }
                return Ok(());
            };
            opened.push(descriptor);
            group.events.push(event);
        }
        for (&event, descriptor) in group.events.iter().zip(opened) {
            // A software event in a hardware group is multiplexed with the group, so it is scaled too.
            let info = self.info(event);
            info.multiplexed |= multiplexed;
            info.fallback.take_if(|_| multiplexed);
            // The target may be this very thread, whose few debug registers the real events need.
            if self.events[event].source != Source::Breakpoint {
                kept.push(descriptor);
            }
        }
        if !group.events.is_empty() {
            self.groups.push(group);
        }
        Ok(())
    }

    /// Opens an event, and retries with `attr.exclude_kernel` if this user may count only user space.
    fn try_event(
        &mut self,
        index: usize,
        scope: Scope<'_>,
        options: PlanOptions<'_>,
        attempt: impl Fn(&Event) -> Result<Opened, Errno>,
    ) -> Result<Option<Opened>> {
        let asked = self.events[index].clone();
        let errno = match attempt(&asked) {
            Ok(_)
                if is_kernel_only(&asked)
                    && asked.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) =>
            {
                let reason = "it happens only in the kernel; leave out :u";
                self.mark_unavailable(index, ErrorKind::InvalidInput, reason);
                return Ok(None);
            }
            Ok(descriptor) => return Ok(Some(descriptor)),
            Err(errno) => errno,
        };
        let mut refused = (asked.attr, errno);
        let mut fatal = !asked.machine_wide || matches!(options.test_scope, Scope::Cpu(_));
        if matches!(errno, Errno::ACCESS | Errno::PERM) && !asked.levels_chosen {
            let mut user_only = asked.clone();
            user_only.restrict_to_user();
            match attempt(&user_only) {
                Ok(descriptor) if happens_in_user_space(&asked) => {
                    let info = self.info(index);
                    let is_shown = info.name == asked.name;
                    info.name =
                        if is_shown { user_only.name.clone() } else { format!("{}u", info.name) };
                    info.attr = user_only.attr;
                    self.events[index] = user_only;
                    return Ok(Some(descriptor));
                }
                // The event happens only in the kernel, so it would count a false 0.
                Ok(_) => fatal = false,
                // The PMU has no attr.exclude_kernel (PERF_PMU_CAP_NO_EXCLUDE).
                Err(Errno::INVAL) if asked.source == Source::Other => fatal = false,
                Err(errno) => refused = (user_only.attr, errno),
            }
        }
        let (attr, errno) = refused;
        // The advice to add :u is left out, since this event has nothing to count in user space.
        match refusal_reason(&attr, scope, errno, false) {
            Some((kind, reason))
                if kind == ErrorKind::Unsupported && errno != Errno::NOSYS
                    || kind == ErrorKind::PermissionDenied && !fatal =>
            {
                self.mark_unavailable(index, kind, &reason);
                Ok(None)
            }
            _ => Err(explain_refusal(&format!("count {:?}", asked.name), &attr, scope, errno)),
        }
    }

    fn mark_unavailable(&mut self, event: usize, kind: ErrorKind, reason: &str) {
        self.info(event).unavailable.get_or_insert(Unavailability { kind, reason: reason.into() });
    }

    fn info(&mut self, event: usize) -> &mut CountInfo {
        Arc::make_mut(&mut self.infos[self.layout.slots[event]])
    }
}

/// Opens `event` in the group of `leader`. If that fails, opening it alone tells whether the group is to blame. A
/// top-down event cannot open alone, so it gets a new leader like `first`. `size` is that of the whole group.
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
