//! Asks the kernel whether events open, alone or together. Nothing is counted.

use sampan_data::{Attr, AttrFlags};
use sampan_event::names::{Event, Source};
use sampan_event::{Descriptor, Errno, Scope, cpus, explain_refusal};

use crate::ErrorKind;
use sampan_event::thread::CALLER;

/// Why a metric cannot be had, and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unavailability {
    pub kind: ErrorKind,
    pub reason: String,
}

/// Tries `group`, its leader first, and blames its last event for a failure.
pub(super) fn lack(group: &[&Event]) -> Option<Unavailability> {
    let (event, errno) = (group.last()?, open(group).err()?);
    let error = explain_refusal("count it", &user_space_attr(event), scope(event), errno);
    let message = error.to_string();
    let reason = message.strip_prefix("cannot count it: ").unwrap_or(&message);
    // Uncore PMUs reject `exclude_kernel`, so advice to add `:u` would be wrong.
    let reason = reason.split(", or add :u").next().unwrap_or(reason);
    let reason = match error.kind() {
        ErrorKind::PermissionDenied if event.machine_wide => {
            format!("units outside the cores count the whole machine, and {reason}")
        }
        _ => reason.into(),
    };
    Some(Unavailability { kind: error.kind(), reason })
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
