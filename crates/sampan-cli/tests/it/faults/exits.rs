//! A target that exits while sampan attaches to it.

use std::fs;
use std::process::Command;

use sampan_testkit::{program, require_root, sampan_path, scratch};

use super::complete;

/// The call has no duration, so it must notice the exit.
fn kill_the_target_at_each_step(call: &str) {
    let (killer, restless, folder) = (program("kills_at_step"), program("restless"), scratch());
    let recording = folder.join("perf.data");
    // The later steps repeat for each CPU, thread and binary.
    let steps = std::iter::successors(Some(1), |step| Some(step + 1 + step / 12));
    for step in steps {
        for fate in ["reap", "leave"] {
            fs::write(&recording, "earlier").unwrap();
            let mut command = Command::new(&killer);
            command.arg(step.to_string()).arg(fate).arg(&restless).arg(sampan_path());
            let output = complete(command.args(call.split(' ')).current_dir(&folder));
            let what = format!("step {step}, {fate}: {output}");
            let is_replaced = fs::read(&recording).unwrap() != b"earlier";
            if output.status.success() {
                assert!(
                    !is_replaced || sampan::open(&recording).unwrap().facts().finished,
                    "{what}"
                );
            } else {
                assert_eq!(
                    (output.status.code(), output.stderr.lines().count()),
                    (Some(1), 1),
                    "{what}"
                );
                let causes = ["has exited", "there is no process"];
                assert!(causes.iter().any(|cause| output.stderr.contains(cause)), "{what}");
                assert!(!is_replaced, "{what}");
            }
            if output.stdout.contains("no such step") {
                return assert!(step > 3, "{what}");
            }
        }
    }
}

fn record_ends_in_order() {
    kill_the_target_at_each_step("record -e cpu-clock:u -p PID");
}

fn stat_ends_in_order() {
    kill_the_target_at_each_step("stat -e task-clock -p PID");
    kill_the_target_at_each_step("stat -e task-clock --per-thread -p PID");
}

fn snapshot_ends_in_order() {
    kill_the_target_at_each_step("snapshot --no-kernel -p PID");
    kill_the_target_at_each_step("snapshot --no-kernel --stop -p PID");
    kill_the_target_at_each_step("snapshot --no-kernel --every 5ms -p PID");
}

fn watch_ends_in_order() {
    kill_the_target_at_each_step("watch rounds -q -p PID");
}

fn trace_ends_in_order() {
    require_root();
    kill_the_target_at_each_step("trace -p PID");
}

sampan_testkit::tests![
    record_ends_in_order,
    stat_ends_in_order,
    snapshot_ends_in_order,
    watch_ends_in_order,
    trace_ends_in_order,
];
