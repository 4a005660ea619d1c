//! The commands that read, on what perf records here, and against what perf makes of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sampan_testkit::{
    Child, Folded, compile_c, perf_6_1, perf_6_12, require_root, run, sampan, scratch, succeed,
    tool,
};

use crate::corpus::{assert_script_is_perfs, json, perfs_count, print};

const SOURCE: &str = r#"
#include "burn.h"
FN static void hot(void) { BURN(60); }
FN static void warm(void) { BURN(30); }
FN static void both(void) { hot(); warm(); }
int main(void) { both(); BURN(10); usleep(1); return 0; }
"#;
const FUNCTIONS: [&str; 3] = ["hot", "warm", "main"];

fn build() -> PathBuf {
    compile_c("app", SOURCE, &["-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"])
}

/// Records `program` with perf, which keeps no copy of it.
fn record(program: &Path, flags: &str) -> PathBuf {
    let file = scratch().join("perf.data");
    let mut perf = Command::new(perf_6_12());
    perf.args(["record", "-q", "--no-buildid-cache", "--no-bpf-event"]);
    if flags.contains("-o -") {
        perf.stdout(File::create(&file).unwrap());
    } else {
        perf.arg("-o").arg(&file);
    }
    succeed(perf.args(flags.split(' ')).arg("--").arg(program));
    file
}

/// The samples and period of each function's own code, by perf: a table for each event.
fn perfs_totals(perf: PathBuf, file: &Path) -> Vec<BTreeMap<String, (u64, u64)>> {
    let flags =
        "report --stdio --no-children --no-group --no-inline -g none -F sample,period,sym -i";
    let report = succeed(Command::new(perf).args(flags.split(' ')).arg(file)).stdout;
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [samples, period, _, name, ..] => {
            Some((name.to_owned(), (samples.parse().ok()?, period.parse().ok()?)))
        }
        _ => None,
    };
    report
        .split("# Samples:")
        .skip(1)
        .map(|table| table.lines().filter_map(row).collect())
        .collect()
}

/// The same by sampan for one event. An inlined function's cost goes to the function that holds it, as in perf.
fn our_totals(file: &Path, event: &str) -> BTreeMap<String, (u64, u64)> {
    let profile = sampan::open(file).unwrap().filter(&sampan::Query::new().event(event)).unwrap();
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    for (stack, cost) in profile.stacks() {
        let holder = stack.frames().find(|frame| !frame.is_inlined()).unwrap();
        let total = totals.entry(holder.function().name().to_owned()).or_default();
        *total = (total.0 + cost.samples(), total.1 + cost.period());
    }
    totals
}

#[track_caller]
fn assert_totals_agree(ours: &BTreeMap<String, (u64, u64)>, theirs: &BTreeMap<String, (u64, u64)>) {
    assert!(ours["hot"].0 > 0, "{ours:?}");
    for function in FUNCTIONS {
        assert_eq!(ours.get(function), theirs.get(function), "{function} in {ours:?}\n{theirs:?}");
    }
}

