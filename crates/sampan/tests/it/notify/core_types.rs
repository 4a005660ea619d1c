//! A member is one event across the core types of a simulated hybrid CPU.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use sampan::{Arming, Notifier, Overflow, Target};
use sampan_testkit::{Machine, Test, set_counts, tests};

use super::{Listener, WATCHED, Way, each_way, write};
use crate::count::{HYBRIDS, move_to};

/// Makes a cycle of each write.
fn on_cycles() -> sampan::NotifierBuilder {
    set_counts(&format!("cycles = writes {:p}", &WATCHED));
    Notifier::builder().event("cycles:u")
}

fn write_on(cpu: usize, times: u64) {
    move_to(cpu);
    write(times);
}

fn there_is_one_period_for_each_member(way: Way) {
    on_cycles().periods([1, 2]).on_overflow(|_| {}).unwrap_err();
    let builder =
        Notifier::builder().event("page-faults:u").event("cycles:u").event("instructions:u");
    let listener = Listener::start(way, builder.periods([0, 10, 0]));
    assert!(listener.notifier.events().eq(["page-faults:u", "cycles:u", "instructions:u"]));
    write_on(0, 50);
    write_on(1, 20);
    listener.notifier.set_period(1, 1000).unwrap();
    write_on(0, 2500);
    write_on(1, 1500);
    let (seen, totals) = listener.stop();
    assert_eq!((seen, totals.delivered, totals.lost), ([0, 10, 0, 0], 10, 0));
}

fn an_overflow_has_the_counts_of_all_core_types(way: Way) {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let note = |overflow: &Overflow| {
        let is_whole = overflow.event() == "cycles:u" && overflow.counts()[1].value().is_some();
        LATEST.fetch_max(if is_whole { overflow.counts()[0].raw() } else { u64::MAX }, SeqCst);
    };
    let builder = on_cycles().event("task-clock").periods([100, 0]);
    let listener = Listener::try_start(way, builder, note).unwrap();
    write_on(0, 130);
    write_on(1, 100);
    assert_eq!((listener.total(), LATEST.load(SeqCst)), (2, 230));
}

fn the_core_types_share_the_arming(way: Way) {
    let listener = Listener::start(way, on_cycles().period(10).arming(Arming::Manual(3)));
    for round in 1..=2 {
        write_on(0, 20);
        write_on(1, 50);
        write_on(0, 50);
        listener.notifier.flush().unwrap();
        sampan_testkit::wait_until("three overflows", || listener.seen()[0] >= 3 * round);
        listener.notifier.rearm().unwrap();
    }
    assert_eq!(listener.total(), 6);
}

fn new_threads_inherit_the_event_on_both_core_types() {
    let builder = on_cycles().event("page-faults:u").periods([10, 0]);
    let listener = Listener::start(Way::Closure, builder.target(Target::current_process()));
    std::thread::spawn(|| [(0, 50), (1, 20)].map(|(cpu, times)| write_on(cpu, times)))
        .join()
        .unwrap();
    assert_eq!(listener.total(), 7);
}

fn on_hybrids(name: &str, test: fn(Way)) -> Vec<Test> {
    each_way(name, test).map(|test| test.on_each(HYBRIDS)).into()
}

tests![new_threads_inherit_the_event_on_both_core_types.on(Machine::AlderLake)];
tests![..on_hybrids("there_is_one_period_for_each_member", there_is_one_period_for_each_member)];
tests![
    ..on_hybrids(
        "an_overflow_has_the_counts_of_all_core_types",
        an_overflow_has_the_counts_of_all_core_types
    )
];
tests![..on_hybrids("the_core_types_share_the_arming", the_core_types_share_the_arming)];
