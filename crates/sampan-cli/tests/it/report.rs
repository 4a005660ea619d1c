//! `sampan report` and `sampan info`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sampan_testkit::{Folded, compile_c, run, sampan, scratch, succeed, tool};
use serde_json::Value;

const STACKS: &str = "app;main;parse;parse;lex 2\napp;main;run;write_[k] 3\nworker;start;run 5\n";

/// A folder with [`STACKS`] in the file `stacks`.
fn folder() -> PathBuf {
    let folder = scratch();
    fs::write(folder.join("stacks"), STACKS).unwrap();
    folder
}

/// `sampan` with arguments that are separated by spaces.
fn call(folder: &Path, arguments: &str) -> Command {
    let mut command = sampan();
    command.current_dir(folder).args(arguments.split(' '));
    command
}

fn print(folder: &Path, arguments: &str) -> String {
    succeed(&mut call(folder, arguments)).stdout
}

fn each_filter_reaches_the_report() {
    let folder = folder();
    for (filters, expected) in [
        ("--thread work*", "worker;start;run 5\n"),
        ("--module kernel", "app;main;run;write_[k] 3\n"),
        ("--focus lex --fold-recursion", "app;main;parse;lex 2\n"),
        ("-c app --exclude parse --hide run", "app;main;write_[k] 3\n"),
        ("--focus start --inverted", "run;start;worker 5\n"),
        ("--state off-cpu", ""),
    ] {
        assert_eq!(
            print(&folder, &format!("report -i stacks --format folded {filters}")),
            expected,
            "{filters}"
        );
    }
    let table = print(&folder, "report stacks --format csv --total --limit 1");
    assert_eq!(
        table.lines().skip(1).collect::<Vec<_>>(),
        ["run,[unknown],50.0000,80.0000,5,8,5,8"]
    );
    assert!(
        print(&folder, "report stacks --callers run").contains(" 50.00%   50.00%    from start")
    );
}

fn files_and_standard_input_are_merged() {
    let folder = folder();
    let mut command = call(&folder, "report -i stacks -i - stacks --format folded --focus start");
    let output = command.stdin(File::open(folder.join("stacks")).unwrap()).output().unwrap();
    assert_eq!(output.stdout, b"worker;start;run 15\n");
}

fn the_extension_chooses_the_format() {
    let folder = folder();
    for (name, start) in [
        ("a.svg", &b"<?xml"[..]),
        ("a.pb.gz", b"\x1f\x8b"),
        ("a.folded", b"app;"),
        ("a", b"Samples:"),
    ] {
        assert_eq!(print(&folder, &format!("report stacks -o {name}")), "");
        assert!(fs::read(folder.join(name)).unwrap().starts_with(start), "{name}");
    }
}

