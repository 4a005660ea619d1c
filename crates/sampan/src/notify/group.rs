//! One event group of a notifier, open on one thread, and the arming of its members.
//!
//! The kernel can disable an event after N overflows (`PERF_EVENT_IOC_REFRESH`). But on a leader that stops the whole
//! group, and a breakpoint or tracepoint stays stopped for good. So an armed group gets a dummy as its leader, and we
//! count each member's overflows as we read them, and ignore any beyond its [`Budget`]. The kernel's limit is set as
//! well where it works, since it stops the member at once.
//!
//! On a hybrid CPU a thread has a group for each core type, and one for the other members. These are *peers*. A
//! member's *variants*, its events on each core type, share one budget.

use std::io;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use sampan_data::{Attr, AttrFlags, ReadFormat};
use sampan_event::{CounterReading, Descriptor, ReadView, Scope, explain_refusal};

use super::setup::NotifierSetup;
use crate::{Error, Result, clock};

/// The value of [`Budget::left`] while a thread is rearming the member.
const BEING_ARMED: i64 = -1;
/// Enough for `read()` on a group of 60 members. The buffer is on the stack, since a signal handler uses it.
const MOST_WORDS: usize = 128;

pub(super) struct GroupMember {
    /// Its index in the plan.
    pub event: usize,
    pub descriptor: Descriptor,
    /// The argument of `PERF_EVENT_IOC_REFRESH`, or 0 if the kernel does not stop this member.
    limit: u32,
    budget: Arc<Budget>,
}

/// The overflows that a member is still armed for.
struct Budget {
    left: AtomicI64,
    armed_at: AtomicU64,
}

/// The two dummy events of an armed group.
struct ArmingDummies {
    leader: Descriptor,
    /// A member on another PMU than its leader's starts only when the group is next scheduled in. Disabling and
    /// enabling this dummy makes the kernel do that at once, without stopping the other members.
    rescheduler: Descriptor,
}

pub(super) struct OverflowGroup {
    pub members: Vec<GroupMember>,
    dummies: Option<ArmingDummies>,
    peers: OnceLock<Vec<Weak<OverflowGroup>>>,
    /// Declared after the descriptors, since the plan must outlive them.
    pub setup: Arc<NotifierSetup>,
}

impl OverflowGroup {
    /// Opens the plan's groups that belong at `scope`, disabled. `wakeup` is the leaders' `attr.wakeup_watermark`,
    /// where 0 means half of the ring.
    pub fn open_all(
        setup: &Arc<NotifierSetup>,
        scope: Scope<'_>,
        wakeup: u32,
    ) -> Result<Vec<Self>> {
        let groups = setup.plan.groups.iter().filter(|group| group.belongs_at(scope));
        let mut groups: Vec<Vec<usize>> = groups.map(|group| group.events.clone()).collect();
        // One CPU has one core type, so the software events that were split off can rejoin its hardware group.
        let has_core_type = |events: &Vec<usize>| setup.plan.events[events[0]].core_type.is_some();
        if let Scope::Thread(_, Some(_)) = scope
            && groups.iter().any(has_core_type)
        {
            let in_software = |events: &mut Vec<usize>| setup.plan.in_software(events);
            let others: Vec<_> = groups.extract_if(.., in_software).flatten().collect();
            groups[0].extend(others);
        }
        let mut budgets = vec![None; setup.plan.layout.counts.len()];
        groups.iter().map(|events| Self::open(setup, events, scope, wakeup, &mut budgets)).collect()
    }

    /// Makes peers of the groups of one thread, if a hybrid CPU has split them.
    pub fn link_peers(groups: &[Arc<Self>]) {
        for group in groups {
            let others = groups.iter().filter(|other| !Arc::ptr_eq(other, group));
            if group.setup.plan.events.iter().any(|event| event.core_type.is_some()) {
                group.peers.get_or_init(|| others.map(Arc::downgrade).collect());
            }
        }
    }

    pub fn peers(&self) -> impl Iterator<Item = Arc<Self>> {
        self.peers.get().into_iter().flatten().filter_map(Weak::upgrade)
    }

    /// Whether it runs only on one core type.
    pub fn has_core_type(&self) -> bool {
        self.members.iter().any(|it| self.setup.plan.events[it.event].core_type.is_some())
    }

