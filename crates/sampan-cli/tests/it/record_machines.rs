//! `record` on the simulated machines: the default event, shortage of counters, and what particular CPUs need.

use std::path::PathBuf;
use std::process::Command;

use sampan::Profile;
use sampan_testkit::{
    Child, Folded, Machine, OpenedEvent, Output, is_root, machine, opened_events, program, run,
    sampan, scratch, succeed, undisturbed,
};

/// More events than any of the machines has counters. They are alike, so that each gets the same share.
const TOO_MANY: usize = 16;
const HYBRIDS: [Machine; 2] = [Machine::AlderLake, Machine::BigLittle];

struct Recording {
    file: PathBuf,
    output: Output,
}

impl Recording {
    fn of(flags: &[&str], command: &Command) -> Self {
        undisturbed(|| Self::once(flags, command))
    }

    fn once(flags: &[&str], command: &Command) -> Self {
        let (file, mut record) = (scratch().join("perf.data"), sampan());
        record.arg("record").arg("-o").arg(&file).args(flags);
        let output = run(record.arg("--").arg(command.get_program()).args(command.get_args()));
        eprintln!("{}", output.stderr);
        Self { file, output }
    }

    fn profile(&self) -> Profile {
        assert!(self.output.status.success());
        sampan::open(&self.file).unwrap()
    }

    fn report(&self, flags: &[&str]) -> String {
        succeed(sampan().arg("report").args(flags).arg(&self.file)).stdout
    }

    fn assert_refused(&self, words: &[&str]) {
        assert!(!self.output.status.success());
        words.iter().for_each(|word| assert!(self.output.stderr.contains(word), "{word}"));
    }

    /// All of `milliseconds` is accounted for, and nothing suggests otherwise.
    fn assert_whole(&self, milliseconds: f64) {
        let profile = self.profile();
        let cpu_time = profile.facts().cpu_time.unwrap().as_secs_f64() * 1000.0;
        assert!((0.97..1.3).contains(&(cpu_time / milliseconds)), "{cpu_time} ms");
        assert_eq!(profile.facts().warnings, [""; 0]);
        assert!(!self.output.stderr.contains("coverage is low"));
        let [event] = profile.events() else { panic!("{profile:?}") };
        assert!(event.running_share().unwrap() > 0.98);
        assert_eq!(event.unsampled_period(), 0);
        // Cycles of user space say nothing of the time in the kernel.
        assert_eq!(event.name(), if is_root() { "cycles" } else { "cycles:u" });
        assert_eq!(profile.coverage().is_some(), is_root());
        assert_eq!(self.report(&[]).contains("cycles:u leaves out the kernel"), !is_root());
        assert!(profile.coverage().is_none_or(|it| (0.95..1.02).contains(&it)));
    }
}

fn spin(milliseconds: u32) -> Command {
    let mut spin = Command::new(program("spin"));
    spin.arg(milliseconds.to_string());
    spin
}

/// Spins for 300 ms on CPU 0 and for 100 ms on CPU 1, in turns.
fn moves() -> PathBuf {
    let source = r#"
        #include "burn.h"
        #include <sched.h>
        static void move_to(int cpu) {
            cpu_set_t set = {0};
            CPU_SET(cpu, &set);
            MUST(!sched_setaffinity(0, sizeof set, &set));
        }
        FN void on_first(void) { BURN(30); }
        FN void on_second(void) { BURN(10); }
        int main(int argc, char **argv) {
            if (argc > 1) getchar();
            for (int i = 0; i < 10; i++) {
                move_to(0), on_first();
                move_to(1), on_second();
            }
        }"#;
    sampan_testkit::compile_c("moves", source, &[])
}

fn many(event: &str, count: usize) -> String {
    vec![event; count].join(",")
}

fn accepted(pmu: &str) -> Vec<OpenedEvent> {
    opened_events().into_iter().filter(|event| event.errno == 0 && event.pmu == pmu).collect()
}

