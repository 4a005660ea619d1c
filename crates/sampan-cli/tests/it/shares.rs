//! Shares of CPU time are true, whatever samples miss: short threads, the kernel, setuid children, loops in step.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Folded, Guest, Output, User, program, require_root, sampan, scratch, skip, stolen_ns, succeed,
};
use serde_json::Value;

const MS: f64 = 1e6;
/// How far a share may be from the truth.
const MARGIN: f64 = 0.03;

struct Recording {
    folder: PathBuf,
    output: Output,
    /// What the hypervisor took meanwhile. The kernel's events count it, and the programs' clocks do not.
    stolen: f64,
}

impl Recording {
    fn of(flags: &[&str], name: &str, arguments: &[&str]) -> Self {
        Self::by(sampan(), flags, &program(name), arguments)
    }

    fn by(mut sampan: Command, flags: &[&str], program: &Path, arguments: &[&str]) -> Self {
        let (folder, before) = (scratch(), stolen_ns());
        sampan.current_dir(&folder).args(["record", "-e", "cpu-clock"]).args(flags);
        let output = succeed(sampan.arg("--").arg(program).args(arguments));
        Self { folder, output, stolen: (stolen_ns() - before) as f64 }
    }

    fn run(&self, arguments: &[&str]) -> String {
        succeed(sampan().current_dir(&self.folder).args(arguments)).stdout
    }

    fn stacks(&self, flags: &[&str]) -> Folded {
        Folded::parse(&self.run(&[&["report", "--format=folded"], flags].concat()))
    }

    /// What the program measured itself.
    fn printed_times(&self) -> Vec<f64> {
        self.output.stdout.split_whitespace().map(|time| time.parse().unwrap()).collect()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.run(&["report", "--format=json"])).unwrap()
    }

    /// The weight that gives `truth` nanoseconds their true share of the profile. Unsampled time has no rows until
    /// it passes 5%, and a profile without them totals less than the CPU time.
    fn true_weight(&self, truth: f64) -> f64 {
        let report = self.json();
        let figure = |name: &str| report[name].as_f64().unwrap();
        match report["unsampled_period"].as_u64() {
            Some(0) => truth * (figure("period_sum") / (figure("cpu_seconds") * 1e9)).max(0.95),
            _ => truth,
        }
    }

    /// By how much of the total the stacks that match weigh more than `truth` nanoseconds and stolen time explain.
    fn error(&self, pattern: &str, truth: f64) -> f64 {
        let (stacks, truth) = (self.stacks(&[]), self.true_weight(truth));
        let weight = stacks.weight(pattern) as f64;
        (weight - weight.clamp(truth, truth + self.stolen)) / stacks.total() as f64
    }

    /// Fails unless the stacks that match have the share of `truth` nanoseconds, within three points.
    #[track_caller]
    fn assert_weight(&self, pattern: &str, truth: f64) {
        let error = self.error(pattern, truth);
        assert!(error.abs() < MARGIN, "{pattern} is off by {error} in:\n{}", self.stacks(&[]));
    }
}

/// Records `short_lives`, checks the totals, and gives the errors in the shares of the parent and of the short ones.
fn errors_of_one_run(kind: &str, life_us: &str) -> [f64; 2] {
    let recording = Recording::of(&[], "short_lives", &[kind, life_us, "1500"]);
    let report = recording.json();
    let cpu_time = report["cpu_seconds"].as_f64().unwrap() * 1e9;
    let sampled = report["period_sum"].as_f64().unwrap();
    let unsampled = report["unsampled_period"].as_f64().unwrap();
    recording.assert_weight(r"^\[unknown\];", 0.0);
    // Up to 5% have no row.
    let least = if unsampled > 0.0 { 0.99 } else { 0.95 };
    assert!((least..1.01).contains(&((sampled + unsampled) / cpu_time)), "{life_us}: {report}");

    let times: Vec<_> = recording.printed_times().iter().map(|us| us * 1e3).collect();
    let short = recording.error("^short;", times[1]);
    // A process also spends time on its exit, after its last look at its clock.
    let short = if kind == "processes" { short.min(0.0) } else { short };
    [recording.error(";long_work[; ]", times[0]), short]
}

