//! Replaces a sample's registers and stack copy with its call chain, on several threads where that pays.

mod captured;
mod goroutines;
mod hints;
mod interleave;
mod live_memory;
mod mapped_code;
mod skid;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use sampan_data::{
    Arch, Attr, BranchSampleType, CpuMode, EventDesc, Pid, Record, Sample, SampleType,
    StackQuality, Tid, Truncation, context,
};
use sampan_stack::unwind::{PreciseEvent, Registers, StackCopy, StackStitcher, Unwinder, Unwound};

pub(super) use self::captured::CaptureReader;
use self::live_memory::LiveMemory;
use self::mapped_code::{MappedCode, ProcessCode};
use self::skid::{Evidence, KernelFrames};
use super::processes::{ProcessTable, Space};
use super::{Input, callchain};
use crate::parallel;
use crate::symbolize::{GENERATED_CODE, Symbolizer};

/// How many samples a thread takes at once. Fewer would not repay starting it.
const SHARE: usize = 16;

/// How an event's samples get their call chains.
struct EventKind {
    /// `PERF_SAMPLE_REGS_USER` and `PERF_SAMPLE_STACK_USER`.
    copies_stacks: bool,
    /// `PERF_SAMPLE_BRANCH_CALL_STACK`.
    has_lbr_stack: bool,
    /// Whether `precise_ip` is set, which at level 1 the samples do not say themselves. The kernel ignores it for a
    /// software event, as with perf's default in a virtual machine.
    is_precise: bool,
}

/// What one thread needs to walk stacks.
pub(super) struct Walker {
    unwinder: Unwinder,
    /// `None` for a file, whose processes are gone.
    live: Option<LiveMemory>,
    entries: Vec<u64>,
}

pub(super) struct SampleUnwinder {
    arch: Arch,
    is_live: bool,
    events: Vec<EventKind>,
    /// One for each thread, the caller's first.
    pub(super) walkers: Vec<Walker>,
    /// A stack for each sample of a run.
    walked: Vec<Unwound>,
    /// `None` unless callers may be guessed from what was read at another moment.
    inference: Option<StackStitcher>,
    /// `None` unless samples may come with a capture.
    pub(super) captures: Option<CaptureReader>,
    skid: Evidence,
    kernel_frames: KernelFrames,
}

/// Whether the sample's instruction pointer may be of an earlier moment than its stack. Only PEBS and IBS do that.
fn is_precise(arch: Arch, events: &[EventKind], sample: &Sample) -> bool {
    let may_be = sample.exact_ip || events.get(sample.event).is_some_and(|event| event.is_precise);
    may_be && arch == Arch::X86_64 && sample.ip != 0
}

/// The thread whose later samples unwind differently after `input`. A main thread stands for its whole process.
fn task_changed_by(input: &Input) -> Option<Tid> {
    match input {
        Input::Record(Record::Mmap(mmap)) | Input::Mapping(mmap, _) => Some(mmap.pid.main_thread()),
        Input::Record(Record::Comm(comm)) if comm.exec => Some(comm.pid.main_thread()),
        Input::Record(Record::Fork(task) | Record::Exit(task)) => Some(task.tid),
        Input::Rescan(rescan) => Some(rescan.pid.main_thread()),
        _ => None,
    }
}

/// Whether the symbolizer must see `input` before it can find the kernel's functions in a later precise sample.
fn changes_kernel(input: &Input) -> bool {
    match input {
        Input::Record(Record::Mmap(mmap)) => mmap.is_kernel(),
        _ => matches!(input, Input::Record(Record::Ksymbol(_) | Record::BuildId(_))),
    }
}

/// Where the kernel's chain of user frames lies in a sample's.
fn user_frames(sample: &Sample) -> Option<std::ops::RangeFrom<usize>> {
    Some(sample.callchain.iter().position(|&entry| entry == context::USER)? + 1..)
}

fn user_event(sample: &Sample) -> PreciseEvent {
    let first = user_frames(sample).and_then(|frames| sample.callchain[frames].first().copied());
    PreciseEvent { ip: sample.ip, has_run: sample.exact_ip, interrupted_at: first }
}

