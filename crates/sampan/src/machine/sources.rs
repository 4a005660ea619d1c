//! Diagnoses what the kernel offers besides counters: tracepoints, probes, its symbols and cgroups.

use std::fs::File;
use std::io::{BufRead, BufReader};

use sampan_event::names::Catalog;
use sampan_event::{Errno, cgroup, limits};

use super::access::UserAccess;
use super::{Finding, open_check};

pub(super) fn findings(access: &UserAccess, catalog: &Catalog) -> Vec<Finding> {
    vec![
        tracepoints(access, catalog),
        probes(access, catalog, "uprobes", "SYS_ADMIN"),
        probes(access, catalog, "kprobes", "PERFMON"),
        kernel_symbols(access),
        cgroups(access),
    ]
}

fn tracepoints(access: &UserAccess, catalog: &Catalog) -> Finding {
    const TOPIC: &str = "tracepoints";
    let tracefs = match catalog.tracefs() {
        Ok(tracefs) => tracefs,
        Err(lack) => return Finding::missing(TOPIC, lack.cause(), lack.cure()),
    };
    if !access.any_event() {
        return access.blocked(TOPIC);
    }
    let count: usize =
        tracefs.subsystems().iter().map(|subsystem| tracefs.tracepoints(subsystem).len()).sum();
    if count == 0 {
        let cure = "boot a kernel with CONFIG_EVENT_TRACING, and without lockdown=confidentiality";
        return Finding::missing(TOPIC, "tracefs is empty", cure);
    }
    let place = tracefs
        .mount()
        .map_or("a private mount of tracefs".to_owned(), |mount| mount.display().to_string());
    let detail = format!("{count} in {place}");
    if limits::may_monitor_everything() || limits::paranoid_level().is_some_and(|level| level < 0) {
        return Finding::ok(TOPIC, detail);
    }
    let lack = if access.kernel_events {
        "most cannot be sampled with their fields"
    } else {
        "only system calls count"
    };
    Finding::limited(TOPIC, format!("{detail}, but {lack}"), access.lower_to(-1))
}

/// The kernel checks permission before it looks at a probe's target, so opening one with no target is a harmless test.
fn probes(
    access: &UserAccess,
    catalog: &Catalog,
    topic: &'static str,
    capability: &str,
) -> Finding {
    let pmu = topic.trim_end_matches('s');
    let Some(kind) = catalog.pmu_kind(pmu) else {
        let cure = format!("boot a kernel built with CONFIG_{}_EVENTS", pmu.to_ascii_uppercase());
        return Finding::missing(topic, "this kernel has none", cure);
    };
    match open_check::open(&open_check::minimal_attr(kind, 0)) {
        _ if !access.any_event() => access.blocked(topic),
        Err(Errno::ACCESS) => Finding::missing(
            topic,
            "they need privilege at any paranoid level",
            access.grant(capability),
        ),
        Err(Errno::PERM) => Finding::missing(
            topic,
            "the kernel is locked down",
            "boot without lockdown=confidentiality",
        ),
        _ if pmu == "uprobe" => Finding::ok(topic, "PATH:FUNCTION counts calls in a program"),
        _ => Finding::ok(topic, "kprobe:FUNCTION counts calls in the kernel"),
    }
}

fn kernel_symbols(access: &UserAccess) -> Finding {
    const TOPIC: &str = "kernel-symbols";
    let Ok(file) = File::open("/proc/kallsyms") else {
        return Finding::missing(
            TOPIC,
            "/proc/kallsyms cannot be read",
            "boot a kernel built with CONFIG_KALLSYMS",
        );
    };
    // The per-CPU variables that may come first have small addresses, down to zero, for every reader.
    let function =
        BufReader::new(file).lines().map_while(Result::ok).find(|line| line.contains(" T "));
    if function.is_some_and(|line| !line.trim_start_matches('0').starts_with(' ')) {
        return Finding::ok(TOPIC, "kernel frames have names");
    }
    let cure = match limits::kernel_setting::<u32>("kptr_restrict") {
        Some(2..) => {
            format!("{}, and {}", access.sysctl("kptr_restrict=1"), access.grant("SYSLOG"))
        }
        _ => format!(
            "{}, or {}",
            access.sysctl("kptr_restrict=0 kernel.perf_event_paranoid=1"),
            access.grant("SYSLOG")
        ),
    };
    Finding::missing(
        TOPIC,
        "/proc/kallsyms hides its addresses, so kernel frames have no names",
        cure,
    )
}

fn cgroups(access: &UserAccess) -> Finding {
    const TOPIC: &str = "cgroups";
    let Ok(mount) = cgroup::mount_point() else {
        return Finding::missing(
            TOPIC,
            "no hierarchy is mounted",
            "sudo mount -t cgroup2 none /sys/fs/cgroup",
        );
    };
    let place = format!("mounted at {}", mount.display());
    if !access.any_event() {
        return access.blocked(TOPIC);
    }
    if !access.whole_cpus() {
        return Finding::missing(
            TOPIC,
            format!("{place}, but -G and --own-cgroup are denied"),
            access.lower_to(0),
        );
    }
    let own = cgroup::own_folder().unwrap_or(mount);
    if rustix::fs::access(&own, rustix::fs::Access::WRITE_OK).is_err() {
        return Finding::limited(
            TOPIC,
            format!("-G works, but --own-cgroup cannot make a cgroup in {}", own.display()),
            "start sampan under `systemd-run --user --scope`; in a container, mount the hierarchy writable",
        );
    }
    Finding::ok(TOPIC, format!("{place}; -G and --own-cgroup work"))
}
