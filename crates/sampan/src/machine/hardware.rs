//! Diagnoses the CPU's counters, and what else of the hardware samples need.

use sampan_data::{Attr, AttrFlags, BranchSampleType, ReadFormat, SampleType};
use sampan_event::names::{Catalog, vendor_pmus};
use sampan_event::{Descriptor, describe, limits};

use super::access::Access;
use super::{Finding, trial};

/// More than any CPU has of counters or of breakpoints.
const MOST_SLOTS: usize = 64;

pub(super) fn findings(access: &Access, catalog: &Catalog) -> Vec<Finding> {
    const TOPIC: &str = "hardware-counters";
    let pmus = catalog.core_pmu_names();
    let cycles = trial::modest(Attr::TYPE_HARDWARE, 0);
    let mut findings = match trial::open(&cycles).map(drop) {
        Ok(()) => vec![
            counters(access, &pmus, &cycles),
            precise_samples(&cycles),
            branch_stacks(catalog, &cycles),
            user_reads(access, &pmus),
            vendor_names(),
        ],
        Err(_) if pmus.is_empty() => vec![Finding::missing(
            TOPIC,
            "none, as is usual in a virtual machine; profiles use cpu-clock instead",
            "use a physical machine, or turn on the virtual PMU (QEMU: -cpu host; clouds: a metal or PMU instance)",
        )],
        Err(_) if !access.any_event() => vec![access.blocked(TOPIC)],
        Err(errno) => vec![Finding::missing(
            TOPIC,
            format!("{} does not count cycles: {}", pmus.join(" and "), describe(&errno.into())),
            "stop any program that holds the counters exclusively, and look for the PMU driver's message in dmesg",
        )],
    };
    findings.push(breakpoints(access));
    findings
}

fn counters(access: &Access, pmus: &[&str], cycles: &Attr) -> Finding {
    const TOPIC: &str = "hardware-counters";
    let detail = match pmus {
        // A group runs only while this thread is on the right core type, so the trial would mislead.
        [_, _, ..] => format!("one PMU for each core type: {}", pmus.join(", ")),
        _ => {
            let at_once = (1..=MOST_SLOTS).take_while(|&size| group_runs(cycles, size)).count();
            if at_once == 0 {
                let cure = "stop the programs that have pinned them";
                return Finding::limited(TOPIC, "cycles opens, but never gets a counter", cure);
            }
            format!("{at_once} at once on the PMU {}", pmus.concat())
        }
    };
    if cfg!(target_arch = "x86_64") && limits::kernel_setting("nmi_watchdog") == Some(1) {
        return Finding::limited(
            TOPIC,
            detail + "; the NMI watchdog holds one more",
            access.sysctl("nmi_watchdog=0"),
        );
    }
    Finding::ok(TOPIC, detail)
}

/// A group that is too large can open and then never run.
fn group_runs(event: &Attr, size: usize) -> bool {
    let run = || {
        let leader =
            trial::open(&Attr { read_format: ReadFormat::TOTAL_TIME_RUNNING, ..*event }).ok()?;
        let member = Attr { flags: event.flags - AttrFlags::DISABLED, ..*event };
        let open = |_| Descriptor::open(&member, trial::THIS_THREAD, Some(&leader)).ok();
        let _members: Vec<_> = (1..size).map(open).collect::<Option<_>>()?;
        leader.enable().ok()?;
        let mut count_and_time = [0; 2];
        leader.read(&mut count_and_time).ok()?;
        Some(count_and_time[1] > 0)
    };
    run().unwrap_or(false)
}

fn sampling(event: &Attr) -> Attr {
    Attr { sample_period: 1_000_000, sample_type: SampleType::IP, ..*event }
}

fn precise_samples(cycles: &Attr) -> Finding {
    const TOPIC: &str = "precise-samples";
    let opens = |&level: &u8| {
        let mut attr = sampling(cycles);
        attr.set_precise_ip(level);
        trial::open(&attr).is_ok()
    };
    // Arm's driver accepts any level and ignores it.
    match (1..=3).rev().filter(|_| cfg!(target_arch = "x86_64")).find(opens) {
        Some(level) => Finding::ok(TOPIC, format!("up to cycles:{}", "p".repeat(level.into()))),
        None => Finding::missing(
            TOPIC,
            "a sample may land a few instructions after its cause",
            "use a physical machine with Intel's PEBS, or with AMD's IBS and -a",
        ),
    }
}

fn branch_stacks(catalog: &Catalog, cycles: &Attr) -> Finding {
    const TOPIC: &str = "branch-stacks";
    let attr = Attr {
        sample_type: SampleType::BRANCH_STACK,
        branch_sample_type: BranchSampleType::USER | BranchSampleType::ANY,
        ..sampling(cycles)
    };
    match (trial::open(&attr), catalog.branch_stack_depth()) {
        (Ok(_), Some(depth)) => Finding::ok(TOPIC, format!("{depth} branches in a sample")),
        (Ok(_), None) => Finding::ok(TOPIC, "-b and -j work"),
        (Err(_), _) => Finding::missing(
            TOPIC,
            "-b, -j and --call-graph lbr do not work",
            "use a physical machine with Intel's or AMD's LBR, or Arm's BRBE",
        ),
    }
}

fn user_reads(access: &Access, pmus: &[&str]) -> Finding {
    const TOPIC: &str = "user-space-reads";
    let allowed = || Finding::ok(TOPIC, "a thread reads its own counters without a system call");
    let denied = |cure| Finding::missing(TOPIC, "each read of a counter is a system call", cure);
    if cfg!(target_arch = "aarch64") {
        return match limits::kernel_setting::<u32>("perf_user_access") {
            Some(0) => denied(access.sysctl("perf_user_access=1")),
            Some(_) => allowed(),
            None => denied("use Linux 5.17 or later".to_owned()),
        };
    }
    // Only root may read the switch, which is on unless someone has turned it off.
    let file = format!("/sys/bus/event_source/devices/{}/rdpmc", pmus.first().unwrap_or(&"cpu"));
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

fn breakpoints(access: &Access) -> Finding {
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
        ..trial::modest(Attr::TYPE_BREAKPOINT, 0)
    };
    let slots: Vec<_> = (0..MOST_SLOTS).map_while(|_| trial::open(&attr).ok()).collect();
    match slots.len() {
        0 => Finding::missing(
            TOPIC,
            "mem: events and `sampan watch` do not work",
            "stop any debugger that holds them, or use a machine that exposes the debug registers",
        ),
        slots => Finding::ok(TOPIC, format!("{slots} addresses can be watched at once")),
    }
}
