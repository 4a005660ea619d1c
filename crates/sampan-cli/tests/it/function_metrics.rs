//! `report --metric`: a ratio of events for each function.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_data::{
    Attr, AttrFlags, CpuMode, EventDesc, Mmap, Pid, Sample, SampleType, Writer, WriterOptions,
    context,
};
use sampan_testkit::{
    Guest, Machine, machine, perf_6_12, program, run, sampan, scratch, set_counts, succeed,
};
use serde_json::Value;

use crate::corpus::{json, print};

const IPC: &str = "--metric ipc=instructions/cycles";

/// Runs a recorder on `two_ratios`, with counters that count its writes.
fn record(mut recorder: Command, flags: &str) -> PathBuf {
    let (program, file) = (program("two_ratios"), scratch().join("perf.data"));
    let addresses = succeed(&mut Command::new(&program)).stdout;
    let (cycle, instruction) = addresses.trim().split_once(' ').unwrap();
    set_counts(&format!("cycles = writes {cycle}; instructions = writes {instruction}"));
    recorder.arg("record").args(flags.split(' ')).arg("-o").arg(&file);
    succeed(recorder.arg("--").arg(program).arg("2000"));
    file
}

/// The first metric of a row of JSON.
fn metric(rows: &Value, name: &str) -> Option<f64> {
    let row = rows.as_array().unwrap().iter().find(|row| row["name"] == name).expect(name);
    row["metrics"].as_object().unwrap().values().next().unwrap().as_f64()
}

#[track_caller]
fn assert_near(value: Option<f64>, known: f64, tolerance: f64) {
    assert!(
        value.is_some_and(|value| (value / known - 1.0).abs() < tolerance),
        "{value:?} for {known}"
    );
}

#[track_caller]
fn assert_has_the_chosen_ratios(file: &Path) {
    let report = json(file, &format!("report --format json {IPC}"));
    assert_near(metric(&report["functions"], "flowing"), 3.0, 0.02);
    assert_near(metric(&report["functions"], "stalling"), 0.5, 0.02);
    assert_eq!(metric(&report["functions"], "brief"), None);
    assert_near(report["metrics"]["ipc"].as_f64(), 8015.0 / 6015.0, 0.02);
}

fn two_functions_get_their_chosen_instructions_per_cycle() {
    for events in ["{cycles,instructions}", "{cycles,instructions}:S", "instructions,cycles"] {
        assert_has_the_chosen_ratios(&record(
            sampan(),
            &format!("-e {events} -c 7 --call-graph none"),
        ));
    }
}

fn so_they_do_in_perfs_files() {
    // Before Linux 6.12, `:S` cannot be inherited.
    for events in ["{cycles,instructions}", "{cycles,instructions}:S --no-inherit"] {
        let flags = format!("-N --no-bpf-event -c 7 -e {events}");
        assert_has_the_chosen_ratios(&record(Command::new(perf_6_12()), &flags));
    }
}

