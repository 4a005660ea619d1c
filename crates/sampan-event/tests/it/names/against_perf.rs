//! Our attributes and names equal those that perf 6.12 prints with `-vv`.

use std::collections::BTreeMap;
use std::process::Command;

use sampan_data::{Attr, AttrFlags};
use sampan_event::names::Catalog;
use sampan_testkit::{perf_6_12, require_root, run, scratch, skip, tests, tool};

use super::{events, one, trees};

/// What a name decides, under perf's names for the fields. Like perf, it leaves out zeros.
type Fields = BTreeMap<&'static str, u64>;

fn all_fields(attr: &Attr) -> [(&'static str, u64); 15] {
    let flag = |flag| u64::from(attr.flags.contains(flag));
    [
        ("type", attr.kind.into()),
        ("config", attr.config),
        ("{ bp_addr, config1 }", attr.config1),
        ("{ bp_len, config2 }", attr.config2),
        ("bp_type", attr.bp_type.into()),
        ("precise_ip", attr.precise_ip().into()),
        ("pinned", flag(AttrFlags::PINNED)),
        ("exclusive", flag(AttrFlags::EXCLUSIVE)),
        ("exclude_user", flag(AttrFlags::EXCLUDE_USER)),
        ("exclude_kernel", flag(AttrFlags::EXCLUDE_KERNEL)),
        ("exclude_hv", flag(AttrFlags::EXCLUDE_HV)),
        ("exclude_idle", flag(AttrFlags::EXCLUDE_IDLE)),
        ("exclude_host", flag(AttrFlags::EXCLUDE_HOST)),
        ("exclude_guest", flag(AttrFlags::EXCLUDE_GUEST)),
        ("freq", flag(AttrFlags::FREQ)),
    ]
}

fn ours(catalog: &Catalog, text: &str) -> Vec<Fields> {
    let fields = |attr| all_fields(&attr).into_iter().filter(|&(_, value)| value != 0).collect();
    events(catalog, text).into_iter().map(|event| fields(event.attr)).collect()
}

fn field(block: &str, name: &str) -> Option<u64> {
    let line =
        block.lines().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(' '))?;
    let value = line.split_whitespace().next()?;
    Some(
        value
            .strip_prefix("0x")
            .map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16))
            .expect(line),
    )
}

/// Each attribute that `perf stat` tried, in order.
fn tried(perf: &mut Command, text: &str) -> Vec<Fields> {
    let output = run(perf.args(["stat", "-vv", "-e", text, "true"]));
    let fields = |block: &str| {
        let names = all_fields(&Attr::default()).map(|(name, _)| name);
        names
            .into_iter()
            .filter_map(|name| Some((name, field(block, name).filter(|&value| value != 0)?)))
            .collect()
    };
    let blocks: Vec<_> = output.stderr.split("perf_event_attr:").skip(1).map(fields).collect();
    assert!(!blocks.is_empty(), "perf refused {text}: {}", output.stderr);
    blocks
}

/// perf on a machine that has one core type, whatever this one has.
fn on_server() -> (impl Fn() -> Command, Catalog) {
    let sysfs = trees::server();
    let catalog = trees::catalog(&sysfs);
    let perf = move || {
        let mut perf = Command::new(perf_6_12());
        perf.env("SYSFS_PATH", &sysfs);
        perf
    };
    (perf, catalog)
}

/// Later attempts are perf's retreats from what the kernel refused.
fn assert_first_attempts_equal(texts: &str) {
    let (perf, catalog) = on_server();
    for text in texts.split_whitespace() {
        assert_eq!(ours(&catalog, text), tried(&mut perf(), text)[..1], "{text}");
    }
}

fn hardware_and_raw_names_encode_alike() {
    assert_first_attempts_equal(
        "cycles cpu-cycles instructions cache-references cache-misses branches branch-instructions branch-misses
         bus-cycles stalled-cycles-frontend idle-cycles-frontend stalled-cycles-backend idle-cycles-backend
         ref-cycles r1a8 rC0 r5300c0:u",
    );
}

fn software_names_encode_alike() {
    assert_first_attempts_equal(
        "cpu-clock task-clock page-faults faults context-switches cs cpu-migrations migrations minor-faults
         major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches",
    );
}

fn cache_names_encode_alike() {
    assert_first_attempts_equal(
        "L1-dcache-loads L1-dcache-load-misses L1-dcache-stores L1-dcache-prefetch-misses L1-icache-load-misses
         L1-icache-prefetches LLC-loads LLC-store-misses dTLB-load-misses dTLB-stores iTLB-load-misses branch-loads
         branch-load-misses node-stores node-prefetch-misses l1d-write-miss L2-speculative-read-refs
         Data-TLB-miss btb-access L1-instruction",
    );
}

fn modifiers_encode_alike() {
    assert_first_attempts_equal(
        "cycles:u cycles:k cycles:h cycles:uk cycles:ukh cycles:p cycles:pp cycles:kppp cycles:D cycles:uD cycles:G
         cycles:H cycles:GH cycles:I cycles:e cycles:P cs:k LLC-loads:u",
    );
}

