//! The text formats, JSON and the flame graph as a picture.

use std::fs;
use std::process::Command;
use std::time::Duration;

use sampan_data::{Pid, StackQuality, ThreadState, Tid, Truncation};
use sampan_profile::{Format, GroupBy, Profile, WriteOptions};
use sampan_testkit::{scratch, succeed, tool};
use serde_json::{Value, json};

use crate::example::{Example, bytes, folded, odd, report, report_with, typical};

fn formats() -> impl Iterator<Item = Format> {
    let exports = [Format::Pprof, Format::Firefox, Format::Speedscope];
    Format::ALL
        .iter()
        .copied()
        .filter(move |format| cfg!(feature = "export") || !exports.contains(format))
}

fn troubled() -> Profile {
    let mut example = Example::of(&[("main;run+step", 5), ("main;sys_read", 2)]);
    example.add("lost", |sample, _| sample.quality = StackQuality::Truncated(Truncation::NoBinary));
    example.builder.warn(sampan_data::Warning::new(Default::default(), "kernel frames are hidden"));
    let facts = example.builder.facts_mut();
    (facts.lost, facts.mmaps, facts.finished) = (2, 4, false);
    (facts.cpu_time, facts.duration) =
        (Some(Duration::from_millis(10)), Some(Duration::from_secs(1)));
    example.finish()
}

fn text_tells_how_good_the_profile_is() {
    let expected = "\
Samples:  8 samples of cpu-clock (8.00 ms) in 1.00 s, 2 lost
Stacks:   87.5% complete, 0% inferred, 12.5% truncated (binary not found)
Coverage: 80.0% of 10.0 ms of CPU time
Warning:  the recording is unfinished: its recorder was stopped, or the file was cut short
Warning:  kernel frames are hidden

   Self    Total  Samples  Module             Function
 62.50%   62.50%        5  app                step
 25.00%   25.00%        2  [kernel.kallsyms]  sys_read
and 3 more
";
    assert_eq!(report_with(&troubled(), Format::Text, &WriteOptions::new().limit(2)), expected);
}

fn folded_stacks_follow_the_convention() {
    let expected =
        "app;[truncated];lost 1000000\napp;main;run;step 5000000\napp;main;sys_read_[k] 2000000\n";
    assert_eq!(report(&troubled(), Format::Folded), expected);

    let mut example = Example::new();
    example.add("a\nb", |sample, builder| {
        sample.thread = builder.thread(Pid::new(1), Tid::new(1), b"x;y\xff", "")
    });
    assert_eq!(folded(&example.finish()), "x:y\\xff;a\\nb 1\n");
}

fn info_has_the_promised_keys() {
    let info: Value = serde_json::from_str(&report(&troubled(), Format::InfoJson)).unwrap();
    let expected = json!({
        "samples": 8, "period_sum": 8_000_000, "mmaps": 4, "comms": 0, "branch_entries": 0, "lost": 2,
        "finished": false, "stacks": {"complete": 7, "inferred": 0, "truncated": 1},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&info[key], value, "{key}");
    }
    assert_eq!(
        (&info["events"][0]["name"], &info["events"][0]["samples"]),
        (&json!("cpu-clock"), &json!(8))
    );
}

fn json_has_functions_and_stacks() {
    let json: Value = serde_json::from_str(&report(&typical().finish(), Format::Json)).unwrap();
    assert_eq!(json["functions"][0]["name"], "step");
    assert_eq!(
        json["functions"][0]["self"],
        json!({"samples": 4, "period": 4_000_000, "share": 0.4})
    );
    let frames = json["call_stacks"][2]["frames"].as_array().unwrap().iter();
    let names: Vec<_> =
        frames.map(|index| &json["frames"][index.as_u64().unwrap() as usize]["function"]).collect();
    assert_eq!(names, ["step", "run", "main"]);
}

fn the_whole_machine_has_one_root_and_then_processes() {
    let mut example = typical();
    example.add("main", |sample, builder| {
        sample.thread = builder.thread(Pid::new(9), Tid::new(9), "sleep", "sleep 1");
        (sample.state, sample.period) = (ThreadState::Sleeping, 40_000_000);
    });
    example.builder.facts_mut().whole_machine = true;
    let expected = "  Total     Self  Call tree
100.00%    0.00%  [Everything]
 80.00%    0.00%  ├ sleep 1
 80.00%    0.00%  │ main
 80.00%   80.00%  │ [sleeping]
 20.00%    0.00%  └ /bin/app --fast
 20.00%    0.00%    main
 14.00%    0.00%    ├ run
  8.00%    8.00%    │ ├ step (inlined)
  6.00%    6.00%    │ └ sys_write (kernel)
  6.00%    2.00%    └ parse
  4.00%    0.00%      parse
  4.00%    4.00%      lex
";
    let tree = report(&example.finish(), Format::Tree);
    assert_eq!(tree.split_once("\n\n").unwrap().1, expected);
    assert!(tree.contains("10.0 ms running, 0 ns waiting for a CPU, 40.0 ms sleeping"), "{tree}");
}

