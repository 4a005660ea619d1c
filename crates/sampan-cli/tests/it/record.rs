//! `sampan record`: its flags, its file, its ways to end and its errors.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sampan::Profile;
use sampan_testkit::{
    Child, Folded, Output, User, is_root, perf_6_1, perf_6_12, program, run, sampan, sampan_path,
    scratch, stolen_ns, succeed, tool, wait_for, wait_until,
};

const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

fn record(folder: &Path, flags: &[&str]) -> Command {
    let mut command = sampan();
    command.current_dir(folder).arg("record").args(flags);
    command
}

fn record_phases(folder: &Path, flags: &[&str], phases: &[&str]) -> Command {
    let mut command = record(folder, flags);
    command.arg("--").arg(program("phases")).args(phases);
    command
}

/// Runs `script` in a shell, with sampan as `$0` and the phases program as `$1`.
fn shell(folder: &Path, script: &str) -> Output {
    run(Command::new("bash")
        .current_dir(folder)
        .args(["-c", script])
        .arg(sampan_path())
        .arg(program("phases")))
}

fn profile(folder: &Path) -> Profile {
    sampan::open(folder.join("perf.data")).unwrap()
}

fn report(folder: &Path, flags: &[&str]) -> String {
    succeed(sampan().current_dir(folder).arg("report").args(flags)).stdout
}

fn stacks(folder: &Path) -> Folded {
    Folded::parse(&report(folder, &["--format=folded", "--weight=samples"]))
}

fn wait_for_samples(folder: &Path, least: u64) -> u64 {
    let samples = || Some(sampan::open(folder.join("perf.data")).ok()?.total().samples());
    wait_for("samples in the file", || samples().filter(|&count| count >= least))
}

/// Records a command that never ends, and does so again if a busy machine left it next to no CPU time.
fn record_for_300_ms(folder: &Path, flags: &[&str]) {
    wait_until("a run in which the command got a CPU", || {
        succeed(&mut record_phases(folder, &[flags, &["-d", "300ms"]].concat(), &["forever"]));
        profile(folder).total().samples() >= 20
    });
}

/// The functions of each sample as perf names them, innermost first.
fn stacks_by_perf(perf: &Path, folder: &Path) -> Vec<Vec<String>> {
    let flags = ["script", "-F", "ip,sym", "--no-inline", "--max-stack", "9000"];
    let text = succeed(Command::new(perf).current_dir(folder).args(flags)).stdout;
    let frames = |sample: &str| {
        sample.lines().filter_map(|line| Some(line.split_whitespace().nth(1)?.to_owned())).collect()
    };
    text.split("\n\n").filter(|sample| !sample.trim().is_empty()).map(frames).collect()
}

fn files_in(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
}

