//! The default profile on each simulated machine, and one event across core types in everything that reads.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_data::{Attr, Branch, EventDesc, Pid, Sample, SampleType, Tid, Writer, WriterOptions};
use sampan_testkit::{
    Machine, Terminal, machine, perf_6_1, perf_6_12, program, run, sampan, scratch, succeed,
    undisturbed,
};
use serde_json::Value;

use crate::corpus::{json, perfs_count, print};

const HYBRIDS: [Machine; 3] = [Machine::AlderLake, Machine::BigLittle, Machine::AppleM1];

/// A recording of `small_then_big`, whose `real_work` takes this many milliseconds.
fn record(flags: &[&str], milliseconds: u32) -> PathBuf {
    let file = scratch().join("perf.data");
    let mut record = sampan();
    record.arg("record").args(flags).arg("-o").arg(&file).arg("--").arg(program("small_then_big"));
    record.arg(milliseconds.to_string());
    let summary = undisturbed(|| succeed(&mut record));
    let summary = summary.stdout + &summary.stderr;
    assert!(summary.contains("real_work") && summary.contains("startup"), "{summary}");
    assert!(!summary.contains("not shown"), "{summary}");
    file
}

/// Which of the program's two functions have samples of their own, the costliest first.
fn functions(file: &Path, flags: &str) -> Vec<String> {
    let report = json(file, format!("report --format json {flags}").trim_end());
    let rows = report["functions"].as_array().unwrap().iter();
    let names = rows.filter_map(|row| row["name"].as_str().filter(|_| row["self"]["samples"] != 0));
    names.filter(|name| ["real_work", "startup"].contains(name)).map(String::from).collect()
}

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has_both_core_types(file: &Path) {
    let [big, small] = machine().core_types().unwrap();
    let report = json(file, "report --format json --sort core-type");
    assert_eq!(names(&report["core_types"]), [big, small], "{report}");
    assert_eq!(names(&report["groups"])[..2], [big, small]);
    assert_eq!(report["samples"], json(file, "info --json")["samples"]);
    assert_eq!(functions(file, ""), ["real_work", "startup"]);
    assert_eq!(functions(file, &format!("--core-type {big}")), ["real_work"]);
    assert_eq!(functions(file, &format!("--core-type {small}")), ["startup"]);
}

fn the_hot_function_leads_by_default_and_a_threefold_regression_fails() {
    let (old, new) = (record(&[], 200), record(&[], 600));
    let report = json(&new, "report --format json");
    assert!(["cycles", "cycles:u"].contains(&report["event"].as_str().unwrap()), "{report}");
    assert_eq!(names(&report["functions"])[0], "real_work");
    // It has 91% of the time. The rest of the margin is for time that the host steals.
    assert!(report["functions"][0]["total"]["share"].as_f64() > Some(0.75), "{report}");
    assert_eq!(functions(&new, "-e cycles"), ["real_work", "startup"]);
    assert_eq!(names(&report["core_types"]).is_empty(), machine().core_types().is_none());

    let gate = run(sampan().arg("diff").args([&old, &new]).args(["--fail-above", "10%"]));
    assert_eq!(gate.status.code(), Some(1), "{gate}");
    assert!(gate.stderr.contains("real_work (+"), "{gate}");
    let gate = run(sampan().arg("diff").args([&new, &new]).args(["--fail-above", "10%"]));
    assert_eq!(gate.status.code(), Some(0), "{gate}");
}

/// The status and the message of the gate, for recordings of these events while the big core's work triples.
fn gate(events: [&str; 2]) -> (Option<i32>, String) {
    let files = [(events[0], "100"), (events[1], "300")].map(|(events, milliseconds)| {
        let (file, mut record) = (scratch().join("perf.data"), sampan());
        record.args(["record", "-e", events, "-o"]).arg(&file).arg(program("small_then_big"));
        record.arg(milliseconds);
        undisturbed(|| succeed(&mut record));
        file
    });
    let gate = run(sampan().arg("diff").args(files).args(["--fail-above", "10%"]));
    (gate.status.code(), gate.stdout + &gate.stderr)
}