#[inline]
fn drop_capture(sample: &mut Sample) {
    if let Some(details) = sample.details.as_mut().filter(|details| !details.capture.is_empty()) {
        details.capture = Vec::new();
        sample.details.take_if(|details| **details == Default::default());
    }
}

impl SampleUnwinder {
    pub(super) fn new(arch: Arch, is_live: bool, symbolizer: Arc<Symbolizer>) -> Self {
        let function_start = move |address| symbolizer.kernel_function_start(address);
        Self {
            arch,
            is_live,
            events: Vec::new(),
            walkers: vec![Walker::new(is_live)],
            walked: Vec::new(),
            inference: None,
            captures: None,
            skid: Evidence::default(),
            kernel_frames: KernelFrames::new(function_start),
        }
    }

    pub(super) fn set_events(&mut self, events: &[EventDesc]) {
        let stack_copy = SampleType::REGS_USER | SampleType::STACK_USER;
        let kind = |EventDesc { attr, .. }: &EventDesc| EventKind {
            copies_stacks: attr.sample_type.contains(stack_copy),
            has_lbr_stack: attr.branch_sample_type.contains(BranchSampleType::CALL_STACK),
            is_precise: attr.precise_ip() > 0 && attr.kind != Attr::TYPE_SOFTWARE,
        };
        self.events = events.iter().map(kind).collect();
    }

    pub(super) fn infer_stacks(&mut self, infer: bool) {
        self.inference = infer.then(Default::default);
    }

    /// Completes the call chains of the first inputs, up to a sample that depends on an earlier input which the process
    /// table has yet to see. Gives their number, which is at least one.
    pub(super) fn unwind_run(
        &mut self,
        inputs: &mut [Input],
        processes: &ProcessTable,
        threads: usize,
    ) -> usize {
        let (mut copies, mut changed, mut count) = (Vec::new(), FxHashSet::default(), 0);
        let (unknown, mut kernel_changed) = (Space::default(), false);
        let space_of = |pid| processes.tasks.space(pid).unwrap_or(&unknown);
        for input in inputs {
            changed.extend(task_changed_by(input));
            kernel_changed |= changes_kernel(input);
            if let Some(sample) = input.sample() {
                let is_changed = |task| changed.contains(&task);
                if kernel_changed || is_changed(sample.pid.main_thread()) || is_changed(sample.tid)
                {
                    break;
                }
                match self.events.get(sample.event) {
                    Some(event) if event.copies_stacks && self.lacks_chain(sample) => {
                        copies.push(sample)
                    }
                    Some(event) if event.has_lbr_stack && !event.copies_stacks => {
                        callchain::chain_from_branches(sample)
                    }
                    Some(_) if self.is_precise(sample) => {
                        self.tie_chain(sample, space_of(sample.pid))
                    }
                    _ => {}
                }
            }
            count += 1;
        }
        let tasks = processes.finds_runtimes.then_some(&processes.tasks);
        let functions = self.captures.as_ref().map(|it| it.functions.clone());
        self.unwind_copies(&mut copies, threads, |pid| ProcessCode {
            space: space_of(pid),
            generated: processes.tasks.generated(pid),
            runtime: tasks.and_then(|tasks| tasks.runtime(pid)),
            vm: tasks.and_then(|tasks| tasks.vm(pid)).zip(functions.as_deref()),
        });
        count
    }

    /// Lets go of the numbers of functions that may be forgotten.
    pub(super) fn end_epoch(&mut self) {
        self.captures.iter_mut().for_each(|captures| captures.walker.end_epoch());
        self.inference.iter_mut().for_each(|stitcher| *stitcher = Default::default());
    }

    /// Drops the registers and the capture that a sample was unwound from, once the stages have seen them.
    #[inline]
    pub(super) fn drop_registers(&self, sample: &mut Sample) {
        let copies_stacks = || self.events.get(sample.event).is_some_and(|it| it.copies_stacks);
        sample.user_regs.take_if(|_| copies_stacks());
        drop_capture(sample);
    }

