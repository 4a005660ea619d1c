//! `stat -d`.

use std::process::Command;

use sampan_testkit::{Machine, perf_6_12, sampan, set_counts, succeed};

use super::stat;

/// The name and the derived percentage of each cache event, from `-x,`.
fn cache_rows(columns: &str) -> Vec<(String, Option<String>)> {
    let row = |line: &str| {
        let fields: Vec<_> = line.split(',').collect();
        let name =
            fields.get(2).filter(|name| name.contains("-load") || name.contains("-prefetch"))?;
        let share = fields.get(6).filter(|unit| unit.starts_with("of all"));
        let share = share.map(|unit| format!("{:.1} {unit}", fields[5].parse::<f64>().unwrap()));
        Some((name.to_string(), share))
    };
    columns.lines().filter_map(row).collect()
}

fn each_level_has_perfs_events_and_figures() {
    set_counts("L1-dcache-loads = 1; L1-dcache-load-misses = 0.25; dTLB-load-misses = 0.002");
    for (flags, count) in
        [("-d", 4), ("-dd", 10), ("-d -d", 10), ("-ddd", 12), ("--detailed -d", 10)]
    {
        let flags = format!("-x, -e task-clock {flags}");
        let mut perf = Command::new(perf_6_12());
        let theirs = succeed(perf.arg("stat").args(flags.split(' ')).arg("true")).stderr;
        let ours = cache_rows(&stat(&flags).stdout);
        assert_eq!(ours, cache_rows(&theirs), "{flags}");
        assert_eq!(ours.len(), count);
        assert_eq!(ours[1].1.as_deref(), Some("25.0 of all L1-dcache accesses"));
    }
}

fn the_default_events_stay() {
    let output = stat("-d");
    for words in ["task-clock", "insn per cycle", "L1-dcache-loads", "LLC-load-misses"] {
        assert!(output.stdout.contains(words), "{output}");
    }
}

fn a_time_after_d_is_still_the_duration() {
    for (flags, is_detailed) in [
        ("-d 20ms", false),
        ("-d20ms", false),
        ("-d=0.02", false),
        ("-id .02", false),
        ("-d -d 20ms", true),
        ("--duration 20ms -d", true),
    ] {
        let output = succeed(sampan().arg("stat").args(flags.split(' ')).args(["sleep", "1000"]));
        assert_eq!(output.stderr.contains("L1-dcache-loads"), is_detailed, "{flags}: {output}");
    }
}

sampan_testkit::tests![
    each_level_has_perfs_events_and_figures.on(Machine::Zen4).on(Machine::NeoverseV2),
    the_default_events_stay.on_each(Machine::ALL).as_each_user(),
    a_time_after_d_is_still_the_duration,
];
