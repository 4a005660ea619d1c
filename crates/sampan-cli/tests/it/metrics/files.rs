//! `--metrics-file`.

use std::fs;

use sampan_testkit::{Machine, require_root, run, sampan, scratch, set_counts, succeed};
use serde_json::{Value, json};

use super::against_perf::perfs_list;
use super::{Metrics, objects, stat};

/// The flag that names a file with this text.
fn flag(text: impl AsRef<[u8]>) -> String {
    let file = scratch().join("metrics.json");
    fs::write(&file, text).unwrap();
    format!("--metrics-file={}", file.display())
}

fn metric(name: &str, formula: &str) -> Value {
    json!({ "MetricName": name, "MetricExpr": formula, "MetricGroup": "mine;Others" })
}

fn a_file_works_however_it_was_saved() {
    let entries = [
        metric("half", r"page\-faults / twice"),
        json!({ "MetricName": "twice", "MetricExpr": r"2 * page\-faults", "ScaleUnit": "0.5faults" }),
    ];
    let pretty = format!("{:#}\n", json!(entries));
    for text in [
        pretty.clone(),
        format!("\u{feff}{}", pretty.replace('\n', "\r\n")),
        format!("{}\n{}\n", entries[0], entries[1]),
        format!("[{}][{}]", entries[0], entries[1]),
    ] {
        let output = stat(&format!("-j {}", flag(text)));
        let (metrics, rows) = (Metrics::of(&output), objects(&output));
        metrics.assert("half", 0.5);
        metrics.assert("twice", rows[0]["counter-value"].as_str().unwrap().parse().unwrap());
        assert_eq!(metrics.row("twice")["metric-unit"], "faults  twice");
    }
    let file = flag(pretty);
    assert_eq!(Metrics::of(&stat(&format!("-j -M others {file}"))).names(), ["half"]);
    assert_eq!(succeed(sampan().args(["list", "--names", &file, "mine"])).stdout, "half\n");
}

