//! One count across the core types of a simulated hybrid CPU, and Intel's top-down groups.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sampan::{Count, CountStatus, Counters, Counts, Regions, Target, region};
use sampan_testkit::{Machine, machine, opened_events, set_counts, tests};

use super::allocations;

pub(crate) const HYBRIDS: [Machine; 2] = [Machine::AlderLake, Machine::BigLittle];

static CYCLES: AtomicU64 = AtomicU64::new(0);
static INSTRUCTIONS: AtomicU64 = AtomicU64::new(0);

/// Keeps this thread on the big core, 0, or the small one, 1.
#[allow(unsafe_code)]
pub(crate) fn move_to(cpu: usize) {
    // SAFETY: an empty set is all zeros, and the call reads as many bytes as the set has.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Makes a cycle, and an instruction, of each write to those variables.
fn count_writes() {
    set_counts(&format!(
        "cycles = writes {:p}; instructions = writes {:p}",
        &CYCLES, &INSTRUCTIONS
    ));
}

fn work(cpu: usize, cycles: u64, instructions: u64) {
    move_to(cpu);
    for (variable, times) in [(&CYCLES, cycles), (&INSTRUCTIONS, instructions)] {
        (0..times).for_each(|_| std::hint::black_box(variable).store(1, Ordering::Relaxed));
    }
}

/// The values on the big and the small core, and their sum.
fn values(counts: &Counts, event: &str) -> [Option<u64>; 3] {
    let count = counts.find(event).unwrap();
    let [big, small] = machine().core_types().unwrap().map(|it| count.on(it).unwrap().value());
    [big, small, count.value()]
}

fn an_event_is_one_count_with_a_part_for_each_core_type() {
    count_writes();
    let [big, _] = machine().core_types().unwrap();
    for (events, name) in
        [("cycles", "cycles"), ("cycles:u", "cycles:u"), ("cycles/name=work/", "work")]
    {
        let mut counters = Counters::builder().events(events).open().unwrap();
        let ((), counts) =
            counters.measure(|| [(0, 300), (1, 40)].map(|(cpu, n)| work(cpu, n, 0))[0]).unwrap();
        assert_eq!((counts.len(), values(&counts, name)), (1, [300, 40, 340].map(Some)));
        assert!(counts[0].core_type().is_none() && counters.warnings().is_empty());
        assert_eq!(counts.value(counts[0].on(big).unwrap().name()), Some(300));
    }
}

fn a_split_group_keeps_the_order_asked_for() {
    count_writes();
    let builder = Counters::builder().events("{page-faults,cycles,task-clock,instructions}:u");
    let mut counters = builder.events("branches:u").open().unwrap();
    let ((), counts) = counters.measure(|| work(1, 5, 7)).unwrap();
    let names: Vec<_> = counts.iter().map(Count::name).collect();
    assert_eq!(names, ["page-faults", "cycles", "task-clock", "instructions", "branches:u"]);
    assert_eq!([1, 3].map(|it| counts[it].value()), [5, 7].map(Some));
}

fn a_core_type_that_was_never_used_counts_zero() {
    count_writes();
    let [big, _] = machine().core_types().unwrap();
    let builder = Counters::builder().events("cycles").metric("ipc=instructions/cycles");
    let builder = builder.metric(format!("big={big}/cycles//cycles"));
    for (cpu, expected, share) in [(0, [200, 0, 200], 1.0), (1, [0, 200, 200], 0.0)] {
        move_to(cpu);
        let mut counters = builder.clone().open().unwrap();
        let ((), counts) = counters.measure(|| work(cpu, 200, 500)).unwrap();
        assert_eq!((counts.len(), values(&counts, "cycles")), (2, expected.map(Some)));
        assert!(counts[0].by_core_type().iter().all(|it| it.reason().is_none() && !it.is_scaled()));
        let metrics = counters.metrics().iter().map(|it| it.evaluate(&counts, Duration::ZERO));
        assert_eq!(metrics.collect::<Vec<_>>(), [Some(2.5), Some(share)]);
    }
}

fn reading_a_sum_allocates_nothing() {
    let mut counters =
        Counters::builder().events("{cycles,instructions}").enabled(true).open().unwrap();
    let mut earlier = counters.read().unwrap().clone();
    let before = allocations();
    earlier.copy_from(counters.read().unwrap());
    earlier.accumulate(counters.read().unwrap());
    assert_eq!(allocations(), before);
}

fn a_region_totals_both_core_types() {
    count_writes();
    let regions = Regions::builder().open().unwrap();
    for cpu in [0, 1, 1] {
        let _outer = region("outer");
        work(cpu, 10, 0);
        let _inner = region("inner");
        work(1 - cpu, 100, 0);
    }
    let totals = regions.totals();
    let outer = totals.iter().find(|it| it.name() == "outer").unwrap();
    let raw = |counts: &Counts| {
        let cycles = counts.find("cycles").unwrap();
        (machine().core_types().unwrap().map(|it| cycles.on(it).unwrap().raw()), cycles.raw())
    };
    assert_eq!([raw(outer.counts()), raw(outer.own_counts())], [([210, 120], 330), ([10, 20], 30)]);
    assert!(outer.counts().value("cycles") >= Some(330));
}

fn each_followed_thread_has_its_own_sum() {
    count_writes();
    let builder = Counters::builder().events("cycles").target(Target::current_process());
    let mut counters = builder.per_thread(true).live_threads(false).enabled(true).open().unwrap();
    let worker = std::thread::Builder::new().name("worker".into());
    worker.spawn(|| [(0, 30), (1, 4)].map(|(cpu, n)| work(cpu, n, 0))).unwrap().join().unwrap();
    work(0, 500, 0);
    assert_eq!(values(counters.read().unwrap(), "cycles"), [530, 4, 534].map(Some));
    let threads = counters.threads().unwrap();
    let worker = threads.iter().find(|it| it.name() == "worker").unwrap().counts();
    // Only a kernel that reports counts at a thread's exit makes the figure exact.
    assert!(
        worker[0].is_provisional() || values(worker, "cycles") == [30, 4, 34].map(Some),
        "{worker}"
    );
}

fn an_event_of_one_core_type_does_not_pass_for_the_whole() {
    set_counts(&format!("L1-dcache-load-misses = writes {:p}", &CYCLES));
    let builder = Counters::builder().events("L1-dcache-load-misses");
    let refusal = builder.clone().open().unwrap_err().to_string();
    assert!(refusal.contains("\"cpu_atom/L1-dcache-load-misses/\""), "{refusal}");

    move_to(0);
    let mut counters = builder.events("slots").allow_missing(true).open().unwrap();
    let ((), stayed) = counters.measure(|| work(0, 90, 0)).unwrap();
    assert_eq!(values(&stayed, "L1-dcache-load-misses"), [Some(90), None, Some(90)]);
    assert!(stayed.value("slots") > Some(0));
    let ((), moved) =
        counters.measure(|| [(0, 90), (1, 5_000_000)].map(|(cpu, n)| work(cpu, n, 0))[0]).unwrap();
    assert_eq!(values(&moved, "L1-dcache-load-misses"), [Some(90), None, None]);
    assert_eq!(moved.find("slots").unwrap().status(), CountStatus::NotCounted);
    assert!(moved[1].reason().unwrap().contains("also ran on cpu_atom"));
}

fn top_down_events_share_one_leader_that_nobody_asked_for() {
    set_counts("topdown-retiring = total 300; topdown-bad-spec = total 100; slots = total 1000");
    move_to(0);
    let builder =
        Counters::builder().events("topdown-retiring,task-clock").events("topdown-bad-spec");
    let mut counters = builder.clone().open().unwrap();
    let ((), counts) = counters.measure(|| ()).unwrap();
    assert_eq!((counts.len(), counts[0].value(), counts[2].value()), (3, Some(300), Some(100)));
    assert!(!counts.iter().any(Count::is_scaled) && counts.find("slots").is_none());
    drop(counters);

    opened_events();
    let mut counters = builder.metric("r=topdown-retiring/slots").open().unwrap();
    let ((), counts) = counters.measure(|| ()).unwrap();
    assert_eq!(counters.metrics()[0].evaluate(&counts, Duration::ZERO), Some(0.3));
    let opened = opened_events();
    let leader_of = |config| opened.iter().rfind(|it| it.config == config).unwrap().leader;
    assert_eq!([leader_of(0x8000), leader_of(0x8100)], [leader_of(0x400); 2]);
}

tests![
    an_event_is_one_count_with_a_part_for_each_core_type
        .on_each(HYBRIDS)
        .on(Machine::AppleM1)
        .as_each_user(),
    a_split_group_keeps_the_order_asked_for.on_each(HYBRIDS),
    a_core_type_that_was_never_used_counts_zero.on_each(HYBRIDS).as_each_user(),
    reading_a_sum_allocates_nothing.on(Machine::AlderLake),
    a_region_totals_both_core_types.on_each(HYBRIDS),
    each_followed_thread_has_its_own_sum.on_each(HYBRIDS),
    an_event_of_one_core_type_does_not_pass_for_the_whole.on(Machine::AlderLake),
    top_down_events_share_one_leader_that_nobody_asked_for
        .on(Machine::AlderLake)
        .on(Machine::SapphireRapids)
        .as_each_user(),
];
