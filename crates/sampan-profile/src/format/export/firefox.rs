//! The `firefox` format: the Firefox Profiler's processed profile.

use std::io::{self, Write};

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use sampan_data::{Pid, StackQuality, ThreadState, Tid};

use crate::format::Out;
use crate::format::escape::SafeJson;
use crate::{Cost, ModuleKind, Profile, Stack, Thread, Unit, Weight, WriteOptions};

const MILLISECOND: u64 = 1_000_000;

pub(in crate::format) fn write(
    profile: &Profile,
    options: &WriteOptions,
    out: &mut Out,
) -> io::Result<()> {
    let is_time = profile.event().is_some_and(|event| event.unit == Unit::Nanoseconds);
    let running = profile.stacks().filter(|(stack, _)| stack.state() == ThreadState::Running);
    let running: Cost = running.map(|(_, cost)| cost).sum();
    let interval = match (running.period.checked_div(running.samples), profile.facts.frequency) {
        (Some(period @ 1..), _) if is_time => period,
        (_, Some(frequency @ 1..)) => 1_000_000_000 / frequency,
        _ => MILLISECOND,
    };
    // The profiler counts in whole samples of 31 bits. A wait counts as the samples that would have fitted in it.
    let is_sum = profile.table.is_none();
    let by_fraction = profile.event().is_some_and(|event| event.decimals > 0);
    let count = |cost: Cost| if by_fraction { cost.period } else { cost.samples };
    let divisor = count(profile.total()).div_ceil(i32::MAX as u64).max(1);
    let weigh = |stack: Stack<'_>, cost: Cost| {
        let is_wait = stack.state() != ThreadState::Running && options.weight == Weight::Period;
        let (amount, unit) =
            if is_wait { (cost.period, interval.max(1)) } else { (count(cost), divisor) };
        (amount as f64 / unit as f64).round() as i32
    };

    let mut exporter = Exporter::new(profile, options.title_for(profile), interval);
    if is_sum {
        for ((stack, cost), index) in profile.stacks().zip(0..) {
            exporter.add(stack, interval.saturating_mul(index), weigh(stack, cost), 0);
        }
    }
    for sample in profile.samples().into_iter().flatten() {
        let stack = sample.stack();
        if stack.context().event as usize == profile.selected {
            let weight = weigh(stack, Cost { samples: 1, period: sample.period() });
            let cpu_time = if stack.state() == ThreadState::Running { interval } else { 0 };
            exporter.add(stack, sample.time().saturating_sub(profile.start_time), weight, cpu_time);
        }
    }
    serde_json::to_writer(SafeJson(&mut *out), &exporter.output)?;
    writeln!(out)
}

struct Exporter<'a> {
    profile: &'a Profile,
    output: fx::Profile,
    user: fx::CategoryHandle,
    kernel: fx::CategoryHandle,
    jit: fx::CategoryHandle,
    wait: fx::CategoryHandle,
    processes: FxHashMap<(Pid, &'a str), fx::ProcessHandle>,
    threads: FxHashMap<&'a Thread, fx::ThreadHandle>,
    /// By function.
    names: FxHashMap<u32, fx::StringHandle>,
    /// By [`Stack::id`].
    stacks: FxHashMap<usize, (fx::ThreadHandle, Option<fx::StackHandle>)>,
}

impl<'a> Exporter<'a> {
    fn new(profile: &'a Profile, title: &str, interval: u64) -> Self {
        let start = fx::ReferenceTimestamp::from_millis_since_unix_epoch(0.0);
        let mut output = fx::Profile::new(title, start, fx::SamplingInterval::from_nanos(interval));
        output.set_symbolicated(true);
        let user = output.add_category("User", fx::CategoryColor::Yellow);
        let kernel = output.add_category("Kernel", fx::CategoryColor::Purple);
        let jit = output.add_category("JIT", fx::CategoryColor::Green);
        let wait = output.add_category("Waiting", fx::CategoryColor::Blue);
        let (processes, threads, names, stacks) = Default::default();
        Self { profile, output, user, kernel, jit, wait, processes, threads, names, stacks }
    }

    fn add(&mut self, stack: Stack<'a>, time: u64, weight: i32, cpu_time: u64) {
        let time = fx::Timestamp::from_nanos_since_reference(time);
        let (thread, frames) = self.stacks.get(&stack.id()).copied().unwrap_or_else(|| {
            let thread = self.thread(stack.thread(), time);
            let frames = self.frames(thread, stack);
            *self.stacks.entry(stack.id()).or_insert((thread, frames))
        });
        self.output.add_sample(thread, time, frames, fx::CpuDelta::from_nanos(cpu_time), weight);
    }

    fn thread(&mut self, thread: &'a Thread, start: fx::Timestamp) -> fx::ThreadHandle {
        *self.threads.entry(thread).or_insert_with(|| {
            let process =
                *(self.processes.entry((thread.pid, thread.process()))).or_insert_with(|| {
                    self.output.add_process(thread.process(), thread.pid.get(), start)
                });
            let is_main = thread.tid == thread.pid.main_thread() || thread.tid == Tid::NONE;
            let handle = self.output.add_thread(process, thread.tid.get(), start, is_main);
            self.output.set_thread_name(handle, thread.name());
            handle
        })
    }

    fn frames(&mut self, thread: fx::ThreadHandle, stack: Stack<'_>) -> Option<fx::StackHandle> {
        let catalog = &self.profile.catalog;
        let mut frames = Vec::new();
        match stack.state() {
            ThreadState::Running => {}
            ThreadState::Waiting => {
                frames.push((self.output.intern_string("[waiting for a CPU]"), self.wait))
            }
            _ => frames.push((self.output.intern_string("[sleeping]"), self.wait)),
        }
        for frame in self.profile.stacks.walk(stack.context().stack) {
            let id = catalog.frames[frame].function;
            let function = &catalog.functions[id];
            let category = match function.kind {
                ModuleKind::Kernel => self.kernel,
                ModuleKind::Jit => self.jit,
                ModuleKind::User | ModuleKind::Unknown => self.user,
            };
            frames.push((
                *self.names.entry(id).or_insert_with(|| self.output.intern_string(&function.name)),
                category,
            ));
        }
        if matches!(stack.quality(), StackQuality::Truncated(_)) {
            frames.push((self.output.intern_string("[truncated]"), fx::CategoryHandle::OTHER));
        }
        let frames = frames.into_iter().rev().map(|(name, category)| fx::FrameInfo {
            frame: fx::Frame::Label(name),
            category_pair: category.into(),
            flags: fx::FrameFlags::empty(),
        });
        self.output.intern_stack_frames(thread, frames)
    }
}
