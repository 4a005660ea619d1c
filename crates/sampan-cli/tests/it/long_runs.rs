//! Recordings in parts: `--switch-output`, `--keep-last`, and profiles that are handed over.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sampan::profile::Digest;
use sampan::records::Record;
use sampan::{CallGraph, Format, Profile, Recorder, Target, WriteOptions};
use sampan_testkit::{
    Child, Folded, perf_6_1, program, sampan, scratch, succeed, wait_for, wait_until,
};

const SIGINT: i32 = 2;
const SIGUSR2: i32 = 12;

fn dated_files(folder: &Path) -> Vec<PathBuf> {
    let is_dated = |path: &PathBuf| path.extension().is_some_and(|date| date.len() == 16);
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(is_dated).collect();
    files.sort();
    files
}

/// The stacks of a file, with no binary to help.
fn stacks(file: &Path) -> Folded {
    let flags = ["report", "--format=folded", "--weight=samples", "--symfs"];
    Folded::parse(&succeed(sampan().args(flags).arg(scratch()).arg("-i").arg(file)).stdout)
}

fn ask(child: &mut Child, order: &str) {
    child.send_line(order);
    child.read_line();
}

/// Records `target` until the result is finished.
fn attach(folder: &Path, target: &Child, flags: &[&str]) -> Child {
    let mut record = sampan();
    record.current_dir(folder).args(["record", "-p", &target.id().to_string()]).args(flags);
    let mut recorder = Child::piped(record.args(["--", "cat"]));
    ask(&mut recorder, "ready");
    recorder
}

fn writers() -> (Child, String) {
    let mut child = Child::piped(&mut Command::new(program("writers")));
    let event = format!("mem:{}:w", child.read_line());
    (child, event)
}

fn the_samples_of_all_files_add_up_and_each_file_stands_alone() {
    for when in ["--switch-output=150ms", "--switch-output=20K"] {
        let (folder, (mut target, event)) = (scratch(), writers());
        let recorder =
            attach(&folder, &target, &["-e", &event, "--call-graph=dwarf,4096", "-m", "4M", when]);
        // Each round is more than 20K in a file, and all three fit into the ring, however late it is drained.
        for _ in 0..3 {
            let before = dated_files(&folder).len();
            ask(&mut target, "main 300");
            wait_until("the next file", || dated_files(&folder).len() > before);
        }
        assert!(recorder.finish().status.success());
        let mut sum = 0;
        for file in dated_files(&folder) {
            let (stacks, profile) = (stacks(&file), sampan::open(&file).unwrap());
            assert!(profile.facts().finished);
            assert_eq!(
                stacks.weight("^writers;_start;.*;main;obey;write_times;write_once "),
                stacks.total()
            );
            let by_perf = succeed(
                Command::new(perf_6_1())
                    .args(["script", "-G", "-F", "comm,ip,sym", "-i"])
                    .arg(&file),
            )
            .stdout;
            assert_eq!(
                by_perf
                    .lines()
                    .filter(|line| line.contains("writers") && line.contains("write_once"))
                    .count() as u64,
                stacks.total()
            );
            sum += stacks.total();
        }
        assert_eq!(sum, 900, "{when}");
        assert!(!folder.join("perf.data").exists());
    }
}

fn a_signal_switches_and_only_our_own_oldest_files_are_removed() {
    let (folder, (mut target, event)) = (scratch(), writers());
    let foreign = folder.join("perf.data.2001010100000000");
    fs::write(&foreign, "not ours").unwrap();
    let recorder =
        attach(&folder, &target, &["-e", &event, "--switch-output=signal", "--switch-max-files=2"]);
    for count in 1..=3 {
        ask(&mut target, &format!("main {count}"));
        let before = dated_files(&folder);
        recorder.signal(SIGUSR2);
        wait_until("the next file", || dated_files(&folder).last() != before.last());
    }
    ask(&mut target, "main 4");
    assert!(recorder.finish().status.success());
    let files = dated_files(&folder);
    assert_eq!(files[0], foreign);
    assert_eq!(files[1..].iter().map(|file| stacks(file).total()).collect::<Vec<_>>(), [3, 4]);
}

fn another_recording_under_the_same_name_is_never_lost() {
    for flags in [&["--switch-output=signal", "--switch-max-files=1"][..], &["--keep-last=1h"]] {
        let (folder, (mut target, event)) = (scratch(), writers());
        let recorder = attach(&folder, &target, &[&["-e", &event], flags].concat());
        recorder.signal(SIGUSR2);
        wait_until("the saved file", || dated_files(&folder).len() == 1);
        wait_until("the next file", || folder.join("perf.data").exists());
        ask(&mut target, "main 9");
        succeed(sampan().current_dir(&folder).args(["record", "--", "echo", "the other one"]));
        assert!(recorder.finish().status.success());
        let profiles: Vec<_> = fs::read_dir(&folder)
            .unwrap()
            .map(|entry| sampan::open(entry.unwrap().path()).unwrap())
            .collect();
        let is_other =
            |profile: &Profile| profile.facts().command.as_deref() == Some("echo the other one");
        assert!(profiles.iter().any(is_other), "{flags:?}");
        assert!(
            profiles.iter().any(|profile| !is_other(profile) && profile.total().samples() == 9),
            "{flags:?}"
        );
    }
}

