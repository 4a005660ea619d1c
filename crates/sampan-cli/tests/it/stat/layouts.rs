//! What `sampan stat` prints, and where.

use std::fs;
use std::process::Command;

use sampan_testkit::{
    Cgroup, Guest, perf_6_12, program, require_root, run, sampan, scratch, succeed,
};
use serde_json::Value;

use super::{Writers, objects, value};

/// Keeps what two runs must agree on: the words, and where the numbers are.
fn shape(field: &str) -> String {
    if field.trim().trim_end_matches('%').parse::<f64>().is_ok() {
        return field.trim().replace(|c: char| c.is_ascii_digit(), "");
    }
    // A rate's unit follows its size.
    if field.ends_with("/sec") { "/sec".into() } else { field.into() }
}

fn columns_and_keys_are_those_of_perf() {
    require_root();
    let spinner = sampan_testkit::Child::spawn(Command::new(program("spin")).arg("600000"));
    let pid = spinner.id().to_string();
    let comm = format!("/proc/{pid}/comm");
    sampan_testkit::wait_until("the exec", || fs::read_to_string(&comm).unwrap() == "spin\n");
    let cgroup = Cgroup::create();
    cgroup.add(spinner.id());
    let modes: [&[&str]; 5] = [
        &["-G", cgroup.name(), "--", "sleep", "0.3"],
        &["--", "true"],
        &["-r", "2", "--", "true"],
        &["--per-thread", "-p", &pid, "--", "sleep", "0.3"],
        &["--per-thread", "-I", "300", "--interval-count", "1", "-p", &pid],
    ];
    for mode in modes {
        let both = |layout| {
            [sampan(), Command::new(perf_6_12())].map(|mut tool| {
                let events = "task-clock,page-faults,software/config=999/";
                // perf takes a cgroup only as a limit on -a.
                let all = (mode[0] == "-G" && tool.get_program() == perf_6_12()).then_some("-a");
                tool.args(["stat", layout, "-e", events]).args(all).args(mode);
                sampan_testkit::wait_for("a run in which the target got a CPU", || {
                    Some(succeed(&mut tool).stderr).filter(|text| text.contains("/sec"))
                })
            })
        };
        let [ours, theirs] = both("-x;").map(|text| {
            text.lines().map(|line| line.split(';').map(shape).collect()).collect::<Vec<Vec<_>>>()
        });
        assert_eq!(ours, theirs, "{mode:?}");
        let field = |(key, value): (&String, &Value)| (key.clone(), value.as_str().map(shape));
        let [ours, theirs] = both("-j").map(|text| {
            let fields = |row: &Value| row.as_object().unwrap().iter().map(field).collect();
            objects(&text).iter().map(fields).collect::<Vec<Vec<_>>>()
        });
        assert_eq!(ours, theirs, "{mode:?}");
    }
}

fn columns_per_cpu_are_those_of_perf() {
    require_root();
    let cgroup = Cgroup::create();
    for layout in ["-x;", "-j"] {
        let [ours, theirs] =
            [(sampan(), None), (Command::new(perf_6_12()), Some("-a"))].map(|(mut tool, all)| {
                tool.args([
                    "stat",
                    layout,
                    "-A",
                    "-e",
                    "software/config=999/",
                    "-G",
                    cgroup.name(),
                ]);
                // perf adds the PMU's name where it does not add up.
                let text = succeed(tool.args(all).arg("true")).stderr.replace(" [software]", "");
                text.lines().map(String::from).collect::<Vec<_>>()
            });
        assert_eq!((ours.len(), &ours), (sampan_event::cpus::online().len(), &theirs));
    }
}

fn a_kernel_event_in_user_space_is_not_a_false_zero() {
    let text = succeed(sampan().args(["stat", "-x,", "-e", "cs:u", "sleep", "0.01"])).stderr;
    assert!(text.starts_with("<not counted>") && text.contains("leave out :u"), "{text}");
}

fn the_table_has_derived_figures_and_says_why_a_count_is_missing() {
    let mut stat = sampan();
    stat.args(["stat", "-e", "task-clock,software/config=999/", "--"])
        .arg(program("spin"))
        .arg("50");
    let text = succeed(&mut stat).stderr;
    for words in
        ["msec task-clock", "CPUs utilized", "<not supported>", "seconds user", "sampan list"]
    {
        assert!(text.contains(words), "{text}");
    }
}

