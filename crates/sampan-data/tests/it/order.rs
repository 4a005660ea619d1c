//! Time ordering.

use std::iter::from_fn;

use proptest::prelude::*;
use sampan_data::*;

use crate::fixtures::*;

fn the_queue_acts_as_a_stable_sort() {
    check(300, prop::collection::vec((0..20u64, prop::bool::weighted(0.3)), 0..200), |steps| {
        let (mut queue, mut model) = (TimeQueue::new(), Vec::new());
        for (index, (time, pop)) in steps.into_iter().enumerate() {
            if pop {
                model.sort_unstable();
                let due = model.first().is_some_and(|&(first, _)| first <= time);
                assert_eq!(queue.pop(time), due.then(|| model.remove(0).1));
            } else {
                queue.push(time, index);
                model.push((time, index));
            }
            assert_eq!(queue.len(), model.len());
        }
    });
}

/// Rings are emptied in turn while the others go on filling, as perf does it.
fn rounds_give_time_order_and_hold_only_two_rounds() {
    check(200, prop::collection::vec((0..4usize, prop::bool::weighted(0.3)), 0..400), |steps| {
        let (mut rings, mut visits) = ([const { Vec::new() }; 4], 0);
        let (mut sorter, mut sorted) = (Sorter::new(), Vec::new());
        let (mut pushed, mut pushed_last_round) = (0, 0);
        for (time, &(ring, visit)) in steps.iter().enumerate() {
            rings[ring].push(Record::from(sample(time as u64)));
            if visit {
                pushed += rings[visits % 4].len();
                rings[visits % 4].drain(..).for_each(|record| sorter.push(record));
                visits += 1;
                if visits % 4 == 0 {
                    sorter.push(Record::FinishedRound);
                    sorted.extend(from_fn(|| sorter.pop()));
                    assert!(sorted.len() >= std::mem::replace(&mut pushed_last_round, pushed));
                }
            }
        }
        rings.into_iter().flatten().for_each(|record| sorter.push(record));
        sorter.finish();
        sorted.extend(from_fn(|| sorter.pop()));
        assert_eq!(sorted, samples(0..steps.len() as u64));
    });
}

fn without_rounds_memory_stays_bounded() {
    let (mut sorter, mut sorted) =
        (Sorter::with_memory_limit(100 * size_of::<Record>()), Vec::new());
    for time in 0..1000 {
        sorter.push(sample(time ^ 7).into());
        sorted.extend(from_fn(|| sorter.pop()));
    }
    assert!(sorted.len() >= 900);
    assert_eq!(sorted, samples(0..sorted.len() as u64));
}

fn a_mapping_without_a_time_keeps_its_place() {
    let records = [sample(5).into(), Mmap::new(PID, 0, 1, 0, "/a").into(), sample(4).into()];
    let (mut sorter, mut sorted) = (Sorter::new(), Vec::new());
    for record in records.clone() {
        sorter.push(record);
        sorted.extend(from_fn(|| sorter.pop()));
    }
    assert_eq!(sorted, records);
}

fn a_writer_of_ordered_records_ends_rounds_by_itself() {
    let mut options = options(false);
    options.in_time_order = true;
    let (records, _) = read(&write(&[clock()], &options, &samples(0..20_000)));
    let rounds = records.split(|record| *record == Record::FinishedRound);
    assert!(rounds.map(<[_]>::len).all(|len| len < 5000));
    assert_eq!(only_samples(records).len(), 20_000);
}

sampan_testkit::tests![
    a_writer_of_ordered_records_ends_rounds_by_itself,
    the_queue_acts_as_a_stable_sort,
    rounds_give_time_order_and_hold_only_two_rounds,
    without_rounds_memory_stays_bounded,
    a_mapping_without_a_time_keeps_its_place,
];
