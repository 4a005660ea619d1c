//! `sampan stat --per-thread`.

use std::collections::BTreeMap;

use sampan_testkit::{Guest, program, sampan, succeed, wait_until};
use serde_json::Value;

use super::{Writers, objects, value};

const PER_THREAD: [&str; 2] = ["--per-thread", "-j"];
const SIGCONT: i32 = 18;
const SIGSTOP: i32 = 19;

/// A shell command after which sampan meets a kernel that writes no `PERF_RECORD_READ` at a thread's exit.
fn no_final_counts() -> String {
    format!("export LD_PRELOAD={}", program("no_final_counts").display())
}

fn number(row: &Value) -> Option<u64> {
    row["thread"].as_str()?.strip_prefix('w')?.split('-').next()?.parse().ok()
}

/// Threads w1 to w`last` are there once each with their own number, and the main thread with 0.
#[track_caller]
fn assert_exact(text: &str, last: u64) {
    assert_eq!(text.lines().find(|line| line.starts_with('#')), None);
    let rows = objects(text);
    for row in &rows {
        assert_eq!(value(row), number(row).unwrap_or(0) as f64, "{row}");
        assert!(row.get("provisional").is_none(), "{row}");
    }
    let numbers: Vec<_> = rows.iter().map(|row| number(row).unwrap_or(0)).collect();
    assert!(numbers.iter().copied().eq((0..=last).rev()), "{} rows", rows.len());
}

fn attached(ulimit: &str, before: &[&str], after: &[&str]) -> String {
    let mut writers = Writers::start();
    before.iter().for_each(|order| writers.obey(order));
    let stat = writers.attach(ulimit, &PER_THREAD);
    after.iter().for_each(|order| writers.obey(order));
    writers.child.finish();
    stat.finish().stderr
}

fn counts_2000_short_threads_started_after_the_attach() {
    assert_exact(&attached("true", &[], &["short 2000"]), 2000);
}

fn counts_3000_new_live_threads_with_1024_descriptors() {
    assert_exact(&attached("ulimit -Sn 1024", &[], &["park 3000", "write"]), 3000);
}

fn counts_3000_old_live_threads_with_1024_descriptors() {
    assert_exact(&attached("ulimit -Sn 1024", &["park 3000"], &["write"]), 3000);
}

/// Short threads, more live ones than descriptors, and threads that threads start.
fn assert_exact_in_each_shape(setup: &str, threads: u64) {
    let [short, park, tree] = ["short", "park", "tree"].map(|verb| format!("{verb} {threads}"));
    let limited = format!("{setup}; ulimit -Sn {}", threads / 3);
    assert_exact(&attached(setup, &[], &[&short]), threads);
    assert_exact(&attached(&limited, &[], &[&park, "write"]), threads);
    assert_exact(&attached(&limited, &[&park], &["write"]), threads);
    assert_exact(&attached(setup, &[], &[&tree]), threads);
}

fn each_thread_is_exact_without_final_counts() {
    assert_exact_in_each_shape(&no_final_counts(), 240);
}

fn each_thread_is_exact_on_older_kernels() {
    assert_exact_in_each_shape("true", 90);
}

fn lost_samples_leave_no_wrong_count_unmarked() {
    let mut writers = Writers::start();
    let stat = writers.attach(&format!("{}; ulimit -l 2048", no_final_counts()), &PER_THREAD);
    stat.signal(SIGSTOP);
    // More samples of 40 bytes than fit in that limit and the kernel's 516 KiB for each CPU.
    let cpus = sampan_event::cpus::online().len();
    let writes = 53_000 + 14_000 * cpus;
    writers.obey(&format!("fork {writes}"));
    stat.signal(SIGCONT);
    let text = stat.finish().stderr;
    assert!(text.contains("records about threads were lost"), "{text}");
    let row = &objects(&text)[0];
    // Where the thread's exit got through, the total can prove its count after all.
    let is_marked = row["provisional"] == true && value(row) > 0.0;
    assert!(is_marked || value(row) == writes as f64, "{text}");
}

fn new_threads_are_exact_even_under_a_low_hard_limit() {
    assert_exact(&attached("ulimit -n 200", &[], &["park 400", "write"]), 400);
}

