//! Opens an event of the plan: what it gives up when the kernel refuses it, and why it is refused in the end.

use sampan_data::{Attr, AttrFlags, ReadFormat, SampleType, warning};
use sampan_event::names::{Event, Source};
use sampan_event::{Descriptor, Errno, Scope, explain_refusal};

use super::{Plan, Sampled, dummy_event};
use crate::{Error, ErrorKind, Result};

impl Plan {
    /// Opens one copy of an event, with `flags` added. `None` means that the thread or the CPU has gone.
    pub(crate) fn open(
        &mut self,
        index: usize,
        mut flags: AttrFlags,
        scope: Scope<'_>,
        leader: Option<&Descriptor>,
    ) -> Result<Option<Descriptor>> {
        let (sampled, ibs) = (&mut self.events[index], self.ibs.as_ref());
        let Sampled { event, tracepoint, .. } = &sampled;
        let action = format!("sample {:?}", event.name);
        if flags.contains(AttrFlags::INHERIT) && !event.inheritable() && tracepoint.is_none() {
            flags -= AttrFlags::INHERIT;
            let text = "leaves out threads and processes that started later, since tracefs cannot be written; \
                        record as root, or record a cgroup.";
            warning!(MissingPrivilege, "{} {text}", event.name).add_to(&mut self.warnings);
        }
        let mut without_guests = None;
        let descriptor = loop {
            let mut attr = sampled.opened();
            attr.flags |= flags;
            ibs.inspect(|ibs| ibs.adapt(&sampled.event, &mut attr));
            match Descriptor::open(&attr, scope, leader) {
                Ok(descriptor) => break descriptor,
                Err(errno) if has_gone(scope, errno) => return Ok(None),
                Err(errno) if !sampled.is_open && ask_for_less(&mut sampled.event, errno) => {
                    without_guests =
                        attr.flags.contains(AttrFlags::EXCLUDE_GUEST).then_some((attr, errno));
                }
                Err(errno) => {
                    // Apple's driver insists on `exclude_guest`, so the refusal from before we cleared it has the cause.
                    let earlier = without_guests.filter(|_| errno == Errno::OPNOTSUPP);
                    let (attr, errno) = earlier.unwrap_or((attr, errno));
                    return Err(self.explain(index, &action, attr, scope, errno));
                }
            }
        };
        sampled.is_open = true;
        let copies_stacks = sampled.event.attr.sample_type.contains(SampleType::STACK_USER);
        // The program of a probe that is opened as a tracepoint would have to be of another type.
        if let Some(bpf) =
            self.bpf.as_ref().filter(|_| copies_stacks && sampled.tracepoint.is_none())
        {
            bpf.attach(&descriptor, &sampled.event.attr);
        }
        if let Some(filter) = &sampled.event.filter {
            descriptor.set_filter(filter).map_err(|_| {
                let message = format!("cannot {action}: the kernel refuses the filter {filter:?}; write one like 'fd == 1'");
                Error::invalid(message)
            })?;
        }
        Ok(Some(descriptor))
    }

    /// Finds out by trial whether the event's group is to blame, since all that the kernel says is EINVAL.
    fn explain(
        &self,
        index: usize,
        action: &str,
        attr: Attr,
        scope: Scope<'_>,
        errno: Errno,
    ) -> Error {
        let Sampled { event, leader, .. } = &self.events[index];
        let plain = || explain_refusal(action, &attr, scope, errno);
        if let Some(error) = self.explain_missing_variant(index, action) {
            return error;
        }
        if errno != Errno::INVAL || !matches!(event.source, Source::Core | Source::Other) {
            return plain();
        }
        if let Some(error) = self.ibs.as_ref().and_then(|ibs| ibs.explain(action, event)) {
            return error;
        }
        let Some(leader) = *leader else { return plain() };
        let flags = (attr.flags | AttrFlags::DISABLED) - AttrFlags::ENABLE_ON_EXEC;
        if Descriptor::open(&Attr { flags, ..attr }, scope, None).is_ok() {
            let before = self.events[..index].iter().filter(|it| it.leader == Some(leader)).count();
            let message = format!(
                "cannot {action} in its group: a group's events must all have a counter at once, and this CPU \
                 has none left for it beside the {} before it; split the group, or leave out the braces so that \
                 the events take turns",
                before + 1
            );
            return Error::new(ErrorKind::Exhausted, message);
        }
        plain()
    }

