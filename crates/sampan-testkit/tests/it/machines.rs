//! The simulated machines behave as their drivers do, as seen by perf.

use std::process::Command;

use sampan_testkit::{Machine, is_root, machine, opened_events, perf_6_1, run, set_counts, tool};

/// The count and the percentage of time running of each event, for a program on one CPU.
fn stat(cpu: &str, events: &str) -> Vec<(String, f64)> {
    let mut perf = Command::new(tool("taskset"));
    perf.args(["-c", cpu]).arg(perf_6_1()).args(["stat", "-x,", "-e", events, "true"]);
    let row = |line: &str| {
        let fields: Vec<_> = line.split(',').collect();
        Some((fields[0].to_owned(), fields.get(4)?.parse().ok()?))
    };
    run(&mut perf).stderr.lines().filter_map(row).collect()
}

/// `count` raw events that any general counter can hold.
fn raw_events(count: u32) -> String {
    (1..=count).map(|mask| format!("r{mask:x}c5")).collect::<Vec<_>>().join(",")
}

fn refusals() -> Vec<i32> {
    opened_events().iter().map(|event| event.errno).filter(|&errno| errno != 0).collect()
}

fn events_give_the_chosen_counts() {
    set_counts("cycles = total 4000; instructions = total 1\n*/instructions = total 6000");
    let counts = stat("0", "cycles:u,instructions:u");
    let counted: Vec<_> = counts.iter().filter(|row| row.1 > 0.0).map(|row| &row.0[..]).collect();
    // Given no PMU, this perf counts on only the first core type of big.LITTLE: the small one.
    let expected: &[&str] = if machine() == Machine::BigLittle { &[] } else { &["4000", "6000"] };
    assert_eq!(counted, expected, "{counts:?}");
}

fn only_root_counts_in_the_kernel() {
    stat("0", "cycles:k");
    assert_eq!(refusals().contains(&13), !is_root());
}

fn a_core_type_counts_only_on_its_own_cpu() {
    let [big, small] = machine().core_types().unwrap();
    set_counts("0xc5 = total 7");
    let events = format!("{big}/event=0xc5/,{small}/event=0xc5/");
    let counts = |cpu| stat(cpu, &events).into_iter().map(|row| row.0).collect::<Vec<_>>();
    assert_eq!(counts("0"), ["7", "<not counted>"]);
    assert_eq!(counts("1"), ["<not counted>", "7"]);
}

fn more_events_than_counters_take_turns() {
    let shares =
        |count| stat("0", &raw_events(count)).iter().map(|row| row.1.round()).collect::<Vec<_>>();
    // The NMI watchdog holds one of the six.
    assert_eq!(shares(5), [100.0; 5]);
    assert_eq!(shares(10), [50.0; 10]);
}

fn a_group_that_needs_the_watchdogs_counter_opens_and_never_runs() {
    let counts = stat("0", &format!("{{{}}}", raw_events(6)));
    assert_eq!(counts, vec![("<not counted>".to_owned(), 0.0); 6]);
    assert_eq!(refusals(), [] as [i32; 0]);
    stat("0", &format!("{{{}}}", raw_events(7)));
    assert!(refusals().contains(&22));
}

fn a_top_down_event_needs_slots_as_its_leader() {
    set_counts("slots = total 100; topdown-retiring = total 30");
    let counts = stat("0", "{r400,r8000}");
    assert_eq!(counts, [("100".to_owned(), 100.0), ("30".to_owned(), 100.0)]);
    let opened = opened_events();
    assert_eq!(opened[opened.last().unwrap().leader].config, 0x400);
    assert_eq!(stat("0", "r8000")[0].0, "<not supported>");
}

sampan_testkit::tests![
    events_give_the_chosen_counts.on_each(Machine::ALL).as_each_user(),
    only_root_counts_in_the_kernel.on(Machine::NeoverseV2).as_each_user(),
    a_core_type_counts_only_on_its_own_cpu.on(Machine::AlderLake).on(Machine::BigLittle),
    more_events_than_counters_take_turns.on(Machine::Zen4),
    a_group_that_needs_the_watchdogs_counter_opens_and_never_runs.on(Machine::Zen4),
    a_top_down_event_needs_slots_as_its_leader.on(Machine::SapphireRapids),
];
