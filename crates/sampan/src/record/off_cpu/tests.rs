//! Waits made from made-up switches and polls, so that no clock has a say.

use std::collections::BTreeMap;

use sampan_data::{Cpu, Pid, Record, Sample, Stamp, Switch, Tid};

use super::stage::OffCpuStage;
use crate::pipeline::{Input, Stage, ThreadPoll};

const PID: Pid = Pid::new(1);
const TID: Tid = Tid::new(1);
/// The caller of time that has no stack.
const UNKNOWN: u64 = 0;

fn switch(time: u64, out: bool) -> Input {
    let mut switch = Switch::default();
    (switch.stamp, switch.out) = (Stamp::at(time), out);
    (switch.stamp.task, switch.stamp.cpu) = (Some((PID, TID)), Some(Cpu::new(0)));
    Input::Record(switch.into())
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
