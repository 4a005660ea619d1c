//! Recording with hardware counters, and on a machine whose CPUs come and go.

use std::path::Path;
use std::process::Command;

use sampan_testkit::{Folded, Guest, Setting, is_root, program, run, sampan, scratch, succeed};
use serde_json::Value;

const WHOLE_STACK: &str = "^spin;[^;]+;__libc_start_main[^;]*;[^;]+;main;spin_leaf[ ;]";

/// Gives the totals and the stacks of a recording of `command`.
fn record(flags: &[&str], command: &Command) -> (Value, Folded) {
    let folder = scratch();
    let in_folder = |folder: &Path, arguments: &[&str]| {
        let mut sampan = sampan();
        sampan.current_dir(folder).args(arguments);
        sampan
    };
    let mut record = in_folder(&folder, &["record"]);
    record.args(flags).arg("--").arg(command.get_program()).args(command.get_args());
    eprintln!("{}", succeed(&mut record).stderr);
    let info = succeed(&mut in_folder(&folder, &["info", "--json"])).stdout;
    let folded =
        succeed(&mut in_folder(&folder, &["report", "--format=folded", "--exclude=[unsampled]"]))
            .stdout;
    (serde_json::from_str(&info).unwrap(), Folded::parse(&folded))
}

fn cycle_sampling_gives_whole_stacks() {
    let (info, folded) = record(&[], Command::new(program("spin")).arg("200"));
    assert!(info["events"][0]["name"].as_str().unwrap().starts_with("cycles"), "{info}");
    assert_eq!(info["lost"], 0);
    // The guest runs a cycle each nanosecond, and the program's start-up adds a few.
    let cycles = info["period_sum"].as_u64().unwrap();
    assert!((190_000_000..220_000_000).contains(&cycles), "{info}");
    folded.assert_share(WHOLE_STACK, 0.95);
}

fn multiplexed_recording_states_its_coverage() {
    // The guest has seven counters, and runs one cycle and one instruction each nanosecond.
    let events = format!("cycles,{}", ["instructions"; 12].join(","));
    let file = scratch().join("perf.data");
    let mut record = sampan();
    record.args(["record", "--call-graph=none", "-c", "1000000", "-e", &events, "-o"]).arg(&file);
    let said = succeed(record.arg("--").arg(program("spin")).arg("400")).stderr;
    eprintln!("{said}");
    let profile = sampan::open(&file).unwrap();
    let cpu_time = profile.facts().cpu_time.unwrap().as_secs_f64();
    assert!((0.39..0.5).contains(&cpu_time), "{cpu_time}");
    for event in profile.events() {
        let (share, sampled) =
            (event.running_share().unwrap(), event.total().period() as f64 / 1e9);
        assert!(share < 0.9 && (share - sampled / cpu_time).abs() < 0.06, "{share}, {event:?}");
        assert!(said.contains(&format!("cover {:.1}% of the time", 100.0 * share)), "{share}");
    }
    let share = profile.events()[0].running_share().unwrap();
    assert_eq!(profile.coverage().is_some(), is_root());
    assert!(profile.coverage().is_none_or(|coverage| (coverage - share).abs() < 0.02));
}

fn a_group_larger_than_arms_counters_is_refused() {
    let (group, mut record) = (format!("{{{}}}", ["instructions"; 7].join(",")), sampan());
    record.current_dir(scratch()).args(["record", "-e", &group, "--", "true"]);
    let output = run(&mut record);
    assert!(
        !output.status.success() && output.stderr.contains("beside the 6 before it"),
        "{output:?}"
    );
}

fn an_offline_cpu_is_skipped_when_recording() {
    let _offline = Setting::cpu_offline(1);
    // CPU 3 lies past the gap, where counting the online CPUs would not reach.
    let mut pinned = Command::new("taskset");
    // While the recorder reads the kernel's symbols, its turns on the guest's clock make the command's
    // start last some 500 ms, so the spin must be much longer.
    let (_, folded) = record(&[], pinned.args(["-c", "3"]).arg(program("spin")).arg("2000"));
    folded.assert_share(WHOLE_STACK, 0.5);
}

sampan_testkit::tests![
    cycle_sampling_gives_whole_stacks.as_each_user().only_in(Guest::OneCpu),
    multiplexed_recording_states_its_coverage.as_each_user().only_in(Guest::OneCpu),
    a_group_larger_than_arms_counters_is_refused.only_in(Guest::OneCpu),
    an_offline_cpu_is_skipped_when_recording.only_in(Guest::FourCpus),
];
