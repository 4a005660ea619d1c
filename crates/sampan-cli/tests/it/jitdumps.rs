//! Generated code has the name, the line and the CFI that its jitdump gives it at the time.

use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{Child, Folded, perf_6_1, program, run, sampan, scratch, succeed};

use crate::attaching::attach_until;

const RIGHT: &str = ";caller_a[a-z_]*;.*;leaf_a |;caller_b;.*;leaf_b |;run;steady ";
const WRONG: &str = ";caller_a[a-z_]*;.*leaf_b|;caller_b;.*leaf_a";
const GENERATED: &str = r";(leaf_a|leaf_b|steady|\[jit\]) ";

fn in_folder(folder: &Path, words: &str) -> String {
    succeed(sampan().current_dir(folder).args(words.split(' '))).stdout
}

/// The stacks of `perf.data` in `folder`, of which enough lie in generated code, and none has a wrong name.
fn checked_stacks(folder: &Path) -> Folded {
    let stacks = Folded::parse(&in_folder(folder, "report --format=folded --weight=samples"));
    assert!(stacks.weight(GENERATED) >= 50, "{stacks}");
    stacks.assert_absent(WRONG);
    stacks
}

fn assert_named(stacks: &Folded) {
    assert!(stacks.weight(RIGHT) * 100 >= stacks.weight(GENERATED) * 97, "{stacks}");
}

fn dump_in(folder: &Path) -> PathBuf {
    let mut paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|it| it == "dump")).unwrap()
}

/// The folder of a recording, without the jitdump.
fn record(arguments: &str) -> PathBuf {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--"]).arg(program("jitdump"));
    succeed(record.args(arguments.split(' ')));
    std::fs::remove_file(dump_in(&folder)).unwrap();
    folder
}

fn record_with_perf(flags: &str, arguments: &str) -> PathBuf {
    let (folder, mut perf) = (scratch(), Command::new(perf_6_1()));
    perf.current_dir(&folder)
        .args("record -N --buildid-all -e cpu-clock:u -F 1000 -o perf.data".split(' '));
    succeed(perf.args(flags.split(' ')).arg(program("jitdump")).args(arguments.split(' ')));
    folder
}

/// Each function's loop has its one line, and nothing but the two first instructions has the line before.
fn assert_lines(folder: &Path) {
    let profile = sampan::open(folder.join("perf.data")).unwrap();
    for (function, file, line) in
        [("leaf_a", "a.src", 12), ("leaf_b", "b.src", 22), ("steady", "steady.src", 32)]
    {
        let (mut in_loop, mut before) = (0, 0);
        for (stack, cost) in profile.stacks() {
            for frame in stack.frames().filter(|frame| frame.function().name() == function) {
                assert_eq!(frame.file(), Some(file));
                assert!([Some(line), Some(line - 1)].contains(&frame.line()), "{frame:?}");
                *if frame.line() == Some(line) { &mut in_loop } else { &mut before } +=
                    cost.samples();
            }
        }
        assert!(in_loop > 4 * before, "{function}: {in_loop} and {before}");
    }
}

fn a_recording_keeps_the_names_and_lines_at_any_speed_of_reuse() {
    assert_named(&checked_stacks(&record("0.2 300 prompt")));
    for arguments in ["3 300 prompt", "100 300 prompt", "10 300 moved"] {
        let folder = record(arguments);
        assert_named(&checked_stacks(&folder));
        assert_lines(&folder);
    }
}

fn a_child_keeps_the_function_that_it_inherited() {
    let stacks = checked_stacks(&record("20 300 fork"));
    assert_named(&stacks);
    assert!(stacks.weight(";caller_a_in_child;run;leaf_a ") >= 50, "{stacks}");
}

fn records_that_come_late_or_undated_give_no_wrong_name() {
    for arguments in ["40 400 buffered", "300 600 late", "20 300 counter"] {
        let stacks = checked_stacks(&record(arguments));
        assert!(stacks.weight(";run;steady ") * 6 >= stacks.weight(GENERATED), "{stacks}");
    }
}

fn nothing_is_named_after_the_last_record_of_a_jitdump_that_was_cut_short() {
    let folder = record_with_perf("-k mono --call-graph dwarf", "100 400 killed");
    checked_stacks(&folder);
    assert!(in_folder(&folder, "report").contains("A jitdump is incomplete"));
}