    /// If only some core types of a hybrid CPU have the event, names it on those. Sampling it there under its
    /// plain name would pass a part of the program for the whole.
    fn explain_missing_variant(&self, index: usize, action: &str) -> Option<Error> {
        let event = &self.events[index].event;
        let (whole, core_type) = event.whole.as_ref().zip(event.core_type.as_ref())?;
        let exists = |event: &Event| {
            let Attr { kind, config, config1, .. } = event.attr;
            let flags = AttrFlags::DISABLED
                | AttrFlags::EXCLUDE_KERNEL
                | AttrFlags::EXCLUDE_HV
                | AttrFlags::EXCLUDE_GUEST;
            can_open(Attr { kind, config, config1, flags, ..Attr::default() })
        };
        let variants = self.events.iter().map(|it| &it.event).filter(|it| it.whole == event.whole);
        let others: Vec<_> = variants.filter(|it| exists(it)).map(|it| it.name.as_str()).collect();
        (!others.is_empty() && !exists(event)).then(|| {
            let message = format!(
                "cannot {action}: {core_type} has no {whole:?}; to sample only what runs on the other cores, use -e {}",
                others.join(",")
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

/// Whether the thread has exited, or the CPU gone offline, since it was listed.
pub(crate) fn has_gone(scope: Scope<'_>, errno: Errno) -> bool {
    match scope {
        // An exiting thread has no memory any more, and then only root may look at it.
        Scope::Thread(tid, _) => {
            errno == Errno::SRCH
                || (errno == Errno::ACCESS && sampan_event::procfs::is_exiting(tid))
        }
        Scope::Cpu(cpu) | Scope::Cgroup(_, cpu) => {
            errno == Errno::NODEV && !sampan_event::cpus::online().contains(&cpu)
        }
    }
}

/// Gives up the next thing that may have caused `errno`, and says whether there was one.
fn ask_for_less(event: &mut Event, errno: Errno) -> bool {
    let with_losses = Attr { read_format: ReadFormat::LOST, ..dummy_event() };
    let with_weights = Attr { sample_type: SampleType::WEIGHT_STRUCT, ..dummy_event() };
    let attr = &mut event.attr;
    match errno {
        // Without the kernel, its own tracepoints and probes would open and never fire.
        Errno::ACCESS | Errno::PERM
            if !event.levels_chosen
                && !matches!(event.source, Source::Tracepoint | Source::Kprobe) =>
        {
            attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
            event.restrict_to_user();
        }
        // New in Linux 6.0.
        Errno::INVAL if attr.read_format.contains(ReadFormat::LOST) && !can_open(with_losses) => {
            attr.read_format -= ReadFormat::LOST
        }
        // New in Linux 5.12.
        Errno::INVAL
            if attr.sample_type.contains(SampleType::WEIGHT_STRUCT) && !can_open(with_weights) =>
        {
            attr.sample_type ^= SampleType::WEIGHT_STRUCT | SampleType::WEIGHT
        }
        Errno::INVAL | Errno::OPNOTSUPP if event.most_precise && attr.precise_ip() > 0 => {
            attr.set_precise_ip(attr.precise_ip() - 1)
        }
        Errno::INVAL | Errno::OPNOTSUPP if attr.flags.contains(AttrFlags::EXCLUDE_GUEST) => {
            attr.flags -= AttrFlags::EXCLUDE_GUEST
        }
        _ => return false,
    }
    true
}

fn can_open(attr: Attr) -> bool {
    Descriptor::open(&attr, Scope::Thread(0.into(), None), None).is_ok()
}
