//! `kill -9`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use sampan_event::procfs;
use sampan_testkit::{
    Child, Folded, Guest, perf_6_12, program, sampan, sampan_path, scratch, succeed, tool,
    wait_for, wait_until,
};

use super::{Target, assert_perf_counts_the_same, samples_by, samples_in};

const SIGKILL: i32 = 9;
const MOMENTS: u64 = 50;
const EARLIER: &[u8] = b"an earlier recording";
/// Enough for the start, and for several flushes.
const LATEST: Duration = Duration::from_millis(600);

/// The same in every run. Early ones are likelier, since most happens then.
fn moment(seed: u64) -> Duration {
    let mixed = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let share = ((mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as f64
        / f64::from(1 << 24);
    LATEST.mul_f64(share * share)
}

/// Checks what a killed recorder left, and gives its samples if the recording had begun.
#[track_caller]
fn check_remains(folder: &Path, what: &str) -> Option<u64> {
    let [new, old] = ["perf.data", "perf.data.old"].map(|name| fs::read(folder.join(name)).ok());
    assert!([&new, &old].iter().any(|file| file.as_deref() == Some(EARLIER)), "{what}");
    new.filter(|new| new != EARLIER)?;
    let recording = folder.join("perf.data");
    let samples = samples_in(&recording);
    assert_eq!(samples_by(&perf_6_12(), &recording), samples, "{what}");
    Some(samples)
}

fn kill_at_random_moments(call: &str) {
    // A missing tool must skip the test on its own thread.
    let (restless, _) = (program("restless"), perf_6_12());
    let kill = |target: &mut Target, seed| {
        let (folder, what) = (scratch(), format!("killed after {:?}", moment(seed)));
        fs::write(folder.join("perf.data"), EARLIER).unwrap();
        let recorder = Child::spawn(&mut target.sampan(&folder, call));
        // Half of the moments count from the start of the file, so that a slow machine gets that far too.
        if seed % 2 == 1 {
            wait_until("the recording", || folder.join("perf.data.old").exists());
        }
        std::thread::sleep(moment(seed));
        let seen = fs::copy(folder.join("perf.data"), folder.join("seen.data"));
        recorder.signal(SIGKILL);
        recorder.finish();
        target.assert_free();
        let seen = seen.ok().and_then(|_| sampan::open(folder.join("seen.data")).ok());
        let seen = seen.map(|profile| profile.total().samples());
        let left = check_remains(&folder, &what);
        assert!(left >= seen, "{what}: {left:?} samples of {seen:?}");
        left.is_some()
    };
    let lanes = 5;
    let begun: usize = std::thread::scope(|scope| {
        let (kill, restless) = (&kill, &restless);
        let lane = |first| {
            scope.spawn(move || {
                let mut target = Target::from(&mut Command::new(restless));
                (first..MOMENTS).step_by(lanes).filter(|&seed| kill(&mut target, seed)).count()
            })
        };
        let lanes: Vec<_> = (0..lanes as u64).map(lane).collect();
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    });
    assert!(begun >= 10, "only {begun} recordings had begun");
}

fn a_recording_survives_at_any_moment() {
    kill_at_random_moments("record -q -e cpu-clock:u -F 4000 -p PID");
}

fn a_compressed_recording_survives_at_any_moment() {
    kill_at_random_moments("record -q -z -e cpu-clock:u -F 4000 -p PID");
}

fn stopped_threads_go_on_at_any_moment() {
    kill_at_random_moments("snapshot -q --no-kernel --stop --every 2ms -p PID");
}

/// Random moments all but never fall between a flush's records and its header.
fn a_recording_survives_between_any_two_writes() {
    let mut target = Target::start();
    for (flags, seek) in ["", "-z"].into_iter().flat_map(|flags| (3..7).map(move |n| (flags, n))) {
        let folder = scratch();
        fs::write(folder.join("perf.data"), EARLIER).unwrap();
        let mut strace = Command::new(tool("strace"));
        strace.current_dir(&folder).args(["-fqq", "-o/dev/null", "-P", "perf.data", "-elseek"]);
        strace.arg(format!("-einject=lseek:signal=KILL:when={seek}")).arg(sampan_path());
        let mut killer = Child::spawn(
            strace.args(target.words(&format!("record -e cpu-clock:u {flags} -p PID"))),
        );
        wait_for("the kill", || killer.try_wait().unwrap());
        target.assert_free();
        assert!(check_remains(&folder, &format!("{flags} at seek {seek}")).is_some());
    }
}

fn what_is_left_has_its_names_and_the_command_runs_on() {
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--flamegraph", "flame.svg", "--"]);
    let mut recorder = Target::from(record.arg(program("restless"))).0;
    let recording = folder.join("perf.data");
    let stacks = || Some(sampan::open(&recording).ok()?.find_functions("work").is_ok());
    wait_until("named samples", || stacks() == Some(true) && samples_in(&recording) > 100);
    recorder.signal(SIGKILL);
    wait_until("the end", || procfs::is_exiting(recorder.id().into()));
    recorder.send_line("");
    assert_eq!(recorder.read_line(), "alive");
    let report = succeed(sampan().current_dir(&folder).args(["report", "--format=folded"]));
    assert!(report.stderr.contains("unfinished"), "{report}");
    Folded::parse(&report.stdout).assert_share(";repeat;work[ ;]", 0.2);
    assert_perf_counts_the_same(&recording);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

/// `watch` holds a command at its entry point, and opening a FIFO keeps it at that.
fn a_command_that_is_held_at_its_start_runs_on() {
    let folder = scratch();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("fifo"), rustix::fs::Mode::RWXU).unwrap();
    let mut watch = sampan();
    watch.current_dir(&folder).args(["watch", "rounds", "-o", "fifo", "--"]);
    let mut watcher = Child::piped(watch.arg(program("restless")));
    let pid = watcher.id().into();
    let has_recorder = || {
        let threads = procfs::threads(pid).unwrap().into_iter();
        threads.filter_map(|tid| procfs::thread_stat(pid, tid)).any(|it| it.name == "sampan-drain")
    };
    wait_until("the command is held", has_recorder);
    watcher.signal(SIGKILL);
    assert_eq!(watcher.read_line(), "ready");
}

fn a_probe_does_not_stay_defined() {
    sampan_testkit::require_root();
    let mut stat = sampan();
    let probe = format!("{}:work", program("restless").display());
    let target = Target::start();
    let stat = Child::spawn(stat.args(["stat", "-e", &probe]).args(target.words("-p PID")));
    let tracefs = sampan_event::tracefs::Tracefs::find().unwrap();
    let is_defined = || !tracefs.tracepoints(&format!("sampan_{}", stat.id())).is_empty();
    wait_until("the probe", is_defined);
    // Until it is collected, no other run of sampan takes the probe for an orphan.
    stat.signal(SIGKILL);
    wait_until("the probe to go", || !is_defined());
}

sampan_testkit::tests![
    a_probe_does_not_stay_defined,
    a_recording_survives_at_any_moment,
    a_compressed_recording_survives_at_any_moment,
    stopped_threads_go_on_at_any_moment,
    a_recording_survives_between_any_two_writes,
    what_is_left_has_its_names_and_the_command_runs_on,
    a_command_that_is_held_at_its_start_runs_on.also_in(Guest::FourCpus),
];
