//! `sampan watch`, and snapshots that a variable triggers.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use sampan::{ErrorKind, Trigger, Variable};
use sampan_testkit::{Child, Folded, Guest, Output, guest, program, run, sampan, scratch, succeed};

use super::snapshot;

fn start() -> Child {
    let mut target = Child::piped(&mut Command::new(program("variables")));
    tell(&mut target, "nothing");
    target
}

fn tell(target: &mut Child, line: &str) {
    target.send_line(line);
    assert_eq!(target.read_line(), "done");
}

fn hits(folder: &Path) -> Folded {
    Folded::parse(&succeed(sampan().current_dir(folder).args(["report", "--format=folded"])).stdout)
}

fn watch_command(folder: &Path, flags: &[&str]) -> Output {
    let mut command = sampan();
    command.current_dir(folder).arg("watch").args(flags);
    run(command.arg("--").arg(program("variables")).arg("now"))
}

/// Watches a running process while it obeys `line`.
fn watch_process(target: &mut Child, variable: &str, line: &str) -> Folded {
    let folder = scratch();
    let mut command = sampan();
    command.current_dir(&folder).args(["watch", variable, "-p", &target.id().to_string()]);
    let mut watcher = Child::spawn(command.stderr(Stdio::piped()));
    let mut messages = BufReader::new(watcher.stderr.take().unwrap()).lines();
    let first = messages.next().unwrap().unwrap();
    assert!(first.contains("watching"), "{first}");
    tell(target, line);
    watcher.signal(2);
    assert!(watcher.finish().status.success());
    hits(&folder)
}

#[track_caller]
fn assert_credits_both_writers(hits: &Folded) {
    assert_eq!(hits.weight(";main;write_all;write_often [0-9]+$"), 700, "{hits}");
    assert_eq!(hits.weight(";other_thread;write_seldom [0-9]+$"), 300, "{hits}");
}

fn watch_credits_700_and_300_writes_exactly() {
    let folder = scratch();
    let output = watch_command(&folder, &["counter"]);
    assert_eq!(output.status.code(), Some(7), "{output}");
    for line in ["1000 writes to counter", "700   70.0%  write_often", "300   30.0%  write_seldom"]
    {
        assert!(output.stderr.contains(line), "{output}");
    }
    assert_credits_both_writers(&hits(&folder));
    assert_eq!(hits(&folder).total(), 1000);
}

fn watch_attaches_by_name_and_by_address() {
    let mut target = start();
    let address = format!("{:#x}", Variable::find(target.id(), "counter").unwrap().address());
    for variable in ["counter", &address] {
        assert_credits_both_writers(&watch_process(&mut target, variable, "write"));
    }
}

fn watch_takes_reads_fields_and_library_variables() {
    let folder = scratch();
    watch_command(&folder, &["counter", "--access"]);
    assert_eq!((hits(&folder).weight(";only_read "), hits(&folder).total()), (50, 1050));
    watch_command(&folder, &["triple+8", "--size=8"]);
    assert_eq!((hits(&folder).weight(";only_read "), hits(&folder).total()), (50, 50));
    let mut target = start();
    // `getopt` leaves the writing to a function that only the library's debug data names, which a guest lacks.
    let writer = if guest().is_some() { r";main;\[libc" } else { ";main;.*getopt" };
    for variable in ["optind", "libc:optind"] {
        let hits = watch_process(&mut target, variable, "parse");
        assert!(hits.total() >= 5 && hits.weight(writer) == hits.total(), "{hits}");
    }
}

fn a_library_variable_is_watched_where_the_program_has_copied_it() {
    let source = "#include <unistd.h>
        int main(void) { for (int i = 0; i < 10; i++) *(volatile int *)&optind = i; }";
    let (copier, folder) = (sampan_testkit::compile_c("copier", source, &[]), scratch());
    succeed(sampan().current_dir(&folder).args(["watch", "libc:optind", "--"]).arg(copier));
    assert_eq!(hits(&folder).weight(";main [0-9]+$"), 10);
    let profile = sampan::open(folder.join("perf.data")).unwrap();
    assert!(profile.event().unwrap().name().starts_with("writes to "), "{profile:?}");
}

