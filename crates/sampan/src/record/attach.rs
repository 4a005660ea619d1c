//! Opens a recording's events on its target.

use std::os::fd::AsFd;

use sampan_data::{Attr, AttrFlags, Cpu, Pid, Tid, warning};
use sampan_event::cgroup::Cgroup;
use sampan_event::{Descriptor, Errno, Scope, explain_refusal, procfs};

use super::event_set::OpenEvent;
use super::hotplug::Coverage;
use super::plan::{Plan, has_gone, sideband_event};
use super::rings::CpuRings;
use crate::attach as threads;
use crate::target::TargetKind;
use crate::{Error, ErrorKind, Result};

/// Beyond this many threads times CPUs, an event for their switches would take too many descriptors, and too long to open.
const MOST_SWITCH_EVENTS: u64 = 512;

/// The events on a target. Those that sample are off, or wait for a command's exec.
pub(crate) struct Attached {
    pub(crate) events: Vec<OpenEvent>,
    pub(crate) sideband: Attr,
    /// The processes that were running before, whose state must be read from `/proc`.
    pub(crate) existing: Vec<Pid>,
    pub(crate) coverage: Coverage,
}

struct Attacher<'a> {
    plan: &'a mut Plan,
    rings: &'a [CpuRings],
    events: Vec<OpenEvent>,
    sideband: Attr,
}

