//! `stat -M` and `list metrics`.

use sampan_testkit::{Machine, is_root, machine, opened_events, run, sampan, set_counts, succeed};
use serde_json::Value;

use super::{Metrics, objects, stat, stat_on};

fn listed(words: &[&str]) -> Vec<Value> {
    serde_json::from_str(&succeed(sampan().args(["list", "metrics", "--json"]).args(words)).stdout)
        .unwrap()
}

fn all_that_is_listed_can_be_counted() {
    let all = listed(&[]);
    for group in ["cache", "tlb", "branch", "frequency"] {
        let is_member = |it: &&Value| it["groups"].as_array().unwrap().contains(&group.into());
        assert!(all.iter().filter(is_member).any(|it| it["available"] == true), "{group}");
    }
    let mut names: Vec<_> = all.iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.dedup();
    let metrics = Metrics::of(&stat(&format!("-j -M {}", names.join(","))));
    for metric in &all {
        let name = metric["name"].as_str().unwrap();
        let mut rows = metrics.0.iter().filter(|(_, row)| row["metric-name"] == name).peekable();
        assert!(rows.peek().is_some(), "{name}");
        let is_counted = |row: &Value| !row["metric-value"].as_str().unwrap().starts_with('<');
        assert!(rows.all(|(_, row)| is_counted(row) == metric["available"]), "{metric}");
        assert!(metric["available"] == true || !is_root(), "{metric}");
        assert!(metric["available"] == false || is_root() || metric["machine_wide"] == false);
    }
}

fn the_list_is_by_group_and_can_be_searched() {
    let table = succeed(sampan().args(["list", "metrics"]));
    let groups: Vec<_> = table.stdout.lines().filter_map(|line| line.strip_suffix(':')).collect();
    let expected = [
        "topdown",
        "summary",
        "cache",
        "tlb",
        "branch",
        "frequency",
        "power",
        "memory",
        "llc",
        "pcie",
    ];
    assert_eq!(groups[..10], expected, "{table}");
    let line = table.stdout.lines().find(|line| line.contains("memory_bandwidth_read ")).unwrap();
    assert!(line.ends_with("Reads from memory [MB/s, whole machine]"), "{line}");
    assert_eq!(line.contains("[does not open]"), !is_root());
    assert_eq!(table.stderr.contains("or run as root"), !is_root(), "{table}");
    assert!(!table.stdout.contains("graphics_power"));

    assert_eq!(listed(&["MemoryTLB"]).len(), 3);
    assert_eq!(listed(&["*l?mpki"]).len(), 3);
    assert_eq!(listed(&["--all", "graphics"])[0]["available"], false);
    let names = succeed(sampan().args(["list", "--names", "metric", "pcie"])).stdout;
    assert_eq!(names, "iio_bandwidth_read\niio_bandwidth_write\n");
}

fn names_are_in_any_case_and_each_metric_comes_once() {
    let output = stat("-j -M IPC,Branches, -M branch_mpki,ipc");
    let metrics = Metrics::of(&output);
    assert_eq!(metrics.names(), ["ipc", "branch_misprediction_ratio", "branch_mpki", "branch_pki"]);
    metrics.assert("ipc", 1.5);
    assert!(!output.stdout.contains("task-clock"), "{output}");

    let wrong = run(sampan().args(["stat", "-M", "brnch", "--", "echo", "ran"]));
    assert!(
        wrong.stderr.contains("no metric or group \"brnch\"; did you mean \"branch\""),
        "{wrong}"
    );
    assert!(!wrong.status.success() && wrong.stdout.is_empty());
}

fn a_hybrid_has_each_core_type_and_the_whole() {
    let [big, small] = machine().core_types().unwrap();
    set_counts(&format!(
        "{big}/cycles = total 2e6; {big}/instructions = total 6e6; \
         {small}/cycles = total 6e6; {small}/instructions = total 3e6"
    ));
    let metrics = Metrics::of(&stat("-j -M ipc"));
    metrics.assert(&format!("ipc [{big}]"), 3.0);
    metrics.assert(&format!("ipc [{small}]"), 0.5);
    metrics.assert("ipc", 9.0 / 8.0);

    set_counts("");
    let metrics = Metrics::of(&stat_on("1", "-j -M ipc,average_frequency"));
    metrics.assert("ipc", 0.5);
    metrics.assert("average_frequency", 1.0);
    assert!(!metrics.names().concat().contains(big), "{:?}", metrics.names());
}

fn memory_bandwidth_is_by_socket_beside_a_command() {
    // Each socket has two controllers.
    let (rules, name, bytes) = match machine() {
        Machine::Zen4 => (
            "amd_umc_[01]/0x10a = 1; amd_umc_[23]/0x10a = 3",
            "memory_bandwidth_read",
            [128e3, 384e3],
        ),
        Machine::Kunpeng920 => (
            "hisi_sccl1*/flux_rd = 1; hisi_sccl5*/flux_rd = 3",
            "memory_bandwidth_read",
            [64e3, 192e3],
        ),
        _ => ("cas_count_read = 2", "memory_bandwidth_read", [256e3, 256e3]),
    };
    set_counts(rules);
    for flags in ["", " --per-thread", " -a", " -r 2", " -I 1h"] {
        let output = stat(&format!("-j -M memory{flags}"));
        let metrics = Metrics::of(&output);
        metrics.assert(name, bytes[0] + bytes[1]);
        metrics.assert(&format!("{name} [S0]"), bytes[0]);
        metrics.assert(&format!("{name} [S1]"), bytes[1]);
        assert_eq!(
            output.stderr.matches("count the whole machine").count(),
            usize::from(flags != " -a")
        );
        assert!(!output.stdout.contains("<not "), "{output}");
    }
    // One socket's figure is never given as the machine's.
    let by_cpu = Metrics::of(&stat("-j -M memory -a -A"));
    assert_eq!(by_cpu.row(&format!("{name} [S1]"))["cpu"], "1");
    assert!(!by_cpu.names().contains(&name));
    assert_eq!(Metrics::of(&stat("-j -M memory -C 0")).row(name)["metric-value"], "<not counted>");
}