fn callers_stand_above_and_callees_below() {
    let expected = "  Total     Self
 70.00%    0.00%    from main (app)
 70.00%    0.00%  run (app)
 40.00%   40.00%    calls step (app)
 30.00%   30.00%    calls sys_write ([kernel.kallsyms])
";
    let callers =
        report_with(&typical().finish(), Format::Callers, &WriteOptions::new().function("run"));
    assert_eq!(callers.split_once("\n\n").unwrap().1, expected);
}

fn csv_quotes_cells_and_disarms_formulas() {
    let expected = r#"function,module,self_percent,total_percent,self_samples,total_samples,self_period,total_period
'=1+1,app,75.0000,75.0000,3,3,3000000,3000000
"f(a, ""b"")",app,25.0000,25.0000,1,1,1000000,1000000
"#;
    assert_eq!(
        report(&Example::of(&[("=1+1", 3), (r#"f(a, "b")"#, 1)]).finish(), Format::Csv),
        expected
    );
}

/// Checks a report with a real parser, where its format has one.
fn assert_well_formed(format: Format, text: &str) {
    match format {
        Format::Json | Format::InfoJson | Format::Firefox | Format::Speedscope => {
            assert!(serde_json::from_str::<Value>(text).unwrap().is_object());
        }
        Format::Svg => {
            let file = scratch().join("graph.svg");
            fs::write(&file, text).unwrap();
            succeed(
                Command::new(tool("rsvg-convert"))
                    .args(["-h", "200", "-o"])
                    .arg(file.with_extension("png"))
                    .arg(file),
            );
        }
        _ => {}
    }
}

fn odd_names_stay_text_in_every_format() {
    let profile = odd();
    let tables = [Format::Text, Format::Csv, Format::Json]
        .into_iter()
        .flat_map(|f| GroupBy::ALL.iter().map(move |&by| (f, by)));
    for (format, by) in
        formats().filter(|format| !format.is_binary()).map(|f| (f, GroupBy::Function)).chain(tables)
    {
        let text = report_with(&profile, format, &WriteOptions::new().group_by(by));
        let is_unsafe = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
        assert!(
            !text.contains(is_unsafe) && !text.contains("two\nlines"),
            "{format} by {by}: {text:?}"
        );
        assert_well_formed(format, &text);
    }
    let json = report(&profile, Format::Json);
    assert!(
        !json.contains("</script>") && !report(&profile, Format::Svg).contains("<script>alert")
    );
    let json: Value = serde_json::from_str(&json).unwrap();
    assert!(
        json["functions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row["name"] == "\x1b[31mred\x07\x7f")
    );
}

fn empty_deep_and_huge_profiles_are_written_in_every_format() {
    let deep = Example::of(&[(&["f"; 50_000].join(";"), 1)]).finish();
    let mut huge = Example::new();
    for name in ["a", "b", "a"] {
        huge.add(name, |sample, _| (sample.period, sample.time) = (u64::MAX, u64::MAX));
    }
    for profile in [Profile::default(), deep, huge.finish()] {
        for format in formats() {
            assert_well_formed(
                format,
                &String::from_utf8_lossy(&bytes(&profile, format, &WriteOptions::new())),
            );
        }
    }
    assert_eq!(report(&Profile::default(), Format::Text), "Samples:  0 samples, 0 lost\n");
    assert!(report(&Profile::default(), Format::Svg).contains("There are no samples."));
}

fn a_files_extension_implies_its_format() {
    for (name, format) in [
        ("a.SVG", Some(Format::Svg)),
        ("x/a.pb.gz", Some(Format::Pprof)),
        ("a.speedscope.json", Some(Format::Speedscope)),
        ("a.json", Some(Format::Json)),
        ("svg", None),
    ] {
        assert_eq!(Format::for_path(name), format, "{name}");
    }
}

fn a_table_with_cjk_names_lines_up() {
    let profile =
        Profile::from_folded("t;[解析器]+0x10 3\nt;[libc.so]+0x20 1\n".as_bytes()).unwrap();
    let text = report(&profile, Format::Text);
    let expected = [
        "   Self    Total  Samples  Module   Function",
        " 75.00%   75.00%        3  解析器   [解析器]+0x10",
        " 25.00%   25.00%        1  libc.so  [libc.so]+0x20",
    ];
    assert!(text.ends_with(&(expected.join("\n") + "\n")), "{text}");
}

sampan_testkit::tests![
    a_table_with_cjk_names_lines_up,
    text_tells_how_good_the_profile_is,
    folded_stacks_follow_the_convention,
    info_has_the_promised_keys,
    json_has_functions_and_stacks,
    the_whole_machine_has_one_root_and_then_processes,
    callers_stand_above_and_callees_below,
    csv_quotes_cells_and_disarms_formulas,
    odd_names_stay_text_in_every_format,
    empty_deep_and_huge_profiles_are_written_in_every_format,
    a_files_extension_implies_its_format,
];
