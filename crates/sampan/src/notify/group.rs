//! A group of events that is open on one thread, and the arming of its members.
//!
//! The kernel's own limit on overflows stops the whole group if the leader has it, and stops a breakpoint or a
//! tracepoint for good. So an armed group has an idle leader, and we count each member's overflows ourselves. The
//! kernel's limit is set too where it works, to stop the member at once. Any overflow beyond ours is ignored.
//!
//! On a hybrid CPU a thread has a group for each core type, and one for the other members. These are *peers*, and
//! the twins of a member share its arming.

use std::io;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use sampan_data::{Attr, AttrFlags, ReadFormat};
use sampan_event::{Descriptor, Scope, explain_refusal};

use super::setup::Setup;
use crate::count::counts::Tally;
use crate::{Error, Result, clock};

/// In place of the overflows that are left, while someone arms the member.
const BEING_ARMED: i64 = -1;
/// Room on the stack for the reading of a group of 60 members.
const MOST_WORDS: usize = 128;

pub(super) struct Member {
    /// Its place in the plan.
    pub event: usize,
    pub descriptor: Descriptor,
    /// The kernel's limit, or 0 for none.
    limit: u32,
    budget: Arc<Budget>,
}

/// The overflows that a member is still armed for.
struct Budget {
    left: AtomicI64,
    armed_at: AtomicU64,
}

/// The two idle events of an armed group.
struct Frame {
    leader: Descriptor,
    /// A member from another unit than its leader's starts only when the group is next scheduled. Enabling this
    /// one has that done at once, without stopping the others.
    starter: Descriptor,
}

pub(super) struct Group {
    pub members: Vec<Member>,
    frame: Option<Frame>,
    peers: OnceLock<Vec<Weak<Group>>>,
    /// After the descriptors, since the plan must outlive them.
    pub setup: Arc<Setup>,
}

impl Group {
    /// Opens the plan's groups that belong at `scope`, disabled. A ring on a leader wakes its reader after `wakeup`
    /// bytes, or with 0 when it is half full.
    pub fn open_all(setup: &Arc<Setup>, scope: Scope<'_>, wakeup: u32) -> Result<Vec<Self>> {
        let groups = setup.plan.groups.iter().filter(|group| group.belongs_at(scope));
        let mut groups: Vec<Vec<usize>> = groups.map(|group| group.events.clone()).collect();
        // One CPU has one core type, so what was split off its group can return.
        let has_core_type = |events: &Vec<usize>| setup.plan.events[events[0]].core_type.is_some();
        if let Scope::Thread(_, Some(_)) = scope
            && groups.iter().any(has_core_type)
        {
            let in_software =
                |events: &mut Vec<usize>| !events.iter().any(|&it| setup.plan.in_core(it));
            let others: Vec<_> = groups.extract_if(.., in_software).flatten().collect();
            groups[0].extend(others);
        }
        let mut budgets = vec![None; setup.plan.layout.counts.len()];
        groups.iter().map(|events| Self::open(setup, events, scope, wakeup, &mut budgets)).collect()
    }

