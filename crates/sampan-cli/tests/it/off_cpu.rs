//! `record --off-cpu`.

use std::path::Path;
use std::process::Command;

use sampan_testkit::{Child, Folded, is_root, program, run, sampan, scratch, succeed, wait_until};

fn stacks(folder: &Path, flags: &[&str]) -> Folded {
    Folded::parse(
        &succeed(sampan().current_dir(folder).args(["report", "--format=folded"]).args(flags))
            .stdout,
    )
}

fn may_sample_kernel() -> bool {
    is_root() || sampan_event::limits::paranoid_level().unwrap() < 2
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// The time of a thread that has no stack.
fn unknown(stacks: &Folded, thread: &str) -> u64 {
    stacks.weight(&format!(r"^{thread};\[truncated\];\[unknown\]"))
}

fn computing_sleeping_and_locking_each_get_their_time() {
    let folder = scratch();
    let output = succeed(
        sampan().current_dir(&folder).args(["record", "--off-cpu", "--"]).arg(program("waits")),
    );
    let [computed, slept, locked, naps, queued] = numbers(&output.stdout)[..] else { panic!() };
    let [running, waiting, sleeping] =
        ["running", "waiting", "sleeping"].map(|state| stacks(&folder, &["--state", state]));
    let within =
        |stacks: &Folded, function| stacks.weight(&format!("^waits;_start;.*;main;{function}[ ;]"));
    let unplaced = unknown(&waiting, "waits");
    // However busy the machine, a wait is no shorter than its timer and no longer than the call that it is in.
    for (function, timer, call) in [("sleeps", 500_000_000, slept), ("locks", 200_000_000, locked)]
    {
        let found = within(&sleeping, function) + within(&waiting, function);
        assert!(found <= call, "{function} took {call}: {sleeping}{waiting}");
        assert!(found + unplaced >= timer / 100 * 99, "{function}: {sleeping}{waiting}");
    }
    // The samples lie between the CPU time and the time with a CPU, from which a host may have stolen some.
    let ran = within(&running, "computes");
    assert!((270_000_000..(computed - queued) / 100 * 105).contains(&ran), "{output}{running}");
    let waited = within(&waiting, "computes") + unplaced;
    assert!(waited + 1_000_000 >= queued / 10 * 9 || naps > 0, "{output}{waiting}");
    assert!(within(&waiting, "computes") <= queued + queued / 10 + 1_000_000, "{output}{waiting}");
    assert!(within(&sleeping, "computes") == 0 || naps > 0, "{sleeping}");
    let may_sample_kernel = may_sample_kernel();
    assert_eq!(
        output.stderr.contains("stacks from snapshots"),
        !may_sample_kernel,
        "{}",
        output.stderr
    );
    assert_eq!(sleeping.weight(r";sleeps;.*nanosleep_\[k\]") > 0, may_sample_kernel);
}

fn short_sleeps_and_long_ones_have_their_true_shares() {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--off-cpu", "--"]).arg(program("sleep_lengths"));
    let output = succeed(record.args("100 50 50 10 300 3 1000 1 8000".split(' ')));
    let mut took = numbers(&output.stdout);
    let (queued, lasted) = (took.pop().unwrap(), took.split_off(4));
    let total = took.iter().sum::<u64>();
    let waits = stacks(&folder, &["--state=off-cpu"]);
    let (unplaced, margin) = (unknown(&waits, "sleep_lengths"), total * 3 / 100);
    for (caller, took) in took.into_iter().enumerate() {
        let found = waits.weight(&format!(";main;nap_{caller};"));
        assert!(found <= lasted[caller] + margin, "too much for {caller}: {output}{waits}");
        assert!(found + unplaced + margin >= took, "too little for {caller}: {output}{waits}");
    }
    // A thread that waits for a CPU cannot be read, and on so busy a machine the recorder waits as well.
    let allowed = if may_sample_kernel() { 0 } else { 2 * queued };
    assert!(unplaced <= allowed + margin, "{output}{waits}");
}

fn waiting_for_a_cpu_is_not_sleeping_and_its_stack_is_not_guessed() {
    let contends = ";main;contends[ ;]";
    // Gives the waits for a CPU, and the least that they must weigh by the scheduler's own count.
    let waiting = |flags: &[&str]| {
        let (folder, mut record) = (scratch(), sampan());
        record.current_dir(&folder).args(["record", "--off-cpu"]).args(flags).arg("--");
        let output = succeed(record.arg(program("rivals")));
        let [queued, naps] = numbers(&output.stdout)[..] else { panic!("{output}") };
        // The scheduler also counts the time from a wake-up to the switch, which is part of a sleep here.
        let slept = stacks(&folder, &["--state=sleeping"]).weight(contends);
        assert!(slept == 0 || naps > 0, "{slept}: {output}");
        (stacks(&folder, &["--state=waiting"]), queued.saturating_sub(slept) / 10 * 9)
    };
    let (found, least) = waiting(&[]);
    if may_sample_kernel() {
        return assert!(found.weight(contends) > least, "{least}: {found}");
    }
    found.assert_absent("main");
    assert!(unknown(&found, "rivals") > least, "{least}: {found}");
    let (guessed, least) = waiting(&["--infer-stacks"]);
    assert!(
        guessed.weight(&format!(r";\[inferred[^;]*;.*{contends}")) > least,
        "{least}: {guessed}"
    );
}

fn a_state_that_was_not_measured_is_not_0() {
    let folder = scratch();
    let call = |words: &str| run(sampan().current_dir(&folder).args(words.split(' ')));
    let target = Child::piped(&mut Command::new(program("phases")));
    let summary = call(&format!("snapshot --every 5ms -d 10ms -p {}", target.id())).stderr;
    assert!(summary.contains(" running or waiting for a CPU, "), "{summary}");
    assert_eq!(summary.matches("waiting").count(), 1, "{summary}");
    let refusal = call("report --state waiting");
    assert!(!refusal.status.success() && refusal.stderr.contains("--off-cpu"), "{refusal}");
    assert!(call("record -- sleep 0.01").status.success());
    let report = call("report --state sleeping");
    assert!(report.stdout.contains("says nothing of time off the CPU"), "{report}");
    std::fs::write(folder.join("folded"), "app;main 1\n").unwrap();
    let report = call("report -i folded").stdout;
    assert!(report.contains("losses unknown") && !report.contains("0 lost"), "{report}");
    let json = call("report -i folded --format json").stdout.replace(' ', "");
    assert!(json.contains(r#""lost":null"#), "{json}");
}

fn a_thread_that_sleeps_from_before_the_start_to_after_the_end_is_there() {
    let (folder, mut target) = (scratch(), Child::piped(&mut Command::new(program("phases"))));
    target.send_line("nothing");
    target.read_line();
    let state =
        || sampan_event::procfs::thread_stat(target.id().into(), target.id().into()).unwrap().state;
    wait_until("it to sleep", || state() == 'S');
    let flags =
        ["record", "--off-cpu", "-D", "50ms", "-d", "400ms", "-p", &target.id().to_string()];
    succeed(sampan().current_dir(&folder).args(flags));
    let duration = sampan::open(folder.join("perf.data")).unwrap().facts().duration.unwrap();
    assert_eq!(stacks(&folder, &[]).weight(";main;.*read[ ;]"), duration.as_nanos() as u64);
}

fn another_event_is_refused() {
    let output = run(sampan().current_dir(scratch()).args([
        "record",
        "--off-cpu",
        "-e",
        "page-faults",
        "--",
        "true",
    ]));
    assert!(
        output.status.code() == Some(2) && output.stderr.contains("cpu-clock"),
        "{}",
        output.stderr
    );
}

sampan_testkit::tests![
    computing_sleeping_and_locking_each_get_their_time.as_each_user(),
    short_sleeps_and_long_ones_have_their_true_shares.as_each_user(),
    waiting_for_a_cpu_is_not_sleeping_and_its_stack_is_not_guessed.as_each_user(),
    a_state_that_was_not_measured_is_not_0,
    a_thread_that_sleeps_from_before_the_start_to_after_the_end_is_there.as_each_user(),
    another_event_is_refused,
];