    /// `budgets` holds, for each member, the budget of a variant that is open already.
    fn open(
        setup: &Arc<NotifierSetup>,
        events: &[usize],
        scope: Scope<'_>,
        wakeup: u32,
        budgets: &mut [Option<Arc<Budget>>],
    ) -> Result<Self> {
        let leading = |attr: Attr| {
            let flags = setup.plan.events[events[0]].attr.flags & AttrFlags::OF_LEADER;
            Attr {
                flags: attr.flags | flags | AttrFlags::DISABLED | AttrFlags::WATERMARK,
                wakeup,
                ..attr
            }
        };
        let open_dummy = |attr: Attr, leader: Option<&Descriptor>| {
            Descriptor::open(&attr, scope, leader)
                .map_err(|errno| explain_refusal("arm a group", &attr, scope, errno))
        };
        let overflows = setup.arming.overflows();
        let dummy_leader =
            overflows.map(|_| open_dummy(leading(setup.dummy()), None)).transpose()?;
        let mut members: Vec<GroupMember> = Vec::new();
        for &event in events {
            let leader = dummy_leader.as_ref().or(members.first().map(|first| &first.descriptor));
            let attr = setup.attr(event);
            let attr = match leader {
                Some(_) => Attr { flags: attr.flags - AttrFlags::OF_LEADER, ..attr },
                None => leading(attr),
            };
            let left = AtomicI64::new(overflows.unwrap_or(1).into());
            let mut budget = Arc::new(Budget { left, armed_at: AtomicU64::new(0) });
            if let Some(member) = setup.member(event).filter(|_| setup.is_variant(event)) {
                budget = budgets[member].get_or_insert(budget).clone();
            }
            members.push(GroupMember {
                event,
                descriptor: setup.plan.open(event, &attr, scope, leader)?,
                limit: 0,
                budget,
            });
        }
        let dummies = dummy_leader.map(|leader| {
            open_dummy(setup.dummy(), Some(&leader))
                .map(|rescheduler| ArmingDummies { leader, rescheduler })
        });
        Ok(Self {
            members,
            dummies: dummies.transpose()?,
            peers: OnceLock::new(),
            setup: setup.clone(),
        })
    }

    /// Sets the kernel's limit on each member, if the ring has room for all their overflows. A lost sample would use up
    /// the kernel's limit but not our budget, and the member would stop without a last overflow.
    pub fn set_limits(&mut self, ring_size: usize) -> Result<()> {
        let NotifierSetup { arming, plan, sample_size, .. } = &*self.setup;
        let room = ring_size / sample_size / (plan.events.len() + 1);
        let Some(limit) = arming.overflows().filter(|&it| it as usize <= room) else {
            return Ok(());
        };
        for member in &mut self.members {
            let has_own_limit =
                !plan.events[member.event].is_discrete() && !self.setup.is_variant(member.event);
            if self.setup.period(member.event) != 0 && has_own_limit {
                member.limit = limit;
                let armed = member.descriptor.refresh(limit);
                armed.map_err(|error| Error::io("arm an event", error))?;
            }
        }
        Ok(())
    }

    pub fn leader(&self) -> &Descriptor {
        self.dummies.as_ref().map_or(&self.members[0].descriptor, |dummies| &dummies.leader)
    }

    /// The index of the first member in the group's `read_format`, after any dummy leader.
    fn first_index(&self) -> usize {
        self.dummies.is_some().into()
    }

    pub fn switch(&self, on: bool) -> Result<()> {
        if on { self.leader().enable() } else { self.leader().disable() }
            .map_err(|error| Error::io("switch an event on or off", error))
    }

    /// Starts a member's new period, by `PERF_EVENT_IOC_PERIOD`. The group must be disabled.
    pub fn apply_period(&self, member: usize) -> Result<()> {
        let mut changed =
            self.members.iter().filter(|it| self.setup.member(it.event) == Some(member));
        changed
            .try_for_each(|member| member.descriptor.set_period(self.setup.period(member.event)))
            .map_err(|error| Error::io("change a period", error))
    }

    /// Takes an overflow from the member's budget, and says whether it was the last. Gives `None` if the budget was
    /// spent, or the sample predates the arming. Only the ring's reader calls this. It is async-signal-safe.
    pub fn use_arming(&self, member: usize, time: u64) -> Option<bool> {
        if self.dummies.is_none() {
            return Some(false);
        }
        let GroupMember { limit, budget, .. } = &self.members[member];
        let Budget { left, armed_at } = &**budget;
        let before = left.load(Ordering::Acquire);
        if before <= 0 || time < armed_at.load(Ordering::Relaxed) {
            return None;
        }
        if before == 1 && *limit == 0 {
            let _ = self.for_variants(budget, |_, variant| variant.descriptor.disable());
        }
        left.store(before - 1, Ordering::Release);
        Some(before == 1)
    }

