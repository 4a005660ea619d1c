//! The functions of Python, Ruby and PHP programs, in every command.

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Child, Folded, is_root, perf_6_1, program, pythons, repository, require_root, run, runtimes,
    sampan, sampan_path, scratch, succeed, tool, wait_for,
};

use crate::attaching::attach_until;

use crate::deep_stacks::{assert_mostly, record};

const WRONG: &str = "caller_a.*leaf_b|caller_b.*leaf_a";

fn script(name: &str) -> String {
    repository("tests/programs").join(name).display().to_string()
}

fn python() -> PathBuf {
    tool("/usr/bin/python3")
}

/// A pattern for Python functions of one `file` that call each other, with `..` for any frames between two.
fn calls(file: &str, functions: &str) -> String {
    let frame = |name: &str| {
        if name == ".." { "(;[^;]+)*".into() } else { format!(r";{name} \({file}\.py\)") }
    };
    functions.split(' ').map(frame).collect()
}

fn scene(flags: &[&str], python: &Path, name: &str) -> Folded {
    record(flags, python, &[&script("python/scenes.py"), name])
}

fn in_folder(folder: &Path, words: &str) -> String {
    succeed(sampan().current_dir(folder).args(words.split(' '))).stdout
}

/// A scene that has said that it is ready.
fn started(python: &Path, name: &str) -> Child {
    let mut child = Child::piped(Command::new(python).arg(script("python/scenes.py")).arg(name));
    assert_eq!(child.read_line().trim(), "ready");
    child
}

fn line_of(comment: &str) -> usize {
    let text = std::fs::read_to_string(script("python/scenes.py")).unwrap();
    1 + text.lines().position(|line| line.ends_with(comment)).unwrap()
}

fn no_speed_of_calls_gives_a_wrong_python_stack() {
    let whole = calls(
        "two_callers",
        r"<module> main caller_. Shared\.call .. Shared\.call\.<locals>\.<lambda> leaf_.",
    );
    for python in pythons() {
        for (call_us, idle_threads) in [("2", "0"), ("500", "300")] {
            let stacks = record(
                &["-F", "3000"],
                &python,
                &[&script("python/two_callers.py"), call_us, "400", idle_threads],
            );
            stacks.assert_absent(WRONG);
            stacks.assert_absent(";_PyEval_EvalFrameDefault");
            assert_mostly(&stacks, &format!(";_start;.*{whole}"), "leaf_|unknown Python");
        }
    }
}

fn each_threads_weight_is_its_cpu_time_and_a_split_is_true() {
    let stacks = record(
        &["-F", "9000"],
        &python(),
        &[&script("python/two_callers.py"), "20", "1500", "0", "one-leaf"],
    );
    let (first, second) = (stacks.weight(";caller_a ") as f64, stacks.weight(";caller_b ") as f64);
    assert!((first / (first + second) - 0.7).abs() < 0.08, "{stacks}");
    assert!((1.35e9..1.9e9).contains(&(stacks.total() as f64)), "{stacks}");
}

fn frames_interleave_through_callbacks_generators_and_coroutines() {
    for python in pythons() {
        let stacks = scene(&["-F", "3000"], &python, "callbacks");
        for callers in [
            "callbacks .. produce",
            "callbacks .. outer_coroutine leaf_coroutine",
            "callbacks .. compare",
        ] {
            stacks.assert_share(&calls("scenes", &format!("<module> {callers} spin")), 0.08);
        }
        stacks.assert_share(r"\(events\.py\);.*(_asyncio|task_step).*;outer_coroutine ", 0.08);
    }
}

fn a_python_stack_may_be_deeper_than_the_kernels_copy() {
    // At this rate all the stacks fit in the recorder's queue, so none is shed however slowly it runs.
    let stacks = scene(&["-F", "200"], &python(), "deep");
    let recursion = calls("scenes", "recurse") + r"(;[^;(]+)*";
    assert_mostly(
        &stacks,
        &format!(r";_start;.*;deep \(scenes\.py\)({recursion}){{301}};spin "),
        ";spin |unknown Python",
    );
}

fn a_function_at_the_address_of_a_freed_one_has_its_own_name() {
    for python in pythons() {
        let stacks = scene(&["-F", "3000"], &python, "generated");
        stacks.assert_absent("made_a.*only_b|made_b.*only_a");
        assert_mostly(&stacks, r";made_. \(<string>\);only_. ", "only_|unknown Python");
    }
}

fn a_forked_child_has_its_frames() {
    assert_mostly(
        &scene(&[], &python(), "forks"),
        &calls("scenes", "forks in_child spin"),
        ";spin |unknown Python",
    );
}

