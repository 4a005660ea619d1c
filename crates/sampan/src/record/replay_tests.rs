//! Plays the ring contents of a real program to a recorder as if they came from many CPUs.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use sampan_data::{Attr, StackQuality, record_kind};

use super::drain::load_shedding::Backlog;
use super::launch::{Parts, assemble};
use super::options::{Options, Rate};
use super::shared::Message;
use super::sizing::Demand;
use crate::Target;
use crate::clock::now;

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
    parts.worker.shared.event_set.turn(true).unwrap();
    while samples.len() < wanted {
        std::thread::sleep(Duration::from_millis(2));
        for rings in &mut parts.rings {
            rings.samples.ring.drain(|bytes| {
                let is_sample = bytes[..4] == record_kind::SAMPLE.to_ne_bytes();
                samples.extend(is_sample.then(|| bytes.to_vec()));
            });
            rings.sideband.ring.drain(|bytes| parts.filter.add_raw(bytes));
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

/// A shell that spins. Its environment lies on its stack, which makes every copy large.
fn spinning_shell() -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", "while :; do :; done"]).env("PADDING", "x".repeat(60_000));
    shell
}

#[test]
fn a_worker_that_is_behind_unwinds_every_real_sample_on_several_threads() {
    let Captured { parts: Parts { mut filter, mut worker, .. }, mut samples, _program, _folder } =
        capture(&mut spinning_shell(), 100, 2);
    // By then the shell has started.
    let (samples, start) = (&mut samples[80..], now());
    // How much of its stack the kernel copies differs from run to run, and with it the turns that fill the backlog.
    let turns = (1..=1000).find(|&turn| {
        (0..64).for_each(|cpu| filter.add_raw(sample_of(samples, cpu, turn, start + turn)));
        worker.shared.backlog.is_growing()
    });
    worker.most_threads = 4;
    worker.add_batch(filter.batch(u64::MAX));
    let (profile, _) = worker.finish();
    let whole = profile.stacks().filter(|(stack, _)| stack.quality() == StackQuality::Complete);
    assert_eq!(whole.map(|(_, cost)| cost.samples()).sum::<u64>(), 64 * turns.unwrap());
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
    let Parts { mut filter, mut worker, .. } = parts;
    worker.most_threads = threads as usize;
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
    let worker = std::thread::spawn(move || worker.run(&messages));
    sampan_event::thread::prefer_low_latency();
    let (start, mut turns, mut lost) = (now(), vec![0; cpus as usize], 0);
    while now() < start + LENGTH_NS {
        let (watermark, mut is_late) = (filter.latest(), false);
        for (cpu, next) in (0..).zip(&mut turns) {
            let first = start + period * u64::from(cpu) / cpus;
            let due = now().saturating_sub(first) / period;
            let kept = due.min(*next + room);
            for turn in *next..kept {
                filter.add_raw(sample_of(&mut samples, cpu, turn, first + (turn + 1) * period));
            }
            is_late |= 2 * (kept - *next) >= room;
            (lost, *next) = (lost + due - kept, due);
        }
        filter.end_pass(is_late);
        sender.send(Message::Batch(filter.batch(watermark))).unwrap();
        // Each ring wakes the drain whenever a quarter of it has been written.
        std::thread::sleep(Duration::from_nanos(period * room / 4 / cpus));
    }
    let totals = filter.batch(u64::MAX);
    let shortened = totals.drop_stats.stacks_shortened;
    sender.send(Message::Batch(totals)).and_then(|()| sender.send(Message::Finish)).unwrap();
    let (profile, _) = worker.join().unwrap().unwrap();
    let (taken, shed) = (turns.iter().sum::<u64>(), profile.facts().shed);
    assert_eq!(profile.total().samples() + shed + lost, taken);
    let (all, drain) = (cpu_ns(ProcessCPUTime) - clocks[0], cpu_ns(ThreadCPUTime) - clocks[1]);
    let growth = 1024 * (kilobytes("VmHWM:") - resident);
    println!("replayed: {taken} {shortened} {shed} {lost} {growth} {drain} {}", all - drain);
}