/// Opens the events of `plan`, except on the threads in `own`.
pub(crate) fn attach(
    target: &TargetKind,
    plan: &mut Plan,
    rings: &[CpuRings],
    own: &[Tid],
    paused: bool,
) -> Result<Attached> {
    if matches!(target, TargetKind::Command(..) | TargetKind::Processes(_)) {
        plan.make_probes_inheritable();
    }
    if affords_switch_events(target, rings.len()) {
        plan.time_threads();
    }
    plan.time_cpus();
    let mut sideband = sideband_event();
    sideband.flags.set(AttrFlags::MMAP_DATA, plan.maps_data);
    let mut attacher = Attacher { plan, rings, events: Vec::new(), sideband };
    let mut coverage = Coverage::Threads;
    let existing = match target {
        TargetKind::Command(pid, _) => {
            let at_exec = AttrFlags::INHERIT | AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC;
            let scope = |cpu| Scope::Thread(pid.main_thread(), Some(cpu));
            attacher.sample(scope, if paused { AttrFlags::INHERIT } else { at_exec }, None)?;
            attacher.follow(scope, at_exec)?;
            Vec::new()
        }
        TargetKind::Processes(pids) => {
            let members: Vec<_> = pids.iter().map(|pid| pid.main_thread()).collect();
            attacher.processes(&members, true, own)?
        }
        TargetKind::Threads(tids) => attacher.threads(tids, own)?,
        TargetKind::CurrentThread => attacher.threads(&[sampan_event::thread::current()], own)?,
        TargetKind::Cgroup(name) => {
            let cgroup = Cgroup::open(name)?;
            attacher.sample(|cpu| Scope::Cgroup(cgroup.as_fd(), cpu), AttrFlags::empty(), None)?;
            attacher.follow(|cpu| Scope::Cgroup(cgroup.as_fd(), cpu), AttrFlags::empty())?;
            let members = cgroup.processes();
            coverage = Coverage::Cgroup(cgroup);
            members
        }
        TargetKind::Cpus(cpus) => {
            coverage = Coverage::Cpus(Some(cpus.clone()));
            attacher.cpus(Some(cpus))?
        }
        TargetKind::Everything => {
            coverage = Coverage::Cpus(None);
            attacher.cpus(None)?
        }
    };
    if attacher.events.iter().all(|open| open.event.is_none()) {
        let message = "cannot record: the target has exited, or names nothing that runs; check it with ps or lscpu";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(Attached { coverage, events: attacher.events, sideband: attacher.sideband, existing })
}

/// Whether the target is threads, and few enough for one more event on each of them and each CPU.
fn affords_switch_events(target: &TargetKind, cpus: usize) -> bool {
    let threads = match target {
        TargetKind::Command(..) | TargetKind::CurrentThread => 1,
        TargetKind::Processes(pids) => {
            pids.iter().flat_map(|&pid| procfs::threads(pid)).flatten().count()
        }
        TargetKind::Threads(tids) => tids.len(),
        _ => return false,
    };
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    (threads * cpus) as u64 <= MOST_SWITCH_EVENTS.min(limit.unwrap_or(u64::MAX) / 8)
}

/// Opens the events of a whole CPU, or of a cgroup there, once more.
pub(crate) fn attach_cpu(
    plan: &mut Plan,
    rings: &CpuRings,
    sideband: Attr,
    scope: Scope<'_>,
    is_sampled: bool,
) -> Result<Vec<OpenEvent>> {
    let mut attacher =
        Attacher { plan, rings: std::slice::from_ref(rings), events: Vec::new(), sideband };
    if is_sampled {
        attacher.sample(|_| scope, AttrFlags::empty(), None)?;
    }
    attacher.follow(|_| scope, AttrFlags::empty())?;
    Ok(attacher.events)
}

impl Attacher<'_> {
    fn cpus(&mut self, only: Option<&[Cpu]>) -> Result<Vec<Pid>> {
        self.sample(Scope::Cpu, AttrFlags::empty(), only)?;
        // A process may map its code on one CPU and run it on another.
        self.follow(Scope::Cpu, AttrFlags::empty())?;
        procfs::processes().map_err(|error| Error::io("list the processes in /proc", error))
    }

    fn threads(&mut self, tids: &[Tid], own: &[Tid]) -> Result<Vec<Pid>> {
        for &tid in tids {
            procfs::process_of(tid)?;
            self.sample(|cpu| Scope::Thread(tid, Some(cpu)), AttrFlags::empty(), None)?;
        }
        // Any other thread may map the code that these run.
        self.processes(tids, false, own)
    }

    /// Follows, and perhaps samples, all threads of the processes that `members` belong to.
    fn processes(&mut self, members: &[Tid], sample: bool, own: &[Tid]) -> Result<Vec<Pid>> {
        let mut pids =
            members.iter().map(|&tid| procfs::process_of(tid)).collect::<Result<Vec<_>, _>>()?;
        pids.sort_unstable();
        pids.dedup();
        let earlier = std::mem::take(&mut self.events);
        let (opened, certain) = threads::attach(&pids, own, |(_, tid)| {
            let scope = |cpu| Scope::Thread(tid, Some(cpu));
            let sampled =
                if sample { self.sample(scope, AttrFlags::INHERIT, None) } else { Ok(()) };
            let followed = sampled.and_then(|()| self.follow(scope, AttrFlags::INHERIT));
            let events = std::mem::take(&mut self.events);
            followed.map(|()| events)
        })?;
        self.events = earlier.into_iter().chain(opened.into_iter().flatten()).collect();
        if !certain {
            let text = "Threads started so fast during the attach that some may be missing.";
            self.plan.warn(warning!(LostData, "{text}"));
        }
        Ok(pids)
    }

    fn sample<'s>(
        &mut self,
        scope: impl Fn(Cpu) -> Scope<'s>,
        flags: AttrFlags,
        only: Option<&[Cpu]>,
    ) -> Result<()> {
        let groups = self.plan.groups();
        let is_wanted = |rings: &&CpuRings| only.is_none_or(|cpus| cpus.contains(&rings.cpu));
        'cpus: for rings in self.rings.iter().filter(is_wanted) {
            for group in &groups {
                let mut leader = None;
                for &index in group {
                    let cpus = self.plan.events[index].event.cpus.as_ref();
                    if cpus.is_some_and(|cpus| !cpus.contains(&rings.cpu)) {
                        continue;
                    }
                    // A member follows its leader. Disabled, it would be left out when `validate_group` checks
                    // that the group fits the counters.
                    let flags = match leader {
                        None => flags | AttrFlags::DISABLED,
                        Some(_) => flags & AttrFlags::INHERIT,
                    };
                    let group = leader.map(|leader: usize| &self.events[leader].descriptor);
                    let Some(descriptor) = self.plan.open(index, flags, scope(rings.cpu), group)?
                    else {
                        continue 'cpus;
                    };
                    self.keep(descriptor, Some(index), leader.is_none(), rings)?;
                    leader.get_or_insert(self.events.len() - 1);
                }
            }
        }
        Ok(())
    }

    fn follow<'s>(&mut self, scope: impl Fn(Cpu) -> Scope<'s>, flags: AttrFlags) -> Result<()> {
        for rings in self.rings {
            let scope = scope(rings.cpu);
            loop {
                let sideband = &mut self.sideband;
                let attr = Attr { flags: sideband.flags | flags, ..*sideband };
                match Descriptor::open(&attr, scope, None) {
                    Ok(descriptor) => self.keep(descriptor, None, true, rings)?,
                    Err(errno) if has_gone(scope, errno) => {}
                    // New in Linux 5.12. Without it, mappings carry their inode.
                    Err(Errno::INVAL) if attr.flags.contains(AttrFlags::BUILD_ID) => {
                        sideband.flags -= AttrFlags::BUILD_ID;
                        continue;
                    }
                    Err(errno) => {
                        let action = "follow the target's mappings";
                        return Err(explain_refusal(action, &attr, scope, errno));
                    }
                }
                break;
            }
        }
        Ok(())
    }

    fn keep(
        &mut self,
        descriptor: Descriptor,
        event: Option<usize>,
        leads: bool,
        rings: &CpuRings,
    ) -> Result<()> {
        let ring = if event.is_some() { &rings.samples } else { &rings.sideband };
        let id = descriptor.redirect_to(&ring.owner).and_then(|()| descriptor.id());
        let id = id.map_err(|error| Error::io("connect an event to its ring", error))?;
        self.events.push(OpenEvent { descriptor, id, cpu: rings.cpu, event, leads });
        Ok(())
    }
}
