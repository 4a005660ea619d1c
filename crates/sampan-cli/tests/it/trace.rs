//! `sampan trace`.

use sampan_testkit::{program, require_root, run, sampan};
use serde_json::Value;

/// The slow calls, then the totals.
fn trace(flags: &[&str]) -> Vec<Value> {
    require_root();
    let output = run(sampan()
        .args(["trace", "--json", "-o", "-"])
        .args(flags)
        .arg("--")
        .arg(program("known_calls")));
    assert_eq!(output.status.code(), Some(5), "{}", output.stderr);
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn functions(call: &Value) -> String {
    let frames = call["frames"].as_array().unwrap().iter().rev();
    frames.map(|frame| frame["function"].as_str().unwrap()).collect::<Vec<_>>().join(";")
}

fn counts_calls_and_errors_exactly_across_threads_and_children() {
    let [totals] = &trace(&[])[..] else { panic!("slow calls were not asked for") };
    let row = |name: &str| {
        totals["syscalls"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
    };
    for (name, calls, errors) in
        [("getppid", 3000, 0), ("chdir", 300, 75), ("nanosleep", 2, 0), ("exit_group", 2, 0)]
    {
        assert_eq!(
            (&row(name)["calls"], &row(name)["errors"]),
            (&calls.into(), &errors.into()),
            "{name}"
        );
    }
    assert_eq!(totals["lost"], 0);
    let naps =
        ["p50_ns", "max_ns", "total_ns"].map(|column| row("nanosleep")[column].as_u64().unwrap());
    assert!(naps.is_sorted() && naps[0] >= 60_000_000 && naps[2] >= 120_000_000, "{naps:?}");
    assert!(row("exit_group")["max_ns"].is_null());
}

fn a_slow_call_has_its_stack_whether_it_sleeps_or_works() {
    let mut calls = trace(&["--slower-than", "2ms"]);
    calls.pop();
    assert!(calls.iter().all(|call| call["duration_ns"].as_u64().unwrap() >= 2_000_000));
    for (name, caller, count) in [("nanosleep", "naps", 2), ("getrandom", "gathers_entropy", 1)] {
        let from_there = |call: &&Value| {
            call["syscall"] == name && functions(call).contains(&format!(";main;{caller};syscall;"))
        };
        assert_eq!(
            calls.iter().filter(from_there).filter(|call| call["truncated"] == false).count(),
            count,
            "{calls:#?}"
        );
    }
}

fn with_a_tiny_threshold_every_call_has_its_stack() {
    require_root();
    let output =
        run(sampan().args(["trace", "--slower-than", "0", "--"]).arg(program("spin")).arg("0"));
    let (calls, table) = output.stderr.rsplit_once("syscall ").unwrap();
    assert!(
        calls.contains("openat = ")
            && calls.contains("    main (")
            && !calls.contains("[truncated]"),
        "{calls}"
    );
    assert!(
        table.contains("p99") && table.contains("\nopenat ") && output.stdout.is_empty(),
        "{table}"
    );
}

fn a_command_that_cannot_run_harms_no_output() {
    require_root();
    let file = sampan_testkit::scratch().join("trace.txt");
    std::fs::write(&file, "earlier").unwrap();
    let output = run(sampan().args(["trace", "-o"]).arg(&file).args(["--", "no-such-command"]));
    assert_eq!(
        (output.status.code(), &*std::fs::read_to_string(file).unwrap()),
        (Some(127), "earlier")
    );
}

fn without_privilege_it_says_what_it_needs() {
    let output = run(sampan().args(["trace", "--", "true"]));
    assert_eq!(
        (output.status.code(), output.stderr.lines().count()),
        (Some(125), 1),
        "{}",
        output.stderr
    );
    assert!(output.stderr.contains("root"), "{}", output.stderr);
}

fn a_name_in_json_cannot_steer_a_terminal() {
    require_root();
    let renamed = sampan_testkit::scratch().join("a\u{9b}\u{202e}b");
    std::fs::copy(program("spin"), &renamed).unwrap();
    let mut trace = sampan();
    trace.args(["trace", "--json", "--slower-than", "0", "-o", "-", "--"]).arg(renamed).arg("0");
    let text = run(&mut trace).stdout;
    assert!(text.contains(r"a\u009b\u202eb") && !text.contains(['\u{9b}', '\u{202e}']), "{text}");
}

sampan_testkit::tests![
    a_name_in_json_cannot_steer_a_terminal,
    counts_calls_and_errors_exactly_across_threads_and_children,
    a_slow_call_has_its_stack_whether_it_sleeps_or_works,
    with_a_tiny_threshold_every_call_has_its_stack,
    a_command_that_cannot_run_harms_no_output,
    without_privilege_it_says_what_it_needs.as_ordinary_user(),
];
