//! Opens an event without starting it, to learn whether the kernel would allow it.

use sampan_data::{Attr, AttrFlags};
use sampan_event::names::Event;
use sampan_event::thread::CALLER;
use sampan_event::{Descriptor, Errno, Result, Scope, explain_refusal};

pub(super) const THIS_THREAD: Scope<'static> = Scope::Thread(CALLER, None);
pub(super) const USER_ONLY: AttrFlags = AttrFlags::EXCLUDE_KERNEL.union(AttrFlags::EXCLUDE_HV);

/// The privilege levels at which this user may count an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AllowedLevels {
    All,
    UserSpace,
}

/// The attribute that needs least privilege: disabled, and excluding the kernel, the hypervisor and guests.
pub(super) fn minimal_attr(kind: u32, config: u64) -> Attr {
    Attr {
        kind,
        config,
        flags: USER_ONLY | AttrFlags::DISABLED | AttrFlags::EXCLUDE_GUEST,
        ..Attr::default()
    }
}

pub(super) fn open(attr: &Attr) -> Result<Descriptor, Errno> {
    Descriptor::open(attr, THIS_THREAD, None)
}

/// Opens `event` as counting would, with the same retry under `attr.exclude_kernel`. `leader` is for an event that
/// opens only in a group.
pub(super) fn allowed_levels(leader: Option<&Event>, event: &Event) -> Result<AllowedLevels> {
    let cpu = event.cpus.iter().flatten().next().filter(|_| event.machine_wide);
    let scope = cpu.map_or(THIS_THREAD, |&cpu| Scope::Cpu(cpu));
    let whole = Attr { flags: event.attr.flags | AttrFlags::DISABLED, ..event.attr };
    let refusal = |attr, errno| explain_refusal("count it", attr, scope, errno);
    let open = |attr: &Attr| {
        let leader = leader.map(|leader| Attr { flags: attr.flags, ..leader.attr });
        let leader = leader.map(|leader| Descriptor::open(&leader, scope, None)).transpose()?;
        Descriptor::open(attr, scope, leader.as_ref()).map(drop)
    };
    match open(&whole) {
        Ok(_) => Ok(AllowedLevels::All),
        Err(denial @ (Errno::ACCESS | Errno::PERM)) => {
            let user = Attr { flags: whole.flags | USER_ONLY, ..whole };
            match open(&user) {
                Ok(_) => Ok(AllowedLevels::UserSpace),
                // The PMU cannot tell the levels apart, so only permission for all of them would help.
                Err(Errno::INVAL) => Err(refusal(&whole, denial)),
                Err(errno) => Err(refusal(&user, errno)),
            }
        }
        Err(errno) => Err(refusal(&whole, errno)),
    }
}
