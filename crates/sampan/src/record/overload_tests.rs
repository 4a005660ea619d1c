//! Plays recorded ring contents to a recorder as if they came from many CPUs, to see how it sheds load.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use sampan_data::{Attr, Record, StackQuality, record_kind};

use super::backlog::Backlog;
use super::launch::{Parts, assemble};
use super::options::{Options, Rate};
use super::shared::Message;
use super::sizing::Demand;
use super::worker::Worker;
use crate::clock::now;
use crate::{Profile, Target};

/// Where a sample's fields lie, in bytes.
const TID: usize = 28;
const TIME: usize = 32;
const CPU: usize = 40;
/// No real thread has an id from here on.
const FIRST_TID: u32 = 1 << 22;

struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A recorder, and what the kernel wrote into its rings before the program was stopped.
struct Captured {
    parts: Parts,
    samples: Vec<Vec<u8>>,
    _program: Program,
    _folder: tempfile::TempDir,
}

fn capture(command: &mut Command, wanted: usize, cpus: usize) -> Captured {
    let program = Program(command.stdout(Stdio::null()).spawn().unwrap());
    let (Target(target), folder) = (Target::process(program.0.id()), tempfile::tempdir().unwrap());
    let options = Options {
        events: vec!["cpu-clock".into()],
        rate: Some(Rate::Frequency(999)),
        output: Some(folder.path().join("perf.data")),
        paused: true,
        ..Options::default()
    };
    let mut parts = assemble(
        &target,
        &options,
        Default::default(),
        Backlog::new(cpus),
        sampan_event::thread::current(),
    )
    .unwrap();
    let mut samples = Vec::new();
    parts.shared.switchboard.turn(true).unwrap();
    while samples.len() < wanted {
        std::thread::sleep(Duration::from_millis(2));
        for rings in &mut parts.rings {
            rings.samples.ring.drain(|bytes| {
                let is_sample = bytes[..4] == record_kind::SAMPLE.to_ne_bytes();
                samples.extend(is_sample.then(|| bytes.to_vec()));
            });
            rings.sideband.ring.drain(|bytes| parts.sieve.sift(bytes));
        }
    }
    kill_process(rustix::process::Pid::from_child(&program.0), Signal::STOP).unwrap();
    Captured { parts, samples, _program: program, _folder: folder }
}

/// The sample that `cpu` takes in its `turn`. Each CPU runs a thread of its own.
fn sample_of(samples: &mut [Vec<u8>], cpu: u32, turn: u64, time: u64) -> &[u8] {
    let sample = &mut samples[(turn as usize + 61 * cpu as usize) % samples.len()];
    sample[TID..TID + 4].copy_from_slice(&(FIRST_TID + cpu).to_ne_bytes());
    sample[TIME..TIME + 8].copy_from_slice(&time.to_ne_bytes());
    sample[CPU..CPU + 4].copy_from_slice(&cpu.to_ne_bytes());
    sample
}

/// Has 64 CPUs take `turns` samples each while the worker stands still, and then lets it catch up.
fn after_a_stall(captured: Captured, turns: u64, threads: usize) -> Profile {
    let Captured { parts: Parts { mut sieve, mut pipeline, shared, .. }, mut samples, .. } =
        captured;
    let start = now();
    for cpu in 0..64 {
        (0..turns).for_each(|turn| sieve.sift(sample_of(&mut samples, cpu, turn, start + turn)));
    }
    let (sender, messages) = mpsc::channel();
    sender.send(sieve.batch(u64::MAX)).unwrap();
    sender.send(Message::Finish).unwrap();
    pipeline.threads = threads;
    Worker::new(pipeline, shared).run(&messages).unwrap().0
}

/// A shell that spins. Its environment lies on its stack, which makes every copy large.
fn spinning_shell() -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", "while :; do :; done"]).env("PADDING", "x".repeat(60_000));
    shell
}

#[test]
fn under_overload_every_sample_is_kept_or_reported_as_shed() {
    let profile = after_a_stall(capture(&mut spinning_shell(), 20, 2), 500, 1);
    let facts = profile.facts();
    assert!(facts.shed > 0 && profile.total().samples() > 10_000, "{facts:?}");
    assert_eq!(profile.total().samples() + facts.shed, 64 * 500);
    assert!(facts.warnings.iter().any(|warning| warning.contains("shortened")), "{facts:?}");
}

#[test]
fn a_worker_that_is_behind_unwinds_every_sample_with_its_helpers() {
    let mut captured = capture(&mut spinning_shell(), 100, 2);
    // By then the shell has started.
    captured.samples.drain(..80);
    let profile = after_a_stall(captured, 6, 4);
    let whole = profile.stacks().filter(|(stack, _)| stack.quality() == StackQuality::Complete);
    assert_eq!(whole.map(|(_, cost)| cost.samples()).sum::<u64>(), 64 * 6);
}

