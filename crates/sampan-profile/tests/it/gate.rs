//! The gate of `diff`, on runs whose true change is known.

use sampan_data::Unsampled;
use sampan_profile::Gate::{Fail, Pass, Undecided};
use sampan_profile::{CompareOptions, Comparison, Gate, Profile};

use crate::example::{Example, MILLISECOND};

/// Functions of one size: how many, and the samples of each.
type Shape<'a> = &'a [(u32, f64)];

fn run(shape: Shape, mut noise: impl FnMut(f64) -> f64) -> Profile {
    let mut text = String::new();
    for (kind, &(count, cost)) in shape.iter().enumerate() {
        for index in 0..count {
            text += &format!("t;f{kind}_{index} {:.0}\n", noise(cost).max(0.0));
        }
    }
    Profile::from_folded(text.as_bytes()).unwrap()
}

/// A run for each of the machine's paces.
fn runs(shape: Shape, paces: &[f64]) -> Vec<Profile> {
    paces.iter().map(|pace| run(shape, |cost| cost * pace)).collect()
}

fn gate(old: &[Profile], new: &[Profile]) -> Gate {
    Comparison::of_runs(old, new, &CompareOptions::new()).unwrap().gate(0.05)
}

struct Random(u64);

impl Random {
    fn normal(&mut self) -> f64 {
        let uniform = |_| {
            self.0 = self
                .0
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (self.0 >> 11) as f64 / (1_u64 << 53) as f64
        };
        (0..12).map(uniform).sum::<f64>() - 6.0
    }

    /// Five runs. `scatter` is that of a whole run, of each function by itself, and whether sampling adds its own.
    fn five(&mut self, shape: Shape, growth: f64, scatter: [f64; 3]) -> Vec<Profile> {
        let one = |_| {
            let pace = growth * (1.0 + scatter[0] * self.normal());
            run(shape, |cost| {
                let own = cost * pace * (1.0 + scatter[1] * self.normal());
                own + scatter[2] * own.sqrt() * self.normal()
            })
        };
        (0..5).map(one).collect()
    }
}

fn five_runs_a_side_with_three_percent_scatter_tell_fifteen_percent_from_none() {
    // `SAMPAN_GATE_SETS` asks for more, to measure the rates.
    let sets = std::env::var("SAMPAN_GATE_SETS").map_or(100, |sets| sets.parse().unwrap());
    let mut random = Random(1);
    for (shape, scatter) in [
        (&[(1, 1e9 + 7.0)][..], [0.03, 0.0, 0.0]),
        (&[(4, 100.0)], [0.03, 0.0, 0.0]),
        (&[(8, 1e8 + 7.0)], [0.0, 0.03, 0.0]),
        (&[(1, 9000.0), (3, 3000.0), (10, 300.0)], [0.03, 0.03, 0.0]),
        (&[(5, 1000.0), (60, 30.0)], [0.03, 0.0, 1.0]),
    ] {
        let mut count = |growth, expected| {
            let set = |_: &u32| {
                gate(&random.five(shape, 1.0, scatter), &random.five(shape, growth, scatter))
                    == expected
            };
            (0..sets).filter(set).count() as f64 / f64::from(sets)
        };
        let (passed, failed) = (count(1.0, Pass), count(1.15, Fail));
        println!(
            "{shape:?} {scatter:?}: {passed} of the unchanged pass, {failed} of the slower fail"
        );
        assert!(passed >= 0.95 && failed >= 0.95);
    }
}

fn a_total_that_rose_past_the_limit_never_passes_however_the_runs_scatter() {
    let (mut random, shape) = (Random(2), [(3, 300.0), (20, 5.0)]);
    let mut risen = 0;
    for set in 0..200 {
        let [old, new] = [1.0, 1.06].map(|growth| random.five(&shape, growth, [0.1, 0.05, 1.0]));
        let (old, new) = (&old[set % 5..], &new[set / 5 % 5..]);
        let comparison = Comparison::of_runs(old, new, &CompareOptions::new()).unwrap();
        if comparison.total().growth() > 0.05 {
            risen += 1;
            assert_ne!(comparison.gate(0.05), Pass);
        }
    }
    assert!(risen > 50);
}

const ONE: &[f64] = &[1.0];
const FIVE: &[f64] = &[0.98, 1.01, 1.0, 1.02, 0.99];

