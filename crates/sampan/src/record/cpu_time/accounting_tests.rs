//! Plays a made-up kernel, whose true times are known, to the accounting.

use std::collections::BTreeMap;

use sampan_data::{Cpu, Pid, Tid};

use super::accounting::{CpuTimeAccounting, Pace, Reading};

const MS: u64 = 1_000_000;
const CPU: Cpu = Cpu::new(0);

struct Kernel {
    accounting: CpuTimeAccounting,
    now: u64,
    running_ns: u64,
    /// How far each context's period has come.
    phases: BTreeMap<u32, u64>,
    /// Whether all threads share one context, as if each switch swapped them.
    swaps: bool,
    /// By thread: the unsampled time, and the part of it in the kernel.
    found: BTreeMap<u32, (u64, u64)>,
}

fn task(tid: u32) -> (Pid, Tid) {
    (Pid::new(1), Tid::new(tid))
}

impl Kernel {
    fn new(pace: Pace) -> Self {
        let (accounting, phases, found) =
            (CpuTimeAccounting::new(0, pace, 1, 0), BTreeMap::new(), BTreeMap::new());
        Self { accounting, now: MS, running_ns: 0, phases, swaps: false, found }
    }

    fn with_timer() -> Self {
        Self::new(Pace::Timer { period: MS, excludes_kernel: true })
    }

    /// A thread gets the CPU and runs. Periods that end meanwhile give samples if `is_sampled`.
    fn start(&mut self, tid: u32, length: u64, is_sampled: bool) {
        self.accounting.switch(task(tid), CPU, self.now, false);
        let phase = self.phases.entry(if self.swaps { 0 } else { tid }).or_default();
        for end in (MS - *phase..=length).step_by(MS as usize).filter(|_| is_sampled) {
            self.accounting.sample(task(tid), CPU, Some(self.now + end), MS);
        }
        *phase = (*phase + length) % MS;
        self.now += length;
        self.running_ns += length;
    }

    fn turn(&mut self, tid: u32, length: u64, is_sampled: bool) {
        self.start(tid, length, is_sampled);
        self.accounting.switch(task(tid), CPU, self.now, true);
    }

    fn close_interval(&mut self, is_last: bool) {
        let reading = Reading {
            time: self.now,
            ran_ns: self.running_ns,
            counted_ns: self.running_ns,
            count: self.running_ns,
        };
        for it in self.accounting.close_interval(reading, self.now, is_last) {
            let sums = self.found.entry(it.tid.get()).or_default();
            *sums = (sums.0 + it.period, sums.1 + it.in_kernel);
        }
    }

    fn finish(mut self) -> Vec<(u32, (u64, u64))> {
        self.close_interval(true);
        self.found.into_iter().collect()
    }
}

#[test]
fn a_short_thread_keeps_what_followed_its_last_sample_whenever_its_exit_is_seen() {
    for pace in
        [Pace::Timer { period: MS, excludes_kernel: true }, Pace::Cycles { excludes_kernel: false }]
    {
        let mut kernel = Kernel::new(pace);
        kernel.start(2, 3 * MS / 10, true);
        kernel.accounting.exit(task(2), kernel.now);
        kernel.accounting.exit(task(3), kernel.now + 15 * MS / 10);
        kernel.start(3, 15 * MS / 10, true);
        kernel.start(4, 7 * MS / 10, true);
        let exit = kernel.now;
        kernel.turn(1, 5 * MS, true);
        kernel.accounting.exit(task(4), exit);
        let expected = [(2, (3 * MS / 10, 0)), (3, (MS / 2, 0)), (4, (7 * MS / 10, 0))];
        assert_eq!(kernel.finish(), expected, "{pace:?}");
    }
}

#[test]
fn a_thread_that_is_preempted_after_its_exit_record_is_still_over() {
    let mut kernel = Kernel::with_timer();
    kernel.start(2, MS / 2, true);
    kernel.accounting.exit(task(2), kernel.now);
    kernel.accounting.switch(task(2), CPU, kernel.now + 1, true);
    kernel.turn(1, 5 * MS, true);
    kernel.start(2, 0, true);
    kernel.close_interval(false);
    assert_eq!(kernel.found.len(), 1);
    assert!(kernel.found[&2].0.abs_diff(MS / 2) <= 1, "{:?}", kernel.found);
}

#[test]
fn periods_without_a_sample_are_the_kernels_unless_samples_were_lost() {
    let mut kernel = Kernel::with_timer();
    kernel.turn(1, 10 * MS, true);
    kernel.turn(2, 4 * MS + MS / 4, false);
    kernel.close_interval(false);
    assert_eq!(kernel.found, [(2, (4 * MS, 4 * MS))].into(), "the quarter may still be sampled");
    kernel.turn(1, 3 * MS, false);
    kernel.accounting.note_loss();
    assert_eq!(kernel.finish(), [(1, (3 * MS, 0)), (2, (4 * MS + MS / 4, 4 * MS))]);
}

#[test]
fn cycles_whose_samples_were_lost_stay_with_the_threads_that_ran() {
    let mut kernel = Kernel::new(Pace::Cycles { excludes_kernel: false });
    kernel.turn(1, 30 * MS, false);
    kernel.turn(1, 10 * MS, true);
    kernel.close_interval(false);
    kernel.turn(2, 10 * MS, true);
    assert_eq!(kernel.finish(), [(1, (30 * MS, 0))]);
}

#[test]
fn threads_that_swap_their_events_have_no_more_unsampled_time_than_they_have_together() {
    let mut kernel = Kernel { swaps: true, ..Kernel::with_timer() };
    for slice in 0..20_000u64 {
        kernel.turn(1 + (slice * 7 % 200) as u32, 30_000 + slice * 7919 % 90_000, true);
        if slice % 1000 == 0 {
            kernel.close_interval(false);
        }
    }
    let truth = kernel.running_ns % MS;
    assert_eq!(kernel.finish().iter().map(|(_, sums)| sums.0).sum::<u64>(), truth);
}

#[test]
fn a_turn_whose_start_was_not_seen_gets_the_time_that_no_other_can_have_used() {
    let mut kernel = Kernel::with_timer();
    (kernel.now, kernel.running_ns) = (50 * MS, 40 * MS);
    kernel.close_interval(false);
    kernel.accounting.switch(task(1), CPU, kernel.now, true);
    kernel.turn(2, 10 * MS, true);
    let found = kernel.finish();
    assert!(found[0].0 == 1 && found[0].1.0 > 40 * MS - MS / 20, "{found:?}");
}

#[test]
fn without_switch_records_the_dead_share_what_the_living_have_not_used() {
    let mut kernel = Kernel::with_timer();
    (kernel.now, kernel.running_ns) = (100 * MS, 30 * MS);
    (0..20).for_each(|_| kernel.accounting.sample(task(1), CPU, None, MS));
    kernel.accounting.credit(task(1), 20 * MS);
    kernel.accounting.estimate(task(2), 995 * MS);
    kernel.accounting.exit(task(2), 90 * MS);
    let found = kernel.finish();
    assert_eq!(found, [(2, (10 * MS, 9 * MS))]);
}
