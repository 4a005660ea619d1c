//! A notifier's open groups with their rings: either one thread's, or one on each CPU that all threads inherit.

use std::sync::Arc;

use sampan_data::{Cpu, Tid};
use sampan_event::signal::Subscription;
use sampan_event::{Descriptor, Scope, cpus};

use super::group::OverflowGroup;
use super::hook::Hook;
use super::overflow_ring::OverflowRing;
use super::setup::NotifierSetup;
use crate::attach::{self, sideband};
use crate::{Error, Result, own_threads};

/// A hook, and the signal that calls it.
pub(super) type HookAndSignal = (Hook, i32);

/// The events of one thread, with a ring for each group.
pub(super) struct ThreadEvents {
    pub groups: Vec<Arc<OverflowGroup>>,
    /// `None` with a hook, where the signal handler owns the ring.
    pub ring: Option<OverflowRing>,
    _subscription: Option<Subscription>,
    /// A reference count: one for each [`Registration`](super::Registration), and one if the thread is in the target.
    pub holds: usize,
}

impl ThreadEvents {
    /// Opens the groups, disabled.
    pub fn open(
        setup: &Arc<NotifierSetup>,
        thread: Tid,
        hook: Option<&HookAndSignal>,
    ) -> Result<Self> {
        let wakeup = hook.is_none().into();
        let mut groups = OverflowGroup::open_all(setup, Scope::Thread(thread, None), wakeup)?;
        // Each group gets a ring: before Linux 5.19, a thread's software and hardware events cannot share one.
        let mut ring = OverflowRing::map(groups.iter().map(OverflowGroup::leader), setup)?;
        groups.iter_mut().try_for_each(|group| group.set_limits(ring.capacity()))?;
        let groups: Vec<_> = groups.into_iter().map(Arc::new).collect();
        OverflowGroup::link_peers(&groups);
        groups.iter().try_for_each(|group| ring.connect(group, group.leader()))?;
        let Some((hook, signal)) = hook else {
            return Ok(Self { groups, ring: Some(ring), _subscription: None, holds: 0 });
        };
        for member in groups.iter().flat_map(|group| &group.members) {
            let aimed = member.descriptor.signal(thread, *signal);
            aimed.map_err(|error| Error::io("aim an event's signal at its thread", error))?;
        }
        let _subscription = Some(hook.listen(thread, ring, setup));
        Ok(Self { groups, ring: None, _subscription, holds: 0 })
    }

    /// Each gives `POLLIN` when its ring has a sample, and `POLLHUP` when the thread has exited.
    pub fn leaders(&self) -> impl Iterator<Item = &Descriptor> {
        self.groups.iter().map(|group| group.leader())
    }
}

pub(super) struct CpuOverflowRing {
    cpu: Cpu,
    pub owner: Descriptor,
    pub ring: OverflowRing,
}

/// Events with `attr.inherit`. The kernel gives those a ring only if they are bound to one CPU.
#[derive(Default)]
pub(super) struct InheritedEvents {
    pub groups: Vec<Arc<OverflowGroup>>,
    pub rings: Vec<CpuOverflowRing>,
}

impl InheritedEvents {
    /// The rings last as long as thread `host`.
    pub fn map(setup: &Arc<NotifierSetup>, host: Tid) -> Result<Self> {
        let map = |cpu| {
            let owner = sideband::ring_owner(host, cpu, 1)?;
            Ok(CpuOverflowRing { cpu, ring: OverflowRing::map([&owner], setup)?, owner })
        };
        let rings = cpus::online().into_iter().map(map).collect::<Result<_>>()?;
        Ok(Self { groups: Vec::new(), rings })
    }

    /// Opens the groups on every thread, disabled, in place of any earlier ones. Says whether it is certain that no
    /// thread was missed.
    pub fn attach(&mut self, setup: &Arc<NotifierSetup>) -> Result<bool> {
        // Close the old groups first, since there may be too few debug registers for both.
        self.groups.clear();
        self.rings.iter_mut().for_each(|it| it.ring.disconnect_all());
        let open = |(_, thread)| {
            let on_cpu = |it: &CpuOverflowRing| {
                OverflowGroup::open_all(setup, Scope::Thread(thread, Some(it.cpu)), 0)
            };
            self.rings.iter().map(on_cpu).collect::<Result<Vec<_>>>()
        };
        let (roots, certain) = attach::attach(&[setup.pid], &own_threads::list(), open)?;
        for root in roots {
            for (groups, CpuOverflowRing { owner, ring, .. }) in
                root.into_iter().zip(&mut self.rings)
            {
                for group in groups.into_iter().map(Arc::new) {
                    ring.connect(&group, owner)?;
                    self.groups.push(group);
                }
            }
        }
        Ok(certain)
    }
}
