//! Waits made from made-up switches and polls, so that no clock has a say.

use std::collections::BTreeMap;
use std::time::Duration;

use sampan_data::{Cpu, Record, Sample, StackQuality, Stamp, Switch, ThreadState, Tid};

use super::stage::OffCpuStage;
use crate::pipeline::{Input, Stage, ThreadPoll};
use crate::record::tests::{MS, PID, Rig};

const TID: Tid = Tid::new(PID.get());
/// The caller of time that has no stack.
const UNKNOWN: u64 = 0;

fn switch(time: u64, out: bool) -> Input {
    let mut switch = Switch::default();
    (switch.stamp, switch.out) = (Stamp::at(time), out);
    (switch.stamp.task, switch.stamp.cpu) = (Some((PID, TID)), Some(Cpu::new(0)));
    Input::Record(switch.into())
}

fn preemption(time: u64) -> Input {
    let mut input = switch(time, true);
    if let Input::Record(Record::Switch(switch)) = &mut input {
        switch.preempted = true;
    }
    input
}

/// A sample of the clock, which is event 0, or of `context-switches`, which is event 1.
fn sample(event: usize, time: u64, ip: u64) -> Input {
    let mut sample = Sample::new(PID, TID, time, ip);
    (sample.event, sample.quality) = (event, StackQuality::Complete);
    Input::Record(sample.into())
}

fn attempt(time: u64) -> Input {
    Input::Poll(ThreadPoll { tid: TID, time, cpu: Cpu::new(1), held_until: time + 10_000 })
}

fn stack(since: u64, ip: u64) -> Input {
    Input::PolledStack { sample: Sample::new(PID, TID, since + 10_000, ip), since }
}

/// The nanoseconds of each caller.
fn times(mut inputs: Vec<Input>) -> BTreeMap<u64, u64> {
    let (mut stage, mut out, mut times) =
        (OffCpuStage::new(true, false), Vec::new(), BTreeMap::new());
    inputs.sort_by_key(Input::time);
    inputs.iter_mut().for_each(|input| stage.process(input, &mut out));
    stage.flush(0, &mut out);
    for record in out {
        let Record::Sample(sample) = record else { panic!("{record:?}") };
        *times.entry(sample.ip).or_default() += sample.period;
    }
    times
}

/// Repeats sleeps, each of a caller, so many microseconds blocked and so many on a run queue. Gives each caller's
/// percentage, once it has checked the total.
fn shares(sleeps: &[(u64, u64, u64)]) -> BTreeMap<u64, u64> {
    let mut seed = 1_u64;
    let mut pause = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (-(1.0 - (seed >> 11) as f64 / (1_u64 << 53) as f64).ln() * 1e6) as u64
    };
    let (mut records, mut now, mut poll, mut total) = (Vec::new(), 0, pause(), 0);
    for &(caller, blocked, queued) in sleeps.iter().cycle().take(100_000) {
        let (woken, end) = (now + blocked * 1000, now + (blocked + queued) * 1000);
        records.extend([switch(now, true), switch(end, false)]);
        while poll < end {
            records.extend((now <= poll).then(|| attempt(poll)));
            records.extend((now <= poll && poll < woken).then(|| stack(poll, caller)));
            poll += pause();
        }
        (total, now) = (total + end - now, end + 20_000);
    }
    let times = times(records);
    assert_eq!(times.values().sum::<u64>(), total);
    times.into_iter().map(|(caller, time)| (caller, (time * 100 + total / 2) / total)).collect()
}

#[test]
fn short_sleeps_keep_their_share_beside_long_ones() {
    let mut sleeps = vec![(1, 35, 15); 40];
    sleeps.extend([(2, 285, 15); 10]);
    sleeps.push((3, 4_985, 15));
    assert_eq!(shares(&sleeps), [(UNKNOWN, 0), (1, 20), (2, 30), (3, 50)].into());
}

#[test]
fn callers_whose_sleeps_are_alike_keep_their_shares() {
    let found = shares(&[(1, 190, 10), (1, 190, 10), (1, 190, 10), (2, 190, 10)]);
    assert!(found[&1].abs_diff(75) <= 1 && found[&2].abs_diff(25) <= 1, "{found:?}");
}

#[test]
fn sleeps_that_can_never_be_read_go_to_no_other_caller() {
    let found = shares(&[(1, 800, 0), (2, 0, 800)]);
    assert!(found[&1].abs_diff(50) <= 2 && found[&UNKNOWN].abs_diff(50) <= 2, "{found:?}");
}