/// Sampling alone scatters a share by most of a point. So a run that misses the margin is averaged with further ones,
/// which shrinks the scatter and leaves a bias as it is.
fn short_ones_and_their_parent_keep_their_shares(kind: &str, lives_us: &[&str]) {
    for life_us in lives_us {
        let mut runs = Vec::new();
        let is_true = (1..=3).any(|count| {
            runs.push(errors_of_one_run(kind, life_us));
            let mean =
                |side: usize| runs.iter().map(|run| run[side]).sum::<f64>() / f64::from(count);
            mean(0).abs() < MARGIN && mean(1).abs() < MARGIN
        });
        assert!(
            is_true,
            "lives of {life_us} us: the parent and the short ones are off by {runs:?}"
        );
    }
}

fn short_threads_neither_take_nor_lose_a_share() {
    short_ones_and_their_parent_keep_their_shares("threads", &["500", "1500"]);
}

fn short_processes_neither_take_nor_lose_a_share() {
    short_ones_and_their_parent_keep_their_shares("processes", &["2000"]);
}

fn short_threads_of_a_later_thread_neither_take_nor_lose_a_share() {
    short_ones_and_their_parent_keep_their_shares("nested", &["1300"]);
}

fn unsampled_time_is_in_every_report_and_in_no_count_of_samples() {
    let recording = Recording::of(&[], "short_lives", &["threads", "400", "400"]);
    let (stacks, report) = (recording.stacks(&[]), recording.json());
    stacks.assert_share(r"^short;\[unsampled\] ", 0.4);
    assert!(recording.output.stderr.contains("  [unsampled]\n"), "{}", recording.output.stderr);
    let unsampled = stacks.weight(r";\[unsampled\][; ]");
    assert_eq!(report["unsampled_period"], unsampled);
    assert_eq!(report["period_sum"], stacks.total() - unsampled);

    let script = recording.run(&["script", "-F", "period"]);
    let periods: Vec<u64> = script.split_whitespace().map(|it| it.parse().unwrap()).collect();
    assert_eq!(report["samples"], periods.len());
    assert_eq!(report["period_sum"], periods.iter().sum::<u64>());
    let by_samples = recording.stacks(&["--weight=samples"]);
    by_samples.assert_absent("unsampled");
    assert_eq!(by_samples.total(), periods.len() as u64);
    let reader = sampan::ProfileReader::new().keep_samples(true);
    let profile = reader.open(recording.folder.join("perf.data")).unwrap();
    let kept: Vec<_> = profile.samples().unwrap().map(|sample| sample.period()).collect();
    assert_eq!(kept, periods);
    assert_eq!(profile.sample(kept.len() - 1).map(|it| it.period()), kept.last().copied());

    // Filters, and a copy of the file, keep it.
    let halves = ["..0.2s", "0.2s.."].map(|range| recording.stacks(&["--time", range]).total());
    assert_eq!(halves[0] + halves[1], stacks.total());
    assert_eq!(recording.stacks(&["--thread", "short"]).total(), stacks.weight("^short;"));
    let cpus = sampan_event::cpus::online().into_iter().map(|cpu| cpu.to_string());
    let by_cpu = cpus.map(|cpu| recording.stacks(&["-C", &cpu]).weight("^short;"));
    assert_eq!(by_cpu.sum::<u64>(), stacks.weight("^short;"));
    recording.run(&["convert", "-o", "copy.data"]);
    assert_eq!(recording.stacks(&["-i", "copy.data"]).to_string(), stacks.to_string());
    for format in ["svg", "csv", "tree", "speedscope", "firefox"] {
        let name = format!("report.{format}");
        recording.run(&["report", "--format", format, "-o", &name]);
        let text = fs::read(recording.folder.join(name)).unwrap();
        assert!(String::from_utf8_lossy(&text).contains("[unsampled]"), "{format}");
    }
}

