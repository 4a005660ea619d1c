//! `stat --topdown`.

use std::fs;
use std::process::Command;

use sampan_testkit::{
    Child, Machine, machine, opened_events, program, run, sampan, sampan_path, scratch, set_counts,
    succeed, wait_until,
};

use super::{Metrics, objects, pretend_to_be, pretend_to_be_skylake, stat, stat_on};

const WITH_TREES: [Machine; 5] = [
    Machine::AlderLake,
    Machine::SapphireRapids,
    Machine::Zen4,
    Machine::NeoverseV2,
    Machine::Kunpeng920,
];

/// Makes about half of the slots wait for memory, and gives the node for that with its percentage.
fn be_memory_bound() -> (&'static str, f64) {
    let (rules, name, percent) = match machine() {
        Machine::Zen4 => (
            "0x100001ea0 = 7.2; 0x2d6 = 1; 0xa2d6 = 0.75; 0xc1 = 3; 0x7aa = 3.6",
            "backend_bound_memory",
            45.0,
        ),
        Machine::NeoverseV2 => ("0x10 = 0; 0x24 = 1; 0x4005 = 0.75", "memory_bound", 30.0),
        Machine::Kunpeng920 => (
            "0x1b = 3.2; 0x2014 = 0.01; 0x7001 = 1.2; 0x7004 = 0.8; 0x7005 = 0.1",
            "memory_bound",
            45.0,
        ),
        _ => ("0x10ad = 0", "tma_memory_bound", 30.0),
    };
    set_counts(rules);
    (name, percent)
}