fn a_process_in_a_container_has_its_frames() {
    require_root();
    let (python, scenes) = (python().display().to_string(), script("python/scenes.py"));
    let stacks =
        record(&[], &tool("unshare"), &["--pid", "--mount", "--fork", &python, &scenes, "threads"]);
    assert_mostly(
        &stacks,
        &format!("^(a worker with a long name|another);.*{}", calls("scenes", "contend spin")),
        ";spin |unknown Python",
    );
}

fn threads_have_their_names_and_a_wait_for_the_gil_is_told_apart() {
    let stacks = scene(&["--off-cpu"], &python(), "threads");
    for thread in ["a worker with a long name", "another"] {
        let waits =
            format!(r"^{thread};.*{};\[waiting for the GIL\]", calls("scenes", "contend spin"));
        stacks.assert_share(&waits, 0.02);
    }
    stacks.assert_absent(r"Thread\.join.*\[waiting for the GIL\].*sem_wait");
}

fn a_slow_system_call_has_its_python_callers() {
    require_root();
    let mut trace = sampan();
    trace
        .args(["trace", "--slower-than", "200ms", "--"])
        .arg(python())
        .arg(script("python/scenes.py"));
    let text = succeed(trace.arg("naps")).stderr;
    assert!(text.contains("nap (scenes.py)") && text.contains("naps (scenes.py)"), "{text}");
}