fn the_gate_does_not_pass_growth_on_a_core_type_that_was_not_sampled() {
    let (status, text) = gate(["cpu_atom/cycles/"; 2]);
    assert!(status == Some(3) && text.contains("took no samples"), "{text}");
    for events in [["cycles", "cpu_atom/cycles/"], ["cpu_atom/cycles/", "cycles"]] {
        let (status, text) = gate(events);
        assert!(status != Some(0) && text.contains("record both alike"), "{text}");
    }
}

fn every_export_holds_both_core_types() {
    let file = record(&[], 200);
    assert_has_both_core_types(&file);
    for format in
        ["text", "tree", "callers", "folded", "svg", "html", "csv", "firefox", "speedscope"]
    {
        let report = print(&file, &format!("report --format {format}"));
        assert!(report.contains("real_work") && report.contains("startup"), "{format}");
    }
    let samples = json(&file, "info --json")["samples"].as_u64().unwrap();
    let folded = print(&file, "report --format folded --weight samples");
    let weights =
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(weights.sum::<u64>(), samples);
    let firefox = json(&file, "report --format firefox --weight samples");
    assert_eq!(firefox["threads"][0]["samples"]["length"], samples);

    let packed = file.with_extension("pb.gz");
    print(&file, &format!("report -o {}", packed.display()));
    let bytes = Command::new("gzip").arg("-dc").arg(packed).output().unwrap().stdout;
    let [big, small] = machine().core_types().unwrap();
    for name in ["real_work", "startup", big, small] {
        assert!(String::from_utf8_lossy(&bytes).contains(name), "pprof lacks {name}");
    }
    for function in ["real_work", "startup"] {
        assert!(print(&file, &format!("annotate {function}")).contains("BURN"), "{function}");
    }
}

fn a_variants_name_chooses_its_core_type_and_script_names_the_chosen_event() {
    let (file, [big, small]) = (record(&["-e", "cycles:u"], 200), machine().core_types().unwrap());
    assert_eq!(functions(&file, &format!("-e {big}/cycles/")), ["real_work"]);
    assert_eq!(functions(&file, &format!("-e {small}/cycles/u")), ["startup"]);
    let events = |flags: &str| {
        let lines = print(&file, format!("script -F event {flags}").trim_end());
        let names = lines.lines().map(|line| line.trim().trim_end_matches(':').to_owned());
        let names: Vec<_> = names.collect();
        (names.len(), Vec::from_iter(std::collections::BTreeSet::from_iter(names)))
    };
    let (all, mut variants) = (events("").0, [big, small].map(|pmu| format!("{pmu}/cycles/u")));
    let on_big = events(&format!("--cputype {big}"));
    assert_eq!(on_big.1, variants[..1]);
    assert_eq!(events(&format!("-e {small}/cycles/")), (all - on_big.0, variants[1..].to_vec()));
    assert_eq!(events("-e cycles"), (all, vec!["cycles:u".to_owned()]));
    let script = print(&file, "script");
    assert_eq!(
        script.matches(" cycles:u:").count(),
        all,
        "collapse scripts would drop a core type"
    );
    variants.sort();
    assert_eq!(events("").1, variants);
}

fn a_clock_has_core_types_too_and_convert_keeps_them() {
    for event in ["cpu-clock", "cycles"] {
        let (file, copy) = (record(&["-e", event], 200), scratch().join("copy.data"));
        print(&file, &format!("convert -o {}", copy.display()));
        for file in [file, copy] {
            assert_has_both_core_types(&file);
            assert_eq!(json(&file, "info --json")["samples"], perfs_count(&file));
        }
    }
}

fn perfs_files_have_one_event_in_each_spelling_and_through_a_pipe() {
    let (program, file) = (program("small_then_big"), scratch().join("perf.data"));
    let mut cases = vec![
        (perf_6_12(), "-e cycles:u"),
        (perf_6_12(), "-e cycles/period=1000000/"),
        (perf_6_12(), "-e cpu-clock --sample-cpu"),
    ];
    // perf 6.1 knows the core types of Intel's CPUs only.
    cases.extend((machine() == Machine::AlderLake).then(|| (perf_6_1(), "-e cycles:u")));
    for (perf, flags) in cases {
        // perf leaves the CPUs of each core type out of a pipe.
        for is_piped in [false, !flags.contains("--sample-cpu")] {
            let mut record = Command::new("sh");
            let output = if is_piped { "-o - \"$1\" 150 > \"$2\"" } else { "-o \"$2\" \"$1\" 150" };
            record.arg("-c").arg(format!("\"$0\" record -N --no-bpf-event {flags} {output}"));
            succeed(record.arg(&perf).arg(&program).arg(&file));
            assert_has_both_core_types(&file);
        }
    }
}