/// The lines of the trees in a table, with single spaces.
fn nodes(table: &str) -> Vec<String> {
    let lines = table.lines().filter(|line| line.contains(" %  "));
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn the_tree_has_two_levels_and_marks_the_bottleneck() {
    be_memory_bound();
    let output = stat("--topdown");
    let expected = [
        "30.00 % tma_retiring",
        "25.00 % ├─ tma_light_operations",
        "5.00 % └─ tma_heavy_operations",
        "10.00 % tma_bad_speculation",
        "7.50 % ├─ tma_branch_mispredicts",
        "2.50 % └─ tma_machine_clears",
        "20.00 % tma_frontend_bound",
        "15.00 % ├─ tma_fetch_latency",
        "5.00 % └─ tma_fetch_bandwidth",
        "40.00 % tma_backend_bound",
        "30.00 % ├─ tma_memory_bound <== bottleneck",
        "10.00 % └─ tma_core_bound",
    ];
    assert_eq!(nodes(&output.stdout), expected, "{output}");
    let sentence = "The bottleneck is tma_memory_bound. The CPU waits for data from the caches";
    assert!(output.stdout.contains(sentence) && !output.stdout.contains("slots "), "{output}");
    assert_eq!(output.stderr, "");
}

fn the_command_that_it_gives_finds_the_code() {
    let (name, percent) = be_memory_bound();
    let (folder, spin) = (scratch(), program("spin"));
    let mut stat = Command::new("taskset");
    stat.args(["-c", "0"]).arg(sampan_path()).args(["stat", "--topdown", "-o", "-", "--"]);
    let table = succeed(stat.arg(&spin)).stdout;
    let marked: Vec<_> = nodes(&table).into_iter().filter(|it| it.contains("<==")).collect();
    let expected = format!("{percent:.2} % ├─ {name} <== bottleneck");
    assert!(marked.len() == 1 && marked[0].starts_with(&expected), "{table}");

    let (_, command) = table.split_once("To find the code: sampan ").expect(&table);
    let script = format!("exec taskset -c 0 \"$0\" {}", command.lines().next().unwrap());
    let mut shell = Command::new("sh");
    let recorded = succeed(shell.current_dir(&folder).args(["-c", &script]).arg(sampan_path()));
    assert!(script.contains("name=") && recorded.to_string().contains("spin_leaf"), "{recorded}");
}

fn each_bottleneck_has_its_own_meaning_and_event() {
    let calm = "0x10ad = 0; topdown-retiring = 9; topdown-bad-spec = 1; topdown-fe-bound = 1; \
                topdown-be-bound = 1; topdown-br-mispredict = 0; topdown-fetch-lat = 0; topdown-mem-bound = 0";
    for (rules, name, event, words) in [
        ("", "tma_retiring", "cycles", "No stall stands out"),
        ("topdown-heavy-ops = 5", "tma_heavy_operations", "uops_retired.heavy", "many operations"),
        ("topdown-be-bound = 9", "tma_core_bound", "cycles", "divisions"),
        ("topdown-bad-spec = 9", "tma_machine_clears", "machine_clears.count", "flushing"),
        (
            "topdown-bad-spec = 9; topdown-br-mispredict = 8",
            "tma_branch_mispredicts",
            "branch-misses",
            "guessed wrong",
        ),
        ("topdown-fe-bound = 9", "tma_fetch_bandwidth", "idq_uops_not_delivered.core", "decode"),
        (
            "topdown-fe-bound = 9; topdown-fetch-lat = 8",
            "tma_fetch_latency",
            "cycles_0_uops",
            "instruction cache",
        ),
    ] {
        set_counts(&format!("{calm}; {rules}"));
        let rows = objects(&stat("--topdown -j"));
        let marked: Vec<_> = rows.iter().filter(|row| row["bottleneck"] == true).collect();
        let has = |key: &str, text| marked[0][key].as_str().unwrap().contains(text);
        assert!(marked.len() == 1 && marked[0]["metric-name"] == name, "{marked:?}");
        assert!(has("command", event) && has("meaning", words), "{marked:?}");
    }
}

fn each_core_type_that_ran_has_a_tree() {
    be_memory_bound();
    let both = stat("--topdown");
    for words in [
        "Top-down on cpu_core (",
        "Top-down on cpu_atom (",
        "bottleneck on cpu_core is tma_memory_bound",
        "bottleneck on cpu_atom is tma_frontend_bound",
        "sampan record -e cpu_atom/event=0x71,",
    ] {
        assert!(both.stdout.contains(words), "{words}: {both}");
    }
    let metrics = Metrics::of(&stat("--topdown -j"));
    metrics.assert("tma_frontend_bound [cpu_core]", 20.0);
    metrics.assert("tma_frontend_bound [cpu_atom]", 60.0);
    for (cpu, ran, idle) in [("0", "cpu_core", "cpu_atom"), ("1", "cpu_atom", "cpu_core")] {
        let one = stat_on(cpu, "--topdown");
        let heading = format!("Top-down on {ran} (100.0% of the time)");
        assert!(one.stdout.contains(&heading) && !one.to_string().contains(idle), "{one}");
    }
}

/// The table and the notes for a shell that starts on the big core, and loops on the small one.
fn mostly_on_the_small_core(turns: u32) -> sampan_testkit::Output {
    let script = format!("i=0; while [ $i -lt {turns} ]; do i=$((i + 1)); done");
    let mut stat = Command::new("taskset");
    stat.args(["-c", "0"]).arg(sampan_path()).args(["stat", "--topdown", "-o", "-", "--"]);
    succeed(stat.args(["taskset", "-c", "1", "sh", "-c", &script]))
}

fn percent_of_time(table: &str, core_type: &str) -> f64 {
    let (_, rest) = table.split_once(&format!("Top-down on {core_type} (")).expect(table);
    rest.split('%').next().unwrap().parse().unwrap()
}

fn the_busiest_core_type_is_first_and_a_brief_visit_has_no_verdict() {
    let mut tables = [300_000, 3_000_000].into_iter().map(|it| mostly_on_the_small_core(it).stdout);
    let table = tables.find(|table| percent_of_time(table, "cpu_core") < 0.9).unwrap();
    assert!(table.find("on cpu_atom") < table.find("on cpu_core"), "{table}");
    assert!(table.contains("No bottleneck is named on cpu_core: the target spent less"), "{table}");
    assert_eq!(table.matches("<== bottleneck").count(), 1, "{table}");
}

fn a_missing_tree_is_noted_and_keeps_its_share_of_the_time() {
    fs::remove_file("/sys/bus/event_source/devices/cpu_core/events/topdown-retiring").unwrap();
    let output = mostly_on_the_small_core(0);
    assert!(percent_of_time(&output.stdout, "cpu_atom") < 99.9, "{output}");
    let note = "no top-down tree for the time on cpu_core: this machine or its kernel lacks";
    assert!(output.stderr.contains(note), "{output}");
}

fn impossible_counts_name_no_bottleneck() {
    let (rules, why) = match machine() {
        Machine::AlderLake => ("0xc2 = 0; 0x71 = 0; 0x74 = 0", "no slot retired anything"),
        _ => ("0x1b = 2", "the counts contradict each other"),
    };
    set_counts(rules);
    let output = stat_on("1", "--topdown");
    assert!(output.stdout.contains(why) && !output.stdout.contains("<=="), "{output}");
}

fn a_reason_is_given_once_for_all_events_and_intervals() {
    // The small cores lack the first, and have too few counters for the group.
    let events = "-e L1-dcache-load-misses,{r1a1,r2a1,r3a1,r4a1,r5a1,r6a1,r7a1,r8a1}";
    for flags in ["-r 2", "-I 1"] {
        let output = stat(&format!("{events} {flags}"));
        let notes: Vec<_> = output.stderr.lines().filter(|it| it.contains("also ran on")).collect();
        let names_all = |note: &str| note.contains("load-misses") && note.contains("r8a1");
        assert!(notes.len() == 1 && names_all(notes[0]), "{output}");
    }
}

fn every_layout_has_the_tree() {
    be_memory_bound();
    let columns = stat("--topdown -x,");
    let line = columns.stdout.lines().find_map(|line| line.strip_suffix(",%  tma_memory_bound"));
    let percent = line.and_then(|line| line.strip_prefix(",,,,,")?.parse::<f64>().ok());
    assert_eq!(percent.map(f64::round), Some(30.0), "{columns}");
    assert!(columns.stderr.contains("The bottleneck is tma_memory_bound"), "{columns}");
    for (flags, words) in [
        ("-r 3", "<== bottleneck ( +-  0.00% )"),
        ("-I 1h", "Top-down at 0."),
        ("-e page-faults", " page-faults"),
    ] {
        let output = stat(&format!("--topdown {flags}"));
        assert!(output.stdout.contains(words), "{flags}: {output}");
        assert_eq!(output.to_string().matches("To find the code").count().min(1), 1, "{output}");
    }
    // The simulator cannot choose the counts that pass through a ring, as a thread's do.
    assert!(stat("--topdown --per-thread").stdout.contains("Top-down of sh-"));
    let first_level = stat("--topdown --td-level 1");
    assert_eq!(nodes(&first_level.stdout)[3], "40.00 % tma_backend_bound <== bottleneck");
    // A part of the tree is no ground for a verdict.
    let part = stat("-M tma_memory_bound,frontend_bound");
    assert!(
        part.stdout.contains("tma_frontend_bound") && !part.stdout.contains("bottleneck"),
        "{part}"
    );
}

fn a_target_that_sleeps_has_no_tree() {
    let mut cat = Child::piped(&mut Command::new("cat"));
    cat.send_line("ready");
    cat.read_line();
    let is_asleep =
        || fs::read_to_string(format!("/proc/{}/stat", cat.id())).unwrap().contains(") S ");
    wait_until("cat waits for input", is_asleep);
    let output = stat(&format!("--topdown -p {}", cat.id()));
    assert!(output.stdout.contains("Top-down: nothing was counted on a CPU"), "{output}");
    assert!(!output.stdout.contains("bottleneck") && !output.stdout.contains("slots"), "{output}");
}

fn each_cpu_has_the_tree_of_its_own_type() {
    let output = stat("--topdown --own-cgroup -A");
    let headings: Vec<_> = output.stdout.lines().filter(|line| line.contains("Top-down")).collect();
    assert_eq!(headings.len(), 2, "{output}");
    assert!(headings[0].contains("CPU0 on cpu_core") && headings[1].contains("CPU1 on cpu_atom"));
    assert!(output.stdout.contains("/ -- sh -c 'taskset"), "{output}");
}

/// Zen 4 has six counters, of which the NMI watchdog holds one, and the tree needs thirteen events.
fn the_events_of_a_formula_share_a_group_that_fits() {
    be_memory_bound();
    let output = stat("--topdown -j");
    let metrics = Metrics::of(&output);
    metrics.assert("backend_bound_memory", 45.0);
    assert!(metrics.row("backend_bound_memory")["pcnt-running"].as_f64() < Some(100.0), "{output}");
    assert!(!output.stdout.contains("<not "), "{output}");

    let opened = opened_events();
    let groups = (0..opened.len()).rev().filter(|&at| opened[at].leader == at);
    let members = |leader| opened.iter().filter(move |it| it.leader == leader).map(|it| it.config);
    let mut groups = groups.map(|leader| members(leader).collect::<Vec<_>>());
    let mut counted: Vec<Vec<u64>> = Vec::new();
    let events = objects(&output).iter().filter(|row| row["event"].is_string()).count();
    while counted.concat().len() < events {
        counted.extend(groups.next());
    }
    assert!(counted.len() <= 5 && counted.iter().all(|group| group.len() <= 5), "{counted:x?}");
    for formula in [[0x76, 0x1_0000_1ea0, 0x2d6, 0xa2d6], [0x7aa, 0xc1, 0xc3, 0x96]] {
        let has_all = |group: &Vec<u64>| formula.iter().all(|code| group.contains(code));
        assert!(counted.iter().any(has_all), "{formula:x?} in {counted:x?}");
    }
}

/// Four counters, as a Skylake has with SMT, cannot hold `tma_memory_bound`.
fn a_formula_that_is_too_large_is_split_and_says_so() {
    pretend_to_be("GenuineIntel-6-5E-3");
    set_counts(
        "0x13c = 1; 0x23c = 1; 0x19c = 2; 0x10e = 2; 0x2c2 = 2; 0x10d = 0; 0x40a6 = 0; \
                0x140014a3 = 1; 0x40004a3 = 2; 0x2a6 = 0; 0x4a6 = 0",
    );
    let metrics = Metrics::of(&stat("--topdown -j"));
    metrics.assert("tma_backend_bound", 50.0);
    metrics.assert("tma_memory_bound", 25.0);
    assert!(metrics.row("tma_memory_bound")["pcnt-running"].as_f64() < Some(100.0));
}

fn a_user_gets_skylakes_tree_without_the_events_of_both_threads() {
    let folder = scratch();
    pretend_to_be_skylake("GenuineIntel-6-5E-3", true);
    let mut user = sampan_testkit::User::Ordinary.sampan();
    let output = succeed(user.current_dir(folder).args(["stat", "--topdown", "-j", "-o-", "true"]));
    let used = |name| output.stdout.contains(name);
    assert!(
        used("int_misc.recovery_cycles:u") && !used("cycles_any") && !used("<not "),
        "{output}"
    );
}

fn neoverse_n1_has_stalled_cycles_and_says_why() {
    pretend_to_be("0x413fd0c1");
    set_counts("0x23 = 0.2; 0x24 = 1");
    let output = stat("--topdown");
    let expected =
        ["10.00 % frontend_stalled_cycles", "50.00 % backend_stalled_cycles <== bottleneck"];
    assert_eq!(nodes(&output.stdout), expected, "{output}");
    assert!(output.stderr.contains("Neoverse N1 has no events for issue slots"), "{output}");
}

fn a_neoverse_guest_without_caps_has_its_models_width() {
    fs::write("/sys/bus/event_source/devices/armv8_pmuv3_0/caps/slots", "0x00000000\n").unwrap();
    be_memory_bound();
    Metrics::of(&stat("--topdown -j")).assert("backend_bound", 40.0);
}

fn an_unknown_cpu_gets_generic_events_and_no_formula() {
    for flags in ["--topdown", "-M TopdownL1", "-M tma_retiring", "-M memory"] {
        opened_events();
        let output = stat(flags);
        assert!(output.stderr.contains("is not in sampan's table of metrics"), "{output}");
        assert!(output.stdout.contains("insn per cycle"), "{output}");
        assert!(
            !output.stdout.contains("bound") && !output.stdout.contains("Top-down"),
            "{output}"
        );
        // Arm's hybrids open the generic events by the codes that sysfs gives them.
        let is_raw = |it: &&sampan_testkit::OpenedEvent| it.pmu.starts_with("cpu") && it.kind > 3;
        assert_eq!(opened_events().iter().find(is_raw), None);
    }
    let caches = stat("-M cache -j");
    assert!(Metrics::of(&caches).value("cache_mpki") > 0.0);
    assert!(caches.stderr.contains("is not in sampan's table of metrics"), "{caches}");
}

fn the_neighbours_of_known_models_are_unknown() {
    for cpuid in [
        "GenuineIntel-6-4F-1",
        "GenuineIntel-6-BD-1",
        "GenuineIntel-19-8F-0",
        "AuthenticAMD-25-21-0",
        "AuthenticAMD-26-50-0",
        "HygonGenuine-25-11-1",
    ] {
        pretend_to_be(cpuid);
        let output = stat("--topdown");
        assert!(output.stderr.contains("is not in sampan's table"), "{cpuid}: {output}");
    }
}

fn a_guest_without_the_top_down_events_says_so() {
    for name in
        ["slots", "topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"]
    {
        fs::remove_file(format!("/sys/bus/event_source/devices/cpu/events/{name}")).unwrap();
    }
    let output = stat("--topdown");
    assert!(output.stderr.contains("its kernel lacks topdown-retiring"), "{output}");
    assert!(
        output.stdout.contains("insn per cycle") && !output.stdout.contains("Top-down"),
        "{output}"
    );
}

fn without_counters_the_command_still_runs() {
    if sampan_event::cpus::have_counters() {
        sampan_testkit::skip("this machine has hardware counters");
    }
    let output =
        run(sampan().args(["stat", "--topdown", "-M", "cache", "--", "sh", "-c", "exit 3"]));
    assert_eq!(output.status.code(), Some(3), "{output}");
    assert!(output.stderr.contains("task-clock") && output.stderr.contains("no hardware counters"));
}

sampan_testkit::tests![
    the_tree_has_two_levels_and_marks_the_bottleneck.on(Machine::SapphireRapids).as_each_user(),
    the_command_that_it_gives_finds_the_code.on_each(WITH_TREES).as_each_user(),
    each_bottleneck_has_its_own_meaning_and_event.on(Machine::SapphireRapids),
    each_core_type_that_ran_has_a_tree.on(Machine::AlderLake).as_each_user(),
    the_busiest_core_type_is_first_and_a_brief_visit_has_no_verdict.on(Machine::AlderLake),
    a_missing_tree_is_noted_and_keeps_its_share_of_the_time.on(Machine::AlderLake),
    impossible_counts_name_no_bottleneck.on(Machine::AlderLake).on(Machine::Kunpeng920),
    a_reason_is_given_once_for_all_events_and_intervals.on(Machine::AlderLake),
    every_layout_has_the_tree.on(Machine::SapphireRapids),
    a_target_that_sleeps_has_no_tree.on(Machine::SapphireRapids).on(Machine::AlderLake),
    each_cpu_has_the_tree_of_its_own_type.on(Machine::AlderLake),
    the_events_of_a_formula_share_a_group_that_fits.on(Machine::Zen4),
    a_formula_that_is_too_large_is_split_and_says_so.on(Machine::Unknown),
    a_user_gets_skylakes_tree_without_the_events_of_both_threads.on(Machine::SapphireRapids),
    neoverse_n1_has_stalled_cycles_and_says_why.on(Machine::NeoverseV2),
    a_neoverse_guest_without_caps_has_its_models_width.on(Machine::NeoverseV2),
    an_unknown_cpu_gets_generic_events_and_no_formula
        .on(Machine::Unknown)
        .on(Machine::Zen3)
        .on(Machine::BigLittle)
        .as_each_user(),
    the_neighbours_of_known_models_are_unknown.on(Machine::SapphireRapids),
    a_guest_without_the_top_down_events_says_so.on(Machine::SapphireRapids),
    without_counters_the_command_still_runs,
];
