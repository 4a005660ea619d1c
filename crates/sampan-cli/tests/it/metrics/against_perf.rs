//! Every model's metrics and encodings against perf 6.12's, for the same made-up counts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sampan_testkit::{
    Machine, perf_6_12, perf_tables, repository, sampan_path, scratch, succeed, tool,
};

use super::{pretend_to_be, pretend_to_be_skylake};

/// Fails unless all agree, and at least `least` were compared.
#[track_caller]
fn compare(cpuid: &str, file: Option<PathBuf>, least: usize) {
    let mut python = Command::new(tool("python3"));
    python.arg(repository("tests/metrics/compare_with_perf.py")).arg(sampan_path());
    let agreed = succeed(python.arg(perf_tables()).arg(cpuid).args(file)).stdout;
    let count = agreed.lines().count();
    println!("{cpuid}: {count} metrics agree");
    assert!(count >= least, "{cpuid}:\n{agreed}");
}

fn compare_models(models: &[(&str, usize)]) {
    for &(cpuid, least) in models {
        pretend_to_be(cpuid);
        compare(cpuid, None, least);
    }
}

fn skylake_has_perfs_values_with_and_without_smt() {
    for has_smt in [false, true] {
        for (model, least) in [("5E-3", 23), ("55-4", 30), ("55-7", 30)] {
            let cpuid = format!("GenuineIntel-6-{model}");
            pretend_to_be_skylake(&cpuid, has_smt);
            compare(&cpuid, None, least);
        }
    }
}

fn ice_lake_and_its_kin_have_perfs_values() {
    compare_models(&[
        ("GenuineIntel-6-7E-5", 23),
        ("GenuineIntel-6-8C-1", 23),
        ("GenuineIntel-6-A7-1", 23),
        ("GenuineIntel-6-6A-6", 31),
    ]);
}

/// perf 6.12 has the events of Granite Rapids, and no metrics.
fn intels_later_servers_have_perfs_values() {
    compare_models(&[
        ("GenuineIntel-6-8F-8", 33),
        ("GenuineIntel-6-CF-2", 33),
        ("GenuineIntel-6-AD-1", 0),
    ]);
}

fn intels_small_cores_have_perfs_values() {
    compare_models(&[
        ("GenuineIntel-6-BE-0", 14),
        ("GenuineIntel-6-AF-3", 24),
        ("GenuineIntel-6-B6-4", 16),
    ]);
}

fn both_core_types_of_a_hybrid_have_perfs_values() {
    compare_models(&[
        ("GenuineIntel-6-97-2", 37),
        ("GenuineIntel-6-B7-1", 37),
        ("GenuineIntel-6-AA-4", 37),
    ]);
}

fn zen_has_perfs_values() {
    compare_models(&[
        ("AuthenticAMD-25-11-1", 22),
        ("AuthenticAMD-25-61-2", 22),
        ("AuthenticAMD-26-2-1", 27),
    ]);
}

/// The N2s are r0p0, r0p2 and r0p3, of which the last counts stalls rightly.
fn neoverse_has_perfs_values() {
    for (midr, slots, least) in [
        ("0x00000000413fd0c1", 0, 16),
        ("0x00000000411fd401", 8, 20),
        ("0x00000000410fd490", 5, 21),
        ("0x00000000410fd492", 5, 21),
        ("0x00000000410fd493", 5, 21),
        ("0x00000000410fd4f1", 8, 21),
    ] {
        let file = "/sys/bus/event_source/devices/armv8_pmuv3_0/caps/slots";
        fs::write(file, format!("{slots:#010x}\n")).unwrap();
        compare_models(&[(midr, least)]);
    }
}

fn kunpeng_920_has_perfs_values() {
    compare_models(&[("0x00000000481fd010", 10)]);
}

/// What perf lists on this machine for a CPU.
pub(super) fn perfs_list(cpuid: &str) -> String {
    if !cfg!(target_arch = "x86_64") {
        sampan_testkit::skip("this perf has no tables of x86");
    }
    succeed(Command::new(perf_6_12()).args(["list", "--json"]).env("PERF_CPUID", cpuid)).stdout
}

fn all_that_perf_lists_has_perfs_values_when_read_from_the_file() {
    let (cpuid, least) = match sampan_testkit::machine() {
        Machine::SapphireRapids => ("GenuineIntel-6-8F-8", 200),
        Machine::AlderLake => ("GenuineIntel-6-97-2", 200),
        _ => ("AuthenticAMD-25-11-1", 60),
    };
    let file = scratch().join("list.json");
    fs::write(&file, perfs_list(cpuid)).unwrap();
    compare(cpuid, Some(file), least);
}

fn a_folder_of_perfs_tables_gives_perfs_values() {
    compare("AuthenticAMD-25-1-1", Some(perf_tables().join("x86/amdzen3")), 10);
}

sampan_testkit::tests![
    skylake_has_perfs_values_with_and_without_smt.on(Machine::SapphireRapids),
    ice_lake_and_its_kin_have_perfs_values.on(Machine::SapphireRapids),
    intels_later_servers_have_perfs_values.on(Machine::SapphireRapids),
    intels_small_cores_have_perfs_values.on(Machine::SapphireRapids),
    both_core_types_of_a_hybrid_have_perfs_values.on(Machine::AlderLake),
    zen_has_perfs_values.on(Machine::Zen4),
    neoverse_has_perfs_values.on(Machine::NeoverseV2),
    kunpeng_920_has_perfs_values.on(Machine::Kunpeng920),
    all_that_perf_lists_has_perfs_values_when_read_from_the_file
        .on(Machine::SapphireRapids)
        .on(Machine::AlderLake)
        .on(Machine::Zen4),
    a_folder_of_perfs_tables_gives_perfs_values.on(Machine::Zen3),
];
