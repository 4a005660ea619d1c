//! Diagnoses the CPU's counters, and what else of the hardware samples need.

use std::thread;

use rustix::thread::{CpuSet, sched_setaffinity};
use sampan_data::{Attr, AttrFlags, BranchSampleType, Cpu, ReadFormat, SampleType};
use sampan_event::names::{Catalog, vendor_pmus};
use sampan_event::{Descriptor, Errno, cpus, describe, limits};

use super::access::UserAccess;
use super::{Finding, open_check};

/// More than any CPU has of counters or of breakpoints.
const MOST_SLOTS: usize = 64;

/// The PMU of one type of core.
struct CorePmu<'a> {
    name: &'a str,
    /// `cycles` on this PMU, in the form that needs least privilege.
    cycles: Attr,
    cpus: Option<Vec<Cpu>>,
}

impl<'a> CorePmu<'a> {
    fn all(catalog: &'a Catalog) -> Vec<Self> {
        let pmu = |name| {
            let event = catalog.parse(&format!("{name}/cycles/")).ok()?.pop()?.events.pop()?;
            let cycles = open_check::minimal_attr(event.attr.kind, event.attr.config);
            Some(Self { name, cycles, cpus: event.cpus })
        };
        catalog.core_pmu_names().into_iter().filter_map(pmu).collect()
    }

    /// x86 calls its PMUs `cpu`, or `cpu_core` and the like.
    fn is_x86(&self) -> bool {
        self.name.starts_with("cpu")
    }

    /// The largest group of `cycles` that gets counters. `None` if this process may not run on these cores.
    fn counters_at_once(&self) -> Option<usize> {
        let count = || {
            if let Some(cpus) = &self.cpus {
                let mut set = CpuSet::new();
                let numbers = cpus.iter().map(|cpu| cpu.get() as usize);
                numbers.filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
                sched_setaffinity(None, &set).ok()?;
            }
            Some((1..=MOST_SLOTS).take_while(|&size| group_runs(&self.cycles, size)).count())
        };
        // On a thread of its own, so that the caller's affinity stays as it is.
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, count).ok()?.join().ok()?
        })
    }
}

pub(super) fn findings(access: &UserAccess, catalog: &Catalog) -> Vec<Finding> {
    const TOPIC: &str = "hardware-counters";
    let pmus = CorePmu::all(catalog);
    let refusal =
        pmus.iter().find_map(|pmu| Some((pmu.name, open_check::open(&pmu.cycles).err()?)));
    let mut findings = match refusal {
        None if pmus.is_empty() => vec![Finding::missing(
            TOPIC,
            "none, as is usual in a virtual machine; profiles use cpu-clock instead",
            "use a physical machine, or turn on the virtual PMU (QEMU: -cpu host; clouds: a metal or PMU instance)",
        )],
        None => vec![
            counters(access, &pmus),
            precise_samples(access, catalog, &pmus),
            branch_stacks(catalog, &pmus),
            user_reads(access, &pmus),
            vendor_names(),
        ],
        Some(_) if !access.any_event() => vec![access.blocked(TOPIC)],
        Some((name, errno)) => vec![Finding::missing(
            TOPIC,
            format!("{name} does not count cycles: {}", describe(&errno.into())),
            "stop any program that holds the counters exclusively, and look for the PMU driver's message in dmesg",
        )],
    };
    findings.push(breakpoints(access));
    findings
}

