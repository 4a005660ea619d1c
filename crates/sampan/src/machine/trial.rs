//! Opens an event without starting it, to learn whether the kernel would allow it.

use sampan_data::{Attr, AttrFlags, Tid};
use sampan_event::names::Event;
use sampan_event::{Descriptor, Errno, Result, Scope, explain_refusal};

pub(super) const THIS_THREAD: Scope<'static> = Scope::Thread(Tid::new(0), None);
pub(super) const USER_ONLY: AttrFlags = AttrFlags::EXCLUDE_KERNEL.union(AttrFlags::EXCLUDE_HV);

/// How much of an event this user can measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Everything,
    UserSpace,
}

/// The attribute that asks least of the kernel: stopped, in user space only, and outside virtual machines.
pub(super) fn modest(kind: u32, config: u64) -> Attr {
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

/// Tries `event` as counting would, with the same retreat to user space.
///
/// `leader` is for one that opens only in a group.
pub(super) fn reach(leader: Option<&Event>, event: &Event) -> Result<Reach> {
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
        Ok(_) => Ok(Reach::Everything),
        Err(denial @ (Errno::ACCESS | Errno::PERM)) => {
            let user = Attr { flags: whole.flags | USER_ONLY, ..whole };
            match open(&user) {
                Ok(_) => Ok(Reach::UserSpace),
                // The PMU cannot tell the levels apart, so only permission for all of them would help.
                Err(Errno::INVAL) => Err(refusal(&whole, denial)),
                Err(errno) => Err(refusal(&user, errno)),
            }
        }
        Err(errno) => Err(refusal(&whole, errno)),
    }
}