fn a_running_process_can_be_attached_to_and_reported_in_every_view() {
    let (child, folder) = (started(&python(), "runs_on"), scratch());
    attach_until(&folder, &["record"], &child, |it| it.total().samples() >= 60);

    let view = |frames: &str| {
        Folded::parse(&in_folder(&folder, &format!("report --format=folded --frames {frames}")))
    };
    let functions = calls("scenes", "<module> runs_on spin");
    assert_mostly(&view("runtime"), &format!("^python3{functions} "), "spin|unknown Python");
    assert_mostly(
        &view("all"),
        &format!("{functions};_PyEval_EvalFrameDefault"),
        "_PyEval_EvalFrameDefault",
    );
    view("native").assert_absent(r"\.py|Python frames");

    assert!(in_folder(&folder, "report --format=json").contains(r#""language":"Python""#));
    assert!(in_folder(&folder, "script").contains(&format!("scenes.py:{}", line_of("# hot line"))));
    let annotated = in_folder(&folder, "annotate spin");
    assert!(
        annotated.lines().any(|line| line.contains("# hot line") && line.contains('%')),
        "{annotated}"
    );
    in_folder(&folder, "convert -o copy.data");
    assert!(in_folder(&folder, "report -i copy.data").contains("spin (scenes.py)"));
    let perf =
        succeed(Command::new(perf_6_1()).current_dir(&folder).args(["script", "-F", "ip,sym"]))
            .stdout;
    assert!(perf.contains("_PyEval_EvalFrameDefault") && perf.contains("Py_BytesMain"), "{perf}");
}

fn without_runtimes_stacks_are_native() {
    let stacks = scene(&["--no-runtimes"], &python(), "forks");
    stacks.assert_absent(r"\.py|Python frames");
    stacks.assert_share(";_PyEval_EvalFrameDefault", 0.5);
}

fn a_snapshot_shows_a_deadlock_and_the_suspended_tasks() {
    for python in pythons() {
        let child = started(&python, "hangs");
        let deadlock = format!("scenes.py:{}", line_of("# deadlock line"));
        for stop in [None, Some("--stop")] {
            let text = wait_for("both threads to block", || {
                let text =
                    succeed(sampan().args(["snapshot", "-p", &child.id().to_string()]).args(stop))
                        .stdout;
                let blocked = text
                    .split("\n\n")
                    .filter(|group| group.contains(&deadlock))
                    .collect::<String>();
                (blocked.contains("left ") && blocked.contains("right ")).then_some(text)
            });
            let task =
                text.split("\n\n").find(|group| group.starts_with("1 task suspended: listener"));
            let line = format!("scenes.py:{}", line_of("# task line"));
            assert!(
                task.is_some_and(
                    |task| task.contains(&line) && task.contains("Event.wait (locks.py)")
                ),
                "{text}"
            );
        }
    }
}

fn a_snapshot_has_the_frames_of_a_running_thread() {
    let child = started(&python(), "runs_on");
    wait_for("a capture", || {
        let stacks = Folded::parse(
            &succeed(sampan().args(["snapshot", "--folded", "-p", &child.id().to_string()])).stdout,
        );
        (stacks.weight(&calls("scenes", "<module> runs_on spin")) > 0).then_some(())
    });
}

fn where_events_are_forbidden_record_offers_snapshots_and_they_work() {
    let (child, folder) = (started(&python(), "runs_on"), scratch());
    let forbidden = |words: &str| {
        let mut command = Command::new(program("denies_perf"));
        run(command.current_dir(&folder).arg(sampan_path()).args(words.split(' ')))
    };
    let refusal = forbidden(&format!("record -p {}", child.id())).stderr;
    let offer =
        refusal.split('`').find_map(|part| part.strip_prefix("sampan snapshot")).expect(&refusal);
    assert!(forbidden(&format!("snapshot{offer} -d 300ms")).status.success());
    let stacks = Folded::parse(&in_folder(&folder, "report --format=folded"));
    stacks.assert_share(&calls("scenes", "<module> runs_on spin"), 0.7);
}

fn ruby_stacks_are_true_also_under_its_jit() {
    let whole = r";_start;.*;<main> \(two_callers\.rb\);Object#caller_. .*;Object#shared .*;block in Object#shared .*;Object#leaf_. ";
    for ruby in runtimes("ruby", "ruby") {
        let has_jit =
            run(Command::new(&ruby).args(["--yjit", "-e", "RubyVM::YJIT"])).status.success();
        for flag in ["--disable-gems"].into_iter().chain(has_jit.then_some("--yjit")) {
            let stacks = record(
                &["-F", "3000"],
                &ruby,
                &[flag, &script("ruby/two_callers.rb"), "20", "400"],
            );
            stacks.assert_absent(WRONG);
            assert_mostly(&stacks, whole, "leaf_|unknown Ruby");
        }
    }
}

fn php_stacks_are_true_also_under_its_jit() {
    let whole =
        r";_start;.*;\{main\} \(two_callers\.php\);caller_. .*;shared .*;array_map;(.*;)?leaf_. ";
    for php in runtimes("php", "php") {
        for jit in ["disable", "tracing", "function"] {
            // By default opcache passes over a file that is under 2 s old, as an ordinary user's copy may be.
            let settings = format!(
                "-dopcache.enable_cli=1 -dopcache.file_update_protection=0 \
                 -dopcache.jit_buffer_size=16M -dopcache.jit={jit}"
            );
            let program = script("php/two_callers.php");
            let arguments: Vec<_> = settings.split(' ').chain([&*program, "20", "400"]).collect();
            let stacks = record(&["-F", "3000"], &php, &arguments);
            stacks.assert_absent(WRONG);
            assert_mostly(&stacks, whole, "leaf_|unknown PHP");
            assert!(
                jit == "disable"
                    || php != Path::new("/usr/bin/php")
                    || stacks.share(r"\[jit\]") > 0.2,
                "{stacks}"
            );
        }
    }
}

fn without_privilege_another_event_keeps_native_stacks_and_says_why() {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "-e", "page-faults", "--"]).arg(python());
    let said = succeed(record.args(["-c", "import json"])).stderr;
    let stacks = Folded::parse(&in_folder(&folder, "report --format=folded"));
    assert_eq!(said.contains("only a profile of time has Python frames"), !is_root(), "{said}");
    assert_eq!(stacks.weight(r"importlib|Python frames") > 0, is_root(), "{stacks}");
}

sampan_testkit::tests![
    no_speed_of_calls_gives_a_wrong_python_stack.as_each_user(),
    each_threads_weight_is_its_cpu_time_and_a_split_is_true.as_each_user(),
    frames_interleave_through_callbacks_generators_and_coroutines.as_each_user(),
    a_python_stack_may_be_deeper_than_the_kernels_copy.as_each_user(),
    a_function_at_the_address_of_a_freed_one_has_its_own_name.as_each_user(),
    a_forked_child_has_its_frames.as_each_user(),
    a_process_in_a_container_has_its_frames,
    threads_have_their_names_and_a_wait_for_the_gil_is_told_apart.as_each_user(),
    a_slow_system_call_has_its_python_callers,
    a_running_process_can_be_attached_to_and_reported_in_every_view.as_each_user(),
    without_runtimes_stacks_are_native,
    a_snapshot_shows_a_deadlock_and_the_suspended_tasks.as_ordinary_user(),
    a_snapshot_has_the_frames_of_a_running_thread.as_each_user(),
    where_events_are_forbidden_record_offers_snapshots_and_they_work.as_ordinary_user(),
    ruby_stacks_are_true_also_under_its_jit.as_each_user(),
    php_stacks_are_true_also_under_its_jit.as_each_user(),
    without_privilege_another_event_keeps_native_stacks_and_says_why.as_each_user(),
];
