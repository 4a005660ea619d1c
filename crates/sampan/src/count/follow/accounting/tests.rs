//! The accounting on made-up records, with and without final counts.

use std::sync::Arc;

use sampan_data::{Attr, Pid};
use sampan_event::SidebandKind::{Comm, Exit, Read, Sample, SwitchIn, SwitchOut};
use sampan_event::SidebandRecord;

use super::*;
use crate::count::counts::CountInfo;
use crate::count::plan::{CountPlan, FallbackSource};

const ROOT: u32 = 100;
const FORK: SidebandKind = SidebandKind::Fork { parent: Tid::new(ROOT) };
/// The ids of the root's tracker and of its counter on two CPUs.
const TRACKER: u64 = 1;
const CPU_0: u64 = 2;
const CPU_1: u64 = 3;

/// One root with one event, whose tree has counted `sum`.
fn made_up(uses_fallback: bool, fallback: Option<FallbackSource>, sum: u64) -> ThreadAccounting {
    // PERF_COUNT_SW_TASK_CLOCK or PERF_COUNT_SW_PAGE_FAULTS.
    let config = if fallback == Some(FallbackSource::Switches) { 1 } else { 2 };
    let attr = Attr { kind: Attr::TYPE_SOFTWARE, config, ..Attr::default() };
    let mut plan = CountPlan::default();
    plan.infos.push(Arc::new(CountInfo { attr, fallback, ..CountInfo::default() }));
    let mut tree =
        ThreadTree { root: None, sum: plan.blank_counts(), counters: 2, has_losses: false };
    tree.sum.add(0, reading(sum));
    let mut accounting = ThreadAccounting { trees: vec![tree], ..ThreadAccounting::default() };
    (accounting.events.plan, accounting.events.uses_fallback) = (Arc::new(plan), uses_fallback);
    accounting.sources.extend([(TRACKER, (0, None)), (CPU_0, (0, Some(0))), (CPU_1, (0, Some(0)))]);
    accounting.add_thread(Pid::new(ROOT), Tid::new(ROOT), "root".into(), 0);
    accounting.threads[0].is_root = true;
    accounting
}

fn by_samples(sum: u64) -> ThreadAccounting {
    made_up(true, Some(FallbackSource::Samples), sum)
}

fn reading(raw: u64) -> CounterReading {
    CounterReading { raw, enabled: 1, running: 1 }
}

/// Each record is a time, an id, a thread and a kind.
fn feed(accounting: &mut ThreadAccounting, records: &[(u64, u64, u32, SidebandKind)]) {
    for &(time, id, tid, kind) in records {
        let (pid, tid) = (Pid::new(ROOT), Tid::new(tid));
        accounting.events.pending.push(SidebandRecord { id, pid, tid, time, kind });
    }
    accounting.catch_up();
}

/// Each thread as "tid name count", with a `~` if the count is provisional.
fn rows(accounting: &ThreadAccounting) -> Vec<String> {
    let row = |it: ThreadCounts| {
        let value = it.counts[0].value().map_or("none".into(), |value| value.to_string());
        let mark = if it.counts[0].is_provisional() { "~" } else { "" };
        format!("{} {} {value}{mark}", it.tid, it.name.display())
    };
    accounting.thread_counts().into_iter().map(row).collect()
}

#[test]
fn a_thread_is_exact_once_each_cpu_has_given_its_final_count() {
    let mut accounting = made_up(false, None, 50);
    feed(
        &mut accounting,
        &[(1, TRACKER, 101, FORK), (2, TRACKER, 101, Exit), (3, CPU_0, 101, Read(reading(7)))],
    );
    assert_eq!(rows(&accounting), ["100 root 50~", "101 root none~"]);
    feed(&mut accounting, &[(4, CPU_1, 101, Read(reading(3))), (5, 99, 101, Read(reading(20)))]);
    assert_eq!(rows(&accounting), ["100 root 40", "101 root 10"]);
}

