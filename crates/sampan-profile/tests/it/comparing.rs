//! Comparisons of profiles whose true costs are known.

use sampan_profile::{CompareOptions, Comparison, Format, Profile, WriteOptions};

use crate::example::{Example, odd};

fn parse(folded: &str) -> Profile {
    Profile::from_folded(folded.replace(", ", "\n").as_bytes()).unwrap()
}

fn real_changes(comparison: &Comparison) -> String {
    let all =
        comparison.functions().map(|(f, change)| format!("{} {:?}", f.name(), change.verdict()));
    all.filter(|change| !change.ends_with("Noise")).collect::<Vec<_>>().join(", ")
}

fn compare(old: &str, new: &str, options: &CompareOptions) -> Comparison {
    Comparison::new(&parse(old), &parse(new), options).unwrap()
}

fn written(comparison: &Comparison, format: Format) -> String {
    let mut out = Vec::new();
    comparison.write(format, &WriteOptions::new(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn blames_the_function_that_changed_and_not_the_machine() {
    let three = "t;a 9000, t;b 9000, t;c 9000";
    for (old, new, expected) in [
        (three, "t;a 10800, t;b 9000, t;c 9000", "a Worse"),
        (three, "t;a 10800, t;b 10800, t;c 10800", ""),
        (three, "t;a 12960, t;b 10800, t;c 10800", "a Worse"),
        (three, "t;a 18000, t;b 18000, t;c 18000", "a Worse, b Worse, c Worse"),
        (three, "t;a 7200, t;b 7200, t;c 9000", ""),
        (three, "t;a 4000, t;b 4500, t;c 9000", "a Better, b Better"),
        (three, "t;a 9000, t;b 9000, t;d 3000", "c Better, d Worse"),
        ("t;a 90000, t;b 9000", "t;a 108000, t;b 9000", "a Worse"),
        ("t;a 9000", "t;a 10800", "a Worse"),
        ("t;a 20, t;b 20", "t;a 30, t;b 20", ""),
        ("t;a 20020020, t;b 20020020", "t;a 30030030, t;b 21021021", ""),
        ("t;a 900000, t;b 901", "t;a 900000, t;b 2701", ""),
    ] {
        assert_eq!(real_changes(&compare(old, new, &CompareOptions::new())), expected, "{new}");
    }
}

fn options_say_what_may_be_put_down_to_the_machine() {
    let (old, options) = ("t;m;a 9000, t;m;b 9000, t;c 9000", CompareOptions::new);
    let steady = compare(old, "t;m;a 10800, t;m;b 10800, t;c 10800", &options().drift(0.0));
    assert_eq!(real_changes(&steady), "a Worse, b Worse, c Worse");
    let longer = compare(old, "t;m;a 36000, t;m;b 27000, t;c 27000", &options().normalize(true));
    assert_eq!(real_changes(&longer), "a Worse");
    let total = compare(old, "t;m;a 18000, t;m;b 9000, t;c 9000", &options().by_total(true));
    assert_eq!(real_changes(&total), "a Worse, m Worse");
}

fn a_program_that_grew_in_many_small_functions_fails_the_gate() {
    let all = |weight| (0..500).map(|n| format!("t;f{n} {weight}\n")).collect::<String>();
    let comparison = compare(&all(4), &all(8), &CompareOptions::new());
    assert_eq!((real_changes(&comparison), comparison.fails_above(0.05)), (String::new(), true));
}

fn a_function_that_varies_between_runs_needs_a_larger_change() {
    let runs = |costs: [u32; 3]| costs.map(|a| parse(&format!("t;a {a}, t;b 9000, t;c 9000")));
    let judge = |old, new| {
        real_changes(&Comparison::of_runs(&runs(old), &runs(new), &CompareOptions::new()).unwrap())
    };
    assert_eq!(judge([4000; 3], [5000; 3]), "a Worse");
    assert_eq!(judge([2000, 4000, 6000], [3000, 5000, 7000]), "");
}

fn functions_match_across_builds() {
    let old = "before;f.isra.0 900, before;g::h0123456789abcdef 900, before;[libc.so]+0x10 900";
    let new =
        "after;f 600, after;f.cold 300, after;g::hfedcba9876543210 900, after;[libc.so]+0x20 900";
    let comparison = compare(old, new, &CompareOptions::new());
    let rows: Vec<_> =
        comparison.functions().map(|(f, change)| (f.name(), change.growth())).collect();
    assert_eq!(rows, [("[libc.so]", 0.0), ("f", 0.0), ("g", 0.0)]);
}

/// About 12,000 samples that fall at random on 12 functions, on a machine whose speed varies by a tenth.
fn noisy_run(seed: &mut u64, first_grows: f64) -> Profile {
    let mut random = || {
        *seed =
            seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (*seed >> 11) as f64 / (1_u64 << 53) as f64
    };
    let pace = 0.95 + random() * 0.1;
    let lines = (1..=12).map(|rank| {
        let growth = if rank == 1 { first_grows } else { 1.0 };
        let mean = 4000.0 / f64::from(rank) * pace * growth * (0.98 + random() * 0.04);
        let normal = (0..12).map(|_| random()).sum::<f64>() - 6.0;
        format!("t;f{rank} {:.0}\n", mean + normal * mean.sqrt())
    });
    parse(&lines.collect::<String>())
}

fn sampling_noise_rarely_counts_and_rarely_hides_a_fifth() {
    let mut seed = 1;
    let mut count = |growth, expected: &str| {
        let mut pair = || [1.0, growth].map(|growth| noisy_run(&mut seed, growth));
        let judged = (0..200).map(|_| pair()).map(|[old, new]| {
            real_changes(&Comparison::new(&old, &new, &CompareOptions::new()).unwrap())
        });
        judged.filter(|changes| changes == expected).count()
    };
    let (quiet, flagged) = (count(1.0, ""), count(1.2, "f1 Worse"));
    assert!(quiet >= 196 && flagged >= 180, "{quiet} quiet, {flagged} flagged");
}

fn the_table_and_the_graph_show_the_change() {
    let [old, new] = [400, 600].map(|lex| {
        Example::of(&[("main;parse;lex", lex), ("main;run", 500), ("main;sys_write", 300)]).finish()
    });
    let comparison = Comparison::new(&old, &new, &CompareOptions::new()).unwrap();
    let text = written(&comparison, Format::Text);
    let row: Vec<_> =
        text.lines().find(|line| line.ends_with("lex")).unwrap().split_whitespace().collect();
    assert_eq!(
        [&row[..5], &row[6..]].concat(),
        ["400", "ms", "600", "ms", "+50.0%", "slower", "lex"]
    );
    assert!(written(&comparison, Format::Csv).contains("\nlex,app,400000000,600000000,0.5,"));
    let svg = written(&comparison, Format::Svg);
    for (name, color) in [("lex", 1), ("parse", 2), ("main", 2), ("run", 0)] {
        let frame =
            svg.lines().find(|line| line.starts_with(&format!("<g><title>{name} "))).unwrap();
        assert!(frame.contains(&format!("class=\"c{color}\"")), "{frame}");
    }
}

fn odd_names_stay_text_and_different_events_are_refused() {
    let comparison = Comparison::new(&odd(), &odd(), &CompareOptions::new()).unwrap();
    for &format in Comparison::FORMATS {
        let text = written(&comparison, format);
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{format}");
        let is_markup = matches!(format, Format::Svg | Format::Json);
        assert!(text.contains("alert(1)") && !(is_markup && text.contains("<script>alert")));
    }
    assert!(written(&comparison, Format::Csv).contains("\n'=1+1,"));
    let error = Comparison::new(&odd(), &parse("t;a 1"), &CompareOptions::new()).unwrap_err();
    assert!(error.to_string().ends_with("one of \"weight\"; record both alike"), "{error}");
}

sampan_testkit::tests![
    blames_the_function_that_changed_and_not_the_machine,
    options_say_what_may_be_put_down_to_the_machine,
    a_program_that_grew_in_many_small_functions_fails_the_gate,
    a_function_that_varies_between_runs_needs_a_larger_change,
    functions_match_across_builds,
    sampling_noise_rarely_counts_and_rarely_hides_a_fifth,
    the_table_and_the_graph_show_the_change,
    odd_names_stay_text_and_different_events_are_refused,
];
