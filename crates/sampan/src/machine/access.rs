//! Diagnoses permissions: the paranoid level, capabilities, seccomp, containers and Yama.

use std::fs;
use std::path::Path;

use rustix::thread::CapabilitySet;
use sampan_data::{Attr, AttrFlags};
use sampan_event::{Errno, describe, limits, procfs};

use super::{Finding, open_check};

const OLDEST_KERNEL: (u32, u32) = (5, 10);

/// What decides this process's permissions.
pub(super) struct UserAccess {
    user_events: Result<(), Errno>,
    pub kernel_events: bool,
    paranoid: i32,
    privileged: bool,
    seccomp: bool,
    user_namespace: bool,
    container: Option<String>,
    yama: Option<u32>,
    may_trace_all: bool,
}

impl UserAccess {
    pub fn examine() -> Self {
        let user = open_check::minimal_attr(Attr::TYPE_SOFTWARE, Attr::SOFTWARE_DUMMY);
        let capabilities = rustix::thread::capabilities(None).map(|sets| sets.effective);
        Self {
            user_events: open_check::open(&user).map(drop),
            kernel_events: open_check::open(&Attr { flags: AttrFlags::DISABLED, ..user }).is_ok(),
            paranoid: limits::paranoid_level().unwrap_or(2),
            privileged: limits::may_monitor_everything(),
            seccomp: procfs::under_seccomp(),
            user_namespace: sampan_files::in_user_namespace(),
            container: container(),
            yama: limits::kernel_setting("yama/ptrace_scope"),
            may_trace_all: capabilities.is_ok_and(|set| set.contains(CapabilitySet::SYS_PTRACE)),
        }
    }

    pub fn any_event(&self) -> bool {
        self.user_events.is_ok()
    }

    pub fn whole_cpus(&self) -> bool {
        self.any_event() && (self.privileged || self.paranoid <= 0)
    }

    pub fn findings(&self) -> Vec<Finding> {
        let whole_cpus = ["-a and -C can measure every process", "-a and -C are denied"];
        let kernel = ["time and events in the kernel are measured", "only user space is measured"];
        vec![
            kernel_release(),
            self.confinement(),
            self.own_processes(),
            self.by_level("kernel-space", self.kernel_events, 1, kernel),
            self.by_level("whole-machine", self.whole_cpus(), 0, whole_cpus),
            self.ptrace(),
        ]
    }

    /// The command that changes a setting, which a container cannot do for itself.
    pub fn sysctl(&self, setting: &str) -> String {
        format!(
            "{}sudo sysctl kernel.{setting}",
            if self.container.is_some() { "on the host: " } else { "" }
        )
    }

    /// How to get a capability.
    pub fn grant(&self, capability: &str) -> String {
        if self.user_namespace {
            "run as the host's root, outside the user namespace".to_owned()
        } else if self.container.is_some() {
            format!("run as root in a container started with --cap-add {capability}")
        } else {
            format!("run as root, or with CAP_{capability}")
        }
    }

    /// How to get what the kernel allows up to the paranoid level `most`.
    pub fn lower_to(&self, most: i32) -> String {
        format!(
            "{}, or {}",
            self.sysctl(&format!("perf_event_paranoid={most}")),
            self.grant("PERFMON")
        )
    }

    /// The finding for something that cannot even be tried.
    pub fn blocked(&self, topic: &'static str) -> Finding {
        Finding::missing(topic, "no event opens at all", "see own-processes")
    }

    fn confinement(&self) -> Finding {
        let container = self.container.as_ref();
        let facts = [
            Some(container.map_or("none found".to_owned(), |name| format!("inside {name}"))),
            self.seccomp.then(|| "under a seccomp filter".to_owned()),
            self.user_namespace
                .then(|| "in a user namespace, where capabilities do not count".to_owned()),
        ];
        let detail = facts.into_iter().flatten().collect::<Vec<_>>().join("; ");
        if self.user_namespace {
            Finding::limited("container", detail, self.grant("PERFMON"))
        } else {
            Finding::ok("container", detail)
        }
    }

    fn own_processes(&self) -> Finding {
        const TOPIC: &str = "own-processes";
        let level = format!("kernel.perf_event_paranoid is {}", self.paranoid);
        let Err(errno) = self.user_events else {
            let exempt = if self.privileged { ", and does not bind this user" } else { "" };
            return Finding::ok(TOPIC, format!("can be counted and sampled; {level}{exempt}"));
        };
        let too_paranoid = self.paranoid > 2 && !self.privileged;
        let (detail, cure) = match errno {
            // The paranoid level answers EACCES; filters answer EPERM or ENOSYS, as they please.
            Errno::ACCESS if too_paranoid => (format!("{level}, which denies every event"), self.lower_to(2)),
            Errno::PERM | Errno::ACCESS | Errno::NOSYS if self.seccomp => (
                "a seccomp filter denies perf_event_open".to_owned(),
                "start the container with --cap-add PERFMON (older Podman: also SYS_ADMIN); in a \
                 systemd unit, add perf_event_open to SystemCallFilter"
                    .to_owned(),
            ),
            Errno::PERM | Errno::ACCESS => (
                "a security module denies perf_event_open".to_owned(),
                "allow the perf_event class in the SELinux or AppArmor policy; the audit log has the denial".to_owned(),
            ),
            errno => (
                format!("perf_event_open fails: {}", describe(&errno.into())),
                "use a kernel built with CONFIG_PERF_EVENTS, outside sandboxes such as gVisor".to_owned(),
            ),
        };
        Finding::missing(TOPIC, detail, cure)
    }