#[test]
fn samples_are_added_up_in_order_of_time_whichever_ring_came_first() {
    let mut accounting = by_samples(12);
    let samples = [(2, CPU_0, 101, Sample { period: 4 }), (3, CPU_1, 101, Sample { period: 1 })];
    let rest =
        [(4, CPU_1, ROOT, Sample { period: 7 }), (1, TRACKER, 101, FORK), (5, TRACKER, 101, Exit)];
    feed(&mut accounting, &[&samples[..], &rest].concat());
    assert_eq!(rows(&accounting), ["100 root 7", "101 root 5"]);
    assert_eq!(accounting.lost_records(), 0, "no final count is due");
}

#[test]
fn a_reused_id_is_a_new_thread() {
    let mut accounting = by_samples(5);
    for (time, period) in [(10, 2), (20, 3)] {
        let sample = (time + 1, CPU_0, 101, Sample { period });
        feed(
            &mut accounting,
            &[(time, TRACKER, 101, FORK), sample, (time + 2, TRACKER, 101, Exit)],
        );
    }
    assert_eq!(rows(&accounting), ["100 root 0", "101 root 2", "101 root 3"]);
}

#[test]
fn lost_samples_make_counts_provisional_unless_the_sum_proves_them() {
    for (sum, expected) in [(9, ["100 root 0~", "101 root 4~"]), (4, ["100 root 0", "101 root 4"])]
    {
        let mut accounting = by_samples(sum);
        accounting.events.lost_fallback = 5;
        feed(&mut accounting, &[(1, TRACKER, 101, FORK), (2, CPU_0, 101, Sample { period: 4 })]);
        assert_eq!(rows(&accounting), expected);
        assert_eq!(accounting.lost_records(), 5);
    }
}

#[test]
fn a_clock_is_the_time_between_switches_and_the_root_has_the_rest() {
    let mut accounting = made_up(true, Some(FallbackSource::Switches), 1000);
    feed(
        &mut accounting,
        &[(1, TRACKER, 101, FORK), (10, CPU_0, 101, SwitchIn), (40, CPU_0, 101, SwitchOut)],
    );
    assert_eq!(rows(&accounting), ["100 root 970~", "101 root 30~"]);
    feed(&mut accounting, &[(100, CPU_1, 101, SwitchIn), (105, TRACKER, 101, Exit)]);
    assert_eq!(rows(&accounting), ["100 root 965", "101 root 35"]);
}

#[test]
fn a_thread_that_calls_exec_keeps_its_samples_under_the_id_of_the_process() {
    let mut accounting = by_samples(7);
    let exec = Comm { name: *b"true\0\0\0\0\0\0\0\0\0\0\0\0", exec: true };
    feed(
        &mut accounting,
        &[(1, TRACKER, 101, FORK), (2, CPU_0, 101, Sample { period: 1 }), (3, TRACKER, ROOT, Exit)],
    );
    feed(&mut accounting, &[(4, CPU_0, ROOT, Sample { period: 2 }), (5, TRACKER, ROOT, exec)]);
    feed(&mut accounting, &[(6, CPU_0, ROOT, Sample { period: 4 })]);
    assert_eq!(rows(&accounting), ["100 root 0", "100 true 7"]);
}

#[test]
fn a_reset_forgets_exited_threads_and_earlier_samples() {
    let mut accounting = by_samples(9);
    feed(
        &mut accounting,
        &[(1, TRACKER, 101, FORK), (2, TRACKER, 102, FORK), (4, TRACKER, 101, Exit)],
    );
    feed(&mut accounting, &[(5, CPU_0, 102, Sample { period: 9 })]);
    accounting.reset().unwrap();
    accounting.trees[0].sum.add(0, reading(2));
    feed(&mut accounting, &[(6, CPU_0, 102, Sample { period: 2 })]);
    assert_eq!(rows(&accounting), ["100 root 0", "102 root 2"]);
}

#[test]
fn an_event_that_no_record_tells_of_is_not_guessed() {
    let mut accounting = made_up(true, None, 50);
    feed(&mut accounting, &[(1, TRACKER, 101, FORK), (2, TRACKER, 101, Exit)]);
    assert_eq!(rows(&accounting), ["100 root 50~", "101 root none~"]);
}
