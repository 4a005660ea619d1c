//! What an event name resolves to.

use std::ffi::CString;
use std::sync::Arc;

use sampan_data::{Attr, AttrFlags, Cpu};

use super::invalid;
use crate::Result;

/// Events that the kernel runs, and reads, together.
#[derive(Clone, Debug, PartialEq)]
pub struct EventGroup {
    /// The leader, then the other members. Never empty.
    pub events: Vec<Event>,
}

/// What produces an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// A counter in a CPU core.
    Core,
    /// The kernel's software events.
    Software,
    /// A tracepoint.
    Tracepoint,
    /// A hardware breakpoint.
    Breakpoint,
    /// A probe in a program or library.
    Uprobe,
    /// A probe in the kernel.
    Kprobe,
    /// Any other PMU: a memory controller, an energy meter, `msr`.
    #[default]
    Other,
}

/// An event's part in a group of Intel's top-down events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopDown {
    /// `slots`, which must lead the group.
    Slots,
    /// A `slots` that was added because the group had none.
    AddedSlots,
    /// A fraction of `slots`, such as `topdown-retiring`.
    Metric,
}

/// One attribute to open, and how to present its counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// The name to show.
    pub name: String,
    /// Type, configuration, exclusions, precision and pinning. `sample_period` is 0 unless the name gave a period
    /// or, with [`AttrFlags::FREQ`], a frequency.
    pub attr: Attr,
    /// What produces it.
    pub source: Source,
    /// Whether the name said which privilege levels to measure. If not, a caller may fall back to user space.
    pub levels_chosen: bool,
    /// `:P`: sample with the highest `precise_ip` that opens.
    pub most_precise: bool,
    /// The unit of the count once it is multiplied by `scale`; empty for plain events. The clocks are in `msec`.
    pub unit: String,
    /// The factor that turns the count into `unit`.
    pub scale: f64,
    /// The only CPUs to open it on: those of one core type, or an uncore PMU's `cpumask`.
    pub cpus: Option<Vec<Cpu>>,
    /// On a hybrid CPU, the PMU of the core type that it counts on.
    pub core_type: Option<String>,
    /// If the typed name was expanded to one event for each core type, that name: `cycles:u` for `cpu_core/cycles/u`.
    pub whole: Option<String>,
    /// The `type` and `config` of the generic hardware or cache event that it counts, however it is encoded.
    pub generic: Option<(u32, u64)>,
    /// Its part in a top-down group.
    pub top_down: Option<TopDown>,
    /// How many events now precede it that the user wrote after it, because a group was split or got another leader.
    /// The events that one name expands to count as one, and only the first of them has this number.
    pub overtaken_by: usize,
    /// Whether its PMU is an uncore one, which cannot count per task. Open it on `cpus` for the whole machine.
    pub machine_wide: bool,
    /// 0, unless the count is to be added to that of the latest event of the same name whose `part` is 0.
    /// Each memory controller is a part, and so is each function of one name that is probed.
    pub part: usize,
    /// The filter to set once it is open.
    pub filter: Option<CString>,
    /// What a recording needs to decode a tracepoint's samples.
    pub tracepoint: Option<Tracepoint>,
    /// The path or function that `attr.config1` points to. Keep the event, or a clone, while opening `attr`.
    pub probe_target: Option<Arc<CString>>,
}

/// A tracepoint, as tracefs describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    /// Such as `sched`.
    pub subsystem: String,
    /// Such as `sched_switch`.
    pub name: String,
    /// The text of its `format` file.
    pub format: String,
}

impl Event {
    pub(super) fn new(name: impl Into<String>, source: Source, kind: u32, config: u64) -> Self {
        let attr = Attr { kind, config, ..Attr::default() };
        Self { name: name.into(), attr, source, scale: 1.0, ..Self::default() }
    }

    /// Its attribute as a recording stores it. A probe's `config1` is an address in our own memory, which means
    /// nothing to a reader.
    pub fn stored_attr(&self) -> Attr {
        if self.probe_target.is_some() { Attr { config1: 0, ..self.attr } } else { self.attr }
    }

    /// Whether it may be opened with `inherit`.
    ///
    /// With `attr.inherit`, the kernel reads `config1` as an address in the task that forks. The target's
    /// `fork` and `pthread_create` would then fail with EFAULT.
    pub fn inheritable(&self) -> bool {
        !matches!(self.source, Source::Uprobe | Source::Kprobe)
    }

    /// Whether it is a tracepoint, breakpoint or probe, for which the default `sample_period` is 1.
    pub fn is_discrete(&self) -> bool {
        self.takes_filter() || self.source == Source::Breakpoint
    }

    /// Leaves out the kernel and the hypervisor, and says so in the name as perf does.
    pub fn restrict_to_user(&mut self) {
        self.attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        self.levels_chosen = true;
        for name in std::iter::once(&mut self.name).chain(&mut self.whole) {
            let after = |separator| name.rsplit_once(separator).map(|(_, letters)| letters);
            let has_modifiers =
                after('/').or(after(':')).is_some_and(super::modifiers::are_modifiers);
            *name += if name.ends_with('/') || has_modifiers { "u" } else { ":u" };
        }
    }

    /// Names it `PMU/whole/`, as the share of the event `whole` that one core type counts.
    pub(super) fn named_by_core_type(self, whole: &str) -> Self {
        let name = format!("{}/{whole}/", self.core_type.as_deref().unwrap_or_default());
        Self { name, whole: Some(whole.to_owned()), ..self }
    }

    pub(super) fn takes_filter(&self) -> bool {
        matches!(self.source, Source::Tracepoint | Source::Uprobe | Source::Kprobe)
    }

    /// Filters add up: an occurrence must pass all of them.
    pub(super) fn add_filter(&mut self, filter: &str) -> Result<()> {
        if filter.trim().is_empty() {
            return Err(invalid("the filter is empty; write one like 'fd == 1'"));
        }
        if let Some(tracepoint) = &self.tracepoint {
            super::tracepoint::check_filter(tracepoint, filter)?;
        }
        let filter = match &self.filter {
            Some(earlier) => format!("({}) && ({filter})", earlier.to_string_lossy()),
            None => filter.to_owned(),
        };
        self.filter =
            Some(CString::new(filter).map_err(|_| invalid("a filter cannot hold a zero byte"))?);
        Ok(())
    }
}

/// Gives `filter` to every tracepoint and probe in `groups`, as `--filter` does for the `-e` before it.
pub fn set_filter(groups: &mut [EventGroup], filter: &str) -> Result<()> {
    let events = groups.iter_mut().flat_map(|group| &mut group.events);
    let mut events = events.filter(|event| event.takes_filter()).peekable();
    if events.peek().is_none() {
        return Err(invalid(format!(
            "the filter {filter:?} follows no tracepoint; put it after one, as in -e syscalls:sys_enter_write --filter 'fd == 1'"
        )));
    }
    events.try_for_each(|event| event.add_filter(filter))
}