#[test]
fn a_drain_that_is_late_again_and_again_shortens_stacks_until_it_has_caught_up() {
    let mut captured = capture(&mut spinning_shell(), 20, 2);
    let sieve = &mut captured.parts.sieve;
    let shortened = [true, false, true, true, true, false].map(|was_late| {
        sieve.end_pass(was_late);
        sieve.sift(captured.samples.last().unwrap());
        let Message::Batch { troubles, .. } = sieve.batch(0) else { unreachable!() };
        troubles.stacks_shortened
    });
    assert_eq!(shortened, [0, 0, 0, 0, 1, 1]);
}

#[test]
fn a_full_backlog_drops_context_switches_after_one_that_ends_all_waits() {
    let Captured { parts: Parts { mut sieve, .. }, samples, .. } =
        capture(&mut spinning_shell(), 20, 2);
    let sample = samples.last().unwrap();
    // A header, and then the sample's thread, time, CPU and event.
    let header = [&record_kind::SWITCH.to_ne_bytes()[..], &[0, 0], &40u16.to_ne_bytes()].concat();
    let switch = [&header, &sample[TID - 4..CPU + 8], &sample[8..16]].concat();
    let mut outcome = |samples: usize| {
        (0..samples).for_each(|_| sieve.sift(sample));
        (0..3).for_each(|_| sieve.sift(&switch));
        let Message::Batch { arrivals, troubles, .. } = sieve.batch(0) else { unreachable!() };
        let have_threads = arrivals.iter().filter_map(|arrival| match &arrival.record {
            Record::Switch(switch) => Some(switch.stamp.task.is_some()),
            _ => None,
        });
        let is_warned = troubles.warnings.iter().any(|it| it.contains("dropped context switches"));
        (have_threads.collect::<Vec<_>>(), is_warned)
    };
    assert_eq!(outcome(0), (vec![true; 3], false));
    assert_eq!(outcome(30_000), (vec![false], true));
}

fn kilobytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

fn cpu_ns(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}

/// `SAMPAN_REPLAY` has a line each for the CPUs, the samples a second in all, the unwinding threads, and the words of
/// a command. Prints what became of the samples.
#[test]
#[ignore = "a benchmark: see bench/areas/overload.py"]
fn replay() {
    use rustix::time::ClockId::{ProcessCPUTime, ThreadCPUTime};
    const LENGTH_NS: u64 = 2_000_000_000;
    let setting = std::env::var("SAMPAN_REPLAY").unwrap();
    let mut lines = setting.lines();
    let [cpus, rate, threads] = [(); 3].map(|()| lines.next().unwrap().parse::<u64>().unwrap());
    let Captured { parts, mut samples, _program, _folder } =
        capture(Command::new(lines.next().unwrap()).args(lines), 1500, cpus as usize);
    let Parts { mut sieve, mut pipeline, shared, .. } = parts;
    pipeline.threads = threads as usize;
    let demand = Demand {
        cpus: cpus as usize,
        allowance: None,
        page_size: 4096,
        rate: (rate / cpus) as usize,
        copies_stacks: true,
        ring: None,
        stack_copy: None,
    };
    let room = demand.ring_sizes().next().unwrap().samples as u64 / u64::from(Attr::MAX_STACK_COPY);
    let period = 1_000_000_000 * cpus / rate;

    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let (resident, clocks) = (kilobytes("VmRSS:"), [ProcessCPUTime, ThreadCPUTime].map(cpu_ns));
    let (sender, messages) = mpsc::channel();
    let worker = std::thread::spawn(move || Worker::new(pipeline, shared).run(&messages));
    sampan_event::thread::prefer_low_latency();
    let (start, mut turns, mut lost) = (now(), vec![0; cpus as usize], 0);
    while now() < start + LENGTH_NS {
        let (settled, mut is_late) = (sieve.latest(), false);
        for (cpu, next) in (0..).zip(&mut turns) {
            let first = start + period * u64::from(cpu) / cpus;
            let due = now().saturating_sub(first) / period;
            let kept = due.min(*next + room);
            for turn in *next..kept {
                sieve.sift(sample_of(&mut samples, cpu, turn, first + (turn + 1) * period));
            }
            is_late |= 2 * (kept - *next) >= room;
            (lost, *next) = (lost + due - kept, due);
        }
        sieve.end_pass(is_late);
        sender.send(sieve.batch(settled)).unwrap();
        // Each ring wakes the drain whenever a quarter of it has been written.
        std::thread::sleep(Duration::from_nanos(period * room / 4 / cpus));
    }
    let totals = sieve.batch(u64::MAX);
    let Message::Batch { troubles, .. } = &totals else { unreachable!() };
    let shortened = troubles.stacks_shortened;
    sender.send(totals).and_then(|()| sender.send(Message::Finish)).unwrap();
    let (profile, _) = worker.join().unwrap().unwrap();
    let (taken, shed) = (turns.iter().sum::<u64>(), profile.facts().shed);
    assert_eq!(profile.total().samples() + shed + lost, taken);
    let (all, drain) = (cpu_ns(ProcessCPUTime) - clocks[0], cpu_ns(ThreadCPUTime) - clocks[1]);
    let growth = 1024 * (kilobytes("VmHWM:") - resident);
    println!("replayed: {taken} {shortened} {shed} {lost} {growth} {drain} {}", all - drain);
}
