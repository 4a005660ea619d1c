//! A full disk, a power cut, and a pipe whose reader has gone.

use std::fs;
use std::io::{self, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use sampan_testkit::{
    Child, is_root, program, require_root, sampan, scratch, succeed, tool, wait_until,
};

use super::{Call, Target, assert_perf_counts_the_same, complete, samples_in};

const FULL: &str = "no space left on device; free some space";

/// A small file system in the mount namespace of a process that lives as long as this.
struct Disk {
    folder: PathBuf,
    _holder: Child,
}

impl Disk {
    fn of(size: &str) -> Self {
        require_root();
        let mount = format!("mount -t tmpfs -o size={size} none .; cd \"$PWD\"; echo; exec cat");
        let mut unshare = Command::new(tool("unshare"));
        let mut holder =
            Child::piped(unshare.args(["-m", "sh", "-ec", &mount]).current_dir(scratch()));
        holder.read_line();
        Self { folder: format!("/proc/{}/cwd", holder.id()).into(), _holder: holder }
    }
}

fn a_full_disk_keeps_what_was_written_and_lets_the_command_finish() {
    let disk = Disk::of("48k");
    let mut record = sampan();
    record.current_dir(&disk.folder).args(["record", "--"]).arg(program("phases"));
    let output = complete(record.args(["first"; 10]));
    assert_eq!((output.status.code(), output.stdout.lines().count()), (Some(125), 10), "{output}");
    assert!(output.stderr.contains(FULL) && output.stderr.contains("  first\n"), "{output}");
    let recording = disk.folder.join("perf.data");
    assert!(samples_in(&recording) > 100 && !sampan::open(&recording).unwrap().facts().finished);
    assert_perf_counts_the_same(&recording);
}

fn a_disk_that_fills_ends_an_attached_recording() {
    let mut target = Target::start();
    for call in [
        "record -z -F 10000 -p PID",
        "record --switch-output=1h -F 10000 -p PID",
        "watch rounds -p PID",
        "snapshot --stop --every 2ms -p PID",
    ] {
        let disk = Disk::of("16k");
        let output = complete(&mut target.sampan(&disk.folder, call));
        assert!(
            output.status.code() == Some(1) && output.stderr.contains(FULL),
            "{call}: {output}"
        );
        target.assert_free();
        for file in fs::read_dir(&disk.folder).unwrap().map(|entry| entry.unwrap().path()) {
            assert!(
                file.file_name().unwrap().to_string_lossy().starts_with("perf.data"),
                "{file:?}"
            );
            assert_perf_counts_the_same(&file);
        }
    }
}

fn a_series_goes_on_when_a_full_disk_has_room_again() {
    let (disk, target) = (Disk::of("8m"), Target::start());
    let recorder =
        Call::start(&mut target.sampan(&disk.folder, "record --switch-output=100ms -p PID"));
    let parts = || {
        let paths = fs::read_dir(&disk.folder).unwrap().map(|entry| entry.unwrap().path());
        let mut dated: Vec<_> =
            paths.filter(|path| path.to_string_lossy().contains("perf.data.2")).collect();
        dated.sort();
        dated
    };
    wait_until("a finished part", || parts().len() >= 2);
    let mut ballast = fs::File::create(disk.folder.join("ballast")).unwrap();
    // Between two parts the plain name is free for a moment. While no part can begin, it stays so.
    let mut absences = 0;
    wait_until("the series to halt", || {
        while ballast.write_all(&[1; 4096]).is_ok() {}
        absences = if disk.folder.join("perf.data").exists() { 0 } else { absences + 1 };
        absences > 100
    });
    let before = parts();
    ballast.set_len(0).unwrap();
    wait_until("more parts", || parts().len() >= before.len() + 3);
    let pid = Pid::from_raw(recorder.child.id() as i32).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    let output = recorder.end();
    assert!(output.status.success() && output.stderr.contains("has a gap"), "{output}");

    let has_gap = |part: &PathBuf| {
        let facts = sampan::open(part).unwrap().facts().clone();
        assert!(facts.finished, "{part:?}");
        facts.warnings.iter().any(|warning| warning.contains("has a gap"))
    };
    let after = parts();
    assert!(after.starts_with(&before) && !has_gap(&after[0]));
    assert!(after[before.len() + 1..].iter().all(has_gap));
    assert!(after[before.len()..].iter().map(|part| samples_in(part)).sum::<u64>() > 0);
    before.iter().for_each(|part| assert_perf_counts_the_same(part));
}

/// What a call does to `out` and its kin, in order: `sync`, `remove`, or the name that a file is given.
fn steps_on_files(folder: &Path, words: &[String]) -> Vec<String> {
    let log = scratch().join("log");
    let mut strace = Command::new(tool("strace"));
    strace.args(["-fqq", "--seccomp-bpf", "-e", "trace=fsync,/^rename,/^unlink", "-o"]).arg(&log);
    succeed(strace.arg(sampan().get_program()).args(words).current_dir(folder));
    let step = |line: &str| {
        let name = line.rsplit('"').nth(1).and_then(|path| path.rsplit('/').next());
        match name {
            _ if line.contains("fsync(") => Some("sync".into()),
            Some(name) if !name.starts_with("out") || line.contains("ENOENT") => None,
            Some(_) if line.contains("unlink") => Some("remove".into()),
            Some(name) if name.starts_with("out.2") => Some("out.DATE".into()),
            name => name.map(String::from),
        }
    };
    fs::read_to_string(log).unwrap().lines().filter_map(step).collect()
}

fn a_finished_file_is_on_the_disk_before_it_replaces_another() {
    let (folder, target) = (scratch(), Target::start());
    let steps = |call: &str| steps_on_files(&folder, &target.words(call));
    let record = "record -e cpu-clock:u -p PID -d 20ms -o out";
    assert_eq!(steps(record), ["out"]);
    assert_eq!(steps(record), ["out.old", "out", "sync"]);
    assert_eq!(steps(record), ["sync", "out.old", "out", "sync"]);
    assert_eq!(steps(&format!("{record} --keep-last 1s")), ["sync", "sync", "out.old", "out"]);
    assert_eq!(steps("convert -i out.old -o out"), ["sync", "out"]);
    assert_eq!(steps("report -i out -o out.txt"), ["out.txt"]);
    for call in ["report", "report --format svg", "script"] {
        assert_eq!(steps(&format!("{call} -i out -o out.txt")), ["sync", "out.txt"], "{call}");
    }
    let series = steps(
        "record -e cpu-clock:u -p PID -d 1s -o out --switch-output=100ms --switch-max-files 1",
    );
    let removals: Vec<_> = series.windows(3).filter(|steps| steps[2] == "remove").collect();
    assert!(!removals.is_empty(), "{series:?}");
    assert!(removals.iter().all(|steps| steps[..2] == ["sync", "out.DATE"]), "{series:?}");
}

fn the_summary_says_what_became_of_the_recording_before() {
    let folder = scratch();
    let tells = || {
        let output = succeed(sampan().current_dir(&folder).args(["record", "--", "true"]));
        output.stderr.contains("is now perf.data.old; no older one is kept")
    };
    assert_eq!([tells(), tells()], [false, true]);
    fs::remove_file(folder.join("perf.data")).unwrap();
    assert!(!tells());
}

fn a_disk_that_is_full_already_costs_no_file() {
    let (disk, target, input) = (Disk::of("4k"), Target::start(), scratch().join("input"));
    succeed(target.sampan(&disk.folder, "record -p PID -d 50ms -o").arg(&input));
    fs::write(disk.folder.join("out"), "the only copy").unwrap();
    let input = input.display();
    for call in [
        "record -o out -p PID -d 10ms".into(),
        "snapshot -o out -p PID".into(),
        format!("convert -o out -i {input}"),
        format!("report -o out -i {input}"),
        format!("script -o out -i {input}"),
    ] {
        let output = complete(&mut target.sampan(&disk.folder, &call));
        assert!(
            output.status.code() == Some(1) && output.stderr.contains(FULL),
            "{call}: {output}"
        );
        assert_eq!(fs::read_to_string(disk.folder.join("out")).unwrap(), "the only copy");
        assert_eq!(fs::read_dir(&disk.folder).unwrap().count(), 1, "{call}");
    }
}

fn a_command_outlives_an_output_that_fails() {
    let mut calls = vec!["stat -e task-clock -I 10", "snapshot", "snapshot --every 2ms"];
    calls.extend(is_root().then_some("trace --slower-than 0"));
    for call in calls {
        let mut command = sampan();
        command.args(call.split(' ')).args(["-o", "/dev/full", "--", "sh", "-c"]);
        let output = complete(command.arg("sleep 0.3; echo finished").current_dir(scratch()));
        assert!(
            output.status.code() == Some(125) && output.stderr.contains(FULL),
            "{call}: {output}"
        );
        // A recording is opened before the command has done anything.
        assert!(output.stdout == "finished\n" || call.contains("every"), "{call}: {output}");
    }
}

fn closed_pipe() -> PipeWriter {
    io::pipe().unwrap().1
}

fn every_command_ends_quietly_at_a_closed_pipe() {
    let (folder, mut target) = (scratch(), Target::start());
    let record = ["record", "-q", "--"];
    complete(sampan().current_dir(&folder).args(record).arg(program("restless")).arg("100"));
    let mut calls = vec![
        "--help",
        "--version",
        "list sw",
        "doctor",
        "info",
        "report",
        "report --format html",
        "report --format pprof",
        "script",
        "annotate work",
        "diff perf.data perf.data",
        "convert -o -",
        "record -o - -p PID",
        "watch rounds -q -o - -p PID",
        "snapshot -p PID",
        "snapshot --stop -p PID",
        "snapshot --every 5ms -o - -p PID",
        "snapshot -q --when rounds>1 -p PID",
        "stat -e task-clock -I 10 -o - -p PID",
    ];
    calls.extend(is_root().then_some("trace --slower-than 0 -p PID"));
    for call in calls {
        let mut command = target.sampan(&folder, call);
        let output = Call::start_with(&mut command, |it| it.stdout(closed_pipe())).end();
        assert!(output.status.success() && !output.stderr.contains("pipe"), "{call}: {output}");
    }
    target.assert_free();
}

fn a_reader_that_leaves_ends_an_attached_recording() {
    let mut target = Target::start();
    for call in ["record", "record -z", "watch rounds", "snapshot --stop --every 5ms"] {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut command = target.sampan(&scratch(), &format!("{call} -q -o - -p PID"));
        let recorder = Call::start_with(&mut command, |it| it.stdout(writer));
        drop(command);
        reader.read_exact(&mut [0; 16]).unwrap();
        drop(reader);
        let output = recorder.end();
        assert!(output.status.success() && output.stderr.is_empty(), "{call}: {output}");
        target.assert_free();
    }
}

fn a_closed_standard_error_changes_no_status_and_no_file() {
    let (folder, restless) = (scratch(), program("restless"));
    let status = |command: &mut Command| {
        let command = command.current_dir(&folder);
        Call::start_with(command, |it| it.stdout(closed_pipe()).stderr(closed_pipe()))
            .end()
            .status
            .code()
    };
    let mut calls = vec![
        "record -o record.data",
        "watch rounds -o watch.data",
        "snapshot --every 2ms -o snapshot.data",
        "snapshot",
        "stat -e task-clock",
        "stat -e task-clock -x, -I 100000",
    ];
    calls.extend(is_root().then_some("trace"));
    for call in calls {
        let mut command = sampan();
        command.args(call.split(' ')).arg("--").arg(&restless).arg("30");
        assert_eq!(status(&mut command), Some(7), "{call}");
    }
    for name in ["record.data", "watch.data", "snapshot.data"] {
        assert!(sampan::open(folder.join(name)).unwrap().facts().finished, "{name}");
    }
    assert_eq!(status(sampan().args(["report", "-i", "missing"])), Some(1));
    assert_eq!(status(sampan().arg("--no-such-flag")), Some(2));
}

sampan_testkit::tests![
    a_full_disk_keeps_what_was_written_and_lets_the_command_finish,
    a_disk_that_fills_ends_an_attached_recording,
    a_series_goes_on_when_a_full_disk_has_room_again,
    a_finished_file_is_on_the_disk_before_it_replaces_another,
    the_summary_says_what_became_of_the_recording_before,
    a_disk_that_is_full_already_costs_no_file,
    a_command_outlives_an_output_that_fails,
    every_command_ends_quietly_at_a_closed_pipe,
    a_reader_that_leaves_ends_an_attached_recording,
    a_closed_standard_error_changes_no_status_and_no_file,
];
