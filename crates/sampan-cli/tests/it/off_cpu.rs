//! `record --off-cpu`.

use std::path::Path;
use std::process::Command;

use sampan_testkit::{Child, Folded, is_root, program, run, sampan, scratch, succeed, tool};

fn stacks(folder: &Path, flags: &[&str]) -> Folded {
    Folded::parse(
        &succeed(sampan().current_dir(folder).args(["report", "--format=folded"]).args(flags))
            .stdout,
    )
}

#[track_caller]
fn assert_near(found: u64, known: u64) {
    assert!(found.abs_diff(known) * 10 <= known, "{found} is not within 10% of {known}");
}

fn computing_sleeping_and_locking_each_get_their_time() {
    let folder = scratch();
    let output = succeed(
        sampan().current_dir(&folder).args(["record", "--off-cpu", "--"]).arg(program("waits")),
    );
    let took: Vec<u64> =
        output.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let (both, running, sleeping) = (
        stacks(&folder, &[]),
        stacks(&folder, &["--state=running"]),
        stacks(&folder, &["--state=sleeping"]),
    );
    let within =
        |stacks: &Folded, function| stacks.weight(&format!("^waits;_start;.*;main;{function}[ ;]"));
    let found =
        [within(&running, "computes"), within(&sleeping, "sleeps"), within(&sleeping, "locks")];
    eprintln!("{found:?} of {took:?}");
    // On a busy machine a sleep lasts longer than was asked, and the program knows by how much.
    for (found, known) in found.into_iter().zip([300_000_000, took[1], took[2]]) {
        assert_near(found, known);
    }
    assert_near(within(&both, "computes"), took[0]);
    let kernel_made_it_sleep = took[3] > 0;
    assert!(within(&sleeping, "computes") == 0 || kernel_made_it_sleep, "{sleeping}");
    let may_sample_kernel = is_root() || sampan_event::limits::paranoid_level().unwrap() < 2;
    assert_eq!(
        output.stderr.contains("stacks from snapshots"),
        !may_sample_kernel,
        "{}",
        output.stderr
    );
    assert_eq!(sleeping.weight(r";sleeps;.*nanosleep_\[k\]") > 0, may_sample_kernel);
}

fn waiting_for_a_cpu_is_not_sleeping() {
    let (folder, cpu) = (scratch(), rustix::thread::sched_getcpu().to_string());
    let mut record = sampan();
    record
        .current_dir(&folder)
        .args(["record", "--off-cpu", "--"])
        .arg(tool("taskset"))
        .args(["-c", &cpu]);
    succeed(record.arg(program("phases")).args(["bystander", "first", "first"]));
    let first = |state| stacks(&folder, &["--state", state]).weight(";main;obey;first[ ;]");
    // Two threads take turns on one CPU, so each waits at least about as long as it runs.
    assert!(first("waiting") > 120_000_000 && first("sleeping") < 10_000_000);
}

fn a_thread_that_sleeps_from_before_the_start_to_after_the_end_is_there() {
    let (folder, mut target) = (scratch(), Child::piped(&mut Command::new(program("phases"))));
    target.send_line("nothing");
    target.read_line();
    let state =
        || sampan_event::procfs::thread_stat(target.id().into(), target.id().into()).unwrap().state;
    sampan_testkit::wait_until("it to sleep", || state() == 'S');
    let flags =
        ["record", "--off-cpu", "-D", "50ms", "-d", "400ms", "-p", &target.id().to_string()];
    succeed(sampan().current_dir(&folder).args(flags));
    let duration = sampan::open(folder.join("perf.data")).unwrap().facts().duration.unwrap();
    assert_near(stacks(&folder, &[]).weight(";main;.*read[ ;]"), duration.as_nanos() as u64);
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
    waiting_for_a_cpu_is_not_sleeping.as_each_user(),
    a_thread_that_sleeps_from_before_the_start_to_after_the_end_is_there.as_each_user(),
    another_event_is_refused,
];