fn breakpoints_encode_alike() {
    assert_first_attempts_equal(
        "mem:0x1000 mem:4096:w mem:0x1000:r mem:0x1000:rw mem:0x1000:x mem:0x1000/1:w mem:0x1000/8 mem:0x1000:u
         mem:0x1000/2:w:k mem:0x1000/8:w/name=flag/",
    );
}

fn core_terms_encode_alike() {
    assert_first_attempts_equal(
        "cpu/event=0x3c/ cpu/event=0xa8,umask=1,inv,cmask=16/ cpu/event=60,edge=1/uk cpu/mem-loads/pp mem-loads
         cpu/mem-loads,cmask=2/ cpu/config=0x1a8,config1=7,config2=9/ cpu/r1a8/ cpu/event=1,name=mine/
         cpu/L1-dcache-load-misses/ software/config=3/",
    );
}

/// With `:k`, perf's first attempt lacks the `exclude_guest` that it would drop once an uncore PMU refused it.
fn uncore_terms_encode_alike() {
    assert_first_attempts_equal(
        "uncore_imc_2/cas_count_read/k uncore_imc_10/event=4,umask=3/k power/energy-pkg/k energy-pkg:k
         fabric/event=0x3abc/k fabric/flits,port=5/k fabric/event=1,match=0xffffffffffffffff/k",
    );
}

fn an_unmodified_event_of_another_pmu_is_what_perf_ends_up_opening() {
    require_root();
    if Catalog::system().parse("msr/tsc/").is_err() {
        skip("this machine has no msr PMU");
    }
    for text in ["msr/tsc/", "tsc", "msr/event=0/"] {
        assert_eq!(
            ours(&Catalog::system(), text).last(),
            tried(&mut Command::new(perf_6_12()), text).last(),
            "{text}"
        );
    }
}

fn groups_encode_alike() {
    require_root();
    for text in [
        "{cs,faults}",
        "{cs,faults}:u",
        "{cs,faults:k}:u",
        "{cs,faults}:D",
        "{cs:p,faults}:p",
        "{cs,dummy}:k,faults",
    ] {
        assert_eq!(
            ours(&Catalog::system(), text),
            tried(&mut Command::new(perf_6_12()), text),
            "{text}"
        );
    }
}

fn tracepoints_encode_alike() {
    require_root();
    for text in [
        "sched:sched_switch",
        "syscalls:sys_enter_write:u",
        "sched:sched_wak*",
        "s*d:sched_process_ex??",
    ] {
        // perf would mount tracefs for the whole machine.
        let mut perf = Command::new(tool("unshare"));
        perf.arg("--mount").arg(perf_6_12());
        let (mut ours, mut theirs) = (ours(&Catalog::system(), text), tried(&mut perf, text));
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs, "{text}");
    }
}

fn periods_and_frequencies_encode_alike() {
    for text in ["cpu-clock/period=100000/", "task-clock/freq=97/u"] {
        let mut perf = Command::new(perf_6_12());
        let output = run(perf.current_dir(scratch()).args([
            "record",
            "-vv",
            "-N",
            "--no-bpf-event",
            "-e",
            text,
            "true",
        ]));
        let block = output
            .stderr
            .split("perf_event_attr:")
            .find(|block| block.contains("sample_period"))
            .expect(text);
        let attr = one(&Catalog::system(), text).attr;
        assert_eq!(
            Some(attr.sample_period),
            field(block, "{ sample_period, sample_freq }"),
            "{text}"
        );
        assert_eq!(attr.flags.contains(AttrFlags::FREQ), field(block, "freq").is_some(), "{text}");
    }
}

fn names_and_units_are_shown_alike() {
    require_root();
    let text =
        "task-clock,cs:u,{faults,minor-faults:k}:u,cs/name=mine/,faults/period=100/,mem:0x1000:w";
    let output = run(Command::new(perf_6_12()).args(["stat", "-x;", "-e", text, "true"]));
    let theirs: Vec<_> = output
        .stderr
        .lines()
        .map(|line| line.split(';').skip(1).take(2).collect::<Vec<_>>())
        .collect();
    let ours: Vec<_> = events(&Catalog::system(), text)
        .into_iter()
        .map(|event| [event.unit, event.name])
        .collect();
    assert_eq!(theirs, ours);
}

tests![
    hardware_and_raw_names_encode_alike,
    software_names_encode_alike,
    cache_names_encode_alike,
    modifiers_encode_alike,
    breakpoints_encode_alike,
    core_terms_encode_alike,
    uncore_terms_encode_alike,
    an_unmodified_event_of_another_pmu_is_what_perf_ends_up_opening,
    groups_encode_alike,
    tracepoints_encode_alike,
    periods_and_frequencies_encode_alike,
    names_and_units_are_shown_alike,
];
