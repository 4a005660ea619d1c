//! Asks the kernel whether events open, alone or together. Nothing is counted.

use sampan_data::{Attr, AttrFlags, Warning, warning};
use sampan_event::names::{Event, Source};
use sampan_event::{Descriptor, Errno, Scope, cpus, refusal_reason};

use crate::ErrorKind;
use sampan_event::thread::CALLER;

/// Why an event or a metric cannot be had, and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unavailability {
    pub kind: ErrorKind,
    pub reason: String,
}

impl Unavailability {
    /// "`what`: the reason".
    pub(super) fn warning(&self, what: impl std::fmt::Display) -> Warning {
        match self.kind {
            ErrorKind::PermissionDenied => warning!(MissingPrivilege, "{what}: {}", self.reason),
            _ => warning!(Unavailable, "{what}: {}", self.reason),
        }
    }
}

/// Tries `group`, its leader first, and blames its last event for a failure.
pub(super) fn lack(group: &[&Event]) -> Option<Unavailability> {
    let (event, errno) = (group.last()?, open(group).err()?);
    // Uncore PMUs reject `exclude_kernel`, so advice to add `:u` would be wrong.
    let reason = refusal_reason(&user_space_attr(event), scope(event), errno, false);
    let (kind, mut reason) = reason
        .unwrap_or_else(|| (ErrorKind::Exhausted, crate::Error::io("count it", errno).to_string()));
    if kind == ErrorKind::PermissionDenied && event.machine_wide {
        reason.insert_str(0, "units outside the cores count the whole machine, and ");
    }
    Some(Unavailability { kind, reason })
}

/// Opens `group` and closes it again. perf_event_open() fails for a group that the counters cannot hold.
pub(super) fn open(group: &[&Event]) -> Result<(), Errno> {
    let mut opened: Vec<Descriptor> = Vec::new();
    for event in group {
        let mut attr = user_space_attr(event);
        // x86's `collect_events` skips disabled members, and Arm's `validate_event` a disabled
        // leader unless it waits for an exec.
        attr.flags.set(AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC, opened.is_empty());
        opened.push(Descriptor::open(&attr, scope(group[0]), opened.first())?);
    }
    Ok(())
}

pub(super) fn can_sample(event: &Event) -> bool {
    open(&[&Event { attr: Attr { sample_period: 1 << 20, ..event.attr }, ..event.clone() }]).is_ok()
}

/// The attr with the kernel excluded where possible. Counters fall back to user space, so only that has to open.
fn user_space_attr(event: &Event) -> Attr {
    let mut attr = event.attr;
    if event.source != Source::Other && !event.levels_chosen {
        attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    }
    attr
}

fn scope(event: &Event) -> Scope<'static> {
    let mut own = event.cpus.iter().flatten().copied().filter(|_| event.machine_wide);
    own.find(|cpu| cpus::online().contains(cpu)).map_or(Scope::Thread(CALLER, None), Scope::Cpu)
}