fn counters(access: &UserAccess, pmus: &[CorePmu]) -> Finding {
    const TOPIC: &str = "hardware-counters";
    let mut parts = Vec::new();
    for pmu in pmus {
        let mut part = match pmu.counters_at_once() {
            Some(0) => {
                let detail = format!("cycles opens on {}, but never gets a counter", pmu.name);
                return Finding::limited(TOPIC, detail, "stop the programs that have pinned them");
            }
            Some(at_once) => format!("{at_once} at once on the PMU {}", pmu.name),
            None => format!("some on the PMU {}, where this process may not run", pmu.name),
        };
        if let Some(cpus) = pmu.cpus.as_ref().filter(|_| pmus.len() > 1) {
            part += &format!(" ({} of {} CPUs)", cpus.len(), cpus::online().len());
        }
        parts.push(part);
    }
    let detail = parts.join(", ");
    if pmus[0].is_x86() && limits::kernel_setting("nmi_watchdog") == Some(1) {
        return Finding::limited(
            TOPIC,
            detail + "; the NMI watchdog holds one more",
            access.sysctl("nmi_watchdog=0"),
        );
    }
    Finding::ok(TOPIC, detail)
}

/// Whether a group of `size` gets any `time_running`. One that is too large can open and then never be scheduled.
fn group_runs(event: &Attr, size: usize) -> bool {
    let run = || {
        let leader =
            open_check::open(&Attr { read_format: ReadFormat::TOTAL_TIME_RUNNING, ..*event })
                .ok()?;
        let member = Attr { flags: event.flags - AttrFlags::DISABLED, ..*event };
        let open = |_| Descriptor::open(&member, open_check::THIS_THREAD, Some(&leader)).ok();
        let _members: Vec<_> = (1..size).map(open).collect::<Option<_>>()?;
        leader.enable().ok()?;
        let mut count_and_time = [0; 2];
        leader.read(&mut count_and_time).ok()?;
        Some(count_and_time[1] > 0)
    };
    run().unwrap_or(false)
}

/// The period is a multiple of 16, as AMD's IBS requires.
fn sampling(event: &Attr) -> Attr {
    Attr { sample_period: 1_000_000, sample_type: SampleType::IP, ..*event }
}

fn precise_samples(access: &UserAccess, catalog: &Catalog, pmus: &[CorePmu]) -> Finding {
    const TOPIC: &str = "precise-samples";
    const SKID: &str = "a sample may land a few instructions after its cause";
    let opens = |pmu: &CorePmu, level| {
        let mut attr = sampling(&pmu.cycles);
        attr.set_precise_ip(level);
        // Arm's driver accepts any level and ignores it.
        pmu.is_x86() && open_check::open(&attr).is_ok()
    };
    let level = (1..=3).rev().find(|&level| pmus.iter().all(|pmu| opens(pmu, level)));
    if let Some(level) = level {
        return Finding::ok(TOPIC, format!("up to cycles:{}", "p".repeat(level.into())));
    }
    let Some(kind) = catalog.pmu_kind("ibs_op") else {
        let cure = "use a physical machine with Intel's PEBS or AMD's IBS";
        return Finding::missing(TOPIC, SKID, cure);
    };
    // IBS refuses every exclusion, unless bit 0 of config2 (`swfilt`) has the driver filter its samples.
    let whole = sampling(&Attr { kind, flags: AttrFlags::DISABLED, ..Attr::default() });
    let filtered = Attr { flags: whole.flags | open_check::USER_ONLY, config2: 1, ..whole };
    match open_check::open(&filtered).or_else(|_| open_check::open(&whole)) {
        Ok(_) => Finding::ok(TOPIC, "up to cycles:pp, by IBS"),
        Err(Errno::ACCESS | Errno::PERM) => Finding::missing(
            TOPIC,
            format!("this kernel's IBS cannot leave out kernel code, so {SKID}"),
            format!("use Linux 6.14 or later, or {}", access.lower_to(1)),
        ),
        Err(_) => Finding::limited(
            TOPIC,
            "this kernel's IBS samples only whole CPUs",
            "use Linux 6.2 or later, or record with -a or -C",
        ),
    }
}