    /// Forgets the stack and the memory of a thread that has exited or has replaced its program.
    pub(super) fn observe(&mut self, record: &Record) {
        let tid = match record {
            Record::Comm(comm) if comm.exec => comm.tid,
            Record::Exit(exit) => exit.tid,
            _ => return,
        };
        self.inference.iter_mut().for_each(|stitcher| stitcher.forget(tid));
        self.captures.iter_mut().for_each(|captures| captures.forget(tid));
        self.walkers.iter_mut().flat_map(|it| &mut it.live).for_each(|live| live.forget(tid));
    }

    #[inline]
    fn is_precise(&self, sample: &Sample) -> bool {
        is_precise(self.arch, &self.events, sample)
    }

    /// Whether a sample has yet to be unwound. Another tool may have done that. In a live sample, the kernel's chain of
    /// user frames only tells where the interrupt arrived.
    fn lacks_chain(&self, sample: &Sample) -> bool {
        let has_chain =
            sample.quality != StackQuality::Unknown || sample.callchain.contains(&context::USER);
        !has_chain || !sample.user_stack.is_empty() || self.is_live && sample.user_regs.is_some()
    }

    /// Corrects the kernel's call chain of a precise sample for skid, so that it starts where the event happened.
    fn tie_chain(&mut self, sample: &mut Sample, space: &Space) {
        self.kernel_frames.tie(sample);
        let (event, mut chain) = (user_event(sample), Unwound::default());
        let is_tied = event.interrupted_at.is_none_or(|ip| ip == sample.ip);
        let Some(frames) = user_frames(sample).filter(|_| sample.mode == CpuMode::User && !is_tied)
        else {
            return;
        };
        chain.chain.extend(sample.callchain.drain(frames));
        chain.quality = sample.quality;
        let Walker { unwinder, live, entries } = &mut self.walkers[0];
        let process = ProcessCode { space, generated: None, runtime: None, vm: None };
        let mut code = MappedCode { process, sample, live: live.as_ref(), entries, replaced: None };
        unwinder.tie_chain(event, &mut code, &mut chain);
        self.skid.note(sample.event, chain.skid);
        if self.skid.shows_skid(sample.event, chain.skid) {
            chain.allow_for_skid(false);
        }
        sample.callchain.extend_from_slice(&chain.chain);
        sample.quality = chain.quality;
    }

