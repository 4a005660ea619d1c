//! The methods of Java programs, under every JDK that is installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Child, Folded, Guest, Terminal, compile_c_file, guest, repository, runtimes, sampan, scratch,
    succeed, tool,
};

use crate::deep_stacks::record;

fn javas() -> Vec<PathBuf> {
    runtimes("java", "java")
}

/// The class path of a program.
fn compiled(name: &str) -> String {
    if guest().is_some() {
        return "/classes".into();
    }
    let (source, folder) = (repository("tests/programs/java").join(name), scratch());
    let flags = ["-J-XX:TieredStopAtLevel=1", "-nowarn", "--release", "8", "-d"];
    succeed(Command::new(tool("javac")).args(flags).arg(&folder).arg(source));
    folder.display().to_string()
}

/// The method of Churn.java that must call `frame`, if that is one of its own.
fn caller_of(frame: &str) -> Option<&str> {
    let (class, method) = frame.strip_prefix("Churn")?.split_once('.')?;
    match method {
        "run" => Some("main"),
        "applyAsLong" if class.ends_with(['0', '2', '4', '6', '8']) => Some("run_even"),
        "applyAsLong" => Some("run_odd"),
        _ => Some(method.rsplit_once('_')?.0),
    }
}

#[track_caller]
fn assert_true_callers(stacks: &Folded) {
    for (stack, _) in stacks.stacks() {
        let frames = stack.split(';');
        let own: Vec<_> =
            frames.filter(|it| it.starts_with("Churn") || it.starts_with("[unknown")).collect();
        for (at, caller) in own.iter().enumerate().filter_map(|(at, it)| Some((at, caller_of(it)?)))
        {
            let found = own[..at].last();
            let is_true = found.map_or(stack.contains("[truncated]"), |it| {
                it.starts_with('[') || it.ends_with(&format!(".{caller}"))
            });
            assert!(is_true, "{stack}");
        }
    }
}

#[track_caller]
fn assert_whole(stacks: &Folded) {
    let java = stacks.weight(r"Churn|Java frames|\[jit\]") as f64;
    let whole = stacks.weight(r";JavaMain;.*;Churn\.main;Churn\.run[; ]")
        - stacks.weight(r";Churn\.main;Churn\.run;(.*;)?\[(unknown|jit)");
    let broken = stacks.weight(r"Java frames|\[truncated") as f64;
    println!("{:.1}% of the time has an unknown part", 100.0 * broken / java);
    // The rest is the program's start, and what a loaded machine keeps sampan from reading in time.
    assert!(whole as f64 > 0.6 * java, "{stacks}");
}

fn every_tier_has_whole_stacks() {
    let classes = compiled("Churn.java");
    for java in javas() {
        for tier in ["-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"] {
            let stacks = record(&[], &java, &[tier, "-cp", &classes, "Churn", "700", "calm"]);
            assert_true_callers(&stacks);
            assert_whole(&stacks);
            assert!(stacks.weight(r";Churn\.run;Churn\.run_") > 0, "{stacks}");
        }
    }
}

fn collection_deoptimisation_and_unloading_give_no_wrong_stack() {
    let classes = compiled("Churn.java");
    for java in javas() {
        let stacks =
            record(&[], &java, &["-XX:ReservedCodeCacheSize=3m", "-cp", &classes, "Churn", "1200"]);
        assert_true_callers(&stacks);
        assert!(stacks.weight(r";Churn\.main;Churn\.run;Churn\.run_") > 0, "{stacks}");
    }
}

/// Two threads that wait under a call from Java to C and back, each with the line that says where.
fn blocked(java: &Path, flags: &[&str], classes: &str) -> (Child, Vec<String>) {
    let home = tool("javac").canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned();
    let [include, linux] =
        ["include", "include/linux"].map(|it| format!("-I{}", home.join(it).display()));
    let source = repository("tests/programs/java/scenes.c");
    let library = compile_c_file(
        source,
        &["-shared", "-fPIC", "-fno-optimize-sibling-calls", &include, &linux],
    );
    let mut command = Command::new(java);
    command.args(flags).args(["-Xbatch", "-cp", classes, "Scenes", "blocked"]).arg(library);
    let mut child = Child::piped(&mut command);
    let threads =
        std::iter::repeat_with(|| child.read_line()).take_while(|it| it != "ready").collect();
    (child, threads)
}

