//! Python's frames on aarch64, on an old and a new kernel, and under Yama.

use std::process::Command;

use sampan_testkit::{
    Child, Folded, Guest, Setting, User, is_root, pythons, repository, sampan, scratch, succeed,
};

const UNKNOWN: &str = "[unknown Python frames]";

/// What `sampan record` has said, and what its recording holds.
struct Recording {
    said: String,
    script: String,
    folded: Folded,
}

fn record(mut recorder: Command, arguments: &[&str]) -> Recording {
    let file = scratch().join("perf.data");
    let said = succeed(recorder.args(["record", "-o"]).arg(&file).args(arguments)).stderr;
    let read = |arguments: &[&str]| succeed(sampan().args(arguments).arg("-i").arg(&file)).stdout;
    let folded = Folded::parse(&read(&["report", "--format=folded", "--exclude=[unsampled]"]));
    eprintln!("{said}");
    Recording { said, script: read(&["script"]), folded }
}

fn whole_stack(which: char) -> String {
    let frame = |name: &str| format!(r"{name} \(two_callers\.py\)");
    let [main, caller, shared, leaf] =
        ["main", &format!("caller_{which}"), r"Shared\.call", &format!("leaf_{which}")].map(frame);
    format!(";{main};{caller};{shared};.*;{leaf}[ ;]")
}

fn each_leaf_is_under_its_own_caller() {
    let paths = [pythons().remove(0), repository("tests/programs/python/two_callers.py")];
    let [python, program] = paths.each_ref().map(|path| path.to_str().unwrap());
    // A call of 5 µs on the host takes a guest about 100 µs.
    let Recording { script, folded, .. } =
        record(sampan(), &["--", python, "-S", "-I", program, "5", "1500"]);
    folded.assert_absent("caller_a.*leaf_b|caller_b.*leaf_a");
    let in_main = folded.share(r";main \(two_callers\.py\)");
    folded.assert_share(&whole_stack('a'), f64::max(0.5 * in_main, 0.1));
    folded.assert_share(&whole_stack('b'), 0.15 * in_main);

    // Python runs on while sampan reads its binary and loads the recipe, which is slow in a guest.
    let samples: Vec<_> = script.split_terminator("\n\n").collect();
    let first = samples.iter().position(|sample| sample.contains("(two_callers.py)")).unwrap();
    let samples = &samples[first..];
    let known = samples.iter().filter(|sample| !sample.contains(UNKNOWN)).count();
    let counts = format!("{known} of {} samples are known, after {first} others", samples.len());
    eprintln!("{counts}");
    // The reader that works without privilege takes fewer than 200 samples in this time.
    let (least, percent) = if is_root() { (600, 98) } else { (60, 50) };
    assert!(known >= least && 100 * known >= percent * samples.len(), "{counts}");
}

fn under_yama_attaching_gives_native_stacks_and_the_cure() {
    // QEMU may starve the other CPUs for as long as one is busy.
    const WORK: &str = "import time
print(flush=True)
while True:
    sum(range(5000))
    time.sleep(0.002)";
    let _yama = Setting::sysctl("kernel.yama.ptrace_scope", 1);
    let mut python =
        Child::piped(User::Ordinary.command(&pythons()[0]).args(["-S", "-I", "-c", WORK]));
    python.read_line();
    let Recording { said, script, folded } =
        record(User::Ordinary.sampan(), &["-p", &python.id().to_string(), "--duration=500ms"]);
    for part in ["no Python frames", "sampan record -- COMMAND", "kernel.yama.ptrace_scope to 0"] {
        assert!(said.contains(part), "{said}");
    }
    folded.assert_share(";Py_BytesMain;.*;_PyEval_EvalFrameDefault[ ;]", 0.8);
    assert!(!script.contains(UNKNOWN) && !script.contains("<module>"), "{folded}");
}

sampan_testkit::tests![
    each_leaf_is_under_its_own_caller.as_each_user().only_in(Guest::FourCpus),
    under_yama_attaching_gives_native_stacks_and_the_cure.only_in(Guest::FourCpus),
];
