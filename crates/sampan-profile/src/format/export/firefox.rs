//! The `firefox` format: the Firefox Profiler's processed profile.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use sampan_data::{Pid, StackQuality, ThreadState, Tid};

use crate::format::Out;
use crate::format::escape::SafeJson;
use crate::{Cost, Event, ModuleKind, Profile, Stack, Thread, Unit, WriteOptions, language_of};

const MILLISECOND: u64 = 1_000_000;
/// Rounding the weights may move one part in this many of the total.
const ROUNDING_PARTS: u64 = 1000;

pub(crate) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let is_time = profile.event().is_some_and(|event| event.unit == Unit::Nanoseconds);
    let step = weight_step(profile, is_time);
    let interval = match profile.facts.frequency {
        _ if is_time => step,
        Some(frequency @ 1..) => (1_000_000_000 / frequency).max(1),
        _ => MILLISECOND,
    };
    let weigh = |period: u64| (period as f64 / step as f64).round() as i32;

    let usual = profile.event().map_or(0.0, |event| event.total.usual_period());
    let cycles = profile
        .facts
        .cycles
        .filter(|&cycles| cycles > 0 && profile.event().is_some_and(Event::is_cycles));
    let cycle_time = cycles
        .zip(profile.facts.cpu_time)
        .map(|(cycles, time)| time.as_nanos() as f64 / cycles as f64);
    let mut exporter = Exporter::new(profile, options.title_for(profile), interval);
    let mut latest = FxHashMap::default();
    for row in profile.timed_rows() {
        let stack = Stack::new(profile, row.entry);
        let cpu_time = match stack.state() {
            ThreadState::Running if is_time => row.period,
            // A task's first samples in frequency mode come within microseconds.
            ThreadState::Running => {
                let each = cycle_time.unwrap_or(interval as f64 / usual.max(row.period as f64));
                (row.period as f64 * each) as u64
            }
            _ => 0,
        };
        // The profiler draws a sample from its time on, so a wait goes where it began.
        let time = profile.span(row).start.saturating_sub(profile.start_time);
        exporter.add(stack, time, weigh(row.period), cpu_time);
        latest.insert(stack.thread(), time);
    }
    // A cost that has no time follows its thread's samples.
    for (id, cost) in profile.untimed_costs() {
        let stack = Stack::new(profile, id);
        let time = latest.entry(stack.thread()).or_default();
        exporter.add(stack, *time, weigh(cost.period), 0);
        *time = time.saturating_add(interval);
    }
    serde_json::to_writer(SafeJson(&mut *out), &exporter.output)?;
    writeln!(out)
}

/// The period that a weight of one stands for, since the profiler's weights are whole numbers of 31 bits.
///
/// It is the sampling period where samples weigh alike. Waits and unequal periods need a finer one.
fn weight_step(profile: &Profile, is_time: bool) -> u64 {
    let untimed: Vec<_> = profile.untimed_costs().map(|(_, cost)| cost.period).collect();
    let periods = || profile.timed_rows().map(|row| row.period).chain(untimed.iter().copied());
    let total = profile.total().period;
    let is_fine = |&step: &u64| {
        let errors = periods().map(|period| (period % step).min(step - period % step));
        errors.fold(0, u64::saturating_add) <= total / ROUNDING_PARTS
    };
    let running = profile.selected_entries().filter(|entry| !profile.is_wait(entry));
    let running: Cost = running.map(|entry| entry.cost).filter(|cost| cost.samples > 0).sum();
    let usual = running.period.checked_div(running.samples).filter(|&period| period > 0);
    let finer = [MILLISECOND, 100_000, 10_000, 1000, 100, 10].into_iter().filter(|_| is_time);
    // Where only some samples of a process are kept, each has a multiple of the sampling period.
    let sampling = profile.facts.frequency.and_then(|it| 1_000_000_000_u64.checked_div(it));
    let sampling = sampling.filter(|&period| is_time && period > 0);
    let step = usual.into_iter().chain(sampling).chain(finer).find(is_fine).unwrap_or(1);
    step.max(periods().max().unwrap_or(0).div_ceil(i32::MAX as u64))
}

struct Exporter<'a> {
    profile: &'a Profile,
    output: fx::Profile,
    user: fx::CategoryHandle,
    kernel: fx::CategoryHandle,
    jit: fx::CategoryHandle,
    wait: fx::CategoryHandle,
    languages: FxHashMap<&'a str, fx::CategoryHandle>,
    processes: FxHashMap<(Pid, &'a str), fx::ProcessHandle>,
    threads: FxHashMap<&'a Thread, fx::ThreadHandle>,
    /// By function.
    names: FxHashMap<u32, fx::StringHandle>,
    /// By [`Stack::id`].
    stacks: FxHashMap<usize, (fx::ThreadHandle, Option<fx::StackHandle>)>,
}

impl<'a> Exporter<'a> {
    fn new(profile: &'a Profile, title: &str, interval: u64) -> Self {
        let start =
            fx::ReferenceTimestamp::from_system_time(profile.facts.started.unwrap_or(UNIX_EPOCH));
        let mut output = fx::Profile::new(title, start, fx::SamplingInterval::from_nanos(interval));
        output.set_symbolicated(true);
        let user = output.add_category("User", fx::CategoryColor::Yellow);
        let kernel = output.add_category("Kernel", fx::CategoryColor::Purple);
        let jit = output.add_category("JIT", fx::CategoryColor::Green);
        let wait = output.add_category("Waiting", fx::CategoryColor::Blue);
        let (languages, processes, threads, names, stacks) = Default::default();
        Self {
            profile,
            output,
            user,
            kernel,
            jit,
            wait,
            languages,
            processes,
            threads,
            names,
            stacks,
        }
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
            let category = match (function.kind, language_of(function.kind, &function.module)) {
                (ModuleKind::Kernel, _) => self.kernel,
                (ModuleKind::Jit, _) => self.jit,
                (_, Some(language)) => *(self.languages.entry(language)).or_insert_with(|| {
                    self.output.add_category(language, fx::CategoryColor::Orange)
                }),
                _ => self.user,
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
            // The profiler can show only the frames with this flag, or only those without.
            flags: match self.languages.values().any(|&language| language == category) {
                true => fx::FrameFlags::IS_JS,
                false => fx::FrameFlags::empty(),
            },
        });
        self.output.intern_stack_frames(thread, frames)
    }
}