    /// Arms a member anew if it has stopped. It is async-signal-safe.
    pub fn rearm(&self, member: usize) -> io::Result<()> {
        let budget = &self.members[member].budget;
        let Budget { left, armed_at } = &**budget;
        let Some(overflows) = self.setup.arming.overflows() else { return Ok(()) };
        if left.compare_exchange(0, BEING_ARMED, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return Ok(());
        }
        // Disable first: the kernel does so from an irq_work after the last overflow, which could come after our
        // enable. Also restart the period, or a clock that was stopped at an overflow would fire again at once.
        let stopped = self.for_variants(budget, |_, GroupMember { event, descriptor, .. }| {
            descriptor.disable().and_then(|()| descriptor.set_period(self.setup.period(*event)))
        });
        armed_at.store(clock::now(), Ordering::Relaxed);
        left.store(overflows.into(), Ordering::Release);
        let started = self.for_variants(budget, |dummies, variant| {
            variant.descriptor.refresh(variant.limit)?;
            dummies.rescheduler.disable()?;
            dummies.rescheduler.enable()
        });
        started.and(stopped)
    }

    /// Calls `act` for each member that has this budget, in this armed group and in its peers.
    fn for_variants(
        &self,
        budget: &Arc<Budget>,
        act: impl Fn(&ArmingDummies, &GroupMember) -> io::Result<()>,
    ) -> io::Result<()> {
        let in_group = |group: &Self| {
            let variant = group.members.iter().find(|it| Arc::ptr_eq(&it.budget, budget));
            group
                .dummies
                .as_ref()
                .zip(variant)
                .map_or(Ok(()), |(dummies, variant)| act(dummies, variant))
        };
        self.peers().map(|peer| in_group(&peer)).fold(in_group(self), io::Result::and)
    }

    /// Calls `read()`, and gives `visit` each member's index in the plan and its reading. It is async-signal-safe.
    pub fn read(&self, mut visit: impl FnMut(usize, Option<CounterReading>)) {
        let mut words = [0; MOST_WORDS];
        self.readings(self.read_into(&mut words))
            .for_each(|(event, reading)| visit(event, reading));
    }

    /// Pairs each member's index in the plan with its part of `read`.
    pub fn readings(
        &self,
        read: Option<ReadView<'_>>,
    ) -> impl Iterator<Item = (usize, Option<CounterReading>)> {
        let members = self.members.iter().zip(self.first_index()..);
        members.map(move |(member, index)| (member.event, read.and_then(|read| read.get(index))))
    }

    fn read_into<'a>(&self, words: &'a mut [u64]) -> Option<ReadView<'a>> {
        let filled = self.leader().read(words).ok()?;
        ReadView::of(&words[..filled], self.setup.common.read_format)
    }

    /// The samples that found their ring full, by `PERF_FORMAT_LOST`. It is 0 before Linux 6.0.
    pub fn lost(&self) -> u64 {
        if !self.setup.common.read_format.contains(ReadFormat::LOST) {
            return 0;
        }
        let mut words = vec![0; 3 + 2 * (self.members.len() + 2)];
        // read() gives ECHILD while a thread is halfway through inheriting the group. PERF_RECORD_LOST must do then.
        let Some(read) = self.read_into(&mut words) else { return 0 };
        // Leave out the members with a kernel limit. The ring has room for all their overflows, yet Linux 7.3 counts as
        // lost the periods that it skips of a fast clock, which use up none of the limit.
        let members = self.members.iter().zip(self.first_index()..);
        members.filter(|(it, _)| it.limit == 0).filter_map(|(_, index)| read.lost(index)).sum()
    }

    /// Disables the events and their signals. Closing would not, while a forked child has copies of the descriptors.
    pub fn end(&self) {
        let _ = self.leader().disable();
        for GroupMember { descriptor, .. } in &self.members {
            // Each member is disabled too, since perf_group_detach lets them run on alone once their leader is closed.
            let _ = (descriptor.stop_signals(), descriptor.disable());
        }
        self.setup.stats.counted_lost.fetch_add(self.lost(), Ordering::Relaxed);
    }
}