fn a_snapshot_has_the_names_and_lines_that_java_itself_gives() {
    let classes = compiled("Scenes.java");
    for java in javas() {
        for flags in
            [&[][..], &["-XX:-UseCompressedOops", "-XX:-TieredCompilation", "-XX:-UsePerfData"]]
        {
            let (child, threads) = blocked(&java, flags, &classes);
            let mut command = sampan();
            command.args(["snapshot", "--json", "-p", &child.id().to_string()]);
            let process: serde_json::Value =
                serde_json::from_str(&succeed(&mut command).stdout).unwrap();
            for expected in threads {
                let name = expected.split('\t').next().unwrap();
                let thread =
                    process["threads"].as_array().unwrap().iter().find(|it| it["name"] == name);
                let frames = thread.unwrap_or_else(|| panic!("{name} in {process}"))["frames"]
                    .as_array()
                    .unwrap();
                let describe = |frame: &serde_json::Value| {
                    format!(
                        "\t{}:{}",
                        frame["function"].as_str().unwrap(),
                        frame["line"].as_u64().unwrap_or(0)
                    )
                };
                // Java's own traces hide `runWith`.
                let shown = frames.iter().filter(|it| {
                    it["language"] == "Java" && it["function"] != "java.lang.Thread.runWith"
                });
                assert_eq!(
                    format!("{name}{}", shown.map(describe).collect::<String>()),
                    expected,
                    "{java:?}"
                );
                let all: String = frames
                    .iter()
                    .map(|it| format!("{};", it["function"].as_str().unwrap()))
                    .collect();
                assert!(all.contains("Scenes.back;jni_CallStaticVoidMethod;call_back;Java_Scenes_throughC;Scenes.throughC;"), "{all}");
            }
        }
    }
}

fn an_attached_off_cpu_profile_has_the_waiting_methods() {
    let (child, _) = blocked(&javas()[0], &[], &compiled("Scenes.java"));
    let file = scratch().join("perf.data");
    succeed(
        sampan()
            .args(["record", "--off-cpu", "-d", "300ms", "-p", &child.id().to_string(), "-o"])
            .arg(&file),
    );
    let stacks = Folded::parse(
        &succeed(sampan().args(["report", "--format=folded", "-i"]).arg(&file)).stdout,
    );
    let waits = r"^interpreted, with a long name;.*;Scenes\.outer;Scenes\.middle;Scenes\.inner;.*;Unsafe_Park";
    assert!(stacks.weight(waits) > 0, "{stacks}");
}

fn intrinsics_have_their_names_and_their_callers() {
    let classes = compiled("Intrinsics.java");
    for java in javas() {
        let stacks = record(&[], &java, &["-Xbatch", "-cp", &classes, "Intrinsics"]);
        for (method, stub) in
            [("checksum", "updateBytesCRC32"), ("copy", "jbyte_disjoint_arraycopy")]
        {
            let whole =
                format!(r";JavaMain;.*;Intrinsics\.main;Intrinsics\.{method};(.*;)?\w*{stub} ");
            // The compilers may inline the caller, and leave no record of that.
            let inlined = format!(r";JavaMain;.*;Intrinsics\.main;\w*{stub} ");
            assert!(stacks.weight(&format!("{whole}|{inlined}")) > 0, "{java:?} {stub}: {stacks}");
        }
        // It keeps data in the frame pointer.
        assert!(stacks.weight(r"\[truncated\];sha512") * 2 <= stacks.weight(";sha512"), "{stacks}");
        stacks.assert_absent(r"Intrinsics\.(copy|checksum);.*sha512");
    }
}

fn top_shows_the_methods() {
    let (terminal, classes) = (Terminal::new(), compiled("Churn.java"));
    let java = javas()[0].display().to_string();
    terminal.enter(&format!("sampan top --refresh 200ms -- {java} -cp {classes} Churn 2000 calm"));
    terminal.see("Churn.run");
}

fn the_frames_that_a_virtual_thread_has_left_on_the_heap_are_marked() {
    let classes = compiled("Scenes.java");
    let has_them = |java: &PathBuf| {
        let version = succeed(Command::new(java).arg("-version")).stderr;
        version.split('"').nth(1).unwrap() >= "21"
    };
    for java in javas().into_iter().filter(has_them) {
        let stacks = record(&[], &java, &["-cp", &classes, "Scenes", "virtual"]);
        let marked = r"Continuation\.run;(.*;)?\[unknown Java frames\];Scenes\.descend";
        assert!(stacks.weight(marked) > 0, "{stacks}");
        for (stack, _) in stacks.stacks().filter(|(stack, _)| stack.contains("Scenes.descend")) {
            let ends = ["Scenes.task;", "[unknown", "[truncated]"];
            assert!(ends.iter().any(|end| stack.contains(end)), "{stack}");
        }
    }
}

sampan_testkit::tests![
    every_tier_has_whole_stacks.as_ordinary_user().also_in(Guest::Vms),
    collection_deoptimisation_and_unloading_give_no_wrong_stack.also_in(Guest::Vms),
    a_snapshot_has_the_names_and_lines_that_java_itself_gives.as_each_user(),
    an_attached_off_cpu_profile_has_the_waiting_methods.as_each_user(),
    intrinsics_have_their_names_and_their_callers.as_ordinary_user(),
    top_shows_the_methods,
    the_frames_that_a_virtual_thread_has_left_on_the_heap_are_marked.as_ordinary_user(),
];