fn a_laptop_has_memory_bandwidth_and_power() {
    set_counts("*/data_read = 1; power/energy-pkg = 4.294967296");
    let metrics = Metrics::of(&stat("-j -M memory,power"));
    metrics.assert("memory_bandwidth_read", 128e3);
    metrics.assert("package_power", 1.0);
    assert_eq!(metrics.names().iter().filter(|name| name.starts_with("package_power")).count(), 1);
}

fn pcie_traffic_is_by_device() {
    if machine() == Machine::Kunpeng920 {
        set_counts("rx_mwr_flux = 1");
        let metrics = Metrics::of(&stat("-j -M pcie"));
        return metrics.assert("pcie_rx_write_bandwidth [hisi_pcie0_core0]", 4e3);
    }
    set_counts("uncore_iio_0/0x70ff000000483 = 1; uncore_iio_1/0x70ff000000483 = 5");
    let metrics = Metrics::of(&stat("-j -M pcie"));
    metrics.assert("iio_bandwidth_read [S1 uncore_iio_1]", 20e3);
    metrics.assert("iio_bandwidth_read [S1]", 24e3);
    metrics.assert("iio_bandwidth_read", 48e3);
}

fn the_last_level_cache_has_its_miss_ratio() {
    set_counts(
        "uncore_cha_*/0xc001ff00000135 = total 8e6; uncore_cha_*/0xc001fe00000135 = total 2e6; \
         amd_l3/0xff04 = total 8e6; amd_l3/0x104 = total 2e6; rd_cpipe = total 5e6; wr_cpipe = total 3e6; \
         rd_hit_cpipe = total 4e6; wr_hit_cpipe = total 2e6",
    );
    let metrics = Metrics::of(&stat("-j -M llc"));
    metrics.assert("llc_miss_ratio", 25.0);
    metrics.assert("llc_miss_ratio [S1]", 25.0);
}

fn a_user_is_told_how_to_get_the_units_outside_the_cores() {
    let output = stat("-j -M memory,ipc");
    let metrics = Metrics::of(&output);
    metrics.assert("ipc", 1.5);
    assert_eq!(metrics.row("memory_bandwidth_read")["metric-value"], "<not counted>");
    let cure = "run `sudo sysctl kernel.perf_event_paranoid=0`, or run as root";
    assert!(output.stderr.contains("count the whole machine"), "{output}");
    assert_eq!(output.stderr.matches(cure).count(), 1, "{output}");
}

fn a_formula_of_ones_own_is_grouped_only_if_events_take_turns() {
    let leaders = |events: &str| {
        let output = stat(&format!("-j -e {events} --metric x=instructions/cycles"));
        let own = objects(&output).pop().unwrap();
        assert!((own["metric-value"].as_str().unwrap().parse::<f64>().unwrap() - 1.5).abs() < 1e-3);
        let opened = opened_events();
        let last =
            |config| opened.iter().rfind(|it| it.kind == 0 && it.config == config).unwrap().leader;
        (last(0) == last(1), objects(&output).len())
    };
    assert_eq!(leaders("cycles,branches"), (false, 4));
    assert_eq!(leaders("r1,r2,r3,r4,r5,cycles"), (true, 9));
    assert_eq!(leaders("r1,r2,r3,r4,r5,{cycles,instructions}"), (true, 8));
}

sampan_testkit::tests![
    all_that_is_listed_can_be_counted.on_each(Machine::ALL).as_each_user(),
    the_list_is_by_group_and_can_be_searched.on(Machine::SapphireRapids).as_each_user(),
    names_are_in_any_case_and_each_metric_comes_once.on(Machine::Zen4).as_each_user(),
    a_hybrid_has_each_core_type_and_the_whole.on(Machine::AlderLake).on(Machine::BigLittle),
    memory_bandwidth_is_by_socket_beside_a_command
        .on(Machine::SapphireRapids)
        .on(Machine::Zen4)
        .on(Machine::Kunpeng920),
    a_laptop_has_memory_bandwidth_and_power.on(Machine::AlderLake),
    pcie_traffic_is_by_device.on(Machine::SapphireRapids).on(Machine::Kunpeng920),
    the_last_level_cache_has_its_miss_ratio
        .on(Machine::SapphireRapids)
        .on(Machine::Zen4)
        .on(Machine::Kunpeng920),
    a_user_is_told_how_to_get_the_units_outside_the_cores
        .on(Machine::SapphireRapids)
        .on(Machine::Kunpeng920)
        .as_ordinary_user(),
    a_formula_of_ones_own_is_grouped_only_if_events_take_turns.on(Machine::Zen4),
];
