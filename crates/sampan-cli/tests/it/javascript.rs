//! The functions of JavaScript programs, in each version of node that is installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Child, Folded, Guest, Terminal, compile_c_file, repository, runtimes, sampan, scratch, succeed,
    tool, wait_for,
};

use crate::attaching::attach_until;

/// The compilers, from the first tier up. Flags turn off all of them, then all but the first, and so on.
const COMPILERS: [&str; 3] = ["sparkplug", "maglev", "opt"];

fn nodes() -> Vec<PathBuf> {
    runtimes("node", "node")
}

fn script(name: &str) -> String {
    repository("tests/programs/node").join(name).display().to_string()
}

fn line_of(comment: &str) -> usize {
    let text = std::fs::read_to_string(script("scenes.js")).unwrap();
    1 + text.lines().position(|line| line.ends_with(comment)).unwrap()
}

/// A pattern for functions of scenes.js that call each other, with `..` for any frames between two.
fn calls(functions: &str) -> String {
    let frame = |name: &str| {
        if name == ".." { "(;[^;]+)*".into() } else { format!(r";{name} \(scenes\.js(:[0-9]+)?\)") }
    };
    functions.split(' ').map(frame).collect()
}

/// A folder with a perf.data.
struct Recording(PathBuf);

impl Recording {
    fn of(flags: &[&str], node: &Path, arguments: &[&str]) -> Self {
        let (folder, mut record) = (scratch(), sampan());
        record.current_dir(&folder).arg("record").args(flags).arg("--").arg(node);
        succeed(record.args(arguments));
        Self(folder)
    }

    fn of_scene(node: &Path, name: &str) -> Self {
        Self::of(&[], node, &[&script("scenes.js"), name])
    }

    fn text(&self, words: &str) -> String {
        succeed(sampan().current_dir(&self.0).args(words.split(' '))).stdout
    }

    fn stacks(&self, frames: &str) -> Folded {
        Folded::parse(&self.text(&format!("report --format=folded --frames {frames}")))
    }
}

/// How late sampan reads depends on the machine's load, so the benchmark has the exact figures.
#[track_caller]
fn assert_mostly(stacks: &Folded, whole: &str, among: &str) {
    let share = stacks.weight(whole) as f64 / stacks.weight(among) as f64;
    assert!(share >= 0.5, "{whole} holds {share:.3} of {among} in:\n{stacks}");
}

/// The family and the depth of a step of stress.js, whose name and file must agree.
fn step(frame: &str) -> Option<(usize, usize)> {
    let (name, file) = frame.strip_prefix("step_")?.split_once(' ').unwrap();
    let (family, depth) = name.split_once('_').unwrap();
    assert!(file.starts_with(&format!("(family_{family}.js)")), "{frame}");
    Some((family.parse().unwrap(), depth.parse().unwrap()))
}

/// Checks each caller and callee, and the line of each call, in a recording of stress.js. Counts the lines.
fn check_stress(recording: &Recording) -> usize {
    let (text, mut lines) = (recording.text("script --frames runtime"), 0);
    for sample in text.split("\n\n") {
        let frames = sample.lines().filter_map(|line| line.trim().strip_prefix("0 "));
        let frames: Vec<_> = frames.collect();
        for pair in frames.windows(2).filter(|pair| !pair.iter().any(|it| it.contains("[unknown")))
        {
            let (callee, caller) = (pair[0], pair[1]);
            let is_true = match (step(caller), step(callee)) {
                (_, Some((family, 0))) => caller.starts_with(&format!("slot_{} ", family % 5)),
                (outer, Some((family, depth))) => outer == Some((family, depth - 1)),
                (Some((_, depth)), None) => {
                    depth == 10 && callee.starts_with("upset ")
                        || depth == 7 && callee.starts_with("[regular expression]")
                }
                (None, None) => {
                    !caller.starts_with("slot_")
                        && (!callee.starts_with("slot_") || caller.starts_with("call "))
                }
            };
            assert!(is_true, "{caller} does not call {callee}:\n{sample}");
            if let (Some((_, depth)), Some((_, line))) = (step(caller), caller.rsplit_once(':')) {
                assert_eq!(line, format!("{})", 4 * depth + 4), "{sample}");
                lines += 1;
            }
        }
    }
    lines
}

