//! `sampan diff`.

use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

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

/// The profile is of page faults, whose number no other work on the machine changes.
fn flags_a_function_with_a_fifth_more_work_and_is_quiet_on_runs_of_one_program() {
    let folder = scratch();
    let source = repository("tests/programs/four_jobs.c");
    let (program, rebuilt) = (compile_c_file(&source, &[]), folder.join("rebuilt"));
    fs::copy(compile_c_file(&source, &["-falign-functions=128"]), &rebuilt).unwrap();
    for (file, program, percent) in
        [("old", &program, "100"), ("same", &rebuilt, "100"), ("more", &rebuilt, "120")]
    {
        let mut record = sampan();
        record.current_dir(&folder).args(["record", "-e", "page-faults:u", "-c", "7", "-o", file]);
        succeed(record.args(["--call-graph", "none", "--"]).arg(program).args(["40", percent]));
    }
    assert_eq!(changes(&folder, "old same"), [""; 0]);
    assert_eq!(diff(&folder, "old same --fail-above 5%").status.code(), Some(0));
    assert_eq!(changes(&folder, "old more"), ["parse worse"]);
    let gate = diff(&folder, "old more --fail-above 5%");
    assert_eq!(gate.status.code(), Some(1), "{}", gate.stdout);
    assert!(gate.stderr.contains("grew by more than 5%: parse (+"), "{}", gate.stderr);
}

fn a_slowdown_that_is_spread_over_many_small_functions_fails() {
    let folder = scratch();
    for (side, extra) in [("old", 0), ("new", 1)] {
        fs::create_dir(folder.join(side)).unwrap();
        for run in 0..5 {
            let large = (0..5).map(|index| format!("t;large{index} {}\n", 80 + run));
            // Each has 0 to 4 samples and gains one, so none stands out from its own scatter.
            let small =
                (0..200).map(|index| format!("t;small{index} {}\n", (index + run) % 5 + extra));
            fs::write(folder.join(format!("{side}/{run}")), String::from_iter(large.chain(small)))
                .unwrap();
        }
    }
    let gate = diff(&folder, "old new --fail-above 5%");
    assert_eq!(gate.status.code(), Some(1), "{}", gate.stdout);
    assert!(gate.stdout.contains("in the small functions together"), "{}", gate.stdout);
    assert_eq!(changes(&folder, "old new"), [""; 0]);
    assert_eq!(diff(&folder, "old old --fail-above 5%").status.code(), Some(0));
}

fn one_pair_that_is_slower_throughout_asks_for_more_runs_and_more_runs_fail() {
    let folder = scratch();
    for (side, cost) in [("old", 10_000), ("new", 11_500)] {
        fs::create_dir(folder.join(side)).unwrap();
        for run in 0..5 {
            let stacks = ["a", "b", "c"].map(|name| format!("t;{name} {}\n", cost + 100 * run));
            fs::write(folder.join(format!("{side}/{run}")), stacks.concat()).unwrap();
        }
    }
    let pair = diff(&folder, "old/0 new/0 --fail-above 5%");
    assert_eq!(pair.status.code(), Some(3));
    assert!(pair.stderr.contains("record more runs"), "{}", pair.stderr);
    assert_eq!(diff(&folder, "old/0 new/0").status.code(), Some(0));
    assert_eq!(diff(&folder, "old/0 new/0 --fail-above 5% --drift 0").status.code(), Some(1));
    assert_eq!(diff(&folder, "old new --fail-above 5%").status.code(), Some(1));
    assert_eq!(diff(&folder, "old new --fail-above 5% --normalize").status.code(), Some(0));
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
    flags_a_function_with_a_fifth_more_work_and_is_quiet_on_runs_of_one_program,
    a_slowdown_that_is_spread_over_many_small_functions_fails,
    one_pair_that_is_slower_throughout_asks_for_more_runs_and_more_runs_fail,
    the_gate_fails_only_for_real_growth_above_its_limit,
    a_wrong_call_says_what_to_do_and_harms_nothing,
];
