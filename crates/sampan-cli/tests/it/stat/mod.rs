//! The tests of `sampan stat`, and what they share.

mod layouts;
mod machines;
mod targets;
mod threads;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use sampan_testkit::{Child, program, sampan_path};
use serde_json::Value;

/// A running `tests/programs/writers.c`.
struct Writers {
    child: Child,
    /// The event that counts its writes.
    event: String,
}

impl Writers {
    fn start() -> Self {
        let mut child = Child::piped(&mut Command::new(program("writers")));
        let event = format!("mem:{}:w", child.read_line());
        Self { child, event }
    }

    /// The program, and its event: the address is the same in every run.
    fn program() -> (PathBuf, String) {
        (program("writers"), Self::start().event)
    }

    fn obey(&mut self, order: &str) {
        self.child.send_line(order);
        self.child.read_line();
    }

    /// Returns once `stat` counts. It counts until it is finished, under the limits of `ulimit`.
    fn attach(&self, ulimit: &str, arguments: &[&str]) -> Child {
        let mut stat = Command::new("sh");
        stat.args(["-c", &format!(r#"{ulimit}; exec "$@""#), "sh"]).arg(sampan_path());
        stat.args(["stat", "-e", &self.event, "-p", &self.child.id().to_string()]);
        stat.args(arguments).args(["--", "sh", "-c", "echo; exec cat"]);
        let mut stat = Child::piped(stat.stderr(Stdio::piped()));
        stat.read_line();
        stat
    }
}

fn objects(text: &str) -> Vec<Value> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"))).collect()
}

#[track_caller]
fn value(object: &Value) -> f64 {
    object["counter-value"]
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or_else(|| panic!("{object}"))
}
