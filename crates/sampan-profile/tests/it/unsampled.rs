//! CPU time that no sample stands for: when it shows, and what it stays out of.

use std::time::Duration;

use sampan_data::{Pid, Tid, Unsampled};
use sampan_profile::{
    Digest, Format, FrameName, ModuleKind, NewSample, Profile, ProfileBuilder, Query, StackId,
    Unit, WriteOptions,
};

const MS: u64 = 1_000_000;

/// `samples` milliseconds in `work`, and as many of a second thread without samples, a fifth of them in the kernel.
fn profile(samples: u64, unsampled: u64) -> Profile {
    let mut builder = ProfileBuilder::with_sample_table();
    let event = builder.event("cpu-clock", Unit::Nanoseconds);
    let [long, short] = [(1, "long"), (2, "short")]
        .map(|(tid, name)| builder.thread(Pid::new(1), Tid::new(tid), name, "app"));
    let module = builder.module("/bin/app", None, ModuleKind::User);
    let (location, _) = builder.location(module, 0);
    builder.name_location(location, None, [FrameName::new("work")]);
    let stack = builder.push(StackId::EMPTY, location);
    let mut missed = Unsampled::new(Pid::new(1), Tid::new(2), unsampled * MS);
    (missed.between, missed.in_kernel) = ([MS, 101 * MS], unsampled * MS / 5);
    missed.cpu = Some(1.into());
    builder.add_unsampled(event, short, &missed);
    for time in (1..=samples).map(|index| index * MS) {
        builder.add(NewSample { time, ..NewSample::new(event, long, stack, MS) });
    }
    builder.facts_mut().cpu_time = Some(Duration::from_millis(samples + unsampled));
    builder.finish()
}

fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    profile.write(Format::Folded, &WriteOptions::new(), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn it_has_rows_once_it_passes_five_percent_and_five_milliseconds() {
    assert_eq!(folded(&profile(950, 50)), "long;work 950000000\n");
    assert_eq!(folded(&profile(1, 4)), "long;work 1000000\n");
    assert_eq!(
        folded(&profile(945, 55)),
        "long;work 945000000\nshort;[unsampled] 44000000\nshort;[unsampled];[kernel, not sampled] 11000000\n"
    );
}

fn it_is_in_the_total_and_is_no_sample() {
    let profile = profile(30, 70);
    let event = profile.event().unwrap();
    assert_eq!((profile.total().samples(), profile.total().period()), (30, 100 * MS));
    assert_eq!((event.total().period(), event.unsampled_period()), (30 * MS, 70 * MS));
    assert_eq!(profile.coverage(), Some(0.3));
    let times: Vec<_> = profile.samples().unwrap().map(|sample| sample.time() / MS).collect();
    assert_eq!(times, (1..=30).collect::<Vec<_>>());
    assert_eq!(profile.sample(1).map(|sample| sample.time()), Some(2 * MS));
    assert!(profile.sample(30).is_none());
}

fn a_filter_gets_its_part_even_of_time_that_had_no_row() {
    let unsampled = |profile: Profile, query| {
        profile.filter(&query).unwrap().event().unwrap().unsampled_period()
    };
    let first_half = || Query::new().time(..Duration::from_millis(50));
    assert_eq!(unsampled(profile(30, 100), first_half()), 50 * MS);
    assert_eq!(unsampled(profile(3000, 100), first_half()), 50 * MS);
    assert_eq!(unsampled(profile(3000, 100), Query::new().thread_named("short")), 100 * MS);
    assert_eq!(unsampled(profile(3000, 100), Query::new().cpu(1)), 100 * MS);
    assert_eq!(unsampled(profile(3000, 100), Query::new().process(1)), 0);
}

fn parts_are_judged_together() {
    for (parts, expected) in [([(96, 4), (90, 10)], 14 * MS), ([(990, 10), (90, 10)], 0)] {
        let (mut merged, mut digest, mut table) = (Profile::default(), Digest::new(), Vec::new());
        for part in parts.map(|(samples, unsampled)| profile(samples, unsampled)) {
            merged.merge(&part);
            digest.add(&part);
        }
        assert_eq!(merged.event().unwrap().unsampled_period(), expected);
        digest.write(&WriteOptions::new(), &mut table).unwrap();
        let table = String::from_utf8(table).unwrap();
        assert_eq!(table.contains("[unsampled]"), expected > 0, "{table}");
        assert_eq!(table.contains(" 7.00% "), expected > 0, "{table}");
    }
}

fn coverage_shows_samples_that_outweigh_the_cpu_time() {
    let mut builder = ProfileBuilder::new();
    let event = builder.event("cycles", Unit::Count);
    let thread = builder.thread(Pid::new(1), Tid::new(1), "app", "app");
    for period in [100, 2900] {
        builder.add(NewSample::new(event, thread, StackId::EMPTY, period));
    }
    let facts = builder.facts_mut();
    (facts.cpu_time, facts.cycles) = (Some(Duration::from_secs(1)), Some(2000));
    assert_eq!(builder.finish().coverage(), Some(1.5));
}

sampan_testkit::tests![
    it_has_rows_once_it_passes_five_percent_and_five_milliseconds,
    it_is_in_the_total_and_is_no_sample,
    a_filter_gets_its_part_even_of_time_that_had_no_row,
    parts_are_judged_together,
    coverage_shows_samples_that_outweigh_the_cpu_time,
];
