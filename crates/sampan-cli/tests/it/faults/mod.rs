//! Faults, none of which may hang sampan, make it panic, leave a target stopped or lose what was written.

mod denial;
mod exits;
mod kills;
mod outputs;
mod resources;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sampan_event::procfs;
use sampan_testkit::{
    Child, Output, is_root, perf_6_1, perf_6_12, program, sampan, scratch, succeed, wait_for,
};

/// A running `restless.c`.
struct Target(Child);

impl Target {
    fn start() -> Self {
        Self::from(&mut Command::new(program("restless")))
    }

    fn from(command: &mut Command) -> Self {
        let mut child = Child::piped(command);
        assert_eq!(child.read_line(), "ready");
        Self(child)
    }

    /// The words of `call`, with this target's id for `PID`.
    fn words(&self, call: &str) -> Vec<String> {
        call.replace("PID", &self.0.id().to_string()).split_whitespace().map(Into::into).collect()
    }

    fn sampan(&self, folder: &Path, call: &str) -> Command {
        let mut command = sampan();
        command.current_dir(folder).args(self.words(call));
        command
    }

    /// Checks that every thread runs, and that no tracer has hold of one.
    #[track_caller]
    fn assert_free(&mut self) {
        self.0.send_line("");
        assert_eq!(self.0.read_line(), "alive");
        for tid in procfs::threads(self.0.id().into()).unwrap() {
            assert_eq!(procfs::status_field(tid, "TracerPid").unwrap(), "0");
        }
    }
}

/// A brief call of each kind that measures a running process. Only root may trace.
fn attaching_calls() -> Vec<&'static str> {
    let mut calls = vec![
        "record -e cpu-clock:u -p PID -d 10ms",
        "stat -e task-clock -p PID -d 10ms",
        "stat -e task-clock --per-thread -p PID -d 10ms",
        "snapshot --no-kernel -p PID",
        "snapshot --no-kernel --stop -p PID",
        "snapshot --no-kernel --every 5ms -p PID -d 10ms",
        "watch rounds -p PID -d 10ms",
    ];
    calls.extend(is_root().then_some("trace -p PID -d 10ms"));
    calls
}

/// A command whose output goes to files, so that waiting for it can be given up.
struct Call {
    child: Child,
    logs: PathBuf,
    what: String,
}

impl Call {
    fn start(command: &mut Command) -> Self {
        Self::start_with(command, |command| command)
    }

    /// `redirect` may send either stream elsewhere.
    fn start_with(
        command: &mut Command,
        redirect: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let logs = scratch();
        let [stdout, stderr] = ["out", "err"].map(|name| File::create(logs.join(name)).unwrap());
        let child =
            Child::spawn(redirect(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr)));
        Self { child, logs, what: format!("{command:?}") }
    }

    /// Waits for an end that is no panic.
    #[track_caller]
    fn end(mut self) -> Output {
        let status = wait_for(&self.what, || self.child.try_wait().unwrap());
        let read = |name| String::from_utf8_lossy(&fs::read(self.logs.join(name)).unwrap()).into();
        let output = Output { status, stdout: read("out"), stderr: read("err") };
        let is_orderly = status.code().is_some_and(|code| code != 101);
        assert!(is_orderly && !output.stderr.contains("panicked"), "{}: {output}", self.what);
        output
    }
}

#[track_caller]
fn complete(command: &mut Command) -> Output {
    Call::start(command).end()
}

fn samples_in(recording: &Path) -> u64 {
    sampan::open(recording).unwrap().total().samples()
}

fn samples_by(perf: &Path, recording: &Path) -> u64 {
    let mut script = Command::new(perf);
    succeed(script.args(["script", "-F", "tid", "-i"]).arg(recording))
        .stdout
        .split_whitespace()
        .count() as u64
}

#[track_caller]
fn assert_perf_counts_the_same(recording: &Path) {
    for perf in [perf_6_1(), perf_6_12()] {
        assert_eq!(samples_by(&perf, recording), samples_in(recording), "{perf:?}");
    }
}