    fn by_level(
        &self,
        topic: &'static str,
        works: bool,
        most: i32,
        [yes, no]: [&str; 2],
    ) -> Finding {
        if works {
            Finding::ok(topic, yes)
        } else if !self.any_event() {
            self.blocked(topic)
        } else if self.privileged || self.paranoid <= most {
            Finding::missing(
                topic,
                format!("{no}: a security module denies the rest"),
                "see the audit log for the rule",
            )
        } else {
            Finding::missing(topic, no, self.lower_to(most))
        }
    }

    /// Yama decides who may read another process's memory, as snapshots of sleeping threads do.
    fn ptrace(&self) -> Finding {
        const TOPIC: &str = "ptrace";
        let cure =
            || format!("{}, or {}", self.sysctl("yama.ptrace_scope=0"), self.grant("SYS_PTRACE"));
        match self.yama {
            None => Finding::ok(TOPIC, "no Yama: snapshots can read this user's processes"),
            Some(3..) => Finding::missing(
                TOPIC,
                "Yama's ptrace_scope is 3: snapshots cannot read sleeping threads",
                "set kernel.yama.ptrace_scope lower in /etc/sysctl.d and reboot; this level cannot be left",
            ),
            Some(scope) if scope == 0 || self.may_trace_all => Finding::ok(
                TOPIC,
                format!("Yama's ptrace_scope is {scope}: snapshots can read this user's processes"),
            ),
            Some(1) => Finding::limited(
                TOPIC,
                "Yama's ptrace_scope is 1: snapshots can read the sleeping threads of descendants only",
                cure(),
            ),
            Some(_) => Finding::missing(
                TOPIC,
                "Yama's ptrace_scope is 2: snapshots cannot read sleeping threads",
                cure(),
            ),
        }
    }
}

fn kernel_release() -> Finding {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let detail = format!("Linux {release} on {}", system.machine().to_string_lossy());
    let mut numbers =
        release.split(|letter: char| !letter.is_ascii_digit()).map_while(|part| part.parse().ok());
    if numbers.next().zip(numbers.next()).is_some_and(|version| version < OLDEST_KERNEL) {
        let (major, minor) = OLDEST_KERNEL;
        return Finding::limited("kernel", detail, format!("use Linux {major}.{minor} or later"));
    }
    Finding::ok("kernel", detail)
}

/// The name of the container runtime, if any. Each runtime leaves a different file or variable.
fn container() -> Option<String> {
    let marks = [
        ("/run/secrets/kubernetes.io", "Kubernetes"),
        ("/.dockerenv", "Docker"),
        ("/run/.containerenv", "Podman"),
    ];
    let marked = marks.into_iter().find(|(file, _)| Path::new(file).exists());
    let marked = marked.map(|(_, name)| name.to_owned());
    let named = || {
        fs::read_to_string("/run/systemd/container").or_else(|_| std::env::var("container")).ok()
    };
    marked.or_else(named).map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FindingStatus;

    fn ordinary_user() -> UserAccess {
        UserAccess {
            user_events: Ok(()),
            kernel_events: false,
            paranoid: 2,
            privileged: false,
            seccomp: false,
            user_namespace: false,
            container: None,
            yama: None,
            may_trace_all: false,
        }
    }

    #[test]
    fn a_filter_is_not_blamed_for_the_paranoid_level() {
        let denied = |errno| UserAccess {
            user_events: Err(errno),
            paranoid: 3,
            seccomp: true,
            ..ordinary_user()
        };
        assert!(
            denied(Errno::ACCESS).own_processes().cure().unwrap().contains("perf_event_paranoid=2")
        );
        assert!(denied(Errno::PERM).own_processes().detail().contains("seccomp"));
    }

    #[test]
    fn a_container_is_sent_to_its_host_for_settings() {
        let access = UserAccess { container: Some("Docker".into()), ..ordinary_user() };
        assert_eq!(
            access.lower_to(1),
            "on the host: sudo sysctl kernel.perf_event_paranoid=1, or run as root in a container started with \
             --cap-add PERFMON"
        );
    }

    #[test]
    fn the_capability_overcomes_every_yama_scope_but_the_last() {
        let verdicts = |may_trace_all| {
            [0, 1, 2, 3].map(|scope| {
                UserAccess { yama: Some(scope), may_trace_all, ..ordinary_user() }
                    .ptrace()
                    .verdict()
            })
        };
        assert_eq!(
            verdicts(false),
            [
                FindingStatus::Ok,
                FindingStatus::Limited,
                FindingStatus::Missing,
                FindingStatus::Missing
            ]
        );
        assert_eq!(
            verdicts(true),
            [FindingStatus::Ok, FindingStatus::Ok, FindingStatus::Ok, FindingStatus::Missing]
        );
    }
}