fn each_tier_has_true_callers_and_lines() {
    for node in nodes() {
        let options = succeed(Command::new(&node).arg("--v8-options")).stdout;
        let compilers = COMPILERS.iter().filter(|name| options.contains(&format!(" --{name} (")));
        let flags: Vec<_> = compilers.map(|name| format!("--no-{name}")).collect();
        for flags in (0..=flags.len()).map(|tier| &flags[tier..]) {
            let program = script("stress.js");
            let arguments = flags.iter().map(String::as_str).chain([&program, "steady", "300"]);
            let recording = Recording::of(&[], &node, &arguments.collect::<Vec<_>>());
            assert!(check_stress(&recording) > 50, "{node:?} {flags:?}");
            let stacks = recording.stacks("mixed");
            // A stripped binary's frames start with a bracket, as the unknown ones do.
            let known = r"(;([^\[;]|\[lib)[^;]*)*";
            let whole = format!(r";_start{known};slot_. [^;]*{known};step_._8 ");
            assert_mostly(&stacks, &whole, ";step_._8 ");
            let broken = stacks.weight(r"JavaScript frames|\[truncated") as f64;
            let all = stacks.weight(r"JavaScript frames|\[truncated|\.js\)") as f64;
            println!("{flags:?}: {:.1}% of the time has an unknown part", 100.0 * broken / all);
            stacks.assert_absent(r"\.js\);Builtins_(Interpreter|CEntry|Call_)|\.js\);\[jit\]");
        }
    }
}

fn no_stack_is_wrong_while_closures_churn_or_code_is_collected_and_deoptimized() {
    for node in nodes() {
        for mode in ["closures", "collect"] {
            let recording =
                Recording::of(&["-F", "2000"], &node, &[&script("stress.js"), mode, "700"]);
            assert!(check_stress(&recording) > 50, "{node:?} {mode}");
        }
    }
}

fn functions_have_the_names_that_v8_gives_them() {
    let whole = calls(
        "names repeat <anonymous> Shape get.area measure helpers.inferred produce <anonymous>",
    );
    for node in nodes() {
        let recording = Recording::of_scene(&node, "names");
        let whole = format!(r"{whole};größe \(odd\.js\){}", calls("spin"));
        assert_mostly(&recording.stacks("runtime"), &whole, ";spin ");
        assert!(recording.text("script").contains("(odd.js:104)"), "{node:?}");
    }
}

fn webassembly_and_regular_expressions_keep_the_stack_whole() {
    for node in nodes() {
        let recording = Recording::of_scene(&node, "foreign");
        let stacks = recording.stacks("mixed");
        let into_wasm =
            format!(r";_start;.*{}(;\[WebAssembly\])+", calls("foreign repeat intoWasm"));
        assert_mostly(&stacks, &format!("{into_wasm}{}", calls("spin")), ";spin ");
        assert_mostly(&stacks, &format!("{into_wasm} [0-9]+$"), r"WebAssembly\] [0-9]+$");
        let matches = format!(r";_start;.*{};\[regular expression\]", calls("matches .."));
        assert_mostly(&stacks, &matches, ";matches ");
        stacks.assert_share(r"WebAssembly\] [0-9]+$", 0.03);
        stacks.assert_absent(r"(intoWasm|repeat) [^;]*;spin |repeat [^;]*;\[(Web|regular)");
    }
}

fn a_perf_map_adds_only_the_names_of_webassembly_and_regular_expressions() {
    let arguments = ["--perf-basic-prof", &script("scenes.js"), "foreign"];
    let recording = Recording::of(&[], &tool("node"), &arguments);
    let pid = std::fs::read_to_string(recording.0.join("pid")).unwrap();
    std::fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    let stacks = recording.stacks("mixed");
    assert_mostly(
        &stacks,
        &format!(";_start;.*;[^;]*outer[^;]*;.*{} [0-9]+$", calls("spin")),
        "spin ",
    );
    stacks.assert_share(r";\[WebAssembly\];[^;]*leaf", 0.03);
    stacks.assert_share(r";\[regular expression\];RegExp", 0.03);
}