fn each_event_of_time_has_its_own_unsampled_rows() {
    let recording = Recording::of(&["-e", "task-clock"], "short_lives", &["threads", "400", "300"]);
    for event in ["cpu-clock", "task-clock"] {
        recording.stacks(&["-e", event]).assert_share(r"^short;\[unsampled\] ", 0.4);
    }
}

fn time_in_the_kernel_is_sampled_or_named_under_its_own_thread() {
    for mode in ["kernel", "switching"] {
        let recording = Recording::of(&[], "out_of_sight", &[mode]);
        let stacks = recording.stacks(&[]);
        recording.assert_weight("^reader;", 1600.0 * MS);
        recording.assert_weight("^adder;", 1600.0 * MS);
        let added = stacks.weight("^adder;.*;add[; ]");
        assert!(added > 5 * stacks.weight(r"^adder;\[unsampled\]"), "{stacks}");
        if recording.json()["event"] == "cpu-clock:u" {
            recording.assert_weight(r"^reader;\[unsampled\];\[kernel, not sampled\]", 1600.0 * MS);
        } else {
            stacks.assert_absent("not sampled");
        }
    }
}

/// Context switches shift the loop against the timer at random, so a run that misses the margin is averaged with
/// further ones. A timer in step would be off by 0.3 or 0.7 in each.
fn a_loop_in_step_with_the_rate_has_its_true_shares() {
    for (hertz, round_ns, rounds) in [("999", "1001001", "1500"), ("4000", "250000", "3000")] {
        let mut errors = Vec::new();
        let is_true = (1..=5).any(|count| {
            let recording = Recording::of(&["-F", hertz], "in_step", &[round_ns, rounds]);
            let (stacks, times) = (recording.stacks(&[]), recording.printed_times());
            let share =
                stacks.weight(";most[; ]") as f64 / stacks.weight(";(most|rest)[; ]") as f64;
            errors.push((share - times[0] / (times[0] + times[1])).abs());
            errors.iter().sum::<f64>() / f64::from(count) < 0.04
        });
        assert!(is_true, "at {hertz} Hz it is off by {errors:?}");
    }
}

fn a_thread_that_starts_children_in_a_loop_is_sampled_at_varying_periods() {
    let recording = Recording::of(&[], "short_lives", &["nested", "1500", "1000"]);
    let script = recording.run(&["script", "-F", "comm,period"]);
    let periods_of = |name| {
        let rows = script.lines().filter_map(|line| line.trim().split_once(' '));
        let mut periods: Vec<u64> =
            rows.filter(|row| row.0 == name).map(|row| row.1.trim().parse().unwrap()).collect();
        periods.sort_unstable();
        [periods[periods.len() / 10], periods[periods.len() * 3 / 4]]
    };
    let ([low, high], short) = (periods_of("short_lives"), periods_of("short"));
    assert!(high - low > 100_000 && short[0] == short[1], "{low} to {high}, and {short:?}");
}

fn a_setuid_childs_time_is_unsampled_and_the_reason_is_given() {
    require_root();
    let (original, copy) = (program("out_of_sight"), scratch().join("other_user"));
    fs::copy(&original, &copy).unwrap();
    std::os::unix::fs::chown(&copy, Some(4242), None).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o4755)).unwrap();
    let flags = rustix::fs::statvfs(&copy).unwrap().f_flag;
    if flags.contains(rustix::fs::StatVfsMountFlags::NOSUID) {
        skip("the scratch folder is mounted nosuid");
    }
    for user in User::each() {
        let recording =
            Recording::by(user.sampan(), &[], &original, &["exec", copy.to_str().unwrap()]);
        recording.assert_weight(";before_exec[; ]", 300.0 * MS);
        recording.assert_weight(r"^other_user;\[unsampled\] ", 500.0 * MS);
        let report = recording.json();
        assert!(report["coverage"].as_f64().unwrap() < 0.5, "{report}");
        assert!(report["warnings"].to_string().contains("other_user is setuid"), "{report}");
    }
    let plain = Recording::by(sampan(), &[], &original, &["exec", original.to_str().unwrap()]);
    plain.assert_weight(";after_exec[; ]", 500.0 * MS);
    assert!(!plain.output.stderr.contains("setuid"), "{}", plain.output.stderr);
}

