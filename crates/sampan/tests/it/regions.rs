//! Named regions: their totals, and their labels in a recording of this process.

use std::collections::BTreeMap;
use std::thread;

use sampan::{Notifier, Recorder, RegionTotal, Regions, region};

use crate::notify::{write, writes};

fn open() -> Regions {
    Regions::builder().events(writes()).open().unwrap()
}

/// Each as "path calls count own-count".
fn lines(totals: Vec<RegionTotal>) -> Vec<String> {
    let line = |it: RegionTotal| {
        format!(
            "{} {} {} {}",
            it.path(),
            it.calls(),
            it.counts()[0].raw(),
            it.own_counts()[0].raw()
        )
    };
    totals.into_iter().map(line).collect()
}

fn within(name: &str, writes: u64, inner: impl FnOnce()) {
    let _region = region(name);
    write(writes);
    inner();
}

fn parse_and_lex() {
    within("parse", 1, || within("lex", 10, || ()));
    write(100);
    within("lex", 5, || ());
}

fn totals_nest_and_add_up_over_threads() {
    let regions = open();
    parse_and_lex();
    thread::spawn(parse_and_lex).join().unwrap();
    assert_eq!(lines(regions.totals()), ["lex 4 30 30", "parse 2 22 2"]);
    assert_eq!(
        lines(regions.totals_by_path()),
        ["lex 2 10 10", "parse 2 22 2", "parse/lex 2 20 20"]
    );
    regions.reset();
    within("lex", 3, || ());
    assert_eq!(lines(regions.totals()), ["lex 1 3 3"]);
}

fn recursion_counts_once_and_guards_may_drop_in_any_order() {
    let regions = open();
    within("a", 1, || within("b", 10, || within("a", 100, || ())));
    assert_eq!(lines(regions.totals_by_path()), ["a 2 111 101", "a/b 1 110 10"]);
    regions.reset();
    let (first, second) = (region("c"), region("d"));
    write(1);
    drop(first);
    write(10);
    drop(second);
    assert_eq!(lines(regions.totals()), ["c 1 1 0", "d 1 11 11"]);
}

fn only_one_total_is_open_and_it_counts_what_begins_later() {
    for _ in 0..6 {
        let earlier = region("earlier");
        let regions = open();
        assert!(Regions::builder().open().is_err());
        within("later", 2, || ());
        drop(earlier);
        assert_eq!(lines(regions.totals()), ["later 1 2 2"]);
    }
}

fn samples_carry_their_region_and_none_comes_from_our_threads() {
    let _outer = region("main");
    let recorder = Recorder::builder().events(writes()).call_graph(sampan::CallGraph::None);
    let recorder = recorder.start().unwrap();
    let notifier = Notifier::builder().event(writes()).on_overflow(|_| write(1)).unwrap();
    parse_and_lex();
    thread::spawn(parse_and_lex).join().unwrap();
    assert_eq!(notifier.stop().unwrap().delivered, 116);
    let profile = recorder.stop().unwrap();
    let mut samples = BTreeMap::new();
    for (stack, cost) in profile.stacks() {
        *samples.entry(stack.label().unwrap_or("")).or_default() += cost.samples();
    }
    let other = [("", 100), ("lex", 5), ("parse", 1), ("parse/lex", 10)];
    let main = [("main", 100), ("main/lex", 5), ("main/parse", 1), ("main/parse/lex", 10)];
    assert_eq!(samples, other.into_iter().chain(main).collect());
}

sampan_testkit::tests![
    totals_nest_and_add_up_over_threads.as_each_user(),
    recursion_counts_once_and_guards_may_drop_in_any_order,
    only_one_total_is_open_and_it_counts_what_begins_later,
    samples_carry_their_region_and_none_comes_from_our_threads.as_each_user(),
];