fn an_ordinary_user_gets_no_false_zero() {
    let rows = objects(&succeed(sampan().args(["stat", "-j", "--", "sleep", "0.01"])).stderr);
    assert_eq!(rows[1]["event"], "context-switches");
    assert!(rows[1]["counter-value"] == "<not counted>" || value(&rows[1]) > 0.0, "{}", rows[1]);
    assert!(value(&rows[3]) > 0.0, "{}", rows[3]);
    let text = succeed(sampan().args(["stat", "-x;", "-e", "cs", "true"])).stderr;
    assert_eq!(text.contains("<not counted>"), text.contains("\n# cs: "), "{text}");
}

fn repeats_give_the_mean_and_its_spread() {
    let (writers, event) = Writers::program();
    // The runs write 7, 7, 13 and 13 times.
    let script = r#"echo >> runs; exec "$0" "main $(( $(wc -l < runs) > 2 ? 13 : 7 ))""#;
    let mut stat = sampan();
    stat.current_dir(scratch()).args(["stat", "-r4", "-j", "-e", &event, "sh", "-c", script]);
    let rows = objects(&succeed(stat.arg(writers)).stderr);
    assert_eq!((value(&rows[0]), rows[0]["variance"].as_f64()), (10.0, Some(17.32)));
}

fn a_metric_is_printed_in_every_layout() {
    let (writers, event) = Writers::program();
    for (layout, expected) in [
        ("-r1", "10.500000      half\n"),
        ("-x,", ",,,,,10.500000,half\n"),
        ("-j", "{\"metric-value\" : \"10.500000\", \"metric-unit\" : \"half\"}\n"),
    ] {
        let mut stat = sampan();
        stat.args(["stat", layout, "-e", "cs", "--metric", &format!("half={event}/8/(1/4)")]);
        let text = succeed(stat.arg(&writers).arg("main 21")).stderr;
        assert!(text.contains(expected), "{text}");
    }
}

fn a_name_stays_one_field_and_never_reaches_the_terminal_raw() {
    let name = scratch().join("a,\"b\x1b\n");
    fs::copy(program("spin"), &name).unwrap();
    let output = |layout| {
        succeed(sampan().args(["stat", "--per-thread", "-e", "cs", layout]).arg(&name).arg("1"))
            .stderr
    };
    assert!(output("-x,").starts_with(r#""a,""b\x1b\n-"#));
    assert!(objects(&output("-j"))[0]["thread"].as_str().unwrap().starts_with("a,\"b\x1b\n-"));
    assert!(!output("-r1").contains('\x1b'));
}

fn a_file_is_replaced_or_added_to_and_survives_a_failure() {
    let file = scratch().join("counts");
    let lines_after = |arguments: &[&str]| {
        let output = run(sampan().args(["stat", "-x,", "-o"]).arg(&file).args(arguments));
        (output.status.code().unwrap(), fs::read_to_string(&file).unwrap().lines().count())
    };
    assert_eq!(lines_after(&["-e", "faults,task-clock", "true"]), (0, 2));
    assert_eq!(lines_after(&["-e", "faults", "sh", "-c", "exit 3"]), (3, 1));
    assert_eq!(lines_after(&["--append", "-e", "faults", "sh", "-c", "kill -9 $$"]), (137, 2));
    assert_eq!(lines_after(&["-e", "fualts", "true"]), (2, 2));
    assert_eq!(lines_after(&["--metric", "x=(", "true"]), (2, 2));
    assert_eq!(lines_after(&["-A", "true"]), (2, 2));
    assert_eq!(lines_after(&["/no/such/command"]), (127, 2));
}

fn shared_counters_are_scaled_and_marked() {
    let events = ["cycles,instructions"; 7].join(",");
    let text =
        succeed(sampan().args(["stat", "-e", &events]).arg(program("spin")).arg("100")).stderr;
    let rows: Vec<_> = text.lines().filter(|line| line.contains("insn per cycle")).collect();
    assert_eq!(rows.len(), 7, "{text}");
    for row in rows {
        let count: f64 = row.split_whitespace().next().unwrap().replace(',', "").parse().unwrap();
        assert!(row.ends_with("%)") && (0.9e8..1.3e8).contains(&count), "{text}");
    }
}

sampan_testkit::tests![
    columns_and_keys_are_those_of_perf,
    columns_per_cpu_are_those_of_perf,
    a_kernel_event_in_user_space_is_not_a_false_zero,
    the_table_has_derived_figures_and_says_why_a_count_is_missing,
    an_ordinary_user_gets_no_false_zero.as_ordinary_user(),
    repeats_give_the_mean_and_its_spread,
    a_metric_is_printed_in_every_layout,
    a_name_stays_one_field_and_never_reaches_the_terminal_raw,
    a_file_is_replaced_or_added_to_and_survives_a_failure,
    shared_counters_are_scaled_and_marked.only_in(Guest::OneCpu),
];
