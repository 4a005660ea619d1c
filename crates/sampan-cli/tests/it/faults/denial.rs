//! A kernel that refuses events: by a seccomp filter, or by its paranoid level.

use std::fs;
use std::process::Command;

use sampan_testkit::{Child, Guest, Setting, User, program, sampan_path, scratch, tool};

use super::{Target, attaching_calls, complete};

fn a_seccomp_filter_is_named_with_its_cure_by_every_command() {
    let (folder, mut target, filter) = (scratch(), Target::start(), program("denies_perf"));
    let denied = |words: &[String]| {
        complete(Command::new(&filter).current_dir(&folder).arg(sampan_path()).args(words))
    };
    let (snapshots, mut calls): (Vec<_>, Vec<_>) =
        attaching_calls().into_iter().partition(|call| call.starts_with("snapshot"));
    calls.extend(["record -- touch ran", "record --off-cpu -- touch ran", "stat -- touch ran"]);
    for call in calls {
        let output = denied(&target.words(call));
        let status = if call.contains("touch") { 125 } else { 1 };
        assert_eq!(
            (output.status.code(), output.stderr.lines().count()),
            (Some(status), 1),
            "{call}: {output}"
        );
        assert!(
            output.stderr.contains("seccomp") && output.stderr.contains("--cap-add PERFMON"),
            "{call}: {output}"
        );
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{call}");
    }
    let top = format!("{} {} top -p {}", filter.display(), sampan_path().display(), target.0.id());
    let on_terminal = complete(Command::new(tool("script")).args(["-qec", &top, "/dev/null"]));
    assert!(on_terminal.stdout.contains("--cap-add PERFMON"), "{on_terminal}");
    // Only a thread that is running needs an event.
    for call in snapshots {
        let output = denied(&target.words(call));
        assert!(output.status.success(), "{call}: {output}");
    }
    target.assert_free();
    let mut busy = Child::piped(Command::new(program("phases")).args(["first", "forever"]));
    busy.read_line();
    let snapshot = denied(&["snapshot".into(), format!("-p{}", busy.id())]);
    assert!(snapshot.stderr.contains("seccomp"), "{snapshot}");
    assert!(denied(&["list".into(), "sw".into()]).stderr.contains("sampan doctor"));
}

fn each_paranoid_level_allows_what_it_should_and_names_the_level_for_the_rest() {
    let mut target = Target::from(&mut User::Ordinary.command(program("restless")));
    let calls = [
        ("record -e cpu-clock:u -p PID -d 10ms", 2),
        ("stat -e task-clock -p PID -d 10ms", 2),
        ("stat -e cpu-clock:k -p PID -d 10ms", 1),
        ("stat -e cpu-clock -a -d 10ms", 0),
        ("snapshot --no-kernel --stop -p PID", 4),
    ];
    for level in -1..=4 {
        let _level = Setting::sysctl("kernel.perf_event_paranoid", level);
        for (call, highest) in calls {
            let folder = scratch();
            let output =
                complete(User::Ordinary.sampan().current_dir(&folder).args(target.words(call)));
            assert_eq!(output.status.success(), level <= highest, "{call} at {level}: {output}");
            if level > highest {
                // Where nothing at all is allowed, the first cure is the level that allows anything.
                let is_named =
                    |cure: i32| output.stderr.contains(&format!("perf_event_paranoid={cure}"));
                assert!(
                    is_named(highest) || level > 2 && is_named(2),
                    "{call} at {level}: {output}"
                );
                assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{call} at {level}");
            }
        }
        let as_root = complete(&mut target.sampan(&scratch(), "stat -e cpu-clock:k -a -d 10ms"));
        assert!(as_root.status.success(), "root at {level}: {as_root}");
        target.assert_free();
    }
}

sampan_testkit::tests![
    a_seccomp_filter_is_named_with_its_cure_by_every_command.as_each_user(),
    each_paranoid_level_allows_what_it_should_and_names_the_level_for_the_rest
        .only_in(Guest::FourCpus),
];