fn stacks_lead_into_an_addon_and_back() {
    let addon = compile_c_file(script("addon.c"), &["-shared", "-fPIC"]);
    for node in nodes() {
        let arguments = [&script("scenes.js"), "addon", addon.to_str().unwrap()];
        let stacks = Recording::of(&[], &node, &arguments).stacks("mixed");
        let native = format!(";_start;.*{};native_call", calls("addon repeat intoAddon .."));
        assert_mostly(&stacks, &format!("{native};native_spin"), "native_spin");
        assert_mostly(&stacks, &format!("{native};napi_call_function{}", calls("spin")), ";spin ");
    }
}

fn a_worker_has_its_own_functions() {
    for node in nodes() {
        let stacks = Recording::of_scene(&node, "workers").stacks("mixed");
        let worker =
            format!(";node::worker::Worker::Run;.*{}", calls("workers repeat onWorker spin"));
        assert_mostly(&stacks, &worker, "Worker::Run;.*;spin ");
        stacks.assert_absent(";_start;.*onWorker|Worker::Run;.*onMain");
    }
}

fn a_wait_has_its_callers_off_cpu_and_in_a_snapshot() {
    for node in nodes() {
        let recording = Recording::of(&["--off-cpu"], &node, &[&script("scenes.js"), "naps"]);
        assert_mostly(&recording.stacks("mixed"), &calls("naps nap"), "AtomicsWait");

        let mut child = Child::piped(Command::new(&node).arg(script("scenes.js")).arg("hangs"));
        assert_eq!(child.read_line().trim(), "ready");
        let text = wait_for("the thread to block", || {
            let text = succeed(sampan().args(["snapshot", "-p", &child.id().to_string()])).stdout;
            text.contains("FutexEmulation::Wait").then_some(text)
        });
        let line = format!("scenes.js:{}", line_of("// sleeping line"));
        assert!(text.contains(&line) && text.contains("hangs (scenes.js)"), "{text}");
    }
}

fn top_shows_the_functions() {
    let terminal = Terminal::new();
    terminal.enter(&format!("sampan top --refresh 200ms -- node {} names", script("scenes.js")));
    terminal.see("spin (scenes.js)");
}

fn a_running_node_can_be_attached_to() {
    for node in nodes() {
        let mut child = Child::piped(Command::new(&node).arg(script("scenes.js")).arg("runsOn"));
        assert_eq!(child.read_line().trim(), "ready");
        let (recording, pid) = (Recording(scratch()), child.id().to_string());
        attach_until(&recording.0, &["record"], &child, |it| it.total().samples() >= 100);

        let whole = format!(";_start;.*{} [0-9]+$", calls("runsOn repeat spin"));
        assert_mostly(&recording.stacks("mixed"), &whole, ";_start;");
        recording.stacks("native").assert_absent(r"\.js|JavaScript frames");
        let annotated = recording.text("annotate spin");
        let is_hot = |line: &str| line.contains("// hot line") && line.contains('%');
        assert!(annotated.lines().any(is_hot), "{annotated}");
        wait_for("a snapshot in the loop", || {
            let text = succeed(sampan().args(["snapshot", "--folded", "-p", &pid])).stdout;
            (Folded::parse(&text).weight(&calls("runsOn repeat spin")) > 0).then_some(())
        });
    }
}

sampan_testkit::tests![
    each_tier_has_true_callers_and_lines.as_ordinary_user().also_in(Guest::Vms),
    no_stack_is_wrong_while_closures_churn_or_code_is_collected_and_deoptimized
        .as_ordinary_user()
        .also_in(Guest::Vms),
    functions_have_the_names_that_v8_gives_them.as_ordinary_user().also_in(Guest::Vms),
    webassembly_and_regular_expressions_keep_the_stack_whole.as_ordinary_user().also_in(Guest::Vms),
    a_perf_map_adds_only_the_names_of_webassembly_and_regular_expressions,
    stacks_lead_into_an_addon_and_back.as_ordinary_user(),
    a_worker_has_its_own_functions.as_ordinary_user().also_in(Guest::Vms),
    a_wait_has_its_callers_off_cpu_and_in_a_snapshot.as_each_user(),
    top_shows_the_functions,
    a_running_node_can_be_attached_to.as_ordinary_user(),
];