    /// Only inference needs the samples in order, so their stack copies are walked on several threads first.
    fn unwind_copies<'a>(
        &mut self,
        samples: &mut [&mut Sample],
        threads: usize,
        code_of: impl Fn(Pid) -> ProcessCode<'a> + Sync,
    ) {
        let (threads, mut walked) =
            (threads.min(samples.len().div_ceil(SHARE)), std::mem::take(&mut self.walked));
        self.walkers.resize_with(threads.max(self.walkers.len()), || Walker::new(self.is_live));
        walked.resize_with(samples.len().max(walked.len()), Unwound::default);
        let (arch, events) = (self.arch, &self.events);
        let jobs = samples.chunks(SHARE).zip(walked.chunks_mut(SHARE));
        parallel::share(&mut self.walkers[..threads], jobs, |walker, (samples, stacks)| {
            for (sample, stack) in samples.iter().zip(stacks) {
                let is_precise = is_precise(arch, events, sample);
                walker.walk(arch, is_precise, sample, code_of(sample.pid), stack);
            }
        });
        // What later samples show of an event's skid holds for its first ones too.
        for (sample, stack) in samples.iter().zip(&walked) {
            self.skid.note(sample.event, stack.skid);
        }
        for (sample, stack) in samples.iter_mut().zip(&mut walked) {
            self.complete(sample, stack, code_of(sample.pid));
        }
        self.walked = walked;
    }

    /// Puts a stack that has been walked into its sample, with the callers that may be guessed and the frames of its
    /// runtime. The sample keeps its capture only if the stack needed it.
    fn complete(
        &mut self,
        sample: &mut Sample,
        unwound: &mut Unwound,
        ProcessCode { space, runtime, vm, .. }: ProcessCode,
    ) {
        let (stack, is_precise) = (std::mem::take(&mut sample.user_stack), self.is_precise(sample));
        if is_precise {
            self.kernel_frames.tie(sample);
        }
        let Some(registers) = &sample.user_regs else {
            // A kernel thread has no user frames to miss.
            let in_kernel_only = space.regions().next().is_none();
            sample.quality = if in_kernel_only {
                StackQuality::Complete
            } else {
                StackQuality::Truncated(Truncation::NoRegisters)
            };
            return;
        };
        let registers = Registers::from_sample(self.arch, registers);
        let was_shortened = sample.quality == StackQuality::Truncated(Truncation::Shed);
        if self.skid.shows_skid(sample.event, unwound.skid) {
            unwound.allow_for_skid(self.inference.is_some());
        }
        let sp = registers.sp().unwrap_or(0);
        let mut needs_capture =
            self.captures.as_mut().is_some_and(|it| it.learn(sample, (sp, &stack), unwound));
        if let Some(stitcher) = &mut self.inference {
            stitcher.join(sample.tid, unwound, &StackCopy::new(sp, &stack));
        }
        // Late in `execve` the registers are still the old program's, and the new one has no frame yet.
        let is_unmapped = |ip| space.find(ip).is_none();
        let has_no_stack = stack.is_empty() && sample.quality == StackQuality::Unknown;
        if sample.mode == CpuMode::Kernel && has_no_stack && registers.ip().is_some_and(is_unmapped)
        {
            unwound.chain.clear();
            unwound.quality = StackQuality::Complete;
        }

        if let Some((captures, runtime)) = self.captures.as_mut().zip(runtime) {
            needs_capture |= captures.add_frames(sample, runtime, unwound);
        }
        if let Some((captures, (vm, _))) = self.captures.as_ref().zip(vm) {
            vm.report(&captures.capture);
        }
        if !needs_capture {
            drop_capture(sample);
        }

        if let Some(user) = sample.callchain.iter().position(|&entry| entry == context::USER) {
            // Without the binary, or in 32-bit code, the recorder's walk of frame pointers gets further.
            let is_cut =
                matches!(unwound.quality, StackQuality::Truncated(why) if why != Truncation::Skid);
            let recorded = sample.callchain.len() - user - 1;
            if !self.is_live && is_cut && recorded > unwound.chain.len() {
                if is_precise {
                    self.tie_chain(sample, space);
                }
                return;
            }
            sample.callchain.truncate(user);
        }
        if !unwound.chain.is_empty() {
            sample.callchain.reserve_exact(1 + unwound.chain.len());
            sample.callchain.push(context::USER);
            sample.callchain.extend_from_slice(&unwound.chain);
            sample.guessed_frames = unwound.guessed.map(|count| count as u16);
        }
        let copy_ended = unwound.quality == StackQuality::Truncated(Truncation::StackCopyEnded);
        if !(was_shortened && copy_ended) {
            sample.quality = unwound.quality;
        }
    }
}

impl Walker {
    fn new(is_live: bool) -> Self {
        Self {
            unwinder: Unwinder::new(),
            live: is_live.then(LiveMemory::default),
            entries: Vec::new(),
        }
    }

    fn walk(
        &mut self,
        arch: Arch,
        is_precise: bool,
        sample: &Sample,
        process: ProcessCode,
        out: &mut Unwound,
    ) {
        let Some(registers) = &sample.user_regs else { return out.clear() };
        let registers = Registers::from_sample(arch, registers);
        let pieces = captured::stack_pieces(sample);
        let memory = StackCopy::new(registers.sp().unwrap_or(0), &sample.user_stack)
            .with_pieces(&pieces)
            .with_other_stacks(captured::other_stacks(sample, &registers));
        let (live, entries) = (self.live.as_ref(), &mut self.entries);
        let code = &mut MappedCode { process, sample, live, entries, replaced: None };
        // After an event in the kernel, the user registers are those with which the thread entered it.
        if is_precise && sample.mode == CpuMode::User {
            self.unwinder.unwind_precise(user_event(sample), &registers, &memory, code, out);
        } else {
            self.unwinder.unwind(&registers, &memory, code, out);
        }
        if let Some(first) = out.chain.first_mut().filter(|it| Some(**it) == code.replaced) {
            *first = GENERATED_CODE;
        }
    }
}