fn one_pair_tells_only_what_its_functions_show_and_several_runs_tell_the_rest() {
    let old = [(5, 2000.0), (200, 10.0), (1, 8000.0)];
    for (what, new, by_pair, by_five) in [
        ("nothing", &old[..], Pass, Pass),
        ("all by 3%", &[(5, 2060.0), (200, 10.0), (1, 8240.0)], Pass, Pass),
        ("all faster", &[(5, 1600.0), (200, 8.0), (1, 6400.0)], Pass, Pass),
        ("all by 20%", &[(5, 2400.0), (200, 12.0), (1, 9600.0)], Undecided, Fail),
        ("all double", &[(5, 4000.0), (200, 20.0), (1, 16000.0)], Fail, Fail),
        ("the small by 40%", &[(5, 2000.0), (200, 14.0), (1, 8000.0)], Fail, Fail),
        ("the small, behind a gain", &[(5, 2000.0), (200, 20.0), (1, 4000.0)], Fail, Fail),
        ("most, behind a gain", &[(5, 2400.0), (200, 12.0), (1, 4000.0)], Undecided, Fail),
        ("one by 8%", &[(5, 2000.0), (200, 10.0), (1, 8640.0)], Pass, Fail),
        ("a new one", &[(5, 2000.0), (200, 10.0), (1, 8000.0), (1, 300.0)], Fail, Fail),
    ] {
        let found = [ONE, FIVE].map(|paces| gate(&runs(&old, paces), &runs(new, paces)));
        assert_eq!(found, [by_pair, by_five], "{what}");
    }
}

fn one_run_is_judged_by_how_the_other_sides_runs_differ() {
    let shape = [(4, 3000.0)];
    let judge = |old: &[f64], new: &[f64]| gate(&runs(&shape, old), &runs(&shape, new));
    assert_eq!([1.02, 1.06, 1.15].map(|pace| judge(FIVE, &[pace])), [Pass, Undecided, Fail]);
    assert_eq!([0.98, 0.94, 0.85].map(|pace| judge(&[pace], FIVE)), [Pass, Undecided, Fail]);
    // One disturbed run does not hide that every new run is slower than every old one.
    assert_eq!(judge(FIVE, &[1.15, 1.16, 1.14, 1.9, 1.15]), Fail);
}

fn recordings_that_could_hide_a_regression_do_not_pass() {
    let (few, enough, wild) = ([(2, 3.0)], [(4, 3000.0)], [0.7, 1.0, 1.3]);
    assert_eq!(gate(&runs(&few, ONE), &runs(&few, ONE)), Undecided);
    assert_eq!(gate(&runs(&enough, &wild), &runs(&enough, &wild)), Undecided);
    // With this few samples the one may have grown while the other shrank, or neither.
    let [before, after] =
        [[50.0, 50.0], [62.0, 38.0]].map(|costs| runs(&costs.map(|it| (1, it)), ONE));
    assert_eq!(gate(&before, &after), Undecided);

    let with = |lost, finished| {
        let mut example = Example::of(&[("a", 500), ("b", 500)]);
        let facts = example.builder.facts_mut();
        (facts.lost, facts.finished) = (lost, finished);
        [example.finish()]
    };
    let found =
        [(10, true), (100, true), (0, false)].map(|it| gate(&with(0, true), &with(it.0, it.1)));
    assert_eq!(found, [Pass, Undecided, Undecided]);
}

fn time_without_samples_counts_in_the_total_and_is_no_change_where_it_first_shows() {
    let with = |milliseconds: u64| {
        let mut example = Example::of(&[("a", 500), ("b", 500)]);
        let mut unsampled = Unsampled::default();
        example.add("a", |sample, builder| {
            (unsampled.time, unsampled.period) = (sample.time, milliseconds * MILLISECOND);
            builder.add_unsampled(sample.event, sample.thread, &unsampled);
        });
        [example.finish()]
    };
    assert_eq!([with(50), with(55)].map(|[run]| run.functions().len()), [2, 3]);
    assert_eq!([55, 400].map(|more| gate(&with(50), &with(more))), [Pass, Fail]);
}

sampan_testkit::tests![
    time_without_samples_counts_in_the_total_and_is_no_change_where_it_first_shows,
    five_runs_a_side_with_three_percent_scatter_tell_fifteen_percent_from_none,
    a_total_that_rose_past_the_limit_never_passes_however_the_runs_scatter,
    one_pair_tells_only_what_its_functions_show_and_several_runs_tell_the_rest,
    one_run_is_judged_by_how_the_other_sides_runs_differ,
    recordings_that_could_hide_a_regression_do_not_pass,
];