fn summarises_on_standard_error_and_leaves_standard_output_to_the_command() {
    let folder = scratch();
    let output =
        succeed(&mut record_phases(&folder, &["--flamegraph", "flame.svg"], &["first", "first"]));
    assert_eq!(output.stdout, "done\ndone\n");
    for part in [
        "samples of",
        " 0 lost",
        "complete",
        "inferred",
        "truncated",
        "of CPU time",
        "  first\n",
        "wrote perf.data",
    ] {
        assert!(output.stderr.contains(part), "no {part:?} in {}", output.stderr);
    }
    assert!(fs::read_to_string(folder.join("flame.svg")).unwrap().contains(">first<"));
    assert_eq!(fs::metadata(folder.join("perf.data")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(succeed(&mut record_phases(&folder, &["-q"], &["first"])).stderr, "");
}

fn an_existing_output_becomes_the_old_file() {
    let folder = scratch();
    fs::write(folder.join("perf.data"), "earlier").unwrap();
    succeed(&mut record(&folder, &["--", "true"]));
    assert_eq!(fs::read_to_string(folder.join("perf.data.old")).unwrap(), "earlier");
    assert!(profile(&folder).facts().finished);
    assert_eq!(files_in(&folder).len(), 2);
}

fn a_report_never_replaces_a_recording() {
    let folder = scratch();
    (0..2).for_each(|_| _ = succeed(&mut record(&folder, &["--", "true"])));
    let before = files_in(&folder);
    let output = run(sampan().current_dir(&folder).args(["report", "-o", "perf.data.old"]));
    assert!(
        output.status.code() == Some(2) && output.stderr.contains("sampan convert"),
        "{output}"
    );
    assert_eq!(files_in(&folder), before);
}

fn perf_shows_the_same_samples_and_stacks() {
    let folder = scratch();
    succeed(&mut record_phases(&folder, &[], &["first", "thread", "child"]));
    let ours =
        sampan::ProfileReader::new().keep_samples(true).open(folder.join("perf.data")).unwrap();
    let own = ["main", "obey", "late", "first", "second"];
    // The two may prefer different aliases in libc and the kernel, so there only the depth must agree.
    let outline = |name: &str| own.iter().position(|own| *own == name);
    let mut ours: Vec<Vec<_>> = (ours.samples().unwrap())
        .map(|sample| {
            sample
                .stack()
                .frames()
                .filter(|frame| !frame.is_inlined())
                .map(|frame| outline(frame.function().name()))
                .collect()
        })
        .collect();
    ours.sort();
    assert!(ours.len() > 200);
    for perf in [perf_6_1(), perf_6_12()] {
        let theirs = stacks_by_perf(&perf, &folder);
        let mut theirs: Vec<Vec<_>> =
            theirs.iter().map(|stack| stack.iter().map(|name| outline(name)).collect()).collect();
        theirs.sort();
        assert_eq!(theirs, ours, "{perf:?}");
    }
}

fn the_report_is_the_same_after_the_binary_is_gone() {
    let folder = scratch();
    fs::copy(program("phases"), folder.join("app")).unwrap();
    succeed(&mut record(&folder, &["--", "./app", "first", "thread"]));
    let before = report(&folder, &["--format=json"]);
    fs::remove_file(folder.join("app")).unwrap();
    let empty = scratch();
    assert_eq!(report(&folder, &["--format=json", "--symfs", empty.to_str().unwrap()]), before);
    assert!(before.contains("phases.c"));
    stacks(&folder).assert_share(";main;obey;first ", 0.3);
}

fn the_exit_status_is_the_commands() {
    for (phase, status) in [("fail", 7), ("crash", 128 + 11)] {
        let folder = scratch();
        assert_eq!(
            run(&mut record_phases(&folder, &[], &["first", phase])).status.code(),
            Some(status)
        );
        assert!(profile(&folder).facts().finished);
        stacks(&folder).assert_share(";main;obey;first ", 0.5);
    }
}

fn a_signal_ends_the_command_and_still_gives_a_profile() {
    for signal in [SIGINT, SIGTERM] {
        let folder = scratch();
        let recorder =
            Child::spawn(record_phases(&folder, &[], &["forever"]).stderr(Stdio::piped()));
        wait_for_samples(&folder, 50);
        recorder.signal(signal);
        let output = recorder.finish();
        assert_eq!(output.status.code(), Some(128 + signal));
        assert!(output.stderr.contains("  first\n") && profile(&folder).facts().finished);
    }
}

fn on_a_terminal_it_shows_progress_and_ctrl_c_gives_a_profile() {
    let (folder, tmux) = (scratch(), tool("tmux"));
    let tmux = |arguments: &[&str]| {
        succeed(Command::new(&tmux).current_dir(&folder).args(["-S", "socket"]).args(arguments))
            .stdout
    };
    let line = format!(
        "trap : INT; {} record -- {} first forever; echo status $?; read end",
        sampan_path().display(),
        program("phases").display()
    );
    tmux(&[
        "new-session",
        "-d",
        "-x",
        "100",
        "-y",
        "30",
        "timeout",
        "--foreground",
        "120",
        "bash",
        "-c",
        &line,
    ]);
    let screen = || tmux(&["capture-pane", "-p"]);
    wait_until("the status line", || {
        screen().starts_with("done\n") && screen().contains("samples, 0 lost")
    });
    tmux(&["send-keys", "C-c"]);
    wait_until("the exit status", || screen().contains("status 130"));
    assert!(screen().contains("first") && !screen().contains("sampan: recording"), "{}", screen());
    tmux(&["send-keys", "Enter"]);
}

fn an_attached_recording_ends_with_its_target_and_leaves_it_running_otherwise() {
    for flag in ["-p", "-t"] {
        let folder = scratch();
        let mut target = Child::piped(&mut Command::new(program("phases")));
        let id = target.id().to_string();
        succeed(&mut record(&folder, &[flag, &id, "-d", "50ms", "-o", "timed.data"]));
        succeed(&mut record(&folder, &[flag, &id, "-o", "beside.data", "--", "true"]));
        let recorder = Child::spawn(&mut record(&folder, &[flag, &id]));
        wait_until("the recording", || folder.join("perf.data").exists());
        target.send_line("first first");
        assert!(target.finish().status.success() && recorder.finish().status.success());
        stacks(&folder).assert_share(";main;obey;first[ ;]", 0.8);
    }
}

fn a_duration_ends_a_command_that_runs_on() {
    let folder = scratch();
    record_for_300_ms(&folder, &[]);
    assert!(profile(&folder).facts().duration.unwrap().as_millis() >= 300);
    stacks(&folder).assert_share(";main;obey;first[ ;]", 0.5);
}

fn a_delay_leaves_out_the_start_but_keeps_its_mappings() {
    let folder = scratch();
    succeed(&mut record_phases(&folder, &["-D", "1h"], &["first"]));
    assert_eq!(profile(&folder).total().samples(), 0);
    record_for_300_ms(&folder, &["-D", "100ms"]);
    stacks(&folder).assert_share("^phases;_start;.*;main;obey;first[ ;]", 0.5);
}

fn the_frequency_and_the_period_set_the_rate() {
    // A frequency is detuned by up to 4.5%.
    for (flags, periods) in
        [(["-F", "200"], 4_784_000..=5_236_000), (["-c", "250000"], 250_000..=250_000)]
    {
        let (folder, stolen_before) = (scratch(), stolen_ns());
        succeed(
            record(&folder, &["-e", "cpu-clock", "--call-graph=none"])
                .args(flags)
                .arg("--")
                .arg(program("spin")),
        );
        let total = profile(&folder).event().unwrap().total();
        let period = total.period() / total.samples();
        assert!(
            periods.contains(&period) && total.period() == total.samples() * period,
            "{total:?}"
        );
        let most = 450_000_000 + (stolen_ns() - stolen_before);
        assert!((200_000_000..most).contains(&total.period()), "{total:?}");
    }
}

fn kernel_frames_appear_where_they_are_permitted() {
    let folder = scratch();
    succeed(&mut record(
        &folder,
        &["--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=64", "count=200000"],
    ));
    if is_root() {
        stacks(&folder).assert_share(r"^dd;.*read;.*;vfs_read_\[k\]", 0.1);
    } else if sampan_event::limits::paranoid_level().unwrap() > 1 {
        stacks(&folder).assert_absent(r"_\[k\]");
        assert!(profile(&folder).event().unwrap().name().ends_with(":u"));
    }
}

fn the_command_gets_the_limits_signals_and_descriptors_that_it_would_have_had() {
    let show = "env --list-signal-handling sh -c 'ulimit -n; ls /proc/self/fd' 2>&1";
    let output = shell(
        &scratch(),
        &format!("ulimit -Sn 200; trap '' INT HUP; {show}; echo and; \"$0\" record -q -- {show}"),
    );
    let (alone, recorded) = output.stdout.split_once("and\n").unwrap();
    assert!(alone.contains("IGNORE"), "{alone}");
    assert_eq!(alone, recorded);
}

fn a_recording_can_go_down_a_pipe() {
    let output = shell(
        &scratch(),
        "set -o pipefail; \"$0\" record -o - -- \"$1\" first | \"$0\" report -i - --format folded",
    );
    assert!(output.status.success() && output.stderr.contains("done\n"), "{}", output.stderr);
    Folded::parse(&output.stdout).assert_share(";main;obey;first ", 0.5);
}

fn each_failure_gets_one_message_with_its_cure_and_harms_no_file() {
    let folder = scratch();
    for name in ["perf.data", "perf.data.old", "flame.svg", "plain.txt"] {
        fs::write(folder.join(name), format!("the only copy of {name}\n")).unwrap();
    }
    fs::set_permissions(folder.join("flame.svg"), fs::Permissions::from_mode(0o666)).unwrap();
    fs::create_dir(folder.join("locked")).unwrap();
    fs::set_permissions(folder.join("locked"), fs::Permissions::from_mode(0o555)).unwrap();
    let before = files_in(&folder);
    let check = |command: &mut Command, status, parts: [&str; 2]| {
        let output = run(command.current_dir(&folder));
        assert_eq!(
            (output.status.code(), output.stderr.lines().count()),
            (Some(status), 1),
            "{command:?}: {}",
            output.stderr
        );
        assert!(
            parts.iter().all(|part| output.stderr.contains(part)),
            "{command:?}: {}",
            output.stderr
        );
        assert_eq!(files_in(&folder), before, "{command:?}");
    };
    let cases: [(&[&str], _, _); 11] = [
        (&["-p", "4194000"], 1, ["no process or thread 4194000", "pgrep"]),
        (&["-t", "4194000", "--", "touch", "ran"], 125, ["no process or thread 4194000", "pgrep"]),
        (
            &["-o", "missing/perf.data", "--", "touch", "ran"],
            125,
            ["no such file or directory", "folder that exists"],
        ),
        (
            &["-o", "locked/perf.data", "--", "touch", "ran"],
            125,
            ["permission denied", "you may write to"],
        ),
        (&["-o", "locked", "--", "touch", "ran"], 125, ["is a directory", "name a file"]),
        (
            &["--flamegraph", "missing/flame.svg", "--", "touch", "ran"],
            125,
            ["missing/flame.svg", "folder that exists"],
        ),
        (&["--flamegraph", "flame.svg", "--", "no-such-command"], 127, ["no such command", "PATH"]),
        (&["--", "./plain.txt"], 126, ["permission denied", "executable"]),
        (&["-e", "cpu-clok", "--", "touch", "ran"], 2, ["cpu-clok", "cpu-clock"]),
        (&["-C", "x"], 2, ["not a list of CPUs", "0-3,8"]),
        (&[], 2, ["nothing to measure", "-p PID"]),
    ];
    for (flags, status, parts) in cases {
        check(User::Ordinary.sampan().arg("record").args(flags), status, parts);
    }
    if is_root() {
        let ours = Child::piped(&mut Command::new(program("phases")));
        check(
            User::Ordinary.sampan().args(["record", "-p", &ours.id().to_string()]),
            1,
            ["another user", "as root"],
        );
    }
    check(
        Command::new(program("denies_perf"))
            .arg(sampan_path())
            .args(["record", "--", "touch", "ran"]),
        125,
        ["seccomp", "--cap-add PERFMON"],
    );
    check(
        sampan().args(["report", "-i", "plain.txt", "-o", "flame.svg"]),
        1,
        ["not a recording", "sampan record"],
    );
}

sampan_testkit::tests![
    a_report_never_replaces_a_recording,
    summarises_on_standard_error_and_leaves_standard_output_to_the_command.as_each_user(),
    an_existing_output_becomes_the_old_file,
    perf_shows_the_same_samples_and_stacks,
    the_report_is_the_same_after_the_binary_is_gone,
    the_exit_status_is_the_commands,
    a_signal_ends_the_command_and_still_gives_a_profile,
    on_a_terminal_it_shows_progress_and_ctrl_c_gives_a_profile,
    an_attached_recording_ends_with_its_target_and_leaves_it_running_otherwise.as_each_user(),
    a_duration_ends_a_command_that_runs_on,
    a_delay_leaves_out_the_start_but_keeps_its_mappings,
    the_frequency_and_the_period_set_the_rate,
    kernel_frames_appear_where_they_are_permitted.as_each_user(),
    the_command_gets_the_limits_signals_and_descriptors_that_it_would_have_had,
    a_recording_can_go_down_a_pipe,
    each_failure_gets_one_message_with_its_cure_and_harms_no_file,
];
