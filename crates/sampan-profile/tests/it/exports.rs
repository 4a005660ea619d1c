//! Exports, opened by the tools that they are for.

use std::fs;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use sampan_profile::{Format, Profile, WriteOptions};
use sampan_testkit::{Child, run, scratch, succeed, tool, wait_until};
use serde_json::Value;

use crate::browser::drive;
use crate::example::{bytes, odd, report, typical};

/// What `go tool pprof` prints, with one space between words.
fn pprof(profile: &Profile, view: &str) -> String {
    let file = scratch().join("profile.pb.gz");
    fs::write(&file, bytes(profile, Format::Pprof, &WriteOptions::new())).unwrap();
    let output =
        succeed(Command::new(tool("go")).env("TZ", "UTC").args(["tool", "pprof", view]).arg(file));
    output
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

fn pprof_shows_our_totals() {
    let expected = "\
flat flat% sum% cum cum%
4ms 40.00% 40.00% 4ms 40.00% step (inline)
3ms 30.00% 70.00% 3ms 30.00% sys_write
2ms 20.00% 90.00% 2ms 20.00% lex
1ms 10.00% 100% 3ms 30.00% parse
0 0% 100% 10ms 100% main
0 0% 100% 7ms 70.00% run
";
    let top = pprof(&typical().finish(), "-top");
    assert!(
        top.starts_with("File: app\nBuild ID: abcd\nType: cpu\n") && top.ends_with(expected),
        "{top}"
    );
}

fn pprof_gets_mappings_lines_labels_and_the_time_of_day() {
    let mut example = typical();
    // The first sample comes five seconds later.
    example.builder.set_clock_origin(UNIX_EPOCH + Duration::from_secs(1_000_079_995));
    let raw = pprof(&example.finish(), "-raw");
    for part in [
        "Time: 2001-09-10 00:00:00 ",
        "/bin/app abcd [FN][FL][LN][IN]",
        "step app.c:4",
        "thread:[app]",
        "pid:[7]",
        "stack:[complete]",
    ] {
        assert!(raw.contains(part), "{part} is not in {raw}");
    }
    assert!(pprof(&odd(), "-top").contains(r"\x1b[31mred"));
    assert!(pprof(&Profile::default(), "-top").contains("0% of 0 total"));
}

fn speedscope_shows_our_totals() {
    let table =
        drive("speedscope.js", &typical().finish(), Format::Speedscope, "a.speedscope.json", &[]);
    for row in [
        "4.00ms (40%)|4.00ms (40%)|step",
        "3.00ms (30%)|1.00ms (10%)|parse",
        "10.00ms (100%)|0.00ns (<0.01%)|main",
    ] {
        assert!(table.contains(row), "{row} is not in {table}");
    }
}

fn firefox_gets_each_sample_with_its_stack() {
    let json: Value = serde_json::from_str(&report(&typical().finish(), Format::Firefox)).unwrap();
    let thread = &json["threads"][0];
    assert_eq!(
        (json["meta"]["interval"].as_f64(), thread["samples"]["length"].as_u64()),
        (Some(1.0), Some(10))
    );
    let cell = |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
    let stacks = std::iter::successors(cell("samples", "stack", 9), |&stack| {
        cell("stackTable", "prefix", stack)
    });
    let names = stacks.map(|stack| {
        let function = cell("frameTable", "func", cell("stackTable", "frame", stack)?)?;
        thread["stringArray"][cell("funcTable", "name", function)? as usize].as_str()
    });
    assert_eq!(names.collect::<Option<Vec<_>>>().unwrap(), ["sys_write", "run", "main"]);
}

/// `profiler-cli` is the Firefox Profiler's own code, with a command line in place of its window.
fn the_firefox_profiler_shows_our_totals() {
    let folder = scratch();
    let file = folder.join("profile.json");
    fs::write(&file, report(&typical().finish(), Format::Firefox)).unwrap();
    let call = |words: &[&str]| {
        let mut command = Command::new(tool("profiler-cli"));
        command.env("PROFILER_CLI_SESSION_DIR", &folder).env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command.args(words).args(["--session", "test"]);
        command
    };
    // `load` would start this server too, but gives up if that takes half a second.
    let _server = Child::spawn(&mut call(&["--daemon", file.to_str().unwrap()]));
    // A client that comes before this file takes the server for dead, and removes its socket.
    wait_until("the server listens", || folder.join("current.txt").exists());
    wait_until("the profile is loaded", || {
        run(&mut call(&["thread", "select", "t-0"])).status.success()
    });
    let answer = succeed(&mut call(&["thread", "functions", "--json"]));
    let table: Value = serde_json::from_str(&answer.stdout).unwrap();
    let rows = table["functions"].as_array().unwrap().iter().map(|row| {
        format!("{} {} {}", row["name"].as_str().unwrap(), row["selfSamples"], row["totalSamples"])
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    assert_eq!(rows, ["lex 2 2", "main 0 10", "parse 1 3", "run 0 7", "step 4 4", "sys_write 3 3"]);
}

sampan_testkit::tests![
    pprof_shows_our_totals,
    pprof_gets_mappings_lines_labels_and_the_time_of_day,
    speedscope_shows_our_totals,
    firefox_gets_each_sample_with_its_stack,
    the_firefox_profiler_shows_our_totals,
];
