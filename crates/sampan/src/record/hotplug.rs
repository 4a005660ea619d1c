//! Opens the events of a CPU that comes online while we record.
//!
//! An event on a thread works again when its CPU comes back online. One on a whole CPU or a cgroup is removed by
//! `perf_event_exit_cpu`, and must be opened anew.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use sampan_data::{Attr, Cpu, Tid};
use sampan_event::Scope;
use sampan_event::cgroup::Cgroup;
use sampan_event::cpus::{self, online_epoch};

use super::attach::attach_cpu;
use super::event_set::OpenEvent;
use super::plan::Plan;
use super::rings::{self, CpuRings};
use super::sizing::Demand;
use crate::{Error, ErrorKind, Result};

const INTERVAL: Duration = Duration::from_millis(100);

/// What the events of each CPU watch.
pub(crate) enum Coverage {
    Threads,
    Cgroup(Cgroup),
    /// All CPUs, or only these.
    Cpus(Option<Vec<Cpu>>),
}

pub(crate) struct Hotplug {
    plan: Plan,
    sideband: Attr,
    coverage: Coverage,
    demand: Demand,
    epochs: FxHashMap<Cpu, Option<u64>>,
    checked: Instant,
}

impl Hotplug {
    pub(crate) fn new(
        plan: Plan,
        sideband: Attr,
        coverage: Coverage,
        demand: Demand,
        rings: &[CpuRings],
    ) -> Self {
        let epochs = rings.iter().map(|rings| (rings.cpu, online_epoch(rings.cpu))).collect();
        Self { plan, sideband, coverage, demand, epochs, checked: Instant::now() }
    }

    /// The CPUs that have come online since the last call.
    pub(crate) fn arrivals(&mut self) -> Vec<Cpu> {
        if self.checked.elapsed() < INTERVAL {
            return Vec::new();
        }
        self.checked = Instant::now();
        let mut online = cpus::online();
        online.retain(|&cpu| match self.coverage {
            Coverage::Threads => self.epochs.insert(cpu, None).is_none(),
            _ => self.epochs.insert(cpu, online_epoch(cpu)) != Some(self.epochs[&cpu]),
        });
        online
    }

    /// Rings for a CPU that has none, to be drained by the calling thread.
    pub(crate) fn map(&self, cpu: Cpu) -> Result<Vec<CpuRings>> {
        Ok(rings::map(&[cpu], self.demand, Tid::new(0))?.0)
    }

    pub(crate) fn open(&mut self, rings: &CpuRings) -> Result<Vec<OpenEvent>> {
        let (scope, is_sampled) = match &self.coverage {
            Coverage::Threads => {
                return Err(Error::new(ErrorKind::Unsupported, "it was offline at the start"));
            }
            Coverage::Cgroup(cgroup) => (Scope::Cgroup(cgroup.as_fd(), rings.cpu), true),
            Coverage::Cpus(only) => {
                (Scope::Cpu(rings.cpu), only.as_ref().is_none_or(|only| only.contains(&rings.cpu)))
            }
        };
        self.plan.adopt_cpu(rings.cpu);
        attach_cpu(&mut self.plan, rings, self.sideband, scope, is_sampled)
    }
}
