//! Files made for sharing hold no command-line arguments, and weigh as `report` does.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::{GzDecoder, ZlibDecoder};
use sampan_testkit::{
    Child, Folded, browser, perf_6_1, program, sampan, sampan_path, scratch, succeed, tool,
    wait_until,
};
use serde_json::Value;

const SECRET: &str = "hunter2";
const FILES: [&str; 8] = [
    "a.svg",
    "a.html",
    "a.json",
    "a.csv",
    "a.folded",
    "a.pb.gz",
    "a.firefox.json",
    "a.speedscope.json",
];

fn call(folder: &Path, arguments: &[&str]) -> String {
    succeed(sampan().current_dir(folder).args(arguments)).stdout
}

fn json(folder: &Path, arguments: &[&str]) -> Value {
    serde_json::from_str(&call(folder, arguments)).unwrap()
}

/// All text in a file, with what is compressed in it unpacked.
fn contents(file: &Path) -> String {
    let mut bytes = fs::read(file).unwrap();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if bytes.starts_with(&[0x1f, 0x8b]) {
        GzDecoder::new(&bytes.clone()[..]).read_to_end(&mut bytes).unwrap();
    } else if let Some((_, data)) = text.split_once(r#"<script id="data" type="text/plain">"#) {
        let packed = STANDARD.decode(data.split_once('<').unwrap().0).unwrap();
        ZlibDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The files made from `perf.data` that hold the secret.
fn leaks(folder: &Path, flags: &[&str]) -> Vec<&'static str> {
    for file in FILES {
        call(folder, &[&["report", "--sort", "process", "-o", file], flags].concat());
    }
    call(folder, &[&["diff", "perf.data", "perf.data", "-o", "diff.svg"], flags].concat());
    fs::write(folder.join("info.json"), call(folder, &[&["info", "--json"], flags].concat()))
        .unwrap();
    let files = FILES.into_iter().chain(["diff.svg", "info.json"]);
    files.filter(|file| contents(&folder.join(file)).contains(SECRET)).collect()
}

const WORK: &str = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done";

fn a_command_is_named_by_its_program_and_script_unless_arguments_are_asked_for() {
    let folder = scratch();
    fs::write(folder.join("my job.sh"), WORK).unwrap();
    let code = format!("{WORK} # {SECRET}");
    for (command, title) in [
        (&["sh", "-c", &code][..], "sh"),
        (&["env", "TOKEN=a hunter2", "sh", "-e", "my job.sh", "hunter2.sh"], "sh my job.sh"),
    ] {
        call(&folder, &[&["record", "--flamegraph", "b.svg", "--"], command].concat());
        assert_eq!(leaks(&folder, &[]), [""; 0]);
        assert!(!contents(&folder.join("b.svg")).contains(SECRET));
        let report = json(&folder, &["report", "--format=json", "--sort=process"]);
        assert_eq!(report["command"], title);
        assert_eq!(report["groups"][0]["name"], title);
        assert!(call(&folder, &["report"]).contains(&command.join(" ")));
    }
    let all = FILES.into_iter().filter(|file| *file != "a.folded").chain(["diff.svg", "info.json"]);
    assert_eq!(leaks(&folder, &["--arguments"]), all.collect::<Vec<_>>());
    call(&folder, &["record", "--flamegraph", "b.svg", "--arguments", "--", "sh", "-c", &code]);
    assert!(contents(&folder.join("b.svg")).contains(SECRET));
}

fn a_process_that_puts_its_arguments_into_its_title_and_name_leaks_neither() {
    let folder = scratch();
    let mut command = Command::new(program("retitles"));
    let mut target = Child::piped(command.args(["db: hunter2 idle", "and room for it"]));
    target.read_line();
    let pid = target.id().to_string();
    for how in [&["record"][..], &["snapshot", "--every", "20ms"]] {
        wait_until("a run in which the target got a CPU", || {
            call(&folder, &[how, &["-p", &pid, "-d", "100ms"]].concat());
            sampan::open(folder.join("perf.data")).unwrap().total().samples() > 0
        });
        assert_eq!(leaks(&folder, &[]), [""; 0]);
        assert_eq!(json(&folder, &["info", "--json"])["command"], format!("process {pid}: db"));
    }
    let has_secret = |flags: &[&str]| {
        call(&folder, &[&["snapshot", "-p", &pid], flags].concat()).contains(SECRET)
    };
    let flags = [&["--json"][..], &["--folded"], &["--json", "--arguments"], &[]];
    assert_eq!(flags.map(has_secret), [false, false, true, true]);
}

fn perfs_command_line_is_cut_to_what_it_ran() {
    let folder = scratch();
    let mut perf = Command::new(perf_6_1());
    perf.current_dir(&folder).args([
        "record",
        "-N",
        "-e",
        "cpu-clock:u",
        "-o",
        "perf.data",
        "sh",
        "-c",
    ]);
    succeed(perf.arg(format!("{WORK} # {SECRET}")));
    assert_eq!(leaks(&folder, &[]), [""; 0]);
    assert_eq!(json(&folder, &["info", "--json"])["command"], "sh");
}

fn a_range_of_time_holds_its_part_of_a_long_sleep() {
    let folder = scratch();
    call(&folder, &["record", "--off-cpu", "--", tool("sleep").to_str().unwrap(), "1.5"]);
    let asleep = |flags: &[&str]| {
        let flags = [&["report", "--format=folded", "--state=sleeping"], flags].concat();
        Folded::parse(&call(&folder, &flags)).total()
    };
    // However late the sleep began, it went on from here.
    let began = sampan::ProfileReader::new().keep_samples(true).open(folder.join("perf.data"));
    let profile = began.unwrap();
    let sleep = profile.samples().unwrap().max_by_key(|sample| sample.period()).unwrap();
    let began = (sleep.time() - sleep.period() - profile.start_time()).div_ceil(1_000_000);
    let [from, to] = [300, 900].map(|time| format!("{}ms", began + time));
    assert_eq!(asleep(&["--time", &format!("{from}..{to}")]), 600_000_000);
    let parts = [format!("..{from}"), format!("{to}..")].map(|range| asleep(&["--time", &range]));
    assert_eq!(parts[0] + 600_000_000 + parts[1], asleep(&[]));
    let script = call(&folder, &["script", "-F", "period", "--time", &format!("{from}..{to}")]);
    assert_eq!(script.trim(), "600000000");
}

fn the_page_clips_waits_as_report_does() {
    let folder = scratch();
    call(&folder, &["record", "--off-cpu", "--", program("waits").to_str().unwrap()]);
    // CPU time is left out: a host that stalls leaves unsampled time, which `report` may show in a short range alone.
    let waits = "--state=sleeping,waiting";
    for weight in ["--weight=period", "--weight=samples"] {
        call(&folder, &["report", weight, waits, "-o", "page.html"]);
        let files = [folder.join("page.html"), sampan_path(), folder.join("perf.data")];
        succeed(browser("ranges.js").args(files).args([weight, waits]));
    }
}

fn short_sleeps_weigh_in_firefoxs_format_what_they_do_in_report() {
    let folder = scratch();
    call(&folder, &["record", "--off-cpu", "--", program("naps").to_str().unwrap()]);
    let stacks = Folded::parse(&call(&folder, &["report", "--format=folded"]));
    let export = json(&folder, &["report", "--format=firefox"]);
    let (mut napping, mut all) = (0, 0);
    for thread in export["threads"].as_array().unwrap() {
        let cell =
            |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        let is_nap = |stack| {
            let function = cell("frameTable", "func", cell("stackTable", "frame", stack).unwrap());
            thread["stringArray"][cell("funcTable", "name", function.unwrap()).unwrap() as usize]
                == "nap"
        };
        for sample in 0..thread["samples"]["length"].as_u64().unwrap() {
            let outer = |&stack: &u64| cell("stackTable", "prefix", stack);
            let mut stack = std::iter::successors(cell("samples", "stack", sample), outer);
            let weight = cell("samples", "weight", sample).unwrap();
            napping += if stack.any(is_nap) { weight } else { 0 };
            all += weight;
        }
    }
    let (exported, reported) = (napping as f64 / all as f64, stacks.share(";nap[ ;]"));
    assert!(reported > 0.0 && (exported - reported).abs() < 0.002, "{exported} and {reported}");
    let milliseconds = all as f64 * export["meta"]["interval"].as_f64().unwrap();
    assert!((milliseconds * 1e6 / stacks.total() as f64 - 1.0).abs() < 0.002);
}

fn a_recording_knows_the_time_of_day() {
    let (folder, before) = (scratch(), std::time::SystemTime::now());
    call(&folder, &["record", "--", "sh", "-c", WORK]);
    let started = sampan::open(folder.join("perf.data")).unwrap().facts().started.unwrap();
    assert!((before..std::time::SystemTime::now()).contains(&started));
}

sampan_testkit::tests![
    a_command_is_named_by_its_program_and_script_unless_arguments_are_asked_for.as_each_user(),
    a_process_that_puts_its_arguments_into_its_title_and_name_leaks_neither.as_each_user(),
    perfs_command_line_is_cut_to_what_it_ran,
    a_range_of_time_holds_its_part_of_a_long_sleep.as_each_user(),
    the_page_clips_waits_as_report_does,
    short_sleeps_weigh_in_firefoxs_format_what_they_do_in_report.as_each_user(),
    a_recording_knows_the_time_of_day,
];
