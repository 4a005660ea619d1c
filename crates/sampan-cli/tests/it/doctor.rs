//! `sampan doctor`.

use std::process::Command;

use sampan_testkit::{
    Guest, Machine, Setting, User, is_root, kernel_version, machine, program, require_root, run,
    sampan, sampan_path, succeed, tests, tool,
};
use serde_json::Value;

struct Report(Value);

impl Report {
    /// Runs the command, and checks what holds for every report.
    fn of(sampan: &mut Command) -> Self {
        let output = run(sampan.args(["doctor", "--json"]));
        let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        assert_eq!(output.status.code(), Some(i32::from(report["can_measure"] != true)));
        for finding in report["findings"].as_array().unwrap() {
            assert_eq!(finding["cure"].is_null(), finding["verdict"] == "ok", "{finding}");
        }
        Self(report)
    }

    fn finding(&self, topic: &str) -> &Value {
        self.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["topic"] == topic)
            .expect(topic)
    }

    #[track_caller]
    fn assert(&self, topic: &str, verdict: &str, words: &str) {
        let finding = self.finding(topic);
        assert!(finding["verdict"] == verdict && finding.to_string().contains(words), "{finding}");
    }
}

fn the_text_has_every_finding_and_cure() {
    let text = succeed(sampan().arg("doctor")).stdout;
    let report = Report::of(&mut sampan());
    report.assert("own-processes", "ok", "perf_event_paranoid");
    for finding in report.0["findings"].as_array().unwrap() {
        assert!(
            ["topic", "cure"]
                .iter()
                .filter_map(|key| finding[key].as_str())
                .all(|words| text.contains(words))
        );
    }
}

fn root_lacks_no_permission() {
    require_root();
    let report = Report::of(&mut sampan());
    for topic in ["kernel-space", "whole-machine", "tracepoints", "uprobes", "locked-memory"] {
        report.assert(topic, "ok", "");
    }
}

fn a_user_is_told_what_probes_need() {
    Report::of(&mut sampan()).assert("uprobes", "missing", "root");
}

fn a_seccomp_filter_is_named_as_the_cause() {
    let report = Report::of(Command::new(program("denies_perf")).arg(sampan_path()));
    assert_eq!(report.0["can_measure"], false);
    report.assert("own-processes", "missing", "--cap-add PERFMON");
    report.assert("breakpoints", "missing", "see own-processes");
}

fn root_in_a_user_namespace_is_not_taken_for_root() {
    require_root();
    let report =
        Report::of(Command::new(tool("unshare")).arg("--map-root-user").arg(sampan_path()));
    report.assert("container", "limited", "user namespace");
    report.assert("uprobes", "missing", "outside the user namespace");
}

fn a_low_limit_on_descriptors_is_reported() {
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 500 && exec "$0" "$@""#]).arg(sampan_path());
    Report::of(&mut limited).assert("descriptors", "limited", "at most 500");
}

fn each_cure_by_setting_works() {
    let report = || Report::of(&mut User::Ordinary.sampan());
    for (topic, level) in [("own-processes", 2), ("kernel-space", 1), ("whole-machine", 0)] {
        let _before = Setting::sysctl("kernel.perf_event_paranoid", level + 1);
        report().assert(topic, "missing", &format!("sysctl kernel.perf_event_paranoid={level}"));
        let _after = Setting::sysctl("kernel.perf_event_paranoid", level);
        report().assert(topic, "ok", "");
    }
    let _yama = Setting::sysctl("kernel.yama.ptrace_scope", 1);
    report().assert("ptrace", "limited", "ptrace_scope=0");
    report().assert("kernel-symbols", "missing", "kptr_restrict=0 kernel.perf_event_paranoid=1");
    let _level = Setting::sysctl("kernel.perf_event_paranoid", 1);
    report().assert("kernel-symbols", "ok", "");
}

fn the_cures_for_tracefs_work() {
    let shell = |line: &str| succeed(Command::new("sh").args(["-c", line]));
    let report = || Report::of(&mut User::Ordinary.sampan());
    for (harm, cause) in [("true", "may not read"), ("umount /sys/kernel/tracing", "not mounted")] {
        shell(harm);
        let before = report();
        let cure = before.finding("tracepoints")["cure"].as_str().unwrap();
        shell(cure.split_once("sudo ").unwrap().1);
        let after = report();
        shell("mount -o remount,gid=0,mode=700 /sys/kernel/tracing");
        before.assert("tracepoints", "missing", cause);
        after.assert("tracepoints", "limited", "only system calls count");
    }
}

fn counts_the_counters_of_a_real_pmu() {
    let report = Report::of(&mut sampan());
    report.assert("hardware-counters", "ok", "7 at once");
    report.assert("kprobes", "ok", "");
    report.assert("branch-stacks", "missing", "");
    report.assert(
        "user-space-reads",
        "missing",
        if kernel_version() < (5, 17) { "5.17" } else { "perf_user_access=1" },
    );
}

fn counts_the_counters_of_each_core_type() {
    let (verdict, words) = match machine() {
        Machine::AlderLake => (
            "limited",
            "6 at once on the PMU cpu_atom (1 of 2 CPUs), 8 at once on the PMU cpu_core",
        ),
        Machine::SapphireRapids => {
            ("limited", "8 at once on the PMU cpu; the NMI watchdog holds one more")
        }
        Machine::Zen4 => ("limited", "5 at once on the PMU cpu; the NMI watchdog holds one more"),
        Machine::NeoverseV2 => ("ok", "7 at once on the PMU armv8_pmuv3_0"),
        Machine::BigLittle => ("ok", "a55 (1 of 2 CPUs), 7 at once on the PMU armv8_cortex_a76"),
        Machine::Kunpeng920 => ("ok", "13 at once on the PMU armv8_pmuv3_0"),
        _ => ("ok", "9 at once on the PMU apple_firestorm_pmu"),
    };
    Report::of(&mut sampan()).assert("hardware-counters", verdict, words);
}

fn knows_which_cpus_sample_precisely_and_keep_branches() {
    let report = Report::of(&mut sampan());
    let (precise, branches) = match machine() {
        Machine::AlderLake | Machine::SapphireRapids => {
            (("ok", "cycles:ppp"), ("ok", "32 branches"))
        }
        Machine::Zen3 | Machine::Zen4 if !is_root() => {
            (("missing", "Linux 6.14"), ("ok", "16 branches"))
        }
        Machine::Zen3 | Machine::Zen4 | Machine::Zen5 => (("ok", "IBS"), ("ok", "16 branches")),
        _ => (("missing", "PEBS"), ("missing", "BRBE")),
    };
    report.assert("precise-samples", precise.0, precise.1);
    report.assert("branch-stacks", branches.0, branches.1);
}

tests![
    counts_the_counters_of_each_core_type.on_each(Machine::ALL).on(Machine::AppleM1).as_each_user(),
    knows_which_cpus_sample_precisely_and_keep_branches
        .on_each(Machine::ALL)
        .on(Machine::Zen3)
        .on(Machine::Zen5)
        .as_each_user(),
    the_text_has_every_finding_and_cure.as_each_user(),
    root_lacks_no_permission,
    a_user_is_told_what_probes_need.as_ordinary_user(),
    a_seccomp_filter_is_named_as_the_cause,
    root_in_a_user_namespace_is_not_taken_for_root,
    a_low_limit_on_descriptors_is_reported,
    each_cure_by_setting_works.only_in(Guest::FourCpus),
    the_cures_for_tracefs_work.only_in(Guest::FourCpus),
    counts_the_counters_of_a_real_pmu.only_in(Guest::OneCpu),
];
