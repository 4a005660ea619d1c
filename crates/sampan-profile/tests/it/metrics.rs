//! Formulas over the events of each function.

use sampan_data::{EventTime, Pid, Tid};
use sampan_profile::{
    CompareOptions, Comparison, Formula, FrameName, Gate, GroupBy, HybridEvents, MetricTable,
    ModuleKind, NewSample, Operand, Profile, ProfileBuilder, StackId, Unit,
};

use crate::core_types::{event, profile};

/// `instructions / cycles` in each function, by name.
fn ratios(profile: &Profile) -> Vec<(String, Option<f64>)> {
    let operands = ["instructions", "cycles"].map(|name| Operand::find(profile, name).unwrap());
    let formula = Formula::new("ipc", operands.into(), |values| {
        Some(values[0] / values[1]).filter(|ratio| ratio.is_finite())
    });
    let table = MetricTable::new(profile, &[formula], GroupBy::Function);
    let groups = profile.groups(GroupBy::Function).into_iter();
    let mut rows: Vec<_> =
        groups.map(|it| (it.name().into(), table.values(&it, false)[0])).collect();
    rows.sort_by(|a: &(String, _), b| a.0.cmp(&b.0));
    rows
}

/// The ratio of a function with these periods of cycles and instructions, beside a large one whose ratio is 1.
fn ratio(cycles: &[u64], instructions: &[u64]) -> Option<f64> {
    let (events, large) = ([event("cycles", 0, 0), event("instructions", 0, 1)], &[1000; 5000][..]);
    let costs = [(0, "f", cycles), (1, "f", instructions), (0, "z", large), (1, "z", large)];
    ratios(&profile(
        &events,
        &[],
        &costs.map(|(event, name, periods)| (event, None, name, periods)),
    ))[0]
        .1
}

fn a_ratio_needs_about_fifty_samples_of_each_event() {
    assert_eq!(ratio(&[1000; 60], &[1000; 60]), Some(1.0));
    assert_eq!(ratio(&[1000; 45], &[1000; 45]), None);
    assert_eq!(ratio(&[1000; 10], &[1000; 400]), None);
    assert_eq!(ratio(&[1000; 100], &[1000; 10]), None);
}

fn a_ratio_is_zero_only_where_many_samples_show_that() {
    assert_eq!(ratio(&[1000; 100], &[]), Some(0.0));
    assert_eq!(ratio(&[1000; 30], &[]), None);
}

fn the_first_samples_of_frequency_mode_do_not_make_up_the_number() {
    let periods = [&[1; 500][..], &[1000; 5]].concat();
    assert_eq!(ratio(&periods, &periods), None);
}

fn an_event_of_one_core_type_is_set_against_that_type_alone() {
    let events = [
        event("cpu_core/cycles/", 0, 4 << 32),
        event("cpu_atom/cycles/", 0, 9 << 32),
        event("cpu_core/instructions/", 0, 4 << 32 | 1),
    ];
    let costs = [
        (0, None, "f", &[10_u64; 100][..]),
        (1, None, "f", &[10; 700]),
        (2, None, "f", &[10; 200]),
    ];
    assert_eq!(ratios(&profile(&events, &[], &costs)), [("f".into(), Some(2.0))]);
}

/// `big` and `small` each run on their core type for a second, at two instructions a cycle. The four events have a
/// counter for these percentages of the time.
fn multiplexed(percentages: [u64; 4]) -> Profile {
    let events = [("cycles", 0), ("instructions", 1)].map(|(name, config)| {
        [("cpu_core", 4_u64), ("cpu_atom", 9)]
            .map(|(pmu, number)| event(&format!("{pmu}/{name}/"), 0, number << 32 | config))
    });
    let (events, mut builder) = (events.as_flattened(), ProfileBuilder::new());
    builder.set_hybrid_events(HybridEvents::new(events, &[]));
    let thread = builder.thread(Pid::new(7), Tid::new(7), "app", "app");
    let module = builder.module("/bin/app", None, ModuleKind::User);
    let mut times = Vec::new();
    for (index, (event, percent)) in (0..).zip(events.iter().zip(percentages)) {
        let id = builder.distinct_event(&event.name, Unit::Count);
        let (location, _) = builder.location(module, index % 2);
        builder.name_location(
            location,
            None,
            [FrameName::new(["big", "small"][index as usize % 2])],
        );
        let stack = builder.push(StackId::EMPTY, location);
        (0..20 * percent)
            .for_each(|_| builder.add(NewSample::new(id, thread, stack, 1000 + index / 2 * 1000)));
        times.push((id, EventTime::new(1_000_000_000, percent * 10_000_000)));
    }
    builder.set_event_times(times);
    builder.finish()
}

fn multiplexing_does_not_distort_a_ratio_on_either_core_type() {
    let known = |ratio| vec![("big".to_owned(), ratio), ("small".to_owned(), ratio)];
    assert_eq!(ratios(&multiplexed([100, 50, 25, 100])), known(Some(2.0)));
    assert_eq!(ratios(&multiplexed([100, 100, 100, 0])), known(None));
}

fn a_ratio_is_unknown_if_one_event_missed_many_overflows() {
    let ratio = |counts: [u64; 2]| {
        let mut builder = ProfileBuilder::new();
        let thread = builder.thread(Pid::new(7), Tid::new(7), "app", "app");
        let module = builder.module("/bin/app", None, ModuleKind::User);
        let (location, _) = builder.location(module, 0);
        builder.name_location(location, None, [FrameName::new("f")]);
        let stack = builder.push(StackId::EMPTY, location);
        let events = ["cycles", "instructions"].map(|name| builder.event(name, Unit::Count));
        for event in events {
            (0..100).for_each(|_| builder.add(NewSample::new(event, thread, stack, 10)));
        }
        let times = counts.map(|count| EventTime::new(5, 5).with_count(count));
        builder.set_event_times(events.into_iter().zip(times));
        ratios(&builder.finish())[0].1
    };
    assert_eq!(ratio([1000, 1100]), Some(1.0));
    assert_eq!(ratio([2000, 2000]), Some(1.0));
    assert_eq!(ratio([1000, 2300]), None);
}

fn multiplexing_does_not_distort_a_comparison() {
    let (whole, halved) = (multiplexed([100; 4]), multiplexed([50, 25, 100, 100]));
    let comparison = Comparison::new(&halved, &whole, &CompareOptions::new()).unwrap();
    assert_eq!((comparison.gate(0.1), comparison.total().growth()), (Gate::Pass, 0.0));
}

sampan_testkit::tests![
    a_ratio_is_unknown_if_one_event_missed_many_overflows,
    a_ratio_needs_about_fifty_samples_of_each_event,
    a_ratio_is_zero_only_where_many_samples_show_that,
    the_first_samples_of_frequency_mode_do_not_make_up_the_number,
    an_event_of_one_core_type_is_set_against_that_type_alone,
    multiplexing_does_not_distort_a_ratio_on_either_core_type,
    multiplexing_does_not_distort_a_comparison,
];
