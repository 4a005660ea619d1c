//! `stat` on the simulated machines, whose events count at a known rate on each core.

use std::process::Command;

use sampan_testkit::{Cgroup, Machine, machine, program, sampan_path, set_counts, succeed, tests};
use serde_json::Value;

use super::{objects, value};

const HYBRIDS: [Machine; 2] = [Machine::AlderLake, Machine::BigLittle];

/// Starts on the big core, and spends these milliseconds there and on the small one.
fn stat(arguments: &[&str], [big, small]: [u32; 2]) -> String {
    let mut command = Command::new("taskset");
    command.args(["-c", "0"]).arg(sampan_path()).args(["stat", "-o", "-"]).args(arguments);
    command.arg("--").arg(program("two_cores")).args([big, small].map(|it| it.to_string()));
    let output = succeed(&mut command);
    output.stdout + &output.stderr
}

struct Rows(Vec<Value>);

impl Rows {
    fn of(arguments: &[&str], times: [u32; 2]) -> Self {
        let text = stat(&[&["-j"], arguments].concat(), times);
        let rows: Vec<_> = text.lines().filter(|line| line.starts_with('{')).collect();
        Self(objects(&rows.join("\n")))
    }

    /// The row of this name, with or without the `u` that an ordinary user gets.
    #[track_caller]
    fn get(&self, name: &str) -> &Value {
        let is =
            |row: &&Value| ["", "u", ":u"].iter().any(|end| row["event"] == format!("{name}{end}"));
        self.0.iter().find(is).unwrap_or_else(|| panic!("no {name} in {:#?}", self.0))
    }

    /// Those of the big and the small core, and of their sum.
    fn variants(&self, event: &str) -> [&Value; 3] {
        let [big, small] =
            machine().core_types().unwrap().map(|pmu| self.get(&format!("{pmu}/{event}/")));
        [big, small, self.get(event)]
    }
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 0.01 * expected, "{actual} is not {expected}");
}

#[track_caller]
fn assert_figure(row: &Value, expected: f64, unit: &str) {
    assert_eq!(row["metric-unit"], unit, "{row}");
    assert_near(row["metric-value"].as_str().unwrap().parse().unwrap(), expected);
}

fn the_default_events_have_their_known_figures() {
    let rows = Rows::of(&[], [50, 0]);
    assert_near(value(rows.get("cycles")), 2e6 * value(rows.get("task-clock")));
    assert_figure(rows.get("cycles"), 2.0, "GHz");
    assert_figure(rows.get("instructions"), 1.5, "insn per cycle");
    assert_figure(rows.get("branches"), 500.0, "M/sec");
    assert_figure(rows.get("branch-misses"), 1.0, "of all branches");
    assert!(rows.0.iter().all(|row| row["pcnt-running"] == 100.0));
    assert_eq!(rows.0.len(), if machine().core_types().is_some() { 16 } else { 8 });
    let text = stat(&[], [5, 0]);
    assert!(!text.contains("never got") && !text.contains("<not supported>"), "{text}");
}

fn each_core_type_has_its_own_figures_and_the_sum_follows() {
    let rows = Rows::of(&["--metric", "ipc=instructions/cycles"], [60, 30]);
    let ([big, small, cycles], instructions) =
        (rows.variants("cycles"), rows.variants("instructions"));
    assert_eq!(value(big) + value(small), value(cycles));
    assert!(value(big) > 1e8 && value(small) > 2e7);
    assert_figure(big, 2.0, "GHz");
    assert_figure(small, 1.0, "GHz");
    assert_figure(cycles, value(cycles) / value(rows.get("task-clock")) / 1e6, "GHz");
    let ipc = (1.5 * value(big) + 0.5 * value(small)) / value(cycles);
    for (row, expected) in instructions.into_iter().zip([1.5, 0.5, ipc]) {
        assert_figure(row, expected, "insn per cycle");
    }
    assert_figure(rows.0.last().unwrap(), ipc, "ipc");
    assert_eq!(big["core-type"], machine().core_types().unwrap()[0]);
    assert!(cycles.get("core-type").is_none());
}

