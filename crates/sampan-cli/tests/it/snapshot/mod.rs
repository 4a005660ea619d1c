//! `sampan snapshot` and `sampan watch`, and what their tests share.

mod stacks;
mod targets;
mod variables;

use std::path::Path;
use std::process::Command;

use sampan_event::procfs;
use sampan_testkit::{Child, sampan, succeed, wait_for, wait_until};
use serde_json::Value;

/// The threads of `waiters.c` that sleep, besides the main one.
const SLEEPERS: [&str; 7] = ["sleep", "pause", "lock", "epoll", "futex", "stale", "grown"];

/// Starts `waiters.c`, and returns once its threads are where they stay.
fn start(program: &Path, mode: &[&str]) -> Child {
    let mut target = Child::piped(Command::new(program).args(mode));
    assert_eq!(target.read_line(), "ready");
    wait_until("the threads sleep", || {
        let asleep = |(name, state): &(String, char)| SLEEPERS.contains(&&**name) && *state == 'S';
        states(&target).iter().filter(|thread| asleep(thread)).count() == SLEEPERS.len() + 1
    });
    let pid = target.id();
    wait_until("the main thread sleeps or has exited", || {
        "SZ".contains(procfs::thread_stat(pid.into(), pid.into()).unwrap().state)
    });
    target
}

/// The name and state of each thread.
fn states(target: &Child) -> Vec<(String, char)> {
    let pid = target.id().into();
    let stats = procfs::threads(pid).unwrap().into_iter();
    let stats = stats.filter_map(|tid| procfs::thread_stat(pid, tid));
    stats.map(|stat| (stat.name.into_string().unwrap(), stat.state)).collect()
}

fn snapshot(target: &Child, flags: &[&str]) -> Command {
    let mut command = sampan();
    command.args(["snapshot", "-p", &target.id().to_string()]).args(flags);
    command
}

/// The threads of a snapshot. It is taken again if a busy machine kept a running thread from a CPU, and so from a sample.
fn threads(target: &Child, flags: &[&str]) -> Vec<Value> {
    wait_for("a snapshot in which each running thread has a stack", || {
        let process: Value =
            serde_json::from_str(&succeed(snapshot(target, flags).arg("--json")).stdout).unwrap();
        assert_eq!(process["pid"], target.id());
        let threads = process["threads"].as_array().unwrap();
        let is_missed =
            |thread: &Value| thread["state"] == "running" && frames(thread).count() == 0;
        (!threads.iter().any(is_missed)).then(|| threads.clone())
    })
}

fn frames(thread: &Value) -> impl Iterator<Item = &Value> {
    thread["frames"].as_array().unwrap().iter()
}

/// Checks all of a stack of `waiters.c`: the C library's, three of the program's, and the library's again.
#[track_caller]
fn assert_right(thread: &Value) {
    let name = thread["name"].as_str().unwrap();
    let is_own = |frame: &&Value| frame["module"].as_str().unwrap().starts_with("waiters");
    let user: Vec<_> = frames(thread).filter(|frame| frame["kernel"] == false).collect();
    let parts: Vec<_> = user.chunk_by(|one, next| is_own(one) == is_own(next)).collect();
    assert_eq!(parts.len(), if name == "spin" { 2 } else { 3 }, "{thread:#}");
    let own = parts[parts.len() - 2].iter().map(|frame| frame["function"].as_str().unwrap());
    let expected = ["leaf", "middle", "thread"].map(|part| format!("{name}_{part}"));
    assert_eq!(own.collect::<Vec<_>>(), expected, "{thread:#}");
    let mut in_library = user.iter().filter(|frame| !is_own(frame));
    assert!(in_library.all(|frame| frame["module"] == "libc.so.6"), "{thread:#}");
    assert!(thread["stack"] == "complete" || thread["stack"] == "inferred", "{thread:#}");
}

/// Checks every thread of `waiters.c` that has a name of its own.
#[track_caller]
fn assert_all_right(threads: &[Value]) {
    let is_named = |thread: &&Value| !thread["name"].as_str().unwrap().starts_with("waiters");
    assert_eq!(threads.iter().filter(is_named).inspect(|it| assert_right(it)).count(), 9);
}
