//! `sampan list`.

use sampan_testkit::{Guest, is_root, require_root, sampan, succeed, tests};
use serde_json::Value;

fn names(arguments: &[&str]) -> Vec<String> {
    succeed(sampan().args(["list", "--names"]).args(arguments))
        .stdout
        .lines()
        .map(String::from)
        .collect()
}

fn json(arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&succeed(sampan().args(["list", "--json"]).args(arguments)).stdout)
        .unwrap()
}

fn searches_names_aliases_and_descriptions() {
    assert_eq!(names(&["sw", "*-FAULTS"]).len(), 5);
    assert_eq!(names(&["software", "storage waited"]), ["major-faults"]);
    assert_eq!(names(&["software", "c?", "dummy"]), ["context-switches", "dummy"]);
    let text = succeed(sampan().args(["list", "software", "page-faults"])).stdout;
    assert_eq!(text, "software:\n  page-faults (faults)  Page faults\n");
}

fn leaves_out_what_does_not_open_unless_asked() {
    let all = json(&["--all", "hardware", "cache", "software"]);
    assert_eq!(all.len(), 10 + 32 + 12);
    let (open, closed): (Vec<_>, Vec<_>) = all.iter().partition(|event| event["available"] == true);
    // No CPU has all the cache events.
    assert!(
        !closed.is_empty()
            && closed.iter().all(|event| event["reason"].as_str().unwrap().contains("; "))
    );
    let open: Vec<_> = open.iter().map(|event| event["name"].as_str().unwrap()).collect();
    assert_eq!(names(&["hardware", "cache", "software"]), open);
    let message = succeed(sampan().args(["list", "hardware", "cache", "software"])).stderr;
    assert!(
        message.contains(&format!("{} events do not open here; --all", closed.len())),
        "{message}"
    );
}

fn marks_events_that_a_user_gets_only_in_user_space() {
    let level: i32 = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    assert_eq!(json(&["task-clock"])[0]["user_space_only"], !is_root() && level > 1);
}

fn describes_tracepoints_by_their_fields() {
    require_root();
    let events = json(&["sys_enter_clos?"]);
    assert_eq!(events.len(), 1);
    assert_eq!(
        (&events[0]["name"], &events[0]["family"]),
        (&"syscalls:sys_enter_close".into(), &"tracepoint".into())
    );
    assert_eq!(events[0]["description"], "Fields: __syscall_nr, fd");
}

fn says_how_to_get_tracepoints_if_it_lists_none() {
    let output = succeed(sampan().args(["list", "tracepoint"]));
    assert_eq!(
        output.stdout.contains("sched:sched_switch"),
        !output.stderr.contains("sudo mount"),
        "{}",
        output.stderr
    );
}

fn says_when_nothing_matches() {
    let output = succeed(sampan().args(["list", "--json", "bananas"]));
    assert_eq!(output.stdout, "[]\n");
    assert!(output.stderr.contains("no event matches"));
}

fn lists_the_events_of_a_real_pmu() {
    assert!(names(&["hardware"]).starts_with(&["cycles".into(), "instructions".into()]));
    assert!(names(&["pmu", "armv8*/inst_retired/"]).len() == 1);
}

tests![
    searches_names_aliases_and_descriptions.as_each_user(),
    leaves_out_what_does_not_open_unless_asked.as_each_user(),
    marks_events_that_a_user_gets_only_in_user_space.as_each_user(),
    describes_tracepoints_by_their_fields,
    says_how_to_get_tracepoints_if_it_lists_none.as_each_user(),
    says_when_nothing_matches,
    lists_the_events_of_a_real_pmu.only_in(Guest::OneCpu),
];