fn too_few_descriptors_to_follow_every_thread_are_reported() {
    let text = attached("ulimit -n 500", &["park 300"], &["brood 1"]);
    assert!(text.contains("include the threads that they start"), "{text}");
    assert_eq!(objects(&text).iter().map(value).sum::<f64>(), 900.0);
    let mut writers = Writers::start();
    writers.obey("park 300");
    let mut stat = std::process::Command::new("sh");
    stat.args(["-c", r#"ulimit -n 100; exec "$@""#, "sh"]).arg(sampan_testkit::sampan_path());
    let output = sampan_testkit::run(stat.args(["stat", "-p", &writers.child.id().to_string()]));
    assert!(output.status.code() == Some(1) && output.stderr.contains("ulimit -Hn"), "{output}");
}

fn a_command_has_its_threads_counted_from_the_start() {
    let (writers, event) = Writers::program();
    let mut stat = sampan();
    stat.args(["stat", "-e", &event]).args(PER_THREAD).arg(writers).arg("tree 200");
    let text = succeed(&mut stat).stderr;
    assert_exact(&text, 200);
    assert!(text.contains("\"writers-"), "the first thread has the name from its exec: {text}");
}

fn intervals_show_live_threads_and_add_up_to_the_exact_count() {
    let mut writers = Writers::start();
    let mut stat = writers.attach("true", &["--per-thread", "-j", "-I", "20", "-o", "-"]);
    writers.obey("park 3");
    let mut sums = BTreeMap::new();
    let mut await_sums = |expected: &[f64]| {
        wait_until("the intervals to add up", || {
            let row = &objects(&stat.read_line())[0];
            assert!(row["interval"].as_f64() > Some(0.0));
            // A thread that is on its way out has no figure yet.
            let known = if row["counter-value"] == "<not counted>" { 0.0 } else { value(row) };
            *sums.entry(number(row)).or_insert(0.0) += known;
            sums.values().eq(expected)
        });
    };
    await_sums(&[0.0; 4]);
    writers.obey("write");
    await_sums(&[0.0, 1.0, 2.0, 3.0]);
    for order in ["write", "leave", "short 5"] {
        writers.obey(order);
    }
    await_sums(&[0.0, 3.0, 6.0, 9.0, 4.0, 5.0]);
    assert!(stat.finish().status.success());
}

fn a_figure_that_is_exact_only_at_exit_is_marked() {
    for (layout, mark) in
        [("-j", "\"provisional\" : true"), ("-x,", "# the counts of some threads"), ("-r1", " ~")]
    {
        let mut writers = Writers::start();
        let stat = writers.attach("true", &["--per-thread", "-e", "task-clock", layout]);
        writers.obey("park 2");
        let text = stat.finish().stderr;
        assert!(text.contains(mark), "{text}");
    }
}

fn lost_records_are_reported() {
    let mut writers = Writers::start();
    let stat = writers.attach("true", &PER_THREAD);
    stat.signal(SIGSTOP);
    // More than any ring holds.
    (0..2500).for_each(|_| writers.obey("short 8"));
    stat.signal(SIGCONT);
    let text = stat.finish().stderr;
    assert!(text.contains("records about threads were lost"), "{}", text.lines().last().unwrap());
    for row in objects(&text).iter().filter(|row| row.get("provisional").is_none()) {
        if let Some(number) = number(row).filter(|_| row["counter-value"] != "<not counted>") {
            assert_eq!(value(row), number as f64, "{row}");
        }
    }
}

sampan_testkit::tests![
    counts_2000_short_threads_started_after_the_attach.as_each_user(),
    counts_3000_new_live_threads_with_1024_descriptors.as_ordinary_user(),
    counts_3000_old_live_threads_with_1024_descriptors.as_ordinary_user(),
    each_thread_is_exact_without_final_counts.as_ordinary_user(),
    each_thread_is_exact_on_older_kernels.as_ordinary_user().only_in(Guest::FourCpus),
    lost_samples_leave_no_wrong_count_unmarked.as_ordinary_user(),
    new_threads_are_exact_even_under_a_low_hard_limit.as_ordinary_user(),
    too_few_descriptors_to_follow_every_thread_are_reported,
    a_command_has_its_threads_counted_from_the_start.as_each_user(),
    intervals_show_live_threads_and_add_up_to_the_exact_count,
    a_figure_that_is_exact_only_at_exit_is_marked,
    lost_records_are_reported.as_ordinary_user(),
];
