//! `sampan diff`.

use std::path::Path;
use std::process::Stdio;
use std::{fs, io, thread};

use sampan_testkit::{Output, compile_c_file, repository, run, sampan, scratch, succeed};
use serde_json::Value;

/// `sampan diff` with arguments that are separated by spaces.
fn diff(folder: &Path, arguments: &str) -> Output {
    run(sampan().current_dir(folder).arg("diff").args(arguments.split_whitespace()))
}

/// The real changes, as `parse worse`.
fn changes(folder: &Path, arguments: &str) -> Vec<String> {
    let output = diff(folder, &format!("{arguments} --format json"));
    let json: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let real = json["functions"].as_array().unwrap().iter().filter(|row| row["verdict"] != "noise");
    real.map(|row| ["name", "verdict"].map(|key| row[key].as_str().unwrap()).join(" ")).collect()
}

fn flags_a_function_made_a_fifth_slower_and_is_quiet_on_runs_of_one_program() {
    let folder = scratch();
    let source = repository("tests/programs/four_jobs.c");
    let (program, rebuilt) = (compile_c_file(&source, &[]), folder.join("rebuilt"));
    fs::copy(compile_c_file(&source, &["-falign-functions=128"]), &rebuilt).unwrap();
    let record = |file: &str, program: &Path, percent: &str| {
        let mut record = sampan();
        record.current_dir(&folder).args(["record", "-e", "cpu-clock:u", "-F", "4000", "-o", file]);
        succeed(
            record
                .args(["--call-graph", "none", "--"])
                .arg(program)
                .args(["16", "1200000", percent]),
        );
    };
    fs::create_dir(folder.join("runs")).unwrap();
    // Three at a time, so that they disturb each other.
    thread::scope(|scope| {
        for first in 0..3 {
            let (record, program) = (&record, &program);
            let runs = (first..40).step_by(3);
            scope
                .spawn(move || runs.for_each(|run| record(&format!("runs/{run}"), program, "100")));
        }
        record("slower", &rebuilt, "120");
    });

    // No two pairs share a run, or one odd run would count twice.
    let alarms = (0..20).map(|run| changes(&folder, &format!("runs/{run} runs/{}", run + 20)));
    let alarms: Vec<_> = alarms.filter(|changes| !changes.is_empty()).collect();
    assert!(alarms.len() <= 1, "{alarms:?}");
    let flags = |run: &u32| changes(&folder, &format!("runs/{run} slower")) == ["parse worse"];
    let gate = diff(&folder, "runs slower --fail-above 5%");
    assert!((0..5).filter(flags).count() >= 4, "{}", gate.stdout);
    assert_eq!(gate.status.code(), Some(1), "{}", gate.stdout);
    assert!(gate.stderr.contains("grew by more than 5%: parse (+"), "{}", gate.stderr);
}

fn folder() -> std::path::PathBuf {
    let folder = scratch();
    for (file, parse) in [("perf.data.old", 10_000), ("perf.data", 12_000)] {
        let stacks = format!("a;main;parse {parse}\na;main;load 9000\na;main;store 8000\n");
        fs::write(folder.join(file), stacks).unwrap();
    }
    folder
}

fn the_gate_fails_only_for_real_growth_above_its_limit() {
    let folder = folder();
    for (arguments, status) in [
        ("", 0),
        ("--fail-above 5%", 1),
        ("--fail-above 19", 1),
        ("--fail-above 21%", 0),
        ("--fail-above 5% --exclude parse", 0),
        ("perf.data perf.data.old --fail-above 0", 0),
        ("--fail-above 5% -o diff.svg", 1),
    ] {
        assert_eq!(diff(&folder, arguments).status.code(), Some(status), "{arguments}");
    }
    assert!(fs::read_to_string(folder.join("diff.svg")).unwrap().contains("1 function more"));

    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut gate = sampan();
    gate.current_dir(&folder).args(["diff", "--fail-above=5"]).stdout(writer).stderr(Stdio::null());
    assert_eq!(gate.status().unwrap().code(), Some(1), "with a closed pipe");
}

fn one_small_function_does_not_hide_the_growth_of_a_large_one() {
    let folder = scratch();
    for (file, hot) in [("old", 3300), ("new", 4125)] {
        fs::write(folder.join(file), format!("t;hot {hot}\nt;cold 70\n")).unwrap();
    }
    assert_eq!(changes(&folder, "old new"), ["hot worse"]);
}

fn a_wrong_call_says_what_to_do_and_harms_nothing() {
    let folder = folder();
    fs::create_dir(folder.join("empty")).unwrap();
    for (arguments, status, message) in [
        ("perf.data", 2, "NEW"),
        ("-o perf.data", 2, "is an input"),
        ("-o diff.html", 2, "name a .svg"),
        ("--fail-above much", 2, "such as 5%"),
        ("empty perf.data", 1, "has no recordings"),
        ("missing perf.data", 1, "missing"),
        ("--exclude main", 1, "has no samples"),
    ] {
        let output = diff(&folder, arguments);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {}", output.stderr);
        assert!(output.stderr.contains(message), "{arguments}: {}", output.stderr);
    }
    assert_eq!(changes(&folder, ""), ["parse worse"]);
}

sampan_testkit::tests![
    one_small_function_does_not_hide_the_growth_of_a_large_one,
    flags_a_function_made_a_fifth_slower_and_is_quiet_on_runs_of_one_program,
    the_gate_fails_only_for_real_growth_above_its_limit,
    a_wrong_call_says_what_to_do_and_harms_nothing,
];
