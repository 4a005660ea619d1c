//! Runs commands, talks to children and waits for conditions.

use std::io::{Read, Write};
use std::ops::{Deref, DerefMut};
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::process::{Pid, Signal};

/// Long enough for a loaded machine or an emulated one.
const PATIENCE: Duration = Duration::from_secs(60);

/// How a command ended and what it printed, with bytes that are not UTF-8 replaced.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl From<process::Output> for Output {
    fn from(output: process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

/// Runs a command to its end, whatever its status.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    match command.output() {
        Ok(output) => output.into(),
        Err(error) => panic!("cannot run {command:?}: {error}"),
    }
}

/// Runs a command to its end, and fails the test with its output unless it succeeds.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = run(command);
    assert!(output.status.success(), "{command:?} ended with {output}");
    output
}

/// Polls until `probe` gives a value, and fails the test after a minute.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Polls until `condition` holds, and fails the test after a minute.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A [`std::process::Child`] that is killed when dropped.
#[derive(Debug)]
pub struct Child(process::Child);

impl Child {
    /// Starts a command as it is.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot run {command:?}: {error}"),
        }
    }

    /// Starts a command with pipes for its standard input and output.
    #[track_caller]
    pub fn piped(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    /// The next line of its output, without the newline.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let stdout = self.0.stdout.as_mut().expect("a piped standard output");
        // Unbuffered, so that whoever reads the pipe next misses nothing.
        let (mut line, mut byte) = (Vec::new(), [0]);
        loop {
            stdout.read_exact(&mut byte).expect("a line from the child");
            if byte == *b"\n" {
                return String::from_utf8_lossy(&line).into_owned();
            }
            line.extend(byte);
        }
    }

    /// Writes a line to its input.
    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        let stdin = self.0.stdin.as_mut().expect("a piped standard input");
        stdin.write_all(format!("{line}\n").as_bytes()).expect("a child that reads");
    }

    /// Sends it a signal by number, such as 2 for Ctrl-C.
    #[track_caller]
    pub fn signal(&self, number: i32) {
        let signal = Signal::from_named_raw(number).expect("a standard signal");
        rustix::process::kill_process(Pid::from_child(&self.0), signal).expect("a live child");
    }

    /// Closes its input and waits for its end. The output holds what is left in its pipes.
    pub fn finish(mut self) -> Output {
        fn drain(pipe: Option<impl Read>) -> Vec<u8> {
            let mut bytes = Vec::new();
            if let Some(mut pipe) = pipe {
                pipe.read_to_end(&mut bytes).expect("a readable pipe");
            }
            bytes
        }
        drop(self.0.stdin.take());
        let stderr = self.0.stderr.take();
        let stderr = thread::spawn(|| drain(stderr));
        let stdout = drain(self.0.stdout.take());
        let stderr = stderr.join().expect("the child's standard error");
        process::Output { status: self.0.wait().expect("our own child"), stdout, stderr }.into()
    }
}

impl Deref for Child {
    type Target = process::Child;

    fn deref(&self) -> &process::Child {
        &self.0
    }
}

impl DerefMut for Child {
    fn deref_mut(&mut self) -> &mut process::Child {
        &mut self.0
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