fn branch_stacks(catalog: &Catalog, pmus: &[CorePmu]) -> Finding {
    const TOPIC: &str = "branch-stacks";
    let opens = |event: &Attr| {
        let attr = Attr {
            sample_type: SampleType::BRANCH_STACK,
            branch_sample_type: BranchSampleType::USER | BranchSampleType::ANY,
            ..sampling(event)
        };
        open_check::open(&attr).is_ok()
    };
    // Zen 3's BRS works with one event only.
    let by_brs = || {
        let event = catalog.parse("cpu/branch-brs/").ok()?.pop()?.events.pop()?;
        Some(opens(&open_check::minimal_attr(event.attr.kind, event.attr.config)))
    };
    let works = pmus.iter().all(|pmu| opens(&pmu.cycles)) || by_brs() == Some(true);
    match (works, catalog.branch_stack_depth()) {
        (true, Some(depth)) => Finding::ok(TOPIC, format!("{depth} branches in a sample")),
        (true, None) => Finding::ok(TOPIC, "-b and -j work"),
        (false, _) => Finding::missing(
            TOPIC,
            "-b, -j and --call-graph lbr do not work",
            "use a physical machine with Intel's or AMD's LBR, or Arm's BRBE",
        ),
    }
}

fn user_reads(access: &UserAccess, pmus: &[CorePmu]) -> Finding {
    const TOPIC: &str = "user-space-reads";
    let allowed = || Finding::ok(TOPIC, "a thread reads its own counters without a system call");
    let denied = |cure| Finding::missing(TOPIC, "each read of a counter is a system call", cure);
    if !pmus[0].is_x86() {
        if pmus.len() > 1 {
            // Documentation/arch/arm64/perf.rst allows such reads only to threads that cannot change their core type.
            return denied("use a machine with one type of core".to_owned());
        }
        return match limits::kernel_setting::<u32>("perf_user_access") {
            Some(0) => denied(access.sysctl("perf_user_access=1")),
            Some(_) => allowed(),
            None => denied("use Linux 5.17 or later".to_owned()),
        };
    }
    // Only root may read the switch, which is on unless someone has turned it off.
    let file = format!("/sys/bus/event_source/devices/{}/rdpmc", pmus[0].name);
    match std::fs::read_to_string(&file) {
        Ok(value) if value.trim() == "0" => denied(format!("echo 1 | sudo tee {file}")),
        Ok(_) => allowed(),
        Err(_) => {
            Finding::ok(TOPIC, format!("need no system call, unless root has set {file} to 0"))
        }
    }
}

fn vendor_names() -> Finding {
    const TOPIC: &str = "vendor-names";
    match vendor_pmus() {
        None => Finding::missing(
            TOPIC,
            "libpfm4 cannot be loaded",
            "install the package libpfm4 or libpfm",
        ),
        Some(pmus) if pmus.is_empty() => Finding::missing(
            TOPIC,
            "libpfm4 does not know this CPU",
            "install a newer libpfm4, or use raw codes: rNNN",
        ),
        Some(pmus) => Finding::ok(
            TOPIC,
            format!("libpfm4 knows {} of this machine's PMUs, first {}", pmus.len(), pmus[0]),
        ),
    }
}

fn breakpoints(access: &UserAccess) -> Finding {
    const TOPIC: &str = "breakpoints";
    /// `HW_BREAKPOINT_W`.
    const ON_WRITE: u32 = 2;
    if !access.any_event() {
        return access.blocked(TOPIC);
    }
    let watched = 0_u64;
    let address = (&raw const watched).addr() as u64;
    let attr = Attr {
        bp_type: ON_WRITE,
        config1: address,
        config2: 8,
        ..open_check::minimal_attr(Attr::TYPE_BREAKPOINT, 0)
    };
    let slots: Vec<_> = (0..MOST_SLOTS).map_while(|_| open_check::open(&attr).ok()).collect();
    match slots.len() {
        0 => Finding::missing(
            TOPIC,
            "mem: events and `sampan watch` do not work",
            "stop any debugger that holds them, or use a machine that exposes the debug registers",
        ),
        slots => Finding::ok(TOPIC, format!("{slots} addresses can be watched at once")),
    }
}
