//! Generated code at an address that is used again has the name that held at the time, or none.

use std::path::Path;
use std::process::Command;

use sampan_testkit::{
    Child, Folded, perf_6_1, program, sampan, scratch, succeed, wait_for, wait_until,
};

use crate::attaching::attach_until;

const RIGHT: &str = ";caller_a[a-z_]*;.*;leaf_a |;caller_b;.*;leaf_b ";
const WRONG: &str = ";caller_a[a-z_]*;.*leaf_b|;caller_b;.*leaf_a";
const GENERATED: &str = r";(leaf_a|leaf_b|\[jit\]) ";

/// Removes the maps that the processes in `recording` have left in `/tmp`. Ids come round again, and one user's map
/// would then keep another's program from writing its own.
pub fn remove_those_of(recording: &Path) {
    let profile = sampan::open(recording).unwrap();
    for (stack, _) in profile.stacks() {
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", stack.thread().pid()));
    }
}

/// The stacks of `perf.data` in `folder`, of which enough lie in generated code, and none has a wrong name.
fn checked_stacks(folder: &Path, at_least: u64) -> Folded {
    let report = ["report", "--format=folded", "--weight=samples"];
    let stacks = Folded::parse(&succeed(sampan().current_dir(folder).args(report)).stdout);
    remove_those_of(&folder.join("perf.data"));
    assert!(stacks.weight(GENERATED) >= at_least, "{stacks}");
    stacks.assert_absent(WRONG);
    stacks
}

fn record(flags: &[&str], runtime: &Path, arguments: &str) -> Folded {
    let folder = scratch();
    succeed(
        sampan()
            .current_dir(&folder)
            .arg("record")
            .args(flags)
            .arg("--")
            .arg(runtime)
            .args(arguments.split(' ')),
    );
    checked_stacks(&folder, 100)
}

fn share_of_right_names(stacks: &Folded) -> f64 {
    stacks.weight(RIGHT) as f64 / stacks.weight(GENERATED) as f64
}

fn no_speed_of_reuse_gives_a_wrong_name() {
    let runtime = program("jit_reuse");
    for arguments in ["0.1 300 before", "1 300 remap", "10 300 remap", "100 400 before"] {
        record(&[], &runtime, arguments);
    }
}

fn an_address_that_is_reused_every_300_ms_keeps_nine_names_in_ten() {
    let stacks = record(&[], &program("jit_reuse"), "300 1500 remap");
    assert!(share_of_right_names(&stacks) >= 0.9, "{stacks}");
}

fn lines_that_come_after_their_code_give_no_wrong_name() {
    let runtime = program("jit_reuse");
    for arguments in ["100 400 soon", "200 600 after", "2 600 buffered", "100 300 buffered"] {
        record(&[], &runtime, arguments);
    }
}

fn a_map_that_is_written_at_exit_names_only_the_code_that_was_left() {
    let runtime = program("jit_reuse");
    for arguments in ["400 400 exit-remap", "2500 2500 exit"] {
        let stacks = record(&[], &runtime, arguments);
        assert!(stacks.weight(RIGHT) >= 50, "{stacks}");
    }
}

fn a_child_keeps_the_name_that_it_inherited() {
    let stacks = record(&[], &program("jit_reuse"), "200 400 fork");
    stacks.assert_absent(r";caller_a_in_child;run;\[jit\]");
    assert!(stacks.weight(";caller_a_in_child;run;leaf_a ") >= 100, "{stacks}");
}

fn the_last_moments_have_their_names() {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--keep-last=700ms", "-F", "4000", "--"]);
    record.arg(program("jit_reuse")).args(["300", "900", "before"]);
    let stacks = wait_for("a run in which the program got a CPU towards the end", || {
        succeed(&mut record);
        Some(checked_stacks(&folder, 0)).filter(|stacks| stacks.weight(GENERATED) >= 100)
    });
    assert!(share_of_right_names(&stacks) >= 0.5, "{stacks}");
}

fn attaching_and_snapshots_start_from_the_latest_line() {
    let runtime =
        Child::piped(Command::new(program("jit_reuse")).args(["150", "100000", "before"]));
    let map = format!("/tmp/perf-{}.map", runtime.id());
    wait_until("three lines", || {
        std::fs::read_to_string(&map).is_ok_and(|text| text.lines().count() >= 3)
    });
    let commands = [(&["record"][..], 600), (&["snapshot", "--every=5ms", "-o", "perf.data"], 100)];
    let folders = commands.map(|(command, enough)| {
        let folder = scratch();
        attach_until(&folder, command, &runtime, |it| it.total().samples() >= enough);
        folder
    });
    for folder in folders {
        let stacks = checked_stacks(&folder, 10);
        assert!(share_of_right_names(&stacks) >= 0.5, "{stacks}");
    }
}

fn in_a_recording_by_perf_lines_that_disagree_give_no_name() {
    let folder = scratch();
    let record = ["record", "-e", "cpu-clock:u", "-g", "-o", "perf.data"];
    let mut perf = Command::new(perf_6_1());
    succeed(
        perf.current_dir(&folder)
            .args(record)
            .arg(program("jit_reuse"))
            .args(["100", "200", "before"]),
    );
    checked_stacks(&folder, 100).assert_absent("leaf_");
}

sampan_testkit::tests![
    no_speed_of_reuse_gives_a_wrong_name.as_each_user(),
    an_address_that_is_reused_every_300_ms_keeps_nine_names_in_ten.as_each_user(),
    lines_that_come_after_their_code_give_no_wrong_name,
    a_map_that_is_written_at_exit_names_only_the_code_that_was_left,
    a_child_keeps_the_name_that_it_inherited,
    the_last_moments_have_their_names,
    attaching_and_snapshots_start_from_the_latest_line,
    in_a_recording_by_perf_lines_that_disagree_give_no_name,
];
