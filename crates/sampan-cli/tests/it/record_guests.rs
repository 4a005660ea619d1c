//! Recording with hardware counters, and on a machine whose CPUs come and go.

use std::path::Path;
use std::process::Command;

use sampan_testkit::{Folded, Guest, Setting, program, sampan, scratch, succeed};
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
    an_offline_cpu_is_skipped_when_recording.only_in(Guest::FourCpus),
];
