//! The examples, as modules, so that they also run in a guest.

#[path = "../../../examples/budget.rs"]
mod budget;
#[path = "../../../examples/count_region.rs"]
mod count_region;
#[allow(dead_code, reason = "its `main` would read the harness's arguments")]
#[path = "../../../examples/notify_group.rs"]
mod notify_group;
#[path = "../../../examples/notify_tokio.rs"]
mod notify_tokio;
#[path = "../../../examples/profile_self.rs"]
mod profile_self;

use std::collections::BTreeSet;

use sampan_testkit::{Guest, rerun, scratch};

/// Runs `notify_group`, and gives each member's event.
fn notified_members(arguments: &[&str]) -> Vec<String> {
    let mut out = Vec::new();
    notify_group::run(arguments.iter().map(|&word| word.to_owned()), &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    let lines: Vec<Vec<_>> = out.lines().map(|line| line.split('\t').collect()).collect();
    assert_eq!(lines.len(), 1024);
    for (line, number) in lines.iter().zip(1..) {
        assert!(line.len() == 4 && line[0].parse() == Ok(number), "{line:?}");
    }
    let named = lines.iter().filter(|line| line[3] != "[unknown]" && !line[3].starts_with("0x"));
    assert!(arguments.contains(&"-a") || named.count() > 1000, "{out}");
    let members: BTreeSet<_> = lines.iter().map(|line| (line[1], line[2])).collect();
    members.into_iter().map(|(_, event)| event.trim_end_matches(":u").to_owned()).collect()
}

fn notify_group_notifies_every_member_in_a_hundred_runs_of_a_hundred() {
    for _ in 0..100 {
        // Without names: in a debug build, reading this program's takes far longer than the rest.
        let members = notified_members(&["-a", "-e", "cpu-clock,task-clock,cpu-clock"]);
        assert_eq!(members, ["cpu-clock", "task-clock", "cpu-clock"]);
    }
}

fn notify_group_takes_the_hardware_group_where_there_is_one() {
    let members = notified_members(&[]);
    if sampan_event::cpus::have_counters() {
        assert_eq!(members[..3], ["cycles", "instructions", "cycles"]);
    } else {
        assert_eq!(members, ["cpu-clock", "task-clock", "cpu-clock"]);
    }
}

fn output_of(example: impl FnOnce()) -> String {
    rerun(&["env"], example).stdout
}

fn budget_stops_its_computation() {
    let out = output_of(|| budget::main().unwrap());
    assert!(out.starts_with("spent ") && out.contains("the largest prime"), "{out}");
}

fn count_region_prints_each_path() {
    let out = output_of(|| count_region::main().unwrap());
    let starts: Vec<_> = out.lines().filter_map(|line| line.split(',').next()).collect();
    assert_eq!(starts, ["round: 5 calls", "round/fill: 5 calls", "round/sort: 5 calls"]);
}

fn notify_tokio_receives_all_that_was_delivered() {
    let out = output_of(|| notify_tokio::main().unwrap());
    let received = out.matches("faulted at").count();
    assert!(received > 0 && out.ends_with(&format!("\n{received} overflows\n")), "{out}");
}

fn profile_self_leaves_three_files() {
    std::env::set_current_dir(scratch()).unwrap();
    profile_self::main().unwrap();
    assert!(std::fs::read_to_string("flame.svg").unwrap().contains("fibonacci"));
    assert!(std::fs::read("profile.pb.gz").unwrap().starts_with(&[0x1f, 0x8b]));
    let profile = sampan::open("perf.data").unwrap();
    let labels: BTreeSet<_> = profile.stacks().filter_map(|(stack, _)| stack.label()).collect();
    assert_eq!(labels, ["large", "small"].into());
}

sampan_testkit::tests![
    notify_group_notifies_every_member_in_a_hundred_runs_of_a_hundred,
    notify_group_takes_the_hardware_group_where_there_is_one
        .as_ordinary_user()
        .also_in(Guest::OneCpu),
    budget_stops_its_computation,
    count_region_prints_each_path,
    notify_tokio_receives_all_that_was_delivered,
    profile_self_leaves_three_files,
];
