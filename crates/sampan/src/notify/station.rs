//! The groups and rings of a notifier: those of one thread, or those that all threads inherit.

use std::sync::Arc;

use sampan_data::{Cpu, Tid};
use sampan_event::signal::Subscription;
use sampan_event::{Descriptor, Scope, cpus};

use super::feed::{Feed, ring_owner};
use super::group::Group;
use super::hook::Hook;
use super::setup::Setup;
use crate::attach;
use crate::{Error, Result, service};

/// A hook, and the signal that calls it.
pub(super) type Signalled = (Hook, i32);

/// The events of one thread, with a ring for each group.
pub(super) struct Station {
    pub groups: Vec<Arc<Group>>,
    /// `None` if the signal handler has it.
    pub feed: Option<Feed>,
    _subscription: Option<Subscription>,
    /// The registrations, and one more if the thread is a part of the target.
    pub holds: usize,
}

impl Station {
    /// Its groups are switched off.
    pub fn open(setup: &Arc<Setup>, thread: Tid, hook: Option<&Signalled>) -> Result<Self> {
        let wakeup = hook.is_none().into();
        let mut groups = Group::open_all(setup, Scope::Thread(thread, None), wakeup)?;
        let mut feed = Feed::map(groups[0].leader(), setup)?;
        // Before Linux 5.19, a thread's software and hardware events cannot share a ring.
        groups[1..].iter().try_for_each(|group| feed.add_ring(group.leader()))?;
        groups.iter_mut().try_for_each(|group| group.set_limits(feed.capacity()))?;
        let groups: Vec<_> = groups.into_iter().map(Arc::new).collect();
        Group::introduce(&groups);
        groups.iter().try_for_each(|group| feed.connect(group, group.leader()))?;
        let Some((hook, signal)) = hook else {
            return Ok(Self { groups, feed: Some(feed), _subscription: None, holds: 0 });
        };
        for member in groups.iter().flat_map(|group| &group.members) {
            let aimed = member.descriptor.signal(thread, *signal);
            aimed.map_err(|error| Error::io("aim an event's signal at its thread", error))?;
        }
        let _subscription = Some(hook.listen(thread, feed, setup));
        Ok(Self { groups, feed: None, _subscription, holds: 0 })
    }

    /// Each is readable when its ring has something, and hangs up when the thread has exited.
    pub fn doorbells(&self) -> impl Iterator<Item = &Descriptor> {
        self.groups.iter().map(|group| group.leader())
    }
}

pub(super) struct CpuFeed {
    cpu: Cpu,
    pub owner: Descriptor,
    pub feed: Feed,
}

/// Events that pass to new threads. The kernel gives those a ring only if they keep to one CPU.
#[derive(Default)]
pub(super) struct Inherited {
    pub groups: Vec<Arc<Group>>,
    pub feeds: Vec<CpuFeed>,
}

impl Inherited {
    /// The rings last as long as thread `host`.
    pub fn map(setup: &Arc<Setup>, host: Tid) -> Result<Self> {
        let map = |cpu| {
            let owner = ring_owner(host, cpu)?;
            Ok(CpuFeed { cpu, feed: Feed::map(&owner, setup)?, owner })
        };
        Ok(Self {
            groups: Vec::new(),
            feeds: cpus::online().into_iter().map(map).collect::<Result<_>>()?,
        })
    }

    /// Opens the groups on every thread, switched off, in place of any that have ended. Says whether it is certain
    /// that no thread was missed.
    pub fn attach(&mut self, setup: &Arc<Setup>) -> Result<bool> {
        // There may be no breakpoint slots for the old groups and the new at once.
        self.groups.clear();
        self.feeds.iter_mut().for_each(|it| it.feed.disconnect_all());
        let open = |(_, thread)| {
            let on_cpu =
                |it: &CpuFeed| Group::open_all(setup, Scope::Thread(thread, Some(it.cpu)), 0);
            self.feeds.iter().map(on_cpu).collect::<Result<Vec<_>>>()
        };
        let (roots, certain) = attach::attach(&[setup.pid], &service::own_threads(), open)?;
        for root in roots {
            for (groups, CpuFeed { owner, feed, .. }) in root.into_iter().zip(&mut self.feeds) {
                for group in groups.into_iter().map(Arc::new) {
                    feed.connect(&group, owner)?;
                    self.groups.push(group);
                }
            }
        }
        Ok(certain)
    }
}
