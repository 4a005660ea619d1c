//! Gets the kernel ready to record, falling back to less where it must, and describes what it got.

use sampan_data::{Attr, Marker, Metadata, Tid, TracepointFormat, Warning, warning};
use sampan_event::{cpus, limits, names};

use super::attach::{Attached, attach};
use super::options::{Options, Purpose};
use super::plan::Plan;
use super::rings::{self, CpuRings};
use super::sizing::{Demand, stack_copy_for_bursts};
use super::{capturing, hardware};
use crate::capture::TRIGGER_RING;
use crate::pipeline::metadata::{key, this_machine};
use crate::target::TargetKind;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Setup {
    /// It is dropped before the plan, whose probes it uses.
    pub(crate) attached: Attached,
    pub(crate) plan: Plan,
    pub(crate) rings: Vec<CpuRings>,
    pub(crate) demand: Demand,
    /// What to say if stacks turn out deeper than copies that had to be smaller than usual.
    pub(crate) small_copies: Option<Warning>,
}

impl Setup {
    /// `own` are the recorder's threads, the one that drains first.
    pub(crate) fn new(target: &TargetKind, options: &Options, own: &[Tid]) -> Result<Self> {
        let named = (!options.events.is_empty()).then(|| options.events.join(","));
        if matches!(options.purpose, Purpose::OffCpu { in_kernel: true }) {
            if matches!(target, TargetKind::Cpus(_)) {
                return Err(Error::invalid(
                    "a waiting thread is on no CPU; choose processes, a cgroup or the whole machine",
                ));
            }
            let events = named.as_deref().unwrap_or("cpu-clock");
            let modest =
                Options { purpose: Purpose::OffCpu { in_kernel: false }, ..options.clone() };
            return match Self::with_events(events, target, options, own) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    Self::with_events(events, target, &modest, own)
                }
                result => result,
            };
        }
        if options.for_optimisers && options.branches.is_none() {
            let with_branches = Options { branches: Some("any".into()), ..options.clone() };
            match Self::new(target, &with_branches, own) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Exhausted) => {}
                result => return result,
            }
        }
        if let Some(events) = named {
            return Self::with_events(&events, target, options, own);
        }
        if let Some(candidates) = hardware::default_events(options) {
            return Self::with_hardware(candidates, target, options, own);
        }
        if !cpus::have_counters() {
            return Self::with_events("cpu-clock", target, options, own);
        }
        match Self::with_events("cycles", target, options, own) {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Exhausted) => {
                let mut setup = Self::with_events("cpu-clock", target, options, own)?;
                let text = "Sampled cpu-clock, since this machine's counters cannot sample cycles.";
                setup.plan.warn(warning!(Fallback, "{text}"));
                Ok(setup)
            }
            result => result,
        }
    }

    /// Takes the first of `candidates` that this machine knows and can sample.
    fn with_hardware(
        candidates: &[&str],
        target: &TargetKind,
        options: &Options,
        own: &[Tid],
    ) -> Result<Self> {
        let mut refusal = None;
        for events in candidates.iter().filter(|events| names::parse(events).is_ok()) {
            match Self::with_events(events, target, options, own) {
                Err(error) if error.kind() == ErrorKind::Unsupported => refusal = Some(error),
                result => return result,
            }
        }
        let for_memory = options.data || options.weights;
        Err(refusal.filter(|_| !for_memory).unwrap_or_else(hardware::no_memory_sampling))
    }

    fn with_events(
        events: &str,
        target: &TargetKind,
        options: &Options,
        own: &[Tid],
    ) -> Result<Self> {
        let mut plan = Plan::new(events, options)?;
        let (online, page_size) = (cpus::online(), rustix::param::page_size());
        let trigger_ring =
            if options.call_graph.unwinds() { TRIGGER_RING.max(page_size) + page_size } else { 0 };
        let for_triggers = (online.len() * trigger_ring) as u64;
        let demand = Demand {
            cpus: online.len(),
            allowance: limits::ring_allowance(online.len())
                .map(|bytes| bytes.saturating_sub(for_triggers)),
            page_size,
            rate: plan.expected_rate(),
            copies_stacks: options.call_graph.unwinds(),
            ring: options.ring_size.map(|it| it.min(1 << 30).max(page_size).next_power_of_two()),
            stack_copy: options.stack_copy,
        };
        let (mut rings, sizes) = rings::map(&online, demand, own[0])?;
        let more_memory = "`ulimit -l` and kernel.perf_event_mlock_kb allow no more";
        if demand.ring.is_some_and(|wanted| sizes.samples < wanted) {
            let kib = sizes.samples / 1024;
            plan.warn(warning!(Fallback, "Each CPU's ring has only {kib} KiB: {more_memory}."));
        }
        let mut small_copies = None;
        if demand.copies_stacks && options.watching && options.stack_copy.is_none() {
            plan.set_stack_copy(stack_copy_for_bursts(sizes.samples));
        } else if demand.copies_stacks {
            let bytes = demand.stack_copy(sizes.samples);
            plan.set_stack_copy(bytes);
            if bytes < Attr::MAX_STACK_COPY && demand.stack_copy.is_none() && demand.ring.is_none()
            {
                let larger_ring = "choose a larger ring, or a lower frequency";
                let advice = if demand.allowance.is_some() { more_memory } else { larger_ring };
                let text =
                    format!("Only {} KiB of each stack were copied: {advice}.", bytes / 1024);
                small_copies = Some(warning!(TruncatedStacks, "{text}"));
            }
        }
        if options.call_graph.unwinds() && capturing::is_go(target) {
            plan.follow_frame_pointers();
        }
        plan.bpf = capturing::load_bpf(&plan, target, options, sizes.samples);
        let attached = attach(target, &mut plan, &rings, own, options.paused)?;
        // What was reported while some threads had no events yet has gaps. `/proc`, read next, has the outcome.
        rings::discard_sideband(&mut rings);
        Ok(Self { plan, rings, attached, demand, small_copies })
    }

    pub(crate) fn metadata(&self, target: &TargetKind, options: &Options) -> Metadata {
        let mut metadata = this_machine();
        metadata.core_types = cpus::core_types();
        metadata.cpus_online = Some(self.rings.len() as u32);
        metadata.cpus_available = self.rings.last().map(|rings| rings.cpu.get() + 1);
        let tracepoints = self.plan.events.iter().filter_map(|it| it.event.tracepoint.as_ref());
        let formats = tracepoints.map(|it| TracepointFormat::parse(&it.subsystem, &it.format));
        metadata.tracepoints = formats.flatten().collect();

        let mut add = |key: &str, value: &str| metadata.properties.push((key.into(), value.into()));
        add(Marker::CALL_GRAPH, options.call_graph.name());
        options.title.iter().for_each(|title| add(key::TITLE, title));
        options.shared_title.iter().for_each(|title| add(key::SHARED_TITLE, title));
        if matches!(target, TargetKind::Everything | TargetKind::Cpus(_)) {
            add(key::WHOLE_MACHINE, "yes");
        }
        for warning in &self.plan.warnings {
            add(key::WARNING_KIND, &(warning.kind() as u8).to_string());
            add(key::WARNING, warning);
        }
        metadata
    }
}
