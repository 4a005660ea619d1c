//! Go's stacks reach the goroutine that caused them, and snapshots show parked goroutines. Each test runs on the `go`
//! that is on `PATH`, and on Debian's 1.19.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Child, Folded, User, repository, sampan_path, scratch, skip, succeed, tool, wait_for,
};
use serde_json::Value;

const STRIPPED: &str = "-ldflags=-s -w";
/// The way from the root of a goroutine of `switches.go` to its work.
const ROOT: &str = r"^(left|right);runtime\.goexit;[^;]+;main\.(left|right);main\.repeat";

/// A program of `tests/programs/go`, built by each Go.
fn programs(flags: &[&str], sources: &[&str]) -> Vec<PathBuf> {
    if !cfg!(target_arch = "x86_64") {
        skip("only for x86_64");
    }
    let folder = repository("tests/programs/go");
    let compilers = BTreeSet::from(["go", "/usr/bin/go"].map(tool));
    let build = |go| {
        let (program, mut build) = (scratch().join("prog"), Command::new(folder.join("build.sh")));
        succeed(
            build
                .env("GO", go)
                .current_dir(&folder)
                .arg("-o")
                .arg(&program)
                .args(flags)
                .args(sources),
        );
        program
    };
    compilers.into_iter().map(build).collect()
}

/// The user frames of a recording, and a check that none is another goroutine's.
fn record(user: User, target: &[&str]) -> Folded {
    let file = scratch().join("perf.data");
    succeed(user.sampan().args(["record", "-o"]).arg(&file).args(target));
    let flags = ["report", "--format=folded", "--exclude=[unsampled]", "-i"];
    let report = succeed(user.sampan().args(flags).arg(&file)).stdout.replace(".abi0", "");
    let stacks = Folded::parse(&report);
    stacks.assert_absent(r"^left;.*;main\.right|^right;.*;main\.left|\[inferred");
    stacks
}