fn the_sum_follows_perfs_rows_in_every_layout() {
    set_counts("cycles = total 1000");
    for layout in ["-x,", "-r2", "--per-thread", "-I100s"] {
        let text = stat(&["-e", "cycles:u", layout], [2, 2]);
        let lines =
            text.lines().filter(|line| line.contains("cycles") && !line.starts_with("sampan"));
        let words = lines.flat_map(|line| line.split([' ', ',']).find(|it| it.contains("cycles")));
        let names: Vec<_> = words.take(3).collect();
        assert_eq!(names, ["cpu_atom/cycles/u", "cpu_core/cycles/u", "cycles:u"], "{text}");
    }
    let rows = Rows::of(&["-e", "cycles", "-r2"], [2, 2]);
    assert_eq!(rows.variants("cycles").map(value), [1000.0, 1000.0, 2000.0]);
}

fn intervals_add_up_on_each_core_type() {
    let rows = sampan_testkit::wait_for("a run in which sampan got a CPU before the end", || {
        Some(Rows::of(&["-e", "cycles", "-I", "20ms"], [60, 60])).filter(|rows| rows.0.len() > 3)
    });
    for interval in rows.0.chunks(3) {
        assert_eq!(value(&interval[0]) + value(&interval[1]), value(&interval[2]));
    }
}

fn each_cpu_has_its_own_core_types_row_and_the_sum() {
    let cgroup = Cgroup::create();
    let mut work = cgroup.command(program("two_cores"));
    work.args(["20", "20"]);
    let mut stat = Command::new(sampan_path());
    stat.args(["stat", "-j", "-A", "-e", "cycles", "-G", cgroup.name(), "--"]);
    let rows = objects(&succeed(stat.arg(work.get_program()).args(work.get_args())).stderr);
    let names: Vec<_> = rows.iter().map(|row| [&row["cpu"], &row["event"]]).collect();
    let expected =
        [["1", "cpu_atom/cycles/"], ["0", "cpu_core/cycles/"], ["0", "cycles"], ["1", "cycles"]];
    assert_eq!(names, expected);
    assert_eq!([value(&rows[0]), value(&rows[1])], [value(&rows[3]), value(&rows[2])]);
    assert_figure(&rows[2], 2.0, "GHz");
    assert_figure(&rows[3], 1.0, "GHz");
}

fn only_the_time_without_a_counter_is_scaled_up() {
    let crowd: Vec<_> = (0x101..0x115).map(|code| format!("r{code:x}")).collect();
    let events = format!("task-clock,cycles,{}", crowd.join(","));
    for times in [[60, 40], [60, 0]] {
        let rows = Rows::of(&["-e", &events], times);
        let ([big, small, sum], time) =
            (rows.variants("cycles"), value(rows.get("task-clock")) * 1e6);
        assert!(big["pcnt-running"].as_f64() < Some(70.0), "{big}");
        assert_near(value(big) / 2.0 + value(small), time);
        assert_near(value(sum), value(big) + value(small));
        assert_near(value(rows.get("r110")), 0.01 * time);
        assert_eq!(value(small) == 0.0, times[1] == 0);
    }
}

fn one_core_types_events_are_scaled_to_the_time_on_that_type() {
    let [big, _] = machine().core_types().unwrap();
    let crowd: Vec<_> = (0x101..0x115).map(|code| format!("{big}/r{code:x}/")).collect();
    let rows = Rows::of(&["-e", &format!("task-clock,cycles,{}", crowd.join(","))], [40, 40]);
    let on_big = value(rows.get("task-clock")) * 1e6 - value(rows.variants("cycles")[1]);
    assert_near(value(rows.get(&crowd[3])), 0.01 * on_big);
}

