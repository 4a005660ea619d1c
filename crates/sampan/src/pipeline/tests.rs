//! Feeds the pipeline made-up records of a process that does not exist. No test here reads a clock.

use std::sync::{Arc, Mutex};

use sampan_data::{
    Attr, Comm, CpuMode, EventDesc, Metadata, Mmap, Pid, Record, Registers, Sample, SampleType,
    Stamp, Task, context,
};

use super::{Input, Pipeline, Stage};
use crate::symbolize::Symbolizer;
use crate::symbolize::module::ANONYMOUS;

/// No real process has an id from here on.
pub(super) const PID: Pid = Pid::new(1 << 23);
const CODE: u64 = 0x10_0000;
const STACK: u64 = 0x7000_0000;

/// A pipeline for x86-64 whose first event only gives addresses, and whose second is a helper that copies stacks.
pub(super) fn pipeline() -> Pipeline {
    let mut metadata = Metadata::default();
    metadata.machine = Some("x86_64".into());
    let copying =
        Attr { sample_type: SampleType::REGS_USER | SampleType::STACK_USER, ..Attr::default() };
    let mut pipeline = Pipeline::new(&metadata, Symbolizer::live(), false);
    pipeline.set_events(
        &[EventDesc::new("cycles", Attr::default(), []), EventDesc::new("", copying, [])],
        1,
    );
    pipeline
}

fn at(time: u64, record: impl Into<Record>) -> Input {
    let mut record = record.into();
    record.stamp_mut().into_iter().for_each(|stamp| *stamp = Stamp::at(time));
    Input::Record(record)
}

fn mapping(time: u64, path: &str) -> Input {
    at(time, Mmap::new(PID, CODE, 0x1000, 0, path))
}

fn sample(pid: Pid, time: u64) -> Input {
    let mut sample = Sample::new(pid, pid.main_thread(), time, CODE);
    sample.mode = CpuMode::User;
    Input::Record(sample.into())
}

/// A sample of the helper event, whose stack copy has one frame record, with the return address `CODE + 0x100 + time`.
fn copied_stack(time: u64) -> Input {
    let mut input = sample(PID, time);
    let sample = input.sample().unwrap();
    // BP, SP and IP.
    (sample.event, sample.user_regs) =
        (1, Some(Registers::new(0b111 << 6, vec![STACK, STACK, CODE])));
    sample.user_stack = [0, CODE + 0x100 + time].map(u64::to_ne_bytes).concat();
    input
}

fn times(pipeline: &mut Pipeline) -> Vec<u64> {
    pipeline.output.drain(..).filter_map(|record| record.time()).collect()
}

/// Each stack's thread and innermost function, with its samples.
fn leaves(mut pipeline: Pipeline) -> Vec<(String, String, u64)> {
    pipeline.advance_all();
    pipeline.symbolize_finally();
    let profile = pipeline.into_profile().finish();
    let leaves = profile.stacks().map(|(stack, cost)| {
        let leaf = stack.frames().next().unwrap().function().name().to_owned();
        (stack.thread().name().to_owned(), leaf, cost.samples())
    });
    let mut leaves: Vec<_> = leaves.collect();
    leaves.sort();
    leaves
}

#[test]
fn records_leave_in_time_order_and_only_up_to_the_watermark() {
    let mut pipeline = pipeline();
    // Two CPUs' rings, one after the other.
    [10, 40, 50, 20, 30, 60].into_iter().for_each(|time| pipeline.push(sample(PID, time)));
    pipeline.advance(40, false);
    assert_eq!(times(&mut pipeline), [10, 20, 30, 40]);
    pipeline.push(sample(PID, 45));
    pipeline.advance_all();
    assert_eq!(times(&mut pipeline), [45, 50, 60]);
}