/// The command that runs `program`, as a target.
fn started<'a>(program: &'a Path, arguments: &[&'a str]) -> Vec<&'a str> {
    [&["--", program.to_str().unwrap()], arguments].concat()
}

#[track_caller]
fn assert_part(stacks: &Folded, whole: &str, among: &str, least: f64) {
    let share = stacks.weight(whole) as f64 / stacks.weight(among) as f64;
    assert!(share >= least, "{whole} holds {share:.3} of {among} in:\n{stacks}");
}

/// Only the assists of Go 1.19 need a capture. They are too few for the ordinary user to be sure of one.
#[track_caller]
fn assert_switches_are_crossed(stacks: &Folded, user: User, program: &Path) {
    let call =
        format!(r"{ROOT};main\.call;main\._Cfunc_c_entry;runtime\.cgocall;runtime\.asmcgocall;");
    assert_part(stacks, &call, r";runtime\.asmcgocall;", 0.97);
    let assist = format!(r"{ROOT};main\.allocate;.*;runtime\.gcAssistAlloc;runtime\.systemstack;");
    let is_old =
        succeed(Command::new(tool("go")).arg("version").arg(program)).stdout.contains(" go1.19");
    let cut = if is_old && user != User::Root {
        r"|;\[truncated\];runtime\.systemstack;runtime\.gcAssistAlloc\."
    } else {
        ""
    };
    assert_part(stacks, &(assist + cut), r"^(left|right);.*;runtime\.gcAssistAlloc1", 0.9);
    stacks.assert_absent(
        r"main\.(call|clock);.*;runtime\.gcAssistAlloc1|main\.allocate;.*;runtime\.cgocall",
    );
    let clock = format!(r"{ROOT};main\.clock;time\.Now;(time\.runtimeNow;)?time\.now");
    assert_part(stacks, &clock, r";time\.now", 0.97);
    stacks.assert_share(r"^[^;]+;runtime\.(goexit|mcall|mstart|morestack|rt0_go)[; ]", 0.9);
}

fn c_assists_and_the_vdso_have_their_goroutine_in_a_stripped_program() {
    for program in programs(&[STRIPPED], &["switches.go", "calls.go"]) {
        for user in User::each() {
            assert_switches_are_crossed(
                &record(user, &started(&program, &["400", "call", "allocate", "clock"])),
                user,
                &program,
            );
        }
    }
}

fn a_running_program_has_the_same_stacks() {
    for program in programs(&["-buildmode=pie"], &["switches.go", "calls.go"]) {
        for user in User::each() {
            let mut child = Child::piped(
                user.command(&program).args(["400", "wait", "call", "allocate", "clock"]),
            );
            assert_eq!(child.read_line(), "ready");
            // The program starts its work when it is told that the recording runs.
            let (pid, signal) = (
                child.id().to_string(),
                format!("kill -USR1 {0}; tail --pid {0} -f /dev/null", child.id()),
            );
            let finished = std::thread::spawn(move || child.finish());
            assert_switches_are_crossed(
                &record(user, &["-p", &pid, "--", "sh", "-c", &signal]),
                user,
                &program,
            );
            finished.join().unwrap();
        }
    }
}

/// How many captures the ordinary user misses depends on the machine's load.
fn least_captured(user: User) -> f64 {
    if user == User::Root { 0.9 } else { 0.3 }
}

fn a_stack_that_grows_and_a_signal_handler_have_their_goroutine() {
    for program in programs(&[STRIPPED], &["switches.go"]) {
        for user in User::each() {
            let stacks = record(user, &started(&program, &["800", "grow", "interrupt"]));
            let grown = r";runtime\.goexit;main\.grow\.[^;]+;(main\.descend;)+runtime\.morestack;runtime\.newstack;";
            assert_part(
                &stacks,
                grown,
                r";runtime\.newstack;runtime\.copystack",
                least_captured(user),
            );
            let handled =
                format!(r"{ROOT};main\.interrupt;.*;runtime\.sigreturn[^;]*;runtime\.sigtramp");
            assert_part(&stacks, &handled, r"^(left|right);.*;runtime\.sigtramp", 0.5);
            stacks.assert_absent(
                r"^[^;]+;runtime\.sigtramp|;runtime\.goexit;.*;runtime\.schedule[; ]",
            );
        }
    }
}

fn c_that_calls_back_or_reuses_the_frame_pointer_has_its_goroutine() {
    for program in programs(&[], &["switches.go", "calls.go", "callback.go", "callback_c.go"]) {
        for user in User::each() {
            let stacks = record(user, &started(&program, &["800", "clobber", "callback"]));
            let into_c = |work, function| {
                format!(r"{ROOT};main\.{work};main\._Cfunc_{function};runtime\.cgocall;")
            };
            let (clobber, callback) =
                (into_c("clobber", "c_clobber"), into_c("callback", "c_calls_back"));
            assert_part(
                &stacks,
                &format!(r"{clobber}runtime\.asmcgocall;c_clobber"),
                ";c_clobber",
                least_captured(user),
            );
            let in_c = r"runtime\.asmcgocall;c_calls_back";
            assert_part(
                &stacks,
                &format!("{callback}{in_c};c_after"),
                ";c_after",
                least_captured(user),
            );
            let unknown = if user == User::Root { "" } else { r"|\[unknown\]" };
            let called_back = format!(
                r"{callback}({in_c};calledBack;crosscall2{unknown});runtime\.cgocallback;.*;main\.calledBack"
            );
            assert_part(&stacks, &called_back, r";main\.calledBack", 0.9);
        }
    }
}

/// Go 1.19 shrinks the stack of a goroutine while it assists, and another gets the old one.
fn an_assist_never_has_the_callers_of_another_goroutine() {
    for program in programs(&[], &["switches.go"]) {
        let user = *User::each().last().unwrap();
        let flags = ["-F", "10000", "--no-runtimes", "--call-graph", "dwarf,8192"];
        let stacks = record(user, &[&flags, &started(&program, &["2000", "crowd"])[..]].concat());
        assert!(stacks.weight(r"^(left|right);.*;runtime\.gcAssistAlloc1") > 0, "{stacks}");
    }
}

/// The line of a program that ends with this comment.
fn line_of(file: &str, comment: &str) -> usize {
    let source = fs::read_to_string(repository("tests/programs/go").join(file)).unwrap();
    source.lines().position(|line| line.ends_with(comment)).unwrap() + 1
}

fn a_stripped_program_has_the_lines_of_its_calls() {
    for program in programs(&[STRIPPED], &["switches.go"]) {
        let file = scratch().join("perf.data");
        succeed(
            Command::new(sampan_path())
                .args(["record", "-o"])
                .arg(&file)
                .args(started(&program, &["300", "clock"])),
        );
        let flags = ["script", "-F", "ip,sym,srcline", "-i"];
        let script = succeed(Command::new(sampan_path()).args(flags).arg(&file)).stdout;
        let lines: Vec<_> = script.lines().map(str::trim).collect();
        for (function, comment) in
            [(" main.left", "// left line"), (" main.right", "// right line")]
        {
            let places = lines.windows(2).filter(|two| two[0].ends_with(function));
            let places: BTreeSet<_> =
                places.map(|two| two[1].rsplit('/').next().unwrap()).collect();
            let line = format!("switches.go:{}", line_of("switches.go", comment));
            assert_eq!(places, BTreeSet::from([&*line]), "{script}");
        }
    }
}

fn a_snapshot_groups_the_parked_goroutines_and_mixes_no_moments() {
    let built = [STRIPPED, "-buildmode=pie"].map(|flag| programs(&[flag], &["parked.go"]));
    let user = *User::each().last().unwrap();
    for program in built.concat() {
        let mut child = Child::piped(&mut user.command(&program));
        assert_eq!(child.read_line(), "ready");
        let snapshot = |flags: &[&str]| {
            succeed(user.sampan().args(["snapshot", "-p", &child.id().to_string()]).args(flags))
                .stdout
        };
        let text = wait_for("the goroutines to park", || {
            let titles = [
                "\n3 goroutines in chan receive: ",
                "parked.go:",
                "\n1 goroutine in sleep: ",
                "main.contend",
            ];
            Some(snapshot(&[])).filter(|text| titles.iter().all(|it| text.contains(it)))
        });
        for (function, comment) in
            [("main.receive", "// receive line"), ("main.inlined", "// lock line")]
        {
            let place = format!("parked.go:{}", line_of("parked.go", comment));
            assert!(
                text.lines()
                    .any(|line| line.trim().starts_with(function) && line.ends_with(&place)),
                "{text}"
            );
        }
        assert!(!text.contains("in GC worker"), "{text}");

        let mut moving = 0;
        while moving < 100 {
            let process: Value = serde_json::from_str(&snapshot(&["--json"])).unwrap();
            for task in process["tasks"].as_array().unwrap() {
                let frames = task["frames"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["function"].as_str().unwrap());
                let mut frames: Vec<_> = frames.map(|it| it.trim_end_matches(".abi0")).collect();
                frames.dedup();
                assert_eq!(frames.last(), Some(&"runtime.goexit"), "{task}");
                let Some(end) = frames.iter().position(|&it| it == "main.alternate") else {
                    continue;
                };
                let expected = match task["wait_reason"].as_str().unwrap() {
                    "chan send" => ["runtime.chansend1", "main.redDescent"],
                    "chan receive" => ["runtime.chanrecv1", "main.blueDescent"],
                    _ => continue,
                };
                assert_eq!(frames[end - 2..end], expected, "{task}");
                moving += 1;
            }
        }
    }
}

sampan_testkit::tests![
    a_running_program_has_the_same_stacks,
    a_snapshot_groups_the_parked_goroutines_and_mixes_no_moments,
    a_stack_that_grows_and_a_signal_handler_have_their_goroutine,
    a_stripped_program_has_the_lines_of_its_calls,
    an_assist_never_has_the_callers_of_another_goroutine,
    c_assists_and_the_vdso_have_their_goroutine_in_a_stripped_program,
    c_that_calls_back_or_reuses_the_frame_pointer_has_its_goroutine,
];