fn the_default_event_covers_a_thread_that_moves_between_cpus() {
    let recording = Recording::of(&[], &Command::new(moves()));
    recording.assert_whole(400.0);
    let share = Folded::parse(&recording.report(&["--format=folded"])).share("main;on_first");
    assert!((0.68..0.8).contains(&share), "{share}");
}

fn a_core_type_that_is_never_used_is_no_shortage_of_counters() {
    for cpu in ["0", "1"] {
        let mut pinned = Command::new("taskset");
        Recording::of(&[], pinned.args(["-c", cpu]).arg(program("spin")).arg("300"))
            .assert_whole(300.0);
    }
}

fn the_default_event_covers_a_process_that_was_running() {
    let program = moves();
    let recording = undisturbed(|| {
        let mut target = Child::piped(Command::new(&program).arg("waits"));
        let file = scratch().join("perf.data");
        let recorder =
            sampan::Recorder::builder().target(sampan::Target::process(target.id())).output(&file);
        let recorder = recorder.start().unwrap();
        target.send_line("");
        let output = target.finish();
        recorder.stop().unwrap();
        Recording { file, output }
    });
    recording.assert_whole(400.0);
}

fn one_core_types_event_covers_only_the_time_on_that_type() {
    let [_, small] = machine().core_types().unwrap();
    let recording = Recording::of(&["-e", &format!("{small}/cycles/")], &Command::new(moves()));
    let profile = recording.profile();
    assert!((0.2..0.33).contains(&profile.coverage().unwrap()), "{:?}", profile.coverage());
    assert_eq!(profile.facts().warnings, [""; 0]);
    assert!(!recording.output.stderr.contains("--own-cgroup"));
}

fn one_core_types_event_says_what_it_leaves_out() {
    let recording = Recording::of(&["-e", "cpu_atom/cycles/"], &Command::new(moves()));
    assert!(recording.report(&[]).contains("of the CPU time was on other core types"));
    let whole = Recording::of(&[], &Command::new(moves()));
    assert!(!whole.report(&[]).contains("other core types"));
}