#[test]
fn a_sample_has_the_mapping_and_the_thread_name_of_its_time_whatever_order_they_came_in() {
    let mut pipeline = pipeline();
    let child = Pid::new(PID.get() + 1);
    let fork = Record::Fork(Task::new(child, child.main_thread(), PID, PID.main_thread()));
    let name = |name| Comm::new(PID, PID.main_thread(), name);
    [10, 30, 31].into_iter().for_each(|time| pipeline.push(sample(PID, time)));
    pipeline.push(sample(child, 32));
    let sideband = [
        at(21, name("new")),
        mapping(20, "/no/b"),
        at(15, fork),
        at(1, name("old")),
        mapping(2, "/no/a"),
    ];
    sideband.into_iter().for_each(|input| pipeline.push(input));
    let expected = [("new", "[b]", 2), ("old", "[a]", 1), ("old", "[a]", 1)];
    assert_eq!(
        leaves(pipeline),
        expected.map(|(thread, leaf, count)| (thread.into(), leaf.into(), count))
    );
}

/// Notes each call chain that it sees, and turns the helper's samples into samples of the first event.
struct Spy(Arc<Mutex<Vec<Vec<u64>>>>);

impl Stage for Spy {
    fn process(&mut self, input: &mut Input, made: &mut Vec<Record>) {
        let Some(sample) = input.sample() else { return };
        self.0.lock().unwrap().push(sample.callchain.clone());
        if sample.event == 1 {
            sample.event = 0;
            made.push(sample.clone().into());
            *input = Input::Consumed;
        }
    }
}

struct DropOddTimes;

impl Stage for DropOddTimes {
    fn before_unwinding(&mut self, inputs: &mut [Input]) {
        inputs
            .iter_mut()
            .filter(|input| input.time() % 2 == 1)
            .for_each(|input| *input = Input::Consumed);
    }
}

#[test]
fn each_stage_sees_the_unwound_stacks_in_order_while_several_threads_unwind() {
    for threads in [1, 4] {
        let (mut pipeline, seen) = (pipeline(), [Arc::default(), Arc::default()]);
        pipeline.unwind_threads = threads;
        pipeline.stages = vec![
            Box::new(Spy(Arc::clone(&seen[0]))),
            Box::new(DropOddTimes),
            Box::new(Spy(Arc::clone(&seen[1]))),
        ];
        pipeline.push(mapping(0, ANONYMOUS));
        (1..=600).rev().for_each(|time| pipeline.push(copied_stack(time)));
        pipeline.advance_all();
        let expected: Vec<_> =
            (1..=300).map(|half| vec![context::USER, CODE, CODE + 0x100 + 2 * half]).collect();
        assert_eq!(seen.map(|seen| seen.lock().unwrap().clone()), [expected.clone(), expected]);
        assert_eq!(pipeline.unwinder.walkers.len(), threads);
        assert_eq!(pipeline.into_profile().finish().total().samples(), 300);
    }
}

#[test]
fn a_stack_is_unwound_through_the_mappings_of_its_time_when_others_are_unwound_ahead() {
    let (mut pipeline, seen) = (pipeline(), Arc::default());
    pipeline.unwind_threads = 4;
    pipeline.stages = vec![Box::new(Spy(Arc::clone(&seen)))];
    pipeline.push(mapping(100, ANONYMOUS));
    (1..200).for_each(|time| pipeline.push(copied_stack(time)));
    pipeline.advance_all();
    let has_caller: Vec<_> = seen.lock().unwrap().iter().map(|chain| chain.len() == 3).collect();
    assert_eq!(has_caller, [vec![false; 99], vec![true; 100]].concat());
}

#[test]
fn no_sample_is_unwound_ahead_of_a_mapping_of_the_kernel() {
    let Pipeline { mut unwinder, processes, .. } = pipeline();
    let kernel = at(2, Mmap::kernel(1 << 63, 0x1000, 0, sampan_data::KERNEL_MAPPING));
    let mut inputs = [sample(PID, 1), kernel, sample(PID, 3)];
    assert_eq!(unwinder.unwind_run(&mut inputs, &processes, 1), 2);
}