fn generated_code_keeps_its_names_in_every_file() {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--switch-output=100ms", "--"]);
    // It writes one line into its perf map, and then runs that code for minutes.
    let recorder =
        Child::spawn(record.arg(program("jit_reuse")).args(["600000", "600000", "before"]));
    let has_generated_code = |file: &&PathBuf| {
        let profile = sampan::open(file).unwrap();
        profile.functions().iter().any(|row| ["leaf_a", "[jit]"].contains(&row.function().name()))
    };
    wait_until("two files with generated code", || {
        dated_files(&folder).iter().filter(has_generated_code).count() >= 2
    });
    recorder.signal(SIGINT);
    recorder.finish();
    dated_files(&folder).iter().for_each(|file| crate::perf_maps::remove_those_of(file));
    let files: Vec<_> = dated_files(&folder).iter().map(|file| stacks(file)).collect();
    assert!(files.iter().filter(|stacks| stacks.weight(";caller_a;.*;leaf_a ") > 0).count() >= 2);
    files.iter().for_each(|stacks| stacks.assert_absent(r";\[(jit|unknown)\]"));
}

fn a_flight_recorder_writes_only_at_a_signal_and_at_the_end() {
    let (folder, (mut target, event)) = (scratch(), writers());
    fs::write(folder.join("perf.data"), "earlier").unwrap();
    let recorder = attach(&folder, &target, &["-e", &event, "--keep-last=1h"]);
    ask(&mut target, "main 7");
    assert_eq!(fs::read_to_string(folder.join("perf.data")).unwrap(), "earlier");
    recorder.signal(SIGUSR2);
    wait_until("the saved file", || dated_files(&folder).len() == 1);
    ask(&mut target, "main 5");
    assert!(recorder.finish().status.success());
    for (file, count) in [(&dated_files(&folder)[0], 7), (&folder.join("perf.data"), 12)] {
        let stacks = stacks(file);
        assert_eq!(
            (stacks.weight("^writers;_start;.*;write_once "), stacks.total()),
            (count, count)
        );
    }
    assert_eq!(fs::read_to_string(folder.join("perf.data.old")).unwrap(), "earlier");
}

fn a_flight_recorder_leaves_out_what_is_older_than_its_window() {
    let (folder, (mut target, event)) = (scratch(), writers());
    let recorder = attach(&folder, &target, &["-e", &event, "--keep-last=50ms"]);
    ask(&mut target, "main 30");
    // A busy machine can only make the samples older.
    std::thread::sleep(Duration::from_millis(60));
    assert!(recorder.finish().status.success());
    assert_eq!(sampan::open(folder.join("perf.data")).unwrap().total().samples(), 0);
}

fn a_flight_recorder_keeps_up_with_code_that_comes_and_goes_and_forgets_it() {
    let folder = scratch();
    let record = ["record", "--keep-last=500ms", "--", "sh", "-c", "echo; exec \"$0\" jit 600"];
    let mut recorder =
        Child::piped(sampan().current_dir(&folder).args(record).arg(program("churn")));
    recorder.read_line();
    wait_until("a saved file with samples, and without most of the mappings so far", || {
        let saves = dated_files(&folder).len();
        recorder.signal(SIGUSR2);
        let saved = wait_for("the saved file", || dated_files(&folder).into_iter().nth(saves));
        let mut records = sampan::ProfileReader::new().open_records(saved).unwrap();
        // The program's turn is in the address of its page.
        let (mut turns, mut samples) = (Vec::new(), 0);
        while let Some(entry) = records.next_entry().unwrap() {
            match entry.record() {
                Record::Mmap(mmap) if mmap.start >> 32 == 0x20 => {
                    turns.push((mmap.start as u32) / 8192)
                }
                Record::Sample(_) => samples += 1,
                _ => {}
            }
        }
        let made = turns.iter().max().map_or(0, |last| last + 1);
        println!("{samples} samples, and {} of {made} mappings", turns.len());
        samples >= 25 && (turns.len() as u32) < made / 2
    });
    recorder.signal(SIGINT);
    assert_eq!(recorder.finish().status.code(), Some(128 + SIGINT));
}

fn profiles_are_handed_over_with_no_gap_and_a_digest_sums_them() {
    let ((mut target, event), profiles) = (writers(), Arc::new(Mutex::new(Vec::new())));
    let (handed, mut written) = (profiles.clone(), 0);
    let builder = Recorder::builder()
        .target(Target::process(target.id()))
        .events(event)
        .call_graph(CallGraph::Dwarf);
    let recorder = builder
        .stack_copy_size(4096)
        .on_profile(Duration::from_millis(50), move |profile| handed.lock().unwrap().push(profile))
        .start()
        .unwrap();
    wait_until("five profiles", || {
        ask(&mut target, "main 50");
        written += 50;
        // Otherwise the ring could overflow while the recorder waits for a CPU.
        wait_until("the samples", || recorder.progress().samples == written);
        profiles.lock().unwrap().len() >= 5
    });
    let last = recorder.stop().unwrap();
    let (mut merged, mut digest) = (Profile::default(), Digest::new());
    for profile in profiles.lock().unwrap().iter().chain([&last]) {
        merged.merge(profile);
        digest.add(profile);
    }
    assert_eq!(merged.total().samples(), written);
    let (mut whole, mut digested) = (Vec::new(), Vec::new());
    merged.write(Format::Text, &WriteOptions::new(), &mut whole).unwrap();
    digest.write(&WriteOptions::new(), &mut digested).unwrap();
    assert_eq!(String::from_utf8(digested), String::from_utf8(whole));
}

sampan_testkit::tests![
    the_samples_of_all_files_add_up_and_each_file_stands_alone,
    a_signal_switches_and_only_our_own_oldest_files_are_removed,
    another_recording_under_the_same_name_is_never_lost,
    generated_code_keeps_its_names_in_every_file,
    a_flight_recorder_writes_only_at_a_signal_and_at_the_end,
    a_flight_recorder_leaves_out_what_is_older_than_its_window,
    a_flight_recorder_keeps_up_with_code_that_comes_and_goes_and_forgets_it.as_each_user(),
    profiles_are_handed_over_with_no_gap_and_a_digest_sums_them,
];