fn what_is_wrong_is_named_before_the_command_runs() {
    let one = |formula| json!([metric("x", formula), metric("y", "x + 1")]).to_string();
    let doubling = (0..40).map(|it| metric(&format!("m{it}"), &format!("m{0} + m{0}", it + 1)));
    let doubling: Vec<_> = doubling.chain([metric("m40", "1"), metric("x", "m0")]).collect();
    let chain = (0..5000).map(|it| metric(&format!("m{it}"), &format!("m{}", it + 1)));
    let chain: Vec<_> = chain.chain([metric("x", "m0")]).collect();
    for (text, complaint) in [
        (
            String::new(),
            "no entry has a MetricName and a MetricExpr; make such a file with `perf list --json`",
        ),
        (
            "[{\"MetricName\": \"x\",\n".into(),
            "it is not JSON in UTF-8 (EOF while parsing a value at line 2",
        ),
        ("[".repeat(100_000), "it is not JSON"),
        (r#"[{"MetricName": "x"}]"#.into(), "the metric \"x\" has no MetricExpr"),
        (one("1 +"), "in the formula of x, an event or a number is missing at its end"),
        (one("NO_SUCH.EVENT"), "NO_SUCH.EVENT"),
        (one("#no_such"), "there is no literal #no_such"),
        (one("y"), "x refers to itself"),
        (json!(doubling).to_string(), "it is too large"),
        (json!(chain).to_string(), "it is too large"),
    ] {
        let output = run(sampan().args(["stat", "-M", "x", &flag(text), "--", "echo", "ran"]));
        assert!(output.stderr.contains(complaint), "{complaint}: {output}");
        assert!(
            output.status.code().is_some_and(|it| it != 0) && output.stdout.is_empty(),
            "{output}"
        );
    }
    let missing = run(sampan().args(["list", "metrics", "--metrics-file", "/no/such.json"]));
    assert!(missing.stderr.contains("/no/such.json: no such file"), "{missing}");
}

fn one_bad_metric_leaves_the_rest_of_its_group() {
    let file = flag(
        json!([metric("bad", "NO_SUCH.EVENT"), metric("good", "1 if has_event(nothing) else 2")])
            .to_string(),
    );
    let output = stat(&format!("-j -M mine {file}"));
    Metrics::of(&output).assert("good", 2.0);
    assert!(output.stderr.contains("bad is left out: "), "{output}");
}

fn a_files_text_cannot_steer_a_terminal() {
    let evil = "a\x1b[31m\u{202e}";
    let entry = json!({ "MetricName": evil, "MetricExpr": "1", "ScaleUnit": evil, "MetricGroup": evil, "BriefDescription": evil });
    let file = flag(entry.to_string());
    let lists = [&["list"][..], &["list", "--json"], &["list", "--names"]];
    let lists = lists.map(|words| succeed(sampan().args(words).arg(&file)));
    for output in
        lists.into_iter().chain(["", " -j", " -x,"].map(|it| stat(&format!("{file}{it}"))))
    {
        let text = output.to_string();
        assert!(text.contains("[31m") && !text.contains(['\x1b', '\u{202e}']), "{text:?}");
    }
}

fn a_file_gives_an_unknown_cpu_its_tree() {
    let node = |name: &str, formula: &str| json!({ "MetricName": name, "MetricExpr": formula, "ScaleUnit": "100%" });
    let file = json!([
        { "EventName": "LOST.SLOTS", "EventCode": "0x9c", "UMask": "0x01", "CounterMask": "0" },
        { "EventName": "done.slots", "Encoding": "cpu/event=0xc2,period=0x1e8483,umask=0x2/" },
        node("tma_frontend_bound", "lost.slots / (4 * cycles)"),
        node("tma_bad_speculation", r"cpu@DONE.SLOTS\,cmask\=1@ / (4 * cycles)"),
        node("tma_retiring", "DONE.SLOTS / (4 * cycles)"),
        node("tma_backend_bound", "1 - tma_frontend_bound - tma_bad_speculation - tma_retiring"),
    ]);
    set_counts("0x19c = 4; 0x2c2 = 2; 0x10002c2 = 1");
    let output = stat(&format!("--topdown -j {}", flag(file.to_string())));
    let metrics = Metrics::of(&output);
    metrics.assert("tma_backend_bound", 12.5);
    assert_eq!(metrics.row("tma_frontend_bound")["bottleneck"], true);
    assert_eq!(output.stderr, "");
}

fn a_unit_keeps_a_metric_to_its_core_type() {
    let file = json!([
        { "MetricName": "speed", "MetricExpr": "instructions / cycles", "Unit": "cpu_atom" },
        metric("both", "cpu_core@instructions@ + cpu_atom@instructions@"),
    ]);
    set_counts("instructions = total 3000; cycles = total 1000");
    let metrics = Metrics::of(&stat(&format!("-j {}", flag(file.to_string()))));
    assert_eq!(metrics.names(), ["speed [cpu_atom]", "both"]);
    metrics.assert("speed [cpu_atom]", 3.0);
    metrics.assert("both", 6000.0);
}

fn perfs_list_gives_each_core_type_only_its_own_formulas() {
    let file = flag(perfs_list("GenuineIntel-6-97-2"));
    let built_in = Metrics::of(&stat("-j --topdown"));
    let with_file = Metrics::of(&stat(&format!("-j --topdown {file}")));
    assert_eq!(with_file.names(), built_in.names());
    with_file.assert("tma_frontend_bound [cpu_atom]", 60.0);

    set_counts("cpu_atom/0x174 = 0.25");
    let names = "tma_resource_bound,tma_allocation_restriction,tma_light_operations";
    let metrics = Metrics::of(&stat(&format!("-j -M {names} {file}")));
    assert_eq!(metrics.names().len(), 3, "{:?}", metrics.names());
    metrics.assert("tma_resource_bound [cpu_atom]", 15.0);
    metrics.assert("tma_allocation_restriction [cpu_atom]", 5.0);
    metrics.assert("tma_light_operations [cpu_core]", 25.0);
}

fn a_count_of_all_core_types_is_set_only_against_their_sum() {
    let file = json!([
        metric("each", r"page\-faults / instructions"),
        metric("rate", "instructions / duration_time"),
        { "MetricName": "small", "MetricExpr": r"page\-faults / cycles", "Unit": "cpu_atom" },
    ]);
    set_counts("instructions = total 1000");
    let output = stat(&format!("-j {}", flag(file.to_string())));
    let (metrics, rows) = (Metrics::of(&output), objects(&output));
    let names = ["each", "rate", "rate [cpu_core]", "rate [cpu_atom]", "small [cpu_atom]"];
    assert_eq!(metrics.names(), names);
    let faults = rows.iter().find(|row| row["event"] == "page-faults").unwrap();
    let faults: f64 = faults["counter-value"].as_str().unwrap().parse().unwrap();
    metrics.assert("each", faults / 2000.0);
    assert_eq!(metrics.row("small [cpu_atom]")["metric-value"], "<not counted>");
    assert!(output.stderr.contains("against a count of all core types"), "{output}");
}

fn another_cpus_file_is_refused() {
    let folder = |name| {
        format!("--metrics-file={}", sampan_testkit::perf_tables().join("x86").join(name).display())
    };
    let refuses = |file: &str, why: &str| {
        let output = run(sampan().args(["stat", file, "-M", "ipc", "--", "echo", "ran"]));
        let says = |words| output.stderr.contains(words);
        assert!(says("for another CPU") && says(why) && says("perf list --json"), "{output}");
        assert!(!output.status.success() && output.stdout.is_empty(), "{output}");
    };
    let own = if sampan_testkit::machine() == Machine::Zen4 {
        refuses(&folder("sapphirerapids"), "their events are Intel's");
        refuses(&flag(perfs_list("AuthenticAMD-25-1-1")), "they lack its events");
        "amdzen4"
    } else {
        refuses(&folder("amdzen4"), "their events are AMD's");
        refuses(&folder("icelakex"), "have other codes here");
        "sapphirerapids"
    };
    Metrics::of(&stat(&format!("-j -M ipc {}", folder(own)))).assert("ipc", 1.5);
    let event = json!({ "EventName": "inst_retired.any", "Encoding": "cpu/event=0xc0/" });
    let small = flag(json!([event, metric("x", "inst_retired.any / cycles")]).to_string());
    Metrics::of(&stat(&format!("-j {small}"))).assert("x", 1.5);
}

fn arms_folders_give_a_tree_also_where_the_table_has_none() {
    let (folder, unknown, percent) = match sampan_testkit::machine() {
        Machine::Kunpeng920 => ("hisilicon/hip08", "0x481fd030", 42.5),
        _ => ("arm/neoverse-n2-v2", "0x410fd840", 40.0),
    };
    let folder = sampan_testkit::perf_tables().join("arm64").join(folder);
    set_counts("0x10 = 0");
    for is_known in [true, false] {
        if !is_known {
            super::pretend_to_be(unknown);
        }
        let output = stat(&format!("--topdown --metrics-file={}", folder.display()));
        let node = format!("{percent:.2} %  backend_bound");
        assert!(output.stdout.contains("Top-down:") && output.stdout.contains(&node), "{output}");
    }
}

fn a_listed_formula_has_only_events_and_listed_metrics() {
    let listed = succeed(sampan().args(["list", "--json", "metrics"])).stdout;
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    let formula = |name| &listed.iter().find(|it| it["name"] == name).unwrap()["formula"];
    assert_eq!(
        formula("tma_retiring"),
        r"topdown\-retiring / (topdown\-retiring + topdown\-bad\-spec + topdown\-fe\-bound + topdown\-be\-bound)"
    );
    assert_eq!(formula("memory_bandwidth_read"), "(64 * unc_m_cas_count.rd) / 1e6 / duration_time");
    assert_eq!(formula("tma_info_thread_ipc"), "ipc");
}

fn the_machines_counts_are_not_set_against_one_commands() {
    let file = flag(metric("x", "uncore_imc@cas_count_read@ / instructions").to_string());
    let output = run(sampan().args(["stat", &file, "-M", "x", "true"]));
    assert!(!output.status.success() && output.stderr.contains("with -a"), "{output}");
}

fn the_tsc_frequency_is_the_one_that_the_kernel_counts() {
    require_root();
    if !fs::exists("/sys/bus/event_source/devices/msr/events/tsc").unwrap() {
        sampan_testkit::skip("this machine has no msr/tsc/");
    }
    let file = flag(metric("x", "TSC / counted_time(TSC) / #SYSTEM_TSC_FREQ").to_string());
    let mut stat = sampan();
    let output =
        succeed(stat.args(["stat", "-j", "-o-", &file]).arg(sampan_testkit::program("spin")));
    let ratio = Metrics::of(&output).value("x");
    assert!((0.95..1.05).contains(&ratio), "{output}");
}

sampan_testkit::tests![
    a_file_works_however_it_was_saved.as_each_user(),
    what_is_wrong_is_named_before_the_command_runs,
    one_bad_metric_leaves_the_rest_of_its_group,
    a_files_text_cannot_steer_a_terminal,
    a_file_gives_an_unknown_cpu_its_tree.on(Machine::Unknown).as_each_user(),
    a_unit_keeps_a_metric_to_its_core_type.on(Machine::AlderLake),
    perfs_list_gives_each_core_type_only_its_own_formulas.on(Machine::AlderLake),
    a_count_of_all_core_types_is_set_only_against_their_sum.on(Machine::AlderLake),
    another_cpus_file_is_refused.on(Machine::Zen4).on(Machine::SapphireRapids),
    arms_folders_give_a_tree_also_where_the_table_has_none
        .on(Machine::NeoverseV2)
        .on(Machine::Kunpeng920),
    a_listed_formula_has_only_events_and_listed_metrics.on(Machine::SapphireRapids),
    the_machines_counts_are_not_set_against_one_commands.on(Machine::SapphireRapids),
    the_tsc_frequency_is_the_one_that_the_kernel_counts,
];