/// Our folded stacks, and those that inferno makes of our script.
fn folded_both_ways(file: &Path) -> [Vec<String>; 2] {
    let script = scratch().join("script");
    fs::write(&script, print(file, "script")).unwrap();
    let theirs =
        succeed(Command::new(tool("inferno-collapse-perf")).arg("--kernel").arg(script)).stdout;
    // inferno takes any module in brackets for the kernel's, and doubles the brackets of one without names.
    let plain = |text: String| {
        let text = text.replace("_[k]", "").replace("[[", "[").replace("]]", "]");
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    [print(file, "report --format folded"), theirs].map(plain)
}

/// A sample without a stack is one line of a script, which has no room for inlined functions.
fn without_inlined(folded: &[String]) -> BTreeMap<Vec<String>, u64> {
    let mut sums = BTreeMap::new();
    for (stack, weight) in Folded::parse(&folded.join("\n")).stacks() {
        *sums.entry(stack.split(';').take(2).map(str::to_owned).collect()).or_default() += weight;
    }
    sums
}

fn totals_agree_with_perf_and_stacks_with_inferno() {
    let program = build();
    for flags in ["-c 1000000", "-g", "-F 999 --call-graph dwarf", "-g -z", "-g -o -"] {
        let file = record(&program, &format!("-e cpu-clock {flags}"));
        assert_totals_agree(&our_totals(&file, "cpu-clock"), &perfs_totals(perf_6_12(), &file)[0]);
        let [ours, theirs] = folded_both_ways(&file);
        if flags == "-c 1000000" {
            assert_eq!(without_inlined(&ours), without_inlined(&theirs));
        } else {
            assert_eq!(ours, theirs, "{flags}");
            Folded::parse(&ours.join("\n")).assert_share(";main;(both;)?hot ", 0.3);
        }
    }
}

fn each_member_of_a_group_gets_what_it_counted() {
    let file = record(&build(), "-e {cpu-clock,task-clock}:S --no-inherit");
    let theirs = perfs_totals(perf_6_12(), &file);
    assert_totals_agree(&our_totals(&file, "cpu-clock"), &theirs[0]);
    assert_totals_agree(&our_totals(&file, "task-clock"), &theirs[1]);
    let copy = scratch().join("plain.data");
    print(&file, &format!("convert -o {}", copy.display()));
    assert_eq!(json(&file, "info --json")["samples"], perfs_count(&copy));
    assert_totals_agree(&our_totals(&file, "task-clock"), &perfs_totals(perf_6_1(), &copy)[1]);
}

fn tracepoints_are_printed_and_named_as_by_perf() {
    require_root();
    let events = "sched:sched_switch,sched:sched_process_exec,raw_syscalls:sys_enter,kmem:kfree";
    let file = record(&build(), &format!("-g -e {events}"));
    assert_script_is_perfs(&file, "-G");
    assert_eq!(our_totals(&file, "sched:sched_switch"), perfs_totals(perf_6_12(), &file)[0]);

    let mut records = sampan::ProfileReader::new().open_records(&file).unwrap();
    let mut programs = Vec::new();
    while let Some(entry) = records.next_entry().unwrap() {
        programs.extend(entry.field("filename").map(|name| name.to_string()));
    }
    assert!(matches!(&programs[..], [only] if only.ends_with("/app")), "{programs:?}");
}

fn a_pipe_names_the_running_kernel_without_its_build_id() {
    require_root();
    let file = record(&build(), "-g -e sched:sched_switch -o -");
    let report = succeed(
        sampan().args(["report", "--format=folded", "-i-"]).stdin(File::open(file).unwrap()),
    );
    Folded::parse(&report.stdout).assert_share(r";schedule_\[k\];", 0.01);
}

fn pprof_shows_our_totals() {
    let file = record(&build(), "-e cpu-clock -g");
    let export = scratch().join("profile.pb.gz");
    print(&file, &format!("report -o {}", export.display()));
    let flags = ["tool", "pprof", "-top", "-noinlines", "-unit=ns"];
    let top = succeed(Command::new(tool("go")).args(flags).arg(export)).stdout;
    let ours = our_totals(&file, "cpu-clock");
    for function in ["hot", "warm"] {
        let line = top.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
        assert_eq!(line.split_whitespace().next().unwrap(), format!("{}ns", ours[function].1));
    }
}

fn a_converted_file_is_unwound_private_and_needs_no_binary() {
    let program = build();
    let file = record(&program, "-e cpu-clock -F 999 --call-graph dwarf");
    let views = |file: &Path| {
        ["report --format folded", "script -F comm,time,ip,sym,srcline"]
            .map(|view| print(file, view))
    };
    let (expected, totals) = (views(&file), our_totals(&file, "cpu-clock"));
    let copies = ["", " -z", " --pgo"].map(|flag| {
        let copy = scratch().join("plain.data");
        print(&file, &format!("convert -o {}{flag}", copy.display()));
        assert_totals_agree(&totals, &perfs_totals(perf_6_1(), &copy)[0]);
        let written = copy.metadata().unwrap();
        assert_eq!(written.permissions().mode() & 0o777, 0o600);
        assert!(written.len() * 5 < file.metadata().unwrap().len());
        copy
    });
    let script = succeed(
        Command::new(perf_6_1())
            .args(["script", "--no-inline", "-F", "ip,sym", "-i"])
            .arg(&copies[0]),
    );
    assert!(script.stdout.contains(" both\n"), "{script}");
    let piped = scratch().join("piped.data");
    succeed(
        sampan().args(["convert", "-o-", "-i"]).arg(&file).stdout(File::create(&piped).unwrap()),
    );

    fs::remove_file(program).unwrap();
    for copy in [&copies[0], &copies[1], &piped] {
        assert_eq!(views(copy), expected);
        let script = ["script", "-F", "comm,time,ip,sym,srcline", "-i-"];
        assert_eq!(
            succeed(sampan().args(script).stdin(File::open(copy).unwrap())).stdout,
            expected[1]
        );
    }
    assert_totals_agree(&our_totals(&copies[2], "cpu-clock"), &totals);
}

fn a_moved_binary_is_found_under_symfs() {
    let (program, root) = (build(), scratch());
    let file = record(&program, "-e cpu-clock -F 999 --call-graph dwarf");
    fs::rename(&program, root.join("app")).unwrap();
    // The folder stands for one of `perf record --kcore`.
    fs::copy(&file, root.join("data")).unwrap();
    assert!(!print(&root, "script").contains(" hot+"));
    assert!(print(&file, &format!("script --symfs {}", root.display())).contains(" both+"));
}

fn a_killed_perf_leaves_every_whole_record() {
    let file = record(&build(), "-e cpu-clock -g");
    let (expected, mut bytes) = (print(&file, "script -F time"), fs::read(&file).unwrap());
    // The header holds the data's offset and size, and perf writes the size last.
    let [offset, size] =
        [40, 48].map(|at| u64::from_ne_bytes(bytes[at..at + 8].try_into().unwrap()) as usize);
    bytes[48..56].fill(0);
    bytes.truncate(offset + size - 3);
    fs::write(&file, bytes).unwrap();
    let script = succeed(sampan().args(["script", "-F", "time", "-i"]).arg(&file));
    assert!(script.stdout == expected && script.stderr.contains("every whole record"), "{script}");
    assert_eq!(json(&file, "info --json")["finished"], false);

    let copy = scratch().join("mended.data");
    print(&file, &format!("convert -o {}", copy.display()));
    assert_eq!(perfs_count(&copy), expected.lines().count() as u64);
    assert!(print(&copy, "report").contains("every whole record"));
}

fn failures_say_why_and_harm_no_file() {
    let file = record(&build(), "-e cpu-clock");
    let folder = file.parent().unwrap();
    let before = fs::read(&file).unwrap();
    fs::write(folder.join("old"), "precious").unwrap();
    std::os::unix::fs::symlink("perf.data", folder.join("link")).unwrap();
    for (arguments, status, message) in [
        ("convert -o perf.data", 2, "is an input"),
        ("convert -i link -o ./perf.data", 2, "is an input"),
        ("convert -i old -o perf.data", 1, "not a recording"),
        ("convert -i none -o old", 1, "cannot read none"),
        ("convert -o none/out", 1, "cannot write none/out"),
        ("convert -o /dev/full", 1, "no space"),
        ("convert --pgo -o -", 2, "pipe mode"),
        ("script -o link", 2, "is an input"),
        ("script -F pie -o old", 2, "no field \"pie\"; choose from comm"),
        ("script -F +brstack -o old", 1, "record with -b"),
        ("script -e cycles", 1, "it has \"cpu-clock\""),
        ("script --focus main", 1, "cannot filter by function"),
        ("report --branches -o old", 1, "no sample has a branch stack"),
        ("report --memory", 1, "no sample has a data source"),
        ("report --memory --format svg", 2, "text, csv or json"),
    ] {
        let output = run(sampan().current_dir(folder).args(arguments.split(' ')));
        assert!(
            output.status.code() == Some(status) && output.stderr.contains(message),
            "{arguments}: {output}"
        );
    }
    assert!(fs::read(&file).unwrap() == before);
    assert_eq!(fs::read_to_string(folder.join("old")).unwrap(), "precious");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 3);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = Child::spawn(
        sampan().current_dir(folder).arg("script").stdout(writer).stderr(Stdio::piped()),
    )
    .finish();
    assert!(closed.status.success() && closed.stderr.is_empty(), "{closed}");
}

fn the_script_of_our_own_recording_collapses_to_our_folded_stacks() {
    let (program, file) = (build(), scratch().join("perf.data"));
    succeed(sampan().args(["record", "-o"]).arg(&file).arg("--").arg(&program));
    assert!(print(&file, "script").contains(" both+0x"));
    fs::remove_file(program).unwrap();
    let [ours, theirs] = folded_both_ways(&file);
    assert_eq!(ours, theirs);
    Folded::parse(&ours.join("\n")).assert_share(";main;both;hot ", 0.3);
}

sampan_testkit::tests![
    totals_agree_with_perf_and_stacks_with_inferno,
    each_member_of_a_group_gets_what_it_counted,
    tracepoints_are_printed_and_named_as_by_perf,
    a_pipe_names_the_running_kernel_without_its_build_id,
    pprof_shows_our_totals,
    a_converted_file_is_unwound_private_and_needs_no_binary,
    a_moved_binary_is_found_under_symfs,
    a_killed_perf_leaves_every_whole_record,
    failures_say_why_and_harm_no_file,
    the_script_of_our_own_recording_collapses_to_our_folded_stacks,
];
