//! Turns the kernel's refusal to open an event into its cause and its cure.

use rustix::io::Errno;
use sampan_data::{Attr, AttrFlags, BranchSampleType, SampleType};

use crate::{Error, ErrorKind, Scope, limits, procfs};

/// Explains why `attr` did not open. `action` completes "cannot ...", as in `count "cycles"`.
pub fn explain_refusal(action: &str, attr: &Attr, scope: Scope<'_>, errno: Errno) -> Error {
    let Some((kind, reason)) = refusal_reason(attr, scope, errno, true) else {
        return Error::io(action, errno);
    };
    Error::new(kind, format!("cannot {action}: {reason}")).caused_by(errno)
}

/// The cause and cure alone, or `None` if descriptors or memory ran out. `suggest_user` allows the advice to add `:u`.
pub fn refusal_reason(
    attr: &Attr,
    scope: Scope<'_>,
    errno: Errno,
    suggest_user: bool,
) -> Option<(ErrorKind, String)> {
    Some(match errno {
        Errno::ACCESS | Errno::PERM => (ErrorKind::PermissionDenied, why_denied(attr, scope, errno, suggest_user)),
        Errno::SRCH => (ErrorKind::NotFound, "the target has exited; check its id with ps".into()),
        Errno::NOSYS => (
            ErrorKind::Unsupported,
            "this kernel or sandbox has no performance events; use a kernel with CONFIG_PERF_EVENTS".into(),
        ),
        Errno::NOSPC if attr.kind == Attr::TYPE_BREAKPOINT => {
            (ErrorKind::Exhausted, "all hardware breakpoint slots are in use; watch fewer addresses at once".into())
        }
        Errno::NOENT if matches!(scope, Scope::Cgroup(..)) && attr.is_clock() => (
            ErrorKind::Unsupported,
            "the cgroup lacks the perf_event controller; enable any controller in the root's cgroup.subtree_control".into(),
        ),
        Errno::BUSY => (ErrorKind::Exhausted, "another program holds this counter exclusively; stop that program".into()),
        Errno::MFILE | Errno::NFILE | Errno::NOMEM => return None,
        _ => why_unsupported(attr, errno),
    })
}

fn why_denied(attr: &Attr, scope: Scope<'_>, errno: Errno, suggest_user: bool) -> String {
    let level = limits::paranoid_level().unwrap_or(2);
    let privileged = limits::may_monitor_everything();
    // The paranoid level answers EACCES; the seccomp filters of container runtimes answer EPERM.
    if procfs::under_seccomp() && (errno == Errno::PERM || privileged) {
        return "a seccomp filter denies perf_event_open; in Docker or Podman, start the container with \
                --cap-add PERFMON"
            .into();
    }
    let needs = |what: &str, most: i32| {
        format!(
            "{what} needs kernel.perf_event_paranoid at {most} or lower, and it is {level}; \
             run `sudo sysctl kernel.perf_event_paranoid={most}`, or run as root"
        )
    };
    match scope {
        _ if privileged => {
            "a security module or kernel lockdown denies it even to root; see the audit log".into()
        }
        Scope::Cpu(_) if level > 0 => needs("watching whole CPUs", 0),
        Scope::Cgroup(..) if level > 0 => needs("watching a cgroup", 0),
        _ if level > 2 => needs("on this system any use of performance events", 2),
        Scope::Thread(tid, _) if tid.get() != 0 && !procfs::may_inspect(tid) => {
            format!(
                "task {tid} belongs to another user, or is not dumpable; run as that user, or as root"
            )
        }
        _ if level > 1 && !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) => {
            let advice = ", or add :u to the event for user space only";
            needs("watching the kernel", 1) + if suggest_user { advice } else { "" }
        }
        _ => "this event needs CAP_PERFMON; run as root".into(),
    }
}

fn why_no_branches(attr: &Attr, has_counters: bool) -> &'static str {
    let is_software =
        matches!(attr.kind, Attr::TYPE_SOFTWARE | Attr::TYPE_TRACEPOINT | Attr::TYPE_BREAKPOINT);
    if has_counters && is_software {
        "only hardware events have branch stacks; sample \"cycles\""
    } else if attr.branch_sample_type.contains(BranchSampleType::CALL_STACK) {
        "LBR call stacks need a physical Intel CPU, Haswell or later (Arm's BRBE and AMD's LBR have none); \
         use the default call graph"
    } else if has_counters {
        "this CPU records no branch stacks of that kind, which need Intel's or AMD's LBR, or Arm's BRBE; \
         try fewer filters, or sample without them"
    } else {
        "branch stacks need Intel's or AMD's LBR, or Arm's BRBE, and this machine exposes no hardware counters; \
         use a physical machine, or sample without them"
    }
}

fn why_unsupported(attr: &Attr, errno: Errno) -> (ErrorKind, String) {
    let hardware = matches!(attr.kind, Attr::TYPE_HARDWARE | Attr::TYPE_HW_CACHE | Attr::TYPE_RAW);
    let most = limits::max_sample_rate().unwrap_or(u64::MAX);
    if attr.flags.contains(AttrFlags::FREQ) && attr.sample_period > most {
        let reason = format!(
            "kernel.perf_event_max_sample_rate allows {most} samples a second; ask for that or fewer"
        );
        return (ErrorKind::InvalidInput, reason);
    }
    let has_counters = crate::cpus::have_counters();
    // ENOENT is about the event itself.
    let reason = if attr.sample_type.contains(SampleType::BRANCH_STACK)
        && (errno != Errno::NOENT || !has_counters)
    {
        why_no_branches(attr, has_counters).into()
    } else if hardware && !has_counters {
        "this machine exposes no hardware counters, as is usual in a virtual machine; try \"cpu-clock\"".into()
    } else if attr.precise_ip() > 0 {
        "this CPU cannot sample that event so precisely; use fewer :p modifiers".into()
    } else if attr.kind == Attr::TYPE_BREAKPOINT {
        "this CPU has no such breakpoint; use a length of 1, 2, 4 or 8, an address aligned to it, and w or rw".into()
    } else if errno == Errno::OPNOTSUPP && attr.sample_period != 0 {
        "this event can be counted but not sampled; use `sampan stat`, or sample \"cpu-clock\""
            .into()
    } else {
        let said = crate::describe(&errno.into());
        format!(
            "this machine does not offer it in this form ({said}); `sampan list` shows what it has"
        )
    };
    (ErrorKind::Unsupported, reason)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_cgroup_that_refuses_a_clock_lacks_the_controller() {
        // Only the kind of scope matters, so any descriptor will do.
        let folder = std::io::stdin();
        let clock = Attr { kind: Attr::TYPE_SOFTWARE, ..Attr::default() };
        let blames_controller = |attr, scope| {
            let error = explain_refusal("count it", attr, scope, Errno::NOENT);
            error.to_string().contains("the cgroup lacks the perf_event controller; enable")
        };
        let cgroup = Scope::Cgroup(folder.as_fd(), 0.into());
        assert!(blames_controller(&clock, cgroup));
        assert!(!blames_controller(&clock, Scope::Cpu(0.into())));
        assert!(!blames_controller(&Attr { kind: Attr::TYPE_HARDWARE, ..clock }, cgroup));
    }
}
