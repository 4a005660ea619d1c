//! Plays made-up records of programs that churn, and counts what is held. No test here reads a clock.

use std::cell::Cell;

use sampan_data::{Comm, CpuMode, Ksymbol, Mmap, Pid, Record, Sample, Stamp, Task, context};
use sampan_profile::Profile;
use sampan_runtimes::{Frame, FunctionName};

use super::tests::{PID, pipeline};
use super::{Input, Pipeline, ProcMaps};
use crate::symbolize::module::ANONYMOUS;
use crate::symbolize::{FixedName, GENERATED_CODE, RuntimeAddress, RuntimeFrame};

const PROGRAM: std::ops::Range<u64> = 0x1000..0x2000;
const MILLISECOND: u64 = 1_000_000;

struct Recorder {
    pipeline: Pipeline,
    now: u64,
    /// The page of generated code that is mapped now.
    page: Cell<u64>,
}

impl Recorder {
    fn new() -> Self {
        let mut recorder = Self { pipeline: pipeline(), now: 1, page: Cell::new(0) };
        recorder.add(Comm::new(PID, PID.main_thread(), "churn").into());
        recorder.add(Mmap::new(PID, PROGRAM.start, 0x1000, 0, "/no/such/program").into());
        recorder
    }

    fn add(&mut self, mut record: Record) {
        record.stamp_mut().into_iter().for_each(|stamp| *stamp = Stamp::at(self.now));
        self.pipeline.process(&mut [Input::Record(record)]);
    }

    fn sample(&mut self, pid: Pid, mode: CpuMode, address: u64) {
        let mut sample = Sample::new(pid, pid.main_thread(), self.now, address);
        sample.mode = mode;
        self.add(sample.into());
    }

    fn end_batch(&mut self) {
        self.pipeline.advance(self.now, true);
        self.pipeline.symbolize();
        self.pipeline.forget_idle_functions();
        self.pipeline.output.clear();
        let (page, now) = (self.page.get(), self.now);
        let mapped = |_| ProcMaps {
            ranges: vec![PROGRAM, page..page + 0x1000],
            time: now..now + MILLISECOND,
        };
        self.pipeline.forget_what_is_gone(mapped);
    }

    /// How many mappings, modules, locations, threads, stacks and JIT addresses the pipeline holds.
    fn held(&self) -> usize {
        let Pipeline { processes, aggregator, jit, .. } = &self.pipeline;
        let regions: usize =
            processes.tasks.processes().map(|(.., space)| space.regions().count()).sum();
        let builder = &aggregator.builder;
        let in_profile = builder.locations() + builder.threads() + builder.entries();
        regions
            + processes.modules.len()
            + processes.tasks.count()
            + in_profile
            + jit.as_ref().unwrap().held()
    }

    /// Takes a `turn` each millisecond, and checks that no more is held in the last quarter than in the second.
    fn assert_level(mut self, turn: impl Fn(&mut Self, u64)) -> Profile {
        const QUARTER: u64 = 12_000;
        let mut peaks = [0; 4];
        for count in 0..4 * QUARTER {
            self.now += MILLISECOND;
            turn(&mut self, count);
            if count % 20 == 19 {
                self.end_batch();
                let peak = &mut peaks[(count / QUARTER) as usize];
                *peak = self.held().max(*peak);
            }
        }
        // In the first, the stores fill up.
        assert!(peaks[3] <= peaks[1] + peaks[1] / 10, "{peaks:?}");
        let profile = self.pipeline.into_profile().finish();
        assert_eq!(profile.total().samples(), 4 * QUARTER);
        profile
    }
}

fn functions(profile: &Profile) -> Vec<(String, u64)> {
    let rows = profile.functions();
    rows.iter().map(|row| (row.function().name().to_owned(), row.self_cost().samples())).collect()
}

#[test]
fn generated_code_that_is_unmapped_or_replaced_is_forgotten() {
    for step in [0x2000, 0] {
        let profile = Recorder::new().assert_level(|recorder, turn| {
            let page = 0x10_0000 + turn * step;
            recorder.page.set(page);
            recorder.add(Mmap::new(PID, page, 0x1000, page, ANONYMOUS).into());
            recorder.sample(PID, CpuMode::User, page + 4);
        });
        assert_eq!(functions(&profile), [("[jit]".to_owned(), 48_000)]);
    }
}

