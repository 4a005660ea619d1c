//! Whole stacks through the generated code of wasmtime, LuaJIT and Python's trampolines, and the advice on its names.

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan::{Profile, WarningKind};
use sampan_testkit::{
    Child, Folded, pythons, repository, runtimes, sampan, scratch, succeed, tool,
};

use crate::attaching::attach_until;

const CUT: &str = r"\[truncated\]|\[unknown\]";

fn command(runtime: &Path, flags: &[&str], script: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(runtime);
    command.args(flags).arg(repository("tests/programs/jit").join(script)).args(arguments);
    command
}

fn started(flags: &[&str], program: &Command) -> PathBuf {
    let (folder, mut record) = (scratch(), sampan());
    record.current_dir(&folder).arg("record").args(flags).arg("--");
    succeed(record.arg(program.get_program()).args(program.get_args()));
    folder.join("perf.data")
}

fn attached(flags: &[&str], program: &mut Command) -> PathBuf {
    attached_until(flags, program, |_| true)
}

fn attached_until(flags: &[&str], program: &mut Command, is_done: fn(&Profile) -> bool) -> PathBuf {
    let folder = scratch();
    let mut program = Child::piped(program.current_dir(&folder));
    assert_eq!(program.read_line().trim(), "ready");
    let command = [&["record"], flags].concat();
    attach_until(&folder, &command, &program, |it| it.total().samples() >= 100 && is_done(it));
    folder.join("perf.data")
}

fn folded(recording: &Path) -> Folded {
    let report = ["report", "--format=folded", "--weight=samples", "--frames=native"];
    Folded::parse(&succeed(sampan().args(report).arg(recording)).stdout)
}

/// Its stacks, of which 95% are whole.
fn whole_stacks(recording: &Path) -> Folded {
    let stacks = folded(recording);
    assert!(stacks.share(CUT) <= 0.05, "{stacks}");
    stacks
}

fn advice(recording: &Path) -> Option<String> {
    let profile = sampan::open(recording).unwrap();
    let mut warnings = profile.facts().warnings.iter();
    let advice = warnings.find(|it| it.contains("generated code without names"))?;
    assert_eq!(advice.kind(), WarningKind::MissingNames);
    Some(advice.to_string())
}

fn wasmtime(profiler: &str, stack: &str, seconds: &str) -> Command {
    let python = runtimes("wasmtime", "python-with-wasmtime").remove(0);
    command(&python, &[], "wasm.py", &[profiler, stack, seconds])
}

fn wasmtime_has_whole_stacks_with_the_names_of_its_jitdump() {
    let recordings = [
        started(&[], &wasmtime("jitdump", "thread", "1")),
        attached(&[], &mut wasmtime("jitdump", "thread", "1000")),
    ];
    for recording in recordings {
        let stacks = whole_stacks(&recording);
        let right = stacks.weight(";wasmtime_func_call;.*trampoline[^;]*;outer;middle(;leaf)? ");
        assert!(
            right >= 30 && right * 100 >= stacks.weight(r";(middle|leaf|\[jit\]) ") * 95,
            "{stacks}"
        );
        stacks.assert_absent(";outer;leaf|;leaf;(middle|leaf|outer)");
        assert_eq!(advice(&recording), None);
    }
}

fn wasmtimes_fibers_lead_on_to_the_stack_of_their_thread() {
    if cfg!(target_arch = "x86_64") {
        // The first samples show where the thread's stack is, and only later ones have it.
        let has_enough = |profile: &Profile| {
            let is_main = |name: &str| name == "Py_BytesMain";
            let whole =
                profile.stacks().filter(|it| it.0.frames().any(|it| is_main(it.function().name())));
            whole.map(|it| it.1.samples()).sum::<u64>() >= 60
        };
        let mut program = wasmtime("jitdump", "fiber", "1000");
        let recording = attached_until(&["--no-runtimes"], &mut program, has_enough);
        let whole = ";Py_BytesMain;.*;wasmtime_call_future_poll;.*fiber_start.*;outer;middle";
        let stacks = folded(&recording);
        assert!(stacks.weight(whole) >= 30, "{stacks}");
    }
}

fn without_a_jitdump_a_warning_names_wasmtimes_flag() {
    let recording = attached(&[], &mut wasmtime("none", "thread", "1000"));
    whole_stacks(&recording).assert_share(r";wasmtime_func_call;.*;\[jit\] ", 0.8);
    assert!(advice(&recording).unwrap().contains("--profile=jitdump"));
}

