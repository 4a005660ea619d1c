//! `scripts/check-hardware` tells right counters from wrong ones.

use std::process::Command;

use sampan_testkit::{Machine, Output, repository, run, sampan_path, set_counts, skip};

fn check(names: &[&str]) -> Output {
    let mut script = Command::new(repository("scripts/check-hardware"));
    run(script.arg("--sampan").arg(sampan_path()).args(names))
}

fn right_counts_pass_and_wrong_ones_fail() {
    for (count, status, summary) in [("1e9", 0, "1 ok, 0 failed"), ("0.99e9", 1, "0 ok, 1 failed")]
    {
        set_counts(&format!("instructions = total {count}"));
        let output = check(&["instructions"]);
        assert!(output.stdout.contains(summary), "{}{}", output.stdout, output.stderr);
        assert_eq!(output.status.code(), Some(status));
    }
}

fn what_needs_no_real_counter_passes() {
    let output = check(&["large_group", "top_down_sum", "groups"]);
    assert!(output.stdout.ends_with("\n3 ok, 0 failed, 0 skipped\n"), "{}", output.stdout);
}

fn a_machine_without_counters_is_told_so() {
    if sampan_event::cpus::have_counters() {
        skip("this machine has counters");
    }
    let output = check(&[]);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), ""));
    assert!(output.stderr.contains("use a physical machine"), "{}", output.stderr);
}

sampan_testkit::tests![
    right_counts_pass_and_wrong_ones_fail.on(Machine::AlderLake),
    what_needs_no_real_counter_passes
        .on(Machine::AlderLake)
        .on(Machine::Zen4)
        .on(Machine::NeoverseV2),
    a_machine_without_counters_is_told_so,
];