fn each_format_key_and_core_type_has_the_ratio() {
    let file = record(sampan(), "-e {cycles,instructions} -c 1 --call-graph dwarf,512");
    let text = print(&file, &format!("report {IPC} --metric cpi=cycles/instructions"));
    let cells = |function: &str| {
        let line = text.lines().find(|line| line.ends_with(function)).expect(&text);
        line.split_whitespace().skip(2).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(cells("Function"), "Samples ipc cpi Module Function");
    assert_eq!(cells("flowing"), "2,000 3.00 0.333 two_ratios flowing");
    assert_eq!(cells("stalling"), "4,000 0.500 2.00 two_ratios stalling");
    assert_eq!(cells("brief"), "15 two_ratios brief");

    let last_cell = |flags: &str, start: &str| {
        let csv = print(&file, &format!("report --format csv {IPC} {flags}"));
        let line = csv.lines().find(|line| line.starts_with(start)).expect(&csv);
        line.rsplit(',').next().unwrap().to_owned()
    };
    assert_eq!(last_cell("-s function", "function,"), "ipc");
    assert_eq!(last_cell("-s function", "flowing,"), "3");
    assert_eq!(last_cell("-s function", "main,"), "");
    assert_near(last_cell("--total", "main,").parse().ok(), 8015.0 / 6015.0, 1e-9);
    // The format drops the process's arguments from its name.
    assert_near(last_cell("-s process", "/").parse().ok(), 8015.0 / 6015.0, 1e-9);

    let [big, small] = machine().core_types().unwrap();
    let groups = &json(&file, &format!("report --format json -s core-type {IPC}"))["groups"];
    assert_near(metric(groups, big), 7000.0 / 4000.0, 1e-9);
    assert_near(metric(groups, small), 1015.0 / 2015.0, 1e-9);
    for flags in [
        format!("{IPC} --core-type {big}"),
        format!("{IPC} -e {big}/cycles/"),
        format!("--metric ipc={big}/instructions//{big}/cycles/"),
    ] {
        assert_eq!(json(&file, &format!("report --format json {flags}"))["metrics"]["ipc"], 1.75);
    }
}

fn mistakes_are_explained() {
    let file = scratch().join("perf.data");
    let mut record = sampan();
    record.args(["record", "-e", "page-faults:u,page-faults:k,minor-faults", "-o"]).arg(&file);
    sampan_testkit::require_root();
    succeed(record.args(["--", "true"]));
    for (flags, complaint) in [
        (IPC, "no event \"instructions\"; it has \"page-faults:u\""),
        ("--metric x=page-faults/2", "choose from page-faults:u, page-faults:k"),
        ("--metric x='*faults'", "is a pattern"),
        ("--metric minor-faults", "write a name first"),
        ("--metric x=1 --metric x=2", "two metrics are called \"x\""),
        ("--metric x=1 --format svg", "text, csv or json"),
    ] {
        let output = run(sampan().arg("report").args(flags.split(' ')).arg(&file));
        assert!(!output.status.success() && output.stderr.contains(complaint), "{output}");
    }
}

/// In frequency mode the kernel starts each process at a period of 1.
fn short_processes_weigh_their_faults_and_not_their_samples() {
    let file = scratch().join("perf.data");
    let mut record = sampan();
    record.args(["record", "-e", "page-faults:u", "-o"]).arg(&file);
    succeed(record.args(["--", "sh", "-c", "for n in 1 2 3 4 5 6 7 8; do ls > /dev/null; done"]));
    let info = json(&file, "info --json");
    assert!(info["period_sum"].as_u64() > info["samples"].as_u64(), "{info}");
    assert_eq!(info["coverage"], Value::Null);
    let firefox = json(&file, "report --format firefox");
    let threads = firefox["threads"].as_array().unwrap().iter();
    let weights = threads.flat_map(|thread| thread["samples"]["weight"].as_array().unwrap());
    assert_eq!(info["period_sum"], weights.filter_map(Value::as_u64).sum::<u64>());
}

/// A recording of `faults_per_instruction`. QEMU notices an overflow of instructions only at the next exception: a
/// fault, or at worst the tick. So the events leave out the kernel, where the sample is then taken.
fn faults_per_instruction(period: u64, faults: u64, steps: u64) -> PathBuf {
    let (file, mut record) = (scratch().join("perf.data"), sampan());
    let events =
        format!("{{instructions/period={period}/,page-faults/period={}/}}:u", faults / 400);
    record.args(["record", "-e", &events, "-o"]).arg(&file).arg(program("faults_per_instruction"));
    succeed(record.args([faults, steps].map(|number| number.to_string())));
    file
}

fn two_functions_get_their_known_page_faults_per_instruction() {
    for (period, faults, steps) in [(5_000_003, 400, 500_000), (200_003, 4000, 5000)] {
        let file = faults_per_instruction(period, faults, steps);
        let report = json(&file, "report --format json --metric rate=page-faults/instructions");
        assert_near(metric(&report["functions"], "dense"), 1.0 / (2 * steps) as f64, 0.05);
        assert_near(metric(&report["functions"], "sparse"), 1.0 / (6 * steps) as f64, 0.05);
    }
}

fn overflows_that_were_missed_give_no_ratio() {
    let file = faults_per_instruction(100_003, 400, 500_000);
    let report = json(&file, "report --format json --metric rate=page-faults/instructions");
    assert_eq!(["dense", "sparse"].map(|name| metric(&report["functions"], name)), [None; 2]);
    let text = print(&file, "report --metric rate=page-faults/instructions");
    assert!(text.contains("of its count; record it with a longer period"), "{text}");
}

fn a_sample_of_user_space_that_skids_into_the_kernel_stays_with_its_function() {
    let folded = |flags: AttrFlags| {
        let (folder, kernel) = (scratch(), 0xffff_ffff_8100_0000);
        fs::create_dir(folder.join("tmp")).unwrap();
        fs::write(folder.join("tmp/perf-100.map"), "1000 100 main\n1100 100 inner\n").unwrap();
        let sample_type = SampleType::IP | SampleType::TID | SampleType::CALLCHAIN;
        let attr = Attr { sample_period: 1, sample_type, flags, ..Attr::default() };
        let (file, pid) = (folder.join("perf.data"), Pid::new(100));
        let (events, options) = ([EventDesc::new("cycles", attr, [1])], WriterOptions::default());
        let mut writer = Writer::new(File::create(&file).unwrap(), &events, &options).unwrap();
        writer.write(&Mmap::new(pid, 0x1000, 0x1000, 0, "//anon").into()).unwrap();
        let mut sample = Sample::new(pid, pid.main_thread(), 1, kernel);
        sample.mode = CpuMode::Kernel;
        sample.callchain = vec![context::KERNEL, kernel, context::USER, 0x1110, 0x1010];
        writer.write(&sample.into()).unwrap();
        writer.finish().unwrap();
        print(&file, &format!("report --format folded --symfs {}", folder.display()))
    };
    assert!(folded(AttrFlags::EXCLUDE_KERNEL).ends_with(";main;inner 1\n"));
    assert!(folded(AttrFlags::empty()).ends_with(";main;inner;[kernel.kallsyms]_[k] 1\n"));
}

sampan_testkit::tests![
    a_sample_of_user_space_that_skids_into_the_kernel_stays_with_its_function,
    two_functions_get_their_chosen_instructions_per_cycle.on_each(Machine::ALL),
    so_they_do_in_perfs_files.on(Machine::AlderLake).on(Machine::Zen4),
    each_format_key_and_core_type_has_the_ratio.on(Machine::AlderLake).on(Machine::BigLittle),
    mistakes_are_explained,
    overflows_that_were_missed_give_no_ratio.only_in(Guest::OneCpu),
    short_processes_weigh_their_faults_and_not_their_samples,
    two_functions_get_their_known_page_faults_per_instruction.only_in(Guest::OneCpu),
];
