//! The sysfs and tracefs of machines that the tests do not run on.

use std::fs;
use std::path::{Path, PathBuf};

use sampan_event::names::Catalog;
use sampan_testkit::scratch;

const INTEL_CORE: &str = "
    format/event config:0-7
    format/umask config:8-15
    format/edge config:18
    format/inv config:23
    format/cmask config:24-31
    format/ldlat config1:0-15
    events/cpu-cycles event=0x3c
    events/mem-loads event=0xcd,umask=0x1,ldlat=3";

/// Writes a file for each line of `files`: its path, a space, its content.
fn write(folder: &Path, files: &str) {
    for (path, content) in files.lines().filter_map(|line| line.trim().split_once(' ')) {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{content}\n")).unwrap();
    }
}

fn sysfs(pmus: &[(&str, String)]) -> PathBuf {
    let root = scratch();
    write(&root, "devices/system/cpu/online 0-1\n bus/event_source/devices/software/type 1");
    for (name, files) in pmus {
        write(&root.join("bus/event_source/devices").join(name), files);
    }
    root
}

/// A two-socket server: one core type, three memory controllers, an energy meter and an oddly laid out unit.
pub fn server() -> PathBuf {
    let controller = |kind| {
        format!(
            "type {kind}
             cpumask 0,1
             format/event config:0-7
             format/umask config:8-15
             events/clockticks event=0x00,umask=0x00
             events/cas_count_read event=0x04,umask=0x0f
             events/cas_count_read.scale 6.103515625e-5
             events/cas_count_read.unit MiB
             events/cas_count_write event=0x04,umask=0x30"
        )
    };
    let power = "type 130
        cpumask 0
        format/event config:0-7
        events/energy-pkg event=0x02
        events/energy-pkg.scale 2.3283064365386962890625e-10
        events/energy-pkg.unit Joules";
    let fabric = "type 140
        cpumask 1
        format/event config:0-7,32-35,59-60
        format/port config1:4-7
        format/match config2:0-63
        format/inverse config3:1,3
        events/clockticks event=0xff
        events/flits event=0x107,port=?";
    sysfs(&[
        ("cpu", format!("type 4{INTEL_CORE}")),
        ("uncore_imc_0", controller(120)),
        ("uncore_imc_2", controller(121)),
        ("uncore_imc_10", controller(122)),
        ("power", power.into()),
        ("fabric", fabric.into()),
    ])
}

/// Intel's performance and efficiency cores.
pub fn hybrid() -> PathBuf {
    sysfs(&[
        (
            "cpu_core",
            format!(
                "type 4\ncpus 0-3\nevents/slots event=0x00,umask=0x4\nevents/topdown-retiring event=0,umask=0x80{INTEL_CORE}"
            ),
        ),
        ("cpu_atom", format!("type 10\ncpus 4-5\nevents/topdown-retiring event=0xc2{INTEL_CORE}")),
    ])
}

/// Arm's big and little cores.
pub fn big_little() -> PathBuf {
    let events = "format/event config:0-15\nevents/cpu_cycles event=0x0011\nevents/inst_retired event=0x0008";
    sysfs(&[
        ("armv8_cortex_a53", format!("type 8\ncpus 0-3\n{events}")),
        ("armv8_cortex_a72", format!("type 9\ncpus 4-5\n{events}")),
    ])
}

/// Three core types as ACPI names them, one that is offline, and a unit that lists its CPUs in both ways.
pub fn three_core_types() -> PathBuf {
    let events =
        "format/event config:0-15\nevents/cpu_cycles event=0x11\nevents/l1d_cache_refill event=3";
    let root = sysfs(&[
        ("armv8_pmuv3_0", format!("type 8\ncpus 0-3\n{events}\nevents/pc_write_retired event=0xc")),
        ("armv8_pmuv3_1", format!("type 9\ncpus 4-6\n{events}\nevents/br_retired event=0x21")),
        ("armv8_pmuv3_2", format!("type 10\ncpus 7\n{events}\nevents/br_retired event=0x21")),
        ("armv8_pmuv3_3", format!("type 11\ncpus 8\n{events}")),
        ("arm_dsu_0", "type 12\ncpus 0-7\ncpumask 0\nevents/l3d_cache config=0x2b".into()),
    ]);
    fs::write(root.join("bus/event_source/devices/armv8_pmuv3_3/cpus"), "\n").unwrap();
    root
}

/// A catalog of the PMUs under `sysfs`, and of five tracepoints.
pub fn catalog(sysfs: &Path) -> Catalog {
    let tracefs = scratch();
    let names = [
        "sched/sched_switch",
        "sched/sched_wakeup",
        "sched/sched_waking",
        "irq/softirq_entry",
        "net/Mixed",
    ];
    for (id, name) in (300..).zip(names) {
        write(
            &tracefs.join("events").join(name),
            &format!("id {id}\nformat \tfield:pid_t prev_pid;\toffset:8;"),
        );
    }
    write(&tracefs, "events/enable 0\n events/sched/enable 0\n events/ftrace/bprint/format none");
    Catalog::system().with_sysfs(sysfs).with_tracefs(tracefs)
}
