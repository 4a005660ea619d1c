//! No caller is guessed unless that is asked for, and every format shows where a guess begins.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan::records::{StackQuality, Truncation};
use sampan_testkit::{Folded, perf_6_1, program, sampan, scratch, succeed};

const WRONG_CALLER: &str = ";caller_a;.*leaf_b|;caller_b;.*leaf_a";
const GUESSED: &str = r";main;caller_a;(recurse;)+\[inferred\];(recurse;)+leaf_a[; ]";

/// With a size of its own for the stack copy, sampan captures no more than that.
fn record(flags: &[&str], program: &Path, arguments: &[&str]) -> PathBuf {
    let file = scratch().join("perf.data");
    succeed(
        sampan()
            .args(["record", "--call-graph=dwarf,65528"])
            .args(flags)
            .arg("-o")
            .arg(&file)
            .arg(program)
            .args(arguments),
    );
    file
}

fn print(file: &Path, words: &str) -> String {
    succeed(sampan().args(words.split(' ')).arg("-i").arg(file)).stdout
}

fn folded(file: &Path, flags: &str) -> Folded {
    Folded::parse(&print(file, format!("report --format=folded --weight=samples {flags}").trim()))
}

fn no_speed_of_alternation_gives_a_wrong_caller() {
    let program = program("two_callers");
    let speeds = ["100", "1700", "10000", "150000"];
    let runs = ["recursion", "frame"].into_iter().flat_map(|depth| speeds.map(|us| (depth, us)));
    for (depth, cycle) in runs.chain([("descent", "1000000")]) {
        let stacks = folded(&record(&[], &program, &[depth, cycle, "250"]), "");
        stacks.assert_absent(WRONG_CALLER);
        stacks.assert_absent(r"\[inferred");
        stacks
            .assert_share(r"^two_callers;\[truncated\];(recurse;|large_frame;)+leaf_[ab][; ]", 0.7);
    }
}

fn every_format_shows_where_a_guess_begins() {
    // On a busy machine, the kernel's functions would push the marker out of the text report's table.
    let file = record(
        &["--infer-stacks", "-e", "cpu-clock:u"],
        &program("two_callers"),
        &["descent", "200000", "1"],
    );
    let stacks = folded(&file, "");
    stacks.assert_share(GUESSED, 0.3);
    // A leaf is out of reach of its caller, so each stack with both must have the marker.
    stacks.assert_absent(";caller_.;(recurse;)+leaf_");
    for format in ["text", "tree", "json", "csv", "svg", "firefox", "speedscope"] {
        let text = print(&file, &format!("report --format={format}"));
        assert!(text.contains("[inferred]"), "{format}:\n{text}");
    }
    assert!(print(&file, "report --callers recurse").contains("[inferred]"));
    let pprof = scratch().join("profile.gz");
    print(&file, &format!("report --format=pprof -o {}", pprof.display()));
    succeed(Command::new("gzip").arg("-d").arg(&pprof));
    assert!(fs::read(pprof.with_extension("")).unwrap().windows(10).any(|it| it == b"[inferred]"));

    let script = print(&file, "script -F ip,sym");
    let marked = script.matches("ffffffffffffffff [inferred]\n").count() as u64;
    assert_eq!(marked, stacks.weight(r";\[inferred\];"));

    let copy = scratch().join("copy.data");
    print(&file, &format!("convert -o {}", copy.display()));
    assert_eq!(folded(&copy, "").weight(GUESSED), stacks.weight(GUESSED));
}

fn perfs_files_are_joined_only_on_request() {
    let (file, copy) = (scratch().join("perf.data"), scratch().join("copy.data"));
    let mut perf = Command::new(perf_6_1());
    perf.args(["record", "-N", "-e", "cpu-clock:u", "-F", "999", "-m", "8M"]);
    perf.args(["--call-graph=dwarf,16384", "-o"]).arg(&file).arg(program("two_callers"));
    succeed(perf.args(["descent", "200000", "1"]));

    let plain = folded(&file, "");
    plain.assert_absent(r";caller_.;.*leaf_|\[inferred");
    plain.assert_share(r";\[truncated\];(recurse;)+leaf_a", 0.3);
    let inferred = folded(&file, "--infer-stacks");
    inferred.assert_share(GUESSED, 0.3);
    assert!(!print(&file, "script").contains("[inferred]"));
    assert!(print(&file, "script --infer-stacks").contains("[inferred]"));
    print(&file, &format!("convert --infer-stacks -o {}", copy.display()));
    assert_eq!(folded(&copy, "").weight(GUESSED), inferred.weight(GUESSED));
}

fn a_handler_on_an_alternate_stack_says_why_its_stack_ends() {
    let program = program("alternate_stack");
    for arguments in [&["below", "150"], &["above", "150"]] {
        let profile = sampan::open(record(&[], &program, arguments)).unwrap();
        let mut samples = 0;
        for (stack, cost) in profile.stacks() {
            if stack.frames().any(|frame| frame.function().name() == "handler") {
                assert_eq!(stack.quality(), StackQuality::Truncated(Truncation::StackSwitched));
                samples += cost.samples();
            }
        }
        assert!(samples > 100, "{samples}");
    }
}

sampan_testkit::tests![
    no_speed_of_alternation_gives_a_wrong_caller.as_each_user(),
    every_format_shows_where_a_guess_begins.as_each_user(),
    perfs_files_are_joined_only_on_request,
    a_handler_on_an_alternate_stack_says_why_its_stack_ends.as_each_user(),
];