fn live_profiles_have_one_event() {
    let mut command = Command::new(program("small_then_big"));
    command.arg("200");
    let (_, profile) = sampan::Recorder::builder().run(command).unwrap();
    assert_eq!(profile.events().len(), 1);
    let groups = profile.groups(sampan::profile::GroupBy::CoreType);
    let names: Vec<_> = groups.iter().take(2).map(|group| group.name()).collect();
    assert_eq!(names, machine().core_types().unwrap());
}

/// Nothing but their events' names and attributes tells of core types, as in sampan's earlier recordings.
fn branches_and_memory_accesses_of_both_core_types_are_reported() {
    let fields = SampleType::IP | SampleType::TID | SampleType::IDENTIFIER;
    let sample_type = fields | SampleType::BRANCH_STACK | SampleType::WEIGHT;
    let events = [("cpu_atom/mem-loads,ldlat=3/P", 9), ("cpu_core/mem-loads,ldlat=30/P", 4)];
    let events = events.map(|(name, kind)| {
        let attr = Attr { kind, sample_period: 1, sample_type, ..Attr::default() };
        EventDesc::new(name, attr, [kind.into()])
    });
    let file = scratch().join("perf.data");
    let mut writer =
        Writer::new(File::create(&file).unwrap(), &events, &WriterOptions::default()).unwrap();
    for (event, latency) in [(0, 100), (1, 10), (1, 10), (1, 40)] {
        let mut sample = Sample::new(Pid::new(7), Tid::new(7), 1, 0x1000);
        sample.event = event;
        sample.details_mut().weight = Some(latency);
        sample.details_mut().branches = vec![Branch::new(0x1000, 0x1100)];
        writer.write(&sample.into()).unwrap();
    }
    writer.finish().unwrap();

    let summary = |flags: &str, key: &str| {
        let report = json(&file, &format!("report --format json {flags}"));
        assert!(!report["warnings"].to_string().contains("not shown"), "{report}");
        format!("{} {} {}", report["event"].as_str().unwrap(), report["samples"], report[key])
    };
    assert_eq!(summary("--memory", "mean_latency"), "mem-loads:P 4 40.0");
    assert_eq!(summary("--memory --core-type core", "mean_latency"), "mem-loads:P 3 20.0");
    assert_eq!(summary("-b -e mem-loads", "taken"), "mem-loads:P 4 4");
    assert_eq!(summary("-b -e cpu_atom/mem-loads/", "taken"), "cpu_atom/mem-loads,ldlat=3/P 1 1");
    assert_eq!(summary("-s core-type", "period_sum"), "mem-loads:P 4 4");
}

fn top_and_the_viewer_show_both_core_types() {
    let file = record(&[], 200);
    let top = format!("top --refresh 200ms -- {} 200", program("small_then_big").display());
    for command in [format!("view {}", file.display()), top] {
        let terminal = Terminal::new();
        terminal.enter(&format!("sampan {command}"));
        terminal.wait("both functions", |screen| {
            ["of cycles", "real_work", "startup"].iter().all(|text| screen.contains(text))
        });
    }
}

sampan_testkit::tests![
    the_gate_does_not_pass_growth_on_a_core_type_that_was_not_sampled.on(Machine::AlderLake),
    branches_and_memory_accesses_of_both_core_types_are_reported,
    top_and_the_viewer_show_both_core_types.on(Machine::AlderLake),
    the_hot_function_leads_by_default_and_a_threefold_regression_fails
        .on_each(Machine::ALL)
        .as_each_user(),
    every_export_holds_both_core_types.on_each(HYBRIDS),
    a_variants_name_chooses_its_core_type_and_script_names_the_chosen_event.on_each(HYBRIDS),
    a_clock_has_core_types_too_and_convert_keeps_them.on(Machine::AlderLake),
    perfs_files_have_one_event_in_each_spelling_and_through_a_pipe
        .on(Machine::AlderLake)
        .on(Machine::BigLittle),
    live_profiles_have_one_event.on_each(HYBRIDS),
];