fn misses_are_shares_of_their_own_accesses() {
    set_counts("L1-icache-loads = 0.4; L1-icache-load-misses = 0.01; LLC-loads = 0.1; LLC-load-misses = 0.05
         dTLB-loads = 1; dTLB-load-misses = 0.03; iTLB-loads = 0.2; iTLB-load-misses = 0.02
         L1-dcache-load-misses = 0.04; stalled-cycles-frontend = 0.5; stalled-cycles-backend = 1.5");
    let caches = [
        ("L1-dcache", 4.0, "of all L1-dcache accesses"),
        ("L1-icache", 2.5, "of all L1-icache accesses"),
        ("LLC", 50.0, "of all LL-cache accesses"),
        ("dTLB", 3.0, "of all dTLB cache accesses"),
        ("iTLB", 10.0, "of all iTLB cache accesses"),
    ];
    let events = caches.map(|(cache, ..)| format!("{cache}-loads,{cache}-load-misses")).join(",");
    let rows = Rows::of(
        &["-e", &events, "-e", "cycles,stalled-cycles-frontend,stalled-cycles-backend"],
        [30, 0],
    );
    for (cache, percent, unit) in caches {
        assert_figure(rows.get(&format!("{cache}-load-misses")), percent, unit);
    }
    assert_figure(rows.get("stalled-cycles-frontend"), 25.0, "frontend cycles idle");
    assert_figure(rows.get("stalled-cycles-backend"), 75.0, "backend cycles idle");
}

fn top_down_events_open_however_they_are_written() {
    for events in [
        "{slots,topdown-retiring,topdown-bad-spec}",
        "{topdown-retiring,cycles,topdown-bad-spec,slots}",
        "topdown-bad-spec,topdown-retiring,slots",
        "{topdown-retiring,topdown-bad-spec},slots",
    ] {
        let rows = Rows::of(&["-e", events], [10, 0]);
        let slots = if machine() == Machine::AlderLake { "cpu_core/slots/" } else { "slots" };
        assert_near(value(rows.get("topdown-retiring")), 0.3 * value(rows.get(slots)));
        assert_near(value(rows.get("topdown-bad-spec")), 0.1 * value(rows.get(slots)));
        assert!(rows.0.iter().all(|row| row["pcnt-running"] == 100.0), "{events}");
    }
}

fn group_of(size: u32) -> String {
    let members: Vec<_> = (0x1a1..0x1a1 + size).map(|code| format!("r{code:x}")).collect();
    format!("{{{}}}", members.join(","))
}

fn a_group_that_is_too_large_is_not_counted_and_says_so() {
    let size = match machine() {
        Machine::AlderLake | Machine::SapphireRapids => 9,
        Machine::Kunpeng920 => 13,
        _ => 7,
    };
    let arguments = ["-e", &group_of(size), "-e", "cycles"];
    let rows = Rows::of(&arguments, [5, 0]);
    assert_eq!(rows.get("r1a1")["counter-value"], "<not counted>");
    assert!(value(rows.get("cycles")) > 0.0);
    let text = stat(&arguments, [5, 0]);
    assert!(text.contains("split the group") && !text.contains("<not supported>"), "{text}");
}

fn a_group_that_fits_only_the_big_cores_counts_only_there() {
    let text = stat(&["-e", &group_of(8)], [10, 10]);
    assert!(text.contains("split the group") && text.contains("also ran on cpu_atom"), "{text}");
    let rows = Rows::of(&["-e", &group_of(8)], [10, 0]);
    assert_eq!(value(rows.get("r1a1")), value(rows.get("cpu_core/r1a1/")));
}

fn a_group_that_the_watchdog_keeps_out_gets_the_hint() {
    let text = stat(&["-e", &group_of(6)], [5, 0]);
    assert_eq!(text.matches("<not counted>").count(), 6, "{text}");
    assert!(text.contains("sysctl kernel.nmi_watchdog=0"), "{text}");
    assert!(!stat(&["-e", &group_of(5)], [5, 0]).contains("watchdog"));
}

fn apples_cores_count_the_kernel_alone() {
    set_counts("cycles = total 70");
    let rows = Rows::of(&["-e", "cycles:k"], [2, 2]);
    assert_eq!(value(rows.get("cycles:k")), 140.0);
}

tests![
    the_default_events_have_their_known_figures.on_each(Machine::ALL).as_each_user(),
    each_core_type_has_its_own_figures_and_the_sum_follows
        .on_each(HYBRIDS)
        .on(Machine::AppleM1)
        .as_each_user(),
    the_sum_follows_perfs_rows_in_every_layout.on(Machine::AlderLake),
    each_cpu_has_its_own_core_types_row_and_the_sum.on(Machine::AlderLake),
    intervals_add_up_on_each_core_type.on(Machine::BigLittle),
    only_the_time_without_a_counter_is_scaled_up.on_each(HYBRIDS).as_each_user(),
    one_core_types_events_are_scaled_to_the_time_on_that_type.on_each(HYBRIDS),
    misses_are_shares_of_their_own_accesses.on(Machine::BigLittle).on(Machine::NeoverseV2),
    top_down_events_open_however_they_are_written
        .on(Machine::AlderLake)
        .on(Machine::SapphireRapids)
        .as_each_user(),
    a_group_that_is_too_large_is_not_counted_and_says_so.on_each(Machine::ALL),
    a_group_that_fits_only_the_big_cores_counts_only_there.on(Machine::AlderLake),
    a_group_that_the_watchdog_keeps_out_gets_the_hint.on(Machine::Zen4),
    apples_cores_count_the_kernel_alone.on(Machine::AppleM1),
];