#[test]
fn a_stack_that_was_read_while_the_thread_ran_is_given_to_no_sleep() {
    let records = vec![
        switch(0, true),
        attempt(95_000),
        stack(95_000, 1),
        switch(100_000, false),
        switch(102_000, true),
        switch(202_000, false),
    ];
    assert_eq!(times(records), [(UNKNOWN, 200_000)].into());
}

#[test]
fn a_wait_ends_where_switch_records_go_missing() {
    let gap = Input::SwitchGap { time: 30_000_000 };
    let inputs = vec![switch(0, true), stack(5_000, 1), gap, switch(90_000_000, false)];
    assert_eq!(times(inputs), [(1, 30_000_000)].into());
}

#[test]
fn a_wait_that_is_flushed_is_counted_once() {
    let (mut stage, mut out) = (OffCpuStage::new(true, false), Vec::new());
    [switch(100, true), stack(200, 1)].iter_mut().for_each(|input| stage.process(input, &mut out));
    stage.flush(50_100, &mut out);
    stage.process(&mut switch(80_100, false), &mut out);
    let waits = out.iter().map(|record| match record {
        Record::Sample(sample) => (sample.time, sample.period, sample.ip),
        other => panic!("{other:?}"),
    });
    assert_eq!(waits.collect::<Vec<_>>(), [(Some(50_100), 50_000, 1), (Some(80_100), 30_000, 1)]);
}

/// The state, length and caller of each wait, and whether its stack is marked as a guess.
fn waits(mut stage: OffCpuStage, mut inputs: Vec<Input>) -> Vec<(ThreadState, u64, u64, bool)> {
    let mut out = Vec::new();
    inputs.iter_mut().for_each(|input| stage.process(input, &mut out));
    stage.flush(0, &mut out);
    let waits = out.into_iter().map(|record| match record {
        Record::Sample(it) => (it.state, it.period, it.ip, it.quality == StackQuality::Inferred),
        other => panic!("{other:?}"),
    });
    waits.collect()
}

#[test]
fn with_kernel_samples_each_wait_has_its_state_its_length_and_the_stack_of_its_switch() {
    let preempted = [sample(0, 50, 1), sample(1, 99, 2), preemption(100), switch(400, false)];
    let blocked = [sample(1, 499, 3), switch(500, true), switch(1_200, false)];
    assert_eq!(
        waits(OffCpuStage::new(false, true), preempted.into_iter().chain(blocked).collect()),
        [(ThreadState::Waiting, 300, 2, false), (ThreadState::Sleeping, 700, 3, false)]
    );
}

#[test]
fn without_them_only_a_preempted_threads_stack_is_guessed_and_only_on_request() {
    for (infers_stacks, caller) in [(false, UNKNOWN), (true, 1)] {
        let inputs = vec![
            sample(0, 50, 1),
            preemption(100),
            switch(400, false),
            switch(500, true),
            switch(1_200, false),
        ];
        assert_eq!(
            waits(OffCpuStage::new(true, infers_stacks), inputs),
            [
                (ThreadState::Waiting, 300, caller, infers_stacks),
                (ThreadState::Sleeping, 700, UNKNOWN, false)
            ]
        );
    }
}

#[test]
fn a_flight_recorder_counts_a_wait_only_within_its_window() {
    for (woken_ms, expected_ms) in [(9_000, 1_234), (6_500, 734), (5_000, 0)] {
        let inputs = vec![switch(MS, true), switch(woken_ms * MS, false)];
        let (last, stage) = (Duration::from_millis(1_234), OffCpuStage::new(false, false));
        let kept = Rig::kept_by_flight_recorder(last, stage, inputs, 7_000);
        assert_eq!(kept.total().period(), expected_ms * MS);
    }
}

#[test]
fn a_sleep_that_a_run_queue_may_have_made_long_goes_to_no_other_caller() {
    // The second sleep, of the same length, is read. In the first, the poll was late, or found the thread runnable.
    let late = Input::PollsLate { time: 100_000, until: 3_000_000 };
    for (poll, expected) in
        [(late, 3_000_000), (attempt(2_990_000), 3_000_000), (Input::Consumed, 6_000_000)]
    {
        let first = [switch(0, true), poll, switch(3_000_000, false)];
        let second = [
            switch(4_000_000, true),
            attempt(5_000_000),
            stack(5_000_000, 1),
            switch(7_000_000, false),
        ];
        assert_eq!(times(first.into_iter().chain(second).collect())[&1], expected);
    }
}
