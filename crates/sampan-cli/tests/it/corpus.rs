//! The commands that read, on other people's recordings.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use sampan_testkit::{
    Folded, corpus, corpus_manifest, perf_6_1, perf_6_12, sampan, scratch, succeed,
};
use serde_json::Value;

/// What `info` calls the first totals of [`corpus_manifest`].
const TOTALS: [&str; 5] = ["samples", "period_sum", "mmaps", "comms", "branch_entries"];

/// What `sampan ARGUMENTS -i FILE` prints.
pub(crate) fn print(file: &Path, arguments: &str) -> String {
    succeed(sampan().args(arguments.split(' ')).arg("-i").arg(file)).stdout
}

pub(crate) fn json(file: &Path, arguments: &str) -> Value {
    serde_json::from_str(&print(file, arguments)).unwrap()
}

/// The number of samples that perf 6.1 finds.
pub(crate) fn perfs_count(file: &Path) -> u64 {
    let stats =
        succeed(Command::new(perf_6_1()).args(["report", "--stats", "-i"]).arg(file)).stdout;
    let count =
        stats.split_once(" SAMPLE events:").and_then(|(_, rest)| rest.split_whitespace().next());
    count.map_or(0, |count| count.parse().unwrap())
}

/// Checks that `script` prints what perf 6.12's does, but for the spaces.
#[track_caller]
pub(crate) fn assert_script_is_perfs(file: &Path, arguments: &str) {
    let perf = succeed(
        Command::new(perf_6_12()).arg("script").args(arguments.split(' ')).arg("-i").arg(file),
    );
    let ours = print(file, &format!("script {arguments}"));
    // A zero in a call chain is no frame.
    let theirs: Vec<_> = perf.stdout.lines().filter(|line| line.trim() != "0").collect();
    assert!(!theirs.is_empty(), "{perf}");
    for (ours, theirs) in ours.lines().zip(&theirs) {
        assert!(
            ours.split_whitespace().eq(theirs.split_whitespace()),
            "{file:?}:\n{ours}\n{theirs}"
        );
    }
    assert_eq!(ours.lines().count(), theirs.len(), "{file:?}");
}

fn info_gives_the_totals_of_the_manifest() {
    for (file, expected) in corpus_manifest() {
        let info = json(&file, "info --json");
        let mut totals = TOTALS.map(|key| info[key].as_u64().unwrap()).to_vec();
        totals.push(info["events"].as_array().unwrap().len() as u64);
        assert_eq!(totals, expected, "{file:?}");
    }
}

fn every_format_is_written_for_every_file() {
    for (file, totals) in corpus_manifest() {
        let profile = sampan::ProfileReader::new().keep_samples(true).open(&file).unwrap();
        for &format in sampan::Format::ALL {
            let mut bytes = Vec::new();
            profile.write(format, &sampan::WriteOptions::new(), &mut bytes).unwrap();
            assert!(!bytes.is_empty() || totals[0] == 0, "{format} of {file:?}");
        }
        // A sample of a group is printed once for each member.
        let samples: u64 = profile.events().iter().map(|event| event.total().samples()).sum();
        assert_eq!(print(&file, "script -F event").lines().count() as u64, samples, "{file:?}");
    }
}

fn converted_files_keep_their_stacks_and_open_in_perf() {
    let copy = scratch().join("plain.data");
    for (file, totals) in corpus_manifest() {
        succeed(sampan().args([
            OsStr::new("convert"),
            "-i".as_ref(),
            file.as_ref(),
            "-o".as_ref(),
            copy.as_ref(),
        ]));
        assert_eq!(perfs_count(&copy), totals[0], "{file:?}");
        let [before, after] = [&file, &copy].map(|file| print(file, "report --format folded"));
        assert!(
            before == after,
            "{file:?}: {:?}",
            before.lines().zip(after.lines()).find(|(a, b)| a != b)
        );
    }
}

fn script_prints_branches_memory_and_groups_as_perf_does() {
    for (file, arguments) in [
        ("quipper-systemwide.0-3.8.data", "-F comm,pid,tid,cpu,time,period,event,ip"),
        ("quipper-callgraph-3.8.data", "-F tid,time,ip"),
        ("quipper-i686-3.4.data", "--ns -F comm,time,misc,ip"),
        ("quipper-branch-4.14.data", "-F ip,brstack"),
        ("quipper-branch_stack_spec.data", "-F pid,brstack"),
        ("quipper-weight_struct.data", "-F event,addr,data_src,weight,ins_lat,ip"),
        ("simpleperf-perf_with_add_counter.data", "-G -F tid,time,period"),
    ] {
        assert_script_is_perfs(&corpus().join(file), arguments);
    }
}

fn simpleperfs_own_symbols_name_its_stacks() {
    let folded = |name| Folded::parse(&print(&corpus().join(name), "report --format folded"));
    folded("simpleperf-runtest_two_functions_arm64_perf.data").assert_share(";main;Function", 0.1);
    let java = folded("simpleperf-perf_with_jit_symbol.data");
    java.assert_share(r";java\.lang\.Thread\.run;", 0.5);
    folded("simpleperf-perf_with_trace_offcpu_v2.data").assert_absent(r"\[framework\.jar\]");
    folded("simpleperf-perf_with_callchain_record.data").assert_share(r";__fput_\[k\] ", 0.2);
    // Its modules all lie at address 0.
    folded("simpleperf-perf.data").assert_absent("pata_acpi");
}

fn the_hottest_branches_are_those_that_perf_prints() {
    let file = corpus().join("autofdo-propeller_sample_1.perfdata1.data");
    let stacks =
        succeed(Command::new(perf_6_12()).args(["script", "-F", "brstack", "-i"]).arg(&file))
            .stdout;
    let mut counts = std::collections::HashMap::<_, (u64, u64)>::new();
    for entry in stacks.split_whitespace().map(|entry| entry.split('/').collect::<Vec<_>>()) {
        let count = counts.entry((entry[0], entry[1])).or_default();
        *count = (count.0 + 1, count.1 + u64::from(entry[2] == "M"));
    }
    counts.remove(&("0x0", "0x0"));
    let report = json(&file, "report --branches --format json");
    let row = |row: &Value| (row["count"].as_u64().unwrap(), row["mispredicted"].as_u64().unwrap());
    let mut ours: Vec<_> = report["branches"].as_array().unwrap().iter().map(row).collect();
    let mut theirs: Vec<_> = counts.into_values().collect();
    assert!(ours.is_sorted_by(|a, b| a.0 >= b.0));
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs);
}

fn loads_are_summed_by_source() {
    let report =
        json(&corpus().join("quipper-weight_struct.data"), "report --memory --format json");
    let row = |row: &Value| format!("{} {} {}", row["source"], row["samples"], row["longest"]);
    assert_eq!(
        report["sources"].as_array().unwrap().iter().map(row).collect::<Vec<_>>(),
        [
            r#""load, LFB/MAB hit" 5 249"#,
            r#""load, L3 hit" 4 240"#,
            r#""load, L1 hit" 4 168"#,
            r#""load, L2 hit" 1 77"#
        ]
    );
}

sampan_testkit::tests![
    info_gives_the_totals_of_the_manifest,
    every_format_is_written_for_every_file,
    converted_files_keep_their_stacks_and_open_in_perf,
    script_prints_branches_memory_and_groups_as_perf_does,
    simpleperfs_own_symbols_name_its_stacks,
    the_hottest_branches_are_those_that_perf_prints,
    loads_are_summed_by_source,
];