fn a_child_that_is_left_running_is_reported() {
    let (folder, (input, _keeps_it_running)) = (scratch(), std::io::pipe().unwrap());
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--"]).arg(program("out_of_sight")).arg("daemon");
    let output = succeed(record.stdin(input));
    let report = succeed(sampan().current_dir(&folder).arg("report")).stdout;
    let expected = format!("its child out_of_sight ({}) is still running", output.stdout.trim());
    assert!(report.contains(&expected), "{report}");

    let waited_for = Recording::of(&[], "short_lives", &["processes", "500", "20"]);
    assert!(!waited_for.output.stderr.contains("still running"), "{}", waited_for.output.stderr);
}

fn a_recorded_uprobe_follows_new_threads_and_processes() {
    require_root();
    let (folder, lives) = (scratch(), program("short_lives"));
    for kind in ["threads", "processes"] {
        let [short, long] =
            ["short_work", "long_work"].map(|it| format!("uprobe:{}:{it}", lives.display()));
        let mut record = sampan();
        record.current_dir(&folder).args(["record", "-e", &short, "-e", &long, "--"]);
        let output = succeed(record.arg(&lives).args([kind, "1000", "30"]));
        let profile = sampan::open(folder.join("perf.data")).unwrap();
        let hits: Vec<_> = profile.events().iter().map(|event| event.total().samples()).collect();
        assert!(hits[0] == hits[1] && hits[0] > 1, "{hits:?}\n{}", output.stderr);
        assert!(profile.facts().warnings.is_empty(), "{:?}", profile.facts().warnings);
    }
}

fn short_threads_have_their_cycles() {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--"]).arg(program("short_lives"));
    let output = succeed(record.args(["threads", "500", "400"]));
    let times: Vec<f64> = output.stdout.split_whitespace().map(|us| us.parse().unwrap()).collect();
    let report = succeed(sampan().current_dir(&folder).args(["report", "--format=folded"]));
    let stacks = Folded::parse(&report.stdout);
    let long = stacks.weight(";long_work[; ]") as f64;
    let share = long / (long + stacks.weight("^short;") as f64);
    assert!(output.stderr.contains(" of cycles"), "{}", output.stderr);
    assert!((share - times[0] / (times[0] + times[1])).abs() < 0.05, "{times:?}\n{stacks}");
}

sampan_testkit::tests![
    short_threads_neither_take_nor_lose_a_share.as_each_user(),
    short_processes_neither_take_nor_lose_a_share.as_each_user(),
    short_threads_of_a_later_thread_neither_take_nor_lose_a_share.as_each_user(),
    unsampled_time_is_in_every_report_and_in_no_count_of_samples,
    each_event_of_time_has_its_own_unsampled_rows,
    time_in_the_kernel_is_sampled_or_named_under_its_own_thread.as_each_user(),
    a_loop_in_step_with_the_rate_has_its_true_shares.as_each_user(),
    a_thread_that_starts_children_in_a_loop_is_sampled_at_varying_periods.as_each_user(),
    a_setuid_childs_time_is_unsampled_and_the_reason_is_given,
    a_child_that_is_left_running_is_reported.as_each_user(),
    a_recorded_uprobe_follows_new_threads_and_processes,
    short_threads_have_their_cycles.only_in(Guest::OneCpu),
];