fn a_failed_report_says_why_and_harms_no_file() {
    let folder = folder();
    fs::write(folder.join("old"), "precious").unwrap();
    fs::write(folder.join("letter"), "Dear reader,\n").unwrap();
    for (arguments, status, message) in [
        ("-o old", 1, "cannot read perf.data"),
        ("-o old -i letter", 1, "cannot read letter: not a recording"),
        ("-o old -i stacks -e cycles", 1, "no event \"cycles\"; it has \"weight\""),
        ("-o old -i stacks --callers pars", 1, "try \"parse\""),
        ("-o old -i stacks --time 1s..2s", 1, "cannot filter by time"),
        ("-o old -i stacks --time 2s..1s", 2, "must end after it starts"),
        ("-o old -i stacks --format gif", 2, "speedscope"),
        ("-o ./stacks -i stacks", 2, "is an input"),
        ("-o missing/a.svg -i stacks", 1, "cannot write missing/a.svg"),
    ] {
        let output = run(&mut call(&folder, &format!("report {arguments}")));
        assert_eq!(output.status.code(), Some(status), "{arguments}");
        assert!(output.stderr.contains(message), "{arguments}: {}", output.stderr);
    }
    assert_eq!(fs::read_to_string(folder.join("old")).unwrap(), "precious");
    assert_eq!(fs::read_to_string(folder.join("stacks")).unwrap(), STACKS);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

fn a_closed_pipe_ends_quietly() {
    let folder = scratch();
    fs::write(
        folder.join("stacks"),
        (0..20_000).map(|n| format!("app;main;function_{n} 1\n")).collect::<String>(),
    )
    .unwrap();
    for format in ["folded", "json", "firefox"] {
        let mut command = call(&folder, &format!("report stacks --format {format}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{format}");
    }
}

fn all_views_of_a_recording_have_its_totals() {
    let folder = scratch();
    let source = "#include \"burn.h\"\nint main(void) { BURN(100); }";
    succeed(call(&folder, "record -q --").arg(compile_c("busy", source, &[])));
    let info: Value = serde_json::from_str(&print(&folder, "info --json")).unwrap();
    let samples = info["samples"].as_u64().unwrap();
    assert!(samples > 20 && info["finished"] == true, "{info}");
    assert!(print(&folder, "info").contains("finished:        yes"));

    let count = |filters: &str| {
        Folded::parse(&print(
            &folder,
            &format!("report --format folded --weight samples {filters}"),
        ))
        .total()
    };
    assert_eq!(
        Folded::parse(&print(&folder, "report --format folded")).total(),
        info["period_sum"]
    );
    assert_eq!(count("perf.data perf.data"), 2 * samples);
    let halves = [count("--time ..20ms"), count("--time 20ms..")];
    assert!(!halves.contains(&0) && halves[0] + halves[1] == samples, "{halves:?}");

    print(&folder, "report -o profile.pb.gz");
    let mut pprof = Command::new(tool("go"));
    let top = succeed(pprof.current_dir(&folder).args([
        "tool",
        "pprof",
        "-top",
        "-sample_index=samples",
        "profile.pb.gz",
    ]));
    assert!(top.stdout.contains(&format!("of {samples} total")), "{}", top.stdout);
}

fn a_message_cannot_reorder_its_line() {
    let message = run(&mut call(&folder(), "report -i a\u{202e}\x1bb")).stderr;
    assert!(message.contains(r"cannot read a\u{202e}\x1bb"), "{message}");
}

fn a_log_that_the_shell_opened_keeps_its_lines() {
    let folder = folder();
    let log = folder.join("log");
    let logged = |arguments| {
        fs::write(&log, "earlier\n").unwrap();
        let shared = File::options().append(true).open(&log).unwrap();
        assert!(call(&folder, arguments).stdout(shared).status().unwrap().success(), "{arguments}");
        fs::read_to_string(&log).unwrap()
    };
    let report = logged("report -i stacks --format folded -o /dev/stdout");
    assert_eq!(report, format!("earlier\n{STACKS}"));
    let counts = logged("stat -e page-faults -o /dev/stdout -- true");
    assert!(counts.starts_with("earlier\n") && counts.contains("page-faults"), "{counts}");

    let shared = File::options().append(true).open(&log).unwrap();
    let refusal = call(&folder, "record -o /dev/stdout -- true").stdout(shared).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("not empty"), "{refusal:?}");
    assert_eq!(fs::read_to_string(&log).unwrap(), counts);

    let mut shared = File::create(&log).unwrap();
    let mut report = call(&folder, "report -i stacks --format folded -o /dev/stdout");
    assert!(report.stdout(shared.try_clone().unwrap()).status().unwrap().success());
    std::io::Write::write_all(&mut shared, b"later\n").unwrap();
    assert_eq!(fs::read_to_string(&log).unwrap(), format!("{STACKS}later\n"));
}

fn no_report_replaces_a_recording_of_either_byte_order() {
    let folder = folder();
    for magic in ["PERFILE2", "2ELIFREP"] {
        fs::write(folder.join("kept"), magic).unwrap();
        for command in [
            "report stacks -o kept",
            "script stacks -o kept",
            "annotate -i stacks -o kept",
            "diff stacks stacks -o kept",
            "stat -o kept -- true",
            "stat --append -o kept -- true",
            "record --flamegraph kept -- true",
        ] {
            let output = run(&mut call(&folder, command));
            assert!(output.stderr.contains("kept is a recording"), "{command}: {}", output.stderr);
            assert_eq!(fs::read_to_string(folder.join("kept")).unwrap(), magic);
        }
    }
    for graph in ["./new", "new.old"] {
        let output =
            run(&mut call(&folder, &format!("record -o new --flamegraph {graph} -- true")));
        assert!(output.stderr.contains("would replace the recording"), "{}", output.stderr);
    }
}

sampan_testkit::tests![
    no_report_replaces_a_recording_of_either_byte_order,
    a_log_that_the_shell_opened_keeps_its_lines,
    a_message_cannot_reorder_its_line,
    each_filter_reaches_the_report,
    files_and_standard_input_are_merged,
    the_extension_chooses_the_format,
    a_failed_report_says_why_and_harms_no_file,
    a_closed_pipe_ends_quietly,
    all_views_of_a_recording_have_its_totals,
];
