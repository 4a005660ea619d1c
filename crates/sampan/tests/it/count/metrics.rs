//! Named metrics and the top-down tree, through the library.

use std::hint::black_box;
use std::time::Duration;

use sampan::{CountStatus, Counters, Counts, ErrorKind, MetricList};
use sampan_testkit::{Machine, is_root, machine, set_counts};

fn measure(counters: &mut Counters) -> Counts {
    counters.measure(|| (0..100_000).map(black_box).sum::<u64>()).unwrap().1
}

fn a_thread_gets_its_own_tree() {
    let mut only_big = rustix::thread::CpuSet::new();
    only_big.set(0);
    rustix::thread::sched_setaffinity(None, &only_big).unwrap();
    set_counts("0x10ad = 0");
    let mut counters = Counters::builder().metric_groups("topdown").open().unwrap();
    let counts = measure(&mut counters);
    let [tree] = &counters.top_down(&counts)[..] else { panic!("{counts}") };
    assert_eq!(tree.core_type(), machine().core_types().map(|types| types[0]));
    let first_level = tree.nodes().iter().filter(|node| node.level() == 1);
    let shares: Vec<_> = first_level.map(|node| node.percent().unwrap().round()).collect();
    assert_eq!(shares, [30.0, 10.0, 20.0, 40.0]);
    assert_eq!(tree.bottleneck().unwrap().metric().name(), "tma_memory_bound");
    assert!(tree.meaning().unwrap().contains("waits for data"));
    Counters::builder().events(tree.event_to_record().unwrap()).open().unwrap();
}

fn bandwidth_needs_privilege_and_says_so() {
    set_counts("cas_count_read = 0.5");
    let builder = Counters::builder().metric_groups("memory_bandwidth_read");
    let list = MetricList::builder().matching("memory_bandwidth_read").list().unwrap();
    assert_eq!(list.metrics()[0].is_available(), is_root());
    if !is_root() {
        let error = builder.clone().open().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(error.to_string().contains("or run as root"), "{error}");
    }
    let mut counters = builder.allow_missing(true).open().unwrap();
    let (counts, time) = (measure(&mut counters), Duration::from_secs(1));
    let metrics = counters.metrics();
    if is_root() {
        let values = metrics
            .iter()
            .map(|it| (it.scope(), (it.evaluate(&counts, time).unwrap() / 1e3).round()));
        assert_eq!(
            values.collect::<Vec<_>>(),
            [(None, 128.0), (Some("S0"), 64.0), (Some("S1"), 64.0)]
        );
    } else {
        assert_eq!(metrics[0].status(&counts, time), CountStatus::NotCounted);
        assert!(metrics[0].reason(&counts, time).unwrap().contains("perf_event_paranoid=0"));
    }
    assert!(metrics[0].is_machine_wide() && metrics[0].unit() == "MB/s");
}

fn an_unknown_cpu_has_no_tree_and_a_note() {
    let mut counters = Counters::builder().metric_groups("topdown").detail(1).open().unwrap();
    let counts = measure(&mut counters);
    assert!(counters.top_down(&counts).is_empty() && counters.metrics().is_empty());
    assert!(counts.value("cycles") > Some(0) && counts.find("LLC-loads").is_some(), "{counts}");
    assert!(counters.warnings()[0].contains("(GenuineIntel, family 6, model 0xfe) is not in"));
}

sampan_testkit::tests![
    a_thread_gets_its_own_tree.on(Machine::SapphireRapids).on(Machine::AlderLake).as_each_user(),
    bandwidth_needs_privilege_and_says_so.on(Machine::SapphireRapids).as_each_user(),
    an_unknown_cpu_has_no_tree_and_a_note.on(Machine::Unknown),
];