fn watch_explains_what_it_cannot_watch() {
    let folder = scratch();
    for (variable, status, message) in [
        ("missing", 125, "there is no variable missing"),
        ("write_all", 125, "is a function"),
        ("own", 125, "each thread has"),
        ("libz:counter", 125, "has not loaded libz"),
        ("triple", 2, "choose a part with NAME+OFFSET"),
        ("counter+8", 2, "has only 8 bytes"),
        ("0xg", 2, "is not a variable"),
    ] {
        let output = watch_command(&folder, &[variable]);
        assert!(
            output.status.code() == Some(status) && output.stderr.contains(message),
            "{output}"
        );
    }
    let output = run(sampan().current_dir(&folder).args(["watch", "counter", "--", "/missing"]));
    assert_eq!(output.status.code(), Some(127), "{output}");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

fn a_trigger_fires_once_each_time_its_condition_becomes_true() {
    let mut target = start();
    let mut trigger = Trigger::builder("level > 5 && limit > 32768").open(target.id()).unwrap();
    for (level, fires) in [(5, false), (6, true), (7, false), (-1, false), (9, true)] {
        tell(&mut target, &format!("level {level}"));
        assert_eq!(trigger.poll().unwrap(), fires, "{trigger}");
        assert_eq!(trigger.to_string(), format!("level = {level}, limit = 40000"));
    }
    tell(&mut target, "level -1");
    let open = |condition, kind| Trigger::builder(condition).value_type(kind).open(target.id());
    assert!(open("level == 255", "u8").unwrap().poll().unwrap());
    assert!(open("ratio < 0.5", "f64").unwrap().poll().unwrap());
    let untyped = Trigger::builder("ratio < 0.5").open(target.id()).unwrap_err();
    assert!(untyped.to_string().contains("give its type"), "{untyped}");
    assert!(open("0x10 > 1", "u8").unwrap_err().to_string().contains("nothing is mapped"));
    target.finish();
    assert_eq!(trigger.poll().unwrap_err().kind(), ErrorKind::NotFound);
}

fn when_prints_a_snapshot_as_the_condition_becomes_true() {
    let mut target = start();
    let mut command = snapshot(&target, &["--when", "level < 0", "--every=1ms", "--json"]);
    let mut watcher = Child::piped(command.stderr(Stdio::piped()));
    tell(&mut target, "level -3");
    assert!(watcher.read_line().contains(r#""name":"variables""#));
    target.finish();
    let ended = watcher.finish();
    assert!(ended.status.success() && ended.stdout.is_empty(), "{ended}");
    assert!(ended.stderr.contains("level < 0 has become true: level = -3"), "{ended}");
}

fn when_finds_the_variables_of_a_command() {
    let flags = ["snapshot", "--when", "level == 4", "-n1", "--folded", "-q", "--"];
    let mut watcher = Child::piped(sampan().args(flags).arg(program("variables")));
    watcher.send_line("level 4");
    let lines = [watcher.read_line(), watcher.read_line()];
    assert!(lines.iter().any(|line| line.starts_with("variables;")), "{lines:?}");
    assert!(watcher.finish().status.success());
}

sampan_testkit::tests![
    a_library_variable_is_watched_where_the_program_has_copied_it,
    watch_credits_700_and_300_writes_exactly.as_each_user().also_in(Guest::FourCpus),
    watch_attaches_by_name_and_by_address.as_ordinary_user().also_in(Guest::FourCpus),
    watch_takes_reads_fields_and_library_variables.also_in(Guest::FourCpus),
    watch_explains_what_it_cannot_watch.also_in(Guest::FourCpus),
    a_trigger_fires_once_each_time_its_condition_becomes_true.also_in(Guest::FourCpus),
    when_prints_a_snapshot_as_the_condition_becomes_true
        .as_ordinary_user()
        .also_in(Guest::FourCpus),
    when_finds_the_variables_of_a_command.also_in(Guest::FourCpus),
];
