//! A group of events that is open on one thread, and the arming of its members.
//!
//! The kernel's own limit on overflows stops the whole group if the leader has it, and stops a breakpoint or a
//! tracepoint for good. So an armed group has an idle leader, and we count each member's overflows ourselves. The
//! kernel's limit is set too where it works, to stop the member at once. Any overflow beyond ours is ignored.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use sampan_data::{Attr, AttrFlags, ReadFormat};
use sampan_event::{Descriptor, Scope, explain_refusal};

use super::setup::Setup;
use crate::count::plan;
use crate::{Error, Result, clock};

/// In place of the overflows that are left, while someone arms the member.
const BEING_ARMED: i64 = -1;

pub(super) struct Member {
    /// Its place in the plan.
    pub event: usize,
    pub descriptor: Descriptor,
    /// The kernel's limit, or 0 for none.
    limit: u32,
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
    /// After the descriptors, since the plan must outlive them.
    pub setup: Arc<Setup>,
}

impl Group {
    /// Opens the plan's groups that belong at `scope`, disabled. A ring on a leader wakes its reader after `wakeup`
    /// bytes, or with 0 when it is half full.
    pub fn open_all(setup: &Arc<Setup>, scope: Scope<'_>, wakeup: u32) -> Result<Vec<Self>> {
        let groups = setup.plan.groups.iter().filter(|group| group.belongs_at(scope));
        groups.map(|group| Self::open(setup, group, scope, wakeup)).collect()
    }

    fn open(
        setup: &Arc<Setup>,
        planned: &plan::Group,
        scope: Scope<'_>,
        wakeup: u32,
    ) -> Result<Self> {
        let leading = |attr: Attr| {
            let flags = setup.plan.events[planned.events[0]].attr.flags & AttrFlags::OF_LEADER;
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
        for &event in &planned.events {
            let leader = idle_leader.as_ref().or(members.first().map(|first| &first.descriptor));
            let attr = setup.attr(event);
            let attr = match leader {
                Some(_) => Attr { flags: attr.flags - AttrFlags::OF_LEADER, ..attr },
                None => leading(attr),
            };
            members.push(Member {
                event,
                descriptor: setup.plan.open(event, &attr, scope, leader)?,
                limit: 0,
                left: AtomicI64::new(overflows.unwrap_or(1).into()),
                armed_at: AtomicU64::new(0),
            });
        }
        let frame = idle_leader.map(|leader| {
            open_idle(setup.dummy(), Some(&leader)).map(|starter| Frame { leader, starter })
        });
        Ok(Self { members, frame: frame.transpose()?, setup: setup.clone() })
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
            if self.setup.period(member.event) != 0 && !plan.events[member.event].is_discrete() {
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
        let Member { descriptor, limit, left, armed_at, .. } = &self.members[member];
        let before = left.load(Ordering::Acquire);
        if before <= 0 || time < armed_at.load(Ordering::Relaxed) {
            return None;
        }
        if before == 1 && *limit == 0 {
            let _ = descriptor.disable();
        }
        left.store(before - 1, Ordering::Release);
        Some(before == 1)
    }

    /// Arms a member anew if it has stopped. It is async-signal-safe.
    pub fn rearm(&self, member: usize) -> io::Result<()> {
        let Member { event, descriptor, limit, left, armed_at } = &self.members[member];
        let (Some(frame), Some(overflows)) = (&self.frame, self.setup.arming.overflows()) else {
            return Ok(());
        };
        if left.compare_exchange(0, BEING_ARMED, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return Ok(());
        }
        // The kernel disables a member a moment after its last overflow, which could be after we have enabled it.
        // And unless its period begins anew, a clock that was stopped at an overflow fires again at once.
        let stopped =
            descriptor.disable().and_then(|()| descriptor.set_period(self.setup.period(*event)));
        armed_at.store(clock::now(), Ordering::Relaxed);
        left.store(overflows.into(), Ordering::Release);
        descriptor.refresh(*limit)?;
        frame.starter.disable()?;
        frame.starter.enable().and(stopped)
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