fn a_core_type_on_which_a_group_never_runs_is_named_and_the_gate_does_not_pass() {
    // With the NMI watchdog, the small core lacks one counter for this group.
    let group = format!("{{cycles,{}}}", many("branches", 6));
    let on_small = |milliseconds: u32| {
        let script = format!(r#"taskset -c 0 "$0" 100 && taskset -c 1 "$0" {milliseconds}"#);
        Recording::of(
            &["-e", &group],
            Command::new("sh").args(["-c", &script]).arg(program("spin")),
        )
    };
    let (old, new) = (on_small(50), on_small(400));
    assert!(new.output.stderr.contains("never got a counter on cpu_atom"));
    let gate = run(sampan().arg("diff").args([old.file, new.file]).args([
        "--fail-above",
        "100%",
        "--exclude",
        "[unsampled]",
    ]));
    assert!(gate.status.code() == Some(3) && gate.stderr.contains("took no samples"), "{gate}");
}

fn an_event_of_one_core_type_is_refused_with_its_name_there() {
    let recording = Recording::of(&["-e", "L1-dcache-load-misses"], &spin(1));
    recording.assert_refused(&["cpu_atom has no", "-e cpu_core/L1-dcache-load-misses/"]);
    assert!(
        Recording::of(&["-e", "cpu_core/L1-dcache-load-misses/"], &spin(1)).output.status.success()
    );
}

fn threads_too_short_for_a_sample_are_unsampled_on_either_core_type() {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", "for cpu in 0 1 0 1 0 1; do taskset -c $cpu $0 20; done"])
        .arg(program("spin"));
    // The simulated counter counts one cycle each nanosecond.
    let recording = Recording::of(&["-e", "cycles", "-c", "1000000000"], &shell);
    let profile = recording.profile();
    let unsampled = Folded::parse(&recording.report(&["--format=folded"]));
    assert!(unsampled.weight(r"^spin;\[unsampled\]") > 110_000_000, "{profile:?}");
    assert_eq!(profile.coverage(), is_root().then_some(0.0));
    assert!(recording.output.stderr.contains("--own-cgroup"));
}

fn waits_are_recorded_beside_a_clock() {
    let recording = Recording::of(&["--off-cpu"], &Command::new(moves()));
    let profile = recording.profile();
    assert!(profile.event().unwrap().name().starts_with("cpu-clock"));
    assert!(profile.coverage().unwrap() > 0.85);
}

fn a_multiplexed_recording_states_its_coverage() {
    let events = format!("cycles,{}", many("branches", TOO_MANY));
    let mut pinned = Command::new("taskset");
    pinned.args(["-c", "1"]).arg(program("spin")).arg("600");
    let recording = Recording::of(&["-e", &events, "-F", "500", "--call-graph", "none"], &pinned);
    let profile = recording.profile();
    let cpu_time = profile.facts().cpu_time.unwrap().as_secs_f64();
    assert!((0.58..0.9).contains(&cpu_time), "{cpu_time}");
    for event in profile.events() {
        // The simulated counter counts one event each nanosecond, and so the samples tell the true share.
        let (share, sampled) =
            (event.running_share().unwrap(), event.total().period() as f64 / 1e9);
        assert!(share < 0.97 && (share - sampled / cpu_time).abs() < 0.1, "{share}, {event:?}");
    }
    let cycles = &profile.events()[0];
    let share = cycles.running_share().unwrap();
    assert!(profile.coverage().is_none_or(|coverage| (coverage - share).abs() < 0.05));
    let said =
        format!("{} was multiplexed: its samples cover {:.1}% of", cycles.name(), 100.0 * share);
    assert!(
        recording.output.stderr.contains(&said) && recording.report(&[]).contains(&said),
        "{said}"
    );
    assert!(!recording.output.stderr.contains("--own-cgroup"));
}

fn a_group_larger_than_the_counters_is_refused() {
    let group = format!("{{{}}}", many("cycles", TOO_MANY));
    Recording::of(&["-e", &group], &spin(10)).assert_refused(&["in its group", "split the group"]);
}

fn a_group_that_needs_the_watchdogs_counter_is_reported() {
    // Zen 4 has six counters.
    let group = format!("{{{}}}", many("branches", 6));
    for events in [group.clone(), group + ":D"] {
        let recording = Recording::of(&["-e", &events], &spin(100));
        let profile = recording.profile();
        assert_eq!(profile.events()[0].running_share(), Some(0.0));
        assert!(profile.facts().cpu_time.unwrap().as_millis() >= 95);
        for said in [&recording.output.stderr, &recording.report(&[])] {
            assert!(said.contains("never got a counter") && said.contains("kernel.nmi_watchdog=0"));
        }
    }
}

fn top_down_events_are_refused_with_the_command_that_counts_them() {
    for events in ["{slots,topdown-retiring,topdown-bad-spec}", "topdown-fe-bound"] {
        let recording = Recording::of(&["-e", events], &spin(10));
        recording.assert_refused(&["can only count", "stat --topdown"]);
    }
}

fn loads_are_sampled_behind_their_auxiliary_event_where_the_core_needs_it() {
    for flags in [
        &["--data"][..],
        &["--data", "-e", "mem-loads:pp"],
        &["--data", "-e", "{mem-loads-aux,mem-loads:pp}"],
    ] {
        let profile = Recording::of(flags, &Command::new(moves())).profile();
        let loads = profile.events().iter().find(|event| event.name().contains("mem-loads:"));
        assert!(loads.unwrap().total().period() > 350_000_000, "{profile:?}");
        assert_eq!(profile.events().len(), 1 + usize::from(flags.concat().contains("aux")));
        let opened = opened_events();
        let of_big_cores = opened.iter().filter(|it| it.errno == 0 && it.config == 0x1cd);
        let leaders: Vec<_> = of_big_cores.map(|it| opened[it.leader].config).collect();
        assert!(!leaders.is_empty() && leaders.iter().all(|&config| config == 0x8203));
    }
}

fn arms_cycles_do_not_stand_in_for_loads() {
    Recording::of(&["--data"], &spin(10)).assert_refused(&["cannot sample data addresses"]);
}

fn ibs_needs_privilege_or_the_kernels_filter() {
    let recording = Recording::of(&["--data"], &spin(100));
    if !is_root() && machine() == Machine::Zen4 {
        recording.assert_refused(&["IBS", "swfilt", "run as root"]);
        return assert!(!recording.output.stderr.contains("physical machine"));
    }
    assert!(recording.profile().total().samples() > 50);
    let opened = accepted("ibs_op");
    assert!(!opened.is_empty() && opened.iter().all(|it| it.config2 == u64::from(!is_root())));
}

fn the_highest_precision_on_amd_is_ibs_where_that_opens() {
    assert!(Recording::of(&["-e", "cycles:P"], &spin(100)).profile().total().samples() > 50);
    assert_eq!(accepted("ibs_op").is_empty(), !is_root() && machine() == Machine::Zen4);
    if is_root() {
        let recording = Recording::of(&["-e", "cycles:pp", "-c", "100003"], &spin(10));
        recording.assert_refused(&["steps of 16"]);
    }
}

fn precise_events_have_whole_stacks() {
    let recording = Recording::of(&["-e", "cycles:P"], &Command::new(moves()));
    let folded = Folded::parse(&recording.report(&["--format=folded"]));
    folded.assert_share("^moves;_start;.*;main;on_(first|second)", 0.9);
}

fn zen_3_samples_branches_by_taken_branches_at_a_fixed_period() {
    assert_eq!(Recording::of(&["-b"], &spin(10)).profile().facts().frequency, None);
    let opened = accepted("cpu");
    assert!(!opened.is_empty() && opened.iter().all(|event| event.config == 0xc4));
    let recording = Recording::of(&["-b", "-F", "100"], &spin(10));
    assert!(recording.profile().facts().warnings[0].contains("every 5000001 taken branches"));
}

sampan_testkit::tests![
    one_core_types_event_says_what_it_leaves_out.on(Machine::AlderLake).as_each_user(),
    a_core_type_on_which_a_group_never_runs_is_named_and_the_gate_does_not_pass
        .on(Machine::AlderLake),
    an_event_of_one_core_type_is_refused_with_its_name_there.on(Machine::AlderLake).as_each_user(),
    the_default_event_covers_a_thread_that_moves_between_cpus.on_each(Machine::ALL).as_each_user(),
    a_core_type_that_is_never_used_is_no_shortage_of_counters.on_each(HYBRIDS).as_each_user(),
    the_default_event_covers_a_process_that_was_running
        .on_each(HYBRIDS)
        .on(Machine::Zen4)
        .as_each_user(),
    one_core_types_event_covers_only_the_time_on_that_type.on_each(HYBRIDS),
    threads_too_short_for_a_sample_are_unsampled_on_either_core_type
        .on_each(HYBRIDS)
        .as_each_user(),
    waits_are_recorded_beside_a_clock.on(Machine::AlderLake),
    a_multiplexed_recording_states_its_coverage
        .on(Machine::AlderLake)
        .on(Machine::Zen4)
        .as_each_user(),
    a_group_larger_than_the_counters_is_refused.on_each(Machine::ALL).on(Machine::AppleM1),
    a_group_that_needs_the_watchdogs_counter_is_reported.on(Machine::Zen4),
    top_down_events_are_refused_with_the_command_that_counts_them
        .on(Machine::AlderLake)
        .on(Machine::SapphireRapids),
    loads_are_sampled_behind_their_auxiliary_event_where_the_core_needs_it
        .on(Machine::AlderLake)
        .on(Machine::SapphireRapids)
        .as_each_user(),
    arms_cycles_do_not_stand_in_for_loads.on(Machine::NeoverseV2),
    ibs_needs_privilege_or_the_kernels_filter.on(Machine::Zen4).on(Machine::Zen5).as_each_user(),
    the_highest_precision_on_amd_is_ibs_where_that_opens
        .on(Machine::Zen4)
        .on(Machine::Zen5)
        .as_each_user(),
    precise_events_have_whole_stacks.on(Machine::AlderLake).as_each_user(),
    zen_3_samples_branches_by_taken_branches_at_a_fixed_period.on(Machine::Zen3),
];
