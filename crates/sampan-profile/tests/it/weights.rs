//! Waits and unequal periods: in ranges of time, and in each export.

use std::time::Duration;

use sampan_data::{ThreadState, Unsampled};
use sampan_profile::{Format, Profile, Query, Unit, Weight, WriteOptions};
use serde_json::Value;

use crate::example::{Example, MILLISECOND, report_with};

fn a_range_holds_the_part_of_a_wait_that_lies_within_it() {
    let mut example = Example::new();
    example.add("sleep", |sample, _| {
        (sample.state, sample.period) = (ThreadState::Sleeping, 1500 * MILLISECOND);
    });
    example.add("work", |_, _| {});
    let profile = example.finish();
    assert_eq!(profile.start_time(), 3500 * MILLISECOND);
    let within = |profile: &Profile, ranges: &[(u64, u64)]| {
        let ranges =
            ranges.iter().map(|it| Duration::from_millis(it.0)..Duration::from_millis(it.1));
        profile.filter(&ranges.fold(Query::new(), Query::time)).unwrap()
    };
    for (ranges, milliseconds) in [
        (&[(300, 900)][..], 600),
        (&[(1300, 1600)], 201),
        (&[(1500, 1600)], 1),
        (&[(0, 100), (50, 200), (1000, 1100)], 300),
        (&[(2000, 3000)], 0),
    ] {
        assert_eq!(
            within(&profile, ranges).total().period(),
            milliseconds * MILLISECOND,
            "{ranges:?}"
        );
    }
    let twice = within(&within(&profile, &[(300, 900)]), &[(800, 2000)]);
    assert_eq!(twice.total().period(), 100 * MILLISECOND);
}

fn a_snapshot_of_a_sleeping_thread_is_a_moment() {
    let mut example = Example::new();
    for state in [ThreadState::Running, ThreadState::Sleeping].repeat(2) {
        example.add("main", |sample, builder| {
            (sample.event, sample.state) = (builder.event("wall-clock", Unit::Nanoseconds), state);
            sample.period = 2 * MILLISECOND;
        });
    }
    let first_two = Query::new().time(..Duration::from_millis(2));
    assert_eq!(example.finish().filter(&first_two).unwrap().total().period(), 4 * MILLISECOND);
}

/// Time with short waits, unequal periods and unsampled parts, and beside it faults whose periods differ widely.
fn uneven() -> Profile {
    let mut example = Example::new();
    for round in 0..50 {
        example.add("hot", |sample, _| sample.period = 700_000 + round * 1000);
        example.add("cold", |sample, _| sample.period = 500_000);
        example.add("hot", |sample, _| {
            (sample.state, sample.period) = (ThreadState::Sleeping, 312_345)
        });
        example.add("cold", |sample, builder| {
            let mut unsampled = Unsampled::default();
            (unsampled.time, unsampled.period) = (sample.time, 500_000);
            builder.add_unsampled(sample.event, sample.thread, &unsampled);
        });
        for (stack, period) in [("hot", 1 + round * 100), ("cold", 3)] {
            example.add(stack, |sample, builder| {
                (sample.event, sample.period) = (builder.event("faults", Unit::Count), period);
            });
        }
    }
    example.finish()
}

/// For each sample or stack in a report, whether it is `hot`, and its weight.
fn weights(text: &str, format: Format) -> Vec<(bool, f64)> {
    let json = || serde_json::from_str::<Value>(text).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let index = |value: &Value| value.as_u64().unwrap() as usize;
    let number = |value: &Value| value.as_f64().unwrap();
    match format {
        Format::Folded => (text.lines().map(|line| line.rsplit_once(' ').unwrap()))
            .map(|(stack, weight)| (stack.ends_with("hot"), weight.parse().unwrap()))
            .collect(),
        Format::Csv => (text.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()))
            .map(|cells| (cells[0] == "hot", cells[2].parse().unwrap()))
            .collect(),
        Format::Svg => (text.lines().filter_map(|line| line.strip_prefix("<g><title>")))
            .filter(|line| {
                ["hot ", "cold ", "[unsampled] "].iter().any(|name| line.starts_with(name))
            })
            .map(|line| {
                (
                    line.starts_with("hot"),
                    line.split([',', '%']).nth(1).unwrap().trim().parse().unwrap(),
                )
            })
            .collect(),
        Format::Json => (list(&json()["functions"]).iter())
            .map(|row| (row["name"] == "hot", number(&row["self"]["share"])))
            .collect(),
        Format::Speedscope => {
            let (json, part) = (json(), json()["profiles"][0].clone());
            let is_hot =
                |stack: &Value| json["shared"]["frames"][index(&stack[0])]["name"] == "hot";
            list(&part["samples"])
                .iter()
                .map(is_hot)
                .zip(list(&part["weights"]).iter().map(number))
                .collect()
        }
        _ => {
            let thread = &json()["threads"][0];
            let is_hot = |stack: &Value| {
                let outer = &thread["stackTable"]["prefix"][index(stack)];
                let frame = &thread["stackTable"]["frame"]
                    [index(if outer.is_null() { stack } else { outer })];
                let function = &thread["frameTable"]["func"][index(frame)];
                thread["stringArray"][index(&thread["funcTable"]["name"][index(function)])] == "hot"
            };
            let samples = &thread["samples"];
            list(&samples["stack"])
                .iter()
                .map(is_hot)
                .zip(list(&samples["weight"]).iter().map(number))
                .collect()
        }
    }
}

fn every_format_gives_a_function_the_same_share() {
    use Format::{Csv, Firefox, Folded, Json, Speedscope, Svg};
    for (event, weight, known) in [
        ("cpu-clock", Weight::Period, 1_036_845.0 / 3_036_845.0),
        ("cpu-clock", Weight::Samples, 0.5),
        ("faults", Weight::Period, 2451.0 / 2454.0),
        ("faults", Weight::Samples, 0.5),
    ] {
        let profile = uneven().filter(&Query::new().event(event)).unwrap();
        let formats = [Folded, Csv, Svg, Json, Speedscope, Firefox];
        for format in formats.into_iter().take(if cfg!(feature = "export") { 6 } else { 4 }) {
            let weights = weights(
                &report_with(&profile, format, &WriteOptions::new().weight(weight)),
                format,
            );
            let hot: f64 = weights.iter().filter(|it| it.0).map(|it| it.1).sum();
            let share = hot / weights.iter().map(|it| it.1).sum::<f64>();
            assert!(
                (share - known).abs() < 0.001,
                "{format} gives {share} of {event} by {weight:?}"
            );
        }
    }
}

sampan_testkit::tests![
    a_snapshot_of_a_sleeping_thread_is_a_moment,
    a_range_holds_the_part_of_a_wait_that_lies_within_it,
    every_format_gives_a_function_the_same_share,
];