    /// Makes peers of the groups of one thread, if a hybrid CPU has split them.
    pub fn introduce(groups: &[Arc<Self>]) {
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

    /// `budgets` has those of the members whose first twin is open.
    fn open(
        setup: &Arc<Setup>,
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
        let open_idle = |attr: Attr, leader: Option<&Descriptor>| {
            Descriptor::open(&attr, scope, leader)
                .map_err(|errno| explain_refusal("arm a group", &attr, scope, errno))
        };
        let overflows = setup.arming.overflows();
        let idle_leader = overflows.map(|_| open_idle(leading(setup.dummy()), None)).transpose()?;
        let mut members: Vec<Member> = Vec::new();
        for &event in events {
            let leader = idle_leader.as_ref().or(members.first().map(|first| &first.descriptor));
            let attr = setup.attr(event);
            let attr = match leader {
                Some(_) => Attr { flags: attr.flags - AttrFlags::OF_LEADER, ..attr },
                None => leading(attr),
            };
            let left = AtomicI64::new(overflows.unwrap_or(1).into());
            let mut budget = Arc::new(Budget { left, armed_at: AtomicU64::new(0) });
            if let Some(member) = setup.member(event).filter(|_| setup.is_twin(event)) {
                budget = budgets[member].get_or_insert(budget).clone();
            }
            members.push(Member {
                event,
                descriptor: setup.plan.open(event, &attr, scope, leader)?,
                limit: 0,
                budget,
            });
        }
        let frame = idle_leader.map(|leader| {
            open_idle(setup.dummy(), Some(&leader)).map(|starter| Frame { leader, starter })
        });
        Ok(Self {
            members,
            frame: frame.transpose()?,
            peers: OnceLock::new(),
            setup: setup.clone(),
        })
    }

    /// Has the kernel stop each member itself, if the ring holds all their overflows. It counts a lost one, and we
    /// would wait for that for ever.
    pub fn set_limits(&mut self, ring_size: usize) -> Result<()> {
        let Setup { arming, plan, sample_size, .. } = &*self.setup;
        let room = ring_size / sample_size / (plan.events.len() + 1);
        let Some(limit) = arming.overflows().filter(|&it| it as usize <= room) else {
            return Ok(());
        };
        for member in &mut self.members {
            let has_own_limit =
                !plan.events[member.event].is_discrete() && !self.setup.is_twin(member.event);
            if self.setup.period(member.event) != 0 && has_own_limit {
                member.limit = limit;
                member
                    .descriptor
                    .refresh(limit)
                    .map_err(|error| Error::io("arm an event", error))?;
            }
        }
        Ok(())
    }

    pub fn leader(&self) -> &Descriptor {
        self.frame.as_ref().map_or(&self.members[0].descriptor, |frame| &frame.leader)
    }

    /// The place of the first member among the group's counts.
    pub fn first_count(&self) -> usize {
        self.frame.is_some().into()
    }

    pub fn switch(&self, on: bool) -> Result<()> {
        if on { self.leader().enable() } else { self.leader().disable() }
            .map_err(|error| Error::io("switch an event on or off", error))
    }

    /// Has a member begin its latest period. The group must be switched off.
    pub fn take_period(&self, member: usize) -> Result<()> {
        let mut changed =
            self.members.iter().filter(|it| self.setup.member(it.event) == Some(member));
        changed
            .try_for_each(|member| member.descriptor.set_period(self.setup.period(member.event)))
            .map_err(|error| Error::io("change a period", error))
    }

    /// Books an overflow. Says whether it is the member's last, or gives `None` if it was not armed for it.
    ///
    /// Only the ring's reader calls this. It is async-signal-safe.
    pub fn spend(&self, member: usize, time: u64) -> Option<bool> {
        if self.frame.is_none() {
            return Some(false);
        }
        let Member { limit, budget, .. } = &self.members[member];
        let Budget { left, armed_at } = &**budget;
        let before = left.load(Ordering::Acquire);
        if before <= 0 || time < armed_at.load(Ordering::Relaxed) {
            return None;
        }
        if before == 1 && *limit == 0 {
            let _ = self.for_twins(budget, |_, twin| twin.descriptor.disable());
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
        // The kernel disables a member a moment after its last overflow, which could be after we have enabled it.
        // And unless its period begins anew, a clock that was stopped at an overflow fires again at once.
        let stopped = self.for_twins(budget, |_, Member { event, descriptor, .. }| {
            descriptor.disable().and_then(|()| descriptor.set_period(self.setup.period(*event)))
        });
        armed_at.store(clock::now(), Ordering::Relaxed);
        left.store(overflows.into(), Ordering::Release);
        let started = self.for_twins(budget, |frame, twin| {
            twin.descriptor.refresh(twin.limit)?;
            frame.starter.disable()?;
            frame.starter.enable()
        });
        started.and(stopped)
    }

    /// Calls `act` for each member of an armed group or its peers that has this budget.
    fn for_twins(
        &self,
        budget: &Arc<Budget>,
        act: impl Fn(&Frame, &Member) -> io::Result<()>,
    ) -> io::Result<()> {
        let in_group = |group: &Self| {
            let twin = group.members.iter().find(|it| Arc::ptr_eq(&it.budget, budget));
            group.frame.as_ref().zip(twin).map_or(Ok(()), |(frame, twin)| act(frame, twin))
        };
        self.peers().map(|peer| in_group(&peer)).fold(in_group(self), io::Result::and)
    }

    /// Gives `visit` each member's place in the plan, and what it has counted by now. It is async-signal-safe.
    pub fn read(&self, mut visit: impl FnMut(usize, Option<Tally>)) {
        let mut words = [0; MOST_WORDS];
        let filled = self.leader().read(&mut words).unwrap_or(0);
        let step = 1 + usize::from(self.setup.common.read_format.contains(ReadFormat::LOST));
        for (member, place) in self.members.iter().zip(self.first_count()..) {
            let raw = words[..filled].get(3 + place * step);
            visit(
                member.event,
                raw.map(|&raw| Tally { raw, enabled: words[1], running: words[2] }),
            );
        }
    }

    /// The overflows that found their ring full. It is 0 before Linux 6.0.
    pub fn lost(&self) -> u64 {
        if !self.setup.common.read_format.contains(ReadFormat::LOST) {
            return 0;
        }
        let mut words = vec![0; 3 + 2 * (self.members.len() + 2)];
        // It cannot be read while a thread is halfway through inheriting it, and then the ring's word must do.
        let filled = self.leader().read(&mut words).unwrap_or(0);
        let losses = words[..filled].iter().skip(4).step_by(2).skip(self.first_count());
        // A member with the kernel's limit has room for all that it was armed for. Yet Linux 7.3 counts as lost the
        // periods that it skips of a fast clock, which use up none of the limit.
        losses
            .zip(&self.members)
            .filter(|(_, member)| member.limit == 0)
            .map(|(lost, _)| lost)
            .sum()
    }

    /// Stops it for good. Closing would not, while a forked child has a copy of the descriptors.
    pub fn end(&self) {
        let _ = self.leader().disable();
        for Member { descriptor, .. } in &self.members {
            // The members of a leader that is closed go on by themselves.
            let _ = (descriptor.stop_signals(), descriptor.disable());
        }
        self.setup.ledger.counted_lost.fetch_add(self.lost(), Ordering::Relaxed);
    }
}