fn luajit_has_whole_stacks_in_its_traces_and_its_interpreter() {
    if !cfg!(target_arch = "x86_64") {
        return;
    }
    // The interpreter has no symbol, and is the callee of `lua_cpcall`.
    let script = r";main;lua_cpcall(;\[luajit\][^;]*)+;lua_pcall;";
    let kinds = [
        ("loop", r"\[jit\] "),
        ("spills", r"\[jit\][ ;]"),
        ("exits", r"\[jit\] "),
        ("interpreted", r"\[luajit\][^;]* "),
        ("coroutine", r"\[luajit\][^;]*;\[jit\][ ;]"),
        ("callback", r".*;qsort[^;]*;(.*;)?\[jit\] "),
    ];
    let luajit = |kind, seconds| command(&tool("luajit"), &[], "traces.lua", &[kind, seconds]);
    for (kind, inner) in kinds {
        let recording = started(&["-F", "4000"], &luajit(kind, "0.3"));
        let stacks = whole_stacks(&recording);
        stacks.assert_share(script, 0.9);
        stacks.assert_share(&format!("{script}{inner}"), 0.1);
        // A trace takes the place of the interpreter's frame, so no other native code calls it.
        if !matches!(kind, "coroutine" | "callback") {
            assert_eq!(stacks.weight(r"\[jit\]"), stacks.weight(r";lua_pcall;\[jit\]"), "{stacks}");
        }
    }
    let recording = attached(&["--no-runtimes"], &mut luajit("loop", "1000"));
    whole_stacks(&recording).assert_share(&format!(r"{script}\[jit\] "), 0.9);
    assert!(advice(&recording).unwrap().contains("LUAJIT_USE_PERFTOOLS"));
}

fn no_advice_is_given_on_code_that_language_frames_cover() {
    let php = "function spin() { for ($i = $sum = 0; $i < 100000000; $i++) $sum ^= $i; } spin();";
    let mut command = Command::new(tool("php"));
    command.args([
        "-dopcache.enable_cli=1",
        "-dopcache.jit=function",
        "-dopcache.jit_buffer_size=16M",
    ]);
    let script = scratch().join("spin.php");
    std::fs::write(&script, format!("<?php {php}")).unwrap();
    command.arg("-dopcache.file_update_protection=0").arg(script);
    assert_eq!(advice(&started(&[], &command)), None);
    if cfg!(target_arch = "x86_64") {
        let without_frames = started(&["--no-runtimes", "-F", "4000"], &command);
        assert!(advice(&without_frames).unwrap().contains("opcache.jit_debug"));
    }
}

fn pythons_trampolines_have_whole_stacks_and_their_names() {
    let check =
        "import sys; sys.activate_stack_trampoline(sys.argv[1]); sys.deactivate_stack_trampoline()";
    for (python, option) in pythons().iter().flat_map(|it| [(it, "perf"), (it, "perf_jit")]) {
        let python = |seconds| command(python, &["-X", option], "trampolines.py", &[seconds]);
        let probe =
            Child::spawn(Command::new(python("").get_program()).args(["-c", check, option]));
        let mut pids = vec![probe.id().to_string()];
        if probe.finish().status.success() {
            for flags in [&[][..], &["--no-runtimes"]] {
                // Python writes its jitdump only as it exits.
                let running = (option == "perf").then(|| attached(flags, &mut python("1000")));
                for recording in running.into_iter().chain([started(flags, &python("0.8"))]) {
                    let profile = sampan::open(&recording).unwrap();
                    pids.extend(profile.stacks().next().map(|it| it.0.thread().pid().to_string()));
                    let stacks = whole_stacks(&recording);
                    stacks.assert_share(";Py_BytesMain;.*;py::outer:.*;py::middle:", 0.5);
                    assert_eq!(advice(&recording), None);
                }
            }
        }
        for pid in pids {
            let paths = [format!("/tmp/perf-{pid}.map"), format!("/tmp/jit-{pid}.dump")];
            paths.iter().for_each(|path| _ = std::fs::remove_file(path));
        }
    }
}

sampan_testkit::tests![
    wasmtime_has_whole_stacks_with_the_names_of_its_jitdump.as_each_user(),
    wasmtimes_fibers_lead_on_to_the_stack_of_their_thread.as_each_user(),
    without_a_jitdump_a_warning_names_wasmtimes_flag,
    luajit_has_whole_stacks_in_its_traces_and_its_interpreter.as_each_user(),
    no_advice_is_given_on_code_that_language_frames_cover,
    pythons_trampolines_have_whole_stacks_and_their_names.as_each_user(),
];