#[test]
fn the_functions_of_a_language_that_no_longer_run_are_summed_and_the_others_stay() {
    let profile = Recorder::new().assert_level(|recorder, turn| {
        let functions = recorder.pipeline.symbolizer.runtime_functions();
        let entry = |qualified: String| {
            let function =
                functions.intern(FunctionName { qualified, file: "".into(), first_line: 0 });
            RuntimeAddress { language: 0, frame: RuntimeFrame::of(Frame { function, line: 0 }) }
                .entry()
        };
        let names = (0..4).map(|depth| format!("f{turn}_{depth}")).chain(["main".into()]);
        let mut sample = Sample::new(PID, PID.main_thread(), recorder.now, 0x10_0000 + turn);
        sample.callchain =
            [context::USER, GENERATED_CODE].into_iter().chain(names.map(entry)).collect();
        recorder.add(sample.into());
    });
    let rows = profile.functions();
    let total = |name: &str| {
        rows.iter().find(|it| it.function().name() == name).map(|it| it.total_cost().samples())
    };
    assert_eq!((total("main"), total("f47999_0")), (Some(48_000), Some(1)));
    assert!(total("[other generated code]") > Some(30_000) && total("[Python]").is_none());
}

#[test]
fn generated_functions_that_are_gone_are_summed_but_for_the_heaviest() {
    let profile = Recorder::new().assert_level(|recorder, turn| {
        let page = 0x10_0000 + turn * 0x2000;
        recorder.page.set(page);
        recorder.add(Mmap::new(PID, page, 0x1000, page, ANONYMOUS).into());
        let name = if turn % 4 == 0 { "hot".into() } else { format!("function {turn}") };
        let module = &recorder.pipeline.processes.region(PID, page).unwrap().content;
        module.fixed_name.get_or_init(|| FixedName::new(page, Some(name.into())));
        recorder.sample(PID, CpuMode::User, page + 4);
    });
    let functions = functions(&profile);
    assert_eq!(
        (&*functions[0].0, &functions[1]),
        ("[other generated code]", &("hot".to_owned(), 12_000))
    );
}

#[test]
fn processes_that_are_gone_are_summed_by_name_but_for_the_heaviest() {
    let profile = Recorder::new().assert_level(|recorder, turn| {
        // The first child takes ten turns.
        let child = Pid::new(PID.get() + 1 + turn.saturating_sub(9) as u32);
        let task = Task::new(child, child.main_thread(), PID, PID.main_thread());
        recorder.add(Record::Fork(task.clone()));
        recorder.sample(child, CpuMode::User, PROGRAM.start);
        recorder.add(Record::Exit(task));
    });
    assert!(profile.stacks().all(|(stack, _)| stack.thread().name() == "churn"));
    let first = profile.stacks().filter(|(stack, _)| stack.thread().pid().get() == PID.get() + 1);
    assert_eq!(first.map(|(_, cost)| cost.samples()).sum::<u64>(), 10);
}

#[test]
fn each_bpf_program_at_one_address_has_its_own_name() {
    const ADDRESS: u64 = 0xffff_ffff_c000_0000;
    let profile = Recorder::new().assert_level(|recorder, turn| {
        let mut code = Ksymbol::default();
        (code.start, code.len) = (ADDRESS, 0x100);
        code.name = if turn % 4 == 0 { "rare" } else { "common" }.into();
        recorder.add(code.clone().into());
        recorder.sample(Pid::new(0), CpuMode::Kernel, ADDRESS + 4);
        code.removed = true;
        recorder.add(code.into());
    });
    assert_eq!(functions(&profile), [("common".to_owned(), 36_000), ("rare".to_owned(), 12_000)]);
}

#[test]
fn what_is_mapped_again_while_a_reading_waits_stays() {
    let mut recorder = Recorder::new();
    let library = |page| Record::from(Mmap::new(PID, page, 0x1000, 0, "/no/such/library"));
    (0..300).for_each(|page| recorder.add(library(0x10_0000 + page * 0x1000)));
    recorder.end_batch();
    assert_eq!(recorder.pipeline.processes.regions(PID).count(), 301);
    recorder.now += MILLISECOND;
    recorder.add(library(0x10_0000));
    recorder.end_batch();
    let left: Vec<_> =
        recorder.pipeline.processes.regions(PID).map(|region| region.start).collect();
    assert_eq!(left, [PROGRAM.start, 0x10_0000]);
}

#[test]
fn a_count_of_shortened_stacks_is_one_warning_that_ends_with_its_interval() {
    let mut pipeline = Recorder::new().pipeline;
    let after = |pipeline: &mut Pipeline, shortened| {
        let mut summary = sampan_data::Summary::default();
        summary.stacks_shortened = shortened;
        pipeline.summarise(summary);
        pipeline.profile().snapshot()
    };
    let (mut first, second) = (after(&mut pipeline, 3), after(&mut pipeline, 5));
    first.merge(&second);
    for (profile, count) in [(second, " 5 "), (first, " 8 ")] {
        assert!(
            matches!(&profile.facts().warnings[..], [only] if only.contains(count)),
            "{profile:?}"
        );
    }
    pipeline.clear_samples();
    assert_eq!(after(&mut pipeline, 0).facts().warnings, [""; 0]);
}