fn attaching_and_snapshots_start_from_the_latest_record() {
    let mut runtime = Command::new(program("jitdump"));
    let mut runtime =
        Child::piped(runtime.current_dir(scratch()).args(["150", "100000", "prompt"]));
    runtime.read_line();
    for (command, enough) in
        [(&["record"][..], 400), (&["snapshot", "--every=5ms", "-o", "perf.data"], 100)]
    {
        let folder = scratch();
        attach_until(&folder, command, &runtime, |it| it.total().samples() >= enough);
        let stacks = checked_stacks(&folder);
        assert!(stacks.weight(RIGHT) * 2 >= stacks.weight(GENERATED), "{stacks}");
    }
}

fn a_recording_by_perf_needs_no_injecting_and_converts_with_its_names() {
    let folder = record_with_perf("-k mono --call-graph dwarf", "5 300 prompt");
    assert_named(&checked_stacks(&folder));
    assert_lines(&folder);
    assert!(in_folder(&folder, "script").contains(" leaf_b+0x"));

    in_folder(&folder, "convert -o converted.data");
    std::fs::create_dir(folder.join("kept")).unwrap();
    let dump = dump_in(&folder);
    std::fs::rename(&dump, folder.join("kept").join(dump.file_name().unwrap())).unwrap();
    checked_stacks(&folder).assert_absent("leaf_|steady");
    assert!(in_folder(&folder, "report").contains(".dump is gone"));
    assert_named(&Folded::parse(&in_folder(
        &folder,
        "report --symfs kept --format=folded --weight=samples",
    )));

    std::fs::rename(folder.join("converted.data"), folder.join("perf.data")).unwrap();
    assert_named(&checked_stacks(&folder));
    assert_lines(&folder);
}

fn on_perfs_own_clock_only_an_address_with_one_function_is_named() {
    let folder = record_with_perf("--call-graph dwarf", "20 300 prompt");
    let stacks = checked_stacks(&folder);
    stacks.assert_absent("leaf_");
    assert!(!in_folder(&folder, "report").contains("generated code without names"));
    assert!(stacks.weight(";run;steady ") * 6 >= stacks.weight(GENERATED), "{stacks}");
}

fn cfi_steps_through_code_that_nothing_else_can() {
    if cfg!(target_arch = "x86_64") {
        let by_perf = record_with_perf("-k mono --call-graph dwarf", "20 300 cfi");
        [&record("20 300 cfi"), &by_perf]
            .into_iter()
            .for_each(|it| assert_named(&checked_stacks(it)));
        std::fs::remove_file(dump_in(&by_perf)).unwrap();
        checked_stacks(&by_perf).assert_share(r"\[truncated\];\[jit\] ", 0.8);
    }
}

fn a_damaged_or_huge_jitdump_costs_only_names() {
    let folder = record_with_perf("-k mono --call-graph dwarf", "20 200 prompt");
    let (path, whole) = (dump_in(&folder), std::fs::read(dump_in(&folder)).unwrap());
    std::fs::File::options().write(true).open(&path).unwrap().set_len(1 << 40).unwrap();
    assert_named(&checked_stacks(&folder));
    let half = &whole[..whole.len() / 2];
    for bytes in [&[][..], half, &[half, &[0xff; 1000]].concat(), &whole[8..]] {
        std::fs::write(&path, bytes).unwrap();
        assert!(checked_stacks(&folder).weight(r";\[jit\] ") >= 20);
        assert!(run(sampan().current_dir(&folder).arg("report")).stdout.contains("A jitdump is"));
    }
}

sampan_testkit::tests![
    a_recording_keeps_the_names_and_lines_at_any_speed_of_reuse.as_each_user(),
    a_child_keeps_the_function_that_it_inherited,
    records_that_come_late_or_undated_give_no_wrong_name,
    nothing_is_named_after_the_last_record_of_a_jitdump_that_was_cut_short,
    attaching_and_snapshots_start_from_the_latest_record.as_each_user(),
    a_recording_by_perf_needs_no_injecting_and_converts_with_its_names,
    on_perfs_own_clock_only_an_address_with_one_function_is_named,
    cfi_steps_through_code_that_nothing_else_can,
    a_damaged_or_huge_jitdump_costs_only_names,
];
