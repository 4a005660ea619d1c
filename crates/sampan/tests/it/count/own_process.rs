//! Counting in the program that asks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use sampan::{CountStatus, Counters, CountersBuilder, ErrorKind, Target};
use sampan_testkit::skip;

static WATCHED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// How often the calling thread has allocated.
pub(crate) fn allocations() -> u64 {
    ALLOCATIONS.get()
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[allow(unsafe_code)]
// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

fn write(times: u64) {
    for _ in 0..times {
        std::hint::black_box(&WATCHED).store(1, Ordering::Relaxed);
    }
}

fn writes() -> CountersBuilder {
    Counters::builder().events(format!("mem:{:p}/8:w", &WATCHED))
}

fn total(counters: &mut Counters) -> u64 {
    counters.read().unwrap()[0].value().unwrap()
}

/// The tests of the C and Python interfaces require the same count.
fn counts_a_thousand_writes_exactly() {
    let ((), counts) = writes().open().unwrap().measure(|| write(1000)).unwrap();
    assert_eq!(counts[0].value(), Some(1000));
}

fn counts_only_while_enabled_and_since_the_reset() {
    let mut counters = writes().open().unwrap();
    write(1);
    counters.enable().unwrap();
    write(20);
    assert_eq!(total(&mut counters), 20);
    counters.disable().unwrap();
    write(300);
    counters.enable().unwrap();
    write(4000);
    assert_eq!(total(&mut counters), 4020);
    counters.reset().unwrap();
    write(5);
    assert_eq!(total(&mut counters), 5);
}

fn measures_a_closure_and_leaves_the_counters_as_they_were() {
    for enabled in [false, true] {
        let mut counters = writes().enabled(enabled).open().unwrap();
        for times in [7, 0, 11] {
            write(100);
            let (result, counts) = counters.measure(|| (write(times), times).1).unwrap();
            assert_eq!((result, counts[0].value()), (times, Some(times)));
        }
        assert_eq!(total(&mut counters), if enabled { 318 } else { 18 });
    }
}

fn a_thread_is_counted_alone_and_a_process_whole() {
    let both_open = Barrier::new(2);
    let (mut alone, mut whole) = thread::scope(|scope| {
        scope.spawn(|| (both_open.wait(), write(20)));
        let whole = writes().target(Target::current_process()).enabled(true).open().unwrap();
        let alone = writes().enabled(true).open().unwrap();
        both_open.wait();
        scope.spawn(|| write(300));
        write(1);
        (alone, whole)
    });
    assert_eq!((total(&mut alone), total(&mut whole)), (1, 321));
    whole.reset().unwrap();
    assert_eq!(total(&mut whole), 0, "a reset reaches the threads that have exited");
}

fn a_read_allocates_nothing() {
    let builder = writes().events("{task-clock,page-faults}").enabled(true);
    let process = builder.clone().target(Target::current_process());
    for builder in [builder, process.clone(), process.per_thread(true)] {
        let mut counters = builder.open().unwrap();
        let mut earlier = counters.read().unwrap().clone();
        let before = ALLOCATIONS.get();
        write(3);
        earlier.copy_from(counters.read().unwrap());
        assert_eq!((earlier[0].value(), ALLOCATIONS.get()), (Some(3), before));
    }
}

fn context_switches_without_privilege_are_not_a_false_zero() {
    if sampan_event::limits::paranoid_level() < Some(2) {
        skip("this user may count the kernel");
    }
    let builder = Counters::builder().events("context-switches,page-faults");
    assert_eq!(builder.clone().open().unwrap_err().kind(), ErrorKind::PermissionDenied);
    let mut counters = builder.allow_missing(true).open().unwrap();
    let (_, counts) = counters.measure(|| vec![1u8; 1 << 22]).unwrap();
    assert_eq!((counts[0].value(), counts[0].status()), (None, CountStatus::NotCounted));
    assert!(counts[0].reason().unwrap().contains("perf_event_paranoid"));
    assert_eq!(counts[1].name(), "page-faults:u");
    assert!(counts.value("page-faults") > Some(0));
}

fn a_metric_brings_its_events_and_shares_those_that_are_there() {
    let name = format!("mem:{:p}/8:w", &WATCHED);
    let metric = format!("twice=2*{name}+0*page-faults+0*task-clock");
    let mut counters = writes().events("faults").metric(metric).open().unwrap();
    let (_, counts) = counters.measure(|| write(21)).unwrap();
    assert_eq!(counts.len(), 3, "{counts}");
    assert_eq!(counters.metrics()[0].evaluate(&counts, Duration::ZERO), Some(42.0));
}

fn mistakes_are_errors_with_a_cure() {
    let complaint = |builder: CountersBuilder| builder.open().unwrap_err().to_string();
    assert!(complaint(Counters::builder().events("page-fault,task-clok")).contains("page-faults"));
    assert!(complaint(writes().target(Target::process(u32::MAX >> 1))).contains("pgrep"));
    let many =
        (0..32).fold(writes(), |all, place| all.events(format!("mem:{:#x}:w", 4096 + 8 * place)));
    assert!(complaint(many).contains("fewer addresses"));
    let mut counters = writes().open().unwrap();
    assert!(counters.threads().unwrap_err().to_string().contains("per_thread"));
    assert_eq!(counters.cpus().unwrap_err().kind(), ErrorKind::InvalidInput);
}

sampan_testkit::tests![
    counts_a_thousand_writes_exactly,
    counts_only_while_enabled_and_since_the_reset.as_each_user(),
    measures_a_closure_and_leaves_the_counters_as_they_were,
    a_thread_is_counted_alone_and_a_process_whole.as_each_user(),
    a_read_allocates_nothing,
    context_switches_without_privilege_are_not_a_false_zero.as_ordinary_user(),
    a_metric_brings_its_events_and_shares_those_that_are_there,
    mistakes_are_errors_with_a_cure,
];
